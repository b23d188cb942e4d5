//! Telling whether a run reached anything new.
//!
//! Translated code counts edges in the shared memory. The agent compares the counts with those that
//! the host has seen, so that a run with nothing new, which is nearly every run, does not wake the
//! host.

use core::arch::x86_64::*;

use crate::guest::prelude::*;

/// So many counts are looked at together.
const GROUP: usize = 64;

/// The probes that were hit on the way to a snapshot. Every run from there starts with them.
pub struct Baseline {
    counts: List<u8, MAX_PROBES>,
    blocks: List<u8, MAX_PROBES>,
}

const fn buckets(step: u8) -> [u8; 16] {
    let mut table = [0; 16];
    let mut index = 0;
    while index < 16 {
        table[index as usize] = bucket(index * step);
        index += 1;
    }
    table
}

/// Whether any count falls in a bucket that `seen` lacks.
#[target_feature(enable = "ssse3")]
fn has_new_bucket(counts: &[u8], seen: &[u8]) -> bool {
    // SAFETY: the array has the 16 bytes that are loaded.
    let load = |bytes: &[u8; 16]| unsafe { _mm_loadu_si128(bytes.as_ptr().cast::<__m128i>()) };
    let (by_low, by_high) = (load(&const { buckets(1) }), load(&const { buckets(16) }));
    let nibble = _mm_set1_epi8(15);
    let is_zero = |bits| _mm_movemask_epi8(_mm_cmpeq_epi8(bits, _mm_setzero_si128())) == 0xffff;
    let mut new = _mm_setzero_si128();
    let groups = counts.as_chunks::<GROUP>().0.iter().zip(seen.as_chunks::<GROUP>().0);
    for (counts, seen) in groups {
        let (counts, seen) = (counts.as_chunks().0, seen.as_chunks().0);
        // Edges are numbered as they are met, so a run leaves most of the later groups empty.
        if is_zero(counts.iter().fold(_mm_setzero_si128(), |all, it| _mm_or_si128(all, load(it)))) {
            continue;
        }
        for (counts, seen) in counts.iter().zip(seen) {
            let counts = load(counts);
            let low = _mm_shuffle_epi8(by_low, _mm_and_si128(counts, nibble));
            let high = _mm_shuffle_epi8(by_high, _mm_and_si128(_mm_srli_epi16(counts, 4), nibble));
            new = _mm_or_si128(new, _mm_andnot_si128(load(seen), _mm_max_epu8(low, high)));
        }
    }
    !is_zero(new)
}

/// The edge and block probes in use, rounded up to whole groups.
fn probes() -> (usize, usize) {
    let rounded = |count: u32| (count as usize).next_multiple_of(GROUP).min(MAX_PROBES);
    (rounded(Host.coverage.edge_probes), rounded(Host.coverage.block_probes))
}

/// Whether the run has reached anything that the job's judge has not seen.
pub fn has_news() -> bool {
    let (coverage, edges) = (&Host.coverage, probes().0);
    let seen = &coverage.seen[job().judge as usize % JUDGES];
    // SAFETY: the host starts the agent only on processors with XSAVE, which all have SSSE3.
    unsafe { has_new_bucket(&coverage.counts[..edges], &seen[..edges]) }
}

pub fn blocks_hit() -> u32 {
    // Each byte is 0 or 1, so the product's top byte is the sum of all eight.
    let sum = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(u64::MAX / 255) >> 56;
    let words = Host.coverage.blocks[..probes().1].as_chunks().0;
    words.iter().map(sum).sum::<u64>() as u32
}

pub fn clear() {
    let (edges, blocks) = probes();
    Host.coverage.counts[..edges].fill(0);
    Host.coverage.blocks[..blocks].fill(0);
}

impl Baseline {
    pub fn save(&mut self) {
        let (edges, blocks) = probes();
        self.counts.set(&Host.coverage.counts[..edges]);
        self.blocks.set(&Host.coverage.blocks[..blocks]);
    }

    pub fn restore(&self) {
        Host.coverage.counts[..self.counts.len()].copy_from_slice(&self.counts);
        Host.coverage.blocks[..self.blocks.len()].copy_from_slice(&self.blocks);
    }
}
