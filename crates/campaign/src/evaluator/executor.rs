//! A worker's executor, with the limits and the bookkeeping of its runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::{Batch, Diversion, Executor, Inspector, Limits, Outcome, Status};

use crate::Result;
use crate::corpus::{RUN_OVERHEAD, SINGLE_RUN_OVERHEAD, Testcase};
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::shared::Shared;

/// Long enough to hide the switch to the program's process, short enough to follow up finds.
const BATCH_EFFORT: Effort = 4 * MILLISECOND;
const MUTATION_EFFORT: Effort = 500;
/// Copying so many bytes of an input takes one unit of effort.
const BYTES_PER_EFFORT: Effort = 4;
/// The share of runs that a limit cuts off is first taken to be this, and then follows about so many.
const FIRST_CUT_OFF_RATE: f64 = 0.01;
const CUT_OFF_WINDOW: f64 = 256.0;

/// Makes runs under the campaign's limits, and counts them and their cost.
pub(crate) struct MeteredExecutor {
    pub limits: RunLimits,
    /// What its runs have cost so far.
    pub effort: Effort,
    shared: Arc<Shared>,
    executor: Box<dyn Executor>,
    /// The limits that the executor has now.
    current_limits: Limits,
    /// The inputs that it has been told to hand over to the debugger executor.
    diversion: Arc<Diversion>,
    cut_off_rate: f64,
}

impl MeteredExecutor {
    /// `executor` must have the generous ones of `limits`.
    pub fn new(shared: Arc<Shared>, executor: Box<dyn Executor>, limits: RunLimits) -> Self {
        let (current_limits, diversion, cut_off_rate) =
            (limits.generous, Arc::default(), FIRST_CUT_OFF_RATE);
        Self { limits, effort: 0, shared, executor, current_limits, diversion, cut_off_rate }
    }

    /// The executor itself, for analyses, whose runs are not counted.
    pub fn unmetered(&mut self) -> &mut dyn Executor {
        &mut *self.executor
    }

    /// `None` on the debugger executor.
    pub fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        self.executor.inspector()
    }

    /// Sets the limits for mutants of `testcase`, and gives its bytes.
    pub fn select(&mut self, testcase: &Testcase) -> Result<Arc<[u8]>> {
        self.set_limits(self.limits.for_mutants(testcase.cost()));
        testcase.entry.bytes()
    }

    pub fn current_limits(&self) -> Limits {
        self.current_limits
    }

    fn set_limits(&mut self, limits: Limits) {
        if std::mem::replace(&mut self.current_limits, limits) != limits {
            self.executor.set_limits(limits);
        }
    }

    /// What one run of a mutant of `testcase` is expected to take.
    pub fn effort_per_run(&self, testcase: &Testcase) -> Effort {
        let cut_off = self.cut_off_rate * self.limits.for_mutants(testcase.cost()).fuel as f64;
        run_effort(testcase.cost(), testcase.length()).saturating_add(cut_off as Effort)
    }

    /// How many mutants of `testcase` make a batch.
    pub fn batch_size(&self, testcase: &Testcase) -> usize {
        self.batch_size_at(self.effort_per_run(testcase))
    }

    pub fn batch_size_at(&self, effort_per_run: Effort) -> usize {
        (BATCH_EFFORT / effort_per_run).min(self.shared.runs_left()).max(1) as usize
    }

    /// Replaces `outcomes` by those of `batch`. After an error, they are those of the runs before it.
    pub fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        outcomes.clear();
        self.count_runs(batch.len(), |executor| executor.run_batch(batch, outcomes))?;
        self.effort += batch_effort(batch, outcomes);
        let cut_off = outcomes.iter().filter(|outcome| outcome.status == Status::Hung).count();
        self.cut_off_rate = (self.cut_off_rate * CUT_OFF_WINDOW + cut_off as f64)
            / (CUT_OFF_WINDOW + outcomes.len() as f64);
        Ok(())
    }

    /// Runs one input and lists its edges. The caller must judge it, as its novelty is used up.
    pub fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        let outcome = self.count_runs(1, |executor| executor.run(input))?;
        self.effort += outcome.cost + SINGLE_RUN_OVERHEAD;
        Ok(outcome)
    }

    /// Like [`Self::run`], under the generous limits.
    pub fn run_generously(&mut self, input: &[u8]) -> Result<Outcome> {
        self.run_within(input, self.limits.generous)
    }

    pub fn run_within(&mut self, input: &[u8], limits: Limits) -> Result<Outcome> {
        let before = self.current_limits;
        self.set_limits(limits);
        let outcome = self.run(input);
        self.set_limits(before);
        outcome
    }

    /// Runs on from the site that was entered with each of `payloads`, and gives the effort spent.
    pub fn run_in_memory(
        &mut self,
        payloads: &Batch,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<Effort> {
        outcomes.clear();
        let started = Instant::now();
        if let Some(inspector) = self.executor.inspector() {
            inspector.run_in_memory(payloads, outcomes)?;
        }
        let effort = batch_effort(payloads, outcomes);
        self.effort += effort;
        self.shared.runs.fetch_add(outcomes.len() as u64, Ordering::Relaxed);
        let mut progress = lock(&self.shared.progress);
        progress.memory_runs += outcomes.len() as u64;
        progress.snapshot_time += started.elapsed();
        Ok(effort)
    }

    /// Hands over the inputs that self-checks have moved to the debugger executor, from now on.
    pub fn follow_diversion(&mut self) {
        let diversion = lock(&self.shared.diversion).clone();
        if !Arc::ptr_eq(&self.diversion, &diversion) {
            self.executor.divert(&diversion);
            self.diversion = diversion;
        }
    }

    /// Whether `input` is one of those.
    pub fn is_diverted(&mut self, input: &[u8]) -> Result<bool> {
        if *self.diversion == Diversion::default() {
            return Ok(false);
        }
        let handed_over = |executor: &dyn Executor| executor.detours().map(|it| it.count);
        let before = handed_over(&*self.executor);
        self.executor.observe(input, &[])?;
        Ok(handed_over(&*self.executor) > before)
    }

    /// Has the executor make `runs` runs, and books them and their time.
    fn count_runs<T>(
        &mut self,
        runs: usize,
        make_runs: impl FnOnce(&mut dyn Executor) -> inscio_engine::Result<T>,
    ) -> Result<T> {
        let (started, before) = (Instant::now(), self.executor.run_counts());
        let result = make_runs(&mut *self.executor)?;
        let (time, after) = (started.elapsed(), self.executor.run_counts());
        let unread = (after.unread - before.unread).min(runs as u64);
        let debugger_time = after.debugger_time - before.debugger_time;
        let has_snapshot = self.executor.inspector().is_some();
        self.spend_runs(runs);

        let mut progress = lock(&self.shared.progress);
        progress.runs += runs as u64 - unread;
        progress.unread_runs += unread;
        progress.debugger_runs += after.on_debugger - before.on_debugger;
        progress.debugger_time += debugger_time;
        if has_snapshot {
            progress.snapshot_time += time.saturating_sub(debugger_time);
        }
        let is_mostly_debugger = progress.debugger_time > progress.snapshot_time;
        progress.executor =
            if is_mostly_debugger || !has_snapshot { "debugger" } else { "snapshot" };
        Ok(result)
    }

    /// Books `runs` runs that a detector has made on a snapshot of its own since `started`.
    pub fn count_detector_runs(&self, runs: usize, started: Instant) {
        self.spend_runs(runs);
        let mut progress = lock(&self.shared.progress);
        progress.runs += runs as u64;
        progress.snapshot_time += started.elapsed();
    }

    fn spend_runs(&self, runs: usize) {
        inscio_effort::spend(runs as Effort * MUTATION_EFFORT);
        self.shared.runs.fetch_add(runs as u64, Ordering::Relaxed);
    }
}

fn run_effort(cost: Effort, length: usize) -> Effort {
    cost + RUN_OVERHEAD + length as Effort / BYTES_PER_EFFORT
}

fn batch_effort(batch: &Batch, outcomes: &[Outcome]) -> Effort {
    batch.iter().zip(outcomes).map(|(input, outcome)| run_effort(outcome.cost, input.len())).sum()
}
