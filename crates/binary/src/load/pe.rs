//! PE files: sections, imports, exports, the exception directory and base relocations.

use object::LittleEndian as LE;
use object::pe;
use object::read::coff::ImageSymbol;
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, optional_header_magic};

use super::{
    Format, Frame, Image, Import, Refusal, Segment, Symbol, c_string, clipped, eh_frame,
    little_endian,
};

/// As many as Windows loads.
const MAX_SECTIONS: usize = 96;

pub(super) fn load(data: &[u8]) -> Result<Image<'_>, Refusal> {
    match optional_header_magic(data).map_err(Refusal::damaged)? {
        pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => load_class::<pe::ImageNtHeaders32>(data),
        _ => load_class::<pe::ImageNtHeaders64>(data),
    }
}

fn load_class<Pe: ImageNtHeaders>(data: &[u8]) -> Result<Image<'_>, Refusal> {
    let dos_header = pe::ImageDosHeader::parse(data).map_err(Refusal::damaged)?;
    let mut offset = dos_header.nt_headers_offset().into();
    let (headers, directories) = Pe::parse(data, &mut offset).map_err(Refusal::damaged)?;
    let bitness = match headers.file_header().machine.get(LE) {
        pe::IMAGE_FILE_MACHINE_AMD64 if headers.is_type_64() => 64,
        pe::IMAGE_FILE_MACHINE_I386 if !headers.is_type_64() => 32,
        pe::IMAGE_FILE_MACHINE_ARM64 => return Err(Refusal::foreign("AArch64")),
        other => {
            return Err(Refusal::foreign(&format!("another processor (PE machine {other:#x})")));
        }
    };
    let base = headers.optional_header().image_base();
    if base > u64::MAX / 2 {
        return Err(Refusal::damaged("its image base is out of range"));
    }
    let sections = headers.sections(data, offset).map_err(Refusal::damaged)?;
    let segment = |section: &pe::ImageSectionHeader| {
        let (offset, size) = section.pe_file_range();
        let address = base + u64::from(section.virtual_address.get(LE));
        Segment { address, bytes: clipped(data, offset.into(), size.into()) }
    };

    let segments = sections.iter().map(segment).collect();
    let mut image = Image::new(Format::Pe, bitness, segments, data.len());
    let code =
        sections.iter().filter(|s| s.characteristics.get(LE) & pe::IMAGE_SCN_MEM_EXECUTE != 0);
    image.set_code(code.map(segment).collect(), data.len());
    image.base = base;
    image.end = base + u64::from(headers.optional_header().size_of_image());
    let constants =
        sections.iter().filter(|s| s.characteristics.get(LE) & pe::IMAGE_SCN_MEM_WRITE == 0);
    image.constants = constants.map(|section| segment(section).range()).collect();
    image.is_fixed = bitness == 32;
    image.entries.push(base + u64::from(headers.optional_header().address_of_entry_point()));
    if sections.iter().any(|section| section.pe_data(data).is_err()) {
        image.warn("the file ends before its sections do");
    }

    type Reader = fn(&mut Image, u64, Segment) -> Option<()>;
    let readers: [(usize, Reader, &str); 6] = [
        (pe::IMAGE_DIRECTORY_ENTRY_IMPORT, read_imports, "the import table is damaged"),
        (pe::IMAGE_DIRECTORY_ENTRY_EXPORT, read_exports, "the export table is damaged"),
        (pe::IMAGE_DIRECTORY_ENTRY_EXCEPTION, read_frames, "the exception directory is damaged"),
        (pe::IMAGE_DIRECTORY_ENTRY_BASERELOC, read_relocations, "the relocations are damaged"),
        (pe::IMAGE_DIRECTORY_ENTRY_TLS, read_tls_callbacks, "the TLS directory is damaged"),
        (pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR, |_, _, _| None, ".NET code is not ranked"),
    ];
    for (index, read, warning) in readers {
        let (start, size) = directories.get(index).map_or((0, 0), |entry| entry.address_range());
        let address = base + u64::from(start);
        let bytes = clipped(image.bytes_at(address), 0, size.into());
        if !bytes.is_empty() && read(&mut image, base, Segment { address, bytes }).is_none() {
            image.warn(warning);
        }
    }

    // MinGW leaves COFF symbols until stripped, and gives 32-bit code DWARF unwind tables.
    let symbols = headers.symbols(data).unwrap_or_default();
    let first_symbol = headers.file_header().pointer_to_symbol_table.get(LE) as usize;
    let names =
        data.get(first_symbol + symbols.len() * pe::IMAGE_SIZEOF_SYMBOL..).unwrap_or_default();
    let all = symbols.iter().map(|(_, symbol)| symbol);
    for symbol in all.filter(|symbol| symbol.derived_type() == pe::IMAGE_SYM_DTYPE_FUNCTION) {
        let section = symbol.section().and_then(|index| sections.section(index).ok());
        let name = match symbol.raw_name() {
            [0, 0, 0, 0, offset @ ..] => c_string(names, little_endian(offset)),
            short => c_string(short, 0),
        };
        if let Some(section) = section {
            image.symbols.push(Symbol {
                address: segment(section).address + u64::from(symbol.value()),
                size: 0,
                name: name.strip_prefix(b"_").filter(|_| bitness == 32).unwrap_or(name),
                is_global: symbol.storage_class() == pe::IMAGE_SYM_CLASS_EXTERNAL,
            });
        }
    }
    let is_unwind_table = |section: &&pe::ImageSectionHeader| {
        section.name(symbols.strings()).is_ok_and(|name| name.starts_with(b".eh_fram"))
    };
    if let Some(section) = sections.iter().take(MAX_SECTIONS).find(is_unwind_table) {
        eh_frame::read(&mut image, segment(section));
    }
    Ok(image)
}

/// The `index`th 32-bit field of a record.
fn field(record: &[u8], index: usize) -> Option<u64> {
    record.get(4 * index..)?.get(..4).map(little_endian)
}

fn read_imports(image: &mut Image, base: u64, directory: Segment) -> Option<()> {
    let word = image.pointer_size();
    let mut room = image.word_count();
    for library in
        image.bytes_at(directory.address).chunks_exact(size_of::<pe::ImageImportDescriptor>())
    {
        // The fields `OriginalFirstThunk` and `FirstThunk`.
        let (names, slots) = match (field(library, 0)?, field(library, 4)?) {
            (_, 0) => break,
            (0, slots) => (slots, slots),
            both => both,
        };
        let thunks = image.bytes_at(base + names).chunks_exact(word).map(little_endian);
        for (index, thunk) in thunks.take_while(|&thunk| thunk != 0).enumerate() {
            room = room.checked_sub(1)?;
            let is_ordinal = thunk >> (image.bitness - 1) == 1;
            let name = if is_ordinal { &[] } else { c_string(image.bytes_at(base + thunk), 2) };
            let slot = base + slots + (index * word) as u64;
            image.imports.insert(slot, Import { name, definition: None });
        }
    }
    Some(())
}

fn read_exports(image: &mut Image, base: u64, directory: Segment) -> Option<()> {
    let table = |start, count, size| {
        let bytes = image.bytes_at(base + field(directory.bytes, start)?);
        bytes.get(..field(directory.bytes, count)? as usize * size)
    };
    // Each by the directory's fields for its start and its count, and the size of an entry.
    let (addresses, names, ordinals) = (table(7, 5, 4)?, table(8, 6, 4)?, table(9, 6, 2)?);
    // An address inside the directory is a string that forwards to another library.
    let own = |offset| Some(base + offset).filter(|address| !directory.range().contains(address));
    image.entries.extend(addresses.chunks_exact(4).map(little_endian).filter_map(own));
    for (name, ordinal) in names.chunks_exact(4).zip(ordinals.chunks_exact(2)) {
        if let Some(address) = own(field(addresses, little_endian(ordinal) as usize)?) {
            let name = c_string(image.bytes_at(base + little_endian(name)), 0);
            image.symbols.push(Symbol { address, size: 0, name, is_global: true });
        }
    }
    Some(())
}

fn read_frames(image: &mut Image, base: u64, directory: Segment) -> Option<()> {
    const CHAINED: u8 = 4 << 3;
    for entry in directory.bytes.chunks_exact(size_of::<pe::ImageRuntimeFunctionEntry>()) {
        let range = base + field(entry, 0)?..base + field(entry, 1)?;
        let info = field(entry, 2)?;
        let &[flags, prologue_size, codes, ..] = image.bytes_at(base + (info & !1)) else {
            continue;
        };
        let is_chained = info & 1 == 1 || flags & CHAINED != 0;
        match image.frames.last_mut() {
            Some(last) if is_chained && last.range.end == range.start => last.range.end = range.end,
            // A frame that no prologue built belongs to a function that starts elsewhere.
            _ => {
                let is_part = is_chained || (prologue_size == 0 && codes > 0);
                image.frames.push(Frame { range, is_part });
            }
        }
    }
    Some(())
}

fn read_relocations(image: &mut Image, base: u64, directory: Segment) -> Option<()> {
    let mut rest = directory.bytes;
    while let (Some(page), Some(size @ 8..)) = (field(rest, 0), field(rest, 1)) {
        let block;
        (block, rest) = rest.split_at_checked(size as usize)?;
        for entry in block[8..].chunks_exact(2).map(little_endian) {
            let (kind, offset) = ((entry >> 12) as u16, entry & 0xfff);
            if matches!(kind, pe::IMAGE_REL_BASED_HIGHLOW | pe::IMAGE_REL_BASED_DIR64) {
                let slot = base + page + offset;
                let value = image.number(slot, image.pointer_size());
                image.relocated.extend(value.map(|value| (slot, value)));
            }
        }
    }
    Some(())
}

fn read_tls_callbacks(image: &mut Image, _base: u64, directory: Segment) -> Option<()> {
    let word = image.pointer_size();
    let list = little_endian(directory.bytes.get(3 * word..4 * word)?);
    let callbacks = image.bytes_at(list).chunks_exact(word).map(little_endian);
    image.entries.extend(callbacks.take_while(|&callback| callback != 0));
    Some(())
}
