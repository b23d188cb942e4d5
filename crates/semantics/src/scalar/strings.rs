//! String instructions. `rep movs` and `rep stos` are lifted whole, the others one round at a time.

use iced_x86::Register::{self, RAX, RCX, RDI, RSI};
use iced_x86::{Instruction, Mnemonic::*, OpAccess, OpKind};

use super::arithmetic::subtract;
use super::control::branch;
use crate::builder::Builder;
use crate::operands::place_of;
use crate::term::Term;
use crate::{Action, Flag, Relation};

pub(super) fn lift(b: &Builder) -> Option<()> {
    let instruction = &b.instruction;
    let has = |kind| instruction.op_kinds().any(|operand| operand == kind);
    let (source, target) = match b.word_bits() {
        32 => (OpKind::MemorySegESI, OpKind::MemoryESEDI),
        _ => (OpKind::MemorySegRSI, OpKind::MemoryESRDI),
    };
    let pointers = [(RSI, has(source)), (RDI, has(target))];
    let is_flat = !matches!(instruction.segment_prefix(), Register::FS | Register::GS);
    if !is_flat || pointers.iter().all(|&(_, is_used)| !is_used) {
        return None;
    }

    let element = instruction.memory_size();
    let (size, bits) = (element.size() as u64, element.size() as u8 * 8);
    let repeats = repeats(instruction);
    let down = b.flag(Flag::Direction);
    let step = down.select(b.constant(size.wrapping_neg(), 64), size);
    let advance = |distance: Term<'_>| {
        for (pointer, _) in pointers.into_iter().filter(|&(_, is_used)| is_used) {
            b.set_register(pointer, b.register(pointer) + distance);
        }
    };
    let load = |pointer| b.access_at(pointer, 0, element, OpAccess::Read).load(0, bits);
    let accumulator = || b.get(place_of(RAX), bits);

    let mut equal = None;
    match b.mnemonic() {
        Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq if repeats => {
            let rounds = b.register(RCX);
            let (to, count, down) = (b.register(RDI).value, rounds.value, down.value);
            let action = if has(source) {
                Action::Copy { to, from: b.register(RSI).value, count, down }
            } else {
                Action::Fill { to, value: accumulator().value, count, down }
            };
            b.emit(action, bits);
            advance(rounds * step);
            b.set_register(RCX, rounds.like(0));
            return Some(());
        }
        Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq => {
            let value = if has(source) { load(RSI) } else { accumulator() };
            b.access_at(RDI, 0, element, OpAccess::Write).store(0, value);
        }
        Lodsb | Lodsw | Lodsd | Lodsq => b.set_register(RAX, load(RSI)),
        Cmpsb | Cmpsw | Cmpsd | Cmpsq | Scasb | Scasw | Scasd | Scasq => {
            let left = if has(source) { load(RSI) } else { accumulator() };
            let right = load(RDI);
            b.compare(Relation::Order, left, right);
            equal = Some(subtract(left, right, None).equals(0));
        }
        _ => return None,
    }
    advance(step);
    if repeats {
        let left = b.register(RCX) - 1;
        b.set_register(RCX, left);
        let goes_on = match equal {
            Some(equal) if instruction.has_repne_prefix() => !left.equals(0) & !equal,
            Some(equal) => !left.equals(0) & equal,
            None => !left.equals(0),
        };
        branch(goes_on, instruction.ip());
    }
    Some(())
}

/// Whether `instruction` is a string instruction with a `rep` prefix of any kind.
pub(crate) fn repeats(instruction: &Instruction) -> bool {
    instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
}
