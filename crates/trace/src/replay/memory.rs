//! The shadow of memory: sparse, and quick to say that bytes are unmarked.
//!
//! Nearly all accesses are to unmarked memory. A shadow page exists only where something was once
//! marked, it has a bitmap of its marked bytes, and a direct-mapped cache finds it or knows that it
//! is absent.

use std::collections::BTreeMap;
use std::ops::Range;

const PAGE_SIZE: usize = 1024;
/// The shadow may take this many bytes.
const MAX_SHADOW_BYTES: usize = 512 << 20;
const CACHE_SIZE: usize = 1024;
const ABSENT: usize = usize::MAX;

struct Page<Byte> {
    /// A bit for each byte that is `Some`, and a spare byte so that any two can be read at once.
    marked: [u8; PAGE_SIZE / 8 + 1],
    bytes: [Option<Byte>; PAGE_SIZE],
}

impl<Byte: Copy> Page<Byte> {
    /// Whether any of up to eight bytes is marked.
    #[inline]
    fn any(&self, offset: usize, size: usize) -> bool {
        let bits = u16::from_le_bytes([self.marked[offset / 8], self.marked[offset / 8 + 1]]);
        (bits >> (offset % 8)) & ((1 << size) - 1) != 0
    }

    #[inline]
    fn set(&mut self, offset: usize, byte: Option<Byte>) {
        let bits = &mut self.marked[offset / 8];
        *bits = (*bits & !(1 << (offset % 8))) | (u8::from(byte.is_some()) << (offset % 8));
        self.bytes[offset] = byte;
    }
}

pub(super) struct Memory<Byte> {
    pages: Vec<Box<Page<Byte>>>,
    /// Page numbers to indexes in `pages`. Ordered, since a range to clear may be huge.
    table: BTreeMap<u64, usize>,
    /// A cache of `table`, which also remembers pages that are absent.
    cache: Box<[(u64, usize); CACHE_SIZE]>,
    /// Whether a marking was lost for want of room.
    pub is_full: bool,
}

fn split(address: u64) -> (u64, usize) {
    (address / PAGE_SIZE as u64, address as usize % PAGE_SIZE)
}

impl<Byte: Copy> Memory<Byte> {
    /// The most bytes that can be marked at once.
    pub const CAPACITY: u64 = (MAX_SHADOW_BYTES / size_of::<Page<Byte>>() * PAGE_SIZE) as u64;

    pub fn new() -> Self {
        let cache = Box::new([(u64::MAX, ABSENT); CACHE_SIZE]);
        Self { pages: Vec::new(), table: BTreeMap::new(), cache, is_full: false }
    }

    #[inline]
    fn index(&mut self, number: u64) -> usize {
        let entry = &mut self.cache[number as usize % CACHE_SIZE];
        if entry.0 != number {
            *entry = (number, self.table.get(&number).copied().unwrap_or(ABSENT));
        }
        entry.1
    }

    #[inline]
    fn page(&mut self, number: u64) -> Option<&mut Page<Byte>> {
        let index = self.index(number);
        self.pages.get_mut(index).map(|page| &mut **page)
    }

    #[cold]
    fn add_page(&mut self, number: u64) {
        self.is_full |= (self.pages.len() * PAGE_SIZE) as u64 >= Self::CAPACITY;
        if !self.is_full {
            self.table.insert(number, self.pages.len());
            self.cache[number as usize % CACHE_SIZE] = (number, self.pages.len());
            self.pages.push(Box::new(Page { marked: [0; _], bytes: [None; _] }));
        }
    }

    pub fn get(&mut self, address: u64) -> Option<Byte> {
        let (number, offset) = split(address);
        self.page(number)?.bytes[offset]
    }

    #[inline]
    pub fn set(&mut self, address: u64, byte: Option<Byte>) {
        let (number, offset) = split(address);
        if byte.is_some() && self.index(number) == ABSENT {
            self.add_page(number);
        }
        if let Some(page) = self.page(number) {
            page.set(offset, byte);
        }
    }

    /// Gives `read` the up to eight bytes at `address`, if any of them is marked.
    #[inline]
    pub fn read<T>(
        &mut self,
        address: u64,
        size: usize,
        read: impl FnOnce(&mut [Option<Byte>]) -> Option<T>,
    ) -> Option<T> {
        let (number, offset) = split(address);
        if offset + size <= PAGE_SIZE {
            let page = self.page(number).filter(|page| page.any(offset, size))?;
            return read(&mut page.bytes[offset..offset + size]);
        }
        let addresses = (0..size as u64).map(|index| address.wrapping_add(index));
        let mut bytes: Vec<_> = addresses.clone().map(|address| self.get(address)).collect();
        let result = bytes.iter().any(Option::is_some).then(|| read(&mut bytes))?;
        addresses.zip(bytes).for_each(|(address, byte)| self.set(address, byte));
        result
    }

    /// Unmarks up to eight bytes.
    #[inline]
    pub fn clear_word(&mut self, address: u64, size: usize) {
        let (number, offset) = split(address);
        if offset + size > PAGE_SIZE {
            self.clear(address, size as u64);
        } else if let Some(page) = self.page(number).filter(|page| page.any(offset, size)) {
            (offset..offset + size).for_each(|offset| page.set(offset, None));
        }
    }

    /// The pages that a range touches: each one's address, its index, and the part within the range.
    fn pages_in(
        table: &BTreeMap<u64, usize>,
        address: u64,
        length: u64,
    ) -> impl Iterator<Item = (u64, usize, Range<usize>)> {
        let end = address.saturating_add(length);
        table.range(split(address).0..=split(end).0).map(move |(&number, &index)| {
            let start = number * PAGE_SIZE as u64;
            let offset =
                |address: u64| address.saturating_sub(start).min(PAGE_SIZE as u64) as usize;
            (start, index, offset(address)..offset(end))
        })
    }

    pub fn clear(&mut self, address: u64, length: u64) {
        for (_, index, part) in Self::pages_in(&self.table, address, length) {
            let page = &mut self.pages[index];
            if page.marked != [0; _] {
                part.for_each(|offset| page.set(offset, None));
            }
        }
    }

    /// The marked bytes of a range, each with its offset in it.
    pub fn marked(&self, address: u64, length: u64) -> Vec<(u64, Byte)> {
        let mut found = Vec::new();
        for (start, index, part) in Self::pages_in(&self.table, address, length) {
            let bytes = &self.pages[index].bytes;
            found.extend(part.filter_map(|at| Some((start + at as u64 - address, bytes[at]?))));
        }
        found
    }

    /// Overwrites a range with a `pattern` of marked bytes that repeats every `period` bytes, and
    /// of which the first `skipped` fall before the range.
    pub fn repeat(
        &mut self,
        address: u64,
        length: u64,
        pattern: &[(u64, Byte)],
        period: u64,
        skipped: u64,
    ) {
        self.clear(address, length);
        if pattern.is_empty() {
            return;
        }
        for start in (0..length.saturating_add(skipped)).step_by(period as usize) {
            for &(offset, byte) in pattern {
                let offset = start.wrapping_add(offset).wrapping_sub(skipped);
                if offset < length {
                    self.set(address.wrapping_add(offset), Some(byte));
                }
            }
            if self.is_full {
                break;
            }
        }
    }
}
