//! What a campaign asks of this crate: carrying back, repairing checksums and flipping branches.

use std::ffi::OsString;

use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::Executor;

use crate::attempt::{Attempt, AttemptLog};
use crate::checksums::Repairer;
use crate::flips::Flipper;
use crate::post_process::PostProcess;
use crate::{Carried, Discovery, Proof, Result, Sample, Verdict};

/// Makes real inputs for one program, and remembers its checksum tests and the branches tried.
///
/// Every call leaves a site that was entered. With an executor that has no inspector, none finds
/// anything.
#[derive(Debug, Default)]
pub struct Carrier {
    post_process: Option<PostProcess>,
    repairer: Repairer,
    flipper: Flipper,
    proof: Option<Proof>,
}

impl Carrier {
    /// `post_process` is a shell command that gets the last try at each discovery.
    pub fn new(post_process: Option<OsString>) -> Self {
        Self { post_process: post_process.map(PostProcess), ..Self::default() }
    }

    /// Looks for a real input that does what a change to `sample`'s run did in memory.
    pub fn carry_back(
        &mut self,
        executor: &mut dyn Executor,
        sample: &mut Sample,
        discovery: &Discovery<'_>,
    ) -> Result<Carried> {
        self.proof = None;
        if executor.inspector().is_none() {
            return Ok(Carried { verdict: Verdict::Unknown { gate: None }, finds: Vec::new() });
        }
        let (post_process, log) = (self.post_process.as_ref(), AttemptLog::default());
        let mut attempt =
            Attempt { executor, repairer: &mut self.repairer, post_process, discovery, log };
        let verdict = attempt.run(sample)?;
        self.proof = attempt.log.proof;
        Ok(Carried { verdict, finds: attempt.log.finds })
    }

    /// The proof that the last [`Carrier::carry_back`] found, whether it counted or not.
    #[doc(hidden)]
    pub fn take_proof(&mut self) -> Option<Proof> {
        self.proof.take()
    }

    /// Finds and counts the checksum tests that `sample` passes, or that an earlier one passed.
    pub fn learn_checksums(
        &mut self,
        executor: &mut dyn Executor,
        sample: &mut Sample,
    ) -> Result<usize> {
        let Some(inspector) = executor.inspector() else { return Ok(0) };
        Ok(sample.full_run(inspector, &mut self.repairer)?.checksums.count)
    }

    /// Repairs the checksums of `input`, a mutant of a `sample` whose checksums have been learnt.
    /// Says whether that changed it. The runs that it takes add nothing to what has been seen.
    pub fn repair(
        &mut self,
        executor: &mut dyn Executor,
        sample: &Sample,
        input: &mut Vec<u8>,
    ) -> Result<bool> {
        let (Some(inspector), Some(run)) = (executor.inspector(), &sample.full_run) else {
            return Ok(false);
        };
        let before = input.clone();
        self.repairer.repair(inspector, run, input)?;
        Ok(*input != before)
    }

    /// Repairs `inputs` until that has taken too long, if the caller has a limit on time.
    fn repair_all(
        &mut self,
        executor: &mut dyn Executor,
        sample: &Sample,
        inputs: &mut [Vec<u8>],
    ) -> Result<()> {
        const MAX_EFFORT: Effort = 500 * MILLISECOND;
        let mut in_time = inputs.iter_mut().take_while(|_| !effort::is_overdue());
        effort::renewed(MAX_EFFORT, || {
            in_time.try_for_each(|input| self.repair(executor, sample, input).map(drop))
        })
    }

    /// Up to `limit` inputs, with checksums repaired, that each take a side of one of `sample`'s
    /// branches that no sample so far has taken. A sample with a wrong checksum comes back repaired.
    pub fn flip_branches(
        &mut self,
        executor: &mut dyn Executor,
        sample: &mut Sample,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let Some(inspector) = executor.inspector() else { return Ok(Vec::new()) };
        let run = sample.full_run(inspector, &mut self.repairer)?;
        let fails_checksum = run.flips_left.is_none()
            && run.path.tests.iter().any(|test| !test.passed(&run.path.exprs));
        let mut inputs = self.flipper.flip(inspector, run, limit)?;
        if fails_checksum {
            // Mutation has found new code before a checksum test, and there may be more behind it.
            inputs.insert(0, sample.input.clone());
        }
        self.repair_all(executor, sample, &mut inputs)?;
        inputs.retain(|input| input != sample.input());
        inputs.truncate(limit);
        Ok(inputs)
    }

    /// Inputs, with checksums repaired, that keep to `sample`'s path up to an index that no sample so far has had,
    /// and give that its greatest value or its least.
    #[doc(hidden)]
    pub fn push_indexes(
        &mut self,
        executor: &mut dyn Executor,
        sample: &mut Sample,
    ) -> Result<Vec<Vec<u8>>> {
        let Some(inspector) = executor.inspector() else { return Ok(Vec::new()) };
        let mut inputs =
            self.flipper.push(&mut sample.full_run(inspector, &mut self.repairer)?.path);
        self.repair_all(executor, sample, &mut inputs)?;
        Ok(inputs)
    }
}
