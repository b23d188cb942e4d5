//! How one run failed, and whether that is a bug that is known.
//!
//! A crash in the fuzzer, the end of a plain run and an error of the heap checker are all brought
//! into this one form. It has what a finding has, but for the count, the input and the status.

use inscio_address::{Location, own_frames};
use inscio_engine::debugger::PlainRun;
use inscio_engine::heap::{Detection, Guard, HeapAccess, HeapError, Misuse, UnsetUse};
use inscio_engine::{Fault, Status as RunStatus, windows};

use crate::identity::Key;
use crate::panic::{self, Panic};
use crate::{ConfirmedBy, Finding, Kind, Origin, Status, Step, sanitizer};

/// What the C library says when a function finds its stack guard changed.
const STACK_SMASHED: &str = "*** stack smashing detected ***";

/// What its last line has when one of the C library's other checks fails.
const FAILED_CHECKS: [&str; 2] = ["Assertion", "*** buffer overflow detected ***"];

const WRITTEN_OUT: &str = "is written out";
const LEADS_OUT: &str = "leads an access past the end of a block";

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
    pub(crate) origin: Option<Origin>,
}

impl Failure {
    pub(crate) fn new(kind: Kind, frames: Vec<Location>, signal: Option<i32>) -> Self {
        let key = Key::of_stack(kind, &frames);
        let (exception, source_line, message, heap, origin) = Default::default();
        Self { key, kind, frames, signal, exception, source_line, message, heap, origin }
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
        } else if is_abort && let Some(last) = stderr.lines().next_back() {
            message = message
                .or(FAILED_CHECKS.iter().any(|it| last.contains(it)).then(|| panic::shorten(last)));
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

    pub(crate) fn of_detection(detection: &Detection) -> Self {
        let mut origin = None;
        let (kind, frames, message) = match detection {
            Detection::Heap(error, _) => return Self::of_misuse(error),
            Detection::Frame { access, length, guard, owner, frames } => {
                origin = owner.clone().map(|place| Origin::new(Step::Overrun, place));
                let noun = match guard {
                    Guard::Canary => "canary",
                    Guard::ReturnAddress => "return address",
                    _ => "saved registers",
                };
                let access = describe(*access, *length);
                (Kind::StackBufferOverflow, frames, format!("{access} reaches a frame's {noun}"))
            }
            Detection::Global { access, length, size, offset, frames, .. } => {
                let access = describe(*access, *length);
                let message = format!(
                    "{access} at offset {offset} leaves what seems a global array of at most {size} bytes"
                );
                (Kind::GlobalBufferOverflow, frames, message)
            }
            Detection::Local { is_string: true, frames, .. } => {
                let message = "a write of a string runs out of what seems an array in a frame";
                (Kind::StackBufferOverflow, frames, message.into())
            }
            Detection::Local { access, length, is_below, frames, .. } => {
                let (access, side) =
                    (describe(*access, *length), if *is_below { "before" } else { "behind" });
                let message = format!(
                    "{access} goes to the element just {side} what seems an array in a frame"
                );
                (Kind::StackBufferOverflow, frames, message)
            }
            Detection::Unset { usage, source, frames, .. } => {
                origin = origin_of_unset(source);
                let what = match usage {
                    UnsetUse::Branch => "decides a branch",
                    UnsetUse::Address => "is used as an address",
                    UnsetUse::Output => WRITTEN_OUT,
                    UnsetUse::Overflow => LEADS_OUT,
                };
                (Kind::UninitializedValue, frames, format!("a value that was never set {what}"))
            }
        };
        let mut failure =
            Self { message: Some(message), origin, ..Self::new(kind, frames.clone(), None) };
        // With the key of a proven overrun, it could make that seem known.
        if let Detection::Local { .. } = detection {
            failure.key = Key::of_stack(Kind::GlobalBufferOverflow, frames);
        } else if let Some(Origin { place, caller, .. }) =
            failure.origin.as_ref().filter(|_| failure.is_unset_output())
        {
            failure.key = Key::of_frames(kind, [place].into_iter().chain(caller));
        }
        failure
    }

    pub(crate) fn is_unset_output(&self) -> bool {
        self.is_unset_that(WRITTEN_OUT)
    }

    pub(crate) fn is_unset_overflow(&self) -> bool {
        self.is_unset_that(LEADS_OUT)
    }

    fn is_unset_that(&self, does: &str) -> bool {
        self.kind == Kind::UninitializedValue
            && self.message.as_ref().is_some_and(|it| it.ends_with(does))
    }

    /// The detector that sees it.
    pub(crate) fn detector(&self) -> ConfirmedBy {
        match self.kind {
            Kind::StackBufferOverflow => ConfirmedBy::StackCheck,
            Kind::UninitializedValue => ConfirmedBy::UnsetCheck,
            _ => ConfirmedBy::HeapCheck,
        }
    }

    /// It shares its group with the crash that the same mistake causes when it is larger.
    fn of_misuse(error: &HeapError) -> Self {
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

    pub(crate) fn unconfirmed(self) -> Finding {
        let Self { key, kind, frames, signal, exception, source_line, message, heap, origin } =
            self;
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
            origin,
            other_stacks: Vec::new(),
            suspected_by: None,
        }
    }
}

fn describe(access: HeapAccess, length: u64) -> String {
    let noun = if access == HeapAccess::Write { "write" } else { "read" };
    format!("a {noun} of {length} byte{}", if length == 1 { "" } else { "s" })
}

/// `source` is the stack that has made the block or the frame.
fn origin_of_unset(source: &[Location]) -> Option<Origin> {
    let mut own = own_frames(source);
    let place = own.next()?;
    let caller = own.next().filter(|_| source.first() != Some(place)).cloned();
    Some(Origin { caller, ..Origin::new(Step::LeftUnset, place.clone()) })
}
