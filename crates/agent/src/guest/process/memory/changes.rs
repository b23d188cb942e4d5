//! Changes to the address space, made so that they are cheap to undo.
//!
//! Memory is of two kinds. *Restorable* memory stays mapped for good, and the hot set puts its
//! contents back. It consists of what a snapshot has mapped, and of *lazy* memory: address space
//! that the agent has reserved, and hands out as zeroes with no system call. Anything else is
//! *fresh*: the real kernel maps it for one run, and unmaps it afterwards.

use super::Memory;
use super::pages::PageOrigin;
use super::regions::{Absence, Region};
use crate::guest::prelude::*;
use crate::guest::run::trace;

/// Lazy mappings start this far apart, so that the size of one does not move the pages of the next.
const LAZY_STRIDE: u64 = 64 << 20;
/// How far behind a new mapping the pages that earlier runs had there are closed.
const GUARD_SIZE: u64 = 64 * PAGE;
/// The most that one fault opens, when a run is writing its way through new memory.
const MAX_OPEN_AHEAD: u64 = 512 * PAGE;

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
    /// Deals with a page fault if it is due only to how we track memory.
    pub fn absorb_fault(&mut self, address: u64, is_write: bool) -> Result<bool, Full> {
        let needed = if is_write { PROT_WRITE } else { PROT_READ | PROT_WRITE | PROT_EXEC };
        let region =
            self.regions.at(address).filter(|r| r.protection & needed != 0 && r.absence.is_none());
        let Some(region @ Region { origin: Some(origin), .. }) = region else { return Ok(false) };
        let start = page_down(address);
        if self.pages.is_writable(start) || !(is_write || origin == PageOrigin::Zero) {
            return Ok(false);
        }
        let (last_end, last_size) = self.last_opened;
        let size = if start == last_end { MAX_OPEN_AHEAD.min(last_size * 2) } else { PAGE };
        let end = region.end.min(start + size);
        self.last_opened = (end, size);
        self.make_accessible(Region { start, end, ..region }, origin).map(|()| true)
    }

    /// Lets whole pages be used as far as their region allows.
    pub fn make_accessible(&mut self, pages: Region, origin: PageOrigin) -> Result<(), Full> {
        if pages.is_writable() {
            return self.pages.open(pages.range(), origin);
        }
        self.protected_log.add(pages.range())?;
        self.pages.note_protected(pages.range(), false);
        Ok(sys::protect(pages.range(), PROT_READ).map(drop)?)
    }

    /// Maps `length` bytes of zeroes. That takes no system call if the last run did the same.
    pub fn map_zeroes(&mut self, length: u64) -> Result<u64, Full> {
        let start = self.regions.find_room(LAZY_ARENA, length, LAZY_STRIDE).ok_or(Full)?;
        self.add_zeroes(start..start + length).map(|()| start)
    }

    /// As `add_lazy`, for a range that the program may have had before, and unmapped.
    pub fn add_zeroes(&mut self, range: Range<u64>) -> Result<(), Full> {
        let guard = range.end..range.end + GUARD_SIZE;
        let above = self.regions.first_in(guard.clone()).map_or(guard.end, |it| it.start);
        self.pages.close_unused(guard.start..above)?;
        self.pages.renew(range.clone());
        self.add_lazy(range)
    }

    /// Says whether the run that is about to start must fault behind the heap's break, even in
    /// pages that are hot. That costs system calls for each move of the break, so most runs go
    /// without.
    pub fn guard_heap(&mut self, guards: bool) {
        self.guards_heap = guards;
        if guards {
            let heap_end = page_up(self.usage.program_break);
            let grown = heap_end..core::mem::replace(&mut self.highest_break, heap_end);
            assert!(grown.is_empty() || self.pages.close(grown, true).is_ok());
        }
    }

    /// Whether the run that has just ended could have used memory behind the break with no fault.
    pub fn may_have_hidden_fault(&self) -> bool {
        !self.guards_heap
            && self.highest_break > page_up(self.usage.at_first_snapshot().program_break)
    }

    /// Takes `range`, which is the end of the heap, from it.
    pub fn shrink_heap(&mut self, range: Range<u64>) -> Result<(), Full> {
        let is_lazy =
            |it: &Region| it.origin == Some(PageOrigin::Zero) && it.protection == READ_WRITE;
        let top = range.start.max(self.bounds.heap.start)..range.end;
        if !self.guards_heap
            && let Some(part) = self.regions.first_in(top).filter(is_lazy)
        {
            self.highest_break = self.highest_break.max(range.end);
            self.pages.zero(part.range());
            self.refund(part);
            self.regions.remove(part.range())?;
        }
        self.unmap(range)
    }

    /// Adds `range`, which lies right behind the heap, to it.
    pub fn grow_heap(&mut self, range: Range<u64>) -> Result<(), Full> {
        let middle = self.bounds.heap.start.clamp(range.start, range.end);
        if range.start < middle {
            // The run has given this back, but it is the snapshot's, and was only made
            // inaccessible.
            let part =
                Region::anonymous(range.start..middle, PROT_NONE, Some(PageOrigin::Snapshot(0)));
            self.protect(part, READ_WRITE)?;
            self.clear(Region { protection: READ_WRITE, ..part })?;
        }
        self.highest_break = self.highest_break.max(range.end);
        self.pages.renew(middle..range.end);
        if middle < range.end { self.add_lazy(middle..range.end) } else { Ok(()) }
    }

    /// Adds a range that the agent has reserved to the program's memory.
    pub fn add_lazy(&mut self, range: Range<u64>) -> Result<(), Full> {
        trace::record(EventKind::Overwritten, [range.start, range.end - range.start, 0]);
        self.regions.insert(Region::anonymous(range, READ_WRITE, Some(PageOrigin::Zero)))
    }

    /// Where the kernel can map `length` bytes.
    fn find_fresh_room(&self, length: u64) -> Option<u64> {
        // What was mapped before the newest snapshot is still there, whatever the run has unmapped.
        let ends = self.mapped_log.kept().iter().map(|range| range.1);
        let floor = ends.filter(|end| FRESH_ARENA.contains(end)).max();
        let arena = floor.unwrap_or(FRESH_ARENA.start)..FRESH_ARENA.end;
        self.regions.find_room(arena, length, PAGE)
    }

    /// The address of the library with this identity, the same in every run, if it is free.
    pub fn library_address(&mut self, identity: (u64, u64), length: u64) -> Option<u64> {
        const STRIDE: u64 = 1 << 30;
        let libraries = &mut self.libraries;
        let known = libraries.iter().find(|library| library.0 == identity).map(|library| library.1);
        let start = known.unwrap_or(LIBRARY_ARENA.start + libraries.len() as u64 * STRIDE);
        if known.is_none() {
            libraries.push((identity, start)).ok()?;
        }
        let is_taken = self.regions.first_in(start..start + STRIDE).is_some()
            || self.mapped_log.kept().iter().any(|range| (range.0..range.1).contains(&start));
        (length < STRIDE && !is_taken).then_some(start)
    }

    /// Gives part of one region a new protection.
    pub fn protect(&mut self, part: Region, protection: u8) -> Result<(), Full> {
        if part.protection == protection {
            return Ok(());
        }
        let was_writable = part.was_writable || protection & PROT_WRITE != 0;
        let mut changed = Region { protection, was_writable, ..part };
        // Wine makes a DLL's code writable to relocate it, and mostly changes nothing.
        let is_loaded_by_wine = self.is_windows && (part.origin.is_none() || !part.has_file);
        if is_loaded_by_wine && protection & PROT_EXEC == 0 {
            changed.is_constant = false;
        } else if part.is_constant && protection & PROT_WRITE != 0 {
            changed.is_constant = false;
            if (part.protection | protection) & PROT_EXEC != 0 {
                Host.ask(Request::CodeChanged, [part.start, part.end]);
            }
        }
        if part.origin.is_some() {
            self.protected_log.add(part.range())?;
            self.pages.note_protected(part.range(), false);
        }
        sys::protect(part.range(), changed.real_protection())?;
        if is_loaded_by_wine && protection == PROT_READ | PROT_EXEC {
            self.regions.insert(changed)?;
            changed.is_constant = self.is_same_code(part.range());
        }
        self.regions.insert(changed)
    }

    /// The range of `wanted`, if it has a place and all of that is restorable memory.
    pub fn restorable_range(&self, wanted: NewMapping) -> Option<Range<u64>> {
        let range = wanted.place.map(|start| start..start + wanted.length)?;
        self.regions.cover(range.clone(), |region| region.origin.is_some()).then_some(range)
    }

    /// Stands in for a new mapping over restorable memory, which must not be lost.
    pub fn map_over(&mut self, range: Range<u64>, protection: u8) -> Reply {
        let mut rest = range.clone();
        while let Some(part) = self.regions.next_in(&mut rest) {
            unsupported_if(part.is_shared && !self.is_windows || part.absence.is_some())?;
            unsupported_if(part.has_file && !part.is_writable())?;
            self.clear(part)?;
            self.protect(part, protection)?;
            self.refund(part);
        }
        // To Wine, the sections of an image are still that.
        if !self.is_windows {
            self.regions.change(range.clone(), |it| {
                *it = Region::anonymous(it.range(), protection, it.origin)
            })?;
        }
        Ok(range.start)
    }

    /// Has the real kernel map zeroes, or a real descriptor from an offset on.
    pub fn map_fresh(&mut self, wanted: NewMapping, file: Option<(u32, u64)>) -> Reply {
        let NewMapping { place, length, protection } = wanted;
        let start = place.or_else(|| self.find_fresh_room(length)).ok_or(Stop::Unsupported)?;
        let range = start..start + length;
        // Anywhere but over this run's own mappings, the kernel must refuse to replace anything.
        let is_ours = self.regions.cover(range.clone(), |region| region.origin.is_none());
        let placement = if is_ours { MAP_FIXED } else { MAP_FIXED_NOREPLACE };
        sys::map(range.clone(), protection, placement, file).map_err(|errno| {
            if [EEXIST, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
        })?;
        self.mapped_log.add(range.clone()).inspect_err(|_| sys::unmap(range.clone()))?;
        trace::record(EventKind::Overwritten, [start, length, 0]);
        let has_file = file.is_some();
        let is_constant =
            has_file && protection & PROT_WRITE == 0 && LIBRARY_ARENA.contains(&start);
        let region = Region { has_file, is_constant, ..Region::anonymous(range, protection, None) };
        self.regions.insert(region)?;
        Ok(start)
    }

    /// Takes access away from a mapping that has just been made and filled.
    pub fn restrict(&mut self, mut range: Range<u64>, protection: u8) -> Result<(), Full> {
        while let Some(part) = self.regions.next_in(&mut range) {
            match (part.origin, protection) {
                // Restoring these opens them again, so that the next run can fill them at once.
                (Some(PageOrigin::Zero), PROT_NONE) => self.pages.close(part.range(), false)?,
                (Some(PageOrigin::Zero), PROT_READ) => {
                    self.pages.note_protected(part.range(), false);
                    sys::protect(part.range(), PROT_READ)?;
                }
                _ => self.protect(part, protection)?,
            }
        }
        Ok(())
    }

    /// Makes the mappings of a file that is about to change fault from now on.
    pub fn invalidate_mappings(&mut self, inode: u64) -> Result<(), Full> {
        let is_current = |part: &Region| part.absence != Some(Absence::Stale);
        loop {
            let Some(part) = self.regions.mappings_of(inode).find(is_current) else {
                return Ok(());
            };
            // Its translations would go on running.
            if part.is_executable() {
                return Err(Full);
            }
            self.make_absent(part, Absence::Stale)?;
        }
    }

    pub fn make_absent(&mut self, part: Region, absence: Absence) -> Result<(), Full> {
        self.protect(part, PROT_NONE)?;
        self.regions.insert(Region { absence: Some(absence), ..part })
    }

    /// No longer counts `part` against the run's limit.
    pub fn refund(&mut self, part: Region) {
        if part.is_writable() {
            self.usage.mapped -= (part.end - part.start) as i64;
        }
    }

    /// Takes `range` from the program, so that any use of it faults.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Full> {
        while let Some(part) = self.regions.first_in(range.clone()) {
            match part.origin {
                None => sys::unmap(part.range()),
                Some(PageOrigin::Zero) if part.is_writable() => {
                    self.pages.close(part.range(), false)?;
                }
                Some(PageOrigin::Zero) => {
                    self.pages.note_protected(part.range(), false);
                    sys::protect(part.range(), PROT_NONE)?;
                }
                Some(_) => self.protect(part, PROT_NONE)?,
            }
            self.refund(part);
            self.regions.remove(part.range())?;
        }
        Ok(())
    }

    /// Fills part of one anonymous region with zeroes.
    pub fn clear(&mut self, part: Region) -> Result<(), Full> {
        trace::record(EventKind::Overwritten, [part.start, part.end - part.start, 0]);
        match part.origin {
            None => sys::discard(part.range()),
            Some(PageOrigin::Zero) => self.pages.zero(part.range()),
            Some(origin) if part.has_file || part.is_shared => {
                self.pages.open(part.range(), origin)?;
                self.pages.zero(part.range());
            }
            Some(origin) => {
                // Most of a large range is only reserved, and has nothing in it.
                let mut next = part.start;
                while let Some(used) = self.page_map.first_used(next..part.end) {
                    next = used.end;
                    self.pages.open(used, origin)?;
                }
                self.pages.zero(part.range());
            }
        }
        if part.origin.is_some() && !part.is_writable() {
            self.protected_log.add(part.range())?;
            self.reprotect(part.range(), false);
        }
        Ok(())
    }

    /// Whether part of a private mapping of a file may have been written.
    pub fn may_differ_from_file(&self, part: Region) -> bool {
        let is_old = part.origin == Some(PageOrigin::Snapshot(0));
        part.was_writable || is_old && self.page_map.first_used(part.range()).is_some()
    }
}
