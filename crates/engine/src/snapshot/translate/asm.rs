//! Writing instructions into the cache.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::{Code, ConditionCode, Encoder, IcedError, Instruction, MemoryOperand, Register};
use inscio_address::Width;
use inscio_agent::layout::{Cpu, ExitKind, SHARED, Shared};

use crate::snapshot::zone::Zone;

const CPU: u64 = SHARED.start + offset_of!(Shared, cpu) as u64;
pub const SPILL: [u64; 2] =
    [CPU + offset_of!(Cpu, spill) as u64, CPU + offset_of!(Cpu, spill) as u64 + 8];
pub const TARGET: u64 = CPU + offset_of!(Cpu, target) as u64;
pub const FUEL: u64 = CPU + offset_of!(Cpu, fuel) as u64;
pub const CURSOR: u64 = CPU + offset_of!(Cpu, cursor) as u64;
pub const SELECTORS: u64 = CPU + offset_of!(Cpu, context.selectors) as u64;
const SAVED_RAX: u64 = CPU + offset_of!(Cpu, context.general) as u64;
const EXIT_ROUTINE: u64 = SHARED.start + offset_of!(Shared, exit_routine) as u64;

/// Opcodes.
const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const SHORT_JUMP: u8 = 0xeb;

/// The bytes of a jump with a 32-bit distance.
pub const JUMP_LENGTH: usize = 5;

/// More than one translation can take of an area.
const MARGIN: u64 = 1 << 20;

/// Code is kept apart by how often it runs, so that the usual path is dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Hot,
    /// Short detours: probes of taken branches, and the second half of indirect calls.
    Side,
    /// Ways into the agent.
    Cold,
    /// Constants, which would dilute the code.
    Data,
    /// Dispatchers, which outlive a flush.
    Permanent,
}

/// The 32-bit distance in a jump, which can be aimed again.
#[derive(Clone, Copy, Debug)]
pub struct Jump(u64);

/// The 8-bit distance in a jump over the code that follows.
pub struct Skip(u64);

pub struct Assembler {
    pub zone: Zone,
    /// That of the program's code. What is written is always 64-bit code.
    pub width: Width,
    encoder: Encoder,
    areas: [Range<u64>; 5],
    cursors: [u64; 5],
    area: Area,
}

/// A cell of the shared memory, as an operand.
pub fn cell(address: u64) -> MemoryOperand {
    MemoryOperand::with_base_displ(Register::RIP, address as i64)
}

pub fn at(base: Register, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, displacement)
}

/// `base + index * scale + displacement`, as an operand.
pub fn sum(base: Register, index: Register, scale: u32, displacement: i64) -> MemoryOperand {
    MemoryOperand::with_base_index_scale_displ_size(base, index, scale, displacement, 1)
}

impl Assembler {
    pub fn new(zone: Zone, cache: Range<u64>, width: Width) -> Self {
        let eighth = (cache.end - cache.start) / 8;
        // Where each area starts, in the order of `Area`.
        let edges = [0, 4 * eighth, 5 * eighth, 7 * eighth, 8 * eighth - MARGIN, 8 * eighth]
            .map(|edge| cache.start + edge);
        let areas = std::array::from_fn(|index| edges[index]..edges[index + 1]);
        let cursors = std::array::from_fn(|index| edges[index]);
        Self { zone, width, encoder: Encoder::new(64), areas, cursors, area: Area::Hot }
    }

    pub fn is_nearly_full(&self) -> bool {
        (0..Area::Permanent as usize).any(|area| self.areas[area].end - self.cursors[area] < MARGIN)
    }

    pub fn rewind(&mut self) {
        (0..Area::Permanent as usize).for_each(|area| self.cursors[area] = self.areas[area].start);
    }

    /// Writes to `area` from now on, and returns the one that was written to.
    pub fn switch(&mut self, area: Area) -> Area {
        std::mem::replace(&mut self.area, area)
    }

    pub fn end_of(&self, area: Area) -> u64 {
        self.cursors[area as usize]
    }

    pub fn here(&self) -> u64 {
        self.end_of(self.area)
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.zone.write(self.here(), bytes);
        self.cursors[self.area as usize] += bytes.len() as u64;
    }

    /// Writes an instruction made from one of the program's, which may have no encoding.
    pub fn try_emit(&mut self, instruction: &Instruction) -> Result<(), IcedError> {
        let result = self.encoder.encode(instruction, self.here());
        let mut buffer = self.encoder.take_buffer();
        if result.is_ok() {
            self.bytes(&buffer);
        }
        buffer.clear();
        self.encoder.set_buffer(buffer);
        result.map(drop)
    }

    /// Writes an instruction of our own.
    pub fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let written = instruction.and_then(|made| self.try_emit(&made));
        written.expect("our own instructions have encodings");
    }

    pub fn load(&mut self, register: Register, from: MemoryOperand) {
        self.emit(Instruction::with2(Code::Mov_r64_rm64, register, from));
    }

    pub fn store(&mut self, to: MemoryOperand, register: Register) {
        self.emit(Instruction::with2(Code::Mov_rm64_r64, to, register));
    }

    pub fn lea(&mut self, register: Register, of: MemoryOperand) {
        self.emit(Instruction::with2(Code::Lea_r64_m, register, of));
    }

    pub fn constant(&mut self, register: Register, value: u64) {
        self.emit(Instruction::with2(Code::Mov_r64_imm64, register, value));
    }

    /// Loads 1, 2, 4 or 8 bytes into `rcx`, zero-extended.
    pub fn load_rcx(&mut self, size: usize, from: MemoryOperand) {
        self.emit(match size {
            1 => Instruction::with2(Code::Movzx_r32_rm8, Register::ECX, from),
            2 => Instruction::with2(Code::Movzx_r32_rm16, Register::ECX, from),
            4 => Instruction::with2(Code::Mov_r32_rm32, Register::ECX, from),
            _ => Instruction::with2(Code::Mov_r64_rm64, Register::RCX, from),
        });
    }

    /// Stores the lowest 1, 2, 4 or 8 bytes of `rcx`.
    pub fn store_rcx(&mut self, size: usize, to: MemoryOperand) {
        self.emit(match size {
            1 => Instruction::with2(Code::Mov_rm8_r8, to, Register::CL),
            2 => Instruction::with2(Code::Mov_rm16_r16, to, Register::CX),
            4 => Instruction::with2(Code::Mov_rm32_r32, to, Register::ECX),
            _ => Instruction::with2(Code::Mov_rm64_r64, to, Register::RCX),
        });
    }

    /// Moves the stack pointer up by so many bytes.
    pub fn raise_stack(&mut self, bytes: i64) {
        let code = if self.width == Width::Bits32 { Code::Lea_r32_m } else { Code::Lea_r64_m };
        self.emit(Instruction::with2(code, self.as_word(Register::RSP), at(Register::RSP, bytes)));
    }

    /// Takes one of the program's words off the stack.
    pub fn drop_word(&mut self) {
        self.raise_stack(self.width.word_size() as i64);
    }

    /// Takes off what a `call` of ours has pushed.
    pub fn drop_own_return(&mut self) {
        self.raise_stack(size_of::<u64>() as i64);
    }

    /// Pushes one of the program's words.
    pub fn push_constant(&mut self, value: u64) {
        if self.width == Width::Bits32 {
            self.emit(Instruction::with2(
                Code::Mov_rm32_imm32,
                at(Register::RSP, -4),
                value as u32,
            ));
            return self.raise_stack(-4);
        }
        let value = self.literal(value);
        self.emit(Instruction::with1(Code::Push_rm64, value));
    }

    /// As much of a general register as the program has.
    fn as_word(&self, register: Register) -> Register {
        if self.width == Width::Bits32 { register.full_register32() } else { register }
    }

    /// Loads one of the program's words, zero-extended.
    pub fn load_word(&mut self, register: Register, from: MemoryOperand) {
        let code =
            if self.width == Width::Bits32 { Code::Mov_r32_rm32 } else { Code::Mov_r64_rm64 };
        self.emit(Instruction::with2(code, self.as_word(register), from));
    }

    /// Compares such a word with `value`, for which it may use `rcx`.
    pub fn compare_word(&mut self, word: MemoryOperand, value: u64) {
        if self.width == Width::Bits32 {
            return self.emit(Instruction::with2(Code::Cmp_rm32_imm32, word, value as u32));
        }
        self.constant(Register::RCX, value);
        self.emit(Instruction::with2(Code::Cmp_r64_rm64, Register::RCX, word));
    }

    /// Puts `value` where it is out of the way, and gives it as an operand.
    pub fn literal(&mut self, value: u64) -> MemoryOperand {
        let area = self.switch(Area::Data);
        let place = self.here();
        self.bytes(&value.to_le_bytes());
        self.switch(area);
        cell(place)
    }

    /// Borrows `rax` and `rcx`.
    pub fn spill(&mut self) {
        self.store(cell(SPILL[0]), Register::RAX);
        self.store(cell(SPILL[1]), Register::RCX);
    }

    pub fn unspill(&mut self) {
        self.load(Register::RAX, cell(SPILL[0]));
        self.load(Register::RCX, cell(SPILL[1]));
    }

    fn branch(&mut self, opcode: &[u8]) -> Jump {
        self.bytes(opcode);
        self.bytes(&[0; 4]);
        Jump(self.here() - 4)
    }

    pub fn jump(&mut self) -> Jump {
        self.branch(&[JUMP])
    }

    pub fn call(&mut self) -> Jump {
        self.branch(&[CALL])
    }

    pub fn jump_if(&mut self, condition: ConditionCode) -> Jump {
        self.branch(&[0x0f, 0x80 | condition_bits(condition)])
    }

    pub fn jump_to(&mut self, target: u64) {
        let jump = self.jump();
        self.aim(jump, target);
    }

    pub fn aim(&mut self, jump: Jump, target: u64) {
        self.zone.write(jump.0, &(target.wrapping_sub(jump.0 + 4) as u32).to_le_bytes());
    }

    /// Starts a short jump with `opcode`, which [`Assembler::land`] ends.
    pub fn skip(&mut self, opcode: &[u8]) -> Skip {
        self.bytes(opcode);
        self.bytes(&[0]);
        Skip(self.here() - 1)
    }

    pub fn skip_always(&mut self) -> Skip {
        self.skip(&[SHORT_JUMP])
    }

    /// `jrcxz`: the one conditional jump that needs no flags.
    pub fn skip_if_rcx_is_zero(&mut self) -> Skip {
        self.skip(&[0xe3])
    }

    pub fn skip_unless(&mut self, condition: ConditionCode) -> Skip {
        self.skip(&[0x70 | condition_bits(condition) ^ 1])
    }

    pub fn land(&mut self, skip: Skip) {
        let distance = i8::try_from(self.here() - skip.0 - 1).expect("a skip is short");
        self.zone.write(skip.0, &distance.to_le_bytes());
    }

    /// Overwrites the code at `start` with a jump to `target`.
    pub fn divert(&mut self, start: u64, target: u64) {
        self.zone.write(start, &[JUMP]);
        self.aim(Jump(start + 1), target);
    }

    /// Overwrites code with some that goes straight to its end.
    pub fn blank(&mut self, code: Range<u64>) {
        const NOP_6: [u8; 6] = [0x66, 0x0f, 0x1f, 0x44, 0x00, 0x00];
        match code.end - code.start {
            6 => self.zone.write(code.start, &NOP_6),
            length => self.zone.write(code.start, &[SHORT_JUMP, length as u8 - 2]),
        }
    }

    /// Enters the agent. If the thread simply goes on, it does so behind this.
    pub fn exit(&mut self, kind: ExitKind, detail: u32, rip: u64) {
        const LEA_AND_JUMP: u64 = 7 + 6;
        self.store(cell(SAVED_RAX), Register::RAX);
        self.lea(Register::RAX, cell(self.here() + LEA_AND_JUMP));
        self.emit(Instruction::with1(Code::Jmp_rm64, cell(EXIT_ROUTINE)));
        self.bytes(&(kind as u32).to_le_bytes());
        self.bytes(&detail.to_le_bytes());
        self.bytes(&rip.to_le_bytes());
    }
}

/// iced numbers the conditions in the processor's order, from 1.
fn condition_bits(condition: ConditionCode) -> u8 {
    condition as u8 - 1
}
