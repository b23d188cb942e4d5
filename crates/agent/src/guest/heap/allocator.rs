//! Standing in for `malloc` and its family.
//!
//! What cannot be served here is left to the C library, whose blocks go unchecked: those from
//! before the snapshot, those too large for the memory limit, and all once the budget is spent.

use super::Block;
use crate::guest::run::Next;
use crate::guest::{Agent, End};
use crate::layout::reg::{RAX, RSP};
use crate::layout::{Ending, HEAP_ARENA, HEAP_GAP, HeapEvent, PAGE, Request, Routine};

const ALIGNMENT: u64 = 16;
/// The memory that one run's blocks may take. No block is used twice, so it only grows.
const BUDGET: u64 = 64 << 20;
/// A larger block counts as this much: most are never filled.
const LARGE: u64 = 1 << 20;
/// Large blocks tend to be overrun by whole rows or records, so their gap grows by up to this.
const MOST_EXTRA_GAP: u64 = 1024;

impl Agent {
    /// The routine's result, or `None` if the C library is to do the work.
    pub(super) fn stand_in(
        &mut self,
        routine: Routine,
        [first, second, third]: [u64; 3],
    ) -> Result<Option<u64>, End> {
        Ok(match routine {
            Routine::Malloc => self.allocate(first, ALIGNMENT),
            Routine::Calloc => self.allocate(first.saturating_mul(second), ALIGNMENT),
            Routine::Memalign => self.allocate(second, first),
            Routine::PosixMemalign if second < 8 => None,
            Routine::PosixMemalign => self
                .allocate(third, second)
                .and_then(|block| self.write(first, block).ok().map(|()| 0)),
            Routine::Realloc if first == 0 => self.allocate(second, ALIGNMENT),
            Routine::Realloc | Routine::Free if self.is_c_librarys(first) => None,
            Routine::Realloc => Some(self.reallocate(first, second)?),
            Routine::Free => {
                self.block_to_free(first).into_iter().for_each(|index| self.free(index));
                Some(0)
            }
            _ => HEAP_ARENA.contains(&first).then(|| self.heap.room_at(first)),
        })
    }

    pub fn return_with(&mut self, result: u64) -> Next {
        let rip = self.return_address();
        let context = &mut self.host.cpu.context;
        (context.general[RAX], context.rip) = (result, rip);
        context.general[RSP] += 8;
        Next::Dispatch
    }

    /// Whether `pointer` is null, or may be a block that the C library has made.
    fn is_c_librarys(&self, pointer: u64) -> bool {
        !HEAP_ARENA.contains(&pointer)
            && pointer.is_multiple_of(ALIGNMENT)
            && !self.machine.stack.contains(&pointer)
            && self.world.regions.at(pointer).is_none_or(|region| !region.has_file)
    }

    fn allocate(&mut self, size: u64, alignment: u64) -> Option<u64> {
        if self.heap.footprint > BUDGET {
            return None;
        }
        self.add_block(size, alignment)
    }

    fn add_block(&mut self, size: u64, alignment: u64) -> Option<u64> {
        let is_possible = size <= self.job.memory.min(self.machine.largest_mapping)
            && alignment.is_power_of_two()
            && alignment <= LARGE;
        let start =
            is_possible.then(|| self.heap.top.next_multiple_of(alignment.max(ALIGNMENT)))?;
        let top = start + size + HEAP_GAP + MOST_EXTRA_GAP.min(size / 2);
        if top + PAGE >= HEAP_ARENA.end {
            return None;
        }
        self.heap.blocks.push(Block { start, size, is_freed: false }).ok()?;
        self.heap.footprint += LARGE.min(top - self.heap.top);
        self.heap.top = top;
        self.vouch_for(start, size.min(PAGE));
        self.tell_if_watched(self.heap.blocks.len() - 1, HeapEvent::Allocated);
        Some(start)
    }

    /// The block that starts at `pointer`, if it may be freed.
    fn block_to_free(&mut self, pointer: u64) -> Option<usize> {
        let index = self.heap.nearest(pointer).filter(|_| HEAP_ARENA.contains(&pointer));
        let event = match index.map(|index| self.heap.blocks[index]) {
            Some(block) if block.start == pointer && !block.is_freed => return index,
            Some(block) if block.start == pointer => HeapEvent::DoubleFree,
            _ => HeapEvent::InvalidFree,
        };
        self.tell_misuse(event, (0, 0), pointer, index);
        None
    }

    fn free(&mut self, index: usize) {
        self.heap.blocks[index].is_freed = true;
        self.stop_vouching_for(self.heap.blocks[index]);
        self.tell_if_watched(index, HeapEvent::Freed);
    }

    /// Always moves the block, so that a pointer kept across the call shows.
    fn reallocate(&mut self, pointer: u64, size: u64) -> Result<u64, End> {
        let Some(index) = self.block_to_free(pointer) else { return Ok(0) };
        let mut moved = 0;
        if size > self.machine.largest_mapping {
            return Ok(0);
        } else if size > 0 {
            let out_of_memory = End(Ending::OutOfMemory, 0);
            let has_room = self.heap.footprint <= 2 * BUDGET;
            moved = self.add_block(size, ALIGNMENT).filter(|_| has_room).ok_or(out_of_memory)?;
            let length = size.min(self.heap.blocks[index].size);
            self.burn((length / 8) as i64);
            self.refuel()?;
            let old = self.for_reading(pointer, length).map_err(|_| out_of_memory)?;
            self.write_from(old, moved).map_err(|_| out_of_memory)?;
        }
        self.free(index);
        Ok(moved)
    }

    fn tell_if_watched(&mut self, index: usize, event: HeapEvent) {
        if self.host.heap.watched == index as u64 + 1 {
            self.host.ask(Request::Heap, [event as u64, 0, 0, 0]);
        }
    }
}
