//! Arithmetic, logic and comparisons, simplified as they are made.
//!
//! The rules undo what compilers and the lifter do to plain source code, so that a test of one byte
//! comes out as a comparison of that byte with a constant. Each looks only a node or two deep,
//! since a path has hundreds of thousands of them.

use super::{Binary, Expr, Exprs, Op, mask};

/// How many operations an equation with a constant is solved through.
const MAX_INVERSIONS: usize = 16;

impl Exprs {
    /// Every bit of `expr` inverted.
    pub fn not(&mut self, expr: Expr) -> Expr {
        match self.op(expr) {
            Op::Not(inner) => inner,
            _ => self.make(Op::Not(expr), self.width(expr)),
        }
    }

    /// `then` if the one bit of `condition` is set, else `otherwise`.
    pub fn select(&mut self, condition: Expr, then: Expr, otherwise: Expr) -> Expr {
        let width = self.width(then);
        match (self.op(condition), self.as_constant(then), self.as_constant(otherwise)) {
            _ if then == otherwise => then,
            (Op::Constant, ..) => [otherwise, then][self.value(condition) as usize],
            (Op::Not(inverse), ..) => self.select(inverse, otherwise, then),
            (_, Some(1), Some(0)) => self.zero_extend(condition, width),
            (_, Some(ones), Some(0)) if ones == mask(width) => self.sign_extend(condition, width),
            _ => self.make(Op::Select(condition, then, otherwise), width),
        }
    }

    /// `binary` of two values of one width.
    pub fn binary(&mut self, binary: Binary, mut a: Expr, mut b: Expr) -> Expr {
        use Binary::{Add, And, Equal, Mul, MulHigh, Or, Xor};
        // One order for each pair, with a constant last.
        if matches!(binary, Add | Mul | MulHigh | And | Or | Xor | Equal)
            && (self.is_constant(a), a) > (self.is_constant(b), b)
        {
            (a, b) = (b, a);
        }
        let simpler = match (self.as_constant(a), self.as_constant(b)) {
            (Some(_), Some(_)) => None,
            (_, Some(constant)) => {
                self.identity(binary, a, b).or_else(|| self.with_constant(binary, a, constant))
            }
            _ => self.identity(binary, a, b).or_else(|| self.with_two(binary, a, b)),
        };
        let width = if binary.compares() { 1 } else { self.width(a) };
        simpler.unwrap_or_else(|| self.make(Op::Binary(binary, a, b), width))
    }

    /// `binary` of `expr` and a constant.
    pub fn binary_with(&mut self, binary: Binary, expr: Expr, constant: u64) -> Expr {
        let constant = self.constant(constant, self.width(expr));
        self.binary(binary, expr, constant)
    }

    /// The result, where it is an operand or a constant.
    pub(super) fn identity(&mut self, binary: Binary, a: Expr, b: Expr) -> Option<Expr> {
        use Binary::*;
        let (width, ones) = (self.width(a), self.node(a).maybe_set);
        match (binary, self.as_constant(a), self.as_constant(b)) {
            (And | Or, ..) if a == b => Some(a),
            (Sub | Xor, ..) if a == b => Some(self.constant(0, width)),
            (Equal | Below | Less, ..) if a == b => {
                Some(self.constant((binary == Equal).into(), 1))
            }
            (Add | Sub | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned, _, Some(0))
            | (Mul | Div, _, Some(1)) => Some(a),
            (Add | Or | Xor, Some(0), _) => Some(b),
            (And, _, Some(kept)) if ones & !kept == 0 => Some(a),
            (Or, _, Some(set)) if ones & !set == 0 => Some(b),
            (Below, _, Some(0)) => Some(self.constant(0, 1)),
            (Below, _, Some(bound)) if ones < bound => Some(self.constant(1, 1)),
            (Below, Some(bound), _) if self.node(b).maybe_set <= bound => Some(self.constant(0, 1)),
            _ => None,
        }
    }

    fn with_constant(&mut self, binary: Binary, a: Expr, constant: u64) -> Option<Expr> {
        use Binary::*;
        let width = self.width(a);
        let power = constant.is_power_of_two().then(|| u64::from(constant.trailing_zeros()));
        match (binary, self.op(a)) {
            (Equal, _) => Some(self.equation(a, constant)),
            (Sub, _) => Some(self.binary_with(Add, a, constant.wrapping_neg())),
            (ShiftLeft | ShiftRight | ShiftRightSigned, _) => Some(self.shift(binary, a, constant)),
            (Mul, _) if power.is_some() => Some(self.shift(ShiftLeft, a, power?)),
            (Div, _) if power.is_some() => Some(self.shift(ShiftRight, a, power?)),
            (Rem, _) if power.is_some() => Some(self.binary_with(And, a, constant - 1)),
            (Xor, _) if constant == mask(width) => Some(self.not(a)),
            (Add | Mul | Xor, Op::Binary(inner, x, first))
                if inner == binary && self.is_constant(first) && !self.repeats(binary, x) =>
            {
                Some(self.binary_with(binary, x, binary.apply(self.value(first), constant, width)))
            }
            (And, _) => {
                let zeros = self.constant(0, width);
                self.interleave(a, zeros, constant)
            }
            _ => None,
        }
    }

    /// Whether `expr` is one more `binary` with a constant, so that folding could go on for long.
    fn repeats(&self, binary: Binary, expr: Expr) -> bool {
        matches!(self.op(expr), Op::Binary(inner, _, b) if inner == binary && self.is_constant(b))
    }

    fn with_two(&mut self, binary: Binary, a: Expr, b: Expr) -> Option<Expr> {
        use Binary::*;
        let (ones_a, ones_b) = (self.node(a).maybe_set, self.node(b).maybe_set);
        match (binary, self.op(a), self.op(b)) {
            (Add | Or | Xor, ..) if ones_a & ones_b == 0 => self.interleave(a, b, ones_a),
            (Sub, Op::Binary(Add, x, y), _) if x == b || y == b => Some(if x == b { y } else { x }),
            (Xor, _, Op::Binary(Xor, x, y)) if x == a || y == a => Some(if x == a { y } else { x }),
            (Xor, Op::Binary(Xor, x, y), _) if x == b || y == b => Some(if x == b { y } else { x }),
            (Equal | Below, Op::Concat(upper, x), Op::Concat(same, y)) if upper == same => {
                Some(self.binary(binary, x, y))
            }
            (Equal, Op::SignExtend(x), Op::SignExtend(y)) if self.width(x) == self.width(y) => {
                Some(self.binary(Equal, x, y))
            }
            _ => None,
        }
    }

    /// `expr == value`, with the invertible operations around `expr` moved to the other side.
    fn equation(&mut self, mut expr: Expr, mut value: u64) -> Expr {
        for _ in 0..MAX_INVERSIONS {
            let node = *self.node(expr);
            value &= mask(node.width);
            if value & !node.maybe_set != 0 {
                return self.constant(0, 1);
            }
            if node.width == 1 {
                return if value == 1 { expr } else { self.not(expr) };
            }
            let (inner, wanted) = match node.op {
                Op::Not(x) => (x, !value),
                Op::Binary(binary, x, y) => match (binary, self.as_constant(y)) {
                    (Binary::Add, Some(c)) => (x, value.wrapping_sub(c)),
                    (Binary::Xor, Some(c)) => (x, value ^ c),
                    (Binary::Mul, Some(c)) if c & 1 == 1 => (x, value.wrapping_mul(inverse(c))),
                    (Binary::Sub | Binary::Xor, None) if value == 0 && !self.is_constant(x) => {
                        return self.binary(Binary::Equal, x, y);
                    }
                    _ => break,
                },
                Op::Concat(upper, lower) if self.is_constant(upper) => (lower, value),
                Op::Concat(upper, lower) if self.is_constant(lower) => {
                    (upper, value >> self.width(lower))
                }
                Op::SignExtend(x) => (x, value),
                _ => break,
            };
            // Some values are out of an extension's reach.
            let wanted = wanted & mask(self.width(inner));
            let value_of = |operand| if operand == inner { wanted } else { self.value(operand) };
            if self.recompute(expr, node.op.map_operands(value_of)) != value {
                return self.constant(0, 1);
            }
            (expr, value) = (inner, wanted);
        }
        let value = self.constant(value, self.width(expr));
        self.make(Op::Binary(Binary::Equal, expr, value), 1)
    }
}

/// The inverse of an odd number modulo 2^64. Each round doubles the bits that are right.
fn inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |x, _| x.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(x))))
}
