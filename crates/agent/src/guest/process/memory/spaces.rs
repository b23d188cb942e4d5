//! The address spaces of several processes, of which one at a time is in place.
//!
//! Each has a number, under which it is kept while others are in place. What only those others have
//! mapped is not made inaccessible, which would cost many system calls at each switch. The running
//! process has no pointer to it, and cannot write it without a fault unless it is hot. Runs with the
//! heap's guard close what lies just behind its mappings, too.

use super::heap::{LATER_HEAP, MAX_HEAP};
use super::{Locked, Memory, MemoryBounds, MemoryUsage};
use crate::guest::prelude::*;

/// Where the stack of a program that a run starts ends.
const LATER_STACK_END: u64 = LATER_HEAP + 2 * MAX_HEAP;
/// How far a stack may grow where its limit is larger still.
pub const MAX_STACK: u64 = 1 << 30;

impl Memory {
    #[inline]
    pub(super) fn copy_space(&mut self, copying: SlotCopying) {
        self.regions.copy(copying);
        self.usage.copy(copying);
        self.bounds.copy(copying);
        self.unmapped.copy(copying);
    }

    /// Whether any other address space is in use.
    pub(super) fn has_other_spaces(&self) -> bool {
        !self.spaces.parked.is_empty()
    }

    /// Keeps a copy of the address space that is in place, under the number `space`.
    /// `resume_space` or `keep_space` must follow.
    pub fn park_space(&mut self, space: usize) -> Result<(), Full> {
        self.touch_all();
        self.spaces.parked.insert(space);
        self.copy_space(SlotCopying::Park(space));
        let regions = &self.regions;
        self.pages.park(self.parked_pages.parked(space), |address| regions.at(address).is_some())
    }

    /// Goes on with the address space that is in place, of which a child has just got a copy.
    pub fn keep_space(&mut self, childs: usize) -> Result<(), Full> {
        let usage = self.usage.parked(childs);
        (usage.locked, usage.is_new_copy) = (Locked::default(), true);
        self.conform_all()
    }

    /// Puts the address space `space` in the place of the one that is there.
    pub fn resume_space(&mut self, space: usize) -> Result<(), Full> {
        self.touch_all();
        self.spaces.parked.remove(space);
        self.copy_space(SlotCopying::Resume(space));
        Host.layer = self.bounds.layer;
        self.pages.resume(self.parked_pages.parked(space))?;
        self.conform_all()?;
        self.guard_break();
        self.guard_mappings();
        if core::mem::take(&mut self.usage.is_new_copy) {
            let mut rest = 0..USER_END;
            while let Some(region) = self.regions.next_in(&mut rest) {
                match region.inheritance {
                    Inheritance::Copy => {}
                    Inheritance::Zeroes => self.clear(region)?,
                    Inheritance::Nothing => self.unmap(region.range())?,
                }
            }
        }
        Ok(())
    }

    /// The number of an address space that is not in use, given that of the one in place.
    pub fn free_space(&self, in_place: usize) -> Option<usize> {
        self.spaces.parked.first_free(in_place)
    }

    /// Puts one with nothing but a stack in its place, for a program that is about to be loaded.
    pub fn clear_space(&mut self, stack_limit: u64, layer: u32) -> Result {
        self.touch_all();
        self.pages.resume(&[])?;
        self.regions.retain(|region| region.is_agents);
        self.unmapped.clear();
        *self.usage = MemoryUsage { program_break: LATER_HEAP, ..MemoryUsage::default() };
        *self.bounds = MemoryBounds {
            lowest_stack: LATER_STACK_END,
            stack_end: LATER_STACK_END,
            lowest_break: LATER_HEAP,
            heap_end: LATER_HEAP + MAX_HEAP,
            layer,
        };
        Host.layer = layer;
        self.guard_break();
        self.limit_stack(stack_limit)
    }

    /// Lets the main thread's stack grow to `limit` bytes, or as far as there is room.
    pub fn limit_stack(&mut self, limit: u64) -> Result {
        let MemoryBounds { lowest_stack: old, stack_end, .. } = *self.bounds;
        let mut new = stack_end - page_down(limit.min(MAX_STACK));
        while let Some(below) = self.regions.first_in(new - PAGE..old).filter(|_| new < old) {
            new = old.min(below.end + PAGE);
        }
        self.bounds.lowest_stack = new;
        if new < old {
            return self.add_zeroes(new..old, READ_WRITE);
        }
        // The kernel takes nothing from a stack that has grown already.
        unsupported_if(self.page_map.first_used(old..new).is_some())?;
        Ok(self.regions.remove(old..new)?)
    }
}
