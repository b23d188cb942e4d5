//! Which input bytes an expression depends on: its support, as that of a Boolean function.
//!
//! An exact set for each node would take too much room, so a [`Support`] keeps only the first byte,
//! the last, and a 64-bit filter. That answers the usual question, whether two expressions may
//! share a byte, in a few instructions. Where the exact bytes are needed, the expression is walked.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{Expr, Exprs, Op};

/// A summary of a set of input bytes, small enough to keep for every expression.
/// It is exact for bytes within 64 of each other, and otherwise may hold more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Support {
    first: u32,
    last: u32,
    /// A bit for each offset modulo 64.
    residues: u64,
}

impl Support {
    /// No bytes.
    pub const NONE: Self = Self { first: u32::MAX, last: 0, residues: 0 };

    /// The highest [`count`](Self::count).
    pub(crate) const MAX_COUNT: usize = 64;

    /// One byte.
    pub fn of_byte(offset: usize) -> Self {
        Self { first: offset as u32, last: offset as u32, residues: 1 << (offset % 64) }
    }

    /// The bytes of both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            residues: self.residues | other.residues,
        }
    }

    /// Whether the two may have a byte in common.
    pub fn meets(self, other: Self) -> bool {
        self.residues & other.residues != 0 && self.first <= other.last && other.first <= self.last
    }

    /// From the first byte to the last.
    pub fn span(self) -> Range<usize> {
        if self.residues == 0 { 0..0 } else { self.first as usize..self.last as usize + 1 }
    }

    /// At least how many bytes it holds; never more than 64.
    pub fn count(self) -> usize {
        self.residues.count_ones() as usize
    }
}

impl FromIterator<Self> for Support {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        parts.into_iter().fold(Self::NONE, Self::union)
    }
}

impl Exprs {
    /// The summary of the bytes that `expr` depends on.
    pub fn support(&self, expr: Expr) -> Support {
        self.node(expr).support
    }

    /// The last `limit` bytes that any of `roots` depends on, from the highest offset down.
    pub fn last_bytes(&self, roots: &[Expr], limit: usize) -> Vec<usize> {
        self.last_bytes_within(roots, limit, usize::MAX)
    }

    /// The same as far as a walk over `max_nodes` nodes finds them.
    pub(crate) fn last_bytes_within(
        &self,
        roots: &[Expr],
        limit: usize,
        max_nodes: usize,
    ) -> Vec<usize> {
        // Of nodes with the same last byte, the oldest is nearest to it.
        let entry = |expr: Expr| (self.support(expr).last, Reverse(expr));
        let mut seen: FxHashSet<Expr> = roots.iter().copied().collect();
        let mut pending: BinaryHeap<_> = seen.iter().map(|&expr| entry(expr)).collect();
        let mut bytes = Vec::new();
        while bytes.len() < limit
            && seen.len() < max_nodes
            && let Some((_, Reverse(expr))) = pending.pop()
        {
            bytes.extend(self.as_input(expr));
            for operand in self.op(expr).operands() {
                if !self.is_constant(operand) && seen.insert(operand) {
                    pending.push(entry(operand));
                }
            }
        }
        bytes
    }

    /// The nodes below `roots` that may depend on `bytes`, operands first.
    /// `None` if there are more than `limit`.
    pub(crate) fn cone(&self, roots: &[Expr], bytes: Support, limit: usize) -> Option<Vec<Expr>> {
        let mut seen = FxHashSet::default();
        let mut pending = roots.to_vec();
        while let Some(expr) = pending.pop() {
            let op = self.op(expr);
            let varies = self.support(expr).meets(bytes) && !matches!(op, Op::Opaque(..));
            if varies && seen.insert(expr) {
                if seen.len() > limit {
                    return None;
                }
                pending.extend(op.operands());
            }
        }
        let mut cone: Vec<Expr> = seen.into_iter().collect();
        cone.sort_unstable();
        Some(cone)
    }
}
