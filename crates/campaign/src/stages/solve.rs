//! Asks the solver for inputs that take branches the other way.

use inscio_carry::Carrier;
use inscio_engine::Batch;

use super::analysis::Analysis;
use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 2.0, min: 0.05 };
/// How many branches of one testcase are flipped, which bounds the time of a turn.
const MAX_BRANCHES: usize = 32;

pub(super) fn turn(evaluator: &mut Evaluator, carrier: &mut Carrier) -> Result<Turn> {
    let Some(testcase) = evaluator.corpus.take_for("solve", Testcase::is_notable) else {
        return Ok(Turn::Idle);
    };
    let mut analysis = Analysis::open(evaluator, testcase)?;
    let executor = evaluator.executor.unmetered();
    let inputs = carrier.flip_branches(executor, &mut analysis.sample, MAX_BRANCHES)?;
    evaluator.evaluate(&Batch::from_iter(inputs), &analysis.testcase)?;
    Ok(Turn::Worked(WEIGHT))
}
