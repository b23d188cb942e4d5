//! The random edits that mutants are made of: AFL's havoc, with splices, tokens and numbers in text.
//!
//! Each edit has a name and a weight in one of three tables. They are our own rather than LibAFL's,
//! whose mutators choose their own place and extent. Ours must go where taint points, stay short on a
//! long input, and keep its length when asked to.

use std::io::Write;
use std::ops::Range;
use std::sync::LazyLock;

use crate::dictionary::Token;
use crate::random::{Random, by_weight};

/// How an input is edited.
#[derive(Clone, Copy)]
pub(crate) struct Style {
    /// An input gets up to this many edits, stacked.
    pub max_edits: usize,
    /// Whether edits may move bytes. In a format with offsets, that spoils all that follows.
    pub resizes: bool,
}

/// What edits draw on.
#[derive(Clone, Copy)]
pub(crate) struct Material<'a> {
    /// Another input, to splice from.
    pub donor: &'a [u8],
    /// Offsets that deserve most of the edits; if empty, all deserve the same.
    pub focus: &'a [u32],
    /// No edit makes the input longer than this.
    pub max_length: usize,
}

/// An edit that keeps the length. A number in it is the width of an integer, in bytes.
#[derive(Clone, Copy)]
enum Overwrite {
    FlipBit,
    RandomByte,
    /// Adds or subtracts up to so much.
    Add(usize, usize),
    Interesting(usize),
    /// With one of the bytes that are there, or a random one.
    Fill,
    SwapParts,
    Borrowed,
}

const OVERWRITES: &[(Overwrite, usize)] = &[
    (Overwrite::FlipBit, 2),
    (Overwrite::RandomByte, 4),
    (Overwrite::Add(1, 1), 2),
    (Overwrite::Add(1, MAX_STEP), 2),
    (Overwrite::Add(2, MAX_STEP), 1),
    (Overwrite::Add(4, MAX_STEP), 1),
    (Overwrite::Add(8, MAX_STEP), 1),
    (Overwrite::Interesting(1), 1),
    (Overwrite::Interesting(2), 1),
    (Overwrite::Interesting(4), 1),
    (Overwrite::Fill, 2),
    (Overwrite::SwapParts, 1),
    (Overwrite::Borrowed, 7),
];

/// An edit that may change the length.
#[derive(Clone, Copy)]
enum Resize {
    Delete,
    /// Of the byte that is there, or a random one.
    InsertRun,
    InsertRandomBytes,
    InsertBorrowed,
    InsertDonorLine,
    Duplicate,
    /// At times very often: for long fields, deep nesting and full tables.
    Repeat,
    ReplaceNumber,
    ReplaceWord,
    /// The rest of the input becomes the donor's.
    Splice,
}

const RESIZES: &[(Resize, usize)] = &[
    (Resize::Delete, 3),
    (Resize::InsertRun, 2),
    (Resize::InsertRandomBytes, 2),
    (Resize::InsertBorrowed, 5),
    (Resize::InsertDonorLine, 1),
    (Resize::Duplicate, 1),
    (Resize::Repeat, 1),
    (Resize::ReplaceNumber, 1),
    (Resize::ReplaceWord, 3),
    (Resize::Splice, 1),
];

/// Where borrowed bytes come from.
#[derive(Clone, Copy)]
enum Source {
    Token,
    ControlByte,
    /// Relatives have the same fields in the same places.
    DonorAtSameOffset,
    Donor,
    Input,
}

/// With no tokens, and with some.
const SOURCES: [&[(Source, usize)]; 2] = {
    use Source::*;
    [
        &[(ControlByte, 1), (DonorAtSameOffset, 2), (Donor, 3), (Input, 1)],
        &[(Token, 3), (DonorAtSameOffset, 1), (Donor, 2), (Input, 1)],
    ]
};

// The same tables, laid out so that a choice takes one random index.
static OVERWRITE_CHOICES: LazyLock<Vec<Overwrite>> = LazyLock::new(|| by_weight(OVERWRITES));
static RESIZE_CHOICES: LazyLock<Vec<Resize>> = LazyLock::new(|| by_weight(RESIZES));
static SOURCE_CHOICES: LazyLock<[Vec<Source>; 2]> = LazyLock::new(|| SOURCES.map(by_weight));

/// The most that is added to an integer, as in AFL.
const MAX_STEP: usize = 35;
/// The longest run of one byte, and of random ones, that is inserted.
const MAX_RUN: usize = 16;
const MAX_RANDOM_BYTES: usize = 8;
/// An edit's extent is at most one of these.
const EXTENTS: [usize; 8] = [4, 4, 8, 16, 16, 32, 128, usize::MAX];
/// An edit that follows another closely lies up to so many bytes before it, or after it.
const NEARBY: (usize, usize) = (6, 10);
/// How far ahead a number in text is looked for, and how many of its digits are read.
const NUMBER_SEARCH: usize = 256;
const MAX_DIGITS: usize = 19;

/// Values that sizes and counts are often tested against, by the bytes that they need: 1, 2 or 4.
const INTERESTING: [&[i32]; 3] = [
    &[0, 1, -1, 16, 32, 64, 100, 127, -128],
    &[128, -129, 255, 256, 512, 1000, 1024, 4096, 32767, -32768],
    &[32768, -32769, 65535, 65536, 0x05ff_ff05, -0x05ff_ff06, i32::MAX, i32::MIN],
];

/// Numbers at the edges of integer types, for formats that write them as text.
const EDGE_NUMBERS: [i128; 12] =
    [0, 1, 127, 255, 256, 32767, 65535, 1 << 20, 0x7fff_ffff, 0xffff_ffff, (1 << 63) - 1, 1 << 64];

/// What one mutant's edits work with. Once `new` has grown, they allocate nothing.
pub(super) struct Editor<'a> {
    pub material: Material<'a>,
    pub tokens: &'a [Token],
    pub random: &'a mut Random,
    /// The bytes that the current edit puts into the input.
    pub new: &'a mut Vec<u8>,
}

impl Editor<'_> {
    pub fn edit(&mut self, input: &mut Vec<u8>, style: Style) {
        let focus = self.material.focus;
        let mut at = 0;
        for edit in 0..=self.random.below(style.max_edits) {
            let random = &mut *self.random;
            // Fields that belong together lie together.
            at = if edit > 0 && random.one_in(4) {
                (at + random.below(NEARBY.0 + NEARBY.1)).saturating_sub(NEARBY.0)
            } else if focus.is_empty() || random.one_in(4) {
                random.below(input.len() + 1)
            } else {
                *random.pick(focus) as usize
            };
            self.new.clear();
            if style.resizes && (input.is_empty() || random.one_in(2)) {
                let kind = *random.pick(&RESIZE_CHOICES);
                self.resize(kind, input, at.min(input.len()));
            } else if let Some(last) = input.len().checked_sub(1) {
                let kind = *random.pick(&OVERWRITE_CHOICES);
                self.overwrite(kind, input, at.min(last));
            }
        }
    }

    /// A length from 1 to `max`, short ones likeliest; 0 if that is 0.
    fn extent(&mut self, max: usize) -> usize {
        let scale = *self.random.pick(&EXTENTS);
        (1 + self.random.below(scale.min(max))).min(max)
    }

    /// One edit at an offset within `input`.
    fn overwrite(&mut self, kind: Overwrite, input: &mut [u8], at: usize) {
        let left = input.len() - at;
        match kind {
            Overwrite::FlipBit => input[at] ^= 1 << self.random.below(8),
            Overwrite::RandomByte => input[at] ^= 1 + self.random.below(255) as u8,
            Overwrite::Add(width, max_step) => {
                let step = 1 + self.random.below(max_step) as i64;
                let step = if self.random.one_in(2) { step } else { -step };
                self.change_integer(input, at, width, |old| old.wrapping_add(step));
            }
            Overwrite::Interesting(width) => {
                let values = *self.random.pick(&INTERESTING[..=width.ilog2() as usize]);
                let value = *self.random.pick(values);
                self.change_integer(input, at, width, |_| value.into());
            }
            Overwrite::Fill => {
                let part = &mut input[at..at + self.extent(left)];
                let is_own = self.random.one_in(2);
                let byte = if is_own { *self.random.pick(part) } else { self.random.byte() };
                part.fill(byte);
            }
            Overwrite::SwapParts => {
                let parts = &mut input[at..at + left.min(2 * self.extent(left))];
                parts.rotate_left(1 + self.random.below(parts.len() - 1));
            }
            Overwrite::Borrowed => {
                self.borrow(input, at);
                let length = self.new.len().min(left);
                input[at..at + length].copy_from_slice(&self.new[..length]);
            }
        }
    }

    /// Changes the integer at `at`, in either byte order. One at the very end is still taken whole.
    fn change_integer(
        &mut self,
        input: &mut [u8],
        at: usize,
        width: usize,
        change: impl FnOnce(i64) -> i64,
    ) {
        let Some(last_start) = input.len().checked_sub(width) else { return };
        let field = &mut input[at.min(last_start)..][..width];
        let is_big_endian = self.random.one_in(2);
        if is_big_endian {
            field.reverse();
        }
        let old = field.iter().rev().fold(0, |value, &byte| value << 8 | i64::from(byte));
        field.iter_mut().zip(change(old).to_le_bytes()).for_each(|(byte, new)| *byte = new);
        if is_big_endian {
            field.reverse();
        }
    }

    /// Takes the new bytes from elsewhere, for the offset `at`.
    fn borrow(&mut self, input: &[u8], at: usize) {
        let donor = self.material.donor;
        let sources = &SOURCE_CHOICES[usize::from(!self.tokens.is_empty())];
        let (source, start) = match self.random.pick(sources) {
            Source::Token => return self.new.extend_from_slice(&self.random.pick(self.tokens)[..]),
            Source::ControlByte => return self.new.push(self.random.byte() % b' '),
            Source::DonorAtSameOffset if at < donor.len() => (donor, at),
            Source::Donor => (donor, self.random.below(donor.len())),
            Source::Input | Source::DonorAtSameOffset => (input, self.random.below(input.len())),
        };
        let length = self.extent(source.len() - start);
        self.new.extend_from_slice(&source[start..start + length]);
    }

    /// One edit at an offset up to the end of `input`.
    fn resize(&mut self, kind: Resize, input: &mut Vec<u8>, at: usize) {
        let Material { donor, max_length, .. } = self.material;
        let room = max_length.saturating_sub(input.len());
        let part = at..at + self.extent(input.len() - at);
        let is_in_line = |byte| byte != b'\n';
        let mut old = at..at;
        match kind {
            Resize::Delete => old = part,
            Resize::InsertRun => {
                let own = input.get(at).filter(|_| self.random.one_in(2));
                let byte = own.copied().unwrap_or_else(|| self.random.byte());
                self.new.resize(1 + self.random.below(MAX_RUN), byte);
            }
            Resize::InsertRandomBytes => {
                let length = self.extent(MAX_RANDOM_BYTES);
                self.new.resize_with(length, || self.random.byte());
            }
            Resize::InsertBorrowed => self.borrow(input, at),
            Resize::InsertDonorLine => {
                let line = run_around(donor, self.random.below(donor.len()), is_in_line);
                self.new.extend_from_slice(&donor[line.start..donor.len().min(line.end + 1)]);
                let line_start = run_around(input, at, is_in_line).start;
                old = line_start..line_start;
            }
            Resize::Duplicate => self.new.extend_from_slice(&input[part]),
            Resize::Repeat => {
                for _ in 0..self.extent(room / part.len().max(1)) {
                    self.new.extend_from_slice(&input[part.clone()]);
                }
            }
            Resize::ReplaceNumber => old = self.renumber(input, at),
            Resize::ReplaceWord => {
                self.borrow(input, at);
                old = run_around(input, at, is_word_byte);
            }
            Resize::Splice => {
                let cut = if self.random.one_in(2) { at } else { self.random.below(donor.len()) };
                self.new.extend_from_slice(donor.get(cut..).unwrap_or_default());
                old = at..input.len();
            }
        }
        self.new.truncate(old.len() + room);
        replace(input, old, self.new);
    }

    /// Writes another number for the next one in the text `input`, and says where that one is.
    fn renumber(&mut self, input: &[u8], at: usize) -> Range<usize> {
        let next = input[at..].iter().take(NUMBER_SEARCH).position(u8::is_ascii_digit);
        let range = run_around(input, at + next.unwrap_or(0), |byte| byte.is_ascii_digit());
        let digits = input[range.clone()].iter().take(MAX_DIGITS);
        let old = digits.fold(0, |number, digit| number * 10 + i128::from(digit - b'0'));
        let small = self.random.below(100) as i128;
        let edge = self.random.pick(&EDGE_NUMBERS) + self.random.below(2) as i128;
        let new = *self.random.pick(&[old + 1, old - 1, old * 2, small, edge, -edge]);
        let _ = write!(self.new, "{new}");
        range
    }
}

/// Whether `byte` can be part of a keyword or a name.
pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The longest run of bytes that `belong`, on both sides of the offset `at`.
pub(crate) fn run_around(bytes: &[u8], at: usize, belong: impl Fn(u8) -> bool) -> Range<usize> {
    let before = bytes[..at].iter().rev().take_while(|&&byte| belong(byte)).count();
    let after = bytes[at..].iter().take_while(|&&byte| belong(byte)).count();
    at - before..at + after
}

/// Puts `new` in the place of `range`. Unlike `Vec::splice`, it is a few `memmove`s.
pub(crate) fn replace(bytes: &mut Vec<u8>, range: Range<usize>, new: &[u8]) {
    let (old_length, new_end) = (bytes.len(), range.start + new.len());
    let new_length = old_length - range.len() + new.len();
    bytes.resize(old_length.max(new_length), 0);
    bytes.copy_within(range.end..old_length, new_end);
    bytes[range.start..new_end].copy_from_slice(new);
    bytes.truncate(new_length);
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PLAIN: Material = Material { donor: b"", focus: &[], max_length: 256 };

    fn mutants(input: &[u8], style: Style, material: Material, count: usize) -> Vec<Vec<u8>> {
        let (random, tokens) = (&mut Random::new(1), &[Token::from(&b"height"[..])]);
        let mut editor = Editor { material, tokens, random, new: &mut Vec::new() };
        let mut mutants = vec![input.to_vec(); count];
        mutants.iter_mut().for_each(|it| editor.edit(it, style));
        mutants
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn lengths_stay_within_what_style_and_limit_allow(
            input in vec(any::<u8>(), 0..40),
            donor in vec(any::<u8>(), 0..80),
            focus in vec(0..100_u32, 0..3),
            max_length in 0..60_usize,
            resizes: bool,
        ) {
            let material = Material { donor: &donor, focus: &focus, max_length };
            let allowed = if resizes { 0..=max_length.max(input.len()) } else { input.len()..=input.len() };
            for mutant in mutants(&input, Style { max_edits: 8, resizes }, material, 100) {
                prop_assert!(allowed.contains(&mutant.len()));
            }
        }
    }

    #[test]
    fn single_edits_bring_in_tokens_lines_and_edge_numbers() {
        let material = Material { donor: b"a=1\nb=2\n", ..PLAIN };
        let mutants =
            mutants(b"width=640\n", Style { max_edits: 1, resizes: true }, material, 20_000);
        for wanted in ["height=640\n", "b=2\nwidth=640\n", "width=4294967295\n", "width=-1\n"] {
            assert!(mutants.iter().any(|mutant| mutant == wanted.as_bytes()), "{wanted}");
        }
    }

    #[test]
    fn single_edits_change_an_integer_in_either_byte_order() {
        let mutants =
            mutants(b"\xff\xff\0\0", Style { max_edits: 1, resizes: false }, PLAIN, 20_000);
        for wanted in [b"\x02\0\x01\0", b"\xff\xfe\xff\xfd", b"\x7f\xff\xff\xff", b"\0\0\0\x80"] {
            assert!(mutants.iter().any(|mutant| mutant == wanted), "{wanted:?}");
        }
    }

    #[test]
    fn most_edits_go_to_the_focus() {
        let material = Material { focus: &[700], ..PLAIN };
        let mutants =
            mutants(&[0x55; 1000], Style { max_edits: 1, resizes: false }, material, 1000);
        assert!(mutants.iter().filter(|mutant| mutant[700] != 0x55).count() > 400);
    }
}
