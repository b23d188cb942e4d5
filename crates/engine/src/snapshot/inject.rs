//! Putting the agent into a stopped process, in the place of its threads.
//!
//! The process is made to map the agent and the shared memory, by system calls that are run in it
//! through ptrace. What the agent cannot ask the kernel itself is written down for it in `Setup`.
//! Nothing is preloaded, so this works for static programs too.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use inscio_address::{Address, Format, ModuleMap};
use inscio_agent::IMAGE;
use inscio_agent::layout::{
    AGENT, Arenas, CACHE, INPUTS, Inheritance, PAGE, RegionSetup, SHARED, Setup, TABLES, WINDOW,
    WINDOW_SLACK, ZONE, ZONE_SIZE,
};
use inscio_process::{Mapping, Stopped, Thread, auxiliary_vector, procfs};
use libc::{
    MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE,
};
use object::elf::{PF_W, PF_X, PT_LOAD, R_X86_64_RELATIVE};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, RelocationFlags};
use syscalls::x86_64::Sysno;

use super::image::is_kernels;
use super::input_word::input_word;
use super::remote::{Remote, field};
use super::wine_server::WineServer;
use super::zone::Zone;
use super::{arenas, descriptors, rings, status, threads, widen};
use crate::{Error, Result, Source, Target};

const HWCAP2_FSGSBASE: u64 = 2;

/// The address of memory in the process for the arguments and the results of calls that are made for us.
pub struct Scratch(pub u64);

impl Scratch {
    const SIZE: u64 = 2 * PAGE;

    pub fn map(process: &mut Stopped) -> Result<Self> {
        let (protection, flags) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        let arguments = [0, Self::SIZE, protection as u64, flags as u64, u64::MAX, 0];
        call(process, process.reader(), libc::SYS_mmap, &arguments).map(Self)
    }

    /// Has the process open for reading what we call `path`.
    pub fn open(&self, process: &mut Stopped, path: &Path) -> Result<u64> {
        let path = process.target().root.inside(path).unwrap_or(path.into());
        process.memory().write(Address(self.0), &[path.as_os_str().as_bytes(), b"\0"].concat())?;
        call(process, process.reader(), libc::SYS_open, &[self.0, libc::O_RDONLY as u64])
    }

    fn unmap(self, process: &mut Stopped) -> Result<()> {
        call(process, process.reader(), libc::SYS_munmap, &[self.0, Self::SIZE]).map(drop)
    }
}

/// Loads the agent and describes the process to it. It starts once the process is detached. The
/// modules are those of a Windows program's wineserver.
pub fn inject(process: &mut Stopped, target: &Target) -> Result<(Zone, Option<ModuleMap>)> {
    if !is_x86_feature_detected!("xsave") {
        return Err(Error::NoSnapshot("this processor lacks XSAVE".into()));
    }
    if let Some(reason) = inscio_process::ulimits::against_snapshot(process.pid(), ZONE_SIZE) {
        return Err(Error::NoSnapshot(reason));
    }
    let rings = rings::take_over(process)?;
    let mappings = process.maps()?;
    let is_windows = target.platform.wine().is_some();
    let mut regions = regions(process, &mappings, is_windows)?;
    let unpacked = process.unpacked_code()?.unwrap_or_default();
    let mut scratch = Scratch::map(process)?;
    // The scratch memory starts with zeroes, which give the file no name.
    let shared_file = call(process, process.reader(), libc::SYS_memfd_create, &[scratch.0, 0])?;
    let path = process.reader().descriptor_path(shared_file as i32);
    let zone = Zone::map(&File::options().read(true).write(true).open(path)?)?;

    let setup = field!(zone.shared(), setup);
    let server = is_windows
        .then(|| WineServer::take(process, &scratch, field!(setup, server)))
        .transpose()?;
    regions.extend(server.iter().flat_map(|server| &server.regions));
    let open = descriptors::describe(
        process,
        &rings,
        server.as_ref().map(|it| &it.files),
        shared_file as i32,
    )?;
    status::describe_process(process, setup)?;
    describe_room(process, &mappings, setup)?;
    field!(setup, is_windows).set(is_windows.into());
    field!(setup, region_count).set(fill(field!(setup, regions), &regions, "mappings")?);
    let adopted = threads::adopt_all(process, &scratch)?;
    field!(setup, thread_count).set(fill(field!(setup, threads), &adopted, "threads")?);
    let first = process.threads().iter().position(|&it| it == process.reader());
    field!(setup, first_thread).set(first.unwrap_or(0) as u32);
    let count = fill(field!(setup, descriptors), &open.descriptors, "open files")?;
    field!(setup, descriptor_count).set(count);
    let count = fill(field!(setup, watches), &open.watches, "files watched by epoll")?;
    field!(setup, watch_count).set(count);
    let rings: Vec<_> = rings.iter().map(|ring| ring.setup).collect();
    fill(field!(setup, rings), &rings, "io_uring rings")?;
    let mut timers = status::timers(process);
    for timer in &mut timers {
        call(process, process.reader(), libc::SYS_timer_gettime, &[timer.id.into(), scratch.0])?;
        let setting = object::bytes_of_slice_mut(timer.setting.as_flattened_mut());
        process.memory().read(Address(scratch.0), setting)?;
    }
    field!(setup, timer_count).set(fill(field!(setup, timers), &timers, "timers")?);
    let vector = auxiliary_vector(process.reader())?;
    fill(field!(setup, auxiliary), &vector, "entries in its auxiliary vector")?;
    field!(setup, lock_count).set(fill(field!(setup, locks), &open.locks, "locks on files")?);
    fill_path(field!(setup, input_path), process.input_path())?;
    if target.source == Source::Argv {
        field!(setup, input_word).set(input_word(process, target)?);
    }
    field!(setup, unpacked_code).set([unpacked.start.0, unpacked.end.0]);
    field!(setup, has_avx2).set(is_x86_feature_detected!("avx2").into());
    // SAFETY: it only reads this process's auxiliary vector.
    let capabilities = unsafe { libc::getauxval(libc::AT_HWCAP2) };
    field!(setup, has_fsgsbase).set((capabilities & HWCAP2_FSGSBASE != 0).into());

    // The first kernel thread runs the agent, which has the contexts of all.
    process.end_other_threads()?;
    let thread = process.reader();
    if thread.is_32_bit() {
        let program = procfs::path(thread.id(), "exe").read_link()?;
        fill_path(field!(setup, program_path), &target.root.inside(&program).unwrap_or(program))?;
        scratch = widen::widen(process, scratch, &mappings, &open.descriptors)?;
    }
    server.iter().try_for_each(|server| server.put(process, &scratch))?;
    scratch.unmap(process)?;
    let rip = load_agent(process)?;
    map_zone(process, shared_file)?;
    thread.set_registers(&libc::user_regs_struct {
        rip,
        orig_rax: u64::MAX,
        ..thread.registers()?
    })?;
    Ok((zone, server.map(|server| server.modules)))
}

/// Fills in where runs can get memory.
fn describe_room(
    process: &mut Stopped,
    mappings: &[Mapping],
    setup: Remote<'_, Setup>,
) -> Result<()> {
    let program_break = call(process, process.reader(), libc::SYS_brk, &[0])?;
    let (arenas, max_gap) = match process.reader().is_32_bit() {
        true => (arenas::find(mappings, program_break)?, arenas::max_gap(mappings)),
        false => (Arenas::WIDE, u64::MAX),
    };
    field!(setup, program_break).set(program_break);
    field!(setup, arenas).set(arenas);
    field!(setup, max_gap).set(max_gap);
    Ok(())
}

pub fn regions(
    process: &Stopped,
    mappings: &[Mapping],
    is_windows: bool,
) -> Result<Vec<RegionSetup>> {
    let details = procfs::read(process.reader().id(), "smaps");
    let flags = details.lines().filter_map(|line| line.strip_prefix("VmFlags:"));
    let flags = flags.chain(std::iter::repeat(""));
    let mut regions: Vec<_> = mappings.iter().zip(flags).filter_map(region).collect();
    if is_windows {
        // Wine reads most sections into anonymous memory. Their code lasts like any file's.
        let modules = process.modules()?;
        let is_image = |start| modules.at(Address(start)).is_some_and(|it| it.format == Format::Pe);
        regions.iter_mut().for_each(|region| region.has_file |= u32::from(is_image(region.start)));
    }
    Ok(regions)
}

pub fn fill_path<const N: usize>(room: Remote<'_, [u8; N]>, path: &Path) -> Result<()> {
    fill(room, path.as_os_str().as_bytes(), "bytes in a path").map(drop)
}

pub fn fill<T: Copy, const N: usize>(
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

/// Maps the shared file, which the process has open as `descriptor`.
fn map_zone(process: &mut Stopped, descriptor: u64) -> Result<()> {
    for (range, protection) in [
        (WINDOW.start..WINDOW.end + WINDOW_SLACK, PROT_READ | PROT_WRITE),
        (SHARED, PROT_READ | PROT_WRITE),
        (INPUTS, PROT_READ),
        (TABLES, PROT_READ),
        (CACHE, PROT_READ | PROT_EXEC),
    ] {
        map(process, range, protection, Some(descriptor))?;
    }
    call(process, process.reader(), libc::SYS_close, &[descriptor]).map(drop)
}

/// Its `PROT_` bits.
pub fn protection_of(mapping: &Mapping) -> u32 {
    let bit = |is_set: bool, bit: i32| if is_set { bit as u32 } else { 0 };
    bit(mapping.readable, PROT_READ)
        | bit(mapping.writable, PROT_WRITE)
        | bit(mapping.executable, PROT_EXEC)
}

/// The `flags` are those that `smaps` has for it.
fn region((mapping, flags): (&Mapping, &str)) -> Option<RegionSetup> {
    let name = mapping.name.as_os_str().as_bytes();
    let has = |flag| flags.split_whitespace().any(|it| it == flag);
    let inheritance = match (has("dc"), has("wf")) {
        (true, _) => Inheritance::Nothing,
        (false, true) => Inheritance::Zeroes,
        (false, false) => Inheritance::Copy,
    };
    // The kernel keeps shared anonymous memory in a file that has no name.
    let has_file = mapping.name.is_absolute() && name != b"/dev/zero (deleted)";
    (!is_kernels(mapping)).then(|| RegionSetup {
        start: mapping.range.start.0,
        end: mapping.range.end.0,
        protection: protection_of(mapping),
        has_file: has_file.into(),
        is_stack: (name == b"[stack]").into(),
        is_shared: mapping.shared.into(),
        inode: mapping.inode as u32,
        inheritance: inheritance as u32,
        offset: mapping.offset,
    })
}
