//! Asking the detectors and a trace: for misuses that crash nothing, and for the cause of a crash.
//!
//! Damaged memory fails far from the mistake, and in another place for each input. Grouped by the
//! mistake, those crashes are one finding.

use std::collections::HashSet;

use inscio_address::{Address, own_frames};
use inscio_engine::heap::{CheckedRun, Detection, Detectors, HeapAccess, HeapChecker};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Executor, Inspector, Limits, Status, Target};
use inscio_taint::Provenance;

use crate::failure::Failure;
use crate::identity::Key;
use crate::lender::Lender;
use crate::{Kind, Origin, Result, Step};

/// The bytes of a crash's trace. A longer run has no known origin.
const TRACE_BUDGET: usize = 24 << 20;

/// One worker's detectors, started when they are first needed.
#[derive(Debug)]
pub(crate) struct CauseFinder {
    pub(crate) detectors: Detectors,
    pub(crate) lender: Lender,
    tracer: Tracer,
    /// The misuses of good samples. Most inputs have them too, so they explain nothing.
    pub(crate) background: HashSet<Key>,
}

/// What records the runs of crashes, once it has been started.
struct Tracer(Option<Snapshot>);

impl std::fmt::Debug for Tracer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tracer").finish_non_exhaustive()
    }
}

impl CauseFinder {
    pub(crate) fn new(is_on: bool) -> Self {
        let lender = if is_on { Lender::default() } else { Lender::turned_off() };
        Self { detectors: Detectors::ALL, lender, tracer: Tracer(None), background: HashSet::new() }
    }

    pub(crate) fn checker(
        &mut self,
        target: &Target,
        input: &[u8],
        limits: Limits,
    ) -> Result<Result<&mut HeapChecker, String>> {
        self.lender.get(target, input, limits, self.detectors)
    }

    /// What `run` shows that good samples do not.
    pub(crate) fn unusual<'a>(&self, run: &'a CheckedRun) -> Vec<&'a Detection> {
        let is_unusual =
            |it: &&Detection| !self.background.contains(&Failure::of_detection(it).key);
        run.detections.iter().filter(is_unusual).collect()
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
        let misuse = self.misuse_behind(crash, &run);
        let Ok(checker) = self.checker(target, input, limits)? else { return Ok(None) };
        if let Some(misuse) = misuse
            && let Some(found) = checker.repeat(input, limits, misuse)?
        {
            let mut failure = Failure { signal: crash.signal, ..Failure::of_detection(&found) };
            // A wild branch into the middle of a function leaves that with no frame of its own.
            if matches!(found, Detection::Frame { .. }) {
                let origin = self.tracer.origin_of(crash, target, input, limits)?;
                let is_wild_call = |it: &Origin| it.branch.is_some() && run.bad_return.is_none();
                failure.origin = origin.filter(is_wild_call).or(failure.origin);
            }
            return Ok(Some(failure));
        }
        let origin = self.tracer.origin_of(crash, target, input, limits)?;
        if let Some(place) = run.bad_return.clone() {
            let message = Some("the function's return address was overwritten".into());
            let failure = Failure::new(Kind::SegmentationFault, vec![place], crash.signal);
            return Ok(Some(Failure { message, origin, ..failure }));
        } else if crash.kind == Kind::Abort
            && origin.is_none()
            && let Some(Ok(checker)) = self.lender.started()
        {
            return first_throw(crash, checker, input, limits);
        }
        Ok(origin.map(|origin| Failure { origin: Some(origin), ..crash.clone() }))
    }

    fn misuse_behind<'a>(&self, crash: &Failure, run: &'a CheckedRun) -> Option<&'a Detection> {
        // A misuse of the heap harms nothing under the checker, so a crash that stays has another cause.
        let stays = match &run.status {
            Status::Crashed(fault) => {
                Key::of_fault(fault).0 == crash.key
                    || crash.kind != Kind::Abort && fault.frames.first() == crash.frames.first()
            }
            status => matches!(status, Status::Unsupported(_)),
        };
        let is_there = |frames| own_frames(frames).next() == own_frames(&crash.frames).next();
        let rank = |detection: &'a Detection| match detection {
            Detection::Frame { access: HeapAccess::Write, .. } => Some(0),
            Detection::Frame { frames, .. } => is_there(frames).then_some(1),
            _ if stays => None,
            Detection::Global { .. } | Detection::Local { .. } => None,
            Detection::Heap(error, _) => Some(if error.access == HeapAccess::Read { 1 } else { 0 }),
            Detection::Unset { has_effect, .. } => has_effect.then_some(2),
        };
        let ranked = self.unusual(run).into_iter().filter_map(|it| Some((rank(it)?, it)));
        ranked.min_by_key(|&(rank, _)| rank).map(|(_, detection)| detection)
    }
}

impl Tracer {
    fn origin_of(
        &mut self,
        crash: &Failure,
        target: &Target,
        input: &[u8],
        limits: Limits,
    ) -> Result<Option<Origin>> {
        let tracer = match &mut self.0 {
            Some(tracer) => tracer,
            none => none.insert(Snapshot::new(target, limits)?),
        };
        tracer.set_limits(limits);
        let (trace, status) = tracer.trace(input, inscio_trace::size::limit_or(TRACE_BUDGET))?;
        // Where a wild jump lands depends on the addresses, so the traced run may well end otherwise.
        let fault = if let Status::Crashed(fault) = &status { Some(fault) } else { None };
        let place = fault.and_then(|it| it.frames.first());
        let found = Provenance::of(&trace, place, Address(fault.map_or(u64::MAX, |it| it.address)));
        let is_there = fault
            .is_some_and(|it| own_frames(&it.frames).next() == own_frames(&crash.frames).next());
        let applies = |it: &Provenance| {
            it.branch.is_some()
                || !matches!(crash.kind, Kind::Abort | Kind::StackExhaustion)
                    && (is_there || it.is_overwritten)
        };
        Ok(found.filter(applies).map(|Provenance { place, is_overwritten, branch, caller }| {
            Origin {
                step: if is_overwritten { Step::Overwritten } else { Step::Made },
                place,
                caller,
                branch,
            }
        }))
    }
}

/// An exception that is thrown again has lost the stack that tells it from others.
fn first_throw(
    crash: &Failure,
    checker: &mut HeapChecker,
    input: &[u8],
    limits: Limits,
) -> Result<Option<Failure>> {
    let is_cpp = |module: &str| ["libstdc++", "libc++"].iter().any(|it| module.starts_with(it));
    let is_uncaught = crash.message.is_none() && crash.frames.iter().any(|it| is_cpp(&it.module));
    let thrown = if is_uncaught { checker.last_throw(input, limits)? } else { None };
    Ok(thrown.and_then(|frames| {
        let place = own_frames(&frames)
            .next()
            .filter(|&it| Some(it) != own_frames(&crash.frames).next())?;
        let origin = Some(Origin::new(Step::Thrown, place.clone()));
        let message = Some("an exception from here is thrown again, and never handled".into());
        Some(Failure { origin, message, ..Failure::new(Kind::Abort, frames, crash.signal) })
    }))
}
