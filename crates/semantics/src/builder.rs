//! Collects the ops of one instruction.
//!
//! A model is a function that takes the [`Builder`], by custom named `b`. It reads operands as
//! [`Term`]s, combines them with Rust's operators, and writes the results: `b.write(0, b.read(0) +
//! b.read(1))`. Each of those calls appends an op. Constants are folded on the way, and ops whose
//! values nothing uses are dropped at the end.

use std::cell::{OnceCell, RefCell};

use iced_x86::{CodeSize, Instruction, Mnemonic};

use crate::term::Term;
use crate::{
    Access, Action, Cell, Flag, Lifted, Op, Operator, Output, Place, Relation, Value, mask,
};

/// The form of one instruction as it grows. Shared, so that models can nest expressions.
pub(crate) struct Builder {
    pub instruction: Instruction,
    lifted: RefCell<Lifted>,
    /// The access and address of the explicit memory operand, which may be read and then written.
    pub explicit: OnceCell<(u8, Value)>,
}

impl Builder {
    pub fn new(instruction: &Instruction) -> Self {
        Self { instruction: *instruction, lifted: RefCell::default(), explicit: OnceCell::new() }
    }

    pub fn mnemonic(&self) -> Mnemonic {
        self.instruction.mnemonic()
    }

    /// The width of the program's addresses, and of the words on its stack.
    pub fn word_bits(&self) -> u8 {
        if self.instruction.code_size() == CodeSize::Code32 { 32 } else { 64 }
    }

    pub fn emit(&self, action: Action, bits: u8) -> Term<'_> {
        let ops = &mut self.lifted.borrow_mut().ops;
        ops.push(Op { action, bits });
        Term { builder: self, value: Value(ops.len() as u32 - 1), bits }
    }

    pub fn constant(&self, value: u64, bits: u8) -> Term<'_> {
        self.emit(Action::Constant(value & mask(bits)), bits)
    }

    pub fn as_constant(&self, value: Value) -> Option<u64> {
        match self.lifted.borrow().ops[value.0 as usize].action {
            Action::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// `operator` applied to `operands`, worked out now if they are constants.
    pub fn compute(&self, operator: Operator, bits: u8, operands: &[Term<'_>]) -> Term<'_> {
        let values = [0, 1, 2].map(|index| operands.get(index).unwrap_or(&operands[0]).value);
        match values.map(|value| self.as_constant(value)) {
            [Some(a), Some(b), Some(c)] => {
                self.constant(operator.evaluate(bits, operands[0].bits, [a, b, c]), bits)
            }
            _ => self.emit(Action::Compute(operator, values), bits),
        }
    }

    pub fn get(&self, place: impl Into<Place>, bits: u8) -> Term<'_> {
        self.emit(Action::Get(place.into()), bits)
    }

    pub fn keep(&self, place: impl Into<Place>, bits: u8) -> Term<'_> {
        self.emit(Action::Keep(place.into()), bits)
    }

    pub fn put(&self, place: impl Into<Place>, term: Term<'_>) {
        self.emit(Action::Put(place.into(), term.value), term.bits);
    }

    pub fn flag(&self, flag: Flag) -> Term<'_> {
        self.get(Cell::flag(flag), 1)
    }

    pub fn set_flag(&self, flag: Flag, term: Term<'_>) {
        self.put(Cell::flag(flag), term);
    }

    /// Clears `flags`. Those that the processor leaves undefined are cleared too.
    pub fn clear_flags(&self, flags: &[Flag]) {
        flags.iter().for_each(|&flag| self.set_flag(flag, self.constant(0, 1)));
    }

    pub fn compare(&self, relation: Relation, left: Term<'_>, right: Term<'_>) {
        self.emit(Action::Compare(relation, [left.value, right.value]), left.bits);
    }

    pub fn add_access(&self, access: Access) -> u8 {
        let accesses = &mut self.lifted.borrow_mut().accesses;
        accesses.push(access);
        accesses.len() as u8 - 1
    }

    pub fn loaded(&self, access: u8) -> u8 {
        self.lifted.borrow().accesses[usize::from(access)].loaded
    }

    /// The bytes `offset` into `output`, which the trace is thereby asked to record.
    pub fn recorded(&self, output: Output, offset: u8, bits: u8) -> Term<'_> {
        let index = {
            let outputs = &mut self.lifted.borrow_mut().outputs;
            outputs.iter().position(|&known| known == output).unwrap_or_else(|| {
                outputs.push(output);
                outputs.len() - 1
            })
        };
        self.emit(Action::Recorded { output: index as u8, offset }, bits)
    }

    /// The finished form. Unused values go, so that a lane that is ignored does not count as read.
    pub fn finish(self, exact: bool) -> Lifted {
        let mut lifted = self.lifted.into_inner();
        let mut used = vec![false; lifted.ops.len()];
        for (index, op) in lifted.ops.iter_mut().enumerate().rev() {
            used[index] |= !op.action.is_pure();
            if used[index] {
                op.action.for_each_operand(|value| used[value.0 as usize] = true);
            }
        }
        let mut renamed = Vec::with_capacity(used.len());
        let mut kept = 0;
        lifted.ops.retain_mut(|op| {
            let is_used = used[renamed.len()];
            op.action.for_each_operand(|value| *value = renamed[value.0 as usize]);
            renamed.push(Value(kept));
            kept += u32::from(is_used);
            is_used
        });
        Lifted { exact, ..lifted }
    }
}
