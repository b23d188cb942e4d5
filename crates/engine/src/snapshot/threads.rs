//! Taking over the threads of a stopped process, for the agent to run in turn.

use inscio_address::Address;
use inscio_agent::layout::{Context, ThreadSetup, VectorState};
use inscio_process::{Stopped, Thread, procfs};

use super::inject::{Scratch, call};
use crate::Result;

pub fn adopt_all(process: &mut Stopped, scratch: &Scratch) -> Result<Vec<ThreadSetup>> {
    let threads = process.threads().to_vec();
    threads.into_iter().map(|thread| adopt(process, thread, scratch.0)).collect()
}

/// The registers of a stopped thread.
pub fn registers_of(thread: Thread) -> std::io::Result<(Context, VectorState)> {
    let (rip, general) = thread.general_registers()?;
    let libc::user_regs_struct { eflags: flags, fs_base, gs_base, es, cs, ss, ds, fs, gs, .. } =
        thread.registers()?;
    let selectors = [es, cs, ss, ds, fs, gs, 0, 0].map(|selector| selector as u16);
    let width = thread.width();
    let general = general.map(|value| width.to_word(value));
    let mut vectors = VectorState::ZERO;
    vectors.0.iter_mut().zip(thread.xsave()?).for_each(|(byte, saved)| *byte = saved);
    Ok((Context { general, flags, rip, fs_base, gs_base, selectors }, vectors))
}

/// Takes over what the kernel knows of a thread, and stops the kernel from writing its memory.
fn adopt(process: &mut Stopped, thread: Thread, scratch: u64) -> Result<ThreadSetup> {
    let ((context, vectors), width) = (registers_of(thread)?, thread.width());
    let read_word = |process: &Stopped, index: u64| {
        process.memory().read_word(Address(scratch + index * width.word_size()), width)
    };
    call(process, thread, libc::SYS_sigaltstack, &[0, scratch])?;
    let signal_stack = [read_word(process, 0)?, read_word(process, 1)?, read_word(process, 2)?];
    // A kernel built without this call can still run a program that has one thread.
    let asked = call(process, thread, libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, scratch]);
    let clear_on_exit = match asked {
        Ok(_) => read_word(process, 0)?,
        Err(_) if process.threads().len() == 1 => 0,
        Err(error) => return Err(error),
    };
    let id = call(process, thread, libc::SYS_set_tid_address, &[0])?;
    call(process, thread, libc::SYS_prctl, &[libc::PR_GET_NAME as u64, scratch])?;
    let mut name = [0; 16];
    process.memory().read(Address(scratch), &mut name)?;
    // Some containers forbid this question. A thread is then taken to hold no robust mutex.
    let asked = call(process, thread, libc::SYS_get_robust_list, &[0, scratch, scratch + 8]);
    let robust_list = asked.map_or(Ok(0), |_| read_word(process, 0))?;
    process.syscall(thread, libc::SYS_set_robust_list, &[0, 3 * width.word_size()])?;
    leave_restartable_sequences(process, thread)?;
    Ok(ThreadSetup {
        vectors,
        context,
        areas: if context.is_32_bit() { thread.areas()? } else { Default::default() },
        id,
        name,
        clear_on_exit,
        robust_list,
        pending: procfs::number(&procfs::read(thread.id(), "status"), "SigPnd:", 16).unwrap_or(0),
        blocked: thread.signal_mask()?,
        signal_stack,
    })
}

/// The kernel writes a registered thread's area at each preemption, and kills it if that is protected.
fn leave_restartable_sequences(process: &mut Stopped, thread: Thread) -> Result<()> {
    const GET_CONFIGURATION: libc::c_uint = 0x420f;
    const UNREGISTER: u64 = 1;
    // The area, its size and signature, and flags.
    let mut words = [0_u64; 3];
    // SAFETY: the kernel writes no more than the size that it is given.
    unsafe {
        libc::ptrace(GET_CONFIGURATION, thread.id(), size_of_val(&words), words.as_mut_ptr())
    };
    if let [area @ 1..=u64::MAX, rest, _] = words {
        call(process, thread, libc::SYS_rseq, &[area, rest & 0xffff_ffff, UNREGISTER, rest >> 32])?;
    }
    Ok(())
}
