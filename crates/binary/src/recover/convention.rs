//! Tells the start of a function from the middle of one, by the calling convention.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::shapes;
use crate::load::Image;

const MAX_INSTRUCTIONS_CHECKED: usize = 24;

/// Whether the code at `address` relies on something that no caller provides: the flags, a
/// register that carries no argument, or a stack that is already aligned for another call.
pub(super) fn is_broken_at(image: &Image, address: u64) -> bool {
    use Register::{R12, R13, R14, R15, RAX, RBP, RBX, RDI, RSI};
    let mut undefined = match image.bitness {
        32 => vec![RBX, RBP, RSI, RDI],
        _ => vec![RAX, RBX, RBP, R12, R13, R14, R15],
    };
    let mut factory = InstructionInfoFactory::new();
    let mut has_flags = false;
    let mut height = Some(0);
    let mut next = address;
    for _ in 0..MAX_INSTRUCTIONS_CHECKED {
        let instruction = image.decoder(next).decode();
        next = instruction.next_ip();
        height = shapes::stack_height(height, &instruction);
        if instruction.is_jmp_short_or_near() {
            next = instruction.near_branch_target();
            continue;
        } else if shapes::is_padding(&instruction) {
            continue;
        } else if instruction.mnemonic() == Mnemonic::Call {
            // A compiler may leave the stack unaligned for a leaf that it can see.
            let target = instruction.near_branch_target();
            let is_leaf = instruction.is_call_near()
                && !image.is_stub(target)
                && !shapes::has_prologue(image, target);
            if image.bitness == 32 || height != Some(0) || !is_leaf {
                return image.bitness == 64 && height == Some(0);
            }
            undefined.retain(|&register| register != RAX);
        } else if shapes::stops(&instruction) {
            return false;
        } else if (instruction.is_jcc_short_or_near() && !has_flags)
            || height.is_some_and(|height| height < 0)
        {
            return true;
        }
        has_flags |= instruction.rflags_modified() != 0;
        let used = factory.info(&instruction).used_registers();
        let is_read = |access| matches!(access, OpAccess::Read | OpAccess::ReadWrite);
        let mut read = used.iter().filter(|used| is_read(used.access()));
        if !ignores_value(&instruction) {
            if read.any(|used| undefined.contains(&used.register().full_register())) {
                return true;
            }
        } else if instruction.mnemonic() == Mnemonic::Push {
            continue;
        }
        undefined.retain(|&register| used.iter().all(|u| u.register().full_register() != register));
    }
    false
}

/// Whether it reads a register only to save it or overwrite it, or as a variadic function does.
fn ignores_value(instruction: &Instruction) -> bool {
    let is_on_stack = instruction.memory_base().full_register() == Register::RSP;
    match instruction.mnemonic() {
        Mnemonic::Push => instruction.op0_kind() == OpKind::Register,
        Mnemonic::Mov => instruction.op0_kind() == OpKind::Memory && is_on_stack,
        Mnemonic::Or => shapes::immediate(instruction, 1).is_some_and(|value| value as i32 == -1),
        Mnemonic::Sbb => instruction.op0_register() == instruction.op1_register(),
        Mnemonic::Test => instruction.op0_register() == Register::AL,
        _ => false,
    }
}
