//! Random mutation of the bytes of one read, in runs that start just before it and end soon after.
//!
//! A program that works through a long file piece by piece spends most of a run on pieces that a mutant has not changed.

use std::sync::Arc;

use inscio_effort::{self as effort, Effort};
use inscio_engine::{Batch, LateStart, Read, Shortcuts};

use super::rotation::Rotation;
use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 1.5, min: 0.1 };
/// A run ends when it has used the fuel that took the parent so many reads further.
const READS_AHEAD: usize = 2;
/// A testcase suits if such a run is this many times shorter than a whole one.
const MIN_GAIN: Effort = 4;
/// No program reads a shorter file in enough pieces.
const MIN_LENGTH: usize = 16 << 10;
/// Mutants get this many times the effort of a whole run, since it takes two to prepare for them.
const WHOLE_RUNS_PER_TURN: Effort = 8;

#[derive(Default)]
pub(super) struct WindowHavoc {
    rotation: Rotation,
}

impl WindowHavoc {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        let is_long =
            |testcase: &Testcase| testcase.is_notable() && testcase.length() >= MIN_LENGTH;
        let Some(testcase) = self.rotation.next_where(&evaluator.corpus, "window", is_long) else {
            return Ok(Turn::Idle);
        };
        let input = evaluator.executor.select(&testcase)?;
        let Some(shortener) = evaluator.executor.shortener() else { return Ok(Turn::Idle) };
        let (reads, cost) =
            (shortener.reads(&input)?, evaluator.executor.shortened_cost(&testcase));
        let end_of =
            |at: usize| reads.get(at + READS_AHEAD).map_or(testcase.cost(), |it: &Read| it.fuel);
        let fuel_of = |at: usize| end_of(at).saturating_sub(reads[at].fuel);
        let short = Vec::from_iter((0..reads.len()).filter(|&at| fuel_of(at) < cost / MIN_GAIN));
        self.rotation.record(&testcase, !short.is_empty());
        let Some(&at) = short.get(mutator.random.below(short.len())) else {
            return Ok(Turn::Worked(WEIGHT));
        };
        let shortcuts = Shortcuts {
            start: LateStart::before_last(input.clone(), &reads[..=at]),
            enough_fuel: (at + READS_AHEAD < reads.len()).then(|| end_of(at)),
            ..evaluator.executor.planned_shortcuts()
        };
        evaluator.executor.take_shortcuts(&shortcuts);
        mutator.keep_start(None);
        let size =
            evaluator.executor.batch_size_at(fuel_of(at) + input.len() as Effort).max(MIN_BATCH);
        let budget = evaluator.tally().effort + cost * WHOLE_RUNS_PER_TURN;
        while evaluator.tally().effort < budget
            && !effort::is_overdue()
            && !evaluator.shared.should_stop()
        {
            let batch = mutants(mutator, &input, &reads[at], shortcuts.start.as_ref(), size)?;
            evaluator.evaluate(&batch, &testcase)?;
        }
        Ok(Turn::Worked(WEIGHT))
    }
}

/// With fewer, the executor would not take the snapshot.
const MIN_BATCH: usize = 4;

/// Copies of `input` with other bytes for `read`, but for those that have been read before `start`.
fn mutants(
    mutator: &mut Mutator,
    input: &Arc<[u8]>,
    read: &Read,
    start: Option<&LateStart>,
    count: usize,
) -> Result<Batch> {
    let (mut batch, mut whole, mut part) = (Batch::default(), input.to_vec(), Vec::new());
    for _ in 0..count {
        mutator.mutate_lightly(&input[read.bytes.clone()], &[], false, &mut part)?;
        whole[read.bytes.clone()].copy_from_slice(&part);
        for known in start.into_iter().flat_map(LateStart::read) {
            let again = known.start.max(read.bytes.start)..known.end.min(read.bytes.end);
            again.for_each(|at| whole[at] = input[at]);
        }
        batch.push(&whole);
    }
    Ok(batch)
}
