//! PE files: whether one can be run, and where Wine has mapped it.

use std::fs::File;
use std::path::{Path, PathBuf};

use inscio_address::{Address, Format, Module, Width};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, SectionTable, optional_header_magic};
use object::{LittleEndian, ReadCache, ReadRef, pe};

use crate::Mapping;
use crate::error::{COPY_AGAIN, ProgramProblem};

/// What Wine's own libraries have behind their DOS header.
const WINES_MARK: &[u8] = b"Wine builtin DLL";
/// What stands there in a file that inscio has changed or made. Wine would pass over one with its own mark.
pub(super) const INSCIOS_MARK: &[u8] = b"Made with inscio";
pub(super) const MARK_OFFSET: usize = size_of::<pe::ImageDosHeader>();

/// What the headers of a PE file say, whatever its width.
struct Headers<'a> {
    file: pe::ImageFileHeader,
    base: u64,
    size: u64,
    entry: u64,
    is_driver: bool,
    is_dot_net: bool,
    sections: SectionTable<'a>,
}

impl<'a> Headers<'a> {
    fn read(data: impl ReadRef<'a>) -> Option<Self> {
        match optional_header_magic(data).ok()? {
            pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => Self::read_as::<pe::ImageNtHeaders32>(data),
            _ => Self::read_as::<pe::ImageNtHeaders64>(data),
        }
    }

    fn read_as<Kind: ImageNtHeaders>(data: impl ReadRef<'a>) -> Option<Self> {
        let mut offset = pe::ImageDosHeader::parse(data).ok()?.nt_headers_offset().into();
        let (headers, directories) = Kind::parse(data, &mut offset).ok()?;
        let (optional, sections) =
            (headers.optional_header(), headers.sections(data, offset).ok()?);
        let (base, size) = (optional.image_base(), optional.size_of_image().into());
        let entry = base.wrapping_add(optional.address_of_entry_point().into());
        let is_driver = optional.subsystem() == pe::IMAGE_SUBSYSTEM_NATIVE;
        let is_dot_net = directories.get(pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR).is_some();
        Some(Self {
            file: *headers.file_header(),
            is_driver,
            is_dot_net,
            base,
            size,
            entry,
            sections,
        })
    }
}

/// The address in the file at which the PE program at `path` starts.
pub(crate) fn entry_point(path: &Path) -> Option<u64> {
    Some(Headers::read(&ReadCache::new(File::open(path).ok()?))?.entry)
}

/// The width of a PE file, or what is wrong with it as a program to run.
pub(crate) fn check(file: File, size: u64) -> Result<Width, ProgramProblem> {
    let damaged = || ("is a Windows program that is truncated or damaged".into(), COPY_AGAIN);
    let data = &ReadCache::new(file);
    let Headers { file: header, sections, is_driver, is_dot_net, .. } =
        Headers::read(data).ok_or_else(damaged)?;
    let is_within = |section: &pe::ImageSectionHeader| {
        let (offset, length) = section.pe_file_range();
        length == 0 || u64::from(offset) + u64::from(length) <= size
    };
    let width = match header.machine.get(LittleEndian) {
        pe::IMAGE_FILE_MACHINE_AMD64 => Width::Bits64,
        pe::IMAGE_FILE_MACHINE_I386 => Width::Bits32,
        _ => {
            return Err((
                "is a Windows program for another processor".into(),
                "Name its x86 or x86-64 build",
            ));
        }
    };
    if header.characteristics.get(LittleEndian) & pe::IMAGE_FILE_DLL != 0 {
        Err((
            "is a library, not a program".into(),
            "Name a program that uses it, or give it with --library",
        ))
    } else if is_driver {
        Err(("is a Windows driver or starts before Windows does, so Wine does not run it as a program".into(), "Name a program for the desktop or the console"))
    } else if is_dot_net {
        Err((
            "is a .NET program, whose runtime inscio does not run".into(),
            "Give a native DLL that it uses with --library",
        ))
    } else if sections.iter().all(is_within) {
        Ok(width)
    } else {
        Err(damaged())
    }
}

/// The module whose first page, `page`, is mapped by `first`, unless the file is only mapped as
/// data. Its sections are mostly read into anonymous memory.
pub(crate) fn module_at(first: &Mapping, onwards: &[Mapping], page: &[u8]) -> Option<Module> {
    let end = first.range.start + Headers::read(page)?.size;
    let mut within = onwards.iter().take_while(|mapping| mapping.range.start < end);
    // As data it would be one mapping, with nothing to run.
    within.find(|it| it.executable && (it.name == first.name || it.name == Path::new("")))?;
    // Some versions of Wine write the address that they chose over the file's own in `page`.
    image_at(first.name.clone(), first.range.start)
}

/// The PE file at `path` as a module that is loaded at `start`.
pub fn image_at(path: PathBuf, start: Address) -> Option<Module> {
    let file = &ReadCache::new(File::open(&path).ok()?);
    let Headers { base, size, .. } = Headers::read(file)?;
    let range = start..start + size.next_multiple_of(4096);
    let mark = file.read_bytes_at(MARK_OFFSET as u64, WINES_MARK.len() as u64);
    let module = Module::new(path, start.0.wrapping_sub(base), range);
    Some(Module {
        format: Format::Pe,
        is_wines: matches!(mark, Ok(WINES_MARK | INSCIOS_MARK)),
        ..module
    })
}
