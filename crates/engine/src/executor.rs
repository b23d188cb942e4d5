//! What both executors do.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use inscio_address::{Location, ModuleMap};
use inscio_trace::SnapshotMemory;

use crate::{BlockMap, BlocksHit, Inspector, Limits, ProbeId, Result};

/// Runs inputs through the program, contained, and remembers what code they have reached.
pub trait Executor {
    /// Runs every input of `batch` and appends an outcome for each to `outcomes`, in order.
    ///
    /// Only a run that ends with [`Status::Exited`] or [`Status::Finished`] adds to what has been
    /// seen. A crash or a hang reports its novelty against that, and leaves it as it is.
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()>;

    /// Runs one input and lists the probes that it hits, new or not. Adds to what has been seen.
    fn run(&mut self, input: &[u8]) -> Result<Outcome>;

    /// Runs one input, keeping its output and which of `blocks` it hits, from the program's start.
    fn observe(&mut self, input: &[u8], blocks: &BlockMap) -> Result<Observation>;

    /// Changes what later runs may use.
    fn set_limits(&mut self, limits: Limits);

    /// How many probes have been hit so far.
    fn probes_seen(&self) -> usize;

    /// The modules that the program has been seen to load.
    fn modules(&self) -> &ModuleMap;

    /// Traces and in-memory runs, where this executor has them.
    fn inspector(&mut self) -> Option<&mut dyn Inspector>;

    /// The inputs that it has passed to a slower executor, if there were any.
    fn detours(&self) -> Option<&Detours> {
        None
    }

    /// What has become of its runs so far.
    #[doc(hidden)]
    fn run_counts(&self) -> RunCounts {
        RunCounts::default()
    }

    /// See [`Inspector::memory`].
    #[doc(hidden)]
    fn snapshot_memory(&self) -> Option<&dyn SnapshotMemory> {
        None
    }

    /// Passes these inputs to the debugger executor from now on, if it has one beside its snapshot.
    #[doc(hidden)]
    fn divert(&mut self, _diversion: &Diversion) {}
}

/// The inputs that the snapshot executor has had to pass to the debugger executor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detours {
    /// How many.
    pub count: u64,
    /// What the first did that cannot be undone.
    pub reason: String,
}

/// What has become of an executor's runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RunCounts {
    /// The runs in which the program took none of its input.
    pub unread: u64,
    /// The runs on the debugger executor in which it took some.
    pub on_debugger: u64,
    /// The real time of all runs there.
    pub debugger_time: Duration,
    /// The fuel that runs from a snapshot have really used, with those that only prepared or repeated others.
    pub fuel: u64,
    /// How often a run from a snapshot has had to wait for code to be translated.
    pub translations: u64,
}

/// The inputs that the snapshot executor is known to run wrongly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diversion {
    /// Every input that leads to a system call with one of these numbers.
    pub calls: BTreeSet<i64>,
    /// These very inputs.
    pub inputs: HashSet<Vec<u8>>,
}

/// Inputs laid end to end, so that filling a batch again allocates nothing.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Batch {
    /// Appends an input.
    pub fn push(&mut self, input: &[u8]) {
        self.bytes.extend_from_slice(input);
        self.ends.push(self.bytes.len());
    }

    /// Removes every input.
    pub fn clear(&mut self) {
        /// A batch that is used again would otherwise keep the room of the longest inputs that it has ever had.
        const MIN_KEPT_BYTES: usize = 1 << 20;
        self.bytes.shrink_to(MIN_KEPT_BYTES.max(2 * self.bytes.len()));
        self.bytes.clear();
        self.ends.clear();
    }

    /// How many inputs it holds.
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether it holds none.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The input at `index`, which must be below `len`.
    pub fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[index]]
    }

    /// Every input, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|index| self.get(index))
    }
}

impl<T: AsRef<[u8]>> FromIterator<T> for Batch {
    fn from_iter<I: IntoIterator<Item = T>>(inputs: I) -> Self {
        let mut batch = Self::default();
        inputs.into_iter().for_each(|input| batch.push(input.as_ref()));
        batch
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The program exited with this code.
    Exited(u8),
    /// It was done without exiting: it only waited, or an in-memory run came to take new input.
    Finished,
    /// It was killed by a signal that tells of a bug.
    Crashed(Box<Fault>),
    /// It was killed by another signal, such as `SIGPIPE` or `SIGALRM`.
    Killed(i32),
    /// It used up its time or fuel.
    Hung,
    /// It asked for more memory than its limit.
    OutOfMemory,
    /// It did something that the snapshot executor cannot undo, named here.
    Unsupported(String),
}

impl Status {
    /// Whether the run came to an ordinary end.
    pub fn is_clean(&self) -> bool {
        matches!(self, Self::Exited(_) | Self::Finished)
    }
}

/// Where and how a run crashed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The signal's number.
    pub signal: i32,
    /// The address that the signal names, such as the one that could not be accessed.
    pub address: u64,
    /// The faulting instruction, then the return addresses above it, as far as they lie in modules.
    pub frames: Vec<Location>,
    /// In a Windows program, the exception's code. The signal is then the one most like it.
    pub exception: Option<u32>,
}

impl Fault {
    /// Whether `other` has the same signal and the same frames.
    #[doc(hidden)]
    pub fn has_stack_of(&self, other: &Self) -> bool {
        (self.signal, &self.frames) == (other.signal, &other.frames)
    }
}

/// What a run reached that no earlier one had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Novelty {
    /// Nothing.
    #[default]
    None,
    /// A known edge a new number of times, or a new kind of reply.
    Count,
    /// New code.
    Code,
}

/// The result of one run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// How it ended.
    pub status: Status,
    /// What it cost: fuel on the snapshot executor, nanoseconds on the debugger executor.
    pub cost: u64,
    /// What was new.
    pub novelty: Novelty,
    /// The probes that it hit, ascending; in a batch, only when something was new.
    /// A probe that can tell nothing more is removed, and no longer shows here.
    pub probes: Vec<ProbeId>,
    /// The blocks that it hit from the program's start, while [`Inspector::count_blocks`] is on.
    pub blocks_hit: u32,
}

impl Outcome {
    /// A run that ended with `status` and found nothing.
    pub fn new(status: Status, cost: u64) -> Self {
        Self { status, cost, novelty: Novelty::None, probes: Vec::new(), blocks_hit: 0 }
    }
}

/// All that can be seen of one run. Both executors must agree on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Observation {
    /// How it ended.
    pub status: Status,
    /// Its standard output, up to [`Observation::OUTPUT_LIMIT`] bytes.
    pub stdout: Vec<u8>,
    /// Its standard error, up to as many.
    pub stderr: Vec<u8>,
    /// The blocks that it hit.
    pub blocks: BlocksHit,
}

impl Observation {
    /// How much of each stream is kept.
    pub const OUTPUT_LIMIT: usize = 4 << 20;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_gives_up_the_room_of_long_inputs_once_it_holds_short_ones() {
        let (mut batch, long) = (Batch::default(), vec![0; 8 << 20]);
        let mut room_after = |input: &[u8]| {
            batch.push(input);
            batch.clear();
            batch.bytes.capacity()
        };
        assert!(room_after(&long) >= long.len());
        assert!(room_after(b"short") < long.len() / 4);
    }
}
