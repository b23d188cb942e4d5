//! Asks the solver for inputs that take branches the other way, or an index as far as it goes.

use inscio_engine::Batch;

use super::analysis::{Analyser, Analysis};
use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 2.0, min: 0.05 };
/// How many branches of one testcase are flipped, which bounds the time of a turn.
const MAX_BRANCHES: usize = 32;
/// How many batches may wait for the detectors, which may be turned off.
const MAX_WAITING: usize = 64;

pub(super) fn turn(evaluator: &mut Evaluator, analyser: &mut Analyser) -> Result<Turn> {
    let Some(testcase) = evaluator.corpus.take_for("solve", Testcase::is_notable) else {
        return Ok(Turn::Idle);
    };
    let mut analysis = Analysis::open(evaluator, testcase)?;
    let executor = evaluator.executor.unmetered();
    let inputs = analyser.carrier.flip_branches(executor, &mut analysis.sample, MAX_BRANCHES)?;
    evaluator.evaluate(&Batch::from_iter(inputs), &analysis.testcase)?;
    let inputs =
        analyser.carrier.push_indexes(evaluator.executor.unmetered(), &mut analysis.sample)?;
    let batch = Batch::from_iter(inputs);
    evaluator.evaluate(&batch, &analysis.testcase)?;
    if !batch.is_empty() && analyser.for_detectors.len() < MAX_WAITING {
        analyser.for_detectors.push_back((batch, analysis.testcase));
    }
    Ok(Turn::Worked(WEIGHT))
}
