//! Confirming a crash a few runs at a time.
//!
//! The plain runs of a slow program take seconds, and so does the wait for detectors that another
//! thread has. A worker that holds the crash as a [`Trial`] can fuzz in between.

use std::task::Poll;

use inscio_engine::{Fault, Limits};

use crate::confirm::{Runs, Verdict};
use crate::failure::Failure;
use crate::{Confirmer, Finding, Findings, Result};

/// A crash of a real input that is being confirmed.
#[derive(Debug)]
pub struct Trial {
    candidate: Failure,
    input: Vec<u8>,
    limits: Limits,
    runs: Runs,
    /// Set once there have been enough runs.
    verdict: Option<Verdict>,
}

impl Trial {
    /// Whether all that it lacks is the detectors, which another thread has.
    pub fn is_blocked(&self, confirmer: &mut Confirmer) -> bool {
        self.verdict.as_ref().and_then(Verdict::proven).is_some()
            && confirmer.is_heap_checker_lent()
    }
}

impl Findings {
    /// Counts a crash as [`Self::report`] does, but makes no run. `None` if it needs none.
    #[doc(hidden)]
    pub fn begin_trial(
        &self,
        confirmer: &Confirmer,
        input: &[u8],
        fault: &Fault,
        limits: Limits,
    ) -> Option<Trial> {
        let candidate = self.candidate(confirmer, fault, input.len())?;
        let runs = confirmer.runs_for(true);
        Some(Trial { candidate, input: input.into(), limits, runs, verdict: None })
    }

    /// Makes one run of a `trial`, or after the last looks for the cause. It then gives the finding, if that is new.
    #[doc(hidden)]
    pub fn advance_trial(
        &self,
        confirmer: &mut Confirmer,
        trial: &mut Trial,
    ) -> Result<Poll<Option<Finding>>> {
        let Trial { candidate, input, limits, runs, verdict } = trial;
        let is_known = |key| self.lock().is_settled(key, input.len());
        let result = match verdict.take() {
            Some(verdict) => confirmer.explain(verdict, input, *limits),
            None => match confirmer.add_run(runs, input, *limits, is_known) {
                Ok(known) => {
                    *verdict = known;
                    return Ok(Poll::Pending);
                }
                Err(error) => Err(error),
            },
        };
        self.record(confirmer, Some(candidate.clone()), result, input).map(Poll::Ready)
    }

    /// Keeps the input of a crash that will get no more runs as an unconfirmed finding, unless its group has one.
    #[doc(hidden)]
    pub fn keep_untried(&self, input: &[u8], fault: &Fault) -> Result<()> {
        let key = self.lock().key_of(fault);
        self.keep_stopped(Some(Failure::of_fault(key, fault)), input)
    }
}
