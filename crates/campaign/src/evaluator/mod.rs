//! Deciding what becomes of an input.
//!
//! Stages make inputs and give them to their worker's [`Evaluator`]. It runs them, puts those that reach
//! something new into the queue and the corpus, and has those that fail confirmed as findings. It also
//! keeps the tally of effort and gain by which the stages get their shares of the time.

mod crashes;
mod custom;
mod executor;
mod layer;
mod layered;
mod slow_confirmer;

use std::borrow::Cow;
use std::ops::Sub;
use std::sync::Arc;
use std::time::Duration;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Batch, Novelty, Outcome, ProbeId, Status};
use inscio_findings::{Confirmer, Finding};
use inscio_mutator::CustomMutator;
use rustc_hash::FxHashSet;

pub(crate) use self::crashes::Crash;
use self::crashes::WaitingCrashes;
pub(crate) use self::custom::CALL_EFFORT;
pub(crate) use self::executor::{EarlyEnd, MeteredExecutor, Plan};
pub(crate) use self::layer::{Encoded, Layer, Place, Wrapping};
use self::slow_confirmer::SlowConfirmer;
use crate::corpus::{Corpus, Testcase};
use crate::heap_check::HeapCheck;
use crate::lock::lock;
use crate::progress::unix_time;
use crate::queue::Origin;
use crate::self_check::SelfChecks;
use crate::shared::Shared;
use crate::{Event, Result};

const SAVING_EFFORT: Effort = 100_000;

/// A batch that would take longer is run in parts.
const MAX_BATCH_EFFORT: Effort = 500 * MILLISECOND;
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
    /// The corpus that stages work on: that of the queue, or its buffers.
    pub corpus: Arc<Corpus>,
    queue_corpus: Arc<Corpus>,
    pub executor: MeteredExecutor,
    pub confirmer: Confirmer,
    /// Started for the first hang or memory hog among mutants.
    slow_confirmer: Option<SlowConfirmer>,
    waiting_crashes: WaitingCrashes,
    pub heap_check: HeapCheck,
    pub mutators: Vec<CustomMutator>,
    /// What it took to start the program.
    pub start_effort: Effort,
    /// The first worker has these.
    pub self_checks: Option<SelfChecks>,
    /// The stage whose turn it is, for the names of the inputs that are kept.
    pub stage: &'static str,
    /// The time that other threads have worked for that stage, and that is not booked yet.
    pub time_beside: Duration,
    /// How many modules its executor had loaded when they were last noted.
    pub known_modules: usize,
    /// Likewise, how often it had translated code.
    pub known_translations: u64,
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
    pub fn new(
        shared: Arc<Shared>,
        corpus: Arc<Corpus>,
        executor: MeteredExecutor,
        start_effort: Effort,
    ) -> Self {
        let mut confirmer =
            Confirmer::new(&shared.options.target).with_detectors(shared.options.detectors);
        if !shared.options.checks_heap {
            confirmer = confirmer.without_heap_checker();
        }
        Self {
            shared,
            queue_corpus: corpus.clone(),
            corpus,
            executor,
            confirmer,
            heap_check: HeapCheck::default(),
            mutators: Vec::new(),
            slow_confirmer: None,
            waiting_crashes: WaitingCrashes::new(),
            start_effort,
            self_checks: None,
            stage: "",
            known_modules: 0,
            known_translations: 0,
            time_beside: Duration::ZERO,
            tally: Tally::default(),
            outcomes: Vec::new(),
            retry_effort: 0,
            retried_edges: FxHashSet::default(),
            last_code_at: 0,
        }
    }

    pub fn queue_corpus(&self) -> &Corpus {
        &self.queue_corpus
    }

    pub fn is_on_buffers(&self) -> bool {
        !Arc::ptr_eq(&self.corpus, &self.queue_corpus)
    }

    /// Does `work` with the buffers for its corpus.
    pub fn on_buffers<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.corpus = self.queue_corpus.buffers();
        let result = work(self);
        self.corpus = self.queue_corpus.clone();
        self.executor.select_layer(None);
        result
    }

    pub fn tally(&self) -> Tally {
        Tally { effort: self.executor.effort, ..self.tally }
    }

    /// Runs the entries of the queue that the corpus lacks, such as those of an earlier start.
    pub fn load_queue(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let mut left = 0;
        for entry in (0..shared.queue.len()).map(|index| shared.queue.get(index)) {
            if self.corpus.contains(&entry) {
                continue;
            } else if shared.should_stop() {
                left += 1;
                continue;
            }
            let input = entry.bytes()?;
            if input.len() > shared.max_input() {
                let warning = "inputs in the queue that are longer than --max-input are not used";
                shared.tell_once("long entries", || Event::Warning(warning.into()));
                continue;
            }
            let outcome = self.executor.run_generously(&input)?;
            self.report(&input, &outcome)?;
            if outcome.status.is_clean() {
                self.corpus.add(entry, input.len(), &outcome);
            }
        }
        // Which of them an earlier start has postponed is not known.
        lock(&shared.progress).postponed = left;
        if self.executor.inspector().is_none() {
            lock(&shared.postponed).clear();
        }
        Ok(())
    }

    /// Makes the run of `testcase` that was postponed. If that has to be confirmed and cannot be now, it is postponed again.
    pub fn run_whole(&mut self, testcase: Arc<Testcase>) -> Result<()> {
        let input = self.executor.select(&testcase)?;
        let outcome = self.executor.run_generously(&input)?;
        if !matches!(outcome.status, Status::Hung | Status::OutOfMemory) {
            self.report(&input, &outcome)?;
        } else if !self.report_overrun(&input, &outcome)? {
            lock(&self.shared.postponed).push_back(testcase);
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
        let mended = self.mended(batch, parent)?;
        self.evaluate_as_is(mended.as_ref().unwrap_or(batch), parent)
    }

    /// The same with no custom post-processing.
    pub fn evaluate_as_is(&mut self, batch: &Batch, parent: &Testcase) -> Result<()> {
        self.evaluate_with(batch, parent, MAX_BATCH_EFFORT)
    }

    /// The same for random mutants. Those of a buffer that cannot run in memory are mostly left out.
    pub fn evaluate_random(&mut self, batch: &Batch, parent: &Testcase) -> Result<()> {
        let mended = self.mended(batch, parent)?;
        self.evaluate_with(mended.as_ref().unwrap_or(batch), parent, executor::BATCH_EFFORT)
    }

    fn evaluate_with(
        &mut self,
        batch: &Batch,
        parent: &Testcase,
        unscreened: Effort,
    ) -> Result<()> {
        let limit = self.executor.max_length();
        if batch.iter().any(|input| input.len() > limit) {
            let cut = batch.iter().map(|input| &input[..input.len().min(limit)]);
            return self.evaluate_with(&Batch::from_iter(cut), parent, unscreened);
        }
        let screened = self.executor.screen(batch, unscreened)?;
        let batch = screened.as_ref().unwrap_or(batch);
        // The campaign's counts must move, and a stop must not wait.
        let most = (MAX_BATCH_EFFORT / self.executor.effort_per_real_run(parent)).max(1) as usize;
        if batch.len() <= most {
            return self.run_and_judge(batch, parent);
        }
        let (inputs, shared) = (Vec::from_iter(batch.iter()), self.shared.clone());
        let mut parts = inputs.chunks(most).take_while(|_| !shared.should_stop());
        parts.try_for_each(|part| self.run_and_judge(&Batch::from_iter(part), parent))
    }

    fn run_and_judge(&mut self, batch: &Batch, parent: &Testcase) -> Result<()> {
        let mut outcomes = std::mem::take(&mut self.outcomes);
        let mut result = self.executor.run_batch(batch, &mut outcomes);
        if let Some(checks) = self.self_checks.as_mut().filter(|_| parent.layer().is_none()) {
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
            Status::OutOfMemory => self.report_overrun(input, outcome).map(drop),
            Status::Crashed(fault) => self.confirm(input, fault),
            _ => self.report(input, outcome).map(drop),
        }
    }

    /// Puts an input whose run ended cleanly in the queue and the corpus.
    pub fn keep(&mut self, input: &[u8], outcome: &Outcome, origin: Origin) -> Result<()> {
        effort::spend(SAVING_EFFORT);
        let has_new_code = outcome.novelty == Novelty::Code;
        let encoded = self.executor.encode(input)?;
        let input = encoded.as_ref().map_or(input, |it| &it.input);
        let added = self.shared.queue.add(input, origin, self.shared.elapsed(), has_new_code)?;
        let Some(entry) = added else { return Ok(()) };
        if !entry.is_sample() {
            lock(&self.shared.progress).last_find = unix_time();
        }
        let testcase = self.queue_corpus.add(entry.clone(), input.len(), outcome);
        if let Some((layer, encoded)) = self.executor.layer().zip(encoded) {
            testcase.iter().for_each(|it| lock(&it.learnt).needs_no_search = true);
            self.queue_corpus.buffers().add_buffer(entry, layer, encoded, outcome);
        }
        let new_edges = testcase.as_ref().map_or(0, |it| it.new_edges);
        if outcome.status == Status::Finished && self.executor.postpones_ends() {
            let postponed = &mut *lock(&self.shared.postponed);
            let at = if has_new_code { 0 } else { postponed.len() };
            testcase.into_iter().for_each(|it| postponed.insert(at, it));
        }
        self.tally.gain += f64::from(new_edges).sqrt().max(COUNT_GAIN);
        self.tally.finds += 1;
        if has_new_code && new_edges == 0 {
            lock(&self.shared.progress).repeated_inputs += 1;
        }
        if has_new_code {
            self.last_code_at = self.executor.effort;
        }
        Ok(())
    }

    /// Shows a run to the findings, and says whether that confirmed a new one.
    pub fn report(&mut self, input: &[u8], outcome: &Outcome) -> Result<bool> {
        let Some(input) = self.reportable(input)? else { return Ok(false) };
        let limits = self.executor.limits.generous;
        let _confirming =
            matches!(outcome.status, Status::Crashed(_)).then(|| self.shared.confirming.clone());
        let confirmed =
            self.shared.findings.report(&mut self.confirmer, &input, outcome, limits)?;
        Ok(confirmed.map(|finding| self.announce(finding)).is_some())
    }

    /// The real input for `input`, unless encoding has made that too long.
    fn reportable<'a>(&mut self, input: &'a [u8]) -> Result<Option<Cow<'a, [u8]>>> {
        let input = self.executor.real_input(input)?;
        let fits = input.len() <= self.shared.max_input() || self.executor.layer().is_none();
        Ok(fits.then_some(input))
    }

    /// Tells the user of a finding that has just been confirmed.
    pub fn announce(&mut self, finding: Finding) {
        self.tally.gain += if finding.kind.is_crash() { FINDING_GAIN } else { 0.0 };
        self.shared.note_modules(self.executor.unmetered().modules());
        self.assess(&finding);
        self.note_reach(&finding);
        self.shared.announce(finding);
    }

    /// Tells the campaign's aim, if it has one, which blocks the input of `finding` hits.
    pub fn note_reach(&mut self, finding: &Finding) {
        if let Some(aim) = self.shared.aim.get()
            && let Some(Ok(input)) = finding.input.as_ref().map(std::fs::read)
            && finding.kind.is_crash()
        {
            // A failure of the executor shows again at its next run.
            let _ = aim.observe(self.executor.real(), &input, None);
        }
    }

    /// Records the severity of `finding`, if that takes a run. One that fails is left to the next start.
    pub fn assess(&mut self, finding: &Finding) {
        let (instance, limits) = (self.shared.queue.instance(), self.executor.limits.generous);
        let _ = inscio_triage::Assessment::record(instance, &mut self.confirmer, limits, finding);
    }

    /// Shows a run that was over its time or its memory to the findings, and waits for that only where effort is counted.
    /// False if too many such runs are waiting.
    fn report_overrun(&mut self, input: &[u8], outcome: &Outcome) -> Result<bool> {
        if self.slow_confirmer.is_none() && !effort::is_counted() {
            self.slow_confirmer = SlowConfirmer::start(self.shared.clone());
        }
        match &self.slow_confirmer {
            Some(confirmer) => confirmer.offer(
                &self.executor.real_input(input)?,
                outcome,
                self.executor.limits.generous,
            ),
            None => self.report(input, outcome).map(|_| true),
        }
    }

    /// Gives an input that was cut off a second run, as far as the budget for those goes.
    fn retry(&mut self, input: &[u8], outcome: &Outcome, parent: &Testcase) -> Result<()> {
        let untried = outcome.probes.iter().filter(|id| !self.retried_edges.contains(id));
        let has_new_edge = self.queue_corpus.lacks_any(untried.copied());
        let share = if has_new_edge { NEW_EDGE_RETRY_SHARE } else { RETRY_SHARE };
        let before = self.executor.effort;
        // Proving a hang takes seconds, which a campaign that is finding code has better use for.
        let (generous, first) = (self.executor.limits.generous, self.executor.current_limits());
        let is_stalled = before - self.last_code_at > STALL;
        let is_affordable = self.retry_effort.saturating_add(generous.fuel) < before / HANG_SHARE;
        let limits = if is_stalled || is_affordable {
            generous
        } else {
            self.executor.limits.extended(first)
        };
        // A second run needs a turn with time left. The first run's own time counts only while there is better work.
        let grace = if has_new_edge { MAX_BATCH_EFFORT } else { 0 }
            + if is_stalled { outcome.cost } else { 0 };
        let is_late = limits != first && effort::overdue_by() > grace;
        if self.retry_effort > before / share || is_late || self.shared.should_stop() {
            return Ok(());
        }
        self.retried_edges.extend(&outcome.probes);
        let second =
            if limits == first { outcome } else { &self.executor.run_within(input, limits)? };
        if second.status != Status::Hung {
            if second.status == Status::OutOfMemory {
                // Filling memory takes little fuel, and about as long as a hang.
                self.executor.effort += generous.fuel;
            }
            self.judge(input, second, parent)?;
        } else if limits == generous {
            self.report_overrun(input, second)?;
            // Confirming it takes as long again.
            self.executor.effort += second.cost;
        }
        self.retry_effort += self.executor.effort - before;
        Ok(())
    }
}
