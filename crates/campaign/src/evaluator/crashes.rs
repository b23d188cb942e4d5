//! The crashes of mutants that are still to be confirmed.
//!
//! Most are confirmed within the turn that found them. Where the program is too slow for that, they
//! wait here and get turns of their own, so that the campaign does not stand still.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;

use inscio_effort as effort;
use inscio_engine::Fault;
use inscio_findings::Trial;

use super::Evaluator;
use crate::Result;

/// With more than these, the worker does nothing else. None is ever turned down.
const MAX_WAITING: usize = 16;

pub(super) struct WaitingCrash {
    trial: Trial,
    /// It makes a stop wait.
    _confirming: Arc<()>,
}

pub(super) type WaitingCrashes = VecDeque<WaitingCrash>;

impl Evaluator {
    /// Has a mutant's crash confirmed: now, if the turn has time left and no other crash waits.
    pub(super) fn confirm(&mut self, input: &[u8], fault: &Fault) -> Result<()> {
        let Some(input) = self.reportable(input)? else { return Ok(()) };
        let (shared, limits) = (&self.shared, self.executor.limits.generous);
        if let Some(trial) = shared.findings.begin_trial(&self.confirmer, &input, fault, limits) {
            let _confirming = shared.confirming.clone();
            self.waiting_crashes.push_back(WaitingCrash { trial, _confirming });
            if self.waiting_crashes.len() > MAX_WAITING {
                self.finish_oldest()?;
            } else if self.waiting_crashes.len() == 1 {
                self.confirm_waiting()?;
            }
        }
        Ok(())
    }

    /// Whether a crash waits, and work on it can go on.
    pub fn can_confirm(&mut self) -> bool {
        self.waiting_crashes.front().is_some_and(|it| !it.trial.is_blocked(&mut self.confirmer))
    }

    /// Works on the waiting crashes until the turn is over.
    pub fn confirm_waiting(&mut self) -> Result<()> {
        while !effort::is_overdue() && self.can_confirm() {
            self.advance_oldest()?;
        }
        Ok(())
    }

    /// For a worker that ends. It may not be waited for, so it first saves each input as unconfirmed.
    pub fn finish_confirming(&mut self) -> Result<()> {
        for crash in std::mem::take(&mut self.waiting_crashes) {
            if self.shared.findings.keep_unfinished(&crash.trial)? {
                self.waiting_crashes.push_back(crash);
            }
        }
        (0..self.waiting_crashes.len()).try_for_each(|_| self.finish_oldest())
    }

    fn finish_oldest(&mut self) -> Result<()> {
        while !self.advance_oldest()? {}
        Ok(())
    }

    /// Says whether that crash is dealt with.
    fn advance_oldest(&mut self) -> Result<bool> {
        let Some(mut crash) = self.waiting_crashes.pop_front() else { return Ok(true) };
        let (findings, trial) = (&self.shared.findings, &mut crash.trial);
        let result = findings.advance_trial(&mut self.confirmer, trial)?;
        let Poll::Ready(finding) = result else {
            self.waiting_crashes.push_front(crash);
            return Ok(false);
        };
        finding.into_iter().for_each(|finding| self.announce(finding));
        Ok(true)
    }
}
