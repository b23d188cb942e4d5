//! A worker's executor, with the limits and the bookkeeping of its runs.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_address::Location;
use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::{
    Batch, Diversion, Executor, Inspector, LateStart, Limits, Novelty, Outcome, Shortcuts,
    Shortener, Status,
};

use super::layer::{Encoded, Layer, Place};
use super::layered::Layered;
use crate::Result;
use crate::corpus::{RUN_OVERHEAD, SINGLE_RUN_OVERHEAD, Testcase};
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::shared::Shared;

/// Long enough to hide the switch to the program's process, short enough to follow up finds.
pub(super) const BATCH_EFFORT: Effort = 4 * MILLISECOND;
/// A batch for a layer's place takes this many times as long as getting there, within a bound.
const ENTRIES_PER_BATCH: Effort = 4;
const MAX_BATCH_EFFORT: Effort = 400 * MILLISECOND;
const MAX_BATCH_BYTES: usize = 32 << 20;
/// What the snapshot at a layer's place and the search for copies take, and what encoding a layer's bytes does.
const ENTRY_OVERHEAD: Effort = MILLISECOND;
const ENCODED_RUN_OVERHEAD: Effort = 40_000;
/// Where a real run takes more fuel to get to the place, a new count of a known edge is not worth one.
const MAX_FUEL_FOR_COUNTS: Effort = 10 * MILLISECOND;
/// Repairing a layer's checksums takes as long as so many runs.
const REPAIR_RUNS: Effort = 3;
const MIN_UNSCREENED: usize = 3;
/// How many runs in memory come before the first look at the time.
const FIRST_SCREENED: usize = 8;
/// What ending early saves differs from run to run, by one part in so many.
const END_SAVING_ERROR: Effort = 200;
const MUTATION_EFFORT: Effort = 500;
/// Copying so many bytes of an input takes one unit of effort.
const BYTES_PER_EFFORT: Effort = 4;
/// The share of runs that a limit cuts off is first taken to be this, and then follows about so many.
const FIRST_CUT_OFF_RATE: f64 = 0.01;
const CUT_OFF_WINDOW: f64 = 256.0;

/// The shortcuts that all runs of a campaign take.
#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub shortcuts: Shortcuts,
    /// Where runs can end. Unless `shortcuts` have that too, it saves so little that only those of buffers do.
    pub end: Option<EarlyEnd>,
    /// The fuel that it takes to get to the first such place that was found.
    pub place_fuel: Option<Effort>,
}

#[derive(Clone)]
pub(crate) struct EarlyEnd {
    pub function: Location,
    /// The fuel that it usually saves a run.
    pub saving: Effort,
}

impl Plan {
    fn start_saving(&self) -> Effort {
        self.shortcuts.start.as_ref().map_or(0, LateStart::fuel)
    }

    fn end_saving(&self) -> Effort {
        self.end.as_ref().filter(|_| self.shortcuts.end.is_some()).map_or(0, |end| end.saving)
    }
}

/// Makes runs under the campaign's limits, and counts them and their cost.
pub(crate) struct MeteredExecutor {
    pub limits: RunLimits,
    /// What its runs have cost so far.
    pub effort: Effort,
    shared: Arc<Shared>,
    executor: Layered,
    /// The limits that the executor has now.
    current_limits: Limits,
    /// The inputs that it has been told to hand over to the debugger executor.
    diversion: Arc<Diversion>,
    cut_off_rate: f64,
    /// The plan that this turn follows.
    plan: Arc<Plan>,
    /// Whether the shortcuts that the executor has now postpone ends.
    postpones_ends: bool,
}

impl MeteredExecutor {
    /// `executor` must have the generous ones of `limits`.
    pub fn new(shared: Arc<Shared>, executor: Box<dyn Executor>, limits: RunLimits) -> Self {
        let executor = Layered::new(executor, shared.max_input());
        let (current_limits, diversion, cut_off_rate) =
            (limits.generous, Arc::default(), FIRST_CUT_OFF_RATE);
        Self {
            limits,
            effort: 0,
            shared,
            executor,
            current_limits,
            diversion,
            cut_off_rate,
            plan: Arc::default(),
            postpones_ends: false,
        }
    }

    /// The executor itself, for analyses, whose runs are not counted.
    pub fn unmetered(&mut self) -> &mut dyn Executor {
        &mut self.executor
    }

    /// The same for real inputs, whatever layer is selected.
    pub fn real(&mut self) -> &mut dyn Executor {
        &mut *self.executor.real
    }

    /// Has later inputs be bytes of a layer that are made from this parent, or with `None` real ones.
    pub fn select_layer(&mut self, selected: Option<(Arc<Layer>, Encoded)>) {
        self.executor.select(selected);
    }

    pub fn layer(&self) -> Option<Arc<Layer>> {
        self.executor.selected().map(|(layer, _)| layer.clone())
    }

    /// How long an input of the selected layer may be.
    pub fn max_length(&self) -> usize {
        let is_encoded = self.executor.selected().is_some_and(|(layer, _)| layer.depth() > 0);
        if is_encoded { Layer::MAX_LENGTH } else { self.shared.max_input() }
    }

    /// The real input for `bytes`; `None` if they are one.
    pub fn encode(&mut self, bytes: &[u8]) -> Result<Option<Encoded>> {
        Ok(self.executor.encode(bytes)?)
    }

    /// The real input for `bytes`.
    pub fn real_input<'a>(&mut self, bytes: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(self.encode(bytes)?.map_or(bytes.into(), |it| it.input.to_vec().into()))
    }

    /// If a layer with a place is selected, screens `batch` there, and gives what is worth a real run.
    ///
    /// Such a batch is as large as runs in memory allow. So of its inputs with another length than their parent, which cannot
    /// be screened, only as many are kept as real runs of this much `effort` allow. The input's own copy gets none, as the
    /// other stages make enough. Screening stops once the turn is overdue by that `effort`.
    pub fn screen(&mut self, batch: &Batch, effort: Effort) -> Result<Option<Batch>> {
        let Some((layer, parent)) = self.executor.selected().cloned() else { return Ok(None) };
        let Some(place) = &layer.place else { return Ok(None) };
        let (variants, others): (Vec<_>, Vec<_>) =
            batch.iter().partition(|it| it.len() == parent.bytes.len());
        let needed = if place.fuel > MAX_FUEL_FOR_COUNTS { Novelty::Code } else { Novelty::Count };
        let affordable = (effort / real_run_overhead(&layer)).max(1) as usize;
        let (mut worth, mut rest, mut size) = (Vec::new(), &variants[..], FIRST_SCREENED);
        // Runs from a place may take far longer than was reckoned, so they go in growing parts while there is time.
        while !rest.is_empty() {
            let (part, later) =
                rest.split_at(if rest.len() < 2 * size { rest.len() } else { size });
            let screened = self.count_memory_runs(part, |executor| {
                executor.screen(part, needed).map(|it| (it.is_some(), it))
            })?;
            let Some(screened) = screened else { break };
            worth.extend(screened);
            let is_late = inscio_effort::overdue_by() > effort;
            (rest, size) = (if is_late { &[] } else { later }, 2 * size);
        }
        let unscreened =
            others.into_iter().filter(|_| layer.depth() > 0).chain(rest.iter().copied());
        Ok(Some(unscreened.take(affordable.max(MIN_UNSCREENED)).chain(worth).collect()))
    }

    /// `None` on the debugger executor.
    pub fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        self.executor.inspector()
    }

    /// `None` on the debugger executor.
    pub fn shortener(&mut self) -> Option<&mut dyn Shortener> {
        self.executor.real.inspector()?.shortener()
    }

    /// Has this turn's runs take the campaign's shortcuts, and gives their late start.
    pub fn follow_plan(&mut self, is_for_buffers: bool) -> Option<LateStart> {
        // The debugger executor takes none.
        self.shortener()?;
        let mut plan = lock(&self.shared.plan).clone();
        if let Some(end) = plan.end.clone().filter(|_| is_for_buffers) {
            Arc::make_mut(&mut plan).shortcuts.end = Some(end.function);
        }
        self.take_shortcuts(&plan.shortcuts);
        self.plan = plan;
        self.plan.shortcuts.start.clone()
    }

    /// Has the rest of them take none. If that is a change, it gives the effort of taking the late snapshot again.
    pub fn drop_plan(&mut self) -> Option<Effort> {
        let plan = std::mem::take(&mut self.plan);
        self.take_shortcuts(&Shortcuts::default());
        (plan.start_saving() + plan.end_saving() > 0).then(|| plan.start_saving())
    }

    /// The fuel that this turn's plan saves a run.
    pub fn savings(&self) -> Effort {
        self.plan.start_saving() + self.plan.end_saving()
    }

    /// The shortcuts of this turn's plan.
    pub fn planned_shortcuts(&self) -> Shortcuts {
        self.plan.shortcuts.clone()
    }

    /// Has the rest of this turn's runs take `shortcuts`.
    pub fn take_shortcuts(&mut self, shortcuts: &Shortcuts) {
        self.postpones_ends = shortcuts.postponed_fuel.is_some();
        self.shortener().into_iter().for_each(|it| it.set_shortcuts(shortcuts));
    }

    /// What is left of the cost of `testcase`'s run with the plan's shortcuts.
    pub fn shortened_cost(&self, testcase: &Testcase) -> Effort {
        // A run that costs less than a saving has not come that way.
        let save = |cost: Effort, saving: Effort| {
            if cost >= saving / 2 { cost.saturating_sub(saving) } else { cost }
        };
        let start_saving = place_of(testcase).map_or(self.plan.start_saving(), |place| place.fuel);
        let end_saving = self.plan.end_saving();
        save(save(testcase.cost(), start_saving), end_saving).max(end_saving / END_SAVING_ERROR)
    }

    /// Sets the limits and the layer for mutants of `testcase`, and gives its bytes.
    pub fn select(&mut self, testcase: &Testcase) -> Result<Arc<[u8]>> {
        self.set_limits(self.limits_for(testcase));
        let bytes = testcase.bytes()?;
        let parent = |layer: &Arc<Layer>| -> Result<_> {
            Ok((layer.clone(), Encoded { bytes: bytes.clone(), input: testcase.input()? }))
        };
        self.select_layer(testcase.layer().map(parent).transpose()?);
        Ok(bytes)
    }

    /// A long start or end that is skipped gives a mutant no more room for a loop.
    fn limits_for(&self, testcase: &Testcase) -> Limits {
        self.limits.for_shortened_mutants(testcase.cost(), self.shortened_cost(testcase))
    }

    pub fn use_generous_limits(&mut self) {
        self.set_limits(self.limits.generous);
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
        let cost = self.shortened_cost(testcase);
        let cut_off = self.cut_off_rate
            * self.limits_for(testcase).fuel.saturating_sub(testcase.cost().saturating_sub(cost))
                as f64;
        (cost + overhead(testcase.length())).saturating_add(cut_off as Effort)
    }

    /// Whether even a run that looks new may end early.
    pub fn postpones_ends(&self) -> bool {
        self.postpones_ends
    }

    /// The effort of a real run of a mutant, which a buffer's is not if it is screened.
    pub fn effort_per_real_run(&self, testcase: &Testcase) -> Effort {
        // What is left after screening mostly looks new, and so is run to its end.
        let goes_on = place_of(testcase).is_some() && !self.postpones_ends();
        self.effort_per_run(testcase)
            + testcase.layer().map_or(0, |layer| real_run_overhead(layer))
            + if goes_on { self.plan.end_saving() } else { 0 }
    }

    /// How many mutants of `testcase` make a batch.
    pub fn batch_size(&self, testcase: &Testcase) -> usize {
        let unscreened =
            MIN_UNSCREENED as Effort * testcase.layer().map_or(0, |layer| real_run_overhead(layer));
        let entry = place_of(testcase).map_or(0, |place| place.fuel + ENTRY_OVERHEAD + unscreened);
        let batches =
            (ENTRIES_PER_BATCH * entry).min(MAX_BATCH_EFFORT).div_ceil(BATCH_EFFORT).max(1);
        let encoding =
            if testcase.layer().is_some() && entry == 0 { ENCODED_RUN_OVERHEAD } else { 0 };
        let size = self.batch_size_at((self.effort_per_run(testcase) + encoding).div_ceil(batches));
        let encoded =
            testcase.layer().filter(|_| entry == 0).map_or(0, |layer| layer.outer_length());
        size.min(MAX_BATCH_BYTES / testcase.length().max(encoded).max(1)).max(1)
    }

    pub fn batch_size_at(&self, effort_per_run: Effort) -> usize {
        (BATCH_EFFORT / effort_per_run).min(self.shared.runs_left()).max(1) as usize
    }

    /// Replaces `outcomes` by those of `batch`. After an error, they are those of the runs before it.
    pub fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        outcomes.clear();
        let ((), work) =
            self.count_runs(batch.len(), |executor| executor.run_batch(batch, outcomes))?;
        self.effort +=
            work.unwrap_or_else(|| outcomes.iter().map(|it| it.cost).sum()) + overheads(batch);
        let cut_off = outcomes.iter().filter(|outcome| outcome.status == Status::Hung).count();
        self.cut_off_rate = (self.cut_off_rate * CUT_OFF_WINDOW + cut_off as f64)
            / (CUT_OFF_WINDOW + outcomes.len() as f64);
        Ok(())
    }

    /// Runs one input and lists its edges. The caller must judge it, as its novelty is used up.
    pub fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        let (outcome, work) = self.count_runs(1, |executor| executor.run(input))?;
        self.effort += work.unwrap_or(outcome.cost) + SINGLE_RUN_OVERHEAD;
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
        let before = self.effort;
        self.count_memory_runs(&Vec::from_iter(payloads.iter()), |executor| {
            match executor.inspector() {
                Some(inspector) => inspector.run_in_memory(payloads, outcomes).map(|()| (true, ())),
                None => Ok((false, ())),
            }
        })?;
        Ok(self.effort - before)
    }

    /// Has the executor run `payloads` in memory, and books them if it says that it has.
    fn count_memory_runs<T>(
        &mut self,
        payloads: &[&[u8]],
        make_runs: impl FnOnce(&mut Layered) -> inscio_engine::Result<(bool, T)>,
    ) -> Result<T> {
        let (started, fuel) = (Instant::now(), self.executor.run_counts().fuel);
        let (has_run, result) = make_runs(&mut self.executor)?;
        let payloads = if has_run { payloads } else { &[] };
        self.effort += self.executor.run_counts().fuel.wrapping_sub(fuel)
            + payloads.iter().map(|it| overhead(it.len())).sum::<Effort>();
        self.shared.runs.fetch_add(payloads.len() as u64, Ordering::Relaxed);
        let mut progress = lock(&self.shared.progress);
        progress.memory_runs += payloads.len() as u64;
        progress.snapshot_time += started.elapsed();
        Ok(result)
    }

    /// Hands over the inputs that self-checks have moved to the debugger executor, from now on.
    pub fn follow_diversion(&mut self) {
        let diversion = lock(&self.shared.diversion).clone();
        if !Arc::ptr_eq(&self.diversion, &diversion) {
            self.executor.divert(&diversion);
            self.diversion = diversion;
        }
    }

    /// Whether the real `input` is one of those.
    pub fn is_diverted(&mut self, input: &[u8]) -> Result<bool> {
        if *self.diversion == Diversion::default() {
            return Ok(false);
        }
        let handed_over = |executor: &dyn Executor| executor.detours().map(|it| it.count);
        let before = handed_over(&self.executor);
        self.real().observe(input, &[])?;
        Ok(handed_over(&self.executor) > before)
    }

    /// Has the executor make `runs` runs, and books them and their time. With a snapshot it also gives their
    /// effort, which is not their cost if they take shortcuts.
    fn count_runs<T>(
        &mut self,
        runs: usize,
        make_runs: impl FnOnce(&mut dyn Executor) -> inscio_engine::Result<T>,
    ) -> Result<(T, Option<Effort>)> {
        let (started, before) = (Instant::now(), self.executor.run_counts());
        let result = make_runs(&mut self.executor)?;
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
        let work = after.fuel.wrapping_sub(before.fuel) + debugger_time.as_nanos() as Effort;
        Ok((result, has_snapshot.then_some(work)))
    }

    /// Books `runs` runs that a detector has made on a snapshot of its own in this `time`.
    pub fn count_detector_runs(&self, runs: usize, time: Duration) {
        self.spend_runs(runs);
        let mut progress = lock(&self.shared.progress);
        progress.runs += runs as u64;
        progress.snapshot_time += time;
    }

    fn spend_runs(&self, runs: usize) {
        inscio_effort::spend(runs as Effort * MUTATION_EFFORT);
        self.shared.runs.fetch_add(runs as u64, Ordering::Relaxed);
    }
}

fn place_of(testcase: &Testcase) -> Option<&Place> {
    testcase.layer()?.place.as_ref()
}

/// What a real run with other bytes in `layer` takes beyond one from its place.
fn real_run_overhead(layer: &Layer) -> Effort {
    let way = layer.place.as_ref().map_or(0, |place| place.fuel);
    ENCODED_RUN_OVERHEAD
        + layer.outer_length() as Effort
        + way * (1 + REPAIR_RUNS * layer.with_checksums() as Effort)
}

/// What the run of an input of this `length` takes beyond its fuel.
fn overhead(length: usize) -> Effort {
    RUN_OVERHEAD + length as Effort / BYTES_PER_EFFORT
}

fn overheads(batch: &Batch) -> Effort {
    batch.iter().map(|input| overhead(input.len())).sum()
}
