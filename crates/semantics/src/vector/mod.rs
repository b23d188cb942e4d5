//! SSE and AVX instructions.
//!
//! They are told apart by name, without the `v` of a VEX encoding: the two forms differ only in
//! which operands are the sources, and the last letters give the lanes' width.

mod float;
mod integer;
mod moves;
mod shuffles;
mod state;
mod text;

use iced_x86::EncodingKind;

use crate::builder::Builder;
use crate::operands::vector_place;
use crate::term::Term;
use crate::{Cell, Output};

/// Lifts the builder's instruction, or returns `None` if there is no model of it here.
pub(crate) fn lift(b: &Builder) -> Option<()> {
    let is_known = |operand| !b.register_of(operand).is_mm() && !b.register_of(operand).is_k();
    if !matches!(b.instruction.encoding(), EncodingKind::Legacy | EncodingKind::VEX)
        || b.instruction.is_string_instruction()
        || !(0..b.instruction.op_count()).all(is_known)
    {
        return None;
    }
    let name = format!("{:?}", b.mnemonic()).to_ascii_lowercase();
    let name = name.strip_prefix('v').filter(|_| b.is_vex()).unwrap_or(&name);
    let models = [moves::lift, shuffles::lift, integer::lift, float::lift, text::lift, state::lift];
    models.into_iter().find_map(|model| model(b, name))
}

/// The width that the letter `b`, `w`, `d` or `q` stands for.
fn letter_bits(letter: char) -> Option<u8> {
    Some(8 << "bwdq".find(letter)?)
}

/// The name of an integer instruction without its last letter, and the width that this gives.
fn integer_name(name: &str) -> Option<(&str, u8)> {
    let bits = letter_bits(name.chars().last()?)?;
    Some((&name[..name.len() - 1], bits))
}

/// The width of the lanes of an instruction that ends in `ps`, `pd`, `ss` or `sd`.
fn float_bits(name: &str) -> u8 {
    if name.ends_with('s') { 32 } else { 64 }
}

/// `lanes` cut into the 16-byte halves within which most instructions work.
fn halves<'a, 'b>(lanes: &'b [Term<'a>]) -> impl Iterator<Item = &'b [Term<'a>]> {
    lanes.chunks(lanes.first().map_or(1, |lane| 128 / usize::from(lane.bits)))
}

/// `parts` as one value, the first lowest.
fn pack<'a>(parts: impl IntoIterator<Item = Term<'a>>) -> Option<Term<'a>> {
    parts.into_iter().reduce(|low, high| high.concat(low))
}

impl Builder {
    /// The first of two source operands. Without VEX it is the destination too.
    fn left(&self) -> u32 {
        self.is_vex().into()
    }

    fn right(&self) -> u32 {
        self.left() + 1
    }

    fn sources(&self, bits: u8) -> [Vec<Term<'_>>; 2] {
        [self.lanes(self.left(), bits), self.lanes(self.right(), bits)]
    }

    fn immediate(&self) -> u8 {
        self.instruction.immediate8()
    }

    /// Writes the destination's lanes, the lowest first. All are worked out before any is written.
    fn set_lanes<'a>(&'a self, lanes: impl IntoIterator<Item = Term<'a>>) {
        self.write_lanes(0, &Vec::from_iter(lanes));
    }

    /// The lane `index` that the destination ends up with, taken from the trace.
    fn recorded_lane(&self, index: u8, bits: u8) -> Term<'_> {
        self.recorded(Output::Vector(self.register_of(0).number() as u8), index * (bits / 8), bits)
    }

    /// Writes the destination from `combine` of each half of both sources.
    fn by_halves<'a>(
        &'a self,
        bits: u8,
        combine: impl Fn(&[Term<'a>], &[Term<'a>]) -> Vec<Term<'a>>,
    ) {
        let [left, right] = self.sources(bits);
        self.set_lanes(halves(&left).zip(halves(&right)).flat_map(|(l, r)| combine(l, r)));
    }

    /// Writes the destination from `combine` of each lane of both sources.
    fn by_lanes<'a>(&'a self, bits: u8, combine: impl Fn(Term<'a>, Term<'a>) -> Term<'a>) {
        self.by_halves(bits, |left, right| {
            left.iter().zip(right).map(|(&l, &r)| combine(l, r)).collect()
        });
    }

    /// Writes the lane `index` of an xmm destination, and its other lanes from the operand `rest`.
    fn replace_lane(&self, rest: u32, index: u8, lane: Term<'_>) {
        let register = self.register_of(0).number() as u8;
        if self.are_same(0, rest) {
            // The other lanes stay where they are, and so are not read.
            self.put(vector_place(register, index * (lane.bits / 8)), lane);
            if self.is_vex() {
                self.clear_upper_half(register);
            }
        } else {
            let mut lanes = self.lanes(rest, lane.bits);
            lanes[usize::from(index)] = lane;
            self.write_lanes(0, &lanes);
        }
    }

    fn clear_upper_half(&self, register: u8) {
        (2..4).for_each(|quarter| self.put(Cell::vector(register, quarter), self.constant(0, 64)));
    }
}
