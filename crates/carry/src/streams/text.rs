//! Data that is written as text: base64 and hex, in one line or in many.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE, URL_SAFE_NO_PAD};
use rustc_hash::FxHashSet;

/// Fewer characters are a name or a number more often than data.
const MIN_CHARACTERS: usize = 24;
const MIN_DISTINCT_DIGITS: usize = 5;

/// Hex of up to so many bytes is likely a hash or an id.
const MAX_HASH: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Text {
    digits: Digits,
    /// The length of all its lines but the last, and whether they end with `\r\n`.
    lines: Option<(usize, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Digits {
    Hex { is_upper: bool },
    Base64 { is_for_urls: bool, is_padded: bool },
}

/// The likelier come first, for text that more than one would write.
const ALL_DIGITS: [Digits; 6] = [
    Digits::Hex { is_upper: false },
    Digits::Hex { is_upper: true },
    Digits::Base64 { is_for_urls: false, is_padded: true },
    Digits::Base64 { is_for_urls: false, is_padded: false },
    Digits::Base64 { is_for_urls: true, is_padded: true },
    Digits::Base64 { is_for_urls: true, is_padded: false },
];

impl Digits {
    fn base64(is_for_urls: bool, is_padded: bool) -> impl Engine {
        [[STANDARD_NO_PAD, STANDARD], [URL_SAFE_NO_PAD, URL_SAFE]][usize::from(is_for_urls)]
            [usize::from(is_padded)]
        .clone()
    }

    fn decode(self, digits: &[u8]) -> Option<Vec<u8>> {
        match self {
            Self::Hex { .. } => hex::decode(digits).ok().filter(|it| {
                // A table of like bytes is often made of digits by chance.
                it.len() > MAX_HASH && FxHashSet::from_iter(digits).len() >= MIN_DISTINCT_DIGITS
            }),
            Self::Base64 { is_for_urls, is_padded } => {
                // Words and paths are base64 too, but data has digits and letters of both cases.
                let classes = [u8::is_ascii_lowercase, u8::is_ascii_uppercase, u8::is_ascii_digit];
                let is_mixed = classes.iter().all(|class| digits.iter().any(class));
                Self::base64(is_for_urls, is_padded).decode(digits).ok().filter(|_| is_mixed)
            }
        }
    }

    fn encode(self, plain: &[u8]) -> String {
        match self {
            Self::Hex { is_upper: true } => hex::encode_upper(plain),
            Self::Hex { .. } => hex::encode(plain),
            Self::Base64 { is_for_urls, is_padded } => {
                Self::base64(is_for_urls, is_padded).encode(plain)
            }
        }
    }
}

/// How many characters at the start of `bytes` may be digits, with any padding behind them.
fn digits_at(bytes: &[u8]) -> usize {
    let digits =
        bytes.iter().take_while(|it| it.is_ascii_alphanumeric() || b"+/-_".contains(it)).count();
    digits + bytes[digits..].iter().take(2).take_while(|&&it| it == b'=').count()
}

impl Text {
    /// Each stretch of `input` that is written just as its contents would be, with those.
    pub fn find(input: &[u8]) -> impl Iterator<Item = (Self, Range<usize>, Vec<u8>)> {
        let mut position = 0;
        std::iter::from_fn(move || {
            while position < input.len() {
                let (start, width) = (position, digits_at(&input[position..]));
                position += width.max(1);
                if width >= MIN_CHARACTERS
                    && let Some((text, length, plain)) = Self::at(&input[start..], width)
                {
                    position = start + length;
                    return Some((text, start..position, plain));
                }
            }
            None
        })
    }

    /// The stretch that `bytes` start with, whose first line has this `width`. It has as many lines as fit.
    fn at(bytes: &[u8], width: usize) -> Option<(Self, usize, Vec<u8>)> {
        let has_return = bytes[width..].starts_with(b"\r\n");
        let line_end: &[u8] = if has_return { b"\r\n" } else { b"\n" };
        let (mut ends, mut last) = (vec![width], width);
        while let Some(rest) =
            bytes[ends[ends.len() - 1]..].strip_prefix(line_end).filter(|_| last == width)
        {
            last = digits_at(rest);
            ends.extend(
                (1..=width).contains(&last).then(|| ends[ends.len() - 1] + line_end.len() + last),
            );
        }
        // The last line may be other text, such as the end of a PEM file.
        ends.iter().rev().take(2).find_map(|&end| {
            let digits =
                Vec::from_iter(bytes[..end].iter().copied().filter(|it| !line_end.contains(it)));
            let lines = (end > width).then_some((width, has_return));
            ALL_DIGITS.into_iter().find_map(|kind| {
                let (text, plain) = (Self { digits: kind, lines }, kind.decode(&digits)?);
                (text.encode(&plain) == bytes[..end]).then_some((text, end, plain))
            })
        })
    }

    pub fn name(self) -> &'static str {
        if matches!(self.digits, Digits::Hex { .. }) { "hex" } else { "base64" }
    }

    pub fn encode(self, plain: &[u8]) -> Vec<u8> {
        let digits = self.digits.encode(plain).into_bytes();
        let Some((width, has_return)) = self.lines else { return digits };
        Vec::from_iter(digits.chunks(width)).join(if has_return { &b"\r\n"[..] } else { b"\n" })
    }
}
