//! What a process has mapped, and which of that is a program or a library.
//!
//! Modules are found from the mappings and the headers in them, and not from the loader's list, so
//! static programs and Wine's PE files need no other way. Paths are kept as bytes, as they need not
//! be UTF-8.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use inscio_address::{Address, Format, Module, ModuleMap};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

use crate::Memory;

const PAGE: u64 = 4096;

/// One line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// Its addresses.
    pub range: Range<Address>,
    /// Whether it may be read.
    pub readable: bool,
    /// Whether it may be written.
    pub writable: bool,
    /// Whether it may be executed.
    pub executable: bool,
    /// Whether writes reach the file or other processes.
    pub shared: bool,
    /// Where it starts in its file.
    pub offset: u64,
    /// Its file's inode number, or 0.
    pub inode: u64,
    /// Its file, a name such as `[stack]`, or nothing.
    pub name: PathBuf,
}

/// The mappings of the process or thread `id`, in address order.
pub fn maps(id: i32) -> io::Result<Vec<Mapping>> {
    let text = std::fs::read(format!("/proc/{id}/maps"))?;
    Ok(text.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let permissions = fields.next()?;
    let offset = number(str::from_utf8(fields.next()?).ok()?)?;
    let inode = str::from_utf8(fields.nth(1)?).ok()?.parse().ok()?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    Some(Mapping {
        range: Address(number(start)?)..Address(number(end)?),
        readable: permissions.contains(&b'r'),
        writable: permissions.contains(&b'w'),
        executable: permissions.contains(&b'x'),
        shared: permissions.contains(&b's'),
        offset,
        inode,
        // The kernel spells out a newline in a file's name, and nothing else.
        name: OsString::from_vec(name.replace(r"\012", "\n")).into(),
    })
}

/// The ELF and PE files whose code the process or thread `id` has mapped.
pub fn modules(id: i32) -> io::Result<ModuleMap> {
    let (mappings, memory) = (maps(id)?, Memory::open(id)?);
    let mut found: Vec<Module> = Vec::new();
    for (index, first) in mappings.iter().enumerate() {
        if first.offset == 0
            && first.name.is_absolute()
            && found.iter().all(|module| !module.range.contains(&first.range.start))
        {
            found.extend(module_at(first, &mappings[index..], &memory));
        }
    }
    found
        .extend(crate::unpacked::modules(&mappings, &memory).into_iter().map(|(module, _)| module));
    let is_wine = found.iter().any(|module| module.name == "ntdll.so");
    let mut modules = ModuleMap::default();
    for module in found {
        let is_wines = module.is_wines || is_wine && module.format != Format::Pe;
        modules.insert(Module { is_wines, ..module });
    }
    Ok(modules)
}

/// The module whose header `first` maps, unless the file is only mapped as data.
fn module_at(first: &Mapping, onwards: &[Mapping], memory: &Memory) -> Option<Module> {
    let mut words = [0u64; PAGE as usize / 8];
    let page = object::bytes_of_slice_mut(&mut words);
    memory.read(first.range.start, page).ok()?;
    match page {
        [b'M', b'Z', ..] => crate::wine::module_at(first, onwards, page),
        [_, _, _, _, elf::ELFCLASS32, ..] => elf_at::<elf::FileHeader32<_>>(first, onwards, page)
            .map(|module| Module { format: Format::Elf32, ..module }),
        _ => elf_at::<elf::FileHeader64<_>>(first, onwards, page),
    }
}

fn elf_at<Header: FileHeader<Endian = LittleEndian>>(
    first: &Mapping,
    onwards: &[Mapping],
    page: &[u8],
) -> Option<Module> {
    let segments = Header::parse(page).ok()?.program_headers(LittleEndian, page).ok()?;
    let code = onwards.iter().find(|mapping| mapping.executable && mapping.name == first.name)?;
    let loads = || segments.iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD);
    let start = |segment: &Header::ProgramHeader| -> u64 { segment.p_vaddr(LittleEndian).into() };
    let lowest = loads().map(start).min()? & !(PAGE - 1);
    let bias = first.range.start.0.wrapping_sub(lowest);
    let code_shift = code.range.start.0.wrapping_sub(bias).wrapping_sub(code.offset);
    loads().find(|s| start(s).wrapping_sub(s.p_offset(LittleEndian).into()) == code_shift)?;
    let end = loads().map(|s| start(s).saturating_add(s.p_memsz(LittleEndian).into())).max()?;
    let end = Address(bias) + end.checked_next_multiple_of(PAGE)?;
    Some(Module::new(first.name.clone(), bias, first.range.start..end))
}
