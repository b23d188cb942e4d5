//! Finds a program, and says what is wrong with one that cannot run.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};

use crate::error::{COPY_AGAIN, ProgramProblem, printable};
use crate::path_search::search;
use crate::{Error, Platform, Result, Root, Wine, wine};

const ONLY_X86: &str = "inscio runs x86 programs for Linux and Windows: name such a build";

/// The absolute path of the program that a shell in `root` would run for `name`, and what it is for.
pub(crate) fn find(name: &OsStr, root: &Root) -> Result<(PathBuf, Platform)> {
    let bad = |(problem, advice)| Error::BadProgram { path: name.into(), problem, advice };
    let path = if !name.as_bytes().contains(&b'/') {
        search(name, root).map_err(bad)?
    } else if root.folder().is_some() {
        // The user may have named it from either side.
        let from_outside = root.inside(&std::path::absolute(name)?);
        let inside = from_outside.unwrap_or_else(|| root.working_folder().join(name));
        root.resolve(&inside).map_err(unreadable).map_err(bad)?
    } else {
        name.into()
    };
    let platform = check(&path, root).map_err(bad)?;
    // Links stay as they are: some programs act on the name that they were started by.
    Ok((std::path::absolute(path)?, platform))
}

fn unreadable(error: io::Error) -> ProgramProblem {
    match error.kind() {
        io::ErrorKind::NotFound => ("does not exist".into(), "Check the path"),
        _ => (format!("cannot be read: {error}"), "Check its path and its permissions"),
    }
}

fn check(path: &Path, root: &Root) -> Result<Platform, ProgramProblem> {
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        let kind = if metadata.is_dir() { "a folder" } else { "a special file" };
        return Err((format!("is {kind}, not a program"), "Name the executable file"));
    }
    let file = File::open(path).map_err(unreadable)?;
    let mut start = Vec::new();
    (&file).take(256).read_to_end(&mut start).map_err(unreadable)?;
    let platform = match start.as_slice() {
        [] => Err(("is empty".into(), COPY_AGAIN)),
        [b'#', b'!', line @ ..] => {
            let mut words = line.split(|byte| b" \t\n".contains(byte));
            check_interpreter(words.find(|word| !word.is_empty()).unwrap_or_default(), root)
                .map(|()| Platform::Linux)
        }
        [0x7f, b'E', b'L', b'F', ..] => check_elf(file, &start, metadata.len(), root),
        // Wine loads it, so it need not be executable.
        [b'M', b'Z', ..] => {
            return Wine::find(wine::check(file, metadata.len())?).map(Platform::Windows);
        }
        [0xcf | 0xce, 0xfa, 0xed, 0xfe, ..] => Err(("is a macOS program".into(), ONLY_X86)),
        _ => Err((
            "is not a program: it is neither an ELF file nor a script that starts with #!".into(),
            "Name the executable first, then its arguments",
        )),
    }?;
    access(path, AccessFlags::X_OK).map_err(|_| {
        let advice = "Allow it with chmod +x, or move it off a file system mounted noexec";
        ("is not executable".into(), advice)
    })?;
    Ok(platform)
}

fn truncated(size: u64) -> ProgramProblem {
    (format!("is truncated or damaged: its headers do not fit its {size} bytes"), COPY_AGAIN)
}

fn check_elf(file: File, start: &[u8], size: u64, root: &Root) -> Result<Platform, ProgramProblem> {
    let (Some(&[class, order]), Some(&[low, high])) = (start.get(4..6), start.get(18..20)) else {
        return Err(truncated(size));
    };
    let machine =
        u16::from_le_bytes(if order == elf::ELFDATA2MSB { [high, low] } else { [low, high] });
    match (class, machine) {
        (elf::ELFCLASS64, elf::EM_X86_64) => {
            check_headers::<elf::FileHeader64<_>>(file, size, root).map(|()| Platform::Linux)
        }
        (elf::ELFCLASS32, elf::EM_386) => {
            check_headers::<elf::FileHeader32<_>>(file, size, root).map(|()| Platform::Linux32)
        }
        _ => Err((format!("is built for {}", architecture(machine)), ONLY_X86)),
    }
}

fn check_headers<Header: FileHeader<Endian = LittleEndian>>(
    file: File,
    size: u64,
    root: &Root,
) -> Result<(), ProgramProblem> {
    let data = &ReadCache::new(file);
    let header = Header::parse(data).map_err(|_| truncated(size))?;
    if !matches!(header.e_type(LittleEndian), elf::ET_EXEC | elf::ET_DYN) {
        return Err((
            "is an object or core file, not a program".into(),
            "Name the linked executable",
        ));
    }
    let segments = header.program_headers(LittleEndian, data).map_err(|_| truncated(size))?;
    let fits = |(offset, length): (u64, u64)| length == 0 || offset.saturating_add(length) <= size;
    if segments.is_empty() || !segments.iter().all(|segment| fits(segment.file_range(LittleEndian)))
    {
        return Err(truncated(size));
    }
    if header.e_entry(LittleEndian).into() == 0 {
        return Err(("is a library, not a program".into(), "Name a program that uses it"));
    }
    segments
        .iter()
        .filter_map(|segment| segment.interpreter(LittleEndian, data).ok().flatten())
        .try_for_each(|path| check_interpreter(path, root))
}

fn check_interpreter(path: &[u8], root: &Root) -> Result<(), ProgramProblem> {
    if root.resolve(OsStr::from_bytes(path).as_ref()).is_ok_and(|file| file.is_file()) {
        return Ok(());
    }
    let problem = format!("needs the interpreter \"{}\", which does not exist", printable(path));
    Err((problem, "Install it, or give the file system that the program was made for with --root"))
}

fn architecture(machine: u16) -> String {
    let name = match machine {
        elf::EM_X86_64 => "the x32 ABI",
        elf::EM_ARM => "32-bit Arm",
        elf::EM_AARCH64 => "AArch64",
        elf::EM_MIPS => "MIPS",
        elf::EM_PPC | elf::EM_PPC64 => "PowerPC",
        elf::EM_RISCV => "RISC-V",
        elf::EM_S390 => "IBM Z",
        _ => return format!("another architecture (ELF machine {machine})"),
    };
    name.into()
}
