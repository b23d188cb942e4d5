//! Floating point. Results are taken from the trace, since they hang on the rounding mode and even
//! on the processor's make. What is modelled is which lanes each of them depends on.

use super::{float_bits, halves};
use crate::Flag::{Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::builder::Builder;
use crate::term::Term;
use crate::{Output, Relation, mask};

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    match name {
        "cvtdq2ps" | "cvtps2dq" | "cvttps2dq" => convert(b, 32, 32),
        "cvtdq2pd" | "cvtps2pd" => convert(b, 32, 64),
        "cvtpd2ps" | "cvtpd2dq" | "cvttpd2dq" => convert(b, 64, 32),
        "cvtph2ps" => convert(b, 16, 32),
        "cvtsi2ss" | "cvtsi2sd" => scalar(b, b.left(), float_bits(name), [b.read(b.right())]),
        "cvtss2sd" => scalar(b, b.left(), 64, [b.lane(b.right(), 0, 32)]),
        "cvtsd2ss" => scalar(b, b.left(), 32, [b.lane(b.right(), 0, 64)]),
        "cvtss2si" | "cvttss2si" => to_integer(b, 32),
        "cvtsd2si" | "cvttsd2si" => to_integer(b, 64),
        "comiss" | "comisd" | "ucomiss" | "ucomisd" => compare(b, float_bits(name)),
        _ => {
            let (stem, suffix) = name.split_at_checked(name.len().checked_sub(2)?)?;
            let is_scalar = ["ss", "sd"].contains(&suffix);
            (is_scalar || ["ps", "pd"].contains(&suffix)).then_some(())?;
            arithmetic(b, stem, is_scalar, float_bits(name))?;
        }
    }
    Some(())
}

fn arithmetic(b: &Builder, stem: &str, is_scalar: bool, bits: u8) -> Option<()> {
    let is_fused =
        stem.starts_with('f') && ["132", "213", "231"].iter().any(|order| stem.ends_with(order));
    let sources = match stem {
        "add" | "sub" | "mul" | "div" | "min" | "max" | "cmp" | "addsub" => b.left()..b.right() + 1,
        "sqrt" | "rcp" | "rsqrt" | "round" if is_scalar => b.right()..b.right() + 1,
        "sqrt" | "rcp" | "rsqrt" | "round" => 1..2,
        _ if is_fused => 0..3,
        "hadd" | "hsub" => {
            let [left, right] = b.sources(bits);
            let ordered: Vec<_> =
                halves(&left).zip(halves(&right)).flat_map(|(l, r)| [l, r].concat()).collect();
            packed(b, bits, ordered.chunks(2).map(<[_]>::to_vec));
            return Some(());
        }
        _ => return None,
    };
    let lanes = |index| sources.clone().map(move |operand| b.lane(operand, index, bits));
    if is_scalar {
        scalar(b, if is_fused { 0 } else { b.left() }, bits, lanes(0));
    } else {
        packed(b, bits, (0..b.lane_count(0, bits)).map(lanes));
    }
    Some(())
}

fn scalar<'a>(b: &'a Builder, rest: u32, bits: u8, sources: impl IntoIterator<Item = Term<'a>>) {
    b.replace_lane(rest, 0, b.recorded_lane(0, bits).depending_on(sources));
}

/// Writes a lane for each list of sources.
fn packed<'a>(
    b: &'a Builder,
    bits: u8,
    sources: impl Iterator<Item = impl IntoIterator<Item = Term<'a>>>,
) {
    let lane = |(index, sources)| b.recorded_lane(index, bits).depending_on(sources);
    b.set_lanes((0..).zip(sources).map(lane));
}

fn convert(b: &Builder, from: u8, to: u8) {
    let count = b.lane_count(1, from).min(b.lane_count(0, to));
    packed(b, to, (0..count).map(|index| [b.lane(1, index, from)]));
}

fn to_integer(b: &Builder, bits: u8) {
    let output = Output::General(b.register_of(0).full_register());
    b.write(0, b.recorded(output, 0, b.size_of(0) * 8).depending_on([b.lane(1, 0, bits)]));
}

/// Done on the bits, so that a solver can steer it. It takes no denormal for zero, as a program
/// built with `-ffast-math` would.
fn compare(b: &Builder, bits: u8) {
    let (left, right) = (b.lane(0, 0, bits), b.lane(1, 0, bits));
    b.compare(Relation::Float, left, right);
    let infinity =
        if bits == 32 { f32::INFINITY.to_bits().into() } else { f64::INFINITY.to_bits() };
    let [(left, left_is_nan), (right, right_is_nan)] = [left, right].map(|number| {
        let magnitude = number & mask(bits - 1);
        (number.sign().select(-magnitude, magnitude), number.like(infinity).below(magnitude))
    });
    let unordered = left_is_nan | right_is_nan;
    b.set_flag(Parity, unordered);
    b.set_flag(Zero, unordered | left.equals(right));
    b.set_flag(Carry, unordered | left.less(right));
    b.clear_flags(&[Overflow, Sign, Adjust]);
}
