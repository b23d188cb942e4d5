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
use crate::lock::lock;

/// While more than these wait, the worker does nothing else.
const MAX_WAITING: usize = 16;
/// The first input for a stack may crash in the fuzzer alone, so a second one waits too.
const MAX_WITH_ONE_STACK: usize = 2;

/// A real input, and how it has crashed in the fuzzer.
pub(crate) struct Crash {
    pub input: Vec<u8>,
    pub fault: Fault,
}

pub(super) struct WaitingCrash {
    crash: Arc<Crash>,
    /// `None` for a crash of no known group until it is the oldest: those before it may turn out to be its group.
    trial: Option<Trial>,
    /// How many more inputs have crashed with the same stack. They are only counted.
    copies: u64,
    /// It makes a stop wait.
    _confirming: Arc<()>,
}

pub(super) type WaitingCrashes = VecDeque<WaitingCrash>;

impl Evaluator {
    /// Has a mutant's crash confirmed: now, if the turn has time left and no other crash waits.
    pub(super) fn confirm(&mut self, input: &[u8], fault: &Fault) -> Result<()> {
        let mut same =
            self.waiting_crashes.iter_mut().filter(|it| it.crash.fault.has_stack_of(fault));
        if let Some(last) = same.nth(MAX_WITH_ONE_STACK - 1) {
            last.copies += 1;
            return Ok(());
        }
        let Some(input) = self.reportable(input)? else { return Ok(()) };
        let is_known = self.shared.findings.knows(fault);
        let trial = is_known.then(|| self.begin_trial(&input, fault)).flatten();
        if is_known && trial.is_none() {
            return Ok(());
        }
        let crash = Arc::new(Crash { input: input.into(), fault: fault.clone() });
        lock(&self.shared.waiting_crashes).push(crash.clone());
        let _confirming = self.shared.confirming.clone();
        self.waiting_crashes.push_back(WaitingCrash { crash, trial, copies: 0, _confirming });
        while self.waiting_crashes.len() > MAX_WAITING {
            self.advance_oldest()?;
        }
        if self.waiting_crashes.len() == 1 { self.confirm_waiting() } else { Ok(()) }
    }

    /// Whether a crash waits, and work on it can go on.
    pub fn can_confirm(&mut self) -> bool {
        let is_blocked = |trial: &Trial| trial.is_blocked(&mut self.confirmer);
        self.waiting_crashes.front().is_some_and(|it| !it.trial.as_ref().is_some_and(is_blocked))
    }

    /// Works on the waiting crashes until the turn is over.
    pub fn confirm_waiting(&mut self) -> Result<()> {
        while !effort::is_overdue() && self.can_confirm() {
            self.advance_oldest()?;
        }
        Ok(())
    }

    /// Confirms all that wait, for a worker that ends.
    pub fn finish_confirming(&mut self) -> Result<()> {
        while !self.waiting_crashes.is_empty() {
            self.advance_oldest()?;
        }
        Ok(())
    }

    fn begin_trial(&self, input: &[u8], fault: &Fault) -> Option<Trial> {
        let limits = self.executor.limits.generous;
        self.shared.findings.begin_trial(&self.confirmer, input, fault, limits)
    }

    fn advance_oldest(&mut self) -> Result<()> {
        let Some(mut oldest) = self.waiting_crashes.pop_front() else { return Ok(()) };
        let (shared, Crash { input, fault }) = (self.shared.clone(), &*oldest.crash);
        if let Some(mut trial) = oldest.trial.take().or_else(|| self.begin_trial(input, fault)) {
            match shared.findings.advance_trial(&mut self.confirmer, &mut trial)? {
                Poll::Ready(finding) => finding.into_iter().for_each(|it| self.announce(it)),
                Poll::Pending => {
                    self.waiting_crashes.push_front(WaitingCrash { trial: Some(trial), ..oldest });
                    return Ok(());
                }
            }
        }
        (0..oldest.copies).for_each(|_| _ = shared.findings.count(fault));
        lock(&shared.waiting_crashes).retain(|it| !Arc::ptr_eq(it, &oldest.crash));
        Ok(())
    }
}
