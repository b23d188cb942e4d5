//! Emptying the streams of an input that add little to its others, such as most pages of a document.
//!
//! Every run of one stream's mutant would otherwise pay for all the streams.

use inscio_carry::Stream;
use inscio_effort::{self as effort, Effort};

use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::stages::edges::lost_edges;

/// Of the edges that are lost with all streams emptied, one part in this many may be lost.
const MAX_LOST_SHARE: usize = 3;
/// For each byte that is decoded.
const BYTE_EFFORT: Effort = 10;

/// The input of `testcase` with as many streams emptied as time allows; `None` unless that halves its cost.
pub(super) fn thinned(evaluator: &mut Evaluator, testcase: &Testcase) -> Result<Option<Vec<u8>>> {
    let input = &evaluator.executor.select(testcase)?;
    let whole = evaluator.executor.run(input)?;
    evaluator.judge(input, &whole, testcase)?;
    let (mut thin, mut cost) = (input.to_vec(), whole.cost);
    let mut max_lost = None;
    let streams = Stream::find(input);
    effort::spend(streams.iter().map(|it| it.plain().len() as Effort * BYTE_EFFORT).sum());
    // The last streams are emptied first, so that the others stay where they were found.
    let mut groups = vec![&streams[..]];
    while let Some(group) = groups.pop().filter(|_| !effort::is_overdue()) {
        let thinner = group.iter().rfold(thin.clone(), |input, it| it.replace(&input, b""));
        let outcome = evaluator.executor.run(&thinner)?;
        evaluator.judge(&thinner, &outcome, testcase)?;
        let lost = lost_edges(&whole, &outcome);
        if lost < *max_lost.get_or_insert(lost / MAX_LOST_SHARE) && outcome.status == whole.status {
            (thin, cost) = (thinner, outcome.cost);
        } else if group.len() > 1 {
            let (earlier, later) = group.split_at(group.len() / 2);
            groups.extend([earlier, later]);
        }
    }
    Ok((cost <= whole.cost / 2).then_some(thin))
}
