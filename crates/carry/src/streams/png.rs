//! The chunks around a PNG's streams.

use std::ops::Range;

const SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";

/// A length, a kind, data and a CRC, all within the input.
#[derive(Clone, Copy, Debug)]
pub(super) struct Chunk {
    pub start: usize,
    length: usize,
    kind: [u8; 4],
}

impl Chunk {
    fn at(input: &[u8], start: usize) -> Option<Self> {
        let (length, rest) = input.get(start..)?.split_first_chunk()?;
        let length = u32::from_be_bytes(*length) as usize;
        Some(Self { start, length, kind: *rest.first_chunk()? })
    }

    pub fn data(self) -> Range<usize> {
        self.start + 8..self.start + 8 + self.length
    }

    pub fn end(self) -> usize {
        self.data().end + 4
    }

    pub fn is_image_data(self) -> bool {
        &self.kind == b"IDAT"
    }
}

/// The whole chunks of the first PNG in `input`.
pub(super) fn chunks(input: &[u8]) -> Vec<Chunk> {
    let whole = |start| Chunk::at(input, start).filter(|chunk| chunk.end() <= input.len());
    let first = memchr::memmem::find(input, SIGNATURE).and_then(|at| whole(at + SIGNATURE.len()));
    std::iter::successors(first, |chunk| whole(chunk.end())).collect()
}

/// An `IDAT` chunk that holds `data`.
pub(super) fn image_chunk(data: &[u8]) -> Vec<u8> {
    let mut chunk = [&(data.len() as u32).to_be_bytes(), b"IDAT", data].concat();
    chunk.extend(crc32fast::hash(&chunk[4..]).to_be_bytes());
    chunk
}

/// Sets the length and CRC of the chunk at `start`, in which a stream's end has moved.
pub(super) fn update(input: &mut [u8], start: usize, old_end: usize, new_end: usize) -> Option<()> {
    let mut chunk = Chunk::at(input, start)?;
    chunk.length = (chunk.length + new_end).checked_sub(old_end)?;
    let (covered, sum) = input.get_mut(start..chunk.end())?.split_last_chunk_mut()?;
    covered[..4].copy_from_slice(&(chunk.length as u32).to_be_bytes());
    *sum = crc32fast::hash(&covered[4..]).to_be_bytes();
    Some(())
}
