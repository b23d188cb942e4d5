//! Changes to the address space, and their undoing.

use core::ops::Range;

use super::Agent;
use super::list::{Full, List};
use super::pages::Origin;
use super::regions::Region;
use super::sys::{self, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE, READ_WRITE};
use crate::layout::{EventKind, FRESH_ARENA, LAZY_ARENA, LIBRARY_ARENA, PAGE, Request};

/// Lazy mappings start this far apart, so that the size of one does not move the pages of the next.
const LAZY_STRIDE: u64 = 64 << 20;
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
        let region = self.world.regions.at(address).filter(|r| r.protection & needed != 0);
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

    /// Maps `length` bytes of zeroes, with no system call.
    pub fn map_lazily(&mut self, length: u64) -> Result<u64, Full> {
        let start = self.world.regions.find_room(LAZY_ARENA, length, LAZY_STRIDE).ok_or(Full)?;
        self.add_lazy(start..start + length).map(|()| start)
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
        let mut changed = Region { protection, ..part };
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

    /// Takes `range` from the program.
    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Full> {
        while let Some(part) = self.world.regions.first_in(range.clone()) {
            match part.origin {
                None => sys::unmap(part.range()),
                Some(Origin::Zero) => self.pages.zero(part.range()),
                Some(_) => self.protect(part, PROT_NONE)?,
            }
            if part.protection & PROT_WRITE != 0 {
                self.world.state.mapped -= (part.end - part.start) as i64;
            }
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
            // Address space that is only reserved has nothing in it.
            Some(_) if part.protection == PROT_NONE => return Ok(()),
            Some(origin) => {
                self.pages.open(part.range(), origin)?;
                self.pages.zero(part.range());
            }
        }
        if part.origin.is_some() && part.protection & PROT_WRITE == 0 {
            self.mappings.protected.add(part.range())?;
            self.reprotect(part.range(), false);
        }
        Ok(())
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

    /// Takes memory back to the snapshot that `world` has been taken back to.
    pub fn restore_memory(&mut self) {
        self.pages.restore(self.machine.has_avx2);
        while let Some(range) = self.mappings.protected.pop() {
            self.reprotect(range, true);
        }
        while let Some(range) = self.mappings.mapped.pop() {
            sys::unmap(range);
        }
    }

    /// Makes memory as it is now what `restore_memory` goes back to.
    pub fn keep_memory_as_site(&mut self) -> Result<(), Full> {
        self.pages.keep_as_site()?;
        for region in self.world.regions.0.iter_mut().filter(|region| region.origin.is_none()) {
            region.origin = Some(Origin::Site);
            sys::protect(region.range(), region.real_protection())?;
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
