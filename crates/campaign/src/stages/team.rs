//! A set of stages that take turns, with what they share.

use std::sync::atomic::Ordering;

use inscio_effort::{self as effort, Effort, MILLISECOND};

use super::{Analyser, HAVOC, Parts, Stage, Turn};
use crate::Result;
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::scheduler::Scheduler;
use crate::time_shares::TimeShares;

/// However slow the program, no stage waits longer for its first run.
const MAX_START_DELAY: Effort = 3000 * MILLISECOND;
/// In a turn that has taken this long, searches stop or leave the rest for a later turn.
const MAX_TURN: Effort = 500 * MILLISECOND;

/// Whatever the others find, havoc gets one part in this many of the effort, and soon. So long turns of theirs never
/// follow each other.
const HAVOC_SHARE: Effort = 3;
const MAX_OWED: Effort = 20 * MILLISECOND;

/// Where effort is counted, it must move on even while no stage has work, since some wait for that.
const IDLE_EFFORT: Effort = 1000;

/// A task on a testcase takes several runs, some of them slow ones. So it waits until one run is a part in so many of
/// the worker's effort, unless that costs less than the other.
const AFFORDABLE_SHARE: Effort = 200;
const MIN_AFFORDABLE: Effort = 20 * MILLISECOND;
/// The first trace also has all its code translated. It takes about as long as so many runs, within a bound.
const FIRST_TRACE_RUNS: Effort = 200;
const MAX_FIRST_TRACE: Effort = 2000 * MILLISECOND;

pub(crate) struct Team {
    pub scheduler: Scheduler,
    stages: Vec<Stage>,
    shares: TimeShares,
    /// For a stage that rests, when its next turn is due.
    rests_until: Vec<Option<Effort>>,
    /// The effort that havoc must have before any other stage has a turn.
    owed: Effort,
    mutator: Mutator,
    analyser: Analyser,
}

impl Team {
    /// `stages` are to work on the evaluator's corpus, which is not empty.
    pub fn new(mut stages: Vec<Stage>, evaluator: &Evaluator, seed: u64) -> Self {
        let without = &evaluator.shared.options.without;
        // With no stage at all there would be no next turn.
        let is_kept = |stage: &Stage| !without.iter().any(|name| name == stage.name);
        if stages.iter().any(is_kept) {
            stages.retain(is_kept);
        }
        let mut shares = TimeShares::new(stages.len());
        let cost = evaluator.executor.shortened_cost(&evaluator.corpus.get(0));
        for (index, stage) in stages.iter().enumerate() {
            if stage.traces {
                shares.expect(index, (FIRST_TRACE_RUNS * cost).min(MAX_FIRST_TRACE));
            }
        }
        Self {
            scheduler: Scheduler::default(),
            rests_until: vec![None; stages.len()],
            stages,
            owed: 0,
            shares,
            mutator: Mutator::new(seed),
            analyser: Analyser::new(&evaluator.shared.options),
        }
    }

    /// The place of havoc, if nothing else may go before it.
    pub fn owed_stage(&self) -> Option<usize> {
        self.stages.iter().position(|stage| stage.name == HAVOC).filter(|_| self.owed > MAX_OWED)
    }

    /// Spends a turn on the crashes that wait to be confirmed. Havoc then gets one turn, and not its third of the
    /// time: that would find more crashes, and keep all other stages waiting.
    pub fn confirm(&mut self, evaluator: &mut Evaluator) -> Result<()> {
        effort::within(MAX_TURN, || evaluator.confirm_waiting())?;
        self.owed = self.owed.max(MAX_OWED + 1);
        Ok(())
    }

    /// The place and the name of the stage whose turn it is.
    pub fn next(&mut self, evaluator: &mut Evaluator) -> (usize, &'static str) {
        let (now, runs) = (effort::now(), evaluator.shared.runs.load(Ordering::Relaxed));
        if let Some(index) = self.owed_stage() {
            return (index, HAVOC);
        }
        let rested = self.rests_until.iter().enumerate().filter_map(|(at, &it)| Some((it?, at)));
        if let Some((_, index)) = rested.min().filter(|&(due, _)| due <= now) {
            return (index, self.stages[index].name);
        }
        // A trace takes long enough without sharing its core with the detectors.
        let is_core_shared = evaluator.confirmer.is_heap_checker_lent();
        let is_ready = |index: usize| {
            let has_started = runs >= self.stages[index].first_run || now >= MAX_START_DELAY;
            has_started
                && self.rests_until[index].is_none()
                && !(self.stages[index].traces && is_core_shared)
        };
        // A stage waits only for the sake of others.
        let is_any_ready = (0..self.stages.len()).any(is_ready);
        loop {
            let index = self.shares.next();
            if is_ready(index) || !is_any_ready {
                return (index, self.stages[index].name);
            }
            self.shares.record_idle(index);
        }
    }

    /// Gives the stage at `index` its turn.
    pub fn turn(&mut self, index: usize, evaluator: &mut Evaluator) -> Result<()> {
        let Self { scheduler, stages, shares, rests_until, owed, mutator, analyser } = self;
        mutator.add_testcases(&evaluator.corpus);
        mutator.add_tokens(&lock(&evaluator.shared.dictionary));
        mutator.keep_start(evaluator.executor.follow_plan(evaluator.is_on_buffers()));
        if stages.len() > 1 {
            let affordable = MIN_AFFORDABLE.max(effort::now() / AFFORDABLE_SHARE);
            evaluator.corpus.afford(evaluator.executor.savings() + affordable);
        }
        let (before, started) = (evaluator.tally(), effort::now());
        let parts = Parts { evaluator, mutator, scheduler, analyser };
        let turn = effort::within(MAX_TURN, || (stages[index].turn)(parts))?;
        let (gain, spent) = ((evaluator.tally() - before).gain, effort::now() - started);
        *owed = match (stages[index].name, &turn) {
            (HAVOC, Turn::Idle) => 0,
            (HAVOC, _) => owed.saturating_sub(spent),
            _ => *owed + spent / (HAVOC_SHARE - 1),
        };
        match turn {
            Turn::Worked(weight) => shares.record(index, weight, spent, gain),
            Turn::Prepared(weight) => shares.record_preparation(index, weight, spent, gain),
            Turn::Rests(_) | Turn::Idle => {
                effort::spend(IDLE_EFFORT);
                shares.record_idle(index);
            }
        }
        rests_until[index] = match turn {
            Turn::Rests(rest) => Some(effort::now() + rest.max(IDLE_EFFORT)),
            _ => None,
        };
        Ok(())
    }
}
