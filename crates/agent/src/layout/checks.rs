//! What host and agent say to each other while detectors look for bugs that do not crash.

use core::ops::Range;

use super::coded;

coded! {
    /// What can look for such bugs.
    Detector {
        /// The heap checker.
        Heap,
    }
}

impl Detector {
    /// Its bit in [`Checks::enabled`].
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// Where checked blocks lie. All its addresses have the same sixth byte, which code can test
/// without touching the flags.
pub const HEAP_ARENA: Range<u64> = 0x3600_0000_0000..0x3700_0000_0000;

/// A byte for each of the arena's: all ones where an access is known to be good. At a zero the
/// agent decides, so a large block costs nothing until it is used.
pub const HEAP_SHADOW: Range<u64> = 0x3800_0000_0000..0x3900_0000_0000;

/// No two blocks are closer, so an access of this size whose ends are both good is good.
pub const HEAP_GAP: u64 = 64;

/// In an exit's detail, beside the size: the instruction reads.
pub const READS: u32 = 1 << 8;
/// In an exit's detail: it writes.
pub const WRITES: u32 = 1 << 9;
/// In an exit's detail: it may be part of a string routine.
pub const IN_LIBRARY: u32 = 1 << 10;
/// In an exit's detail: it touches only the lanes whose bits are set in [`Checks::selector`].
pub const BY_LANES: u32 = 1 << 11;
/// In an exit's detail: it touches as many lanes from the start as have their bits set there.
pub const BY_FIRST_LANES: u32 = 1 << 12;
/// In an exit's detail: it touches the bit whose signed number is there.
pub const BY_BIT: u32 = 1 << 13;
/// From this bit on, an exit's detail has the size of a lane.
pub const LANE_SHIFT: u32 = 16;

coded! {
    /// A function of the C library that the agent stands in for, or whose arguments it checks.
    Routine {
        /// `malloc`.
        Malloc,
        /// `calloc`.
        Calloc,
        /// `realloc`.
        Realloc,
        /// `free`.
        Free,
        /// `memalign` and `aligned_alloc`.
        Memalign,
        /// `posix_memalign`.
        PosixMemalign,
        /// `malloc_usable_size`.
        UsableSize,
        /// `memcpy` and its like.
        Copy,
        /// `memset`.
        Fill,
        /// `memcmp`.
        Compare,
        /// `memchr`.
        Find,
        /// `strlen` and `strrchr`, which read a whole string.
        Length,
        /// `strnlen`.
        BoundedLength,
        /// `strchr`.
        FindInString,
        /// `strcpy`.
        CopyString,
        /// `strncpy`.
        BoundedCopyString,
        /// `strcat`.
        Append,
        /// `strcmp`.
        CompareStrings,
        /// `strncmp`.
        BoundedCompareStrings,
        /// `strcasecmp`.
        CompareFolded,
        /// Any other routine that may read past the end on purpose.
        Other,
    }
}

impl Routine {
    /// Whether it belongs to the allocator, and is no string routine.
    pub fn is_allocators(self) -> bool {
        self as u32 <= Self::UsableSize as u32
    }
}

coded! {
    /// What a [`Report`] tells of.
    CheckEvent {
        /// The watched block is being allocated.
        Allocated,
        /// It is being freed.
        Freed,
        /// An access past a block's end.
        Overflow,
        /// An access before a block's start.
        Underflow,
        /// An access to a block that was freed.
        UseAfterFree,
        /// Freeing a block that was freed.
        DoubleFree,
        /// Freeing what is no block.
        InvalidFree,
    }
}

/// The cells that the detectors share with the host and with translated code.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Checks {
    /// The bits of the [`Detector`]s that this process has.
    pub enabled: u32,
    /// The number of the block whose allocation and freeing to tell of, or 0.
    pub watched: u64,
    /// The address of the access that is being checked.
    pub address: u64,
    /// Its mask or the number of its bit, if it does not touch all of its operand.
    pub selector: u64,
    /// The last `ret`, and where it went.
    pub last_return: [u64; 2],
    /// Whether any run has got as far as its input.
    pub has_taken_input: u32,
    /// The details of a `Request::Report`.
    pub report: Report,
}

/// What a detector has seen.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Report {
    /// A [`CheckEvent`].
    pub event: u32,
    /// For a misuse, [`READS`] or [`WRITES`], or 0 for freeing.
    pub access: u32,
    /// How many bytes.
    pub length: u64,
    /// The number of the nearest object, such as a block, in its run, from 1; or 0.
    pub object: u64,
    /// Its size.
    pub size: u64,
    /// The first bad byte's distance from its start.
    pub offset: i64,
}
