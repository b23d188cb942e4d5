//! Translating 32-bit instructions into 64-bit ones that do the same.
//!
//! Most only need a prefix that keeps their addresses to 32 bits. The upper halves of the registers are
//! always zero, and those from `r8` on are free for our own use. What 64-bit code lacks is spelled out:
//! pushing and popping four bytes, and the segment registers.

use iced_x86::Register::{EAX, EBP, ESP, R8, R8D, R8W, R9, R9D, RBP, RSP};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand, Mnemonic, OpKind, Register};
use inscio_address::Width;
use inscio_agent::layout::ExitKind;

use super::asm::{Assembler, SELECTORS, at, cell, sum};
use super::code::Decoded;
use super::work::based_segment;

/// The prefix for 32-bit addresses in 64-bit code, and for 16-bit ones in 32-bit code.
pub const SHORT_ADDRESS: u8 = 0x67;

const WORD: i64 = 4;
/// How many registers `pushad` pushes.
const REGISTERS: u32 = 8;

/// As `branch::exit_of`, where 32-bit code differs.
pub fn exit_of(instruction: &Instruction) -> Option<(ExitKind, u32, bool)> {
    use Code::*;
    let has_short_address = instruction.memory_base().is_gpr16()
        || instruction.memory_displ_size() == 2
        || instruction.op_kinds().any(|kind| {
            matches!(kind, OpKind::MemorySegSI | OpKind::MemorySegDI | OpKind::MemoryESDI)
        })
        || matches!(
            instruction.code(),
            Jcxz_rel8_32 | Loop_rel8_32_CX | Loope_rel8_32_CX | Loopne_rel8_32_CX
        );
    let first = instruction.op0_register();
    Some(match instruction.mnemonic() {
        _ if has_short_address => (ExitKind::Untranslatable, 0, false),
        Mnemonic::Int if instruction.immediate8() == 0x80 => (ExitKind::Syscall, 0, true),
        Mnemonic::Iretd => (ExitKind::InterruptReturn, 0, false),
        Mnemonic::Mov | Mnemonic::Pop if first.is_segment_register() => {
            (ExitKind::LoadSegment, first.number() as u32, true)
        }
        Mnemonic::Syscall | Mnemonic::Lfs | Mnemonic::Lgs | Mnemonic::Lss => {
            (ExitKind::Untranslatable, 0, false)
        }
        _ => return None,
    })
}

fn selector(segment: Register) -> MemoryOperand {
    cell(SELECTORS + (segment.number() * size_of::<u16>()) as u64)
}

impl Assembler {
    /// The memory operand of `instruction`, which is not relative to `rip`, as our code must name it.
    ///
    /// The sum of a segment's base and an offset wraps around in 32-bit code, which is how a thread's
    /// variables come to lie below the base. Here the offset is given a sign instead.
    pub fn operand_of(&mut self, instruction: &Instruction) -> MemoryOperand {
        let (base, index) = (instruction.memory_base(), instruction.memory_index());
        let displacement = instruction.memory_displacement64() as i64;
        let offset = MemoryOperand {
            displ_size: instruction.memory_displ_size(),
            ..sum(base, index, instruction.memory_index_scale(), displacement)
        };
        let segment_prefix = based_segment(instruction.memory_segment());
        let offset = match (base, index) {
            _ if self.width == Width::Bits64 || segment_prefix == Register::None => offset,
            (Register::None, Register::None) => {
                MemoryOperand::with_displ(displacement as i32 as u64, 8)
            }
            _ => {
                self.emit(Instruction::with2(Code::Lea_r32_m, R9D, offset));
                self.emit(Instruction::with2(Code::Movsxd_r64_rm32, R9, R9D));
                at(R9, 0)
            }
        };
        MemoryOperand { segment_prefix, ..offset }
    }

    /// Puts the selector that `instruction` loads in `r8`, for the agent.
    pub fn take_selector(&mut self, instruction: &Instruction) {
        let is_pop = instruction.mnemonic() == Mnemonic::Pop;
        if !is_pop && instruction.op1_kind() == OpKind::Register {
            return self.emit(Instruction::with2(
                Code::Mov_r32_rm32,
                R8D,
                instruction.op1_register().full_register32(),
            ));
        }
        let source = if is_pop { at(RSP, 0) } else { self.operand_of(instruction) };
        self.emit(Instruction::with2(Code::Movzx_r32_rm16, R8D, source));
        self.raise_stack(instruction.stack_pointer_increment().into());
    }

    /// Writes what does the same as an instruction that is no branch. It fails for the few that 64-bit
    /// code has nothing like. No register of the program's changes before the last access that can fault.
    pub fn translate_32_bit(&mut self, decoded: &Decoded) -> Result<(), IcedError> {
        let instruction = &decoded.instruction;
        let (first, second) = (instruction.op0_register(), instruction.op1_register());
        match instruction.code() {
            Code::Pushd_imm8 | Code::Pushd_imm32 => self.push_constant(instruction.immediate(0)),
            Code::Push_r32 | Code::Push_rm32 if first != Register::None => self.push(first),
            Code::Push_rm32 => {
                let source = self.operand_of(instruction);
                self.load_word(R8, source);
                self.push(R8D);
            }
            Code::Pop_r32 | Code::Pop_rm32 if first != Register::None => self.pop(first),
            Code::Pop_rm32 => {
                // The address is that after the pop.
                let mut store = *instruction;
                let moved = if store.memory_base() == ESP { WORD as u32 } else { 0 };
                store.set_memory_displacement32(store.memory_displacement32().wrapping_add(moved));
                store.set_memory_displ_size(4);
                self.load_word(R8, at(RSP, 0));
                let target = self.operand_of(&store);
                self.emit(Instruction::with2(Code::Mov_rm32_r32, target, R8D));
                self.drop_word();
            }
            Code::Pushad | Code::Popad => self.move_all(instruction.code() == Code::Pushad),
            Code::Pushfd => {
                self.emit(Ok(Instruction::with(Code::Pushfq)));
                self.emit(Instruction::with1(Code::Pop_r64, R8));
                self.push(R8D);
            }
            Code::Popfd => {
                self.load_word(R8, at(RSP, 0));
                self.emit(Instruction::with1(Code::Push_r64, R8));
                self.emit(Ok(Instruction::with(Code::Popfq)));
                self.drop_word();
            }
            Code::Leaved => {
                self.load_word(R8, at(RBP, 0));
                self.emit(Instruction::with2(Code::Lea_r32_m, ESP, at(RBP, WORD)));
                self.emit(Instruction::with2(Code::Mov_r32_rm32, EBP, R8D));
            }
            Code::Enterd_imm16_imm8 if instruction.immediate8_2nd() == 0 => {
                self.push(EBP);
                self.emit(Instruction::with2(Code::Mov_r32_rm32, EBP, ESP));
                self.raise_stack(-i64::from(instruction.immediate16()));
            }
            _ if first.is_segment_register() => {
                self.emit(Instruction::with2(Code::Movzx_r32_rm16, R8D, selector(first)));
                match i64::from(instruction.stack_pointer_increment()) == -WORD {
                    true => self.push(R8D),
                    false => self.emit(Instruction::with1(Code::Push_r16, R8W)),
                }
            }
            _ if second.is_segment_register() => {
                self.emit(Instruction::with2(Code::Movzx_r32_rm16, R8D, selector(second)));
                let store = match first.size() {
                    0 => Instruction::with2(Code::Mov_rm16_r16, self.operand_of(instruction), R8W),
                    2 => Instruction::with2(Code::Mov_rm16_r16, first, R8W),
                    _ => Instruction::with2(Code::Mov_rm32_r32, first, R8D),
                };
                self.emit(store);
            }
            // These fault before they could come to the end of the 32-bit addresses.
            _ if instruction.is_string_instruction() => self.bytes(decoded.bytes()),
            _ => return self.encode_again(*instruction),
        }
        Ok(())
    }

    fn encode_again(&mut self, mut instruction: Instruction) -> Result<(), IcedError> {
        instruction.set_code(match instruction.code() {
            Code::Inc_r16 => Code::Inc_rm16,
            Code::Inc_r32 => Code::Inc_rm32,
            Code::Dec_r16 => Code::Dec_rm16,
            Code::Dec_r32 => Code::Dec_rm32,
            code => code,
        });
        // Threads take turns, so nothing can come between a load and its store.
        instruction.set_has_lock_prefix(false);
        let has_offset = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Xlatb)
            && !instruction.is_vsib();
        if has_offset {
            let MemoryOperand { base, index, scale, displacement, displ_size, .. } =
                self.operand_of(&instruction);
            instruction.set_memory_base(base);
            instruction.set_memory_index(index);
            instruction.set_memory_index_scale(scale);
            instruction.set_memory_displacement64(displacement as u64);
            instruction.set_memory_displ_size(displ_size);
        }
        self.try_emit(&instruction)
    }

    fn push(&mut self, register: Register) {
        self.emit(Instruction::with2(Code::Mov_rm32_r32, at(RSP, -WORD), register));
        self.raise_stack(-WORD);
    }

    fn pop(&mut self, register: Register) {
        self.load_word(register, at(RSP, 0));
        if register != ESP {
            self.drop_word();
        }
    }

    /// `pushad`, or else `popad`.
    fn move_all(&mut self, pushes: bool) {
        let size = i64::from(REGISTERS) * WORD;
        let top = if pushes { 0 } else { size };
        if !pushes {
            // If this does not fault, only the first of the loads below can.
            self.load_word(R8, at(RSP, 0));
        }
        for number in 0..REGISTERS {
            let (register, slot) = (EAX + number, at(RSP, top - WORD * i64::from(number + 1)));
            if pushes {
                self.emit(Instruction::with2(Code::Mov_rm32_r32, slot, register));
            } else if register != ESP {
                self.load_word(register, slot);
            }
        }
        self.raise_stack(if pushes { -size } else { size });
    }
}
