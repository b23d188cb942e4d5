//! Moves of whole vectors and of single lanes.

use iced_x86::{CodeSize, OpAccess};

use super::{float_bits, integer_name, letter_bits, pack};
use crate::builder::Builder;
use crate::operands::{peek, vector_place};
use crate::term::Term;

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    match name {
        "movaps" | "movapd" | "movups" | "movupd" | "movdqa" | "movdqu" | "lddqu" | "movntdq"
        | "movntdqa" | "movntps" | "movntpd" => b.write_lanes(0, &b.lanes(1, 64)),
        "movd" => write_one(b, b.lane(1, 0, 32)),
        "movq" => write_one(b, b.lane(1, 0, 64)),
        "movss" | "movsd" if b.is_memory(0) || b.is_memory(1) => {
            write_one(b, b.lane(1, 0, float_bits(name)))
        }
        "movss" | "movsd" => b.replace_lane(b.left(), 0, b.lane(b.right(), 0, float_bits(name))),
        "movlps" | "movlpd" | "movhps" | "movhpd" => {
            let index = name.starts_with("movh").into();
            if b.is_memory(0) {
                write_one(b, b.lane(1, index, 64));
            } else {
                b.replace_lane(b.left(), index, b.lane(b.right(), 0, 64));
            }
        }
        "movhlps" => b.replace_lane(b.left(), 0, b.lane(b.right(), 1, 64)),
        "movlhps" => b.replace_lane(b.left(), 1, b.lane(b.right(), 0, 64)),
        "movddup" => choose(b, 64, |index| index & !1),
        "movsldup" => choose(b, 32, |index| index & !1),
        "movshdup" => choose(b, 32, |index| index | 1),
        "broadcastss" | "broadcastsd" => choose(b, float_bits(name), |_| 0),
        "broadcasti128" | "broadcastf128" => choose(b, 64, |index| index % 2),
        "pbroadcastb" | "pbroadcastw" | "pbroadcastd" | "pbroadcastq" => {
            choose(b, integer_name(name)?.1, |_| 0)
        }
        "extractps" => write_one(b, b.lane(1, b.immediate() % 4, 32)),
        "pextrb" | "pextrw" | "pextrd" | "pextrq" => {
            let bits = integer_name(name)?.1;
            write_one(b, b.lane(1, b.immediate() % (128 / bits), bits));
        }
        "pinsrb" | "pinsrw" | "pinsrd" | "pinsrq" => {
            let bits = integer_name(name)?.1;
            b.replace_lane(b.left(), b.immediate() % (128 / bits), b.lane(b.right(), 0, bits));
        }
        "insertps" => {
            // Two bits name the source's lane, two the destination's, and four the lanes to clear.
            let source = if b.is_memory(b.right()) { 0 } else { b.immediate() >> 6 };
            let lane = |index| match index {
                _ if b.immediate() >> index & 1 != 0 => b.constant(0, 32),
                _ if b.immediate() >> 4 & 3 == index => b.lane(b.right(), source, 32),
                _ => b.lane(b.left(), index, 32),
            };
            b.set_lanes((0..4).map(lane));
        }
        "extracti128" | "extractf128" => choose(b, 64, |index| b.immediate() % 2 * 2 + index),
        "inserti128" | "insertf128" => {
            let lane = |index| match index / 2 == b.immediate() % 2 {
                true => b.lane(2, index % 2, 64),
                false => b.lane(1, index, 64),
            };
            b.set_lanes((0..4).map(lane));
        }
        "pmovmskb" => write_one(b, pack(b.lanes(1, 8).into_iter().map(Term::sign))?),
        "movmskps" | "movmskpd" => {
            write_one(b, pack(b.lanes(1, float_bits(name)).into_iter().map(Term::sign))?)
        }
        "maskmovps" | "pmaskmovd" => move_masked(b, 32),
        "maskmovpd" | "pmaskmovq" => move_masked(b, 64),
        "gatherdps" | "pgatherdd" => gather(b, 32, 32),
        "gatherdpd" | "pgatherdq" => gather(b, 32, 64),
        "gatherqps" | "pgatherqd" => gather(b, 64, 32),
        "gatherqpd" | "pgatherqq" => gather(b, 64, 64),
        _ => {
            let (widths, signed) = match name.strip_prefix("pmovzx") {
                Some(widths) => (widths, false),
                None => (name.strip_prefix("pmovsx")?, true),
            };
            let mut widths = widths.chars().map(letter_bits);
            let (from, to) = (widths.next()??, widths.next()??);
            let lanes = (0..b.lane_count(0, to)).map(|index| b.lane(1, index, from));
            b.set_lanes(lanes.map(|lane| lane.resize(to, signed)));
        }
    }
    Some(())
}

/// Writes one value to a destination of any kind, and zeros above it in a register.
fn write_one(b: &Builder, value: Term<'_>) {
    if b.register_of(0).is_gpr() {
        b.write(0, value.unsigned(64));
    } else {
        b.write_lanes(0, &[value]);
    }
}

/// Fills each lane of the destination from that lane of the only source which `source` names.
pub(super) fn choose(b: &Builder, bits: u8, source: impl Fn(u8) -> u8) {
    let lanes = b.lanes(1, bits);
    let chosen = (0..b.lane_count(0, bits)).map(|index| lanes[usize::from(source(index))]);
    b.set_lanes(chosen);
}

/// Lanes that are masked off need not be mapped, so the trace cannot load them.
fn move_masked(b: &Builder, bits: u8) {
    let masks = (0..).zip(b.lanes(1, bits).into_iter().map(Term::sign));
    let offset = |index: u8| u16::from(index * (bits / 8));
    if b.is_memory(0) {
        let memory = b.memory(OpAccess::CondWrite);
        masks.for_each(|(index, mask)| {
            memory.store_if(Some(mask), offset(index), b.lane(2, index, bits))
        });
    } else {
        let memory = b.memory(OpAccess::CondRead);
        let lanes = masks.map(|(index, mask)| {
            mask.select(memory.peek(offset(index), b.recorded_lane(index, bits)), 0)
        });
        b.set_lanes(lanes);
    }
}

fn gather(b: &Builder, index_bits: u8, bits: u8) {
    let operand = b.explicit_operand(OpAccess::CondRead);
    let (base, indexes) = (b.effective_address(&operand), operand.index());
    let count = b.lane_count(0, bits).min(indexes.size() as u8 / (index_bits / 8));
    let lane = |lane: u8| {
        let place = vector_place(indexes.number() as u8, lane * (index_bits / 8));
        let address =
            base + (b.get(place, index_bits).signed(64) << u64::from(operand.scale().ilog2()));
        let address_bits = if operand.address_size() == CodeSize::Code32 { 32 } else { 64 };
        let address = b.linear(operand.segment(), address.unsigned(address_bits).unsigned(64));
        let is_enabled = b.lane(2, lane, bits).sign();
        is_enabled.select(peek(address, b.recorded_lane(lane, bits)), b.lane(0, lane, bits))
    };
    b.set_lanes((0..count).map(lane));
    b.write_lanes(2, &[]);
}
