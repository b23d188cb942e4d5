//! How bad a finding may be, by the classes of CASR.

use std::fmt;

use iced_x86::FlowControl;
use inscio_engine::heap::{HeapAccess, HeapError, Misuse};
use inscio_findings::{Finding, Kind};
use serde::Serialize;

use super::state::{AccessKind, CpuState};
use crate::Frame;

/// Below this, an address is taken for a field of a null pointer.
const NEAR_NULL: u64 = 64 << 10;

/// What glibc's allocator starts its complaints with.
const ALLOCATOR_COMPLAINTS: [&str; 11] = [
    "malloc(): ",
    "free(): ",
    "realloc(): ",
    "malloc_consolidate(): ",
    "munmap_chunk(): ",
    "mremap_chunk(): ",
    "double free or corruption",
    "corrupted size vs. prev_size",
    "corrupted double-linked list",
    "Fatal glibc error: malloc",
    "invalid fastbin entry",
];

/// A first guess from the one run, and no proof either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Severity {
    /// CASR's group.
    pub level: Level,
    /// CASR's short name for the class, such as `DestAv`.
    pub class: &'static str,
    /// What that class means.
    pub meaning: &'static str,
}

/// CASR's groups. The worst sorts first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Level {
    /// The input may well be able to take over the program.
    Exploitable,
    /// That takes a closer look to tell.
    ProbablyExploitable,
    /// Nothing in this run suggests more than a denial of service or a leak.
    NotExploitable,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.level, self.class)
    }
}

const fn high(class: &'static str, meaning: &'static str) -> Severity {
    Severity { level: Level::Exploitable, class, meaning }
}

const fn middle(class: &'static str, meaning: &'static str) -> Severity {
    Severity { level: Level::ProbablyExploitable, class, meaning }
}

const fn low(class: &'static str, meaning: &'static str) -> Severity {
    Severity { level: Level::NotExploitable, class, meaning }
}

impl Severity {
    pub(super) fn of(
        finding: &Finding,
        state: Option<&CpuState>,
        stack: &[Frame],
        stderr: &str,
    ) -> Self {
        Self::of_record(finding).unwrap_or_else(|| match finding.kind {
            Kind::Abort | Kind::BadSystemCall => of_abort(stack, stderr),
            _ => state.and_then(of_fault).unwrap_or(low(
                "AccessViolation",
                "an access to memory fails, and too little is known of it to say more",
            )),
        })
    }

    /// `None` if it takes a run to tell.
    pub(super) fn of_record(finding: &Finding) -> Option<Self> {
        if let Some(error) = &finding.heap {
            return Some(of_misuse(error));
        }
        Some(match finding.kind {
            Kind::Hang => low("timeout", "the program is still working at the time limit"),
            Kind::OutOfMemory => low("out-of-memory", "the program outgrows the memory limit"),
            Kind::StackExhaustion => low("StackOverflow", "calls nest until no stack is left"),
            Kind::ArithmeticError => low("FPE", "a divisor is zero, or a quotient does not fit"),
            Kind::IllegalInstruction => {
                middle("BadInstruction", "what runs is no valid instruction, so it may be data")
            }
            Kind::Trap => low("TrapSignal", "the program runs into a breakpoint instruction"),
            Kind::RustPanic => low("RustPanic", "a check of Rust's stops the program"),
            Kind::GoPanic | Kind::GoFatalError => low("GoPanic", "Go's runtime stops the program"),
            Kind::SanitizerReport => of_report(finding.note.as_deref().unwrap_or_default()),
            Kind::StackBufferOverflow | Kind::GlobalBufferOverflow => of_overrun(finding),
            Kind::UninitializedValue => low(
                "use-of-uninitialized-value",
                "what the program does depends on what its memory held before",
            ),
            _ => return None,
        })
    }
}

/// `message` is what a sanitizer has said.
fn of_report(message: &str) -> Severity {
    let says = |texts: &[&str]| texts.iter().any(|text| message.contains(text));
    if says(&["WRITE of size"]) {
        high("SanitizerWrite", "the sanitizer has seen a write to memory that is not the writer's")
    } else if says(&["use-after-", "double-free", "attempting free"]) {
        middle("SanitizerLifetime", "the sanitizer has seen memory used or freed outside its life")
    } else {
        low("SanitizerReport", "the sanitizer has seen a bad read, or undefined behaviour")
    }
}

fn of_abort(stack: &[Frame], stderr: &str) -> Severity {
    let names = || stack.iter().filter_map(|frame| frame.function.as_deref());
    let calls = |name: &str| names().any(|function| function.ends_with(name));
    let says = |text: &str| stderr.lines().next_back().is_some_and(|line| line.contains(text));
    if calls("__stack_chk_fail") || says("*** stack smashing detected") {
        middle("StackGuard", "something has written over the canary below a return address")
    } else if calls("__chk_fail") || says("*** buffer overflow detected") {
        low("SafeFunctionCheck", "a fortified function refuses to write past a buffer's end")
    } else if calls("malloc_printerr") || ALLOCATOR_COMPLAINTS.into_iter().any(says) {
        middle("HeapError", "the allocator finds its own records damaged, or gets a bad pointer")
    } else {
        low("AbortSignal", "the program stops itself, as on a failed assertion")
    }
}

fn of_fault(state: &CpuState) -> Option<Severity> {
    let access = state.bad_access()?.access;
    let is_near_null = access.address.is_some_and(|address| address.0 < NEAR_NULL);
    let flow = state.instruction.map(|instruction| instruction.flow_control());
    Some(match (flow, access.kind, is_near_null) {
        (.., true) if state.is_wild_jump() => {
            middle("SegFaultOnPcNearNull", "control goes to an address near zero")
        }
        _ if state.is_wild_jump() => high("SegFaultOnPc", "control goes where there is no code"),
        (Some(FlowControl::Return), ..) => {
            high("ReturnAv", "a return fails, so the stack has been written over")
        }
        (Some(FlowControl::IndirectCall), _, true) => {
            middle("CallAvNearNull", "a call goes through a pointer near zero")
        }
        (Some(FlowControl::IndirectCall), ..) => {
            high("CallAv", "a call goes through a bad pointer")
        }
        (Some(FlowControl::IndirectBranch), _, true) => {
            middle("BranchAvNearNull", "a jump goes through a pointer near zero")
        }
        (Some(FlowControl::IndirectBranch), ..) => {
            high("BranchAv", "a jump goes through a bad pointer")
        }
        (_, AccessKind::Write, true) => {
            middle("DestAvNearNull", "a write goes near zero, likely through a null pointer")
        }
        (_, AccessKind::Write, false) => high("DestAv", "a write goes to a bad address"),
        (.., true) => {
            low("SourceAvNearNull", "a read goes near zero, likely through a null pointer")
        }
        (.., false) => low("SourceAv", "a read goes to a bad address"),
    })
}

fn of_overrun(finding: &Finding) -> Severity {
    let writes = finding.note.as_deref().is_some_and(|note| note.starts_with("a write"));
    let is_inferred = finding.is_local_suspect();
    match (finding.kind == Kind::StackBufferOverflow, writes) {
        (true, true) if is_inferred => {
            high("stack-buffer-overflow(write)", "a write seems to land in another variable")
        }
        (true, false) if is_inferred => {
            low("stack-buffer-overflow(read)", "a read seems to take from another variable")
        }
        (true, true) => high("stack-buffer-overflow(write)", "a write runs out of its frame"),
        (true, false) => {
            low("stack-buffer-overflow(read)", "a read takes what lies beyond its frame")
        }
        (false, true) => {
            high("global-buffer-overflow(write)", "a write seems to land in another variable")
        }
        (false, false) => {
            low("global-buffer-overflow(read)", "a read seems to take from another variable")
        }
    }
}

fn of_misuse(error: &HeapError) -> Severity {
    match (error.misuse, error.access == HeapAccess::Write) {
        (Misuse::Overflow | Misuse::Underflow, true) => {
            high("heap-buffer-overflow(write)", "a write lands beside its heap block")
        }
        (Misuse::Overflow | Misuse::Underflow, false) => {
            low("heap-buffer-overflow(read)", "a read takes what lies beside its heap block")
        }
        (Misuse::UseAfterFree, true) => {
            high("heap-use-after-free(write)", "a write lands in a block that was freed")
        }
        (Misuse::UseAfterFree, false) => {
            low("heap-use-after-free(read)", "a read takes from a block that was freed")
        }
        (Misuse::DoubleFree, _) => low("double-free", "a block is freed a second time"),
        (Misuse::InvalidFree, _) => low("bad-free", "what is freed was never allocated"),
    }
}
