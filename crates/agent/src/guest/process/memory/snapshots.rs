//! Taking memory back to the newest snapshot, and adding and dropping snapshots.

use super::Memory;
use super::pages::PageOrigin;
use crate::guest::prelude::*;

impl Memory {
    /// Undoes a run. The regions must have been restored before.
    pub fn restore(&mut self) {
        self.pages.restore();
        while let Some((start, end)) = self.protected_log.pop() {
            self.reprotect(start..end, true);
            self.reopen(start..end);
        }
        while let Some((start, end)) = self.mapped_log.pop() {
            sys::unmap(start..end);
        }
    }

    /// Makes memory as it is now what `restore` goes back to. If that fails, the snapshot at
    /// `depth` must still be dropped with `pop_snapshot`.
    pub fn push_snapshot(&mut self, depth: usize) -> Result<(), Full> {
        let copied = self.pages.push_snapshot(depth, |address| self.regions.at(address).is_some());
        let tracked = copied.and_then(|()| self.track_all_regions(depth));
        self.protected_log.push_snapshot();
        self.mapped_log.push_snapshot();
        tracked
    }

    /// Makes `restore` go back to the snapshot below the one at `depth`.
    pub fn pop_snapshot(&mut self, depth: usize) {
        self.pages.pop_snapshot(depth);
        self.protected_log.pop_snapshot();
        self.mapped_log.pop_snapshot();
    }

    /// Makes what the run has mapped part of the snapshot at `depth`, and protects it like the
    /// rest.
    fn track_all_regions(&mut self, depth: usize) -> Result<(), Full> {
        for region in self.regions.all.iter_mut().filter(|region| region.origin.is_none()) {
            region.origin = Some(PageOrigin::Snapshot(depth as u8));
            sys::protect(region.range(), region.real_protection())?;
        }
        // Copying the pages has opened those that `restrict` had protected.
        for region in self.regions.all.iter().filter(|it| it.origin == Some(PageOrigin::Zero)) {
            if !region.is_writable() || region.absence.is_some() {
                self.protected_log.add(region.range())?;
            }
        }
        for index in 0..self.protected_log.items.len() {
            let (start, end) = self.protected_log.items[index];
            self.reprotect(start..end, true);
        }
        Ok(())
    }

    /// Tells the kernel again what the regions say of `range`.
    pub(super) fn reprotect(&mut self, range: Range<u64>, restored: bool) {
        let _ = sys::protect(range.clone(), PROT_NONE);
        let mut rest = range.clone();
        while let Some(part) = self.regions.next_in(&mut rest) {
            if part.real_protection() != PROT_NONE {
                assert!(sys::protect(part.range(), part.real_protection()).is_ok());
            }
        }
        self.pages.note_protected(range, restored);
    }

    /// Spares the next run the faults for the pages of `range` that it is likely to write.
    fn reopen(&mut self, mut range: Range<u64>) {
        while let Some(part) = self.regions.next_in(&mut range) {
            if part.is_writable() && part.absence.is_none() {
                self.pages.reopen(part.range());
            }
        }
    }
}
