//! Instructions without a model: all that they write depends on all that they read.
//!
//! The decoder knows which registers, flags and memory any instruction uses. Their new values are
//! taken from the trace, so the replay stays right, and tied to the sources by `Opaque`. Taint then
//! over-approximates, and the solver treats the results as constants.

use iced_x86::{
    CpuidFeature, FlowControl, InstructionInfo, OpAccess, Register, RflagsBits, UsedMemory,
};

use crate::builder::Builder;
use crate::operands::{MemoryOperand, peek, place_of, vector_place};
use crate::scalar::{branch, repeats};
use crate::term::Term;
use crate::{Cell, Flag, Output};

/// Of a larger memory operand, such as a saved x87 state, only this much is followed.
const MAX_OPERAND_BYTES: usize = 512;

pub(crate) fn lift(b: &Builder, info: &InstructionInfo) {
    // Nothing can be recorded after a far jump or a trap.
    if b.instruction.flow_control() != FlowControl::Next {
        return;
    }
    let memory: Vec<_> = info
        .used_memory()
        .iter()
        .filter(|operand| operand.access() != OpAccess::NoMemAccess && operand.vsib_size() == 0)
        .map(|&operand| (operand, b.access(operand)))
        .collect();
    let registers = info.used_registers().iter().map(|used| (used.register(), used.access()));
    let is_x87 = uses_x87(b);

    let mut sources = Vec::new();
    for (register, access) in registers.clone() {
        if depends_on_old(access) && !only_addresses(b, register) && !register.is_st() {
            sources.extend(parts(b, register));
        }
    }
    for &(operand, memory) in memory.iter().filter(|(operand, _)| depends_on_old(operand.access()))
    {
        sources.extend(contents(b, &operand, memory));
    }
    sources.extend(flags(b.instruction.rflags_read()).map(|flag| b.flag(flag)));
    if is_x87 {
        sources.push(x87_stack(b));
    }
    let all = b.constant(0, 8).depending_on(sources);

    if is_x87 {
        b.put(Cell::OTHER, all);
    }
    for (register, _) in registers.filter(|&(register, access)| writes(access) && !register.is_st())
    {
        write_register(b, register, all);
    }
    for &(operand, memory) in memory.iter().filter(|(operand, _)| writes(operand.access())) {
        for (offset, bits) in chunks(&operand) {
            memory.store(offset, b.constant(0, bits).depending_on([all]));
        }
    }
    let computed = b.instruction.rflags_written() | b.instruction.rflags_undefined();
    for flag in flags(b.instruction.rflags_modified()) {
        let value = b.recorded(Output::Flags, 0, 16).bit(flag.bit());
        b.set_flag(flag, value.depending_on(flags(computed).any(|f| f == flag).then_some(all)));
    }
    if repeats(&b.instruction) {
        branch(b.constant(0, 1).depending_on([all]), b.instruction.ip());
    }
}

fn depends_on_old(access: OpAccess) -> bool {
    !matches!(access, OpAccess::Write | OpAccess::None | OpAccess::NoMemAccess)
}

fn writes(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

/// Whether `register` serves only to address memory, which is no flow of its value.
fn only_addresses(b: &Builder, register: Register) -> bool {
    let instruction = &b.instruction;
    (register == instruction.memory_base() || register == instruction.memory_index())
        && (0..instruction.op_count()).all(|operand| b.register_of(operand) != register)
}

fn flags(set: u32) -> impl Iterator<Item = Flag> {
    use RflagsBits as Bits;
    let bits = [Bits::CF, Bits::PF, Bits::AF, Bits::ZF, Bits::SF, Bits::OF, Bits::DF];
    Flag::ALL.into_iter().zip(bits).filter(move |(_, bit)| set & bit != 0).map(|(flag, _)| flag)
}

fn is_ymm_or_less(register: Register) -> bool {
    register.is_vector_register() && register.number() < 16
}

fn is_other(register: Register) -> bool {
    register.is_mm() || register.is_k() || register.is_vector_register()
}

fn parts(b: &Builder, register: Register) -> Vec<Term<'_>> {
    if register.is_gpr() {
        vec![b.register(register)]
    } else if is_ymm_or_less(register) {
        let quarters = 0..(register.size() as u8 / 8).min(4);
        quarters.map(|quarter| b.get(Cell::vector(register.number() as u8, quarter), 64)).collect()
    } else {
        is_other(register).then(|| b.get(Cell::OTHER, 8)).into_iter().collect()
    }
}

fn write_register(b: &Builder, register: Register, all: Term<'_>) {
    if register.is_gpr() {
        let place = place_of(register);
        let output = Output::General(register.full_register());
        // The decoder names the whole register where writing its low half clears the rest.
        let is_half = b.register_of(0) == register.full_register32();
        let bits = if is_half { 32 } else { register.size() as u8 * 8 };
        b.set_register(register, b.recorded(output, place.offset, bits).depending_on([all]));
    } else if is_ymm_or_less(register) {
        let index = register.number() as u8;
        let computed = if b.register_of(0).is_xmm() { 16 } else { 32 };
        for offset in (0..register.size().min(32) as u8).step_by(8) {
            let value = b.recorded(Output::Vector(index), offset, 64);
            let source = (offset < computed).then_some(all);
            b.put(vector_place(index, offset), value.depending_on(source));
        }
    } else if is_other(register) {
        b.put(Cell::OTHER, all.depending_on([b.keep(Cell::OTHER, 8)]));
    }
}

/// The offsets and widths of values that cover `operand`.
fn chunks(operand: &UsedMemory) -> impl Iterator<Item = (u16, u8)> {
    let size = operand.memory_size().size().min(MAX_OPERAND_BYTES);
    (0..size).step_by(8).map(move |offset| (offset as u16, (size - offset).min(8) as u8 * 8))
}

fn contents<'a>(b: &'a Builder, operand: &UsedMemory, memory: MemoryOperand<'a>) -> Vec<Term<'a>> {
    let read = |(offset, bits)| match memory.is_loaded() {
        true => memory.load(offset as u8, bits),
        false => peek(memory.address + u64::from(offset), b.constant(0, bits)),
    };
    chunks(operand).map(read).collect()
}

fn uses_x87(b: &Builder) -> bool {
    use CpuidFeature::{FPU, FPU287, FPU387};
    let instruction = &b.instruction;
    // The control word holds no data.
    let is_control = matches!(b.mnemonic(), iced_x86::Mnemonic::Fnstcw | iced_x86::Mnemonic::Fldcw);
    !is_control && instruction.cpuid_features().iter().any(|f| matches!(f, FPU | FPU287 | FPU387))
}

/// What the x87 registers depend on. A push on an empty stack starts afresh, or one marked
/// `long double` would mark all later ones.
fn x87_stack(b: &Builder) -> Term<'_> {
    let growth = -b.instruction.fpu_stack_increment_info().increment();
    let depth = b.keep(Cell::X87_DEPTH, 8);
    b.put(Cell::X87_DEPTH, depth + growth as u64);
    if growth > 0 {
        depth.equals(0).select(b.constant(0, 8), b.keep(Cell::OTHER, 8))
    } else {
        b.get(Cell::OTHER, 8)
    }
}
