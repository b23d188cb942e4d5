//! Runs that take [`Shortcuts`], and the runs by which those are chosen.

use std::ops::Range;
use std::sync::Arc;

use inscio_address::{Address, Location};
use inscio_agent::layout::{CALL_BYTES, Command, Judge};
use inscio_trace::Trace;
use rustc_hash::FxHashSet;

use super::recording::{Comparisons, Recording};
use super::remote::field;
use super::session::Task;
use super::translate::Level;
use super::{Snapshot, unsupported};
use crate::shortcuts::Fit;
use crate::{
    Batch, Comparison, LateStart, Novelty, Outcome, Profile, Read, Result, Shortcuts, Shortener,
    Status,
};

/// A profile has at most about so many samples. A time slice lasts until one of several counters is spent, so most have
/// far fewer.
const MAX_SAMPLES: u64 = 800;

impl Snapshot {
    /// Runs `batch` with the shortcuts, and then runs whole what they may have got wrong.
    pub(super) fn run_shortened(
        &mut self,
        batch: &Batch,
        outcomes: &mut Vec<Outcome>,
    ) -> Result<()> {
        let mut settled = vec![None; batch.len()];
        let result = self.settle(batch, &mut settled);
        // After an error, what the runs so far have reached is new to no later one, so their outcomes must not be lost.
        settled.truncate(settled.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        outcomes.extend(
            settled
                .into_iter()
                .map(|it| it.unwrap_or_else(|| unsupported("an error before its run"))),
        );
        result
    }

    /// Puts the outcome of each input of `batch` in `settled`, once that is final.
    fn settle(&mut self, batch: &Batch, settled: &mut [Option<Outcome>]) -> Result<()> {
        let is_late = if self.is_server() {
            self.start_behind_messages(batch)?;
            vec![false; batch.len()]
        } else {
            self.start_behind_reads(batch)?
        };
        let held = self.held_start().cloned();
        let is_stale = |at: usize| {
            is_late[at] && held.as_ref().is_some_and(|it| it.fit(batch.get(at)) != Fit::Exactly)
        };
        let mut stale = Vec::new();
        for from_late_start in [true, false] {
            let group =
                Vec::from_iter((0..batch.len()).filter(|&at| is_late[at] == from_late_start));
            if !from_late_start && !group.is_empty() && !self.is_server() {
                self.drop_prefix()?;
            }
            let Shortcuts { end, postponed_fuel, .. } = &self.shortcuts;
            let is_short = from_late_start || end.is_some() && postponed_fuel.is_none();
            let judge = if is_short { Judge::ShortenedRuns } else { Judge::RealRuns };
            let (mut results, inputs) =
                (Vec::new(), Vec::from_iter(group.iter().map(|&at| batch.get(at))));
            let prepare = |it: &mut Self| it.start_at_first_use().map(|()| true);
            let worked = self.work_through(Command::Run, judge, &inputs, &mut results, prepare);
            let mut doubtful = Vec::new();
            for (at, outcome) in group.into_iter().zip(results) {
                let is_new = judge != Judge::RealRuns && outcome.novelty != Novelty::None;
                let has_failed = matches!(outcome.status, Status::Crashed(_) | Status::OutOfMemory);
                let is_doubtful = outcome.status.is_clean() && is_new;
                if is_stale(at) && (is_doubtful || has_failed) {
                    // Its run will cost the snapshot, so the others go first.
                    stale.push((at, outcome));
                } else if is_doubtful {
                    doubtful.push((at, outcome));
                } else {
                    settled[at] = Some(outcome);
                }
            }
            worked?;
            for (at, outcome) in doubtful {
                settled[at] = Some(self.run_again(batch.get(at), &outcome)?);
            }
        }
        for (at, outcome) in stale {
            settled[at] = Some(self.run_again(batch.get(at), &outcome)?);
        }
        Ok(())
    }

    /// The run that counts, for an `input` that has had a `shortened` one.
    fn run_again(&mut self, input: &[u8], shortened: &Outcome) -> Result<Outcome> {
        let unread_runs = self.counts.unread;
        self.start_for(input, false)?;
        let task = Task { keep_probes: true, ..self.task(Command::Run)? };
        let task = self.ending_as_postponed(task)?;
        let mut whole = self.work_once(task, &[input], |_| {})?;
        self.counts.unread = unread_runs;
        if shortened.novelty == Novelty::Code
            && !(whole.status.is_clean() && whole.novelty == Novelty::Code)
        {
            let (session, probes) = self.session()?;
            probes.forget_unconfirmed(field!(session.shared(), coverage), &shortened.probes);
        }
        if whole.novelty == Novelty::None {
            whole.probes.clear();
        }
        Ok(whole)
    }

    /// The payload for `variant`, once the agent holds the site of the copies.
    fn held_payload(&mut self, variant: &[u8]) -> Result<Option<Vec<u8>>> {
        let is_held = self.hold_sites(self.entered.len())?;
        Ok(self.copies().filter(|_| is_held).map(|copies| copies.payload(variant)))
    }

    /// Makes `task` end where the shortcuts say.
    pub(super) fn ending_early<'a>(&mut self, task: Task<'a>) -> Result<Task<'a>> {
        let Some(end) = self.shortcuts.end.clone() else { return Ok(task) };
        let cache = &mut self.session()?.0.cache;
        let address = cache.code.modules().find(&end);
        address.into_iter().for_each(|address| cache.set_early_end(address.0, &end));
        Ok(Task { ends_early: address.is_some(), ..task })
    }

    /// The same for runs that count, which end early only if their rest is postponed.
    pub(super) fn ending_as_postponed<'a>(&mut self, task: Task<'a>) -> Result<Task<'a>> {
        match self.shortcuts.postponed_fuel {
            Some(postponed_fuel) => self.ending_early(Task { postponed_fuel, ..task }),
            None => Ok(task),
        }
    }
}

impl Shortener for Snapshot {
    fn profile(&mut self, input: &[u8]) -> Result<Profile> {
        self.leave()?;
        self.start_at_first_use()?;
        let task = Task::new(Command::LogReads, Level::Edges, self.limits);
        let cost = self.work_once(task, &[input], |_| {})?.cost;
        let mut profile = Profile::default();
        let task = Task {
            sample_fuel: cost / MAX_SAMPLES + 1,
            recording: Some(Recording::Stacks { profile: &mut profile, fuel: 0 }),
            ..Task::new(Command::LogReads, Level::Edges, self.limits)
        };
        self.work_once(task, &[input], |_| {})?;
        Ok(profile)
    }

    fn reads(&mut self, input: &[u8]) -> Result<Vec<Read>> {
        let (mut reads, source) = (Vec::new(), self.launcher.target().source);
        if source.is_file() {
            self.leave()?;
            self.start_at_first_use()?;
            let task =
                self.ending_early(Task::new(Command::LogReads, Level::Edges, self.limits))?;
            self.work_once(task, &[input], |session| reads = session.logged_reads())?;
        }
        reads.retain(|read| read.bytes.end <= input.len());
        Ok(reads)
    }

    fn set_shortcuts(&mut self, shortcuts: &Shortcuts) {
        self.shortcuts.clone_from(shortcuts);
    }

    fn try_shortened(&mut self, input: &[u8]) -> Result<Outcome> {
        self.leave_sites()?;
        match self.shortcuts.start.clone().filter(|wanted| wanted.agrees_with(input)) {
            Some(wanted) if wanted.ignores_length && self.held_start().is_some() => {}
            Some(wanted) if wanted.ignores_length => _ = self.hold_start(wanted, None)?,
            _ => self.start_for(input, true)?,
        }
        let task = Task { keep_probes: true, remembers: false, ..self.task(Command::Run)? };
        let task = self.ending_early(task)?;
        self.work_once(task, &[input], |_| {})
    }

    fn skipped_executions(&mut self, input: &[u8], instruction: Address) -> Result<Option<u64>> {
        self.leave_sites()?;
        match self.shortcuts.start.clone().filter(|wanted| wanted.agrees_with(input)) {
            Some(it) => self.hold_start(LateStart { base: input.into(), ..it }, Some(instruction)),
            None => Ok(None),
        }
    }

    fn arguments(&mut self, input: &[u8]) -> Result<Vec<[u8; CALL_BYTES]>> {
        self.leave()?;
        self.start_at_first_use()?;
        let mut arguments = FxHashSet::default();
        self.log_comparisons(Command::Run, input, Recording::Arguments(&mut arguments))?;
        Ok(Vec::from_iter(arguments))
    }

    fn enter_copies(
        &mut self,
        input: &[u8],
        place: &Location,
        bytes: &Arc<[u8]>,
    ) -> Result<Option<(Vec<Range<usize>>, u64)>> {
        self.find_copies(input, place, bytes)
    }

    fn run_variants(&mut self, variants: &[&[u8]], trial: bool) -> Result<Vec<Outcome>> {
        /// So many payloads are made at a time, since each may be large.
        const GROUP: usize = 256;
        let mut outcomes = Vec::new();
        for group in variants.chunks(if trial { 1 } else { GROUP }) {
            let payloads =
                Vec::from_iter(group.iter().filter_map(|it| Some(self.copies()?.payload(it))));
            let payloads = Vec::from_iter(payloads.iter().map(Vec::as_slice));
            if !trial {
                let prepare = |it: &mut Self| it.hold_sites(it.entered.len());
                self.work_through(
                    Command::RunInMemory,
                    Judge::Variants,
                    &payloads,
                    &mut outcomes,
                    prepare,
                )?;
            } else if let Some(payload) = self.held_payload(group[0])? {
                let task = Task {
                    keep_probes: true,
                    remembers: false,
                    ..self.task(Command::RunInMemory)?
                };
                let task = self.ending_early(task)?;
                outcomes.push(self.work_once(task, &[&payload], |_| {})?);
            }
        }
        Ok(outcomes)
    }

    fn trace_variant(&mut self, variant: &[u8], budget: usize) -> Result<(Trace, Status)> {
        match self.held_payload(variant)? {
            Some(payload) => self.record(Command::RunInMemory, &[&payload], budget),
            None => Ok((Trace::default(), Status::Unsupported("no site is entered".into()))),
        }
    }

    fn compare_variant(&mut self, variant: &[u8]) -> Result<Vec<Comparison>> {
        let mut comparisons = Comparisons::default();
        if let Some(payload) = self.held_payload(variant)? {
            self.log_comparisons(
                Command::RunInMemory,
                &payload,
                Recording::Comparisons(&mut comparisons),
            )?;
        }
        Ok(comparisons.all)
    }
}
