//! Fuzzing the buffers that the program holds, in place of its inputs.
//!
//! Behind a decoder, what the program has decoded is the better input. So is its copy of the input, where much work lies
//! between reading that and parsing it. Such buffers are a corpus of their own. This stage looks for them in new testcases,
//! and gives the rest of its turns to a second team of stages, which work on that corpus as the first does on the queue.

mod find;
mod place;
mod thin;

use inscio_effort::{self as effort, Effort};

use self::find::Finder;
use super::turn::Turn;
use super::{Team, for_any_bytes};
use crate::Result;
use crate::evaluator::Evaluator;
use crate::random::Random;
use crate::time_shares::Weight;

/// The stage's weight once it has a buffer with a place, once it has any, and before.
const WEIGHT_WITH_PLACE: Weight = Weight { max: 6.0, min: 1.5 };
const WEIGHT: Weight = Weight { max: 6.0, min: 0.3 };
const SEARCHING_WEIGHT: Weight = Weight { max: 3.0, min: 0.05 };
/// Once there are buffers, the search for more gets one part in this many of the stage's effort.
const SEARCH_SHARE: Effort = 8;

#[derive(Default)]
pub(super) struct Buffers {
    finder: Finder,
    team: Option<Team>,
    effort: Effort,
    search_effort: Effort,
}

impl Buffers {
    pub fn turn(&mut self, evaluator: &mut Evaluator, random: &mut Random) -> Result<Turn> {
        let (started, is_empty) = (effort::now(), evaluator.corpus.buffers().len() == 0);
        if self.finder.search_samples(evaluator, random)? {
            // What the samples hold may matter more than anything else, so that search gets half of the time.
            return Ok(Turn::Rests(effort::now() - started));
        }
        let weight = if self.finder.has_place() { WEIGHT_WITH_PLACE } else { WEIGHT };
        let turn = if (is_empty || self.search_effort * SEARCH_SHARE < self.effort)
            && self.finder.search(evaluator, random)?
        {
            self.search_effort += effort::now() - started;
            Turn::Worked(if is_empty { SEARCHING_WEIGHT } else { weight })
        } else if is_empty {
            Turn::Idle
        } else {
            let seed = random.below(usize::MAX) as u64;
            evaluator.on_buffers(|evaluator| {
                let team = self
                    .team
                    .get_or_insert_with(|| Team::new(for_any_bytes(evaluator), evaluator, seed));
                let (index, _) = team.next(evaluator);
                team.turn(index, evaluator)
            })?;
            Turn::Worked(weight)
        };
        self.effort += effort::now() - started;
        Ok(turn)
    }
}
