//! Finding what all runs can leave out: work before the input is read, and tearing down after it.
//!
//! The start is plain from the log of a sample's reads. The end is found by experiment. A trace cannot tell it: it
//! is cut long before a large program ends, and markings reach every block that is freed, through the sizes in the
//! allocator. So a function is taken for the start of tearing down if hardly any edge behind it depends on the input.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use inscio_address::Location;
use inscio_effort::{self as effort, Effort, MILLISECOND};
use inscio_engine::{LateStart, Outcome, ProbeId, Profile, Read, Shortcuts};
use rustc_hash::{FxHashMap, FxHashSet};

use super::WHOLE;
use super::edges::differing_edges;
use super::turn::Turn;
use crate::corpus::Testcase;
use crate::evaluator::{EarlyEnd, Evaluator, Plan};
use crate::lock::lock;
use crate::{Event, Result};

/// A shortcut must save one part in this many of a run, and this much fuel.
const MIN_SAVING_SHARE: Effort = 8;
const MIN_SAVING: Effort = 5000;
/// Whole runs of new inputs are postponed if an end leaves one part in this many of a run or less, and saves this much fuel.
const MIN_POSTPONED_FACTOR: Effort = 10;
const MIN_POSTPONED: Effort = 10 * MILLISECOND;
/// A late start may lie behind one part in this many of a sample. Those bytes are then seldom mutated.
const MAX_SKIPPED_BYTES_SHARE: usize = 4;
/// The first search for the end waits for this many testcases, and each later one for so many times more than the last.
const FIRST_CORPUS: usize = 12;
const CORPUS_GROWTH: usize = 3;
/// Longer testcases take no part, and neither do those that cost so many times as much as most.
const MAX_LENGTH: usize = 1 << 20;
const MAX_COST_FACTOR: Effort = 16;
/// How many testcases an end is tried on.
const MAX_WITNESSES: usize = 24;
/// On how many of those its reads are compared too.
const MAX_READING_WITNESSES: usize = 3;
const MAX_CANDIDATES: usize = 24;
/// Those of the C library's start, and `main`.
const OUTERMOST_FRAMES: usize = 3;
/// A candidate is a function that takes one part in this many of the run.
const MIN_CANDIDATE_SHARE: Effort = 40;
/// Of the edges that depend on the input, an end may hide this share.
const MAX_HIDDEN_SHARE: f64 = 0.03;
const SLICE: Effort = 200 * MILLISECOND;
/// Later searches leave the other stages this many times their effort.
const REST: Effort = 10;

#[derive(Default)]
pub(super) struct Planner {
    search: Option<EndSearch>,
    searches: usize,
}

struct EndSearch {
    /// The first is the one that was profiled.
    witnesses: Vec<Arc<[u8]>>,
    /// Their runs to the end.
    whole: Vec<Outcome>,
    /// The functions still to be tried, the earliest last.
    candidates: Vec<Location>,
    /// The witnesses' runs up to the last of those.
    shortened: Vec<Outcome>,
    /// The fuel before the late start, and before the latest place from which any runs start.
    skipped: [Effort; 2],
}

impl Planner {
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<Turn> {
        let (started, shared) = (effort::now(), evaluator.shared.clone());
        evaluator.executor.use_generous_limits();
        if let Some(mut search) = self.search.take() {
            let mut verdict = None;
            while verdict.is_none() && effort::now() - started < SLICE {
                verdict = search.step(evaluator)?;
            }
            match verdict {
                Some(end) => {
                    if end.is_some() {
                        // A buffer's place may have asked for another search in the meantime.
                        shared.planning.claim(evaluator.corpus.len());
                    }
                    publish_end(evaluator, end);
                    // Of a run that ends early, the start is a larger part.
                    let Shortcuts { start, end, .. } = evaluator.executor.planned_shortcuts();
                    if start.is_none() && end.is_some() {
                        find_start(evaluator)?;
                    }
                }
                None => self.search = Some(search),
            }
        } else if shared.planning.claim(evaluator.corpus.len()) {
            self.searches += 1;
            if !shared.planning.has_start.swap(true, Relaxed) {
                find_start(evaluator)?;
            }
            self.search = EndSearch::begin(evaluator)?;
        } else {
            return Ok(Turn::Rests(SLICE));
        }
        // The first searches may make the rest of the campaign many times faster.
        let rest = if self.searches <= 3 { 0 } else { REST };
        Ok(Turn::Rests((effort::now() - started) * rest))
    }
}

/// What keeps workers from repeating each other's searches.
#[derive(Default)]
pub(crate) struct Planning {
    /// The size of the corpus at which some worker is to search next.
    next: Mutex<usize>,
    /// Whether any has searched for a late start.
    has_start: AtomicBool,
}

impl Planning {
    fn claim(&self, corpus: usize) -> bool {
        let next = &mut *lock(&self.next);
        let is_due = corpus >= *next;
        if is_due {
            *next = FIRST_CORPUS.max(corpus * CORPUS_GROWTH);
        }
        is_due
    }
}

fn is_worth(saving: Effort, cost: Effort) -> bool {
    saving >= MIN_SAVING && saving >= cost / MIN_SAVING_SHARE
}

/// Plans a late start if the first sample has one.
fn find_start(evaluator: &mut Evaluator) -> Result<()> {
    let mut testcases = evaluator.corpus.testcases_from(0).into_iter();
    let Some(sample) = &testcases.find(|it| it.length() <= MAX_LENGTH) else { return Ok(()) };
    let (input, cost) = (sample.entry.bytes()?, evaluator.executor.shortened_cost(sample));
    let Some(shortener) = evaluator.executor.shortener() else { return Ok(()) };
    let reads = shortener.reads(&input)?;
    let (mut count, mut skipped) = (0, 0);
    for (index, read) in reads.iter().enumerate() {
        if skipped > input.len() / MAX_SKIPPED_BYTES_SHARE {
            break;
        }
        // The work of a parser grows with the bytes. Only what a few of them set off is worth keeping them for.
        let saved = reads[..count].last().map_or(0, |best| best.fuel);
        if is_worth(read.fuel - saved.min(read.fuel), cost)
            && (index == 0 || read.fuel > cost - cost / MAX_SKIPPED_BYTES_SHARE as Effort)
        {
            count = index + 1;
        }
        skipped += read.bytes.len();
    }
    let Some(mut start) = LateStart::before_last(input.clone(), &reads[..count]) else {
        return Ok(());
    };
    start.ignores_length = !start.knows_length() || ignores_length(evaluator, &start, &input)?;
    let share = 100 * start.fuel() / sample.cost().max(1);
    let note = format!("runs start from a later snapshot, which saves {share}% of a sample's run");
    evaluator.shared.tell_once("late start", || Event::Note(note));
    change_plan(evaluator, |plan| plan.shortcuts.start = Some(start));
    Ok(())
}

/// Whether inputs of other lengths than `input`, which the program has been told by `start`, run from there as they
/// do whole. Most programs ask for the length and make no use of it.
fn ignores_length(evaluator: &mut Evaluator, start: &LateStart, input: &[u8]) -> Result<bool> {
    /// Printing or allocating by the length may take a few other edges.
    const MAX_OTHER_EDGES: usize = 16;
    let kept = start.read().last().map_or(0, |range| range.end);
    let others =
        [input[..kept.midpoint(input.len())].to_vec(), [input, &input[kept..], b"\xff\n"].concat()];
    let (mut runs, mut trusting) = (Vec::new(), start.clone());
    trusting.ignores_length = true;
    for start in [None, Some(trusting)] {
        evaluator.executor.take_shortcuts(&Shortcuts { start, ..Shortcuts::default() });
        let Some(shortener) = evaluator.executor.shortener() else { return Ok(false) };
        runs.push(
            others.iter().map(|it| shortener.try_shortened(it)).collect::<Result<Vec<_>, _>>()?,
        );
    }
    Ok(runs[0].iter().zip(&runs[1]).all(|(whole, late)| {
        whole.status == late.status && differing_edges(whole, late) <= MAX_OTHER_EDGES
    }))
}

fn change_plan(evaluator: &mut Evaluator, change: impl FnOnce(&mut Plan)) {
    change(Arc::make_mut(&mut lock(&evaluator.shared.plan)));
    evaluator.executor.follow_plan(false);
}

/// Takes note of a buffer's place that lies behind this much `fuel`. Runs from there are short, so that even a small rest may
/// be most of them, and the end is searched for again.
pub(super) fn note_place(evaluator: &Evaluator, fuel: Effort) {
    let plan = &mut *lock(&evaluator.shared.plan);
    if plan.place_fuel.is_none() {
        Arc::make_mut(plan).place_fuel = Some(fuel);
        if plan.end.is_none() {
            *lock(&evaluator.shared.planning.next) = 0;
        }
    }
}

/// Plans that runs stop at an `end`, which comes with their usual cost; with `None`, that they do not.
fn publish_end(evaluator: &mut Evaluator, end: Option<(EarlyEnd, Effort)>) {
    let for_all = end.as_ref().filter(|(end, cost)| is_worth(end.saving, *cost));
    if let Some((EarlyEnd { function, saving }, cost)) = for_all {
        let share = 100 * saving / cost.max(&1);
        let note =
            format!("most runs end early, at {function}, which saves {share}% of their work");
        evaluator.shared.tell_once("early end", || Event::Note(note));
    }
    let function = for_all.map(|(end, _)| end.function.clone());
    let postponed = for_all
        .filter(|(end, cost)| end.saving >= MIN_POSTPONED.max(cost - cost / MIN_POSTPONED_FACTOR))
        .filter(|_| !evaluator.shared.options.without.iter().any(|stage| stage == WHOLE))
        .map(|(end, _)| end.saving);
    if postponed.is_some() {
        let note = "new inputs join the queue first, and are run to their end as time allows";
        evaluator.shared.tell_once("postponed runs", || Event::Note(note.into()));
    }
    change_plan(evaluator, |plan| {
        plan.shortcuts.postponed_fuel = postponed;
        (plan.shortcuts.end, plan.end) = (function, end.map(|(end, _)| end))
    });
}

impl EndSearch {
    /// `None` if there are too few testcases to tell, or no function to try.
    fn begin(evaluator: &mut Evaluator) -> Result<Option<Self>> {
        let mut testcases = evaluator.corpus.testcases_from(0);
        let mut costs = Vec::from_iter(testcases.iter().map(|it| it.cost()));
        costs.sort_unstable();
        let max_cost = MAX_COST_FACTOR * costs[costs.len() / 2];
        testcases.retain(|it| it.length() <= MAX_LENGTH && it.cost() <= max_cost);
        if testcases.len() < FIRST_CORPUS / 2 {
            return Ok(None);
        }
        testcases.sort_by_key(|it| !it.is_notable());
        let notable = testcases.iter().filter(|it| it.is_notable()).count();
        testcases.truncate(notable.max(FIRST_CORPUS));
        let step = testcases.len().div_ceil(MAX_WITNESSES);
        let mut chosen: Vec<Arc<Testcase>> = testcases.into_iter().step_by(step).collect();
        // The profile of a usual run shows the tearing down that most runs have.
        chosen.sort_by_key(|it| it.cost());
        let usual = chosen.len() / 2;
        chosen.swap(0, usual);
        // A sample goes further into the program than most of its mutants.
        let sample = chosen.iter().rposition(|it| it.entry.is_sample()).filter(|&at| at > 1);
        sample.into_iter().for_each(|at| chosen.swap(1, at));
        let witnesses = chosen.iter().map(|it| it.entry.bytes()).collect::<Result<Vec<_>>>()?;
        let plan = lock(&evaluator.shared.plan).clone();
        let skipped = plan.shortcuts.start.as_ref().map_or(0, LateStart::fuel);
        let skipped = [skipped, skipped.max(plan.place_fuel.unwrap_or(0))];
        let Some(shortener) = evaluator.executor.shortener() else { return Ok(None) };
        let mut candidates = candidates(
            &shortener.profile(&witnesses[0])?,
            if chosen[0].cost() > skipped[1] { skipped[1] } else { skipped[0] },
        );
        // The end in use is tried again, since later inputs may do more behind it.
        candidates.extend(
            plan.end.clone().map(|end| end.function).filter(|end| !candidates.contains(end)),
        );
        candidates.reverse();
        let (whole, shortened) = Default::default();
        Ok((!candidates.is_empty()).then_some(Self {
            witnesses,
            whole,
            candidates,
            shortened,
            skipped,
        }))
    }

    /// Makes one run. Once the search is over, this gives what [`publish_end`] takes.
    fn step(&mut self, evaluator: &mut Evaluator) -> Result<Option<Option<(EarlyEnd, Effort)>>> {
        let Some(candidate) = self.candidates.last().cloned() else { return Ok(Some(None)) };
        let has_whole = self.whole.len() == self.witnesses.len();
        let runs = if has_whole { &mut self.shortened } else { &mut self.whole };
        let planned = evaluator.executor.planned_shortcuts();
        evaluator
            .executor
            .take_shortcuts(&Shortcuts { end: has_whole.then(|| candidate.clone()), ..planned });
        let Some(shortener) = evaluator.executor.shortener() else { return Ok(Some(None)) };
        runs.push(shortener.try_shortened(&self.witnesses[runs.len()])?);
        let mut savings = Vec::from_iter(
            self.whole
                .iter()
                .zip(&self.shortened)
                .map(|(whole, short)| (whole.cost.saturating_sub(short.cost), whole.cost)),
        );
        let is_done = savings.len() == self.witnesses.len();
        savings.sort_by(|a, b| {
            (a.0 as f64 / a.1.max(1) as f64).total_cmp(&(b.0 as f64 / b.1.max(1) as f64))
        });
        let Some(&(saving, cost)) = savings.get(savings.len() / 2) else { return Ok(None) };
        let [cost, rest] = self.skipped.map(|skipped| cost.checked_sub(skipped).unwrap_or(cost));
        let (hidden, is_worth) = (self.hidden_share(), is_worth(saving, rest.min(cost)));
        let is_hopeless = savings.len() == 1 && !is_worth || hidden > MAX_HIDDEN_SHARE * 4.0;
        if is_done && is_worth && hidden <= MAX_HIDDEN_SHARE && !self.reads_later(evaluator)? {
            return Ok(Some(Some((EarlyEnd { function: candidate, saving }, cost))));
        } else if is_done || is_hopeless {
            self.candidates.pop();
            self.shortened.clear();
        }
        Ok(None)
    }

    /// Whether the program reads any of a witness behind the end that the executor has now.
    fn reads_later(&self, evaluator: &mut Evaluator) -> Result<bool> {
        let mut read = Vec::new();
        for _ in 0..2 {
            let Some(shortener) = evaluator.executor.shortener() else { return Ok(true) };
            let all =
                self.witnesses.iter().take(MAX_READING_WITNESSES).map(|it| shortener.reads(it));
            read.push(all.collect::<Result<Vec<_>, _>>()?);
            evaluator.executor.take_shortcuts(&Shortcuts::default());
        }
        let bytes =
            |all: &[Vec<Read>]| all.iter().flatten().map(|it| it.bytes.len()).sum::<usize>();
        Ok(bytes(&read[0]) < bytes(&read[1]))
    }

    /// Of the edges that some witnesses hit and others do not, the share that the shortened runs so far have lost.
    fn hidden_share(&self) -> f64 {
        let mut hits = FxHashMap::<ProbeId, usize>::default();
        self.whole
            .iter()
            .flat_map(|run| &run.probes)
            .for_each(|&edge| *hits.entry(edge).or_default() += 1);
        // A crash, or an error that skips the tearing down, says nothing of what that depends on.
        let reach_end =
            self.whole.iter().zip(&self.shortened).filter(|(whole, short)| short.cost < whole.cost);
        let mut behind = FxHashMap::<ProbeId, usize>::default();
        reach_end
            .clone()
            .flat_map(|(whole, _)| &whole.probes)
            .for_each(|&edge| *behind.entry(edge).or_default() += 1);
        let (count, shown) = (reach_end.count(), self.shortened.iter().flat_map(|run| &run.probes));
        let shown = FxHashSet::from_iter(shown);
        let hidden =
            behind.iter().filter(|&(edge, &hits)| hits < count && !shown.contains(edge)).count();
        let varying = hits.values().filter(|&&hits| hits < self.whole.len()).count();
        hidden as f64 / varying.max(1) as f64
    }
}

/// The functions with which a large rest of the profiled run begins, the earliest first. Its first `skipped` fuel does not count.
fn candidates(profile: &Profile, skipped: Effort) -> Vec<Location> {
    let total: Effort = profile.samples.iter().map(|sample| sample.fuel).sum();
    let (cost, mut used) = (total.saturating_sub(skipped), 0);
    let mut shares = FxHashMap::<&Location, Effort>::default();
    for sample in &profile.samples {
        FxHashSet::from_iter(sample.functions())
            .into_iter()
            .for_each(|it| *shares.entry(it).or_default() += sample.fuel);
    }
    let mut found = Vec::new();
    for (index, sample) in profile.samples.iter().enumerate() {
        let is_candidate = used + sample.fuel > skipped && is_worth(total - used, cost);
        used += sample.fuel;
        // Taking its share out keeps a function from coming up again.
        let new = sample.functions().filter_map(|it| Some((it, shares.remove(it)?)));
        let large = Vec::from_iter(
            new.filter(|&(_, share)| share >= cost / MIN_CANDIDATE_SHARE).map(|(it, _)| it.clone()),
        );
        // Which functions of the first stack were called before the run began is not known. The outermost ones were.
        let (outermost, most) = if index == 0 { (OUTERMOST_FRAMES, usize::MAX) } else { (0, 1) };
        found.extend(large.into_iter().skip(outermost).take(most).filter(|_| is_candidate));
    }
    found.drain(..found.len().saturating_sub(MAX_CANDIDATES));
    found
}
