//! What each instruction read, over all its executions.

use std::ops::Range;

use iced_x86::{Instruction, Register};
use inscio_address::Address;
use inscio_semantics::{Cell, CellKind};

use crate::ranges::Tally;
use crate::report::{MarkedInstruction, Reading};

/// An instruction's marked memory is kept as at most so many ranges.
const MAX_RANGES: usize = 8;
/// A read this close to a range joins it.
const MAX_JOINED_GAP: u64 = 64;

/// A [`MarkedInstruction`] as it grows.
#[derive(Default)]
pub(crate) struct InstructionTotals {
    pub count: u64,
    pub count_of_either: u64,
    /// How many of its executions compared marked values or jumped to one.
    pub comparisons: u64,
    pub readings: Vec<Reading>,
    registers: Vec<(Register, Tally)>,
    memory: Vec<(Range<Address>, Tally)>,
}

/// An instruction of the trace. Most never read marked data.
#[derive(Default)]
pub(crate) struct TracedInstruction {
    pub instruction: Instruction,
    pub exact: bool,
    pub record: Option<Box<InstructionTotals>>,
}

#[inline]
fn register_of(cell: Cell) -> Register {
    match cell.kind() {
        CellKind::General(index) => Register::RAX + u32::from(index),
        CellKind::Vector { index, .. } => Register::YMM0 + u32::from(index),
        CellKind::Flag(_) => Register::None,
        CellKind::Other => Register::ST0,
    }
}

impl InstructionTotals {
    /// The tally of the register that holds `cell`.
    #[inline]
    pub fn register(&mut self, cell: Cell) -> &mut Tally {
        let register = register_of(cell);
        let index = self.registers.iter().position(|(known, _)| *known == register);
        let index = index.unwrap_or_else(|| {
            self.registers.push((register, Tally::default()));
            self.registers.len() - 1
        });
        &mut self.registers[index].1
    }

    /// The tally of the range that is made to cover `read`.
    #[inline]
    pub fn memory(&mut self, read: Range<Address>) -> &mut Tally {
        let gap = |range: &Range<Address>| {
            range.start.0.saturating_sub(read.end.0).max(read.start.0.saturating_sub(range.end.0))
        };
        let nearest = self.memory.iter().map(|(range, _)| gap(range)).zip(0..).min();
        let index = match nearest {
            Some((gap, index)) if gap <= MAX_JOINED_GAP || self.memory.len() == MAX_RANGES => index,
            _ => {
                self.memory.push((read.clone(), Tally::default()));
                self.memory.len() - 1
            }
        };
        let (range, tally) = &mut self.memory[index];
        *range = range.start.min(read.start)..range.end.max(read.end);
        tally
    }
}

impl TracedInstruction {
    /// `None` if it never read marked data.
    pub fn finish(self) -> Option<MarkedInstruction> {
        let record = *self.record.filter(|record| record.count_of_either > 0)?;
        let mut registers: Vec<_> =
            record.registers.into_iter().map(|(at, tally)| (at, tally.finish())).collect();
        let mut memory: Vec<_> =
            record.memory.into_iter().map(|(at, tally)| (at, tally.finish())).collect();
        registers.sort_by_key(|(register, _)| *register);
        memory.sort_by_key(|(range, _)| range.start);
        let mut all = Tally::default();
        registers.iter().for_each(|(_, input)| all.add_input(input));
        memory.iter().for_each(|(_, input)| all.add_input(input));
        Some(MarkedInstruction {
            instruction: self.instruction,
            exact: self.exact,
            count: record.count,
            count_of_either: record.count_of_either,
            input: all.finish(),
            registers,
            memory,
            readings: record.readings,
        })
    }
}
