//! Leaving out of runs what a mutation does not touch: their start, and their end.
//!
//! A campaign looks at where a run's work lies ([`Profile`]) and at when it reads what ([`Read`]). From that it
//! chooses [`Shortcuts`]. A shortened run decides only that an input is of no interest: one that looks new is run whole,
//! unless the campaign has postponed that.

use std::ops::Range;
use std::sync::Arc;

use inscio_address::{Address, Location};
use inscio_agent::layout::CALL_BYTES;
use inscio_trace::Trace;

use crate::{Comparison, Outcome, Result, Status};

/// What an executor with a snapshot can find out about shortcuts, and how it is told to take them.
pub trait Shortener {
    /// Samples the stack of a whole run of `input`.
    fn profile(&mut self, input: &[u8]) -> Result<Profile>;

    /// The reads of a run of `input`, in order. There are none unless it is a file.
    fn reads(&mut self, input: &[u8]) -> Result<Vec<Read>>;

    /// Has batches, traces, comparisons and in-memory runs take `shortcuts` from now on.
    fn set_shortcuts(&mut self, shortcuts: &Shortcuts);

    /// One run as it would be in a batch, but never run whole. It lists its probes, and adds nothing to those seen.
    fn try_shortened(&mut self, input: &[u8]) -> Result<Outcome>;

    /// How often `instruction` runs before the place where a trace of `input` starts; `None` if that is the
    /// first snapshot.
    fn skipped_executions(&mut self, input: &[u8], instruction: Address) -> Result<Option<u64>>;

    /// The first bytes behind every pointer that a run of `input` passes to a function, in no order.
    fn arguments(&mut self, input: &[u8]) -> Result<Vec<[u8; CALL_BYTES]>>;

    /// Runs `input` until it first comes to `place`, takes a snapshot there, and looks for copies of `bytes` in what it
    /// has written. Gives the offsets of the bytes that have any and the fuel up to there, unless none has.
    ///
    /// From that snapshot, *variants* run: other bytes of the same length, which take the place of all the copies.
    fn enter_copies(
        &mut self,
        input: &[u8],
        place: &Location,
        bytes: &Arc<[u8]>,
    ) -> Result<Option<(Vec<Range<usize>>, u64)>>;

    /// Runs each of `variants`, which is new if no real run and no other variant has seen what it reaches. A `trial` lists its probes, and adds nothing to those seen.
    fn run_variants(&mut self, variants: &[&[u8]], trial: bool) -> Result<Vec<Outcome>>;

    /// As [`Inspector::trace`](crate::Inspector::trace), with the bytes of `variant` for the input.
    fn trace_variant(&mut self, variant: &[u8], budget: usize) -> Result<(Trace, Status)>;

    /// As [`Inspector::comparisons`](crate::Inspector::comparisons).
    fn compare_variant(&mut self, variant: &[u8]) -> Result<Vec<Comparison>>;
}

/// Where the work of one run lies.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// In the order of the run.
    pub samples: Vec<StackSample>,
}

/// The stack at one moment.
#[derive(Clone, Debug)]
pub struct StackSample {
    /// The fuel used since the sample before.
    pub fuel: u64,
    /// The outermost first.
    pub frames: Vec<SampledFrame>,
}

/// One frame of a [`StackSample`].
#[derive(Clone, Debug)]
pub struct SampledFrame {
    /// Its function's entry or, where no unwind table tells that, its instruction.
    pub function: Location,
    /// The instruction that runs next in it.
    pub place: Location,
}

impl StackSample {
    /// Those of its frames.
    pub fn functions(&self) -> impl Iterator<Item = &Location> {
        self.frames.iter().map(|frame| &frame.function)
    }
}

/// A read of the input, or several in a row with little work between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    /// The offsets of its bytes.
    pub bytes: Range<usize>,
    /// The fuel used before it.
    pub fuel: u64,
    pub(crate) call: u64,
    /// Whether the program has been told the input's length before it.
    pub(crate) knows_length: bool,
}

/// What runs leave out. By default, nothing.
#[derive(Clone, Debug, Default)]
pub struct Shortcuts {
    /// Where runs start if they can.
    pub start: Option<LateStart>,
    /// The function at whose entry they end.
    pub end: Option<Location>,
    /// If it is given, a run of a batch that looks new ends there too, and counts this much fuel for the rest.
    pub postponed_fuel: Option<u64>,
    /// The only bytes that count as input in a trace.
    pub window: Option<Range<usize>>,
}

/// A place for a later snapshot: just before one of the reads of an input.
///
/// Any input with the same bytes in all that was read before comes to that place in the same state.
#[derive(Clone, Debug)]
pub struct LateStart {
    /// Whether the program is known to go on in the same way if it was told a wrong length.
    pub ignores_length: bool,
    pub(crate) base: Arc<[u8]>,
    pub(crate) next: Read,
    /// Ascending and merged.
    pub(crate) read: Vec<Range<usize>>,
}

/// Whether an input can start from a [`LateStart`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    No,
    /// The program has been told the length of another input.
    ButForLength,
    Exactly,
}

impl LateStart {
    /// The place before the last of `reads`, which are the first of `input`'s.
    pub fn before_last(input: Arc<[u8]>, reads: &[Read]) -> Option<Self> {
        let (next, earlier) = reads.split_last()?;
        let earlier = &earlier[..earlier.partition_point(|it| it.call < next.call)];
        Some(Self {
            ignores_length: false,
            base: input,
            next: next.clone(),
            read: merged(earlier.iter().map(|it| it.bytes.clone())),
        })
    }

    /// The fuel that it saves a run.
    pub fn fuel(&self) -> u64 {
        self.next.fuel
    }

    /// The bytes that the program has read by then, ascending and merged.
    pub fn read(&self) -> &[Range<usize>] {
        &self.read
    }

    /// Whether the program has been told the input's length by then.
    pub fn knows_length(&self) -> bool {
        self.next.knows_length
    }

    /// Whether `input` has the bytes that the program has read by then.
    pub fn agrees_with(&self, input: &[u8]) -> bool {
        self.read.iter().all(|range| input.get(range.clone()) == self.base.get(range.clone()))
    }

    pub(crate) fn fit(&self, input: &[u8]) -> Fit {
        match self.agrees_with(input) {
            false => Fit::No,
            true if self.knows_length() && input.len() != self.base.len() => Fit::ButForLength,
            true => Fit::Exactly,
        }
    }
}

/// All of `ranges`, ascending and with none that touch.
pub(crate) fn merged(ranges: impl Iterator<Item = Range<usize>>) -> Vec<Range<usize>> {
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}
