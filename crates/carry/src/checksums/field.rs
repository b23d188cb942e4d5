//! How a checksum is written in an input.

use std::ops::Range;

use inscio_solver::{Expr, Exprs};

/// Nearly every checksum has one of its highest so many bits set, and few counts have.
const TOP_BITS: u32 = 6;

/// No count and no address has more bits.
const ADDRESS_BITS: u32 = 48;

/// A way to write a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NumberFormat {
    /// In this many bytes, the lowest first.
    Little(usize),
    /// In this many bytes, the highest first.
    Big(usize),
    /// As digits.
    Text { radix: u32, upper: bool },
}

impl NumberFormat {
    const TEXTS: [Self; 4] = [
        Self::Text { radix: 16, upper: false },
        Self::Text { radix: 16, upper: true },
        Self::Text { radix: 10, upper: false },
        Self::Text { radix: 8, upper: false },
    ];

    /// The formats that a value compared in `size` bytes may be stored in, the likeliest first.
    pub fn all(size: usize) -> impl Iterator<Item = Self> {
        let sizes = [8, 4, 3, 2, 1].into_iter().filter(move |&stored| stored <= size);
        sizes.flat_map(|size| [Self::Little(size), Self::Big(size)]).chain(Self::TEXTS)
    }

    /// Whether `value` is as large as nearly all checksums in this format are, and few counts.
    pub fn is_filled_by(self, value: u64) -> bool {
        match self {
            Self::Little(size) | Self::Big(size) => {
                value.checked_ilog2() >= Some((8 * size as u32 - TOP_BITS).min(ADDRESS_BITS))
            }
            Self::Text { .. } => value > 0xff,
        }
    }

    /// The shortest encoding of `value`, if it fits.
    pub fn encode(self, value: u64) -> Option<Vec<u8>> {
        let fits = |size: usize| value.unbounded_shr(8 * size as u32) == 0;
        Some(match self {
            Self::Little(size) if fits(size) => value.to_le_bytes()[..size].to_vec(),
            Self::Big(size) if fits(size) => value.to_be_bytes()[8 - size..].to_vec(),
            Self::Little(_) | Self::Big(_) => return None,
            Self::Text { radix: 16, upper: true } => format!("{value:X}").into_bytes(),
            Self::Text { radix: 16, .. } => format!("{value:x}").into_bytes(),
            Self::Text { radix: 8, .. } => format!("{value:o}").into_bytes(),
            Self::Text { .. } => value.to_string().into_bytes(),
        })
    }

    /// Whether `bytes` are `value` in this format, and nothing more.
    pub fn holds(self, bytes: &[u8], value: u64) -> bool {
        self.find(bytes, value).contains(&(0..bytes.len()))
    }

    /// Everywhere that `input` holds `value`, leading zeros included.
    pub fn find(self, input: &[u8], value: u64) -> Vec<Range<usize>> {
        let Some(encoded) = self.encode(value) else { return Vec::new() };
        let starts =
            memchr::memchr_iter(encoded[0], input).filter(|&at| input[at..].starts_with(&encoded));
        let is_text = matches!(self, Self::Text { .. });
        let zeros = |start: usize| {
            input[..start].iter().rev().take_while(|&&c| is_text && c == b'0').count()
        };
        starts.map(|start| start - zeros(start)..start + encoded.len()).collect()
    }

    /// Puts `value` in `place`. Text is padded with zeros, or makes room for itself.
    pub fn write(self, input: &mut Vec<u8>, place: Range<usize>, value: u64) -> bool {
        let Some(encoded) = self.encode(value).filter(|_| place.end <= input.len()) else {
            return false;
        };
        let padding = std::iter::repeat_n(b'0', place.len().saturating_sub(encoded.len()));
        input.splice(place, padding.chain(encoded));
        true
    }
}

/// Where a stored value lies in the input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub place: Range<usize>,
    pub format: NumberFormat,
}

impl Field {
    /// The field that `stored` was read from, if the input holds its value as it stands.
    pub fn of(exprs: &mut Exprs, stored: Expr) -> Option<Self> {
        let place = exprs.support(stored).span();
        let bytes: Vec<Expr> =
            (0..exprs.width(stored) / 8).map(|index| exprs.extract(stored, 8 * index, 8)).collect();
        let offsets: Vec<usize> = bytes.iter().map_while(|&byte| exprs.as_input(byte)).collect();
        let format = if place.is_empty() {
            return None;
        } else if offsets.iter().copied().eq(place.clone()) {
            NumberFormat::Little(place.len())
        } else if offsets.iter().copied().eq(place.clone().rev()) {
            NumberFormat::Big(place.len())
        } else {
            let digits = &exprs.traced_input()[place.clone()];
            let fits = |format: &NumberFormat| format.holds(digits, exprs.value(stored));
            // One digit reads the same in too many ways.
            NumberFormat::TEXTS.into_iter().find(fits).filter(|_| digits.len() > 1)?
        };
        Some(Self { place, format })
    }

    pub fn is_text(&self) -> bool {
        matches!(self.format, NumberFormat::Text { .. })
    }

    pub fn write(&self, input: &mut Vec<u8>, value: u64) -> bool {
        self.format.write(input, self.place.clone(), value)
    }
}
