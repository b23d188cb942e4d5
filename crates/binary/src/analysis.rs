//! Everything that is worked out from a file, in the form that is cached.

use std::sync::Arc;

use inscio_address::FileAddress;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::load::{Format, Image};
use crate::recover::{self, Body, shapes, stubs};
use crate::{Function, metrics, names};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Analysis {
    /// By address.
    pub functions: Vec<Function>,
    pub block_starts: Arc<[FileAddress]>,
    /// Sorted and disjoint.
    pub extents: Vec<Extent>,
    /// The lowest address at which the file asks to be loaded.
    pub base: FileAddress,
    pub warnings: Vec<String>,
}

/// A stretch of one function's code.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub start: FileAddress,
    pub end: FileAddress,
    pub function: u32,
}

impl Analysis {
    pub fn new(image: &Image, seen: &[u64]) -> Self {
        let recovered = recover::recover(image, seen);
        let bodies = recovered.bodies;
        let describe = |(index, body): (usize, &Body)| {
            let extents = extents(image, body, index as u32);
            (function(image, body, &extents), extents)
        };
        let (mut functions, extents): (Vec<_>, Vec<_>) =
            bodies.par_iter().enumerate().map(describe).unzip();
        metrics::measure_calls(image, &bodies, &mut functions);
        for (function, body) in functions.iter_mut().zip(bodies) {
            function.graph = body.graph;
        }

        let mut warnings = image.warnings.clone();
        if recovered.is_partial {
            warnings.push("the functions overlap too much to follow them all".into());
        }
        Self {
            extents: without_overlaps(extents.concat(), &functions),
            functions,
            block_starts: recovered.block_starts.into_iter().map(FileAddress).collect(),
            base: FileAddress(image.base),
            warnings,
        }
    }
}

/// The function's blocks, joined across padding and across unreached code within a frame.
fn extents(image: &Image, body: &Body, function: u32) -> Vec<Extent> {
    let mut ranges: Vec<_> = body.ranges().collect();
    ranges.sort_unstable_by_key(|range| range.start);
    let own_frame = image.frame_at(body.entry).filter(|frame| frame.range.start == body.entry);
    ranges.dedup_by(|next, kept| {
        let is_joined = next.start <= kept.end
            || own_frame
                .is_some_and(|f| f.range.contains(&kept.start) && f.range.contains(&next.start))
            || (next.start - kept.end <= shapes::MAX_PADDING
                && shapes::skip_padding(image, kept.end, next.start) == next.start);
        if is_joined {
            kept.end = kept.end.max(next.end);
        }
        is_joined
    });
    let ranges = ranges.into_iter().map(|range| (FileAddress(range.start), FileAddress(range.end)));
    ranges.map(|(start, end)| Extent { start, end, function }).collect()
}

/// Gives code that functions share to the one that starts closest before it.
fn without_overlaps(mut extents: Vec<Extent>, functions: &[Function]) -> Vec<Extent> {
    let distance = |extent: &Extent| {
        let entry = functions[extent.function as usize].address;
        if (extent.start..extent.end).contains(&entry) { 0 } else { extent.start - entry }
    };
    extents.sort_by_key(|extent| (distance(extent), std::cmp::Reverse(extent.start)));
    let mut taken = std::collections::BTreeMap::<FileAddress, Extent>::new();
    for Extent { mut start, end, function } in extents {
        start =
            taken.range(..=start).next_back().map_or(start, |(_, before)| before.end.max(start));
        while start < end {
            let next = taken.range(start..end).next().map(|(_, &next)| next);
            let free_end = next.map_or(end, |next| next.start);
            if start < free_end {
                taken.insert(start, Extent { start, end: free_end, function });
            }
            start = next.map_or(end, |next| next.end);
        }
    }
    taken.into_values().collect()
}

fn function(image: &Image, body: &Body, extents: &[Extent]) -> Function {
    let text = |name| String::from_utf8_lossy(name).into_owned();
    let mut symbols: Vec<_> = image.symbols_at(body.entry).iter().map(|s| text(s.name)).collect();
    let import = stubs::import(image, body.entry);
    // An ELF function of its own may also do nothing but jump through a slot.
    let has_no_table = image.stubs.is_empty() && (symbols.is_empty() || image.format == Format::Pe);
    let is_stub = image.is_stub(body.entry) || (import.is_some() && has_no_table);
    let readable = |symbol: &String| names::demangle(symbol).unwrap_or_else(|| symbol.clone());
    let name = match import.filter(|import| is_stub && !import.name.is_empty()) {
        Some(import) if image.format == Format::Elf => Some(readable(&text(import.name)) + "@plt"),
        Some(import) => Some(readable(&text(import.name)) + "@import"),
        None => symbols.first().map(readable),
    };
    symbols.retain(|symbol| Some(symbol) != name.as_ref());
    Function {
        callees: Vec::new(),
        address: FileAddress(body.entry),
        name,
        size: extents.iter().map(|extent| extent.end - extent.start).sum(),
        is_stub,
        metrics: metrics::measure(image, body),
        symbols,
        graph: Default::default(),
    }
}
