//! Loads from an address that depends on the input, as look-ups in a table of constants.
//!
//! Decoders, character classes and `switch` statements all index tables, and pinning those
//! addresses would hide what they do. So where an address is a function of one narrow value, the
//! index, this evaluates it for all 256 indexes, reads the entries, and makes the load a look-up
//! node.
//!
//! A table may have been built before the snapshot or since, so this keeps a view of memory: the
//! snapshot's pages with the replay's stores over them.

use std::collections::BTreeMap;
use std::ops::Range;

use inscio_address::Address;
use inscio_trace::SnapshotMemory;
use rustc_hash::FxHashMap;

use crate::expr::{Binary, Expr, Exprs, Op, TableId, mask};
use crate::function::UnaryFunction;

const PAGE: usize = 4096;
/// The widest index that is looked up whole.
const INDEX_BITS: u32 = 8;
/// How many operations may lie between an index and its address.
const MAX_ADDRESS_STEPS: usize = 8;
/// How far apart a table's entries may lie in all.
const MAX_TABLE_BYTES: u64 = 64 << 10;
/// How many pages the view may hold, at 8 KB each. After that every address is pinned.
const MAX_VIEW_PAGES: usize = 4096;
/// A bulk copy or fill longer than this makes no table.
const MAX_BULK_BYTES: u64 = 16 << 10;
/// How many ranges of unknown contents are told apart.
const MAX_UNKNOWN_RANGES: usize = 64;

/// What a load gives.
pub(super) struct TableLoad {
    pub expr: Expr,
    /// What must keep its traced value for that to be so.
    pub assumes: Option<Expr>,
}

/// A byte of the view: its value, or one of the two below.
type Content = u16;
/// It depends on the input, is not mapped, or was written unseen.
const UNKNOWN: Content = 0x100;
/// It is as in the snapshot, which has not been asked yet.
const UNREAD: Content = 0x200;

struct ViewPage {
    contents: Box<[Content; PAGE]>,
    is_read: bool,
    /// The bytes that some cached table was read from, or more.
    in_tables: Range<usize>,
}

/// What tells cached tables apart: the addresses of the entries 0, 1, 127, 128 and the last, which
/// show scale and sign, then how many entries there are, and their width.
type TableKey = ([u64; 5], usize, u8);

pub(super) struct Tables<'a> {
    snapshot: &'a dyn SnapshotMemory,
    /// Page numbers to indexes in `pages`.
    places: FxHashMap<u64, usize>,
    pages: Vec<ViewPage>,
    /// Long ranges of unknown contents, by their end, for the pages that are made later.
    unknown: BTreeMap<u64, u64>,
    /// Whether a store was dropped for want of pages, so that no table can be trusted.
    is_incomplete: bool,
    cache: FxHashMap<TableKey, Option<TableId>>,
}

impl<'a> Tables<'a> {
    pub fn new(snapshot: &'a dyn SnapshotMemory) -> Self {
        let (places, pages, unknown, cache) = Default::default();
        Self { snapshot, places, pages, unknown, is_incomplete: false, cache }
    }

    /// The `bits` at `offset` from `address`, which are `found` in the trace.
    pub fn look_up(
        &mut self,
        exprs: &mut Exprs,
        address: Expr,
        offset: u8,
        found: u64,
        bits: u8,
    ) -> Option<TableLoad> {
        let (steps, is_plain) = steps_to(exprs, address)?;
        let source = *exprs.node(steps[0]);
        let low = source.maybe_set.trailing_zeros();
        let all = spread(exprs, steps[0]);
        let width = all.min(INDEX_BITS) as u8;
        let window = mask(width) << low;
        let mut function = UnaryFunction::new(exprs, &steps, |constant| exprs.value(constant));
        let mut entry_at = |index: u64| {
            let with_index = (source.value & !window) | ((index << low) & window);
            function.at(with_index).wrapping_add(offset.into())
        };
        // A wide index is mostly one that a branch has bounded, as that of a `switch` is. But a
        // pointer moved by a length is none.
        if all > INDEX_BITS && entry_at(1).wrapping_sub(entry_at(0)) == 1 {
            return None;
        }
        let count = 1 << width;
        let key = ([0, 1, 127, 128, u64::MAX].map(&mut entry_at), count, bits);
        let table = match self.cache.get(&key).filter(|_| is_plain) {
            Some(&table) => table,
            None => {
                let entries = self.entries((0..count as u64).map(entry_at).collect(), bits);
                let table = entries.map(|entries| exprs.table(&entries));
                if is_plain {
                    self.cache.insert(key, table);
                }
                table
            }
        };
        let table = table.filter(|_| !self.is_incomplete)?;
        let index = exprs.extract(steps[0], low as u8, width);
        let expr = exprs.lookup_in(table, index, bits);
        let rest = (all > INDEX_BITS).then(|| exprs.binary_with(Binary::And, steps[0], !window));
        (exprs.value(expr) == found).then_some(TableLoad { expr, assumes: rest })
    }

    fn entries(&mut self, addresses: Vec<u64>, bits: u8) -> Option<Vec<u64>> {
        if addresses.iter().max()? - addresses.iter().min()? > MAX_TABLE_BYTES {
            return None;
        }
        let entry = |address: u64| {
            (0..u64::from(bits / 8)).rev().try_fold(0, |value, index| {
                let (page, at) = self.read_page(address.wrapping_add(index))?;
                let Range { start, end } = page.in_tables;
                let start = if page.in_tables.is_empty() { at } else { start.min(at) };
                page.in_tables = start..end.max(at + 1);
                Some(value << 8 | u64::from(u8::try_from(page.contents[at]).ok()?))
            })
        };
        addresses.into_iter().map(entry).collect()
    }

    pub fn write(&mut self, address: Address, bytes: &[u8]) {
        self.set(address, bytes.len(), |index| bytes[index].into());
    }

    pub fn fill(&mut self, to: Address, length: u64, element: &[u8]) {
        if length > MAX_BULK_BYTES {
            return self.forget(to, length);
        }
        self.set(to, length as usize, |index| element[index % element.len()].into());
    }

    pub fn copy(&mut self, to: Address, from: Address, length: u64) {
        if length > MAX_BULK_BYTES || to.0.abs_diff(from.0) < length {
            return self.forget(to, length);
        }
        let read = |index| {
            self.read_page((from + index).0).map_or(UNKNOWN, |(page, at)| page.contents[at])
        };
        let contents: Vec<Content> = (0..length).map(read).collect();
        self.set(to, contents.len(), |index| contents[index]);
    }

    /// Makes a range, which may be huge, of no use for tables until it is written again.
    pub fn forget(&mut self, address: Address, length: u64) {
        if length <= MAX_BULK_BYTES {
            return self.set(address, length as usize, |_| UNKNOWN);
        }
        let range = address.0..address.0.saturating_add(length);
        for (&number, &place) in &self.places {
            self.pages[place].contents[within(number, &range)].fill(UNKNOWN);
        }
        let start = self.unknown.entry(range.end).or_insert(range.start);
        *start = range.start.min(*start);
        if self.unknown.len() > MAX_UNKNOWN_RANGES
            && let Some((_, start)) = self.unknown.pop_first()
            && let Some(mut next) = self.unknown.first_entry()
        {
            next.insert(start.min(*next.get()));
        }
        self.cache.clear();
    }

    fn set(&mut self, address: Address, length: usize, content: impl Fn(usize) -> Content) {
        let mut done = 0;
        while done < length {
            let Some((page, start)) = self.page((address + done as u64).0) else { return };
            let part = start..PAGE.min(start + length - done);
            let mut is_stale = false;
            for at in part.clone() {
                let new = content(done + at - start);
                is_stale |= std::mem::replace(&mut page.contents[at], new) != new
                    && page.in_tables.contains(&at);
            }
            if is_stale {
                page.in_tables = 0..0;
                self.cache.clear();
            }
            done += part.len();
        }
    }

    /// The page of `address`, and the offset in it.
    fn page(&mut self, address: u64) -> Option<(&mut ViewPage, usize)> {
        let number = address / PAGE as u64;
        let place = match self.places.get(&number) {
            Some(&place) => place,
            None if self.pages.len() == MAX_VIEW_PAGES => {
                self.is_incomplete = true;
                return None;
            }
            None => {
                let mut contents = Box::new([UNREAD; PAGE]);
                for (&end, &start) in self.unknown.range(number * PAGE as u64..) {
                    contents[within(number, &(start..end))].fill(UNKNOWN);
                }
                self.pages.push(ViewPage { contents, is_read: false, in_tables: 0..0 });
                self.places.insert(number, self.pages.len() - 1);
                self.pages.len() - 1
            }
        };
        Some((&mut self.pages[place], address as usize % PAGE))
    }

    /// As `page`, with the snapshot's contents filled in.
    fn read_page(&mut self, address: u64) -> Option<(&mut ViewPage, usize)> {
        let snapshot = self.snapshot;
        let (page, at) = self.page(address)?;
        if !std::mem::replace(&mut page.is_read, true) {
            let mut bytes = [0; PAGE];
            let is_mapped = snapshot.read(Address(address - at as u64), &mut bytes);
            let pairs = page.contents.iter_mut().zip(bytes);
            for (content, byte) in pairs.filter(|(content, _)| **content == UNREAD) {
                *content = if is_mapped { byte.into() } else { UNKNOWN };
            }
        }
        Some((page, at))
    }
}

/// The part of page `number` that lies in `range`.
fn within(number: u64, range: &Range<u64>) -> Range<usize> {
    let offset =
        |address: u64| address.saturating_sub(number * PAGE as u64).min(PAGE as u64) as usize;
    offset(range.start)..offset(range.end)
}

/// How many bits lie from the lowest to the highest that can be set in `expr`.
fn spread(exprs: &Exprs, expr: Expr) -> u32 {
    let bits = exprs.node(expr).maybe_set;
    u64::BITS - bits.leading_zeros() - bits.trailing_zeros()
}

/// The nodes from the narrowest value that `address` is a function of up to `address`, and whether
/// they only extend, scale and move it, so that a few entries tell where all lie.
fn steps_to(exprs: &Exprs, address: Expr) -> Option<(Vec<Expr>, bool)> {
    let spread = |expr| spread(exprs, expr);
    let mut frontier = vec![address];
    let mut steps = Vec::new();
    let mut best: Option<(u32, usize)> = None;
    while steps.len() < MAX_ADDRESS_STEPS
        && let Some(node) = frontier.pop()
    {
        steps.push(node);
        // With nothing else pending, all the nodes above depend on this one alone.
        if frontier.is_empty() && best.is_none_or(|(narrowest, _)| spread(node) < narrowest) {
            best = Some((spread(node), steps.len()));
        }
        let is_enough = frontier.is_empty() && spread(node) <= INDEX_BITS;
        if is_enough || matches!(exprs.op(node), Op::Input(_) | Op::Opaque(..)) {
            break;
        }
        frontier.extend(exprs.op(node).operands().filter(|&operand| !exprs.is_constant(operand)));
        frontier.sort_unstable();
        frontier.dedup();
    }
    steps.truncate(best?.1);
    steps.reverse();
    let is_plain = steps[1..].iter().all(|&step| {
        matches!(
            exprs.op(step),
            Op::Concat(..) | Op::SignExtend(_) | Op::Binary(Binary::Add | Binary::Mul, ..)
        )
    });
    Some((steps, is_plain))
}
