//! A campaign's findings, shared by its workers.
//!
//! A worker reports every failure here. Most belong to a group that is settled, and are only
//! counted. For the others the lock is let go while the worker's own [`Confirmer`] runs the
//! unmodified program, and taken again to record what came of that.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use inscio_address::Location;
use inscio_engine::heap::{CheckedRun, Detection, HeapAccess};
use inscio_engine::{Fault, Limits, Outcome};
use inscio_folder::Instance;

use crate::changes::{self, Change};
use crate::confirm::{Verdict, doubt_after};
use crate::failure::Failure;
use crate::groups::{Evidence, Groups};
use crate::identity::Key;
use crate::read::sorted;
use crate::store::Input;
use crate::stored::Record;
use crate::{ConfirmedBy, Confirmer, Experiment, Finding, Kind, Repeats, Result, Status};

/// How many findings there are of each sort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Crashes of the unmodified program.
    pub confirmed: usize,
    /// Crashes with no such input yet.
    pub unconfirmed: usize,
    /// Crashes that no input on their path can cause.
    pub refuted: usize,
    /// Hangs.
    pub hangs: usize,
    /// Runs that asked for too much memory.
    pub out_of_memory: usize,
}

/// The findings of one fuzzer instance. Workers share it; none waits while another confirms.
#[derive(Debug)]
pub struct Findings {
    groups: Mutex<Groups>,
    instance: Instance,
    /// Held while the files are behind `groups`. A worker that only counts does not take it.
    unwritten: Mutex<VecDeque<Change>>,
}

impl Findings {
    /// Opens the findings in an instance's folder, such as `OUT/default`, with those of earlier runs.
    pub fn open(instance: &Path) -> Result<Self> {
        let groups = Groups::open(instance)?.into();
        Ok(Self { groups, instance: Instance::at(instance), unwritten: Mutex::default() })
    }

    /// Takes the outcome of a real input, and gives the finding if it confirms a new one.
    ///
    /// Every outcome that is not clean, or is novel, belongs here. One that is nothing, or is
    /// confirmed already, costs no run.
    pub fn report(
        &self,
        confirmer: &mut Confirmer,
        input: &[u8],
        outcome: &Outcome,
        limits: Limits,
    ) -> Result<Option<Finding>> {
        let candidate = match &outcome.status {
            inscio_engine::Status::Crashed(fault) => {
                let Some(candidate) = self.candidate(confirmer, fault, input.len()) else {
                    return Ok(None);
                };
                Some(candidate)
            }
            _ if confirmer.suspects(outcome) => None,
            _ => return Ok(None),
        };
        let has_crashed = candidate.is_some();
        self.try_plainly(confirmer, candidate, has_crashed, input, limits)
    }

    /// Counts the crash of an input of this `length`, and gives its failure if that needs plain runs.
    pub(crate) fn candidate(
        &self,
        confirmer: &Confirmer,
        fault: &Fault,
        length: usize,
    ) -> Option<Failure> {
        let mut groups = self.lock();
        let key = groups.key_of(fault);
        let is_wanted =
            groups.wants_tried(key, ConfirmedBy::PlainRun, length, confirmer.has_time());
        is_wanted.then(|| Failure::of_fault(key, fault))
    }

    /// Takes a real input's run under the detectors, and gives the findings that it confirms.
    ///
    /// Only the first misuse that is not known counts, as the rest may follow from it. But all of a
    /// sample's do, and are passed over in later runs.
    pub fn report_checked(
        &self,
        confirmer: &mut Confirmer,
        input: &[u8],
        run: &CheckedRun,
        is_sample: bool,
        limits: Limits,
    ) -> Result<Vec<Finding>> {
        let (mut found, mut is_over) = (Vec::new(), false);
        let mut has_misused = false;
        for detection in confirmer.causes.unusual(run) {
            let seen = Failure::of_detection(detection);
            let (key, by) = (seen.key, seen.detector());
            // What lies beside a block or a variable has not been set either.
            if is_over || has_misused && by == ConfirmedBy::UnsetCheck {
                break;
            }
            has_misused = true;
            let is_smash = matches!(detection, Detection::Frame { access: HeapAccess::Write, .. });
            if let Some(detector) = detection.suspected_by() {
                self.suspect(confirmer, (detection, detector), input, limits)?;
                continue;
            }
            confirmer
                .causes
                .background
                .extend((is_sample && by != ConfirmedBy::UnsetCheck).then_some(key));
            is_over = !is_sample && (is_smash || !self.lock().is_confirmed(key));
            if !self.lock().wants_tried(key, by, input.len(), confirmer.has_time()) {
                continue;
            }
            let Some(failure) = confirmer.repeat_misuse(input, limits, detection)? else {
                continue;
            };
            if !self.lock().is_confirmed(key) {
                found.extend(self.try_plainly(confirmer, None, false, input, limits)?);
                if let Some(denial) = confirmer.denial {
                    let doubt = Some(doubt_after(denial));
                    let verdict = Verdict { failure: Some(failure), repeats: None, doubt };
                    self.update(|groups| groups.doubt(None, verdict, input))?;
                    continue;
                }
            }
            found.extend(self.confirm_misuse(confirmer, Some(key), failure, input)?);
        }
        Ok(found)
    }

    /// Records the suspicion that the instruction at `place`, which no mutant has taken further than
    /// `input` does, goes one element beyond an array.
    #[doc(hidden)]
    pub fn report_local_overrun(
        &self,
        confirmer: &mut Confirmer,
        input: &[u8],
        place: &Location,
        limits: Limits,
    ) -> Result<()> {
        let Ok(checker) = confirmer.heap_checker(input, limits)? else { return Ok(()) };
        for detection in checker.local_overruns(input, limits)? {
            let is_there =
                Failure::of_detection(&detection).frames.iter().take(2).any(|it| it == place);
            if let Some(detector) = detection.suspected_by().filter(|_| is_there) {
                self.suspect(confirmer, (&detection, detector), input, limits)?;
            }
        }
        Ok(())
    }

    /// Records what a detector only infers, if that is new and another run shows it too.
    fn suspect(
        &self,
        confirmer: &mut Confirmer,
        (detection, detector): (&Detection, &str),
        input: &[u8],
        limits: Limits,
    ) -> Result<()> {
        let key = Failure::of_detection(detection).key;
        let is_shorter = self.lock().has_longer_suspect(key, input.len()) && confirmer.has_time();
        if !is_shorter && let Some(known) = self.lock().finding(key) {
            known.count = known.count.saturating_add(1);
            return Ok(());
        }
        // What does not repeat is tried ever more rarely.
        if !self.lock().wants_tried(key, ConfirmedBy::HeapCheck, input.len(), confirmer.has_time())
        {
            return Ok(());
        }
        let Some(failure) = confirmer.repeat_misuse(input, limits, detection)? else {
            return Ok(());
        };
        let input = Input { bytes: input, extension: confirmer.target.extension.as_deref() };
        self.update(|groups| groups.suspect(failure, detector, input))
    }

    /// Records a misuse that two runs of `input` under the detectors have shown.
    pub(crate) fn confirm_misuse(
        &self,
        confirmer: &mut Confirmer,
        candidate: Option<Key>,
        failure: Failure,
        input: &[u8],
    ) -> Result<Option<Finding>> {
        if let doubt @ Some(_) = confirmer.wrong_call(&failure, input)? {
            let verdict = Verdict { failure: Some(failure), repeats: None, doubt };
            return self.update(|groups| groups.doubt(None, verdict, input)).map(|()| None);
        }
        let input = Input { bytes: input, extension: confirmer.target.extension.as_deref() };
        let (by, repeats) = (failure.detector(), Some(Repeats { failed: 2, runs: 2 }));
        self.update(|groups| groups.confirm(candidate, failure, Evidence { by, repeats, input }))
    }

    /// An input that `has_crashed` before gets more runs to show that again.
    pub(crate) fn try_plainly(
        &self,
        confirmer: &mut Confirmer,
        candidate: Option<Failure>,
        has_crashed: bool,
        input: &[u8],
        limits: Limits,
    ) -> Result<Option<Finding>> {
        let is_known = |key| self.lock().is_settled(key, input.len());
        let verdict = confirmer.judge(input, limits, has_crashed, is_known);
        self.record(confirmer, candidate, verdict, input)
    }

    /// Keeps an input whose runs were cut short, for whoever looks at the campaign later.
    pub(crate) fn keep_stopped(&self, candidate: Option<Failure>, input: &[u8]) -> Result<()> {
        let doubt = Some("the campaign was stopped before it could be confirmed".into());
        let verdict = Verdict { failure: None, repeats: None, doubt };
        self.update(|groups| groups.doubt(candidate, verdict, input))
    }

    /// Records what the plain runs of `input` have shown, and gives the finding if it is new.
    pub(crate) fn record(
        &self,
        confirmer: &Confirmer,
        candidate: Option<Failure>,
        verdict: Result<Verdict>,
        input: &[u8],
    ) -> Result<Option<Finding>> {
        let verdict = match verdict {
            Err(error) if error.is_interrupted() => {
                return self.keep_stopped(candidate, input).and(Err(error));
            }
            verdict => verdict?,
        };
        let named = Input { bytes: input, extension: confirmer.target.extension.as_deref() };
        let evidence =
            Evidence { by: ConfirmedBy::PlainRun, repeats: verdict.repeats, input: named };
        self.update(|groups| match verdict.failure.clone() {
            // A crash that is a hang or a memory hog natively is not that crash confirmed.
            Some(failure)
                if verdict.doubt.is_none() && candidate.is_some() && !failure.kind.is_crash() =>
            {
                let doubt =
                    Some(format!("the unmodified program fails in another way: {}", failure.kind));
                groups.doubt(candidate, Verdict { failure: None, repeats: None, doubt }, input)?;
                groups.confirm(None, failure, evidence)
            }
            Some(failure) if verdict.doubt.is_none() => {
                groups.confirm(candidate.map(|c| c.key), failure, evidence)
            }
            _ => groups.doubt(candidate, verdict, input).map(|()| None),
        })
    }

    /// Counts a crash in memory if its group is known, and gives that group's status.
    pub fn count(&self, fault: &Fault) -> Option<Status> {
        let mut groups = self.lock();
        let key = groups.key_of(fault);
        let finding = groups.finding(key)?;
        finding.count = finding.count.saturating_add(1);
        Some(finding.status)
    }

    /// Whether a crash belongs to a group that is known.
    #[doc(hidden)]
    pub fn knows(&self, fault: &Fault) -> bool {
        let mut groups = self.lock();
        let key = groups.key_of(fault);
        groups.finding(key).is_some()
    }

    /// Records a crash in memory for which there is no real input; `note` says why.
    ///
    /// A group stays refuted only while none of its other experiments is left undecided.
    pub fn report_in_memory(
        &self,
        fault: &Fault,
        experiment: Experiment,
        refuted: bool,
        note: String,
    ) -> Result<()> {
        self.update(|groups| {
            let key = groups.key_of(fault);
            let failure = Failure::of_fault(key, fault);
            let status = if refuted { Status::Refuted } else { Status::Unconfirmed };
            let count = match groups.finding(key).cloned() {
                Some(known) if known.input.is_some() => return Ok(()),
                Some(known)
                    if status < known.status
                        || groups.store.experiment(key).as_ref() == Some(&experiment) =>
                {
                    known.count
                }
                None if !groups.is_full() => 1,
                _ => return Ok(()),
            };
            groups.store.save_experiment(key, experiment)?;
            let finding = Finding { status, count, note: Some(note), ..failure.unconfirmed() };
            groups.save(Record::new(key, finding))
        })
    }

    /// What repeats the finding `id` in memory, if that is where it was seen.
    pub fn experiment(&self, id: &str) -> Option<Experiment> {
        let groups = self.lock_written();
        groups.store.experiment(groups.records().find(|record| record.finding.id == id)?.key)
    }

    /// A finding that has got its first input, and that nobody has been given before.
    #[doc(hidden)]
    pub fn take_untrimmed(&self) -> Option<Finding> {
        let key = self.lock().untrimmed.pop()?;
        self.lock_written().finding(key).cloned()
    }

    /// How many there are of each sort.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        for Record { finding, .. } in self.lock_written().records() {
            *match (finding.kind, finding.status) {
                (Kind::Hang, _) => &mut counts.hangs,
                (Kind::OutOfMemory, _) => &mut counts.out_of_memory,
                (_, Status::Confirmed) => &mut counts.confirmed,
                (_, Status::Unconfirmed) => &mut counts.unconfirmed,
                (_, Status::Refuted) => &mut counts.refuted,
            } += 1;
        }
        counts
    }

    /// All of them: confirmed crashes first, hangs and memory hogs last.
    pub fn list(&self) -> Vec<Finding> {
        sorted(self.lock_written().records().map(|record| record.finding.clone()).collect())
    }

    /// Writes the counts that have changed. All else is on disk as soon as it is known.
    pub fn save(&self) -> Result<()> {
        self.update(Groups::save_counts)
    }

    /// Changes the groups, and then their files.
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Groups) -> Result<T>) -> Result<T> {
        let mut unwritten = lock(&self.unwritten);
        let mut groups = self.lock();
        let result = change(&mut groups);
        unwritten.extend(groups.store.changes.drain(..));
        drop(groups);
        changes::apply(&mut unwritten, &self.instance).and(result)
    }

    /// The groups, once their files are written: nobody may hear of a finding before that.
    fn lock_written(&self) -> MutexGuard<'_, Groups> {
        let _unwritten = lock(&self.unwritten);
        self.lock()
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, Groups> {
        lock(&self.groups)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
