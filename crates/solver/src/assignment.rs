//! The values of expressions for an input other than the traced one.
//!
//! Every expression knows its traced value and which input bytes it depends on. So only those above
//! a changed byte are computed again. The results are cached, and a further change drops only those
//! that reach as far as the changed byte. The search moves from the input's start to its end, so
//! most of the cache survives each step.

use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use crate::expr::{Expr, Exprs, Op, Support};

/// An input of the traced input's length, under which expressions are evaluated.
///
/// Only what depends on a changed byte is computed again, so the cost follows the change.
pub struct Assignment<'a> {
    exprs: &'a Exprs,
    bytes: Vec<u8>,
    changed: BTreeSet<usize>,
    changed_summary: Support,
    values: FxHashMap<Expr, u64>,
    /// The keys of `values`, by the end of their support.
    by_end: BinaryHeap<(usize, Expr)>,
    computed: usize,
}

impl<'a> Assignment<'a> {
    /// The traced input with as many of its bytes as `input` has replaced.
    pub fn new(exprs: &'a Exprs, input: &[u8]) -> Self {
        let mut assignment = Self {
            exprs,
            bytes: exprs.traced_input().to_vec(),
            changed: BTreeSet::new(),
            changed_summary: Support::NONE,
            values: FxHashMap::default(),
            by_end: BinaryHeap::new(),
            computed: 0,
        };
        for (offset, &byte) in input.iter().enumerate().take(assignment.bytes.len()) {
            assignment.set(offset, byte);
        }
        assignment
    }

    /// The value of `expr` for this input.
    pub fn value(&mut self, expr: Expr) -> u64 {
        // No recursion: a checksum's expression is as deep as the input is long.
        let mut pending = Vec::new();
        let mut current = expr;
        loop {
            match self.known(current).map_or_else(|| self.compute(current), Ok) {
                Ok(value) => match pending.pop() {
                    Some(waiting) => current = waiting,
                    None => return value,
                },
                Err(operand) => pending.push(std::mem::replace(&mut current, operand)),
            }
        }
    }

    /// Computes and caches the value of `expr`, or gives the first operand that is not yet known.
    fn compute(&mut self, expr: Expr) -> Result<u64, Expr> {
        let mut operands = [0; 3];
        for (operand, value) in self.exprs.op(expr).operands().zip(&mut operands) {
            *value = self.known(operand).ok_or(operand)?;
        }
        let value = self.exprs.recompute(expr, operands);
        self.values.insert(expr, value);
        self.by_end.push((self.exprs.support(expr).span().end, expr));
        self.computed += 1;
        Ok(value)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many nodes have been computed since this was last asked.
    pub(crate) fn take_cost(&mut self) -> usize {
        std::mem::take(&mut self.computed)
    }

    pub(crate) fn set(&mut self, offset: usize, byte: u8) {
        if std::mem::replace(&mut self.bytes[offset], byte) == byte {
            return;
        }
        self.changed.insert(offset);
        self.changed_summary = self.changed_summary.union(Support::of_byte(offset));
        while let Some(&(end, expr)) = self.by_end.peek()
            && end > offset
        {
            self.values.remove(&expr);
            self.by_end.pop();
        }
    }

    /// The value of `expr`, if it is cached or no changed byte bears on it.
    fn known(&self, expr: Expr) -> Option<u64> {
        let node = self.exprs.node(expr);
        match node.op {
            Op::Input(offset) => Some(self.bytes[offset as usize].into()),
            Op::Opaque(..) => Some(node.value),
            _ if !node.support.meets(self.changed_summary) => Some(node.value),
            _ => self.values.get(&expr).copied().or_else(|| {
                self.changed.range(node.support.span()).next().is_none().then_some(node.value)
            }),
        }
    }
}
