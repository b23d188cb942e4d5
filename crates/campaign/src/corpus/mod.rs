//! The corpus: the queue's inputs, with what their runs cost and cover and what stages have learnt.
//!
//! All workers share it. An input is run once, by the worker that found it, and its edges have the
//! same numbers in every worker. As in AFL, each edge has a top-rated testcase, the smallest and
//! fastest that hits it, and a cull favours a few of those that together hit every edge.

mod testcase;

use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use inscio_effort::Effort;
use inscio_engine::{EdgeTable, Novelty, Outcome, ProbeId};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::testcase::Testcase;
use self::testcase::fav_factor;
use crate::evaluator::{Encoded, Layer};
use crate::lock::lock;
use crate::queue::QueueEntry;

/// What a run takes beyond its own cost: the mutation, the restore and the feedback.
pub(crate) const RUN_OVERHEAD: Effort = 3_000;
/// What a run takes beyond its own cost when it is made alone, and not in a batch.
pub(crate) const SINGLE_RUN_OVERHEAD: Effort = 10 * RUN_OVERHEAD;

/// What the corpus of buffers may hold.
const MAX_BUFFER_BYTES: usize = 128 << 20;
/// What a cull takes for each edge and each testcase.
const CULL_EFFORT: Effort = 50;

#[derive(Default)]
pub(crate) struct Corpus {
    /// What gives the edges their numbers, for every executor that feeds this corpus.
    pub edges: EdgeTable,
    contents: Mutex<Contents>,
    buffers: OnceLock<Arc<Corpus>>,
}

#[derive(Default)]
struct Contents {
    /// It only grows, so a worker can keep up by its length. The numbers below are positions in it.
    testcases: Vec<Arc<Testcase>>,
    /// Their indexes in the queue.
    queue_indexes: FxHashSet<usize>,
    /// By id.
    edges: Vec<EdgeRating>,
    top_rated: FxHashMap<usize, TopRated>,
    needs_cull: bool,
    culls: u64,
    /// By the name of a task, the testcases that may still need it.
    backlogs: FxHashMap<&'static str, Backlog>,
    /// The highest cost of a testcase that is given to a task; `None` if there is no bound.
    max_cost: Option<Effort>,
    /// What the bytes of buffers take.
    buffer_bytes: usize,
}

#[derive(Clone, Copy, Default)]
struct EdgeRating {
    /// How many testcases hit the edge.
    hits: u32,
    top_rated: usize,
}

/// A testcase that is top-rated. Only those keep their edges, which would otherwise fill the memory.
struct TopRated {
    /// For how many edges.
    count: u32,
    /// A bit for each edge that it hits.
    edges: Box<[u64]>,
}

#[derive(Default)]
struct Backlog {
    /// How many testcases have been put in line.
    known: usize,
    by_priority: BinaryHeap<(u64, usize)>,
    /// Those that cost too much when it was their turn, and the bound then.
    costly: Vec<(u64, usize)>,
    max_cost: Effort,
}

impl Corpus {
    pub fn len(&self) -> usize {
        lock(&self.contents).testcases.len()
    }

    /// The testcase at `position`, which must be below `len`.
    pub fn get(&self, position: usize) -> Arc<Testcase> {
        lock(&self.contents).testcases[position].clone()
    }

    /// The testcases from `position` on, which must not be above `len`.
    pub fn testcases_from(&self, position: usize) -> Vec<Arc<Testcase>> {
        lock(&self.contents).testcases[position..].to_vec()
    }

    pub fn contains(&self, entry: &QueueEntry) -> bool {
        lock(&self.contents).queue_indexes.contains(&entry.index)
    }

    /// Whether `edges` has one that no testcase hits.
    pub fn lacks_any(&self, edges: impl IntoIterator<Item = ProbeId>) -> bool {
        let ratings = &lock(&self.contents).edges;
        edges.into_iter().any(|id| ratings.get(id as usize).is_none_or(|edge| edge.hits == 0))
    }

    /// The corpus of the buffers that the program holds for some of this one's inputs.
    pub fn buffers(&self) -> Arc<Self> {
        self.buffers.get_or_init(Arc::default).clone()
    }

    /// Adds an entry whose run had `outcome`, unless it is there already.
    pub fn add(
        &self,
        entry: Arc<QueueEntry>,
        length: usize,
        outcome: &Outcome,
    ) -> Option<Arc<Testcase>> {
        let mut contents = lock(&self.contents);
        contents
            .queue_indexes
            .insert(entry.index)
            .then(|| contents.push(entry, length, outcome, None))
    }

    /// Adds a buffer that the program holds for `entry`, if there is room. Buffers stay in memory.
    pub fn add_buffer(
        &self,
        entry: Arc<QueueEntry>,
        layer: Arc<Layer>,
        encoded: Encoded,
        outcome: &Outcome,
    ) -> Option<Arc<Testcase>> {
        let (mut contents, length) = (lock(&self.contents), encoded.bytes.len());
        // Half of the room is kept for those that reach new code, or that a search has found.
        let room =
            if outcome.novelty == Novelty::Count { MAX_BUFFER_BYTES / 2 } else { MAX_BUFFER_BYTES };
        if contents.buffer_bytes >= room {
            return None;
        }
        contents.buffer_bytes += length + encoded.input.len();
        // A new layer has its own copies of what lies around the buffer.
        if Arc::strong_count(&layer) == 1 {
            contents.buffer_bytes += length + layer.outer_length();
        }
        Some(contents.push(entry, length, outcome, Some((layer, encoded.into()))))
    }

    /// Whether it takes any more buffers.
    pub fn has_room(&self) -> bool {
        lock(&self.contents).buffer_bytes < MAX_BUFFER_BYTES
    }

    /// The most promising testcase that `is_eligible`, among those not yet taken or passed over for
    /// `task`. Each testcase is thus given to one worker, once.
    pub fn take_for(
        &self,
        task: &'static str,
        is_eligible: impl Fn(&Testcase) -> bool,
    ) -> Option<Arc<Testcase>> {
        let Contents { testcases, backlogs, max_cost, .. } = &mut *lock(&self.contents);
        let (backlog, max_cost) =
            (backlogs.entry(task).or_default(), max_cost.unwrap_or(Effort::MAX));
        let Backlog { known, by_priority, costly, .. } = backlog;
        by_priority.extend((*known..testcases.len()).map(|at| (testcases[at].priority(), at)));
        *known = testcases.len();
        if max_cost - max_cost / 4 > backlog.max_cost {
            backlog.max_cost = max_cost;
            by_priority.extend(costly.drain(..));
        }
        while let Some((priority, at)) = by_priority.pop() {
            if testcases[at].cost_from_place() > max_cost {
                costly.push((priority, at));
            } else if is_eligible(&testcases[at]) {
                return Some(testcases[at].clone());
            }
        }
        None
    }

    /// Whether `testcase` is below that bound. Only havoc takes one that is not, once that is its due.
    pub fn can_afford(&self, testcase: &Testcase) -> bool {
        lock(&self.contents).max_cost.is_none_or(|most| testcase.cost_from_place() <= most)
    }

    /// Has testcases whose runs cost more than `max_cost` wait for their tasks until that has risen.
    pub fn afford(&self, max_cost: Effort) {
        let known = &mut lock(&self.contents).max_cost;
        *known = (*known).max(Some(max_cost));
    }

    /// Has `testcase` go first for every task that it still waits for, and get more of the mutation.
    pub fn promote(&self, testcase: &Testcase) {
        if testcase.is_promoted.swap(true, Relaxed) {
            return;
        }
        for Backlog { by_priority, .. } in lock(&self.contents).backlogs.values_mut() {
            let waiting = by_priority.len();
            by_priority.retain(|&(_, at)| at != testcase.position);
            by_priority.extend(
                (by_priority.len() < waiting).then(|| (testcase.priority(), testcase.position)),
            );
        }
    }

    /// Puts a testcase that was taken for `task` in line again, behind the notable ones.
    pub fn put_back(&self, task: &'static str, testcase: &Testcase) {
        lock(&self.contents)
            .backlogs
            .entry(task)
            .or_default()
            .by_priority
            .push((1, testcase.position));
    }

    /// Chooses the favoured testcases anew, if the ratings have changed and that takes no more than
    /// `budget`. Gives the number of culls so far.
    pub fn cull_within(&self, budget: Effort) -> u64 {
        let mut contents = lock(&self.contents);
        let effort = CULL_EFFORT * (contents.edges.len() + contents.testcases.len()) as Effort;
        if contents.needs_cull && effort <= budget {
            contents.cull();
        }
        contents.culls
    }
}

/// The word and the bit that stand for an edge in a set of edges.
fn bit_of(id: usize) -> (usize, u64) {
    (id / 64, 1 << (id % 64))
}

impl Contents {
    fn push(
        &mut self,
        entry: Arc<QueueEntry>,
        length: usize,
        outcome: &Outcome,
        buffer: Option<(Arc<Layer>, Mutex<Encoded>)>,
    ) -> Arc<Testcase> {
        let new_edges = self.rate(fav_factor(outcome.cost, length), &outcome.probes);
        let testcase = Arc::new(Testcase {
            entry,
            edges: outcome.probes.len() as u32,
            status: outcome.status.clone(),
            new_edges,
            was_fuzzed: false.into(),
            learnt: Mutex::default(),
            buffer,
            position: self.testcases.len(),
            cost: outcome.cost.into(),
            length: length.into(),
            // If it alone reaches some edges, the next cull would favour it anyway.
            rarity: u32::from(new_edges > 0).into(),
            is_promoted: false.into(),
        });
        self.testcases.push(testcase.clone());
        testcase
    }

    /// Makes the next testcase top-rated for those of its `edges` where it beats the one that is.
    /// Says how many of them are new.
    fn rate(&mut self, own_factor: u128, edges: &[ProbeId]) -> u32 {
        let edge_count = edges.iter().max().map_or(0, |&last| last as usize + 1);
        self.edges.resize(self.edges.len().max(edge_count), EdgeRating::default());
        let (position, mut wins, mut new_edges) = (self.testcases.len(), 0, 0);
        for &id in edges {
            let edge = &mut self.edges[id as usize];
            edge.hits += 1;
            if edge.hits == 1 {
                new_edges += 1;
            } else {
                let rival = &self.testcases[edge.top_rated];
                if rival.fav_factor() <= own_factor {
                    continue;
                }
                match self.top_rated.get_mut(&edge.top_rated) {
                    Some(beaten) if beaten.count > 1 => beaten.count -= 1,
                    _ => drop(self.top_rated.remove(&edge.top_rated)),
                }
            }
            edge.top_rated = position;
            wins += 1;
        }
        if wins > 0 {
            let mut bits = vec![0; edge_count.div_ceil(64)];
            edges.iter().map(|&id| bit_of(id as usize)).for_each(|(word, bit)| bits[word] |= bit);
            self.top_rated.insert(position, TopRated { count: wins, edges: bits.into() });
            self.needs_cull = true;
        }
        new_edges
    }

    /// Favours top-rated testcases until they hit every edge, going from rare edges to common ones.
    fn cull(&mut self) {
        let mut ids = Vec::from_iter((0..self.edges.len()).filter(|&id| self.edges[id].hits > 0));
        ids.sort_by_key(|&id| self.edges[id].hits);
        let mut rarities = vec![0; self.testcases.len()];
        let mut covered = vec![0_u64; self.edges.len().div_ceil(64)];
        for id in ids {
            let ((word, bit), EdgeRating { hits, top_rated }) = (bit_of(id), self.edges[id]);
            if covered[word] & bit == 0 {
                rarities[top_rated] = hits;
                let edges = &self.top_rated[&top_rated].edges;
                covered.iter_mut().zip(edges).for_each(|(word, bits)| *word |= bits);
            }
        }
        for (testcase, rarity) in self.testcases.iter().zip(rarities) {
            testcase.rarity.store(rarity, Relaxed);
        }
        self.needs_cull = false;
        self.culls += 1;
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::path::Path;
    use std::time::Duration;

    use inscio_engine::Status;

    use super::*;
    use crate::queue::{Origin, Queue};

    /// A corpus of testcases with these lengths and edges, all made from one sample.
    pub(crate) fn corpus(testcases: &[(usize, &[ProbeId])]) -> Corpus {
        let folder = tempfile::tempdir().unwrap();
        let queue =
            Queue::open(inscio_folder::Instance::at(folder.path()).create().unwrap()).unwrap();
        let add = |input: &[u8], origin: Origin| {
            queue.add(input, origin, Duration::ZERO, true).unwrap().unwrap()
        };
        let sample = add(b"sample", Origin::Sample(Path::new("sample")));
        let corpus = Corpus::default();
        for (&(length, edges), byte) in testcases.iter().zip(0..) {
            let outcome = Outcome { probes: edges.into(), ..Outcome::new(Status::Exited(0), 100) };
            corpus.add(add(&[byte], Origin::Stage("havoc", &sample)), length, &outcome);
        }
        corpus
    }

    #[test]
    fn the_favoured_testcases_are_small_ones_that_together_hit_every_edge() {
        let corpus = corpus(&[(900, &[0, 1]), (10, &[0]), (50, &[0, 1, 70]), (800, &[0, 2])]);
        assert_eq!([corpus.cull_within(0), corpus.cull_within(Effort::MAX)], [0, 1]);
        let favoured: Vec<_> = (0..4).filter(|&at| corpus.get(at).is_favoured()).collect();
        assert_eq!(favoured, [2, 3]);
        assert!(!lock(&corpus.contents).top_rated.contains_key(&0), "a beaten one frees its edges");
    }

    #[test]
    fn a_task_goes_once_to_each_testcase_with_the_most_new_code_first() {
        let corpus = corpus(&[(1, &[0]), (1, &[0, 1, 2, 3]), (1, &[0]), (1, &[4, 5])]);
        let order = std::iter::from_fn(|| corpus.take_for("compare", Testcase::is_notable));
        assert_eq!(Vec::from_iter(order.map(|testcase| testcase.new_edges)), [3, 2, 1]);
        assert!(corpus.take_for("solve", Testcase::is_notable).is_some());
    }
}
