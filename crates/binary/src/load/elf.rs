//! ELF headers and sections.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};

use super::elf_symbols::{add_symbols, symbol_table};
use super::{Format, Image, Refusal, Segment, c_string, clipped, dynamic, eh_frame};

pub(super) fn load(data: &[u8]) -> Result<Image<'_>, Refusal> {
    match data.get(4..6) {
        Some([_, elf::ELFDATA2MSB]) => Err(Refusal::foreign("a big-endian processor")),
        Some([elf::ELFCLASS32, _]) => load_class::<elf::FileHeader32<LE>>(data),
        _ => load_class::<elf::FileHeader64<LE>>(data),
    }
}

/// A section that is loaded into memory.
struct Section<'a> {
    name: &'a [u8],
    kind: u32,
    is_code: bool,
    segment: Segment<'a>,
}

fn load_class<Elf: FileHeader<Endian = LE>>(data: &[u8]) -> Result<Image<'_>, Refusal> {
    let header = Elf::parse(data).map_err(Refusal::damaged)?;
    let bitness = bitness(header)?;
    let program_headers = header.program_headers(LE, data).map_err(Refusal::damaged)?;
    let of_type = |kind| program_headers.iter().filter(move |header| header.p_type(LE) == kind);
    let segment = |header: &Elf::ProgramHeader| Segment {
        address: header.p_vaddr(LE).into(),
        bytes: clipped(data, header.p_offset(LE).into(), header.p_filesz(LE).into()),
    };

    let segments = of_type(elf::PT_LOAD).map(segment).collect();
    let mut image = Image::new(Format::Elf, bitness, segments, data.len());
    image.is_fixed = header.e_type(LE) == elf::ET_EXEC;
    let end = |it: &Elf::ProgramHeader| it.p_vaddr(LE).into().saturating_add(it.p_memsz(LE).into());
    image.end = of_type(elf::PT_LOAD).map(end).max().unwrap_or(0);
    let constants = of_type(elf::PT_LOAD).filter(|it| it.p_flags(LE) & elf::PF_W == 0);
    image.constants = constants.map(|it| it.p_vaddr(LE).into()..end(it)).collect();
    image.entries.extend(Some(header.e_entry(LE).into()).filter(|&entry: &u64| entry != 0));
    if of_type(elf::PT_LOAD).any(|header| header.data(LE, data).is_err()) {
        image.warn("the file ends before its segments do");
    }

    let section_headers = header.section_headers(LE, data).unwrap_or_else(|_| {
        image.warn("the section headers are missing or damaged");
        &[]
    });
    let sections = loaded_sections(header, section_headers, data, &image);
    let mut code: Vec<_> = sections.iter().filter(|s| s.is_code).map(|s| s.segment).collect();
    if code.is_empty() {
        let executable = of_type(elf::PT_LOAD).filter(|h| h.p_flags(LE) & elf::PF_X != 0);
        code.extend(executable.map(segment));
    }
    image.set_code(code, data.len());

    for kind in [elf::SHT_SYMTAB, elf::SHT_DYNSYM] {
        if let Some((symbols, names)) = symbol_table::<Elf, _>(section_headers, data, kind) {
            add_symbols::<Elf>(&mut image, symbols, names);
        }
    }
    match of_type(elf::PT_DYNAMIC).next() {
        Some(header) => dynamic::read::<Elf>(&mut image, segment(header).bytes),
        None => read_static_tables::<Elf>(&mut image, &sections),
    }
    for Section { name, is_code, segment, .. } in &sections {
        match *name {
            b".plt" | b".plt.sec" | b".plt.got" | b".iplt" if *is_code => {
                image.stubs.push(segment.range());
            }
            b".init" | b".fini" => image.entries.push(segment.address),
            b".got.plt" => _ = image.got.get_or_insert(segment.address),
            _ => {}
        }
    }
    let unwind_table = sections.iter().find(|section| section.name == b".eh_frame");
    let unwind_table = unwind_table.map(|section| section.segment).or_else(|| {
        eh_frame::find_by_header(&image, segment(of_type(elf::PT_GNU_EH_FRAME).next()?))
    });
    if let Some(table) = unwind_table {
        eh_frame::read(&mut image, table);
    }
    Ok(image)
}

fn bitness<Elf: FileHeader<Endian = LE>>(header: &Elf) -> Result<u32, Refusal> {
    let bitness = match header.e_machine(LE) {
        elf::EM_X86_64 if header.is_class_64() => 64,
        elf::EM_386 if !header.is_class_64() => 32,
        elf::EM_X86_64 => return Err(Refusal::foreign("the x32 ABI")),
        elf::EM_AARCH64 => return Err(Refusal::foreign("AArch64")),
        elf::EM_ARM => return Err(Refusal::foreign("ARM")),
        elf::EM_RISCV => return Err(Refusal::foreign("RISC-V")),
        other => return Err(Refusal::foreign(&format!("another processor (ELF machine {other})"))),
    };
    match header.e_type(LE) {
        elf::ET_REL => Err(Refusal::new("is an object file", "Link it first: cc -shared FILE.o")),
        elf::ET_CORE => Err(Refusal::new("is a core dump", "Name the program that left it.")),
        _ => Ok(bitness),
    }
}

/// Sections get their bytes from the segments, since only those bind the loader.
fn loaded_sections<'a, Elf: FileHeader<Endian = LE>>(
    header: &Elf,
    sections: &[Elf::SectionHeader],
    data: &'a [u8],
    image: &Image<'a>,
) -> Vec<Section<'a>> {
    let names = header.shstrndx(LE, data).ok().and_then(|index| sections.get(index as usize));
    let names = names.and_then(|names| names.data(LE, data).ok()).unwrap_or_default();
    let has =
        |section: &Elf::SectionHeader, flag| section.sh_flags(LE).into() & u64::from(flag) != 0;
    sections
        .iter()
        .filter(|section| has(section, elf::SHF_ALLOC) && section.sh_type(LE) != elf::SHT_NOBITS)
        .map(|section| {
            let address = section.sh_addr(LE).into();
            let bytes = clipped(image.bytes_at(address), 0, section.sh_size(LE).into());
            Section {
                name: c_string(names, section.sh_name(LE).into()),
                kind: section.sh_type(LE),
                is_code: has(section, elf::SHF_EXECINSTR),
                segment: Segment { address, bytes },
            }
        })
        .filter(|section| !section.segment.bytes.is_empty())
        .collect()
}

/// What a dynamic section would list, for a program that has none.
fn read_static_tables<Elf: FileHeader<Endian = LE>>(image: &mut Image, sections: &[Section]) {
    let first = |kind| sections.iter().find(|section| section.kind == kind).map(|s| s.segment);
    for (kind, has_addends) in [(elf::SHT_RELA, true), (elf::SHT_REL, false)] {
        if let Some(table) = first(kind) {
            dynamic::read_relocations::<Elf>(image, table.bytes, has_addends, &[], &[]);
        }
    }
    for array in [elf::SHT_INIT_ARRAY, elf::SHT_FINI_ARRAY].into_iter().filter_map(first) {
        dynamic::read_entry_array(image, array);
    }
}
