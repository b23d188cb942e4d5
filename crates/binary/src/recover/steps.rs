//! The instructions of one function in the order they were found, and their grouping into blocks.

use std::ops::Index;

use iced_x86::Instruction;
use inscio_address::FileAddress;
use rustc_hash::FxHashMap;

use super::body::{Body, Call, CallKind, Callee};
use crate::flow::Block;

pub(super) struct Step {
    pub instruction: Instruction,
    /// The step from which this one was first reached.
    pub parent: Option<u32>,
    /// The stack's height after it.
    pub height: Option<i32>,
    pub is_leader: bool,
}

/// How control gets from one instruction to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Link {
    Fall,
    Jump,
    /// A conditional jump, or one case of a jump table.
    Branch,
    Unwind,
}

/// A step that is no leader directly follows the one before it in the list.
#[derive(Default)]
pub(super) struct Steps {
    list: Vec<Step>,
    by_address: FxHashMap<u64, u32>,
    pub links: Vec<(u32, u64, Link)>,
    pub calls: Vec<(u32, Callee, CallKind)>,
    pub returning: Vec<u32>,
}

impl Index<u32> for Steps {
    type Output = Step;
    fn index(&self, step: u32) -> &Step {
        &self.list[step as usize]
    }
}

impl Steps {
    pub fn len(&self) -> usize {
        self.list.len()
    }

    pub fn push(&mut self, step: Step) -> u32 {
        let index = self.list.len() as u32;
        self.by_address.insert(step.instruction.ip(), index);
        self.list.push(step);
        index
    }

    pub fn holds(&self, address: u64) -> bool {
        self.by_address.contains_key(&address)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        self.list.iter().map(|step| step.instruction.ip())
    }

    /// The instruction closest before `address`.
    pub fn last_before(&self, address: u64) -> Option<u32> {
        self.by_address.iter().filter(|&(&at, _)| at < address).max().map(|(_, &step)| step)
    }

    /// Starts a block at `address` if an instruction is known there, and says whether one is.
    pub fn lead(&mut self, address: u64) -> bool {
        let step = self.by_address.get(&address);
        step.map(|&step| self.list[step as usize].is_leader = true).is_some()
    }

    /// One path from the entry to `step`, backwards and without `step` itself.
    pub fn path_before(&self, step: u32) -> impl Iterator<Item = (u32, &Instruction)> {
        std::iter::successors(self[step].parent, |&step| self[step].parent)
            .map(|step| (step, &self[step].instruction))
    }

    /// Fills in the blocks, edges and calls of `body`.
    pub fn into_body(self, mut body: Body) -> Body {
        let mut runs = Vec::new();
        let mut first = 0;
        for run in self.list.chunk_by(|_, next| !next.is_leader) {
            runs.push((first, run));
            first += run.len();
        }
        runs.sort_unstable_by_key(|&(first, run)| (first != 0, run[0].instruction.ip()));

        let mut block_of = vec![0; self.list.len()];
        body.lengths.reserve_exact(self.list.len());
        body.graph.blocks.reserve_exact(runs.len());
        for (block, &(first, run)) in runs.iter().enumerate() {
            block_of[first..first + run.len()].fill(block as u32);
            body.lengths.extend(run.iter().map(|step| step.instruction.len() as u8));
            let size = run.iter().map(|step| step.instruction.len() as u32).sum();
            body.graph.blocks.push(Block { start: FileAddress(run[0].instruction.ip()), size });
        }

        let edges = &mut body.graph.edges;
        for &(first, run) in runs.iter().filter(|&&(first, _)| first != 0) {
            // A block that a later jump cut in two has no link between its halves.
            let before = first as u32 - 1;
            let is_adjacent = self[before].instruction.next_ip() == run[0].instruction.ip();
            if is_adjacent && run[0].parent == Some(before) {
                edges.push((block_of[first - 1], block_of[first]));
            }
        }
        for &(step, target, link) in &self.links {
            let Some(&target) = self.by_address.get(&target) else { continue };
            let edge = (block_of[step as usize], block_of[target as usize]);
            edges.push(edge);
            body.unwinds.extend((link == Link::Unwind).then_some(edge));
        }
        body.returning.extend(self.returning.iter().map(|&step| block_of[step as usize]));
        body.calls.extend(self.calls.iter().map(|&(step, callee, transfer)| Call {
            site: self[step].instruction.ip(),
            block: block_of[step as usize],
            callee,
            transfer,
        }));
        sort_unique(edges);
        sort_unique(&mut body.unwinds);
        sort_unique(&mut body.returning);
        sort_unique(&mut body.pointers);
        sort_unique(&mut body.possible_tail_calls);
        body.calls.sort_by_key(|call| (call.block, call.site));

        let jumps: Vec<_> = body.calls.iter().filter(|call| call.is_jump()).collect();
        for from_one_block in jumps.chunk_by(|a, b| a.block == b.block) {
            let is_dead_end = body.graph.edges_from(from_one_block[0].block).is_empty();
            body.side_exits += from_one_block.len() as u32 - u32::from(is_dead_end);
        }
        body
    }
}

pub(crate) fn sort_unique<T: Ord>(items: &mut Vec<T>) {
    items.sort_unstable();
    items.dedup();
    items.shrink_to_fit();
}
