//! A rough account of where the value in each register and stack slot came from.
//!
//! Two bits are kept for each: whether it was loaded from memory, and whether it came out of
//! arithmetic. That is enough to guess that a loop's bound comes from data, or that a size was
//! computed and so could overflow.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::recover::shapes;

/// It was read from memory other than the function's own variables.
pub(super) const LOADED: u8 = 1;
/// It came out of an addition, a subtraction, a multiplication or a shift to the left.
pub(super) const COMPUTED: u8 = 2;

/// The provenance of the sixteen general registers.
#[derive(Clone, Copy, Default)]
pub(super) struct RegisterSources([u8; 16]);

impl RegisterSources {
    pub fn get(&self, register: Register) -> u8 {
        if register.is_gpr() { self.0[register.full_register().number()] } else { 0 }
    }

    fn set(&mut self, register: Register, origin: u8) {
        if register.is_gpr() {
            self.0[register.full_register().number()] = origin;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own |= other);
    }
}

/// Follows values through one function, in one pass.
#[derive(Default)]
pub(super) struct Provenance {
    pub registers: RegisterSources,
    /// Of the operands that set the flags last.
    pub flags: u8,
    /// Of the latest pushes, latest last, which are the arguments of a 32-bit call.
    pub pushed: Vec<u8>,
    pub has_frame_pointer: bool,
    slots: FxHashMap<(Register, u64), u8>,
}

impl Provenance {
    /// Whether `register` points into the stack frame throughout the function.
    pub fn is_frame_base(&self, register: Register) -> bool {
        match register.full_register() {
            Register::RSP => true,
            Register::RBP => self.has_frame_pointer,
            _ => false,
        }
    }

    /// The variable on the stack that the memory operand names, if it does.
    pub fn slot(&self, instruction: &Instruction) -> Option<(Register, u64)> {
        let base = instruction.memory_base();
        (self.is_frame_base(base) && instruction.memory_index() == Register::None)
            .then(|| (base.full_register(), instruction.memory_displacement64()))
    }

    /// The origin of the argument that 32-bit code has put on the stack in this position.
    pub fn stack_argument(&self, position: usize) -> u8 {
        let stored = || self.slots.get(&(Register::RSP, 4 * position as u64));
        self.pushed.iter().rev().nth(position).or_else(stored).copied().unwrap_or(0)
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> u8 {
        match instruction.op_kind(operand) {
            OpKind::Register => self.registers.get(instruction.op_register(operand)),
            OpKind::Memory => match self.slot(instruction) {
                Some(slot) => self.slots.get(&slot).copied().unwrap_or(0),
                None => LOADED,
            },
            _ => 0,
        }
    }

    pub fn step(&mut self, instruction: &Instruction) {
        use Mnemonic::*;
        let count = instruction.op_count();
        let from = |first| (first..count).fold(0, |all, n| all | self.operand(instruction, n));
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        let result = match instruction.mnemonic() {
            Cmp | Test | Bt => return self.flags = from(0),
            Push => return self.pushed.push(from(0)),
            Call => {
                self.pushed.clear();
                return self.registers.set(Register::RAX, 0);
            }
            Mov if first.full_register() == Register::RBP
                && second.full_register() == Register::RSP =>
            {
                return self.has_frame_pointer = true;
            }
            Mov | Movzx | Movsx | Movsxd | Movbe => from(1),
            Xor | Sub if first == second && first != Register::None => 0,
            Lea if shapes::fixed_address(instruction).is_some() => 0,
            Lea if self.is_frame_base(instruction.memory_base()) => 0,
            Lea => {
                let parts = [instruction.memory_base(), instruction.memory_index()];
                parts.iter().fold(COMPUTED, |all, &part| all | self.registers.get(part))
            }
            Imul if count == 3 => from(1) | COMPUTED,
            Add | Adc | Sub | Sbb | Inc | Dec | Neg | Imul | Shl | Sal => from(0) | COMPUTED,
            Mul => return self.registers.set(Register::RAX, from(0) | COMPUTED),
            Pop => 0,
            _ if count == 0 => return,
            _ => from(0),
        };
        if instruction.rflags_modified() != 0 {
            self.flags = result;
        }
        match instruction.op0_kind() {
            OpKind::Memory => self.slots.extend(self.slot(instruction).map(|slot| (slot, result))),
            _ => self.registers.set(first, result),
        }
    }
}
