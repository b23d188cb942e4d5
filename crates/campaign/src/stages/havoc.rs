//! Random mutation of whole inputs, with coverage feedback.

use std::sync::atomic::Ordering;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Batch, Source};
use inscio_process::{Message, split_messages};

use super::turn::Turn;
use crate::Result;
use crate::corpus::Corpus;
use crate::evaluator::{Evaluator, Tally};
use crate::lock::lock;
use crate::mutator::{Material, Messages, Mutator, Style};
use crate::scheduler::Scheduler;
use crate::time_shares::{TimeShares, Weight};

const WEIGHT: Weight = Weight { max: 3.0, min: 1.0 };

/// Which of these suits a program is learnt from what each finds.
const STYLES: [Style; 6] = [
    Style { max_edits: 2, resizes: false },
    Style { max_edits: 2, resizes: true },
    Style { max_edits: 8, resizes: false },
    Style { max_edits: 8, resizes: true },
    Style { max_edits: 32, resizes: false },
    Style { max_edits: 32, resizes: true },
];
const STYLE_WEIGHT: Weight = Weight { max: 1.0, min: 0.1 };

/// How many mutants in a row splice from the same donor.
const MUTANTS_PER_DONOR: usize = 8;

/// Mutants that start with the same messages share a snapshot behind those. It takes this many to pay for it.
const MIN_BATCH_WITH_PREFIX: u64 = 32;

/// Inputs grow slowly: short ones run faster, and their edits hit what matters more often.
const MIN_LENGTH_LIMIT: usize = 256;
const MAX_LENGTH_LIMIT: usize = 1 << 20;
/// The limit rises by a quarter after this much effort with no new code. The wait doubles each time
/// that the limit has grown fourfold.
const GROWTH_DELAY: Effort = 100 * MILLISECOND;
/// One mutant in this many may grow up to the limit. The others stay near their parent's length.
const LONG_MUTANT_EVERY: usize = 16;

/// While runs are shortened, the other stages get this many times the effort of whole runs.
const REST_AFTER_WHOLE: Effort = 7;
/// The same while testcases wait for their postponed whole run.
const REST_AFTER_POSTPONED: Effort = 3;

#[derive(Default)]
pub(super) struct Havoc {
    styles: TimeShares,
    length_limit: usize,
    effort_without_gain: Effort,
    batch: Batch,
    mutant: Vec<u8>,
}

impl Havoc {
    pub fn new(corpus: &Corpus) -> Self {
        let longest = corpus.testcases_from(0).iter().map(|it| it.length()).max().unwrap_or(0);
        let length_limit = (longest + longest / 2).max(MIN_LENGTH_LIMIT);
        Self { styles: TimeShares::new(STYLES.len()), length_limit, ..Self::default() }
    }

    pub fn turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        scheduler: &mut Scheduler,
    ) -> Result<Turn> {
        let Some(testcase) =
            scheduler.next(&evaluator.corpus, |it| evaluator.executor.shortened_cost(it))
        else {
            return Ok(Turn::Idle);
        };
        let input = evaluator.executor.select(&testcase)?;
        testcase.was_fuzzed.store(true, Ordering::Relaxed);
        lock(&evaluator.shared.progress).current = testcase.entry.index;

        let style = self.styles.next();
        let far = self.length_limit.min(evaluator.executor.max_length());
        let near = (2 * input.len() + MIN_LENGTH_LIMIT).min(far);
        let is_network = evaluator.shared.options.target.source == Source::Network;
        let parent = messages_if(is_network, &input);
        let kept = if is_network { mutator.random.below(parent.len()) } else { 0 };
        let min_size =
            if kept > 0 { MIN_BATCH_WITH_PREFIX.min(evaluator.shared.runs_left()) } else { 0 };
        let size = evaluator.executor.batch_size(&testcase).max(min_size as usize);
        self.batch.clear();
        while self.batch.len() < size {
            let donor = mutator.donor()?;
            let messages =
                Messages { parent: &parent, kept, donor: &messages_if(is_network, &donor) };
            for _ in 0..MUTANTS_PER_DONOR.min(size - self.batch.len()) {
                let max_length = if mutator.random.one_in(LONG_MUTANT_EVERY) { far } else { near };
                if is_network {
                    let max_length = max_length.max(input.len());
                    mutator.mutate_messages(messages, STYLES[style], max_length, &mut self.mutant);
                } else {
                    let material = Material { donor: &donor, focus: &[], max_length };
                    mutator.mutate(&input, STYLES[style], material, &mut self.mutant);
                }
                self.batch.push(&self.mutant);
            }
        }

        let before = evaluator.tally();
        evaluator.evaluate_random(&self.batch, &testcase)?;
        let Tally { effort, gain, .. } = evaluator.tally() - before;
        self.styles.record(style, STYLE_WEIGHT, effort, gain);
        self.allow_growth(effort, gain);
        scheduler.record(effort, gain);
        Ok(Turn::Worked(WEIGHT))
    }

    /// A turn whose runs take no shortcut, for what the shortcuts hide: a crash in tearing down, or what the bytes
    /// before a late start do. Testcases that have not been run to their end go before random mutants.
    pub fn whole_turn(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        scheduler: &mut Scheduler,
    ) -> Result<Turn> {
        let (retaking, started) = (evaluator.executor.drop_plan(), effort::now());
        let postponed = lock(&evaluator.shared.postponed).pop_front();
        if let Some(testcase) = postponed {
            evaluator.run_whole(testcase)?;
            let spent = effort::now() - started + retaking.unwrap_or(0);
            return Ok(Turn::Rests(spent * REST_AFTER_POSTPONED));
        }
        let Some(retaking) = retaking else { return Ok(Turn::Idle) };
        mutator.keep_start(None);
        self.turn(evaluator, mutator, scheduler)?;
        Ok(Turn::Rests((effort::now() - started + retaking) * REST_AFTER_WHOLE))
    }

    fn allow_growth(&mut self, effort: Effort, gain: f64) {
        self.effort_without_gain = if gain >= 1.0 { 0 } else { self.effort_without_gain + effort };
        let delay = GROWTH_DELAY << (self.length_limit / MIN_LENGTH_LIMIT).ilog(4);
        if self.effort_without_gain > delay && self.length_limit < MAX_LENGTH_LIMIT {
            self.length_limit = (self.length_limit + self.length_limit / 4).min(MAX_LENGTH_LIMIT);
            self.effort_without_gain = 0;
        }
    }
}

fn messages_if(is_network: bool, input: &[u8]) -> Vec<Message<'_>> {
    if is_network { split_messages(input).collect() } else { Vec::new() }
}
