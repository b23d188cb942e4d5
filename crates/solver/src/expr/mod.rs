//! Bit-vector expressions over input bytes, each made once and shared.
//!
//! [`Exprs`] is an arena of nodes, hash-consed so that equal expressions have equal indexes. Each
//! node carries its traced value, the bits that can ever be set in it, and the input bytes that it
//! depends on. The constructors in `rules` and `bits` use those to simplify as they build. That
//! matters more than the SAT solver's speed: most values that a program moves about turn out to be
//! input bytes or constants again.

mod bits;
mod rules;
mod support;

use std::sync::Arc;

use inscio_semantics::sign_extend;
use rustc_hash::FxHashMap;

pub use support::Support;

/// A value of 1 to 64 bits, as an index into its [`Exprs`]. Its operands have lower indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Expr(u32);

impl Expr {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// An operation on two values of one width, with SMT-LIB's meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// The upper half of the unsigned product.
    MulHigh,
    /// Unsigned; all ones for a divisor of zero.
    Div,
    /// Unsigned; the dividend for a divisor of zero.
    Rem,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// One bit wide, like the two that follow.
    Equal,
    Below,
    Less,
}

/// An index into [`Exprs::tables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TableId(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    /// Its value is the node's.
    Constant,
    Input(u32),
    /// Depends on its operands in a way that we cannot express, and stands for its traced value.
    Opaque(Expr, Expr),
    Not(Expr),
    Binary(Binary, Expr, Expr),
    Select(Expr, Expr, Expr),
    /// The operand's bits from this one on.
    Extract(Expr, u8),
    /// The upper part, then the lower.
    Concat(Expr, Expr),
    SignExtend(Expr),
    Lookup(TableId, Expr),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Node {
    pub op: Op,
    pub width: u8,
    /// Its value for the traced input.
    pub value: u64,
    /// The bits that some input may set. All others are always zero.
    pub maybe_set: u64,
    pub support: Support,
    /// Whether nothing opaque went into it.
    pub is_exact: bool,
}

/// The expressions of one traced input.
#[derive(Debug, Default)]
pub struct Exprs {
    input: Vec<u8>,
    nodes: Vec<Node>,
    known: FxHashMap<(Op, u8, u64), Expr>,
    /// Each table's entries, and all the bits set in them.
    tables: Vec<(Arc<[u64]>, u64)>,
    known_tables: FxHashMap<Arc<[u64]>, TableId>,
}

/// The lowest `width` bits, which may be none.
pub(crate) fn mask(width: u8) -> u64 {
    u64::MAX.checked_shr(64 - u32::from(width)).unwrap_or(0)
}

impl Binary {
    /// The result for operands of `width` bits, with any bits above left for the caller to clear.
    fn apply(self, a: u64, b: u64, width: u8) -> u64 {
        let count = b.min(64) as u32;
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Sub => a.wrapping_sub(b),
            Self::Mul => a.wrapping_mul(b),
            Self::MulHigh => ((u128::from(a) * u128::from(b)) >> width) as u64,
            Self::Div => a.checked_div(b).unwrap_or(u64::MAX),
            Self::Rem => a.checked_rem(b).unwrap_or(a),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => a.unbounded_shl(count),
            Self::ShiftRight => a.unbounded_shr(count),
            Self::ShiftRightSigned => sign_extend(a, width).unbounded_shr(count) as u64,
            Self::Equal => (a == b).into(),
            Self::Below => (a < b).into(),
            Self::Less => (sign_extend(a, width) < sign_extend(b, width)).into(),
        }
    }

    pub(crate) fn compares(self) -> bool {
        matches!(self, Self::Equal | Self::Below | Self::Less)
    }
}

impl Op {
    pub(crate) fn operands(self) -> impl Iterator<Item = Expr> {
        let (operands, count) = match self {
            Self::Constant | Self::Input(_) => ([Expr(0); 3], 0),
            Self::Not(a) | Self::Extract(a, _) | Self::SignExtend(a) | Self::Lookup(_, a) => {
                ([a; 3], 1)
            }
            Self::Opaque(a, b) | Self::Binary(_, a, b) | Self::Concat(a, b) => ([a, b, b], 2),
            Self::Select(condition, a, b) => ([condition, a, b], 3),
        };
        operands.into_iter().take(count)
    }

    /// What `map` gives for each operand, in order, filled up with zeros.
    pub(crate) fn map_operands<T: Copy + Default>(self, mut map: impl FnMut(Expr) -> T) -> [T; 3] {
        let mut results = [T::default(); 3];
        self.operands().zip(&mut results).for_each(|(operand, result)| *result = map(operand));
        results
    }
}

impl Exprs {
    /// No expressions yet, for a trace of `input`.
    pub fn new(input: &[u8]) -> Self {
        Self { input: input.to_vec(), ..Self::default() }
    }

    /// The traced input.
    pub fn traced_input(&self) -> &[u8] {
        &self.input
    }

    /// The bits of `expr`.
    pub fn width(&self, expr: Expr) -> u8 {
        self.node(expr).width
    }

    /// The value of `expr` for the traced input.
    pub fn value(&self, expr: Expr) -> u64 {
        self.node(expr).value
    }

    /// The offset of the input byte that `expr` is, if it is one.
    pub fn as_input(&self, expr: Expr) -> Option<usize> {
        match self.op(expr) {
            Op::Input(offset) => Some(offset as usize),
            _ => None,
        }
    }

    /// Whether `expr` is the same for every input.
    pub fn is_constant(&self, expr: Expr) -> bool {
        self.op(expr) == Op::Constant
    }

    /// Whether every instruction that went into `expr` has a model, so that it can be evaluated.
    pub fn is_exact(&self, expr: Expr) -> bool {
        self.node(expr).is_exact
    }

    /// The lowest `width` bits of `value`.
    pub fn constant(&mut self, value: u64, width: u8) -> Expr {
        self.intern(Op::Constant, width, value & mask(width))
    }

    /// The input byte at `offset`; zero past the input's end.
    pub fn input(&mut self, offset: usize) -> Expr {
        match (u32::try_from(offset), self.input.get(offset)) {
            (Ok(offset), Some(&byte)) => self.intern(Op::Input(offset), 8, byte.into()),
            _ => self.constant(0, 8),
        }
    }

    /// The entry of `table` at `index`. The table has an entry for every value of the index.
    pub fn lookup(&mut self, table: &[u64], index: Expr, width: u8) -> Expr {
        let table = self.table(table);
        self.lookup_in(table, index, width)
    }

    pub(crate) fn table(&mut self, entries: &[u64]) -> TableId {
        if let Some(&id) = self.known_tables.get(entries) {
            return id;
        }
        let id = TableId(self.tables.len() as u32);
        let entries: Arc<[u64]> = entries.into();
        self.tables.push((entries.clone(), entries.iter().fold(0, |ones, entry| ones | entry)));
        self.known_tables.insert(entries, id);
        id
    }

    pub(crate) fn entries(&self, table: TableId) -> &[u64] {
        &self.tables[table.0 as usize].0
    }

    pub(crate) fn lookup_in(&mut self, table: TableId, index: Expr, width: u8) -> Expr {
        self.make(Op::Lookup(table, index), width)
    }

    /// A value that depends on `a` and `b` in an unknown way.
    pub(crate) fn opaque(&mut self, a: Expr, b: Expr, value: u64, width: u8) -> Expr {
        self.intern(Op::Opaque(a, b), width, value & mask(width))
    }

    /// Runs `work`, then forgets the expressions that it made, so that many queries take no room.
    pub(crate) fn scratch<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let kept = self.nodes.len();
        let result = work(self);
        for node in self.nodes.drain(kept..) {
            self.known.remove(&(node.op, node.width, node.value));
        }
        result
    }

    /// A measure of the memory in use, in nodes.
    pub fn size(&self) -> usize {
        const NODES_PER_TABLE: usize = 64;
        self.nodes.len() + NODES_PER_TABLE * self.tables.len()
    }

    pub(crate) fn node(&self, expr: Expr) -> &Node {
        &self.nodes[expr.index()]
    }

    pub(crate) fn op(&self, expr: Expr) -> Op {
        self.node(expr).op
    }

    pub(crate) fn as_constant(&self, expr: Expr) -> Option<u64> {
        self.is_constant(expr).then(|| self.value(expr))
    }

    /// The value of `expr` when its operands have the values `operands`. Not for an input byte.
    pub(crate) fn recompute(&self, expr: Expr, operands: [u64; 3]) -> u64 {
        let node = self.node(expr);
        self.compute(node.op, node.width, operands).unwrap_or(node.value)
    }

    fn compute(&self, op: Op, width: u8, [a, b, c]: [u64; 3]) -> Option<u64> {
        let value = match op {
            Op::Constant | Op::Input(_) | Op::Opaque(..) => return None,
            Op::Not(_) => !a,
            Op::Binary(binary, first, _) => binary.apply(a, b, self.width(first)),
            Op::Select(..) => [c, b][a as usize],
            Op::Extract(_, low) => a >> low,
            Op::Concat(_, lower) => a << self.width(lower) | b,
            Op::SignExtend(inner) => sign_extend(a, self.width(inner)) as u64,
            Op::Lookup(table, _) => self.entries(table).get(a as usize).copied().unwrap_or(0),
        };
        Some(value & mask(width))
    }

    /// The node for `op` as it stands, or a constant if that is all it can be.
    fn make(&mut self, op: Op, width: u8) -> Expr {
        let operands = op.map_operands(|operand| self.value(operand));
        let value = self.compute(op, width, operands).unwrap_or(0);
        if op.operands().all(|operand| self.is_constant(operand)) || self.maybe_set(op, width) == 0
        {
            return self.constant(value, width);
        }
        self.intern(op, width, value)
    }

    fn intern(&mut self, op: Op, width: u8, value: u64) -> Expr {
        let next = Expr(self.nodes.len() as u32);
        let expr = *self.known.entry((op, width, value)).or_insert(next);
        if expr == next {
            let maybe_set = if op == Op::Constant { value } else { self.maybe_set(op, width) };
            let support = match op {
                Op::Input(offset) => Support::of_byte(offset as usize),
                _ => op.operands().map(|operand| self.support(operand)).collect(),
            };
            let is_exact = !matches!(op, Op::Opaque(..)) && op.operands().all(|a| self.is_exact(a));
            self.nodes.push(Node { op, width, value, maybe_set, support, is_exact });
        }
        expr
    }

    /// The bits that some input may set in the result of `op`. It errs on the side of too many.
    fn maybe_set(&self, op: Op, width: u8) -> u64 {
        let ones = |expr| self.node(expr).maybe_set;
        let up_to = |largest: u64| mask(64 - largest.leading_zeros() as u8);
        let bits = match op {
            Op::Binary(Binary::And, a, b) => ones(a) & ones(b),
            Op::Binary(Binary::Or | Binary::Xor, a, b) | Op::Select(_, a, b) => ones(a) | ones(b),
            Op::Binary(Binary::Add, a, b) => {
                let zeros = (ones(a) | ones(b)).trailing_zeros();
                up_to(ones(a).saturating_add(ones(b))).unbounded_shr(zeros).unbounded_shl(zeros)
            }
            Op::Binary(Binary::Mul, a, b) => {
                let zeros = ones(a).trailing_zeros() + ones(b).trailing_zeros();
                up_to(ones(a).saturating_mul(ones(b))).unbounded_shr(zeros).unbounded_shl(zeros)
            }
            Op::Binary(Binary::Rem, a, b) => {
                let largest = self.as_constant(b).map_or(u64::MAX, |b| b.wrapping_sub(1));
                up_to(ones(a).min(largest))
            }
            Op::Binary(Binary::ShiftRight, a, _) => up_to(ones(a)),
            Op::Extract(a, low) => ones(a) >> low,
            Op::Concat(upper, lower) => ones(upper) << self.width(lower) | ones(lower),
            Op::SignExtend(a) => sign_extend(ones(a), self.width(a)) as u64,
            Op::Lookup(table, _) => self.tables[table.0 as usize].1,
            _ => u64::MAX,
        };
        bits & mask(width)
    }
}
