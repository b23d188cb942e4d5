//! A process's mappings as it believes them to be.

use super::ranges::{Ranged, Ranges};
use crate::guest::prelude::*;

/// Why part of a mapping has nothing to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    /// It lies behind its file's last page, so using it raises `SIGBUS`.
    PastEnd,
    /// Our copy does not show what its file has, as after the run has changed the file. A run that
    /// uses it is handed over.
    Stale,
    /// The run has made it a guard with `madvise`.
    Guard,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Region {
    pub start: u64,
    pub end: u64,
    pub protection: u8,
    pub has_file: bool,
    /// Whether it holds the same code in every run, so that translations need no checking. If it
    /// is writable as well, the first write ends that.
    pub is_constant: bool,
    pub is_shared: bool,
    /// Whether it is memory that the agent uses as the program does, but that the program does not
    /// know of.
    pub is_agents: bool,
    pub inheritance: Inheritance,
    /// Why it faults whatever its protection is, if it does.
    pub absence: Option<Absence>,
    /// Whether it may have been written. It is kept for mappings of files.
    pub was_writable: bool,
    /// For a shared mapping of a node, whether that was opened for writing.
    pub may_write_file: bool,
    /// The node that it is a copy of, if its file is in memory.
    pub node: Option<u16>,
    /// The lower half of its file's inode number, which tells files apart well enough to hand over.
    pub inode: u32,
    /// The address that the start of its file would have.
    pub file_start: u64,
}

impl Region {
    pub fn anonymous(Range { start, end }: Range<u64>, protection: u8) -> Self {
        Self { start, end, protection, ..Self::default() }
    }

    /// The same range, showing a file from `offset` on.
    pub fn of_file(self, inode: u64, offset: u64) -> Self {
        let (file_start, was_writable) = (self.start.wrapping_sub(offset), self.is_writable());
        Self { has_file: true, inode: inode as u32, file_start, was_writable, ..self }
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

    pub fn length(&self) -> u64 {
        self.end - self.start
    }

    /// Where it starts in its file.
    pub fn offset(&self) -> u64 {
        self.start.wrapping_sub(self.file_start)
    }

    /// The most that the real kernel may allow in it. Code runs from the cache, so nothing needs to
    /// be executable, and on this processor whatever may be used may be read.
    pub fn real_protection(&self) -> u8 {
        let written = if self.is_constant { 0 } else { self.protection & PROT_WRITE };
        if self.is_readable() { written | PROT_READ } else { PROT_NONE }
    }
}

impl Ranged for Region {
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

pub type Regions = Ranges<Region, MAX_REGIONS>;

impl Regions {
    /// The regions that may be mappings of the file with this inode number.
    pub fn mappings_of(&self, inode: u64) -> impl Iterator<Item = Region> {
        self.all().iter().copied().filter(move |it| it.has_file && it.inode == inode as u32)
    }
}
