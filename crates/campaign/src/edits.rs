//! Edits that give a comparison the value that it wants.
//!
//! One side of a comparison often is part of the input, in some encoding. Writing the other side
//! there, in the same encoding, flips the comparison. Which side is which is not known, so callers
//! try both.

use std::ops::Range;

use memchr::memmem;

use crate::mutator::replace;

/// The longest that an input is made to suit a length that it states.
const MAX_GROWTH: u64 = 1 << 16;
/// The bytes in which an input may hold an integer, the most first.
const WIDTHS: [usize; 5] = [8, 4, 3, 2, 1];

/// New bytes in the place of a range of an input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Edit {
    pub range: Range<usize>,
    pub bytes: Vec<u8>,
}

impl Edit {
    /// Writes `bytes` over `input` from `at`, past its end if need be.
    pub fn overwrite(input: &[u8], at: usize, bytes: &[u8]) -> Self {
        // Without the bytes that stay, two ways to the same input are the same edit.
        let old = &input[at..(at + bytes.len()).min(input.len())];
        let same_start = old.iter().zip(bytes).take_while(|(old, new)| old == new).count();
        let (old, bytes) = (&old[same_start..], &bytes[same_start..]);
        let ends = old.iter().rev().zip(bytes.iter().rev()).filter(|_| old.len() == bytes.len());
        let same_end = ends.take_while(|(old, new)| old == new).count();
        let range = at + same_start..at + same_start + old.len() - same_end;
        Self { range, bytes: bytes[..bytes.len() - same_end].to_vec() }
    }

    pub fn changes(&self, input: &[u8]) -> bool {
        input[self.range.clone()] != self.bytes
    }

    /// Makes `edited` the `input` with this edit.
    pub fn apply(&self, input: &[u8], edited: &mut Vec<u8>) {
        input.clone_into(edited);
        replace(edited, self.range.clone(), &self.bytes);
    }
}

/// How a compared value would look in the input, and what to put in its place.
#[derive(Debug)]
pub(crate) struct Rewrite {
    pub pattern: Vec<u8>,
    /// The first is the wanted value itself.
    pub replacements: Vec<Vec<u8>>,
    /// Text may change its length, and what follows moves. The rest is written over.
    is_text: bool,
}

impl Rewrite {
    /// The edits for the pattern at `at`.
    pub fn at<'a>(&'a self, input: &'a [u8], at: usize) -> impl Iterator<Item = Edit> + 'a {
        self.replacements.iter().map(move |bytes| match self.is_text {
            true => Edit { range: at..at + self.pattern.len(), bytes: bytes.clone() },
            false => Edit::overwrite(input, at, bytes),
        })
    }

    /// Where the pattern stands in `input`.
    pub fn places<'a>(&'a self, input: &'a [u8]) -> impl Iterator<Item = usize> + 'a {
        // The 1 in 2014 is not a number of its own.
        let is_number = self.is_text && self.pattern.iter().all(u8::is_ascii_digit);
        memmem::find_iter(input, &self.pattern).filter(move |at| {
            !is_number || !input.get(at + self.pattern.len()).is_some_and(u8::is_ascii_digit)
        })
    }
}

/// The low `width` bytes of `value`.
pub(crate) fn encode(value: u64, width: usize, is_big_endian: bool) -> Vec<u8> {
    if is_big_endian {
        value.to_be_bytes()[8 - width..].to_vec()
    } else {
        value.to_le_bytes()[..width].to_vec()
    }
}

/// The low `width` bytes of `value` as a signed number.
fn signed(value: u64, width: usize) -> i64 {
    let unused = 64 - 8 * width as u32;
    (value << unused) as i64 >> unused
}

/// The ways in which the integer `have`, of `size` bytes, could be made `want`; the widest first.
/// Its neighbours are tried too, since the comparison may be for order.
pub(crate) fn integer_rewrites(size: usize, have: u64, want: u64) -> Vec<Rewrite> {
    let wanted = [want, want.wrapping_add(1), want.wrapping_sub(1)];
    let fits = |value: u64, width: usize| {
        width == size || value >> (8 * width) == 0 || signed(value, width) == signed(value, size)
    };
    let mut rewrites = Vec::new();
    for width in WIDTHS.into_iter().filter(|&w| w <= size && fits(have, w) && fits(want, w)) {
        for &is_big_endian in &[false, true][..width.min(2)] {
            rewrites.push(Rewrite {
                pattern: encode(have, width, is_big_endian),
                replacements: wanted.map(|value| encode(value, width, is_big_endian)).into(),
                is_text: false,
            });
        }
    }
    let mut text = |format: &dyn Fn(u64) -> String| {
        let replacements = wanted.map(|value| format(value).into_bytes()).into();
        rewrites.push(Rewrite { pattern: format(have).into_bytes(), replacements, is_text: true });
    };
    if size > 1 {
        text(&|value| signed(value, size).to_string());
        if signed(have, size) < 0 || signed(want, size) < 0 {
            text(&|value| value.to_string());
        }
        text(&|value| format!("{value:x}"));
        text(&|value| format!("{value:X}"));
        // A field of fixed width, with zeros in front.
        let digits = format!("{:x}", have.max(want)).len();
        text(&|value| format!("{value:0digits$x}"));
    }
    rewrites
}

/// `bytes` up to the first zero.
pub(crate) fn c_string(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// The ways in which the memory `have` could be made to start like `want`. How much of the two
/// is compared is not known, nor whether they are strings.
pub(crate) fn memory_rewrites(have: &[u8], want: &[u8]) -> Vec<Rewrite> {
    let (word, wanted_word) = (c_string(have), c_string(want));
    let lengths = [wanted_word.len(), wanted_word.len() + 1, 4, 8, 16, want.len()];
    let prefixes: Vec<_> = lengths.map(|length| want[..length.min(want.len())].to_vec()).into();
    let mut rewrites = Vec::new();
    if !word.is_empty() && !wanted_word.is_empty() {
        // A word that was copied out of the input and ended with a zero.
        let replacements = vec![wanted_word.to_vec()];
        rewrites.push(Rewrite { pattern: word.to_vec(), replacements, is_text: true });
    }
    let pattern_lengths = [have.len(), 8, word.len().min(4)];
    for length in pattern_lengths.into_iter().filter(|&n| n > 0 && n <= have.len()) {
        let pattern = have[..length].to_vec();
        rewrites.push(Rewrite { pattern, replacements: prefixes.clone(), is_text: false });
    }
    rewrites
}

/// If `have` could be how much is left of `input`, the edit of its end that makes that `want`.
pub(crate) fn length_edit(input: &[u8], have: u64, want: u64) -> Option<Edit> {
    let length = input.len();
    if have > length as u64 || have == want || want > have + MAX_GROWTH {
        return None;
    }
    let new_length = length - have as usize + want as usize;
    let filler = (length..new_length).map(|at| b'a' + (at % 26) as u8);
    Some(Edit { range: new_length.min(length)..length, bytes: filler.collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(input: &[u8], rewrites: Vec<Rewrite>) -> Vec<Vec<u8>> {
        let edits = rewrites.iter().flat_map(|r| r.places(input).flat_map(|at| r.at(input, at)));
        edits.map(|edit| applied(&edit, input)).collect()
    }

    fn applied(edit: &Edit, input: &[u8]) -> Vec<u8> {
        let mut edited = Vec::new();
        edit.apply(input, &mut edited);
        edited
    }

    #[test]
    fn an_integer_is_rewritten_in_the_encoding_that_the_input_has() {
        let check = |size, have, want, input: &[u8], expected: &[u8]| {
            let results = results(input, integer_rewrites(size, have, want));
            assert!(results.iter().any(|result| result == expected), "{}", expected.escape_ascii());
        };
        check(4, 0x6463_6261, 0x0403_0201, b"-abcd-", b"-\x01\x02\x03\x04-");
        check(4, 0x6162_6364, 0x0403_0201, b"-abcd-", b"-\x04\x03\x02\x01-");
        check(8, 0x6162, 0x0201, b"-ab-", b"-\x02\x01-");
        check(4, 0xffff_fffe, 0xffff_ff80, b"-\xfe-", b"-\x80-");
        check(4, 640, 123_456, b"w=640;", b"w=123456;");
        check(4, 640, 1000, b"w=640;", b"w=1001;");
        check(4, 640, -7_i32 as u32 as u64, b"w=640;", b"w=-7;");
        check(8, 0xbeef, 0xc0_ffee, b"#BEEF;", b"#C0FFEE;");
        check(4, 0x1f, 0xabcd, b"u001f;", b"uabcd;");
    }

    #[test]
    fn memory_is_rewritten_as_a_word_and_as_a_field() {
        let word = results(b"say hi now", memory_rewrites(b"hi\0junk", b"goodbye\0other"));
        assert!(word.contains(&b"say goodbye now".to_vec()));
        let field =
            results(b"1234abcdefgh", memory_rewrites(b"abcdefgh\0\0", b"\x89\0\x01\x02\x03"));
        assert!(field.contains(&b"1234\x89\0\x01\x02efgh".to_vec()));
    }

    #[test]
    fn an_input_grows_or_shrinks_to_the_length_that_is_asked_for() {
        let length = |have, want| {
            length_edit(b"head:body", have, want).map(|e| applied(&e, b"head:body").len())
        };
        assert_eq!(length(4, 100), Some(105));
        assert_eq!(length(4, 1), Some(6));
        assert_eq!(length(10, 12), None);
        assert_eq!(length(4, u64::MAX), None);
    }
}
