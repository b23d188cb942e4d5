//! The names of edges, and which of them real inputs have reached.
//!
//! An edge is named by its module and its offset there, so it is the same edge in every process.
//! The table gives each name a small number, which is the edge's place in a coverage map. Executors
//! that share a table therefore agree on what a number means, and what one has reached is no longer
//! new to the others. That is how a worker takes in another's input without running it.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use inscio_address::FileAddress;
use inscio_agent::layout::REPLY_PROBES;
use rustc_hash::FxHashMap;

/// An edge on the snapshot executor, a block on the debugger executor. Numbered densely from 0.
pub type ProbeId = u32;

/// A set of hit counts, with a bit for each of AFL's eight buckets.
pub(crate) type Buckets = u8;

/// What an edge's buckets are once further hits can tell nothing new.
pub(crate) const ALL_BUCKETS: Buckets = Buckets::MAX;

/// What happens at an edge's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum EdgeKind {
    /// The conditional branch there is taken.
    Taken,
    /// It is not.
    NotTaken,
    /// An indirect jump or call arrives there.
    Arrival,
    /// The block that starts there is hit on the debugger executor.
    Block,
}

/// The table of edges. Its clones are handles to the same one.
#[derive(Clone, Debug, Default)]
pub struct EdgeTable(Arc<Mutex<Edges>>);

#[derive(Debug, Default)]
struct Edges {
    ids: FxHashMap<OsString, FxHashMap<(EdgeKind, FileAddress), ProbeId>>,
    /// By id, the buckets that each edge has been seen in.
    seen: Vec<Buckets>,
    /// By id, whether each is a block.
    is_block: Vec<bool>,
    /// How many edges have been seen, and how many blocks.
    seen_counts: [usize; 2],
    /// The ids that stand for a server's kinds of reply, and for no edge.
    replies: Range<ProbeId>,
    /// Every change of `seen`, in order.
    changes: Vec<(ProbeId, Buckets)>,
}

impl EdgeTable {
    /// The number of an edge in the file `module`. A new edge gets the next one.
    pub(crate) fn id(&self, module: &Path, kind: EdgeKind, offset: FileAddress) -> ProbeId {
        let Edges { ids, seen, is_block, .. } = &mut *self.lock();
        *ids.entry(module.into()).or_default().entry((kind, offset)).or_insert_with(|| {
            is_block.resize(seen.len(), false);
            is_block.push(kind == EdgeKind::Block);
            seen.push(0);
            seen.len() as ProbeId - 1
        })
    }

    /// The ids for kinds of reply. The first call sets them aside.
    pub(crate) fn replies(&self) -> Range<ProbeId> {
        let Edges { seen, replies, .. } = &mut *self.lock();
        if Range::is_empty(replies) {
            *replies = seen.len() as ProbeId..seen.len() as ProbeId + REPLY_PROBES;
            seen.resize(replies.end as usize, 0);
        }
        replies.clone()
    }

    pub(crate) fn is_seen(&self, id: ProbeId) -> bool {
        self.lock().seen[id as usize] != 0
    }

    /// Notes that a real input has hit the edge `id` as often as `buckets` say.
    pub(crate) fn mark_seen(&self, id: ProbeId, buckets: Buckets) {
        let edges = &mut *self.lock();
        let seen = &mut edges.seen[id as usize];
        if buckets & !*seen != 0 {
            let is_block = edges.is_block.get(id as usize) == Some(&true);
            edges.seen_counts[usize::from(is_block)] +=
                usize::from(*seen == 0 && !edges.replies.contains(&id));
            *seen |= buckets;
            edges.changes.push((id, buckets));
        }
    }

    /// What has been marked as seen, but for the first `known` changes.
    pub(crate) fn changes_after(&self, known: usize) -> Vec<(ProbeId, Buckets)> {
        self.lock().changes[known..].to_vec()
    }

    /// How many edges real inputs have reached. The debugger executor's blocks are mostly the same code again, so they
    /// count only where they are more.
    pub fn seen_count(&self) -> usize {
        let [edges, blocks] = self.lock().seen_counts;
        edges.max(blocks)
    }

    /// The files of the modules that have any edge or block with a number.
    pub fn modules(&self) -> Vec<PathBuf> {
        self.lock().ids.keys().map(PathBuf::from).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Edges> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
