//! Finding room for the arenas of a 32-bit program, among what it has mapped at the snapshot.

use std::ops::Range;

use inscio_agent::layout::{Arena, Arenas};
use inscio_process::Mapping;
use itertools::Itertools;

use crate::{Error, Result};

const MIB: u64 = 1 << 20;

/// What stays free beside each mapping and each arena, so that a short overrun faults.
const MARGIN: u64 = 4 * MIB;
/// What stays free behind the break, for the heap to grow into.
const HEAP_ROOM: u64 = 256 * MIB;

/// The size of each that has a fixed one. `Arena::Anonymous` gets the largest stretch that is left.
const SIZES: [(Arena, u64); 5] = [
    (Arena::CheckedHeap, 512 * MIB),
    (Arena::Files, 256 * MIB),
    (Arena::Libraries, 256 * MIB),
    (Arena::Shared, 64 * MIB),
    (Arena::Buffers, 16 * MIB),
];

/// Where room is short, all are halved up to so many times.
const MAX_HALVINGS: u32 = 4;

/// The stretches that the kernel could give a program with these `mappings`. The one that its stack
/// grows into is not among them.
fn gaps(mappings: &[Mapping]) -> impl Iterator<Item = Range<u64>> {
    let ends = std::iter::once(0).chain(mappings.iter().map(|it| it.range.end.0));
    let open = ends.zip(mappings).filter(|(_, above)| above.name.as_os_str() != "[stack]");
    open.map(|(start, above)| start..above.range.start.0)
}

/// The length of the longest.
pub fn max_gap(mappings: &[Mapping]) -> u64 {
    gaps(mappings).map(|gap| gap.end - gap.start).max().unwrap_or(0)
}

pub fn find(mappings: &[Mapping], program_break: u64) -> Result<Arenas> {
    let usable = |gap: Range<u64>| {
        let has_heap = gap.contains(&program_break.next_multiple_of(inscio_agent::layout::PAGE));
        let start = if has_heap { program_break + HEAP_ROOM } else { gap.start + MARGIN };
        start.next_multiple_of(MIB)..gap.end.saturating_sub(MARGIN) / MIB * MIB
    };
    let free = gaps(mappings).map(usable).filter(|gap| !gap.is_empty()).collect_vec();
    let found = (0..=MAX_HALVINGS).find_map(|halvings| divide(free.clone(), halvings));
    found.ok_or_else(|| Error::NoSnapshot("it has used up nearly all its 32-bit addresses".into()))
}

/// Each is taken from the smallest stretch that has room for it.
fn divide(mut free: Vec<Range<u64>>, halvings: u32) -> Option<Arenas> {
    let (mut arenas, length) =
        (Arenas([[0; 2]; _]), |gap: &Range<u64>| gap.end.saturating_sub(gap.start));
    for (arena, size) in SIZES.map(|(arena, size)| (arena, size >> halvings)) {
        let gap =
            free.iter_mut().filter(|gap| length(gap) >= size).min_by_key(|gap| length(gap))?;
        arenas.0[arena as usize] = [gap.start, gap.start + size];
        gap.start += size + MARGIN;
    }
    let rest = free
        .iter()
        .max_by_key(|gap| length(gap))
        .filter(|gap| length(gap) >= SIZES[0].1 >> halvings)?;
    arenas.0[Arena::Anonymous as usize] = [rest.start, rest.end];
    Some(arenas)
}
