//! What host and agent say to each other while detectors look for bugs that do not crash.

use core::ops::Range;

use super::coded;

coded! {
    /// What can look for such bugs.
    Detector {
        /// The heap checker.
        Heap,
        /// What sees accesses that reach a frame's canary, saved registers or return address.
        Stack,
        /// What sees the use of values that were never set.
        Unset,
        /// What suspects an index that leads from one global variable to another.
        Globals,
        /// What suspects an index or a pointer that leads from one array of a frame to another.
        Locals,
    }
}

impl Detector {
    /// Its bit in [`Checks::enabled`].
    pub const fn bit(self) -> u32 {
        1 << self as u32
    }
}

/// A byte for each of `Arena::CheckedHeap`: all ones where an access is known to be good. At a zero the
/// agent decides, so a large block costs nothing until it is used.
pub const HEAP_SHADOW: Range<u64> = 0x3800_0000_0000..0x3900_0000_0000;

/// No two blocks are closer, so an access of this size whose ends are both good is good.
pub const HEAP_GAP: u64 = 64;

/// A byte for the lowest 32 bits of each address: a [`Guard`]'s code where the stack holds one, and else zero.
/// Whatever moves the stack pointer down rewrites it, so it is exact from there upwards.
pub const FRAME_SHADOW: Range<u64> = 0x3a00_0000_0000..0x3a01_0001_0000;

/// A byte for the lowest 32 bits of each address: the same number for all of what seems one array of a frame,
/// another for the next, and zero elsewhere.
pub const ARRAY_SHADOW: Range<u64> = 0x3b00_0000_0000..0x3b01_0001_0000;

/// What the ABI aligns a frame's array to, unless that is smaller.
pub const ARRAY_ALIGNMENT: i64 = 16;

/// How many bounds between one frame's arrays are known.
pub const MAX_BOUNDS: usize = 32;

/// For how many instructions it is kept where they last were, and how far they have gone.
pub const MAX_PLACES: usize = 4096;

coded! {
    /// A word of a frame that only its function's prologue and epilogue have business with.
    Guard {
        /// None of these.
        Absent,
        /// The stack protector's copy of its secret.
        Canary,
        /// A register of the caller's.
        SavedRegister,
        /// The return address.
        ReturnAddress,
    }
}

/// What is watched for the exceptions that a run throws.
pub const THROWS: u64 = u64::MAX;

/// What is watched for a run's [`CheckEvent::LocalOverrun`]s.
pub const LOCAL_OVERRUNS: u64 = u64::MAX - 1;

/// What is watched for [`CheckEvent::WentFurther`].
pub const FURTHEST: u64 = u64::MAX - 2;

/// How many misuses of one run are told of.
pub const MAX_MISUSES: usize = 16;

/// How many global variables are watched.
pub const MAX_GLOBALS: usize = 4096;

/// How many branches of a run are compared with those of another.
pub const MAX_BRANCHES: usize = 4 << 20;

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
/// In an exit's detail: its pointer moves by a step at a time.
pub const BY_STEPS: u32 = 1 << 14;
/// In an exit's detail: [`Checks::bounds`] count from `rbp`, and not from `rsp`.
pub const FROM_FRAME_POINTER: u32 = 1 << 15;
/// From this bit on, an exit's detail has the size of a lane, of an element or of a step.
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
        /// Windows' `RtlAllocateHeap`, on which `HeapAlloc` and every C runtime stand.
        HeapAllocate,
        /// `RtlReAllocateHeap`.
        HeapReallocate,
        /// `RtlFreeHeap`.
        HeapFree,
        /// `RtlSizeHeap`.
        HeapSize,
        /// `RtlValidateHeap`.
        HeapValidate,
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
        /// `strncat`.
        BoundedAppend,
        /// `strcmp`.
        CompareStrings,
        /// `strncmp`.
        BoundedCompareStrings,
        /// `strcasecmp`.
        CompareFolded,
        /// C++'s `__cxa_throw`, which is only told of.
        Throw,
        /// Any other routine that may read past the end on purpose.
        Other,
    }
}

impl Routine {
    /// Whether it belongs to the allocator, and is no string routine.
    pub fn is_allocators(self) -> bool {
        self as u32 <= Self::UsableSize as u32
    }

    /// How many arguments it takes off a 32-bit program's stack. Only those of Windows take any.
    pub fn own_arguments(self) -> u64 {
        match self {
            Self::HeapReallocate => 4,
            Self::HeapAllocate | Self::HeapFree | Self::HeapSize | Self::HeapValidate => 3,
            _ => 0,
        }
    }
}

coded! {
    /// What a [`Report`] tells of.
    CheckEvent {
        /// The watched block is being allocated.
        Allocated,
        /// It is being freed.
        Freed,
        /// An exception is being thrown, and [`THROWS`] are watched.
        Thrown,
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
        /// An access to the [`Guard`] whose code is the report's `object`, and whose address its `offset`.
        FrameOverrun,
        /// An access beyond the global variable whose address is the report's `object`.
        GlobalOverrun,
        /// An access to the element just beyond a frame's array; the report's `offset` is negative if that is below it.
        /// Or a string that runs out of one, if the report's `size` is 0.
        LocalOverrun,
        /// The instruction at the report's `object` has gone further beyond an array than in any run before.
        /// The report's `size` is the distance, and its `offset` is 1 if that is a `LocalOverrun` too.
        WentFurther,
        /// A branch that goes the other way if memory that was never set holds something else.
        UnsetBranch,
        /// Bytes that are written out, and that then differ.
        UnsetOutput,
        /// The last block or frame that gets that other filling is being made.
        LastFilled,
        /// An access past a block's end, with that other filling.
        FilledOverflow,
        /// A fault with that other filling. It counts only if the next event follows.
        FilledFault,
        /// The run with zeroes has taken the same path, and has got past that fault.
        PassedFault,
        /// The two runs have written different things, or have ended differently.
        ResultsDiffer,
    }
}

/// The cells that the detectors share with the host and with translated code.
#[repr(C)]
pub struct Checks {
    /// The bits of the [`Detector`]s that this process has.
    pub enabled: u32,
    /// The number of the block whose allocation and freeing to tell of, [`THROWS`], [`LOCAL_OVERRUNS`], [`FURTHEST`], or 0.
    pub watched: u64,
    /// The address of the access that is being checked.
    pub address: u64,
    /// Its mask or the number of its bit, if it does not touch all of its operand.
    pub selector: u64,
    /// What translated code sets aside while it compares two numbers of [`ARRAY_SHADOW`].
    pub array: u64,
    /// Where a new frame's arrays start, and where the last ends, in units of [`ARRAY_ALIGNMENT`].
    pub bounds: [i16; MAX_BOUNDS],
    /// By [`place_index`], the last address that a walking pointer has had before it left its array.
    pub walks: [u64; MAX_PLACES],
    /// By the same, what is known of an instruction that leaves arrays. It outlasts the runs.
    pub furthest: [Furthest; MAX_PLACES],
    /// The last `ret`, and where it went.
    pub last_return: [u64; 2],
    /// The stack pointer before the instruction that has just set it.
    pub old_stack: u64,
    /// How many more branches `path` has room for. It is filled from its end.
    pub path_left: u64,
    /// Not zero if a branch that differs from what `path` holds is to enter the agent.
    pub compares_path: u64,
    /// The numbers of the first new block or frame that gets the other filling, and of the last, from 1.
    /// If the first is 0, there is no run with that filling.
    pub filled: [u64; 2],
    /// Whether any run has got as far as its input.
    pub has_taken_input: u32,
    /// The socket that gets the input. An agent that takes it over tells of it here. One that starts before the
    /// program has made it is told, and so knows it when the program binds its address.
    pub server_socket: ServerSocket,
    /// The details of a `Request::Report`.
    pub report: Report,
    /// The start and the size of each global variable, ascending, and how many there are.
    pub globals: [[u64; 2]; MAX_GLOBALS],
    pub global_count: u64,
    /// By the lowest 16 bits of such a start, the least of their sizes; 0 if there is none.
    pub global_sizes: [u32; 1 << 16],
    /// For each conditional branch of a run, whether it was taken.
    pub path: [u8; MAX_BRANCHES],
}

/// A socket on which a server waits for its input.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ServerSocket {
    /// The `sockaddr` that it is bound to.
    pub address: [u8; 128],
    /// The length of that; 0 if there is no such socket.
    pub length: u32,
    /// Not zero if it takes datagrams.
    pub is_datagram: u32,
    /// Not zero if it asks which address each came to.
    pub wants_destination: u32,
    /// Not zero if it asks for other control messages.
    pub has_other_control_messages: u32,
    /// How many connections may wait, beyond the first.
    pub backlog: u32,
}

/// Where the tables of [`Checks`] have the instruction at `address`.
pub const fn place_index(address: u64) -> usize {
    (address ^ address >> MAX_PLACES.ilog2()) as usize % MAX_PLACES
}

/// How far an instruction has gone beyond an array.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Furthest {
    /// The instruction.
    pub place: u64,
    /// It grows with the bytes.
    pub distance: u64,
    /// Where its pointer last was, if that is walking on.
    pub address: u64,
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
