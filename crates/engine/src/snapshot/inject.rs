//! Putting the agent into a stopped process, in the place of its threads.
//!
//! The process is made to map the agent and the shared memory, by system calls that are run in it
//! through ptrace. What the agent cannot ask the kernel itself is written down for it in `Setup`.
//! Nothing is preloaded, so this works for static programs too.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use inscio_address::{Address, Format};
use inscio_agent::IMAGE;
use inscio_agent::layout::{
    AGENT, CACHE, Context, HUGE_ARENA, INPUTS, Inheritance, PAGE, RegionSetup, SHARED, Shared,
    TABLES, ThreadSetup, VectorState, WINDOW, WINDOW_SLACK, ZONE, ZONE_SIZE,
};
use inscio_process::{KEPT_FREE, Mapping, Stopped, Thread, procfs};
use libc::{
    MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE,
};
use object::elf::{PF_W, PF_X, PT_LOAD, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, RelocationFlags};
use syscalls::x86_64::Sysno;

use super::input_word::input_word;
use super::remote::{Remote, field};
use super::zone::Zone;
use super::{descriptors, rings, status};
use crate::{Error, Result, Source, Target};

/// Where calls made for us leave their results.
const SCRATCH: u64 = SHARED.start + offset_of!(Shared, arguments) as u64;

const _: () = assert!(KEPT_FREE.start == ZONE && KEPT_FREE.end == HUGE_ARENA.end);

const HWCAP2_FSGSBASE: u64 = 2;

/// Why a 32-bit program has no snapshot.
pub const NOT_64_BIT: &str =
    "it is a 32-bit program, so it has no snapshots, taint or in-memory fuzzing";

/// Loads the agent and describes the process to it. It starts once the process is detached.
pub fn inject(process: &mut Stopped, target: &Target) -> Result<Zone> {
    if !is_x86_feature_detected!("xsave") {
        return Err(Error::NoSnapshot("this processor lacks XSAVE".into()));
    }
    if process.reader().is_32_bit() {
        return Err(Error::NoSnapshot(NOT_64_BIT.into()));
    }
    if let Some(reason) = inscio_process::ulimits::against_snapshot(process.pid(), ZONE_SIZE) {
        return Err(Error::NoSnapshot(reason));
    }
    let rings = rings::take_over(process)?;
    let mappings = process.maps()?;
    let details = procfs::read(process.reader().id(), "smaps");
    let is_windows = target.platform.wine().is_some();
    let open = descriptors::describe(process, &rings, is_windows)?;
    let entry = load_agent(process)?;
    let zone = map_zone(process)?;
    let threads = process.threads().to_vec();
    let adopted =
        threads.iter().map(|&thread| adopt(process, thread)).collect::<Result<Vec<_>>>()?;

    let setup = field!(zone.shared(), setup);
    let flags = details.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
    let flags = flags.chain(std::iter::repeat(""));
    let mut regions: Vec<_> = mappings.iter().zip(flags).filter_map(region).collect();
    if is_windows {
        // Wine reads most sections into anonymous memory. Their code lasts like any file's.
        let modules = process.modules()?;
        let is_image = |start| modules.at(Address(start)).is_some_and(|it| it.format == Format::Pe);
        regions.iter_mut().for_each(|region| region.has_file |= u32::from(is_image(region.start)));
    }
    status::describe_process(process, setup)?;
    field!(setup, is_windows).set(is_windows.into());
    field!(setup, region_count).set(fill(field!(setup, regions), &regions, "mappings")?);
    field!(setup, thread_count).set(fill(field!(setup, threads), &adopted, "threads")?);
    let count = fill(field!(setup, descriptors), &open.descriptors, "open files")?;
    field!(setup, descriptor_count).set(count);
    let count = fill(field!(setup, watches), &open.watches, "files watched by epoll")?;
    field!(setup, watch_count).set(count);
    let rings: Vec<_> = rings.iter().map(|ring| ring.setup).collect();
    fill(field!(setup, rings), &rings, "io_uring rings")?;
    let timers = status::timers(process);
    field!(setup, timer_count).set(fill(field!(setup, timers), &timers, "timers")?);
    let vector = status::auxiliary_vector(process)?;
    fill(field!(setup, auxiliary), &vector, "entries in its auxiliary vector")?;
    field!(setup, lock_count).set(fill(field!(setup, locks), &open.locks, "locks on files")?);
    let path = process.input_path().as_os_str().as_bytes();
    fill(field!(setup, input_path), path, "bytes in a path")?;
    field!(setup, first_thread)
        .set(threads.iter().position(|&t| t == process.reader()).unwrap_or(0) as u32);
    if target.source == Source::Argv {
        field!(setup, input_word).set(input_word(process, target)?);
    }
    let unpacked = process.unpacked_code()?.unwrap_or_default();
    field!(setup, unpacked_code).set([unpacked.start.0, unpacked.end.0]);
    field!(setup, has_avx2).set(is_x86_feature_detected!("avx2").into());
    // SAFETY: it only reads this process's auxiliary vector.
    let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    field!(setup, has_fsgsbase).set((capabilities & HWCAP2_FSGSBASE != 0).into());

    // The first kernel thread runs the agent, and the others exit: the agent has their contexts.
    for (index, thread) in threads.into_iter().enumerate() {
        let rip = if index == 0 { entry } else { process.syscall_address() };
        let (rax, orig_rax) = (libc::SYS_exit as u64, u64::MAX);
        let registers = libc::user_regs_struct { rip, rax, orig_rax, ..thread.registers()? };
        thread.set_registers(&registers)?;
        thread.set_signal_mask(u64::MAX)?;
    }
    Ok(zone)
}

fn fill<T: Copy, const N: usize>(
    table: Remote<'_, [T; N]>,
    items: &[T],
    what: &str,
) -> Result<u32> {
    // Half the room is kept for what runs add.
    let limit = N / 2;
    if items.len() > limit {
        return Err(Error::NoSnapshot(format!("it has more than {limit} {what}")));
    }
    table.set_first(items);
    Ok(items.len() as u32)
}

/// Has `thread` make a system call that must not fail.
pub fn call(process: &mut Stopped, thread: Thread, number: i64, arguments: &[u64]) -> Result<u64> {
    let result = process.syscall(thread, number, arguments)?;
    u64::try_from(result).map_err(|_| {
        let error = io::Error::from_raw_os_error(-result as i32);
        let name = Sysno::new(number as usize).map_or("a system call", |call| call.name());
        Error::NoSnapshot(format!("{name} failed in it: {error}"))
    })
}

fn map(
    process: &mut Stopped,
    range: Range<u64>,
    protection: i32,
    file: Option<u64>,
) -> Result<u64> {
    let (flags, file, offset) = match file {
        Some(file) => (MAP_SHARED, file, range.start - ZONE),
        None => (MAP_PRIVATE | MAP_ANONYMOUS | libc::MAP_NORESERVE, u64::MAX, 0),
    };
    let flags = (flags | MAP_FIXED_NOREPLACE) as u64;
    let arguments = [range.start, range.end - range.start, protection as u64, flags, file, offset];
    call(process, process.reader(), libc::SYS_mmap, &arguments)
}

/// Maps the agent's segments, relocates them, and returns its entry point.
fn load_agent(process: &mut Stopped) -> Result<u64> {
    // The parser needs aligned bytes, which an included file does not promise.
    let mut words = vec![0_u64; IMAGE.len().div_ceil(8)];
    let image = &mut object::bytes_of_slice_mut(&mut words)[..IMAGE.len()];
    image.copy_from_slice(IMAGE);
    let elf = ElfFile64::<LittleEndian>::parse(&*image).expect("the agent is an ELF file");
    let segments = elf.elf_program_headers().iter().filter(|s| s.p_type(LittleEndian) == PT_LOAD);
    let range = |segment: &object::elf::ProgramHeader64<LittleEndian>| {
        let start = AGENT + segment.p_vaddr(LittleEndian);
        start..start + segment.p_memsz(LittleEndian)
    };
    let end = segments.clone().map(|segment| range(segment).end).max().unwrap_or(AGENT);
    map(process, AGENT..end, PROT_READ | PROT_WRITE, None)?;
    for segment in segments.clone() {
        let bytes = segment.data(LittleEndian, &*image).expect("the agent's segments are whole");
        process.memory().write(Address(range(segment).start), bytes)?;
    }
    for (offset, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        assert_eq!(relocation.flags(), RelocationFlags::Elf { r_type: R_X86_64_RELATIVE });
        let value = AGENT.wrapping_add_signed(relocation.addend());
        process.memory().write(Address(AGENT + offset), &value.to_le_bytes())?;
    }
    for segment in segments.filter(|segment| segment.p_flags(LittleEndian) & PF_W == 0) {
        let executable = if segment.p_flags(LittleEndian) & PF_X != 0 { PROT_EXEC } else { 0 };
        let Range { start, end } = range(segment);
        let start = start / PAGE * PAGE;
        let arguments = [start, end - start, (PROT_READ | executable) as u64];
        call(process, process.reader(), libc::SYS_mprotect, &arguments)?;
    }
    Ok(AGENT + elf.entry())
}

/// Has the process make the shared file, and maps it on both sides.
fn map_zone(process: &mut Stopped) -> Result<Zone> {
    // The ELF header is the one string that is sure to be there.
    let descriptor = call(process, process.reader(), libc::SYS_memfd_create, &[AGENT + 1, 0])?;
    let path = process.reader().descriptor_path(descriptor as i32);
    let zone = Zone::map(&File::options().read(true).write(true).open(path)?)?;
    for (range, protection) in [
        (WINDOW.start..WINDOW.end + WINDOW_SLACK, PROT_READ | PROT_WRITE),
        (SHARED, PROT_READ | PROT_WRITE),
        (INPUTS, PROT_READ),
        (TABLES, PROT_READ),
        (CACHE, PROT_READ | PROT_EXEC),
    ] {
        map(process, range, protection, Some(descriptor))?;
    }
    call(process, process.reader(), libc::SYS_close, &[descriptor])?;
    Ok(zone)
}

/// The `flags` are those that `smaps` has for it.
fn region((mapping, flags): (&Mapping, &str)) -> Option<RegionSetup> {
    let name = mapping.name.as_os_str().as_bytes();
    let bit = |is_set: bool, bit: i32| if is_set { bit as u32 } else { 0 };
    let has = |flag| flags.split_whitespace().any(|it| it == flag);
    let inheritance = match (has("dc"), has("wf")) {
        (true, _) => Inheritance::Nothing,
        (false, true) => Inheritance::Zeroes,
        (false, false) => Inheritance::Copy,
    };
    // The kernel keeps shared anonymous memory in a file that has no name.
    let has_file = mapping.name.is_absolute() && name != b"/dev/zero (deleted)";
    (name != b"[vsyscall]" && !name.starts_with(b"[vvar")).then(|| RegionSetup {
        start: mapping.range.start.0,
        end: mapping.range.end.0,
        protection: bit(mapping.readable, PROT_READ)
            | bit(mapping.writable, PROT_WRITE)
            | bit(mapping.executable, PROT_EXEC),
        has_file: has_file.into(),
        is_stack: (name == b"[stack]").into(),
        is_shared: mapping.shared.into(),
        inode: mapping.inode as u32,
        inheritance: inheritance as u32,
        offset: mapping.offset,
    })
}

/// Takes over what the kernel knows of a thread, and stops the kernel from writing its memory.
fn adopt(process: &mut Stopped, thread: Thread) -> Result<ThreadSetup> {
    let (rip, general) = thread.general_registers()?;
    let libc::user_regs_struct { eflags: flags, fs_base, gs_base, .. } = thread.registers()?;
    let context = Context { general, flags, rip, fs_base, gs_base };
    let mut vectors = VectorState::ZERO;
    vectors.0.iter_mut().zip(thread.xsave()?).for_each(|(byte, saved)| *byte = saved);

    call(process, thread, libc::SYS_sigaltstack, &[0, SCRATCH])?;
    let mut signal_stack = [0; 3];
    for (index, word) in (0..).zip(&mut signal_stack) {
        *word = process.memory().read_u64(Address(SCRATCH + 8 * index))?;
    }
    // A kernel built without this call can still run a program that has one thread.
    let asked = call(process, thread, libc::SYS_prctl, &[libc::PR_GET_TID_ADDRESS as u64, SCRATCH]);
    let clear_on_exit = match asked {
        Ok(_) => process.memory().read_u64(Address(SCRATCH))?,
        Err(_) if process.threads().len() == 1 => 0,
        Err(error) => return Err(error),
    };
    let id = call(process, thread, libc::SYS_set_tid_address, &[0])?;
    call(process, thread, libc::SYS_prctl, &[libc::PR_GET_NAME as u64, SCRATCH])?;
    let mut name = [0; 16];
    process.memory().read(Address(SCRATCH), &mut name)?;
    // Some containers forbid this question. A thread is then taken to hold no robust mutex.
    let asked = call(process, thread, libc::SYS_get_robust_list, &[0, SCRATCH, SCRATCH + 8]);
    let robust_list = asked.map_or(Ok(0), |_| process.memory().read_u64(Address(SCRATCH)))?;
    process.syscall(thread, libc::SYS_set_robust_list, &[0, 24])?;
    leave_restartable_sequences(process, thread)?;
    Ok(ThreadSetup {
        vectors,
        context,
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
