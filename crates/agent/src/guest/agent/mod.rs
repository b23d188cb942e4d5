//! Carrying out the host's jobs.
//!
//! A job is a command and a batch of inputs. The agent runs each from the newest snapshot, writes
//! its result and restores the snapshot. It gives the turn back only when a run needs the host or
//! the batch is done.

mod emulate;
mod exits;
mod first_use;
mod payload;
mod site;

use core::mem::MaybeUninit;

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::run::coverage::{self, Baseline};
use crate::guest::run::input::BatchItem;
use emulate::CpuidCache;
use first_use::FirstUse;
use site::{Arrival, Site};

/// One run in this many of a batch has the guard behind the heap. See `Memory::guard_heap`.
const RUNS_PER_HEAP_GUARD: u64 = 128;

/// All of the agent's state. Every field is valid when zeroed.
struct Agent {
    kernel: Kernel,
    /// The newest snapshot's place in the stack.
    depth: usize,
    /// That of the snapshot at which runs take their input. Those above it are at sites.
    base: usize,
    /// Whether that snapshot is behind messages or reads, whose coverage every run then has.
    has_prefix: bool,
    first_use: FirstUse,
    /// The coverage at each snapshot.
    baselines: [Baseline; MAX_SNAPSHOTS],
    site: Site,
    cpuid: CpuidCache,
    /// How many runs of batches there have been.
    runs: u64,
    /// See `RunResult::skipped_fuel`.
    skipped_fuel: u64,
}

/// Where `_start` goes once it is on the agent's own stack.
pub extern "C" fn main() -> ! {
    static mut AGENT: MaybeUninit<Agent> = MaybeUninit::zeroed();
    // SAFETY: this runs once, so the reference is the only one, and zeroes are a valid `Agent`.
    let agent = unsafe { &mut *(&raw mut AGENT).cast::<Agent>() };
    Host.exit_routine = cpu::exit_routine as *const () as u64;
    cpu::detect_features();
    Host.adopt_arenas();
    agent.kernel.take_over();
    loop {
        Host.wait_for_job();
        match Command::from_code(job().command) {
            Some(Command::Run) => agent.run_batch(Agent::run_input),
            Some(Command::RunInMemory) => agent.run_batch(Agent::run_payload),
            Some(Command::RunThroughSite) => agent.run_through_site(),
            Some(Command::Enter) => agent.enter_site(),
            Some(Command::FindFirstUse) => agent.find_first_use(),
            Some(Command::Advance) => agent.advance(),
            Some(Command::SkipMessages) => agent.skip_messages(),
            Some(Command::SkipCalls) => agent.skip_calls(job().last_call),
            Some(Command::LogReads) => agent.log_reads(),
            Some(Command::Leave) | None => agent.pop_snapshot(),
        }
    }
}

impl Agent {
    fn run_batch(&mut self, run: fn(&mut Self, BatchItem) -> End) {
        let Job { first, end, keep_probes, .. } = job();
        let always_guards = keep_probes != 0 || end - first == 1;
        let mut effort = 0_u64;
        for index in first as usize..MAX_BATCH.min(end as usize) {
            self.runs += 1;
            let guards = always_guards || self.runs.is_multiple_of(RUNS_PER_HEAP_GUARD);
            self.kernel.process.memory.guard_heap(guards);
            if self.kernel.detectors.has(Detector::Unset)
                && job().tracing == 0
                && Host.checks.filled[0] != 0
            {
                self.kernel.detectors.unset.begin_filled_run();
                let end = run(self, BatchItem::at(index));
                self.kernel.detectors.unset.end_filled_run(end);
                self.kernel.restore(self.depth);
            }
            let mut end = run(self, BatchItem::at(index));
            self.kernel.detectors.unset.end_run(end);
            let mut keep = self.is_notable(end);
            // An input that may be kept runs again with the guard. The detectors have their own.
            if keep
                && self.kernel.process.memory.may_have_hidden_fault()
                && !self.kernel.detectors.has_any()
                && end.0 != Ending::Crashed
            {
                coverage::clear();
                self.kernel.restore(self.depth);
                self.kernel.process.memory.guard_heap(true);
                end = run(self, BatchItem::at(index));
                keep = self.is_notable(end);
            }
            let result = self.complete(end, keep);
            effort = effort.saturating_add(result.fuel).saturating_add(result.upkeep);
            self.kernel.restore(self.depth);
            let is_clean = matches!(end.0, Ending::Exited | Ending::Finished);
            if result.probes_kept != 0 || !is_clean || effort >= MAX_JOB_EFFORT {
                break;
            }
        }
    }

    /// Whether the host must see the probes of the run that has just come to this `end`.
    fn is_notable(&self, end: End) -> bool {
        job().keep_probes != 0 || end.0 == Ending::Crashed || coverage::has_news()
    }

    /// Gives the host the result of the run that has just ended, and may `keep` its probes for it.
    fn complete(&mut self, End(ending, detail): End, keep: bool) -> RunResult {
        let Kernel { input, clock, process, .. } = &self.kernel;
        let result = RunResult {
            ending: ending as u32,
            detail,
            blocks: coverage::blocks_hit(),
            probes_kept: keep.into(),
            got_input: (input.is_taken || input.length() == 0).into(),
            fuel: clock.fuel.charged(),
            skipped_fuel: self.skipped_fuel,
            upkeep: process.memory.pages.upkeep(),
        };
        if !keep {
            coverage::clear();
        }
        Host.complete(result);
        result
    }

    /// Runs from the newest snapshot. One at a site has its input already.
    fn run_input(&mut self, input: BatchItem) -> End {
        if self.depth > self.base || self.has_prefix {
            self.baselines[self.depth].restore();
        }
        if self.depth > self.base {
            self.kernel.begin_run();
        } else if self.kernel.begin_run_with(input).is_err() {
            return End::OUT_OF_MEMORY;
        }
        self.run()
    }

    /// Runs from the newest snapshot, which is at the site, with a payload.
    fn run_payload(&mut self, payload: BatchItem) -> End {
        self.baselines[self.depth].restore();
        self.kernel.begin_run();
        let put = self.site.put_payload(&mut self.kernel, self.depth - 1, payload);
        let end = if put.is_ok() { self.run() } else { End::OUT_OF_MEMORY };
        self.site.disarm();
        end
    }

    /// Runs the batch's first input with the site's hook armed for `arrival`.
    fn run_to_site(&mut self, arrival: Arrival) -> End {
        self.site.arm(self.depth, arrival);
        self.kernel.process.memory.guard_heap(true);
        let end = self.run_input(BatchItem::at(0));
        self.site.disarm();
        end
    }

    fn run_through_site(&mut self) {
        let end = self.run_to_site(Arrival::Put(BatchItem::at(1)));
        self.complete(end, self.is_notable(end));
        self.kernel.restore(self.depth);
    }

    /// Runs to the site and takes a snapshot there. The result says whether that was done.
    fn enter_site(&mut self) {
        let (below, mut end) = (self.depth, self.run_to_site(Arrival::Stop));
        if end.0 == Ending::AtSite {
            let described = self.site.describe(&mut self.kernel.process.memory);
            end =
                described.and_then(|()| self.push_snapshot()).map_or(End::OUT_OF_MEMORY, |()| end);
        }
        self.finish_entering(below, end);
    }

    /// Gives the host the `end` of a run from the snapshot at the depth `below`, and keeps the
    /// snapshot that it has taken unless it has failed.
    fn finish_entering(&mut self, below: usize, end: End) {
        self.complete(end, true);
        coverage::clear();
        match end.0 {
            Ending::AtSite => {}
            _ if self.depth > below => self.pop_snapshot(),
            _ => self.kernel.restore(self.depth),
        }
    }

    /// If it fails once the stack has grown, the caller drops the new snapshot.
    fn push_snapshot(&mut self) -> Result {
        self.kernel.clock.fuel.start_slice()?;
        self.baselines.get_mut(self.depth + 1).ok_or(Full)?.save();
        self.depth += 1;
        Ok(self.kernel.push_snapshot(self.depth)?)
    }

    fn pop_snapshot(&mut self) {
        if self.depth > 0 {
            self.kernel.pop_snapshot(self.depth);
            self.kernel.detectors.keep(false);
            self.depth -= 1;
            self.has_prefix &= self.depth >= self.base;
            self.base = self.base.min(self.depth);
        }
    }
}
