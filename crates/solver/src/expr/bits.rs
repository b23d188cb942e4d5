//! Taking values apart and putting them together.
//!
//! Shifts by a constant, masks and unions of separate bits all become extracts and concatenations.
//! A byte that the program has only moved around then comes out as that input byte again.

use super::{Binary, Expr, Exprs, Op, mask};

/// How far an extract is moved into the arithmetic that it is taken from.
const PUSH_DEPTH: u8 = 3;
/// A mask of more runs than this stays a mask.
const MAX_MASK_RUNS: u32 = 8;

impl Exprs {
    /// `width` bits of `expr`, from bit `low` on.
    pub fn extract(&mut self, expr: Expr, low: u8, width: u8) -> Expr {
        self.extract_within(expr, low, width, PUSH_DEPTH)
    }

    fn extract_within(&mut self, expr: Expr, low: u8, width: u8, depth: u8) -> Expr {
        if width == self.width(expr) {
            return expr;
        }
        match self.op(expr) {
            Op::Extract(inner, start) => self.extract_within(inner, start + low, width, depth),
            Op::Concat(upper, lower) => {
                let split = self.width(lower);
                if low >= split {
                    self.extract_within(upper, low - split, width, depth)
                } else if low + width <= split {
                    self.extract_within(lower, low, width, depth)
                } else {
                    let upper = self.extract_within(upper, 0, low + width - split, depth);
                    let lower = self.extract_within(lower, low, split - low, depth);
                    self.concat(upper, lower)
                }
            }
            Op::SignExtend(inner) => {
                let start = low.min(self.width(inner) - 1);
                let part = width.min(self.width(inner) - start);
                let part = self.extract_within(inner, start, part, depth);
                self.sign_extend(part, width)
            }
            Op::Binary(binary, a, b) if depth > 0 && self.splits(expr, low, depth) => {
                let a = self.extract_within(a, low, width, depth - 1);
                let b = self.extract_within(b, low, width, depth - 1);
                if depth == PUSH_DEPTH && self.is_constant(b) && binary != Binary::And {
                    return self.binary(binary, a, b);
                }
                // The full rules take extracts of their own, with no end to the recursion.
                self.identity(binary, a, b)
                    .unwrap_or_else(|| self.make(Op::Binary(binary, a, b), width))
            }
            _ => self.make(Op::Extract(expr, low), width),
        }
    }

    /// Whether the bits of `expr` from `low` on come from its operands' bits from there on,
    /// and these are themselves made of parts, so that some may fall away.
    fn splits(&self, expr: Expr, low: u8, depth: u8) -> bool {
        let is_concat = |expr| matches!(self.op(expr), Op::Concat(..));
        let both = |a, b| depth > 0 && [a, b].iter().all(|&e| self.splits(e, low, depth - 1));
        match self.op(expr) {
            Op::Constant | Op::Concat(..) | Op::SignExtend(_) => true,
            // Digits are gathered by shifting the earlier ones up, and the lowest bits need none
            // of those.
            Op::Binary(Binary::Or, a, b) if is_concat(a) || is_concat(b) => true,
            Op::Binary(Binary::And | Binary::Or | Binary::Xor, a, b) => both(a, b),
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul, a, b) => low == 0 && both(a, b),
            _ => false,
        }
    }

    /// `upper` above `lower`.
    pub fn concat(&mut self, upper: Expr, lower: Expr) -> Expr {
        let width = self.width(upper) + self.width(lower);
        // Always nested to the right, so that neighbouring parts meet here.
        if let Op::Concat(first, second) = self.op(upper) {
            let rest = self.concat(second, lower);
            return self.concat(first, rest);
        }
        let joined = match self.op(lower) {
            Op::Concat(next, rest) => self.join(upper, next).map(|top| self.concat(top, rest)),
            _ => self.join(upper, lower),
        };
        joined.unwrap_or_else(|| self.make(Op::Concat(upper, lower), width))
    }

    /// The two as one part, if they are constants or neighbouring bits of one value.
    fn join(&mut self, upper: Expr, lower: Expr) -> Option<Expr> {
        let width = self.width(upper) + self.width(lower);
        match (self.op(upper), self.op(lower)) {
            (Op::Constant, Op::Constant) => Some(self.make(Op::Concat(upper, lower), width)),
            (Op::Extract(a, high), Op::Extract(b, low))
                if a == b && high == low + self.width(lower) =>
            {
                Some(self.extract_within(a, low, width, 0))
            }
            _ => None,
        }
    }

    /// `expr` in `width` bits, with zeros above.
    pub fn zero_extend(&mut self, expr: Expr, width: u8) -> Expr {
        if width == self.width(expr) {
            return expr;
        }
        let zeros = self.constant(0, width - self.width(expr));
        self.concat(zeros, expr)
    }

    /// `expr` in `width` bits, with copies of its sign above.
    pub fn sign_extend(&mut self, expr: Expr, width: u8) -> Expr {
        let node = *self.node(expr);
        match node.op {
            _ if width == node.width || node.maybe_set >> (node.width - 1) == 0 => {
                self.zero_extend(expr, width)
            }
            Op::SignExtend(inner) => self.make(Op::SignExtend(inner), width),
            _ => self.make(Op::SignExtend(expr), width),
        }
    }

    /// A shift of `expr` by a `count` above zero.
    pub(super) fn shift(&mut self, direction: Binary, expr: Expr, count: u64) -> Expr {
        let width = self.width(expr);
        if direction != Binary::ShiftRightSigned && count >= width.into() {
            return self.constant(0, width);
        }
        let count = count.min(u64::from(width) - 1) as u8;
        let low = if direction == Binary::ShiftLeft { 0 } else { count };
        let kept = self.extract(expr, low, width - count);
        match direction {
            Binary::ShiftLeft => {
                let zeros = self.constant(0, count);
                self.concat(kept, zeros)
            }
            Binary::ShiftRight => self.zero_extend(kept, width),
            _ => self.sign_extend(kept, width),
        }
    }

    /// The bits of `a` where `from_a` is set and those of `b` elsewhere, if that takes few parts.
    pub(super) fn interleave(&mut self, a: Expr, b: Expr, from_a: u64) -> Option<Expr> {
        let width = self.width(a);
        let run_ends = (from_a ^ (from_a >> 1)) & mask(width - 1);
        if run_ends.count_ones() >= MAX_MASK_RUNS {
            return None;
        }
        let (mut low, mut whole) = (0, None);
        while low < width {
            let rest = from_a >> low;
            let (source, run) =
                if rest & 1 == 1 { (a, rest.trailing_ones()) } else { (b, rest.trailing_zeros()) };
            let run = (run as u8).min(width - low);
            let part = self.extract(source, low, run);
            whole = Some(whole.map_or(part, |lower| self.concat(part, lower)));
            low += run;
        }
        whole
    }
}
