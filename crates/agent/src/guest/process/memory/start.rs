//! Taking over the process's memory: from here on, no page can be written without our knowing.

use super::backings::{Backing, Content};
use super::heap::MAX_HEAP;
use super::ranges::Ranged;
use super::regions::Region;
use super::{Absence, Locked, Memory};
use crate::guest::linux::PageMap;
use crate::guest::prelude::*;

/// Asking which pages are in use takes a millisecond for each gibibyte.
const MAX_RESERVE: u64 = 4 << 30;

impl Memory {
    /// Takes the mappings over, given the limit on the stack's size and the machine's memory and
    /// swap.
    pub fn adopt(&mut self, stack_limit: u64, total: u64) -> Result {
        let setup = &Host.setup;
        self.is_windows = setup.is_windows != 0;
        self.bounds.lowest_break = setup.lowest_break;
        self.max_mapping = max_mapping(total).min(setup.max_gap);
        // Where it is locked is not known.
        let end = if setup.locked == 0 { 0 } else { u64::MAX };
        self.usage.locked = Locked { bytes: setup.locked, start: 0, end };
        self.page_map = PageMap::open();
        self.pages.reserve(setup.has_avx2 != 0)?;
        for &given in &setup.regions[..setup.region_count as usize] {
            self.adopt_region(given)?;
        }
        let [start, end] = setup.unpacked_code;
        self.regions.change(start..end, |it| it.is_constant = it.is_executable())?;
        if self.bounds.stack_end != 0 {
            self.limit_stack(stack_limit.max(self.bounds.stack_end - self.bounds.lowest_stack))?;
        }
        self.usage.program_break = setup.program_break;
        let start = page_up(self.usage.program_break);
        let above = self.regions.first_in(start..start + MAX_HEAP);
        let arenas = Arena::ALL.iter().map(|&it| arena(it).start).filter(|&it| it >= start);
        self.bounds.heap_end = arenas.fold(above.map_or(start + MAX_HEAP, |it| it.start), u64::min);
        Ok(())
    }

    fn adopt_region(&mut self, given: RegionSetup) -> Result {
        let RegionSetup { start, end, inode, offset, .. } = given;
        let mut region = Region::anonymous(start..end, given.protection as u8);
        if given.has_file != 0 {
            region = region.of_file(inode.into(), offset);
        }
        region.is_shared = given.is_shared != 0;
        region.inheritance = Inheritance::from_code(given.inheritance).unwrap_or_default();
        region.is_constant = region.has_file && !region.is_writable();
        if given.is_stack != 0 {
            (self.bounds.lowest_stack, self.bounds.stack_end) = (start, end);
        }
        if region.is_writable() {
            sys::protect(start..end, PROT_READ)?;
        }
        self.regions.insert(region)?;

        // Saving a page that lies behind its file's end would fault.
        let mut readable = end;
        while region.has_file
            && region.is_readable()
            && !region.is_shared
            && readable > start
            && !sys::can_read(readable - PAGE)
        {
            readable -= PAGE;
        }
        self.regions.change(readable..end, |it| it.absence = Some(Absence::PastEnd))?;
        if readable < end {
            sys::unmap(readable..end);
            self.back_with_zeroes(readable..end, false)?;
        }
        let end = readable;
        if start == end {
            return Ok(());
        }

        let (is_open, is_shared) = (region.is_readable(), region.is_shared);
        let content = match given.inode {
            0 => Content::Anonymous,
            inode => Content::File { inode, file_start: region.file_start },
        };
        let backing = Backing { start, end, content, is_open, is_shared };
        // Wine maps all that a run asks for within what it has reserved. Known to be zeroes, that needs no clearing.
        let is_reserve = self.is_windows
            && !is_open
            && !is_shared
            && given.inode == 0
            && end - start <= MAX_RESERVE;
        let (unused, written) =
            if is_reserve { (Content::Zeroes, content) } else { (content, Content::ChangedFile) };
        self.add_backing(Backing { content: unused, ..backing });
        let mut rest =
            if is_reserve || given.inode != 0 && !is_shared { start..end } else { end..end };
        while let Some(used) = self.page_map.first_used(rest.clone()) {
            rest.start = used.end;
            self.add_backing(Backing { content: written, ..backing.with_range(used) });
        }
        Ok(())
    }
}

/// The most that the kernel grants at once, on a machine with this much `memory` and swap.
fn max_mapping(memory: u64) -> u64 {
    let (length, flags) = (2 * memory, MAP_PRIVATE | MAP_ANONYMOUS);
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    match unsafe { sys::call(nr::MMAP, [0, length, READ_WRITE.into(), flags, u64::MAX, 0]) } {
        // The machine is set never to refuse.
        Ok(start) => {
            sys::unmap(start..start + length);
            u64::MAX
        }
        Err(_) => memory,
    }
}
