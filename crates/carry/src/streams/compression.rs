//! The formats of compression other than deflate. Their crates do the work.
//!
//! Each keeps the options of the stream that was found, since a program may insist on its checksum or on a size in its header.

use std::io::{self, Read, Write};

use lz4_flex::frame::{FrameDecoder, FrameEncoder, FrameInfo};
use lzma_rust2::{CheckType, LzmaOptions, LzmaReader, LzmaWriter, XzOptions, XzReader, XzWriter};

/// What a decoder may take for its dictionary, in KiB.
const MAX_DICTIONARY: u32 = 128 << 10;
/// The smallest dictionary of LZMA. A larger one takes longer to set up than a mutant takes to encode.
const SMALL_DICTIONARY: u32 = 4096;
/// No block of LZ4 expands more.
const MAX_LZ4_EXPANSION: usize = 255;
/// What setting up a decoder counts as, in decoded bytes.
const MIN_CHARGE: usize = 16 << 10;
const BROTLI_WINDOW_BITS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Compression {
    Xz {
        check: u8,
    },
    /// The format of `.lzma` files.
    Lzma {
        has_size: bool,
    },
    Bzip2,
    Zstd {
        has_checksum: bool,
        has_size: bool,
    },
    /// With the flags of its header.
    Lz4Frame {
        flags: u8,
    },
    /// It has no header, and ends where its bytes do.
    Lz4Block,
    /// It has no header.
    Brotli,
}

/// Gives a decoder a byte at a time, so that what is left is just what follows its stream.
struct Trickle<'a, 'b>(&'a mut &'b [u8]);

impl Read for Trickle<'_, '_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let length = into.len().min(1);
        self.0.read(&mut into[..length])
    }
}

impl Compression {
    /// The format whose header `bytes` start with.
    pub fn of_header(bytes: &[u8]) -> Option<Self> {
        Some(match *bytes {
            [0xfd, b'7', b'z', b'X', b'Z', 0, 0, check, ..] => Self::Xz { check },
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] => Self::Bzip2,
            [0x28, 0xb5, 0x2f, 0xfd, flags, ..] => {
                Self::Zstd { has_checksum: flags & 0x04 != 0, has_size: flags & 0xe0 != 0 }
            }
            [0x04, 0x22, 0x4d, 0x18, flags, ..] => Self::Lz4Frame { flags },
            // Nearly every encoder has these properties. Then come the dictionary's size, the contents' and a zero.
            [0x5d, 0, _, _, _, _, _, _, _, high @ (0 | 0xff), _, _, _, 0, ..] => {
                Self::Lzma { has_size: high == 0 }
            }
            _ => return None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Xz { .. } => "xz",
            Self::Lzma { .. } => "LZMA",
            Self::Bzip2 => "bzip2",
            Self::Zstd { .. } => "zstd",
            Self::Lz4Frame { .. } | Self::Lz4Block => "LZ4",
            Self::Brotli => "brotli",
        }
    }

    /// What the stream at the start of `encoded` decodes to, and its length. Even a failed try uses up `budget`, in bytes.
    pub fn decode(self, encoded: &[u8], budget: &mut usize) -> Option<(Vec<u8>, usize)> {
        let limit = Some(*budget).filter(|&left| left > 0)?;
        let (mut rest, mut plain) = (encoded, Vec::new());
        let mut read = |decoder: &mut dyn Read| {
            let read = decoder.take(limit as u64 + 1).read_to_end(&mut plain).ok();
            *budget = limit.saturating_sub(plain.len().max(MIN_CHARGE));
            read
        };
        match self {
            Self::Xz { .. } => {
                read(&mut XzReader::new_mem_limit(Trickle(&mut rest), false, MAX_DICTIONARY))?
            }
            Self::Lzma { .. } => read(
                &mut LzmaReader::new_mem_limit(Trickle(&mut rest), MAX_DICTIONARY, None).ok()?,
            )?,
            Self::Bzip2 => read(&mut bzip2::bufread::BzDecoder::new(&mut rest))?,
            Self::Zstd { .. } => {
                read(&mut zstd::Decoder::with_buffer(&mut rest).ok()?.single_frame())?
            }
            Self::Lz4Frame { .. } => read(&mut FrameDecoder::new(&mut rest))?,
            Self::Brotli => read(&mut brotli::Decompressor::new(Trickle(&mut rest), 1))?,
            Self::Lz4Block => {
                let room = limit.min(MAX_LZ4_EXPANSION * encoded.len());
                plain = lz4_flex::block::decompress(std::mem::take(&mut rest), room).ok()?;
                plain.len()
            }
        };
        (plain.len() <= limit).then_some((plain, encoded.len() - rest.len()))
    }

    /// A stream that decodes to `plain`. Speed matters more than its size.
    pub fn encode(self, plain: &[u8]) -> io::Result<Vec<u8>> {
        let mut options = LzmaOptions::with_preset(0);
        options.dict_size = SMALL_DICTIONARY;
        match self {
            Self::Xz { check } => {
                let checks = [CheckType::None, CheckType::Crc32, CheckType::Sha256];
                let check_type =
                    checks.into_iter().find(|&it| it as u8 == check).unwrap_or_default();
                let options =
                    XzOptions { lzma_options: options, check_type, ..XzOptions::with_preset(0) };
                written(XzWriter::new(Vec::new(), options)?, plain)?.finish()
            }
            Self::Lzma { has_size } => {
                let size = has_size.then_some(plain.len() as u64);
                written(LzmaWriter::new_use_header(Vec::new(), &options, size)?, plain)?.finish()
            }
            Self::Bzip2 => written(
                bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()),
                plain,
            )?
            .finish(),
            Self::Zstd { has_checksum, has_size } => {
                let mut encoder = zstd::bulk::Compressor::new(1)?;
                encoder.include_checksum(has_checksum)?;
                encoder.include_contentsize(has_size)?;
                encoder.compress(plain)
            }
            Self::Lz4Frame { flags } => {
                let [has_block_sums, has_size, has_sum] =
                    [0x10, 0x08, 0x04].map(|bit| flags & bit != 0);
                let info = FrameInfo::new()
                    .block_checksums(has_block_sums)
                    .content_size(has_size.then_some(plain.len() as u64))
                    .content_checksum(has_sum);
                Ok(written(FrameEncoder::with_frame_info(info, Vec::new()), plain)?.finish()?)
            }
            Self::Lz4Block => Ok(lz4_flex::block::compress(plain)),
            Self::Brotli => {
                let encoder = brotli::CompressorWriter::new(Vec::new(), 0, 0, BROTLI_WINDOW_BITS);
                Ok(written(encoder, plain)?.into_inner())
            }
        }
    }
}

fn written<W: Write>(mut encoder: W, plain: &[u8]) -> io::Result<W> {
    encoder.write_all(plain).map(|()| encoder)
}
