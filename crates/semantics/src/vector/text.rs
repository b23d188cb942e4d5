//! The string comparisons of SSE4.2, on which glibc builds `strspn` and its kin.

use iced_x86::Register::{ECX, RAX, RDX};

use super::pack;
use crate::Flag::{Adjust, Carry, Overflow, Parity, Sign, Zero};
use crate::Operator;
use crate::builder::Builder;
use crate::operands::place_of;
use crate::term::Term;

// The immediate's bits. Bits 2 and 3 say how to compare, and bits 4 and 5 what to negate.
const WIDE_CHARACTERS: u8 = 1;
const SIGNED_CHARACTERS: u8 = 2;
/// Asks for the last match's index rather than the first's, or for a mask of whole lanes.
const LAST_OR_LANES: u8 = 0x40;

/// An operand's characters, and for each whether it lies before the string's end.
struct Text<'a> {
    characters: Vec<Term<'a>>,
    valid: Vec<Term<'a>>,
}

pub(super) fn lift(b: &Builder, name: &str) -> Option<()> {
    let (length_bits, gives_index) = match name {
        "pcmpistri" | "pcmpistrm" => (None, name.ends_with('i')),
        "pcmpestri" | "pcmpestrm" => (Some(32), name.ends_with('i')),
        "pcmpestri64" | "pcmpestrm64" => (Some(64), name.ends_with("i64")),
        _ => return None,
    };
    let control = b.immediate();
    let bits = if control & WIDE_CHARACTERS == 0 { 8 } else { 16 };
    let [pattern, text] = [(0, RAX), (1, RDX)].map(|(operand, register)| {
        Text::new(b.lanes(operand, bits), length_bits.map(|bits| b.get(place_of(register), bits)))
    });
    let count = text.characters.len();
    let mut matches = Vec::new();
    for index in 0..count {
        let found = is_match(&pattern, &text, index, control)?;
        matches.push(match (control >> 4) & 3 {
            1 => !found,
            3 => found ^ text.valid[index],
            _ => found,
        });
    }
    let set = pack(matches.iter().copied())?.unsigned(32);

    match (gives_index, control & LAST_OR_LANES != 0) {
        (true, false) => b.set_register(ECX, (set | 1 << count).unary(Operator::TrailingZeros)),
        (true, true) => {
            let last = set.unary(Operator::LeadingZeros) ^ 31;
            b.set_register(ECX, set.equals(0).select(set.like(count as u64), last));
        }
        (false, false) => b.set_vector(0, &[set]),
        (false, true) => {
            b.set_vector(0, &matches.iter().map(|bit| bit.signed(bits)).collect::<Vec<_>>())
        }
    }
    b.set_flag(Carry, !set.equals(0));
    b.set_flag(Zero, !text.valid[count - 1]);
    b.set_flag(Sign, !pattern.valid[count - 1]);
    b.set_flag(Overflow, matches[0]);
    b.clear_flags(&[Adjust, Parity]);
    Some(())
}

impl<'a> Text<'a> {
    /// It ends at the magnitude of `length`, or without one at the first zero.
    fn new(characters: Vec<Term<'a>>, length: Option<Term<'a>>) -> Self {
        let length = length.map(|length| length.sign().select(-length, length));
        let mut valid: Vec<Term<'a>> = Vec::new();
        for (index, &character) in (0..).zip(&characters) {
            let goes_on =
                length.map_or(!character.equals(0), |length| length.like(index).below(length));
            valid.push(valid.last().map_or(goes_on, |&before| before & goes_on));
        }
        Self { characters, valid }
    }
}

fn is_match<'a>(
    pattern: &Text<'a>,
    text: &Text<'a>,
    index: usize,
    control: u8,
) -> Option<Term<'a>> {
    let (count, character) = (text.characters.len(), text.characters[index]);
    let order = if control & SIGNED_CHARACTERS == 0 { Operator::Below } else { Operator::Less };
    let equal = |at: usize, index: usize| pattern.characters[at].equals(text.characters[index]);
    let is_member = |at: usize| pattern.valid[at] & equal(at, index);
    let in_range = |at: usize| {
        let (min, max) = (pattern.characters[at], pattern.characters[at + 1]);
        pattern.valid[at + 1] & !(character.binary(order, min) | max.binary(order, character))
    };
    let continues = |at: usize| !pattern.valid[at] | text.valid[index + at] & equal(at, index + at);
    let (in_pattern, in_text) = (pattern.valid[index], text.valid[index]);
    Some(match (control >> 2) & 3 {
        // Any of a set, any of some ranges, the same string, or a substring.
        0 => in_text & (0..count).map(is_member).reduce(|a, b| a | b)?,
        1 => in_text & (0..count).step_by(2).map(in_range).reduce(|a, b| a | b)?,
        2 => in_pattern.select(in_text & equal(index, index), !in_text),
        _ => (0..count - index).map(continues).reduce(|a, b| a & b)?,
    })
}
