//! Random mutation behind checksums: each mutant gets its sums repaired before it runs.

use inscio_effort::{self as effort, Effort, MILLISECOND};

use super::analysis::{Analyser, Analysis};
use super::rotation::Rotation;
use super::turn::Turn;
use super::window::Window;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::time_shares::Weight;
use crate::{Event, Result};

/// Behind a checksum this stage does the work of havoc, so its minimum rises with the share of
/// mutants that need a repair.
const WEIGHT: Weight = Weight { max: 3.0, min: 0.02 };
/// A testcase is mutated for this many times as long as it took to find its checksums.
const BUDGET_FACTOR: Effort = 3;
const MIN_BUDGET: Effort = 50 * MILLISECOND;
/// The user is told of a checksum once more than this share of mutants need a repair.
const TOLD_SHARE: f64 = 0.5;

#[derive(Default)]
pub(super) struct Repair {
    rotation: Rotation,
    /// The testcase being mutated, and what is left of its budget.
    current: Option<(Analysis, Effort)>,
}

impl Repair {
    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Turn> {
        if let Some((analysis, budget)) = self.current.take() {
            let (started, finds) = (effort::now(), evaluator.tally().finds);
            analyser.try_mutants(evaluator, mutator, &analysis, &[])?;
            if evaluator.tally().finds > finds && analyser.repair_share() > TOLD_SHARE {
                let note = "the program tests a checksum, which is repaired in mutants";
                evaluator.shared.tell_once("checksum", || Event::Note(note.into()));
            }
            self.current = budget.checked_sub(effort::now() - started).map(|left| (analysis, left));
            return Ok(Turn::Worked(weight(analyser)));
        }

        // Most programs have no checksum, and should not pay a trace for every testcase.
        if !analyser.are_checksums_common() && !mutator.random.one_in(self.rotation.looks.pow(2)) {
            return Ok(Turn::Idle);
        }
        let Some(testcase) = self.rotation.next(&evaluator.corpus, "repair") else {
            return Ok(Turn::Idle);
        };
        let started = effort::now();
        let mut analysis = Analysis::open(evaluator, Window::next_of(testcase, "repair"))?;
        analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        let budget = ((effort::now() - started) * BUDGET_FACTOR).max(MIN_BUDGET);
        let needed_before = analyser.repairs_needed;
        if analysis.checksums > 0 {
            analyser.try_mutants(evaluator, mutator, &analysis, &[])?;
        }
        let suits = analyser.repairs_needed > needed_before;
        self.rotation.record(&analysis.testcase, suits);
        self.current = suits.then_some((analysis, budget));
        Ok(if suits { Turn::Prepared(weight(analyser)) } else { Turn::Worked(weight(analyser)) })
    }
}

fn weight(analyser: &Analyser) -> Weight {
    Weight { min: analyser.repair_share().max(WEIGHT.min), ..WEIGHT }
}
