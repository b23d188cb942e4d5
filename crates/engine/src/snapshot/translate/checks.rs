//! The code that shows the detectors what they need to see. It leaves the flags alone.
//!
//! It enters the agent at each routine of the C library that is stood in for or checked, and at
//! each access in the heap's arena whose two ends the shadow does not mark as valid.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::{Code, FlowControl, IcedError, Instruction, MemoryOperand, Register};
use inscio_address::Width;
use inscio_agent::layout::{
    Arena, BY_BIT, BY_FIRST_LANES, BY_LANES, Detector, ExitKind, HEAP_SHADOW, IN_LIBRARY,
    LANE_SHIFT, READS, SHARED, Shared, WRITES,
};

use super::Cache;
use super::asm::{Assembler, SPILL, at, cell, sum};
use super::work::{SPILLED, Work};
use crate::heap::{Extent, Touch, touches};

pub(super) const SELECTOR: u64 = SHARED.start + offset_of!(Shared, checks.selector) as u64;
pub(super) const ADDRESS: u64 = SHARED.start + offset_of!(Shared, checks.address) as u64;
const GLOBAL_SIZES: u64 = SHARED.start + offset_of!(Shared, checks.global_sizes) as u64;
const LAST_RETURN: u64 = SHARED.start + offset_of!(Shared, checks.last_return) as u64;

/// An array this far into a variable is a member, and its structure may reach on.
const MAX_FIELD: i64 = 32;
/// A larger displacement is an address, in a program that lies at fixed ones.
const MAX_OFFSET: i64 = 1 << 20;

impl Cache {
    /// Writes what goes in front of `instruction`.
    pub(super) fn add_checks(&mut self, instruction: &Instruction, work: &Work<'_>) {
        let address = instruction.ip();
        if self.routines().is_system(address) {
            return;
        } else if let Some(routine) = self.routines().at(address) {
            self.asm.exit(ExitKind::Routine, routine as u32, address);
        }
        if instruction.flow_control() == FlowControl::Return {
            return self.note_return(instruction, work);
        }
        let function = self.functions.at(address, &self.code);
        let info = self.factory.info(instruction);
        let is_vector =
            info.used_registers().iter().any(|used| used.register().is_vector_register());
        let touches = touches(instruction, info);
        if touches.iter().any(|touch| touch.extent == Extent::Repeated) {
            let ways = touches.iter().fold(0, |ways, touch| ways | way_of(touch));
            let size = instruction.memory_size().size() as u32;
            return self.asm.exit(ExitKind::RepeatedAccess, size | ways, address);
        }
        let place = if self.routines().may_be_string_code(address) { IN_LIBRARY } else { 0 };
        for touch in touches {
            let is_search =
                self.routines().has_no_names && function.as_ref().is_some_and(|it| it.scans);
            if !touch.writes && (is_search || self.routines().may_read_past_end(address, is_vector))
            {
                continue;
            }
            let detail = way_of(&touch) | place;
            if touch.operand.base().full_register() != Register::RSP && self.has(Detector::Heap) {
                self.check_access(instruction, touch, detail, work);
            }
            let may_use_array = place == 0 && touch.extent == Extent::Whole;
            if self.has(Detector::Globals) && may_use_array {
                self.check_global_access(instruction, touch, detail, work);
            }
            if let Some(function) =
                function.as_deref().filter(|_| self.has(Detector::Locals) && may_use_array)
            {
                self.check_local_access(instruction, touch, function, detail, work);
            }
            if self.has(Detector::Stack) {
                self.check_frame_access(instruction, touch, function.as_deref(), detail, work);
            }
        }
        self.watch_frames(instruction, function.as_deref(), work);
    }

    pub(super) fn has(&self, detector: Detector) -> bool {
        self.detectors & detector.bit() != 0
    }

    fn check_access(
        &mut self,
        instruction: &Instruction,
        Touch { operand, extent, .. }: Touch,
        mut detail: u32,
        work: &Work<'_>,
    ) {
        let size = operand.memory_size().size();
        let displacement = i64::from(operand.displacement() as i32);
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        let (asm, arena) = (&mut self.asm, self.code.arenas.get(Arena::CheckedHeap));
        asm.lea(Register::RAX, sum(operand.base(), operand.index(), operand.scale(), displacement));
        asm.store(cell(ADDRESS), Register::RAX);
        test_arena(asm, &arena);
        let is_in_arena = asm.skip_if_rcx_is_zero();
        let is_elsewhere = asm.skip_always();
        asm.land(is_in_arena);
        // A bit may lie far from its operand, whose shadow then tells nothing.
        let is_good = (!matches!(extent, Extent::Bit(_))).then(|| {
            asm.constant(Register::RCX, HEAP_SHADOW.start - arena.start);
            asm.lea(Register::RAX, MemoryOperand::with_base_index(Register::RAX, Register::RCX));
            // Each end's shadow is -1 if it is good.
            for (register, offset) in [(Register::RCX, 0), (Register::RAX, size as i64 - 1)] {
                let end = at(Register::RAX, offset);
                asm.emit(Instruction::with2(Code::Movsx_r64_rm8, register, end));
            }
            asm.lea(Register::RCX, sum(Register::RCX, Register::RAX, 1, 2));
            asm.skip_if_rcx_is_zero()
        });
        asm.unspill();
        if let Some((how, load)) = selector(extent, size) {
            detail |= how;
            asm.emit(load);
            asm.store(cell(SELECTOR), Register::RAX);
            asm.load(Register::RAX, cell(SPILL[0]));
        }
        asm.exit(ExitKind::Access, size as u32 | detail, instruction.ip());
        asm.land(is_elsewhere);
        is_good.into_iter().for_each(|skip| asm.land(skip));
        asm.unspill();
    }

    /// Enters the agent if one part of the address may be a global variable's start, and the rest goes beyond that.
    fn check_global_access(
        &mut self,
        instruction: &Instruction,
        touch: Touch,
        detail: u32,
        work: &Work<'_>,
    ) {
        use Register::{RAX, RCX, RSP};
        let Touch { operand, .. } = touch;
        let (base, index, scale) = (operand.base(), operand.index(), operand.scale());
        let (size, displacement) =
            (operand.memory_size().size(), i64::from(operand.displacement() as i32));
        let (none, last) = (Register::None, displacement + size as i64 - 1);
        let mut parts = Vec::new();
        if displacement > MAX_OFFSET {
            parts
                .push((sum(none, none, 1, displacement), sum(base, index, scale, size as i64 - 1)));
        } else if [none, RSP].contains(&base.full_register()) || index == none {
            return;
        } else if displacement < MAX_FIELD {
            parts.push((at(base, 0), sum(none, index, scale, last)));
            parts.extend((scale == 1).then(|| (at(index, 0), at(base, last))));
        } else if self.code.width == Width::Bits32 {
            // Movable code has the address of its global table in the base.
            parts.push((at(base, displacement), sum(none, index, scale, size as i64 - 1)));
        }
        for (start, offset) in parts {
            self.asm.spill();
            self.add_fault_point(instruction, SPILLED, work);
            let asm = &mut self.asm;
            asm.lea(
                RCX,
                MemoryOperand {
                    displ_size: if start.base == none { 8 } else { start.displ_size },
                    ..start
                },
            );
            asm.store(cell(SELECTOR), RCX);
            asm.emit(Instruction::with2(Code::Movzx_r32_rm16, Register::ECX, Register::CX));
            asm.lea(RAX, cell(GLOBAL_SIZES));
            asm.load_rcx(4, sum(RAX, RCX, 4, 0));
            let is_no_start = asm.skip_if_rcx_is_zero();
            asm.store(cell(ADDRESS), RCX);
            asm.unspill();
            asm.lea(RAX, offset);
            // The size less the offset and one more is negative beyond the end, as its top byte shows.
            asm.emit(Instruction::with1(Code::Not_rm64, RAX));
            asm.load(RCX, cell(ADDRESS));
            asm.lea(RCX, MemoryOperand::with_base_index(RCX, RAX));
            asm.emit(Instruction::with1(Code::Bswap_r64, RCX));
            asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::ECX, Register::CL));
            asm.land(is_no_start);
            let is_within = asm.skip_if_rcx_is_zero();
            asm.unspill();
            asm.lea(RAX, sum(base, index, scale, displacement));
            asm.store(cell(ADDRESS), RAX);
            asm.load(RAX, cell(SPILL[0]));
            asm.exit(ExitKind::GlobalAccess, size as u32 | detail, instruction.ip());
            asm.land(is_within);
            asm.unspill();
        }
    }

    /// A return to an overwritten address leaves no other sign of where it came from.
    fn note_return(&mut self, instruction: &Instruction, work: &Work<'_>) {
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        self.asm.constant(Register::RAX, instruction.ip());
        self.asm.load_word(Register::RCX, at(Register::RSP, 0));
        self.asm.store(cell(LAST_RETURN), Register::RAX);
        self.asm.store(cell(LAST_RETURN + 8), Register::RCX);
        self.asm.unspill();
    }
}

/// Leaves zero in `rcx` if the address, which is in `rax` and in its cell, lies in `arena`.
fn test_arena(asm: &mut Assembler, arena: &Range<u64>) {
    use Register::{ECX, RAX, RCX};
    if asm.width == Width::Bits64 {
        asm.load_rcx(1, cell(ADDRESS + 5));
        return asm.lea(RCX, at(RCX, -((arena.start >> 40) as i64)));
    }
    // The offset is scaled until the arena's size is the first that has an upper half.
    asm.emit(Instruction::with2(
        Code::Lea_r32_m,
        ECX,
        at(RAX, (arena.start as i32).wrapping_neg().into()),
    ));
    let mut factor = (1 << 32) / (arena.end - arena.start).max(1);
    while factor > 1 {
        let scale = factor.min(8);
        asm.lea(RCX, MemoryOperand { displ_size: 8, ..sum(Register::None, RCX, scale as u32, 0) });
        factor /= scale;
    }
    asm.store(cell(SELECTOR), RCX);
    asm.load_rcx(4, cell(SELECTOR + 4));
}

fn way_of(touch: &Touch) -> u32 {
    if touch.writes { WRITES } else { READS }
}

/// For an operand of `length` bytes that is not used whole: what tells the agent so, and an
/// instruction that puts the mask or the bit's number in `rax`. It needs no feature of the processor
/// that the program's own instruction does not.
fn selector(extent: Extent, length: usize) -> Option<(u32, Result<Instruction, IcedError>)> {
    use Register::{EAX, RAX};
    let (how, mask, size) = match extent {
        Extent::Whole | Extent::Repeated => return None,
        Extent::Lanes { mask, size } => (BY_LANES, mask, size),
        Extent::FirstLanes { mask, size } => (BY_FIRST_LANES, mask, size),
        Extent::Bit(number) => {
            let code = match number.size() {
                2 => Code::Movsx_r64_rm16,
                4 => Code::Movsxd_r64_rm32,
                _ => Code::Mov_r64_rm64,
            };
            return Some((BY_BIT, Instruction::with2(code, RAX, number)));
        }
    };
    let (code, to) = match (size, mask.is_ymm()) {
        _ if mask.is_k() && length / size > 16 => (Code::VEX_Kmovq_r64_kr, RAX),
        _ if mask.is_k() => (Code::VEX_Kmovw_r32_kr, EAX),
        (1, _) => (Code::Pmovmskb_r32_xmm, EAX),
        (4, false) => (Code::VEX_Vmovmskps_r32_xmm, EAX),
        (4, true) => (Code::VEX_Vmovmskps_r32_ymm, EAX),
        (_, false) => (Code::VEX_Vmovmskpd_r32_xmm, EAX),
        (_, true) => (Code::VEX_Vmovmskpd_r32_ymm, EAX),
    };
    Some((how | (size as u32) << LANE_SHIFT, Instruction::with2(code, to, mask)))
}

#[cfg(test)]
mod tests {
    use iced_x86::Encoder;

    use super::*;

    #[test]
    fn an_opmask_is_read_with_a_bit_for_each_lane() {
        for (length, size, encoding) in [
            (64, 4, &[0xc5, 0xf8, 0x93, 0xc3][..]),
            (16, 1, &[0xc5, 0xf8, 0x93, 0xc3]),
            (32, 1, &[0xc4, 0xe1, 0xfb, 0x93, 0xc3]),
            (64, 2, &[0xc4, 0xe1, 0xfb, 0x93, 0xc3]),
        ] {
            let (how, load) = selector(Extent::Lanes { mask: Register::K3, size }, length).unwrap();
            let mut encoder = Encoder::new(64);
            encoder.encode(&load.unwrap(), 0).unwrap();
            assert_eq!((how >> LANE_SHIFT, &encoder.take_buffer()[..]), (size as u32, encoding));
        }
    }
}
