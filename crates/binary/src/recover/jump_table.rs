//! Reads a jump table's targets, and decides where a table with no bounds check ends.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::Knowledge;
use super::marks::START;
use super::slice::{JumpTable, Limit};
use super::steps::sort_unique;
use super::sweep::Sweep;

const MAX_TABLE_ENTRIES: u64 = 1 << 14;

#[derive(Default)]
pub(super) struct Cases {
    pub targets: Vec<u64>,
    /// The tables themselves, where they lie among the code.
    pub data: Vec<Range<u64>>,
}

/// Reads `table` for the function that fills `region`. `sweeps` are kept by their first address.
pub(super) fn read(
    known: &Knowledge,
    table: &JumpTable,
    region: Range<u64>,
    sweeps: &mut FxHashMap<u64, Sweep>,
) -> Cases {
    let image = known.image;
    let mut cases = Cases::default();
    let (count, is_checked) = match table.limit {
        Limit::Checked(count @ ..=MAX_TABLE_ENTRIES) => (count, true),
        Limit::AtMost(count) => (count.min(MAX_TABLE_ENTRIES), false),
        Limit::Bytes { address, count: count @ ..=MAX_TABLE_ENTRIES } => {
            let indexes = image.bytes_at(address).get(..count as usize).unwrap_or_default();
            cases.data.push(address..address + indexes.len() as u64);
            (indexes.iter().max().map_or(0, |&highest| u64::from(highest) + 1), true)
        }
        _ => (MAX_TABLE_ENTRIES, false),
    };
    let own = sweeps.entry(region.start).or_insert_with(|| Sweep::new(known, region.clone()));
    // Tables lie side by side, and the next one's entries look just as good as this one's.
    let next_table = own.next_reference(table.address).unwrap_or(u64::MAX);

    let size = table.entry_size as u64;
    let mut end = table.address;
    for slot in (0..count).map(|index| table.address.saturating_add(index * size)) {
        let Some(target) = target(known, table, slot).filter(|_| slot < next_table) else { break };
        let is_function = known.marks.has(target, START) && target != region.start;
        let frame = image.frame_at(target);
        let is_inside = region.contains(&target);
        let home = if is_inside { Some(region.clone()) } else { frame.map(|f| f.range.clone()) };
        let is_ours = is_inside || frame.is_some_and(|frame| frame.is_part);
        let sweep =
            home.map(|home| &*sweeps.entry(home.start).or_insert_with(|| Sweep::new(known, home)));
        // clang points cases that cannot happen at the end of the function.
        if target != region.end {
            let is_sound = match is_checked {
                true => image.is_code(target) && !sweep.is_some_and(|sweep| sweep.splits(target)),
                false => is_ours && sweep.is_some_and(|sweep| sweep.starts_instruction(target)),
            };
            if !is_sound || (is_function && !is_checked) {
                break;
            }
            cases.targets.push(target);
        }
        end = slot + size;
    }
    known.spend(cases.targets.len());
    cases.data.push(table.address..end);
    cases.data.retain(|data| image.is_code(data.start));
    sort_unique(&mut cases.targets);
    cases
}

fn target(known: &Knowledge, table: &JumpTable, slot: u64) -> Option<u64> {
    let image = known.image;
    let entry = match table.entry_size {
        size if size == image.pointer_size() => image.pointer(slot)?,
        2 if table.is_signed => image.number(slot, 2)? as i16 as u64,
        4 if table.is_signed => image.number(slot, 4)? as i32 as u64,
        size => image.number(slot, size)?,
    };
    Some(image.wrap(table.base.wrapping_add(entry)))
}
