//! The ranges of addresses from which the agent gives the program memory.
//!
//! A 64-bit program has room for vast ones at fixed places. For a 32-bit program the host cuts
//! smaller ones out of what is free at the snapshot.

use core::ops::Range;

use super::coded;

coded! {
    /// What such a range is for.
    Arena {
        /// Anonymous memory that a run maps.
        Anonymous,
        /// The same, for what it shares with its children.
        Shared,
        /// Real files that a run maps.
        Files,
        /// Programs and libraries that a run loads. Each file has its place for good, so it is
        /// translated only once.
        Libraries,
        /// The heap checker's blocks. Its size is a power of two.
        CheckedHeap,
        /// The new buffers of in-memory runs.
        Buffers,
        /// Anonymous mappings of many gibibytes, which are mostly only reserved.
        Huge,
    }
}

/// The start and the end of each [`Arena`].
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Arenas(pub [[u64; 2]; Arena::ALL.len()]);

impl Arenas {
    /// Those of a 64-bit program. All addresses of checked blocks have the same sixth byte, which
    /// code can test without touching the flags.
    pub const WIDE: Self = Self([
        [0x3000_0000_0000, 0x3100_0000_0000],
        [0x3100_0000_0000, 0x3200_0000_0000],
        [0x3200_0000_0000, 0x3300_0000_0000],
        [0x3400_0000_0000, 0x3500_0000_0000],
        [0x3600_0000_0000, 0x3700_0000_0000],
        [0x2d00_0000_0000, 0x2d10_0000_0000],
        [0x4000_0000_0000, 0x5400_0000_0000],
    ]);

    /// The addresses of one of them.
    pub const fn get(&self, arena: Arena) -> Range<u64> {
        self.0[arena as usize][0]..self.0[arena as usize][1]
    }
}

/// The addresses that are kept for the agent and for those of a 64-bit program's arenas.
pub const RESERVED: Range<u64> = super::ZONE..Arenas::WIDE.get(Arena::Huge).end;
