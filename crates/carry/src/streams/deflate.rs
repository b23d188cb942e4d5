//! Deflate blocks, and the headers and sums that zlib and gzip put around them.

use std::ops::Range;

use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress, inflate_flags};

/// How many bytes may be decoded from one input, which can expand a thousandfold.
pub(super) const MAX_INFLATED: usize = 16 << 20;
/// Speed matters more than size.
const COMPRESSION_LEVEL: u8 = 2;
/// The number of the deflate method in zlib's and gzip's headers.
const DEFLATE: u8 = 8;
/// A stored block starts with a byte of flags, its length and that length's complement.
const STORED_HEADER: usize = 5;
const MAX_STORED_BLOCK: usize = u16::MAX as usize;

/// Which sums follow the blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Raw,
    Zlib,
    Gzip,
}

/// Which blocks to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    Stored,
    Compressed,
}

impl Framing {
    /// The kind and length of the header that `bytes` start with.
    pub fn of_header(bytes: &[u8]) -> Option<(Self, usize)> {
        match *bytes {
            [0x1f, 0x8b, DEFLATE, flags, ..] => {
                Some((Self::Gzip, gzip_header_length(bytes, flags)?))
            }
            [method, flags, ..] => {
                // RFC 1950: a window of up to 32 KiB, and two bytes that are a multiple of 31.
                let is_deflate = method & 0x8f == DEFLATE;
                let needs_dictionary = flags & 0x20 != 0;
                let checks = u16::from_be_bytes([method, flags]).is_multiple_of(31);
                (is_deflate && !needs_dictionary && checks).then_some((Self::Zlib, 2))
            }
            _ => None,
        }
    }

    fn sums(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::Raw => Vec::new(),
            Self::Zlib => miniz_oxide::mz_adler32_oxide(1, plain).to_be_bytes().to_vec(),
            Self::Gzip => {
                [crc32fast::hash(plain).to_le_bytes(), (plain.len() as u32).to_le_bytes()].concat()
            }
        }
    }
}

fn gzip_header_length(bytes: &[u8], flags: u8) -> Option<usize> {
    const HEADER_SUM: u8 = 2;
    const EXTRA: u8 = 4;
    const NAME: u8 = 8;
    const COMMENT: u8 = 16;
    const FIXED_PART: usize = 10;
    let mut length = FIXED_PART;
    if flags & EXTRA != 0 {
        length += 2 + usize::from(u16::from_le_bytes(*bytes.get(length..)?.first_chunk()?));
    }
    for text in [NAME, COMMENT] {
        if flags & text != 0 {
            length += memchr::memchr(0, bytes.get(length..)?)? + 1;
        }
    }
    Some(length + if flags & HEADER_SUM != 0 { 2 } else { 0 })
}

/// The contents of the blocks that `encoded` starts with, and their length with the sums.
/// What is decoded is taken from `budget`, in bytes, even if that fails.
pub(super) fn decode(
    encoded: &[u8],
    framing: Framing,
    budget: &mut usize,
) -> Option<(Vec<u8>, usize)> {
    let flags = inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
    let mut state = DecompressorOxide::new();
    let mut plain = vec![0; 1024];
    let (mut read, mut written) = (0, 0);
    loop {
        let (status, took, gave) =
            decompress(&mut state, encoded.get(read..)?, &mut plain, written, flags);
        (read, written) = (read + took, written + gave);
        let left = budget.checked_sub(gave);
        *budget = left.unwrap_or(0);
        left?;
        match status {
            TINFLStatus::Done => break,
            TINFLStatus::HasMoreOutput => plain.resize(plain.len() * 2, 0),
            _ => return None,
        }
    }
    plain.truncate(written);
    let sums = framing.sums(&plain);
    encoded.get(read..)?.starts_with(&sums).then_some((plain, read + sums.len()))
}

/// Blocks that decode to `plain`, and their sums.
pub(super) fn encode(plain: &[u8], framing: Framing, packing: Packing) -> Vec<u8> {
    let mut encoded = match packing {
        Packing::Stored => store(plain),
        Packing::Compressed => miniz_oxide::deflate::compress_to_vec(plain, COMPRESSION_LEVEL),
    };
    encoded.extend(framing.sums(plain));
    encoded
}

/// Whether `encoded` starts with the blocks that storing `plain` gives.
pub(super) fn is_stored(encoded: &[u8], plain: &[u8]) -> bool {
    encoded.len() > plain.len() && encoded.starts_with(&store(plain))
}

/// Where contents of this length lie among their stored blocks.
pub(super) fn stored_pieces(length: usize) -> impl Iterator<Item = Range<usize>> {
    (0..length.div_ceil(MAX_STORED_BLOCK).max(1)).map(move |index| {
        let start = index * (STORED_HEADER + MAX_STORED_BLOCK) + STORED_HEADER;
        start..start + (length - index * MAX_STORED_BLOCK).min(MAX_STORED_BLOCK)
    })
}

fn store(plain: &[u8]) -> Vec<u8> {
    let mut blocks = Vec::with_capacity(plain.len() + 16);
    let mut rest = plain;
    for piece in stored_pieces(plain.len()) {
        let (contents, later) = rest.split_at(piece.len());
        let length = contents.len() as u16;
        blocks.push(u8::from(later.is_empty()));
        blocks.extend(length.to_le_bytes());
        blocks.extend((!length).to_le_bytes());
        blocks.extend_from_slice(contents);
        rest = later;
    }
    blocks
}
