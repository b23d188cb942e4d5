//! The copies of pages that memory is put back from.
//!
//! Each snapshot has a store of them, which is read-only so that wild writes fault. One more store
//! has the pages of the processes that wait for their turn.

use super::copy::copy_back;
use super::{MAX_PAGES, PAGE_TABLE};
use crate::guest::prelude::*;

/// The index of the store for processes that wait.
const PARKED: usize = MAX_SNAPSHOTS;

/// A page in one of the stores.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub struct PageCopy(u32);

impl PageCopy {
    /// The first page of the first store, which is never written.
    pub const ZEROES: Self = Self(0);

    const fn new(store: usize, index: u32) -> Self {
        Self((store * MAX_PAGES) as u32 + index)
    }

    pub const fn address(self) -> u64 {
        PAGE_TABLE.end + self.0 as u64 * PAGE
    }
}

pub struct Copies {
    /// How many pages each store holds.
    used: [u32; PARKED + 1],
    /// How many the last one held when each snapshot but the first was taken.
    kept: List<u32, MAX_SNAPSHOTS>,
    /// Those of the last one that this run has used, and no longer needs.
    free: List<PageCopy, MAX_PAGES>,
}

fn store(index: usize, pages: u32) -> Range<u64> {
    PageCopy::new(index, 0).address()..PageCopy::new(index, pages).address()
}

impl Copies {
    pub fn reserve(&mut self) -> Result<u64, Errno> {
        self.used[0] = 1;
        let parked = store(PARKED, MAX_PAGES as u32);
        sys::reserve(PageCopy::ZEROES.address()..parked.start, PROT_READ)?;
        sys::reserve(parked, READ_WRITE)
    }

    /// Lets `save` add up to `count` pages to the store of the snapshot at `depth`.
    pub fn with_room<T>(
        &mut self,
        depth: usize,
        count: usize,
        save: impl FnOnce(&mut Self) -> Result<T, Full>,
    ) -> Result<T, Full> {
        let end = MAX_PAGES.min(self.used[depth] as usize + count) as u32;
        let room = store(depth, self.used[depth]).end..store(depth, end).end;
        sys::protect(room.clone(), READ_WRITE)?;
        let saved = save(self);
        sys::protect(room, PROT_READ)?;
        saved
    }

    /// Copies a readable page of the program's to the store at `depth`, within `with_room`.
    pub fn save(&mut self, address: u64, depth: usize) -> Result<PageCopy, Full> {
        let copy = self.add(depth)?;
        // SAFETY: the copy is a writable page of a store, and the other is one of the program's.
        unsafe { copy_back(copy.address(), address) };
        Ok(copy)
    }

    fn add(&mut self, store: usize) -> Result<PageCopy, Full> {
        if self.used[store] as usize == MAX_PAGES {
            return Err(Full);
        }
        self.used[store] += 1;
        Ok(PageCopy::new(store, self.used[store] - 1))
    }

    /// Copies a readable page of a process that is about to wait.
    pub fn park(&mut self, address: u64) -> Result<PageCopy, Full> {
        let copy = self.free.pop().map_or_else(|| self.add(PARKED), Ok)?;
        // SAFETY: as in `save`.
        unsafe { copy_back(copy.address(), address) };
        Ok(copy)
    }

    fn kept(&self) -> u32 {
        self.kept.last().copied().unwrap_or(0)
    }

    /// Lets a copy be used again, unless a snapshot needs it.
    pub fn release(&mut self, copy: PageCopy) {
        if copy >= PageCopy::new(PARKED, self.kept()) {
            assert!(self.free.push(copy).is_ok());
        }
    }

    pub fn restore(&mut self) {
        self.used[PARKED] = self.kept();
        self.free.clear();
    }

    pub fn push_snapshot(&mut self) {
        assert!(self.kept.push(self.used[PARKED]).is_ok());
        self.free.clear();
    }

    pub fn pop_snapshot(&mut self, depth: usize) {
        /// A store up to this size keeps its memory, which the next snapshot would fault in again.
        const MAX_KEPT_PAGES: u32 = 1024;
        self.kept.pop();
        let used = core::mem::take(&mut self.used[depth]);
        if used > MAX_KEPT_PAGES {
            sys::discard(store(depth, used));
        }
    }
}
