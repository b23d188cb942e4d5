//! Instructions that put lanes in another order.

use super::moves::choose;
use super::{float_bits, halves};
use crate::Cell;
use crate::builder::Builder;
use crate::operands::vector_place;
use crate::term::Term;

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    // The immediate has two bits for each of four lanes, or one for each of eight.
    let field = |index: u8| (b.immediate() >> (index % 4 * 2)) & 3;
    let bit = |index: u8| (b.immediate() >> index) & 1;
    let has_immediate = || b.instruction.try_immediate(2).is_ok();
    match name {
        "punpcklbw" => interleave(b, 8, 0),
        "punpckhbw" => interleave(b, 8, 8),
        "punpcklwd" => interleave(b, 16, 0),
        "punpckhwd" => interleave(b, 16, 4),
        "punpckldq" | "unpcklps" => interleave(b, 32, 0),
        "punpckhdq" | "unpckhps" => interleave(b, 32, 2),
        "punpcklqdq" | "unpcklpd" => interleave(b, 64, 0),
        "punpckhqdq" | "unpckhpd" => interleave(b, 64, 1),
        "packsswb" => narrow(b, 16, true),
        "packuswb" => narrow(b, 16, false),
        "packssdw" => narrow(b, 32, true),
        "packusdw" => narrow(b, 32, false),
        "pshufd" | "permilps" if has_immediate() => choose(b, 32, |index| index & 4 | field(index)),
        "permilpd" if has_immediate() => choose(b, 64, |index| index & 2 | bit(index)),
        "permq" | "permpd" => choose(b, 64, field),
        "pshuflw" | "pshufhw" => {
            let shuffled = if name == "pshuflw" { 0 } else { 4 };
            let shuffle = |index: u8| (index & !3) | field(index);
            choose(b, 16, |index| if index & 4 == shuffled { shuffle(index) } else { index });
        }
        "shufps" => choose_from_both(b, 32, |index| (index & 2 != 0, index & 4 | field(index))),
        "shufpd" => choose_from_both(b, 64, |index| (index & 1 != 0, index & 2 | bit(index))),
        "pblendw" => blend(b, 16),
        "pblendd" | "blendps" => blend(b, 32),
        "blendpd" => blend(b, 64),
        "pblendvb" => blend_by_mask(b, 8),
        "blendvps" | "blendvpd" => blend_by_mask(b, float_bits(name)),
        "perm2i128" | "perm2f128" => {
            let lane = |index: u8| match b.immediate() >> (index / 2 * 4) & 15 {
                8.. => b.constant(0, 64),
                half => b.lane(1 + u32::from(half >> 1 & 1), half % 2 * 2 + index % 2, 64),
            };
            b.set_lanes((0..4).map(lane));
        }
        "palignr" => {
            b.by_halves(8, |high, low| window(&[low, high].concat(), b.immediate().into()))
        }
        "pslldq" | "psrldq" => {
            let start = isize::from(b.immediate()) * if name == "psrldq" { 1 } else { -1 };
            let bytes = b.lanes(b.left(), 8);
            b.set_lanes(halves(&bytes).flat_map(|half| window(half, start)));
        }
        "pshufb" => shuffle_bytes(b),
        "permilps" | "permilpd" => b.by_halves(float_bits(name), |table, indexes| {
            indexes.iter().map(|&index| pick(table, index, (name == "permilpd").into())).collect()
        }),
        "permd" | "permps" => {
            let [indexes, table] = b.sources(32);
            b.set_lanes(indexes.into_iter().map(|index| pick(&table, index, 0)));
        }
        _ => return None,
    }
    Some(())
}

fn interleave(b: &Builder, bits: u8, first: usize) {
    b.by_halves(bits, |left, right| {
        (first..first + left.len() / 2).flat_map(|index| [left[index], right[index]]).collect()
    });
}

fn narrow(b: &Builder, bits: u8, signed: bool) {
    b.by_halves(bits, |left, right| {
        left.iter().chain(right).map(|lane| lane.saturate(bits / 2, signed)).collect()
    });
}

/// `source` says of each lane whether it comes from the right operand, and from which lane.
fn choose_from_both(b: &Builder, bits: u8, source: impl Fn(u8) -> (bool, u8)) {
    let lanes = (0..b.lane_count(0, bits)).map(source);
    let lanes = lanes.map(|(is_right, index)| b.lane(b.left() + u32::from(is_right), index, bits));
    b.set_lanes(lanes);
}

fn blend(b: &Builder, bits: u8) {
    choose_from_both(b, bits, |index| (b.immediate() >> (index % 8) & 1 != 0, index));
}

fn blend_by_mask(b: &Builder, bits: u8) {
    let masks = if b.is_vex() { b.register_of(3).number() as u8 } else { 0 };
    let [left, right] = b.sources(bits);
    let lanes = (0..).zip(left.into_iter().zip(right)).map(|(index, (left, right))| {
        b.get(vector_place(masks, index * (bits / 8)), bits).sign().select(right, left)
    });
    b.set_lanes(lanes);
}

/// The 16 of `bytes` from `start` on, with zeros beyond either end.
fn window<'a>(bytes: &[Term<'a>], start: isize) -> Vec<Term<'a>> {
    let byte = |index| usize::try_from(index).ok().and_then(|index| bytes.get(index).copied());
    (start..start + 16).map(|index| byte(index).unwrap_or_else(|| bytes[0].like(0))).collect()
}

/// The entry of `table` that the bits of `index` from `lowest` up name.
fn pick<'a>(table: &[Term<'a>], index: Term<'a>, lowest: u8) -> Term<'a> {
    if let [only] = table {
        return *only;
    }
    let (low, high) = table.split_at(table.len() / 2);
    let bit = index.bit(lowest + low.len().ilog2() as u8);
    bit.select(pick(high, index, lowest), pick(low, index, lowest))
}

fn shuffle_bytes(b: &Builder) {
    let table = b.register_of(b.left()).number() as u8;
    let quarters = [0, 1, 2, 3].map(|quarter| b.get(Cell::vector(table, quarter), 64));
    let indexes = b.lanes(b.right(), 8);
    let bytes = halves(&indexes).zip(quarters.chunks(2)).flat_map(|(indexes, half)| {
        indexes.iter().map(|&index| {
            let byte = (pick(half, index, 3) >> ((index & 7) << 3).unsigned(64)).extract(0, 8);
            index.sign().select(byte.like(0), byte)
        })
    });
    b.set_lanes(bytes);
}
