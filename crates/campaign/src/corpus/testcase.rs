//! One input of the corpus: what its run costs, what stages have learnt of it, and how it is rated.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};

use inscio_effort::Effort;
use inscio_engine::Status;

use super::{RUN_OVERHEAD, SINGLE_RUN_OVERHEAD};
use crate::Result;
use crate::evaluator::{Encoded, Layer};
use crate::lock::lock;
use crate::queue::QueueEntry;
use crate::structure::chunks::Chunk;

/// In rating, every input counts as this much longer, so that speed matters among tiny ones.
const LENGTH_OFFSET: u128 = 16;
/// The weights of testcases. A favoured one gets up to the second more, if its edge is rare.
const FAVOURED_WEIGHT: f64 = 8.0;
const RARITY_WEIGHT: f64 = 24.0;
const NOTABLE_WEIGHT: f64 = 3.0;
/// That of one which is promoted.
const PROMOTED_WEIGHT: f64 = 100.0;

/// An entry of the queue whose run ends cleanly, or does so up to a postponed end.
pub(crate) struct Testcase {
    pub entry: Arc<QueueEntry>,
    /// How many edges its run hits, and how that ends.
    pub edges: u32,
    pub status: Status,
    /// How many edges it was the first to hit.
    pub new_edges: u32,
    /// Whether the havoc stage has had it.
    pub was_fuzzed: AtomicBool,
    pub learnt: Mutex<Learnt>,
    /// In the corpus of buffers: its layer, and its bytes there. Stages mutate those in place of the entry's.
    pub(super) buffer: Option<(Arc<Layer>, Mutex<Encoded>)>,
    /// Its place in the corpus.
    pub(super) position: usize,
    pub(super) cost: AtomicU64,
    pub(super) length: AtomicUsize,
    /// How many testcases hit the rarest edge that it is favoured for; 0 if it is not favoured.
    pub(super) rarity: AtomicU32,
    /// Whether it comes near to what the campaign is aimed at.
    pub(super) is_promoted: AtomicBool,
}

/// What stages have found out about a testcase, so that no stage or worker has to do so again.
/// A trace takes megabytes, so only conclusions are kept. `None` stands for "not known yet".
#[derive(Default)]
pub(crate) struct Learnt {
    /// Whether the program ends in the same way on it when its deflate streams are stored unpacked.
    pub runs_alike_unpacked: Option<bool>,
    /// How many misuses the heap checker sees in its run.
    pub heap_errors: Option<usize>,
    /// The offsets of its bytes that reach an allocation's size, an index or a bound.
    pub size_offsets: Option<Arc<[u32]>>,
    /// Its chunks, with the length that it had then.
    pub chunks: Option<(usize, Arc<[Chunk]>)>,
    /// Whether it has been searched for buffers, or was made by encoding one.
    pub needs_no_search: bool,
    /// Whether the custom mutators' post-processing leaves it as it is.
    pub is_mended: Option<bool>,
    /// For each task, how many windows of it have been taken.
    pub windows: Vec<(&'static str, usize)>,
}

impl Testcase {
    /// What stages mutate.
    pub fn bytes(&self) -> Result<Arc<[u8]>> {
        self.buffer
            .as_ref()
            .map_or_else(|| self.entry.bytes(), |(_, it)| Ok(lock(it).bytes.clone()))
    }

    /// The real input that gives the program those bytes.
    pub fn input(&self) -> Result<Arc<[u8]>> {
        self.buffer
            .as_ref()
            .map_or_else(|| self.entry.bytes(), |(_, it)| Ok(lock(it).input.clone()))
    }

    pub fn layer(&self) -> Option<&Arc<Layer>> {
        self.buffer.as_ref().map(|(layer, _)| layer)
    }

    /// Gives a buffer the shorter bytes that trimming has left.
    pub fn replace_buffer(&self, encoded: Encoded) {
        if let Some((_, buffer)) = &self.buffer {
            *lock(buffer) = encoded;
        }
    }

    /// What its run costs.
    pub fn cost(&self) -> Effort {
        self.cost.load(Relaxed)
    }

    /// The same from its layer's place, if it has one.
    pub(super) fn cost_from_place(&self) -> Effort {
        self.cost().saturating_sub(
            self.layer().and_then(|it| it.place.as_ref()).map_or(0, |place| place.fuel),
        )
    }

    pub fn length(&self) -> usize {
        self.length.load(Relaxed)
    }

    pub fn is_favoured(&self) -> bool {
        self.rarity.load(Relaxed) > 0
    }

    /// Whether it is worth an analysis: it is a sample, it reached new code, or it is promoted.
    pub fn is_notable(&self) -> bool {
        self.new_edges > 0 || self.entry.is_sample() || self.is_promoted.load(Relaxed)
    }

    pub fn fav_factor(&self) -> u128 {
        fav_factor(self.cost(), self.length())
    }

    /// Its share of the mutation, where the plainest testcase has 1.
    pub fn weight(&self) -> f64 {
        match self.rarity.load(Relaxed) {
            _ if self.is_promoted.load(Relaxed) => PROMOTED_WEIGHT,
            0 if self.is_notable() => NOTABLE_WEIGHT,
            0 => 1.0,
            rarity => FAVOURED_WEIGHT + RARITY_WEIGHT / f64::from(rarity).sqrt(),
        }
    }

    /// Notes that trimming has made it shorter. What was learnt of its old bytes no longer holds, but its path is the same.
    pub fn shorten(&self, length: usize, cost: Effort) {
        self.length.store(length, Relaxed);
        self.cost.store(cost, Relaxed);
        let learnt = &mut *lock(&self.learnt);
        *learnt = Learnt {
            heap_errors: learnt.heap_errors,
            needs_no_search: learnt.needs_no_search,
            ..Learnt::default()
        };
    }

    /// Promoted ones first, then samples, then by new code for the cost, as an analysis takes time in step with the run.
    pub(super) fn priority(&self) -> u64 {
        const FRACTION_BITS: u32 = 32;
        let new_code =
            (u64::from(self.new_edges) << FRACTION_BITS) / (self.cost() + SINGLE_RUN_OVERHEAD);
        match (self.is_promoted.load(Relaxed), self.entry.is_sample()) {
            (true, _) => u64::MAX - self.cost(),
            (_, true) => u64::MAX / 2 - self.cost(),
            _ => new_code,
        }
    }
}

/// As in AFL, lower is better: small inputs mutate to more purpose, and fast ones more often.
pub(super) fn fav_factor(cost: Effort, length: usize) -> u128 {
    u128::from(cost + RUN_OVERHEAD) * (length as u128 + LENGTH_OFFSET)
}
