//! Natural loops: an edge to a block's own dominator closes one.
//!
//! The dominator is the loop's header, and the loop holds every block that reaches the edge without
//! passing the header. A cycle with more than one way in has no header, and is only counted.

use rustc_hash::FxHashSet;

use super::{Dominators, FlowGraph, Walk, edges_from};

/// The loops of one flow graph. Edges to the same header close the same loop.
#[derive(Default)]
pub(crate) struct Loops {
    /// The edges that close a loop, sorted.
    pub closing: Vec<(u32, u32)>,
    /// The other edges that close a cycle, which therefore has more than one way in. Sorted.
    pub irreducible: Vec<(u32, u32)>,
    /// For each block, the header of the innermost loop that holds it; empty without loops.
    innermost: Vec<Option<u32>>,
    /// For each block, how many loops hold it; empty without loops.
    depths: Vec<u32>,
}

impl Loops {
    pub fn new(graph: &FlowGraph, walk: &Walk) -> Self {
        if walk.retreating.is_empty() {
            return Self::default();
        }
        let reversed = graph.reversed_edges();
        let dominators = Dominators::new(graph, walk, &reversed);
        let (mut closing, mut irreducible): (Vec<_>, Vec<_>) =
            walk.retreating.iter().partition(|&&(from, to)| dominators.dominates(to, from));
        closing.sort_unstable();
        irreducible.sort_unstable();

        // Inner loops come first, and their headers then represent their blocks, as in
        // union-find. So no block is walked twice.
        let count = graph.blocks.len();
        let mut enclosing = vec![None; count];
        let mut is_header = vec![false; count];
        let mut representatives: Vec<u32> = (0..count as u32).collect();
        for &header in &walk.postorder {
            let sources = edges_from(&reversed, header).iter().map(|&(_, source)| source);
            let mut work: Vec<_> = sources.filter(|&s| dominators.dominates(header, s)).collect();
            is_header[header as usize] = !work.is_empty();
            while let Some(block) = work.pop() {
                let block = representative(&mut representatives, block);
                if block != header {
                    representatives[block as usize] = header;
                    enclosing[block as usize] = Some(header);
                    work.extend(edges_from(&reversed, block).iter().map(|&(_, source)| source));
                }
            }
        }
        let mut depths = vec![0; count];
        let mut innermost = enclosing;
        for block in walk.forwards() {
            let index = block as usize;
            let outside = innermost[index].map_or(0, |header| depths[header as usize]);
            depths[index] = outside + u32::from(is_header[index]);
            if is_header[index] {
                innermost[index] = Some(block);
            }
        }
        Self { closing, irreducible, innermost, depths }
    }

    pub fn innermost(&self, block: u32) -> Option<u32> {
        self.innermost.get(block as usize).copied().flatten()
    }

    pub fn depth(&self, block: u32) -> u32 {
        self.depths.get(block as usize).copied().unwrap_or(0)
    }

    pub fn is_header(&self, block: u32) -> bool {
        self.innermost(block) == Some(block)
    }

    /// Whether this edge leaves the innermost loop of its source.
    pub fn is_exit(&self, (from, to): (u32, u32)) -> bool {
        let is_inside =
            self.innermost(to) == self.innermost(from) || self.depth(to) > self.depth(from);
        self.depth(from) > 0 && !is_inside
    }

    /// How many blocks the irreducible edges lead to.
    pub fn irreducible_cycles(&self) -> usize {
        FxHashSet::from_iter(self.irreducible.iter().map(|&(_, to)| to)).len()
    }
}

/// The header of the outermost loop found so far around `block`, or else `block`.
fn representative(representatives: &mut [u32], mut block: u32) -> u32 {
    while representatives[block as usize] != block {
        representatives[block as usize] = representatives[representatives[block as usize] as usize];
        block = representatives[block as usize];
    }
    block
}
