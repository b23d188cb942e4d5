//! What the detectors need to know of a function's frame. The unwind tables tell where a function lies
//! and which registers it saves, and its code tells the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use iced_x86::{CodeSize, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use inscio_address::Address;
use inscio_agent::layout::Guard;

use super::Code;
use super::arrays::{self, Arrays};
use crate::Unwinder;

/// Where the C library keeps the stack protector's secret, in a 64-bit and in a 32-bit program.
const SECRETS: [(Register, u64); 2] = [(Register::FS, 0x28), (Register::GS, 0x14)];
/// The store of a canary follows the load of that within so many instructions.
const MAX_CANARY_DISTANCE: usize = 8;

/// A larger function is passed over.
const MAX_SIZE: u64 = 1 << 20;

#[derive(Debug, Default)]
pub(super) struct Function {
    end: u64,
    /// The instructions that save a register or store the canary.
    guards: Vec<(u64, Guard)>,
    /// The instructions that go through a walking pointer, with its step.
    walks: Vec<(u64, i16)>,
    pub arrays: Option<Arrays>,
    /// Whether `rbp` points to its frame.
    pub has_frame_pointer: bool,
    /// Whether it keeps values below the stack pointer, which room that it then makes would hold.
    pub uses_red_zone: bool,
    /// Whether it searches with vectors, or a word at a time. Such code reads past the end, and may branch on what it finds there.
    pub scans: bool,
}

impl Function {
    fn new(instructions: &[Instruction], mut pushes: u16) -> Self {
        let (mut function, mut has_made_room) = (Self::default(), false);
        for (index, it) in instructions.iter().enumerate() {
            let (first, second) = (it.op0_register(), it.op1_register());
            let is_below =
                |base| it.memory_base() == base && (it.memory_displacement64() as i64) < 0;
            match it.mnemonic() {
                Mnemonic::Push if first.is_gpr64() && pushes & 1 << first.number() != 0 => {
                    pushes &= !(1 << first.number());
                    function.guards.push((it.ip(), Guard::SavedRegister));
                }
                Mnemonic::Mov
                    if SECRETS.contains(&(it.segment_prefix(), it.memory_displacement64())) =>
                {
                    let mut next = instructions[index + 1..].iter().take(MAX_CANARY_DISTANCE);
                    let store = next.find(|it| {
                        [it.op0_register(), it.op1_register()]
                            .iter()
                            .any(|it| it.full_register() == first)
                    });
                    let is_to_frame = |it: &&Instruction| {
                        (it.mnemonic(), it.op0_kind()) == (Mnemonic::Mov, OpKind::Memory)
                            && [Register::RSP, Register::RBP].contains(&it.memory_base())
                    };
                    function
                        .guards
                        .extend(store.filter(is_to_frame).map(|it| (it.ip(), Guard::Canary)));
                }
                Mnemonic::Mov => {
                    function.has_frame_pointer |= (first, second) == (Register::RBP, Register::RSP)
                }
                Mnemonic::Sub | Mnemonic::Add => has_made_room |= first == Register::RSP,
                _ => {}
            }
            function.scans |= is_search(it);
            let is_early_store =
                function.has_frame_pointer && !has_made_room && it.op0_kind() == OpKind::Memory;
            function.uses_red_zone |=
                is_below(Register::RSP) || is_early_store && is_below(Register::RBP);
        }
        let canary = function.guards.iter().find(|it| it.1 == Guard::Canary).map(|it| it.0);
        Self {
            arrays: Arrays::of(instructions, canary),
            walks: arrays::walks(instructions),
            ..function
        }
    }

    /// By how much the pointer moves that the instruction at `address` goes through, if that walks.
    pub fn step_at(&self, address: u64) -> Option<i16> {
        self.walks.binary_search_by_key(&address, |it| it.0).ok().map(|index| self.walks[index].1)
    }

    /// What the instruction at `address` writes to the frame.
    pub fn guard_at(&self, address: u64) -> Guard {
        self.guards.iter().find(|it| it.0 == address).map_or(Guard::Absent, |it| it.1)
    }
}

/// A 32-bit instruction with the registers and the signed numbers that it would have in 64-bit code,
/// so that one analysis serves both. It may have no encoding any more.
fn with_whole_registers(mut instruction: Instruction) -> Instruction {
    if instruction.code_size() != CodeSize::Code32 {
        return instruction;
    }
    let whole =
        |register: Register| if register.is_gpr32() { register.full_register() } else { register };
    for operand in 0..instruction.op_count() {
        match instruction.op_kind(operand) {
            OpKind::Register => {
                instruction.set_op_register(operand, whole(instruction.op_register(operand)))
            }
            OpKind::Immediate32 => instruction.set_op_kind(operand, OpKind::Immediate32to64),
            OpKind::Memory => {
                instruction.set_memory_base(whole(instruction.memory_base()));
                instruction.set_memory_index(whole(instruction.memory_index()));
                instruction
                    .set_memory_displacement64(instruction.memory_displacement32() as i32 as u64);
            }
            _ => {}
        }
    }
    instruction
}

fn is_search(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    /// Added to a word of four bytes, each of these shows which of them is zero.
    const ZERO_FINDERS: [u32; 2] = [0xfefe_feff, 0x7efe_feff];
    let number =
        instruction.try_immediate(1).map_or(instruction.memory_displacement32(), |it| it as u32);
    instruction.code_size() == CodeSize::Code32 && ZERO_FINDERS.contains(&number)
        || matches!(
            instruction.mnemonic(),
            Pmovmskb
                | Vpmovmskb
                | Pcmpistri
                | Vpcmpistri
                | Pcmpistrm
                | Vpcmpistrm
                | Kmovd
                | Kmovq
                | Kortestd
                | Kortestq
        )
}

/// The functions that have been asked about, by their layer and their start.
#[derive(Default)]
pub(super) struct Functions {
    unwinder: Unwinder,
    known: BTreeMap<(usize, u64), Arc<Function>>,
}

impl Functions {
    /// `None` for code that no unwind table covers.
    pub fn at(&mut self, address: u64, code: &Code) -> Option<Arc<Function>> {
        let before = self.known.range((code.layer, 0)..=(code.layer, address)).next_back();
        if let Some((_, known)) = before.filter(|(_, it)| address < it.end) {
            return Some(known.clone());
        }
        let extent = self.unwinder.extent(code.module_at(address)?, Address(address))?;
        let (start, end) = (extent.code.start, extent.code.end);
        let mut bytes = vec![0; end.checked_sub(start).filter(|&size| size <= MAX_SIZE)? as usize];
        code.memory.read(Address(start), &mut bytes).ok()?;
        let instructions = Decoder::with_ip(code.width.bits(), &bytes, start, DecoderOptions::NONE)
            .into_iter()
            .map(with_whole_registers)
            .collect::<Vec<_>>();
        let function = Arc::new(Function { end, ..Function::new(&instructions, extent.pushes) });
        self.known.insert((code.layer, start), function.clone());
        Some(function)
    }
}
