//! Runs a known finding's input again, and says whether it still shows that bug.
//!
//! Replaying, minimizing and adopting another machine's finding all ask this, and the answer comes
//! from the same runs that confirmed the finding: plain ones for a crash, and those under the heap
//! checker for a misuse that crashes nothing.

use inscio_address::Location;
use inscio_engine::{Limits, effort};

use crate::failure::Failure;
use crate::repeats::{RunCounter, Series};
use crate::{Confirmer, Error, Finding, Kind, Repeats, Result};

/// How another run ends, for a finding.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Retry {
    /// With that bug.
    Same,
    /// With a failure that is grouped apart from it, as any is in another build of the program.
    Other {
        /// What went wrong.
        kind: Kind,
        /// Its stack, the innermost frame first.
        frames: Vec<Location>,
    },
    /// With no failure.
    Passes,
}

impl Confirmer {
    /// Runs `input` once, as confirming does, and says how it ends for `finding`.
    pub fn retry(&mut self, finding: &Finding, input: &[u8], limits: Limits) -> Result<Retry> {
        let other = |failure: Failure| Retry::Other { kind: failure.kind, frames: failure.frames };
        let crash = self.run_once(input, limits)?.and_then(|run| self.failure_of(&run));
        if let Some(crash) = crash.as_ref().filter(|_| !finding.is_silent()) {
            let mut cause = || self.causes.of(crash, &self.target, input, limits);
            let is_same = crash.is_like(finding) || cause()?.is_some_and(|it| it.is_like(finding));
            return Ok(if is_same { Retry::Same } else { other(crash.clone()) });
        }
        let mut misuses = Vec::new();
        if finding.is_misuse() {
            let checker = self.heap_checker(input, limits)?.map_err(Error::NoHeapCheck)?;
            if let Some(reason) = checker.obstacle()?.filter(|_| finding.heap.is_some()) {
                return Err(Error::NoHeapCheck(reason));
            }
            if finding.is_local_suspect() {
                misuses.extend(
                    checker.local_overruns(input, limits)?.iter().map(Failure::of_detection),
                );
                misuses.retain(|it| it.is_like(finding));
            }
            misuses.extend(self.misuses(input, limits)?);
            // Many programs use some unset value in every run.
            misuses.retain(|it| it.kind != Kind::UninitializedValue || it.kind == finding.kind);
        }
        // A crash that has become silent is not fixed, but its input is no longer that crash's.
        if finding.is_silent() && misuses.iter().any(|misuse| misuse.is_like(finding)) {
            return Ok(Retry::Same);
        }
        misuses.sort_by_key(|misuse| misuse.kind != finding.kind);
        Ok(misuses.into_iter().next().or(crash).map_or(Retry::Passes, other))
    }

    /// Runs `input` until it shows `finding`, as often as the finding's rate calls for. It gives up
    /// after `max_others` failures of other kinds, and then answers with the last of them.
    #[doc(hidden)]
    pub fn reproduce(
        &mut self,
        finding: &Finding,
        input: &[u8],
        limits: Limits,
        max_others: u32,
    ) -> Result<Retry> {
        let (mut last, mut others) = (Retry::Passes, 0);
        for _ in 0..finding.tries() {
            match self.retry(finding, input, limits)? {
                Retry::Same => return Ok(Retry::Same),
                Retry::Passes => {}
                other => (last, others) = (other, others + 1),
            }
            if others == max_others {
                break;
            }
        }
        Ok(last)
    }

    /// How often `input` shows `finding`. It gives up if the first `tries` runs do not.
    #[doc(hidden)]
    pub fn measure(
        &mut self,
        finding: &Finding,
        input: &[u8],
        limits: Limits,
        tries: u32,
    ) -> Result<Repeats> {
        let mut counter = RunCounter::new(Series::of(tries));
        while !counter.is_complete() {
            let started = effort::now();
            let has_failed = self.retry(finding, input, limits)? == Retry::Same;
            counter.add(has_failed, effort::now() - started);
        }
        Ok(counter.repeats)
    }

    /// Whether one run of `input` has a misuse of the kind and with the stack of `finding`'s. That is a quick test,
    /// and proves nothing.
    #[doc(hidden)]
    pub fn seems_to_show(
        &mut self,
        finding: &Finding,
        input: &[u8],
        limits: Limits,
    ) -> Result<bool> {
        let Ok(checker) = self.heap_checker(input, limits)? else { return Ok(false) };
        let detections = match finding.is_local_suspect() {
            true => checker.local_overruns(input, limits)?,
            false => checker.run(input, limits)?.detections,
        };
        Ok(detections.iter().any(|it| {
            let seen = Failure::of_detection(it);
            (seen.kind, &seen.frames, it.suspected_by())
                == (finding.kind, &finding.frames, finding.suspected_by.as_deref())
        }))
    }

    /// What the detectors find in a run of `input`.
    pub(crate) fn misuses(&mut self, input: &[u8], limits: Limits) -> Result<Vec<Failure>> {
        let checker = self.heap_checker(input, limits)?.map_err(Error::NoHeapCheck)?;
        let run = checker.run(input, limits)?;
        let mut misuses = Vec::new();
        for detection in &run.detections {
            misuses.extend(self.repeat_misuse(input, limits, detection)?);
        }
        Ok(misuses)
    }
}
