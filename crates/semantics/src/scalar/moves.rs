//! Moves, exchanges and the stack.

use iced_x86::Register::{
    self, AH, AL, AX, EAX, EBP, EBX, ECX, EDI, EDX, ESI, ESP, RAX, RBP, RDX, RSP,
};
use iced_x86::{MemorySize, Mnemonic::*, OpAccess};

use super::condition;
use crate::builder::Builder;
use crate::term::Term;
use crate::{Flag, Operator, Output};

/// In the order in which `pushad` pushes them.
const GENERAL_32: [Register; 8] = [EAX, ECX, EDX, EBX, ESP, EBP, ESI, EDI];

pub(super) fn lift(b: &Builder) -> Option<()> {
    let bits = b.size_of(0).wrapping_mul(8);
    let (word_bits, word) = (b.word_bits(), u64::from(b.word_bits() / 8));
    let moves_word = u64::from(b.instruction.stack_pointer_increment().unsigned_abs()) == word;
    match b.mnemonic() {
        Nop | Reservednop | Endbr64 | Endbr32 | Pause | Lfence | Mfence | Sfence | Wait => {}
        Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw | Prefetch => {}
        Clflush | Clflushopt | Clwb => {}
        Mov | Movnti => b.write(0, b.read_as(1, bits)),
        Movzx => b.write(0, b.read(1).unsigned(bits)),
        Movsx | Movsxd => b.write(0, b.read(1).signed(bits)),
        Movbe => b.write(0, b.read(1).unary(Operator::SwapBytes)),
        Bswap if bits > 16 => b.write(0, b.read(0).unary(Operator::SwapBytes)),
        Lea => b.write(0, b.effective_address(&b.explicit_operand(OpAccess::None)).unsigned(bits)),
        Xchg => {
            let (first, second) = (b.read(0), b.read(1));
            b.write(0, second);
            b.write(1, first);
        }
        Cbw => b.set_register(RAX, b.register(AL).signed(16)),
        Cwde => b.set_register(RAX, b.register(AX).signed(32)),
        Cdqe => b.set_register(RAX, b.register(EAX).signed(64)),
        Cwd => b.set_register(RDX, b.register(AX).shift_signed(15)),
        Cdq => b.set_register(RDX, b.register(EAX).shift_signed(31)),
        Cqo => b.set_register(RDX, b.register(RAX).shift_signed(63)),
        Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns
        | Cmovp | Cmovnp | Cmovl | Cmovge | Cmovle | Cmovg => {
            b.write(0, condition(b)?.select(b.read(1), b.read(0)));
        }
        Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp
        | Setl | Setge | Setle | Setg => b.write(0, condition(b)?.unsigned(8)),
        Push if moves_word => push(b.read_as(0, word_bits)),
        // The address of `pop [rsp]` is taken after the pop, which a record cannot say.
        Pop if moves_word && b.instruction.memory_base().full_register() != RSP => {
            b.write(0, pop(b, word));
        }
        Leave if b.instruction.code() != iced_x86::Code::Leavew => {
            let saved = b.access_at(RBP, 0, word_size(b), OpAccess::Read).load(0, word_bits);
            b.set_register(RSP, b.register(RBP) + word);
            b.set_register(RBP, saved);
        }
        Pushad => {
            let values = GENERAL_32.map(|register| b.register(register));
            let slots =
                (1..=8).map(|place| b.access_at(RSP, -4 * place, word_size(b), OpAccess::Write));
            slots.zip(values).for_each(|(slot, value)| slot.store(0, value));
            b.set_register(RSP, b.register(RSP) - 32);
        }
        Popad => {
            let slots = [7, 6, 5, 4, 3, 2, 1, 0]
                .map(|place| b.access_at(RSP, 4 * place, word_size(b), OpAccess::Read));
            let restored =
                GENERAL_32.into_iter().zip(slots).filter(|&(register, _)| register != ESP);
            restored.for_each(|(register, slot)| b.set_register(register, slot.load(0, 32)));
            b.set_register(RSP, b.register(RSP) + 32);
        }
        Pushfq | Pushfd => {
            let modelled = Flag::ALL.iter().fold(0, |set, flag| set | 1 << flag.bit());
            push(
                b.recorded(Output::Flags, 0, word_bits) & !modelled
                    | gather_flags(b, &Flag::ALL, word_bits),
            );
        }
        Popfq | Popfd => scatter_flags(pop(b, word), &Flag::ALL),
        // Both take the five flags of the lowest byte, whose bit 1 is always set.
        Lahf => b.set_register(AH, gather_flags(b, &Flag::ALL[..5], 8) | 2),
        Sahf => scatter_flags(b.register(AH), &Flag::ALL[..5]),
        Clc | Stc => b.set_flag(Flag::Carry, b.constant((b.mnemonic() == Stc).into(), 1)),
        Cld | Std => b.set_flag(Flag::Direction, b.constant((b.mnemonic() == Std).into(), 1)),
        Cmc => b.set_flag(Flag::Carry, !b.flag(Flag::Carry)),
        _ => return None,
    }
    Some(())
}

/// In 32-bit code, the new base of a segment is left to whoever runs the instruction.
pub(super) fn load_segment(b: &Builder) -> Option<()> {
    let is_load = b.word_bits() == 32 && b.register_of(0).is_segment_register();
    match b.mnemonic() {
        Mov if is_load => {}
        Pop if is_load => {
            b.set_register(RSP, b.register(RSP) + b.instruction.stack_pointer_increment() as u64)
        }
        _ => return None,
    }
    Some(())
}

fn word_size(b: &Builder) -> MemorySize {
    if b.word_bits() == 32 { MemorySize::UInt32 } else { MemorySize::UInt64 }
}

pub(super) fn push(value: Term<'_>) {
    let b = value.builder;
    let top = b.access_at(RSP, -i64::from(value.bits / 8), word_size(b), OpAccess::Write);
    top.store(0, value);
    b.set_register(RSP, top.address);
}

/// The stack's top, above which `released` bytes are given up.
pub(super) fn pop(b: &Builder, released: u64) -> Term<'_> {
    let top = b.access_at(RSP, 0, word_size(b), OpAccess::Read);
    b.set_register(RSP, top.address + released);
    top.load(0, b.word_bits())
}

fn gather_flags<'a>(b: &'a Builder, flags: &[Flag], bits: u8) -> Term<'a> {
    let placed = flags.iter().map(|&flag| b.flag(flag).unsigned(bits) << u64::from(flag.bit()));
    placed.fold(b.constant(0, bits), |word, flag| flag | word)
}

fn scatter_flags(word: Term<'_>, flags: &[Flag]) {
    flags.iter().for_each(|&flag| word.builder.set_flag(flag, word.bit(flag.bit())));
}
