//! The intermediate form.
//!
//! An instruction is a list of [`Op`]s in single assignment: a [`Value`] is the index of the op
//! that gives it. There is no control flow within an instruction. A choice is a `Select` or a
//! conditional store, and `rep movs` is one op.

use iced_x86::{Register, UsedMemory};

use crate::{Operator, Place};

/// One instruction in the intermediate form.
#[derive(Clone, Debug, Default)]
pub struct Lifted {
    /// What it does, in order. An op uses only values of earlier ones.
    pub ops: Vec<Op>,
    /// Its memory operands, which a trace records before it runs.
    pub accesses: Vec<Access>,
    /// Its results that a trace records after it ran.
    pub outputs: Vec<Output>,
    /// False if there is no model of it, so that all it writes is made to depend on all it reads.
    pub exact: bool,
}

/// The result of the op at this index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(pub u32);

/// One step of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    /// What it does.
    pub action: Action,
    /// The width of the value that it gives, writes or compares: 1 to 64.
    pub bits: u8,
}

/// What an [`Op`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Action {
    /// Gives a constant.
    Constant(u64),
    /// Gives part of a register, which the instruction reads.
    Get(Place),
    /// Gives part of a register, which the instruction only leaves as it is in some cases.
    Keep(Place),
    /// Writes part of a register. The rest of the cell stays.
    Put(Place, Value),
    /// Gives a function of as many values as the operator's arity. The others repeat the first.
    Compute(Operator, [Value; 3]),
    /// Gives the effective address of `accesses[access]`, which should be `computed`.
    Address { access: u8, computed: Value },
    /// Gives the bytes `offset` into `accesses[access]`, which starts at `address`.
    Load { access: u8, address: Value, offset: u8 },
    /// Gives the bytes at `address`, which are no recorded access but known to hold `value`.
    Peek { address: Value, value: Value },
    /// Writes `value` at `address + offset`, if there is no condition or it is set.
    Store { address: Value, offset: u16, value: Value, condition: Option<Value> },
    /// Gives the bytes `offset` into `outputs[output]`. They depend on nothing.
    Recorded { output: u8, offset: u8 },
    /// Copies `count` elements one by one, at falling addresses if `down` is set.
    Copy { to: Value, from: Value, count: Value, down: Value },
    /// Writes `value` `count` times, at falling addresses if `down` is set.
    Fill { to: Value, value: Value, count: Value, down: Value },
    /// Changes nothing, but tells which values the instruction compares.
    Compare(Relation, [Value; 2]),
    /// Goes to `target` if the condition is set.
    Branch { condition: Value, target: u64 },
    /// Goes to a computed or constant address.
    Jump(Transfer, Value),
}

/// How two values are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Relation {
    /// By `cmp`, or by `test` of a register with itself, which compares it with zero.
    Order,
    /// By `sub` or `xor`, which may as well be arithmetic.
    Difference,
    /// By `test`: whether they have a bit in common.
    CommonBits,
    /// As floating-point numbers.
    Float,
    /// For equality, as eight bytes of two vectors.
    Lanes,
}

/// The kind of a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Transfer {
    Jump,
    Call,
    Return,
}

impl Action {
    /// Calls `visit` with each value that it uses.
    pub fn for_each_operand(&mut self, mut visit: impl FnMut(&mut Value)) {
        match self {
            Self::Constant(_) | Self::Get(_) | Self::Keep(_) | Self::Recorded { .. } => {}
            Self::Put(_, value)
            | Self::Address { computed: value, .. }
            | Self::Load { address: value, .. }
            | Self::Branch { condition: value, .. }
            | Self::Jump(_, value) => visit(value),
            Self::Compute(_, operands) => operands.iter_mut().for_each(visit),
            Self::Compare(_, operands) => operands.iter_mut().for_each(visit),
            Self::Peek { address, value } => [address, value].into_iter().for_each(visit),
            Self::Store { address, value, condition, .. } => {
                [address, value].into_iter().chain(condition).for_each(visit);
            }
            Self::Copy { to, from: source, count, down }
            | Self::Fill { to, value: source, count, down } => {
                [to, source, count, down].into_iter().for_each(visit);
            }
        }
    }

    /// Whether it does nothing but give a value.
    pub fn is_pure(&self) -> bool {
        use Action::*;
        let reads = matches!(self, Get(_) | Keep(_) | Load { .. } | Peek { .. } | Recorded { .. });
        reads || matches!(self, Constant(_) | Compute(..))
    }
}

/// A memory operand: its effective address (8 bytes, without the `fs` or `gs` base), then the
/// `loaded` bytes that were there.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The operand, in terms of the registers before the instruction. Its index is never a vector.
    pub operand: UsedMemory,
    /// How many bytes of its value are recorded: 1, 2, 4, 8, 16 or 32. It is 0 if the operand is
    /// only written, may not be readable, or has another size.
    pub loaded: u8,
}

impl Access {
    /// Its bytes in a record.
    pub fn size(self) -> usize {
        8 + usize::from(self.loaded)
    }
}

/// A result that the intermediate form cannot work out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Output {
    /// A whole 64-bit register: 8 bytes.
    General(Register),
    /// A whole ymm register by number: 32 bytes.
    Vector(u8),
    /// `rflags`: 8 bytes.
    Flags,
}

impl Output {
    /// Its bytes in a record.
    pub fn size(self) -> usize {
        if matches!(self, Self::Vector(_)) { 32 } else { 8 }
    }
}
