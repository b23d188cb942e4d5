//! Runs under the heap checker, for the heap stage and for other fuzzers' findings.

use std::time::Instant;

use inscio_address::Location;
use inscio_engine::heap::CheckedRun;
use inscio_engine::{Batch, Limits, Status};

use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::{Event, Result};

/// How many samples the checker gets first, to learn which misuses are usual for the program.
const MAX_SAMPLES: usize = 16;

/// What is known of whether the heap checker works on the program.
#[derive(Default)]
pub(crate) struct HeapCheck {
    /// `None` until it has been tried.
    pub works: Option<bool>,
    /// The most misuses that a sample has.
    pub usual_errors: usize,
}

impl HeapCheck {
    /// Starts the checker unless that has been tried, and says whether it works.
    pub fn start(&mut self, evaluator: &mut Evaluator) -> Result<bool> {
        if self.works.is_none() {
            let is_wanted = evaluator.shared.options.checks_heap;
            let has_snapshot = evaluator.executor.inspector().is_some();
            self.works = Some(is_wanted && has_snapshot && self.check_samples(evaluator)?);
        }
        Ok(self.works == Some(true))
    }

    fn check_samples(&mut self, evaluator: &mut Evaluator) -> Result<bool> {
        let (input, limits) =
            (evaluator.corpus.get(0).entry.bytes()?, evaluator.executor.limits.generous);
        let (works, note) = match evaluator.confirmer.heap_checker(&input, limits)? {
            Ok(checker) => {
                (true, checker.obstacle()?.map(|it| format!("the heap is not checked: {it}")))
            }
            Err(reason) => (
                false,
                Some(format!("the heap is not checked, so only crashes are found: {reason}")),
            ),
        };
        if let Some(note) = note {
            evaluator.shared.tell_once("heap", || Event::Note(note));
        }
        if !works {
            return Ok(false);
        }
        let testcases = evaluator.corpus.testcases_from(0).into_iter();
        for sample in testcases.filter(|it| it.entry.is_sample()).take(MAX_SAMPLES) {
            let batch = Batch::from_iter([sample.entry.bytes()?]);
            if let Ok(checker) = evaluator.confirmer.heap_checker(&[], limits)? {
                checker.learn_from(batch.get(0), limits)?;
            }
            for run in run_and_report(evaluator, &batch, limits, Purpose::Samples)? {
                note_checked(evaluator, &sample, &run);
                self.usual_errors = self.usual_errors.max(proven_misuses(&run));
            }
        }
        Ok(true)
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

/// Runs `batch` under the checker, and reports its misuses.
pub(crate) fn check_heap(
    evaluator: &mut Evaluator,
    batch: &Batch,
    limits: Limits,
) -> Result<Vec<CheckedRun>> {
    run_and_report(evaluator, batch, limits, Purpose::Whole)
}

/// The same, but for unset values.
pub(crate) fn check_quickly(
    evaluator: &mut Evaluator,
    batch: &Batch,
    limits: Limits,
) -> Result<Vec<CheckedRun>> {
    run_and_report(evaluator, batch, limits, Purpose::Quick)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Samples,
    Whole,
    Quick,
}

/// Reports the suspicion that `input` takes the instruction at `place` one element beyond an array.
pub(crate) fn report_local_overrun(
    evaluator: &mut Evaluator,
    input: &[u8],
    place: &Location,
) -> Result<()> {
    let Evaluator { shared, confirmer, executor, .. } = evaluator;
    if !executor.is_diverted(input)? {
        shared.findings.report_local_overrun(confirmer, input, place, executor.limits.generous)?;
    }
    Ok(())
}

fn run_and_report(
    evaluator: &mut Evaluator,
    batch: &Batch,
    limits: Limits,
    purpose: Purpose,
) -> Result<Vec<CheckedRun>> {
    let Ok(checker) = evaluator.confirmer.heap_checker(&[], limits)? else { return Ok(Vec::new()) };
    let started = Instant::now();
    let runs = match purpose {
        Purpose::Quick => checker.run_batch_quickly(batch, limits)?,
        _ => checker.run_batch(batch, limits)?,
    };
    let are_samples = purpose == Purpose::Samples;
    evaluator.executor.count_detector_runs(runs.len(), started);
    for (input, run) in batch.iter().zip(&runs) {
        // The checker runs from a snapshot too, so what it sees of a diverted input is no evidence.
        if !run.detections.is_empty() && evaluator.executor.is_diverted(input)? {
            continue;
        }
        let Evaluator { shared, confirmer, executor, .. } = evaluator;
        let generous = executor.limits.generous;
        let found = shared.findings.report_checked(confirmer, input, run, are_samples, generous)?;
        found.into_iter().for_each(|finding| evaluator.announce(finding));
    }
    Ok(runs)
}
