//! Random encodings of every instruction, and random states to run them on.

use std::collections::BTreeMap;

use fastrand::Rng;
use iced_x86::{Code, CodeSize, Decoder, Instruction, InstructionInfoFactory, Mnemonic, Register};
use inscio_semantics::Flag;

use crate::cpu::{CODE, DATA, FLAGS, MEMORY_AT, STATE, State, VECTORS};

#[derive(Clone)]
pub struct Encoding {
    pub instruction: Instruction,
    pub bytes: Vec<u8>,
}

/// Up to `each` encodings with a memory operand and as many without, of every legacy and VEX code.
pub fn encodings(random: &mut Rng, each: usize, bits: u32) -> Vec<Encoding> {
    let mut found = BTreeMap::<(Code, bool), Vec<Encoding>>::new();
    for _ in 0..1_500_000 {
        let mut bytes = Vec::new();
        if random.bool() {
            // Most instructions that name no third register need these bits set.
            let unused = if random.bool() { 0x78 } else { 0 };
            bytes.extend([0xc4, random.u8(..8) << 5 | random.u8(1..4), random.u8(..) | unused]);
        } else {
            bytes.extend(
                [&[][..], &[], &[0x66], &[0x66], &[0xf2], &[0xf3], &[0x66, 0xf3], &[0x67]]
                    [random.usize(..8)],
            );
            bytes.extend((bits == 64 && random.bool()).then(|| random.u8(0x40..0x50)));
            bytes.extend(
                [&[][..], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][random.usize(..5)],
            );
        }
        bytes.extend([random.u8(..), random.u8(..) | if random.bool() { 0xc0 } else { 0 }]);
        bytes.extend((0..10).map(|_| if random.bool() { random.u8(..) } else { random.u8(..20) }));
        let instruction = Decoder::with_ip(bits, &bytes, CODE, 0).decode();
        let is_flat = instruction.segment_prefix() == Register::None
            && (bits == 64 || !bytes[..instruction.len()].contains(&0x67));
        if !instruction.is_invalid() && is_flat {
            let has_memory = instruction.op_kinds().any(|kind| kind == iced_x86::OpKind::Memory);
            let known = found.entry((instruction.code(), has_memory)).or_default();
            if known.len() < each {
                known.push(Encoding { instruction, bytes: bytes[..instruction.len()].to_vec() });
            }
        }
    }
    found.into_values().flatten().collect()
}

/// Eight bytes that are often at the edge of a lane's range, or like others.
fn word(random: &mut Rng) -> u64 {
    match random.u8(..8) {
        0 => random.u64(..70),
        1 => random.u64(..3).wrapping_neg(),
        2 => (1u64 << ((8 << random.u8(..4)) - 1)) - random.u64(..2),
        3 => u64::from_le_bytes([0; 8].map(|_| [0, 1, 0x7f, 0x80, 0xff][random.usize(..5)])),
        4 => u64::from_le_bytes([0; 8].map(|_| random.u8(b'a'..b'd'))),
        5 => (random.f64() * 100.0 - 50.0).to_bits(),
        _ => random.u64(..),
    }
}

/// A state in which `instruction` is likely to find its memory.
pub fn state(instruction: &Instruction, random: &mut Rng) -> State {
    let mut state = State(vec![0; STATE]);
    (0..STATE).step_by(8).for_each(|at| state.write(at, 8, word(random)));
    state.write(FLAGS, 8, 0x202);
    Flag::ALL.into_iter().for_each(|flag| state.set_flag(flag, random.bool()));
    let general = |register: Register| register.full_register().number() * 8;
    if instruction.is_string_instruction() {
        state.write(general(Register::RCX), 8, random.u64(1..12));
    }
    if matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv) && random.bool() {
        state.write(general(Register::RDX), 8, random.u64(..2).wrapping_neg());
    }
    for memory in InstructionInfoFactory::new().info(instruction).used_memory() {
        let mut rest = memory.displacement();
        if memory.index().is_gpr() {
            let index = random.u64(..8);
            state.write(general(memory.index()), 8, index);
            rest = rest.wrapping_add(index * u64::from(memory.scale()));
        } else if memory.vsib_size() != 0 {
            let size = memory.vsib_size() as usize;
            for at in (0..32).step_by(size) {
                state.write(
                    VECTORS + memory.index().number() * 32 + at,
                    size,
                    random.i64(-8..8) as u64,
                );
            }
        }
        if memory.base().is_gpr() {
            let target = DATA
                + 512
                + if instruction.is_string_instruction() { random.u64(..6) * 8 } else { 0 };
            state.write(general(memory.base()), 8, target.wrapping_sub(rest));
        }
    }
    if instruction.code_size() == CodeSize::Code32 {
        (4..FLAGS).step_by(8).for_each(|upper_half| state.write(upper_half, 4, 0));
    }
    state
}

/// Where some byte lies that `instruction` takes as data.
pub fn operand_byte(instruction: &Instruction, random: &mut Rng) -> Option<usize> {
    let operand = random.choice(0..instruction.op_count())?;
    let register = instruction.op_register(operand);
    let addresses =
        [instruction.memory_base(), instruction.memory_index()].map(Register::full_register);
    match instruction.op_kind(operand) {
        iced_x86::OpKind::Memory => {
            Some(MEMORY_AT + 512 + random.choice(0..instruction.memory_size().size())?)
        }
        _ if addresses.contains(&register.full_register()) => None,
        _ if register.is_gpr() => {
            Some(register.full_register().number() * 8 + random.usize(..register.size()))
        }
        _ if register.is_vector_register() => {
            Some(VECTORS + register.number() * 32 + random.usize(..register.size()))
        }
        _ => None,
    }
}
