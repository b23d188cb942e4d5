//! Moving the break, which is where the heap of `brk` ends.
//!
//! Most programs move it in every run. To have the hot pages behind it fault would cost system calls
//! for each move, so most runs go without that guard.

use super::Memory;
use super::backings::Content;
use crate::guest::prelude::*;

/// How far a heap may grow.
pub const MAX_HEAP: u64 = 64 << 30;
/// Where the heap of a program that a run starts lies.
pub const LATER_HEAP: u64 = PROGRAM_ARENA.start;

pub struct HeapGuard {
    /// Whether this run has it.
    is_on: bool,
    /// For the first program's heap and for that of later ones: how far it has reached since the
    /// pages behind its break were last closed, and where that break was.
    reach: [(u64, u64); 2],
}

impl Memory {
    fn reach(&mut self) -> &mut (u64, u64) {
        &mut self.heap_guard.reach[usize::from(self.bounds.lowest_break == LATER_HEAP)]
    }

    /// Says whether the run that is about to start must fault behind the break, even in hot pages.
    pub fn guard_heap(&mut self, guards: bool) {
        self.heap_guard.is_on = guards;
        self.guard_break();
    }

    /// Closes the pages behind the running process's break, if this run has the guard.
    pub(super) fn guard_break(&mut self) {
        let (end, is_on) = (page_up(self.usage.program_break), self.heap_guard.is_on);
        let reach = self.reach();
        reach.0 = reach.0.max(end);
        if is_on || reach.1 == 0 {
            let grown = end..core::mem::replace(reach, (end, end)).0;
            let above = self.regions.first_in(grown.clone()).map_or(grown.end, |it| it.start);
            self.pages.close_unused(end..above);
        }
    }

    /// Closes the pages that other processes have behind the running one's mappings, in the same runs.
    pub(super) fn guard_mappings(&mut self) {
        let mut rest = if self.heap_guard.is_on { arena(Arena::Anonymous) } else { 0..0 };
        while let Some(region) = self.regions.next_in(&mut rest) {
            self.guard_behind(region.end);
        }
    }

    /// Whether the run that has just ended could have used memory behind a break with no fault.
    pub fn may_have_hidden_fault(&self) -> bool {
        let HeapGuard { is_on, reach } = self.heap_guard;
        !is_on && reach.iter().any(|(highest, closed_at)| highest > closed_at)
    }

    /// Takes `range`, which is the end of the heap, from it.
    pub fn shrink_heap(&mut self, range: Range<u64>) -> Result<(), Full> {
        let last = self.backings.at(range.end - PAGE).filter(|it| it.content == Content::Zeroes);
        let top = last.map_or(range.end, |it| it.start.max(range.start))..range.end;
        if !self.heap_guard.is_on
            && let Some(part) = self.regions.first_in(top).filter(|it| it.protection == READ_WRITE)
        {
            let reach = self.reach();
            *reach = (reach.0.max(range.end), reach.1.min(part.start));
            self.pages.zero(part.range());
            self.refund(part);
            self.regions.remove(part.range())?;
        }
        self.unmap(range)
    }

    /// Adds `range`, which lies right behind the heap, to it.
    pub fn grow_heap(&mut self, range: Range<u64>) -> Result {
        let reach = self.reach();
        reach.0 = reach.0.max(range.end);
        self.add_zeroes(range, READ_WRITE)
    }
}
