//! ELF's dynamic section: imports, exports, relocations and constructors.
//!
//! The loader needs these, so they survive when the section headers do not.

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{FileHeader, GnuHashTable, Sym};
use rustc_hash::FxHashMap;

use super::elf_symbols::{add_symbols, function_symbol};
use super::{Image, Import, Segment, c_string, clipped, little_endian};

const DT_RELRSZ: u32 = 35;
const DT_RELR: u32 = 36;

pub(super) fn read<Elf: FileHeader<Endian = LE>>(image: &mut Image, section: &[u8]) {
    let word = image.pointer_size();
    let tags: FxHashMap<u64, u64> = section
        .chunks_exact(2 * word)
        .map(|entry| (little_endian(&entry[..word]), little_endian(&entry[word..])))
        .take_while(|&(tag, _)| tag != 0)
        .collect();
    let value = |tag: u32| tags.get(&tag.into()).copied();
    let table = |start, size| {
        let address = value(start).unwrap_or_default();
        Segment { address, bytes: clipped(image.bytes_at(address), 0, value(size).unwrap_or(0)) }
    };

    let names = table(elf::DT_STRTAB, elf::DT_STRSZ).bytes;
    let plt_has_addends = value(elf::DT_PLTREL) == Some(elf::DT_RELA.into());
    let relocations = [
        (table(elf::DT_RELA, elf::DT_RELASZ), true),
        (table(elf::DT_REL, elf::DT_RELSZ), false),
        (table(elf::DT_JMPREL, elf::DT_PLTRELSZ), plt_has_addends),
    ];
    let packed_relocations = table(DT_RELR, DT_RELRSZ);
    let arrays = [
        table(elf::DT_INIT_ARRAY, elf::DT_INIT_ARRAYSZ),
        table(elf::DT_FINI_ARRAY, elf::DT_FINI_ARRAYSZ),
    ];

    // Nothing states the table's size: only the hash tables tell where the exports end.
    let bytes = value(elf::DT_SYMTAB).map_or(&[][..], |address| image.bytes_at(address));
    let symbols = object::slice_from_bytes::<Elf::Sym>(bytes, bytes.len() / size_of::<Elf::Sym>());
    let symbols = symbols.map_or(&[][..], |(symbols, _)| symbols);
    let count = value(elf::DT_HASH).and_then(|hash| image.number(hash.wrapping_add(4), 4));
    let count = count.or_else(|| {
        let hash = GnuHashTable::<Elf>::parse(LE, image.bytes_at(value(elf::DT_GNU_HASH)?)).ok()?;
        hash.symbol_table_length(LE).map(u64::from)
    });
    if image.symbols.is_empty() {
        let count = symbols.len().min(count.unwrap_or(0) as usize);
        add_symbols::<Elf>(image, &symbols[..count], names);
    }

    for (table, has_addends) in relocations {
        read_relocations::<Elf>(image, table.bytes, has_addends, symbols, names);
    }
    read_packed_relocations(image, packed_relocations.bytes);
    image.relocated.sort_unstable();
    for array in arrays {
        read_entry_array(image, array);
    }
    image.entries.extend([elf::DT_INIT, elf::DT_FINI].into_iter().filter_map(value));
    image.got = value(elf::DT_PLTGOT);
}

pub(super) fn read_entry_array(image: &mut Image, array: Segment) {
    let slots = (0..array.bytes.len() as u64).step_by(image.pointer_size());
    let entries: Vec<_> = slots.filter_map(|slot| image.pointer(array.address + slot)).collect();
    image.entries.extend(entries.into_iter().filter(|&entry| entry != 0));
}

pub(super) fn read_relocations<'a, Elf: FileHeader<Endian = LE>>(
    image: &mut Image<'a>,
    table: &[u8],
    has_addends: bool,
    symbols: &[Elf::Sym],
    names: &'a [u8],
) {
    let word = image.pointer_size();
    let (type_bits, indirect) =
        if word == 8 { (32, elf::R_X86_64_IRELATIVE) } else { (8, elf::R_386_IRELATIVE) };
    let mut resolver_names = None;
    for entry in table.chunks_exact(word * if has_addends { 3 } else { 2 }) {
        let (slot, info) = (little_endian(&entry[..word]), little_endian(&entry[word..2 * word]));
        let addend = match has_addends {
            true => little_endian(&entry[2 * word..]),
            false => image.number(slot, word).unwrap_or(0),
        };
        let symbol = symbols.get((info >> type_bits) as usize);
        let definition = symbol.and_then(|symbol| function_symbol::<Elf>(symbol, names));
        let definition = definition.map(|symbol| symbol.address);
        // Both processors give the first four kinds the same numbers.
        match ((info & ((1 << type_bits) - 1)) as u32, symbol) {
            (elf::R_X86_64_RELATIVE, _) => image.relocated.push((slot, addend)),
            (elf::R_X86_64_64, _) => {
                image.relocated.extend(definition.map(|start| (slot, start.wrapping_add(addend))));
            }
            (elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT, Some(symbol)) => {
                let name = c_string(names, symbol.st_name(LE).into());
                let definition = definition.filter(|_| symbol.st_type() == elf::STT_FUNC);
                image.imports.insert(slot, Import { name, definition });
            }
            (kind, _) if kind == indirect => {
                let known = resolver_names.get_or_insert_with(|| shortest_names(image));
                let name = known.get(&addend).copied().unwrap_or_default();
                image.imports.insert(slot, Import { name, definition: None });
                image.entries.push(addend);
            }
            _ => {}
        }
    }
}

fn shortest_names<'a>(image: &Image<'a>) -> FxHashMap<u64, &'a [u8]> {
    let mut symbols = image.symbols.clone();
    symbols.sort_by_key(|symbol| std::cmp::Reverse(symbol.name.len()));
    symbols.iter().map(|symbol| (symbol.address, symbol.name)).collect()
}

/// `DT_RELR`: an even word is a slot, and an odd one a bitmap of the slots that follow.
fn read_packed_relocations(image: &mut Image, table: &[u8]) {
    let word = image.pointer_size();
    let max_slots = image.word_count();
    let mut next = 0;
    for entry in table.chunks_exact(word).map(little_endian) {
        let (first, bitmap, count) =
            if entry & 1 == 0 { (entry, 1, 1) } else { (next, entry >> 1, 8 * word as u64 - 1) };
        for bit in (0..count).filter(|bit| bitmap >> bit & 1 == 1) {
            let slot = first.wrapping_add(bit * word as u64);
            image.relocated.extend(image.number(slot, word).map(|value| (slot, value)));
        }
        if image.relocated.len() > max_slots {
            return image.warn("the relocations are damaged");
        }
        next = first.wrapping_add(count * word as u64);
    }
}
