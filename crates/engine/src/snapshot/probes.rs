//! The numbering of edges, and what has been seen of each. It outlives the tested process.

use inscio_agent::layout::{Coverage, MAX_PROBES, bucket};
use rustc_hash::FxHashMap;

use super::remote::{Remote, field};
use crate::{Novelty, ProbeId};

/// The bucket of counts from 128 up. Above it a count wraps round and means nothing.
const TOP_BUCKET: u8 = bucket(u8::MAX);

/// A way that control can go which the edges before it do not imply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Edge {
    /// The conditional branch at this address is taken.
    Taken(u64),
    /// It is not.
    NotTaken(u64),
    /// An indirect jump or call arrives here.
    Arrival(u64),
    /// A probe of the debugger executor's, which only needs a number here.
    Foreign(ProbeId),
}

/// Whose record of seen edges a run is judged by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Judge {
    RealRuns,
    AllRuns,
}

#[derive(Debug, Default)]
pub struct Probes {
    ids: FxHashMap<Edge, ProbeId>,
    /// For each probe, the buckets that it has been seen in, by [`Judge`].
    seen: Vec<[u8; 2]>,
    /// For each, the buckets after which it has nothing more to tell.
    last_news: Vec<u8>,
    seen_by_real_runs: usize,
    /// The probe at which `is_intact` looks next.
    inspected: usize,
}

/// What a run's counts say.
pub struct Reading {
    pub novelty: Novelty,
    pub hit: Vec<ProbeId>,
    /// Probes that can now be removed.
    pub spent: Vec<ProbeId>,
}

impl Probes {
    /// The probe for `edge`, unless it has nothing more to tell. How often an edge of the C library
    /// is taken only echoes what its callers do, so there the first hit is the last news.
    pub fn of(&mut self, edge: Edge, counts_matter: bool) -> Option<ProbeId> {
        let next = self.seen.len();
        if next < MAX_PROBES && *self.ids.entry(edge).or_insert(next as ProbeId) as usize == next {
            self.seen.push([0; 2]);
            self.last_news.push(if counts_matter { TOP_BUCKET } else { u8::MAX });
        }
        self.ids.get(&edge).copied().filter(|&id| !self.is_spent(id as usize))
    }

    fn is_spent(&self, id: usize) -> bool {
        self.seen[id][Judge::RealRuns as usize] & self.last_news[id] != 0
    }

    pub fn count(&self) -> usize {
        self.seen.len()
    }

    /// Where the edges lie that have been met.
    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.ids.keys().filter_map(|edge| match *edge {
            Edge::Taken(address) | Edge::NotTaken(address) | Edge::Arrival(address) => {
                Some(address)
            }
            Edge::Foreign(_) => None,
        })
    }

    pub fn seen_by_real_runs(&self) -> usize {
        self.seen_by_real_runs
    }

    /// Tells a new agent what has been seen.
    pub fn share(&self, coverage: Remote<'_, Coverage>) {
        field!(coverage, edge_probes).set(self.count() as u32);
        (0..self.count()).for_each(|id| self.share_one(coverage, id));
    }

    fn share_one(&self, coverage: Remote<'_, Coverage>, id: usize) {
        for (judge, buckets) in self.seen[id].into_iter().enumerate() {
            field!(coverage, seen).at(judge).at(id).set(buckets);
        }
    }

    /// Whether the agent's tables are as they should be. If a wild write went unnoticed, no run would
    /// seem new again, or every probe would seem spent. Each call looks at a few entries, in turn.
    pub fn is_intact(&mut self, coverage: Remote<'_, Coverage>) -> bool {
        const AT_A_TIME: usize = 32;
        let start = if self.inspected < self.count() { self.inspected } else { 0 };
        self.inspected = self.count().min(start + AT_A_TIME);
        let (seen, counts) = (field!(coverage, seen), field!(coverage, counts));
        let is_ours = |id: usize| [0, 1].map(|judge| seen.at(judge).at(id).get()) == self.seen[id];
        let mut unused = (self.count()..MAX_PROBES).take(AT_A_TIME);
        field!(coverage, edge_probes).get() as usize <= self.count()
            && (start..self.inspected).all(is_ours)
            && unused.all(|id| counts.at(id).get() == 0)
    }

    /// Reads and clears the counts that a run left. With `remember`, they are seen from now on.
    pub fn read(
        &mut self,
        coverage: Remote<'_, Coverage>,
        judge: Judge,
        remember: bool,
    ) -> Reading {
        let mut reading = Reading { novelty: Novelty::None, hit: Vec::new(), spent: Vec::new() };
        let counts = field!(coverage, counts).first(self.count());
        field!(coverage, counts).clear_first(self.count());
        for (id, count) in counts.into_iter().enumerate().filter(|&(_, count)| count != 0) {
            let mut buckets = bucket(count);
            if buckets & self.last_news[id] != 0 {
                buckets = u8::MAX;
            }
            reading.hit.push(id as ProbeId);
            let seen = self.seen[id][judge as usize];
            if buckets & !seen == 0 {
                continue;
            }
            reading.novelty =
                reading.novelty.max(if seen == 0 { Novelty::Code } else { Novelty::Count });
            if remember {
                self.seen[id][judge as usize..].iter_mut().for_each(|seen| *seen |= buckets);
                self.share_one(coverage, id);
                self.seen_by_real_runs += usize::from(judge == Judge::RealRuns && seen == 0);
                if self.is_spent(id) {
                    reading.spent.push(id as ProbeId);
                }
            }
        }
        reading
    }
}
