//! Mutation of whole parts: those of a text, or the chunks of a binary input.

use std::borrow::Cow;
use std::sync::Arc;

use inscio_effort::{self as effort, Effort};
use inscio_engine::{Batch, Status};

use super::turn::Turn;
use crate::Result;
use crate::corpus::Testcase;
use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::random::Random;
use crate::structure::chunks::{self, Chunk};
use crate::structure::parts::{Nesting, is_text, text_within};
use crate::structure::pool::{Pool, Text};
use crate::time_shares::Weight;

/// For a text, and for chunks, which havoc gets right more often.
const TEXT_WEIGHT: Weight = Weight { max: 6.0, min: 0.1 };
const CHUNK_WEIGHT: Weight = Weight { max: 2.0, min: 0.1 };
/// A turn takes the deepest of this many random testcases.
const CANDIDATES: usize = 6;
/// How many new testcases one turn learns from.
const LESSONS_PER_TURN: usize = 8;
/// A longer input is not taken apart.
const MAX_LENGTH: usize = 1 << 20;
/// How many chunks are kept to put into other inputs, and how long each may be.
const MAX_DONORS: usize = 1024;
const MAX_DONOR_LENGTH: usize = 4096;
const EDIT_COUNTS: [usize; 4] = [1, 1, 2, 3];
/// For taking a text's byte apart, for the search for chunks, and for one mutant.
const BYTE_EFFORT: Effort = 100;
const SEARCH_EFFORT: Effort = 300_000;
const MUTANT_EFFORT: Effort = 1000;

#[derive(Default)]
pub(super) struct Structure {
    /// How many testcases of the corpus it has been through.
    seen: usize,
    /// The notable ones among those that have parts, and that end as a sample does or do not.
    accepted: Vec<Arc<Testcase>>,
    others: Vec<Arc<Testcase>>,
    /// How the samples' runs end.
    good_endings: Vec<Status>,
    nesting: Nesting,
    pool: Pool,
    donors: Vec<Vec<u8>>,
}

impl Structure {
    pub fn turn(&mut self, evaluator: &mut Evaluator, mutator: &mut Mutator) -> Result<Turn> {
        let mut lessons = 0;
        while lessons < LESSONS_PER_TURN && self.seen < evaluator.corpus.len() {
            let testcase = evaluator.corpus.get(self.seen);
            self.seen += 1;
            if testcase.is_notable() && testcase.length() <= MAX_LENGTH {
                self.learn(testcase, &mut mutator.random)?;
                lessons += 1;
            }
        }
        let random = &mut mutator.random;
        let from = if self.others.is_empty() || !self.accepted.is_empty() && random.one_in(2) {
            &self.accepted
        } else {
            &self.others
        };
        // Of inputs that are turned away, those with more edges have come further.
        let candidates =
            (0..=random.below(CANDIDATES)).filter_map(|_| from.get(random.below(from.len())));
        let candidates = candidates.filter(|it| evaluator.corpus.can_afford(it));
        let worth = |it: &&Arc<Testcase>| {
            f64::from(it.edges)
                / ((evaluator.executor.shortened_cost(it) + it.length() as Effort * BYTE_EFFORT)
                    as f64)
                    .powf(0.1)
        };
        let Some(testcase) = candidates.max_by(|a, b| worth(a).total_cmp(&worth(b))).cloned()
        else {
            return Ok(Turn::Idle);
        };
        let (input, size) =
            (evaluator.executor.select(&testcase)?, evaluator.executor.batch_size(&testcase));
        effort::spend(size as Effort * MUTANT_EFFORT);
        let (batch, weight) = match Form::of(&testcase, &input) {
            Some(Form::Text(text)) => {
                (self.text_mutants(&input, &text, size, mutator), TEXT_WEIGHT)
            }
            Some(Form::Chunks(all)) => {
                (self.chunk_mutants(&input, &all, size, mutator)?, CHUNK_WEIGHT)
            }
            // It was trimmed since it was learnt from.
            None => return Ok(Turn::Idle),
        };
        evaluator.evaluate_random(&batch, &testcase)?;
        Ok(Turn::Worked(weight))
    }

    fn learn(&mut self, testcase: Arc<Testcase>, random: &mut Random) -> Result<()> {
        if testcase.entry.is_sample() && !self.good_endings.contains(&testcase.status) {
            self.good_endings.push(testcase.status.clone());
        }
        // A run that has ended early may have been accepted too.
        let is_accepted =
            testcase.status == Status::Finished || self.good_endings.contains(&testcase.status);
        let bytes = testcase.bytes()?;
        match Form::of(&testcase, &bytes) {
            Some(Form::Text(text)) => {
                effort::spend(bytes.len() as Effort * BYTE_EFFORT);
                // The start of a longer one is not balanced.
                if is_accepted && text.len() == bytes.len() {
                    self.nesting.learn(&text);
                }
                // What the program turns away has some good parts too, but many more bad ones.
                if is_accepted || random.one_in(4) {
                    self.pool
                        .add(Text { bytes: &bytes, parts: &self.nesting.parts(&text) }, random);
                }
            }
            Some(Form::Chunks(chunks)) => {
                let one = std::slice::from_ref(random.pick(&chunks));
                let donors = if testcase.entry.is_sample() { &chunks[..] } else { one };
                for chunk in donors.iter().filter(|it| it.range.len() <= MAX_DONOR_LENGTH) {
                    if self.donors.len() == MAX_DONORS {
                        self.donors.swap_remove(random.below(MAX_DONORS));
                    }
                    self.donors.push(bytes[chunk.range.clone()].to_vec());
                }
            }
            None => return Ok(()),
        }
        if is_accepted { &mut self.accepted } else { &mut self.others }.push(testcase);
        Ok(())
    }

    fn text_mutants(
        &self,
        input: &[u8],
        text: &[u8],
        count: usize,
        mutator: &mut Mutator,
    ) -> Batch {
        let (parts, mut batch, mut mutant) =
            (self.nesting.parts(text), Batch::default(), Vec::new());
        effort::spend(input.len() as Effort * BYTE_EFFORT);
        for _ in 0..count {
            let (words, random) = mutator.words_and_random();
            let edits = *random.pick(&EDIT_COUNTS);
            self.pool.mutate(
                Text { bytes: input, parts: &parts },
                edits,
                words,
                random,
                &mut mutant,
            );
            mutator.restore_start(input, &mut mutant);
            batch.push(&mutant);
        }
        batch
    }

    fn chunk_mutants(
        &self,
        input: &[u8],
        chunks: &[Chunk],
        count: usize,
        mutator: &mut Mutator,
    ) -> Result<Batch> {
        let (mut batch, mut edited) = (Batch::default(), Vec::new());
        for _ in 0..count {
            let random = &mut mutator.random;
            let (at, other) =
                (random.below(chunks.len()), &input[random.pick(chunks).range.clone()]);
            let other =
                self.donors.get(random.below(2 * self.donors.len())).map_or(other, Vec::as_slice);
            let (Chunk { range, parent, .. }, mut mutant) = (chunks[at].clone(), input.to_vec());
            match random.below(8) {
                0 => chunks::splice(&mut mutant, chunks, parent, range, &[]),
                1 => chunks::splice(&mut mutant, chunks, parent, range, other),
                2 => chunks::splice(&mut mutant, chunks, parent, range.start..range.start, other),
                3 => {
                    // A changed copy may be a chunk of another kind.
                    mutator.mutate_lightly(other, &[], false, &mut edited)?;
                    chunks::splice(&mut mutant, chunks, parent, range.end..range.end, &edited);
                }
                _ => {
                    mutator.mutate_lightly(
                        &input[chunks[at].contents()],
                        &[],
                        true,
                        &mut edited,
                    )?;
                    chunks::splice(&mut mutant, chunks, Some(at), chunks[at].contents(), &edited);
                }
            }
            batch.push(&mutant);
        }
        Ok(batch)
    }
}

/// How an input is taken apart.
enum Form<'a> {
    /// The input, with spaces for what is no text.
    Text(Cow<'a, [u8]>),
    /// One or more.
    Chunks(Arc<[Chunk]>),
}

impl<'a> Form<'a> {
    fn of(testcase: &Testcase, bytes: &'a [u8]) -> Option<Self> {
        if is_text(bytes) {
            return Some(Self::Text(bytes.into()));
        }
        let chunks = chunks_of(testcase, bytes);
        match chunks.is_empty() {
            true => text_within(bytes).map(|text| Self::Text(text.into())),
            false => Some(Self::Chunks(chunks)),
        }
    }
}

fn chunks_of(testcase: &Testcase, bytes: &[u8]) -> Arc<[Chunk]> {
    let learnt = &mut *lock(&testcase.learnt);
    let find = || {
        effort::spend(SEARCH_EFFORT);
        let traced = learnt.size_offsets.as_deref().unwrap_or_default();
        (bytes.len(), chunks::find(bytes, traced).into())
    };
    // Another worker may have trimmed it since `bytes` were taken.
    let known =
        learnt.chunks.take().filter(|(length, _)| *length == bytes.len()).unwrap_or_else(find);
    learnt.chunks.insert(known).1.clone()
}
