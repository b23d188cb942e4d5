//! Values under construction, with Rust's operators on them.

use std::ops;

use crate::builder::Builder;
use crate::{Operator, Value, mask};

/// A value of the instruction that is being lifted.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    pub builder: &'a Builder,
    pub value: Value,
    pub bits: u8,
}

/// A right-hand operand: a term, or a number that takes the left one's width.
pub(crate) trait Operand<'a> {
    fn beside(self, left: Term<'a>) -> Term<'a>;
}

impl<'a> Operand<'a> for Term<'a> {
    fn beside(self, left: Term<'a>) -> Term<'a> {
        debug_assert_eq!(self.bits, left.bits, "in {}", self.builder.instruction);
        self
    }
}

impl<'a> Operand<'a> for u64 {
    fn beside(self, left: Term<'a>) -> Term<'a> {
        left.builder.constant(self, left.bits)
    }
}

macro_rules! binary_operators {
    ($($name:ident $method:ident $operator:ident,)*) => {$(
        impl<'a, R: Operand<'a>> ops::$name<R> for Term<'a> {
            type Output = Self;
            fn $method(self, right: R) -> Self {
                self.binary(Operator::$operator, right)
            }
        }
    )*};
}

binary_operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
    Shl shl ShiftLeft,
    Shr shr ShiftRight,
}

impl ops::Not for Term<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Operator::Not)
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.like(0) - self
    }
}

impl<'a> Term<'a> {
    /// A constant of the same width.
    pub fn like(self, value: u64) -> Self {
        value.beside(self)
    }

    pub fn as_constant(self) -> Option<u64> {
        self.builder.as_constant(self.value)
    }

    pub fn unary(self, operator: Operator) -> Self {
        self.builder.compute(operator, self.bits, &[self])
    }

    pub fn binary(self, operator: Operator, right: impl Operand<'a>) -> Self {
        use Operator::*;
        let right = right.beside(self);
        match (operator, right.as_constant()) {
            (Add | Subtract | Or | Xor | ShiftLeft | ShiftRight, Some(0)) => self,
            (Equal | Below | Less, _) => self.builder.compute(operator, 1, &[self, right]),
            _ => self.builder.compute(operator, self.bits, &[self, right]),
        }
    }

    pub fn equals(self, right: impl Operand<'a>) -> Self {
        self.binary(Operator::Equal, right)
    }

    pub fn below(self, right: impl Operand<'a>) -> Self {
        self.binary(Operator::Below, right)
    }

    pub fn less(self, right: impl Operand<'a>) -> Self {
        self.binary(Operator::Less, right)
    }

    pub fn shift_signed(self, count: impl Operand<'a>) -> Self {
        self.binary(Operator::ShiftRightSigned, count)
    }

    pub fn extract(self, lowest: u8, bits: u8) -> Self {
        if bits == self.bits {
            return self;
        }
        self.builder.compute(Operator::Extract(lowest), bits, &[self])
    }

    pub fn bit(self, index: u8) -> Self {
        self.extract(index, 1)
    }

    pub fn sign(self) -> Self {
        self.bit(self.bits - 1)
    }

    /// Cut or extended to `bits`.
    pub fn resize(self, bits: u8, signed: bool) -> Self {
        if bits <= self.bits {
            return self.extract(0, bits);
        }
        let operator = if signed { Operator::SignExtend } else { Operator::ZeroExtend };
        self.builder.compute(operator, bits, &[self])
    }

    pub fn unsigned(self, bits: u8) -> Self {
        self.resize(bits, false)
    }

    pub fn signed(self, bits: u8) -> Self {
        self.resize(bits, true)
    }

    /// This above `low`.
    pub fn concat(self, low: Self) -> Self {
        self.builder.compute(Operator::Concat, self.bits + low.bits, &[self, low])
    }

    /// `then` if this bit is set, else `otherwise`.
    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        let otherwise = otherwise.beside(then);
        match self.as_constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None => self.builder.compute(Operator::Select, then.bits, &[self, then, otherwise]),
        }
    }

    /// This value, as an unknown function of `sources`.
    pub fn depending_on(self, sources: impl IntoIterator<Item = Self>) -> Self {
        sources.into_iter().fold(self, |result, source| {
            self.builder.compute(Operator::Opaque, self.bits, &[result, source])
        })
    }

    /// This signed value, brought into the range of a narrower type.
    pub fn saturate(self, bits: u8, signed: bool) -> Self {
        let (min, max) =
            if signed { (!(mask(bits) >> 1), mask(bits) >> 1) } else { (0, mask(bits)) };
        let narrow = |value| self.builder.constant(value, bits);
        let capped = self.like(max).less(self).select(narrow(max), self.extract(0, bits));
        self.less(min).select(narrow(min), capped)
    }
}
