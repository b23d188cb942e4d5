//! Translating a stretch of code, block by block, until control cannot fall through.
//!
//! Most instructions are copied as they are. One with an operand relative to `rip` is rewritten, a
//! branch is linked, and one that the agent has to serve becomes an exit. In front of each goes
//! whatever the level of probes asks for.

use iced_x86::{
    Code, FlowControl, Instruction, MemoryOperand, Mnemonic, OpAccess, OpKind, Register,
};
use inscio_address::Width;
use inscio_agent::layout::{CACHE, ExitKind};

use super::asm::{SPILL, at, cell};
use super::branch::exit_of;
use super::code::{Decoded, Region, is_landing_mark};
use super::links::Unit;
use super::work::{Work, based_segment, repeats_with_record};
use super::{Cache, FaultPoint, Level};
use crate::snapshot::probes::Probes;

const MAX_BLOCK_INSTRUCTIONS: usize = 128;
const MAX_UNIT_BYTES: u64 = 2048;
const LOCK: u8 = 0xf0;

impl Cache {
    /// Translates from `start` on, and returns the translation's address. `call_entry` is the name
    /// of one that runs into it.
    pub(super) fn translate_unit(
        &mut self,
        start: u64,
        call_entry: Option<u64>,
        region: Region,
        probes: &mut Probes,
    ) -> u64 {
        let entry = self.asm.here();
        let entries = Vec::from_iter(call_entry);
        let unit = Unit { source: start..start + 1, entries, landings: Vec::new() };
        let mut work = Work { region, probes, unit, record: None };
        let mut next = Some(start);
        while let Some(address) = next {
            let is_over = address - start > MAX_UNIT_BYTES || address >= region.end;
            if address != start && (is_over || self.links().0.entry(address).is_some()) {
                self.go_to(address);
                break;
            }
            let block = self.decode_block(address, region);
            next = self.translate_block(&block, &mut work);
        }
        self.links().0.add_unit(work.unit);
        entry
    }

    /// At least one instruction, and no more than can only run together.
    fn decode_block(&mut self, start: u64, region: Region) -> Vec<Decoded> {
        let is_tracing = self.level == Level::Trace;
        let mut block = vec![self.code.decode(start, region)];
        while let Some(&Decoded { instruction: last, .. }) = block.last() {
            let next = last.next_ip();
            // In code that can change, any store may be to the very next instruction.
            let may_change = region.can_change && self.writes_memory(&last);
            if last.flow_control() != FlowControl::Next
                || exit_of(&last).is_some()
                || is_tracing && repeats_with_record(&last)
                || may_change
                || block.len() == MAX_BLOCK_INSTRUCTIONS
                || next >= region.end
                || self.hooks.contains(&next)
                || self.windows.at(next).is_some()
                || self.is_exit(next)
                || self.is_early_end(next)
                || self.links().0.entry(next).is_some()
            {
                break;
            }
            let decoded = self.code.decode(next, region);
            if decoded.instruction.is_invalid()
                || is_tracing && repeats_with_record(&decoded.instruction)
            {
                break;
            }
            block.push(decoded);
        }
        block
    }

    fn writes_memory(&mut self, instruction: &Instruction) -> bool {
        let accesses = self.factory.info(instruction).used_memory();
        accesses.iter().any(|it| !matches!(it.access(), OpAccess::Read | OpAccess::NoMemAccess))
    }

    /// Returns where control falls through to, if it can.
    fn translate_block(&mut self, block: &[Decoded], work: &mut Work<'_>) -> Option<u64> {
        let (first, last) = (&block[0].instruction, &block[block.len() - 1].instruction);
        let bytes: Vec<u8> = block.iter().flat_map(Decoded::bytes).copied().collect();
        work.unit.source.end = work.unit.source.end.max(last.next_ip());
        work.record = None;
        self.add_entry(first.ip(), work);
        if work.region.can_change {
            self.asm.exit(ExitKind::Verify, bytes.len() as u32, first.ip());
            self.asm.bytes(&bytes);
        }
        if self.is_exit(first.ip()) {
            self.asm.exit(ExitKind::Finish, 0, first.ip());
            return None;
        }
        if self.is_early_end(first.ip()) {
            self.asm.exit(ExitKind::EarlyEnd, 0, first.ip());
        }
        if self.hooks.contains(&first.ip()) {
            self.asm.exit(ExitKind::Hook, 0, first.ip());
        }
        if let Some(routine) = self.windows.at(first.ip()) {
            self.asm.exit(ExitKind::WindowsRoutine, routine as u32, first.ip());
        }
        if self.level == Level::Trace && !first.is_invalid() {
            return self.trace_block(block, bytes, work).then(|| last.next_ip());
        }
        let mut goes_on = true;
        for (index, decoded) in block.iter().enumerate() {
            // With nothing at the head of a block, a later branch can enter it anywhere.
            if index > 0 && !work.region.can_change {
                self.add_entry(decoded.instruction.ip(), work);
            }
            match self.level {
                Level::Blocks => self.mark_block(decoded.instruction.ip()),
                Level::Comparisons => self.log_comparison(&decoded.instruction, work),
                Level::Checks => self.add_checks(&decoded.instruction, work),
                Level::Edges | Level::Trace => {}
            }
            goes_on = self.translate_instruction(decoded, work);
            if goes_on && self.level == Level::Checks {
                self.watch_new_frame(&decoded.instruction);
            }
        }
        goes_on.then(|| last.next_ip())
    }

    fn add_entry(&mut self, address: u64, work: &mut Work<'_>) {
        let (links, asm) = self.links();
        links.add_entry(address, asm);
        work.unit.entries.push(address);
    }

    /// Notes that a fault in the code written next is one of `instruction`.
    pub(super) fn add_fault_point(
        &mut self,
        instruction: &Instruction,
        spilled: [Option<Register>; 2],
        work: &Work<'_>,
    ) {
        let progress =
            work.record.as_ref().map(|record| (record.size as u16, record.completed as u16));
        let (at, address) = ((self.asm.here() - CACHE.start) as u32, instruction.ip());
        self.fault_points.push(FaultPoint { at, address, spilled, has_pushed: false, progress });
    }

    /// Returns whether control can fall through.
    pub(super) fn translate_instruction(&mut self, decoded: &Decoded, work: &mut Work<'_>) -> bool {
        let instruction = &decoded.instruction;
        if let Some((kind, detail, completes)) = exit_of(instruction) {
            let rip = if completes { instruction.next_ip() } else { instruction.ip() };
            if kind == ExitKind::LoadSegment {
                self.add_fault_point(instruction, [None; 2], work);
                self.asm.take_selector(instruction);
            }
            self.asm.exit(kind, detail, rip);
            return completes && kind != ExitKind::Raise;
        }
        if can_fault(instruction) {
            self.add_fault_point(instruction, [None; 2], work);
        }
        if instruction.has_rep_prefix()
            && instruction.is_string_instruction()
            && !repeats_with_record(instruction)
        {
            self.take_fuel_for_repeat(instruction.ip());
        }
        match instruction.flow_control() {
            FlowControl::ConditionalBranch => self.conditional(decoded, work),
            FlowControl::Call => self.call(instruction, work),
            FlowControl::IndirectCall => self.indirect_call(instruction, work),
            FlowControl::UnconditionalBranch => self.follow(instruction),
            FlowControl::IndirectBranch => self.indirect_jump(instruction, work),
            FlowControl::Return => self.return_(instruction, work),
            _ if instruction.mnemonic() == Mnemonic::Nop || is_landing_mark(instruction) => {}
            _ if self.code.width == Width::Bits32 => {
                if self.asm.translate_32_bit(decoded).is_err() {
                    self.asm.exit(ExitKind::Untranslatable, 0, instruction.ip());
                }
            }
            _ if instruction.is_ip_rel_memory_operand() => self.relocate(instruction, work),
            // Threads take turns, so nothing can come between a load and its store.
            _ if decoded.bytes()[0] == LOCK => self.asm.bytes(&decoded.bytes()[1..]),
            _ => self.asm.bytes(decoded.bytes()),
        }
        use FlowControl::{IndirectBranch, Return, UnconditionalBranch};
        !matches!(instruction.flow_control(), UnconditionalBranch | IndirectBranch | Return)
    }

    /// Rewrites an operand relative to `rip`, since the cache is too far away for one.
    fn relocate(&mut self, original: &Instruction, work: &Work<'_>) {
        let address = original.ip_rel_memory_address();
        if original.code() == Code::Lea_r64_m {
            return self.asm.constant(original.op0_register(), address);
        }
        let is_low = address <= i32::MAX as u64;
        let is_plain_load = matches!(
            original.code(),
            Code::Mov_r64_rm64
                | Code::Mov_r32_rm32
                | Code::Movzx_r32_rm8
                | Code::Movzx_r32_rm16
                | Code::Movsxd_r64_rm32
        );
        let (base, borrowed) = match () {
            () if is_low => (Register::None, None),
            () if is_plain_load => (original.op0_register().full_register(), None),
            () => {
                // None of these needs a prefix, which `ah` and its like could not go with.
                let used = self.factory.info(original).used_registers();
                let is_free = |free: &Register| {
                    used.iter().all(|used| used.register().full_register() != *free)
                };
                let candidates = [Register::RSI, Register::RDI, Register::RBX, Register::RAX];
                let free = candidates.into_iter().find(is_free);
                let free = free.expect("no instruction with such an operand uses all four");
                (free, Some(free))
            }
        };
        let mut moved = *original;
        moved.set_has_lock_prefix(false);
        moved.set_memory_base(base);
        moved.set_memory_displacement64(if is_low { address } else { 0 });
        moved.set_memory_displ_size(if is_low { 8 } else { 0 });
        if let Some(register) = borrowed {
            self.asm.store(cell(SPILL[0]), register);
            self.add_fault_point(original, [borrowed, None], work);
        }
        if !is_low {
            self.asm.constant(base, address);
        }
        if self.asm.try_emit(&moved).is_err() {
            self.asm.exit(ExitKind::Untranslatable, 0, original.ip());
        }
        if let Some(register) = borrowed {
            self.asm.load(register, cell(SPILL[0]));
        }
    }

    /// Loads an integer operand into `rcx`, zero-extended. Every register is still the program's.
    pub(super) fn load_operand(&mut self, instruction: &Instruction, index: u32) {
        match instruction.op_kind(index) {
            OpKind::Register => {
                let register = instruction.op_register(index);
                self.asm.emit(match register.size() {
                    1 => Instruction::with2(Code::Movzx_r32_rm8, Register::ECX, register),
                    2 => Instruction::with2(Code::Movzx_r32_rm16, Register::ECX, register),
                    4 => Instruction::with2(Code::Mov_r32_rm32, Register::ECX, register),
                    _ => Instruction::with2(Code::Mov_r64_rm64, Register::RCX, register),
                });
            }
            OpKind::Memory => {
                let operand = if instruction.is_ip_rel_memory_operand() {
                    self.asm.constant(Register::RCX, instruction.ip_rel_memory_address());
                    let segment_prefix = based_segment(instruction.memory_segment());
                    MemoryOperand { segment_prefix, ..at(Register::RCX, 0) }
                } else {
                    self.asm.operand_of(instruction)
                };
                self.asm.load_rcx(instruction.memory_size().size(), operand);
            }
            _ => self.asm.constant(Register::RCX, instruction.immediate(index)),
        }
    }
}

/// False for the usual instructions on general registers, which then need no fault point.
fn can_fault(instruction: &Instruction) -> bool {
    use Mnemonic::{
        Add, And, Cmp, Endbr64, Lea, Mov, Movsxd, Movzx, Nop, Or, Shl, Shr, Sub, Test, Xor,
    };
    let is_harmless = |operand| match instruction.op_kind(operand) {
        OpKind::Register => instruction.op_register(operand).is_gpr(),
        kind => kind != OpKind::Memory,
    };
    match instruction.mnemonic() {
        Lea | Nop | Endbr64 => false,
        Add | And | Cmp | Mov | Movsxd | Movzx | Or | Shl | Shr | Sub | Test | Xor => {
            !(0..instruction.op_count()).all(is_harmless)
        }
        _ => !instruction.is_jcc_short_or_near(),
    }
}
