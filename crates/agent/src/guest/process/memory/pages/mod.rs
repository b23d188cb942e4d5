//! The hot set: pages that runs write, which are compared and copied back after each.
//!
//! A page is write-protected until a run first writes it. From then on it stays writable, so steady
//! runs make no system call, until it has gone unchanged for long enough to be protected again.
//!
//! Each page has a *source*: the copy of what it holds at the newest snapshot. One that is not hot
//! holds just that. Its *original* is what it held before any run.

mod contents;
mod copies;
mod copy;
mod parking;
mod snapshots;

use crate::guest::prelude::*;
use copies::{Copies, PageCopy};
use copy::{copy_back, differs};
pub use parking::ParkedPages;

/// The most pages in the set, and in each store: 4 GiB.
const MAX_PAGES: usize = 1 << 20;
/// Runs that a page may go unchanged. A fault costs about as much as this many comparisons.
const MAX_UNCHANGED_RUNS: u16 = 128;
/// The same for pages that were opened in bulk, which costs far less for each.
const MAX_UNCHANGED_BULK_RUNS: u16 = 4;
/// More bytes than this are opened in bulk.
const MAX_SINGLE_OPENING: u64 = 4 * PAGE;
/// Once a run has added this many pages, further ones stay no longer than those. So large a set fits
/// no cache, and the short runs after a rare long one would spend all their time comparing it.
const MAX_LASTING_ADDITIONS: u64 = 512;

/// The table that finds a page in the set has a leaf for each gibibyte of addresses in use.
const LEAF_SPAN: u64 = 1 << 30;
const LEAF_SIZE: u64 = LEAF_SPAN / PAGE * size_of::<PageEntry>() as u64;
const MAX_LEAVES: u16 = 16_384;
const PAGE_TABLE: Range<u64> = STORAGE..STORAGE + MAX_LEAVES as u64 * LEAF_SIZE;

/// What the set needs to know of the real mapping that a page lies in.
#[derive(Clone, Copy)]
pub struct PageKind {
    /// Whether its original is all zeroes.
    pub is_zero: bool,
    /// Whether all processes see the same bytes in it.
    pub is_shared: bool,
}

#[derive(Clone, Copy)]
struct PageEntry {
    original: PageCopy,
    source: PageCopy,
    /// Its place in the set plus one, or 0.
    hot: u32,
    kind: PageKind,
}

#[derive(Clone, Copy)]
struct HotPage {
    address: u64,
    original: PageCopy,
    source: PageCopy,
    /// What it is about to be filled from, if not from its source.
    wanted: Option<PageCopy>,
    /// Runs until it leaves the set, unless one changes it.
    runs_left: u16,
    /// What `runs_left` goes back to when one does.
    max_runs: u16,
    kind: PageKind,
    /// What the real kernel allows in it, or less.
    protection: u8,
    /// Whether it has been writable since it last held what its source does.
    may_differ: bool,
    /// Set between the steps of one operation, for the pages that it is about.
    is_marked: bool,
}

impl HotPage {
    fn is_writable(&self) -> bool {
        self.protection == READ_WRITE
    }

    fn note_protection(&mut self, protection: u8) {
        self.protection = protection;
        self.may_differ |= self.is_writable();
    }

    /// Whether it may hold anything but what `copy` does.
    fn may_differ_from(&self, copy: PageCopy) -> bool {
        if !self.may_differ && copy == self.source {
            return false;
        }
        // SAFETY: the page is readable, and so are the stores.
        self.protection == PROT_NONE || unsafe { differs(self.address, copy.address()) }
    }

    /// Makes a writable page hold what `copy` does, and says whether it did not.
    fn fill_from(&mut self, copy: PageCopy) -> bool {
        assert!(self.is_writable());
        // SAFETY: it is a writable page of the program's, and the other is one of a store.
        unsafe { copy_back(self.address, copy.address()) }
    }
}

pub struct Pages {
    /// For each gibibyte of addresses, the number of its leaf plus one, or 0.
    leaves: [u16; 1 << 17],
    leaf_count: u16,
    hot: List<HotPage, MAX_PAGES>,
    copies: Copies,
    /// The address of each page that a later snapshot has given a new source, and its old source.
    old_sources: UndoLog<(u64, PageCopy), MAX_PAGES>,
    has_avx2: bool,
    /// How many pages this run has added to the set.
    pub added: u64,
    /// Whether any page that is not writable may differ from its source.
    has_closed: bool,
}

impl Pages {
    pub fn reserve(&mut self, has_avx2: bool) -> Result<u64, Errno> {
        self.has_avx2 = has_avx2;
        sys::reserve(PAGE_TABLE, READ_WRITE)?;
        self.copies.reserve()
    }

    fn entry(&mut self, address: u64) -> &mut PageEntry {
        let leaf = &mut self.leaves[(address / LEAF_SPAN) as usize];
        if *leaf == 0 {
            if self.leaf_count == MAX_LEAVES {
                Host.ask_for_new_process();
            }
            self.leaf_count += 1;
            *leaf = self.leaf_count;
        }
        let entries = (PAGE_TABLE.start + u64::from(*leaf - 1) * LEAF_SIZE) as *mut PageEntry;
        // SAFETY: the leaf is mapped, zeroed at first, and used only through `self`.
        unsafe { &mut *entries.add((address % LEAF_SPAN / PAGE) as usize) }
    }

    /// As `entry`, but adds no leaf.
    fn known_entry(&mut self, address: u64) -> Option<PageEntry> {
        (*self.leaves.get((address / LEAF_SPAN) as usize)? != 0).then(|| *self.entry(address))
    }

    fn find(&mut self, address: u64) -> Option<&mut HotPage> {
        let index = self.known_entry(address)?.hot.checked_sub(1)?;
        Some(&mut self.hot[index as usize])
    }

    /// See `RunResult::upkeep`.
    pub fn upkeep(&self) -> u64 {
        const PER_RUN: u64 = 1000;
        const PER_HOT_PAGE: u64 = 60;
        const PER_NEW_PAGE: u64 = 4000;
        PER_RUN + PER_HOT_PAGE * self.hot.len() as u64 + PER_NEW_PAGE * self.added
    }

    /// Whether the page at `address` is hot, and allows all that `wanted` has.
    pub fn allows(&mut self, address: u64, wanted: u8) -> bool {
        self.find(address).is_some_and(|page| page.protection & wanted == wanted)
    }

    /// The address and the protection of the page at `index` in the set.
    pub fn at(&self, index: usize) -> Option<(u64, u8)> {
        self.hot.get(index).map(|page| (page.address, page.protection))
    }

    /// Adds whole pages to the set, with a `protection` that lets them be read.
    pub fn open(&mut self, range: Range<u64>, kind: PageKind, protection: u8) -> Result<(), Full> {
        let count = ((range.end - range.start) / PAGE) as usize;
        if self.hot.len() + count > MAX_PAGES {
            return Err(Full);
        }
        let is_bulk =
            range.end - range.start > MAX_SINGLE_OPENING || self.added > MAX_LASTING_ADDITIONS;
        let runs = if is_bulk { MAX_UNCHANGED_BULK_RUNS } else { MAX_UNCHANGED_RUNS };
        sys::protect(range.clone(), protection)?;
        self.has_closed |= protection != READ_WRITE;
        for address in range.step_by(PAGE as usize) {
            if !kind.is_zero && self.entry(address).original == PageCopy::ZEROES {
                // What stayed writable outside the set would leak from run to run.
                let saved = self.copies.with_room(0, 1, |copies| copies.save(address, 0));
                let original = saved.unwrap_or_else(|Full| Host.ask_for_new_process());
                *self.entry(address) = PageEntry { original, source: original, hot: 0, kind };
            }
            self.entry(address).kind = kind;
            self.add(address, runs)?.note_protection(protection);
        }
        Ok(())
    }

    /// The page at `address`, whose original is known. One that was not hot counts as inaccessible.
    fn add(&mut self, address: u64, runs: u16) -> Result<&mut HotPage, Full> {
        let PageEntry { original, source, hot, kind } = *self.entry(address);
        if hot == 0 {
            self.hot.push(HotPage {
                address,
                original,
                source,
                wanted: None,
                runs_left: runs,
                max_runs: runs,
                kind,
                protection: PROT_NONE,
                may_differ: false,
                is_marked: false,
            })?;
            self.entry(address).hot = self.hot.len() as u32;
            self.added += 1;
        }
        self.find(address).ok_or(Full)
    }

    fn remove(&mut self, index: usize) {
        let last = self.hot.len() - 1;
        self.hot.swap(index, last);
        self.entry(self.hot[index].address).hot = index as u32 + 1;
        self.entry(self.hot[last].address).hot = 0;
        self.hot.truncate(last);
    }

    /// Visits the set's pages in `range`, the shorter way round.
    fn each_in(&mut self, range: Range<u64>, mut visit: impl FnMut(&mut HotPage)) {
        if (range.end - range.start) / PAGE > self.hot.len() as u64 {
            self.hot.iter_mut().filter(|page| range.contains(&page.address)).for_each(visit);
        } else {
            for address in range.step_by(PAGE as usize) {
                self.find(address).into_iter().for_each(&mut visit);
            }
        }
    }

    /// Notes that the real kernel has been given this `protection` for all of `range`.
    pub fn note_protected(&mut self, range: Range<u64>, protection: u8) {
        self.has_closed = true;
        self.each_in(range, |page| page.note_protection(protection));
    }

    /// Gives the set's pages in `range` a `protection`. If the other pages there have it already,
    /// that takes one system call at most.
    pub fn protect(
        &mut self,
        range: Range<u64>,
        protection: u8,
        of_others: u8,
    ) -> Result<(), Full> {
        let (mut start, mut end) = (u64::MAX, 0);
        self.each_in(range, |page| {
            if page.protection != protection {
                (start, end) = (start.min(page.address), end.max(page.address + PAGE));
                page.is_marked = protection != of_others;
            }
        });
        if start >= end {
            return Ok(());
        } else if protection != of_others {
            self.protect_marked(protection);
            return Ok(());
        }
        sys::protect(start..end, protection)?;
        self.note_protected(start..end, protection);
        Ok(())
    }

    /// Gives the marked pages a `protection`, and takes their marks.
    fn protect_marked(&mut self, protection: u8) {
        self.has_closed |= protection != READ_WRITE;
        for index in 0..self.hot.len() {
            let HotPage { address, is_marked: true, .. } = self.hot[index] else { continue };
            // The set is in no order, and one system call can serve all that lie side by side.
            let mut take = |address: &u64| {
                let page = self.find(*address).filter(|page| page.is_marked);
                page.map(|page| {
                    page.is_marked = false;
                    page.note_protection(protection);
                })
                .is_some()
            };
            let above = (address..).step_by(PAGE as usize).take_while(&mut take).count() as u64;
            let below = (1..).map(|steps| address - steps * PAGE).take_while(take).count() as u64;
            if sys::protect(address - below * PAGE..address + above * PAGE, protection).is_err() {
                Host.ask_for_new_process();
            }
        }
    }

    /// Makes the pages in `range` writable that are not, and that are `wanted`.
    fn open_where(&mut self, range: Range<u64>, wanted: impl Fn(&HotPage) -> bool) {
        let mut has_marks = false;
        self.each_in(range, |page| {
            page.is_marked = !page.is_writable() && wanted(page);
            has_marks |= page.is_marked;
        });
        if has_marks {
            self.protect_marked(READ_WRITE);
        }
    }
}
