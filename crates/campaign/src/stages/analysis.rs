//! A testcase under analysis, and mutants of it whose checksums are repaired.
//!
//! The stages that need a trace open an [`Analysis`] of a testcase, which holds the traced path. That
//! takes megabytes, so a stage keeps one at a time. The [`Analyser`] holds what a worker has learnt
//! about the program from all of them: its checksum tests, and how often they matter.

use std::collections::VecDeque;
use std::sync::Arc;

use inscio_carry::{Carrier, Sample};
use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{Batch, Shortcuts};

use super::window::Window;
use crate::corpus::Testcase;
use crate::evaluator::{Evaluator, MeteredExecutor};
use crate::lock::lock;
use crate::mutator::Mutator;
use crate::{Options, Result};

const MIN_BATCH: usize = 16;
/// A repair takes from a microsecond to many traces, so only the clock can end a batch of them.
const MAX_BATCH_EFFORT: Effort = 20 * MILLISECOND;
const MAX_BATCH_BYTES: usize = 32 << 20;
/// A longer input is analysed with its streams as they are.
const MAX_UNPACKED: usize = 1 << 20;
/// For each byte of the testcase, and of a mutant.
const OPENING_EFFORT: Effort = 300;
const REPAIR_EFFORT: Effort = 50;
/// Checksums are common if more than this share of mutants need a repair.
const COMMON_SHARE: f64 = 0.2;

pub(super) struct Analysis {
    pub testcase: Arc<Testcase>,
    /// The testcase's bytes or, if the program treats that alike, the same with its deflate streams
    /// stored: those bytes reach the code behind the decompressor as they stand.
    pub input: Arc<[u8]>,
    pub sample: Sample,
    /// How many checksum tests it passes; 0 until [`Analyser::learn_checksums`].
    pub checksums: usize,
    /// Those with which it is traced. Occurrences of instructions count from their start.
    pub shortcuts: Shortcuts,
}

impl Analysis {
    pub fn open(evaluator: &mut Evaluator, window: Window) -> Result<Self> {
        let testcase = window.testcase.clone();
        let mut input = evaluator.executor.select(&testcase)?;
        effort::spend(input.len().min(MAX_UNPACKED) as Effort * OPENING_EFFORT);
        let may_unpack = input.len() <= MAX_UNPACKED && testcase.layer().is_none();
        if let Some(unpacked) = may_unpack
            .then(|| inscio_carry::unpack(&input))
            .flatten()
            .filter(|unpacked| **unpacked != *input)
            && unpacked.len() <= evaluator.shared.max_input().min(MAX_UNPACKED)
        {
            if lock(&testcase.learnt).runs_alike_unpacked.is_none() {
                let packed_run = evaluator.executor.run(&input)?;
                evaluator.judge(&input, &packed_run, &testcase)?;
                let unpacked_run = evaluator.executor.run(&unpacked)?;
                evaluator.judge(&unpacked, &unpacked_run, &testcase)?;
                let is_alike = packed_run.status == unpacked_run.status;
                lock(&testcase.learnt).runs_alike_unpacked = Some(is_alike);
            }
            if lock(&testcase.learnt).runs_alike_unpacked == Some(true) {
                input = unpacked.into();
            }
        }
        Self::of_mutant(evaluator, window, input)
    }

    /// That of an `input` which has been made from the testcase of `window`.
    pub fn of_mutant(evaluator: &mut Evaluator, window: Window, input: Arc<[u8]>) -> Result<Self> {
        let (shortcuts, sample) =
            (window.shortcuts(evaluator, &input)?, Sample::new(input.to_vec()));
        Ok(Self { testcase: window.testcase, sample, input, checksums: 0, shortcuts })
    }

    /// Readies the executor for a later turn's work on it.
    pub fn resume(&self, executor: &mut MeteredExecutor) -> Result<()> {
        executor.select(&self.testcase)?;
        executor.take_shortcuts(&self.shortcuts);
        Ok(())
    }
}

pub(crate) struct Analyser {
    pub carrier: Carrier,
    /// How many mutants could have had a checksum repaired, and how many needed it. Much that looks
    /// like a checksum in a trace, such as a hash table's key, is none, and this tells the two apart.
    pub repairs_offered: u64,
    pub repairs_needed: u64,
    /// Inputs that the solver has made for the detectors, with the testcase that they come from.
    pub for_detectors: VecDeque<(Batch, Arc<Testcase>)>,
}

impl Analyser {
    pub fn new(options: &Options) -> Self {
        let carrier = Carrier::new(options.post_process.clone());
        Self { carrier, repairs_offered: 0, repairs_needed: 0, for_detectors: VecDeque::new() }
    }

    /// The share of mutants that need a repair.
    pub fn repair_share(&self) -> f64 {
        self.repairs_needed as f64 / self.repairs_offered.max(1) as f64
    }

    /// Whether so many do that every analysis should look for checksums.
    pub fn are_checksums_common(&self) -> bool {
        self.repair_share() > COMMON_SHARE
    }

    pub(super) fn learn_checksums(
        &mut self,
        executor: &mut MeteredExecutor,
        analysis: &mut Analysis,
    ) -> Result<()> {
        analysis.checksums =
            self.carrier.learn_checksums(executor.unmetered(), &mut analysis.sample)?;
        // None of a batch of its mutants would need a repair.
        self.repairs_offered += if analysis.checksums == 0 { MIN_BATCH as u64 } else { 0 };
        Ok(())
    }

    /// Evaluates a batch of random mutants, with most edits at the offsets of `focus`.
    pub(super) fn try_mutants(
        &mut self,
        evaluator: &mut Evaluator,
        mutator: &mut Mutator,
        analysis: &Analysis,
        focus: &[u32],
    ) -> Result<()> {
        let batch = self.repaired_batch(evaluator, analysis, |mutant| {
            let resizes = mutator.random.one_in(3);
            mutator.mutate_lightly(&analysis.input, focus, resizes, mutant).map(|()| true)
        })?;
        evaluator.evaluate_random(&batch, &analysis.testcase)
    }

    /// A batch of the mutants that `next` makes until it says false, with their checksums repaired.
    pub(super) fn repaired_batch(
        &mut self,
        Evaluator { executor, shared, .. }: &mut Evaluator,
        analysis: &Analysis,
        mut next: impl FnMut(&mut Vec<u8>) -> Result<bool>,
    ) -> Result<Batch> {
        analysis.resume(executor)?;
        let size = executor.batch_size(&analysis.testcase).max(MIN_BATCH);
        let size = size
            .min(shared.runs_left() as usize)
            .min((MAX_BATCH_BYTES / analysis.input.len().max(1)).max(1));
        let (mut batch, mut mutant, started) = (Batch::default(), Vec::new(), effort::now());
        while batch.len() < size && effort::now() - started < MAX_BATCH_EFFORT && next(&mut mutant)?
        {
            mutant.truncate(executor.max_length());
            if analysis.checksums > 0 {
                let changed =
                    self.carrier.repair(executor.unmetered(), &analysis.sample, &mut mutant)?;
                effort::spend(mutant.len() as Effort * REPAIR_EFFORT);
                self.repairs_offered += 1;
                self.repairs_needed += u64::from(changed);
            }
            batch.push(&mutant);
        }
        Ok(batch)
    }
}
