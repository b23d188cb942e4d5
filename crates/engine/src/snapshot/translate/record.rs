//! The code that writes traces and comparisons into the window.
//!
//! The window is a buffer in the shared memory, which the host empties when it is full. A traced
//! block takes its whole record there as it starts, and each instruction then fills in its
//! addresses and the values that it loads.

use std::sync::Arc;

use iced_x86::{Code, CodeSize, ConditionCode, Instruction, MemoryOperand, Mnemonic, Register};
use inscio_address::{Address, Width};
use inscio_agent::layout::{ComparisonRecord, ExitKind};
use inscio_trace::{Access, Block, Output, Plan};

use super::asm::{CURSOR, JUMP_LENGTH, SPILL, at, cell, sum};
use super::code::Decoded;
use super::work::{BlockRecord, SPILLED, Work, based_segment, repeats_with_record};
use super::{Cache, ComparisonSite, Level};

impl Cache {
    /// Takes `size` bytes of the window, emptying it first if it is full, and writes `id` in them.
    fn begin_record(&mut self, id: usize, size: usize, address: u64) {
        self.asm.store(cell(SPILL[1]), Register::RCX);
        self.asm.load_rcx(1, cell(CURSOR + 3));
        let has_room = self.asm.skip_if_rcx_is_zero();
        self.asm.load(Register::RCX, cell(SPILL[1]));
        self.asm.exit(ExitKind::WindowFull, 0, address);
        self.asm.store(cell(SPILL[1]), Register::RCX);
        self.asm.land(has_room);
        self.asm.load(Register::RCX, cell(CURSOR));
        self.asm.emit(Instruction::with2(Code::Mov_rm32_imm32, at(Register::RCX, 0), id as u32));
        self.asm.lea(Register::RCX, at(Register::RCX, size as i64));
        self.asm.store(cell(CURSOR), Register::RCX);
        self.asm.load(Register::RCX, cell(SPILL[1]));
    }

    /// Translates a block with its record. Returns whether control can fall through.
    pub(super) fn trace_block(
        &mut self,
        block: &[Decoded],
        code: Vec<u8>,
        work: &mut Work<'_>,
    ) -> bool {
        let first = &block[0].instruction;
        let plans: Vec<Plan> =
            block.iter().map(|decoded| Plan::of(&decoded.instruction, &mut self.factory)).collect();
        let values = plans.iter().map(Plan::size).sum::<usize>();
        let size = size_of::<u32>() + values;
        let round = self.asm.here();
        let none_left = repeats_with_record(first).then(|| {
            let is_zero = self.asm.skip_if_rcx_is_zero();
            let is_not = self.asm.skip_always();
            self.asm.land(is_zero);
            let done = self.asm.jump();
            self.asm.land(is_not);
            done
        });
        self.begin_record(self.trace_blocks.len(), size, first.ip());
        self.trace_blocks.push(Arc::new(Block { address: Address(first.ip()), code }));

        let mut record = BlockRecord { size: size as u32, completed: 0, offset: -(values as i64) };
        let mut goes_on = true;
        for (decoded, plan) in block.iter().zip(&plans) {
            work.record = Some(BlockRecord { ..record });
            for &access in &plan.accesses {
                self.record_access(&decoded.instruction, access, &mut record, work);
            }
            if none_left.is_some() {
                self.single_round(first, work);
            } else {
                goes_on = self.translate_instruction(decoded, work);
            }
            plan.outputs.iter().for_each(|&output| self.record_output(output, &mut record));
            record.completed += 1;
        }
        if let Some(done) = none_left {
            self.repeat(first, round);
            self.asm.aim(done, self.asm.here());
        }
        goes_on
    }

    fn single_round(&mut self, repeated: &Instruction, work: &Work<'_>) {
        let mut once = *repeated;
        once.set_has_repe_prefix(false);
        once.set_has_repne_prefix(false);
        self.add_fault_point(repeated, [None; 2], work);
        self.asm.emit(Ok(once));
        self.asm.lea(Register::RCX, at(Register::RCX, -1));
    }

    fn repeat(&mut self, repeated: &Instruction, round: u64) {
        let again = match (repeated.rflags_modified() != 0, repeated.has_repne_prefix()) {
            (false, _) => self.asm.jump(),
            (true, false) => self.asm.jump_if(ConditionCode::e),
            (true, true) => self.asm.jump_if(ConditionCode::ne),
        };
        self.asm.aim(again, round);
    }

    fn record_access(
        &mut self,
        instruction: &Instruction,
        access: Access,
        record: &mut BlockRecord,
        work: &Work<'_>,
    ) {
        let operand = access.operand;
        self.asm.spill();
        self.add_fault_point(instruction, SPILLED, work);
        let (base, mut index) = (operand.base().full_register(), operand.index());
        if index == Register::AL {
            self.asm.emit(Instruction::with2(Code::Movzx_r32_rm8, Register::ECX, index));
            index = Register::RCX;
        }
        if base == Register::None && index == Register::None {
            self.asm.constant(Register::RCX, operand.displacement());
        } else {
            let displacement = i64::from(operand.displacement() as i32);
            let address = sum(base, index.full_register(), operand.scale(), displacement);
            self.asm.lea(Register::RCX, address);
        }
        if operand.address_size() == CodeSize::Code32 {
            self.asm.emit(Instruction::with2(Code::Mov_r32_rm32, Register::ECX, Register::ECX));
        }
        self.asm.load(Register::RAX, cell(CURSOR));
        let address = at(Register::RAX, record.next_slot(8));
        self.asm.store(address, Register::RCX);
        for start in (0..usize::from(access.loaded)).step_by(8) {
            if start > 0 {
                self.asm.load(Register::RCX, address);
            }
            let size = usize::from(access.loaded).min(8);
            let segment_prefix = based_segment(operand.segment());
            // See `Assembler::operand_of`.
            if self.code.width == Width::Bits32 && segment_prefix != Register::None {
                self.asm.emit(Instruction::with2(
                    Code::Movsxd_r64_rm32,
                    Register::RCX,
                    Register::ECX,
                ));
            }
            let part = MemoryOperand { segment_prefix, ..at(Register::RCX, start as i64) };
            self.asm.load_rcx(size, part);
            self.asm.store_rcx(size, at(Register::RAX, record.next_slot(size)));
        }
        self.asm.unspill();
    }

    fn record_output(&mut self, output: Output, record: &mut BlockRecord) {
        let offset = record.next_slot(output.size());
        self.asm.spill();
        if let Output::General(register) = output {
            self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, register));
        }
        self.asm.load(Register::RAX, cell(CURSOR));
        let slot = at(Register::RAX, offset);
        match output {
            Output::General(_) => self.asm.store(slot, Register::RCX),
            Output::Vector(number) => {
                let (code, first) = match is_x86_feature_detected!("avx") {
                    true => (Code::VEX_Vmovdqu_ymmm256_ymm, Register::YMM0),
                    false => (Code::Movdqu_xmmm128_xmm, Register::XMM0),
                };
                self.asm.emit(Instruction::with2(code, slot, first + u32::from(number)));
            }
            Output::Flags => {
                // Pushed straight into the record, so that the program's red zone stays as it is.
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, Register::RCX, Register::RSP));
                self.asm.lea(Register::RSP, at(Register::RAX, offset + 8));
                self.asm.emit(Ok(Instruction::with(Code::Pushfq)));
                self.asm.emit(Instruction::with2(Code::Mov_r64_rm64, Register::RSP, Register::RCX));
            }
        }
        self.asm.unspill();
    }

    /// Logs the operands of a comparison, or has the agent log what a call's arguments point to.
    pub(super) fn log_comparison(&mut self, instruction: &Instruction, work: &Work<'_>) {
        let (id, start) = (self.comparison_sites.len(), self.asm.here());
        let size = match instruction.mnemonic() {
            Mnemonic::Call => {
                self.asm.exit(ExitKind::Call, id as u32, instruction.ip());
                0
            }
            _ if is_comparison(instruction) => {
                self.begin_record(id, size_of::<ComparisonRecord>(), instruction.ip());
                for (operand, offset) in [(0, -16), (1, -8)] {
                    self.asm.spill();
                    self.add_fault_point(instruction, SPILLED, work);
                    self.load_operand(instruction, operand);
                    self.asm.load(Register::RAX, cell(CURSOR));
                    self.asm.store(at(Register::RAX, offset), Register::RCX);
                    self.asm.unspill();
                }
                instruction.op0_register().size().max(instruction.memory_size().size())
            }
            _ => return,
        };
        let (address, logging) = (instruction.ip(), Some(start..self.asm.here()));
        self.comparison_sites.push(ComparisonSite {
            address,
            size: size as u8,
            executions: 0,
            logging,
        });
    }

    /// Has the comparison sites with more than so many `executions` log nothing until [`Self::log_all_comparisons`]. A
    /// thread that is within such a site's code is behind the bytes that this changes.
    pub fn stop_logging_above(&mut self, executions: u32) {
        for (id, site) in self
            .comparison_sites
            .iter_mut()
            .enumerate()
            .filter(|(_, it)| it.executions > executions)
        {
            if let Some(code) = site.logging.take() {
                self.unlogged.push((
                    id,
                    code.clone(),
                    self.asm.zone.bytes(code.start, JUMP_LENGTH).to_vec(),
                ));
                self.asm.divert(code.start, code.end);
            }
        }
    }

    /// Ends a run whose comparisons were logged.
    pub fn log_all_comparisons(&mut self) {
        for (id, code, bytes) in self.unlogged.drain(..) {
            self.asm.zone.write(code.start, &bytes);
            self.comparison_sites[id].logging = Some(code);
        }
        if self.level == Level::Comparisons {
            self.comparison_sites.iter_mut().for_each(|site| site.executions = 0);
        }
    }
}

/// Whether `instruction` may compare two integers. Compilers make a short `memcmp` of a `xor` for each word,
/// and in 32-bit code also a comparison of 64 bits.
fn is_comparison(instruction: &Instruction) -> bool {
    let first = instruction.op0_register();
    match instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Sub => first.full_register() != Register::RSP,
        Mnemonic::Xor if instruction.code_size() == CodeSize::Code32 => {
            first.is_gpr32() && first != instruction.op1_register()
        }
        Mnemonic::Xor => {
            first.is_gpr64()
                && first != instruction.op1_register()
                && instruction.try_immediate(1).is_err()
        }
        _ => false,
    }
}
