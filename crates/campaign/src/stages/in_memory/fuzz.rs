//! Fuzzing at one point of one sample's run.

use std::collections::VecDeque;

use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::{Batch, Fault, Novelty, Outcome, Status};

use super::points::Point;
use super::score::{HaltingRule, Standing};
use crate::Result;
use crate::corpus::RUN_OVERHEAD;
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::mutator::Mutator;

/// What one point may cost; with the few points of a sample, that is the sample's budget.
const BUDGET: Effort = 40 * MILLISECOND;
/// A slow program still gets this many runs at a point.
const MIN_RUNS: usize = 64;
/// A few bytes in place are soon exhausted.
const RUNS_PER_BYTE: usize = 256;
/// Carrying back costs far more than a run, so fuzzing at a point ends with this many to carry, or a crash.
const MAX_DISCOVERIES: usize = 16;
/// Batches grow by this factor, since what mutants cost at a point is not known at first.
const BATCH_GROWTH: usize = 8;
/// After so many discoveries in a row that could not be carried back, only crashes are tried.
const MAX_FAILURES: u32 = 3;

/// What came of fuzzing at one point.
pub(super) struct Results {
    pub point: Point,
    /// The payload that changes nothing.
    pub original: Vec<u8>,
    /// Crashes first.
    pub discoveries: VecDeque<Discovery>,
    pub reached_halting_point: bool,
    /// Discoveries in a row that could not be carried back.
    failures: u32,
}

/// A payload that crashed, reached new code, or reached the halting point.
pub(super) struct Discovery {
    pub payload: Vec<u8>,
    pub outcome: Outcome,
}

/// Mutates at `point` until the budget is spent or the halting point is reached.
/// `None` if the sample does not get there, or cannot go on from there with its data as it is. A crash
/// counts as a discovery if `is_wanted` says so.
pub(super) fn fuzz_in_memory(
    Evaluator { executor, shared, .. }: &mut Evaluator,
    mutator: &mut Mutator,
    sample: &[u8],
    point: Point,
    rule: Option<HaltingRule>,
    mut is_wanted: impl FnMut(&Fault) -> bool,
) -> Result<Option<Results>> {
    let Some(inspector) = executor.inspector() else { return Ok(None) };
    let Some(entry) = inspector.enter(sample, point.site, &point.layout)? else {
        return Ok(None);
    };
    let mut batch = Batch::from_iter([&entry.payload]);
    let mut outcomes = Vec::new();
    let mut effort = executor.run_in_memory(&batch, &mut outcomes)?;
    // The sample's C comes from a run that ends as its mutants' do: at exit, or at new input.
    let Some(good) = outcomes.pop().filter(|outcome| outcome.status.is_clean()) else {
        return Ok(None);
    };

    let resizes = point.layout.buffer.is_some();
    let max_runs = if resizes { usize::MAX } else { RUNS_PER_BYTE * entry.payload.len() };
    let mut parents = vec![entry.payload.clone()];
    let (original, discoveries) = (entry.payload, VecDeque::new());
    let mut results =
        Results { point, original, discoveries, reached_halting_point: false, failures: 0 };
    let (mut runs, mut best, mut mutant) = (1, good.blocks_hit, Vec::new());
    while (effort < BUDGET || runs < MIN_RUNS)
        && runs < max_runs
        && !results.is_over()
        && !shared.should_stop()
        && !inscio_effort::is_overdue()
    {
        batch.clear();
        let effort_per_run = (effort / runs as Effort).max(RUN_OVERHEAD);
        let size = executor.batch_size_at(effort_per_run).min(BATCH_GROWTH * runs);
        for _ in 0..size {
            let parent = mutator.random.pick(&parents);
            mutator.mutate_lightly(parent, &[], resizes, &mut mutant)?;
            batch.push(&mutant);
        }
        effort += executor.run_in_memory(&batch, &mut outcomes)?;
        runs += size;
        for (payload, outcome) in batch.iter().zip(outcomes.drain(..)) {
            // A crash counts whatever its score.
            if let Status::Crashed(fault) = &outcome.status {
                if is_wanted(fault) {
                    let crash = Discovery { payload: payload.to_vec(), outcome };
                    results.discoveries.push_front(crash);
                }
                continue;
            }
            let standing =
                rule.map_or(Standing::Good, |rule| rule.judge(good.blocks_hit, outcome.blocks_hit));
            if !outcome.status.is_clean() || standing == Standing::Worse {
                continue;
            }
            if outcome.novelty != Novelty::None || outcome.blocks_hit > best {
                best = best.max(outcome.blocks_hit);
                parents.push(payload.to_vec());
            }
            let halts = standing == Standing::Halting && !results.reached_halting_point;
            results.reached_halting_point |= halts;
            if outcome.novelty == Novelty::Code || halts {
                results.discoveries.push_back(Discovery { payload: payload.to_vec(), outcome });
            }
        }
        if let Some(rule) = rule {
            lock(&shared.progress).halting = Some(rule.progress(good.blocks_hit, best));
        }
    }
    Ok(Some(results))
}

impl Results {
    /// What stops a few discoveries of one point stops the rest, so then only crashes are tried.
    pub fn note_carried(&mut self, is_real: bool) {
        self.failures = if is_real { 0 } else { self.failures + 1 };
        if self.failures >= MAX_FAILURES {
            self.discoveries.retain(|found| !found.outcome.status.is_clean());
        }
    }

    fn is_over(&self) -> bool {
        let has_crash =
            self.discoveries.front().is_some_and(|first| !first.outcome.status.is_clean());
        has_crash || self.reached_halting_point || self.discoveries.len() >= MAX_DISCOVERIES
    }
}
