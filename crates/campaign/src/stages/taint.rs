//! Mutation of whole inputs, steered by taint and rank.
//!
//! First each comparison gets the value that it wants, in the bytes that it reads. Then random
//! edits go to the bytes that the best-ranked functions test.

use std::collections::BTreeSet;

use inscio_effort::{self as effort, Effort};
use rustc_hash::FxHashSet;

use super::analysis::{Analyser, Analysis};
use super::compare::{Backoff, guess_edits};
use super::edit_list::EditList;
use super::placement;
use super::reach::Reach;
use super::turn::Turn;
use super::window::Window;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::mutator::Mutator;
use crate::random::Random;
use crate::time_shares::Weight;

/// With more, real programs reach less: the stage's early yield does not last.
const WEIGHT: Weight = Weight { max: 1.0, min: 0.1 };
/// The bytes that this many functions test get the random edits.
const FOCUS_FUNCTIONS: usize = 12;
const TAINT: inscio_taint::Options<'static> =
    inscio_taint::Options { comparisons: 8, ..inscio_taint::Options::TOTALS };

#[derive(Default)]
pub(super) struct TaintStage {
    backoff: Backoff,
    /// For the guesses that `compare` makes too, but cannot get past a checksum.
    guess_backoff: Backoff,
    current: Option<Visit>,
}

struct Visit {
    analysis: Analysis,
    edits: EditList,
    focus: Vec<u32>,
    /// What is left for random edits, which get as much effort as the analysis took.
    budget: Effort,
}

impl TaintStage {
    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Turn> {
        let Some(Visit { analysis, edits, focus, budget }) = &mut self.current else {
            let Some(window) = Window::take(evaluator, "taint", Testcase::is_notable) else {
                return Ok(Turn::Idle);
            };
            self.current = self.analyse(evaluator, &mut mutator.random, analyser, window)?;
            return Ok(Turn::Prepared(WEIGHT));
        };
        if edits.is_done() {
            let started = effort::now();
            analyser.try_mutants(evaluator, mutator, analysis, focus)?;
            match budget.checked_sub(effort::now() - started) {
                Some(left) => *budget = left,
                None => self.current = None,
            }
        } else {
            let batch =
                analyser.repaired_batch(evaluator, analysis, |it| Ok(edits.apply_next(it)))?;
            evaluator.evaluate(&batch, &analysis.testcase)?;
        }
        Ok(Turn::Worked(WEIGHT))
    }

    fn analyse(
        &mut self,
        evaluator: &mut Evaluator,
        random: &mut Random,
        analyser: &mut Analyser,
        window: Window,
    ) -> Result<Option<Visit>> {
        let started = effort::now();
        let mut analysis = Analysis::open(evaluator, window)?;
        if analyser.are_checksums_common() || analyser.repairs_offered == 0 {
            analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        }
        let input = analysis.input.clone();
        let Some(reach) = Reach::of(evaluator, &input, TAINT)? else { return Ok(None) };
        let mut edits = placement::edits(&reach.taint, &input, &mut self.backoff, random);
        if let Some(inspector) = evaluator.executor.inspector().filter(|_| analysis.checksums > 0) {
            let (comparisons, backoff) = (inspector.comparisons(&input)?, &mut self.guess_backoff);
            let dictionary = &evaluator.shared.dictionary;
            let window = analysis.shortcuts.window.clone().unwrap_or(0..input.len());
            edits.extend(guess_edits(&comparisons, &input, window, 0, backoff, random, dictionary));
        }
        let edits =
            EditList::new(input, edits, evaluator.executor.effort_per_run(&analysis.testcase));
        Ok(Some(Visit { analysis, edits, focus: focus(&reach), budget: effort::now() - started }))
    }
}

/// The offsets of the fields that the best-ranked functions compare.
fn focus(reach: &Reach) -> Vec<u32> {
    let best = reach.best_functions().into_iter().take(FOCUS_FUNCTIONS);
    let best: FxHashSet<_> = best.map(|function| function.entry).collect();
    let comparisons = reach.taint.comparisons.iter();
    let tested = comparisons.filter(|test| {
        reach.code.own_entry(test.address).is_some_and(|entry| best.contains(&entry))
    });
    let fields = tested
        .flat_map(|test| &test.operands)
        .filter_map(|operand| placement::field(&reach.taint, operand));
    Vec::from_iter(BTreeSet::from_iter(fields.flatten().map(|offset| offset as u32)))
}
