//! Tells buffers from plain variables in a stack frame.
//!
//! The code names only some offsets in its frame. One whose address is taken or indexed, and that
//! has room below the next one named, is taken for a buffer.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::provenance::Provenance;

/// Anything smaller is taken for a variable passed by reference.
const MIN_BUFFER_BYTES: i64 = 16;

/// The places in one frame that the code names, as offsets from the return address.
#[derive(Default)]
pub(super) struct StackFrame {
    /// Each with whether its address is taken or indexed.
    uses: Vec<(i64, bool)>,
    /// Where the frame pointer points.
    frame_pointer: i64,
    /// Where the saved registers end and the variables begin.
    top: i64,
    has_variables: bool,
}

impl StackFrame {
    /// Notes an instruction that leaves `height` bytes on the stack.
    pub fn note(
        &mut self,
        instruction: &Instruction,
        provenance: &Provenance,
        height: Option<i32>,
    ) {
        let stack_pointer = height.map(|height| -i64::from(height));
        let (target, source) = (instruction.op0_register(), instruction.op1_register());
        match (instruction.mnemonic(), target.full_register(), source.full_register()) {
            (Mnemonic::Push, ..) if !self.has_variables => self.top = stack_pointer.unwrap_or(0),
            (Mnemonic::Mov, Register::RBP, Register::RSP)
                if self.top == stack_pointer.unwrap_or(1) =>
            {
                self.frame_pointer = self.top;
            }
            (Mnemonic::Mov, _, Register::RSP) if target.is_gpr() => {
                self.uses.extend(stack_pointer.map(|offset| (offset, true)));
            }
            (Mnemonic::Sub | Mnemonic::Call, ..) if stack_pointer != Some(self.top) => {
                self.has_variables = true;
            }
            _ => {}
        }
        let base = instruction.memory_base().full_register();
        if provenance.is_frame_base(base) && target.full_register() != Register::RSP {
            let base = if base == Register::RSP { stack_pointer } else { Some(self.frame_pointer) };
            let displacement = i64::from(instruction.memory_displacement32() as i32);
            let is_exposed = instruction.mnemonic() == Mnemonic::Lea
                || instruction.memory_index() != Register::None;
            // Buffers are cleared with stores, and their bytes read, at fixed offsets too.
            let is_variable = instruction.op0_kind() != OpKind::Memory
                && matches!(instruction.memory_size().size(), 4 | 8);
            let base = base.filter(|_| is_exposed || is_variable);
            self.uses.extend(base.map(|base| (base + displacement, is_exposed)));
        }
    }

    /// Counts the exposed places that have room for a buffer below the next place in use.
    pub fn buffers(mut self) -> u32 {
        self.uses.retain(|&(offset, _)| offset < self.top);
        self.uses.push((self.top, false));
        self.uses.sort_unstable();
        let has_room =
            |pair: &&[(i64, bool)]| pair[0].1 && pair[1].0 - pair[0].0 >= MIN_BUFFER_BYTES;
        self.uses.windows(2).filter(has_room).count() as u32
    }
}
