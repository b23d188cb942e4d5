//! Has a run stop at every system call.
//!
//! Once it has used its input, a run stops at only a few calls. A seccomp filter that the program is
//! made to install, in the place of its first call, stops it at all of them.

use std::io;

use inscio_process::{Event, SYSCALL_LENGTH, Thread};
use libc::user_regs_struct;

/// How far that has come.
pub(crate) enum CallFilter {
    Missing,
    /// This thread is installing it, and then goes back to these registers.
    Installing(Thread, Box<user_regs_struct>),
    Installed,
}

impl CallFilter {
    /// Sees each event of a run of a 64-bit program, and says whether that was its own doing.
    pub fn take(&mut self, event: Event) -> io::Result<bool> {
        *self = match (event, &*self) {
            (Event::Call(thread, _), Self::Missing) => {
                Self::Installing(thread, Box::new(install_filter(thread)?))
            }
            (Event::Return(thread, ..), Self::Installing(installer, saved))
                if thread == *installer =>
            {
                let (rip, rax) = (saved.rip - SYSCALL_LENGTH, saved.orig_rax);
                thread.set_registers(&user_regs_struct { rip, rax, ..**saved })?;
                Self::Installed
            }
            _ => return Ok(false),
        };
        Ok(true)
    }
}

/// Turns the call that `thread` is entering into one that installs the filter. Gives the registers
/// as they were.
fn install_filter(thread: Thread) -> io::Result<user_regs_struct> {
    const BELOW_RED_ZONE: u64 = 256;
    let saved = thread.registers()?;
    let program = (saved.rsp - BELOW_RED_ZONE) & !0xf;
    // A `sock_fprog` with its length and address, and then its one instruction.
    let trace_all =
        u64::from(libc::BPF_RET | libc::BPF_K) | u64::from(libc::SECCOMP_RET_TRACE) << 32;
    thread
        .write_bytes(program, [1, program + 16, trace_all].map(u64::to_le_bytes).as_flattened())?;
    thread.set_registers(&user_regs_struct {
        orig_rax: libc::SYS_seccomp as u64,
        rdi: libc::SECCOMP_SET_MODE_FILTER.into(),
        rsi: 0,
        rdx: program,
        ..saved
    })?;
    Ok(saved)
}
