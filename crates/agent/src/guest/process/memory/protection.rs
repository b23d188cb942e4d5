//! Keeping what the real kernel allows in step with what the running process believes.
//!
//! The real protection of a page that the process has mapped never allows more than its region
//! does. It may allow less, and is then raised at the first fault. Pages that the process has not
//! mapped are made inaccessible where a bug is likely to reach them: those that it has unmapped, and
//! those just behind a new mapping or the heap.

use super::Memory;
use super::backings::{Backing, Content};
use super::ranges::Ranged;
use super::regions::Region;
use crate::guest::prelude::*;

/// The most that one fault opens, when a run is writing its way through new memory.
const MAX_OPEN_AHEAD: u64 = 512 * PAGE;

impl Memory {
    /// Deals with a page fault if it is due only to how we track memory.
    pub fn absorb_fault(&mut self, address: u64, is_write: bool) -> Result<bool, Full> {
        let (start, needed) = (page_down(address), if is_write { READ_WRITE } else { PROT_READ });
        let region = self.regions.at(address).filter(|it| it.real_protection() & needed == needed);
        let Some(region) = region.filter(|_| !self.pages.allows(start, needed)) else {
            return Ok(false);
        };
        let (last_end, last_size) = self.last_opened;
        let size = if start == last_end { MAX_OPEN_AHEAD.min(last_size * 2) } else { PAGE };
        let end = region.end.min(start + size);
        self.last_opened = (end, size);
        self.open(start..end, region.real_protection()).map(|()| true)
    }

    /// Makes whole pages hot, with a `protection` that lets them be read.
    pub(super) fn open(&mut self, mut range: Range<u64>, protection: u8) -> Result<(), Full> {
        while let Some(backing) = self.backings.next_in(&mut range) {
            self.pages.open(backing.range(), backing.page_kind(), protection)?;
        }
        Ok(())
    }

    /// Lets the agent use the whole pages of `part` in the `wanted` way, which its region allows.
    pub(super) fn make_accessible(&mut self, part: Region, wanted: u8) -> Result<(), Full> {
        let mut next = part.start;
        while next < part.end {
            if self.pages.allows(next, wanted) {
                next += PAGE;
                continue;
            }
            let backing = self.backings.first_in(next..part.end).ok_or(Full)?;
            if wanted == READ_WRITE || !backing.is_open {
                self.pages.open(backing.range(), backing.page_kind(), part.real_protection())?;
            }
            next = backing.end;
        }
        Ok(())
    }

    /// Gives `range` a real `protection`, as far as pages that are not hot may have it.
    pub(super) fn set_real_protection(
        &mut self,
        mut range: Range<u64>,
        protection: u8,
    ) -> Result<(), Full> {
        while let Some(backing) = self.backings.next_in(&mut range) {
            let is_zero = backing.content == Content::Zeroes;
            let of_others = if is_zero { PROT_NONE } else { protection & PROT_READ };
            let is_open = of_others != PROT_NONE;
            // Zeroes that a later snapshot has filled may be readable while they are not hot.
            if backing.is_open != is_open
                || is_zero
                    && protection == PROT_NONE
                    && self.pages.has_later_source(backing.range())
            {
                sys::protect(backing.range(), of_others)?;
                self.pages.note_protected(backing.range(), of_others);
                self.add_backing(Backing { is_open, ..backing });
            }
            self.pages.protect(backing.range(), protection, of_others)?;
        }
        Ok(())
    }

    /// Brings the real protection of what is mapped in `range` in step with its regions.
    pub(super) fn conform(&mut self, mut range: Range<u64>) -> Result<(), Full> {
        while let Some(part) = self.regions.next_in(&mut range) {
            self.set_real_protection(part.range(), part.real_protection())?;
        }
        Ok(())
    }

    /// As `conform`, for all of memory, of which little has changed.
    pub(super) fn conform_all(&mut self) -> Result<(), Full> {
        let (mut region, mut backing) = (0, 0);
        while let Some((&wanted, real)) =
            self.regions.all().get(region).zip(self.backings.all().get(backing))
        {
            let overlaps = real.start < wanted.end && wanted.start < real.end;
            if overlaps && real.content != Content::Zeroes && real.is_open != wanted.is_readable() {
                self.conform(wanted.range())?;
                // That may have joined backings.
                backing = 0;
            } else if real.end <= wanted.end {
                backing += 1;
            } else {
                region += 1;
            }
        }
        let (mut index, mut last) = (0, Region::default());
        while let Some((address, protection)) = self.pages.at(index) {
            if !last.range().contains(&address) {
                last = self.regions.at(address).unwrap_or_default();
            }
            if last.length() > 0 && last.real_protection() != protection {
                self.conform(last.range())?;
            }
            index += 1;
        }
        for index in 0..self.unmapped.len() {
            let (start, end) = self.unmapped[index];
            let mut rest = start..end;
            while let Some(gap) = self.regions.next_gap(&mut rest) {
                self.set_real_protection(gap, PROT_NONE)?;
            }
        }
        Ok(())
    }

    /// Notes that `range` is to be brought in step again after the run.
    pub(super) fn touch(&mut self, range: Range<u64>) {
        let touches = |(start, end): &&mut (u64, u64)| range.start <= *end && *start <= range.end;
        if let Some(known) = self.touched.iter_mut().rev().find(touches) {
            *known = (known.0.min(range.start), known.1.max(range.end));
        } else if self.touched.push((range.start, range.end)).is_err() {
            self.touch_all();
        }
    }

    pub(super) fn touch_all(&mut self) {
        self.touched.set(&[(0, USER_END)]);
    }

    pub(super) fn conform_touched(&mut self) -> Result<(), Full> {
        while let Some(touched) = self.touched.pop() {
            match touched {
                (0, USER_END) => self.conform_all()?,
                (start, end) => self.conform(start..end)?,
            }
        }
        Ok(())
    }
}
