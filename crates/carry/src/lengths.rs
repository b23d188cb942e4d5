//! Length fields of an unknown format, recognised by their values.
//!
//! When a part of an input grows or shrinks, headers that state its size must follow. We do not
//! know the format, so we look around the part for numbers that equal its old size, or the distance
//! to an end that has moved, and give them the new value. A wrong guess costs only a failed run.

use std::ops::Range;

/// How far from the input's start, and from the part that changed, a field is looked for.
const MAX_DISTANCE_BEFORE: usize = 64;
/// How far behind that part.
const MAX_DISTANCE_AFTER: usize = 16;
/// A single byte matches by chance too often, unless fewer bytes than this lie before the part.
const BYTE_FIELD_DISTANCE: usize = 4;

/// A part of an input that has grown or shrunk.
pub(crate) struct Resized<'a> {
    /// Where it lay.
    pub old: Range<usize>,
    /// Where it ends now.
    pub new_end: usize,
    /// If it is encoded, the old and the new size of its contents.
    pub decoded: Option<(usize, usize)>,
    /// Where other parts lay, in which there is no field.
    pub others: &'a [Range<usize>],
}

/// Updates the fields around `part` that held its size or the distance to an end that has moved.
pub(crate) fn adjust(input: &mut [u8], part: &Resized) {
    let total = input.len();
    let old_total = total + part.old.end - part.new_end;
    let near = part.old.start.saturating_sub(MAX_DISTANCE_BEFORE);
    let before = (0..MAX_DISTANCE_BEFORE.min(near)).chain(near..part.old.start);
    let starts: Vec<usize> =
        before.chain(part.new_end..total.min(part.new_end + MAX_DISTANCE_AFTER)).collect();
    let moved = |at: usize| if at < part.old.end { at } else { at - part.old.end + part.new_end };
    let mut taken = Vec::from_iter(part.others.iter().map(|it| moved(it.start)..moved(it.end)));
    for width in [4, 2, 1] {
        let mut fields: Vec<_> = starts.iter().map(|&start| start..start + width).collect();
        // Zeros on both sides of a small number read as either byte order; alignment decides.
        fields.sort_by_key(|field| field.start.abs_diff(part.old.start) % width != 0);
        for field in fields {
            let precedes = field.end <= part.old.start;
            let follows = field.start >= part.new_end && field.end <= total;
            let is_placed = if width == 1 {
                precedes && part.old.start - field.end < BYTE_FIELD_DISTANCE
            } else {
                precedes || follows
            };
            if !is_placed || taken.iter().any(|t| t.start < field.end && field.start < t.end) {
                continue;
            }
            let own_size = (part.old.len(), part.new_end - part.old.start);
            let mut meanings: Vec<_> = [own_size].into_iter().chain(part.decoded).collect();
            if precedes && width > 1 {
                for from in [field.end, field.start, 0] {
                    meanings.push((part.old.end - from, part.new_end - from));
                    meanings.push((old_total - from, total - from));
                }
            }
            if meanings.into_iter().any(|(old, new)| rewrite(&mut input[field.clone()], old, new)) {
                taken.push(field);
            }
        }
    }
}

/// Writes `new` over `field` if that holds `old`, in the same byte order.
fn rewrite(field: &mut [u8], old: usize, new: usize) -> bool {
    let width = field.len();
    if old == 0 || old.max(new) >> (8 * width) != 0 {
        return false;
    }
    if *field == old.to_le_bytes()[..width] {
        field.copy_from_slice(&new.to_le_bytes()[..width]);
    } else if *field == old.to_be_bytes()[8 - width..] {
        field.copy_from_slice(&new.to_be_bytes()[8 - width..]);
    } else {
        return false;
    }
    true
}
