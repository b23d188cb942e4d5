//! Calls that map, unmap and protect memory, and `sysinfo`, which tells how much there is.

use crate::guest::cpu::Fuel;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::Object;
use crate::guest::prelude::*;
use crate::guest::process::{Absence, Memory, NewMapping, Region};

/// `MAP_EXECUTABLE`, `MAP_POPULATE`, `MAP_NONBLOCK` and `MAP_STACK`, which no run can tell from
/// none.
const WITHOUT_EFFECT: u64 = 0x1000 | 0x8000 | 0x1_0000 | 0x2_0000;
const PLACEMENT: u64 = MAP_FIXED | MAP_FIXED_NOREPLACE;
const SHARING: u64 = MAP_SHARED | MAP_PRIVATE;
/// The flags of `mmap` that are modelled.
const KNOWN_FLAGS: u64 =
    SHARING | PLACEMENT | MAP_ANONYMOUS | MAP_DENYWRITE | MAP_NORESERVE | WITHOUT_EFFECT;
const ANY_PROTECTION: u64 = 7;
/// Whether lower addresses may be mapped depends on the machine's settings.
const MIN_ADDRESS: u64 = 64 << 10;

/// The whole pages that a call names.
pub fn pages(address: u64, length: u64) -> Result<Range<u64>> {
    fail_if(!address.is_multiple_of(PAGE), EINVAL)?;
    // Each call has an error of its own for a range that is out of bounds.
    let end = address.checked_add(page_up(length)).filter(|&end| end <= USER_END);
    Ok(address..end.ok_or(Stop::Unsupported)?)
}

impl Kernel {
    pub fn mapping_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [address, length, third, ..] = arguments;
        let (memory, fuel) = (&mut self.process.memory, &mut *self.clock.fuel);
        Some(match number {
            nr::BRK => memory.move_break(fuel, address),
            nr::MMAP => self.map(arguments),
            nr::MUNMAP if length == 0 => Err(EINVAL.into()),
            nr::MUNMAP => {
                pages(address, length).and_then(|range| Ok(memory.unmap(range).map(|()| 0)?))
            }
            nr::MPROTECT if third <= ANY_PROTECTION => pages(address, length)
                .and_then(|range| memory.change_protection(fuel, range, third as u8)),
            nr::MREMAP => memory.remap(fuel, arguments),
            nr::SYSINFO => memory.write(address, self.machine.info).map(|()| 0),
            _ => return None,
        })
    }

    fn map(&mut self, arguments: Arguments) -> Reply {
        let [address, length, protection, flags, descriptor, offset] = arguments;
        let is_fixed = flags & PLACEMENT != 0;
        let is_shared = flags & MAP_SHARED != 0;
        fail_if(!offset.is_multiple_of(PAGE), EINVAL)?;
        let file = (flags & MAP_ANONYMOUS == 0).then(|| self.file(descriptor)).transpose()?;
        fail_if(length == 0, EINVAL)?;
        fail_if(length > USER_END, ENOMEM)?;
        unsupported_if(flags & !KNOWN_FLAGS != 0 || is_shared == (flags & MAP_PRIVATE != 0))?;
        unsupported_if(protection > ANY_PROTECTION || offset > i64::MAX as u64 - USER_END)?;
        unsupported_if(is_fixed && address < MIN_ADDRESS)?;
        let (protection, length) = (protection as u8, page_up(length));
        let place = if is_fixed { Some(pages(address, length)?) } else { None };
        let memory = &mut self.process.memory;
        let is_free = |range: &Range<u64>| memory.regions.first_in(range.clone()).is_none();
        fail_if(flags & MAP_FIXED_NOREPLACE != 0 && !place.as_ref().is_none_or(is_free), EEXIST)?;
        let wanted = NewMapping { place: place.map(|range| range.start), length, protection };
        let writes_through = is_shared && protection & PROT_WRITE != 0;
        fail_if(
            file.is_some_and(|it| !it.may_read() || writes_through && !it.may_write()),
            EACCES,
        )?;
        let file = file.filter(|file| file.object != Object::Zeroes);
        unsupported_if(file.is_some() && writes_through)?;
        if protection & PROT_WRITE != 0 && flags & MAP_NORESERVE == 0 {
            memory.charge(&mut self.clock.fuel, length)?;
        }
        let start = match file.map(|file| (file.object, file.real)) {
            None => memory.map_anonymous(wanted, address)?,
            Some((Object::Real, real)) => {
                self.map_real(real, offset, wanted, flags & MAP_DENYWRITE != 0)?
            }
            Some((Object::Node(node), _)) if self.stat_of_node(node).kind() == S_IFREG => {
                self.map_node(node, offset, wanted)?
            }
            _ => return Err(Stop::Unsupported),
        };
        if is_shared {
            self.process.memory.regions.change(start..start + length, |it| it.is_shared = true)?;
        }
        Ok(start)
    }

    fn map_real(&mut self, real: u32, offset: u64, mut new: NewMapping, is_library: bool) -> Reply {
        let NewMapping { length, protection, .. } = new;
        let (stat, memory) = (sys::fstat(real.into())?, &mut self.process.memory);
        if new.place.is_none() && is_library {
            let start = memory.library_address(stat.identity(), length);
            new.place = Some(start.ok_or(Stop::Unsupported)?);
        } else if let Some(range) = memory.restorable_range(new).filter(|_| memory.is_windows) {
            // Wine maps files into address space that it has reserved, which must not be lost.
            let start = memory.map_over(range, READ_WRITE)?;
            memory.read_real(real, offset, start, length)?;
            if offset == 0 && protection & PROT_EXEC != 0 {
                Host.ask(Request::Image, [start, real.into()]);
            }
            memory.change_protection(&mut self.clock.fuel, start..start + length, protection)?;
            return Ok(start);
        }
        let start = memory.map_fresh(new, Some((real, offset)))?;
        memory.regions.change(start..start + length, |region| region.inode = stat.inode as u32)?;
        Ok(start)
    }

    /// Maps a copy of a file in memory.
    pub fn map_node(&mut self, node: u16, offset: u64, wanted: NewMapping) -> Reply {
        let NewMapping { length, protection, .. } = wanted;
        unsupported_if(protection & PROT_EXEC != 0)?;
        let writable = NewMapping { protection: READ_WRITE, ..wanted };
        let start = self.process.memory.map_anonymous(writable, 0)?;
        let filled = start + page_up(self.read_node(node, offset, start, length)?);
        self.process.memory.restrict(start..filled, protection)?;
        self.process.memory.restrict(filled..start + length, PROT_NONE)?;
        let mapped = self.files.node(node);
        mapped.may_be_mapped = true;
        let inode = mapped.stat.inode as u32;
        for (range, absence) in
            [(start..filled, None), (filled..start + length, Some(Absence::PastEnd))]
        {
            let was_writable = protection & PROT_WRITE != 0;
            self.process.memory.regions.change(range, |it| {
                *it = Region { protection, has_file: true, inode, was_writable, absence, ..*it };
            })?;
        }
        Ok(start)
    }
}

impl Memory {
    fn map_anonymous(&mut self, wanted: NewMapping, hint: u64) -> Reply {
        if let Some(range) = self.restorable_range(wanted) {
            return self.map_over(range, wanted.protection);
        } else if wanted.place.is_some() {
            return self.map_fresh(wanted, None);
        }
        // The kernel takes a hint if there is room at it.
        if let Ok(range) = pages(page_down(hint), wanted.length)
            && range.start >= MIN_ADDRESS
            && self.regions.first_in(range.clone()).is_none()
            && let Ok(start) =
                self.map_fresh(NewMapping { place: Some(range.start), ..wanted }, None)
        {
            return Ok(start);
        }
        match wanted.protection {
            READ_WRITE => Ok(self.map_zeroes(wanted.length)?),
            _ => self.map_fresh(wanted, None),
        }
    }

    /// Counts writable memory against the run's limit. What no machine would grant is refused, as
    /// it would be outside inscio, since programs have code for that.
    fn charge(&mut self, fuel: &mut Fuel, bytes: u64) -> Result {
        fail_if(bytes > self.bounds.max_mapping, ENOMEM)?;
        fuel.consume((bytes / PAGE) as i64);
        self.usage.mapped += bytes as i64;
        if self.usage.mapped > 0 && self.usage.mapped as u64 > job().memory {
            return Err(End::OUT_OF_MEMORY.into());
        }
        Ok(())
    }

    fn move_break(&mut self, fuel: &mut Fuel, wanted: u64) -> Reply {
        let (current, heap) = (self.usage.program_break, self.bounds.heap.clone());
        let (old_end, new_end) = (page_up(current), page_up(wanted));
        if wanted < self.bounds.lowest_break
            || new_end.saturating_sub(old_end) > self.bounds.max_mapping
            || new_end > USER_END
        {
            return Ok(current);
        } else if new_end > heap.end || self.regions.first_in(old_end..new_end).is_some() {
            return Err(Stop::Unsupported);
        } else if new_end < old_end {
            self.shrink_heap(new_end..old_end)?;
        } else if new_end > old_end {
            self.charge(fuel, new_end - old_end)?;
            self.grow_heap(old_end..new_end)?;
        }
        self.usage.program_break = wanted;
        Ok(wanted)
    }

    fn change_protection(&mut self, fuel: &mut Fuel, range: Range<u64>, protection: u8) -> Reply {
        let mut next = range.start;
        while next < range.end {
            let part = self.regions.first_in(next..range.end).filter(|part| part.start == next);
            let part = part.ok_or(ENOMEM)?;
            let gained = protection & !part.protection;
            // That may be refused, or let the run write to the file.
            let is_for_file = part.has_file && part.is_shared && gained & PROT_WRITE != 0;
            unsupported_if(is_for_file && !self.is_windows)?;
            unsupported_if(part.absence.is_some() && gained & PROT_EXEC != 0)?;
            if gained & PROT_WRITE != 0 {
                self.charge(fuel, part.end - part.start)?;
            } else if protection & PROT_WRITE == 0 {
                self.refund(part);
            }
            self.protect(part, protection)?;
            next = part.end;
        }
        Ok(0)
    }

    fn remap(&mut self, fuel: &mut Fuel, arguments: Arguments) -> Reply {
        const MAY_MOVE: u64 = 1;
        let [address, old_length, new_length, flags, ..] = arguments;
        let old = pages(address, old_length)?;
        let new = address..address.saturating_add(page_up(new_length));
        unsupported_if(flags & !MAY_MOVE != 0 || new_length > USER_END)?;
        unsupported_if(old.is_empty() || new.is_empty())?;
        let region = self.regions.at(address).ok_or(EFAULT)?;
        if new.end <= old.end {
            self.unmap(new.end..old.end)?;
            return Ok(address);
        }
        unsupported_if(region.end < old.end || region.protection != READ_WRITE)?;
        unsupported_if(region.has_file || region.is_shared || region.absence.is_some())?;
        self.charge(fuel, new.end - old.end)?;
        let is_lazy = LAZY_ARENA.contains(&address) && LAZY_ARENA.contains(&new.end);
        if is_lazy && self.regions.first_in(old.end..new.end + PAGE).is_none() {
            self.add_zeroes(old.end..new.end)?;
            return Ok(address);
        } else if flags & MAY_MOVE == 0 {
            let is_blocked = self.regions.first_in(old.end..new.end).is_some();
            return Err(if is_blocked { ENOMEM.into() } else { Stop::Unsupported });
        }
        let (moved, kept) = (self.map_zeroes(new.end - address)?, old.end - address);
        self.copy_out(address, moved, kept)?;
        self.unmap(old)?;
        self.usage.mapped += kept as i64;
        Ok(moved)
    }
}
