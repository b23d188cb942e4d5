//! Input-to-state: find a compared value in the input, and put the other one there.
//!
//! It needs no trace, so it is cheap enough for every new testcase. Where the value stands is a guess.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use inscio_address::Address;
use inscio_effort::{self as effort, Effort};
use inscio_engine::{Batch, Comparison, Operands};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::edit_list::EditList;
use super::turn::Turn;
use super::window::Window;
use crate::Result;
use crate::corpus::Testcase;
use crate::dictionary::Dictionary;
use crate::edits::{Edit, Rewrite, c_string, integer_rewrites, length_edit, memory_rewrites};
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::random::Random;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 3.0, min: 0.15 };
/// How many places are tried for one comparison, and how many are looked at to choose them.
const MAX_PLACES: usize = 8;
const MAX_MATCHES: usize = 256;
/// The search for places starts this many bytes before those that a testcase has changed.
const LOOK_BEHIND: usize = 64;
/// For one testcase, the number of its comparisons that are searched for, times its length.
const SEARCH_BUDGET: usize = (32 << 20) / 10;
/// For one comparison, beside a nanosecond for each byte.
const SEARCH_EFFORT: Effort = 3000;
/// Small numbers are everywhere; only one this near the whole length is likely a length.
const MAX_HEADER_LENGTH: u64 = 32;
/// A string that is compared with the input becomes a token if it has such a length.
const TOKEN_LENGTHS: Range<usize> = 2..32;

#[derive(Default)]
pub(super) struct Compare {
    backoff: Backoff,
    current: Option<(Arc<Testcase>, EditList)>,
}

impl Compare {
    pub fn turn(&mut self, evaluator: &mut Evaluator, random: &mut Random) -> Result<Turn> {
        let executor = &mut evaluator.executor;
        if let Some((testcase, edits)) = self.current.as_mut().filter(|(_, edits)| !edits.is_done())
        {
            executor.select(testcase)?;
            let (mut batch, mut edited) = (Batch::default(), Vec::new());
            let size = executor.batch_size(testcase);
            while batch.len() < size && edits.apply_next(&mut edited) {
                batch.push(&edited);
            }
            evaluator.evaluate(&batch, testcase)?;
            return Ok(Turn::Worked(WEIGHT));
        }
        let Some(window) = Window::take(evaluator, "compare", |_| true) else {
            return Ok(Turn::Idle);
        };
        let input = evaluator.executor.select(&window.testcase)?;
        let (range, near) = (window.range(evaluator, &input)?, window.change(evaluator, &input)?);
        let (Evaluator { executor, shared, .. }, testcase) = (evaluator, window.testcase);
        let Some(inspector) = executor.inspector() else { return Ok(Turn::Idle) };
        let comparisons = inspector.comparisons(&input)?;
        let edits = guess_edits(
            &comparisons,
            &input,
            range,
            near,
            &mut self.backoff,
            random,
            &shared.dictionary,
        );
        let edits = EditList::new(input, edits, executor.effort_per_run(&testcase));
        self.current = Some((testcase, edits));
        Ok(Turn::Prepared(WEIGHT))
    }
}

/// Edits within the `window` of `input` for `comparisons`, the likeliest first, of which those at the offset `near` are
/// likelier. Adds tokens to `dictionary` on the way.
pub(super) fn guess_edits(
    comparisons: &[Comparison],
    input: &[u8],
    window: Range<usize>,
    near: usize,
    backoff: &mut Backoff,
    random: &mut Random,
    dictionary: &Mutex<Dictionary>,
) -> Vec<Edit> {
    // Each edit with the number of places that matched as well as its own.
    let mut ranked = Vec::new();
    let mut searches_left = SEARCH_BUDGET / window.len().max(1);
    // The last comparisons are those that turned the input away.
    for Comparison { address, operands } in comparisons.iter().rev() {
        for side in [0, 1] {
            let goal = match operands {
                Operands::Integers { values, .. } if values[0] != values[1] => values[1 - side],
                Operands::Bytes(memory) if memory[0] != memory[1] => {
                    FxBuildHasher.hash_one(&memory[1 - side])
                }
                _ => continue,
            };
            if searches_left == 0 || !backoff.allows(*address, goal, random) {
                continue;
            }
            searches_left -= 1;
            effort::spend(SEARCH_EFFORT + window.len() as Effort);
            let rewrites = match operands {
                &Operands::Integers { size, values } => {
                    let edit = length_edit(input, values[side], goal);
                    let is_likely =
                        values[side].saturating_add(MAX_HEADER_LENGTH) >= input.len() as u64;
                    ranked.extend(edit.filter(|_| is_likely).map(|edit| (2, edit)));
                    integer_rewrites(size.into(), values[side], goal)
                }
                Operands::Bytes(memory) => memory_rewrites(&memory[side], &memory[1 - side]),
            };
            let before = ranked.len();
            let found = place(&rewrites, input, window.clone(), near, &mut ranked);
            if let Some(token) = found.and_then(|found| token(operands, found)) {
                lock(dictionary).add_compared(token);
            }
            backoff.record(*address, goal, ranked.len() > before);
        }
    }
    ranked.sort_by_key(|&(matches, _)| matches);
    ranked.into_iter().map(|(_, edit)| edit).collect()
}

/// Adds the edits for the places nearest to `near`, each with how many others matched as well.
/// Gives the first rewrite whose pattern was found.
fn place<'a>(
    rewrites: &'a [Rewrite],
    input: &[u8],
    window: Range<usize>,
    near: usize,
    ranked: &mut Vec<(usize, Edit)>,
) -> Option<&'a Rewrite> {
    let (mut first, mut left) = (None, MAX_PLACES);
    for rewrite in rewrites {
        let from = near.saturating_sub(LOOK_BEHIND).clamp(window.start, window.end);
        let later = rewrite.places(&input[from..window.end]).map(|at| from + at).take(MAX_MATCHES);
        let earlier = rewrite
            .places(&input[window.clone()])
            .map(|at| window.start + at)
            .take_while(|&at| at < from)
            .take(MAX_MATCHES);
        let mut places: Vec<_> = later.chain(earlier).collect();
        let matches = places.len();
        places.sort_by_key(|at| at.abs_diff(near));
        // A pattern that stands in one place only is worth its runs whatever came before.
        places.truncate(if matches == 1 { 1 } else { left });
        left = left.saturating_sub(places.len());
        first = first.or((matches > 0).then_some(rewrite));
        ranked.extend(
            places.iter().flat_map(|&at| rewrite.at(input, at)).map(|edit| (matches, edit)),
        );
    }
    first
}

/// The wanted value, if it looks like more than a counter or a stray pointer.
fn token<'a>(operands: &Operands, found: &'a Rewrite) -> Option<&'a [u8]> {
    let wanted = &found.replacements[0];
    let significant_bytes =
        |bytes: &[u8]| bytes.iter().filter(|byte| !matches!(byte, 0 | 0xff)).count();
    let is_token = match operands {
        Operands::Integers { .. } => {
            significant_bytes(&found.pattern) >= 2
                && significant_bytes(wanted) >= 2
                && !wanted.iter().all(u8::is_ascii_hexdigit)
        }
        Operands::Bytes(_) => {
            TOKEN_LENGTHS.contains(&c_string(wanted).len())
                && wanted.iter().all(u8::is_ascii_graphic)
        }
    };
    is_token.then_some(wanted)
}

/// Most comparisons come up again in every testcase. This tries each less and less often.
#[derive(Default)]
pub(super) struct Backoff {
    /// By a hash of the address and the goal.
    by_goal: FxHashMap<u32, u32>,
    /// A comparison of two variables has a new goal every time.
    by_address: FxHashMap<Address, u32>,
}

impl Backoff {
    /// Forgetting only costs some repeated tries.
    const MAX_GOALS: usize = 200_000;
    /// A try that came to runs counts this much; a search that found no place counts 1.
    const TRY: u32 = 4;
    /// After each so many tries at one address, all its goals are tried less often.
    const TRIES_PER_ROUND: usize = 64;

    fn key(address: Address, goal: u64) -> u32 {
        FxBuildHasher.hash_one((address, goal)) as u32
    }

    pub fn allows(&self, address: Address, goal: u64, random: &mut Random) -> bool {
        let tries_in = |count: Option<&u32>| count.map_or(0, |count| count / Self::TRY) as usize;
        let tries = tries_in(self.by_goal.get(&Self::key(address, goal)));
        let rounds = tries_in(self.by_address.get(&address)) / Self::TRIES_PER_ROUND;
        random.one_in((tries + 1).pow(2) * (rounds + 1).pow(2))
    }

    pub fn record(&mut self, address: Address, goal: u64, came_to_runs: bool) {
        if self.by_goal.len() >= Self::MAX_GOALS {
            self.by_goal.clear();
        }
        let count = if came_to_runs { Self::TRY } else { 1 };
        *self.by_goal.entry(Self::key(address, goal)).or_default() += count;
        *self.by_address.entry(address).or_default() += count;
    }
}
