//! The code for the detectors of the stack and of unset values. It leaves the flags alone.
//!
//! It marks a frame's guards in their shadow, looks there before an access through a pointer, tells the agent
//! of each new frame, and notes which way each branch goes.

use std::mem::offset_of;

use iced_x86::Register::{EAX, ECX, RAX, RBP, RCX, RSP};
use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Mnemonic, OpAccess, Register};
use inscio_agent::layout::{Detector, ExitKind, FRAME_SHADOW, Guard, SHARED, Shared};

use super::Cache;
use super::asm::{SPILL, at, cell, sum};
use super::checks::{ADDRESS, SELECTOR};
use super::functions::Function;
use super::work::{SPILLED, Work};
use crate::heap::{Extent, Touch};

const OLD_STACK: u64 = SHARED.start + offset_of!(Shared, checks.old_stack) as u64;
const PATH: u64 = SHARED.start + offset_of!(Shared, checks.path) as u64;
const PATH_LEFT: u64 = SHARED.start + offset_of!(Shared, checks.path_left) as u64;
const COMPARES_PATH: u64 = SHARED.start + offset_of!(Shared, checks.compares_path) as u64;

/// The most bytes of a shadow that are loaded at once.
const MAX_LOAD: usize = 8;

impl Cache {
    /// Writes what goes in front of `instruction`, but for the checks of its accesses.
    pub(super) fn watch_frames(
        &mut self,
        instruction: &Instruction,
        function: Option<&Function>,
        work: &Work<'_>,
    ) {
        if self.may_lower_stack(instruction) {
            self.asm.store(cell(OLD_STACK), RSP);
        }
        if instruction.is_jcc_short_or_near()
            && self.has(Detector::Unset)
            && function.is_some_and(|it| !it.scans)
        {
            self.note_branch(instruction);
        }
        let guard = function.map_or(Guard::Absent, |it| it.guard_at(instruction.ip()));
        let word = self.code.width.word_size() as i64;
        let (place, guard) = match instruction.mnemonic() {
            _ if !self.has(Detector::Stack) => return,
            Mnemonic::Call if function.is_some() => (at(RSP, -word), Guard::ReturnAddress),
            _ if guard == Guard::Canary => (
                at(instruction.memory_base(), (instruction.memory_displacement32() as i32).into()),
                guard,
            ),
            _ if i64::from(instruction.stack_pointer_increment()) == -word => {
                (at(RSP, -word), guard)
            }
            _ => return,
        };
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        self.find_shadow(place);
        self.asm.constant(RCX, u64::from_le_bytes([guard as u8; 8]));
        self.asm.store_rcx(word as usize, at(RAX, 0));
        self.asm.unspill();
    }

    /// Writes what goes behind `instruction`.
    pub(super) fn watch_new_frame(&mut self, instruction: &Instruction) {
        if self.may_lower_stack(instruction) {
            let function = self.functions.at(instruction.ip(), &self.code);
            let has_variables = matches!(instruction.mnemonic(), Mnemonic::Sub | Mnemonic::Add)
                && function.is_some_and(|it| !it.uses_red_zone);
            self.asm.exit(ExitKind::NewFrame, has_variables.into(), instruction.next_ip());
        }
        if self.has(Detector::Locals) && !self.routines().may_be_string_code(instruction.ip()) {
            self.mark_arrays(instruction);
        }
    }

    /// Whether it may move the stack pointer down, and by more than the word that it writes.
    fn may_lower_stack(&mut self, instruction: &Instruction) -> bool {
        let is_needed =
            [Detector::Stack, Detector::Unset, Detector::Locals].iter().any(|&it| self.has(it));
        let is_constant = instruction.try_immediate(1).is_ok();
        let raises = match instruction.mnemonic() {
            Mnemonic::Add => is_constant && instruction.immediate(1) as i32 >= 0,
            Mnemonic::Sub => is_constant && instruction.immediate(1) as i32 <= 0,
            Mnemonic::Enter => return is_needed,
            _ => false,
        };
        is_needed
            && instruction.op0_register().full_register() == RSP
            && !raises
            && self.factory.info(instruction).op0_access() != OpAccess::Read
    }

    /// Puts the address of the shadow of `place` in `rax`. Every register is still the program's.
    fn find_shadow(&mut self, place: MemoryOperand) {
        self.asm.emit(Instruction::with2(Code::Lea_r32_m, ECX, place));
        self.asm.constant(RAX, FRAME_SHADOW.start);
        self.asm.lea(RAX, MemoryOperand::with_base_index(RAX, RCX));
    }

    pub(super) fn check_frame_access(
        &mut self,
        instruction: &Instruction,
        Touch { operand, extent, writes }: Touch,
        function: Option<&Function>,
        detail: u32,
        work: &Work<'_>,
    ) {
        let is_variable = (operand.base().full_register(), operand.index())
            == (RBP, Register::None)
            && function.is_some_and(|it| it.has_frame_pointer);
        // Code with no unwind table may well be such a search too.
        let may_search = !writes && function.is_none_or(|it| it.scans);
        if extent != Extent::Whole || is_variable || may_search {
            return;
        }
        let (size, displacement) = (operand.memory_size().size(), operand.displacement() as i32);
        let place = sum(operand.base(), operand.index(), operand.scale(), displacement.into());
        // The bytes at both ends.
        let width = 1 << size.min(MAX_LOAD).ilog2();
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        self.find_shadow(place);
        self.asm.load_rcx(width, at(RAX, 0));
        if size > width {
            self.asm.load(RAX, at(RAX, (size - MAX_LOAD) as i64));
            self.asm.lea(RCX, MemoryOperand::with_base_index(RCX, RAX));
        }
        let is_clear = self.asm.skip_if_rcx_is_zero();
        self.asm.unspill();
        self.asm.lea(RAX, place);
        self.asm.store(cell(ADDRESS), RAX);
        self.asm.load(RAX, cell(SPILL[0]));
        self.asm.exit(ExitKind::FrameAccess, size as u32 | detail, instruction.ip());
        self.asm.land(is_clear);
        self.asm.unspill();
    }

    /// Puts its way in the path, and enters the agent if that is to be compared and had another.
    fn note_branch(&mut self, branch: &Instruction) {
        let asm = &mut self.asm;
        asm.spill();
        asm.load(RCX, cell(PATH_LEFT));
        let is_full = asm.skip_if_rcx_is_zero();
        asm.lea(RCX, at(RCX, -1));
        asm.store(cell(PATH_LEFT), RCX);
        asm.lea(RAX, cell(PATH));
        asm.lea(RAX, MemoryOperand::with_base_index(RAX, RCX));
        asm.load_rcx(1, at(RAX, 0));
        asm.store_rcx(1, cell(SELECTOR));
        asm.emit(Instruction::with1(set_if(branch.condition_code()), at(RAX, 0)));
        asm.emit(Instruction::with2(Code::Movzx_r32_rm8, EAX, at(RAX, 0)));
        // The complement and one more are the negative.
        asm.emit(Instruction::with1(Code::Not_rm64, RAX));
        asm.lea(RCX, sum(RCX, RAX, 1, 1));
        let is_same = asm.skip_if_rcx_is_zero();
        asm.load(RCX, cell(COMPARES_PATH));
        let is_first_run = asm.skip_if_rcx_is_zero();
        asm.unspill();
        asm.exit(ExitKind::PathDiffers, 0, branch.ip());
        [is_full, is_same, is_first_run].into_iter().for_each(|skip| asm.land(skip));
        asm.unspill();
    }
}

fn set_if(condition: ConditionCode) -> Code {
    use Code::*;
    // In the processor's order, in which iced numbers the conditions from 1.
    const CODES: [Code; 16] = [
        Seto_rm8, Setno_rm8, Setb_rm8, Setae_rm8, Sete_rm8, Setne_rm8, Setbe_rm8, Seta_rm8,
        Sets_rm8, Setns_rm8, Setp_rm8, Setnp_rm8, Setl_rm8, Setge_rm8, Setle_rm8, Setg_rm8,
    ];
    CODES[condition as usize - 1]
}
