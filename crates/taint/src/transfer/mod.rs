//! What each operator makes of its operands' markings: the taint propagation rules.
//!
//! The rule: if changing one input byte could change a bit of the result, while the path stays the
//! same, then that bit is marked and its byte's markings hold that input byte.
//!
//! To mark little more than that, the rules look at the concrete values. An operand's unmarked bits
//! are fixed, so it lies between its value with all marked bits clear and with all set. Those
//! bounds tell how far a carry can go, and whether a comparison could come out otherwise.

use inscio_semantics::{Operator, mask};

use crate::marking::{Marks, Sets};
use crate::word::{Word, byte_of, bytes_in};

/// The lowest bit of each byte but the first.
const CARRIES_INTO_BYTES: u64 = 0x0101_0101_0101_0100;

/// An operand, marked or not.
#[derive(Clone, Copy)]
pub(crate) struct Argument<'a> {
    pub value: u64,
    pub width: u8,
    pub word: &'a Word,
}

impl Argument<'_> {
    /// The value with every marked bit clear.
    fn lowest(self) -> u64 {
        self.value & !self.word.bits
    }

    /// The value with every marked bit set.
    fn highest(self) -> u64 {
        self.value | self.word.bits
    }

    fn is_marked(self) -> bool {
        self.word.bits != 0
    }
}

/// Every bit up to the highest of `value`.
fn up_to(value: u64) -> u64 {
    u64::MAX.unbounded_shr(value.leading_zeros())
}

/// Every bit from the lowest of `value` up.
fn from_lowest(value: u64) -> u64 {
    value | value.wrapping_neg()
}

/// Gives `word`, which is unmarked, the markings of `result`, which has `width` bits.
///
/// It is filled in place because copying words costs more than all the rest.
#[inline]
pub(crate) fn transfer(
    operator: Operator,
    [a, b, c]: [Argument<'_>; 3],
    (result, width): (u64, u8),
    word: &mut Word,
    sets: &mut Sets,
) {
    use Operator::*;
    let moved = |bits| operator.evaluate(width, a.width, [bits, b.value, 0]);
    // Makes `bits` depend on every byte of every operand.
    let mut mixed = |bits: u64| {
        let mut marks = Marks::NONE;
        for side in &[a, b, c][..operator.arity()] {
            marks = side.word.union(u64::MAX, marks, sets);
        }
        word.add(bits & mask(width), marks, sets);
    };
    match operator {
        ZeroExtend => *word = *a.word,
        Not => overlay(word, a.word, u64::MAX, sets),
        SignExtend | SwapBytes => rearrange(word, a.word, true, moved, sets),
        Extract(lowest) => rearrange(word, a.word, lowest % 8 == 0, moved, sets),
        Concat => {
            rearrange(word, a.word, b.width % 8 == 0, |bits| bits << b.width, sets);
            overlay(word, b.word, u64::MAX, sets);
            word.copies |= b.word.copies;
        }
        ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft => {
            let is_whole = b.value % 8 == 0 && b.value < width.into() && !b.is_marked();
            rearrange(word, a.word, is_whole, moved, sets);
            if b.is_marked() {
                let count = b.word.all_marks(sets);
                word.add(shifted_bits(operator, a, b) & mask(width), count, sets);
            }
        }
        And => bitwise(word, [(a, b.highest()), (b, a.highest())], result, sets),
        Or => bitwise(word, [(a, !b.lowest()), (b, !a.lowest())], result, sets),
        Xor => bitwise(word, [(a, u64::MAX), (b, u64::MAX)], result, sets),
        Add | Subtract => sum(word, a, b, operator == Subtract, result, sets),
        Multiply => product(word, a, b, sets),
        MultiplyHigh { signed: false } => {
            mixed(up_to(operator.evaluate(width, width, [a.highest(), b.highest(), 0])));
        }
        Divide { signed: false } if a.highest() == 0 => {
            mixed(up_to(b.highest() / c.lowest().max(1)))
        }
        Remainder { signed: false } => mixed(up_to(c.highest().saturating_sub(1))),
        MultiplyHigh { .. } | Divide { .. } | Remainder { .. } | Opaque => mixed(u64::MAX),
        CountOnes => mixed(up_to(a.highest().count_ones().into())),
        TrailingZeros | LeadingZeros => {
            // What lies beyond the first set bit is never looked at.
            let seen = match operator {
                _ if a.value == 0 => u64::MAX,
                TrailingZeros => a.value ^ (a.value - 1),
                _ => !(up_to(a.value) >> 1),
            };
            if a.word.bits & seen != 0 {
                word.add(up_to(width.into()), a.word.union(seen, Marks::NONE, sets), sets);
            }
        }
        Equal if (a.value ^ b.value) & !(a.word.bits | b.word.bits) != 0 => {}
        Below if is_decided(a, b, 0) => {}
        Less if is_decided(a, b, 1 << (a.width - 1)) => {}
        Equal | Below | Less => mixed(1),
        Select => {
            let chosen = if a.value != 0 { b.word } else { c.word };
            overlay(word, chosen, u64::MAX, sets);
            if a.is_marked() {
                word.add(b.word.bits | c.word.bits | (b.value ^ c.value), a.word.marks[0], sets);
            } else {
                word.copies = chosen.copies;
            }
        }
    }
}

/// For a function that only moves bits about. If it moves `whole` bytes, copies stay copies.
#[inline]
fn rearrange(
    word: &mut Word,
    source: &Word,
    whole: bool,
    moved: impl Fn(u64) -> u64,
    sets: &mut Sets,
) {
    for index in bytes_in(source.bits) {
        let bits = moved(source.bits & (0xff << (index * 8)));
        word.add(bits, source.marks[index], sets);
        if whole && source.is_copy(index) {
            let lowest = bits.trailing_zeros() as usize / 8 % 8;
            word.copies |= u8::from(byte_of(bits, lowest) == 0xff) << lowest;
        }
    }
}

/// Adds those markings of `source` that lie in `bits`, each to the same byte.
#[inline]
fn overlay(word: &mut Word, source: &Word, bits: u64, sets: &mut Sets) {
    word.bits |= source.bits & bits;
    for index in bytes_in(source.bits & bits) {
        word.marks[index] = sets.merge(word.marks[index], source.marks[index]);
    }
}

/// The bits that a shift can change when its count is marked.
fn shifted_bits(operator: Operator, value: Argument<'_>, count: Argument<'_>) -> u64 {
    let farthest = count.highest().min(64) as u32;
    let is_negative = value.highest() >> (value.width - 1) != 0;
    match operator {
        _ if value.highest() == 0 => 0,
        Operator::ShiftLeft => {
            from_lowest(value.highest()) & !(!up_to(value.highest())).unbounded_shl(farthest)
        }
        Operator::ShiftRight => up_to(value.highest()),
        Operator::ShiftRightSigned if !is_negative => up_to(value.highest()),
        _ => u64::MAX,
    }
}

/// The copies of `side` that come through to `result` as they are, where `others` does not touch them.
#[inline]
fn surviving_copies(side: Argument<'_>, others: u64, result: u64) -> u8 {
    if side.word.copies == 0 {
        return 0;
    }
    bytes_in(others | (side.value ^ result))
        .fold(side.word.copies, |copies, index| copies & !(1 << index))
}

/// Each operand comes with the bits at which the other lets it through.
#[inline]
fn bitwise(word: &mut Word, sides: [(Argument<'_>, u64); 2], result: u64, sets: &mut Sets) {
    for ((side, passed), (other, _)) in [(sides[0], sides[1]), (sides[1], sides[0])] {
        overlay(word, side.word, passed, sets);
        word.copies |= surviving_copies(side, other.word.bits | !passed, result);
    }
}

/// A marking goes up to the next byte only where the carry into it can be either.
#[inline]
fn sum(
    word: &mut Word,
    a: Argument<'_>,
    b: Argument<'_>,
    subtracts: bool,
    result: u64,
    sets: &mut Sets,
) {
    let carries =
        |a: u64, b: u64| a ^ b ^ if subtracts { a.wrapping_sub(b) } else { a.wrapping_add(b) };
    let (low, high) = if subtracts { (b.highest(), b.lowest()) } else { (b.lowest(), b.highest()) };
    let unsure = (carries(a.lowest(), low) ^ carries(a.highest(), high)) & mask(a.width);
    overlay(word, a.word, u64::MAX, sets);
    overlay(word, b.word, u64::MAX, sets);
    for index in bytes_in(unsure & CARRIES_INTO_BYTES) {
        word.marks[index] = sets.merge(word.marks[index], word.marks[index - 1]);
    }
    word.bits |= unsure;
    word.copies = surviving_copies(a, b.word.bits | unsure, result);
    if !subtracts {
        word.copies |= surviving_copies(b, a.word.bits | unsure, result);
    }
}

/// A byte of a factor reaches the bits from its own up, as far as the product can.
fn product(word: &mut Word, a: Argument<'_>, b: Argument<'_>, sets: &mut Sets) {
    let reach = a.highest().checked_mul(b.highest()).map_or(u64::MAX, up_to) & mask(a.width);
    for (side, other) in [(a, b), (b, a)] {
        if !other.is_marked() && other.value.is_power_of_two() {
            let shift = other.value.trailing_zeros();
            return rearrange(word, side.word, shift % 8 == 0, |bits| bits << shift & reach, sets);
        }
        for index in bytes_in(side.word.bits) {
            let bits = from_lowest(side.word.bits & (0xff << (index * 8)));
            let reached = bits.unbounded_shl(other.highest().trailing_zeros()) & reach;
            word.add(reached, side.word.marks[index], sets);
        }
    }
}

/// Whether `a < b` whatever the marked bits are, or never. Flipping `sign` makes that signed.
fn is_decided(a: Argument<'_>, b: Argument<'_>, sign: u64) -> bool {
    let [a, b] = [a, b].map(|side| Argument { value: side.value ^ sign, ..side });
    a.highest() < b.lowest() || a.lowest() >= b.highest()
}

#[cfg(test)]
mod tests;
