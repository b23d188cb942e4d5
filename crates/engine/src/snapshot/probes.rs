//! One snapshot's view of the edges, which outlives its process.
//!
//! Translated code counts each edge in a probe, and the agent compares the counts of a run with its
//! copy of what has been seen. It stops for the host only when something is new. This module keeps
//! that copy in step with the [`EdgeTable`], and reads the counts of the runs that had news.

use std::ops::Range;

use inscio_address::{Address, Module};
use inscio_agent::layout::{Coverage, JUDGES, Judge, MAX_PROBES, bucket};
use rustc_hash::FxHashMap;

use super::remote::{Remote, field};
use crate::edges::{ALL_BUCKETS, Buckets, EdgeKind};
use crate::{EdgeTable, Novelty, ProbeId};

/// The bucket of counts from 128 up. Above it a count wraps round and means nothing.
const TOP_BUCKET: Buckets = bucket(u8::MAX);

/// How many entries of the agent's tables one call of `is_intact` looks at.
const INSPECTED_AT_A_TIME: usize = 32;

/// How many more whole runs an edge gets that a shortened run has reached, if the first has failed or missed it.
const MAX_RETRIES: u8 = 8;

/// A way that control can go which the edges before it do not imply, by its address in the process.
pub type Edge = (EdgeKind, u64);

#[derive(Clone, Copy, Debug, Default)]
struct Probe {
    /// The buckets that it has been seen in, by [`Judge`].
    seen: [Buckets; JUDGES],
    /// Whether a new number of hits is news, as well as the first hit.
    counts_matter: bool,
    /// How often [`Probes::forget_unconfirmed`] has made it new again.
    retries: u8,
}

impl Probe {
    /// Whether it can tell nothing more.
    fn is_spent(self) -> bool {
        self.seen[Judge::RealRuns as usize] == ALL_BUCKETS
    }
}

#[derive(Debug, Default)]
pub struct Probes {
    pub table: EdgeTable,
    /// How many of the table's changes have been taken over.
    known_changes: usize,
    /// The edges that have been translated in this process, each with its layer.
    ids: FxHashMap<(Edge, usize), ProbeId>,
    /// By id.
    probes: Vec<Probe>,
    /// Those that stand for kinds of reply.
    replies: Range<ProbeId>,
    /// The probe at which `is_intact` looks next.
    inspected: usize,
}

/// What a run's counts say.
pub struct Reading {
    pub novelty: Novelty,
    pub hit: Vec<ProbeId>,
}

impl Probes {
    /// The probe for an edge of `module`, unless it has nothing more to tell. How often an edge of the
    /// C library is taken only echoes what its callers do, so there only the first hit matters.
    pub fn of(
        &mut self,
        edge: Edge,
        layer: usize,
        module: &Module,
        counts_matter: bool,
    ) -> Option<ProbeId> {
        let (kind, offset) = (edge.0, module.to_file(Address(edge.1)));
        let id = *self
            .ids
            .entry((edge, layer))
            .or_insert_with(|| self.table.id(&module.path, kind, offset));
        let probe = self.probe(id)?;
        probe.counts_matter = counts_matter;
        (!probe.is_spent()).then_some(id)
    }

    /// `None` if the agent has no room for it.
    fn probe(&mut self, id: ProbeId) -> Option<&mut Probe> {
        let id = Some(id as usize).filter(|&id| id < MAX_PROBES)?;
        self.probes.resize(self.count().max(id + 1), Probe::default());
        self.probes.get_mut(id)
    }

    /// Tells the agent whether kinds of reply are to count in the next job.
    pub fn count_replies(&mut self, coverage: Remote<'_, Coverage>, is_wanted: bool) {
        if is_wanted && self.replies.is_empty() {
            self.replies = self.table.replies();
            self.probe(self.replies.end - 1);
            field!(coverage, edge_probes).set(self.count() as u32);
        }
        let has_room = self.replies.end as usize <= MAX_PROBES;
        let first = if is_wanted && has_room { self.replies.start } else { u32::MAX };
        field!(coverage, first_reply_probe).set(first);
    }

    pub fn count(&self) -> usize {
        self.probes.len()
    }

    /// The layers and the addresses of the edges that have been met.
    pub fn places(&self) -> impl Iterator<Item = (usize, u64)> {
        self.ids.keys().map(|&((_, address), layer)| (layer, address))
    }

    /// Tells a new agent what has been seen. Its modules may lie elsewhere than the last one's.
    pub fn share(&mut self, coverage: Remote<'_, Coverage>) {
        self.ids.clear();
        field!(coverage, edge_probes).set(self.count() as u32);
        (0..self.count()).for_each(|id| self.share_one(coverage, id));
    }

    fn share_one(&self, coverage: Remote<'_, Coverage>, id: usize) {
        for (judge, buckets) in self.probes[id].seen.into_iter().enumerate() {
            field!(coverage, seen).at(judge).at(id).set(buckets);
        }
    }

    /// Tells the agent what real runs have reached since the last call, in any executor that shares the
    /// table. Gives the probes that can now be removed.
    pub fn catch_up(&mut self, coverage: Remote<'_, Coverage>) -> Vec<ProbeId> {
        let mut spent = Vec::new();
        for (id, buckets) in self.table.changes_after(self.known_changes) {
            self.known_changes += 1;
            let Some(probe) = self.probe(id) else { continue };
            probe.seen = probe.seen.map(|seen| seen | buckets);
            spent.extend(probe.is_spent().then_some(id));
            self.share_one(coverage, id as usize);
        }
        spent
    }

    /// Makes those of `hit` that no whole run has reached new again for shortened runs, but each only a few times.
    pub fn forget_unconfirmed(&mut self, coverage: Remote<'_, Coverage>, hit: &[ProbeId]) {
        for &id in hit {
            let probe = &mut self.probes[id as usize];
            if probe.seen[Judge::RealRuns as usize] == 0 && probe.retries < MAX_RETRIES {
                probe.retries += 1;
                probe.seen[Judge::ShortenedRuns as usize] = 0;
                self.share_one(coverage, id as usize);
            }
        }
    }

    /// Whether the agent's tables are as they should be. If a wild write went unnoticed, no run would
    /// seem new again, or every probe would seem spent. Each call looks at a few entries, in turn.
    pub fn is_intact(&mut self, coverage: Remote<'_, Coverage>) -> bool {
        let start = if self.inspected < self.count() { self.inspected } else { 0 };
        self.inspected = self.count().min(start + INSPECTED_AT_A_TIME);
        let (seen, counts) = (field!(coverage, seen), field!(coverage, counts));
        let agents_copy = |id: usize| std::array::from_fn(|judge| seen.at(judge).at(id).get());
        let mut unused = (self.count()..MAX_PROBES).take(INSPECTED_AT_A_TIME);
        field!(coverage, edge_probes).get() as usize <= self.count()
            && (start..self.inspected).all(|id| agents_copy(id) == self.probes[id].seen)
            && unused.all(|id| counts.at(id).get() == 0)
    }

    /// Reads and clears the counts that a run left. With `remember`, they are seen from now on: those
    /// of a real run go to the table, and come back with the next [`Self::catch_up`].
    pub fn read(
        &mut self,
        coverage: Remote<'_, Coverage>,
        judge: Judge,
        remember: bool,
    ) -> Reading {
        let mut reading = Reading { novelty: Novelty::None, hit: Vec::new() };
        let counts = field!(coverage, counts).first(self.count());
        field!(coverage, counts).clear_first(self.count());
        for (id, count) in counts.into_iter().enumerate().filter(|&(_, count)| count != 0) {
            reading.hit.push(id as ProbeId);
            let probe = &mut self.probes[id];
            let is_last_news = !probe.counts_matter || bucket(count) == TOP_BUCKET;
            let buckets = if is_last_news { ALL_BUCKETS } else { bucket(count) };
            let seen = probe.seen[judge as usize];
            if buckets & !seen == 0 {
                continue;
            }
            let is_code = seen == 0 && !self.replies.contains(&(id as ProbeId));
            let novelty = if is_code { Novelty::Code } else { Novelty::Count };
            reading.novelty = reading.novelty.max(novelty);
            if remember && judge == Judge::RealRuns {
                self.table.mark_seen(id as ProbeId, buckets);
            } else if remember {
                probe.seen[judge as usize] |= buckets;
                self.share_one(coverage, id);
            }
        }
        reading
    }
}
