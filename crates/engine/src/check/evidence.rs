//! The runs of one input, and the differences between the two sides that all of them bear out.

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::BlockId;
use super::calls::{CallOrder, WrongCall, first_wrong_call};
use super::output::first_differing_line;
use crate::Status;
use crate::call_record::CallRecord;

/// What one run did, on either side.
pub(super) struct Behaviour {
    pub status: Status,
    /// Standard output and standard error.
    pub output: [Vec<u8>; 2],
    /// `None` for a run with no breakpoints.
    pub blocks: Option<Vec<BlockId>>,
}

/// The runs of one input. Neither side is ever empty.
pub(super) struct RunEvidence {
    pub snapshot: Vec<Behaviour>,
    pub real: Vec<Behaviour>,
    pub agent_calls: Option<Vec<CallRecord>>,
    pub real_calls: Vec<Vec<CallRecord>>,
    pub order: CallOrder,
    /// The blocks that have no breakpoint in the real runs, which are taken to hit them.
    pub skipped_blocks: FxHashSet<BlockId>,
}

/// A block that all runs of one side hit, and no run of the other.
#[derive(Clone, Copy, Debug)]
pub(super) struct OneSidedBlock {
    pub block: BlockId,
    pub is_real: bool,
}

/// Whether two runs end alike. Where a crash lands depends on the addresses, so any two are.
pub(super) fn end_alike(first: &Status, second: &Status) -> bool {
    first == second || matches!((first, second), (Status::Crashed(_), Status::Crashed(_)))
}

impl RunEvidence {
    pub fn statuses_differ(&self) -> bool {
        let is_constant =
            |runs: &[Behaviour]| runs.iter().all(|run| end_alike(&run.status, &runs[0].status));
        is_constant(&self.snapshot)
            && is_constant(&self.real)
            && !end_alike(&self.snapshot[0].status, &self.real[0].status)
    }

    pub fn all_end_alike(&self) -> bool {
        let mut runs = self.snapshot.iter().chain(&self.real);
        runs.all(|run| end_alike(&run.status, &self.real[0].status))
    }

    /// Whether every run came to an ordinary end, so that its output and blocks are whole.
    pub fn all_are_clean(&self) -> bool {
        self.snapshot.iter().chain(&self.real).all(|run| run.status.is_clean())
    }

    /// The stream, and the line in it, where the output of the two sides first differs.
    pub fn differing_output(&self) -> Option<(usize, usize)> {
        (0..2).find_map(|stream| {
            let [ours, theirs] = [&self.snapshot, &self.real]
                .map(|runs| runs.iter().map(|run| &run.output[stream][..]).collect::<Vec<_>>());
            Some((stream, first_differing_line(&ours, &theirs)?))
        })
    }

    /// The one-sided blocks; those of the real runs first, in the order in which they were hit.
    pub fn one_sided_blocks(&self) -> Vec<OneSidedBlock> {
        let [(ours, our_runs), (theirs, their_runs)] = self.hit_counts();
        let only = |runs: &[Behaviour], is_real: bool| {
            let ((own, count), other) = match is_real {
                true => ((&theirs, their_runs), &ours),
                false => ((&ours, our_runs), &theirs),
            };
            let blocks = runs[0].blocks.iter().flatten();
            let blocks = blocks.filter(|&block| own[block] == count && !other.contains_key(block));
            blocks.map(|&block| OneSidedBlock { block, is_real }).collect::<Vec<_>>()
        };
        [only(&self.real, true), only(&self.snapshot, false)].concat()
    }

    /// The blocks that some runs of a side hit, and others of the same side did not.
    pub fn varying_blocks(&self) -> Vec<BlockId> {
        let varying = |(counts, runs): (FxHashMap<BlockId, usize>, usize)| {
            counts.into_iter().filter(move |&(_, count)| count < runs).map(|(block, _)| block)
        };
        self.hit_counts().into_iter().flat_map(varying).collect()
    }

    /// For the snapshot's side and the real one: how many runs hit each block, and out of how many.
    fn hit_counts(&self) -> [(FxHashMap<BlockId, usize>, usize); 2] {
        [&self.snapshot, &self.real].map(|runs| {
            let (mut counts, mut total) = (FxHashMap::default(), 0);
            for blocks in runs.iter().filter_map(|run| run.blocks.as_ref()) {
                let distinct: FxHashSet<_> = blocks.iter().copied().collect();
                distinct.into_iter().for_each(|block| *counts.entry(block).or_default() += 1);
                total += 1;
            }
            (counts, total)
        })
    }

    pub fn wrong_call(&self) -> Option<WrongCall> {
        let real: Vec<_> = self.real_calls.iter().map(Vec::as_slice).collect();
        first_wrong_call(self.agent_calls.as_ref()?, &real, self.order)
    }
}
