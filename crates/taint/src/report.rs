//! What marked data reached in one run.
//!
//! Totals are kept for every instruction. Single executions, calls and comparisons are only
//! sampled, as [`Options`] says, since a trace may hold a hundred million of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, Register};
use inscio_address::Address;
use inscio_semantics::Relation;
use inscio_trace::Summary;

use crate::convention::Convention;
use crate::data::{Data, MarkedByte, Storage};
use crate::marking::{Marking, Marks, Sets};
use crate::ranges::{Input, Tally};

/// What is followed, and how much is kept of single executions.
///
/// Beyond each limit, those are kept whose number is a power of four, so that late ones show too.
/// A limit of 0 keeps none.
#[derive(Clone, Copy)]
pub struct Options<'a> {
    /// Whether address dependence is followed. Without it, taint of a decoder takes half the time.
    pub addresses: bool,
    /// For each function and each place that calls it, the first so many calls with marked data.
    pub calls: u64,
    /// For each instruction, the first so many executions on marked data.
    pub readings: u64,
    /// For each instruction, the first so many marked comparisons or jumps.
    pub comparisons: u64,
    /// Whether a function starts at an address. Without it, a function that is only ever jumped
    /// to, and not through the PLT, counts as part of its caller.
    pub is_function: Option<&'a dyn Fn(Address) -> bool>,
}

impl Options<'_> {
    /// Nothing of single executions: only what each instruction reads in all.
    pub const TOTALS: Self =
        Self { addresses: true, calls: 0, readings: 0, comparisons: 0, is_function: None };
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { addresses: true, calls: 8, readings: 2, comparisons: 32, is_function: None }
    }
}

/// Whether the execution that has `earlier` ones before it is kept under `limit`.
pub(crate) fn is_sampled(earlier: u64, limit: u64) -> bool {
    let is_power_of_four = || earlier.is_power_of_two() && earlier.ilog2().is_multiple_of(2);
    earlier < limit || (limit > 0 && is_power_of_four())
}

/// Where the input's bytes went in one run.
///
/// An `occurrence` counts how often an instruction had run before, since the trace began.
#[derive(Clone, Debug)]
pub struct Taint {
    /// Every instruction that read data with a marking of either kind, by address.
    pub instructions: Vec<MarkedInstruction>,
    /// Some calls of each function that read data which was marked at its entry, as they began.
    pub calls: Vec<Call>,
    /// Some executions of each comparison with a marked operand, in order.
    pub comparisons: Vec<Comparison>,
    /// Some executions of each jump or call to a marked address, in order.
    pub jumps: Vec<MarkedJump>,
    /// How the replay went.
    pub summary: Summary,
    pub(crate) sets: Sets,
}

impl Taint {
    /// The input offsets of a marking from this run, ascending and merged.
    pub fn ranges(&self, marking: Marking) -> Vec<Range<u64>> {
        self.sets
            .with(marking, |all| all.iter().map(|&(start, end)| start.into()..end.into()).collect())
    }

    /// The union of the markings of `bytes`.
    pub fn input_of<'a>(&self, bytes: impl IntoIterator<Item = &'a MarkedByte>) -> Input {
        Tally::union(bytes.into_iter().map(|byte| byte.marks), &self.sets)
    }

    /// The offset of the input byte of which `byte` is an unchanged copy.
    pub fn copy_of(&self, byte: &MarkedByte) -> Option<u64> {
        let first = self.sets.with(byte.marks.value, |all| all.first().copied());
        first.filter(|_| byte.is_copy).map(|(offset, _)| offset.into())
    }

    /// What marked data reached of each function, module or the like, as `group` names them.
    pub fn reach<Key: Ord>(
        &self,
        mut group: impl FnMut(Address) -> Option<Key>,
    ) -> BTreeMap<Key, Reach> {
        let mut groups = BTreeMap::<Key, (Reach, Tally)>::new();
        for marked in &self.instructions {
            if let Some(key) = group(marked.address()) {
                let (reach, tally) = groups.entry(key).or_default();
                reach.instructions += 1;
                reach.count += marked.count;
                reach.count_of_either += marked.count_of_either;
                tally.add_input(&marked.input);
            }
        }
        let finish = |(key, (reach, tally)): (_, (Reach, Tally))| {
            (key, Reach { input: tally.finish(), ..reach })
        };
        groups.into_iter().map(finish).collect()
    }

    /// The instructions whose address in memory came from input.
    #[doc(hidden)]
    pub fn indexes(&self) -> impl Iterator<Item = Address> {
        let indexes = self
            .instructions
            .iter()
            .filter(|marked| marked.address_inputs().any(|it| !it.value.is_empty()));
        indexes.map(MarkedInstruction::address)
    }

    /// The calls that have a number from input for an argument, if any calls were kept: where each returns to, and its function.
    #[doc(hidden)]
    pub fn numeric_calls(&self) -> BTreeSet<(Address, Address)> {
        let is_number = |data: &Data| {
            matches!(data.storage, Storage::General { .. })
                && data.bytes.iter().any(|byte| byte.marks.value != Marking::default())
        };
        let calls = self.calls.iter().filter(|call| call.data.iter().any(is_number));
        calls.map(|call| (call.return_address, call.function)).collect()
    }

    /// As [`Self::reach`], without `push` and `pop`. A function that only saves and restores its
    /// caller's registers makes no use of them.
    #[doc(hidden)]
    pub fn into_uses<Key: Ord>(
        mut self,
        group: impl FnMut(Address) -> Option<Key>,
    ) -> BTreeMap<Key, Reach> {
        let is_save = |mnemonic| matches!(mnemonic, Mnemonic::Push | Mnemonic::Pop);
        self.instructions.retain(|marked| !is_save(marked.instruction.mnemonic()));
        self.reach(group)
    }

    /// The share, from 0 to 1, of the executions on marked data that the lifter has a model of.
    pub fn exact_share(&self) -> f64 {
        let count = |marked: &MarkedInstruction| marked.count_of_either;
        let all: u64 = self.instructions.iter().map(count).sum();
        let inexact: u64 = self.instructions.iter().filter(|marked| !marked.exact).map(count).sum();
        1.0 - inexact as f64 / all.max(1) as f64
    }

    /// Whether values had so many scattered sources that some markings hold offsets in between.
    pub fn is_coarsened(&self) -> bool {
        self.sets.are_coarsened()
    }
}

/// What marked data reached of a group of instructions.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// How many of them read marked data.
    pub instructions: usize,
    /// The sum of their [`MarkedInstruction::count`].
    pub count: u64,
    /// The sum of their [`MarkedInstruction::count_of_either`].
    pub count_of_either: u64,
    /// The union of what they read.
    pub input: Input,
}

/// An instruction that read marked data.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MarkedInstruction {
    /// The instruction.
    pub instruction: Instruction,
    /// False if the lifter has no model of it.
    pub exact: bool,
    /// How many of its executions read a value that came from input.
    pub count: u64,
    /// How many read one with a marking of either kind.
    pub count_of_either: u64,
    /// The union of the markings of all that it read.
    pub input: Input,
    /// The marked registers that it read, each named in full. `Register::None` stands for the
    /// flags, and `Register::ST0` for all x87 and MMX registers.
    pub registers: Vec<(Register, Input)>,
    /// A few ranges that cover the marked memory that it read.
    pub memory: Vec<(Range<Address>, Input)>,
    /// Some of its executions on marked registers or memory.
    pub readings: Vec<Reading>,
}

impl MarkedInstruction {
    /// Where it lies.
    pub fn address(&self) -> Address {
        Address(self.instruction.ip())
    }

    /// The markings of the registers that make up its address in memory.
    #[doc(hidden)]
    pub fn address_inputs(&self) -> impl Iterator<Item = &Input> {
        let address = [self.instruction.memory_base(), self.instruction.memory_index()];
        let is_in_address = move |used: Register| {
            address.iter().any(|it| it.full_register() == used.full_register())
        };
        self.registers
            .iter()
            .filter(move |(register, _)| *register != Register::None && is_in_address(*register))
            .map(|(_, input)| input)
    }
}

/// One execution of an instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    /// Which one.
    pub occurrence: u64,
    /// The marked registers and memory that it read.
    pub data: Vec<Data>,
}

/// One call of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Call {
    /// The function's first instruction.
    pub function: Address,
    /// Which execution of that instruction began the call.
    pub occurrence: u64,
    /// Where it returns to.
    pub return_address: Address,
    /// The general registers at its entry, in the processor's order.
    pub registers: [u64; 16],
    /// The argument registers and the memory that were marked at its entry, and that it or its
    /// callees read before they wrote there. Registers come first, and memory by address.
    pub data: Vec<Data>,
    /// Whether it read more than is kept.
    pub is_cut: bool,
    pub(crate) convention: Convention,
}

/// One comparison with a marked operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comparison {
    /// The instruction.
    pub address: Address,
    /// Which execution of it.
    pub occurrence: u64,
    /// How it compares.
    pub relation: Relation,
    /// What it compares.
    pub operands: [Operand; 2],
}

/// One side of a comparison.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Operand {
    /// Its value.
    pub value: u64,
    /// All its bytes, marked or not, the lowest first.
    pub bytes: Vec<MarkedByte>,
}

/// One jump or call to a marked address, as through a switch's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MarkedJump {
    /// The instruction.
    pub address: Address,
    /// Which execution of it.
    pub occurrence: u64,
    /// Where it went.
    pub target: Address,
    /// The target's markings. What chose the table's entry is in [`Marks::address`].
    pub marks: Marks,
}
