//! Runs under the heap checker, for the heap stage and for other fuzzers' findings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use inscio_address::Location;
use inscio_engine::heap::{CheckedRun, HeapChecker};
use inscio_engine::{Batch, Limits, Status};
use inscio_findings::Loan;

use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::{Event, Result};

/// How many samples the checker gets first, to learn which misuses are usual for the program.
const MAX_SAMPLES: usize = 16;

/// What inputs are checked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// All misuses, which then count as usual for the program.
    Samples,
    /// All misuses.
    Whole,
    /// All but unset values, in half the time.
    Quick,
}

/// Runs that the checker is making on its own thread.
pub(crate) struct Checking {
    purpose: Purpose,
    loan: Loan<Checked>,
}

/// What has come of those.
pub(crate) struct Checked {
    /// The real inputs.
    inputs: Batch,
    /// One for each input, or none if the checker cannot be started.
    pub runs: Vec<CheckedRun>,
    /// What the user should know of the checker.
    note: Option<String>,
    pub time: Duration,
}

impl Checking {
    /// Has the checker start on `inputs`, which are real ones.
    pub fn begin(
        evaluator: &mut Evaluator,
        inputs: Batch,
        limits: Limits,
        purpose: Purpose,
    ) -> Self {
        let (trial, started) = (inputs.iter().next().unwrap_or_default().to_vec(), Instant::now());
        let job = move |checker: Result<&mut HeapChecker, String>| {
            let (runs, note) = match checker {
                Ok(checker) => check_with(checker, &inputs, limits, purpose)?,
                Err(why) => (
                    Vec::new(),
                    Some(format!("the heap is not checked, so only crashes are found: {why}")),
                ),
            };
            Ok(Checked { inputs, runs, note, time: started.elapsed() })
        };
        Self { purpose, loan: evaluator.confirmer.lend_heap_checker(&trial, limits, job) }
    }

    /// Reports the misuses, if the runs are over within `patience`.
    pub fn finish(&self, evaluator: &mut Evaluator, patience: Duration) -> Result<Option<Checked>> {
        let Some(checked) = self.loan.wait(patience).transpose()? else { return Ok(None) };
        let are_samples = self.purpose == Purpose::Samples;
        if let Some(note) = checked.note.clone() {
            evaluator.shared.tell_once("heap", || Event::Note(note));
        }
        evaluator.executor.count_detector_runs(checked.runs.len(), checked.time);
        for (input, run) in checked.inputs.iter().zip(&checked.runs) {
            // The checker runs from a snapshot too, so what it sees of a diverted input is no evidence.
            if !run.detections.is_empty() && evaluator.executor.is_diverted(input)? {
                continue;
            }
            let Evaluator { shared, confirmer, executor, .. } = evaluator;
            let generous = executor.limits.generous;
            let found =
                shared.findings.report_checked(confirmer, input, run, are_samples, generous)?;
            found.into_iter().for_each(|finding| evaluator.announce(finding));
        }
        Ok(Some(checked))
    }
}

fn check_with(
    checker: &mut HeapChecker,
    inputs: &Batch,
    limits: Limits,
    purpose: Purpose,
) -> inscio_engine::Result<(Vec<CheckedRun>, Option<String>)> {
    match purpose {
        Purpose::Quick => Ok((checker.run_batch_quickly(inputs, limits)?, None)),
        Purpose::Whole => Ok((checker.run_batch(inputs, limits)?, None)),
        Purpose::Samples => {
            let note = checker.obstacle()?.map(|it| format!("the heap is not checked: {it}"));
            let mut runs = Vec::new();
            for input in inputs.iter() {
                checker.learn_from(input, limits)?;
                runs.extend(checker.run_batch(&Batch::from_iter([input]), limits)?);
            }
            Ok((runs, note))
        }
    }
}

/// Runs one real input under the checker, and reports its misuses.
pub(crate) fn check_now(evaluator: &mut Evaluator, input: &[u8]) -> Result<()> {
    let (inputs, limits) = (Batch::from_iter([input]), evaluator.executor.limits.generous);
    Checking::begin(evaluator, inputs, limits, Purpose::Whole)
        .finish(evaluator, Duration::MAX)
        .map(drop)
}

/// What a worker knows of whether the heap checker works on the program.
#[derive(Default)]
pub(crate) struct HeapCheck {
    /// `None` until it has been tried.
    pub works: Option<bool>,
    /// The most misuses that a sample has.
    pub usual_errors: usize,
    /// The first runs, while they are under way.
    trial: Option<(Checking, Vec<Arc<Testcase>>)>,
}

impl HeapCheck {
    /// Starts the checker unless that has been tried, and waits for it with this much `patience`. Gives the time that
    /// the start took if it has just ended.
    pub fn start(evaluator: &mut Evaluator, patience: Duration) -> Result<Option<Duration>> {
        if evaluator.heap_check.works.is_some() {
            return Ok(None);
        } else if !evaluator.shared.options.checks_heap || evaluator.executor.inspector().is_none()
        {
            evaluator.heap_check.works = Some(false);
            return Ok(None);
        }
        let (checking, samples) = match evaluator.heap_check.trial.take() {
            Some(trial) => trial,
            None => Self::begin_trial(evaluator)?,
        };
        let Some(Checked { runs, time, .. }) = checking.finish(evaluator, patience)? else {
            evaluator.heap_check.trial = Some((checking, samples));
            return Ok(None);
        };
        evaluator.heap_check.works = Some(!runs.is_empty());
        for (sample, run) in samples.iter().zip(&runs) {
            note_checked(evaluator, sample, run);
        }
        evaluator.heap_check.usual_errors = runs.iter().map(proven_misuses).max().unwrap_or(0);
        Ok(Some(time))
    }

    fn begin_trial(evaluator: &mut Evaluator) -> Result<(Checking, Vec<Arc<Testcase>>)> {
        let all = evaluator.corpus.testcases_from(0);
        let mut samples =
            Vec::from_iter(all.iter().filter(|it| it.entry.is_sample()).take(MAX_SAMPLES).cloned());
        // With the samples deleted from the queue, no misuse counts as usual.
        let purpose = if samples.is_empty() { Purpose::Whole } else { Purpose::Samples };
        samples.extend(all.into_iter().take(usize::from(samples.is_empty())));
        let inputs = samples.iter().map(|it| it.entry.bytes()).collect::<Result<_>>()?;
        let limits = evaluator.executor.limits.generous;
        Ok((Checking::begin(evaluator, inputs, limits, purpose), samples))
    }
}

/// Books the `run` of `testcase` under the checker.
pub(crate) fn note_checked(evaluator: &Evaluator, testcase: &Testcase, run: &CheckedRun) {
    let is_first = lock(&testcase.learnt).heap_errors.replace(proven_misuses(run)).is_none();
    let is_whole = !matches!(run.status, Status::Unsupported(_));
    lock(&evaluator.shared.progress).checked += usize::from(is_first && is_whole);
}

/// An input with only a suspicion is worth mutating further, until it crashes.
fn proven_misuses(run: &CheckedRun) -> usize {
    run.detections.iter().filter(|it| it.suspected_by().is_none()).count()
}

/// Reports the suspicion that `input` takes the instruction at `place` one element beyond an array.
pub(crate) fn report_local_overrun(
    evaluator: &mut Evaluator,
    input: &[u8],
    place: &Location,
) -> Result<()> {
    let Evaluator { shared, confirmer, executor, .. } = evaluator;
    let input = &executor.real_input(input)?;
    if !executor.is_diverted(input)? {
        shared.findings.report_local_overrun(confirmer, input, place, executor.limits.generous)?;
    }
    Ok(())
}
