//! Inputs from the user's grammar: new ones, mutants of the trees that have reached new code, and parts for other inputs.

use std::sync::Arc;

use inscio_engine::Batch;

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::mutator::{Mutator, replace};
use crate::structure::grammar::{Grammar, Tree};
use crate::structure::parts::Nesting;
use crate::time_shares::Weight;

/// The user has asked for it, so it gets as much as havoc in any case.
const WEIGHT: Weight = Weight { max: 6.0, min: 1.0 };
/// How many nodes a new tree or subtree may have.
const ROOMS: [usize; 4] = [8, 30, 100, 400];
/// A larger mutant is not kept as a tree.
const MAX_NODES: usize = 4000;

pub(super) struct Generator {
    grammar: Arc<Grammar>,
    /// Those whose inputs are in the queue.
    trees: Vec<Tree>,
}

impl Generator {
    pub fn new(grammar: Arc<Grammar>) -> Self {
        Self { grammar, trees: Vec::new() }
    }

    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        let (testcase, random, grammar) = (mutator.best_of(2), &mut mutator.random, &*self.grammar);
        if !evaluator.corpus.can_afford(&testcase) {
            return Ok(Turn::Idle);
        } else if random.one_in(4) {
            return put_parts(grammar, evaluator, mutator, &testcase)
                .map(|()| Turn::Worked(WEIGHT));
        }
        // The inputs owe nothing to their parent, which only gives them limits.
        let parent = testcase;
        evaluator.executor.select(&parent)?;
        let trees = (0..evaluator.executor.batch_size(&parent)).map(|_| {
            let room = *random.pick(&ROOMS);
            match self.trees.is_empty() || random.one_in(8) {
                true => grammar.generate(room, random),
                false => grammar.mutate(
                    &random.pick(&self.trees)[..],
                    &random.pick(&self.trees)[..],
                    room,
                    random,
                ),
            }
        });
        let trees = Vec::from_iter(trees);
        let (batch, known) = (
            Batch::from_iter(trees.iter().map(|tree| grammar.write(tree))),
            evaluator.corpus.len(),
        );
        evaluator.evaluate_random(&batch, &parent)?;
        for found in evaluator.corpus.testcases_from(known) {
            let bytes = found.bytes()?;
            let tree = batch.iter().position(|input| *input == *bytes).map(|at| trees[at].clone());
            self.trees.extend(tree.filter(|tree| tree.len() <= MAX_NODES));
        }
        Ok(Turn::Worked(WEIGHT))
    }
}

/// Samples are not parsed by the grammar, so what any rule generates takes the place of any of their parts.
fn put_parts(
    grammar: &Grammar,
    evaluator: &mut Evaluator,
    mutator: &mut Mutator,
    testcase: &Testcase,
) -> Result<()> {
    let (input, random) = (evaluator.executor.select(testcase)?, &mut mutator.random);
    let parts = Nesting::default().parts(&input);
    let mutants = (0..evaluator.executor.batch_size(testcase)).map(|_| {
        let (mut mutant, room) = (input.to_vec(), *random.pick(&ROOMS));
        let range = parts.get(random.below(parts.len())).map_or(0..0, |part| part.range.clone());
        replace(&mut mutant, range, &grammar.write(&grammar.generate_part(room, random)));
        mutant
    });
    evaluator.evaluate_random(&mutants.collect(), testcase)
}
