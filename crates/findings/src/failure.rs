//! How one run failed, and whether that is a bug that is known.
//!
//! A crash in the fuzzer, the end of a plain run and an error of the heap checker are all brought
//! into this one form. It has what a finding has, but for the count, the input and the status.

use inscio_address::{Location, own_frames};
use inscio_engine::debugger::PlainRun;
use inscio_engine::heap::{HeapAccess, HeapError, Misuse};
use inscio_engine::{Fault, Status as RunStatus, windows};

use crate::identity::Key;
use crate::panic::{self, Panic};
use crate::{Finding, Kind, Status, sanitizer};

/// What the C library says when a function finds its stack guard changed.
const STACK_SMASHED: &str = "*** stack smashing detected ***";

/// How many frames tell where a block was allocated. Two see through a wrapper such as `xmalloc`.
const ALLOCATION_DEPTH: usize = 2;
/// How many tell where it was misused.
const ACCESS_DEPTH: usize = 3;

/// A loop that was unrolled or vectorised has several instructions for one access, this close.
const MAX_LOOP_SIZE: u64 = 256;

/// How a run failed.
#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub(crate) key: Key,
    pub(crate) kind: Kind,
    pub(crate) frames: Vec<Location>,
    pub(crate) signal: Option<i32>,
    pub(crate) exception: Option<u32>,
    pub(crate) source_line: Option<String>,
    pub(crate) message: Option<String>,
    pub(crate) heap: Option<HeapError>,
}

impl Failure {
    pub(crate) fn new(kind: Kind, frames: Vec<Location>, signal: Option<i32>) -> Self {
        let key = Key::of_stack(kind, &frames);
        let (exception, source_line, message, heap) = Default::default();
        Self { key, kind, frames, signal, exception, source_line, message, heap }
    }

    pub(crate) fn of_fault(key: Key, fault: &Fault) -> Self {
        let failure = Self::new(Key::of_fault(fault).1, fault.frames.clone(), Some(fault.signal));
        Self { key, exception: fault.exception, ..failure }
    }

    /// `None` if the run did not fail. `may_panic` says whether an exit code may mean a panic.
    pub(crate) fn of_plain_run(run: &PlainRun, may_panic: impl Fn(u8) -> bool) -> Option<Self> {
        let stderr = String::from_utf8_lossy(&run.stderr);
        let of_kind = |kind| Self::new(kind, run.frames.clone(), None);
        let panic = match &run.status {
            RunStatus::Crashed(fault) => return Some(Self::of_crash(run, fault, &stderr)),
            RunStatus::Hung => return Some(of_kind(Kind::Hang)),
            RunStatus::OutOfMemory => return Some(of_kind(Kind::OutOfMemory)),
            RunStatus::Exited(code @ panic::RUST_EXIT) if may_panic(*code) => panic::rust(&stderr),
            RunStatus::Exited(code @ panic::GO_EXIT) if may_panic(*code) => panic::go(&stderr),
            _ => None,
        };
        panic.map(|panic| Self::of_panic(panic, run.frames.clone(), None))
    }

    fn of_crash(run: &PlainRun, fault: &Fault, stderr: &str) -> Self {
        let (mut frames, signal) = (run.frames.clone(), Some(fault.signal));
        let is_abort = fault.signal == libc::SIGABRT;
        // A Rust program that was built with `panic = "abort"`.
        if let Some(panic) = panic::rust(stderr).filter(|_| is_abort) {
            return Self::of_panic(panic, frames, signal);
        }
        if let Some(report) = sanitizer::report(stderr, &frames).filter(|_| is_abort) {
            let failure = Self::new(Kind::SanitizerReport, frames.split_off(report.depth), signal);
            return Self { message: Some(report.message), ..failure };
        }
        let exception = fault.exception;
        let mut message = exception.map(|code| format!("{}, under Wine", windows::describe(code)));
        if is_abort && stderr.contains(STACK_SMASHED) {
            message = Some("a buffer on the function's stack was overrun".into());
            // What lies above the function that noticed is the input's.
            let own = own_frames(&frames).next();
            if let Some(depth @ 1..) = frames.iter().position(|frame| Some(frame) == own) {
                frames.truncate(depth + 1);
            }
        }
        let kind = Kind::of_signal(fault.signal, run.stack_exhausted);
        Self { message, exception, ..Self::new(kind, frames, signal) }
    }

    /// A panic is known by its source line, since its stack may have been unwound.
    fn of_panic(panic: Panic, frames: Vec<Location>, signal: Option<i32>) -> Self {
        let Panic { kind, source_line, message } = panic;
        let key = Key::of_bytes(kind, source_line.as_bytes());
        let (source_line, message) = (Some(source_line), Some(message));
        Self { key, source_line, message, ..Self::new(kind, frames, signal) }
    }

    /// It shares its group with the crash that the same mistake causes when it is larger.
    pub(crate) fn of_misuse(error: &HeapError) -> Self {
        let kind = match error.misuse {
            Misuse::Overflow => Kind::HeapOverflow,
            Misuse::Underflow => Kind::HeapUnderflow,
            Misuse::UseAfterFree => Kind::UseAfterFree,
            Misuse::DoubleFree => Kind::DoubleFree,
            Misuse::InvalidFree => Kind::InvalidFree,
        };
        let as_crash =
            if error.access == HeapAccess::Free { Kind::Abort } else { Kind::SegmentationFault };
        Self { kind, heap: Some(error.clone()), ..Self::new(as_crash, error.frames.clone(), None) }
    }

    /// Whether this is the bug of `finding`, though its group may differ.
    pub(crate) fn is_like(&self, finding: &Finding) -> bool {
        // Where a hang is stopped differs from one run to the next.
        if self.key.to_string() == finding.id || [self.kind, finding.kind] == [Kind::Hang; 2] {
            return true;
        } else if self.kind != finding.kind || !self.kind.is_crash() || self.source_line.is_some() {
            return false;
        }
        let [ours, theirs] = [&self.frames, &finding.frames].map(|f| Vec::from_iter(own_frames(f)));
        // A whole stack ends where its thread started. A smashed one is cut short.
        let is_cut_short =
            !ours.is_empty() && !theirs.is_empty() && ours.iter().zip(&theirs).all(|(a, b)| a == b);
        is_cut_short || self.heap.as_ref().zip(finding.heap.as_ref()).is_some_and(are_one_misuse)
    }

    pub(crate) fn unconfirmed(self) -> Finding {
        let Self { key, kind, frames, signal, exception, source_line, message, heap } = self;
        Finding {
            id: key.to_string(),
            status: Status::Unconfirmed,
            confirmed_by: None,
            kind,
            count: 1,
            input: None,
            frames,
            signal,
            exception,
            source_line,
            repeats: None,
            note: message,
            heap,
        }
    }
}

/// Blocks from one place, misused by one instruction for any caller, or by one loop for the same.
fn are_one_misuse((a, b): (&HeapError, &HeapError)) -> bool {
    let allocation = |error: &HeapError| {
        let frames = error.block.iter().flat_map(|block| own_frames(&block.allocated));
        frames.take(ALLOCATION_DEPTH).cloned().collect::<Vec<_>>()
    };
    let [ours, theirs] =
        [a, b].map(|error| Vec::from_iter(own_frames(&error.frames).take(ACCESS_DEPTH)));
    let (Some((top, callers)), Some((other, other_callers))) =
        (ours.split_first(), theirs.split_first())
    else {
        return false;
    };
    let is_own_access = |error: &HeapError, top: &Location| error.frames.first() == Some(top);
    let is_one_loop = callers == other_callers
        && is_own_access(a, top)
        && is_own_access(b, other)
        && top.module == other.module
        && top.address.0.abs_diff(other.address.0) < MAX_LOOP_SIZE;
    a.access == b.access
        && !allocation(a).is_empty()
        && allocation(a) == allocation(b)
        && (top == other || is_one_loop)
}
