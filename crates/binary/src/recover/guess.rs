//! Looks for functions in the code that no table lists and no call reaches.
//!
//! Each gap between known functions is scanned from its front. A candidate is explored as if it
//! were a function, and dropped if it decodes to anything that no compiler emits, or overlaps known
//! code. A wrong guess could put a breakpoint into data, so short ones count only where no data was
//! seen nearby.

use std::collections::BTreeMap;
use std::ops::Range;

use super::body::Body;
use super::explore::{Gap, explore};
use super::marks::{CLAIMED, DATA, INTERIOR, POINTED_AT};
use super::{Knowledge, convention, shapes};

/// What a gap turned out to hold.
#[derive(Default)]
pub(super) struct Guesses {
    pub functions: Vec<Body>,
    /// Code that belongs to some other function, such as a landing pad.
    pub fragments: Vec<Body>,
    pub has_data: bool,
}

/// The stretches of code outside every frame, stub and known function.
pub(super) fn gaps(known: &Knowledge) -> Vec<Range<u64>> {
    let image = known.image;
    let mut taken: Vec<_> = image.frames.iter().map(|frame| frame.range.clone()).collect();
    taken.extend(image.stubs.iter().cloned());
    taken.sort_by_key(|range| range.start);
    let mut taken = taken.into_iter().peekable();
    let mut gaps = Vec::new();
    for section in image.code.iter().map(|code| code.range()) {
        let mut at = section.start;
        while at < section.end {
            let next = taken.next_if(|next| next.start < section.end);
            let next = next.unwrap_or(section.end..section.end);
            let flags = &known.marks.starting_at(at)[..next.start.saturating_sub(at) as usize];
            for run in flags.chunk_by(|a, b| (a & CLAIMED == 0) == (b & CLAIMED == 0)) {
                let end = at + run.len() as u64;
                gaps.extend((run[0] & CLAIMED == 0).then_some(at..end));
                at = end;
            }
            at = at.max(next.end);
        }
    }
    gaps
}

/// Which addresses of a gap are tried.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Candidates {
    /// Those that a pointer leads to. They go first, and so take their cold parts with them.
    PointedAt,
    /// The first that is still free, again and again.
    All,
}

/// Looks for functions in `gap`, from its front.
pub(super) fn scan(known: &Knowledge, gap: Range<u64>, candidates: Candidates) -> Guesses {
    let mut found = Guesses::default();
    // What the guesses so far cover beyond `at`, as the end for each start.
    let mut covered = BTreeMap::new();
    // Short guesses that lead straight into data are the start of that data.
    let mut doubtful_from = 0;
    let mut at = gap.start;
    while at < gap.end && !known.is_out_of_budget() {
        let limit = covered.first_key_value().map_or(gap.end, |(&start, _)| gap.end.min(start));
        let before_padding = at;
        at = match candidates {
            Candidates::All => shapes::skip_padding(known.image, at, limit.max(at)),
            Candidates::PointedAt => {
                let flags = known.marks.starting_at(at).iter().zip(at..limit);
                let mut pointed_at = flags.filter(|&(flags, _)| flags & POINTED_AT != 0);
                let next = pointed_at.find(|&(_, next)| looks_like_entry(known, next));
                next.map_or(limit.max(at), |(_, next)| next)
            }
        };
        if at >= before_padding + 2 {
            doubtful_from = found.functions.len();
        }
        if at >= limit {
            at = at.max(covered.pop_first().map_or(gap.end, |(_, end)| end));
            continue;
        }
        let is_data = known.marks.has(at, DATA);
        let body = (!is_data).then(|| explore(known, at, Some(Gap { start: gap.start, limit })));
        let Some(body) = body.filter(|body| is_plausible(known, body)) else {
            found.has_data = true;
            found.functions.truncate(doubtful_from);
            at = (at + 1..limit).find(|&next| may_follow_data(known, next)).unwrap_or(limit);
            continue;
        };
        let ranges = body.ranges().chain(body.data.iter().cloned());
        covered.extend(ranges.filter(|range| range.start >= at).map(|r| (r.start, r.end)));
        if is_fragment(known, &body) {
            found.fragments.push(body);
        } else if is_convincing(known, &body) {
            found.functions.push(body);
            doubtful_from = found.functions.len();
        } else if candidates == Candidates::All {
            found.functions.push(body);
        }
    }
    found
}

fn is_plausible(known: &Knowledge, body: &Body) -> bool {
    !body.is_odd
        && !body.graph.blocks.is_empty()
        && !body.local_callees().any(|(callee, _)| known.marks.has(callee, INTERIOR | DATA))
        && !body.ranges().any(|range| known.marks.any(range, CLAIMED | DATA))
}

fn is_fragment(known: &Knowledge, body: &Body) -> bool {
    let (image, entry) = (known.image, body.entry);
    // `hlt` or `ud2`.
    let is_lone_trap =
        body.lengths.len() == 1 && matches!(image.code_at(entry), [0xf4, ..] | [0x0f, 0x0b, ..]);
    // Routines written in assembly share code freely.
    let may_share = shapes::is_aligned(entry) && looks_like_entry(known, entry);
    is_lone_trap || (body.is_fragment && !may_share) || convention::is_broken_at(image, entry)
}

/// Whether two of these hold: it is aligned, it is pointed at, it has a prologue.
fn looks_like_entry(known: &Knowledge, address: u64) -> bool {
    let signs = [
        shapes::is_aligned(address),
        known.marks.has(address, POINTED_AT),
        shapes::has_prologue(known.image, address),
    ];
    signs.into_iter().filter(|&sign| sign).count() >= 2
}

fn may_follow_data(known: &Knowledge, address: u64) -> bool {
    let marks = &known.marks;
    let follows_table = marks.has(address - 1, DATA) && marks.has(address.wrapping_sub(4), DATA);
    let follows_filler = known.image.code_at(address - 1).first() == Some(&shapes::INT3);
    !marks.has(address, DATA)
        && (marks.has(address, POINTED_AT)
            || follows_table
            || (shapes::is_aligned(address)
                && (follows_filler || shapes::has_prologue(known.image, address))))
}

/// Whether a guessed function is too much like code to be data by chance.
pub(super) fn is_convincing(known: &Knowledge, body: &Body) -> bool {
    const MIN_CONVINCING_INSTRUCTIONS: usize = 24;
    let calls = body.calls.iter().filter(|call| !call.is_jump()).count();
    body.lengths.len() >= MIN_CONVINCING_INSTRUCTIONS
        || (calls > 0 && shapes::has_prologue(known.image, body.entry))
}

/// The targets of `body`'s jumps that start the next function: nothing else crosses over to the
/// code from there on, and nothing comes back.
pub(super) fn adjacent_tail_calls(known: &Knowledge, body: &Body) -> Vec<u64> {
    const MAX_TARGETS: usize = 16;
    let blocks = &body.graph.blocks;
    let is_cut = |&cut: &u64| {
        let is_beyond = |block: u32| blocks[block as usize].start.0 >= cut;
        body.graph.edges.iter().all(|&(from, to)| match (is_beyond(from), is_beyond(to)) {
            (true, false) => blocks[to as usize].start.0 < body.entry,
            (false, true) => {
                let last = known.image.instructions(blocks[from as usize].range()).last();
                blocks[to as usize].start.0 == cut
                    && last.is_some_and(|last| last.is_jmp_short_or_near())
            }
            _ => true,
        })
    };
    let targets = body.possible_tail_calls.iter().copied().filter(|&target| {
        target > body.entry && (shapes::is_aligned(target) || known.marks.has(target, POINTED_AT))
    });
    let cuts = targets.take(MAX_TARGETS).filter(is_cut);
    cuts.filter(|&cut| !convention::is_broken_at(known.image, cut)).collect()
}
