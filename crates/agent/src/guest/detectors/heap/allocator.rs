//! Standing in for `malloc` and its family.
//!
//! What cannot be served here is left to the C library, whose blocks go unchecked: those from
//! before the snapshot, those too large for the memory limit, and all once the budget is spent.

use super::{Block, Heap, last_number, mark_valid, set_last_number, unmark};
use crate::guest::cpu::{self, Fuel};
use crate::guest::detectors::access::Access;
use crate::guest::detectors::reports::Reporter;
use crate::guest::detectors::unset;
use crate::guest::prelude::*;
use crate::guest::process::{Memory, Process};

const ALIGNMENT: u64 = 16;
/// That of jemalloc's and tcmalloc's smallest blocks.
const MIN_ALIGNMENT: u64 = 8;
/// The memory that one run's blocks may take. No block is used twice, so it only grows.
const BUDGET: u64 = 64 << 20;
/// A larger block counts as this much: most are never filled.
const LARGE: u64 = 1 << 20;
/// The C library maps a block of this size afresh, so a program finds zeroes in it.
const MIN_MAPPED: u64 = 128 << 10;
/// Large blocks tend to be overrun by whole rows or records, so their gap grows by up to this.
const MAX_EXTRA_GAP: u64 = 1024;

impl Heap {
    /// The routine's result, or `None` if the C library is to do the work.
    pub fn stand_in(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        fuel: &mut Fuel,
        routine: Routine,
        [first, second, third]: [u64; 3],
    ) -> Result<Option<u64>, End> {
        Ok(match routine {
            Routine::Malloc => self.allocate(process, first, ALIGNMENT),
            Routine::Calloc if self.footprint > BUDGET => None,
            Routine::Calloc => self.add_block(process, first.saturating_mul(second), ALIGNMENT),
            Routine::Memalign => self.allocate(process, second, first),
            Routine::PosixMemalign if second < cpu::word_size() => None,
            Routine::PosixMemalign => self
                .allocate(process, third, second)
                .and_then(|block| process.memory.write_word(first, block).ok().map(|()| 0)),
            Routine::Realloc if first == 0 => self.allocate(process, second, ALIGNMENT),
            Routine::Realloc | Routine::Free if is_c_librarys(&process.memory, first) => None,
            Routine::Realloc if second > 0 => {
                Some(self.reallocate(process, reporter, fuel, first, second)?)
            }
            Routine::Realloc | Routine::Free => {
                self.try_to_free(process, reporter, first);
                Some(0)
            }
            _ => arena(Arena::CheckedHeap).contains(&first).then(|| self.room_at(first)),
        })
    }

    /// The same for a routine of Windows' heaps, which takes a heap and flags first. All heaps share
    /// the one arena, whose blocks start as zeroes.
    pub fn stand_in_for_windows(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        fuel: &mut Fuel,
        routine: Routine,
    ) -> Result<Option<u64>, End> {
        /// `HEAP_NO_SERIALIZE`, `HEAP_GENERATE_EXCEPTIONS` and `HEAP_ZERO_MEMORY`. The others are for
        /// blocks that carry more than their bytes, as those of `LocalAlloc` do.
        const PLAIN_FLAGS: u32 = 0x1 | 0x4 | 0x8;
        const IN_PLACE_ONLY: u32 = 0x10;
        let [_, flags, third, size] = process.memory.arguments();
        let (flags, is_ours) = (flags as u32, arena(Arena::CheckedHeap).contains(&third));
        Ok(match routine {
            Routine::HeapAllocate if flags & !PLAIN_FLAGS != 0 => None,
            Routine::HeapAllocate => self.allocate(process, third, ALIGNMENT),
            Routine::HeapSize => is_ours.then(|| self.room_at(third)),
            Routine::HeapValidate => is_ours.then(|| {
                let block = self.below(third).map(|index| self.blocks[index]);
                block.is_some_and(|it| it.start == third && !it.is_freed).into()
            }),
            _ if is_c_librarys(&process.memory, third) => None,
            Routine::HeapFree => Some(self.try_to_free(process, reporter, third).into()),
            _ if flags & IN_PLACE_ONLY != 0 => {
                Some(self.shrink(process, reporter, third, size).unwrap_or(0))
            }
            _ => Some(self.reallocate(process, reporter, fuel, third, size)?),
        })
    }

    fn allocate(&mut self, process: &mut Process, size: u64, alignment: u64) -> Option<u64> {
        if self.footprint > BUDGET {
            return None;
        }
        self.add_unset_block(process, size, alignment)
    }

    fn add_unset_block(&mut self, process: &mut Process, size: u64, alignment: u64) -> Option<u64> {
        let start = self.add_block(process, size, alignment)?;
        // It has zeroes already.
        if unset::filling() != 0 && size < MIN_MAPPED {
            unset::fill(&mut process.memory, start, size);
        }
        Some(start)
    }

    fn add_block(&mut self, process: &mut Process, size: u64, alignment: u64) -> Option<u64> {
        let is_possible = size <= job().memory.min(process.memory.max_mapping)
            && alignment.is_power_of_two()
            && alignment <= LARGE;
        let start = is_possible.then(|| self.top.next_multiple_of(alignment.max(ALIGNMENT)))?;
        let top = start + size + HEAP_GAP + MAX_EXTRA_GAP.min(size / 2);
        if top + PAGE >= arena(Arena::CheckedHeap).end {
            return None;
        }
        let number = last_number() + 1;
        self.blocks.push(Block { start, size, number, is_freed: false, was_freed: false }).ok()?;
        set_last_number(number);
        self.footprint += LARGE.min(top - self.top);
        self.top = top;
        mark_valid(&mut process.memory, start, size.min(PAGE));
        self.report_if_watched(self.blocks.len() - 1, CheckEvent::Allocated);
        Some(start)
    }

    /// The block that starts at `pointer`, if it may be freed.
    fn block_to_free(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        pointer: u64,
    ) -> Option<usize> {
        let index = self.nearest(pointer).filter(|_| arena(Arena::CheckedHeap).contains(&pointer));
        let event = match index.map(|index| self.blocks[index]) {
            Some(block) if block.start == pointer && !block.is_freed => return index,
            Some(block) if block.start == pointer => CheckEvent::DoubleFree,
            _ => CheckEvent::InvalidFree,
        };
        self.report(
            process,
            reporter,
            event,
            Access { address: pointer, length: 0, way: 0 },
            index,
        );
        None
    }

    fn try_to_free(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        pointer: u64,
    ) -> bool {
        self.block_to_free(process, reporter, pointer)
            .map(|index| self.free(process, index))
            .is_some()
    }

    fn free(&mut self, process: &mut Process, index: usize) {
        self.blocks[index].is_freed = true;
        if index < self.kept.1 {
            let _ = self.freed.push(index as u32);
        }
        unmark(&mut process.memory, self.blocks[index]);
        self.report_if_watched(index, CheckEvent::Freed);
    }

    /// Gives `pointer`, unless its block would have to grow.
    fn shrink(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        pointer: u64,
        size: u64,
    ) -> Option<u64> {
        let index = self
            .block_to_free(process, reporter, pointer)
            .filter(|&it| size <= self.blocks[it].size)?;
        // One from before the run is the same in every run.
        if index >= self.kept.1 {
            unmark(&mut process.memory, self.blocks[index]);
            self.blocks[index].size = size;
        }
        Some(pointer)
    }

    /// Always moves the block, so that a pointer kept across the call shows.
    fn reallocate(
        &mut self,
        process: &mut Process,
        reporter: &mut Reporter,
        fuel: &mut Fuel,
        pointer: u64,
        size: u64,
    ) -> Result<u64, End> {
        let Some(index) = self.block_to_free(process, reporter, pointer) else { return Ok(0) };
        if size > process.memory.max_mapping {
            return Ok(0);
        }
        let has_room = self.footprint <= 2 * BUDGET;
        let block = self.add_unset_block(process, size, ALIGNMENT).filter(|_| has_room);
        let (moved, length) = (block.ok_or(End::OUT_OF_MEMORY)?, size.min(self.blocks[index].size));
        fuel.consume((length / 8) as i64);
        fuel.start_slice()?;
        process.memory.copy_out(pointer, moved, length).map_err(|_| End::OUT_OF_MEMORY)?;
        self.free(process, index);
        Ok(moved)
    }

    fn report_if_watched(&mut self, index: usize, event: CheckEvent) {
        if Host.checks.watched == u64::from(self.blocks[index].number) && unset::filling() == 0 {
            Host.report(Report { event: event as u32, ..Report::default() });
        }
    }
}

/// Whether `pointer` is null, or may be a block that the C library has made.
fn is_c_librarys(memory: &Memory, pointer: u64) -> bool {
    !arena(Arena::CheckedHeap).contains(&pointer)
        && pointer.is_multiple_of(MIN_ALIGNMENT)
        && !memory.bounds.stack().contains(&pointer)
        && memory.regions.at(pointer).is_none_or(|region| !region.has_file)
}
