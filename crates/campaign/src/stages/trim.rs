//! Cutting out of a favoured input what its coverage does not need, and out of a new finding's what its bug does not.
//!
//! A mutant inherits all the bugs of its ancestors. If those stayed in a finding's input, a sanitizer or a
//! debugger would show whichever comes first, and not the finding.

use std::fs;
use std::sync::Arc;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Novelty, Status};
use inscio_findings::Finding;

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::heap_check::{check_now, report_local_overrun};
use crate::queue::Origin;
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
}

const OF_TESTCASE: Trimming = Trimming { min_length: MIN_LENGTH, coarse_parts: 8, max_runs: 128 };
const OF_FINDING: Trimming = Trimming { min_length: 0, coarse_parts: 64, max_runs: 256 };
const FINDING_EFFORT: Effort = 200 * MILLISECOND;

/// A turn that trims a testcase lasts for a few of its runs, within these bounds.
const MIN_SLICE: Effort = 20 * MILLISECOND;
const MAX_SLICE: Effort = 300 * MILLISECOND;
const RUNS_PER_SLICE: Effort = 4;
/// A sample stays as it is, since what the program has yet to reach may be in it. One of this length gets a short copy.
const LONG_SAMPLE: usize = 4 << 10;
/// So many of its first bytes are inputs too, whatever they reach.
const START_LENGTHS: [usize; 3] = [256, 4 << 10, 64 << 10];
const STARTS_WEIGHT: Weight = Weight { max: 3.0, min: 3.0 };

fn is_eligible(testcase: &Testcase) -> bool {
    match testcase.entry.is_sample() {
        true => testcase.length() >= LONG_SAMPLE && testcase.layer().is_none(),
        false => testcase.is_favoured() && testcase.length() > MIN_LENGTH,
    }
}

#[derive(Default)]
pub(super) struct Trim {
    current: Option<(Arc<Testcase>, Cuts)>,
    /// How many testcases have been looked at for long samples.
    looked_at: usize,
}

impl Trim {
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<Turn> {
        let has_queue = !evaluator.is_on_buffers();
        if has_queue && let Some(finding) = evaluator.shared.findings.take_untrimmed() {
            trim_finding(evaluator, &finding)?;
            return Ok(Turn::Worked(WEIGHT));
        }
        if has_queue && let Some(sample) = self.next_long_sample(evaluator) {
            return try_starts(evaluator, &sample).map(|()| Turn::Worked(STARTS_WEIGHT));
        }
        // A cut of ours would part an input from what it was before post-processing.
        let is_left_to_mutators = evaluator.has_mutator_that(|it| it.trims || it.post_processes);
        if self.current.is_none()
            && !is_left_to_mutators
            && let Some(testcase) = evaluator.corpus.take_for("trim", is_eligible)
        {
            let cuts = Cuts::new(&OF_TESTCASE, &evaluator.executor.select(&testcase)?);
            self.current = Some((testcase, cuts));
        }
        let Some((testcase, mut cuts)) = self.current.take() else { return Ok(Turn::Idle) };
        evaluator.executor.select(&testcase)?;
        // Probes may have been removed since the last turn.
        let mut kept = evaluator.executor.run(&cuts.input)?;
        evaluator.judge(&cuts.input, &kept, &testcase)?;
        let is_done = cuts.go_on(
            evaluator,
            (RUNS_PER_SLICE * kept.cost).clamp(MIN_SLICE, MAX_SLICE),
            |evaluator, shorter| {
                let outcome = evaluator.executor.run(shorter)?;
                if outcome.status != kept.status || outcome.probes != kept.probes {
                    return evaluator.judge(shorter, &outcome, &testcase).map(|()| false);
                }
                kept = outcome;
                Ok(true)
            },
        )?;
        if !is_done {
            self.current = Some((testcase, cuts));
        } else if cuts.input.len() < testcase.length() && kept.status.is_clean() {
            if let Some(encoded) = evaluator.executor.encode(&cuts.input)? {
                testcase.shorten(encoded.bytes.len(), kept.cost);
                testcase.replace_buffer(encoded);
            } else if testcase.entry.is_sample() {
                evaluator.keep(&cuts.input, &kept, Origin::Stage("trim", &testcase.entry))?;
            } else {
                evaluator.shared.queue.replace(&testcase.entry, &cuts.input)?;
                testcase.shorten(cuts.input.len(), kept.cost);
            }
        }
        Ok(Turn::Worked(WEIGHT))
    }

    fn next_long_sample(&mut self, evaluator: &Evaluator) -> Option<Arc<Testcase>> {
        let new = std::iter::from_fn(|| {
            let testcase = (self.looked_at < evaluator.corpus.len())
                .then(|| evaluator.corpus.get(self.looked_at))?;
            self.looked_at += 1;
            Some(testcase)
        });
        new.into_iter().find(|it| it.entry.is_sample() && it.length() >= LONG_SAMPLE)
    }
}

/// Runs the first bytes of a long sample alone. That costs little, however long the sample's own runs take.
fn try_starts(evaluator: &mut Evaluator, sample: &Testcase) -> Result<()> {
    let input = evaluator.executor.select(sample)?;
    for length in START_LENGTHS.into_iter().filter(|&length| length <= input.len() / 4) {
        let outcome = evaluator.executor.run(&input[..length])?;
        match outcome.status.is_clean() && outcome.novelty == Novelty::None {
            true => {
                evaluator.keep(&input[..length], &outcome, Origin::Stage("trim", &sample.entry))?
            }
            false => evaluator.judge(&input[..length], &outcome, sample)?,
        }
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
    let mut cuts = Cuts::new(&OF_FINDING, &original);
    if finding.is_silent() {
        cuts.go_on(evaluator, FINDING_EFFORT, |evaluator, shorter| {
            Ok(evaluator.confirmer.seems_to_show(finding, shorter, limits)?)
        })?;
        return match finding.own_frame().filter(|_| finding.is_local_suspect()) {
            Some(place) => report_local_overrun(evaluator, &cuts.input, place),
            None => check_now(evaluator, &cuts.input),
        };
    }
    let mut kept = evaluator.executor.run_generously(&original)?;
    let Status::Crashed(fault) = kept.status.clone() else { return Ok(()) };
    let parent = evaluator.corpus.get(0);
    cuts.go_on(evaluator, FINDING_EFFORT, |evaluator, shorter| {
        let outcome = evaluator.executor.run_generously(shorter)?;
        if !matches!(&outcome.status, Status::Crashed(it) if it.has_stack_of(&fault)) {
            return evaluator.judge(shorter, &outcome, &parent).map(|()| false);
        }
        kept = outcome;
        Ok(true)
    })?;
    evaluator.judge(&cuts.input, &kept, &parent)
}

/// An input from which pieces of halving size are being cut.
struct Cuts {
    how: &'static Trimming,
    input: Vec<u8>,
    original_length: usize,
    piece: usize,
    /// Where the next piece ends. They are cut from the end, where that moves the least.
    end: usize,
    /// The input's length when pieces of this size began.
    length_before: usize,
    runs: usize,
}

impl Cuts {
    fn new(how: &'static Trimming, original: &[u8]) -> Self {
        let (input, length) = (original.to_vec(), original.len());
        Self {
            how,
            input,
            original_length: length,
            piece: length / 2,
            end: length,
            length_before: length,
            runs: 0,
        }
    }

    /// Cuts where what is left `passes`, for about this much `effort`. Says whether all has been tried.
    fn go_on(
        &mut self,
        evaluator: &mut Evaluator,
        effort: Effort,
        mut passes: impl FnMut(&mut Evaluator, &[u8]) -> Result<bool>,
    ) -> Result<bool> {
        let Trimming { min_length, coarse_parts, max_runs } = *self.how;
        let started = effort::now();
        while self.piece >= MIN_PIECE && self.input.len() > min_length && self.runs < max_runs {
            if effort::now() - started >= effort || evaluator.shared.should_stop() {
                return Ok(false);
            } else if let Some(start) = self.end.checked_sub(self.piece) {
                let shorter = [&self.input[..start], &self.input[self.end..]].concat();
                if passes(evaluator, &shorter)? {
                    self.input = shorter;
                }
                (self.end, self.runs) = (start, self.runs + 1);
            } else if self.input.len() == self.length_before
                && self.piece <= self.original_length / coarse_parts
            {
                break;
            } else {
                (self.piece, self.end, self.length_before) =
                    (self.piece / 2, self.input.len(), self.input.len());
            }
        }
        Ok(true)
    }
}
