//! Reads and writes an instruction's registers, memory and immediates.

use iced_x86::{CodeSize, EncodingKind, MemorySize, OpAccess, OpKind, Register, UsedMemory};

use crate::builder::Builder;
use crate::term::Term;
use crate::{Access, Action, Cell, Place};

/// A memory operand whose address is known.
#[derive(Clone, Copy)]
pub(crate) struct MemoryOperand<'a> {
    access: u8,
    pub address: Term<'a>,
}

impl<'a> MemoryOperand<'a> {
    /// Whether the trace holds its contents, so that they can be loaded.
    pub fn is_loaded(self) -> bool {
        self.address.builder.loaded(self.access) > 0
    }

    pub fn load(self, offset: u8, bits: u8) -> Term<'a> {
        let action = Action::Load { access: self.access, address: self.address.value, offset };
        self.address.builder.emit(action, bits)
    }

    /// The bytes at `offset`, which the trace does not hold there but which are `value`.
    pub fn peek(self, offset: u16, value: Term<'a>) -> Term<'a> {
        peek(self.address + u64::from(offset), value)
    }

    pub fn store(self, offset: u16, term: Term<'a>) {
        self.store_if(None, offset, term);
    }

    pub fn store_if(self, condition: Option<Term<'a>>, offset: u16, term: Term<'a>) {
        let (address, condition) = (self.address.value, condition.map(|term| term.value));
        let store = Action::Store { address, offset, value: term.value, condition };
        term.builder.emit(store, term.bits);
    }
}

pub(crate) fn peek<'a>(address: Term<'a>, value: Term<'a>) -> Term<'a> {
    value.builder.emit(Action::Peek { address: address.value, value: value.value }, value.bits)
}

/// Where a general register lies.
pub(crate) fn place_of(register: Register) -> Place {
    let is_high = matches!(register, Register::AH | Register::CH | Register::DH | Register::BH);
    Place { cell: Cell::general(register.full_register().number() as u8), offset: is_high.into() }
}

/// Where the byte `offset` of a vector register lies.
pub(crate) fn vector_place(index: u8, offset: u8) -> Place {
    Place { cell: Cell::vector(index, offset / 8), offset: offset % 8 }
}

impl Builder {
    pub fn register(&self, register: Register) -> Term<'_> {
        self.get(place_of(register), register.size() as u8 * 8)
    }

    /// Writes `term` to the low end of `register`. Four bytes clear the four above them.
    pub fn set_register(&self, register: Register, term: Term<'_>) {
        self.put(place_of(register), if term.bits == 32 { term.unsigned(64) } else { term });
    }

    /// The address that `operand` names, without its segment's base and without a vector index.
    pub fn effective_address(&self, operand: &UsedMemory) -> Term<'_> {
        let part =
            |register: Register| register.is_gpr().then(|| self.register(register).unsigned(64));
        let index = part(operand.index()).map(|index| index << u64::from(operand.scale().ilog2()));
        let address = match part(operand.base()).into_iter().chain(index).reduce(|a, b| a + b) {
            Some(sum) => sum + operand.displacement(),
            None => self.constant(operand.displacement(), 64),
        };
        let is_short = operand.address_size() == CodeSize::Code32;
        if is_short { address.unsigned(32).unsigned(64) } else { address }
    }

    /// Adds the base of `segment` to an effective address.
    pub fn linear<'a>(&'a self, segment: Register, address: Term<'a>) -> Term<'a> {
        let base = match segment {
            Register::FS => Cell::FS_BASE,
            Register::GS => Cell::GS_BASE,
            _ => return address,
        };
        (address + self.get(base, 64)).unsigned(self.word_bits()).unsigned(64)
    }

    /// Has the trace record `operand`. Call it before any register that it uses is written.
    pub fn access(&self, operand: UsedMemory) -> MemoryOperand<'_> {
        use OpAccess::{Read, ReadCondWrite, ReadWrite};
        let size = operand.memory_size().size();
        let is_read = matches!(operand.access(), Read | ReadWrite | ReadCondWrite);
        let loaded = if is_read && size.is_power_of_two() && size <= 32 { size as u8 } else { 0 };
        let access = self.add_access(Access { operand, loaded });
        let computed = self.effective_address(&operand).value;
        let address = self.emit(Action::Address { access, computed }, 64);
        MemoryOperand { access, address: self.linear(operand.segment(), address) }
    }

    /// The memory `displacement` bytes from where `base` points.
    pub fn access_at(
        &self,
        base: Register,
        displacement: i64,
        size: MemorySize,
        how: OpAccess,
    ) -> MemoryOperand<'_> {
        let (segment, index, scale) = (Register::DS, Register::None, 1);
        let (offset, mode) = (displacement as u64, CodeSize::Code64);
        self.access(UsedMemory::new2(segment, base, index, scale, offset, size, how, mode, 0))
    }

    /// The memory operand that the instruction spells out.
    pub fn explicit_operand(&self, how: OpAccess) -> UsedMemory {
        let instruction = &self.instruction;
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let is_short = base.size() == 4
            || index.size() == 4
            || (base, index, instruction.memory_displ_size())
                == (Register::None, Register::None, 4);
        UsedMemory::new2(
            instruction.memory_segment(),
            if base.is_gpr() { base } else { Register::None },
            index,
            instruction.memory_index_scale(),
            instruction.memory_displacement64(),
            instruction.memory_size(),
            how,
            if is_short { CodeSize::Code32 } else { CodeSize::Code64 },
            0,
        )
    }

    /// That operand, recorded once. An instruction that reads and writes it must read first.
    pub fn memory(&self, how: OpAccess) -> MemoryOperand<'_> {
        let &(access, value) = self.explicit.get_or_init(|| {
            let memory = self.access(self.explicit_operand(how));
            (memory.access, memory.address.value)
        });
        MemoryOperand { access, address: Term { builder: self, value, bits: 64 } }
    }

    /// The register that `operand` is, or `Register::None`.
    pub fn register_of(&self, operand: u32) -> Register {
        let is_register = self.instruction.op_kind(operand) == OpKind::Register;
        if is_register { self.instruction.op_register(operand) } else { Register::None }
    }

    pub fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    /// Whether two operands are one register.
    pub fn are_same(&self, first: u32, second: u32) -> bool {
        self.register_of(first) != Register::None
            && self.register_of(first) == self.register_of(second)
    }

    /// The size in bytes of a register or memory operand.
    pub fn size_of(&self, operand: u32) -> u8 {
        let size = match self.register_of(operand) {
            Register::None => self.instruction.memory_size().size(),
            register => register.size(),
        };
        size as u8
    }

    /// An immediate, or the lowest `bits` of a register or of memory.
    pub fn read_as(&self, operand: u32, bits: u8) -> Term<'_> {
        match self.instruction.try_immediate(operand) {
            Ok(immediate) => self.constant(immediate, bits),
            Err(_) => self.lane(operand, 0, bits),
        }
    }

    /// A general register or a memory operand of at most eight bytes.
    pub fn read(&self, operand: u32) -> Term<'_> {
        self.read_as(operand, self.size_of(operand) * 8)
    }

    /// Writes a general register or a memory operand.
    pub fn write(&self, operand: u32, term: Term<'_>) {
        if self.is_memory(operand) {
            self.memory(OpAccess::Write).store(0, term);
        } else {
            self.set_register(self.register_of(operand), term);
        }
    }

    /// The lane `index` of an operand that is cut into lanes of `bits`.
    pub fn lane(&self, operand: u32, index: u8, bits: u8) -> Term<'_> {
        let offset = index * (bits / 8);
        match self.register_of(operand) {
            Register::None => self.memory(OpAccess::Read).load(offset, bits),
            register if register.is_gpr() => self.get(place_of(register), bits),
            register => self.get(vector_place(register.number() as u8, offset), bits),
        }
    }

    /// All lanes of an operand, the lowest first.
    pub fn lanes(&self, operand: u32, bits: u8) -> Vec<Term<'_>> {
        (0..self.lane_count(operand, bits)).map(|index| self.lane(operand, index, bits)).collect()
    }

    pub fn lane_count(&self, operand: u32, bits: u8) -> u8 {
        self.size_of(operand) / (bits / 8)
    }

    pub fn is_vex(&self) -> bool {
        self.instruction.encoding() == EncodingKind::VEX
    }

    /// Writes `lanes` to the low end of memory or of a vector register, and zeros to the rest of the
    /// register. Only VEX instructions touch its upper half.
    pub fn write_lanes(&self, operand: u32, lanes: &[Term<'_>]) {
        if self.is_memory(operand) {
            for (index, &lane) in (0..).zip(lanes) {
                self.memory(OpAccess::Write).store(index * u16::from(lane.bits / 8), lane);
            }
        } else {
            self.set_vector(self.register_of(operand).number() as u8, lanes);
        }
    }

    /// As [`Builder::write_lanes`], for the vector register `index`.
    pub fn set_vector(&self, index: u8, lanes: &[Term<'_>]) {
        let mut offset = 0;
        for &lane in lanes {
            self.put(vector_place(index, offset), lane);
            offset += lane.bits / 8;
        }
        let end = if self.is_vex() { 32 } else { 16 };
        while offset < end {
            let size = 1 << offset.trailing_zeros().min(3);
            self.put(vector_place(index, offset), self.constant(0, size * 8));
            offset += size;
        }
    }
}
