//! A process's address space.
//!
//! `regions` has the mappings as the program believes them to be. The real ones differ: a page that
//! the program may write is protected until a run first writes it, and what the program unmaps is
//! often only made inaccessible. `pages` tracks the written pages, `changes` carries out what the
//! program asks for, and `snapshots` undoes both. The rest of the agent reads and writes the
//! program's memory through `access`.

mod access;
mod buffers;
mod changes;
mod copy;
mod loaded_code;
mod pages;
mod regions;
mod snapshots;
mod start;

use crate::guest::linux::PageMap;
use crate::guest::prelude::*;
pub use buffers::{Buffers, MAX_TRANSFER};
pub use changes::NewMapping;
use pages::Pages;
use regions::Regions;
pub use regions::{Absence, Region};

/// All of a process's memory. The program runs only while nothing borrows this.
pub struct Memory {
    pub regions: Saved<Regions>,
    pub usage: Saved<MemoryUsage>,
    pub bounds: MemoryBounds,
    pub pages: Pages,
    /// Restorable memory whose protection has been changed.
    protected_log: RangeLog,
    /// Memory that the real kernel has mapped for a run.
    mapped_log: RangeLog,
    /// For each library that a run has opened, the file's identity and its address.
    libraries: List<((u64, u64), u64), 1024>,
    /// Each range that Wine has made read-only code, with its hash; `None` once that has differed.
    loaded_code: List<(u64, u64, Option<u64>), 256>,
    page_map: PageMap,
    /// Where the last fault's pages ended, and how many bytes they were.
    last_opened: (u64, u64),
    /// How far the heap has reached since the pages behind the break were last closed.
    highest_break: u64,
    /// Whether this run keeps those closed. See [`Memory::guard_heap`].
    guards_heap: bool,
    pub is_windows: bool,
}

#[derive(Clone, Copy)]
pub struct MemoryUsage {
    pub program_break: u64,
    /// Writable bytes mapped since the first snapshot.
    pub mapped: i64,
    pub locked: Locked,
}

/// The memory that may be locked: at most `bytes` bytes, all between `start` and `end`.
#[derive(Clone, Copy)]
pub struct Locked {
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
}

/// How far the parts of the address space may grow.
pub struct MemoryBounds {
    /// The main thread's stack.
    pub stack: Range<u64>,
    /// The lazy part of the heap.
    pub heap: Range<u64>,
    /// Where the whole heap starts.
    pub lowest_break: u64,
    /// The largest mapping that the kernel would grant: usually memory and swap together.
    pub max_mapping: u64,
}

/// The starts and ends of ranges that need a system call after the run.
type RangeLog = UndoLog<(u64, u64), 2048>;

impl RangeLog {
    /// Adds `range`, or joins it to one of the last few that it touches.
    fn add(&mut self, range: Range<u64>) -> Result<(), Full> {
        const MAX_LOOK_BACK: usize = 8;
        let touches = |(start, end): &&mut (u64, u64)| range.start <= *end && *start <= range.end;
        let kept = self.kept().len();
        match self.items[kept..].iter_mut().rev().take(MAX_LOOK_BACK).find(touches) {
            Some(known) => *known = (known.0.min(range.start), known.1.max(range.end)),
            None => self.items.push((range.start, range.end))?,
        }
        Ok(())
    }
}
