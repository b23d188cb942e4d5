//! What is known of one bug.

use std::path::PathBuf;

use inscio_address::Location;
use inscio_engine::Layout;
use inscio_engine::heap::HeapError;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

/// A group of failures of one kind with the same stack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// Comes from its kind and stack, so it is the same in every campaign on one build.
    pub id: String,
    /// How sure it is.
    pub status: Status,
    /// What confirmed it.
    pub confirmed_by: Option<ConfirmedBy>,
    /// What went wrong.
    pub kind: Kind,
    /// How many runs have hit it.
    pub count: u64,
    /// A real input for it; `None` if it has been seen only in memory.
    pub input: Option<PathBuf>,
    /// Its stack, the innermost frame first.
    pub frames: Vec<Location>,
    /// The signal that ended the program.
    pub signal: Option<i32>,
    /// In a Windows program, the code of the exception that it did not handle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception: Option<u32>,
    /// For a panic, the source line that the program named.
    pub source_line: Option<String>,
    /// How often the unmodified program failed on the input.
    pub repeats: Option<Repeats>,
    /// Why it is not confirmed, or what a panic or a sanitizer said. It may hold the program's own text.
    pub note: Option<String>,
    /// What the heap checker says of its input.
    pub heap: Option<HeapError>,
    /// Where its bad value comes from, if a trace has shown that.
    #[serde(default)]
    pub origin: Option<Origin>,
    /// Some other stacks with which the same bug has shown.
    #[serde(default)]
    pub other_stacks: Vec<Vec<Location>>,
    /// The detector that infers it, if nothing proves it.
    #[serde(default)]
    pub suspected_by: Option<String>,
}

/// Where the bad value of a crash comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// What happened to it.
    pub step: Step,
    /// The instruction of the program's own that did that.
    pub place: Location,
    /// For a block, the caller of that, which tells more if that is a wrapper of `malloc`. For a
    /// jump, where its function returns to.
    pub caller: Option<Location>,
    /// If a jump, a call or a return went to it, the address behind that instruction.
    pub branch: Option<Location>,
}

/// What happened to a bad value at its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Step {
    /// It was computed, or first loaded.
    Made,
    /// It is a pointer, and other bytes were written over it.
    Overwritten,
    /// It is an exception, which was caught and thrown again later.
    Thrown,
    /// It lies in a block or a frame that was made there, and it was never set.
    LeftUnset,
    /// It is a buffer in the frame of the function that has come there.
    Overrun,
}

impl Origin {
    pub(crate) fn new(step: Step, place: Location) -> Self {
        Self { step, place, caller: None, branch: None }
    }
}

impl Finding {
    /// Whether it is what `--fail-on-finding` asks about.
    #[doc(hidden)]
    pub fn is_confirmed_crash(&self) -> bool {
        self.status == Status::Confirmed && self.kind.is_crash()
    }

    /// Whether a detector sees it, whether or not the program crashes.
    #[doc(hidden)]
    pub fn is_misuse(&self) -> bool {
        self.heap.is_some()
            || matches!(
                self.kind,
                Kind::StackBufferOverflow | Kind::UninitializedValue | Kind::GlobalBufferOverflow
            )
    }

    /// Whether it is the suspicion of an access just beyond an array in a frame.
    #[doc(hidden)]
    pub fn is_local_suspect(&self) -> bool {
        self.kind == Kind::StackBufferOverflow && self.suspected_by.is_some()
    }

    /// Whether its stack is that of the mistake, so that the program fails somewhere else.
    #[doc(hidden)]
    pub fn is_placed_at_cause(&self) -> bool {
        self.is_misuse() || self.origin.as_ref().is_some_and(|it| it.step == Step::Thrown)
    }

    /// Where it happens: a panic's source line, or the innermost frame outside the runtime libraries.
    pub fn place(&self) -> Option<String> {
        self.source_line.clone().or(self.own_frame().map(Location::to_string))
    }

    /// The innermost frame outside the runtime libraries, or else the innermost.
    pub fn own_frame(&self) -> Option<&Location> {
        inscio_address::own_frame(&self.frames)
    }
}

/// How sure a finding is. The surest sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    /// A saved input fails the unmodified program.
    Confirmed,
    /// No such input is known yet.
    Unconfirmed,
    /// No input on the traced path gives the values that failed in memory.
    Refuted,
}

/// What confirmed a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ConfirmedBy {
    /// Runs of the unmodified program.
    PlainRun,
    /// Runs under the heap checker, and no other change to the program.
    HeapCheck,
    /// The same, under the detector of accesses that reach a frame's canary, saved registers or return address.
    StackCheck,
    /// The same, under that of values that were never set.
    UnsetCheck,
}

impl ConfirmedBy {
    /// The runs, in words that follow "runs".
    #[doc(hidden)]
    pub fn phrase(self) -> &'static str {
        match self {
            Self::PlainRun => "of the unmodified program",
            Self::HeapCheck => "under the heap checker",
            Self::StackCheck => "under the stack checker",
            Self::UnsetCheck => "under the checker of unset values",
        }
    }
}

/// How often an input failed the unmodified program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeats {
    /// The runs that failed.
    pub failed: u32,
    /// All runs.
    pub runs: u32,
}

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[derive(Display, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum Kind {
    /// `SIGSEGV`.
    SegmentationFault,
    /// `SIGSEGV` at the end of the stack.
    StackExhaustion,
    /// `SIGBUS`.
    BusError,
    /// `SIGABRT`: a failed assertion, an uncaught exception, or damage that the C library noticed.
    Abort,
    /// `SIGFPE`.
    ArithmeticError,
    /// `SIGILL`.
    IllegalInstruction,
    /// `SIGTRAP`.
    Trap,
    /// `SIGSYS`.
    BadSystemCall,
    /// An access past the end of a heap block.
    HeapOverflow,
    /// An access before the start of a heap block.
    HeapUnderflow,
    /// An access to a heap block that was freed.
    UseAfterFree,
    /// Freeing a heap block twice.
    DoubleFree,
    /// Freeing what is no heap block.
    InvalidFree,
    /// A panic that ended a Rust program.
    RustPanic,
    /// A panic that ended a Go program.
    GoPanic,
    /// A fatal error of the Go runtime.
    GoFatalError,
    /// It was still working at the time limit.
    Hang,
    /// It asked for more than the memory limit.
    OutOfMemory,
    /// The report of a sanitizer that the program was built with.
    SanitizerReport,
    /// An access that reaches a frame's canary, saved registers or return address.
    StackBufferOverflow,
    /// The use of a value that was never set.
    UninitializedValue,
    /// An index that leads from one global variable to another.
    GlobalBufferOverflow,
}

impl Kind {
    /// Whether the program failed by itself, and not by one of our limits.
    pub fn is_crash(self) -> bool {
        !matches!(self, Self::Hang | Self::OutOfMemory)
    }

    /// What a fatal signal tells of.
    pub fn of_signal(signal: i32, stack_exhausted: bool) -> Self {
        match signal {
            libc::SIGBUS => Self::BusError,
            libc::SIGABRT => Self::Abort,
            libc::SIGFPE => Self::ArithmeticError,
            libc::SIGILL => Self::IllegalInstruction,
            libc::SIGTRAP => Self::Trap,
            libc::SIGSYS => Self::BadSystemCall,
            _ if stack_exhausted => Self::StackExhaustion,
            _ => Self::SegmentationFault,
        }
    }

    /// Its name in reports, such as `segmentation-fault`. It is part of a finding's id.
    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// All that it takes to repeat a crash in memory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Experiment {
    /// The real input that leads to the site.
    pub sample: Vec<u8>,
    /// The instruction before which memory was changed.
    pub site: Location,
    /// How often that instruction had run before.
    pub occurrence: u64,
    /// Where the payload went.
    pub layout: Layout,
    /// The bytes that were put there.
    pub payload: Vec<u8>,
}
