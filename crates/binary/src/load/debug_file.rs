//! Symbols from a separate debug file, found by build id.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{ReadCache, ReadRef, elf};

use super::Symbol;
use super::elf_symbols::{function_symbol, symbol_table};

/// How many headers are searched for the note; each could span the whole file.
const MOST_HEADERS: usize = 32;

/// The function symbols of a debug file.
pub(crate) struct DebugFile {
    names: Vec<u8>,
    /// Each with its name's place in `names`.
    symbols: Vec<(Symbol<'static>, Range<usize>)>,
}

impl DebugFile {
    /// Looks for `FOLDER/.build-id/ab/cdef….debug`, as gdb does.
    pub fn find(data: &[u8], folders: &[PathBuf]) -> Option<Self> {
        match *data.get(4)? {
            elf::ELFCLASS32 => Self::find_class::<elf::FileHeader32<LE>>(data, folders),
            _ => Self::find_class::<elf::FileHeader64<LE>>(data, folders),
        }
    }

    fn find_class<Elf: FileHeader<Endian = LE>>(data: &[u8], folders: &[PathBuf]) -> Option<Self> {
        let segments = Elf::parse(data).ok()?.program_headers(LE, data).ok()?;
        let id = segments
            .iter()
            .take(MOST_HEADERS)
            .find_map(|segment| build_id(segment.notes(LE, data).ok()??))?;
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, file) = hex.split_at_checked(2)?;
        let relative = format!(".build-id/{folder}/{file}.debug");
        folders.iter().find_map(|root| Self::read::<Elf>(&root.join(&relative), id))
    }

    fn read<Elf: FileHeader<Endian = LE>>(path: &Path, id: &[u8]) -> Option<Self> {
        // Nearly all of such a file is DWARF, which is not needed.
        let file = ReadCache::new(path.is_file().then(|| File::open(path).ok())??);
        let sections = Elf::parse(&file).ok()?.section_headers(LE, &file).ok()?;
        if sections.iter().find_map(|section| build_id(section.notes(LE, &file).ok()??))? != id {
            return None;
        }
        Self::from_sections::<Elf>(sections, &file)
    }

    fn from_sections<'a, Elf: FileHeader<Endian = LE>>(
        sections: &[Elf::SectionHeader],
        file: impl ReadRef<'a>,
    ) -> Option<Self> {
        let (table, names) = symbol_table::<Elf, _>(sections, file, elf::SHT_SYMTAB)?;
        let symbols = table.iter().filter_map(|entry| {
            let Symbol { address, size, name, is_global } = function_symbol::<Elf>(entry, names)?;
            let start = entry.st_name(LE) as usize;
            Some((Symbol { address, size, name: b"", is_global }, start..start + name.len()))
        });
        Some(Self { symbols: symbols.collect(), names: names.to_vec() })
    }

    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbols.iter().map(|(symbol, name)| Symbol {
            name: self.names.get(name.clone()).unwrap_or_default(),
            ..*symbol
        })
    }

    pub fn size(&self) -> usize {
        self.names.len()
    }
}

fn build_id<'a, Elf: FileHeader<Endian = LE>>(notes: NoteIterator<'a, Elf>) -> Option<&'a [u8]> {
    notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
        .map(|note| note.desc())
}
