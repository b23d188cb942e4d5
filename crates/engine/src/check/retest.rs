//! Tells a real difference from noise, by further runs of the same input.
//!
//! Each retest changes one thing that may differ between correct runs, such as the clock or the
//! addresses. A difference that any of them removes was noise. One that outlasts them all is
//! reported, with the first system call that the two sides answer differently.

use std::time::Duration;

use itertools::Itertools;

use super::calls::CallOrder;
use super::disagreement::Symptom;
use super::evidence::{Behaviour, OneSidedBlock, RunEvidence, end_alike};
use super::reference::{ReferenceOptions, ReferenceRun, Surroundings};
use super::{BlockId, Disagreement, SelfCheck, Verdict, idle_timeout};
use crate::snapshot::{LoggedRun, Logging, Snapshot, Variation};
use crate::{Result, Source, Status};

/// A varied clock is ahead by a multiple of this, which changes every field of a date and a time.
const CLOCK_OFFSET: Duration = Duration::from_millis((400 * 86_400 + 13 * 3600 + 671) * 1000 + 371);

/// A further run that may show a difference to be noise.
#[derive(Clone, Copy)]
pub(super) enum Retest {
    /// From the snapshot, with other random bytes and a later clock that jumps by so many
    /// milliseconds at each reading.
    Varied(u64),
    /// A plain run, with new addresses, ids and random bytes.
    Plain,
    /// A plain run with no breakpoints, which a program that reads its own code would see.
    Untouched,
    /// On Linux, with the snapshot's addresses and early random bytes.
    Matching,
    /// From a new snapshot and then plainly. Whatever the program noted before the old snapshot,
    /// such as the time, now lies between what the plain runs before and after have noted.
    NewSnapshot,
}

/// These come first, the cheapest first. They leave two logs of real calls.
const FIRST_RETESTS: [Retest; 6] = [
    Retest::Varied(0),
    Retest::Plain,
    Retest::Varied(7),
    Retest::Matching,
    Retest::Varied(300),
    Retest::Matching,
];

/// With these, a coin that the program tosses passes for a disagreement once in 100,000 checks.
const LAST_RETESTS: [Retest; 6] = [
    Retest::NewSnapshot,
    Retest::Untouched,
    Retest::NewSnapshot,
    Retest::NewSnapshot,
    Retest::NewSnapshot,
    Retest::NewSnapshot,
];

impl SelfCheck {
    /// Makes retests until the difference in `evidence` is gone, or has stood up to all of them.
    pub(super) fn judge(
        &mut self,
        input: &[u8],
        evidence: &mut RunEvidence,
        is_processor_masked: bool,
    ) -> Result<Verdict> {
        let [ours, theirs] = [&evidence.snapshot[0], &evidence.real[0]];
        let is_same = end_alike(&ours.status, &theirs.status) && ours.output == theirs.output;
        let agreement = if is_same { Verdict::Same } else { Verdict::OnlyNoise };
        if matches!(theirs.status, Status::Hung | Status::OutOfMemory) {
            return Ok(Verdict::NotCompared);
        } else if self.symptom(evidence).is_none() {
            return Ok(agreement);
        }
        let mut call = None;
        for (index, retest) in FIRST_RETESTS.into_iter().chain(LAST_RETESTS).enumerate() {
            self.retest(input, retest, evidence)?;
            let has_call_logs = index + 1 >= FIRST_RETESTS.len();
            call = call.or_else(|| has_call_logs.then(|| evidence.wrong_call()).flatten());
            let is_unexplained = has_call_logs && call.is_none();
            let stands = |symptom: Symptom| {
                !is_unexplained || is_proof(&symptom, evidence, is_processor_masked)
            };
            if !self.symptom(evidence).is_some_and(stands) {
                // A run that was cut off misses blocks that are no noise at all.
                if evidence.all_are_clean() && evidence.all_end_alike() {
                    self.noisy_blocks.extend(evidence.varying_blocks());
                    let unexplained = evidence.one_sided_blocks().into_iter().map(|it| it.block);
                    self.noisy_blocks.extend(unexplained.filter(|_| is_unexplained));
                }
                return Ok(agreement);
            }
        }
        let block =
            self.differing_blocks(evidence).first().map(|&OneSidedBlock { block, is_real }| {
                let name = self.blocks.map[block.0].path.file_name().unwrap_or_default();
                (format!("{}+{}", name.to_string_lossy(), block.1), is_real)
            });
        Ok(self.symptom(evidence).map_or(agreement, |symptom| {
            Verdict::Differs(Box::new(Disagreement { call, block, symptom }))
        }))
    }

    fn starts_before_partners(&self) -> bool {
        self.snapshot.as_ref().is_some_and(Snapshot::starts_before_partners)
    }

    /// The plainest difference that all runs so far bear out.
    fn symptom(&self, evidence: &RunEvidence) -> Option<Symptom> {
        let first_runs = [&evidence.snapshot[0], &evidence.real[0]];
        if evidence.statuses_differ() {
            return Some(Symptom::Status(first_runs.map(|run| run.status.clone())));
        } else if !evidence.all_are_clean() {
            return None;
        } else if let Some((stream, line)) = evidence.differing_output() {
            let lines = first_runs.map(|run| {
                let mut lines = run.output[stream].split_inclusive(|&byte| byte == b'\n');
                lines.nth(line).unwrap_or_default().to_vec()
            });
            return Some(Symptom::Output { stream, lines });
        }
        Some(self.differing_blocks(evidence).len()).filter(|&count| count > 0).map(Symptom::Blocks)
    }

    fn differing_blocks(&self, evidence: &RunEvidence) -> Vec<OneSidedBlock> {
        // Where a real run is watched from before the snapshot's place, it hits blocks that a run
        // from the snapshot has behind it: with an argument for input, the libraries' constructors.
        let may_precede_snapshot = |(module, _): BlockId| {
            self.target.scope.snapshot_at.is_some()
                || self.target.source == Source::Argv
                    && self.target.main_module() != self.blocks.map[module].path
        };
        let mut blocks = evidence.one_sided_blocks();
        blocks.retain(|it| {
            !(self.noisy_blocks.contains(&it.block) || it.is_real && may_precede_snapshot(it.block))
        });
        blocks
    }

    pub(super) fn retest(
        &mut self,
        input: &[u8],
        retest: Retest,
        evidence: &mut RunEvidence,
    ) -> Result<()> {
        self.variations += 1;
        let seed = u64::from(self.variations);
        let mut surroundings = Surroundings::Plain;
        match retest {
            Retest::Varied(step) => {
                let clock_offset = CLOCK_OFFSET * evidence.snapshot.len() as u32;
                let variation =
                    Variation { seed, clock_offset, clock_step: Duration::from_millis(step) };
                let run = self.snapshot_run(input, Logging::Nothing, variation)?;
                // A run that the jumps of its clock have ended in a third way tells nothing.
                let known = [&evidence.snapshot[0].status, &evidence.real[0].status];
                let run = run.filter(|run| {
                    known.iter().any(|status| end_alike(status, &run.observation.status))
                });
                evidence.snapshot.extend(run.map(Behaviour::from));
                return Ok(());
            }
            Retest::NewSnapshot => {
                let mut snapshot = Snapshot::new(&self.target, self.limits)?;
                let variation = Variation { seed, ..Variation::default() };
                let mut run = || {
                    snapshot.observe_logged(input, &self.blocks.map, Logging::Nothing, variation)
                };
                // The second run is the one that shows what the first has left behind.
                run()?;
                evidence.snapshot.push(run()?.into());
            }
            Retest::Matching => {
                if evidence.agent_calls.is_none() {
                    let run =
                        self.snapshot_run(input, Logging::Everything, Variation::default())?;
                    // A real run logs only the calls of the process that reads.
                    let is_reader = !self.starts_before_partners();
                    let calls = |run: LoggedRun| {
                        run.calls
                            .into_iter()
                            .filter(|call| is_reader && call.is_first_process)
                            .collect()
                    };
                    evidence.agent_calls = run.map(calls);
                }
                surroundings =
                    Surroundings::Matching(evidence.agent_calls.as_deref().unwrap_or(&[]));
            }
            Retest::Plain | Retest::Untouched => {}
        }
        let has_breakpoints = !matches!(retest, Retest::Untouched);
        let breakpoints = has_breakpoints.then(|| self.blocks.without(&evidence.skipped_blocks));
        let reference = ReferenceOptions {
            surroundings,
            blocks: breakpoints.as_deref().unwrap_or_default(),
            limits: self.limits,
            idle_timeout: idle_timeout(&evidence.snapshot[0].status),
            only_family: !self.starts_before_partners(),
            should_stop: &self.should_stop,
        };
        let ReferenceRun { status, output, mut blocks, calls, is_concurrent, .. } =
            self.runner.reference_run(input, reference)?;
        blocks.extend(&evidence.skipped_blocks);
        evidence.real.push(Behaviour { status, output, blocks: has_breakpoints.then_some(blocks) });
        evidence.real_calls.extend(matches!(retest, Retest::Matching).then_some(calls));
        if is_concurrent {
            evidence.order = CallOrder::Varying;
        }
        Ok(())
    }
}

/// Whether `symptom` shows a fault even though no call is seen to be answered wrongly.
///
/// Some differences are there by design, in every run: the snapshot executor has its own limits and
/// its own order of threads and messages, and it hides some features of the processor.
fn is_proof(symptom: &Symptom, evidence: &RunEvidence, is_processor_masked: bool) -> bool {
    let [ours, theirs] = [&evidence.snapshot[0], &evidence.real[0]];
    let is_ordered = evidence.order == CallOrder::Fixed;
    // A run that only waits is ended at some moment, and its timers may have rung by then or not.
    let is_cut_off = theirs.status == Status::Finished;
    match *symptom {
        Symptom::Status(_) => {
            !is_cut_off && !matches!(ours.status, Status::Hung | Status::OutOfMemory)
        }
        Symptom::Output { stream, .. } => {
            let [ours, theirs] = [ours, theirs].map(|run| &run.output[stream]);
            let is_steady =
                |runs: &[Behaviour]| runs.iter().map(|run| &run.output[stream]).all_equal();
            // With noise in the text, a longer or a reordered one could not be recognised.
            let is_steady = is_steady(&evidence.snapshot) && is_steady(&evidence.real);
            let may_be_longer = !is_steady || ours.starts_with(theirs) || theirs.starts_with(ours);
            let sorted = |bytes: &[u8]| bytes.iter().copied().sorted_unstable();
            let may_be_reordered = !is_steady || sorted(ours).eq(sorted(theirs));
            !(is_cut_off && may_be_longer || !is_ordered && may_be_reordered)
        }
        Symptom::Blocks(_) => is_ordered && !is_cut_off && !is_processor_masked,
    }
}
