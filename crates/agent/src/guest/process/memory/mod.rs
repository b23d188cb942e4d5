//! The memory of the program's processes.
//!
//! `regions` has the running process's mappings as it believes them to be, and `backings` has the
//! real ones. The two differ: a page that the program may write is protected until a run first
//! writes it, and what the program unmaps is only made inaccessible. `protection` keeps them in
//! step, and `pages` tracks the written pages. `changes`, `files` and `heap` carry out what the
//! program asks for, `spaces` lets processes take turns at the same addresses, and `snapshots` undoes
//! all of that. The rest of the agent reads and writes the program's memory through `access`.

mod access;
mod backings;
mod buffers;
mod changes;
mod files;
mod heap;
mod images;
mod loaded_code;
mod pages;
mod protection;
mod ranges;
mod regions;
mod snapshots;
mod spaces;
mod start;

use crate::guest::linux::PageMap;
use crate::guest::prelude::*;
use backings::Backings;
pub use buffers::{Buffers, MAX_TRANSFER};
pub use changes::NewMapping;
use files::FileSlot;
pub use files::MappedFile;
use heap::HeapGuard;
pub use images::Image;
use pages::{Pages, ParkedPages};
use regions::Regions;
pub use regions::{Absence, Region};

/// The program runs only while nothing borrows this.
pub struct Memory {
    // Each address space has these for itself.
    pub regions: PerProcess<Regions>,
    pub usage: PerProcess<MemoryUsage>,
    pub bounds: PerProcess<MemoryBounds>,
    /// The last few ranges that it has unmapped.
    unmapped: PerProcess<List<(u64, u64), 16>>,
    parked_pages: PerProcess<ParkedPages>,

    spaces: Saved<Spaces>,
    pub pages: Pages,
    backings: Backings,
    /// Where the real protection may not fit the newest snapshot's regions.
    touched: List<(u64, u64), 64>,
    /// The programs and libraries that runs have loaded.
    images: List<Image, 1024>,
    /// The places of the other real files that runs have mapped.
    file_slots: List<FileSlot, 1024>,
    /// Each range that Wine has made read-only code, with its hash; `None` once that has differed.
    loaded_code: List<(u64, u64, Option<u64>), 256>,
    page_map: PageMap,
    /// Where the last fault's pages ended, and how many bytes they were.
    last_opened: (u64, u64),
    heap_guard: HeapGuard,
    /// The largest mapping that the kernel would grant: usually memory and swap together.
    pub max_mapping: u64,
    pub is_windows: bool,
}

/// What the address spaces have in common.
#[derive(Clone, Copy)]
struct Spaces {
    /// Those that are in use, but for the running process's.
    parked: Slots,
    /// How much of `Arena::Shared` has been given out.
    shared_bytes: u64,
}

#[derive(Clone, Copy, Default)]
pub struct MemoryUsage {
    pub program_break: u64,
    /// Writable bytes mapped since the first snapshot.
    pub mapped: i64,
    pub locked: Locked,
    /// Whether it has shared memory where a child would get a copy, or the other way round.
    pub has_misplaced_sharing: bool,
    /// Whether it is a copy that a child has not had in place yet.
    is_new_copy: bool,
}

/// The memory that may be locked: at most `bytes` bytes, all between `start` and `end`.
#[derive(Clone, Copy, Default)]
pub struct Locked {
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
}

/// Where the parts of an address space lie.
#[derive(Clone, Copy)]
pub struct MemoryBounds {
    /// As far as the main thread's stack may grow.
    pub lowest_stack: u64,
    pub stack_end: u64,
    /// Where the heap starts, and as far as it may grow.
    pub lowest_break: u64,
    pub heap_end: u64,
    /// See `MAX_LAYERS`.
    pub layer: u32,
}

impl MemoryBounds {
    pub fn stack(&self) -> Range<u64> {
        self.lowest_stack..self.stack_end
    }
}
