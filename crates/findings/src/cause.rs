//! Asking the heap checker: for misuses that crash nothing, and for the cause of a crash.
//!
//! Damaged memory fails far from the mistake, and in another place for each input. Grouped by the
//! mistake, those crashes are one finding.

use std::collections::HashSet;

use inscio_engine::heap::{CheckedRun, HeapAccess, HeapChecker};
use inscio_engine::{Limits, Status, Target};

use crate::failure::Failure;
use crate::identity::Key;
use crate::{Kind, Result};

/// One worker's heap checker, started when it is first needed.
#[derive(Debug, Default)]
pub(crate) struct CauseFinder {
    /// Or why there is none.
    checker: Option<Result<HeapChecker, String>>,
    /// The misuses of good samples. Most inputs have them too, so they explain nothing.
    pub(crate) background: HashSet<Key>,
}

impl CauseFinder {
    pub(crate) fn turned_off() -> Self {
        Self { checker: Some(Err("it is turned off".into())), ..Self::default() }
    }

    pub(crate) fn checker(
        &mut self,
        target: &Target,
        input: &[u8],
        limits: Limits,
    ) -> Result<Result<&mut HeapChecker, String>> {
        let checker = match self.checker.take() {
            Some(checker) => checker,
            None => match HeapChecker::new(target, input, limits) {
                Err(error) if error.is_interrupted() => return Err(error.into()),
                started => started.map_err(|error| error.to_string()),
            },
        };
        Ok(self.checker.insert(checker).as_mut().map_err(|reason| reason.clone()))
    }

    /// The places in `run.errors` of those that good samples do not have.
    pub(crate) fn unusual(&self, run: &CheckedRun) -> Vec<usize> {
        let is_unusual =
            |&index: &usize| !self.background.contains(&Failure::of_misuse(&run.errors[index]).key);
        (0..run.errors.len()).filter(is_unusual).collect()
    }

    /// The mistake behind `crash`, which is how the unmodified program fails on `input`.
    pub(crate) fn of(
        &mut self,
        crash: &Failure,
        target: &Target,
        input: &[u8],
        limits: Limits,
    ) -> Result<Option<Failure>> {
        if crash.signal.is_none()
            || crash.source_line.is_some()
            || crash.kind == Kind::SanitizerReport
        {
            return Ok(None);
        }
        let Ok(checker) = self.checker(target, input, limits)? else { return Ok(None) };
        let run = checker.run(input, limits)?;
        if let Some(place) = run.bad_return.clone() {
            let message = Some("the function's return address was overwritten".into());
            let failure = Failure::new(Kind::SegmentationFault, vec![place], crash.signal);
            return Ok(Some(Failure { message, ..failure }));
        }
        // A misuse harms nothing under the checker, so a crash that stays has another cause.
        let may_be_unrelated = match &run.status {
            Status::Crashed(fault) => {
                Key::of_fault(fault).0 == crash.key
                    || crash.kind != Kind::Abort && fault.frames.first() == crash.frames.first()
            }
            status => matches!(status, Status::Unsupported(_)),
        };
        let unusual = self.unusual(&run);
        let harms = |&&index: &&usize| run.errors[index].access != HeapAccess::Read;
        let Some(&index) = unusual.iter().find(harms).or(unusual.first()) else { return Ok(None) };
        let error = match self.checker(target, input, limits)? {
            Ok(checker) if !may_be_unrelated => checker.detail(input, limits, &run, index)?,
            _ => None,
        };
        Ok(error.map(|error| Failure { signal: crash.signal, ..Failure::of_misuse(&error) }))
    }
}
