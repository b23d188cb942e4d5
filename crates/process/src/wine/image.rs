//! PE files: whether one can be run, and where Wine has mapped it.

use std::fs::File;
use std::path::{Path, PathBuf};

use inscio_address::{Address, Format, Module};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, optional_header_magic};
use object::{LittleEndian, ReadCache, ReadRef, pe};

use crate::Mapping;
use crate::error::{COPY_AGAIN, ProgramProblem};

/// What Wine's own libraries have behind their DOS header.
const WINES_MARK: &[u8] = b"Wine builtin DLL";

/// Says what is wrong with a PE file, as a program to run.
pub(crate) fn check(file: File, size: u64) -> Result<(), ProgramProblem> {
    const ONLY_X86_64: &str = "Name its x86-64 build. `inscio rank` reads this one too";
    let damaged = || ("is a Windows program that is truncated or damaged".into(), COPY_AGAIN);
    let data = &ReadCache::new(file);
    if optional_header_magic(data).map_err(|_| damaged())? != pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC {
        return Err(("is a 32-bit Windows program, which inscio cannot run".into(), ONLY_X86_64));
    }
    let (headers, sections) = headers(data).ok_or_else(damaged)?;
    let is_within = |section: &pe::ImageSectionHeader| {
        let (offset, length) = section.pe_file_range();
        length == 0 || u64::from(offset) + u64::from(length) <= size
    };
    if headers.file_header.machine.get(LittleEndian) != pe::IMAGE_FILE_MACHINE_AMD64 {
        Err(("is a Windows program for another processor".into(), "Name its x86-64 build"))
    } else if headers.file_header.characteristics.get(LittleEndian) & pe::IMAGE_FILE_DLL != 0 {
        Err(("is a library, not a program".into(), "Name a program that uses it"))
    } else if sections.iter().all(is_within) {
        Ok(())
    } else {
        Err(damaged())
    }
}

fn headers<'a>(
    data: impl ReadRef<'a>,
) -> Option<(&'a pe::ImageNtHeaders64, object::read::pe::SectionTable<'a>)> {
    let mut offset = pe::ImageDosHeader::parse(data).ok()?.nt_headers_offset().into();
    let (headers, _) = pe::ImageNtHeaders64::parse(data, &mut offset).ok()?;
    Some((headers, headers.sections(data, offset).ok()?))
}

/// The module whose first page, `page`, is mapped by `first`, unless the file is only mapped as
/// data. Its sections are mostly read into anonymous memory.
pub(crate) fn module_at(first: &Mapping, onwards: &[Mapping], page: &[u8]) -> Option<Module> {
    let end = first.range.start + u64::from(headers(page)?.0.optional_header.size_of_image());
    let mut within = onwards.iter().take_while(|mapping| mapping.range.start < end);
    // As data it would be one mapping, with nothing to run.
    within.find(|it| it.executable && (it.name == first.name || it.name == Path::new("")))?;
    // Some versions of Wine write the address that they chose over the file's own in `page`.
    image_at(first.name.clone(), first.range.start)
}

/// The PE file at `path` as a module that is loaded at `start`.
pub fn image_at(path: PathBuf, start: Address) -> Option<Module> {
    let file = &ReadCache::new(File::open(&path).ok()?);
    let header = &headers(file)?.0.optional_header;
    let range = start..start + u64::from(header.size_of_image()).next_multiple_of(4096);
    let mark = file.read_bytes_at(size_of::<pe::ImageDosHeader>() as u64, WINES_MARK.len() as u64);
    let module = Module::new(path, start.0.wrapping_sub(header.image_base()), range);
    Some(Module { format: Format::Pe, is_wines: mark == Ok(WINES_MARK), ..module })
}
