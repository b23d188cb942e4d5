//! The code that counts edges, blocks and fuel.
//!
//! A probe is an increment of one byte in the shared memory. It may change the flags only where the
//! code behind it sets them all again, so each piece here has a short form and one that leaves the
//! flags alone. Once a probe can tell nothing more, its code is blanked out.

use std::mem::offset_of;

use iced_x86::{Code, ConditionCode, Instruction, MemoryOperand, Register};
use inscio_address::Module;
use inscio_agent::layout::{ExitKind, FUEL_COUNTERS, SHARED, Shared};

use super::asm::{Area, FUEL, Jump, SPILL, TARGET, at, cell};
use super::links::ProbeCode;
use super::{Cache, Level};
use crate::ProbeId;
use crate::snapshot::probes::{Edge, Probes};

const COUNTS: u64 = SHARED.start + offset_of!(Shared, coverage.counts) as u64;
const BLOCKS: u64 = SHARED.start + offset_of!(Shared, coverage.blocks) as u64;

/// The fuel counter that pays for going to `target`, picked by a multiplicative hash.
fn counter_of(target: u64) -> u64 {
    FUEL + 8 * ((target.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % FUEL_COUNTERS as u64)
}

impl Cache {
    /// The probe that `edge` needs at this level. Code that can change has no lasting identity.
    pub(super) fn probe_of(
        &self,
        edge: Edge,
        can_change: bool,
        probes: &mut Probes,
    ) -> Option<ProbeId> {
        let is_covered = |module: &&Module| !can_change && self.scope.covers(&module.name);
        let module = self.code.module_at(edge.1).filter(is_covered)?;
        (matches!(self.level, Level::Edges | Level::Blocks) && !self.code.is_in_server()).then(
            || {
                probes.of(
                    edge,
                    self.code.layer,
                    module,
                    !module.is_runtime() || self.scope.includes(&module.name),
                )
            },
        )?
    }

    /// Counts a hit, on the way to `target`.
    pub(super) fn count(&mut self, probe: Option<ProbeId>, target: u64, detour: Option<Jump>) {
        let Some(probe) = probe else { return };
        let (start, counter) = (self.asm.here(), cell(COUNTS + u64::from(probe)));
        if self.code.are_flags_dead(target) {
            self.asm.emit(Instruction::with1(Code::Inc_rm8, counter));
        } else {
            self.asm.store(cell(SPILL[1]), Register::RCX);
            self.asm.load_rcx(1, counter);
            self.asm.lea(Register::RCX, at(Register::RCX, 1));
            self.asm.store_rcx(1, counter);
            self.asm.load(Register::RCX, cell(SPILL[1]));
        }
        let detour = detour.map(|jump| (jump, self.links_index(), target));
        let code = ProbeCode { code: start..self.asm.here(), detour };
        self.probe_code.entry(probe).or_default().push(code);
    }

    /// Takes a probe's code out of every translation.
    pub fn remove_probe(&mut self, probe: ProbeId) {
        for placed in self.probe_code.remove(&probe).unwrap_or_default() {
            self.asm.blank(placed.code);
            if let Some((jump, links, target)) = placed.detour {
                self.links[links].link(jump, target, &mut self.asm);
            }
        }
    }

    /// Marks the block that starts at `address`, if one does.
    pub(super) fn mark_block(&mut self, address: u64) {
        let module = self.code.module_at(address);
        if let Some(probe) = module.and_then(|module| self.block_probes.at(address, module)) {
            let mark = cell(BLOCKS + u64::from(probe));
            self.asm.emit(Instruction::with2(Code::Mov_rm8_imm8, mark, 1));
        }
    }

    /// Jumps to `target` for `fuel`, by way of the agent if the time slice is over.
    ///
    /// Every cycle has a call, an indirect branch or a branch that closes a loop, so only those take fuel.
    pub(super) fn go_for_fuel(&mut self, target: u64, fuel: u32) {
        if !self.code.are_flags_dead(target) {
            self.take_fuel(target, fuel);
            return self.go_to(target);
        }
        let out_of_fuel = self.add_refuelling(target);
        self.subtract_fuel(target, fuel);
        let (links, asm) = self.links();
        links.link(asm.jump_if(ConditionCode::ns), target, asm);
        self.asm.jump_to(out_of_fuel);
    }

    /// It sets the sign flag if the time slice is over.
    fn subtract_fuel(&mut self, target: u64, fuel: u32) {
        let counter = cell(counter_of(target));
        self.asm.emit(Instruction::with2(Code::Sub_rm64_imm8, counter, fuel as i32));
    }

    /// Writes the way to `target` through the agent, and returns its address.
    fn add_refuelling(&mut self, target: u64) -> u64 {
        let area = self.asm.switch(Area::Cold);
        let start = self.asm.here();
        self.asm.exit(ExitKind::OutOfFuel, 0, target);
        self.go_to(target);
        self.asm.switch(area);
        start
    }

    /// Takes `fuel`, in front of the translation of `target`.
    pub(super) fn take_fuel(&mut self, target: u64, fuel: u32) {
        let out_of_fuel = self.add_refuelling(target);
        if self.code.are_flags_dead(target) {
            self.subtract_fuel(target, fuel);
            let is_spent = self.asm.jump_if(ConditionCode::s);
            return self.asm.aim(is_spent, out_of_fuel);
        }
        self.asm.store(cell(SPILL[1]), Register::RCX);
        self.asm.load(Register::RCX, cell(counter_of(target)));
        self.asm.lea(Register::RCX, at(Register::RCX, -i64::from(fuel)));
        self.asm.store(cell(counter_of(target)), Register::RCX);
        // The top byte is zero for as long as the fuel is not negative.
        self.asm.load_rcx(1, cell(counter_of(target) + 7));
        let enough = self.asm.skip_if_rcx_is_zero();
        self.asm.load(Register::RCX, cell(SPILL[1]));
        self.asm.jump_to(out_of_fuel);
        self.asm.land(enough);
        self.asm.load(Register::RCX, cell(SPILL[1]));
    }

    /// Takes a unit of fuel for every 32 rounds of the `rep movs` or `rep stos` at `address`.
    pub(super) fn take_fuel_for_repeat(&mut self, address: u64) {
        self.asm.spill();
        // A load from the second byte shifts right without touching the flags.
        self.asm.store(cell(TARGET), Register::RCX);
        self.asm.load_rcx(2, cell(TARGET + 1));
        self.asm.emit(Instruction::with1(Code::Not_rm64, Register::RCX));
        self.asm.load(Register::RAX, cell(FUEL));
        let rest = MemoryOperand::with_base_index_scale(Register::RAX, Register::RCX, 8);
        self.asm.lea(Register::RAX, rest);
        self.asm.store(cell(FUEL), Register::RAX);
        self.asm.load_rcx(1, cell(FUEL + 7));
        let enough = self.asm.skip_if_rcx_is_zero();
        self.asm.unspill();
        self.asm.exit(ExitKind::LongRepeat, 0, address);
        self.asm.land(enough);
        self.asm.unspill();
    }
}
