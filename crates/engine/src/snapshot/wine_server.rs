//! Moving wineserver into the process of a Windows program, where the agent runs it beside that.
//!
//! Its memory is copied to the same addresses, which the kernel has chosen at random and far from the
//! program's. The program takes its descriptors. Then the real server is ended.

use std::os::unix::fs::FileTypeExt;

use inscio_address::{Address, ModuleMap};
use inscio_agent::layout::{RegionSetup, ServerSetup};
use inscio_process::{Mapping, Stopped, procfs};
use object::{Object, ObjectSymbol};
use syscalls::x86_64::Sysno;

use super::image::MemoryImage;
use super::inject::{Scratch, call, fill, fill_path, regions};
use super::remote::{Remote, field};
use super::threads;
use crate::{Error, Result};

/// How far its stack may grow.
const STACK_ROOM: u64 = 8 << 20;

pub struct WineServer {
    image: MemoryImage,
    /// The code of its vDSO, and where that lies.
    vdso: Option<(Address, Vec<u8>)>,
    pub regions: Vec<RegionSetup>,
    pub modules: ModuleMap,
    pub files: ServerFiles,
}

/// What it takes to describe its descriptors among the program's.
#[derive(Default)]
pub struct ServerFiles {
    /// Each one's number among the program's, and its own.
    pub numbers: Vec<[u32; 2]>,
    /// The two ends of the connection between the program and it, if the program has made that.
    pub connection: Option<[u32; 2]>,
}

impl ServerFiles {
    pub fn has(&self, number: u32) -> bool {
        self.numbers.iter().any(|it| it[0] == number)
    }

    /// The number among the program's of its `own` descriptor.
    pub fn renumber(&self, own: u32) -> Option<u32> {
        self.numbers.iter().find(|it| it[1] == own).map(|it| it[0])
    }
}

impl WineServer {
    /// Ends the server of `process`, which has its descriptors from then on.
    pub fn take(
        process: &mut Stopped,
        scratch: &Scratch,
        setup: Remote<'_, ServerSetup>,
    ) -> Result<Self> {
        let mut server = process.stop_wine_server()?;
        let thread = server.reader();
        if thread.is_32_bit() {
            return Err(Error::NoSnapshot(
                "its wineserver is a 32-bit program; install wine64 too".into(),
            ));
        }
        let mut mappings = server.maps()?;
        let stacks = mappings.iter_mut().filter(|it| it.name.as_os_str() == "[stack]");
        stacks.for_each(|stack| stack.range.start.0 -= STACK_ROOM);
        let (image, modules) = (MemoryImage::take(thread.id(), &mappings)?, server.modules()?);
        let mut regions = regions(&server, &mappings, false)?;
        for region in &mut regions {
            region.is_stack = 0;
            region.has_file |= u32::from(region.protection as i32 & libc::PROT_EXEC != 0);
        }
        let read = |Mapping { range, .. }: &Mapping| {
            (range.start, thread.read_bytes(range.start.0, (range.end - range.start) as usize))
        };
        let vdso = mappings.iter().find(|it| it.name.as_os_str() == "[vdso]").map(read);

        let own_scratch = Scratch::map(&mut server)?;
        let adopted = threads::adopt_all(&mut server, &own_scratch)?.remove(0);
        field!(setup, thread).set(adopted);
        field!(setup, program_break).set(call(&mut server, thread, libc::SYS_brk, &[0])?);
        fill_path(field!(setup, folder), &procfs::path(thread.id(), "cwd").read_link()?)?;
        // Where Yama is on, only this lets a process that is not its ancestor take its descriptors.
        server.syscall(thread, libc::SYS_prctl, &[libc::PR_SET_PTRACER as u64, u64::MAX])?;
        let files = take_files(process, scratch, adopted.id, &thread.descriptors()?)?;
        field!(setup, descriptor_count).set(fill(
            field!(setup, descriptors),
            &files.numbers,
            "files open in wineserver",
        )?);
        Ok(Self { image, vdso, regions, modules, files })
    }

    /// Gives its memory to `process`, which is a 64-bit one by now.
    pub fn put(&self, process: &mut Stopped, scratch: &Scratch) -> Result<()> {
        self.image.put(process, scratch)?;
        // The vDSO would read the time from a page that cannot be copied, so it makes system calls.
        let Some((start, code)) = &self.vdso else { return Ok(()) };
        let file =
            object::File::parse(&code[..]).map_err(|error| Error::NoSnapshot(error.to_string()))?;
        for symbol in file.dynamic_symbols() {
            let name = symbol.name().ok().and_then(|name| name.strip_prefix("__vdso_"));
            if let Some(number) = name.and_then(|name| name.parse::<Sysno>().ok()) {
                // mov eax, number; syscall; ret
                let stub = [&[0xb8][..], &number.id().to_le_bytes(), &[0x0f, 0x05, 0xc3]].concat();
                process.memory().write(*start + symbol.address(), &stub)?;
            }
        }
        Ok(())
    }
}

/// Has `process` take these `descriptors` of the one that it knows as `server`.
fn take_files(
    process: &mut Stopped,
    scratch: &Scratch,
    server: u64,
    descriptors: &[i32],
) -> Result<ServerFiles> {
    let thread = process.reader();
    let (own, handle) =
        (thread.descriptors()?, call(process, thread, libc::SYS_pidfd_open, &[server])?);
    let mut take = |&number: &i32| {
        Ok([
            call(process, thread, libc::SYS_pidfd_getfd, &[handle, number as u64])? as u32,
            number as u32,
        ])
    };
    let numbers = descriptors.iter().map(&mut take).collect::<Result<Vec<_>>>()?;
    call(process, thread, libc::SYS_close, &[handle])?;

    let client = call(process, thread, libc::SYS_getpid, &[])?;
    let mut leads_to = |number: u32, id| peer_of(process, scratch, number) == Some(id);
    let programs_end = own.into_iter().map(|it| it as u32).find(|&it| leads_to(it, server));
    let servers_end = numbers.iter().map(|it| it[0]).find(|&it| leads_to(it, client));
    Ok(ServerFiles { numbers, connection: programs_end.zip(servers_end).map(Into::into) })
}

/// The id of the process that has made the other end of a socket.
fn peer_of(process: &mut Stopped, scratch: &Scratch, number: u32) -> Option<u64> {
    const SIZE: u32 = size_of::<libc::ucred>() as u32;
    let thread = process.reader();
    thread
        .descriptor_path(number as i32)
        .metadata()
        .ok()
        .filter(|it| it.file_type().is_socket())?;
    let size_at = scratch.0 + u64::from(SIZE);
    process.memory().write(Address(size_at), &SIZE.to_le_bytes()).ok()?;
    let arguments =
        [number.into(), libc::SOL_SOCKET as u64, libc::SO_PEERCRED as u64, scratch.0, size_at];
    call(process, thread, libc::SYS_getsockopt, &arguments).ok()?;
    process.memory().read_u64(Address(scratch.0)).ok().map(|it| (it as u32).into())
}
