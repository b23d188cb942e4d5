//! Changes to the running process's address space, made so that they are cheap to undo.
//!
//! They change its regions, and the contents and protection of hot pages. None of that needs a
//! system call if the last run did the same, unless it takes away access to pages that are in use.

use super::Memory;
use super::backings::{Backing, Content};
use super::ranges::Ranged;
use super::regions::{Absence, Region};
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// A larger mapping goes to `Arena::Huge`.
const MAX_USUAL_MAPPING: u64 = 64 << 30;
/// How far behind a new mapping the pages that earlier runs had there are closed.
const GUARD_SIZE: u64 = 64 * PAGE;

/// How far apart the mappings in `arena` start, so that the size of one does not move the pages of the
/// next.
fn stride(arena: &Range<u64>) -> u64 {
    const MAX_STRIDE: u64 = 64 << 20;
    const MIN_MAPPINGS: u64 = 1024;
    ((arena.end - arena.start) / MIN_MAPPINGS).next_power_of_two().clamp(2 * PAGE, MAX_STRIDE)
}

/// A mapping that the program asks for.
#[derive(Clone, Copy)]
pub struct NewMapping {
    /// Where it must start, if that is given.
    pub place: Option<u64>,
    /// In whole pages.
    pub length: u64,
    pub protection: u8,
}

impl Memory {
    /// Maps zeroes that belong to the running process alone.
    pub fn map_zeroes(&mut self, wanted: NewMapping) -> Reply {
        let NewMapping { place, length, protection } = wanted;
        let arena = arena(if length > MAX_USUAL_MAPPING { Arena::Huge } else { Arena::Anonymous });
        let room = |stride| self.regions.find_room(arena.clone(), length, stride);
        let start = place.or_else(|| room(stride(&arena))).or_else(|| room(PAGE)).ok_or(Full)?;
        self.add_zeroes(start..start + length, protection)?;
        self.guard_behind(start + length);
        Ok(start)
    }

    /// Maps zeroes that children will share. Each such mapping of a run has addresses of its own.
    pub fn map_shared_zeroes(&mut self, wanted: NewMapping) -> Reply {
        // Another process may still have what was shared at that place.
        unsupported_if(wanted.place.is_some() && self.has_other_spaces())?;
        let arena = arena(Arena::Shared);
        let start = wanted.place.unwrap_or(arena.start + self.spaces.shared_bytes);
        let range = start..start + wanted.length;
        if wanted.place.is_none() {
            unsupported_if(range.end > arena.end)?;
            self.spaces.shared_bytes += (wanted.length + PAGE).next_multiple_of(stride(&arena));
            self.back_with_zeroes(range.clone(), true)?;
        }
        self.put_zeroes(Region { is_shared: true, ..Region::anonymous(range, wanted.protection) })?;
        self.guard_behind(start + wanted.length);
        Ok(start)
    }

    /// Whether zeroes can be mapped at `range` with no more work than at a place of our choice.
    pub fn is_vacant(&self, range: Range<u64>) -> bool {
        let is_special = |it: &Backing| it.content != Content::Zeroes || it.is_shared;
        let is_in = |arena: Range<u64>| arena.start <= range.start && range.end <= arena.end;
        let overlaps = |other: Range<u64>| other.start < range.end && range.start < other.end;
        let is_spoken_for = (overlaps(RESERVED)
            || Arena::ALL.iter().any(|&it| overlaps(arena(it))))
            && !is_in(arena(Arena::Anonymous))
            && !is_in(arena(Arena::Huge));
        !is_spoken_for
            && self.regions.first_in(range.clone()).is_none()
            && !self.backings.any_in(range, is_special)
    }

    /// Closes the hot pages that lie just behind a mapping that ends at `end`.
    pub fn guard_behind(&mut self, end: u64) {
        let above = self.regions.first_in(end..end + GUARD_SIZE);
        self.pages.close_unused(end..above.map_or(end + GUARD_SIZE, |it| it.start));
    }

    /// Maps private zeroes at `range`, in the place of whatever is there.
    pub fn add_zeroes(&mut self, range: Range<u64>, protection: u8) -> Result {
        self.put_zeroes(Region::anonymous(range, protection))
    }

    fn put_zeroes(&mut self, new: Region) -> Result {
        self.back_with_zeroes(new.range(), false)?;
        let is_unused = self.make_way(new)?;
        if self.is_windows {
            // To Wine, the sections of an image are still that.
            let mut rest = new.range();
            while let Some(part) = self.regions.next_in(&mut rest) {
                self.protect(part, new.protection)?;
            }
            rest = new.range();
            while let Some(gap) = self.regions.next_gap(&mut rest) {
                self.regions.insert(new.with_range(gap))?;
            }
        } else {
            self.regions.insert(new)?;
        }
        self.fill_with_zeroes(new.range(), is_unused)?;
        Ok(self.conform(new.range())?)
    }

    /// Readies the place of a `new` mapping, and says whether the process had nothing there.
    pub(super) fn make_way(&mut self, new: Region) -> Result<bool> {
        let is_shared = new.is_shared && !new.has_file;
        if self.backings.any_in(new.range(), |it| it.is_shared != is_shared) && !self.is_windows {
            // Another process, or a file, may see what is there.
            let is_real = |it: &Backing| it.is_shared && it.content != Content::Zeroes;
            unsupported_if(self.has_other_spaces() || self.backings.any_in(new.range(), is_real))?;
            self.usage.has_misplaced_sharing = true;
        }
        self.note_new_code(new);
        let mut rest = new.range();
        while let Some(old) = self.regions.next_in(&mut rest) {
            unsupported_if(old.is_agents || is_shared && old.is_shared && self.has_other_spaces())?;
            let is_same_code = new.is_constant && new.file_start == old.file_start;
            if old.is_constant && old.is_executable() && !is_same_code && !self.is_windows {
                Host.ask(Request::CodeChanged, [old.start, old.end]);
            }
            self.refund(old);
        }
        let is_unused = rest.start == new.start;
        if !is_unused {
            self.touch(new.range());
        }
        Ok(is_unused)
    }

    /// Tells the host if `region` is other code in the place of a library that was there before.
    fn note_new_code(&self, region: Region) {
        if region.is_executable()
            && !region.is_constant
            && arena(Arena::Libraries).contains(&region.start)
        {
            Host.ask(Request::CodeChanged, [region.start, region.end]);
        }
    }

    /// Has the translations of `old` checked from now on, so that running them faults once it is gone.
    /// That makes them slow for good, and is left to the runs that look for such bugs.
    fn note_lost_code(&self, old: Region) {
        if old.is_constant && old.is_executable() && Host.checks.enabled != 0 {
            Host.ask(Request::CodeChanged, [old.start, old.end]);
        }
    }

    /// See `Pages::fill` for `is_unused`. It may leave pages writable.
    pub(super) fn fill_with_zeroes(
        &mut self,
        mut range: Range<u64>,
        is_unused: bool,
    ) -> Result<(), Full> {
        trace::record(EventKind::Overwritten, [range.start, range.end - range.start, 0]);
        while let Some(backing) = self.backings.next_in(&mut range) {
            let Backing { start, end, .. } = backing;
            let mut pages = (start..end).step_by(PAGE as usize);
            match backing.content {
                Content::Zeroes => {
                    self.pages.reset(start..end, is_unused)?;
                    continue;
                }
                _ if pages.all(|page| self.pages.allows(page, PROT_NONE)) => {}
                Content::Anonymous if !backing.is_shared => {
                    // Most of a large range is only reserved, and has nothing in it.
                    let mut next = start;
                    while let Some(used) = self.page_map.first_used(next..end) {
                        next = used.end;
                        self.open(used, READ_WRITE)?;
                    }
                }
                _ => self.open(start..end, READ_WRITE)?,
            }
            self.pages.zero(start..end);
        }
        Ok(())
    }

    /// Adds memory for the agent's own use to every address space. If it `is_shared`, all processes
    /// see the same bytes in it. Pages that are not hot have the real `protection`, or less.
    pub fn add_agents_own(&mut self, range: Range<u64>, protection: u8, is_shared: bool) -> Result {
        unsupported_if(self.regions.first_in(range.clone()).is_some())?;
        self.back_with_zeroes(range.clone(), is_shared)?;
        sys::protect(range.clone(), protection)?;
        Ok(self
            .regions
            .insert(Region { is_agents: true, ..Region::anonymous(range, READ_WRITE) })?)
    }

    /// Gives part of one region a new protection.
    pub fn protect(&mut self, part: Region, protection: u8) -> Result<(), Full> {
        if part.protection == protection {
            return Ok(());
        }
        let was_writable = part.was_writable || part.has_file && protection & PROT_WRITE != 0;
        let mut changed = Region { protection, was_writable, ..part };
        // Wine makes a DLL's code writable to relocate it, and mostly changes nothing.
        let is_loaded_by_wine = self.is_windows && !part.has_file;
        if is_loaded_by_wine && protection & PROT_EXEC == 0 {
            changed.is_constant = false;
        } else if part.is_constant && protection & PROT_WRITE != 0 {
            changed.is_constant = false;
            if (part.protection | protection) & PROT_EXEC != 0 {
                Host.ask(Request::CodeChanged, [part.start, part.end]);
            }
        }
        if changed.is_executable() {
            self.note_new_code(changed)
        } else {
            self.note_lost_code(part)
        }
        self.replace(changed)?;
        if is_loaded_by_wine && protection == PROT_READ | PROT_EXEC {
            changed.is_constant = self.is_same_code(part.range());
            self.regions.insert(changed)?;
        }
        Ok(())
    }

    /// Has the translations of `code` checked from now on, as the program is about to write there.
    pub fn let_code_change(&mut self, code: Region) -> Result<(), Full> {
        Host.ask(Request::CodeChanged, [code.start, code.end]);
        self.replace(Region { is_constant: false, ..code })
    }

    /// Gives what is mapped in the range of `region` the attributes of that. Its contents stay.
    pub fn replace(&mut self, region: Region) -> Result<(), Full> {
        self.touch(region.range());
        self.regions.insert(region)?;
        self.set_real_protection(region.range(), region.real_protection())
    }

    /// Makes the private mappings of a file that is about to change fault from now on, and those of
    /// the real file, in every address space.
    pub fn invalidate_mappings(&mut self, inode: u64) -> Result<(), Full> {
        let is_current = |part: &Region| {
            part.absence != Some(Absence::Stale) && !(part.is_shared && part.node.is_some())
        };
        let stale = |part: Region| match part.is_executable() {
            // Its translations would go on running.
            true => Err(Full),
            false => Ok(Region { absence: Some(Absence::Stale), ..part }),
        };
        for space in self.spaces.parked.iter() {
            let regions = self.regions.parked(space);
            while let Some(part) = { regions.mappings_of(inode).find(is_current) } {
                regions.insert(stale(part)?)?;
            }
        }
        while let Some(part) = { self.regions.mappings_of(inode).find(is_current) } {
            self.replace(stale(part)?)?;
        }
        Ok(())
    }

    /// No longer counts `part` against the run's limit.
    pub fn refund(&mut self, part: Region) {
        if part.is_writable() {
            self.usage.mapped -= part.length() as i64;
        }
    }

    /// Takes `range` from the program, so that any use of it faults.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Full> {
        while let Some(part) = self.regions.first_in(range.clone()) {
            if part.is_agents {
                return Err(Full);
            }
            self.note_lost_code(part);
            self.touch(part.range());
            self.refund(part);
            self.regions.remove(part.range())?;
            self.set_real_protection(part.range(), PROT_NONE)?;
            if self.unmapped.is_full() {
                self.unmapped.remove(0..1);
            }
            self.unmapped.push((part.start, part.end))?;
        }
        Ok(())
    }

    /// Fills part of one anonymous region with zeroes.
    pub fn clear(&mut self, part: Region) -> Result<(), Full> {
        self.fill_with_zeroes(part.range(), false)?;
        self.touch(part.range());
        self.conform(part.range())
    }

    /// Calls `write` while all of `range`, which is mapped, may be written.
    pub fn with_write_access<T>(
        &mut self,
        range: Range<u64>,
        write: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let pages = page_down(range.start)..page_up(range.end);
        if self.regions.cover(pages.clone(), |it| it.real_protection() == READ_WRITE) {
            return write(self);
        }
        let part = self.regions.first_in(pages.clone()).filter(|it| it.range() == pages);
        let part = part.ok_or(Stop::Unsupported)?;
        self.replace(Region { protection: READ_WRITE, absence: None, ..part })?;
        let written = write(self);
        self.replace(part)?;
        written
    }
}
