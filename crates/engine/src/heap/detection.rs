//! What any of the detectors has seen, from the reports of a run.

use inscio_address::Location;
use inscio_agent::layout::{CheckEvent, Detector, Guard, MAX_MISUSES, READS, Report, WRITES};

use super::{HeapAccess, HeapBlock, HeapError, Misuse};
use crate::snapshot::Reported;

/// Which detectors are on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Detectors {
    /// That of misuses of the heap.
    pub heap: bool,
    /// That of accesses which reach a frame's canary, saved registers or return address.
    pub stack: bool,
    /// That of values that were never set.
    pub unset: bool,
    /// That of indexes which lead from one global variable to another. It only suspects.
    pub globals: bool,
    /// That of indexes and pointers which lead from one array of a frame to another. It only suspects.
    pub locals: bool,
}

impl Detectors {
    /// Every one.
    pub const ALL: Self =
        Self { heap: true, stack: true, unset: true, globals: true, locals: true };
    /// Only the heap's.
    pub const HEAP: Self =
        Self { heap: true, stack: false, unset: false, globals: false, locals: false };

    pub(super) fn bits(self) -> u32 {
        let all = [
            (self.heap, Detector::Heap),
            (self.stack, Detector::Stack),
            (self.unset, Detector::Unset),
            (self.globals, Detector::Globals),
            (self.locals, Detector::Locals),
        ];
        all.iter().filter(|(is_on, _)| *is_on).map(|(_, detector)| detector.bit()).sum()
    }
}

/// One misuse of memory.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detection {
    /// With the number that its block has in the run.
    Heap(HeapError, u64),
    Frame {
        access: HeapAccess,
        length: u64,
        guard: Guard,
        /// The place that the function whose guard it is has come to.
        owner: Option<Location>,
        frames: Vec<Location>,
    },
    /// An access at `offset` of what seems a variable of `size` bytes, which has the address `start`.
    Global {
        access: HeapAccess,
        length: u64,
        start: u64,
        size: u64,
        offset: i64,
        frames: Vec<Location>,
    },
    /// An access to the element just beyond what seems an array of a frame, or just below it. Or the
    /// end of a string that is copied there, however far beyond.
    Local {
        access: HeapAccess,
        length: u64,
        is_below: bool,
        is_string: bool,
        frames: Vec<Location>,
    },
    /// It `has_effect` if what the program writes, or how it ends, depends on such a value too. `source`
    /// is the stack that has made the block or the frame, once that has been looked for.
    Unset { usage: UnsetUse, has_effect: bool, source: Vec<Location>, frames: Vec<Location> },
}

/// What a value that was never set is used for.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnsetUse {
    Branch,
    Address,
    Output,
    /// It leads an access past a block's end, as when a string's terminator is stepped over.
    Overflow,
}

impl Detection {
    /// Those that a run's `reports` tell of, in order.
    pub(super) fn all(reports: Vec<Reported>) -> Vec<Self> {
        let event_of = |it: &Reported| CheckEvent::from_code(it.report.event);
        let has_effect = reports.iter().any(|it| event_of(it) == Some(CheckEvent::ResultsDiffer));
        let mut fault = None;
        let overflow = reports.iter().find(|it| event_of(it) == Some(CheckEvent::FilledOverflow));
        // The run with zeroes may have that overflow too, and not tell of it after another misuse.
        let overruns = reports.iter().filter(|it| {
            matches!(event_of(it), Some(CheckEvent::FrameOverrun | CheckEvent::GlobalOverrun))
        });
        let is_sound = overruns.count() < MAX_MISUSES && !reports.iter().any(is_misuse_of_heap);
        let overflow = overflow.filter(|_| is_sound).map(|it| it.frames.clone());
        let detection = |Reported { report, frames, owner }| {
            let Report { event, access, length, object, size, offset } = report;
            let access = match access {
                READS => HeapAccess::Read,
                WRITES => HeapAccess::Write,
                _ => HeapAccess::Free,
            };
            let unset = |usage, frames| {
                let (usage, has_effect, frames) = match overflow.clone() {
                    Some(frames) => (UnsetUse::Overflow, true, frames),
                    None => (usage, has_effect, frames),
                };
                Some(Self::Unset { usage, has_effect, source: Vec::new(), frames })
            };
            let misuse = match CheckEvent::from_code(event)? {
                CheckEvent::Overflow => Misuse::Overflow,
                CheckEvent::Underflow => Misuse::Underflow,
                CheckEvent::UseAfterFree => Misuse::UseAfterFree,
                CheckEvent::DoubleFree => Misuse::DoubleFree,
                CheckEvent::InvalidFree => Misuse::InvalidFree,
                CheckEvent::FrameOverrun => {
                    return Some(Self::Frame {
                        access,
                        length,
                        guard: Guard::from_code(object as u32)?,
                        owner,
                        frames,
                    });
                }
                CheckEvent::GlobalOverrun => {
                    return Some(Self::Global {
                        access,
                        length,
                        start: object,
                        size,
                        offset,
                        frames,
                    });
                }
                CheckEvent::LocalOverrun => {
                    return Some(Self::Local {
                        access,
                        length,
                        is_below: offset < 0,
                        is_string: size == 0,
                        frames,
                    });
                }
                CheckEvent::UnsetBranch => return unset(UnsetUse::Branch, frames),
                CheckEvent::UnsetOutput => return unset(UnsetUse::Output, frames),
                CheckEvent::PassedFault => return unset(UnsetUse::Address, fault.take()?),
                CheckEvent::FilledFault => {
                    fault = Some(frames);
                    return None;
                }
                CheckEvent::Allocated
                | CheckEvent::Freed
                | CheckEvent::Thrown
                | CheckEvent::WentFurther
                | CheckEvent::LastFilled
                | CheckEvent::FilledOverflow
                | CheckEvent::ResultsDiffer => {
                    return None;
                }
            };
            let (allocated, freed) = Default::default();
            let block = (object != 0).then_some(HeapBlock { size, offset, allocated, freed });
            Some(Self::Heap(HeapError { misuse, access, length, frames, block }, object))
        };
        reports.into_iter().filter_map(detection).collect()
    }

    /// The name of the detector, if that only infers it.
    pub fn suspected_by(&self) -> Option<&'static str> {
        match self {
            Self::Global { .. } => Some("globals"),
            Self::Local { .. } => Some("locals"),
            Self::Unset { has_effect: false, .. } => Some("unset"),
            _ => None,
        }
    }

    /// The misuse of the heap, if that is what it is.
    pub fn heap_error(&self) -> Option<&HeapError> {
        if let Self::Heap(error, _) = self { Some(error) } else { None }
    }
}

pub(super) fn is_misuse_of_heap(reported: &Reported) -> bool {
    use CheckEvent::*;
    let event = CheckEvent::from_code(reported.report.event);
    matches!(event, Some(Overflow | Underflow | UseAfterFree | DoubleFree | InvalidFree))
}
