//! Loading ELF files: the programs that a run starts, and the libraries that they and it open.
//!
//! Each file has one address in every run and in every process, which the host picks. For one that
//! the program had loaded by the first snapshot, it is the address that it has there. So its code is
//! translated once, and its real mappings are made once.

use super::ranges::Ranged;
use super::{Absence, MappedFile, Memory, NewMapping, Region};
use crate::guest::cpu;
use crate::guest::prelude::*;

const MAX_SEGMENTS: usize = 12;

/// `Elf64_Ehdr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct FileHeader {
    identification: [u8; 16],
    kind: u16,
    machine: u16,
    version: u32,
    entry: u64,
    headers: u64,
    sections: u64,
    flags: u32,
    size: u16,
    header_size: u16,
    header_count: u16,
    about_sections: [u16; 3],
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for FileHeader {}

/// `Elf64_Phdr`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    physical_address: u64,
    file_size: u64,
    size: u64,
    alignment: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for Segment {}

/// Reads a file's `Elf64_Ehdr`, or makes one of its `Elf32_Ehdr` for a 32-bit program.
fn read_header(read: impl Fn(u64, &mut [u8]) -> bool) -> Option<FileHeader> {
    let mut bytes = [0; size_of::<FileHeader>()];
    read(0, &mut bytes).then_some(())?;
    let header: FileHeader = pod::from_bytes(&bytes);
    if !cpu::is_32_bit() {
        return Some(header);
    }
    let [entry, headers] = pod::from_bytes::<[u32; 2]>(&bytes[24..32]).map(u64::from);
    let [header_size, header_count] = pod::from_bytes(&bytes[42..46]);
    Some(FileHeader { entry, headers, header_size, header_count, ..header })
}

impl Segment {
    /// The size of a program header in a file for the running program.
    fn size_in_file() -> usize {
        if cpu::is_32_bit() { size_of::<[u32; 8]>() } else { size_of::<Self>() }
    }

    /// From so many `bytes`.
    fn parse(bytes: &[u8]) -> Self {
        if !cpu::is_32_bit() {
            return pod::from_bytes(bytes);
        }
        let words @ [kind, .., flags, _]: [u32; 8] = pod::from_bytes(bytes);
        let [_, offset, address, physical_address, file_size, size, _, alignment] =
            words.map(u64::from);
        Self { kind, flags, offset, address, physical_address, file_size, size, alignment }
    }

    fn protection(&self) -> u8 {
        let bits = [(1, PROT_EXEC), (2, PROT_WRITE), (4, PROT_READ)];
        bits.iter().filter(|bit| self.flags & bit.0 != 0).fold(0, |all, bit| all | bit.1)
    }

    /// Whether the kernel and every loader take it as it stands.
    fn is_usual(&self, file: &Stat) -> bool {
        self.file_size <= self.size
            && self.offset % PAGE == self.address % PAGE
            && self.offset.saturating_add(self.file_size) <= file.size
            && self.address.saturating_add(self.size) < USER_END
    }
}

/// An ELF file, with the addresses that it has when it is loaded.
#[derive(Clone, Copy)]
pub struct Image {
    identity: (u64, u64),
    pub start: u64,
    end: u64,
    pub layer: u32,
    pub entry: u64,
    /// The address, the size and the number of its program headers.
    pub headers: [u64; 3],
    /// The offset and the length of its interpreter's path, with the terminator.
    pub interpreter: Option<(u64, u64)>,
    pub has_executable_stack: bool,
    /// Those that are loaded, in order. The rest have no size.
    segments: [Segment; MAX_SEGMENTS],
}

impl Image {
    /// Reads the headers, and gives the image at the file's own addresses. The second value says
    /// whether it must stay there.
    fn read(MappedFile { real, stat }: MappedFile) -> Option<(Self, bool)> {
        /// How a file starts that has the low byte first, and its number for the processor.
        const X86_64: (&[u8], u16) = (b"\x7fELF\x02\x01", 62);
        const I386: (&[u8], u16) = (b"\x7fELF\x01\x01", 3);
        const FIXED: u16 = 2;
        const MOVABLE: u16 = 3;
        const LOAD: u32 = 1;
        const INTERPRETER: u32 = 3;
        const STACK: u32 = 0x6474_e551;
        const MAX_HEADERS: usize = 64;
        let read = |offset, into: &mut [u8]| {
            sys::fill(nr::PREAD64, [real.into(), 0, 0, offset], into) == Ok(into.len() as u64)
        };
        let (header, size) = (read_header(read)?, Segment::size_in_file());
        let (magic, machine) = if cpu::is_32_bit() { I386 } else { X86_64 };
        let is_usual = header.identification.starts_with(magic)
            && header.machine == machine
            && matches!(header.kind, FIXED | MOVABLE)
            && usize::from(header.header_size) == size;
        let (count, mut room) =
            (usize::from(header.header_count), [0; MAX_HEADERS * size_of::<Segment>()]);
        let bytes = room.get_mut(..count * size).filter(|_| count <= MAX_HEADERS)?;
        if !is_usual || !read(header.headers, bytes) {
            return None;
        }
        let mut all: [Segment; MAX_HEADERS] = pod::zeroed();
        all.iter_mut().zip(bytes.chunks(size)).for_each(|(it, bytes)| *it = Segment::parse(bytes));
        let of_kind = |kind| all[..count].iter().filter(move |it| it.kind == kind);
        let (mut segments, mut end) = (pod::zeroed::<[Segment; MAX_SEGMENTS]>(), 0);
        for (index, segment) in of_kind(LOAD).filter(|it| it.size > 0).enumerate() {
            if !segment.is_usual(&stat) || page_down(segment.address) < end {
                return None;
            }
            (*segments.get_mut(index)?, end) = (*segment, page_up(segment.address + segment.size));
        }
        let has_headers = |it: &&Segment| header.headers.wrapping_sub(it.offset) < it.file_size;
        let with_headers = segments.iter().find(has_headers)?;
        let image = Self {
            identity: stat.identity(),
            start: page_down(segments[0].address),
            end,
            layer: 0,
            entry: header.entry,
            headers: [
                with_headers.address + header.headers - with_headers.offset,
                header.header_size.into(),
                header.header_count.into(),
            ],
            interpreter: of_kind(INTERPRETER).next().map(|it| (it.offset, it.file_size)),
            has_executable_stack: of_kind(STACK).any(|it| it.protection() & PROT_EXEC != 0),
            segments,
        };
        Some((image, header.kind == FIXED))
    }

    fn move_to(&mut self, start: u64) {
        let distance = start.wrapping_sub(self.start);
        let own = [&mut self.start, &mut self.end, &mut self.entry, &mut self.headers[0]];
        let of_segments = self.segments.iter_mut().map(|segment| &mut segment.address);
        own.into_iter().chain(of_segments).for_each(|it| *it = it.wrapping_add(distance));
    }

    fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().take_while(|segment| segment.size > 0)
    }

    /// The part of a segment that shows the file.
    fn region_of(&self, segment: &Segment) -> Region {
        let range = page_down(segment.address)..page_up(segment.address + segment.file_size);
        let region = Region::anonymous(range, segment.protection());
        let is_constant = !region.is_writable();
        Region { is_constant, ..region.of_file(self.identity.1, page_down(segment.offset)) }
    }
}

impl Memory {
    /// `None` unless `file` is an ELF file that we can load, and that `fits`.
    fn image_if(
        &mut self,
        file: MappedFile,
        fits: impl Fn(&Image) -> bool,
    ) -> Result<Option<Image>> {
        if let Some(known) = self.images.iter().find(|it| it.identity == file.stat.identity()) {
            return Ok(Some(*known).filter(fits));
        }
        let Some((mut image, is_fixed)) = Image::read(file).filter(|it| fits(&it.0)) else {
            return Ok(None);
        };
        let (start, layer) =
            Host.place_module(file.real, image.start..image.end, is_fixed).ok_or(Full)?;
        image.move_to(start);
        image.layer = layer;
        if self.images.push(image).is_err() {
            Host.ask_for_new_process();
        }
        Ok(Some(image))
    }

    pub fn image(&mut self, file: MappedFile) -> Result<Option<Image>> {
        self.image_if(file, |_| true)
    }

    /// Maps a program or its interpreter, as `execve` does.
    pub fn load(&mut self, file: MappedFile, image: &Image) -> Result {
        unsupported_if(self.regions.first_in(image.start..image.end).is_some())?;
        for segment in image.segments() {
            let mut region = image.region_of(segment);
            let (data_end, end) =
                (segment.address + segment.file_size, segment.address + segment.size);
            if segment.file_size == 0 {
                region.end = region.start;
            } else {
                self.put_file(file, region).map_err(Stop::unless_error)?;
            }
            if data_end < end.min(region.end) {
                self.bytes_mut(data_end, region.end - data_end)
                    .map_err(Stop::unless_error)?
                    .fill(0);
            }
            if region.end < end {
                self.add_zeroes(region.end..page_up(end), region.protection)?;
            }
        }
        Ok(())
    }

    /// A loader first maps all of a library's range from the start of its file, and then each segment
    /// but the first in its place. This is that first step. `None` if `wanted` is no such mapping.
    pub(super) fn map_library(
        &mut self,
        file: MappedFile,
        wanted: NewMapping,
    ) -> Result<Option<u64>> {
        let fits = |it: &Image| it.end - it.start == wanted.length && it.segments[0].offset < PAGE;
        let Some(image) = self.image_if(file, fits)? else { return Ok(None) };
        unsupported_if(
            image.layer != 0 || self.regions.first_in(image.start..image.end).is_some(),
        )?;
        let first = image.region_of(&image.segments[0]);
        unsupported_if(first.protection != wanted.protection)?;
        self.put_file(file, first)?;
        let rest = Region { is_constant: false, absence: Some(Absence::Stale), ..first };
        if first.end < image.end {
            self.regions.insert(rest.with_range(first.end..image.end))?;
        }
        Ok(Some(image.start))
    }

    /// Whether `address` belongs to a program or a library that a run has loaded.
    pub fn is_in_image(&self, address: u64) -> bool {
        self.images.iter().any(|image| (image.start..image.end).contains(&address))
    }

    /// Whether `region` shows a segment of `file` in the place that it has in every run.
    pub(super) fn is_segment(&self, file: MappedFile, region: Region) -> bool {
        let known = self.images.iter().find(|it| it.identity == file.stat.identity());
        known.is_some_and(|image| {
            image.segments().map(|segment| image.region_of(segment)).any(|own| {
                own.is_constant && (own.range(), own.offset()) == (region.range(), region.offset())
            })
        })
    }
}
