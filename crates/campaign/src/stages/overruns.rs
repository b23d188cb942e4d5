//! Pushing overruns among local and global arrays further, until they crash.
//!
//! Such an overrun harms nothing at first and reaches no new code, and the arrays' bounds are only inferred. So for each
//! instruction the input that has gone furthest is kept, and mutated for as long as that gains. A true overrun then
//! reaches a frame's guards or crashes. One that is only an array's larger size goes far and does nothing. What stays
//! at one element is likely a bound that is off by one, and becomes a suspicion, as does a string that gets no further.

use std::sync::Arc;

use inscio_address::Location;
use inscio_effort::{Effort, MILLISECOND};
use inscio_engine::Batch;
use inscio_engine::heap::{CheckedRun, Overrun};
use rustc_hash::FxHashMap;

use super::analysis::{Analyser, Analysis};
use super::reach::Reach;
use super::window::Window;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::heap_check::report_local_overrun;
use crate::mutator::Mutator;
use crate::random::Random;

/// An input is given up after as many mutants that went no further as would take this without the detectors.
const EFFORT_PER_INPUT: Effort = 2 * MILLISECOND;
const MIN_MUTANTS: Effort = 16;
const MAX_MUTANTS: Effort = 128;
/// One that is to become a suspicion gets so many times as many.
const SUSPECT_FACTOR: Effort = 4;
/// How many inputs one instruction has mutated, at most.
const MAX_INPUTS: usize = 8;
/// The input bytes that are used within so many bytes of code are mutated most, and of those only the last.
const NEAR_CODE: u64 = 256;
const MAX_FOCUS: usize = 256;
/// A piece of up to so many bytes is repeated, up to 2 to the power of the other number times.
const MAX_PIECE: usize = 16;
const MAX_DOUBLINGS: usize = 9;

#[derive(Default)]
pub(super) struct Overruns {
    places: FxHashMap<Location, Place>,
    /// The inputs that are yet to be mutated, at most one for each place.
    waiting: Vec<Furthest>,
    current: Option<Visit>,
}

#[derive(Default)]
struct Place {
    distance: u64,
    inputs: usize,
}

struct Furthest {
    overrun: Overrun,
    input: Arc<[u8]>,
    parent: Arc<Testcase>,
}

struct Visit {
    overrun: Overrun,
    analysis: Analysis,
    focus: Vec<u32>,
    mutants_left: u64,
}

impl Overruns {
    pub fn has_work(&self) -> bool {
        self.current.is_some() || !self.waiting.is_empty()
    }

    /// Keeps `input`, which comes from `parent`, for each instruction that its `run` has taken further than any.
    pub fn note(&mut self, input: &[u8], run: &CheckedRun, parent: &Arc<Testcase>) {
        for overrun in &run.furthest {
            let place = self.places.entry(overrun.place.clone()).or_default();
            if overrun.distance <= place.distance {
                continue;
            }
            place.distance = overrun.distance;
            if place.inputs < MAX_INPUTS {
                self.current.take_if(|visit| visit.overrun.place == overrun.place);
                self.waiting.retain(|it| it.overrun.place != overrun.place);
                self.waiting.push(Furthest {
                    overrun: overrun.clone(),
                    input: input.into(),
                    parent: parent.clone(),
                });
            }
        }
    }

    /// The next mutants to run under the detectors, with the testcase that they come from.
    pub fn next_batch(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Option<(Batch, Arc<Testcase>)>> {
        if let Some(Visit { overrun, analysis, .. }) =
            self.current.take_if(|it| it.mutants_left == 0)
            && overrun.is_suspect
        {
            analysis.resume(&mut evaluator.executor)?;
            report_local_overrun(evaluator, &analysis.input, &overrun.place)?;
        }
        if self.current.is_none() {
            self.current = self.visit(evaluator, analyser)?;
        }
        let Some(Visit { analysis, focus, mutants_left, .. }) = &mut self.current else {
            return Ok(None);
        };
        let batch = analyser.repaired_batch(evaluator, analysis, |mutant| {
            let Some(left) = mutants_left.checked_sub(1) else { return Ok(false) };
            *mutants_left = left;
            if mutator.random.one_in(2) && !analysis.input.is_empty() {
                repeat_piece(&analysis.input, focus, &mut mutator.random, mutant);
                return Ok(true);
            }
            let resizes = mutator.random.one_in(2);
            mutator.mutate_lightly(&analysis.input, focus, resizes, mutant).map(|()| true)
        })?;
        Ok(Some((batch, analysis.testcase.clone())))
    }

    /// Starts on a waiting input: of the places that have had the fewest, that which has gone least far.
    fn visit(
        &mut self,
        evaluator: &mut Evaluator,
        analyser: &mut Analyser,
    ) -> Result<Option<Visit>> {
        let order = |it: &Furthest| (self.places[&it.overrun.place].inputs, it.overrun.distance);
        let next = (0..self.waiting.len()).min_by_key(|&at| order(&self.waiting[at]));
        let Some(Furthest { overrun, input, parent }) = next.map(|at| self.waiting.remove(at))
        else {
            return Ok(None);
        };
        self.places.entry(overrun.place.clone()).or_default().inputs += 1;
        evaluator.executor.select(&parent)?;
        let mut analysis =
            Analysis::of_mutant(evaluator, Window { testcase: parent, number: 0 }, input)?;
        if analyser.are_checksums_common() {
            analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        }
        let options = inscio_taint::Options { addresses: false, ..inscio_taint::Options::TOTALS };
        let reach = Reach::of(evaluator, &analysis.input, options)?;
        let focus = reach.map(|reach| bytes_near(&reach, &overrun.place)).unwrap_or_default();
        let mutants =
            EFFORT_PER_INPUT / evaluator.executor.effort_per_run(&analysis.testcase).max(1);
        let factor = if overrun.is_suspect { SUSPECT_FACTOR } else { 1 };
        let mutants_left = factor * mutants.clamp(MIN_MUTANTS, MAX_MUTANTS);
        Ok(Some(Visit { overrun, analysis, focus, mutants_left }))
    }
}

/// The offsets of the input bytes that the code around `place` reads.
fn bytes_near(reach: &Reach, place: &Location) -> Vec<u32> {
    let Some(place) = reach.code.find(place) else { return Vec::new() };
    let near =
        reach.taint.instructions.iter().filter(|it| it.address().0.abs_diff(place.0) < NEAR_CODE);
    let ranges = near.flat_map(|it| &it.input.value);
    let mut offsets =
        Vec::from_iter(ranges.flat_map(|it| it.clone().rev().take(MAX_FOCUS)).map(|it| it as u32));
    offsets.sort_unstable();
    offsets.dedup();
    offsets.split_off(offsets.len().saturating_sub(MAX_FOCUS))
}

/// Makes `mutant` a copy of `input`, which is not empty, with a longer token or more of them.
fn repeat_piece(input: &[u8], focus: &[u32], random: &mut Random, mutant: &mut Vec<u8>) {
    let start =
        if focus.is_empty() { random.below(input.len()) } else { *random.pick(focus) as usize };
    let longest = 1 + random.below(MAX_PIECE);
    let (before, rest) = input.split_at(start.min(input.len() - 1));
    let piece = &rest[..rest.len().min(1 + random.below(longest))];
    *mutant = [before, &piece.repeat(1 << random.below(MAX_DOUBLINGS + 1)), rest].concat();
}
