//! Finding where a program holds some bytes, so that other bytes can take their place.
//!
//! That takes no trace, which could not reach far into a long run. The pages that the run has written are searched.

use std::ops::Range;
use std::sync::Arc;

use inscio_address::{Address, Location};
use inscio_agent::layout::{MAX_SLOTS, PAGE};
use inscio_trace::{Event, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Snapshot;
use super::inspect::aim;
use super::remote::field;
use crate::shortcuts::merged;
use crate::{Executor, Layout, Result, Site, Slot, effort};

/// Memory is looked at a word at a time, so a copy is found if it has two words less a byte.
const WORD: usize = 8;
/// A shorter or plainer stretch matches by chance.
const MIN_LENGTH: usize = 12;
const MIN_DISTINCT_BYTES: usize = 5;
/// How many bytes of memory are searched, and how many the copies may have in all.
const MAX_SEARCHED: usize = 64 << 20;
const MAX_COPIED: usize = 1 << 20;
/// The usual nanoseconds for searching a page.
const PAGE_EFFORT: u64 = 3000;

/// The copies of some bytes at a site.
pub(super) struct Copies {
    bytes: Arc<[u8]>,
    /// For each of the site's slots, the offsets of the bytes that it holds.
    pieces: Vec<Range<usize>>,
    /// What it takes to get to the site.
    fuel: u64,
}

impl Copies {
    /// The payload that puts `variant` in their place.
    pub fn payload(&self, variant: &[u8]) -> Vec<u8> {
        let piece =
            |range: &Range<usize>| variant.get(range.clone()).unwrap_or(&self.bytes[range.clone()]);
        Vec::from_iter(self.pieces.iter().map(piece)).concat()
    }

    /// In a trace, a payload's bytes follow those of the real input, which has this `length`. This gives them the
    /// offsets that they have in their variant.
    pub fn renumber(&self, trace: &mut Trace, mut length: usize) {
        let starts = self.pieces.iter().map(|piece| {
            length += piece.len();
            ((length - piece.len()) as u64, piece.start as u64)
        });
        let starts = FxHashMap::from_iter(starts);
        for (_, event) in &mut trace.events {
            if let Event::Input { offset, .. } = event {
                *offset = starts.get(offset).copied().unwrap_or(*offset);
            }
        }
    }
}

impl Snapshot {
    /// See [`Shortener::enter_copies`](crate::Shortener::enter_copies).
    pub(super) fn find_copies(
        &mut self,
        input: &[u8],
        place: &Location,
        bytes: &Arc<[u8]>,
    ) -> Result<Option<(Vec<Range<usize>>, u64)>> {
        let Some(address) = self.modules().find(place) else { return Ok(None) };
        let site = Site { address, occurrence: 0 };
        let is_entered = matches!(&self.entered[..], [it] if it.site == site && it.input == input);
        if !is_entered || self.copies().is_none_or(|copies| copies.bytes != *bytes) {
            self.leave_sites()?;
            let layout = Layout { stop_at_input: true, ..Layout::default() };
            if self.push_site(input, site, &layout)?.is_some() {
                self.make_slots(bytes);
            }
        }
        let copies = self.copies().filter(|copies| !copies.pieces.is_empty());
        Ok(copies.map(|copies| (merged(copies.pieces.iter().cloned()), copies.fuel)))
    }

    /// Those at the site that is entered.
    pub(super) fn copies(&self) -> Option<&Copies> {
        self.entered.last()?.copies.as_ref()
    }

    /// Makes the copies of `bytes` the slots of the site that has just been entered.
    fn make_slots(&mut self, bytes: &Arc<[u8]>) {
        let Some((entered, session)) = self.entered.last_mut().zip(self.session.as_mut()) else {
            return;
        };
        let mut pages = Vec::from_iter(
            session.output(1).as_chunks().0.iter().map(|it| u64::from_le_bytes(*it)),
        );
        pages.truncate(MAX_SEARCHED / PAGE as usize);
        pages.sort_unstable();
        effort::spend(pages.len() as u64 * PAGE_EFFORT);
        let (index, mut found, mut memory) = (Index::of(bytes), Vec::new(), Vec::new());
        for run in pages.chunk_by(|page, next| page.wrapping_add(PAGE) == *next) {
            memory.resize(run.len() * PAGE as usize, 0);
            if session.cache.code.memory.read(Address(run[0]), &mut memory).is_ok() {
                found.extend(
                    index
                        .matches(&memory)
                        .into_iter()
                        .map(|(at, piece)| (Address(run[0]) + at as u64, piece)),
                );
            }
        }
        found.sort_by_key(|(_, piece)| std::cmp::Reverse(piece.len()));
        let mut room = MAX_COPIED;
        found.retain(|(_, piece)| room.checked_sub(piece.len()).map(|left| room = left).is_some());
        found.truncate(MAX_SLOTS);
        let slot = |(address, piece): &(Address, Range<usize>)| Slot::Memory {
            address: *address,
            length: piece.len() as u32,
        };
        entered.layout.slots = found.iter().map(slot).collect();
        entered.copies = Some(Copies {
            fuel: field!(session.shared(), results).at(0).get().fuel,
            bytes: bytes.clone(),
            pieces: found.into_iter().map(|(_, piece)| piece).collect(),
        });
        aim(session, entered, &[]);
    }
}

/// Some bytes, with the first offset at which they have each word.
struct Index<'a> {
    bytes: &'a [u8],
    offsets: FxHashMap<u64, u32>,
}

impl<'a> Index<'a> {
    fn of(bytes: &'a [u8]) -> Self {
        let words =
            bytes.array_windows().map(|word| u64::from_le_bytes(*word)).zip(0..bytes.len() as u32);
        Self {
            bytes,
            offsets: Vec::from_iter(words)
                .into_iter()
                .rev()
                .filter(|&(word, _)| word != 0)
                .collect(),
        }
    }

    /// The stretches of `memory` that hold a piece of the bytes: where each starts, and the piece.
    fn matches(&self, memory: &[u8]) -> Vec<(usize, Range<usize>)> {
        let (mut found, mut taken) = (Vec::new(), 0);
        for (number, word) in memory.as_chunks::<WORD>().0.iter().enumerate() {
            let (at, word) = (number * WORD, u64::from_le_bytes(*word));
            let Some(&offset) =
                (at >= taken && word != 0).then(|| self.offsets.get(&word)).flatten()
            else {
                continue;
            };
            let (before, after) = self.bytes.split_at(offset as usize);
            let back = before
                .iter()
                .rev()
                .zip(memory[taken..at].iter().rev())
                .take_while(|(a, b)| a == b)
                .count();
            let on = after.iter().zip(&memory[at..]).take_while(|(a, b)| a == b).count();
            let piece = before.len() - back..before.len() + on;
            let mut distinct = FxHashSet::default();
            let is_varied = self.bytes[piece.clone()]
                .iter()
                .any(|it| distinct.insert(it) && distinct.len() >= MIN_DISTINCT_BYTES);
            if piece.len() >= MIN_LENGTH && is_varied {
                found.push((at - back, piece));
                taken = at + on;
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_piece_is_found_whole_wherever_it_lies(start in 0..100_usize, length in 15..100_usize, at in 0..64_usize) {
            let (bytes, mut memory) = (Vec::from_iter(1..=200), vec![0; 256]);
            memory[at..at + length].copy_from_slice(&bytes[start..start + length]);
            prop_assert_eq!(Index::of(&bytes).matches(&memory), [(at, start..start + length)]);
        }
    }
}
