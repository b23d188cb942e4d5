//! The checked heap: blocks with gaps between them, none of which is used twice in a run.

mod allocator;
mod strings;

use super::calls::Stop;
use super::list::List;
use super::memory::{page_down, page_up};
use super::run::Next;
use super::sys::{self, PROT_NONE, PROT_READ, nr};
use super::{Agent, End};
use crate::layout::reg::{RAX, RCX, RDI, RDX, RSI};
use crate::layout::{
    BY_BIT, BY_FIRST_LANES, BY_LANES, Ending, HEAP_ARENA, HEAP_SHADOW, HeapEvent, IN_LIBRARY,
    LANE_SHIFT, MAX_THREADS, PAGE, READS, Request, Routine, WRITES,
};

/// Blocks start in the arena's middle, so that a wild index of either sign stays within it.
const FIRST_BLOCK: u64 = HEAP_ARENA.start.midpoint(HEAP_ARENA.end);
/// An access in a gap counts against the block above only this close to it.
const UNDERFLOW_REACH: u64 = 24;
/// What a call of a routine costs in fuel.
const ROUTINE_FUEL: i64 = 20;

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    size: u64,
    is_freed: bool,
}

impl Block {
    fn end(self) -> u64 {
        self.start + self.size
    }
}

pub struct Heap {
    /// In order of address, which is that of allocation.
    blocks: List<Block, { 1 << 20 }>,
    /// Where the next block may start.
    top: u64,
    /// About how much memory the blocks have taken.
    footprint: u64,
    /// The instruction and the block of each misuse that the host has been told of.
    told: List<(u64, Option<usize>), 8>,
    /// For each thread, the stack pointer at the entry of its last string routine, and the return
    /// address there.
    in_routine: [(u64, u64); MAX_THREADS],
}

impl Heap {
    pub fn reset(&mut self) {
        self.blocks.truncate(0);
        self.told.truncate(0);
        self.in_routine.fill((0, 0));
        (self.top, self.footprint) = (FIRST_BLOCK, 0);
    }

    /// The last block that starts at or below `address`.
    fn below(&self, address: u64) -> Option<usize> {
        self.blocks.partition_point(|block| block.start <= address).checked_sub(1)
    }

    /// The block that a bad access at `address` has missed.
    fn nearest(&self, address: u64) -> Option<usize> {
        let below = self.below(address);
        let above = below.map_or(0, |below| below + 1);
        match self.blocks.get(above) {
            Some(block) if below.is_none() || block.start - address <= UNDERFLOW_REACH => {
                Some(above)
            }
            _ => below,
        }
    }

    /// Whether a load is of a whole aligned word or vector, of which some byte may be used.
    /// Compilers, codecs and string loops make such loads, which cannot fault, and drop the rest.
    fn is_partial_load(&self, address: u64, length: u64) -> bool {
        let overlaps = |block: Block| !block.is_freed && block.size > 0 && block.end() > address;
        length >= 4
            && length.is_power_of_two()
            && address.is_multiple_of(length)
            && self.below(address + length - 1).is_some_and(|index| overlaps(self.blocks[index]))
    }

    /// How many bytes from `address` on may be used.
    fn room_at(&self, address: u64) -> u64 {
        if !HEAP_ARENA.contains(&address) {
            return u64::MAX;
        }
        let block = self.below(address).map(|index| self.blocks[index]);
        block.filter(|block| !block.is_freed).map_or(0, |b| b.end().saturating_sub(address))
    }
}

fn shadow(address: u64) -> u64 {
    address - HEAP_ARENA.start + HEAP_SHADOW.start
}

impl Agent {
    pub fn reserve_checked_heap(&mut self) -> Result<(), Stop> {
        sys::reserve(HEAP_ARENA, PROT_NONE)?;
        // Looking up a wild address then adds no page to the hot set.
        sys::reserve(HEAP_SHADOW, PROT_READ)?;
        self.add_lazy(HEAP_ARENA)?;
        Ok(self.add_lazy(HEAP_SHADOW)?)
    }

    /// The running thread is about to enter `routine`.
    pub fn on_routine(&mut self, routine: u32, after: u64) -> Result<Next, End> {
        self.burn(ROUTINE_FUEL);
        let routine = Routine::from_code(routine).unwrap_or(Routine::Other);
        let arguments = [RDI, RSI, RDX].map(|index| self.host.cpu.context.general[index]);
        if routine as u32 > Routine::UsableSize as u32 {
            return self.check_arguments(routine, arguments).map(|()| Next::Cached(after));
        }
        let result = self.stand_in(routine, arguments)?;
        Ok(result.map_or(Next::Cached(after), |result| self.return_with(result)))
    }

    /// Decides an access that the shadow does not vouch for.
    pub fn on_heap_access(&mut self, detail: u32) -> Result<(), End> {
        let (address, selector) = (self.host.heap.address, self.host.heap.selector);
        let (length, access) = (u64::from(detail as u8), detail & (READS | WRITES));
        if detail & BY_BIT != 0 {
            return self.check(address.wrapping_add_signed(selector as i64 >> 3), 1, access);
        }
        let room = self.heap.room_at(address);
        if length <= room {
            self.vouch_for(address, room.min(page_up(address + length) - address));
            return Ok(());
        }
        if detail & IN_LIBRARY == 0 {
            *self.routine_frame() = (0, 0);
        }
        if access == READS && self.is_in_string_routine() {
            Ok(())
        } else if detail & (BY_LANES | BY_FIRST_LANES) != 0 {
            self.check_lanes(address, selector, detail)
        } else if access == READS && self.heap.is_partial_load(address, length) {
            Ok(())
        } else {
            self.check(address, length, access)
        }
    }

    /// Checks each stretch of the lanes that `mask` enables.
    fn check_lanes(&mut self, address: u64, mask: u64, detail: u32) -> Result<(), End> {
        let lowest = |count: u32| !u64::MAX.unbounded_shl(count);
        let size = (detail >> LANE_SHIFT).max(1);
        let mut mask = mask & lowest(u32::from(detail as u8) / size);
        if detail & BY_FIRST_LANES != 0 {
            mask = lowest(mask.count_ones());
        }
        while mask != 0 {
            let first = mask.trailing_zeros();
            let count = (mask >> first).trailing_ones();
            let start = address + u64::from(first * size);
            self.check(start, (count * size).into(), detail & (READS | WRITES))?;
            mask &= !lowest(first + count);
        }
        Ok(())
    }

    /// Checks a `rep movs` or a `rep stos`.
    pub fn on_heap_repeat(&mut self, detail: u32) -> Result<(), End> {
        const BACKWARDS: u64 = 1 << 10;
        let context = self.host.cpu.context;
        let size = u64::from(detail as u8);
        let length = context.general[RCX].saturating_mul(size);
        let back = if context.flags & BACKWARDS == 0 { 0 } else { length.saturating_sub(size) };
        for (pointer, access) in [(RSI, READS), (RDI, WRITES)] {
            if detail & access != 0 {
                self.check(context.general[pointer].wrapping_sub(back), length, access)?;
            }
        }
        Ok(())
    }

    /// Checks the bytes that the system call about to be made sends.
    pub fn check_system_call(&mut self) -> Result<(), End> {
        let general = self.host.cpu.context.general;
        match general[RAX] {
            nr::WRITE | nr::PWRITE | nr::SENDTO => self.check(general[RSI], general[RDX], READS),
            _ => Ok(()),
        }
    }

    /// Tells the host if an access is bad. The run goes on, unless it has left the blocks behind.
    pub fn check(&mut self, address: u64, length: u64, access: u32) -> Result<(), End> {
        let room = self.heap.room_at(address);
        if length <= room {
            return Ok(());
        }
        let (bad, index) = (address + room, self.heap.nearest(address));
        let event = match index.map(|index| self.heap.blocks[index]) {
            Some(block) if block.is_freed && bad < block.end() + UNDERFLOW_REACH => {
                HeapEvent::UseAfterFree
            }
            Some(block) if bad < block.start => HeapEvent::Underflow,
            _ => HeapEvent::Overflow,
        };
        self.tell_misuse(event, (access, length), bad, index);
        let is_near =
            address >= FIRST_BLOCK - PAGE && address.saturating_add(length) < self.heap.top + PAGE;
        if is_near { Ok(()) } else { Err(End(Ending::Finished, 0)) }
    }

    /// What follows a misuse at the same instruction or of the same block is its consequence.
    fn tell_misuse(&mut self, event: HeapEvent, how: (u32, u64), bad: u64, index: Option<usize>) {
        let rip = self.host.cpu.context.rip;
        // A routine's first instruction is the same for all its callers.
        let is_entry = how.0 == 0 || self.is_in_string_routine();
        let place = if is_entry { self.return_address() } else { rip };
        let is_known = |told: &(u64, _)| told.0 == place || index.is_some() && told.1 == index;
        if self.heap.told.iter().any(is_known) || self.heap.told.push((place, index)).is_err() {
            return;
        }
        let block = index.map(|index| self.heap.blocks[index]);
        let checks = &mut self.host.heap;
        (checks.access, checks.length) = how;
        checks.block = index.map_or(0, |index| index as u64 + 1);
        checks.size = block.map_or(0, |block| block.size);
        checks.offset = block.map_or(0, |block| bad.wrapping_sub(block.start) as i64);
        self.host.ask(Request::Heap, [event as u64, 0, 0, 0]);
    }

    /// At a function's entry, where it returns to.
    fn return_address(&mut self) -> u64 {
        self.read(self.stack_pointer()).unwrap_or(0)
    }

    /// Lets translated code use these bytes of a block without asking.
    fn vouch_for(&mut self, address: u64, length: u64) {
        if let Ok(bytes) = self.bytes_mut(shadow(address), length) {
            bytes.fill(u8::MAX);
        }
    }

    fn stop_vouching_for(&mut self, block: Block) {
        let (start, end) = (shadow(block.start), shadow(block.end()));
        let inner = page_up(start).min(end);
        let outer = page_down(end).max(inner);
        self.pages.zero(inner..outer);
        for edge in [start..inner, outer..end] {
            if let Ok(bytes) = self.bytes_mut(edge.start, edge.end - edge.start) {
                bytes.fill(0);
            }
        }
    }
}
