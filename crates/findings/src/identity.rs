//! The identity of a bug, which is the id of its finding.
//!
//! Failures are one bug if they are of one kind and have the same innermost frames outside the
//! runtime libraries. A [`Key`] is a hash of those. It does not depend on where modules were
//! loaded, so it is the same in every campaign on one build. It is kept on disk and shared between
//! machines. If a release gives some failure a new key, the old finding must take that as an alias.
//!
//! Stacks are not always that tidy. `likeness` joins the failures whose keys differ
//! although their bug is the same. Whether a run still crashes as an earlier one did is a
//! smaller question, which the engine's `CrashPlace` answers.

use std::fmt;

use inscio_address::{Location, own_frames};
use inscio_engine::windows::STACK_OVERFLOW;
use inscio_engine::{CrashPlace, Fault, Unwinder};
use serde::{Deserialize, Serialize};

use crate::{ConfirmedBy, Finding, Kind};

/// How many distinct frames tell bugs apart.
const DEPTH: usize = 3;

/// In a static program, `abort`, `printf` and the like are among its own frames.
const STATIC_DEPTH: usize = 8;

/// Short enough to type, and long enough that two of a campaign's groups hardly ever share a key.
const KEY_BITS: u32 = 40;

/// Stacks lie above this address, with or without address randomisation.
const MIN_STACK_ADDRESS: u64 = 0x7000_0000_0000;

/// Names a group. It is kept on disk, so how it is computed is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Key(u64);

impl Key {
    /// The group of a crash that has not been run again yet, and what it seems to be.
    pub(crate) fn of_fault(fault: &Fault) -> (Self, Kind) {
        let seems_exhausted = fault.frames.len() >= Unwinder::DEPTH
            && fault.address >= MIN_STACK_ADDRESS
            && recurring(&fault.frames).is_some();
        let is_exhausted = seems_exhausted || fault.exception == Some(STACK_OVERFLOW);
        let kind = Kind::of_signal(fault.signal, is_exhausted);
        (Self::of_stack(kind, &fault.frames), kind)
    }

    /// The key that `id` shows, if it is just that.
    pub(crate) fn parse(id: &str) -> Option<Self> {
        u64::from_str_radix(id, 16).ok().map(Self).filter(|key| key.to_string() == id)
    }

    pub(crate) fn of_stack(kind: Kind, frames: &[Location]) -> Self {
        let is_top_own = own_frames(frames).next() == frames.first();
        let depth = match kind {
            Kind::Abort if is_top_own => STATIC_DEPTH,
            Kind::Hang | Kind::UninitializedValue => 1,
            _ if is_in_static_library(frames) => STATIC_DEPTH,
            _ => DEPTH,
        };
        // A stack runs out anywhere in a recursion's cycle.
        let mut chosen =
            Vec::from_iter(recurring(frames).filter(|_| kind == Kind::StackExhaustion));
        if chosen.is_empty() {
            for frame in own_frames(frames) {
                // Skipping repeats makes a recursion's depth irrelevant.
                if chosen.len() < depth && !chosen.contains(&frame) {
                    chosen.push(frame);
                }
            }
        }
        if chosen.is_empty() && kind.is_crash() {
            chosen.extend(frames.first());
        }
        Self::of_frames(kind, chosen)
    }

    pub(crate) fn of_frames<'a>(
        kind: Kind,
        frames: impl IntoIterator<Item = &'a Location>,
    ) -> Self {
        let mut bytes = Vec::new();
        for frame in frames {
            bytes.extend_from_slice(frame.module.as_bytes());
            bytes.extend_from_slice(&frame.address.0.to_le_bytes());
        }
        Self::of_bytes(kind, &bytes)
    }

    pub(crate) fn of_bytes(kind: Kind, bytes: &[u8]) -> Self {
        let (mut hasher, mut start) = (blake3::Hasher::new(), [0; 8]);
        hasher.update(kind.name().as_bytes()).update(bytes).finalize_xof().fill(&mut start);
        Self(u64::from_le_bytes(start) >> (u64::BITS - KEY_BITS))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:010x}", self.0)
    }
}

impl Finding {
    /// What a run must show to have failed as this finding does.
    #[doc(hidden)]
    pub fn crash_place(&self) -> CrashPlace<'_> {
        CrashPlace::new(self.signal, &self.frames)
    }

    /// Whether it takes a detector to see it.
    #[doc(hidden)]
    pub fn is_silent(&self) -> bool {
        self.suspected_by.is_some()
            || self.confirmed_by.is_some_and(|by| by != ConfirmedBy::PlainRun)
    }
}

/// Whether a whole stack ends in the C library of a static program. The linker puts that behind the
/// program's own code, and begins with what calls `main`.
pub(crate) fn is_in_static_library(frames: &[Location]) -> bool {
    let [top, .., start, _] = frames else { return false };
    frames.len() < Unwinder::DEPTH
        && own_frames(frames).count() == frames.len()
        && top.module == start.module
        && top.address > start.address
}

/// The lowest frame of the recursion that fills the stack. Only the outer half is looked at, since
/// the innermost calls may be a short recursion of their own.
fn recurring(frames: &[Location]) -> Option<&Location> {
    let repeats = |frame: &&Location| frames.iter().filter(|other| other == frame).count() > 1;
    frames[frames.len() / 2..].iter().filter(repeats).min()
}

#[cfg(test)]
mod tests {
    use inscio_address::FileAddress;

    use super::*;

    /// Addresses of 0x100 and up are the C library's.
    fn key(signal: i32, address: u64, stack: impl IntoIterator<Item = u64>) -> (Key, Kind) {
        let frame = |address| Location {
            module: if address < 0x100 { "program" } else { "libc.so.6" }.into(),
            address: FileAddress(address),
        };
        let frames = stack.into_iter().take(Unwinder::DEPTH).map(frame).collect();
        Key::of_fault(&Fault { signal, address, frames, exception: None })
    }

    #[test]
    fn the_runtime_and_the_depth_of_a_recursion_do_not_split_a_group() {
        assert_eq!(key(11, 0, [0x100, 1, 2, 3]), key(11, 8, [0x200, 0x300, 1, 2, 2, 2, 3, 4]));
        assert_ne!(key(11, 0, [0x100, 1, 2, 3]), key(11, 0, [0x100, 5, 2, 3]));
        assert_ne!(key(11, 0, [1, 2, 3]).0, key(8, 0, [1, 2, 3]).0);
    }

    #[test]
    fn a_key_is_what_the_first_release_made_it() {
        assert_eq!(key(11, 0, [0x100, 1, 2, 3, 4]).0.to_string(), "c84a706bf6");
        assert_eq!(key(6, 0, [1, 2, 3, 4, 5]).0.to_string(), "6364abe1bf");
    }

    #[test]
    fn a_stack_may_run_out_anywhere_in_a_cycle() {
        let exhausted = |top: &[u64], cycle: &[u64], phase| {
            key(11, 0x7ffc_0000_0000, top.iter().chain(cycle.iter().cycle().skip(phase)).copied())
        };
        let first = exhausted(&[9], &[4, 5, 6], 0);
        assert_eq!(first.1, Kind::StackExhaustion);
        for phase in 0..3 {
            assert_eq!(exhausted(&[0x100, 1, 1, 2], &[4, 5, 6], phase), first);
        }
        assert_ne!(exhausted(&[9], &[7, 8], 0), first);
    }

    #[test]
    fn assertions_of_a_static_program_stay_apart() {
        assert_ne!(key(6, 0, [1, 2, 3, 4, 5, 20, 30]), key(6, 0, [1, 2, 3, 4, 5, 21, 30]));
    }
}
