//! Calls that map, unmap and protect memory, and `sysinfo`, which tells how much there is.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile};
use crate::guest::prelude::*;
use crate::guest::process::{Absence, MappedFile, NewMapping, Region};

/// `MAP_EXECUTABLE`, `MAP_POPULATE`, `MAP_NONBLOCK` and `MAP_STACK`, which no run can tell from
/// none.
const WITHOUT_EFFECT: u64 = 0x1000 | 0x8000 | 0x1_0000 | 0x2_0000;
const PLACEMENT: u64 = MAP_FIXED | MAP_FIXED_NOREPLACE;
/// The two together ask for a shared mapping, and for unknown flags to be refused.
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
    let end = address.checked_add(page_up(length)).filter(|&end| end <= cpu::user_end());
    Ok(address..end.ok_or(Stop::Unsupported)?)
}

impl Kernel {
    pub fn mapping_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [address, length, third, ..] = arguments;
        Some(match number {
            // The heap is the program's. wineserver's C library then maps what it needs.
            nr::BRK if self.process.attributes.is_wine_server => {
                Ok(Host.setup.server.program_break)
            }
            nr::BRK => self.move_break(address),
            nr::MMAP => self.map(arguments),
            nr::MUNMAP if length == 0 => Err(EINVAL.into()),
            nr::MUNMAP => pages(address, length).and_then(|range| self.unmap(range)).map(|()| 0),
            nr::MPROTECT if third <= ANY_PROTECTION => {
                pages(address, length).and_then(|range| self.change_protection(range, third as u8))
            }
            nr::MREMAP => self.remap(arguments),
            nr::SYSINFO => {
                let info = self.system_info();
                self.process.memory.write(address, info).map(|()| 0)
            }
            _ => return None,
        })
    }

    /// For a 32-bit program, amounts that do not fit its words are counted in pages.
    fn system_info(&self) -> [u64; 14] {
        const MEMORY_AND_SWAP: Range<usize> = 4..10;
        const UNIT: usize = 13;
        let mut info = self.machine.info;
        if info[MEMORY_AND_SWAP].iter().any(|&amount| amount != cpu::to_word(amount)) {
            info[MEMORY_AND_SWAP].iter_mut().for_each(|amount| *amount /= PAGE);
            info[UNIT] = PAGE;
        }
        info
    }

    fn map(&mut self, arguments: Arguments) -> Reply {
        let [address, length, protection, flags, descriptor, offset] = arguments;
        let is_fixed = flags & PLACEMENT != 0;
        let is_shared = flags & MAP_SHARED != 0;
        fail_if(!offset.is_multiple_of(PAGE), EINVAL)?;
        let file = (flags & MAP_ANONYMOUS == 0).then(|| self.file(descriptor)).transpose()?;
        fail_if(length == 0, EINVAL)?;
        fail_if(length > USER_END || !is_fixed && length > Host.setup.max_gap, ENOMEM)?;
        unsupported_if(flags & !KNOWN_FLAGS != 0 || flags & SHARING == 0)?;
        unsupported_if(
            flags & SHARING == SHARING && (file.is_none() || flags & MAP_FIXED_NOREPLACE != 0),
        )?;
        unsupported_if(protection > ANY_PROTECTION || offset > i64::MAX as u64 - USER_END)?;
        unsupported_if(is_fixed && address < MIN_ADDRESS)?;
        let (protection, length) = (protection as u8, page_up(length));
        let place = if is_fixed { Some(pages(address, length)?) } else { None };
        let regions = &self.process.memory.regions;
        let replaces = place.clone().is_some_and(|range| regions.first_in(range).is_some());
        fail_if(flags & MAP_FIXED_NOREPLACE != 0 && replaces, EEXIST)?;
        let (is_writable, may_write) =
            (protection & PROT_WRITE != 0, file.is_none_or(|it| it.may_write()));
        fail_if(
            file.is_some_and(|it| !it.may_read()) || is_shared && is_writable && !may_write,
            EACCES,
        )?;

        // What it replaces would count against the limits no longer.
        let fits =
            self.process.check_growth(length, if is_writable && !is_shared { length } else { 0 });
        fits.map_err(|stop| if replaces { Stop::Unsupported } else { stop })?;
        let file = file.filter(|file| file.object != Object::Zeroes);
        if is_writable && flags & MAP_NORESERVE == 0 && !(is_shared && file.is_some()) {
            self.charge(length)?;
        }
        let is_sealed = matches!(file, Some(OpenFile { object: Object::Node(node), .. })
            if self.has_seal(node, F_SEAL_WRITE | F_SEAL_FUTURE_WRITE));
        // Kernels differ in whether it may then be mapped to be read.
        unsupported_if(is_sealed && is_shared && may_write && !is_writable)?;
        place.clone().map_or(Ok(()), |range| self.collect_shared(range))?;
        let wanted = NewMapping { place: place.map(|range| range.start), length, protection };
        let start = match file.map(|file| (file.object, file)) {
            None if is_shared => self.process.memory.map_shared_zeroes(wanted)?,
            None => self.map_anonymous(wanted, address)?,
            Some((Object::Ring, _)) if is_shared => self.map_ring(descriptor, offset, wanted)?,
            Some((Object::Real, file)) => self.map_real(file, offset, wanted, flags)?,
            Some((Object::Node(node), _)) if self.stat_of_node(node).kind() == S_IFREG => {
                fail_if(is_shared && is_writable && is_sealed, EPERM)?;
                self.map_node(node, offset, wanted, is_shared)?
            }
            _ => return Err(Stop::Unsupported),
        };
        if is_shared && file.is_some() {
            let regions = &mut self.process.memory.regions;
            regions.change(start..start + length, |it| {
                (it.is_shared, it.may_write_file) = (true, may_write)
            })?;
        }
        Ok(start)
    }

    fn map_anonymous(&mut self, wanted: NewMapping, hint: u64) -> Reply {
        let memory = &mut self.process.memory;
        // The kernel takes a hint if there is room at it.
        if wanted.place.is_none()
            && let Ok(range) = pages(page_down(hint), wanted.length)
            && range.start >= MIN_ADDRESS
            && memory.is_vacant(range.clone())
            && let Ok(start) = memory.map_zeroes(NewMapping { place: Some(range.start), ..wanted })
        {
            return Ok(start);
        }
        memory.map_zeroes(wanted)
    }

    fn map_real(&mut self, file: OpenFile, offset: u64, wanted: NewMapping, flags: u64) -> Reply {
        let NewMapping { place, length, protection } = wanted;
        let (stat, memory) = (self.stat_of_file(file)?, &mut self.process.memory);
        let real = file.real;
        let Some(start) = place.filter(|&start| memory.is_windows && !memory.is_in_image(start))
        else {
            return memory.map_real_file(
                MappedFile { real, stat },
                offset,
                wanted,
                flags & MAP_DENYWRITE != 0,
            );
        };
        // Wine puts one DLL after another at the same address, in space that it has reserved.
        memory.add_zeroes(start..start + length, READ_WRITE)?;
        memory.read_real(real, offset, start, length)?;
        if offset == 0 && protection & PROT_EXEC != 0 {
            Host.ask(Request::Image, [start, real.into()]);
        }
        self.change_protection(start..start + length, protection).map(|_| start)
    }

    pub(super) fn unmap(&mut self, range: Range<u64>) -> Result {
        self.collect_shared(range.clone())?;
        Ok(self.process.memory.unmap(range)?)
    }

    /// Counts writable memory against the run's limit. What no machine would grant is refused, as
    /// it would be outside inscio, since programs have code for that.
    fn charge(&mut self, bytes: u64) -> Result {
        let memory = &mut self.process.memory;
        fail_if(bytes > memory.max_mapping, ENOMEM)?;
        self.clock.fuel.consume((bytes / PAGE) as i64);
        memory.usage.mapped += bytes as i64;
        if memory.usage.mapped > 0 && memory.usage.mapped as u64 > job().memory {
            return Err(End::OUT_OF_MEMORY.into());
        }
        Ok(())
    }

    fn move_break(&mut self, wanted: u64) -> Reply {
        let memory = &mut self.process.memory;
        let (current, bounds) = (memory.usage.program_break, *memory.bounds);
        let (old_end, new_end) = (page_up(current), page_up(wanted));
        let added = new_end.saturating_sub(old_end);
        if wanted < bounds.lowest_break || added > memory.max_mapping || new_end > cpu::user_end() {
            return Ok(current);
        } else if new_end < old_end {
            memory.shrink_heap(new_end..old_end)?;
        } else if added > 0 {
            let is_free =
                new_end <= bounds.heap_end && memory.regions.first_in(old_end..new_end).is_none();
            match self.process.check_growth(added, added) {
                Err(Stop::Error(_)) => return Ok(current),
                fits => fits.and(unsupported_if(!is_free))?,
            }
            self.charge(added)?;
            self.process.memory.grow_heap(old_end..new_end)?;
        }
        self.process.memory.usage.program_break = wanted;
        Ok(wanted)
    }

    fn change_protection(&mut self, range: Range<u64>, protection: u8) -> Reply {
        let mut next = range.start;
        while next < range.end {
            let memory = &mut self.process.memory;
            let part = memory.regions.first_in(next..range.end).filter(|part| part.start == next);
            let part = part.ok_or(ENOMEM)?;
            let gained = protection & !part.protection;
            let is_for_file = part.has_file && part.is_shared && !memory.is_windows;
            unsupported_if(gained & PROT_EXEC != 0 && part.absence.is_some())?;
            if gained & PROT_WRITE == 0 {
                if protection & PROT_WRITE == 0 {
                    memory.refund(part);
                }
            } else if is_for_file {
                // How a real file was opened for a mapping from before the snapshot is not known.
                unsupported_if(part.node.is_none())?;
                fail_if(!part.may_write_file, EACCES)?;
                self.check_mapping(Region { was_writable: true, ..part })?;
            } else {
                self.process.check_growth(0, if part.is_shared { 0 } else { part.length() })?;
                self.charge(part.length())?;
            }
            self.process.memory.protect(part, protection)?;
            next = part.end;
        }
        Ok(0)
    }

    fn remap(&mut self, [address, old_length, new_length, flags, target, _]: Arguments) -> Reply {
        const MAY_MOVE: u64 = 1;
        const FIXED: u64 = 2;
        let old = pages(address, old_length)?;
        unsupported_if(
            flags & !(MAY_MOVE | FIXED) != 0 || new_length > USER_END || old.is_empty(),
        )?;
        fail_if(flags == FIXED || new_length == 0, EINVAL)?;
        let (kept, length) = (page_up(old_length.min(new_length)), page_up(new_length));
        let place = (flags & FIXED != 0).then(|| pages(target, length)).transpose()?;
        fail_if(place.as_ref().is_some_and(|it| it.start < old.end && old.start < it.end), EINVAL)?;
        let regions = &self.process.memory.regions;
        let region = regions.first_in(address..address + PAGE);
        // Kernels differ in what they have done by the time that they notice.
        unsupported_if(
            place.as_ref().is_some_and(|it| it.start < MIN_ADDRESS || region.is_none()),
        )?;
        let region = region.ok_or(EFAULT)?;
        if place.is_none() && length == kept {
            return self.unmap(address + kept..old.end).map(|()| address);
        }

        // The kernel moves one mapping at a time, and joins mappings where we may not.
        let is_same = |it: &Region| {
            Region { start: address, end: region.end, absence: None, was_writable: false, ..*it }
                == Region { absence: None, was_writable: false, ..region }
                && it.absence.is_none_or(|absence| absence == Absence::PastEnd)
        };
        unsupported_if(!regions.cover(address..address + kept, is_same) || region.is_agents)?;
        unsupported_if(
            region.is_executable() && region.has_file || self.process.memory.usage.locked.end != 0,
        )?;
        let is_blocked = regions.first_in(old.end..address + length).is_some();
        if flags & MAY_MOVE == 0 && is_blocked {
            return Err(ENOMEM.into());
        }
        let (added, is_data) = (length - kept, region.is_writable() && !region.is_shared);
        self.process.check_growth(added, if is_data { added } else { 0 })?;
        if is_data {
            self.charge(added)?;
        }
        let memory = &mut self.process.memory;
        let has_room = arena(Arena::Anonymous).contains(&address)
            && memory.is_vacant(old.end..address + length + PAGE);
        let stays = place.is_none() && has_room;
        unsupported_if(!stays && flags & MAY_MOVE == 0)?;
        let place = if stays { Some(address) } else { place.map(|range| range.start) };
        let wanted = NewMapping { place, length, protection: region.protection };
        if region.has_file {
            return self.remap_file(Region { end: old.end, ..region }, wanted);
        }
        // Shared memory that has no file has a size of its own.
        unsupported_if(region.is_shared || region.inheritance != Inheritance::Copy)?;
        if stays {
            memory.map_zeroes(NewMapping { place: Some(old.end), length: added, ..wanted })?;
            return Ok(address);
        }
        unsupported_if(!region.is_readable())?;
        place.map_or(Ok(()), |start| self.collect_shared(start..start + length))?;
        let memory = &mut self.process.memory;
        let moved = memory.map_zeroes(wanted)?;
        memory.with_write_access(moved..moved + kept, |it| it.copy_out(address, moved, kept))?;
        memory.unmap(old)?;
        memory.usage.mapped += if is_data { kept as i64 } else { 0 };
        Ok(moved)
    }

    /// Maps the file behind `old` anew.
    fn remap_file(&mut self, old: Region, wanted: NewMapping) -> Reply {
        let was_written = self.process.memory.regions.any_in(old.range(), |it| it.was_writable);
        let node = old.node.filter(|_| old.is_shared || !was_written).ok_or(Stop::Unsupported)?;
        self.unmap(old.range())?;
        wanted.place.map_or(Ok(()), |start| self.collect_shared(start..start + wanted.length))?;
        let start = self.map_node(node, old.offset(), wanted, old.is_shared)?;
        let regions = &mut self.process.memory.regions;
        regions
            .change(start..start + wanted.length, |it| it.may_write_file = old.may_write_file)?;
        Ok(start)
    }
}
