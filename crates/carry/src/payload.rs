//! A payload's changes, and cutting them down to those that matter.
//!
//! A payload is the bytes that in-memory fuzzing writes at a site: first those of each slot in the
//! [`Layout`], which are registers or places in memory, and then those of the buffer if there is
//! one. Havoc changes many bytes at once, of which a crash needs few, and each changed byte is one
//! more that an input must bring about.

use inscio_engine::{Batch, Inspector, Layout, Outcome, ProbeId, Status};

use crate::{Discovery, Result};

/// How many in-memory runs cutting down may take.
const MAX_MINIMIZING_RUNS: usize = 400;
/// One in this many of the new edges may be missing from a real input's run: the other changes that
/// came along in memory need not all come back.
const EDGES_PER_MISSING: usize = 4;

/// The bytes of a payload that fill slots.
pub(crate) fn slots_length(layout: &Layout) -> usize {
    layout.slots.iter().map(|slot| slot.length()).sum()
}

/// The payload as it took effect: with every slot filled, and with nothing that had no place.
pub(crate) fn effective(discovery: &Discovery<'_>) -> Vec<u8> {
    let slots = slots_length(discovery.layout);
    let mut payload = discovery.payload.to_vec();
    payload.extend(discovery.original.get(payload.len()..slots).unwrap_or_default());
    if discovery.layout.buffer.is_none() {
        payload.truncate(slots);
    }
    payload
}

/// Whether `outcome` is what `found` was: the same crash, a hang, or the same code beyond the
/// sample's, whose probes are `sample_probes`.
pub(crate) fn is_same(found: &Outcome, outcome: &Outcome, sample_probes: &[ProbeId]) -> bool {
    match (&found.status, &outcome.status) {
        (Status::Crashed(a), Status::Crashed(b)) => a.place() == b.place(),
        (a, b) if a.is_clean() && b.is_clean() => {
            let new =
                || found.probes.iter().filter(|probe| sample_probes.binary_search(probe).is_err());
            let missing = new().filter(|probe| outcome.probes.binary_search(probe).is_err());
            missing.count() <= new().count() / EDGES_PER_MISSING
        }
        (a, b) => a == b,
    }
}

/// A payload that crashes as `payload` does, with as many of the original's bytes as can be had.
pub(crate) fn minimize(
    inspector: &mut dyn Inspector,
    sample: &[u8],
    discovery: &Discovery<'_>,
    payload: &[u8],
) -> Result<Vec<u8>> {
    let original = discovery.original;
    if inspector.enter(sample, discovery.site, discovery.layout)?.is_none() {
        return Ok(payload.to_vec());
    }
    let mut runs = 0;
    let mut best = payload.to_vec();
    let mut keep_if_same = |best: &mut Vec<u8>, candidate: Vec<u8>| -> Result<()> {
        runs += 1;
        if runs <= MAX_MINIMIZING_RUNS && candidate != *best && !inscio_effort::is_overdue() {
            let mut outcomes = Vec::new();
            inspector.run_in_memory(&Batch::from_iter([&candidate]), &mut outcomes)?;
            if outcomes.first().is_some_and(|outcome| is_same(discovery.outcome, outcome, &[])) {
                *best = candidate;
            }
        }
        Ok(())
    };
    let same_length = best.iter().chain(original.iter().skip(best.len())).take(original.len());
    let same_length = same_length.copied().collect();
    keep_if_same(&mut best, same_length)?;
    let mut group = best.len().next_power_of_two();
    while group > 1 {
        let changed: Vec<usize> = changes(original, &best).collect();
        group = (group / 2).min(changed.len().div_ceil(2)).max(1);
        for positions in changed.chunks(group).rev().take(MAX_MINIMIZING_RUNS) {
            let mut candidate = best.clone();
            positions.iter().for_each(|&at| candidate[at] = original[at]);
            keep_if_same(&mut best, candidate)?;
        }
    }
    Ok(best)
}

/// The positions that both have, and where they differ.
pub(crate) fn changes(original: &[u8], payload: &[u8]) -> impl Iterator<Item = usize> {
    (0..original.len().min(payload.len())).filter(move |&at| original[at] != payload[at])
}
