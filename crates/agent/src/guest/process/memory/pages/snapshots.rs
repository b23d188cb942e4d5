//! Putting pages back after a run, and giving them new sources for a later snapshot.

use super::copies::PageCopy;
use super::copy::{copy_back, copy_back_with_avx2};
use super::{MAX_UNCHANGED_BULK_RUNS, MAX_UNCHANGED_RUNS, Pages};
use crate::guest::prelude::*;

impl Pages {
    /// Makes the pages writable that have to be put back, but were protected after they were written.
    fn open_closed(&mut self) {
        if core::mem::take(&mut self.has_closed) {
            self.open_where(0..USER_END, |page| page.may_differ_from(page.source));
        }
    }

    /// Gives every page its contents back, and protects again those that runs no longer change.
    /// `is_open` says whether the other pages around an address can be read.
    pub fn restore(&mut self, is_open: impl Fn(u64) -> bool) {
        self.open_closed();
        self.copies.restore();
        let mut leaving = ProtectionBatch::default();
        for index in (0..self.hot.len()).rev() {
            let page = &mut self.hot[index];
            page.may_differ = page.is_writable();
            let copy_back = if self.has_avx2 { copy_back_with_avx2 } else { copy_back };
            // SAFETY: it is a writable page of the set. Between runs the vector registers are ours.
            if page.is_writable() && unsafe { copy_back(page.address, page.source.address()) } {
                page.runs_left = page.max_runs;
                page.max_runs = MAX_UNCHANGED_RUNS.min(page.max_runs * 2);
                continue;
            }
            page.runs_left -= 1;
            if page.runs_left == 0 {
                let is_empty = page.kind.is_zero && page.source == PageCopy::ZEROES;
                let is_readable = match page.kind.is_zero {
                    true => !is_empty && page.protection != PROT_NONE,
                    false => is_open(page.address),
                };
                leaving.add(
                    page.address,
                    if is_readable { PROT_READ } else { PROT_NONE },
                    is_empty,
                );
                self.remove(index);
            }
        }
        leaving.protect();
    }

    /// Notes that the pages which have been protected since `restore` or `save_snapshot` hold what
    /// their sources do.
    pub fn note_restored(&mut self) {
        if core::mem::take(&mut self.has_closed) {
            self.hot.iter_mut().for_each(|page| page.may_differ = page.is_writable());
        }
    }

    /// Makes what the pages hold now their sources, but for those that the running process has not
    /// mapped. Some may be made writable for that. `finish_snapshot` must follow, also if this fails.
    pub fn save_snapshot(
        &mut self,
        depth: usize,
        is_mapped: impl Fn(u64) -> bool,
    ) -> Result<(), Full> {
        self.open_closed();
        let Self { hot, copies, old_sources, .. } = self;
        let saved = copies.with_room(depth, hot.len(), |copies| {
            for page in hot.iter_mut().filter(|page| page.is_writable()) {
                if !page.kind.is_shared && !is_mapped(page.address) {
                    page.fill_from(page.source);
                    (page.may_differ, page.is_marked) = (false, true);
                } else if page.may_differ_from(page.source) {
                    old_sources.items.push((page.address, page.source))?;
                    page.source = copies.save(page.address, depth)?;
                }
            }
            Ok(())
        });
        self.protect_marked(PROT_NONE);
        for index in 0..self.hot.len() {
            self.entry(self.hot[index].address).source = self.hot[index].source;
        }
        saved
    }

    pub fn finish_snapshot(&mut self) {
        self.old_sources.push_snapshot();
        self.copies.push_snapshot();
    }

    /// Makes `restore` go back to the snapshot below the one at `depth`.
    pub fn pop_snapshot(&mut self, depth: usize) {
        self.has_closed = true;
        self.old_sources.pop_snapshot();
        while let Some((address, source)) = self.old_sources.pop() {
            let page = self.add(address, MAX_UNCHANGED_BULK_RUNS);
            let page = page.unwrap_or_else(|Full| Host.ask_for_new_process());
            (page.source, page.may_differ) = (source, true);
            self.entry(address).source = source;
        }
        self.copies.pop_snapshot(depth);
    }
}

/// Neighbouring pages that leave the set alike, gathered to save system calls.
#[derive(Default)]
struct ProtectionBatch {
    range: Range<u64>,
    protection: u8,
    /// Whether they hold only zeroes, and so give their memory back.
    is_empty: bool,
}

impl ProtectionBatch {
    fn add(&mut self, address: u64, protection: u8, is_empty: bool) {
        let is_alike = (protection, is_empty) == (self.protection, self.is_empty);
        if is_alike && address + PAGE == self.range.start {
            self.range.start = address;
        } else if is_alike && address == self.range.end {
            self.range.end += PAGE;
        } else {
            self.protect();
            *self = Self { range: address..address + PAGE, protection, is_empty };
        }
    }

    fn protect(&self) {
        if self.range.is_empty() {
            return;
        }
        // A page that stayed writable outside the set would leak from run to run.
        assert!(sys::protect(self.range.clone(), self.protection).is_ok());
        if self.is_empty {
            sys::discard(self.range.clone());
        }
    }
}
