//! What a file says about its code, whatever its format.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};
use rustc_hash::FxHashMap;

use super::little_endian;

/// The file's format, which also settles the calling convention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Format {
    #[default]
    Elf,
    Pe,
}

/// Bytes of the file and where they are loaded.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl Segment<'_> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.bytes.len() as u64
    }
}

/// A named function.
#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    pub address: u64,
    /// Zero when unknown.
    pub size: u64,
    pub name: &'a [u8],
    pub is_global: bool,
}

impl Symbol<'_> {
    /// Whether this names the rarely run part that a compiler split off a function.
    pub fn is_cold_part(&self) -> bool {
        self.name.split(|&byte| byte == b'.').skip(1).any(|piece| piece == b"cold")
    }
}

/// A stretch of code that an unwind table or a symbol gives to one function. The name is that of
/// DWARF's frame description entries, which most come from.
#[derive(Clone)]
pub(crate) struct Frame {
    pub range: Range<u64>,
    /// It continues a function that starts elsewhere.
    pub is_part: bool,
}

/// Where exceptions from a range of calls land.
pub(crate) struct Handler {
    pub calls: Range<u64>,
    pub landing_pad: u64,
}

/// The function whose address the loader writes into a slot.
#[derive(Clone, Copy)]
pub(crate) struct Import<'a> {
    /// Empty when unknown.
    pub name: &'a [u8],
    /// Where this file itself defines it.
    pub definition: Option<u64>,
}

/// A loaded file. Every list is sorted by address once [`Image::finish`] has run.
#[derive(Default)]
pub(crate) struct Image<'a> {
    pub format: Format,
    pub bitness: u32,
    /// The lowest address at which it asks to be loaded.
    pub base: u64,
    /// Where the last of what it loads ends, with the data that starts as zeroes.
    pub end: u64,
    /// What is loaded and can never be written.
    pub constants: Vec<Range<u64>>,
    /// It is always loaded at one address, so any constant may be a pointer.
    pub is_fixed: bool,
    pub is_packed: bool,
    pub segments: Vec<Segment<'a>>,
    pub code: Vec<Segment<'a>>,
    /// The procedure linkage tables.
    pub stubs: Vec<Range<u64>>,
    /// Functions that the loader calls.
    pub entries: Vec<u64>,
    /// Among the names of one address, the best comes first.
    pub symbols: Vec<Symbol<'a>>,
    /// What symbols declare to be data.
    pub objects: Vec<Range<u64>>,
    pub frames: Vec<Frame>,
    pub handlers: Vec<Handler>,
    pub imports: FxHashMap<u64, Import<'a>>,
    /// Slots that the loader relocates, each with the address that it then holds.
    pub relocated: Vec<(u64, u64)>,
    /// The global offset table, from which 32-bit position-independent code reckons.
    pub got: Option<u64>,
    pub warnings: Vec<String>,
}

impl<'a> Image<'a> {
    pub fn new(format: Format, bitness: u32, segments: Vec<Segment<'a>>, file_size: usize) -> Self {
        let base = segments.iter().map(|segment| segment.address).min().unwrap_or(0);
        let segments = disjoint(segments, file_size.saturating_mul(2));
        Self { format, bitness, base, segments, ..Self::default() }
    }

    pub fn set_code(&mut self, code: Vec<Segment<'a>>, file_size: usize) {
        self.code = disjoint(code, file_size);
    }

    pub fn warn(&mut self, warning: &str) {
        if !self.warnings.iter().any(|earlier| earlier == warning) {
            self.warnings.push(warning.into());
        }
    }

    pub fn pointer_size(&self) -> usize {
        self.bitness as usize / 8
    }

    /// How many pointers its segments have room for, which bounds any table of them.
    pub fn word_count(&self) -> usize {
        self.segments.iter().map(|segment| segment.bytes.len() / self.pointer_size()).sum()
    }

    pub fn code_size(&self) -> usize {
        self.code.iter().map(|code| code.bytes.len()).sum()
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        rest_of(&self.segments, address)
    }

    /// The bytes from `address` to the end of its code section; none outside code.
    pub fn code_at(&self, address: u64) -> &'a [u8] {
        rest_of(&self.code, address)
    }

    pub fn is_code(&self, address: u64) -> bool {
        !self.code_at(address).is_empty()
    }

    pub fn is_constant(&self, address: u64) -> bool {
        self.constants.iter().any(|range| range.contains(&address))
    }

    pub fn is_stub(&self, address: u64) -> bool {
        holding(&self.stubs, address, Range::clone).is_some()
    }

    pub fn decoder(&self, address: u64) -> Decoder<'a> {
        Decoder::with_ip(self.bitness, self.code_at(address), address, DecoderOptions::NONE)
    }

    /// The instructions that start within `range`, one after the other.
    pub fn instructions(&self, range: Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
        self.decoder(range.start).into_iter().take_while(move |next| next.ip() < range.end)
    }

    /// The unsigned number of `size` bytes at `address`.
    pub fn number(&self, address: u64, size: usize) -> Option<u64> {
        self.bytes_at(address).get(..size).map(little_endian)
    }

    /// The pointer at `address`, once relocated.
    pub fn pointer(&self, address: u64) -> Option<u64> {
        match self.relocated.binary_search_by_key(&address, |&(slot, _)| slot) {
            Ok(index) => Some(self.relocated[index].1),
            Err(_) => self.number(address, self.pointer_size()),
        }
    }

    /// Cuts a sum down to the width of an address.
    pub fn wrap(&self, address: u64) -> u64 {
        if self.bitness == 32 { address & 0xffff_ffff } else { address }
    }

    pub fn frame_at(&self, address: u64) -> Option<&Frame> {
        holding(&self.frames, address, |frame| frame.range.clone())
    }

    /// Where an exception lands that is thrown by the call which returns to `return_address`.
    pub fn landing_pad(&self, return_address: u64) -> Option<u64> {
        holding(&self.handlers, return_address - 1, |handler| handler.calls.clone())
            .map(|handler| handler.landing_pad)
    }

    pub fn symbols_at(&self, address: u64) -> &[Symbol<'a>] {
        let rest = &self.symbols[self.symbols.partition_point(|symbol| symbol.address < address)..];
        &rest[..rest.partition_point(|symbol| symbol.address == address)]
    }

    /// Sorts what the loaders gathered and drops what contradicts the rest.
    pub(super) fn finish(&mut self, file_size: usize) {
        self.finish_symbols(file_size);
        self.stubs.sort_by_key(|stubs| stubs.start);
        self.stubs.dedup_by(|next, kept| next.start < kept.end);
        self.finish_frames();
        self.handlers.sort_by_key(|handler| handler.calls.start);
        self.relocated.sort_unstable();
        let code = &self.code;
        self.entries.retain(|&entry| !rest_of(code, entry).is_empty());
        self.objects.retain(|object| !rest_of(code, object.start).is_empty());
        self.objects.sort_by_key(|object| object.start);
        self.objects.dedup_by(|next, kept| next.start < kept.end);
    }

    fn finish_symbols(&mut self, file_size: usize) {
        // Symbols can share one long string, and each name is copied later.
        let mut room = file_size.saturating_mul(4);
        let code = &self.code;
        self.symbols.retain(|symbol| {
            room = room.saturating_sub(symbol.name.len());
            room > 0 && !symbol.name.is_empty() && !rest_of(code, symbol.address).is_empty()
        });
        self.symbols.sort_by_key(|symbol| {
            let underscores = symbol.name.iter().take_while(|&&byte| byte == b'_').count();
            (symbol.address, underscores, !symbol.is_global, symbol.name.len(), symbol.name)
        });
        self.symbols.dedup_by_key(|symbol| (symbol.address, symbol.name));
    }

    fn finish_frames(&mut self) {
        let mut frames = std::mem::take(&mut self.frames);
        frames.sort_by_key(|frame| frame.range.start);
        let unframed = self.symbols.iter().filter(|symbol| {
            holding(&frames, symbol.address, |frame| frame.range.clone()).is_none()
        });
        let from_symbols: Vec<_> = unframed
            .map(|symbol| symbol.address..symbol.address.saturating_add(symbol.size))
            .map(|range| Frame { range, is_part: false })
            .collect();
        frames.extend(from_symbols);
        frames.retain_mut(|Frame { range, is_part }| {
            range.end = range.end.min(range.start + self.code_at(range.start).len() as u64);
            if let Some(symbol) = self.symbols_at(range.start).first() {
                *is_part = symbol.is_cold_part();
            }
            range.start < range.end && !self.is_stub(range.start)
        });
        frames.sort_by_key(|frame| frame.range.start);
        frames.dedup_by(|next, kept| {
            kept.range.end = match next.range.start == kept.range.start {
                true => kept.range.end.max(next.range.end),
                false => kept.range.end.min(next.range.start),
            };
            next.range.start == kept.range.start
        });
        self.frames = frames;
    }
}

/// The item of a sorted list whose range holds `address`.
fn holding<T>(items: &[T], address: u64, range: impl Fn(&T) -> Range<u64>) -> Option<&T> {
    let after = items.partition_point(|item| range(item).start <= address);
    items[..after].last().filter(|item| address < range(item).end)
}

fn rest_of<'a>(segments: &[Segment<'a>], address: u64) -> &'a [u8] {
    holding(segments, address, Segment::range)
        .map_or(&[], |segment| &segment.bytes[(address - segment.address) as usize..])
}

/// Keeps segments that neither overlap nor wrap around, up to `room` bytes in all: a crafted file
/// can map the same bytes any number of times.
fn disjoint(mut segments: Vec<Segment>, mut room: usize) -> Vec<Segment> {
    const MAX_END: u64 = u64::MAX - 0xffff;
    segments.sort_by_key(|segment| segment.address);
    let mut free = 0;
    segments.retain(|&Segment { address, bytes }| {
        let end = address.saturating_add(bytes.len() as u64);
        let fits = address >= free && end <= MAX_END && (1..=room).contains(&bytes.len());
        if fits {
            (free, room) = (end, room - bytes.len());
        }
        fits
    });
    segments
}
