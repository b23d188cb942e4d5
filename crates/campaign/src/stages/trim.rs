//! Cutting out of a favoured input what its coverage does not need.

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::time_shares::Weight;

/// Its worth shows in the other stages' yield, so its share is fixed.
const WEIGHT: Weight = Weight { max: 0.15, min: 0.15 };
/// Shorter inputs gain little, and would lose the data that waits behind their next branch.
const MIN_LENGTH: usize = 96;
/// Pieces down to one part in this many of the input are always tried; smaller ones while cuts succeed.
const COARSE_PARTS: usize = 8;
const MIN_PIECE: usize = 4;
const MAX_RUNS: usize = 128;

/// The user's samples stay as they are: what the program has yet to reach may be in them.
fn is_eligible(testcase: &Testcase) -> bool {
    testcase.is_favoured() && testcase.length() > MIN_LENGTH && !testcase.entry.is_sample()
}

pub(super) fn turn(evaluator: &mut Evaluator) -> Result<Turn> {
    let Some(testcase) = evaluator.corpus.take_for("trim", is_eligible) else {
        return Ok(Turn::Idle);
    };
    let original = evaluator.executor.select(&testcase)?;
    let mut kept = evaluator.executor.run(&original)?;
    let mut input = original.to_vec();
    let (mut piece, mut runs) = (input.len() / 2, 0);
    while piece >= MIN_PIECE {
        let length_before = input.len();
        // From the end, where a cut moves the least.
        let mut end = input.len();
        while end >= piece
            && input.len() > MIN_LENGTH
            && runs < MAX_RUNS
            && !evaluator.shared.should_stop()
        {
            let shorter = [&input[..end - piece], &input[end..]].concat();
            let outcome = evaluator.executor.run(&shorter)?;
            if outcome.status == kept.status && outcome.probes == kept.probes {
                (input, kept) = (shorter, outcome);
            } else {
                evaluator.judge(&shorter, &outcome, &testcase)?;
            }
            (end, runs) = (end - piece, runs + 1);
        }
        if input.len() == length_before && piece <= original.len() / COARSE_PARTS {
            break;
        }
        piece /= 2;
    }
    if input.len() < original.len() && kept.status.is_clean() {
        evaluator.shared.queue.replace(&testcase.entry, &input)?;
        testcase.shorten(input.len(), kept.cost);
    }
    Ok(Turn::Worked(WEIGHT))
}
