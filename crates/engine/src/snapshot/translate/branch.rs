//! Translating jumps, calls and returns.
//!
//! Only these cannot simply be copied: their targets have to become places in the cache, while the
//! addresses that the program can see stay its own. Probes and fuel go in with them.

use iced_x86::{Code, ConditionCode, Instruction, Register};
use inscio_address::Width;
use inscio_agent::layout::ExitKind;

use super::asm::{Area, SPILL, TARGET, at, cell};
use super::code::{Decoded, Region, is_direct};
use super::links::{CALLED, Landing, Table};
use super::work::Work;
use super::{Cache, Level, i386};
use crate::edges::EdgeKind;
use crate::snapshot::probes::Probes;

/// The fuel of a call or an indirect jump, which says nothing of how much code it leads to.
const USUAL_FUEL: u32 = 16;

impl Cache {
    /// The fuel of a branch that closes a loop: about the number of instructions that it spans.
    fn fuel_of(&mut self, branch: &Instruction) -> Option<u32> {
        const USUAL_INSTRUCTION: u64 = 4;
        const MAX_FUEL: u64 = 64;
        let distance = branch.ip().checked_sub(branch.near_branch_target())?;
        let fuel = (distance / USUAL_INSTRUCTION + 1).min(MAX_FUEL);
        self.code.may_come_back(branch).then_some(fuel as u32)
    }

    pub(super) fn go_to(&mut self, target: u64) {
        let (links, asm) = self.links();
        links.link(asm.jump(), target, asm);
    }

    /// Goes to a direct branch's target.
    pub(super) fn follow(&mut self, branch: &Instruction) {
        match self.fuel_of(branch) {
            Some(fuel) => self.go_for_fuel(branch.near_branch_target(), fuel),
            None => self.go_to(branch.near_branch_target()),
        }
    }

    pub(super) fn conditional(&mut self, decoded: &Decoded, work: &mut Work<'_>) {
        let branch = &decoded.instruction;
        let (target, can_change) = (branch.near_branch_target(), work.region.can_change);
        let taken = self.probe_of((EdgeKind::Taken, branch.ip()), can_change, work.probes);
        let not_taken = self.probe_of((EdgeKind::NotTaken, branch.ip()), can_change, work.probes);
        if !branch.is_jcc_short_or_near() {
            // `loop` and `jrcxz` have only a short form, and no opposite.
            if self.code.width == Width::Bits32 {
                self.asm.bytes(&[i386::SHORT_ADDRESS]);
            }
            let is_taken = self.asm.skip(&decoded.bytes()[..branch.len() - 1]);
            let is_not = self.asm.skip_always();
            self.asm.land(is_taken);
            self.count(taken, target, None);
            self.follow(branch);
            self.asm.land(is_not);
        } else if target <= branch.ip() && (taken.is_some() || self.fuel_of(branch).is_some()) {
            // A loop's back edge stays in line, so that a round takes one jump.
            let is_not = self.asm.skip_unless(branch.condition_code());
            self.count(taken, target, None);
            self.follow(branch);
            self.asm.land(is_not);
        } else if taken.is_some() {
            let jump = self.asm.jump_if(branch.condition_code());
            self.asm.switch(Area::Side);
            self.asm.aim(jump, self.asm.here());
            self.count(taken, target, Some(jump));
            self.go_to(target);
            self.asm.switch(Area::Hot);
        } else {
            let (links, asm) = self.links();
            links.link(asm.jump_if(branch.condition_code()), target, asm);
        }
        self.count(not_taken, branch.next_ip(), None);
    }

    /// Borrows `rcx` for `branch`.
    fn begin_look_up(&mut self, branch: &Instruction, work: &Work<'_>) {
        self.asm.store(cell(SPILL[1]), Register::RCX);
        self.add_fault_point(branch, [None, Some(Register::RCX)], work);
    }

    /// Puts the target of an indirect jump or call in its cell.
    fn take_target(&mut self, branch: &Instruction, work: &Work<'_>) {
        self.begin_look_up(branch, work);
        self.load_operand(branch, 0);
        self.asm.store(cell(TARGET), Register::RCX);
    }

    fn add_landing(&mut self, table: Table, address: u64) -> Landing {
        let are_flags_dead = self.code.are_flags_dead(address);
        let (links, asm) = self.links();
        links.add_landing(table, address, are_flags_dead, asm)
    }

    fn jump_through_table(&mut self) {
        let (links, asm) = self.links();
        let landing = links.look_up(Table::Jumps, asm);
        asm.emit(Instruction::with1(Code::Jmp_rm64, landing));
    }

    pub(super) fn indirect_jump(&mut self, jump: &Instruction, work: &mut Work<'_>) {
        if let Some(target) = self.code.imported_by(jump) {
            self.asm.store(cell(SPILL[0]), Register::RAX);
            self.add_fault_point(jump, [Some(Register::RAX), None], work);
            self.asm.constant(Register::RAX, jump.memory_displacement64());
            self.asm.load_word(Register::RAX, at(Register::RAX, 0));
            let usual = self.asm.literal(target);
            self.asm.emit(Instruction::with2(Code::Cmp_r64_rm64, Register::RAX, usual));
            self.asm.load(Register::RAX, cell(SPILL[0]));
            let is_other = self.asm.skip_unless(ConditionCode::e);
            let probe = self.probe_of((EdgeKind::Arrival, target), false, work.probes);
            self.count(probe, target, None);
            self.go_for_fuel(target, USUAL_FUEL);
            self.asm.land(is_other);
        }
        self.take_target(jump, work);
        self.jump_through_table();
    }

    /// A real `call` keeps the processor's prediction of returns right: the landing for the return
    /// lies behind it. The program's own return address is pushed first, and the function's entry
    /// for calls drops ours.
    pub(super) fn call(&mut self, call: &Instruction, work: &mut Work<'_>) {
        let target = call.near_branch_target();
        self.asm.push_constant(call.next_ip());
        // The ways in which 32-bit code finds out where it lies need no real call.
        match self.code.gives_return_address(target) {
            _ if target == call.next_ip() => return,
            Some(_) if self.level == Level::Trace => return self.go_to(target),
            Some(register) => {
                if self.level == Level::Blocks {
                    self.mark_block(target);
                }
                self.asm.emit(Instruction::with2(
                    Code::Mov_r32_imm32,
                    register,
                    call.next_ip() as u32,
                ));
                return self.asm.drop_word();
            }
            None => {}
        }
        self.add_fault_point(call, [None; 2], work);
        self.fault_points.last_mut().into_iter().for_each(|point| point.has_pushed = true);
        let (links, asm) = self.links();
        links.link(asm.call(), target | CALLED, asm);
        work.unit.landings.push(self.add_landing(Table::Returns, call.next_ip()));
    }

    /// Writes the start of the entry for calls of `address`, and returns where in it our own
    /// return address is gone.
    pub(super) fn add_call_entry(&mut self, address: u64) -> u64 {
        let (links, asm) = self.links();
        links.add_entry(address | CALLED, asm);
        asm.drop_own_return();
        let arrival = asm.here();
        // A stub's jump takes fuel itself.
        if !self.code.is_stub(address) {
            self.take_fuel(address, USUAL_FUEL);
        }
        arrival
    }

    /// The address that the real `call` pushes is at once replaced by the program's own.
    pub(super) fn indirect_call(&mut self, call: &Instruction, work: &mut Work<'_>) {
        self.take_target(call, work);
        let jump = self.asm.call();
        work.unit.landings.push(self.add_landing(Table::Returns, call.next_ip()));

        self.asm.switch(Area::Side);
        self.asm.aim(jump, self.asm.here());
        self.asm.drop_own_return();
        self.asm.push_constant(call.next_ip());
        self.jump_through_table();
        self.asm.switch(Area::Hot);
    }

    /// Returns to the landing, whose address is pushed on top of the program's own.
    pub(super) fn return_(&mut self, instruction: &Instruction, work: &Work<'_>) {
        const RETURN: u8 = 0xc3;
        self.begin_look_up(instruction, work);
        if instruction.op_count() > 0 {
            let above = at(Register::RSP, instruction.immediate16().into());
            self.asm.load_word(Register::RCX, at(Register::RSP, 0));
            self.asm.store_rcx(self.code.width.word_size() as usize, above);
            self.asm.raise_stack(instruction.immediate16().into());
        }
        let (links, asm) = self.links();
        let landing = links.look_up(Table::Returns, asm);
        asm.emit(Instruction::with1(Code::Push_rm64, landing));
        asm.bytes(&[RETURN]);
    }

    /// Adds a landing for a return that no call of ours prepared, or for the agent.
    pub(super) fn add_side_landing(&mut self, table: Table, address: u64) {
        self.asm.switch(Area::Side);
        self.add_landing(table, address);
        self.go_to(address);
        self.asm.switch(Area::Hot);
    }

    /// Adds the landing for indirect jumps and calls to `address`, and returns what follows its check.
    pub(super) fn add_arrival(&mut self, address: u64, region: Region, probes: &mut Probes) -> u64 {
        self.asm.switch(Area::Side);
        self.add_landing(Table::Jumps, address);
        let arrival = self.asm.here();
        let probe = self.probe_of((EdgeKind::Arrival, address), region.can_change, probes);
        self.count(probe, address, None);
        self.go_for_fuel(address, USUAL_FUEL);
        self.asm.switch(Area::Hot);
        arrival
    }
}

/// How an instruction enters the agent, if it does: the kind, its detail, and whether it completes.
pub fn exit_of(instruction: &Instruction) -> Option<(ExitKind, u32, bool)> {
    use iced_x86::{CodeSize, FlowControl, Mnemonic};
    if instruction.code_size() == CodeSize::Code32
        && let exit @ Some(_) = i386::exit_of(instruction)
    {
        return exit;
    }
    Some(match instruction.mnemonic() {
        // The processor may know it, so only a real run can tell.
        Mnemonic::INVALID => (ExitKind::Untranslatable, 0, false),
        Mnemonic::Syscall => (ExitKind::Syscall, 0, true),
        Mnemonic::Cpuid => (ExitKind::Cpuid, 0, true),
        Mnemonic::Xgetbv => (ExitKind::Xgetbv, 0, true),
        Mnemonic::Rdtsc => (ExitKind::Timestamp, 0, true),
        Mnemonic::Rdtscp => (ExitKind::Timestamp, 1, true),
        Mnemonic::Rdrand | Mnemonic::Rdseed => {
            let register = instruction.op0_register();
            (ExitKind::Random, (register.number() + 256 * register.size()) as u32, true)
        }
        Mnemonic::Iretq => (ExitKind::InterruptReturn, 0, false),
        Mnemonic::Int3 | Mnemonic::Int1 => (ExitKind::Raise, libc::SIGTRAP as u32, true),
        Mnemonic::Int => match instruction.immediate8() {
            3 => (ExitKind::Raise, libc::SIGTRAP as u32, true),
            0x80 => (ExitKind::Untranslatable, 0, false),
            _ => (ExitKind::Raise, libc::SIGSEGV as u32, false),
        },
        _ => match (instruction.flow_control(), instruction.code()) {
            (FlowControl::Exception, _) => (ExitKind::Raise, libc::SIGILL as u32, false),
            (FlowControl::Next, _)
            | (_, Code::Retnq | Code::Retnq_imm16 | Code::Jmp_rm64 | Code::Call_rm64)
            | (_, Code::Retnd | Code::Retnd_imm16 | Code::Jmp_rm32 | Code::Call_rm32) => {
                return None;
            }
            (FlowControl::XbeginXabortXend, _) => (ExitKind::Untranslatable, 0, false),
            _ if is_direct(instruction) => return None,
            _ => (ExitKind::Untranslatable, 0, false),
        },
    })
}
