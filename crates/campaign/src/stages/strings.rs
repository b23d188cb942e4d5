//! Puts the program's own strings into inputs.
//!
//! A keyword that is looked up by a hash or by a binary search shows in no comparison, but it stands
//! in the file.

use std::path::PathBuf;

use inscio_effort as effort;
use inscio_engine::Batch;
use rustc_hash::FxHashSet;

use super::turn::Turn;
use crate::Result;
use crate::evaluator::Evaluator;
use crate::mutator::{Mutator, Words, is_word_byte, replace, run_around};
use crate::random::Random;
use crate::time_shares::Weight;

const WEIGHT: Weight = Weight { max: 3.0, min: 0.05 };
/// A turn takes the best of this many random testcases.
const CANDIDATES: usize = 4;
/// New modules are looked for ever more seldom, but every so many turns at least.
const GATHER_EVERY: u64 = 256;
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
    /// The modules whose words the mutator has, or is to get.
    modules: FxHashSet<PathBuf>,
    /// Those of them whose words are yet to be read.
    unread: Vec<PathBuf>,
    turns: u64,
    batch: Batch,
}

impl Strings {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        let testcase = mutator.best_of(CANDIDATES);
        if !evaluator.corpus.can_afford(&testcase) {
            return Ok(Turn::Idle);
        }
        let input = evaluator.executor.select(&testcase)?;
        self.turns += 1;
        if self.turns.is_power_of_two() || self.turns.is_multiple_of(GATHER_EVERY) {
            self.gather(evaluator);
        }
        while !effort::is_overdue()
            && let Some(path) = self.unread.pop()
        {
            mutator.words_and_random().0.add_strings(inscio_binary::words_in_file_order(&path));
        }
        if !mutator.words_and_random().0.has_strings() {
            return Ok(Turn::Idle);
        }
        self.batch.clear();
        let mut mutant = Vec::new();
        for _ in 0..evaluator.executor.batch_size(&testcase) {
            input[..].clone_into(&mut mutant);
            let (words, random) = mutator.words_and_random();
            for _ in 0..=random.below(MAX_WORDS_PER_MUTANT) {
                put(words, &mut mutant, random);
            }
            mutator.restore_start(&input, &mut mutant);
            self.batch.push(&mutant);
        }
        evaluator.evaluate_random(&self.batch, &testcase)?;
        Ok(Turn::Worked(WEIGHT))
    }

    /// Notes the modules that runs have come into, other than the C library.
    fn gather(&mut self, evaluator: &mut Evaluator) {
        let (entered, main) = (
            evaluator.queue_corpus().edges.modules(),
            evaluator.shared.options.target.main_module(),
        );
        let modules = evaluator.executor.unmetered().modules().iter();
        let used = modules
            .filter(|it| !it.is_runtime() && entered.contains(&it.path))
            .map(|it| it.path.clone());
        let paths = used.chain(entered.is_empty().then_some(main));
        self.unread.extend(paths.filter(|path| self.modules.insert(path.clone())));
    }
}

fn put(words: &Words, input: &mut Vec<u8>, random: &mut Random) {
    let at = random.below(input.len() + 1);
    let next = input[at..].iter().take(WORD_SEARCH).position(|&byte| is_word_byte(byte));
    let old = run_around(input, at + next.unwrap_or(0), is_word_byte);
    let word = words.string_for(&input[old.clone()], random).unwrap_or_default();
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
