//! Encoded streams in an input: finding them, and putting other contents in their place.
//!
//! `deflate`, `compression`, `text` and `cipher` read and write the streams; `png` and `zip` keep the
//! sizes, offsets and sums around one right.
//!
//! The solver cannot see through a compressor, but deflate has stored blocks, which hold their
//! contents as they are. [`unpack`] rewrites an input to use those. The program then decodes the
//! same data as before, but each decoded byte is a plain copy of an input byte, which is easy to
//! carry back.

mod cipher;
mod compression;
mod deflate;
mod png;
mod text;
mod zip;

use std::ops::Range;

use inscio_engine::Shortener;

use crate::Result;
use crate::lengths::{self, Resized};
use cipher::Cipher;
use compression::Compression;
use deflate::{Framing, Packing};
use text::Text;

/// More streams than this in one input are left as they are.
const MAX_STREAMS: usize = 64;
/// How far into an input streams are looked for.
const MAX_SEARCHED: usize = 2 << 20;
/// A longer input is not tried as brotli or LZ4, which would go through much of it from every place.
const MAX_GUESSED: usize = 256 << 10;
/// How far into an input a stream with no header of its own is looked for.
const MAX_RAW_HEADER: usize = 64;
/// How much may follow such a stream. Short runs of any bytes often decode by chance.
const MAX_RAW_TRAILER: usize = 8;
/// The fewest bytes in such a stream.
const MIN_RAW_LENGTH: usize = 8;
/// Contents up to this size are stored, which is much faster than setting up the compressor.
const MAX_STORED_CONTENTS: usize = 2048;

/// An encoded stream in an input, such as zlib, gzip, xz, a zip entry or a PNG's image data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stream {
    /// For deflate, from the first block to the end of the sums; for image data, the whole chunks.
    range: Range<usize>,
    codec: Codec,
    container: Container,
    plain: Vec<u8>,
    /// Where the blocks start, if they are the ones that storing `plain` gives.
    stored_at: Option<usize>,
    /// The ranges of its input's other streams.
    others: Vec<Range<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Codec {
    Deflate(Framing),
    Compression(Compression),
    Text(Text),
    Cipher(Cipher),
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
    /// Every whole compressed stream in `input` that has a header or is of deflate, in order.
    pub fn find(input: &[u8]) -> Vec<Self> {
        let chunks = png::chunks(input);
        let mut streams = Vec::new();
        let mut budget = deflate::MAX_INFLATED;
        let mut position = 0;
        while position < input.len().min(MAX_SEARCHED) && streams.len() < MAX_STREAMS {
            match Self::at(input, position, &chunks, &mut budget) {
                Some(stream) => {
                    position = stream.range.end;
                    streams.push(stream);
                }
                None => position += 1,
            }
        }
        let ranges = Vec::from_iter(streams.iter().map(Self::range));
        for (index, stream) in streams.iter_mut().enumerate() {
            stream.others = [&ranges[..index], &ranges[index + 1..]].concat();
        }
        if streams.is_empty() {
            streams.extend(Self::without_header(input, |start| {
                Self::decode(
                    input,
                    start,
                    Framing::Raw,
                    Container::Unknown { header: start },
                    &mut budget,
                )
            }));
        }
        streams
    }

    /// Those, or else the streams that it takes guessing to find: brotli, a block of LZ4, base64 and hex.
    #[doc(hidden)]
    pub fn guess(input: &[u8]) -> Vec<Self> {
        let mut streams = Self::find(input);
        let texts = Text::find(&input[..input.len().min(MAX_SEARCHED)]).take(MAX_STREAMS);
        let is_apart = |range: &Range<usize>| {
            streams.iter().all(|it| it.range.end <= range.start || range.end <= it.range.start)
        };
        let texts = Vec::from_iter(texts.filter(|(_, range, _)| is_apart(range)));
        streams.extend(
            texts
                .into_iter()
                .map(|(text, range, plain)| Self::new(Codec::Text(text), range, plain)),
        );
        for compression in [Compression::Brotli, Compression::Lz4Block] {
            if streams.is_empty() && input.len() <= MAX_GUESSED {
                // Any bytes are often a stream of literals by chance, but seldom one right behind a magic number or a size.
                let is_likely = |it: &Self| {
                    it.plain.len() > it.range.len() || [0, 4, 8].contains(&it.range.start)
                };
                let mut budget = deflate::MAX_INFLATED;
                let at = |start| {
                    Self::decompress(input, start, compression, &mut budget).filter(is_likely)
                };
                streams.extend(Self::without_header(input, at));
            }
        }
        streams
    }

    /// The part of `input` that the program decrypts with a block cipher, if it holds the key. `real` gives the
    /// input for the program that has `input` or a changed copy in it.
    #[doc(hidden)]
    pub fn find_encrypted(
        shortener: &mut dyn Shortener,
        input: &[u8],
        real: &dyn Fn(&[u8]) -> Vec<u8>,
    ) -> Result<Option<Self>> {
        let found = Cipher::find(shortener, input, real)?;
        Ok(found.map(|(cipher, range, plain)| Self::new(Codec::Cipher(cipher), range, plain)))
    }

    /// Whether it is deflate with nothing around it, which many bytes are by chance.
    #[doc(hidden)]
    pub fn is_bare(&self) -> bool {
        self.codec == Codec::Deflate(Framing::Raw)
            && matches!(self.container, Container::Unknown { .. })
    }

    /// Where it lies in its input.
    #[doc(hidden)]
    pub fn range(&self) -> Range<usize> {
        self.range.clone()
    }

    /// What its format is called.
    #[doc(hidden)]
    pub fn format(&self) -> &'static str {
        match &self.codec {
            Codec::Deflate(_) => "deflate",
            Codec::Compression(compression) => compression.name(),
            Codec::Text(text) => text.name(),
            Codec::Cipher(cipher) => cipher.name(),
        }
    }

    fn new(codec: Codec, range: Range<usize>, plain: Vec<u8>) -> Self {
        Self {
            container: Container::Unknown { header: range.start },
            range,
            codec,
            plain,
            stored_at: None,
            others: Vec::new(),
        }
    }

    /// The first stream that `at` finds near the start of `input`, if it goes on to near its end.
    fn without_header(input: &[u8], mut at: impl FnMut(usize) -> Option<Self>) -> Option<Self> {
        let is_whole = |it: &Self| {
            it.range.len() >= MIN_RAW_LENGTH
                && input.len() - it.range.end <= MAX_RAW_TRAILER
                && !it.plain.is_empty()
        };
        (0..input.len().min(MAX_RAW_HEADER)).find_map(|start| at(start).filter(is_whole))
    }

    fn decompress(
        input: &[u8],
        start: usize,
        compression: Compression,
        budget: &mut usize,
    ) -> Option<Self> {
        let (plain, length) = compression.decode(&input[start..], budget)?;
        Some(Self::new(Codec::Compression(compression), start..start + length, plain))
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
        for piece in deflate::stored_pieces(self.plain.len()) {
            plain.extend_from_slice(edited.get(start + piece.start..start + piece.end)?);
        }
        Some(plain)
    }

    /// Where an input offset lies in the contents of a stored stream; their end counts.
    pub(crate) fn plain_offset(&self, offset: usize) -> Option<usize> {
        let offset = offset.checked_sub(self.stored_at?)?;
        let mut before = 0;
        for piece in deflate::stored_pieces(self.plain.len()) {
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
        if let Some(compression) = Compression::of_header(rest) {
            return Self::decompress(input, position, compression, budget);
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
        let (plain, length) = deflate::decode(encoded, framing, budget)?;
        let stored_at = deflate::is_stored(encoded, &plain).then_some(start);
        Some(Self {
            range: start..start + length,
            codec: Codec::Deflate(framing),
            container,
            plain,
            stored_at,
            others: Vec::new(),
        })
    }

    /// The stream that runs through the `IDAT` chunks at the start of `chunks`.
    fn image(input: &[u8], chunks: &[png::Chunk], budget: &mut usize) -> Option<Self> {
        let chunks = &chunks[..chunks.iter().take_while(|chunk| chunk.is_image_data()).count()];
        let joined: Vec<u8> = chunks.iter().flat_map(|c| &input[c.data()]).copied().collect();
        let (&header, encoded) = joined.split_first_chunk()?;
        let (plain, _) = deflate::decode(encoded, Framing::Zlib, budget)?;
        let (first, last) = (chunks.first()?, chunks.last()?);
        let is_stored = chunks.len() == 1 && deflate::is_stored(encoded, &plain);
        Some(Self {
            range: first.start..last.end(),
            codec: Codec::Deflate(Framing::Zlib),
            container: Container::Image { header },
            plain,
            stored_at: is_stored.then_some(first.data().start + header.len()),
            others: Vec::new(),
        })
    }

    fn encode(&self, input: &[u8], plain: &[u8], packing: Packing) -> Vec<u8> {
        let (Some(before), Some(after)) =
            (input.get(..self.range.start), input.get(self.range.end..))
        else {
            return input.to_vec();
        };
        let encoded = match &self.codec {
            Codec::Deflate(framing) => Some(deflate::encode(plain, *framing, packing)),
            Codec::Compression(compression) => compression.encode(plain).ok(),
            Codec::Text(text) => return [before, &text.encode(plain), after].concat(),
            Codec::Cipher(cipher) => cipher.encode(plain),
        };
        let Some(mut encoded) = encoded else { return input.to_vec() };
        if let Container::Image { header } = self.container {
            encoded = png::image_chunk(&[&header[..], &encoded].concat());
        }
        let mut output = [before, &encoded, after].concat();
        let new_end = self.range.start + encoded.len();
        match self.container {
            Container::Unknown { header } => {
                let (old, decoded) =
                    (header..self.range.end, Some((self.plain.len(), plain.len())));
                let part = Resized { old, new_end, decoded, others: &self.others };
                lengths::adjust(&mut output, &part);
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
    let is_packed = |it: &&Stream| matches!(it.codec, Codec::Deflate(_)) && it.stored_at.is_none();
    for stream in Stream::find(input).iter().rev().filter(is_packed) {
        let current = output.as_deref().unwrap_or(input);
        output = Some(stream.encode(current, &stream.plain, Packing::Stored));
    }
    output
}
