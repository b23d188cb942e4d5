//! The code for the detector of a frame's arrays. It leaves the flags alone.
//!
//! It tells the agent where a new frame's arrays lie, and enters the agent if an access lies in another
//! than its anchor: the base that an index is added to, or where a walking pointer has last been.

use std::mem::offset_of;

use iced_x86::Register::{EAX, ECX, RAX, RBP, RCX, RSP};
use iced_x86::{Code, Instruction, MemoryOperand, Register};
use inscio_agent::layout::{
    ARRAY_ALIGNMENT, ARRAY_SHADOW, BY_STEPS, ExitKind, FROM_FRAME_POINTER, LANE_SHIFT, SHARED,
    Shared, place_index,
};

use super::Cache;
use super::asm::{SPILL, at, cell, sum};
use super::checks::{ADDRESS, SELECTOR};
use super::functions::Function;
use super::work::{SPILLED, Work};
use crate::heap::Touch;

const ARRAY: u64 = SHARED.start + offset_of!(Shared, checks.array) as u64;
const BOUNDS: u64 = SHARED.start + offset_of!(Shared, checks.bounds) as u64;
const WALKS: u64 = SHARED.start + offset_of!(Shared, checks.walks) as u64;

/// A wider access is a vector's, which takes several elements at once.
const MAX_ELEMENT: usize = 8;

impl Cache {
    /// Writes what goes behind `instruction`, if that completes a frame with arrays.
    pub(super) fn mark_arrays(&mut self, instruction: &Instruction) {
        let function = self.functions.at(instruction.ip(), &self.code);
        let arrays = function.as_ref().and_then(|it| it.arrays.as_ref());
        let Some(arrays) = arrays.filter(|it| it.made_at == instruction.ip()) else { return };
        for (place, &bound) in (BOUNDS..).step_by(size_of::<i16>()).zip(&arrays.bounds) {
            self.asm.emit(Instruction::with2(Code::Mov_rm16_imm16, cell(place), i32::from(bound)));
        }
        let base = if arrays.base == RBP { FROM_FRAME_POINTER } else { 0 };
        self.asm.exit(
            ExitKind::NewArrays,
            arrays.bounds.len() as u32 | base,
            instruction.next_ip(),
        );
    }

    pub(super) fn check_local_access(
        &mut self,
        instruction: &Instruction,
        Touch { operand, .. }: Touch,
        function: &Function,
        detail: u32,
        work: &Work<'_>,
    ) {
        let (base, index, scale) = (operand.base(), operand.index(), operand.scale());
        let (size, displacement) =
            (operand.memory_size().size(), i64::from(operand.displacement() as i32));
        if size > MAX_ELEMENT || function.scans || base == Register::None {
            return;
        }
        let (place, detail) = (sum(base, index, scale, displacement), detail | size as u32);
        if let Some(step) = function.step_at(instruction.ip()) {
            let detail = detail | BY_STEPS | u32::from(step as u16) << LANE_SHIFT;
            return self.check_step(instruction, place, detail, work);
        } else if index == Register::None {
            return;
        }
        let whole = base.full_register();
        let is_frame = whole == RSP || function.arrays.as_ref().is_some_and(|it| it.base == whole);
        // A small displacement belongs to the index, as in `array[i + 1]`, and a large one leads to a member.
        let member = if is_frame || displacement >= ARRAY_ALIGNMENT { displacement } else { 0 };
        let detail = detail | scale.max(size as u32) << LANE_SHIFT;
        for anchor in [base].into_iter().chain((scale == 1 && !is_frame).then_some(index)) {
            self.check_index(instruction, at(anchor, member), place, detail, work);
        }
    }

    fn check_index(
        &mut self,
        instruction: &Instruction,
        anchor: MemoryOperand,
        place: MemoryOperand,
        detail: u32,
        work: &Work<'_>,
    ) {
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        let asm = &mut self.asm;
        asm.emit(Instruction::with2(Code::Lea_r32_m, ECX, anchor));
        asm.constant(RAX, ARRAY_SHADOW.start);
        asm.load_rcx(1, MemoryOperand::with_base_index(RAX, RCX));
        let is_no_array = asm.skip_if_rcx_is_zero();
        asm.unspill();
        asm.lea(RAX, place);
        asm.store(cell(ADDRESS), RAX);
        asm.load(RAX, cell(SPILL[0]));
        asm.lea(RCX, anchor);
        self.compare_arrays();
        self.asm.land(is_no_array);
        self.enter_unless_same(instruction, detail);
        self.asm.unspill();
    }

    fn check_step(
        &mut self,
        instruction: &Instruction,
        place: MemoryOperand,
        detail: u32,
        work: &Work<'_>,
    ) {
        let last = cell(WALKS + (size_of::<u64>() * place_index(instruction.ip())) as u64);
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        self.asm.lea(RAX, place);
        self.asm.store(cell(ADDRESS), RAX);
        self.asm.load(RCX, last);
        self.compare_arrays();
        self.enter_unless_same(instruction, detail);
        // While the pointer walks on beyond its array, the agent puts the anchor here.
        self.asm.load(RAX, cell(ADDRESS));
        self.asm.store(last, RAX);
        self.asm.unspill();
    }

    /// Takes an anchor in `rcx`, and leaves zero there if it has the number that `Checks::address` has.
    fn compare_arrays(&mut self) {
        let (asm, number) = (&mut self.asm, MemoryOperand::with_base_index(RAX, RCX));
        asm.store(cell(SELECTOR), RCX);
        asm.constant(RAX, ARRAY_SHADOW.start);
        asm.load_rcx(4, cell(SELECTOR));
        asm.load_rcx(1, number);
        asm.store(cell(ARRAY), RCX);
        asm.load_rcx(4, cell(ADDRESS));
        asm.emit(Instruction::with2(Code::Movzx_r32_rm8, EAX, number));
        asm.load(RCX, cell(ARRAY));
        // The complement and one more are the negative.
        asm.emit(Instruction::with1(Code::Not_rm64, RAX));
        asm.lea(RCX, sum(RCX, RAX, 1, 1));
    }

    fn enter_unless_same(&mut self, instruction: &Instruction, detail: u32) {
        let is_same = self.asm.skip_if_rcx_is_zero();
        self.asm.unspill();
        self.asm.exit(ExitKind::LocalAccess, detail, instruction.ip());
        self.asm.land(is_same);
    }
}
