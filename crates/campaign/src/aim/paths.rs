//! The blocks of a module from which control can come to a goal, by branches, direct calls and functions' addresses.

use std::collections::VecDeque;

use inscio_address::FileAddress;
use inscio_binary::Binary;
use rustc_hash::FxHashSet;

use crate::Result;

/// Only so many blocks are watched, the nearest to the goals.
const MAX_BLOCKS: usize = 50_000;

pub(super) struct Paths {
    /// Each edge, as the block that it leads to and the one that it comes from. They are sorted.
    edges: Vec<(FileAddress, FileAddress)>,
}

impl Paths {
    /// The paths in `binary` that lead to `goals`, and their blocks in ascending order.
    pub fn to(binary: &Binary, goals: &[FileAddress]) -> Result<(Self, Vec<FileAddress>)> {
        let mut edges = Vec::new();
        binary.with_listing(|listing| {
            for function in binary.functions() {
                let starts = Vec::from_iter(function.blocks().map(|block| block.start));
                for (index, block) in function.blocks().enumerate() {
                    let from = block.start;
                    edges.extend(function.successors(index).map(|to| (starts[to], from)));
                    let used = listing.instructions(block).filter_map(|it| listing.referent(&it));
                    edges.extend(used.map(|callee| (callee.address, from)));
                }
            }
        })?;
        edges.sort_unstable();
        edges.dedup();
        let mut paths = Self { edges };
        let near = paths.backwards(goals.to_vec(), |_| true).take(MAX_BLOCKS.max(goals.len()));
        let mut blocks = Vec::from_iter(near);
        blocks.sort_unstable();
        paths.edges.retain(|(_, from)| blocks.binary_search(from).is_ok());
        paths.edges.shrink_to_fit();
        Ok((paths, blocks))
    }

    /// `starts` and the blocks that lead to them, the nearest first. It goes on only behind those that it may `pass`.
    pub fn backwards(
        &self,
        starts: Vec<FileAddress>,
        pass: impl Fn(FileAddress) -> bool,
    ) -> impl Iterator<Item = FileAddress> {
        let (mut seen, mut line) = (FxHashSet::from_iter(starts.clone()), VecDeque::from(starts));
        std::iter::from_fn(move || {
            let block = line.pop_front()?;
            if pass(block) {
                let later = &self.edges[self.edges.partition_point(|&(to, _)| to < block)..];
                let before =
                    later.iter().take_while(|&&(to, _)| to == block).map(|&(_, from)| from);
                line.extend(before.filter(|&from| seen.insert(from)));
            }
            Some(block)
        })
    }
}
