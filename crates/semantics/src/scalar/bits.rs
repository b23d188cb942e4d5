//! Shifts, rotations, bit tests and counts, and BMI.

use iced_x86::Mnemonic::*;

use super::arithmetic::logic;
use super::result_flags;
use crate::Flag::{self, Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::builder::Builder;
use crate::operands::place_of;
use crate::term::Term;
use crate::{Cell, Operator};

pub(super) fn lift(b: &Builder) -> Option<()> {
    match b.mnemonic() {
        Shl | Sal | Shr | Sar => shift(b),
        Shld | Shrd if b.size_of(0) > 2 => double_shift(b),
        Rol | Ror => rotate(b),
        Rcl | Rcr if b.instruction.try_immediate(1).is_ok_and(|count| count == 1) => {
            rotate_through_carry(b);
        }
        Shlx => b.write(0, b.read(1) << count(b, 2)),
        Shrx => b.write(0, b.read(1) >> count(b, 2)),
        Sarx => b.write(0, b.read(1).shift_signed(count(b, 2))),
        Rorx => b.write(0, b.read(1).binary(Operator::RotateLeft, -count(b, 2))),
        // A register's bit number can reach beyond a memory operand.
        Bt | Bts | Btr | Btc if !(b.is_memory(0) && b.register_of(1).is_gpr()) => test_bit(b),
        Bsf | Bsr => scan(b),
        Tzcnt | Lzcnt | Popcnt => {
            let value = b.read(1);
            let (operator, carry) = match b.mnemonic() {
                Tzcnt => (Operator::TrailingZeros, value.equals(0)),
                Lzcnt => (Operator::LeadingZeros, value.equals(0)),
                _ => (Operator::CountOnes, b.constant(0, 1)),
            };
            let result = value.unary(operator);
            b.clear_flags(&[Overflow, Sign, Parity, Adjust]);
            b.set_flag(Carry, carry);
            b.set_flag(Zero, result.equals(0));
            b.write(0, result);
        }
        Andn => b.write(0, logic(!b.read(1) & b.read(2))),
        Blsi | Blsr | Blsmsk => {
            let value = b.read(1);
            let (result, carry) = match b.mnemonic() {
                Blsi => (value & -value, !value.equals(0)),
                Blsr => (value & (value - 1), value.equals(0)),
                _ => (value ^ (value - 1), value.equals(0)),
            };
            b.write(0, logic(result));
            b.set_flag(Carry, carry);
        }
        Bzhi => {
            let value = b.read(1);
            let kept = b.read_as(2, 8).unsigned(value.bits);
            b.write(0, logic(lowest_bits(value, kept)));
            b.set_flag(Carry, !kept.below(u64::from(value.bits)));
        }
        Bextr => {
            let (value, control) = (b.read(1), b.read_as(2, 16));
            let field = |lowest| control.extract(lowest, 8).unsigned(value.bits);
            b.write(0, logic(lowest_bits(value >> field(0), field(8))));
        }
        _ => return None,
    }
    Some(())
}

fn lowest_bits<'a>(value: Term<'a>, count: Term<'a>) -> Term<'a> {
    value & !(value.like(u64::MAX) << count)
}

/// The count in `operand` as the processor masks it, as wide as the destination.
fn count(b: &Builder, operand: u32) -> Term<'_> {
    let bits = b.size_of(0) * 8;
    let count_mask = if bits == 64 { 63 } else { 31 };
    (b.read_as(operand, 8) & count_mask).unsigned(bits)
}

/// A count of zero leaves the flags as they are.
fn set_flags_unless_zero<'a>(count: Term<'a>, flags: impl IntoIterator<Item = (Flag, Term<'a>)>) {
    let (b, is_zero) = (count.builder, count.equals(0));
    for (flag, value) in flags {
        b.set_flag(flag, is_zero.select(b.keep(Cell::flag(flag), 1), value));
    }
}

fn finish_shift<'a>(count: Term<'a>, value: Term<'a>, result: Term<'a>, carry: Term<'a>) {
    let b = count.builder;
    let flags = [(Carry, carry), (Overflow, (value ^ result).sign()), (Adjust, b.constant(0, 1))];
    set_flags_unless_zero(count, flags.into_iter().chain(result_flags(result)));
    b.write(0, result);
}

fn shift(b: &Builder) {
    let (value, count) = (b.read(0), count(b, 1));
    let (result, carry) = match b.mnemonic() {
        Shr => (value >> count, (value >> (count - 1)).bit(0)),
        Sar => (value.shift_signed(count), value.shift_signed(count - 1).bit(0)),
        _ => (value << count, (value << (count - 1)).sign()),
    };
    finish_shift(count, value, result, carry);
}

fn double_shift(b: &Builder) {
    let (value, incoming, count) = (b.read(0), b.read(1), count(b, 2));
    let rest = count.like(value.bits.into()) - count;
    let (result, carry) = if b.mnemonic() == Shld {
        (value << count | incoming >> rest, (value << (count - 1)).sign())
    } else {
        (value >> count | incoming << rest, (value >> (count - 1)).bit(0))
    };
    finish_shift(count, value, result, carry);
}

fn rotate(b: &Builder) {
    let (value, count) = (b.read(0), count(b, 1));
    let is_left = b.mnemonic() == Rol;
    let result = value.binary(Operator::RotateLeft, if is_left { count } else { -count });
    let carry = if is_left { result.bit(0) } else { result.sign() };
    set_flags_unless_zero(count, [(Carry, carry), (Overflow, (value ^ result).sign())]);
    b.write(0, result);
}

fn rotate_through_carry(b: &Builder) {
    let (value, carry) = (b.read(0), b.flag(Carry));
    let (result, carry) = if b.mnemonic() == Rcl {
        (value.extract(0, value.bits - 1).concat(carry), value.sign())
    } else {
        (carry.concat(value.extract(1, value.bits - 1)), value.bit(0))
    };
    b.set_flag(Carry, carry);
    b.set_flag(Overflow, (value ^ result).sign());
    b.write(0, result);
}

fn test_bit(b: &Builder) {
    let value = b.read(0);
    let index = (b.read_as(1, 8) & u64::from(value.bits - 1)).unsigned(value.bits);
    let bit = value.like(1) << index;
    b.set_flag(Carry, (value >> index).bit(0));
    b.clear_flags(&[Overflow, Sign, Parity, Adjust]);
    match b.mnemonic() {
        Bts => b.write(0, value | bit),
        Btr => b.write(0, value & !bit),
        Btc => b.write(0, value ^ bit),
        _ => {}
    }
}

/// With no bit set, every processor leaves the whole destination as it is, and glibc relies on it.
fn scan(b: &Builder) {
    let value = b.read(1);
    let index = if b.mnemonic() == Bsf {
        value.unary(Operator::TrailingZeros)
    } else {
        value.unary(Operator::LeadingZeros) ^ u64::from(value.bits - 1)
    };
    let (place, bits) = (place_of(b.register_of(0)), if value.bits == 16 { 16 } else { 64 });
    let is_zero = value.equals(0);
    b.put(place, is_zero.select(b.keep(place, bits), index.unsigned(bits)));
    b.set_flag(Zero, is_zero);
    b.clear_flags(&[Carry, Overflow, Sign, Parity, Adjust]);
}
