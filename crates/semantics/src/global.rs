//! How code of each width refers to global variables.

use iced_x86::{CodeSize, Instruction, OpKind, Register};

/// The address of its memory operand, if that is the same whenever it runs.
pub fn global_operand(instruction: &Instruction) -> Option<u64> {
    let is_absolute = instruction.code_size() == CodeSize::Code32
        && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && (instruction.memory_base(), instruction.memory_index())
            == (Register::None, Register::None)
        && !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    (is_absolute || instruction.is_ip_rel_memory_operand())
        .then(|| instruction.memory_displacement64())
}

/// Whether a jump goes through a global pointer, as one in the PLT does. Movable 32-bit code has the
/// address of those pointers in `ebx`.
pub fn is_through_import(jump: &Instruction) -> bool {
    let is_from_table = jump.code_size() == CodeSize::Code32
        && (jump.memory_base(), jump.memory_index()) == (Register::EBX, Register::None);
    is_from_table || global_operand(jump).is_some()
}
