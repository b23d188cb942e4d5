//! Comparing the edges of two runs.

use inscio_engine::{Outcome, ProbeId};
use rustc_hash::FxHashSet;

/// How many edges of the run `before` are not in the one `after`.
pub(super) fn lost_edges(before: &Outcome, after: &Outcome) -> usize {
    let kept = FxHashSet::<&ProbeId>::from_iter(&after.probes);
    before.probes.iter().filter(|it| !kept.contains(it)).count()
}

/// How many edges only one of two runs has.
pub(super) fn differing_edges(one: &Outcome, other: &Outcome) -> usize {
    lost_edges(one, other) + lost_edges(other, one)
}
