//! Changes to the address space, and their undoing.

use core::ops::Range;

use super::Agent;
use super::list::{Full, List};
use super::pages::Origin;
use super::regions::{Absence, Region};
use super::sys::{self, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE, READ_WRITE};
use crate::layout::{EventKind, FRESH_ARENA, LAZY_ARENA, LIBRARY_ARENA, PAGE, Request};

/// Lazy mappings start this far apart, so that the size of one does not move the pages of the next.
const LAZY_STRIDE: u64 = 64 << 20;
/// How far behind a new mapping the pages that earlier runs had there are closed.
const GUARD: u64 = 64 * PAGE;
/// The most that one fault opens, when a run is writing its way through new memory.
const MOST_AHEAD: u64 = 512 * PAGE;

/// Ranges that need a system call after the run. The first `at_site` are from before the site.
pub struct UndoLog {
    ranges: List<(u64, u64), 2048>,
    at_site: usize,
}

impl UndoLog {
    pub fn add(&mut self, range: Range<u64>) -> Result<(), Full> {
        let touches = |(start, end): &&mut (u64, u64)| range.start <= *end && *start <= range.end;
        match self.ranges[self.at_site..].iter_mut().rev().take(8).find(touches) {
            Some(known) => *known = (known.0.min(range.start), known.1.max(range.end)),
            None => self.ranges.push((range.start, range.end))?,
        }
        Ok(())
    }

    fn pop(&mut self) -> Option<Range<u64>> {
        let &(start, end) = self.ranges[self.at_site..].last()?;
        self.ranges.truncate(self.ranges.len() - 1);
        Some(start..end)
    }
}

/// What the kernel has been told since the snapshot.
pub struct Mappings {
    /// Restorable memory whose protection was changed.
    protected: UndoLog,
    /// Memory that was mapped.
    pub mapped: UndoLog,
    /// For each library that a run has opened, the file's identity and its address.
    libraries: List<((u64, u64), u64), 1024>,
    /// Where the last fault's pages ended, and how many bytes they were.
    last_opened: (u64, u64),
    /// How far the heap has reached since the pages behind the break were last closed.
    highest_break: u64,
    /// Whether this run keeps those closed. See `Agent::guard_heap`.
    pub guards_heap: bool,
}

pub fn page_down(address: u64) -> u64 {
    address & !(PAGE - 1)
}

pub fn page_up(address: u64) -> u64 {
    page_down(address.saturating_add(PAGE - 1))
}

impl Agent {
    /// Deals with a page fault if it is due only to how we track memory.
    pub fn absorb_fault(&mut self, address: u64, is_write: bool) -> Result<bool, Full> {
        let needed = if is_write { PROT_WRITE } else { PROT_READ | PROT_WRITE | PROT_EXEC };
        let region = self
            .world
            .regions
            .at(address)
            .filter(|r| r.protection & needed != 0 && r.absence.is_none());
        let Some(region @ Region { origin: Some(origin), .. }) = region else { return Ok(false) };
        let start = page_down(address);
        if self.pages.is_writable(start) || !(is_write || origin == Origin::Zero) {
            return Ok(false);
        }
        let (last_end, last_size) = self.mappings.last_opened;
        let size = if start == last_end { MOST_AHEAD.min(last_size * 2) } else { PAGE };
        let end = region.end.min(start + size);
        self.mappings.last_opened = (end, size);
        self.make_accessible(Region { start, end, ..region }, origin).map(|()| true)
    }

    /// Lets whole pages be used as far as their region allows.
    pub fn make_accessible(&mut self, pages: Region, origin: Origin) -> Result<(), Full> {
        if pages.protection & PROT_WRITE != 0 {
            return self.pages.open(pages.range(), origin);
        }
        self.mappings.protected.add(pages.range())?;
        self.pages.note_protected(pages.range(), false);
        Ok(sys::protect(pages.range(), PROT_READ).map(drop)?)
    }

    /// Maps `length` bytes of zeroes. That takes no system call if the last run did the same.
    pub fn map_zeroes(&mut self, length: u64) -> Result<u64, Full> {
        let start = self.world.regions.find_room(LAZY_ARENA, length, LAZY_STRIDE).ok_or(Full)?;
        self.add_zeroes(start..start + length).map(|()| start)
    }

    /// As `add_lazy`, for a range that the program may have had before, and unmapped.
    pub fn add_zeroes(&mut self, range: Range<u64>) -> Result<(), Full> {
        let guard = range.end..range.end + GUARD;
        let above = self.world.regions.first_in(guard.clone()).map_or(guard.end, |it| it.start);
        self.pages.close_unused(guard.start..above)?;
        self.pages.renew(range.clone());
        self.add_lazy(range)
    }

    /// Says whether the run that is about to start must fault behind the heap's break, even in pages
    /// that are hot. That costs system calls for each move of the break, so most runs go without.
    pub fn guard_heap(&mut self, guards: bool) {
        self.mappings.guards_heap = guards;
        if guards {
            let heap_end = page_up(self.world.state.program_break);
            let grown = heap_end..core::mem::replace(&mut self.mappings.highest_break, heap_end);
            assert!(grown.is_empty() || self.pages.close(grown, true).is_ok());
        }
    }

    /// Whether the run that has just ended could have used memory behind the break with no fault.
    pub fn may_have_hidden_fault(&self) -> bool {
        !self.mappings.guards_heap
            && self.mappings.highest_break > page_up(self.at_snapshot.state.program_break)
    }

    /// Takes `range`, which is the end of the heap, from it.
    pub fn shrink_heap(&mut self, range: Range<u64>) -> Result<(), Full> {
        let is_lazy = |it: &Region| it.origin == Some(Origin::Zero) && it.protection == READ_WRITE;
        let top = range.start.max(self.machine.heap.start)..range.end;
        if !self.mappings.guards_heap
            && let Some(part) = self.world.regions.first_in(top).filter(is_lazy)
        {
            self.mappings.highest_break = self.mappings.highest_break.max(range.end);
            self.pages.zero(part.range());
            self.refund(part);
            self.world.regions.remove(part.range())?;
        }
        self.unmap(range)
    }

    /// Adds `range`, which lies right behind the heap, to it.
    pub fn grow_heap(&mut self, range: Range<u64>) -> Result<(), Full> {
        let middle = self.machine.heap.start.clamp(range.start, range.end);
        if range.start < middle {
            // The run has given this back, but it is the snapshot's, and was only made inaccessible.
            let part = Region::anonymous(range.start..middle, PROT_NONE, Some(Origin::Snapshot));
            self.protect(part, READ_WRITE)?;
            self.clear(Region { protection: READ_WRITE, ..part })?;
        }
        self.mappings.highest_break = self.mappings.highest_break.max(range.end);
        self.pages.renew(middle..range.end);
        if middle < range.end { self.add_lazy(middle..range.end) } else { Ok(()) }
    }

    /// Adds a range that the agent has reserved to the program's memory.
    pub fn add_lazy(&mut self, range: Range<u64>) -> Result<(), Full> {
        self.record(EventKind::Overwritten, [range.start, range.end - range.start, 0]);
        self.world.regions.insert(Region::anonymous(range, READ_WRITE, Some(Origin::Zero)))
    }

    /// Where the kernel can map `length` bytes.
    pub fn find_fresh_room(&self, length: u64) -> Option<u64> {
        // What was mapped before the site is still there, whatever the run has unmapped.
        let log = &self.mappings.mapped;
        let ends = log.ranges[..log.at_site].iter().map(|range| range.1);
        let floor = ends.filter(|end| FRESH_ARENA.contains(end)).max();
        let arena = floor.unwrap_or(FRESH_ARENA.start)..FRESH_ARENA.end;
        self.world.regions.find_room(arena, length, PAGE)
    }

    /// The address of the library with this identity, the same in every run, if it is free.
    pub fn library_address(&mut self, identity: (u64, u64), length: u64) -> Option<u64> {
        const STRIDE: u64 = 1 << 30;
        let libraries = &mut self.mappings.libraries;
        let known = libraries.iter().find(|library| library.0 == identity).map(|library| library.1);
        let start = known.unwrap_or(LIBRARY_ARENA.start + libraries.len() as u64 * STRIDE);
        if known.is_none() {
            libraries.push((identity, start)).ok()?;
        }
        let log = &self.mappings.mapped;
        let is_taken = self.world.regions.first_in(start..start + STRIDE).is_some()
            || log.ranges[..log.at_site].iter().any(|range| (range.0..range.1).contains(&start));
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
        let is_loaded_by_wine =
            self.machine.is_windows && (part.origin.is_none() || !part.has_file);
        if is_loaded_by_wine && protection & PROT_EXEC == 0 {
            changed.is_constant = false;
        } else if part.is_constant && protection & PROT_WRITE != 0 {
            changed.is_constant = false;
            if (part.protection | protection) & PROT_EXEC != 0 {
                self.host.ask(Request::CodeChanged, [part.start, part.end, 0, 0]);
            }
        }
        if part.origin.is_some() {
            self.mappings.protected.add(part.range())?;
            self.pages.note_protected(part.range(), false);
        }
        sys::protect(part.range(), changed.real_protection())?;
        if is_loaded_by_wine && protection == PROT_READ | PROT_EXEC {
            self.world.regions.insert(changed)?;
            changed.is_constant = self.is_same_code(part.range());
        }
        self.world.regions.insert(changed)
    }

    /// Takes access away from a mapping that has just been made and filled.
    pub fn restrict(&mut self, range: Range<u64>, protection: u8) -> Result<(), Full> {
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            match (part.origin, protection) {
                // Restoring these opens them again, so that the next run can fill them at once.
                (Some(Origin::Zero), PROT_NONE) => self.pages.close(part.range(), false)?,
                (Some(Origin::Zero), PROT_READ) => {
                    self.pages.note_protected(part.range(), false);
                    sys::protect(part.range(), PROT_READ)?;
                }
                _ => self.protect(part, protection)?,
            }
            next = part.end;
        }
        Ok(())
    }

    /// Makes the mappings of a file that is about to change fault from now on.
    pub fn invalidate_mappings(&mut self, inode: u64) -> Result<(), Full> {
        let is_current = |part: &Region| part.absence != Some(Absence::Stale);
        loop {
            let Some(part) = self.world.regions.mappings_of(inode).find(is_current) else {
                return Ok(());
            };
            // Its translations would go on running.
            if part.protection & PROT_EXEC != 0 {
                return Err(Full);
            }
            self.make_absent(part, Absence::Stale)?;
        }
    }

    pub fn make_absent(&mut self, part: Region, absence: Absence) -> Result<(), Full> {
        self.protect(part, PROT_NONE)?;
        self.world.regions.insert(Region { absence: Some(absence), ..part })
    }

    /// No longer counts `part` against the run's limit.
    pub fn refund(&mut self, part: Region) {
        if part.protection & PROT_WRITE != 0 {
            self.world.state.mapped -= (part.end - part.start) as i64;
        }
    }

    /// Takes `range` from the program, so that any use of it faults.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Full> {
        while let Some(part) = self.world.regions.first_in(range.clone()) {
            match part.origin {
                None => sys::unmap(part.range()),
                Some(Origin::Zero) if part.protection & PROT_WRITE != 0 => {
                    self.pages.close(part.range(), false)?;
                }
                Some(Origin::Zero) => {
                    self.pages.note_protected(part.range(), false);
                    sys::protect(part.range(), PROT_NONE)?;
                }
                Some(_) => self.protect(part, PROT_NONE)?,
            }
            self.refund(part);
            self.world.regions.remove(part.range())?;
        }
        Ok(())
    }

    /// Fills part of one anonymous region with zeroes.
    pub fn clear(&mut self, part: Region) -> Result<(), Full> {
        self.record(EventKind::Overwritten, [part.start, part.end - part.start, 0]);
        match part.origin {
            None => sys::discard(part.range()),
            Some(Origin::Zero) => self.pages.zero(part.range()),
            Some(origin) if part.has_file || part.is_shared => {
                self.pages.open(part.range(), origin)?;
                self.pages.zero(part.range());
            }
            Some(origin) => {
                // Most of a large range is only reserved, and has nothing in it.
                let mut next = part.start;
                while let Some(used) = self.machine.page_map.first_used(next..part.end) {
                    next = used.end;
                    self.pages.open(used, origin)?;
                }
                self.pages.zero(part.range());
            }
        }
        if part.origin.is_some() && part.protection & PROT_WRITE == 0 {
            self.mappings.protected.add(part.range())?;
            self.reprotect(part.range(), false);
        }
        Ok(())
    }

    /// Whether part of a private mapping of a file may have been written.
    pub fn may_differ_from_file(&self, part: Region) -> bool {
        let is_old = part.origin == Some(Origin::Snapshot);
        part.was_writable || is_old && self.machine.page_map.first_used(part.range()).is_some()
    }

    /// Tells the kernel again what the regions say of `range`.
    fn reprotect(&mut self, range: Range<u64>, restored: bool) {
        let _ = sys::protect(range.clone(), PROT_NONE);
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            if part.real_protection() != PROT_NONE {
                assert!(sys::protect(part.range(), part.real_protection()).is_ok());
            }
            next = part.end;
        }
        self.pages.note_protected(range, restored);
    }

    /// Spares the next run the faults for the pages of `range` that it is likely to write.
    fn reopen(&mut self, range: Range<u64>) {
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            if part.protection & PROT_WRITE != 0 && part.absence.is_none() {
                self.pages.reopen(part.range());
            }
            next = part.end;
        }
    }

    /// Takes memory back to the snapshot that `world` has been taken back to.
    pub fn restore_memory(&mut self) {
        self.pages.restore(self.machine.has_avx2);
        while let Some(range) = self.mappings.protected.pop() {
            self.reprotect(range.clone(), true);
            self.reopen(range);
        }
        while let Some(range) = self.mappings.mapped.pop() {
            sys::unmap(range);
        }
    }

    /// Makes memory as it is now what `restore_memory` goes back to.
    pub fn keep_memory_as_site(&mut self) -> Result<(), Full> {
        self.pages.keep_as_site(|address| self.world.regions.at(address).is_some())?;
        for region in self.world.regions.0.iter_mut().filter(|region| region.origin.is_none()) {
            region.origin = Some(Origin::Site);
            sys::protect(region.range(), region.real_protection())?;
        }
        // Keeping the pages has opened those that `restrict` had protected.
        for region in self.world.regions.0.iter().filter(|it| it.origin == Some(Origin::Zero)) {
            if region.protection & PROT_WRITE == 0 || region.absence.is_some() {
                self.mappings.protected.add(region.range())?;
            }
        }
        for index in 0..self.mappings.protected.ranges.len() {
            let (start, end) = self.mappings.protected.ranges[index];
            self.reprotect(start..end, true);
        }
        for log in [&mut self.mappings.protected, &mut self.mappings.mapped] {
            log.at_site = log.ranges.len();
        }
        Ok(())
    }

    /// Makes `restore_memory` go back to the first snapshot again.
    pub fn forget_memory_at_site(&mut self) {
        self.pages.forget_site();
        self.mappings.protected.at_site = 0;
        self.mappings.mapped.at_site = 0;
    }
}
