//! Inputs in which a buffer has another length.
//!
//! A payload may be longer or shorter than the buffer that it replaces. The solver cannot change an
//! input's length, so that is done here first: bytes are added to the input or taken from it, and
//! the field that the program read the length from is solved for.

use inscio_engine::Layout;
use inscio_solver::{Budget, Goal, SymbolicByte};

use crate::decoding::{self, Priority};
use crate::sample::SitePath;
use crate::{Sample, payload};

/// The most decoded bytes in one group of an encoding: three in base64, five in base32.
const MAX_GROUP: usize = 8;

/// `input` with the field that the buffer's length comes from set to give `length`, if it has one.
pub(crate) fn set_length(to_site: &mut SitePath, input: Vec<u8>, length: usize) -> Vec<u8> {
    let Some(expr) = to_site.length() else { return input };
    let wanted = [Goal::hard(expr, length as u64)];
    // The path is no guide: it has a round of each loop for each byte of the old length.
    let (path, mut budget) = (&to_site.path, Budget::default());
    let found = decoding::invert(path, &input, &wanted, Priority::DataOnly, &mut budget);
    found.map_or(input, |found| found.input)
}

/// An input that decodes to a buffer of at least `length` bytes, whatever they are, and that
/// buffer's length. In a payload, the buffer comes after `slots` bytes.
pub(crate) fn decoded_buffer(
    sample: &Sample,
    to_site: &mut SitePath,
    slots: usize,
    length: usize,
) -> Option<(Vec<u8>, usize)> {
    let exprs = &to_site.path.exprs;
    let end = |byte: &Option<SymbolicByte>| byte.map(|byte| exprs.support(byte.expr).span().end);
    let ends: Vec<usize> = to_site.sources.get(slots..)?.iter().map(end).collect::<Option<_>>()?;
    // Each `group` decoded bytes take `stride` input bytes.
    let (group, stride) = (1..=MAX_GROUP.min(ends.len() / 2)).find_map(|group| {
        let stride = ends[group].checked_sub(ends[0]).filter(|&stride| stride > 0)?;
        ends.windows(group + 1).all(|w| w[group] == w[0] + stride).then_some((group, stride))
    })?;
    let first = ends[0]..ends[0] + stride;
    let (new, removed, added) = match length.checked_sub(ends.len()) {
        Some(more) => (ends.len() + more.next_multiple_of(group), 0, more.div_ceil(group)),
        None => {
            let groups = (ends.len() - length.max(1)) / group;
            (ends.len() - groups * group, groups, 0)
        }
    };
    let encoded = sample.input.get(first.clone())?.repeat(added);
    let edited = set_length(to_site, sample.input.clone(), new);
    let replaced = first.start..first.start + removed * stride;
    Some((sample.finish(edited, Some((replaced, &encoded))), new))
}

/// The decoded data that the payload is part of, with the payload in it.
pub(crate) fn decoded_data(to_site: &SitePath, layout: &Layout, payload: &[u8]) -> Vec<u8> {
    let slots = payload::slots_length(layout);
    if layout.buffer.is_some() && payload.len() != to_site.sources.len() {
        return payload[slots..].to_vec();
    }
    let exprs = &to_site.path.exprs;
    let goals =
        to_site.paired_with(payload).map(|(symbolic, byte)| Goal::hard(symbolic.expr, byte.into()));
    let changed: Vec<Goal> = goals.filter(|goal| exprs.value(goal.expr) != goal.value).collect();
    let buffer = decoding::buffer(&to_site.path, &changed);
    let is_whole = buffer.windows(2).all(|pair| pair[1].0 - pair[0].0 == 1);
    if buffer.len() <= payload.len() || !is_whole {
        return payload[if layout.buffer.is_some() { slots } else { 0 }..].to_vec();
    }
    let value = |expr| {
        changed.iter().find(|goal| goal.expr == expr).map_or(exprs.value(expr), |goal| goal.value)
    };
    buffer.iter().map(|&(_, expr)| value(expr) as u8).collect()
}
