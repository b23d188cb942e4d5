//! Runs real inputs for one worker, and keeps those that matter.

use std::ops::Sub;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use inscio_carry::Carrier;
use inscio_engine::heap::CheckedRun;
use inscio_engine::{
    Batch, Diversion, Executor, Limits, Novelty, Outcome, ProbeId, Status, effort,
};
use inscio_findings::{Confirmer, Finding, Kind};
use rustc_hash::FxHashSet;

use crate::allowance::Allowance;
use crate::dictionary::Token;
use crate::mutator::Mutator;
use crate::progress::unix_time;
use crate::queue::{Entry, Origin};
use crate::schedule::Schedule;
use crate::self_check::SelfChecks;
use crate::shared::{Shared, lock};
use crate::{Event, Result};

/// Effort, in the executor's unit of cost: about a nanosecond. It does not depend on the clock,
/// so what is budgeted in it repeats from one campaign to the next.
pub(crate) type Work = u64;
pub(crate) const MILLISECOND: Work = 1_000_000;
/// What a run takes beyond its own cost: the mutation, the restore and the feedback.
pub(crate) const RUN_OVERHEAD: Work = 3_000;
const SAVING_EFFORT: Work = 100_000;
const MUTATION_EFFORT: Work = 500;
/// Long enough to hide the switch to the program's process, short enough to follow up finds.
const BATCH_WORK: Work = 4 * MILLISECOND;

/// A campaign that reaches no new code in this much work has stalled.
const STALL: Work = 1000 * MILLISECOND;

/// What a new count of a known edge is worth, where new code is worth 1 or more.
const COUNT_GAIN: f64 = 0.1;
const FINDING_GAIN: f64 = 8.0;

/// What a worker has spent and got so far. The difference of two tells of the time between.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub work: Work,
    pub gain: f64,
    /// Inputs added to the queue.
    pub finds: u64,
}

impl Sub for Tally {
    type Output = Self;

    fn sub(self, before: Self) -> Self {
        Self {
            work: self.work - before.work,
            gain: self.gain - before.gain,
            finds: self.finds - before.finds,
        }
    }
}

/// How many mutants have needed a checksum repaired. Much that looks like a checksum in a trace,
/// such as a hash table's key, is none, and this tells the two apart.
#[derive(Clone, Copy, Default)]
pub(crate) struct Repairs {
    pub offered: u64,
    pub needed: u64,
}

impl Repairs {
    pub fn share(self) -> f64 {
        self.needed as f64 / self.offered.max(1) as f64
    }

    /// Whether so many need it that every analysis should look for checksums.
    pub fn are_common(self) -> bool {
        self.share() > 0.2
    }
}

/// What every stage works with.
pub(crate) struct Runner {
    pub shared: Arc<Shared>,
    pub executor: Box<dyn Executor>,
    pub schedule: Schedule,
    pub mutator: Mutator,
    /// This worker's copy of the dictionary.
    pub tokens: Vec<Token>,
    pub allowance: Allowance,
    pub tally: Tally,
    pub carrier: Carrier,
    pub repairs: Repairs,
    pub confirmer: Confirmer,
    /// The first worker has these.
    pub self_checks: Option<SelfChecks>,
    /// The inputs that the executor has been told to pass to the debugger executor.
    diversion: Arc<Diversion>,
    limits: Limits,
    outcomes: Vec<Outcome>,
    /// How much of the queue the schedule knows of.
    imported: usize,
    /// The share of recent runs that were cut off.
    cut_off_rate: f64,
    /// Work spent on second runs of inputs that were cut off, and the probes that those hit.
    slow_work: Work,
    slow_probes: FxHashSet<ProbeId>,
    /// The work that had been done when new code was last reached.
    last_code_at: Work,
}

impl Runner {
    /// `executor` must have the generous limits of `allowance`.
    pub fn new(
        shared: Arc<Shared>,
        executor: Box<dyn Executor>,
        allowance: Allowance,
        seed: u64,
    ) -> Self {
        let confirmer = Confirmer::new(&shared.options.target);
        let checks_heap = shared.options.checks_heap;
        Self {
            carrier: Carrier::new(shared.options.post_process.clone()),
            repairs: Repairs::default(),
            confirmer: if checks_heap { confirmer } else { confirmer.without_heap_checker() },
            self_checks: None,
            diversion: Arc::default(),
            shared,
            executor,
            schedule: Schedule::default(),
            mutator: Mutator::new(seed),
            tokens: Vec::new(),
            allowance,
            tally: Tally::default(),
            limits: allowance.generous,
            outcomes: Vec::new(),
            imported: 0,
            cut_off_rate: 0.01,
            slow_work: 0,
            last_code_at: 0,
            slow_probes: FxHashSet::default(),
        }
    }

    /// Takes in the inputs and tokens that other workers, or an earlier start, have found.
    pub fn catch_up(&mut self) -> Result<()> {
        while self.imported < self.shared.queue.len() && !self.shared.should_stop() {
            if self.schedule.find(self.imported).is_none() {
                let entry = self.shared.queue.get(self.imported);
                let input = entry.bytes()?;
                self.take_in(entry, &input)?;
            }
            self.imported += 1;
        }
        self.tokens.extend_from_slice(&lock(&self.shared.dictionary).tokens()[self.tokens.len()..]);
        Ok(())
    }

    /// Acts on what self-checks have found. False if this worker must leave the snapshot executor.
    pub fn follow_self_checks(&mut self) -> Result<bool> {
        while let Some((input, fault)) =
            self.self_checks.as_ref().and_then(SelfChecks::next_hidden_crash)
        {
            self.report(&input, &Outcome::new(Status::Crashed(fault), 0))?;
        }
        let progress = lock(&self.shared.progress);
        if !Arc::ptr_eq(&self.diversion, &progress.diversion) {
            self.diversion = progress.diversion.clone();
            self.executor.divert(&self.diversion);
        }
        Ok(!progress.has_left_snapshot || self.executor.inspector().is_none())
    }

    fn take_in(&mut self, entry: Arc<Entry>, input: &[u8]) -> Result<()> {
        if input.len() > self.shared.max_input() {
            let warning = "inputs in the queue that are longer than --max-input are not used";
            self.shared.tell_once("long entries", || Event::Warning(warning.into()));
            return Ok(());
        }
        let outcome = self.run_patiently(input)?;
        if !outcome.status.is_clean() {
            return self.report(input, &outcome).map(drop);
        }
        self.schedule.insert(entry, input.len(), &outcome);
        Ok(())
    }

    /// Sets the limits for mutants of the entry at `position`, and gives the entry and its bytes.
    pub fn select(&mut self, position: usize) -> Result<(Arc<Entry>, Arc<[u8]>)> {
        let seen = self.schedule.at(position);
        let (entry, limits) = (seen.entry.clone(), self.allowance.for_mutants(seen.cost));
        self.set_limits(limits);
        let input = entry.bytes()?;
        Ok((entry, input))
    }

    /// The bytes of a random entry, likelier a favoured one, to splice from.
    pub fn donor(&mut self) -> Result<Arc<[u8]>> {
        let [first, second] =
            [(); 2].map(|()| self.schedule.at(self.mutator.below(self.schedule.len())));
        if first.is_favoured { first } else { second }.entry.bytes()
    }

    /// The position of a random entry: the weightiest of a few.
    pub fn likely_entry(&mut self) -> usize {
        let positions = [(); 4].map(|()| self.mutator.below(self.schedule.len()));
        let weight = |&position: &usize| self.schedule.at(position).weight();
        positions.into_iter().max_by(|a, b| weight(a).total_cmp(&weight(b))).unwrap_or(0)
    }

    /// What one run of a mutant of the entry at `position` is expected to take.
    pub fn work_per_run(&self, position: usize) -> Work {
        let seen = self.schedule.at(position);
        let cut_off = self.cut_off_rate * self.allowance.for_mutants(seen.cost).fuel as f64;
        (seen.cost + RUN_OVERHEAD + seen.length as Work / 4).saturating_add(cut_off as Work)
    }

    /// How many mutants of the entry at `position` make a batch.
    pub fn batch_size(&self, position: usize) -> usize {
        self.batch_size_at(self.work_per_run(position))
    }

    pub fn batch_size_at(&self, work_per_run: Work) -> usize {
        (BATCH_WORK / work_per_run).min(self.shared.runs_left()).max(1) as usize
    }

    /// Runs on from the site that was entered with each of `payloads`, and gives the work spent.
    pub fn run_in_memory(&mut self, payloads: &Batch, outcomes: &mut Vec<Outcome>) -> Result<Work> {
        outcomes.clear();
        let started = Instant::now();
        if let Some(inspector) = self.executor.inspector() {
            inspector.run_in_memory(payloads, outcomes)?;
        }
        self.shared.runs.fetch_add(outcomes.len() as u64, Ordering::Relaxed);
        let mut progress = lock(&self.shared.progress);
        progress.memory_runs += outcomes.len() as u64;
        progress.snapshot_time += started.elapsed();
        drop(progress);
        let work = payloads
            .iter()
            .zip(&*outcomes)
            .map(|(payload, outcome)| work_of(payload, outcome))
            .sum();
        self.tally.work += work;
        Ok(work)
    }

    /// Runs `batch`, and keeps what is new or fails. An input that is too long loses its end.
    pub fn try_batch(&mut self, batch: &Batch, origin: Origin) -> Result<()> {
        let limit = self.shared.max_input();
        if batch.iter().any(|input| input.len() > limit) {
            let cut = batch.iter().map(|input| &input[..input.len().min(limit)]);
            return self.try_batch(&Batch::from_iter(cut), origin);
        }
        let mut outcomes = std::mem::take(&mut self.outcomes);
        outcomes.clear();
        self.execute(batch.len(), |executor| executor.run_batch(batch, &mut outcomes))?;
        if let Some(checks) = &mut self.self_checks {
            checks.offer(batch, &outcomes);
        }
        let mut cut_off = 0.0;
        for (input, outcome) in batch.iter().zip(&outcomes) {
            self.tally.work += work_of(input, outcome);
            cut_off += f64::from(outcome.status == Status::Hung);
            self.judge(input, outcome, origin)?;
        }
        const MEMORY: f64 = 256.0;
        self.cut_off_rate =
            (self.cut_off_rate * MEMORY + cut_off) / (MEMORY + outcomes.len() as f64);
        self.outcomes = outcomes;
        Ok(())
    }

    /// Runs one input and lists its probes. The caller must judge it, as its novelty is spent.
    pub fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        let outcome = self.execute(1, |executor| executor.run(input))?;
        self.tally.work += outcome.cost + 10 * RUN_OVERHEAD;
        Ok(outcome)
    }

    /// Like [`Self::run`], under the generous limits.
    pub fn run_patiently(&mut self, input: &[u8]) -> Result<Outcome> {
        self.run_within(input, self.allowance.generous)
    }

    fn run_within(&mut self, input: &[u8], limits: Limits) -> Result<Outcome> {
        let before = self.limits;
        self.set_limits(limits);
        let outcome = self.run(input);
        self.set_limits(before);
        outcome
    }

    /// Puts a real input in the queue or among the findings, if its run earned that.
    pub fn judge(&mut self, input: &[u8], outcome: &Outcome, origin: Origin) -> Result<()> {
        match &outcome.status {
            status if status.is_clean() && outcome.novelty == Novelty::None => Ok(()),
            // A program in Rust or Go tells of a bug by the way that it exits.
            status if status.is_clean() => match self.report(input, outcome)? {
                true => Ok(()),
                false => self.keep(input, outcome, origin),
            },
            Status::Hung => self.reconsider(input, outcome, origin),
            _ => self.report(input, outcome).map(drop),
        }
    }

    /// Puts an input whose run ended cleanly in the queue.
    pub fn keep(&mut self, input: &[u8], outcome: &Outcome, origin: Origin) -> Result<()> {
        effort::spend(SAVING_EFFORT);
        let has_new_code = outcome.novelty == Novelty::Code;
        let added = self.shared.queue.add(input, origin, self.shared.elapsed(), has_new_code)?;
        let Some(entry) = added else { return Ok(()) };
        if !entry.is_sample() {
            lock(&self.shared.progress).last_find = unix_time();
        }
        let new_probes = self.schedule.insert(entry, input.len(), outcome);
        self.tally.gain += f64::from(new_probes).sqrt().max(COUNT_GAIN);
        self.tally.finds += 1;
        if has_new_code {
            self.last_code_at = self.tally.work;
        }
        Ok(())
    }

    /// Shows a run to the findings, and says whether that confirmed a new one.
    pub fn report(&mut self, input: &[u8], outcome: &Outcome) -> Result<bool> {
        let reported = self.shared.findings.report(
            &mut self.confirmer,
            input,
            outcome,
            self.allowance.generous,
        )?;
        Ok(reported.map(|finding| self.announce(finding)).is_some())
    }

    /// Shows the findings a run under the heap checker.
    pub fn report_checked(
        &mut self,
        input: &[u8],
        run: &CheckedRun,
        is_sample: bool,
    ) -> Result<()> {
        if !run.errors.is_empty() && self.is_diverted(input)? {
            return Ok(());
        }
        let (findings, limits) = (&self.shared.findings, self.allowance.generous);
        let found = findings.report_checked(&mut self.confirmer, input, run, is_sample, limits)?;
        found.into_iter().for_each(|finding| self.announce(finding));
        Ok(())
    }

    /// Whether `input` is one that self-checks have moved. The heap checker runs from a snapshot
    /// too, so what it sees of such an input is no evidence.
    fn is_diverted(&mut self, input: &[u8]) -> Result<bool> {
        if *self.diversion == Diversion::default() {
            return Ok(false);
        }
        let detours = |runner: &Self| runner.executor.detours().map_or(0, |detours| detours.count);
        let before = detours(self);
        self.executor.observe(input, &[])?;
        Ok(detours(self) > before)
    }

    fn announce(&mut self, finding: Finding) {
        if finding.kind.is_crash() {
            self.tally.gain += FINDING_GAIN;
            lock(&self.shared.progress).last_crash = unix_time();
        } else if finding.kind == Kind::Hang {
            lock(&self.shared.progress).last_hang = unix_time();
        }
        self.shared.note_modules(self.executor.modules());
        self.shared.tell(Event::Confirmed(Box::new(finding)));
    }

    /// Gives an input that was cut off its second run, as far as the budget for those goes.
    fn reconsider(&mut self, input: &[u8], outcome: &Outcome, origin: Origin) -> Result<()> {
        let is_unknown =
            |id: &ProbeId| !self.schedule.covers(*id) && !self.slow_probes.contains(id);
        let share = if outcome.probes.iter().any(is_unknown) { 5 } else { 50 };
        if self.slow_work > self.tally.work / share || self.shared.should_stop() {
            return Ok(());
        }
        self.slow_probes.extend(&outcome.probes);
        let before = self.tally.work;
        // Proving a hang takes seconds, which a campaign that is finding code has better use for.
        let generous = self.allowance.generous;
        let is_stalled = before - self.last_code_at > STALL;
        let has_time = is_stalled || self.slow_work.saturating_add(generous.fuel) < before / 100;
        let limits = if has_time { generous } else { self.allowance.extended(self.limits) };
        let second =
            if self.limits == limits { outcome } else { &self.run_within(input, limits)? };
        if second.status == Status::Hung {
            if limits == generous {
                self.report(input, second)?;
                // Confirming it takes as long again.
                self.tally.work += second.cost;
            }
        } else {
            if second.status == Status::OutOfMemory {
                // Filling memory takes little fuel, and about as long as a hang.
                self.tally.work += self.allowance.generous.fuel;
            }
            self.judge(input, second, origin)?;
        }
        self.slow_work += self.tally.work - before;
        Ok(())
    }

    fn set_limits(&mut self, limits: Limits) {
        if std::mem::replace(&mut self.limits, limits) != limits {
            self.executor.set_limits(limits);
        }
    }

    /// Has the executor make `runs` runs, and books them and their time.
    fn execute<T>(
        &mut self,
        runs: usize,
        work: impl FnOnce(&mut dyn Executor) -> inscio_engine::Result<T>,
    ) -> Result<T> {
        let (started, before) = (Instant::now(), self.executor.run_counts());
        let result = work(&mut *self.executor)?;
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

    /// Books `runs` runs that the heap checker has made since `started`.
    pub fn count_checked_runs(&self, runs: usize, started: Instant) {
        self.spend_runs(runs);
        let mut progress = lock(&self.shared.progress);
        progress.runs += runs as u64;
        progress.snapshot_time += started.elapsed();
    }

    fn spend_runs(&self, runs: usize) {
        effort::spend(runs as Work * MUTATION_EFFORT);
        self.shared.runs.fetch_add(runs as u64, Ordering::Relaxed);
    }
}

fn work_of(input: &[u8], outcome: &Outcome) -> Work {
    outcome.cost + RUN_OVERHEAD + input.len() as Work / 4
}
