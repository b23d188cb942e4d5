//! Emptying the streams of an input that add little to its others, such as most pages of a document.
//!
//! Every run of one stream's mutant would otherwise pay for all the streams.

use inscio_carry::Stream;
use inscio_effort::{self as effort, Effort};
use inscio_engine::{Outcome, ProbeId};
use rustc_hash::FxHashSet;

use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;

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
    // Ranges of positions among the streams. The last is tried first, so that no other's position changes.
    let mut groups = Vec::from_iter(std::iter::once(0..Stream::find(input).len()));
    while let Some(group) = groups.pop().filter(|_| !effort::is_overdue()) {
        let Some(thinner) = group.clone().rev().try_fold(thin.clone(), emptied) else { break };
        let outcome = evaluator.executor.run(&thinner)?;
        evaluator.judge(&thinner, &outcome, testcase)?;
        let lost = lost_edges(&whole, &outcome);
        if lost < *max_lost.get_or_insert(lost / MAX_LOST_SHARE) && outcome.status == whole.status {
            (thin, cost) = (thinner, outcome.cost);
        } else if group.len() > 1 {
            let middle = group.start.midpoint(group.end);
            groups.extend([group.start..middle, middle..group.end]);
        }
    }
    Ok((cost <= whole.cost / 2).then_some(thin))
}

/// `input` with no contents in the stream at `position`; `None` if it has no such stream, or the turn is over.
fn emptied(input: Vec<u8>, position: usize) -> Option<Vec<u8>> {
    let streams = Stream::find(&input);
    effort::spend(streams.iter().map(|it| it.plain().len() as Effort * BYTE_EFFORT).sum());
    Some(streams.get(position).filter(|_| !effort::is_overdue())?.replace(&input, b""))
}

/// How many edges of the run `before` are not in the one `after`.
pub(super) fn lost_edges(before: &Outcome, after: &Outcome) -> usize {
    let kept = FxHashSet::<&ProbeId>::from_iter(&after.probes);
    before.probes.iter().filter(|it| !kept.contains(it)).count()
}
