//! Deciding what becomes of an input.
//!
//! Stages make inputs and give them to their worker's [`Evaluator`]. It runs them, puts those that reach
//! something new into the queue and the corpus, and has those that fail confirmed as findings. It also
//! keeps the tally of effort and gain by which the stages get their shares of the time.

mod executor;

use std::ops::Sub;
use std::sync::Arc;

use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::{Batch, Novelty, Outcome, ProbeId, Status};
use inscio_findings::{Confirmer, Finding, Kind};
use rustc_hash::FxHashSet;

pub(crate) use self::executor::MeteredExecutor;
use crate::corpus::{Corpus, Testcase};
use crate::lock::lock;
use crate::progress::unix_time;
use crate::queue::Origin;
use crate::self_check::SelfChecks;
use crate::shared::Shared;
use crate::{Event, Result};

const SAVING_EFFORT: Effort = 100_000;

/// What a new count of a known edge is worth, where new code is worth 1 or more.
const COUNT_GAIN: f64 = 0.1;
const FINDING_GAIN: f64 = 8.0;

/// A campaign that reaches no new code with this much effort has stalled.
const STALL: Effort = 1000 * MILLISECOND;
/// Second runs of inputs that were cut off get one part in so many of the effort: the first for those
/// that hit an unknown edge, the second for the rest, and the third for proving a hang before a stall.
const NEW_EDGE_RETRY_SHARE: Effort = 5;
const RETRY_SHARE: Effort = 50;
const HANG_SHARE: Effort = 100;

/// What a worker has spent and got so far. The difference of two tells of the time between.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub effort: Effort,
    pub gain: f64,
    /// Inputs added to the queue.
    pub finds: u64,
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        let (effort, finds) = (self.effort - before.effort, self.finds - before.finds);
        Self { effort, gain: self.gain - before.gain, finds }
    }
}

pub(crate) struct Evaluator {
    pub shared: Arc<Shared>,
    pub corpus: Arc<Corpus>,
    pub executor: MeteredExecutor,
    pub confirmer: Confirmer,
    /// The first worker has these.
    pub self_checks: Option<SelfChecks>,
    /// The stage whose turn it is, for the names of the inputs that are kept.
    pub stage: &'static str,
    /// All but its effort, which the executor counts.
    tally: Tally,
    outcomes: Vec<Outcome>,
    /// The effort of second runs, and the edges that their first runs hit.
    retry_effort: Effort,
    retried_edges: FxHashSet<ProbeId>,
    /// The effort that had been spent when new code was last reached.
    last_code_at: Effort,
}

impl Evaluator {
    pub fn new(shared: Arc<Shared>, corpus: Arc<Corpus>, executor: MeteredExecutor) -> Self {
        let mut confirmer =
            Confirmer::new(&shared.options.target).with_detectors(shared.options.detectors);
        if !shared.options.checks_heap {
            confirmer = confirmer.without_heap_checker();
        }
        Self {
            shared,
            corpus,
            executor,
            confirmer,
            self_checks: None,
            stage: "",
            tally: Tally::default(),
            outcomes: Vec::new(),
            retry_effort: 0,
            retried_edges: FxHashSet::default(),
            last_code_at: 0,
        }
    }

    pub fn tally(&self) -> Tally {
        Tally { effort: self.executor.effort, ..self.tally }
    }

    /// Runs the entries of the queue that the corpus lacks, such as those of an earlier start.
    pub fn load_queue(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        for index in (0..shared.queue.len()).take_while(|_| !shared.should_stop()) {
            let entry = shared.queue.get(index);
            if self.corpus.contains(&entry) {
                continue;
            }
            let input = entry.bytes()?;
            if input.len() > shared.max_input() {
                let warning = "inputs in the queue that are longer than --max-input are not used";
                shared.tell_once("long entries", || Event::Warning(warning.into()));
                continue;
            }
            let outcome = self.executor.run_generously(&input)?;
            if outcome.status.is_clean() {
                self.corpus.add(entry, input.len(), &outcome);
            } else {
                self.report(&input, &outcome)?;
            }
        }
        Ok(())
    }

    /// Acts on what self-checks have found. False if this worker must leave the snapshot executor.
    pub fn follow_self_checks(&mut self) -> Result<bool> {
        while let Some((input, fault)) =
            self.self_checks.as_ref().and_then(SelfChecks::next_hidden_crash)
        {
            self.report(&input, &Outcome::new(Status::Crashed(fault), 0))?;
        }
        self.executor.follow_diversion();
        Ok(!self.shared.has_left_snapshot() || self.executor.inspector().is_none())
    }

    /// Runs mutants of `parent`, and keeps what is new or fails. One that is too long loses its end.
    pub fn evaluate(&mut self, batch: &Batch, parent: &Testcase) -> Result<()> {
        let limit = self.shared.max_input();
        if batch.iter().any(|input| input.len() > limit) {
            let cut = batch.iter().map(|input| &input[..input.len().min(limit)]);
            return self.evaluate(&Batch::from_iter(cut), parent);
        }
        let mut outcomes = std::mem::take(&mut self.outcomes);
        let mut result = self.executor.run_batch(batch, &mut outcomes);
        if let Some(checks) = &mut self.self_checks {
            checks.offer(batch, &outcomes);
        }
        // What these runs have reached is new to no worker any more, so it is kept even after an error.
        for (input, outcome) in batch.iter().zip(&outcomes) {
            if result.is_ok() || outcome.status.is_clean() {
                result = result.and(self.judge(input, outcome, parent));
            }
        }
        self.outcomes = outcomes;
        result
    }

    /// Puts an input that was made from `parent` in the queue or among the findings, if its run
    /// earned that.
    pub fn judge(&mut self, input: &[u8], outcome: &Outcome, parent: &Testcase) -> Result<()> {
        match &outcome.status {
            status if status.is_clean() && outcome.novelty == Novelty::None => Ok(()),
            // A program in Rust or Go tells of a bug by the way that it exits.
            status if status.is_clean() => match self.report(input, outcome)? {
                true => Ok(()),
                false => self.keep(input, outcome, Origin::Stage(self.stage, &parent.entry)),
            },
            Status::Hung => self.retry(input, outcome, parent),
            _ => self.report(input, outcome).map(drop),
        }
    }

    /// Puts an input whose run ended cleanly in the queue and the corpus.
    pub fn keep(&mut self, input: &[u8], outcome: &Outcome, origin: Origin) -> Result<()> {
        inscio_effort::spend(SAVING_EFFORT);
        let has_new_code = outcome.novelty == Novelty::Code;
        let added = self.shared.queue.add(input, origin, self.shared.elapsed(), has_new_code)?;
        let Some(entry) = added else { return Ok(()) };
        if !entry.is_sample() {
            lock(&self.shared.progress).last_find = unix_time();
        }
        let new_edges = self.corpus.add(entry, input.len(), outcome);
        self.tally.gain += f64::from(new_edges).sqrt().max(COUNT_GAIN);
        self.tally.finds += 1;
        if has_new_code {
            self.last_code_at = self.executor.effort;
        }
        Ok(())
    }

    /// Shows a run to the findings, and says whether that confirmed a new one.
    pub fn report(&mut self, input: &[u8], outcome: &Outcome) -> Result<bool> {
        let limits = self.executor.limits.generous;
        let confirmed = self.shared.findings.report(&mut self.confirmer, input, outcome, limits)?;
        Ok(confirmed.map(|finding| self.announce(finding)).is_some())
    }

    /// Tells the user of a finding that has just been confirmed.
    pub fn announce(&mut self, finding: Finding) {
        if finding.kind.is_crash() {
            self.tally.gain += FINDING_GAIN;
            lock(&self.shared.progress).last_crash = unix_time();
        } else if finding.kind == Kind::Hang {
            lock(&self.shared.progress).last_hang = unix_time();
        }
        self.shared.note_modules(self.executor.unmetered().modules());
        self.shared.tell(Event::Confirmed(Box::new(finding)));
    }

    /// Gives an input that was cut off a second run, as far as the budget for those goes.
    fn retry(&mut self, input: &[u8], outcome: &Outcome, parent: &Testcase) -> Result<()> {
        let untried = outcome.probes.iter().filter(|id| !self.retried_edges.contains(id));
        let has_new_edge = self.corpus.lacks_any(untried.copied());
        let share = if has_new_edge { NEW_EDGE_RETRY_SHARE } else { RETRY_SHARE };
        let before = self.executor.effort;
        if self.retry_effort > before / share || self.shared.should_stop() {
            return Ok(());
        }
        self.retried_edges.extend(&outcome.probes);
        // Proving a hang takes seconds, which a campaign that is finding code has better use for.
        let (generous, first) = (self.executor.limits.generous, self.executor.current_limits());
        let is_stalled = before - self.last_code_at > STALL;
        let is_affordable = self.retry_effort.saturating_add(generous.fuel) < before / HANG_SHARE;
        let limits = if is_stalled || is_affordable {
            generous
        } else {
            self.executor.limits.extended(first)
        };
        let second =
            if limits == first { outcome } else { &self.executor.run_within(input, limits)? };
        if second.status != Status::Hung {
            if second.status == Status::OutOfMemory {
                // Filling memory takes little fuel, and about as long as a hang.
                self.executor.effort += generous.fuel;
            }
            self.judge(input, second, parent)?;
        } else if limits == generous {
            self.report(input, second)?;
            // Confirming it takes as long again.
            self.executor.effort += second.cost;
        }
        self.retry_effort += self.executor.effort - before;
        Ok(())
    }
}
