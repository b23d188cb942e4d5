//! Sums, products, quotients and logic, with their flags.

use iced_x86::Mnemonic::*;
use iced_x86::Register::{AH, AL, RAX, RDX};

use super::set_result_flags;
use crate::Flag::{Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::builder::Builder;
use crate::operands::place_of;
use crate::term::Term;
use crate::{Operator, Relation};

pub(super) fn lift(b: &Builder) -> Option<()> {
    match b.mnemonic() {
        Add | Adc => {
            let (left, right) = operands(b);
            b.write(0, add(left, right, (b.mnemonic() == Adc).then(|| b.flag(Carry))));
        }
        Sub | Sbb | Cmp => {
            let (left, right) = cancelling_operands(b);
            let borrow = (b.mnemonic() == Sbb).then(|| b.flag(Carry));
            let is_cmp = b.mnemonic() == Cmp;
            b.compare(if is_cmp { Relation::Order } else { Relation::Difference }, left, right);
            let difference = subtract(left, right, borrow);
            if !is_cmp {
                b.write(0, difference);
            }
        }
        Neg => {
            let value = b.read(0);
            b.write(0, subtract(value.like(0), value, None));
        }
        Inc | Dec => {
            let value = b.read(0);
            let (result, overflow) = if b.mnemonic() == Inc {
                (value + 1, value.equals(crate::mask(value.bits) >> 1))
            } else {
                (value - 1, value.equals(1 << (value.bits - 1)))
            };
            set_sum_flags(value, value.like(1), result, overflow);
            b.write(0, result);
        }
        Adcx | Adox => {
            let flag = if b.mnemonic() == Adcx { Carry } else { Overflow };
            let (left, right) = operands(b);
            let (sum, carry) = sum_and_carry(left, right, Some(b.flag(flag)));
            b.set_flag(flag, carry);
            b.write(0, sum);
        }
        Xadd => {
            let (left, right) = operands(b);
            let sum = add(left, right, None);
            b.write(1, left);
            b.write(0, sum);
        }
        Cmpxchg => compare_exchange(b),
        Not => b.write(0, !b.read(0)),
        And | Or => {
            let (left, right) = operands(b);
            b.write(0, logic(if b.mnemonic() == And { left & right } else { left | right }));
        }
        Xor => {
            let (left, right) = cancelling_operands(b);
            b.compare(Relation::Difference, left, right);
            b.write(0, logic(left ^ right));
        }
        Test if b.are_same(0, 1) => {
            let value = logic(b.read(0));
            b.compare(Relation::Order, value, value.like(0));
        }
        Test => {
            let (left, right) = operands(b);
            b.compare(Relation::CommonBits, left, right);
            logic(left & right);
        }
        Mul | Imul if b.instruction.op_count() == 1 => {
            let factor = b.read(0);
            let accumulator = b.get(place_of(RAX), factor.bits);
            let (high, low) = multiply(accumulator, factor, b.mnemonic() == Imul);
            write_pair(high, low);
        }
        Imul => {
            let first = b.instruction.op_count() - 2;
            let left = b.read(first);
            b.write(0, multiply(left, b.read_as(first + 1, left.bits), true).1);
        }
        Mulx => {
            let factor = b.read(2);
            let other = b.get(place_of(RDX), factor.bits);
            b.write(1, other * factor);
            b.write(0, other.binary(Operator::MultiplyHigh { signed: false }, factor));
        }
        Div | Idiv => divide(b, b.mnemonic() == Idiv),
        _ => return None,
    }
    Some(())
}

fn operands(b: &Builder) -> (Term<'_>, Term<'_>) {
    let left = b.read(0);
    (left, b.read_as(1, left.bits))
}

/// The operands of an instruction whose result is the same whenever they are one register.
fn cancelling_operands(b: &Builder) -> (Term<'_>, Term<'_>) {
    let (left, right) = operands(b);
    if b.are_same(0, 1) { (left.like(0), left.like(0)) } else { (left, right) }
}

fn sum_and_carry<'a>(
    left: Term<'a>,
    right: Term<'a>,
    carry: Option<Term<'a>>,
) -> (Term<'a>, Term<'a>) {
    let Some(carry) = carry else {
        let sum = left + right;
        return (sum, sum.below(left));
    };
    let sum = left + right + carry.unsigned(left.bits);
    (sum, sum.below(left) | (carry & sum.equals(left)))
}

fn add<'a>(left: Term<'a>, right: Term<'a>, carry: Option<Term<'a>>) -> Term<'a> {
    let (sum, carry) = sum_and_carry(left, right, carry);
    left.builder.set_flag(Carry, carry);
    set_sum_flags(left, right, sum, ((left ^ sum) & (right ^ sum)).sign());
    sum
}

pub(super) fn subtract<'a>(left: Term<'a>, right: Term<'a>, borrow: Option<Term<'a>>) -> Term<'a> {
    let (mut difference, mut below, mut less) = (left - right, left.below(right), left.less(right));
    if let Some(borrow) = borrow {
        let borrow_decides = borrow & left.equals(right);
        difference = difference - borrow.unsigned(left.bits);
        (below, less) = (below | borrow_decides, less | borrow_decides);
    }
    left.builder.set_flag(Carry, below);
    // Written so, the `sign ^ overflow` of a signed branch simplifies to the comparison itself.
    set_sum_flags(left, right, difference, difference.sign() ^ less);
    difference
}

fn set_sum_flags<'a>(left: Term<'a>, right: Term<'a>, result: Term<'a>, overflow: Term<'a>) {
    left.builder.set_flag(Overflow, overflow);
    left.builder.set_flag(Adjust, (left ^ right ^ result).bit(4));
    set_result_flags(result);
}

/// Sets the flags as `and` does for `result`.
pub(super) fn logic(result: Term<'_>) -> Term<'_> {
    result.builder.clear_flags(&[Carry, Overflow, Adjust]);
    set_result_flags(result);
    result
}

fn multiply<'a>(left: Term<'a>, right: Term<'a>, signed: bool) -> (Term<'a>, Term<'a>) {
    let b = left.builder;
    let (high, low) = (left.binary(Operator::MultiplyHigh { signed }, right), left * right);
    let extension = if signed { low.shift_signed(u64::from(low.bits - 1)) } else { low.like(0) };
    let overflow = !high.equals(extension);
    b.set_flag(Carry, overflow);
    b.set_flag(Overflow, overflow);
    b.clear_flags(&[Zero, Sign, Parity, Adjust]);
    (high, low)
}

fn divide(b: &Builder, signed: bool) {
    let divisor = b.read(0);
    let bits = divisor.bits;
    let high = b.get(place_of(if bits == 8 { AH } else { RDX }), bits);
    let operands = [high, b.get(place_of(RAX), bits), divisor];
    let quotient = b.compute(Operator::Divide { signed }, bits, &operands);
    write_pair(b.compute(Operator::Remainder { signed }, bits, &operands), quotient);
    b.clear_flags(&[Carry, Overflow, Zero, Sign, Parity, Adjust]);
}

fn write_pair(high: Term<'_>, low: Term<'_>) {
    low.builder.set_register(AL, low);
    low.builder.set_register(if low.bits == 8 { AH } else { RDX }, high);
}

fn compare_exchange(b: &Builder) {
    let (found, new) = operands(b);
    let expected = b.get(place_of(RAX), found.bits);
    b.compare(Relation::Order, expected, found);
    let same = subtract(expected, found, None).equals(0);
    // A register that is not written keeps its upper half.
    let write_if = |condition: Term<'_>, register, value: Term<'_>| {
        let (place, bits) = (place_of(register), if value.bits == 32 { 64 } else { value.bits });
        b.put(place, condition.select(value.unsigned(bits), b.keep(place, bits)));
    };
    if b.is_memory(0) {
        b.write(0, same.select(new, found));
    } else {
        write_if(same, b.register_of(0), new);
    }
    write_if(!same, RAX, found);
}
