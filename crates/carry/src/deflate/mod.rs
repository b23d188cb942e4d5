//! Deflate streams in an input: finding them, and putting other contents in their place.
//!
//! The solver cannot see through a compressor, but deflate has stored blocks, which hold their
//! contents as they are. [`unpack`] rewrites an input to use those. The program then decodes the
//! same data as before, but each decoded byte is a plain copy of an input byte, which is easy to
//! carry back. `codec` reads and writes the blocks; `png` and `zip` keep the sizes, offsets and
//! sums around a stream right.

mod codec;
mod png;
mod zip;

use std::ops::Range;

use crate::lengths::{self, Resized};
use codec::{Framing, Packing};

/// More streams than this in one input are left as they are.
const MAX_STREAMS: usize = 64;
/// How far into an input a stream with no header of its own is looked for.
const MAX_RAW_HEADER: usize = 64;
/// How much may follow such a stream. Short runs of any bytes often decode by chance.
const MAX_RAW_TRAILER: usize = 8;
/// The fewest bytes in such a stream.
const MIN_RAW_LENGTH: usize = 8;
/// Contents up to this size are stored, which is much faster than setting up the compressor.
const MAX_STORED_CONTENTS: usize = 2048;

/// A deflate stream in an input: raw, zlib, gzip, a zip entry or a PNG's image data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// From the first deflate block to the end of the sums; for image data, the whole chunks.
    range: Range<usize>,
    framing: Framing,
    container: Container,
    plain: Vec<u8>,
    /// Where the blocks start, if they are the ones that storing `plain` gives.
    stored_at: Option<usize>,
}

/// What must be brought up to date around a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Container {
    /// A format that we do not know, with the start of the stream's own header.
    Unknown { header: usize },
    /// A zip entry, with the start of its local header.
    Zip { header: usize },
    /// A PNG chunk such as `zTXt`, with the chunk's start.
    Chunk { start: usize },
    /// A run of `IDAT` chunks, with the zlib header that starts them.
    Image { header: [u8; 2] },
}

impl Stream {
    /// Every whole stream in `input`, in order.
    pub fn find(input: &[u8]) -> Vec<Self> {
        let chunks = png::chunks(input);
        let mut streams = Vec::new();
        let mut budget = codec::MAX_INFLATED;
        let mut position = 0;
        while position < input.len() && streams.len() < MAX_STREAMS {
            match Self::at(input, position, &chunks, &mut budget) {
                Some(stream) => {
                    position = stream.range.end;
                    streams.push(stream);
                }
                None => position += 1,
            }
        }
        if streams.is_empty() {
            streams.extend((0..input.len().min(MAX_RAW_HEADER)).find_map(|start| {
                let container = Container::Unknown { header: start };
                Self::decode(input, start, Framing::Raw, container, &mut budget).filter(|raw| {
                    let trailer = input.len() - raw.range.end;
                    raw.range.len() >= MIN_RAW_LENGTH && trailer <= MAX_RAW_TRAILER
                })
            }));
        }
        streams
    }

    /// What it decodes to.
    pub fn plain(&self) -> &[u8] {
        &self.plain
    }

    /// The input that it was found in, with `plain` as the stream's contents, and the sums, sizes
    /// and offsets around it to match.
    pub fn replace(&self, input: &[u8], plain: &[u8]) -> Vec<u8> {
        let stores = self.stored_at.is_some() || plain.len() <= MAX_STORED_CONTENTS;
        self.encode(input, plain, if stores { Packing::Stored } else { Packing::Compressed })
    }

    /// As [`Stream::replace`], for a program that turns away stored blocks or their size.
    pub fn replace_compressed(&self, input: &[u8], plain: &[u8]) -> Vec<u8> {
        self.encode(input, plain, Packing::Compressed)
    }

    /// The contents of a stored stream, as they are in a copy of its input with bytes changed.
    pub(crate) fn stored_contents(&self, edited: &[u8]) -> Option<Vec<u8>> {
        let start = self.stored_at?;
        let mut plain = Vec::with_capacity(self.plain.len());
        for piece in codec::stored_pieces(self.plain.len()) {
            plain.extend_from_slice(edited.get(start + piece.start..start + piece.end)?);
        }
        Some(plain)
    }

    /// Where an input offset lies in the contents of a stored stream; their end counts.
    pub(crate) fn plain_offset(&self, offset: usize) -> Option<usize> {
        let offset = offset.checked_sub(self.stored_at?)?;
        let mut before = 0;
        for piece in codec::stored_pieces(self.plain.len()) {
            if (piece.start..=piece.end).contains(&offset) {
                return Some(before + offset - piece.start);
            }
            before += piece.len();
        }
        None
    }

    /// The stream whose header starts at `position`.
    fn at(
        input: &[u8],
        position: usize,
        chunks: &[png::Chunk],
        budget: &mut usize,
    ) -> Option<Self> {
        let index = chunks.partition_point(|chunk| chunk.end() <= position);
        let chunk = chunks.get(index).filter(|chunk| chunk.start <= position);
        if chunk.is_some_and(|chunk| chunk.start == position && chunk.is_image_data()) {
            return Self::image(input, &chunks[index..], budget);
        }
        let rest = &input[position..];
        if let Some(length) = zip::header_length(rest) {
            let container = Container::Zip { header: position };
            return Self::decode(input, position + length, Framing::Raw, container, budget);
        }
        let (framing, length) = Framing::of_header(rest)?;
        let (input, container) = match chunk {
            Some(chunk) => (&input[..chunk.data().end], Container::Chunk { start: chunk.start }),
            None => (input, Container::Unknown { header: position }),
        };
        Self::decode(input, position + length, framing, container, budget)
    }

    fn decode(
        input: &[u8],
        start: usize,
        framing: Framing,
        container: Container,
        budget: &mut usize,
    ) -> Option<Self> {
        let encoded = input.get(start..)?;
        let (plain, length) = codec::decode(encoded, framing, budget)?;
        let stored_at = codec::is_stored(encoded, &plain).then_some(start);
        Some(Self { range: start..start + length, framing, container, plain, stored_at })
    }

    /// The stream that runs through the `IDAT` chunks at the start of `chunks`.
    fn image(input: &[u8], chunks: &[png::Chunk], budget: &mut usize) -> Option<Self> {
        let chunks = &chunks[..chunks.iter().take_while(|chunk| chunk.is_image_data()).count()];
        let joined: Vec<u8> = chunks.iter().flat_map(|c| &input[c.data()]).copied().collect();
        let (&header, encoded) = joined.split_first_chunk()?;
        let (plain, _) = codec::decode(encoded, Framing::Zlib, budget)?;
        let (first, last) = (chunks.first()?, chunks.last()?);
        let is_stored = chunks.len() == 1 && codec::is_stored(encoded, &plain);
        Some(Self {
            range: first.start..last.end(),
            framing: Framing::Zlib,
            container: Container::Image { header },
            plain,
            stored_at: is_stored.then_some(first.data().start + header.len()),
        })
    }

    fn encode(&self, input: &[u8], plain: &[u8], packing: Packing) -> Vec<u8> {
        let (Some(before), Some(after)) =
            (input.get(..self.range.start), input.get(self.range.end..))
        else {
            return input.to_vec();
        };
        let mut encoded = codec::encode(plain, self.framing, packing);
        if let Container::Image { header } = self.container {
            encoded = png::image_chunk(&[&header[..], &encoded].concat());
        }
        let mut output = [before, &encoded, after].concat();
        let new_end = self.range.start + encoded.len();
        match self.container {
            Container::Unknown { header } => {
                let (old, decoded) =
                    (header..self.range.end, Some((self.plain.len(), plain.len())));
                lengths::adjust(&mut output, &Resized { old, new_end, decoded });
            }
            Container::Zip { header } => {
                zip::update(&mut output, header, &self.range, new_end, plain);
            }
            Container::Chunk { start } => {
                png::update(&mut output, start, self.range.end, new_end);
            }
            Container::Image { .. } => {}
        }
        output
    }
}

/// `input` with its deflate streams as stored blocks, or `None` if that changes nothing.
///
/// A program decodes both to the same bytes, but here they are plain copies of input bytes.
pub fn unpack(input: &[u8]) -> Option<Vec<u8>> {
    let mut output: Option<Vec<u8>> = None;
    // From the last to the first, so that the earlier ones stay where they are.
    for stream in Stream::find(input).iter().rev().filter(|stream| stream.stored_at.is_none()) {
        let current = output.as_deref().unwrap_or(input);
        output = Some(stream.encode(current, &stream.plain, Packing::Stored));
    }
    output
}
