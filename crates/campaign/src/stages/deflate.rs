//! Random mutation of what a deflate stream in the input unpacks to.

use inscio_carry::Stream;
use inscio_effort::{self as effort, Effort};
use inscio_engine::Batch;

use super::rotation::Rotation;
use super::turn::Turn;
use crate::Result;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::time_shares::Weight;

/// The stage's weight once it has met a stream, and before.
const WEIGHT: Weight = Weight { max: 3.0, min: 0.3 };
const SEARCHING_WEIGHT: Weight = Weight { max: 3.0, min: 0.02 };
/// Packing a mutant takes about as long as this many runs.
const PACKING_COST: usize = 2;
/// For each byte that is searched for streams, and each that is packed.
const BYTE_EFFORT: Effort = 100;

#[derive(Default)]
pub(super) struct Deflate {
    rotation: Rotation,
}

impl Deflate {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        // Most formats have no stream, and should not pay a search for every testcase.
        if self.rotation.is_empty() && !mutator.random.one_in(self.rotation.looks) {
            return Ok(Turn::Idle);
        }
        let Some(testcase) = self.rotation.next(&evaluator.corpus, "deflate") else {
            return Ok(Turn::Idle);
        };
        let input = evaluator.executor.select(&testcase)?;
        let streams = Stream::find(&input);
        effort::spend(input.len() as Effort * BYTE_EFFORT);
        self.rotation.record(&testcase, !streams.is_empty());
        if let Some(stream) = streams.get(mutator.random.below(streams.len())) {
            let (mut batch, mut mutant) = (Batch::default(), Vec::new());
            for _ in 0..evaluator.executor.batch_size(&testcase).div_ceil(PACKING_COST) {
                let resizes = mutator.random.one_in(2);
                mutator.mutate_lightly(stream.plain(), &[], resizes, &mut mutant)?;
                effort::spend(mutant.len() as Effort * BYTE_EFFORT);
                batch.push(&stream.replace(&input, &mutant));
            }
            evaluator.evaluate(&batch, &testcase)?;
        }
        Ok(Turn::Worked(if self.rotation.is_empty() { SEARCHING_WEIGHT } else { WEIGHT }))
    }
}
