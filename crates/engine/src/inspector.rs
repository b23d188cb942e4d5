//! Looking into a run, and changing its memory.
//!
//! The stages that go beyond plain mutation need more of an executor than coverage: a trace for
//! taint and the solver, the operands of comparisons, and runs that start in the middle of the
//! program with some of its memory changed. [`Inspector`] is all of that.

use inscio_address::Address;
use inscio_trace::{SnapshotMemory, Trace};
use serde::{Deserialize, Serialize};

use crate::{Batch, BlockMap, Outcome, Result, Shortener, Status};

/// What only an executor with a snapshot can do.
///
/// Addresses stay the same from run to run. Any call but [`Inspector::run_in_memory`] and
/// [`Inspector::memory`] leaves a site that was entered, as do the runs of an `Executor`.
pub trait Inspector {
    /// Records a run in at most `budget` bytes. A run that is cut there ends as `Hung`.
    fn trace(&mut self, input: &[u8], budget: usize) -> Result<(Trace, Status)>;

    /// The operands of a run's comparisons: for each instruction the first 31 distinct pairs,
    /// and then the last that differed. In a long run, one that has run some hundred times may be
    /// followed no further.
    fn comparisons(&mut self, input: &[u8]) -> Result<Vec<Comparison>>;

    /// Memory as it is at the snapshot, or at the site that was entered.
    fn memory(&self) -> &dyn SnapshotMemory;

    /// Makes later runs fill in `Outcome::blocks_hit`. An empty map turns that off.
    fn count_blocks(&mut self, blocks: &BlockMap) -> Result<()>;

    /// Runs `input` up to `site` and takes a second snapshot there; `None` if it ends before.
    fn enter(&mut self, input: &[u8], site: Site, layout: &Layout) -> Result<Option<Entry>>;

    /// Runs on from the site once for each payload, which is put where the layout says.
    ///
    /// Novelty is judged against real and in-memory runs together, but kept from real ones: a real
    /// input that later reaches the same code is still new.
    fn run_in_memory(&mut self, payloads: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()>;

    /// Records a run that gets `payload` at the site that is entered, from the first snapshot on.
    /// The payload's bytes arrive as input bytes that follow the real input's last one.
    fn trace_in_memory(&mut self, payload: &[u8], budget: usize) -> Result<(Trace, Status)>;

    /// Whether traces begin only after the program has started other processes or programs.
    #[doc(hidden)]
    fn begins_among_processes(&self) -> bool {
        false
    }

    /// What shortens its runs.
    #[doc(hidden)]
    fn shortener(&mut self) -> Option<&mut dyn Shortener> {
        None
    }
}

/// A moment in a run: just before one execution of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The instruction.
    pub address: Address,
    /// How often it has run before, in all threads, since the snapshot.
    pub occurrence: u64,
}

/// Where a payload goes: its first bytes fill the slots in order, and the rest is the buffer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Changed in place. A slot that the payload is too short for keeps its bytes.
    pub slots: Vec<Slot>,
    /// Replaced by a new allocation.
    pub buffer: Option<Buffer>,
    /// The site is a function's entry, and the mutation is undone when that call returns:
    /// memory slots get their old bytes back unless the function changed them, and what the
    /// function wrote into the new buffer is copied to the old one.
    pub undo_at_return: bool,
    /// End the run as `Finished` when it reads more of the input.
    pub stop_at_input: bool,
}

/// Bytes that are changed in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slot {
    /// Part of a general register, by its index in `Registers::general`.
    #[allow(missing_docs)]
    General { index: u8, offset: u8, length: u8 },
    /// Part of a ymm register.
    #[allow(missing_docs)]
    Vector { index: u8, offset: u8, length: u8 },
    /// Memory.
    #[allow(missing_docs)]
    Memory { address: Address, length: u32 },
}

impl Slot {
    /// How many bytes of the payload it takes.
    pub fn length(self) -> usize {
        match self {
            Self::General { length, .. } | Self::Vector { length, .. } => length.into(),
            Self::Memory { length, .. } => length as usize,
        }
    }
}

/// An argument that points to a buffer. The new one ends at a page that faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Buffer {
    /// The general register that points to it.
    pub pointer: u8,
    /// The old buffer's length.
    pub length: u32,
    /// The general register that holds its length.
    pub length_in: Option<u8>,
    /// The general register that points to its end.
    pub end_in: Option<u8>,
    /// Whether a zero byte follows it.
    pub terminated: bool,
}

/// A site that was reached.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The payload that changes nothing.
    pub payload: Vec<u8>,
}

/// One execution of a comparison.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Comparison {
    /// The instruction.
    pub address: Address,
    /// What it compared.
    pub operands: Operands,
}

/// The two sides of a comparison.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operands {
    /// Of a `cmp`, a `sub` or a `xor` of 64 bits.
    Integers {
        /// Their size in bytes.
        size: u8,
        /// Their values.
        values: [u64; 2],
    },
    /// What a call's first two arguments point to, up to 32 bytes of each: it may be a `memcmp`.
    Bytes([Vec<u8>; 2]),
}
