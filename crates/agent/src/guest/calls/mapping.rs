//! Calls that map, unmap and protect memory.

use core::ops::Range;

use super::super::descriptors::{Object, OpenFile};
use super::super::memory::{page_down, page_up};
use super::super::regions::{Absence, Region};
use super::super::sys::{
    self, EACCES, EEXIST, EFAULT, EINVAL, ENOMEM, MAP_ANONYMOUS, MAP_DENYWRITE, MAP_FIXED,
    MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC, PROT_NONE, PROT_WRITE,
    READ_WRITE, S_IFREG, USER_END, nr,
};
use super::super::{Agent, End};
use super::{Arguments, Reply, Stop};
use crate::layout::{Ending, EventKind, LAZY_ARENA, LIBRARY_ARENA, PAGE, Request};

/// The flags of `mmap` that are modelled, or have no effect that a run can see: `MAP_EXECUTABLE`,
/// `MAP_POPULATE`, `MAP_NONBLOCK` and `MAP_STACK`.
const KNOWN_FLAGS: u64 = MAP_SHARED
    | MAP_PRIVATE
    | MAP_FIXED
    | MAP_FIXED_NOREPLACE
    | MAP_ANONYMOUS
    | MAP_DENYWRITE
    | MAP_NORESERVE
    | 0x1000
    | 0x8000
    | 0x1_0000
    | 0x2_0000;
const ANY_PROTECTION: u64 = 7;
/// Whether lower addresses may be mapped depends on the machine's settings.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// The whole pages that a call names.
pub fn pages(address: u64, length: u64) -> Result<Range<u64>, Stop> {
    if !address.is_multiple_of(PAGE) {
        return Err(EINVAL.into());
    }
    // Each call has an error of its own for a range that is out of bounds.
    let end = address.checked_add(page_up(length)).filter(|&end| end <= USER_END);
    Ok(address..end.ok_or(Stop::Unsupported)?)
}

impl Agent {
    pub(super) fn mapping_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [address, length, third, flags, ..] = arguments;
        Some(match number {
            nr::BRK => self.move_break(address),
            nr::MMAP => self.map(arguments),
            nr::MUNMAP if length == 0 => Err(EINVAL.into()),
            nr::MUNMAP => {
                pages(address, length).and_then(|range| Ok(self.unmap(range).map(|()| 0)?))
            }
            nr::MPROTECT if third <= ANY_PROTECTION => {
                self.change_protection(address, length, third as u8)
            }
            nr::MREMAP => self.remap(address, length, third, flags),
            _ => return None,
        })
    }

    /// Counts writable memory against the run's limit. What no machine would grant is refused, as
    /// it would be outside inscio, since programs have code for that.
    fn charge(&mut self, bytes: u64) -> Result<(), Stop> {
        if bytes > self.machine.largest_mapping {
            return Err(ENOMEM.into());
        }
        self.burn((bytes / PAGE) as i64);
        self.world.state.mapped += bytes as i64;
        if self.world.state.mapped > 0 && self.world.state.mapped as u64 > self.job.memory {
            return Err(Stop::End(End(Ending::OutOfMemory, 0)));
        }
        Ok(())
    }

    fn move_break(&mut self, wanted: u64) -> Reply {
        let (current, heap) = (self.world.state.program_break, self.machine.heap.clone());
        let (old_end, new_end) = (page_up(current), page_up(wanted));
        if wanted < self.machine.lowest_break
            || new_end.saturating_sub(old_end) > self.machine.largest_mapping
            || new_end > USER_END
        {
            return Ok(current);
        } else if new_end > heap.end || self.world.regions.first_in(old_end..new_end).is_some() {
            return Err(Stop::Unsupported);
        } else if new_end < old_end {
            self.shrink_heap(new_end..old_end)?;
        } else if new_end > old_end {
            self.charge(new_end - old_end)?;
            self.grow_heap(old_end..new_end)?;
        }
        self.world.state.program_break = wanted;
        Ok(wanted)
    }

    fn map(
        &mut self,
        [address, length, protection, flags, descriptor, offset]: Arguments,
    ) -> Reply {
        let is_fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        let is_shared = flags & MAP_SHARED != 0;
        if !offset.is_multiple_of(PAGE) {
            return Err(EINVAL.into());
        }
        let file = (flags & MAP_ANONYMOUS == 0).then(|| self.file(descriptor)).transpose()?;
        if length == 0 {
            return Err(EINVAL.into());
        } else if length > USER_END {
            return Err(ENOMEM.into());
        } else if flags & !KNOWN_FLAGS != 0
            || is_shared == (flags & MAP_PRIVATE != 0)
            || protection > ANY_PROTECTION
            || offset > i64::MAX as u64 - USER_END
            || is_fixed && address < LOWEST_ADDRESS
        {
            return Err(Stop::Unsupported);
        }
        let (protection, length) = (protection as u8, page_up(length));
        let place = if is_fixed { Some(pages(address, length)?) } else { None };
        if let Some(range) = place.clone().filter(|_| flags & MAP_FIXED_NOREPLACE != 0) {
            self.world.regions.first_in(range).map_or(Ok(()), |_| Err(EEXIST))?;
        }
        let writes_through = is_shared && protection & PROT_WRITE != 0;
        if file.is_some_and(|file| !file.may_read() || writes_through && !file.may_write()) {
            return Err(EACCES.into());
        }
        let file = file.filter(|file| file.object != Object::Zeroes);
        if file.is_some() && writes_through {
            return Err(Stop::Unsupported);
        } else if protection & PROT_WRITE != 0 && flags & MAP_NORESERVE == 0 {
            self.charge(length)?;
        }
        // The kernel takes a hint if there is room at it.
        let hinted = pages(page_down(address), length).ok().filter(|range| {
            !is_fixed
                && range.start >= LOWEST_ADDRESS
                && self.world.regions.first_in(range.clone()).is_none()
        });
        let start = match (file, place) {
            (None, Some(range)) if self.is_restorable(range.clone()) => {
                self.map_over(range, protection)?
            }
            (None, None) => {
                match hinted.map(|range| self.map_fresh(Some(range), length, protection, None)) {
                    Some(Ok(start)) => start,
                    _ if protection == READ_WRITE => self.map_zeroes(length)?,
                    _ => self.map_fresh(None, length, protection, None)?,
                }
            }
            (None, place) => self.map_fresh(place, length, protection, None)?,
            (Some(OpenFile { object: Object::Real, real, .. }), place) => {
                let is_library = flags & MAP_DENYWRITE != 0;
                self.map_real((real, offset), place, length, protection, is_library)?
            }
            (Some(OpenFile { object: Object::Node(node), .. }), place)
                if self.stat_of_node(node).kind() == S_IFREG =>
            {
                self.map_node(node, offset, place, length, protection)?
            }
            _ => return Err(Stop::Unsupported),
        };
        if is_shared {
            self.world.regions.change(start..start + length, |region| region.is_shared = true)?;
        }
        Ok(start)
    }

    fn map_real(
        &mut self,
        (real, offset): (u32, u64),
        place: Option<Range<u64>>,
        length: u64,
        protection: u8,
        is_library: bool,
    ) -> Reply {
        let stat = sys::fstat(real.into())?;
        let place = match place {
            None if is_library => {
                let start =
                    self.library_address(stat.identity(), length).ok_or(Stop::Unsupported)?;
                Some(start..start + length)
            }
            // Wine maps files into address space that it has reserved, which must not be lost.
            Some(range) if self.machine.is_windows && self.is_restorable(range.clone()) => {
                let start = self.map_over(range, READ_WRITE)?;
                self.read_real(real, offset, start, length)?;
                if offset == 0 && protection & PROT_EXEC != 0 {
                    self.host.ask(Request::Image, [start, real.into(), 0, 0]);
                }
                return self.change_protection(start, length, protection).map(|_| start);
            }
            place => place,
        };
        let start = self.map_fresh(place, length, protection, Some((real, offset)))?;
        self.world
            .regions
            .change(start..start + length, |region| region.inode = stat.inode as u32)?;
        Ok(start)
    }

    fn is_restorable(&self, range: Range<u64>) -> bool {
        self.is_all(range, |region| region.origin.is_some())
    }

    /// Stands in for a new mapping over restorable memory, which must not be lost.
    fn map_over(&mut self, range: Range<u64>, protection: u8) -> Reply {
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            let is_shared = part.is_shared && !self.machine.is_windows;
            if part.has_file && part.protection & PROT_WRITE == 0
                || part.absence.is_some()
                || is_shared
            {
                return Err(Stop::Unsupported);
            }
            self.clear(part)?;
            self.protect(part, protection)?;
            self.refund(part);
            next = part.end;
        }
        // To Wine, the sections of an image are still that.
        if !self.machine.is_windows {
            self.world.regions.change(range.clone(), |it| {
                *it = Region::anonymous(it.range(), protection, it.origin)
            })?;
        }
        Ok(range.start)
    }

    fn map_fresh(
        &mut self,
        place: Option<Range<u64>>,
        length: u64,
        protection: u8,
        file: Option<(u32, u64)>,
    ) -> Reply {
        let start = place
            .map(|range| range.start)
            .or_else(|| self.find_fresh_room(length))
            .ok_or(Stop::Unsupported)?;
        let range = start..start + length;
        // Anywhere but over this run's own mappings, the kernel must refuse to replace anything.
        let is_ours = self.is_all(range.clone(), |region| region.origin.is_none());
        let placement = if is_ours { MAP_FIXED } else { MAP_FIXED_NOREPLACE };
        sys::map(range.clone(), protection, placement, file).map_err(|errno| {
            if [EEXIST, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
        })?;
        self.mappings.mapped.add(range.clone()).inspect_err(|_| sys::unmap(range.clone()))?;
        self.record(EventKind::Overwritten, [start, length, 0]);
        let has_file = file.is_some();
        let is_constant =
            has_file && protection & PROT_WRITE == 0 && LIBRARY_ARENA.contains(&start);
        let region = Region { has_file, is_constant, ..Region::anonymous(range, protection, None) };
        self.world.regions.insert(region)?;
        Ok(start)
    }

    /// Maps a copy of a file in memory.
    pub fn map_node(
        &mut self,
        node: u16,
        offset: u64,
        place: Option<Range<u64>>,
        length: u64,
        protection: u8,
    ) -> Reply {
        let start = match place {
            _ if protection & PROT_EXEC != 0 => return Err(Stop::Unsupported),
            None => self.map_zeroes(length)?,
            Some(range) if self.is_restorable(range.clone()) => self.map_over(range, READ_WRITE)?,
            place => self.map_fresh(place, length, READ_WRITE, None)?,
        };
        let filled = start + page_up(self.read_node(node, offset, start, length)?);
        self.restrict(start..filled, protection)?;
        self.restrict(filled..start + length, PROT_NONE)?;
        let mapped = self.world.files.node(node);
        mapped.may_be_mapped = true;
        let inode = mapped.stat.inode as u32;
        for (range, absence) in
            [(start..filled, None), (filled..start + length, Some(Absence::PastEnd))]
        {
            let was_writable = protection & PROT_WRITE != 0;
            self.world.regions.change(range, |it| {
                *it = Region { protection, has_file: true, inode, was_writable, absence, ..*it };
            })?;
        }
        Ok(start)
    }

    fn change_protection(&mut self, address: u64, length: u64, protection: u8) -> Reply {
        let range = pages(address, length)?;
        let mut next = range.start;
        while next < range.end {
            let part =
                self.world.regions.first_in(next..range.end).filter(|part| part.start == next);
            let part = part.ok_or(ENOMEM)?;
            let gained = protection & !part.protection;
            // That may be refused, or let the run write to the file.
            let is_for_file = part.has_file && part.is_shared && gained & PROT_WRITE != 0;
            if is_for_file && !self.machine.is_windows
                || part.absence.is_some() && gained & PROT_EXEC != 0
            {
                return Err(Stop::Unsupported);
            } else if gained & PROT_WRITE != 0 {
                self.charge(part.end - part.start)?;
            } else if protection & PROT_WRITE == 0 {
                self.refund(part);
            }
            self.protect(part, protection)?;
            next = part.end;
        }
        Ok(0)
    }

    fn remap(&mut self, address: u64, old_length: u64, new_length: u64, flags: u64) -> Reply {
        const MAY_MOVE: u64 = 1;
        let old = pages(address, old_length)?;
        let new = address..address.saturating_add(page_up(new_length));
        if flags & !MAY_MOVE != 0 || old.is_empty() || new.is_empty() || new_length > USER_END {
            return Err(Stop::Unsupported);
        }
        let region = self.world.regions.at(address).ok_or(EFAULT)?;
        if new.end <= old.end {
            self.unmap(new.end..old.end)?;
            return Ok(address);
        } else if region.end < old.end
            || region.protection != READ_WRITE
            || region.has_file
            || region.is_shared
            || region.absence.is_some()
        {
            return Err(Stop::Unsupported);
        }
        self.charge(new.end - old.end)?;
        let is_lazy = LAZY_ARENA.contains(&address) && LAZY_ARENA.contains(&new.end);
        if is_lazy && self.world.regions.first_in(old.end..new.end + PAGE).is_none() {
            self.add_zeroes(old.end..new.end)?;
            return Ok(address);
        } else if flags & MAY_MOVE == 0 {
            let is_blocked = self.world.regions.first_in(old.end..new.end).is_some();
            return Err(if is_blocked { ENOMEM.into() } else { Stop::Unsupported });
        }
        let (moved, kept) = (self.map_zeroes(new.end - address)?, old.end - address);
        self.copy_out(address, moved, kept)?;
        self.unmap(old)?;
        self.world.state.mapped += kept as i64;
        Ok(moved)
    }
}
