//! Which input bytes reach the address or the size of a bad access.
//!
//! The taint analysis is stopped at the instruction that failed. There it can say, of each register
//! and each byte of memory, which input bytes it was computed from.

use std::fmt;
use std::ops::Range;

use iced_x86::Mnemonic;
use inscio_address::{Address, Location, Width};
use inscio_engine::Fault;
use inscio_findings::Finding;
use inscio_taint::first_arguments;
use inscio_taint::{Input, TaintState};
use inscio_trace::Trace;
use itertools::Itertools;
use serde::Serialize;

use super::code;
use super::heap::BadExecution;
use super::state::{AccessKind, CpuState, RCX, ValueSource};
use super::visit::last_execution;
use crate::Symbolizer;

const WORD_SIZE: usize = 8;

/// The routines whose third argument says how many bytes they touch.
const SIZED_ROUTINES: [&str; 8] =
    ["memchr", "memcmp", "memcpy", "memmove", "mempcpy", "memset", "strncmp", "strncpy"];

/// The input bytes behind one value. Ranges are half-open, ascending and merged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Influence {
    /// The value.
    pub on: Quantity,
    /// The bytes that it was computed from.
    pub input: Vec<[u64; 2]>,
    /// The bytes that only chose where it was loaded from, as an index into a table does.
    pub indirect: Vec<[u64; 2]>,
}

/// A value that has a part in a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum Quantity {
    /// The address that was read, written or freed.
    Address,
    /// Where a jump, call or return went.
    Target,
    /// How many bytes were to be copied, filled or compared.
    Size,
    /// What was divided by.
    Divisor,
    /// The size that the block was allocated with.
    #[strum(to_string = "block's size")]
    BlockSize,
}

impl Influence {
    fn new(on: Quantity, inputs: impl IntoIterator<Item = Input>) -> Self {
        let (values, addresses): (Vec<_>, Vec<_>) =
            inputs.into_iter().map(|input| (input.value, input.address)).unzip();
        Self { on, input: merged(values.concat()), indirect: merged(addresses.concat()) }
    }

    /// A size that the register `index` holds.
    fn of_size(index: usize, taint: &TaintState) -> Self {
        Self::new(Quantity::Size, [taint.register(index, WORD_SIZE)])
    }

    fn of(on: Quantity, source: &ValueSource, length: usize, taint: &TaintState) -> Self {
        match source {
            ValueSource::Registers(indexes) => {
                Self::new(on, indexes.iter().map(|&index| taint.register(index, length)))
            }
            ValueSource::Memory(address) => Self::new(on, [taint.memory(*address, length as u64)]),
            ValueSource::LastJump => Self::new(on, taint.last_jump().map(|(_, input)| input)),
        }
    }
}

/// As in `the size comes from input bytes 4..8`.
impl fmt::Display for Influence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let list = |ranges: &[[u64; 2]]| {
            let shown = ranges.iter().take(SHOWN).map(|[start, end]| format!("{start}..{end}"));
            let more = (ranges.len() > SHOWN).then(|| format!("{} more", ranges.len() - SHOWN));
            shown.chain(more).join(", ")
        };
        write!(f, "the {} ", self.on)?;
        match (&self.input[..], &self.indirect[..]) {
            ([], []) => write!(f, "is not computed from input bytes"),
            ([], indirect) => write!(f, "is looked up by input bytes {}", list(indirect)),
            (input, _) => write!(f, "comes from input bytes {}", list(input)),
        }
    }
}

/// Sorts `ranges`, and joins those that overlap or touch.
fn merged(ranges: Vec<Range<u64>>) -> Vec<[u64; 2]> {
    let join = |first: [u64; 2], next: [u64; 2]| {
        if next[0] <= first[1] { Ok([first[0], first[1].max(next[1])]) } else { Err((first, next)) }
    };
    ranges.into_iter().map(|range| [range.start, range.end]).sorted().coalesce(join).collect()
}

/// A traced run of a finding.
pub(super) struct TracedRun<'a> {
    pub trace: &'a Trace,
    pub input: &'a [u8],
    pub symbolizer: &'a Symbolizer,
}

impl TracedRun<'_> {
    /// The end of a run that crashed, unless that is not where `finding` happens.
    pub fn at_fault(&self, finding: &Finding, fault: &Fault) -> Option<(CpuState, Vec<Influence>)> {
        let taint = TaintState::at(self.trace, self.input, None);
        let named = Address(fault.address);
        let is_wild_jump = taint.last_jump().is_some_and(|(target, _)| target == named);
        let is_there = finding.crash_place().is_on(&fault.frames);
        // A wild jump leaves no stack to go by, but neither is it a misuse of the heap.
        let is_same = if is_wild_jump { finding.heap.is_none() } else { is_there };
        if Some(fault.signal) != finding.signal || !is_same {
            return None;
        }
        let mut state = match is_wild_jump {
            true => CpuState { rip: named, ..CpuState::default() },
            false => CpuState::at(self.trace, self.symbolizer, fault.frames.first()?)?,
        };
        (state.general, state.fs_base) = (taint.general, taint.fs_base);
        state.fault = matches!(fault.signal, libc::SIGSEGV | libc::SIGBUS).then_some(named);

        let mut influences = Vec::from_iter(state.bad_access().map(|used| {
            let is_jump = used.access.kind == AccessKind::Execute;
            let on = if is_jump { Quantity::Target } else { Quantity::Address };
            Influence::of(on, &used.source, self.trace.modules.width().word_size() as usize, &taint)
        }));
        influences.extend(divisor(&state, &taint));
        if !is_wild_jump {
            let of_call =
                self.size_argument(finding.own_frame().filter(|_| is_there), &fault.frames);
            influences.extend(of_call.or_else(|| count(&state, &taint)));
        }
        Some((state, influences))
    }

    /// The moment of a misuse of the heap.
    pub fn at_misuse(&self, bad: &BadExecution) -> (CpuState, Vec<Influence>) {
        let taint = TaintState::at(self.trace, self.input, Some(bad.execution));
        let state = CpuState { general: taint.general, ..bad.state.clone() };
        let size = bad
            .is_sized_call
            .then(|| Influence::of_size(first_arguments(&self.trace.modules)[2], &taint));
        let address = Influence::of(Quantity::Address, &bad.source, WORD_SIZE, &taint);
        let size = size.or_else(|| count(&state, &taint));
        (state, [address].into_iter().chain(size).collect())
    }

    /// What the size of the block that was misused came from.
    pub fn at_allocation(&self, bad: &BadExecution) -> Option<Influence> {
        let allocation = bad.allocation.as_ref()?;
        let taint = TaintState::at(self.trace, self.input, Some(allocation.execution));
        let source = ValueSource::Registers(allocation.size_in.clone());
        Some(Influence::of(Quantity::BlockSize, &source, WORD_SIZE, &taint))
    }

    /// For a fault inside `memcpy` or the like, the size that the program called it with.
    fn size_argument(&self, caller: Option<&Location>, frames: &[Location]) -> Option<Influence> {
        let caller = caller.filter(|&caller| frames.first() != Some(caller))?;
        let (call, name) = code::call_before(self.symbolizer, caller)?;
        name.filter(|name| SIZED_ROUTINES.iter().any(|routine| name.contains(routine)))?;
        let returns_to = self.trace.modules.find(caller)?;
        // Arguments on the stack show only once the call has been made.
        let address = match self.trace.modules.width() {
            Width::Bits32 => returns_to + call.near_branch_target().wrapping_sub(call.next_ip()),
            Width::Bits64 => Address(returns_to.0 - call.len() as u64),
        };
        let last = last_execution(self.trace, address)?;
        let taint = TaintState::at(self.trace, self.input, Some((address, last)));
        Some(Influence::of_size(first_arguments(&self.trace.modules)[2], &taint))
    }
}

impl CpuState {
    /// The instruction at `place` in a traced process, with no registers yet.
    pub(super) fn at(trace: &Trace, symbolizer: &Symbolizer, place: &Location) -> Option<Self> {
        let rip = trace.modules.find(place)?;
        let mut instruction = code::instruction_at(symbolizer, place)?;
        if instruction.is_ip_rel_memory_operand() {
            let bias = rip.0.wrapping_sub(place.address.0);
            instruction
                .set_memory_displacement64(instruction.memory_displacement64().wrapping_add(bias));
        }
        let is_32_bit = trace.modules.width() == Width::Bits32;
        Some(Self { rip, is_32_bit, instruction: Some(instruction), ..Self::default() })
    }
}

/// The count of a repeated instruction.
fn count(state: &CpuState, taint: &TaintState) -> Option<Influence> {
    state.instruction.filter(|it| it.is_string_instruction() && it.has_rep_prefix())?;
    Some(Influence::of_size(RCX, taint))
}

fn divisor(state: &CpuState, taint: &TaintState) -> Option<Influence> {
    let division =
        state.instruction.filter(|it| matches!(it.mnemonic(), Mnemonic::Div | Mnemonic::Idiv))?;
    let length = division.op0_register().size().max(division.memory_size().size());
    let source = state.operand(0).filter(|_| state.fault.is_none())?;
    Some(Influence::of(Quantity::Divisor, &source, length, taint))
}
