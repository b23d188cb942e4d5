//! The program's mappings as it believes them to be.

use super::pages::PageOrigin;
use crate::guest::prelude::*;

/// Why part of a mapping has nothing to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// It lies behind its file's last page, so using it raises `SIGBUS`.
    PastEnd,
    /// The run has changed the file, which our copy does not follow. A run that uses it is handed
    /// over.
    Stale,
    /// The run has made it a guard with `madvise`.
    Guard,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub protection: u8,
    /// What its pages are restored to. With none, this run had the kernel map it, and it is
    /// unmapped afterwards.
    pub origin: Option<PageOrigin>,
    pub has_file: bool,
    /// Whether it holds the same code in every run, so that translations need no checking.
    pub is_constant: bool,
    pub is_shared: bool,
    /// Why it faults whatever its protection is, if it does.
    pub absence: Option<Absence>,
    /// Whether the run has had it writable. It is kept for mappings of files.
    pub was_writable: bool,
    /// The lower half of its file's inode number, which tells files apart well enough to hand over.
    pub inode: u32,
}

impl Region {
    pub fn anonymous(range: Range<u64>, protection: u8, origin: Option<PageOrigin>) -> Self {
        let Range { start, end } = range;
        let was_writable = protection & PROT_WRITE != 0;
        Self { start, end, protection, origin, was_writable, ..Self::default() }
    }

    pub fn is_writable(&self) -> bool {
        self.protection & PROT_WRITE != 0
    }

    pub fn is_executable(&self) -> bool {
        self.protection & PROT_EXEC != 0
    }

    pub fn is_readable(&self) -> bool {
        self.protection != PROT_NONE && self.absence.is_none()
    }

    pub fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    /// What the kernel is told for pages outside the hot set.
    pub fn real_protection(&self) -> u8 {
        match self.origin {
            _ if self.absence.is_some() => PROT_NONE,
            None => self.protection,
            Some(PageOrigin::Zero) => PROT_NONE,
            Some(_) if self.protection == PROT_NONE => PROT_NONE,
            // On this processor, what may be written may be read.
            Some(_) => self.protection & !PROT_WRITE | PROT_READ,
        }
    }
}

copied_by_field! {
    pub struct Regions {
        /// In order, and not overlapping.
        pub all: List<Region, MAX_REGIONS>,
    }
}

impl Regions {
    /// The index of the first region that ends above `address`.
    fn first_above(&self, address: u64) -> usize {
        self.all.partition_point(|region| region.end <= address)
    }

    #[inline]
    pub fn at(&self, address: u64) -> Option<Region> {
        self.all.get(self.first_above(address)).filter(|region| region.start <= address).copied()
    }

    /// The lowest mapped part of `range`.
    pub fn first_in(&self, range: Range<u64>) -> Option<Region> {
        let region = self.all.get(self.first_above(range.start))?;
        let (start, end) = (region.start.max(range.start), region.end.min(range.end));
        (start < end).then_some(Region { start, end, ..*region })
    }

    /// As `first_in`, and takes `rest` on to that part's end. The regions may change between calls.
    pub fn next_in(&self, rest: &mut Range<u64>) -> Option<Region> {
        self.first_in(rest.clone()).inspect(|part| rest.start = part.end)
    }

    /// Where the mappings that run on from `address` and satisfy `fits` end, or pass `limit`.
    pub fn extent(&self, address: u64, limit: u64, fits: impl Fn(&Region) -> bool) -> u64 {
        let mut end = address;
        for region in &self.all[self.first_above(address)..] {
            if end >= limit || region.start > end || !fits(region) {
                break;
            }
            end = region.end;
        }
        end
    }

    /// Whether all of `range` is mapped, by regions that satisfy `fits`.
    pub fn cover(&self, range: Range<u64>, fits: impl Fn(&Region) -> bool) -> bool {
        self.extent(range.start, range.end, fits) >= range.end
    }

    pub fn remove(&mut self, range: Range<u64>) -> Result<(), Full> {
        for edge in [range.start, range.end] {
            let index = self.first_above(edge);
            if let Some(&region) = self.all.get(index).filter(|region| region.start < edge) {
                self.all.insert(index, Region { end: edge, ..region })?;
                self.all[index + 1].start = edge;
            }
        }
        self.all.remove(self.first_above(range.start)..self.first_above(range.end));
        Ok(())
    }

    /// Adds `region` in place of what it overlaps, joined to the one below if they are alike.
    pub fn insert(&mut self, region: Region) -> Result<(), Full> {
        self.remove(region.range())?;
        let index = self.first_above(region.start);
        let traits = |r: &Region| Region {
            start: 0,
            end: 0,
            was_writable: r.was_writable && r.has_file,
            ..*r
        };
        match index.checked_sub(1).map(|below| &mut self.all[below]) {
            Some(below) if below.end == region.start && traits(below) == traits(&region) => {
                below.end = region.end;
                Ok(())
            }
            _ => self.all.insert(index, region),
        }
    }

    /// Makes the same change to each part of `range` that is mapped.
    pub fn change(
        &mut self,
        mut range: Range<u64>,
        edit: impl Fn(&mut Region),
    ) -> Result<(), Full> {
        while let Some(mut part) = self.next_in(&mut range) {
            edit(&mut part);
            self.insert(part)?;
        }
        Ok(())
    }

    /// The regions that may be mappings of the file with this inode number.
    pub fn mappings_of(&self, inode: u64) -> impl Iterator<Item = Region> {
        self.all.iter().copied().filter(move |it| it.has_file && it.inode == inode as u32)
    }

    /// The lowest multiple of `alignment` in `arena` with room for `length` bytes and a gap.
    pub fn find_room(&self, arena: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        let mut start = arena.start.next_multiple_of(alignment);
        for region in &self.all[self.first_above(start)..] {
            if start + length < region.start {
                break;
            }
            start = (region.end + 1).next_multiple_of(alignment);
        }
        (start + length < arena.end).then_some(start)
    }
}
