//! What a trace holds.
//!
//! Translated code writes one record for each block that it enters: the block's id as a
//! little-endian `u32`, then what [`Plan`](crate::Plan) lists for each of its instructions, packed.
//! What happens outside translated code is an [`Event`] between two records.

use std::sync::Arc;

use inscio_address::{Address, ModuleMap};

/// One run, from the snapshot to its end or to where the budget cut it.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// The block records, in the order of execution.
    pub records: Vec<u8>,
    /// Each event with the offset in `records` before which it happened, in order.
    /// The first is [`Event::Thread`], the second [`Event::Registers`].
    pub events: Vec<(usize, Event)>,
    /// The code, indexed by [`BlockId`]. It may hold blocks that this run did not enter.
    pub blocks: Vec<Arc<Block>>,
    /// The modules that the code belongs to.
    pub modules: ModuleMap,
    /// Whether the run was longer than its budget allowed.
    pub cut: bool,
}

/// An index into [`Trace::blocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId(pub u32);

/// Straight-line code, of which only the last instruction may branch or enter the agent.
///
/// `rep movs` and `rep stos` are one step, however much they move. `rep cmps`, `rep scas` and
/// `rep lods` are a block of their own with a record for each round, so none when `rcx` is zero.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its first instruction.
    pub address: Address,
    /// Its machine code.
    pub code: Vec<u8>,
}

/// The registers of one thread.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    /// In the processor's order: rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8 to r15.
    pub general: [u64; 16],
    /// `rflags`.
    pub flags: u64,
    /// The base of the `fs` segment.
    pub fs_base: u64,
    /// The base of the `gs` segment.
    pub gs_base: u64,
    /// ymm0 to ymm15.
    pub vector: [[u8; 32]; 16],
}

/// Something that the agent did on the program's behalf.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// This thread runs from here on. A new one has no markings, unless its id has
    /// [`Event::FORKED`] added. `Registers` follows.
    Thread(u32),
    /// The values of all registers. Their markings stay.
    Registers(Box<Registers>),
    /// A general register got an unmarked value, from `syscall`, `cpuid`, `rdtsc` or the like.
    Register {
        /// Its index in [`Registers::general`].
        index: u8,
        /// The new value.
        value: u64,
    },
    /// Input bytes were put in memory.
    Input {
        /// Where the first went.
        address: Address,
        /// Its offset in the input.
        offset: u64,
        /// How many.
        length: u64,
    },
    /// Bytes of an in-memory payload were put in a register. `Registers` follows with the values.
    InputInRegister {
        /// Whether it is a ymm register rather than a general one.
        vector: bool,
        /// Its index.
        index: u8,
        /// The first of its bytes that changed.
        start: u8,
        /// That byte's offset in the input.
        offset: u64,
        /// How many.
        length: u8,
    },
    /// Memory got unmarked contents that the trace does not hold. The range may be huge.
    Overwritten {
        /// The first byte.
        address: Address,
        /// How many.
        length: u64,
    },
    /// Memory was copied with its markings: into or out of a pipe or a file, by `mremap`, or for
    /// a switch between processes.
    Copied {
        /// The source.
        from: Address,
        /// The destination.
        to: Address,
        /// How many bytes.
        length: u64,
    },
    /// A signal handler starts: the registers' markings are put aside. `Registers` follows.
    SignalEntered,
    /// A signal handler returned: the markings put aside last come back. `Registers` follows.
    SignalReturned,
    /// The next record's block faulted after this many whole instructions. The record has its
    /// full size, but holds nothing for the instruction that faulted or for later ones.
    Faulted {
        /// The instructions that completed.
        completed: u32,
    },
}

impl Event {
    /// Added to the id of a thread that starts as a copy of the running one, in a new process.
    pub const FORKED: u32 = 1 << 31;
}

/// The tested process's memory as it was when the trace began.
pub trait SnapshotMemory {
    /// Fills `into` from `address`, or returns false if some of it was not mapped.
    fn read(&self, address: Address, into: &mut [u8]) -> bool;
}
