//! A later snapshot for a program that starts processes before it really uses its input.
//!
//! The first snapshot is where the program first touches the input, as a server does by `accept`, or
//! a compiler's driver by asking whether the file exists. What it does from there until anything
//! depends on the input's bytes or length is the same in every run, and may be most of a run: a
//! fork, or the whole start of another program. One run finds the system call at which that ends, and
//! another stops before it for the snapshot, which holds all the processes.
//!
//! In a pipeline, the first process may read while the next has not even started. So the thread that
//! would make the first use is held back until all others wait, as it could be on Linux.
//!
//! Inputs that start with the same messages are alike until the next one arrives. The same search finds
//! the place for a snapshot that they share. For a file, the host chooses it from a log of the reads.

use super::Agent;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::run::coverage;
use crate::guest::run::input::{self, BatchItem};

/// Counts the system calls of a run. Those that are made again after a wait count once.
pub struct FirstUse {
    search: Search,
    /// How many calls this run has begun.
    calls: u64,
    /// The number of the last one that begins before the first use, from 1; 0 if it is not known.
    last_call: u64,
    /// That of the call before which a thread is held back, or 0.
    held_call: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
enum Search {
    Off,
    /// The run ends once it has used the input.
    ForUse,
    /// It ends once its last message has arrived.
    ForLastMessage,
    /// It ends before `last_call`.
    ForCall,
    /// It goes to its end.
    ForEnd,
}

impl FirstUse {
    /// The running thread is about to make a system call. Says whether it is to be held back.
    #[inline]
    pub fn before_call(&mut self, kernel: &Kernel) -> Result<bool, End> {
        match self.search {
            Search::Off => return Ok(false),
            Search::ForUse if input::take_is_consulted() => return Err(End(Ending::AtSite, 0)),
            Search::ForLastMessage if kernel.has_last_message() => {
                return Err(End(Ending::AtSite, 0));
            }
            _ => self.calls += 1,
        }
        input::log_call(self.calls, kernel.clock.fuel.charged());
        if self.search == Search::ForCall && self.calls == self.last_call {
            Host.cpu.context.rip -= SYSCALL_LENGTH;
            return Err(End(Ending::AtSite, 0));
        }
        Ok(self.calls == self.held_call)
    }
}

impl Agent {
    fn search(&mut self, search: Search) -> End {
        (self.first_use.search, self.first_use.calls) = (search, 0);
        input::take_is_consulted();
        input::clear_log();
        self.kernel.process.memory.guard_heap(true);
        let end = self.run_input(BatchItem::at(0));
        self.first_use.search = Search::Off;
        Host.reads.running.call = 0;
        end
    }

    /// Finds `last_call`, and runs up to it. Fails if that is not worth a snapshot.
    fn run_to_first_use(&mut self, held_call: u64) -> Option<End> {
        self.kernel.restore(self.depth);
        self.first_use.held_call = held_call;
        let is_found =
            self.search(Search::ForUse).0 == Ending::AtSite || input::take_is_consulted();
        if !is_found || !self.is_worth_a_snapshot() {
            return None;
        }
        self.kernel.restore(self.depth);
        self.first_use.last_call = self.first_use.calls;
        Some(self.search(Search::ForCall))
            .filter(|end| end.0 == Ending::AtSite && self.is_worth_a_snapshot())
    }

    /// Detectors may start at the program's entry point, so as to know the blocks and frames of its start-up.
    fn is_worth_a_snapshot(&self) -> bool {
        self.kernel.family.has_started_any
            || self.kernel.detectors.has_any() && self.first_use.calls > 1
    }

    pub(super) fn find_first_use(&mut self) {
        self.kernel.set_credit(0);
        let mut stop = self.run_to_first_use(0);
        if stop.is_some() && self.kernel.next_ready_process().is_some() {
            stop = self
                .run_to_first_use(self.first_use.last_call)
                .or_else(|| self.run_to_first_use(0));
        }
        let credit = stop.map_or(0, |_| self.kernel.clock.fuel.used());
        self.finish_entering(self.depth, stop.unwrap_or(End::FINISHED));
        self.kernel.restore(self.depth);
        self.kernel.set_credit(credit);
    }

    /// A search from a snapshot at which runs take their input. No thread is held back in it.
    fn search_from_base(&mut self, search: Search) -> End {
        let held_call = core::mem::take(&mut self.first_use.held_call);
        let end = self.search(search);
        self.first_use.held_call = held_call;
        end
    }

    pub(super) fn log_reads(&mut self) {
        let end = self.search_from_base(Search::ForEnd);
        self.complete(end, false);
        self.kernel.restore(self.depth);
    }

    pub(super) fn skip_messages(&mut self) {
        self.search_from_base(Search::ForLastMessage);
        // With no call to stop before, the next run goes to its end and fails.
        let last_call = if self.kernel.has_last_message() { self.first_use.calls } else { 0 };
        coverage::clear();
        self.kernel.restore(self.depth);
        self.skip_calls(last_call);
    }

    pub(super) fn skip_calls(&mut self, last_call: u64) {
        let (below, known) = (self.depth, (self.first_use.last_call, self.first_use.held_call));
        (self.first_use.last_call, self.first_use.held_call) = (last_call, 0);
        self.advance();
        self.has_prefix = self.depth > below;
        (self.first_use.last_call, self.first_use.held_call) = known;
    }

    pub(super) fn advance(&mut self) {
        let (below, mut end) = (self.depth, self.search(Search::ForCall));
        if end.0 == Ending::AtSite && self.push_snapshot().is_err() {
            end = End::OUT_OF_MEMORY;
        }
        self.kernel.detectors.keep(end.0 == Ending::AtSite);
        self.finish_entering(below, end);
        self.base = self.depth;
    }
}
