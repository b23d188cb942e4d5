//! The markings of registers and memory at one moment of a run.

use inscio_address::Address;
use inscio_semantics::Cell;
use inscio_trace::State;

use crate::marking::{Marks, Sets};
use crate::ranges::{Input, Tally};
use crate::word::Byte;

/// The running thread's registers and all marked memory, where a replay has stopped.
#[derive(Debug, Default)]
pub struct TaintState {
    /// The general registers, in the processor's order.
    pub general: [u64; 16],
    /// The base of the `fs` segment.
    pub fs_base: u64,
    /// Whether the replay stopped at the execution that was asked for.
    pub has_arrived: bool,
    pub(crate) last_jump: Option<(Address, Marks)>,
    registers: [[Marks; 8]; 16],
    /// Ascending.
    memory: Vec<(u64, Marks)>,
    pub(crate) sets: Sets,
}

impl TaintState {
    /// Takes the registers and memory in which a replay has ended.
    pub(crate) fn capture(&mut self, state: &State<'_, Byte>) {
        let marks = |byte: Option<Byte>| byte.map_or(Marks::NONE, |byte| byte.marks);
        let cell = |index: usize| Cell::general(index as u8);
        self.general = std::array::from_fn(|index| state.value(cell(index)));
        self.fs_base = state.value(Cell::FS_BASE);
        self.registers = std::array::from_fn(|index| state.register(cell(index)).map(marks));
        self.memory = state.memory().into_iter().map(|(at, byte)| (at, byte.marks)).collect();
    }

    /// What the lowest `length` bytes of a general register came from.
    pub fn register(&self, index: usize, length: usize) -> Input {
        self.union(self.registers.get(index).into_iter().flatten().take(length).copied())
    }

    /// What `length` bytes of memory came from.
    pub fn memory(&self, start: Address, length: u64) -> Input {
        let from = &self.memory[self.memory.partition_point(|&(at, _)| at < start.0)..];
        self.union(from.iter().take_while(|&&(at, _)| at - start.0 < length).map(|byte| byte.1))
    }

    /// Where the last jump, call or return went, and what that address came from.
    pub fn last_jump(&self) -> Option<(Address, Input)> {
        self.last_jump.map(|(target, marks)| (target, self.union([marks])))
    }

    fn union(&self, all: impl IntoIterator<Item = Marks>) -> Input {
        Tally::union(all, &self.sets)
    }
}
