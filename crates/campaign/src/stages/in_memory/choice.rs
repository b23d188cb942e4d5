//! Which functions are mutated in memory.
//!
//! The user may name them. Otherwise they are the best-ranked that the sample's bytes reach. A function's
//! score falls with each visit, so that the next best get their turn.

use std::collections::VecDeque;

use inscio_address::Address;
use inscio_sync::Share;
use rustc_hash::FxHashMap;

use super::points::{self, Point};
use crate::Mode;
use crate::random::Random;
use crate::stages::reach::{Reach, ReachedFunction};

/// How many functions are mutated for one sample.
const MAX_FUNCTIONS: usize = 3;
/// After this many visits a function's score counts half.
const VISITS_TO_HALVE: f64 = 8.0;

#[derive(Default)]
pub(super) struct FunctionChoice {
    visits: FxHashMap<Address, u32>,
}

impl FunctionChoice {
    /// The places to mutate in the best of `functions`, best first. The functions are dealt out by
    /// rank among a cluster's nodes, and only those of `share` are taken, unless they offer no place.
    pub fn best_points(
        &mut self,
        mut functions: Vec<ReachedFunction>,
        reach: &Reach,
        share: Share,
        mode: Mode,
        random: &mut Random,
    ) -> VecDeque<Point> {
        let priority = |function: &ReachedFunction| {
            let visits = self.visits.get(&function.entry).copied().unwrap_or(0);
            function.score / (1.0 + f64::from(visits) / VISITS_TO_HALVE)
        };
        functions.sort_by(|a, b| priority(b).total_cmp(&priority(a)));
        let is_ours =
            |it: &ReachedFunction| it.rank.is_none_or(|(rank, count)| share.has(rank - 1, count));
        let (ours, theirs) = functions.into_iter().partition(is_ours);
        let mut best_of = |functions: Vec<ReachedFunction>| {
            let offers = functions.iter().map(|it| (it.entry, points::of(reach, it, mode, random)));
            let mut chosen = VecDeque::new();
            for (entry, points) in offers.filter(|(_, it)| !it.is_empty()).take(MAX_FUNCTIONS) {
                *self.visits.entry(entry).or_default() += 1;
                chosen.extend(points);
            }
            chosen
        };
        let points = best_of(ours);
        if points.is_empty() { best_of(theirs) } else { points }
    }
}
