//! Calls that map, unmap and protect memory.

use core::ops::Range;

use super::super::files::Object;
use super::super::memory::page_up;
use super::super::pages::Origin;
use super::super::regions::Region;
use super::super::sys::{
    self, EACCES, EEXIST, EFAULT, EINVAL, ENODEV, ENOMEM, MADV_DONTNEED, MAP_32BIT, MAP_ANONYMOUS,
    MAP_DENYWRITE, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_SHARED, O_ACCMODE, O_RDWR,
    PROT_EXEC, PROT_WRITE, READ_WRITE, nr,
};
use super::super::{Agent, End};
use super::{Arguments, Reply, Stop};
use crate::layout::{Ending, EventKind, LIBRARY_ARENA, PAGE, Request, reg};

const ADDRESS_SPACE: u64 = 1 << 47;

/// The whole pages that a call names.
fn pages(address: u64, length: u64) -> Result<Range<u64>, Stop> {
    let end = address.checked_add(page_up(length)).filter(|&end| end <= ADDRESS_SPACE);
    Ok(address..end.filter(|_| address.is_multiple_of(PAGE)).ok_or(EINVAL)?)
}

impl Agent {
    pub(super) fn mapping_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [address, length, third, flags, ..] = arguments;
        Some(match number {
            nr::BRK => self.move_break(address),
            nr::MMAP => self.map(arguments),
            nr::MUNMAP => {
                pages(address, length).and_then(|range| Ok(self.unmap(range).map(|()| 0)?))
            }
            nr::MPROTECT => self.change_protection(address, length, third as u8 & 7),
            nr::MREMAP => self.remap(address, length, third, flags),
            nr::MINCORE => self.report_resident(address, length, third),
            nr::MADVISE if third == MADV_DONTNEED => self.discard(address, length),
            nr::MADVISE | nr::MSYNC | nr::MLOCK | nr::MUNLOCK | nr::MLOCKALL | nr::MUNLOCKALL => {
                Ok(0)
            }
            nr::MBIND | nr::SET_MEMPOLICY | nr::GET_MEMPOLICY => Err(sys::ENOSYS.into()),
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
        let is_mapped = new_end >= heap.start || self.world.regions.at(wanted).is_some();
        if !is_mapped
            || new_end > heap.end
            || new_end.saturating_sub(old_end) > self.machine.largest_mapping
        {
            return Ok(current);
        }
        if new_end > old_end.max(heap.start) {
            self.charge(new_end - old_end.max(heap.start))?;
            self.add_lazy(old_end.max(heap.start)..new_end)?;
        } else if old_end > new_end.max(heap.start) {
            self.unmap(new_end.max(heap.start)..old_end)?;
        }
        // The heap of the snapshot stays mapped when it is given back, but must come back zeroed.
        if let Some(part) = self.world.regions.first_in(old_end..new_end.min(heap.start)) {
            self.clear(part)?;
        }
        self.world.state.program_break = wanted;
        Ok(wanted)
    }

    fn map(
        &mut self,
        [address, length, protection, flags, descriptor, offset]: Arguments,
    ) -> Reply {
        let (protection, length) = (protection as u8 & 7, page_up(length));
        let is_fixed = flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0;
        if length == 0 || !offset.is_multiple_of(PAGE) {
            return Err(EINVAL.into());
        } else if length >= ADDRESS_SPACE / 256 {
            return Err(ENOMEM.into());
        } else if flags & MAP_32BIT != 0 {
            return Err(Stop::Unsupported);
        }
        let file = if flags & MAP_ANONYMOUS == 0 {
            Some(*self.world.files.get(descriptor)?)
        } else {
            None
        };
        let file = file.filter(|file| file.object != Object::Zeroes);
        if let Some(file) = file.filter(|_| flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0)
        {
            return Err(if file.flags & O_ACCMODE == O_RDWR {
                Stop::Unsupported
            } else {
                EACCES.into()
            });
        }
        if protection & PROT_WRITE != 0 && flags & MAP_NORESERVE == 0 {
            self.charge(length)?;
        }
        let place = if is_fixed { Some(pages(address, length)?) } else { None };
        if let Some(range) = place.clone().filter(|_| flags & MAP_FIXED_NOREPLACE != 0) {
            self.world.regions.first_in(range).map_or(Ok(()), |_| Err(EEXIST))?;
        }
        match (file.map(|file| (file.object, file.real)), place) {
            (None, None) if protection == READ_WRITE => {
                self.map_lazily(length).map_err(|_| ENOMEM.into())
            }
            (None, Some(range)) if self.is_restorable(range.clone()) => {
                self.map_over(range, protection)
            }
            (None, place) => self.map_fresh(place, length, protection, None),
            (Some((Object::Real, Some(real))), None) if flags & MAP_DENYWRITE != 0 => {
                let identity = sys::fstat(real.into())?.identity();
                let start = self.library_address(identity, length).ok_or(Stop::Unsupported)?;
                self.map_fresh(
                    Some(start..start + length),
                    length,
                    protection,
                    Some((real, offset)),
                )
            }
            // Wine maps files into address space that it has reserved, which must not be lost.
            (Some((Object::Real, Some(real))), Some(range))
                if self.machine.is_windows && self.is_restorable(range.clone()) =>
            {
                let start = self.map_over(range, READ_WRITE)?;
                self.read_real(real, offset, start, length)?;
                if offset == 0 && protection & PROT_EXEC != 0 {
                    self.host.ask(Request::Image, [start, real.into(), 0, 0]);
                }
                self.change_protection(start, length, protection).map(|_| start)
            }
            (Some((Object::Real, Some(real))), place) => {
                self.map_fresh(place, length, protection, Some((real, offset)))
            }
            (Some((Object::Node(node), _)), place) => {
                self.map_node(node, offset, place, length, protection)
            }
            _ => Err(ENODEV.into()),
        }
    }

    fn is_restorable(&self, range: Range<u64>) -> bool {
        self.world.regions.extent(range.start, range.end, |region| region.origin.is_some())
            >= range.end
    }

    /// Stands in for a new mapping over restorable memory, which must not be lost.
    fn map_over(&mut self, range: Range<u64>, protection: u8) -> Reply {
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            if part.has_file && part.protection & PROT_WRITE == 0 {
                return Err(Stop::Unsupported);
            }
            self.clear(part)?;
            self.protect(part, protection)?;
            next = part.end;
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
            .ok_or(ENOMEM)?;
        let range = start..start + length;
        // Anywhere but over this run's own mappings, the kernel must refuse to replace anything.
        let is_ours =
            self.world.regions.extent(start, range.end, |r| r.origin.is_none()) >= range.end;
        let placement = if is_ours { MAP_FIXED } else { MAP_FIXED_NOREPLACE };
        sys::map(range.clone(), protection, placement, file)
            .map_err(|errno| if errno == EEXIST { Stop::Unsupported } else { errno.into() })?;
        self.mappings.mapped.add(range.clone()).inspect_err(|_| sys::unmap(range.clone()))?;
        self.record(EventKind::Overwritten, [start, length, 0]);
        let has_file = file.is_some();
        let is_constant =
            has_file && protection & PROT_WRITE == 0 && LIBRARY_ARENA.contains(&start);
        let region = Region { has_file, is_constant, ..Region::anonymous(range, protection, None) };
        self.world.regions.insert(region)?;
        Ok(start)
    }

    /// Maps a copy of a file in memory. Its pages stay writable, to spare the system calls.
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
            None => self.map_lazily(length)?,
            Some(range) if self.is_restorable(range.clone()) => self.map_over(range, READ_WRITE)?,
            place => self.map_fresh(place, length, READ_WRITE, None)?,
        };
        self.read_node(node, offset, start, length)?;
        let part = self.world.regions.first_in(start..start + length).ok_or(ENOMEM)?;
        if part.origin == Some(Origin::Zero) {
            self.world.regions.insert(Region { protection, ..part })?;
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
            if protection & !part.protection & PROT_WRITE != 0 {
                self.charge(part.end - part.start)?;
            }
            self.protect(part, protection)?;
            next = part.end;
        }
        Ok(0)
    }

    /// Unwinders ask this to learn whether an address is mapped. Every page that is counts as resident.
    fn report_resident(&mut self, address: u64, length: u64, to: u64) -> Reply {
        let range = pages(address, length)?;
        if self.world.regions.extent(range.start, range.end, |_| true) < range.end {
            return Err(ENOMEM.into());
        }
        self.bytes_mut(to, (range.end - range.start) / PAGE)?.fill(1);
        Ok(0)
    }

    fn discard(&mut self, address: u64, length: u64) -> Reply {
        let range = pages(address, length)?;
        // A thread that exits gives back the megabytes below its stack pointer; nobody reads them.
        let stack_pointer = self.host.cpu.context.general[reg::RSP];
        let stack = self.world.regions.at(stack_pointer);
        if stack.is_some_and(|stack| stack.start < range.end) && range.end <= stack_pointer {
            return Ok(0);
        }
        let mut next = range.start;
        while let Some(part) = self.world.regions.first_in(next..range.end) {
            if !part.has_file {
                self.clear(part)?;
            }
            next = part.end;
        }
        Ok(0)
    }

    fn remap(&mut self, address: u64, old_length: u64, new_length: u64, flags: u64) -> Reply {
        const MAY_MOVE: u64 = 1;
        let old = pages(address, old_length)?;
        let new = pages(address, new_length).map_err(|_| ENOMEM)?;
        let region = self.world.regions.at(address).ok_or(EFAULT)?;
        if flags & !MAY_MOVE != 0 || region.end < old.end || old.is_empty() || new.is_empty() {
            return Err(Stop::Unsupported);
        } else if new.end <= old.end {
            self.unmap(new.end..old.end)?;
            return Ok(address);
        } else if region.protection != READ_WRITE || region.has_file {
            return Err(Stop::Unsupported);
        }
        self.charge(new.end - old.end)?;
        let is_lazy = crate::layout::LAZY_ARENA.contains(&new.end);
        if is_lazy && self.world.regions.first_in(old.end..new.end + PAGE).is_none() {
            self.add_lazy(old.end..new.end)?;
            return Ok(address);
        } else if flags & MAY_MOVE == 0 {
            return Err(ENOMEM.into());
        }
        let (moved, kept) = (self.map_lazily(new.end - address)?, old.end - address);
        self.copy_out(address, moved, kept)?;
        self.unmap(old)?;
        self.world.state.mapped += kept as i64;
        Ok(moved)
    }
}
