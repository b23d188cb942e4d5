//! Cutting out of a favoured input what its coverage does not need, and out of a new finding's what its bug does not.
//!
//! A mutant inherits all the bugs of its ancestors. If those stayed in a finding's input, a sanitizer or a
//! debugger would show whichever comes first, and not the finding.

use std::fs;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Batch, Status};
use inscio_findings::Finding;

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::heap_check::{check_heap, report_local_overrun};
use crate::time_shares::Weight;

/// Its worth shows in the other stages' yield, so its share is fixed.
const WEIGHT: Weight = Weight { max: 0.15, min: 0.15 };
/// Shorter inputs gain little, and would lose the data that waits behind their next branch.
const MIN_LENGTH: usize = 96;
const MIN_PIECE: usize = 4;

/// How hard an input is cut.
struct Trimming {
    min_length: usize,
    /// Pieces down to one part in this many of the input are always tried; smaller ones while cuts succeed.
    coarse_parts: usize,
    max_runs: usize,
    max_effort: Effort,
}

const OF_TESTCASE: Trimming =
    Trimming { min_length: MIN_LENGTH, coarse_parts: 8, max_runs: 128, max_effort: Effort::MAX };
const OF_FINDING: Trimming =
    Trimming { min_length: 0, coarse_parts: 64, max_runs: 256, max_effort: 200 * MILLISECOND };

/// The user's samples stay as they are: what the program has yet to reach may be in them.
fn is_eligible(testcase: &Testcase) -> bool {
    testcase.is_favoured() && testcase.length() > MIN_LENGTH && !testcase.entry.is_sample()
}

pub(super) fn turn(evaluator: &mut Evaluator) -> Result<Turn> {
    if let Some(finding) = evaluator.shared.findings.take_untrimmed() {
        trim_finding(evaluator, &finding)?;
    } else if let Some(testcase) = evaluator.corpus.take_for("trim", is_eligible) {
        trim_testcase(evaluator, &testcase)?;
    } else {
        return Ok(Turn::Idle);
    }
    Ok(Turn::Worked(WEIGHT))
}

fn trim_testcase(evaluator: &mut Evaluator, testcase: &Testcase) -> Result<()> {
    let original = evaluator.executor.select(testcase)?;
    let mut kept = evaluator.executor.run(&original)?;
    let input = OF_TESTCASE.cut(evaluator, &original, |evaluator, shorter| {
        let outcome = evaluator.executor.run(shorter)?;
        if outcome.status != kept.status || outcome.probes != kept.probes {
            return evaluator.judge(shorter, &outcome, testcase).map(|()| false);
        }
        kept = outcome;
        Ok(true)
    })?;
    if input.len() < original.len() && kept.status.is_clean() {
        evaluator.shared.queue.replace(&testcase.entry, &input)?;
        testcase.shorten(input.len(), kept.cost);
    }
    Ok(())
}

/// What is left is reported like any other input, so the finding takes it only if it is confirmed anew.
fn trim_finding(evaluator: &mut Evaluator, finding: &Finding) -> Result<()> {
    // The file is gone if another worker has just put a shorter one in its place.
    let original = finding.input.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
    if original.len() <= MIN_LENGTH
        || !finding.kind.is_crash()
        || evaluator.executor.inspector().is_none()
    {
        return Ok(());
    }
    let limits = evaluator.executor.limits.generous;
    if finding.is_silent() {
        let input = OF_FINDING.cut(evaluator, &original, |evaluator, shorter| {
            Ok(evaluator.confirmer.seems_to_show(finding, shorter, limits)?)
        })?;
        return match finding.own_frame().filter(|_| finding.is_local_suspect()) {
            Some(place) => report_local_overrun(evaluator, &input, place),
            None => check_heap(evaluator, &Batch::from_iter([input]), limits).map(drop),
        };
    }
    let mut kept = evaluator.executor.run_generously(&original)?;
    let Status::Crashed(fault) = kept.status.clone() else { return Ok(()) };
    let parent = evaluator.corpus.get(0);
    let input = OF_FINDING.cut(evaluator, &original, |evaluator, shorter| {
        let outcome = evaluator.executor.run_generously(shorter)?;
        if !matches!(&outcome.status, Status::Crashed(it) if (it.signal, &it.frames) == (fault.signal, &fault.frames)) {
            return evaluator.judge(shorter, &outcome, &parent).map(|()| false);
        }
        kept = outcome;
        Ok(true)
    })?;
    evaluator.report(&input, &kept).map(drop)
}

impl Trimming {
    /// Cuts pieces of halving size out of `original`, where what is left `passes`.
    fn cut(
        &self,
        evaluator: &mut Evaluator,
        original: &[u8],
        mut passes: impl FnMut(&mut Evaluator, &[u8]) -> Result<bool>,
    ) -> Result<Vec<u8>> {
        let (mut input, started) = (original.to_vec(), effort::now());
        let (mut piece, mut runs) = (input.len() / 2, 0);
        while piece >= MIN_PIECE {
            let length_before = input.len();
            // From the end, where a cut moves the least.
            let mut end = input.len();
            while end >= piece
                && input.len() > self.min_length
                && runs < self.max_runs
                && effort::now() - started < self.max_effort
                && !evaluator.shared.should_stop()
            {
                let shorter = [&input[..end - piece], &input[end..]].concat();
                if passes(evaluator, &shorter)? {
                    input = shorter;
                }
                (end, runs) = (end - piece, runs + 1);
            }
            if input.len() == length_before && piece <= original.len() / self.coarse_parts {
                break;
            }
            piece /= 2;
        }
        Ok(input)
    }
}
