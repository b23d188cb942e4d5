//! Which functions are mutated in memory.

use std::collections::VecDeque;
use std::path::PathBuf;

use inscio_address::{Address, FileAddress, ModuleMap};
use inscio_binary::Binary;
use inscio_engine::Target;
use inscio_sync::Share;
use rustc_hash::FxHashMap;

use super::points::{self, Point, Way};
use crate::Result;
use crate::random::Random;
use crate::stages::reach::{Reach, ReachedFunction};

/// How many functions are mutated for one sample.
const FUNCTIONS: usize = 3;
/// After this many visits a function's score counts half, so that the next best get their turn.
const VISITS_TO_HALVE: f64 = 8.0;

pub(super) struct FunctionChoice {
    ways: &'static [Way],
    visits: FxHashMap<Address, u32>,
}

impl FunctionChoice {
    pub fn new(ways: &'static [Way]) -> Self {
        Self { ways, visits: FxHashMap::default() }
    }

    /// The places to mutate in the best of `functions`, best first. The functions are dealt out by
    /// rank among a cluster's nodes, and only those of `share` are taken, unless they offer no place.
    pub fn best_points(
        &mut self,
        functions: Vec<ReachedFunction>,
        reach: &Reach,
        share: Share,
        random: &mut Random,
    ) -> VecDeque<Point> {
        let is_ours =
            |it: &ReachedFunction| it.rank.is_none_or(|(rank, count)| share.has(rank - 1, count));
        let (ours, theirs) = functions.into_iter().partition(is_ours);
        let points = self.best_of(ours, reach, random);
        if points.is_empty() { self.best_of(theirs, reach, random) } else { points }
    }

    fn best_of(
        &mut self,
        mut functions: Vec<ReachedFunction>,
        reach: &Reach,
        random: &mut Random,
    ) -> VecDeque<Point> {
        let promise = |function: &ReachedFunction| {
            let visits = self.visits.get(&function.entry).copied().unwrap_or(0);
            function.score / (1.0 + f64::from(visits) / VISITS_TO_HALVE)
        };
        functions.sort_by(|a, b| promise(b).total_cmp(&promise(a)));
        let offers = functions
            .iter()
            .map(|function| (function.entry, points::of(reach, function, self.ways, random)));
        let mut chosen = VecDeque::new();
        for (entry, points) in offers.filter(|(_, points)| !points.is_empty()).take(FUNCTIONS) {
            *self.visits.entry(entry).or_default() += 1;
            chosen.extend(points);
        }
        chosen
    }
}

/// The function that the user means: in the program, or else in one of its libraries.
pub(crate) fn find_function(
    target: &Target,
    modules: &ModuleMap,
    wanted: &str,
) -> Result<(PathBuf, FileAddress)> {
    let look_in = |path: &PathBuf| Ok((path.clone(), Binary::open(path)?.find(wanted)?.address));
    let program = target.program.canonicalize().unwrap_or(target.program.clone());
    look_in(&program).or_else(|error| {
        // An address would be found in whichever library is large enough.
        let is_address = wanted.starts_with("0x") || wanted.starts_with("sub_");
        let mut libraries: Vec<_> = modules.iter().filter(|_| !is_address).collect();
        libraries.sort_by_key(|module| module.is_runtime());
        libraries.iter().find_map(|module| look_in(&module.path).ok()).ok_or(error)
    })
}
