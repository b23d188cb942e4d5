//! Searches for a shorter string of bytes that still passes a test.
//!
//! It starts as `afl-tmin` does, with pieces of halving size. Then come whole lines, the bytes
//! behind what may be a length field, and a few bytes at every position.

use std::ops::Range;

use crate::Result;

/// The widths of length fields, and how many bytes may lie between one and what it counts.
const WIDTHS: [usize; 3] = [4, 2, 1];
const GAPS: [usize; 2] = [0, 4];

/// The sizes of the pieces that are cut at every position, and not only at multiples of their size.
const SMALL_PIECES: [usize; 5] = [8, 4, 3, 2, 1];

/// Whether an input is still of interest.
pub(super) trait Oracle {
    /// The input that passes, which may be `candidate` mended.
    fn passes(&mut self, candidate: Vec<u8>) -> Result<Option<Vec<u8>>>;

    /// Whether there is no time for more.
    fn is_over(&self) -> bool;
}

/// Tries each kind of cut once, and says whether `input` got shorter.
pub(super) fn round(input: &mut Vec<u8>, test: &mut dyn Oracle) -> Result<bool> {
    let before = input.len();
    let mut piece = input.len().next_power_of_two();
    // Coarse cuts first: they are few, and leave less for the others to try.
    while piece > SMALL_PIECES[0] {
        cut_pieces(input, piece, piece, test)?;
        piece /= 2;
    }
    cut_lines(input, test)?;
    shorten_counted(input, test)?;
    for piece in SMALL_PIECES {
        cut_pieces(input, piece, 1, test)?;
    }
    Ok(input.len() < before)
}

fn without(input: &[u8], range: Range<usize>) -> Vec<u8> {
    [&input[..range.start], &input[range.end..]].concat()
}

fn adopt(input: &mut Vec<u8>, candidate: Vec<u8>, test: &mut dyn Oracle) -> Result<bool> {
    let shorter = test.passes(candidate)?.filter(|passed| passed.len() < input.len());
    Ok(shorter.map(|shorter| *input = shorter).is_some())
}

/// From the end, where a cut moves the least.
fn cut_pieces(input: &mut Vec<u8>, piece: usize, step: usize, test: &mut dyn Oracle) -> Result<()> {
    let mut end = input.len();
    while end > 0 && !test.is_over() {
        let start = end.saturating_sub(piece);
        let is_cut = adopt(input, without(input, start..end), test)?;
        end = if is_cut { start } else { end.saturating_sub(step) }.min(input.len());
    }
    Ok(())
}

fn cut_lines(input: &mut Vec<u8>, test: &mut dyn Oracle) -> Result<()> {
    let mut end = input.len();
    while end > 0 && !test.is_over() {
        let start = input[..end - 1].iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        adopt(input, without(input, start..end), test)?;
        end = start.min(input.len());
    }
    Ok(())
}

/// A number in the input that may count the bytes behind it.
#[derive(Clone, Copy)]
struct LengthField {
    start: usize,
    width: usize,
    is_big_endian: bool,
    /// Where what it counts starts.
    body: usize,
}

impl LengthField {
    /// Its value, if the input has that many bytes behind it.
    fn read(self, input: &[u8]) -> Option<usize> {
        let mut bytes = input.get(self.start..self.start + self.width)?.to_vec();
        if !self.is_big_endian {
            bytes.reverse();
        }
        let value = bytes.iter().fold(0, |value, &byte| value << 8 | usize::from(byte));
        (value > 0 && self.body + value <= input.len()).then_some(value)
    }

    fn write(self, input: &mut [u8], value: usize) {
        let field = &mut input[self.start..self.start + self.width];
        field.copy_from_slice(&value.to_le_bytes()[..self.width]);
        if self.is_big_endian {
            field.reverse();
        }
    }
}

/// Cuts bytes from either end of what a number may count, and lowers the number to match.
fn shorten_counted(input: &mut Vec<u8>, test: &mut dyn Oracle) -> Result<()> {
    for start in 0..input.len() {
        for (width, gap) in WIDTHS.into_iter().flat_map(|width| GAPS.map(|gap| (width, gap))) {
            for is_big_endian in [false, true].into_iter().take(width) {
                let count = LengthField { start, width, is_big_endian, body: start + width + gap };
                shorten(input, count, test)?;
            }
        }
    }
    Ok(())
}

fn shorten(input: &mut Vec<u8>, count: LengthField, test: &mut dyn Oracle) -> Result<()> {
    for is_from_end in [true, false] {
        // Most numbers count nothing, and one byte less shows that.
        let (mut cut, mut has_failed) = (1, false);
        while let Some(value) = count.read(input).filter(|_| cut > 0 && !test.is_over()) {
            cut = cut.min(value);
            let first = if is_from_end { count.body + value - cut } else { count.body };
            let mut candidate = without(input, first..first + cut);
            count.write(&mut candidate, value - cut);
            let is_cut = adopt(input, candidate, test)?;
            has_failed |= !is_cut;
            cut = if has_failed { cut / 2 } else { cut * 2 };
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    impl<F: Fn(&[u8]) -> bool> Oracle for F {
        fn passes(&mut self, candidate: Vec<u8>) -> Result<Option<Vec<u8>>> {
            Ok(self(&candidate).then_some(candidate))
        }

        fn is_over(&self) -> bool {
            false
        }
    }

    fn smallest(input: &[u8], mut test: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut input = input.to_vec();
        while round(&mut input, &mut test).unwrap() {}
        input
    }

    #[test]
    fn only_the_bytes_that_matter_stay() {
        let input = [&[b'.'; 300][..], b"a", &[b'.'; 77], b"b..."].concat();
        assert_eq!(smallest(&input, |it| it.contains(&b'a') && it.contains(&b'b')), b"ab");
        assert_eq!(smallest(&input, |_| true), b"");
    }

    #[test]
    fn a_length_field_follows_what_it_counts() {
        let input = [&[1, 0x2d][..], &[b'.'; 100], b"x", &[b'.'; 200], b"END"].concat();
        let is_whole = |it: &[u8]| {
            let [high, low, body @ .., b'E', b'N', b'D'] = it else { return false };
            usize::from(u16::from_be_bytes([*high, *low])) == body.len() && body.contains(&b'x')
        };
        assert_eq!(smallest(&input, is_whole), b"\0\x01xEND");
    }
}
