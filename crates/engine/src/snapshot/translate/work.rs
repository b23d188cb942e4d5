//! The state of a translation in the making, which each part of the translator adds to.

use iced_x86::{Instruction, OpKind, Register};

use super::code::Region;
use super::links::Unit;
use crate::snapshot::probes::Probes;

/// What is in the spill cells after `Assembler::spill`.
pub const SPILLED: [Option<Register>; 2] = [Some(Register::RAX), Some(Register::RCX)];

/// A translation in the making.
pub struct Work<'a> {
    pub region: Region,
    pub probes: &'a mut Probes,
    pub unit: Unit,
    /// The record of the block being translated, at the trace level.
    pub record: Option<BlockRecord>,
}

/// How far the translation of a traced block has got.
pub struct BlockRecord {
    pub size: u32,
    pub completed: u32,
    /// Where the next value goes, counted back from the record's end, where the cursor already is.
    pub offset: i64,
}

impl BlockRecord {
    pub fn next_slot(&mut self, size: usize) -> i64 {
        self.offset += size as i64;
        self.offset - size as i64
    }
}

/// Whether a trace needs a record for each round of this instruction, since each loads a value.
pub fn repeats_with_record(instruction: &Instruction) -> bool {
    let is_repeated = instruction.has_rep_prefix() || instruction.has_repne_prefix();
    let writes = matches!(instruction.op0_kind(), OpKind::MemoryESRDI | OpKind::MemoryESEDI);
    is_repeated && instruction.is_string_instruction() && !writes
}

/// The segment, if it is one of the two that have a base.
pub fn based_segment(segment: Register) -> Register {
    if matches!(segment, Register::FS | Register::GS) { segment } else { Register::None }
}
