//! Finds the functions of an image and the flow graph of each, by recursive descent.
//!
//! Evidence is used in the order of its strength. First come the file's tables: symbols, unwind
//! data and entry points. Then come the targets of calls from the code found so far, and last
//! guesses in the gaps that are left. Cold parts, which compilers split off, are joined to their
//! function at the end.
//!
//! Functions are followed in parallel against a frozen [`Knowledge`], which is updated between
//! rounds. An update may prove a function wrong, as when one of its callees turns out never to
//! return. That function is then followed again.

mod body;
mod convention;
mod explore;
mod guess;
mod jump_table;
mod knowledge;
mod marks;
mod returns;
pub(crate) mod shapes;
mod slice;
mod steps;
pub(crate) mod stubs;
mod sweep;

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use body::Body;
use body::CallKind;
use guess::Candidates;
use knowledge::Knowledge;
pub(crate) use knowledge::{callee_definition, callee_name};
use marks::{CLAIMED, DATA, INSTRUCTION, INTERIOR, NEVER_RETURNS, POINTED_AT, START};
use shapes::FUNCTION_ALIGNMENT;
pub(crate) use steps::sort_unique;

use crate::load::Image;

/// Each round of corrections or guesses costs a pass over all code; real files need two or three.
const MAX_ROUNDS: usize = 8;
const MIN_FUNCTIONS_PER_TASK: usize = 16;

/// The code of one file.
pub(crate) struct Recovered {
    /// By entry.
    pub bodies: Vec<Body>,
    /// The block starts that are sure to be the first byte of an instruction, sorted.
    pub block_starts: Vec<u64>,
    /// The work was cut short, since the file needed far more than any real one of its size.
    pub is_partial: bool,
}

struct Recovery<'a> {
    known: Knowledge<'a>,
    bodies: BTreeMap<u64, Body>,
    /// Functions for which there is no evidence but that they look like code.
    guessed: FxHashSet<u64>,
    /// Addresses once taken for functions, and now known to be cold parts.
    parts: FxHashSet<u64>,
    fragments: Vec<Body>,
    /// The starts of cold parts that no function was seen to use.
    ownerless: Vec<u64>,
    has_data_in_code: bool,
}

/// Recovers the code of `image`. `seen` are sorted addresses at which instructions have run.
pub(crate) fn recover(image: &Image, seen: &[u64]) -> Recovered {
    let mut recovery = Recovery {
        known: Knowledge::new(image, seen),
        bodies: BTreeMap::new(),
        guessed: FxHashSet::default(),
        parts: FxHashSet::default(),
        fragments: Vec::new(),
        ownerless: Vec::new(),
        has_data_in_code: false,
    };
    let linkage = stubs::linkage_blocks(image);
    let symbols = image.symbols.iter().filter(|symbol| !symbol.is_cold_part());
    let frames = image.frames.iter().filter(|frame| !frame.is_part);
    let declared = (image.entries.iter().copied())
        .chain(symbols.map(|symbol| symbol.address))
        .chain(frames.map(|frame| first_instruction(image, &frame.range)))
        .chain(linkage.iter().copied().filter(|&start| stubs::import(image, start).is_some()));
    recovery.add(declared.collect());
    recovery.refine();
    recovery.add_unclaimed();
    if !image.is_packed {
        recovery.guess(Candidates::PointedAt);
        recovery.guess(Candidates::All);
    }
    recovery.join_cold_parts();
    recovery.finish(linkage)
}

/// Assembly routines often open their frame before the padding that aligns them.
fn first_instruction(image: &Image, frame: &Range<u64>) -> u64 {
    let aligned = frame.start.next_multiple_of(FUNCTION_ALIGNMENT);
    let is_padded = (frame.start + 2..frame.end).contains(&aligned)
        && image.symbols_at(frame.start).is_empty()
        && shapes::skip_padding(image, frame.start, aligned + 1) == aligned;
    if is_padded { aligned } else { frame.start }
}

impl Recovery<'_> {
    /// Follows new functions, and all that they call.
    fn add(&mut self, mut entries: Vec<u64>) {
        sort_unique(&mut entries);
        entries.retain(|&entry| self.known.add_start(entry));
        self.follow(entries);
    }

    fn follow(&mut self, mut entries: Vec<u64>) {
        while !entries.is_empty() {
            let explore = |&entry: &u64| explore::explore(&self.known, entry, None);
            let bodies =
                entries.par_iter().with_min_len(MIN_FUNCTIONS_PER_TASK).map(explore).collect();
            entries = self.insert(bodies);
        }
    }

    /// Keeps `bodies`, and returns the functions that they are the first to call.
    fn insert(&mut self, bodies: Vec<Body>) -> Vec<u64> {
        let mut callees = Vec::new();
        for body in bodies {
            for (callee, call) in body.local_callees() {
                let is_part = call.is_jump() && self.parts.contains(&callee);
                let is_free = !is_part
                    && !self.known.marks.has(callee, START)
                    && self.known.image.frame_at(callee).is_none_or(|f| f.range.start == callee);
                if is_free && self.known.add_start(callee) {
                    self.guessed.extend(self.guessed.contains(&body.entry).then_some(callee));
                    callees.push(callee);
                }
            }
            self.bodies.insert(body.entry, body);
        }
        callees
    }

    /// Follows functions again until none contradicts what is known of the others.
    fn refine(&mut self) {
        for _ in 0..MAX_ROUNDS {
            for entry in returns::never_returning(&self.known, &self.bodies) {
                self.known.marks.set(entry, NEVER_RETURNS);
            }
            let stale = self.bodies.par_iter().filter(|(_, body)| self.is_stale(body));
            let stale: Vec<_> = stale.map(|(&entry, _)| entry).collect();
            if stale.is_empty() {
                break;
            }
            self.follow(stale);
        }
        self.mark_claims();
    }

    /// Whether `body` was followed under assumptions that no longer hold.
    fn is_stale(&self, body: &Body) -> bool {
        let marks = &self.known.marks;
        let has_wrong_call = body.local_callees().any(|(callee, call)| match call.transfer {
            CallKind::Call => marks.has(callee, NEVER_RETURNS),
            CallKind::Branch | CallKind::TailCall => {
                self.parts.contains(&callee) && !marks.has(callee, START)
            }
            CallKind::FinalCall => false,
        });
        let last_jump = body.possible_tail_calls.last();
        let starts_another =
            |(address, flags): (u64, u8)| flags & START != 0 && address != body.entry;
        has_wrong_call
            || last_jump.is_some_and(|&target| target >= self.known.next_start(body.entry))
            || self.instructions(body).any(starts_another)
    }

    /// The address and the flags of each instruction of `body`.
    fn instructions<'b>(&'b self, body: &'b Body) -> impl Iterator<Item = (u64, u8)> {
        let mut blocks = body.ranges();
        let (mut rest, mut flags): (_, &[u8]) = (0..0, &[]);
        body.lengths.iter().map_while(move |&length| {
            if rest.is_empty() {
                rest = blocks.next()?;
                flags = self.known.marks.starting_at(rest.start);
            }
            let found = (rest.start, *flags.first()?);
            rest.start += u64::from(length);
            flags = flags.get(length.into()..)?;
            Some(found)
        })
    }

    /// Marks the bytes that the functions found so far use, as instructions or as data.
    fn mark_claims(&mut self) {
        let marks = &mut self.known.marks;
        marks.clear_everywhere(CLAIMED);
        for body in self.bodies.values() {
            let mut lengths = body.lengths.iter().map(|&length| usize::from(length));
            for block in &body.graph.blocks {
                let mut rest = &mut marks.starting_at_mut(block.start.0)[..block.size as usize];
                while !rest.is_empty() {
                    let instruction;
                    (instruction, rest) = rest.split_at_mut(lengths.next().unwrap_or(rest.len()));
                    instruction[0] |= INSTRUCTION;
                    instruction[1..].iter_mut().for_each(|flags| *flags |= INTERIOR);
                }
            }
        }
        for body in self.bodies.values() {
            body.pointers.iter().for_each(|&pointer| marks.set(pointer, POINTED_AT));
            // Code may read its own instructions, to patch or check them.
            for data in &body.data {
                if !marks.has(data.start, CLAIMED) {
                    marks.set_range(data.clone(), DATA);
                }
            }
        }
    }

    /// Makes functions of what is surely code, though no function has reached it: callees inside
    /// another's frame, parts of frames without an owner, and what was seen to run.
    fn add_unclaimed(&mut self) {
        let known = &self.known;
        let callees = self.bodies.values().flat_map(Body::local_callees).map(|(callee, _)| callee);
        let frames = known.image.frames.iter().map(|frame| &frame.range);
        let orphans = frames.filter(|&range| !known.marks.any(range.clone(), CLAIMED));
        // The other parts without an owner are cold code that the compiler never came to use.
        let (mut unclaimed, unused): (Vec<_>, Vec<_>) = orphans
            .map(|range| first_instruction(known.image, range))
            .partition(|&start| shapes::is_aligned(start) || known.marks.has(start, POINTED_AT));
        self.ownerless = unused;
        unclaimed.extend(callees.filter(|&callee| !known.marks.has(callee, CLAIMED)));
        if !unclaimed.is_empty() {
            self.add(unclaimed);
            self.refine();
        }
        // One at a time, since the first block of a function leads to most of the others.
        let mut reached = FxHashSet::default();
        for &address in self.known.seen {
            let is_known = self.known.marks.has(address, INSTRUCTION) || reached.contains(&address);
            if !is_known && !self.known.image.is_stub(address) {
                self.add(vec![address]);
                let body = self.bodies.get(&address).into_iter();
                reached.extend(body.flat_map(|body| self.instructions(body)).map(|(at, _)| at));
            }
        }
        if !reached.is_empty() {
            self.refine();
        }
    }

    fn guess(&mut self, candidates: Candidates) {
        for _ in 0..MAX_ROUNDS {
            let gaps = guess::gaps(&self.known);
            let found: Vec<_> =
                gaps.into_par_iter().map(|gap| guess::scan(&self.known, gap, candidates)).collect();
            self.has_data_in_code = found.iter().any(|found| found.has_data);
            self.fragments.clear();
            let mut functions = Vec::new();
            for guesses in found {
                functions.extend(guesses.functions);
                self.fragments.extend(guesses.fragments);
            }
            functions.retain(|body| self.known.add_start(body.entry));
            self.guessed.extend(functions.iter().map(|body| body.entry));

            let cuts = self.bodies.values().chain(&functions);
            let cuts: Vec<_> =
                cuts.flat_map(|body| guess::adjacent_tail_calls(&self.known, body)).collect();
            if functions.is_empty() && cuts.is_empty() {
                break;
            }
            let callees = self.insert(functions);
            self.follow(callees);
            self.add(cuts);
            self.refine();
        }
    }

    /// Takes back the nameless "functions" that only one other function ever branches to.
    fn join_cold_parts(&mut self) {
        let mut only_jumper = FxHashMap::default();
        let mut branched_to = FxHashSet::default();
        for body in self.bodies.values() {
            for (callee, call) in body.local_callees() {
                let source = Some(body.entry).filter(|_| call.is_jump());
                let sole = only_jumper.entry(callee).or_insert(source);
                *sole = sole.filter(|_| *sole == source);
                branched_to.extend((call.transfer == CallKind::Branch).then_some(callee));
            }
        }
        let image = self.known.image;
        let entries: FxHashSet<_> = image.entries.iter().collect();
        branched_to.retain(|start| {
            only_jumper[start].is_some_and(|owner| self.is_cold_for(*start, owner))
                && image.symbols_at(*start).is_empty()
                && !entries.contains(start)
                && !image.is_stub(*start)
        });
        // The owner must stay a function, or two parts that branch to each other would both go.
        let has_owner = |start: &u64| only_jumper[start].is_some_and(|o| !branched_to.contains(&o));
        self.parts = branched_to.iter().copied().filter(has_owner).collect();
        for &start in &self.parts {
            self.known.remove_start(start);
            self.bodies.remove(&start);
        }
        if !self.parts.is_empty() {
            self.refine();
        }
    }

    /// Linkers put cold code before all other code, unaligned. clang's conditional tail calls go
    /// to ordinary functions.
    fn is_cold_for(&self, start: u64, owner: u64) -> bool {
        let is_guessed_label = self.guessed.contains(&start) && !shapes::is_aligned(start);
        is_guessed_label || (start < owner && !self.known.marks.has(start, POINTED_AT))
    }

    fn finish(self, linkage: Vec<u64>) -> Recovered {
        let known = &self.known;
        let is_good_guess = |body: &Body| {
            !body.is_odd && (!self.has_data_in_code || guess::is_convincing(known, body))
        };
        let is_sure = |body: &&Body| !self.guessed.contains(&body.entry) || is_good_guess(body);
        let bodies = self.bodies.values().filter(is_sure);
        let mut block_starts = linkage;
        let fragments = self.fragments.iter().filter(|_| !self.has_data_in_code);
        let ownerless = self.ownerless.iter().map(|&start| explore::explore(known, start, None));
        let ownerless: Vec<_> = ownerless.collect();
        for body in bodies.chain(fragments).chain(&ownerless) {
            block_starts.extend(body.ranges().map(|range| range.start));
            // A call may enter another function in its middle.
            let callees = body.local_callees().map(|(callee, _)| callee);
            let callees = callees.filter(|&callee| known.marks.has(callee, INSTRUCTION));
            block_starts.extend(callees.filter(|&callee| !known.marks.has(callee, START)));
        }
        // A jump over a `lock` prefix starts a block inside another block's instruction.
        block_starts.retain(|&start| !known.marks.has(start, INTERIOR | DATA));
        block_starts.par_sort_unstable();
        block_starts.dedup();
        let is_partial = known.is_out_of_budget();
        let bodies = self.bodies.into_values().filter(|body| !body.graph.blocks.is_empty());
        Recovered { bodies: bodies.collect(), block_starts, is_partial }
    }
}
