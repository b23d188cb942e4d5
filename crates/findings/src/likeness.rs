//! When failures with different stacks are one bug.
//!
//! Keys tell failures apart generously. These rules join those that have one cause, by what a detector
//! or a trace has shown of it.

use inscio_address::{Location, own_frames};
use inscio_engine::heap::{HeapAccess, HeapError, Misuse};

use crate::failure::Failure;
use crate::identity::is_in_static_library;
use crate::{Finding, Kind, Origin, Step};

/// How many frames tell where a block was allocated. Two see through a wrapper such as `xmalloc`.
const ALLOCATION_DEPTH: usize = 2;
/// How many tell who has called a function.
const CALLER_DEPTH: usize = 2;

/// A loop that was unrolled or vectorised has several instructions for one access, this close.
const MAX_LOOP_SIZE: u64 = 256;

/// Two reads of one step through a buffer are no further apart, nor are a function's copies of a loop.
const MAX_STEP_SIZE: u64 = 64;
const MAX_COPIES_SIZE: u64 = 1024;

/// How the innermost own frames of two stacks relate.
#[derive(Clone, Copy)]
struct Places {
    is_same: bool,
    has_same_callers: bool,
    has_same_caller: bool,
    /// Whether they are one instruction, and have the same direct caller.
    is_same_call: bool,
    /// Whether they are instructions close to each other, with the same callers.
    is_one_loop: bool,
    is_close: bool,
    /// The bytes between them.
    distance: u64,
}

impl Places {
    fn of(stacks: [&[Location]; 2]) -> Option<Self> {
        let [ours, theirs] = stacks.map(|it| Vec::from_iter(own_frames(it).take(1 + CALLER_DEPTH)));
        let ((&top, callers), (&other, other_callers)) =
            (ours.split_first()?, theirs.split_first()?);
        let has_same_callers = callers == other_callers;
        let is_one_loop =
            has_same_callers && [top, other] == stacks.map(|it| &it[0]) && are_close(top, other);
        let has_same_caller = callers.first() == other_callers.first();
        Some(Self {
            is_same: top == other,
            has_same_caller,
            is_same_call: top == other && has_same_caller,
            has_same_callers: has_same_callers && !callers.is_empty(),
            is_one_loop,
            is_close: are_close(top, other),
            distance: distance(top, other),
        })
    }
}

fn are_close(one: &Location, other: &Location) -> bool {
    distance(one, other) < MAX_LOOP_SIZE
}

fn distance(one: &Location, other: &Location) -> u64 {
    if one.module == other.module { one.address.0.abs_diff(other.address.0) } else { u64::MAX }
}

impl Failure {
    /// Whether this is the bug of `finding`, though its group may differ.
    pub(crate) fn is_like(&self, finding: &Finding) -> bool {
        // Where a hang is stopped differs from one run to the next.
        if self.key.to_string() == finding.id || [self.kind, finding.kind] == [Kind::Hang; 2] {
            return true;
        } else if !self.kind.is_crash() || !finding.kind.is_crash() || self.source_line.is_some() {
            return false;
        }
        let stacks = [&self.frames[..], &finding.frames];
        let origins = [self.origin.as_ref(), finding.origin.as_ref()];
        // Any of the loops that scan one buffer may step over its terminator.
        if has_one_damage(origins, stacks) && !self.is_unset_overflow() {
            return true;
        }
        let (Some(places), heap) =
            (Places::of(stacks), self.heap.as_ref().zip(finding.heap.as_ref()))
        else {
            return false;
        };
        // A pointer that has gone astray meets one block after another, freed or not.
        if places.is_same_call && heap.is_some_and(|(ours, theirs)| ours.access == theirs.access) {
            return true;
        } else if self.kind != finding.kind {
            let (error, origin) =
                (self.heap.as_ref().or(finding.heap.as_ref()), origins[0].or(origins[1]));
            return places.is_close
                && places.has_same_caller
                && error.zip(origin).is_some_and(|it| reads_on(it, places));
        }
        let has_one_cause = match (self.kind, heap) {
            (_, Some((ours, theirs))) => {
                are_alike(ours, theirs) && (places.is_same || places.is_one_loop)
            }
            // The flush of a stream writes out what many places have put there.
            (Kind::UninitializedValue, _) if self.is_unset_output() => return false,
            (Kind::UninitializedValue | Kind::GlobalBufferOverflow, _) => {
                places.is_same || places.is_one_loop
            }
            // One helper may overrun the buffers of several functions.
            (Kind::StackBufferOverflow, _) => {
                match self.origin.as_ref().zip(finding.origin.as_ref()) {
                    Some((ours, theirs)) => {
                        ours == theirs && places.is_close
                            || ours.place == stacks[0][0]
                                && theirs.place == stacks[1][0]
                                && places.is_one_loop
                    }
                    // A compiler copies a loop for each call that it inlines.
                    None => {
                        places.is_same_call
                            || places.has_same_callers
                                && places.distance < MAX_COPIES_SIZE
                                && self.message == finding.note
                    }
                }
            }
            // One assertion, or one fortified call. The callers of a `fatal` each have their own reason.
            (Kind::Abort, _) => {
                places.is_same
                    && self.message.is_some()
                    && self.message == finding.note
                    && own_frames(stacks[0]).next() != stacks[0].first()
            }
            _ => {
                self.origin.is_some()
                    && self.origin == finding.origin
                    && (places.is_same
                        || places.has_same_callers && is_in_static_library(stacks[0]))
            }
        };
        // A whole stack ends where its thread started. A smashed one is cut short.
        has_one_cause || own_frames(stacks[0]).zip(own_frames(stacks[1])).all(|(a, b)| a == b)
    }
}

impl Finding {
    /// Whether it shows what is only suspected at the top of `stack`: it fails there, or has its origin there.
    pub(crate) fn bears_out(&self, stack: &[Location]) -> bool {
        let is_there =
            Places::of([&self.frames, stack]).is_some_and(|it| it.is_same || it.is_one_loop);
        let origin = self.origin.as_ref().map(|it| &it.place);
        self.kind.is_crash() && (is_there || origin.is_some() && origin == own_frames(stack).next())
    }
}

/// Whether both come of one write over a pointer, one unset block or frame, or one wild branch, however
/// they then fail.
fn has_one_damage(origins: [Option<&Origin>; 2], stacks: [&[Location]; 2]) -> bool {
    let writes = origins.map(|it| it.filter(|it| it.step == Step::Overwritten).map(|it| &it.place));
    let branches = origins.map(|it| it?.branch.as_ref());
    // A wild call may land on a function of a library, which then fails.
    let callers = stacks.map(|it| own_frames(it).next());
    let returns = origins.map(|it| it.filter(|it| it.branch.is_some())?.caller.as_ref());
    let is_same = |ours: Option<&Location>, theirs| ours.is_some() && ours == theirs;
    origins[0] == origins[1] && origins[0].is_some_and(|it| it.step == Step::LeftUnset)
        || is_same(writes[0], writes[1])
        || is_same(branches[0], branches[1].or(callers[1]))
        || is_same(branches[1], callers[0])
        // A compiler may copy a jump at a function's end to several places.
        || is_same(returns[0], returns[1]) && branches[0].zip(branches[1]).is_some_and(|(a, b)| are_close(a, b))
}

/// Whether `error` reads past a block's end, and `origin` has left some of a block unset. A read that goes too far
/// meets the one or the other, as the block is full or not.
fn reads_on((error, origin): (&HeapError, &Origin), places: Places) -> bool {
    let allocation = error.block.as_ref().and_then(|block| own_frames(&block.allocated).next());
    (error.misuse, error.access, origin.step)
        == (Misuse::Overflow, HeapAccess::Read, Step::LeftUnset)
        && origin.caller.is_some()
        // A buffer that grows is allocated in a second place.
        && (allocation == Some(&origin.place) || places.distance < MAX_STEP_SIZE)
}

/// Whether they do the same to blocks from one place.
fn are_alike(ours: &HeapError, theirs: &HeapError) -> bool {
    let allocation = |error: &HeapError| {
        let frames = error.block.iter().flat_map(|block| own_frames(&block.allocated));
        frames.take(ALLOCATION_DEPTH).cloned().collect::<Vec<_>>()
    };
    ours.access == theirs.access
        && !allocation(ours).is_empty()
        && allocation(ours) == allocation(theirs)
}
