//! The real mappings that lie behind the program's.
//!
//! Mapping and unmapping are slow, and so are the page faults that follow. So whatever the real
//! kernel has mapped once stays mapped, and a later run that maps the same at that address finds it
//! ready. Anything else that a run maps there is copied in, as if the program had written it.

use super::Memory;
use super::pages::PageKind;
use super::ranges::{Ranged, Ranges};
use crate::guest::prelude::*;

/// Half of the kernel's usual limit on mappings, since each hot page may split one.
const MAX_BACKINGS: usize = 2 * MAX_REGIONS;

/// What a real mapping holds where no run has written it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Content {
    /// Its pages are inaccessible while they are not hot, so that those in use are known.
    Zeroes,
    /// What the program had written by the first snapshot, or else zeroes.
    Anonymous,
    /// Pages of a file that the program had written by then.
    ChangedFile,
    /// See the fields of `Region`.
    File { inode: u32, file_start: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Backing {
    pub start: u64,
    pub end: u64,
    pub content: Content,
    /// Whether its pages can be read while they are not hot.
    pub is_open: bool,
    /// Whether all processes see the same bytes in it.
    pub is_shared: bool,
}

impl Backing {
    pub fn page_kind(&self) -> PageKind {
        PageKind { is_zero: self.content == Content::Zeroes, is_shared: self.is_shared }
    }
}

impl Ranged for Backing {
    fn range(&self) -> Range<u64> {
        self.start..self.end
    }

    fn with_range(self, Range { start, end }: Range<u64>) -> Self {
        Self { start, end, ..self }
    }

    fn is_like(&self, other: &Self) -> bool {
        *self == other.with_range(self.range())
    }
}

pub type Backings = Ranges<Backing, MAX_BACKINGS>;

impl Memory {
    /// Notes a real mapping. No run ever takes one away, so if the table is full, only a new process
    /// can go on.
    pub(super) fn add_backing(&mut self, backing: Backing) {
        if self.backings.insert(backing).is_err() {
            Host.ask_for_new_process();
        }
    }

    /// Has the real kernel map zeroes wherever it has nothing in `range`.
    pub(super) fn back_with_zeroes(&mut self, mut range: Range<u64>, is_shared: bool) -> Result {
        while let Some(Range { start, end }) = self.backings.next_gap(&mut range) {
            sys::reserve(start..end, PROT_NONE).map_err(|_| Stop::Unsupported)?;
            let content = Content::Zeroes;
            self.add_backing(Backing { start, end, content, is_open: false, is_shared });
        }
        Ok(())
    }

    /// Has it map a real descriptor wherever it has nothing behind `region`.
    pub(super) fn back_with_file(&mut self, region: super::Region, real: u32) -> Result {
        let super::Region { inode, file_start, .. } = region;
        // The kernel is to refuse code on a file system that allows none.
        let protection = PROT_READ | region.protection & PROT_EXEC;
        let mut rest = region.range();
        while let Some(Range { start, end }) = self.backings.next_gap(&mut rest) {
            let file = Some((real, start.wrapping_sub(file_start)));
            sys::map(start..end, protection, MAP_FIXED_NOREPLACE, file).map_err(|errno| {
                if [EEXIST, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
            })?;
            let content = Content::File { inode, file_start };
            self.add_backing(Backing { start, end, content, is_open: true, is_shared: false });
        }
        Ok(())
    }
}
