//! Puts the program's own strings into inputs.
//!
//! A keyword that is looked up by a hash or by a binary search shows in no comparison, but it stands
//! in the file.

use std::path::PathBuf;

use inscio_engine::{Batch, Executor, Target};
use rustc_hash::FxHashSet;

use super::turn::Turn;
use crate::Result;
use crate::evaluator::Evaluator;
use crate::mutator::{Mutator, is_word_byte, replace, run_around};
use crate::random::Random;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 3.0, min: 0.05 };
/// A turn takes the best of this many random testcases.
const CANDIDATES: usize = 4;
const MAX_WORDS_PER_MUTANT: usize = 2;
/// How far ahead of a random offset a word of the input is looked for.
const WORD_SEARCH: usize = 64;

/// Where a string goes, relative to a word of the input.
#[derive(Clone, Copy)]
enum Position {
    Instead,
    BeforeWithSpace,
    Before,
    Over,
}

const POSITIONS: [Position; 8] = {
    use Position::*;
    [Instead, Instead, Instead, Instead, Instead, BeforeWithSpace, Before, Over]
};

#[derive(Default)]
pub(super) struct Strings {
    words: Vec<Vec<u8>>,
    /// The modules that they come from.
    modules: FxHashSet<PathBuf>,
    turns: u64,
    batch: Batch,
}

impl Strings {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        let (testcase, random) = (mutator.best_of(CANDIDATES), &mut mutator.random);
        let input = evaluator.executor.select(&testcase)?;
        self.turns += 1;
        if self.turns.is_power_of_two() {
            self.gather(evaluator.executor.unmetered(), &evaluator.shared.options.target, &input)?;
        }
        if self.words.is_empty() {
            return Ok(Turn::Idle);
        }
        self.batch.clear();
        let mut mutant = Vec::new();
        for _ in 0..evaluator.executor.batch_size(&testcase) {
            input[..].clone_into(&mut mutant);
            for _ in 0..=random.below(MAX_WORDS_PER_MUTANT) {
                put(&random.pick(&self.words)[..], &mut mutant, random);
            }
            self.batch.push(&mutant);
        }
        evaluator.evaluate(&self.batch, &testcase)?;
        Ok(Turn::Worked(WEIGHT))
    }

    /// Adds the words of the modules that work on `input`, other than the C library.
    fn gather(&mut self, executor: &mut dyn Executor, target: &Target, input: &[u8]) -> Result<()> {
        let mut paths = vec![target.main_module()];
        if let Some(inspector) = executor.inspector() {
            let comparisons = inspector.comparisons(input)?;
            let used = executor.modules().iter().filter(|module| {
                !module.is_runtime()
                    && target.scope.covers(&module.name)
                    && comparisons.iter().any(|test| module.range.contains(&test.address))
            });
            paths = used.map(|module| module.path.clone()).collect();
        }
        for path in paths.into_iter().filter(|path| self.modules.insert(path.clone())) {
            self.words.extend(inscio_binary::words(&path));
        }
        Ok(())
    }
}

fn put(word: &[u8], input: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(input.len() + 1);
    let next = input[at..].iter().take(WORD_SEARCH).position(|&byte| is_word_byte(byte));
    let old = run_around(input, at + next.unwrap_or(0), is_word_byte);
    let end = match random.pick(&POSITIONS) {
        Position::Instead => old.end,
        Position::Before => old.start,
        Position::BeforeWithSpace => {
            input.insert(old.start, b' ');
            old.start
        }
        Position::Over => input.len().min(old.start + word.len()),
    };
    replace(input, old.start..end, word);
}
