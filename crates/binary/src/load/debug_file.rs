//! Separate debug files: where they lie, and the symbols in them.
//!
//! Distributions strip their programs and ship the symbols and the DWARF in a second file. It is
//! looked for where gdb looks: by the program's build id, and by the name in its `.gnu_debuglink`
//! section. The analysis goes by the build id alone, since symbols of another build would misplace
//! breakpoints.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use object::LittleEndian as LE;
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, Sym};
use object::{Object, ObjectSection, ReadCache, elf};

use super::Symbol;
use super::elf_symbols::{function_symbol, symbol_table};

/// How many headers are searched for the note; each could span the whole file.
const MAX_HEADERS: usize = 32;

/// What a linker has named one build of an ELF file by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildId(Vec<u8>);

impl BuildId {
    /// That of the file at `path`, if it has one.
    pub fn of(path: &Path) -> Option<Self> {
        let data = ReadCache::new(File::open(path).ok()?);
        let id = object::File::parse(&data).ok()?.build_id().ok()??;
        (!id.is_empty()).then(|| Self(id.into()))
    }

    /// Where its debug file lies in a `folder` of such files.
    pub fn debug_path(&self, folder: &Path) -> PathBuf {
        let text = self.to_string();
        let (first, rest) = text.split_at(text.len().min(2));
        folder.join(format!(".build-id/{first}/{rest}.debug"))
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The function symbols of a debug file.
pub(crate) struct DebugFile {
    names: Vec<u8>,
    /// Each with its name's place in `names`.
    symbols: Vec<(Symbol<'static>, Range<usize>)>,
}

impl DebugFile {
    /// The symbols for the ELF file in `data`.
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
            .take(MAX_HEADERS)
            .find_map(|segment| build_id(segment.notes(LE, data).ok()??))?;
        candidates(Some(id), None, folders).find_map(|path| Self::read::<Elf>(&path))
    }

    /// The file with the DWARF of the module at `path`, which may be that module.
    pub fn dwarf_path(path: &Path, folders: &[PathBuf]) -> Option<PathBuf> {
        let data = ReadCache::new(File::open(path).ok()?);
        let file = object::File::parse(&data).ok()?;
        if file.section_by_name(".debug_info").is_some_and(|section| section.size() > 0) {
            return Some(path.into());
        }
        let name = file.gnu_debuglink().ok().flatten().and_then(|link| str::from_utf8(link.0).ok());
        let id = file.build_id().ok().flatten();
        candidates(id, path.parent().zip(name), folders).find(|other| other != path)
    }

    fn read<Elf: FileHeader<Endian = LE>>(path: &Path) -> Option<Self> {
        // Nearly all of such a file is DWARF, which is not needed.
        let file = ReadCache::new(File::open(path).ok()?);
        let sections = Elf::parse(&file).ok()?.section_headers(LE, &file).ok()?;
        let (table, names) = symbol_table::<Elf, _>(sections, &file, elf::SHT_SYMTAB)?;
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

/// The debug files of the build `id`. `link` has the module's folder and the name in its debug link.
fn candidates(
    id: Option<&[u8]>,
    link: Option<(&Path, &str)>,
    roots: &[PathBuf],
) -> impl Iterator<Item = PathBuf> {
    let mut paths = Vec::new();
    if let Some(id) = id {
        paths.extend(roots.iter().map(|root| BuildId(id.into()).debug_path(root)));
    }
    if let Some((folder, name)) = link {
        paths.extend([folder.join(name), folder.join(".debug").join(name)]);
        if let Ok(relative) = folder.strip_prefix("/") {
            paths.extend(roots.iter().map(|root| root.join(relative).join(name)));
        }
    }
    let has_id = move |path: &Path| {
        let data = ReadCache::new(File::open(path).ok()?);
        Some(object::File::parse(&data).ok()?.build_id().ok()? == id)
    };
    paths.into_iter().filter(move |path| path.is_file() && has_id(path) == Some(true))
}

fn build_id<'a, Elf: FileHeader<Endian = LE>>(notes: NoteIterator<'a, Elf>) -> Option<&'a [u8]> {
    notes
        .map_while(Result::ok)
        .find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)
        .map(|note| note.desc())
}
