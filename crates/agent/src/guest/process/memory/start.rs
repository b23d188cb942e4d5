//! Taking over the process's memory: from here on, no page can be written without our knowing.

use super::pages::PageOrigin;
use super::regions::Region;
use super::{Locked, Memory};
use crate::guest::linux::PageMap;
use crate::guest::prelude::*;

/// How far the stack may grow where its limit is larger still.
const MAX_STACK: u64 = 1 << 30;
const MAX_HEAP: u64 = 64 << 30;

impl Memory {
    /// Takes the mappings over, given the limit on the stack's size and the machine's memory and
    /// swap.
    pub fn adopt(&mut self, stack_limit: u64, total: u64) -> Result {
        let setup = &Host.setup;
        self.is_windows = setup.is_windows != 0;
        self.bounds.lowest_break = setup.lowest_break;
        self.bounds.max_mapping = max_mapping(total);
        // Where it is locked is not known.
        let end = if setup.locked == 0 { 0 } else { u64::MAX };
        self.usage.locked = Locked { bytes: setup.locked, start: 0, end };
        self.page_map = PageMap::open();
        self.pages.reserve(setup.has_avx2 != 0)?;
        sys::reserve(LAZY_ARENA, PROT_NONE)?;
        for &given in &setup.regions[..setup.region_count as usize] {
            let RegionSetup { start, end, protection, inode, .. } = given;
            let origin = Some(PageOrigin::Snapshot(0));
            let mut region = Region::anonymous(start..end, protection as u8, origin);
            (region.has_file, region.inode) = (given.has_file != 0, inode);
            region.is_shared = given.is_shared != 0;
            region.is_constant = region.has_file && !region.is_writable();
            if given.is_stack != 0 {
                let below = self.regions.all.last().map_or(0, |region| region.end + PAGE);
                let lowest = below.max(end - page_down(stack_limit.min(MAX_STACK)));
                self.bounds.stack = lowest..end;
                if lowest < start {
                    self.reserve_lazy(lowest..start, PROT_NONE)?;
                }
            }
            if region.is_writable() {
                sys::protect(start..end, region.real_protection())?;
            }
            self.regions.insert(region)?;
        }
        // SAFETY: with 0 it only tells where the break is.
        self.usage.program_break = unsafe { sys::call(nr::BRK, [0]) }?;
        let start = page_up(self.usage.program_break);
        let above = self.regions.first_in(start..start + MAX_HEAP);
        self.bounds.heap = start..above.map_or(start + MAX_HEAP, |region| region.start);
        if !self.bounds.heap.is_empty() {
            sys::reserve(self.bounds.heap.clone(), PROT_NONE)?;
        }
        Ok(())
    }

    /// Reserves `range` with a real protection that forbids writing, and gives it to the program.
    pub fn reserve_lazy(&mut self, range: Range<u64>, protection: u8) -> Result {
        sys::reserve(range.clone(), protection)?;
        Ok(self.add_lazy(range)?)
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
