//! Expressions laid out to be evaluated many times.
//!
//! Walking the shared nodes for each value would be slow, so an expression is first copied to a
//! flat list of steps. A [`UnaryFunction`] varies one node, such as one input byte, and a [`Formula`]
//! the whole input.

use rustc_hash::FxHashMap;

use crate::expr::{Expr, Exprs, Support};

/// The largest expression that is evaluated for every value of a byte.
const MAX_FUNCTION_NODES: usize = 512;

/// A few nodes laid out to be evaluated for many values of the first.
pub(crate) struct UnaryFunction<'a> {
    exprs: &'a Exprs,
    /// Each node after the first, with the places of its operands in `values`.
    steps: Vec<(Expr, [usize; 3])>,
    /// The nodes' values, then those of the operands that stay the same.
    values: Vec<u64>,
}

impl<'a> UnaryFunction<'a> {
    /// The last of `nodes` as a function of the first. They are in order, operands first.
    pub fn new(exprs: &'a Exprs, nodes: &[Expr], mut fixed: impl FnMut(Expr) -> u64) -> Self {
        let mut places: FxHashMap<Expr, usize> = nodes.iter().copied().zip(0..).collect();
        let mut values = vec![0; nodes.len()];
        let mut steps = Vec::new();
        for &node in &nodes[1..] {
            let operands = exprs.op(node).map_operands(|operand| {
                *places.entry(operand).or_insert_with(|| {
                    values.push(fixed(operand));
                    values.len() - 1
                })
            });
            steps.push((node, operands));
        }
        Self { exprs, steps, values }
    }

    /// `expr` as a function of the input byte at `offset`, unless that is large or out of reach.
    pub fn of_byte(
        exprs: &'a Exprs,
        expr: Expr,
        offset: usize,
        fixed: impl FnMut(Expr) -> u64,
    ) -> Option<Self> {
        let cone = exprs.cone(&[expr], Support::of_byte(offset), MAX_FUNCTION_NODES)?;
        let first = cone.iter().position(|&node| exprs.as_input(node).is_some())?;
        Some(Self::new(exprs, &cone[first..], fixed))
    }

    pub fn size(&self) -> usize {
        self.steps.len() + 1
    }

    pub fn at(&mut self, argument: u64) -> u64 {
        self.values[0] = argument;
        for (index, &(node, operands)) in self.steps.iter().enumerate() {
            self.values[index + 1] = self.exprs.recompute(node, operands.map(|at| self.values[at]));
        }
        self.values[self.steps.len()]
    }
}

/// An expression as a function of the whole input. Evaluating it takes a few nanoseconds a node.
#[derive(Debug)]
pub struct Formula {
    /// Each node with the indexes of its operands here, operands first.
    steps: Vec<(Expr, [u32; 3])>,
}

impl Formula {
    /// `None` if `expr` has more than `limit` nodes.
    pub fn new(exprs: &Exprs, expr: Expr, limit: usize) -> Option<Self> {
        let varying = exprs.cone(&[expr], exprs.support(expr), limit)?;
        let operands = varying.iter().flat_map(|&node| exprs.op(node).operands());
        let mut nodes: Vec<Expr> = operands.chain([expr]).collect();
        nodes.sort_unstable();
        nodes.dedup();
        let place = |operand| nodes.binary_search(&operand).unwrap_or(0) as u32;
        let step = |&node: &Expr| (node, exprs.op(node).map_operands(place));
        (nodes.len() <= limit).then(|| Self { steps: nodes.iter().map(step).collect() })
    }

    /// Its nodes.
    pub fn size(&self) -> usize {
        self.steps.len()
    }

    /// Its value for `input`, with the `exprs` that it was made from. Missing bytes are zero.
    pub fn value(&self, exprs: &Exprs, input: &[u8]) -> u64 {
        let mut values = vec![0; self.steps.len()];
        for (index, &(node, places)) in self.steps.iter().enumerate() {
            values[index] = match exprs.as_input(node) {
                Some(offset) => input.get(offset).map_or(0, |&byte| byte.into()),
                None => exprs.recompute(node, places.map(|place| values[place as usize])),
            };
        }
        values.last().copied().unwrap_or_default()
    }
}

impl Exprs {
    /// For each value of the input byte at `offset`, whether `expr` keeps its traced value.
    pub fn values_that_keep(&self, expr: Expr, offset: usize) -> Option<[bool; 256]> {
        let mut function = UnaryFunction::of_byte(self, expr, offset, |other| self.value(other))?;
        Some(std::array::from_fn(|byte| function.at(byte as u64) == self.value(expr)))
    }
}
