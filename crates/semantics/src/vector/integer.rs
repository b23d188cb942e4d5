//! Integer arithmetic and logic on lanes.

use super::{float_bits, integer_name};
use crate::Flag::{Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::builder::Builder;
use crate::term::Term;
use crate::{Operator, Relation};

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    let cancels = || b.are_same(b.left(), b.right());
    let fill = |value| b.by_lanes(64, |lane, _| lane.like(value));
    match name {
        "pxor" | "xorps" | "xorpd" | "pandn" | "andnps" | "andnpd" if cancels() => fill(0),
        "pxor" | "xorps" | "xorpd" => b.by_lanes(64, |l, r| l ^ r),
        "pandn" | "andnps" | "andnpd" => b.by_lanes(64, |l, r| !l & r),
        "pand" | "andps" | "andpd" => b.by_lanes(64, |l, r| l & r),
        "por" | "orps" | "orpd" => b.by_lanes(64, |l, r| l | r),
        "ptest" => test(b, u64::MAX)?,
        "testps" | "testpd" => test(b, 1 << 63 | 1 << (float_bits(name) - 1))?,
        "pmuludq" | "pmuldq" => {
            let signed = name == "pmuldq";
            b.by_halves(32, |left, right| {
                let product =
                    |at: usize| left[at].resize(64, signed) * right[at].resize(64, signed);
                vec![product(0), product(2)]
            });
        }
        "pmaddwd" => b.by_halves(16, |left, right| products_by_pairs(left, right, true).collect()),
        "pmaddubsw" => b.by_halves(8, |left, right| {
            products_by_pairs(left, right, false).map(|sum| sum.saturate(16, true)).collect()
        }),
        "pmulhrsw" => b.by_lanes(16, |l, r| (l.signed(32) * r.signed(32) + 0x4000).extract(15, 16)),
        "psadbw" => b.by_halves(8, |left, right| {
            let distance =
                |index: usize| magnitude(left[index].unsigned(16) - right[index].unsigned(16));
            let sum = |first| {
                (first + 1..first + 8).fold(distance(first), |sum, index| sum + distance(index))
            };
            [0, 8].map(|first| sum(first).unsigned(64)).into()
        }),
        _ => match integer_name(name)? {
            ("psub" | "psubs" | "psubus" | "pcmpgt", _) if cancels() => fill(0),
            ("pcmpeq", _) if cancels() => fill(u64::MAX),
            (stem, bits) => lift_family(b, stem, bits)?,
        },
    }
    Some(())
}

/// Instructions that come in several widths, by their name without the last letter.
fn lift_family<'a>(b: &'a Builder, stem: &str, bits: u8) -> Option<()> {
    let lanes = |combine: &dyn Fn(Term<'a>, Term<'a>) -> Term<'a>| b.by_lanes(bits, combine);
    let pairs = |combine: &dyn Fn(Term<'a>, Term<'a>) -> Term<'a>| {
        b.by_halves(bits, |left, right| {
            [left, right].concat().chunks(2).map(|pair| combine(pair[0], pair[1])).collect()
        });
    };
    let saturating = |operator, signed| {
        move |l: Term<'a>, r: Term<'a>| {
            let wide = l.resize(bits * 2, signed).binary(operator, r.resize(bits * 2, signed));
            wide.saturate(bits, signed)
        }
    };
    match stem {
        "padd" => lanes(&|l, r| l + r),
        "psub" => lanes(&|l, r| l - r),
        "padds" | "paddus" => lanes(&saturating(Operator::Add, stem == "padds")),
        "psubs" | "psubus" => lanes(&saturating(Operator::Subtract, stem == "psubs")),
        "phadd" => pairs(&|l, r| l + r),
        "phsub" => pairs(&|l, r| l - r),
        "phadds" => pairs(&saturating(Operator::Add, true)),
        "phsubs" => pairs(&saturating(Operator::Subtract, true)),
        "pmull" => lanes(&|l, r| l * r),
        "pmulh" | "pmulhu" => {
            lanes(&|l, r| l.binary(Operator::MultiplyHigh { signed: stem == "pmulh" }, r))
        }
        "pavg" => lanes(&|l, r| (l.unsigned(32) + r.unsigned(32) + 1).extract(1, bits)),
        "pminu" => lanes(&|l, r| l.below(r).select(l, r)),
        "pmaxu" => lanes(&|l, r| l.below(r).select(r, l)),
        "pmins" => lanes(&|l, r| l.less(r).select(l, r)),
        "pmaxs" => lanes(&|l, r| l.less(r).select(r, l)),
        "psign" => lanes(&|l, r| r.sign().select(-l, r.equals(0).select(l.like(0), l))),
        "pabs" => b.set_lanes(b.lanes(1, bits).into_iter().map(magnitude)),
        "pcmpgt" => lanes(&|l, r| r.less(l).signed(bits)),
        "pcmpeq" => {
            let [left, right] = b.sources(64);
            left.into_iter().zip(right).for_each(|(l, r)| b.compare(Relation::Lanes, l, r));
            lanes(&|l, r| l.equals(r).signed(bits));
        }
        "psllv" => lanes(&|l, r| l << r),
        "psrlv" => lanes(&|l, r| l >> r),
        "psrav" => lanes(&|l, r| l.shift_signed(r)),
        "psll" => shift(b, Operator::ShiftLeft, bits),
        "psrl" => shift(b, Operator::ShiftRight, bits),
        "psra" => shift(b, Operator::ShiftRightSigned, bits),
        _ => return None,
    }
    Some(())
}

fn magnitude(value: Term<'_>) -> Term<'_> {
    value.sign().select(-value, value)
}

/// The sums of adjacent products, in 32 bits. The right factors are signed.
fn products_by_pairs<'a>(
    left: &[Term<'a>],
    right: &[Term<'a>],
    signed: bool,
) -> impl Iterator<Item = Term<'a>> {
    let product = move |index: usize| left[index].resize(32, signed) * right[index].signed(32);
    (0..left.len()).step_by(2).map(move |index| product(index) + product(index + 1))
}

/// Shifts all lanes by one count.
fn shift(b: &Builder, operator: Operator, bits: u8) {
    let count = b.read_as(b.right(), 64);
    let count = count.below(u64::from(bits)).select(count.unsigned(bits), u64::from(bits));
    let lanes = b.lanes(b.left(), bits).into_iter().map(|lane| lane.binary(operator, count));
    b.set_lanes(lanes);
}

fn test(b: &Builder, tested: u64) -> Option<()> {
    let (left, right) = (b.lanes(0, 64), b.lanes(1, 64));
    for (flag, inverts) in [(Zero, false), (Carry, true)] {
        let common = left.iter().zip(&right).map(|(&l, &r)| if inverts { !l & r } else { l & r });
        b.set_flag(flag, (common.reduce(|a, b| a | b)? & tested).equals(0));
    }
    b.clear_flags(&[Overflow, Sign, Parity, Adjust]);
    Some(())
}
