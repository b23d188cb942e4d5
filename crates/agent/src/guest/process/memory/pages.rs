//! The hot set: pages that runs write, which are compared and copied back after each.
//!
//! A page is write-protected until a run first writes it. From then on it stays writable, so steady
//! runs make no system call, until it has gone unchanged for long enough to be protected again.
//! Each snapshot has a store with the copies that its pages are restored from.

use super::copy::{copy_back, copy_back_with_avx2};
use crate::guest::prelude::*;

/// The most pages in the set, and in each store: 4 GiB.
const MAX_PAGES: usize = 1 << 20;
/// Runs that a page may go unchanged. A fault costs about as much as this many comparisons.
const MAX_UNCHANGED_RUNS: u16 = 128;
/// The same for pages that were opened in bulk, which costs far less for each.
const MAX_UNCHANGED_BULK_RUNS: u16 = 4;
/// More bytes than this are opened in bulk.
const MAX_SINGLE_OPENING: u64 = 4 * PAGE;

/// The table that finds a page in the set has a leaf for each gibibyte of addresses in use.
const LEAF_SPAN: u64 = 1 << 30;
const LEAF_SIZE: u64 = LEAF_SPAN / PAGE * size_of::<PageEntry>() as u64;
const LEAVES: Range<u64> = STORAGE..STORAGE + 2048 * LEAF_SIZE;
/// The first page of the first store, which is all zeroes.
const ZERO_PAGE: u64 = store(0);

/// Where the copies of pages for the snapshot at `depth` start. Read-only, so wild writes fault.
const fn store(depth: usize) -> u64 {
    LEAVES.end + (depth * MAX_PAGES) as u64 * PAGE
}

/// What a page holds before any run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageOrigin {
    /// Zeroes. It is inaccessible while it is not in the set.
    Zero,
    /// What it held when the snapshot at this depth, the first that has it mapped, was taken.
    Snapshot(u8),
}

#[derive(Clone, Copy)]
struct PageEntry {
    /// Its place in the first store, or 0.
    first_copy: u32,
    /// Its place in the set plus one, or 0.
    hot: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PageState {
    Writable,
    /// Protected by the program after it may have been written.
    Closed,
    /// Protected, and not written since it was restored.
    Clean,
}

#[derive(Clone, Copy)]
struct HotPage {
    address: u64,
    /// What it is restored from.
    source: u64,
    /// Runs until it leaves the set, unless one changes it.
    runs_left: u16,
    /// What `runs_left` goes back to when one does.
    max_runs: u16,
    origin: PageOrigin,
    state: PageState,
}

impl HotPage {
    /// Whether it stays in the set, as only that knows of its copy in a later snapshot's store.
    fn is_pinned(&self) -> bool {
        self.source >= store(1)
    }
}

pub struct Pages {
    /// For each gibibyte of addresses, the number of its leaf plus one, or 0.
    leaves: [u16; 1 << 17],
    leaf_count: u16,
    hot: List<HotPage, MAX_PAGES>,
    /// How many pages each store holds.
    stored: [u32; MAX_SNAPSHOTS],
    /// The address of each page that a later snapshot has given a new source, and its old source.
    old_sources: UndoLog<(u64, u64), MAX_PAGES>,
    has_avx2: bool,
    /// How many pages this run has added to the set.
    pub added: u64,
    /// Whether any page may be `Closed`.
    has_closed: bool,
}

impl Pages {
    pub fn reserve(&mut self, has_avx2: bool) -> Result<u64, Errno> {
        (self.stored[0], self.has_avx2) = (1, has_avx2);
        sys::reserve(LEAVES, READ_WRITE)?;
        sys::reserve(store(0)..store(MAX_SNAPSHOTS), PROT_READ)
    }

    fn entry(&mut self, address: u64) -> &mut PageEntry {
        let leaf = &mut self.leaves[(address / LEAF_SPAN) as usize];
        if *leaf == 0 {
            self.leaf_count += 1;
            assert!(u64::from(self.leaf_count) * LEAF_SIZE <= LEAVES.end - LEAVES.start);
            *leaf = self.leaf_count;
        }
        let entries = (LEAVES.start + u64::from(*leaf - 1) * LEAF_SIZE) as *mut PageEntry;
        // SAFETY: the leaf is mapped, zeroed at first, and used only through `self`.
        unsafe { &mut *entries.add((address % LEAF_SPAN / PAGE) as usize) }
    }

    fn find(&mut self, address: u64) -> Option<usize> {
        if *self.leaves.get((address / LEAF_SPAN) as usize)? == 0 {
            return None;
        }
        self.entry(address).hot.checked_sub(1).map(|index| index as usize)
    }

    /// See `RunResult::upkeep`.
    pub fn upkeep(&self) -> u64 {
        const PER_RUN: u64 = 1000;
        const PER_HOT_PAGE: u64 = 60;
        const PER_NEW_PAGE: u64 = 4000;
        PER_RUN + PER_HOT_PAGE * self.hot.len() as u64 + PER_NEW_PAGE * self.added
    }

    /// Whether the page at `address` can be written without a fault.
    pub fn is_writable(&mut self, address: u64) -> bool {
        self.find(address).is_some_and(|index| self.hot[index].state == PageState::Writable)
    }

    /// Adds whole pages to the set and makes them writable.
    pub fn open(&mut self, range: Range<u64>, origin: PageOrigin) -> Result<(), Full> {
        sys::protect(range.clone(), READ_WRITE)?;
        let is_bulk = range.end - range.start > MAX_SINGLE_OPENING;
        let runs = if is_bulk { MAX_UNCHANGED_BULK_RUNS } else { MAX_UNCHANGED_RUNS };
        for address in range.clone().step_by(PAGE as usize) {
            if self.add(address, origin, runs).is_err() {
                // What stayed writable outside the set would leak from run to run.
                let protection = if origin == PageOrigin::Zero { PROT_NONE } else { PROT_READ };
                self.note_protected(address..range.end, false);
                assert!(sys::protect(address..range.end, protection).is_ok());
                return Err(Full);
            }
        }
        Ok(())
    }

    /// Adds a page that has just been made writable.
    fn add(&mut self, address: u64, origin: PageOrigin, runs: u16) -> Result<(), Full> {
        if let Some(index) = self.find(address) {
            self.hot[index].state = PageState::Writable;
            return Ok(());
        }
        let source = match origin {
            PageOrigin::Snapshot(depth @ 1..) => self.save(address, depth.into())?,
            PageOrigin::Snapshot(0) if self.entry(address).first_copy == 0 => {
                let copy = self.save(address, 0)?;
                self.entry(address).first_copy = ((copy - store(0)) / PAGE) as u32;
                copy
            }
            _ => store(0) + u64::from(self.entry(address).first_copy) * PAGE,
        };
        let (runs_left, max_runs, state) = (runs, runs, PageState::Writable);
        self.hot.push(HotPage { address, source, runs_left, max_runs, origin, state })?;
        self.entry(address).hot = self.hot.len() as u32;
        self.added += 1;
        Ok(())
    }

    /// Copies a page to the end of the store at `depth`, and returns the copy's address.
    fn save(&mut self, address: u64, depth: usize) -> Result<u64, Full> {
        if self.stored[depth] as usize == MAX_PAGES {
            return Err(Full);
        }
        let copy = store(depth) + u64::from(self.stored[depth]) * PAGE;
        sys::protect(copy..copy + PAGE, READ_WRITE)?;
        // SAFETY: the copy is a writable page of the store, and the other is one of the program's.
        unsafe { copy_back(copy, address) };
        sys::protect(copy..copy + PAGE, PROT_READ)?;
        self.stored[depth] += 1;
        Ok(copy)
    }

    /// Visits the set's pages in `range`, the shorter way round.
    fn each_in(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut HotPage)) {
        if (range.end - range.start) / PAGE > self.hot.len() as u64 {
            self.hot.iter_mut().filter(|page| range.contains(&page.address)).for_each(visit);
        } else {
            for address in range.step_by(PAGE as usize) {
                if let Some(index) = self.find(address) {
                    visit(&mut self.hot[index]);
                }
            }
        }
    }

    /// Notes that `range` is no longer writable; `restored` if no run has written it since.
    pub fn note_protected(&mut self, range: Range<u64>, restored: bool) {
        self.has_closed |= !restored;
        self.each_in(range, |page| {
            let is_clean = restored || page.state == PageState::Clean;
            page.state = if is_clean { PageState::Clean } else { PageState::Closed };
        });
    }

    /// Makes the set's pages in `range`, which is lazy memory, inaccessible. See `note_protected`.
    pub fn close(&mut self, range: Range<u64>, restored: bool) -> Result<(), Full> {
        let (mut start, mut end) = (u64::MAX, 0);
        self.each_in(range, |page| {
            if page.state == PageState::Writable {
                (start, end) = (start.min(page.address), end.max(page.address + PAGE));
                page.state = if restored { PageState::Clean } else { PageState::Closed };
            }
        });
        if start < end {
            self.has_closed |= !restored;
            sys::protect(start..end, PROT_NONE)?;
        }
        Ok(())
    }

    /// As `close`, for pages that the run has not mapped. They stay closed until one does.
    pub fn close_unused(&mut self, range: Range<u64>) -> Result<(), Full> {
        self.each_in(range.clone(), |page| {
            if page.state == PageState::Writable {
                // SAFETY: it is a writable page of the set.
                unsafe { copy_back(page.address, page.source) };
            }
        });
        self.close(range, true)
    }

    /// Makes the set's pages in `range` writable, and then shows `visit` each that was not.
    fn reopen_and(&mut self, range: Range<u64>, mut visit: impl FnMut(&HotPage)) {
        let (mut batch, mut count) = (ProtectionBatch::default(), 0);
        self.each_in(range.clone(), |page| {
            if page.state != PageState::Writable {
                batch.add(page.address, READ_WRITE);
                count += 1;
            }
        });
        batch.protect();
        self.each_in(if count == 0 { 0..0 } else { range }, |page| {
            if core::mem::replace(&mut page.state, PageState::Writable) != PageState::Writable {
                visit(page);
            }
        });
    }

    pub fn reopen(&mut self, range: Range<u64>) {
        self.reopen_and(range, |_| {});
    }

    /// Zeroes the set's pages in `range` that were closed, leaving them writable.
    pub fn renew(&mut self, range: Range<u64>) {
        self.reopen_and(range, |page| {
            // SAFETY: it is a writable page of the set.
            unsafe { copy_back(page.address, ZERO_PAGE) };
        });
    }

    /// Zeroes the pages of `range` that are in the set, leaving them writable.
    pub fn zero(&mut self, range: Range<u64>) {
        self.reopen(range.clone());
        self.each_in(range, |page| {
            // SAFETY: it is a writable page of the set.
            unsafe { copy_back(page.address, ZERO_PAGE) };
        });
    }

    /// Makes the pages writable that may have been written before they were protected.
    fn open_closed(&mut self) {
        if !core::mem::take(&mut self.has_closed) {
            return;
        }
        for index in 0..self.hot.len() {
            let HotPage { address, state: PageState::Closed, .. } = self.hot[index] else {
                continue;
            };
            // The set is in no order, and one system call can open all that lie side by side.
            let mut open = |address: &u64| {
                let page = self.find(*address).map(|index| &mut self.hot[index]);
                page.filter(|page| page.state == PageState::Closed)
                    .map(|page| page.state = PageState::Writable)
                    .is_some()
            };
            let above = (address..).step_by(PAGE as usize).take_while(&mut open).count() as u64;
            let below = (1..).map(|steps| address - steps * PAGE).take_while(open).count() as u64;
            assert!(
                sys::protect(address - below * PAGE..address + above * PAGE, READ_WRITE).is_ok()
            );
        }
    }

    /// Gives every page its contents back, and protects again those that runs no longer change.
    pub fn restore(&mut self) {
        self.open_closed();
        let mut leaving = ProtectionBatch::default();
        for index in (0..self.hot.len()).rev() {
            let page = &mut self.hot[index];
            let copy_back = if self.has_avx2 { copy_back_with_avx2 } else { copy_back };
            // SAFETY: it is a writable page of the set. Between runs the vector registers are ours.
            let copy = || unsafe { copy_back(page.address, page.source) };
            if page.state != PageState::Clean && copy() {
                page.runs_left = page.max_runs;
                page.max_runs = MAX_UNCHANGED_RUNS.min(page.max_runs * 2);
            } else if !page.is_pinned() {
                page.runs_left -= 1;
                if page.runs_left == 0 {
                    // A page that the program protected stays as it is.
                    if page.state == PageState::Writable {
                        let is_zero = page.origin == PageOrigin::Zero;
                        leaving.add(page.address, if is_zero { PROT_NONE } else { PROT_READ });
                    }
                    self.remove(index);
                }
            }
        }
        leaving.protect();
    }

    fn remove(&mut self, index: usize) {
        let last = self.hot.len() - 1;
        self.hot.swap(index, last);
        self.entry(self.hot[index].address).hot = index as u32 + 1;
        self.entry(self.hot[last].address).hot = 0;
        self.hot.truncate(last);
    }

    /// Makes what the pages hold now the state that `restore` goes back to. If that fails, the
    /// snapshot at `depth` must still be dropped with `pop_snapshot`.
    pub fn push_snapshot(
        &mut self,
        depth: usize,
        is_mapped: impl Fn(u64) -> bool,
    ) -> Result<(), Full> {
        let copied = self.copy_to_store(depth, is_mapped);
        self.old_sources.push_snapshot();
        copied
    }

    fn copy_to_store(&mut self, depth: usize, is_mapped: impl Fn(u64) -> bool) -> Result<(), Full> {
        let room = store(depth)..store(depth) + self.hot.len() as u64 * PAGE;
        sys::protect(room.clone(), READ_WRITE)?;
        self.open_closed();
        for page in self.hot.iter_mut().filter(|page| page.state != PageState::Clean) {
            let is_unmapped = page.origin == PageOrigin::Zero && !is_mapped(page.address);
            if is_unmapped {
                // SAFETY: it is a writable page of the set.
                unsafe { copy_back(page.address, ZERO_PAGE) };
            }
            if !is_unmapped || page.is_pinned() {
                self.old_sources.items.push((page.address, page.source))?;
                page.source = room.start + u64::from(self.stored[depth]) * PAGE;
                self.stored[depth] += 1;
                // SAFETY: the source is a writable page of the store.
                unsafe { copy_back(page.source, page.address) };
            }
            if is_unmapped {
                sys::protect(page.address..page.address + PAGE, PROT_NONE)?;
                page.state = PageState::Clean;
            }
        }
        Ok(sys::protect(room, PROT_READ).map(drop)?)
    }

    /// Makes `restore` go back to the snapshot below the one at `depth`.
    pub fn pop_snapshot(&mut self, depth: usize) {
        /// A store up to this size keeps its memory, which the next snapshot would fault in again.
        const MAX_KEPT_STORE: u64 = 4 << 20;
        self.has_closed = true;
        self.old_sources.pop_snapshot();
        while let Some((address, source)) = self.old_sources.pop() {
            self.each_in(address..address + PAGE, |page| {
                page.source = source;
                page.state =
                    if page.state == PageState::Clean { PageState::Closed } else { page.state };
            });
        }
        for index in (0..self.hot.len()).rev() {
            if self.hot[index].origin == PageOrigin::Snapshot(depth as u8) {
                self.remove(index);
            }
        }
        let used = u64::from(core::mem::take(&mut self.stored[depth])) * PAGE;
        if used > MAX_KEPT_STORE {
            sys::discard(store(depth)..store(depth) + used);
        }
    }
}

/// Neighbouring pages that get the same protection, gathered to save system calls.
#[derive(Default)]
struct ProtectionBatch {
    range: Range<u64>,
    protection: u8,
}

impl ProtectionBatch {
    fn add(&mut self, address: u64, protection: u8) {
        if protection == self.protection && address + PAGE == self.range.start {
            self.range.start = address;
        } else if protection == self.protection && address == self.range.end {
            self.range.end += PAGE;
        } else {
            self.protect();
            *self = Self { range: address..address + PAGE, protection };
        }
    }

    /// Those that become inaccessible hold only zeroes, and give their memory back.
    fn protect(&self) {
        if self.range.is_empty() {
            return;
        }
        // A page that stayed writable outside the set would leak from run to run.
        assert!(sys::protect(self.range.clone(), self.protection).is_ok());
        if self.protection == PROT_NONE {
            sys::discard(self.range.clone());
        }
    }
}
