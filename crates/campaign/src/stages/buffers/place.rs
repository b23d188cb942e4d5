//! Finding the place at which the program holds a buffer and has yet to work on it.
//!
//! The candidates are where the run's long calls return to, such as those of a decoder. At each, a few changed copies of
//! the buffer are tried in memory. Before a checksum they all fare alike, and behind the parser they change nothing.

use std::hash::BuildHasher;

use inscio_address::Location;
use inscio_effort::{self as effort, Effort};
use inscio_engine::{Profile, Shortener};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::Result;
use crate::evaluator::{Encoded, Evaluator, Place};
use crate::random::Random;

/// Every run would have to put a longer buffer in place.
const MAX_LENGTH: usize = 256 << 10;
/// A long call takes one part in this many of the run.
const MIN_CALL_SHARE: Effort = 200;
const MAX_CANDIDATES: usize = 16;
/// How many of the known places are tried.
const MAX_KNOWN: usize = 3;
const TRIALS: usize = 16;
/// A place will do if the trials run in so many ways there, and ends the search with so many.
const MIN_WAYS: usize = 3;
const AMPLE_WAYS: usize = 5;
/// For the input's own copy, a run from the place must be this many times shorter than a shortened one.
const MIN_GAIN: Effort = 3;

#[derive(Default)]
pub(super) struct Places {
    /// Those that have done for other buffers, the latest last.
    known: Vec<Location>,
    /// How many searches have found none.
    failures: usize,
}

/// The search for one buffer's place.
pub(super) struct Search {
    pub best: Option<Place>,
    /// In how many ways the trials have run there.
    ways: usize,
    /// Those still to be tried, the likeliest last.
    candidates: Vec<Location>,
    /// Whether more are to come from a profile, if none of these does.
    may_profile: bool,
    has_profiled: bool,
    /// Whether the buffer is the input itself.
    is_copy: bool,
    /// That of its run, once known.
    cost: Option<Effort>,
}

impl Places {
    pub fn has_any(&self) -> bool {
        !self.known.is_empty()
    }

    /// A search that starts with the known places. It is certain to go beyond them only if it `must`.
    pub fn begin(&self, random: &mut Random, is_copy: bool, must: bool) -> Search {
        let candidates = self.known[self.known.len().saturating_sub(MAX_KNOWN)..].to_vec();
        let may_profile = must || random.one_in(self.failures.pow(2));
        Search {
            best: None,
            ways: MIN_WAYS - 1,
            candidates,
            may_profile,
            has_profiled: false,
            is_copy,
            cost: None,
        }
    }

    /// Goes on with `search` until that is overdue, and says whether it is over.
    pub fn go_on(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        buffer: &Encoded,
        search: &mut Search,
    ) -> Result<bool> {
        let skipped = evaluator.executor.planned_shortcuts().start.map_or(0, |start| start.fuel());
        let Some(shortener) =
            evaluator.executor.shortener().filter(|_| buffer.bytes.len() <= MAX_LENGTH)
        else {
            return Ok(true);
        };
        let cost = search
            .cost
            .map_or_else(|| shortener.try_shortened(&buffer.input).map(|it| it.cost), Ok)?;
        search.cost = Some(cost);
        let min_fuel =
            if search.is_copy { cost - cost.saturating_sub(skipped) / MIN_GAIN } else { 0 };
        while search.ways < AMPLE_WAYS {
            if let Some(instruction) = search.candidates.pop() {
                let (ways, fuel) = try_place(shortener, random, buffer, &instruction, min_fuel)?;
                if ways > search.ways {
                    (search.ways, search.best) = (ways, Some(Place { instruction, fuel }));
                }
            } else if search.best.is_none() && std::mem::take(&mut search.may_profile) {
                search.candidates = candidates(&shortener.profile(&buffer.input)?, min_fuel, cost);
                search.has_profiled = true;
            } else {
                break;
            }
            if effort::is_overdue() {
                return Ok(false);
            }
        }
        if std::mem::take(&mut search.has_profiled) {
            self.failures += usize::from(search.best.is_none());
            self.known.extend(search.best.as_ref().map(|place| place.instruction.clone()));
        }
        Ok(true)
    }
}

/// In how many ways changed copies of `buffer` run from `instruction`, and the fuel up to there, which must be `min_fuel` or more.
fn try_place(
    shortener: &mut dyn Shortener,
    random: &mut Random,
    buffer: &Encoded,
    instruction: &Location,
    min_fuel: Effort,
) -> Result<(usize, Effort)> {
    let entered = shortener.enter_copies(&buffer.input, instruction, &buffer.bytes)?;
    let Some((live, fuel)) = entered.filter(|&(_, fuel)| fuel >= min_fuel) else {
        return Ok((0, 0));
    };
    let (live, mut trials) =
        (Vec::from_iter(live.into_iter().flatten()), vec![buffer.bytes.to_vec(); TRIALS]);
    for (number, trial) in trials.iter_mut().enumerate().skip(1) {
        // The later ones change more, for a buffer of which few bytes steer the program.
        (0..=number / 4).for_each(|_| trial[*random.pick(&live)] ^= 1 << random.below(8));
    }
    let outcomes =
        shortener.run_variants(&Vec::from_iter(trials.iter().map(Vec::as_slice)), true)?;
    let ways = FxHashSet::from_iter(
        outcomes.iter().map(|it| FxBuildHasher.hash_one((it.cost, &it.probes))),
    )
    .len();
    Ok((if outcomes.first().is_some_and(|it| it.status.is_clean()) { ways } else { 0 }, fuel))
}

/// Where the long calls of a run return to, if they do so between these amounts of fuel; the outermost and longest last.
fn candidates(profile: &Profile, min_fuel: Effort, max_fuel: Effort) -> Vec<Location> {
    // For each call its fuel, when it was last seen, and its depth.
    let (mut calls, mut now) = (FxHashMap::<&Location, (Effort, Effort, usize)>::default(), 0);
    for sample in &profile.samples {
        now += sample.fuel;
        for (depth, frame) in sample.frames.iter().enumerate().rev().skip(1) {
            let call = calls.entry(&frame.place).or_default();
            *call = (call.0 + sample.fuel, now, depth);
        }
    }
    // A call returns at some time between the last sample that shows it and the next.
    let slack = profile.samples.iter().map(|it| it.fuel).max().unwrap_or(0);
    let is_candidate = |&(_, (fuel, last_seen, _)): &(_, (Effort, Effort, usize))| {
        // One that is in every sample has done the parsing too.
        (max_fuel / MIN_CALL_SHARE..now).contains(&fuel)
            && last_seen + slack >= min_fuel
            && last_seen <= max_fuel
    };
    let mut calls = Vec::from_iter(calls.into_iter().filter(is_candidate));
    calls.sort_by_key(|&(place, (fuel, _, depth))| (depth, std::cmp::Reverse(fuel), place));
    calls.into_iter().take(MAX_CANDIDATES).rev().map(|(place, _)| place.clone()).collect()
}
