//! Random mutation of inputs.
//!
//! A [`Mutator`] is one worker's source of mutants. It has the worker's random numbers, and its own
//! lists of the corpus and the dictionary, so that making a mutant takes neither lock. The edits
//! themselves are in `havoc`, and those of whole messages in `messages`.

mod havoc;
mod messages;
mod words;

use std::sync::Arc;

use inscio_engine::LateStart;

use self::havoc::Editor;
pub(crate) use self::havoc::{Material, Style, is_word_byte, replace, run_around};
pub(crate) use self::messages::Messages;
pub(crate) use self::words::Words;
use crate::Result;
use crate::corpus::{Corpus, Testcase};
use crate::dictionary::Dictionary;
use crate::random::Random;

/// How many edits a light mutation may stack.
const LIGHT_EDITS: [usize; 4] = [1, 2, 4, 8];
/// A light mutation may double an input's length, as far as the growth stays between these.
const MIN_LIGHT_GROWTH: usize = 256;
const MAX_LIGHT_GROWTH: usize = 1 << 16;

/// A longer input would be read from disk for a few of its bytes.
const MAX_DONOR_LENGTH: usize = 256 << 10;

pub(crate) struct Mutator {
    pub random: Random,
    testcases: Vec<Arc<Testcase>>,
    words: Words,
    scratch: Vec<u8>,
    /// Mutants of an input that can start there keep the bytes that it takes to do so.
    start: Option<LateStart>,
}

impl Mutator {
    pub fn new(seed: u64) -> Self {
        let (testcases, words) = Default::default();
        Self { random: Random::new(seed), testcases, words, scratch: Vec::new(), start: None }
    }

    /// Takes in the testcases that any worker has added since the last call.
    pub fn add_testcases(&mut self, corpus: &Corpus) {
        self.testcases.extend(corpus.testcases_from(self.testcases.len()));
    }

    /// The same for tokens.
    pub fn add_tokens(&mut self, dictionary: &Dictionary) {
        self.words.tokens.extend_from_slice(&dictionary.tokens()[self.words.tokens.len()..]);
    }

    pub fn words_and_random(&mut self) -> (&mut Words, &mut Random) {
        (&mut self.words, &mut self.random)
    }

    /// Of `count` random testcases, the one with the most weight.
    pub fn best_of(&mut self, count: usize) -> Arc<Testcase> {
        let mut best = self.random.pick(&self.testcases);
        for next in (1..count).map(|_| self.random.pick(&self.testcases)) {
            best = if next.weight() > best.weight() { next } else { best };
        }
        best.clone()
    }

    /// An input to splice from, more likely a favoured one.
    pub fn donor(&mut self) -> Result<Arc<[u8]>> {
        let [first, second] = [(); 2].map(|()| self.random.pick(&self.testcases));
        let short = [first, second].into_iter().filter(|it| it.length() <= MAX_DONOR_LENGTH);
        short.min_by_key(|it| !it.is_favoured()).map_or(Ok(Arc::default()), |it| it.bytes())
    }

    /// Makes `mutant` an edited copy of `input`.
    pub fn mutate(&mut self, input: &[u8], style: Style, material: Material, mutant: &mut Vec<u8>) {
        input.clone_into(mutant);
        let Self { words: Words { tokens, .. }, random, scratch, .. } = self;
        Editor { material, tokens, random, new: scratch }.edit(mutant, style);
        self.restore_start(input, mutant);
    }

    /// Has later mutants keep the bytes that are read before `start`.
    pub fn keep_start(&mut self, start: Option<LateStart>) {
        self.start = start.filter(|start| !start.read().is_empty());
    }

    /// Gives those bytes of `input` back to its `mutant`.
    pub fn restore_start(&self, input: &[u8], mutant: &mut Vec<u8>) {
        let start = self.start.as_ref().filter(|start| start.agrees_with(input));
        for range in start.into_iter().flat_map(LateStart::read) {
            mutant.resize(mutant.len().max(range.end), 0);
            mutant[range.clone()].copy_from_slice(&input[range.clone()]);
        }
    }

    /// The same with only a few edits, most of them at the offsets of `focus`. It is for the stages
    /// that spend a short while on each input.
    pub fn mutate_lightly(
        &mut self,
        input: &[u8],
        focus: &[u32],
        resizes: bool,
        mutant: &mut Vec<u8>,
    ) -> Result<()> {
        // Behind a decoder the queue's bytes mean nothing, so half the splices come from the input.
        let donor = if self.random.one_in(2) { Some(self.donor()?) } else { None };
        let max_length = input.len() + input.len().clamp(MIN_LIGHT_GROWTH, MAX_LIGHT_GROWTH);
        let material = Material { donor: donor.as_deref().unwrap_or(input), focus, max_length };
        let style = Style { max_edits: *self.random.pick(&LIGHT_EDITS), resizes };
        self.mutate(input, style, material, mutant);
        Ok(())
    }
}
