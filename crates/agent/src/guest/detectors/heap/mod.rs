//! The heap checker: blocks with gaps between them, none of which is used twice in a run.
//!
//! The agent stands in for `malloc`, and puts its blocks in an arena of their own. Each byte there
//! has a shadow byte, which translated code looks at before an access. If that does not mark the
//! access as valid, the agent decides by the list of blocks.

mod allocator;

use core::sync::atomic::{AtomicU32, Ordering};

use super::access::Access;
use super::reports::Reporter;
use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};

/// An access in a gap counts against the block above only this close to it.
const UNDERFLOW_REACH: u64 = 24;

/// How far from all blocks an access of a 32-bit program still counts as having missed one.
const MAX_32_BIT_MISS: u64 = 1 << 20;

const MAX_FREED: usize = 4096;

#[derive(Clone, Copy)]
struct Block {
    start: u64,
    size: u64,
    /// Counts the blocks of the run, in all its processes, from 1.
    number: u32,
    is_freed: bool,
    /// Whether it was that before the run.
    was_freed: bool,
}

impl Block {
    fn end(self) -> u64 {
        self.start + self.size
    }
}

/// Blocks start in the arena's middle, so that a wild index of either sign stays within it. No
/// arena can promise that to a 32-bit program, which needs the room.
fn first_block() -> u64 {
    let arena = arena(Arena::CheckedHeap);
    if cpu::is_32_bit() { arena.start + MAX_32_BIT_MISS } else { arena.start.midpoint(arena.end) }
}

static LAST_NUMBER: AtomicU32 = AtomicU32::new(0);

pub fn last_number() -> u32 {
    LAST_NUMBER.load(Ordering::Relaxed)
}

pub fn set_last_number(number: u32) {
    LAST_NUMBER.store(number, Ordering::Relaxed);
}

pub struct Heap {
    /// From `first` on, in order of address, which is that of allocation. Those before it are of a process that
    /// has gone in this run, and is there again in the next.
    blocks: List<Block, { 1 << 20 }>,
    first: usize,
    /// Where the next block may start.
    top: u64,
    /// About how much memory the run's blocks have taken.
    footprint: u64,
    /// `first`, the number of blocks and `top` when a run starts.
    kept: (usize, usize, u64),
    /// Those blocks that the run has freed. If this is full, there may be more.
    freed: List<u32, MAX_FREED>,
}

impl Heap {
    pub fn reserve(memory: &mut Memory) -> Result {
        memory.add_agents_own(arena(Arena::CheckedHeap), PROT_NONE, false)?;
        // Looking up a wild address then adds no page to the hot set.
        memory.add_agents_own(HEAP_SHADOW, PROT_READ, false)
    }

    pub fn reset(&mut self) {
        self.blocks.truncate(self.kept.1);
        (self.first, self.top, self.footprint) = (self.blocks.len(), first_block(), 0);
    }

    pub fn become_copy_of(&mut self, parent: &Self) {
        self.reset();
        if parent.blocks[parent.first..].iter().any(|&block| self.blocks.push(block).is_err()) {
            Host.ask_for_new_process();
        }
        (self.top, self.footprint) = (parent.top, parent.footprint);
    }

    /// Has runs start with the blocks that it has now, or else with none.
    pub fn keep(&mut self, is_now: bool) {
        if !is_now {
            self.kept.1 = 0;
            self.freed.clear();
            self.reset();
        }
        self.blocks.iter_mut().for_each(|block| block.was_freed = block.is_freed);
        self.kept = (self.first, self.blocks.len(), self.top);
        self.go_back();
    }

    pub fn go_back(&mut self) {
        self.blocks.truncate(self.kept.1);
        if self.freed.len() == MAX_FREED {
            self.blocks.iter_mut().for_each(|block| block.is_freed = block.was_freed);
        }
        for &index in self.freed.iter() {
            self.blocks[index as usize].is_freed = self.blocks[index as usize].was_freed;
        }
        self.freed.clear();
        (self.first, self.top, self.footprint) = (self.kept.0, self.kept.2, 0);
    }

    /// The last block that starts at or below `address`.
    fn below(&self, address: u64) -> Option<usize> {
        let count = self.blocks[self.first..].partition_point(|block| block.start <= address);
        Some(self.first + count.checked_sub(1)?)
    }

    /// The block that a bad access at `address` has missed.
    fn nearest(&self, address: u64) -> Option<usize> {
        let below = self.below(address);
        let above = below.map_or(self.first, |below| below + 1);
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
    pub fn room_at(&self, address: u64) -> u64 {
        if !arena(Arena::CheckedHeap).contains(&address) {
            return u64::MAX;
        }
        let block = self.below(address).map(|index| self.blocks[index]);
        block.filter(|block| !block.is_freed).map_or(0, |b| b.end().saturating_sub(address))
    }

    /// Decides an access that the shadow does not mark as valid.
    pub fn check_instruction(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        detail: u32,
    ) -> Result<(), End> {
        let (access @ Access { address, length, way }, selector) =
            (Access::of_exit(detail), Host.checks.selector);
        if detail & BY_BIT != 0 {
            let address = address.wrapping_add_signed(selector as i64 >> 3);
            return self.check(process, reporter, Access { address, length: 1, way });
        }
        let room = self.room_at(address);
        if length <= room {
            mark_valid(&mut process.memory, address, room.min(page_up(address + length) - address));
            return Ok(());
        }
        if reporter.excuses(process, detail) {
            Ok(())
        } else if detail & (BY_LANES | BY_FIRST_LANES) != 0 {
            enabled_lanes(access, selector, detail)
                .try_for_each(|lanes| self.check(process, reporter, lanes))
        } else if way == READS && self.is_partial_load(address, length) {
            Ok(())
        } else {
            self.check(process, reporter, access)
        }
    }

    /// Tells the host if an access is bad. The run goes on, unless it has left the blocks behind.
    pub fn check(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        access: Access,
    ) -> Result<(), End> {
        let Access { address, length, .. } = access;
        let room = self.room_at(address);
        if length <= room {
            return Ok(());
        }
        // Any wild 32-bit address may lie in the arena. Only one near the blocks tells of them.
        let reach = first_block() - MAX_32_BIT_MISS..self.top + MAX_32_BIT_MISS;
        if cpu::is_32_bit() && !reach.contains(&address) {
            return Err(End::FINISHED);
        }
        let (bad, index) = (address + room, self.nearest(address));
        let event = match index.map(|index| self.blocks[index]) {
            Some(block) if block.is_freed && bad < block.end() + UNDERFLOW_REACH => {
                CheckEvent::UseAfterFree
            }
            Some(block) if bad < block.start => CheckEvent::Underflow,
            _ => CheckEvent::Overflow,
        };
        self.report(process, reporter, event, Access { address: bad, ..access }, index);
        let is_near =
            address >= first_block() - PAGE && address.saturating_add(length) < self.top + PAGE;
        if is_near { Ok(()) } else { Err(End::FINISHED) }
    }

    /// Reports `bad`, which starts at the first bad byte, and has missed the block at `index`.
    fn report(
        &self,
        process: &mut Process,
        reporter: &mut Reporter,
        what: CheckEvent,
        bad: Access,
        index: Option<usize>,
    ) {
        let block = index.map(|index| self.blocks[index]);
        let report = Report {
            event: what as u32,
            object: block.map_or(0, |block| block.number.into()),
            size: block.map_or(0, |block| block.size),
            offset: block.map_or(0, |block| bad.address.wrapping_sub(block.start) as i64),
            ..Report::default()
        };
        if Host.checks.enabled & Detector::Heap.bit() != 0 {
            reporter.send(process, bad, block.map(|block| block.start), report);
        }
    }
}

/// Each stretch of the lanes of `whole` that `mask` enables.
fn enabled_lanes(whole: Access, mask: u64, detail: u32) -> impl Iterator<Item = Access> {
    let lowest = |count: u32| !u64::MAX.unbounded_shl(count);
    let size = (detail >> LANE_SHIFT).max(1);
    let mut mask = mask & lowest(whole.length as u32 / size);
    if detail & BY_FIRST_LANES != 0 {
        mask = lowest(mask.count_ones());
    }
    core::iter::from_fn(move || {
        let first = (mask != 0).then(|| mask.trailing_zeros())?;
        let count = (mask >> first).trailing_ones();
        mask &= !lowest(first + count);
        let address = whole.address + u64::from(first * size);
        Some(Access { address, length: (count * size).into(), ..whole })
    })
}

fn shadow(address: u64) -> u64 {
    address - arena(Arena::CheckedHeap).start + HEAP_SHADOW.start
}

/// Lets translated code use these bytes of a block without asking.
fn mark_valid(memory: &mut Memory, address: u64, length: u64) {
    if let Ok(bytes) = memory.bytes_mut(shadow(address), length) {
        bytes.fill(u8::MAX);
    }
}

fn unmark(memory: &mut Memory, block: Block) {
    super::clear(memory, shadow(block.start)..shadow(block.end()));
}
