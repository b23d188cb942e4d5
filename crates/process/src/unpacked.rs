//! The code of a packed program.
//!
//! Its file has only an unpacker, and the real code exists only in memory. By the first use of the input
//! it is there, and is written to an ELF file in the user's cache. That copy then stands for the
//! program's module: it is what gets analysed and ranked, and what names edges and frames.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use inscio_address::{Address, Module, cache_folder};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

use crate::{Mapping, Memory, Result, Stopped, Target, procfs};

const PAGE: u64 = 4096;

/// No program's segments are larger together.
const MAX_SIZE: u64 = 4 << 30;

/// The copies that this process knows. Modules are listed from many places, with only a process's id.
static COPIES: Mutex<Vec<(Headers, PathBuf)>> = Mutex::new(Vec::new());

fn copies() -> MutexGuard<'static, Vec<(Headers, PathBuf)>> {
    COPIES.lock().unwrap_or_else(PoisonError::into_inner)
}

type Segment = elf::ProgramHeader64<LE>;

/// What the first page of a program says of its layout.
#[derive(Debug)]
struct Headers {
    entry: u64,
    segments: Vec<Segment>,
}

impl PartialEq for Headers {
    fn eq(&self, other: &Self) -> bool {
        let bytes = object::bytes_of_slice::<Segment>;
        self.entry == other.entry && bytes(&self.segments) == bytes(&other.segments)
    }
}

impl Headers {
    fn read(fill: impl FnOnce(&mut [u8]) -> io::Result<()>) -> Option<Self> {
        let mut words = [0_u64; PAGE as usize / 8];
        let page = object::bytes_of_slice_mut(&mut words);
        fill(page).ok()?;
        let header = elf::FileHeader64::<LE>::parse(&*page).ok()?;
        let segments = header.program_headers(LE, &*page).ok()?.to_vec();
        let is_sane = |it: &Segment| {
            [it.p_offset(LE), it.p_filesz(LE), it.p_memsz(LE)].iter().all(|&size| size < MAX_SIZE)
        };
        segments.iter().all(is_sane).then(|| Self { entry: header.e_entry(LE), segments })
    }

    fn of_file(path: &Path) -> Option<Self> {
        Self::read(|page| File::open(path)?.read(page).map(drop))
    }

    fn of_type(&self, kind: u32) -> impl Iterator<Item = &Segment> + Clone {
        self.segments.iter().filter(move |segment| segment.p_type(LE) == kind)
    }

    fn code(&self) -> impl Iterator<Item = &Segment> + Clone {
        self.of_type(elf::PT_LOAD).filter(|segment| segment.p_flags(LE) & elf::PF_X != 0)
    }
}

/// A program as it lies in a process.
struct Image {
    headers: Headers,
    bias: u64,
}

impl Image {
    /// The one whose first page `mapping` has, if all of its code can run.
    fn at(mapping: &Mapping, all: &[Mapping], memory: &Memory) -> Option<Self> {
        let is_candidate =
            mapping.readable && mapping.offset == 0 && mapping.name != Path::new("[vdso]");
        let headers = is_candidate
            .then(|| Headers::read(|page| memory.read(mapping.range.start, page)))??;
        let lowest = headers.of_type(elf::PT_LOAD).map(|segment| segment.p_vaddr(LE)).min()?;
        let image =
            Self { headers, bias: mapping.range.start.0.wrapping_sub(lowest / PAGE * PAGE) };
        let runs = |address| all.iter().any(|it| it.executable && it.range.contains(&address));
        let can_run = image.headers.code().all(|segment| runs(image.start_of(segment)))
            && runs(Address(image.headers.entry.wrapping_add(image.bias)));
        can_run.then_some(image)
    }

    fn start_of(&self, segment: &Segment) -> Address {
        Address(segment.p_vaddr(LE).wrapping_add(self.bias))
    }

    /// The whole pages of these `segments`, and all between them.
    fn pages<'a>(
        &self,
        segments: impl Iterator<Item = &'a Segment> + Clone,
    ) -> Option<Range<Address>> {
        let start = segments.clone().map(|it| self.start_of(it).0).min()?;
        let end = segments.map(|it| self.start_of(it).0.saturating_add(it.p_memsz(LE))).max()?;
        Some(Address(start / PAGE * PAGE)..Address(end.checked_next_multiple_of(PAGE)?))
    }

    fn bytes_of(&self, segment: &Segment, memory: &Memory) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; segment.p_filesz(LE) as usize];
        memory.read(self.start_of(segment), &mut bytes).map(|()| bytes)
    }

    /// Whether its code is mapped from `file`, and still as that has it.
    fn is_plain(&self, file: &[u8], all: &[Mapping], memory: &Memory) -> bool {
        self.headers.code().all(|segment| {
            all.iter().any(|it| it.range.contains(&self.start_of(segment)) && it.name.is_file())
                && self.bytes_of(segment, memory).ok().as_deref() == segment.data(LE, file).ok()
        })
    }

    /// An ELF file for it. One that was unpacked in place keeps the data and the sections of its `own`.
    fn to_file(&self, own: Option<&[u8]>, memory: &Memory) -> io::Result<Vec<u8>> {
        let mut file = own.unwrap_or_default().to_vec();
        let is_data = |it: &&Segment| it.p_flags(LE) & (elf::PF_W | elf::PF_X) == elf::PF_W;
        for segment in self.headers.of_type(elf::PT_LOAD).filter(|it| own.is_none() || !is_data(it))
        {
            let (start, bytes) = (segment.p_offset(LE) as usize, self.bytes_of(segment, memory)?);
            file.resize(file.len().max(start + bytes.len()), 0);
            file[start..][..bytes.len()].copy_from_slice(&bytes);
        }
        if own.is_none() {
            self.undo_loading(&mut file);
        }
        Ok(file)
    }

    /// Memory has no section headers, and the loader has relocated the pointers in its dynamic table.
    fn undo_loading(&self, file: &mut [u8]) {
        /// `e_shoff`, and `e_shnum` with `e_shstrndx`.
        const SECTION_FIELDS: [Range<usize>; 2] = [0x28..0x30, 0x3c..0x40];
        SECTION_FIELDS.into_iter().for_each(|field| _ = file.get_mut(field).map(|it| it.fill(0)));
        let loaded = self.pages(self.headers.of_type(elf::PT_LOAD)).unwrap_or_default();
        for (start, length) in self.headers.of_type(elf::PT_DYNAMIC).map(|it| it.file_range(LE)) {
            let table = file.get_mut(start as usize..(start + length) as usize).unwrap_or_default();
            for value in table.as_chunks_mut().0.iter_mut().skip(1).step_by(2) {
                let pointer = u64::from_le_bytes(*value);
                if loaded.contains(&Address(pointer)) {
                    *value = pointer.wrapping_sub(self.bias).to_le_bytes();
                }
            }
        }
    }
}

/// The unpacked programs among a process's `mappings` that have a copy, each with the pages of its code.
pub(crate) fn modules(mappings: &[Mapping], memory: &Memory) -> Vec<(Module, Range<Address>)> {
    let copies = copies();
    let mappings_to_try = if copies.is_empty() { &[] } else { mappings };
    let images = mappings_to_try.iter().filter_map(|it| Image::at(it, mappings, memory));
    let module = |image: Image| {
        let (_, copy) = copies.iter().rfind(|(headers, _)| *headers == image.headers)?;
        let whole = image.pages(image.headers.of_type(elf::PT_LOAD))?;
        Some((Module::new(copy.clone(), image.bias, whole), image.pages(image.headers.code())?))
    };
    images.filter_map(module).collect()
}

impl Stopped {
    /// The pages with the code that it has unpacked, if its target was [unpacked](Target::unpack).
    #[doc(hidden)]
    pub fn unpacked_code(&self) -> io::Result<Option<Range<Address>>> {
        Ok(modules(&self.maps()?, self.memory()).pop().map(|(_, code)| code))
    }
}

impl Target {
    /// Sees whether `process`, which runs this program, runs code that its file does not have. If so, a
    /// copy of that stands for the program from now on.
    pub fn unpack(&mut self, process: &Stopped) -> Result<()> {
        let (mappings, memory) = (process.maps()?, process.memory());
        let executable = procfs::path(process.reader().id(), "exe");
        let (file, own) = (fs::read(&executable)?, Headers::of_file(&executable));
        let images = mappings.iter().filter_map(|it| Some((it, Image::at(it, &mappings, memory)?)));
        let (in_place, others): (Vec<_>, Vec<_>) =
            images.partition(|(_, it)| Some(&it.headers) == own.as_ref());
        let changed = in_place.first().filter(|(_, it)| !it.is_plain(&file, &mappings, memory));
        // An unpacker needs no loader. Other programs have such images too: their plug-ins.
        let needs_loader = own.is_some_and(|it| it.of_type(elf::PT_INTERP).next().is_some());
        let is_program = |(first, image): &&(&Mapping, Image)| {
            !needs_loader && !first.name.is_file() && image.headers.entry != 0
        };
        let copy = match (others.iter().find(is_program), changed) {
            (Some((_, image)), _) => image.to_file(None, memory)?,
            (_, Some((_, image))) => image.to_file(Some(&file), memory)?,
            _ => return Ok(()),
        };
        let named = executable.read_link().ok().filter(|path| path.is_file());
        let name = named.as_ref().unwrap_or(&self.program).file_name().unwrap_or_default();
        let cache = cache_folder().ok_or_else(|| {
            io::Error::other(
                "there is no cache folder for the unpacked program\n  Set HOME or XDG_CACHE_HOME",
            )
        })?;
        let folder = cache.join("unpacked").join(&blake3::hash(&file).to_hex()[..32]);
        let path = folder.join(name);
        // A campaign that runs would take a new file for a changed program.
        if !path.exists() {
            fs::create_dir_all(&folder)?;
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(&copy)?;
            draft.persist(&path).map_err(io::Error::from)?;
        }
        self.use_unpacked(&path);
        Ok(())
    }

    /// Lets a `copy` that [`Self::unpack`] has once made stand for the program. False if it is gone.
    pub fn use_unpacked(&mut self, copy: &Path) -> bool {
        let Some(headers) = Headers::of_file(copy) else { return false };
        let mut copies = copies();
        copies.retain(|(_, known)| known != copy);
        copies.push((headers, copy.into()));
        self.unpacked = Some(copy.into());
        true
    }
}
