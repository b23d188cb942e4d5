//! Chunks that each have a length field, as in PNG, RIFF, MP4, pcap and most lists of records.
//!
//! No format is known. A layout of the header is believed if following its lengths from chunk to chunk works out better
//! than chance would have it, and the more so if a trace has shown the fields to reach a bound or a size.

use std::ops::Range;

use crate::mutator::replace;

/// How far into a stretch its first chunk may start, and how far into a chunk its length may lie.
const MAX_START: usize = 64;
const MAX_INNER_START: usize = 16;
const FIELD_OFFSETS: [usize; 6] = [0, 1, 2, 4, 8, 12];
/// What may lie behind the length field, and count no more than the field does: a kind, a checksum and the like.
const EXTRAS: [usize; 4] = [0, 1, 4, 8];
const MAX_CHUNKS: usize = 512;
const MAX_DEPTH: usize = 4;
/// A layout is believed if chance would give such a chain once in 2 to this power, which is more than there are layouts.
const MIN_BITS: f64 = 16.0;
/// What it adds to those that a trace has shown a field to be a size.
const TRACED_BITS: f64 = 4.0;

/// How chunks give their length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    offset: usize,
    width: usize,
    is_big_endian: bool,
    /// A chunk's bytes beyond what its field says.
    uncounted: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Chunk {
    pub range: Range<usize>,
    pub layout: Layout,
    /// The place in the list of the chunk that it lies in.
    pub parent: Option<usize>,
}

impl Layout {
    fn all() -> impl Iterator<Item = Self> {
        let numbers = [(4, true), (4, false), (2, true), (2, false), (1, false)];
        numbers.into_iter().flat_map(|(width, is_big_endian)| {
            FIELD_OFFSETS.into_iter().flat_map(move |offset| {
                // The field may count the whole chunk, or all from itself on.
                let uncounted = EXTRAS
                    .map(|extra| offset + width + extra)
                    .into_iter()
                    .chain([offset])
                    .chain((offset > 0).then_some(0));
                uncounted.map(move |uncounted| Self { offset, width, is_big_endian, uncounted })
            })
        })
    }

    fn field(self, start: usize) -> Range<usize> {
        start + self.offset..start + self.offset + self.width
    }

    fn value(self, bytes: &[u8], start: usize) -> Option<usize> {
        let (field, join) =
            (bytes.get(self.field(start))?, |value, &byte| value << 8 | usize::from(byte));
        Some(if self.is_big_endian {
            field.iter().fold(0, join)
        } else {
            field.iter().rev().fold(0, join)
        })
    }

    /// Makes the field of the chunk at `start` say that it has this `length`, as far as it can.
    fn set_length(self, bytes: &mut [u8], start: usize, length: usize) {
        let field = &mut bytes[self.field(start)];
        field.copy_from_slice(&length.saturating_sub(self.uncounted).to_le_bytes()[..self.width]);
        if self.is_big_endian {
            field.reverse();
        }
    }

    /// The chunks from `start` on, and how unlikely they are by chance, in bits.
    fn chain(
        self,
        bytes: &[u8],
        mut start: usize,
        traced: &[u32],
        chain: &mut Vec<Range<usize>>,
    ) -> f64 {
        let (mut bits, mut last, values) = (0.0, 0, (8 * self.width) as f64);
        chain.clear();
        while let Some(value) = self.value(bytes, start).filter(|_| chain.len() < MAX_CHUNKS) {
            let (end, left) = (start + self.uncounted + value, bytes.len() - start);
            if end > bytes.len() || end < self.field(start).end {
                break;
            }
            // Binary data is full of zeroes and of small numbers, so those that merely fit count for little.
            if value > 0 && value != last {
                bits += (values - (left as f64).log2()).clamp(0.0, 4.0);
                bits += if self.field(start).any(|at| traced.contains(&(at as u32))) {
                    TRACED_BITS
                } else {
                    0.0
                };
            }
            if end == bytes.len() {
                let mean = chain.iter().map(Range::len).sum::<usize>().saturating_add(end - start)
                    / (chain.len() + 1);
                bits += (mean as f64).log2() + if self.width > 1 { values / 4.0 } else { 0.0 };
            }
            chain.push(start..end);
            (start, last) = (end, value);
        }
        // A chain that breaks off has most likely been stumbled into.
        if start == bytes.len() { bits } else { bits / 2.0 }
    }
}

/// The chunks of `bytes`, each before those within it. `traced` are the offsets of bytes that are known to be sizes.
pub(crate) fn find(bytes: &[u8], traced: &[u32]) -> Vec<Chunk> {
    let (mut chunks, mut chain) = (Vec::new(), Vec::new());
    let mut stretches = vec![(0..bytes.len(), None, 0)];
    while let Some((stretch, parent, depth)) = stretches.pop().filter(|_| chunks.len() < MAX_CHUNKS)
    {
        let outer: Option<Layout> = parent.map(|at: usize| &chunks[at]).map(|it: &Chunk| it.layout);
        let mut best = (MIN_BITS, None);
        let starts =
            stretch.clone().take(if outer.is_some() { MAX_INNER_START } else { MAX_START });
        // Chunks within chunks are laid out as those are.
        for layout in Layout::all().filter(|&it| outer.is_none_or(|outer| it == outer)) {
            for start in starts.clone() {
                let bits = layout.chain(&bytes[..stretch.end], start, traced, &mut chain)
                    * if outer.is_some() { 1.5 } else { 1.0 };
                if bits > best.0 {
                    best = (bits, Some((layout, chain.clone())));
                }
            }
        }
        let Some((layout, mut found)) = best.1 else { continue };
        // The many chunks within a last or long one say more than the few around them, and a first one may add nothing.
        for start in starts.take_while(|&start| start < found[0].start).collect::<Vec<_>>() {
            let is_likely =
                layout.chain(&bytes[..stretch.end], start, traced, &mut chain) > MIN_BITS / 2.0;
            if is_likely
                && chain.iter().any(|it| it.start <= found[0].start && found[0].end <= it.end)
            {
                found.clone_from(&chain);
                break;
            }
        }
        for range in found {
            let contents = layout.field(range.start).end..range.end;
            stretches.extend((depth < MAX_DEPTH).then_some((
                contents,
                Some(chunks.len()),
                depth + 1,
            )));
            chunks.push(Chunk { range, layout, parent });
        }
    }
    chunks
}

impl Chunk {
    /// What follows its length field.
    pub fn contents(&self) -> Range<usize> {
        self.layout.field(self.range.start).end..self.range.end
    }
}

/// Puts `new` in the place of `range` in `bytes`, and brings the length of the chunk `within` up to date, and those around it.
pub(crate) fn splice(
    bytes: &mut Vec<u8>,
    chunks: &[Chunk],
    within: Option<usize>,
    range: Range<usize>,
    new: &[u8],
) {
    for chunk in
        std::iter::successors(within.map(|at| &chunks[at]), |it| it.parent.map(|at| &chunks[at]))
    {
        chunk.layout.set_length(
            bytes,
            chunk.range.start,
            chunk.range.len() - range.len() + new.len(),
        );
    }
    replace(bytes, range, new);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn chunk(kind: &[u8], contents: &[u8]) -> Vec<u8> {
        [kind, &(contents.len() as u32).to_le_bytes(), contents].concat()
    }

    fn nested(items: &[Vec<u8>]) -> Vec<u8> {
        let items = Vec::from_iter(items.iter().map(|it| chunk(b"item", it)));
        [
            b"magic".to_vec(),
            chunk(b"head", b"version"),
            chunk(b"list", &items.concat()),
            chunk(b"tail", b"end"),
        ]
        .concat()
    }

    #[test]
    fn random_bytes_seldom_have_chunks() {
        let mut random = fastrand::Rng::with_seed(1);
        let has_chunks =
            |_: &usize| !find(&Vec::from_iter((0..300).map(|_| random.u8(..))), &[]).is_empty();
        assert!((0..50).filter(has_chunks).count() <= 5);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn dropping_an_inner_chunk_leaves_the_file_as_it_would_be_written(
            mut items in prop::collection::vec(prop::collection::vec(b'a'..=b'z', 3..40), 3..8),
        ) {
            let mut bytes = nested(&items);
            let chunks = find(&bytes, &[]);
            let first = chunks.iter().find(|it| it.parent.is_some() && bytes[it.range.clone()].starts_with(b"item")).unwrap();
            splice(&mut bytes, &chunks, first.parent, first.range.clone(), &[]);
            items.remove(0);
            prop_assert_eq!(bytes, nested(&items));
        }
    }
}
