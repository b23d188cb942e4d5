//! Instructions on general registers.

mod arithmetic;
mod bits;
mod control;
mod moves;
mod strings;

use iced_x86::{ConditionCode, OpKind};

use crate::Flag::{self, Carry, Overflow, Parity, Sign, Zero};
use crate::Operator;
use crate::builder::Builder;
use crate::term::Term;

pub(crate) use control::branch;
pub(crate) use strings::repeats;

/// Lifts the builder's instruction, or returns `None` if there is no model of it here.
pub(crate) fn lift(b: &Builder) -> Option<()> {
    if b.instruction.is_string_instruction() {
        return strings::lift(b);
    }
    let is_general = |operand| {
        b.instruction.op_kind(operand) != OpKind::Register || b.register_of(operand).is_gpr()
    };
    if !(0..b.instruction.op_count()).all(is_general) {
        return moves::load_segment(b);
    }
    moves::lift(b)
        .or_else(|| arithmetic::lift(b))
        .or_else(|| bits::lift(b))
        .or_else(|| control::lift(b))
}

/// The flags that tell of a result alone.
fn result_flags(result: Term<'_>) -> [(Flag, Term<'_>); 3] {
    let parity = !result.extract(0, 8).unary(Operator::CountOnes).bit(0);
    [(Zero, result.equals(0)), (Sign, result.sign()), (Parity, parity)]
}

fn set_result_flags(result: Term<'_>) {
    for (flag, value) in result_flags(result) {
        result.builder.set_flag(flag, value);
    }
}

/// The condition of a `jcc`, `setcc` or `cmovcc`.
fn condition(b: &Builder) -> Option<Term<'_>> {
    use ConditionCode as Code;
    let less = || b.flag(Sign) ^ b.flag(Overflow);
    let code = b.instruction.condition_code();
    let holds = match code {
        Code::None => return None,
        Code::o | Code::no => b.flag(Overflow),
        Code::b | Code::ae => b.flag(Carry),
        Code::e | Code::ne => b.flag(Zero),
        Code::be | Code::a => b.flag(Carry) | b.flag(Zero),
        Code::s | Code::ns => b.flag(Sign),
        Code::p | Code::np => b.flag(Parity),
        Code::l | Code::ge => less(),
        Code::le | Code::g => less() | b.flag(Zero),
    };
    let negated = [Code::no, Code::ae, Code::ne, Code::a, Code::ns, Code::np, Code::ge, Code::g];
    Some(if negated.contains(&code) { !holds } else { holds })
}
