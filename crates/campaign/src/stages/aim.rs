//! Mutation of the testcases that come nearest to the code that the campaign is [aimed at](crate::aim).
//!
//! The functions take turns. A visit takes one testcase, has the other stages take that next too, and edits
//! the bytes that reach the function in which it comes nearest to a goal.

use std::collections::BTreeSet;

use inscio_address::Location;
use inscio_effort::{self as effort, Effort, MILLISECOND};

use super::analysis::{Analyser, Analysis};
use super::reach::Reach;
use super::turn::Turn;
use super::window::Window;
use crate::aim::{Aim, Approach};
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::time_shares::Weight;
use crate::{Mode, Result};

pub(super) const NAME: &str = "aim";
/// It gets its share whatever it finds, as code elsewhere is not what the user has asked for.
const WEIGHT: Weight = Weight { max: 8.0, min: 8.0 };
/// A visit's edits get so many times the effort of its trace, and at least the second.
const EDITS_PER_TRACE: Effort = 3;
const MIN_VISIT: Effort = 20 * MILLISECOND;

pub(super) struct Aimed {
    /// False where it only finds out what the testcases reach.
    edits: bool,
    /// The place of the function that was visited last.
    function: usize,
    current: Option<Visit>,
}

struct Visit {
    analysis: Analysis,
    /// The offsets of the bytes that reach the block, of those that reach its function, and none.
    focuses: [Vec<u32>; 3],
    budget: Effort,
}

impl Aimed {
    pub fn new(edits: bool) -> Self {
        Self { edits, function: 0, current: None }
    }

    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analyser: &mut Analyser,
    ) -> Result<Turn> {
        let shared = evaluator.shared.clone();
        let Some(aim) = shared.aim.get() else { return Ok(Turn::Idle) };
        let Some(Visit { analysis, focuses, budget }) = &mut self.current else {
            if !observe_new(aim, evaluator)? {
                return Ok(Turn::Worked(WEIGHT));
            } else if !self.edits {
                return Ok(Turn::Idle);
            }
            let approach = (0..aim.len()).find_map(|_| {
                self.function = (self.function + 1) % aim.len();
                aim.approach(self.function, &mut mutator.random)
            });
            let Some(approach) = approach else { return Ok(Turn::Idle) };
            self.current = Some(visit(evaluator, analyser, approach)?);
            return Ok(Turn::Worked(WEIGHT));
        };
        let (started, focus) = (effort::now(), mutator.random.pick(focuses));
        analyser.try_mutants(evaluator, mutator, analysis, focus)?;
        match budget.checked_sub(effort::now() - started) {
            Some(left) => *budget = left,
            None => self.current = None,
        }
        Ok(Turn::Worked(WEIGHT))
    }
}

/// Notes the blocks of the testcases that no worker has looked at. False if the turn was too short for all.
fn observe_new(aim: &Aim, evaluator: &mut Evaluator) -> Result<bool> {
    while !effort::is_overdue() && !evaluator.shared.should_stop() {
        let Some(testcase) = evaluator.corpus.take_for(NAME, |_| true) else { return Ok(true) };
        evaluator.executor.use_generous_limits();
        aim.observe(evaluator.executor.real(), &testcase.bytes()?, Some(&testcase))?;
        lock(&evaluator.shared.progress).aim_checked += 1;
    }
    Ok(false)
}

fn visit(evaluator: &mut Evaluator, analyser: &mut Analyser, approach: Approach) -> Result<Visit> {
    let (Approach { testcase, block }, started) = (approach, effort::now());
    evaluator.corpus.promote(&testcase);
    let mut analysis = Analysis::open(evaluator, Window::next_of(testcase, NAME))?;
    let mut focuses = Default::default();
    if evaluator.shared.options.mode == Mode::Auto && evaluator.executor.inspector().is_some() {
        if analyser.are_checksums_common() || analyser.repairs_offered == 0 {
            analyser.learn_checksums(&mut evaluator.executor, &mut analysis)?;
        }
        let reach = Reach::of(evaluator, &analysis.input, inscio_taint::Options::TOTALS)?;
        focuses = reach.and_then(|reach| bytes_reaching(&reach, &block)).unwrap_or_default();
    }
    let budget = MIN_VISIT.max(EDITS_PER_TRACE * (effort::now() - started));
    Ok(Visit { analysis, focuses, budget })
}

fn bytes_reaching(reach: &Reach, block: &Location) -> Option<[Vec<u32>; 3]> {
    let start = reach.code.find(block)?;
    let (entry, function) = reach.code.function_at(start)?;
    let own = function.blocks().find(|it| it.start == block.address)?;
    let (mut in_block, mut in_function) = (BTreeSet::new(), BTreeSet::new());
    for marked in
        reach.taint.instructions.iter().filter(|it| reach.code.lies_in(it.address(), entry))
    {
        let input = &marked.input;
        let ranges = if input.value.is_empty() { &input.address } else { &input.value };
        let offsets = || ranges.iter().cloned().flatten().map(|offset| offset as u32);
        in_function.extend(offsets());
        if (start..start + (own.end - own.start)).contains(&marked.address()) {
            in_block.extend(offsets());
        }
    }
    let in_function = Vec::from_iter(in_function);
    let in_block = if in_block.is_empty() { in_function.clone() } else { Vec::from_iter(in_block) };
    Some([in_block, in_function, Vec::new()])
}
