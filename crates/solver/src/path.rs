//! What a traced run asked of its input: the path constraint.
//!
//! A [`Path`] holds the constraints in the order in which the run met them, and the expressions of
//! the registers and memory where it ends. `follow` builds one from a trace; `flip` and `proof` ask
//! questions of it.

use inscio_address::Address;
use inscio_semantics::Cell;

use crate::expr::{Expr, Exprs};
use crate::{Check, Index, Varying};

/// A constraint on more bytes than this is taken to be part of a hash, and left out of queries.
const MAX_NARROW_BYTES: usize = 32;

/// The constraints of one run up to some moment, and the expressions of what it then had.
#[derive(Debug, Default)]
pub struct Path {
    /// The expressions of everything here.
    pub exprs: Exprs,
    /// In order, each once.
    pub constraints: Vec<Constraint>,
    /// The constraints that have the shape of a checksum test, in order.
    pub tests: Vec<ChecksumTest>,
    /// For each instruction outside the C library, the first address or length of its that depends on the input.
    #[doc(hidden)]
    pub indexes: Vec<Index>,
    /// Whether it ends at the moment asked for. It does not if the run ended before, or had more
    /// constraints than there is room for.
    pub has_arrived: bool,
    /// Whether it was cut because its caller's time was up.
    #[doc(hidden)]
    pub is_late: bool,
    /// The first thing that the run asked for which another real run would not get the same.
    #[doc(hidden)]
    pub varying: Option<Varying>,
    /// Whether the replay disagreed with the trace somewhere, so that nothing can be proved.
    pub(crate) is_doubtful: bool,
    /// Each register cell's value and bytes.
    pub(crate) cells: Vec<(u64, [Option<SymbolicByte>; 8])>,
    /// The marked bytes of memory, ascending.
    pub(crate) memory: Vec<(Address, SymbolicByte)>,
    pub(crate) decoded: Vec<Vec<(Address, Expr)>>,
}

/// Where a [`Path`] ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until<'a> {
    /// With the trace.
    End,
    /// Just before one execution of an instruction.
    #[allow(missing_docs)]
    Site { address: Address, occurrence: u64 },
    /// After the first checksum test that fails at one of these branches or below one of these calls.
    FailedTest(&'a [Address]),
    /// After a byte that was computed from the input is first stored at this address.
    Decoded(Address),
}

/// An expression that must keep its traced value for a run to stay on the path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Constraint {
    /// The instruction that made it.
    pub address: Address,
    /// The call that led to that instruction's function. Calls within the C library do not count.
    pub caller: Address,
    /// The expression.
    pub expr: Expr,
    /// Why.
    pub kind: ConstraintKind,
}

/// Why a [`Constraint`] was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConstraintKind {
    /// It is a branch's condition.
    Branch,
    /// It is the target of an indirect jump or call.
    Jump,
    /// It is an address, a length or an operand of an instruction that has no model, and later
    /// expressions take its traced value as given.
    Pin,
}

/// A branch on a checksum.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChecksumTest {
    /// Its index in [`Path::constraints`].
    pub constraint: usize,
    /// What it compares.
    pub checks: Vec<Check>,
}

impl ChecksumTest {
    /// Whether the checksum was right.
    pub fn passed(&self, exprs: &Exprs) -> bool {
        self.checks.iter().all(|check| check.passed(exprs))
    }
}

/// A byte that depends on the input, in a register or in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SymbolicByte {
    /// Its value.
    pub expr: Expr,
    /// The instruction that put it there.
    pub writer: Address,
    /// How many constraints had been made by then.
    pub(crate) since: usize,
}

impl Path {
    /// The byte at `address` where the path ends, if it depends on the input.
    pub fn memory_byte(&self, address: Address) -> Option<SymbolicByte> {
        let index = self.memory.binary_search_by_key(&address, |&(at, _)| at).ok()?;
        Some(self.memory[index].1)
    }

    /// The same for the byte `offset` of the general register `index`.
    pub fn general_byte(&self, index: u8, offset: usize) -> Option<SymbolicByte> {
        *self.cells.get(Cell::general(index).index())?.1.get(offset)?
    }

    /// The same for a ymm register.
    pub fn vector_byte(&self, index: u8, offset: usize) -> Option<SymbolicByte> {
        self.cells.get(Cell::vector(index, (offset / 8) as u8).index())?.1[offset % 8]
    }

    /// The traced value of a general register where the path ends.
    pub fn general_value(&self, index: u8) -> u64 {
        self.cells.get(Cell::general(index).index()).map_or(0, |&(value, _)| value)
    }

    /// The whole of a general register, if it depends on the input.
    pub fn general(&mut self, index: u8) -> Option<Expr> {
        let &(value, bytes) = self.cells.get(Cell::general(index).index())?;
        let mut whole = None;
        for (symbolic, byte) in bytes.into_iter().zip(value.to_le_bytes()) {
            let part = symbolic
                .map_or_else(|| self.exprs.constant(byte.into(), 8), |symbolic| symbolic.expr);
            whole = Some(whole.map_or(part, |lower| self.exprs.concat(part, lower)));
        }
        whole.filter(|&whole| !self.exprs.is_constant(whole))
    }

    /// The buffers that a decoder has filled: bytes in a row, each computed from later input.
    pub fn decoded(&self) -> &[Vec<(Address, Expr)>] {
        &self.decoded
    }

    /// The test that the constraint at `index` is, if it is one.
    pub fn test_at(&self, index: usize) -> Option<&ChecksumTest> {
        let at = self.tests.binary_search_by_key(&index, |test| test.constraint).ok()?;
        Some(&self.tests[at])
    }

    /// Whether the constraint at `index` is on few enough bytes to solve for, and no checksum test.
    pub fn is_narrow(&self, index: usize) -> bool {
        self.exprs.support(self.constraints[index].expr).count() <= MAX_NARROW_BYTES
            && self.test_at(index).is_none()
    }

    pub(crate) fn find_decoded(&mut self) {
        /// A few decoded bytes in a row may be constants, such as those of `+` in base64.
        const MAX_DECODED_GAP: u64 = 4;
        /// How far a decoder may step back in the input from one byte to the next.
        const MAX_STEP_BACK: usize = 8;
        /// The most decoded bytes for each input byte.
        const MAX_EXPANSION: usize = 4;
        let end = |expr| self.exprs.support(expr).span().end;
        let mut computed: Vec<_> =
            self.memory.iter().map(|&(at, symbolic)| (at, symbolic.expr)).collect();
        computed.retain(|&(_, expr)| self.exprs.as_input(expr).is_none());
        let runs = computed.chunk_by(|&(at, expr), &(next_at, next)| {
            next_at - at <= MAX_DECODED_GAP && end(expr) <= end(next) + MAX_STEP_BACK
        });
        // The bytes of a sum or a digest all depend on the same input.
        let advances = |run: &&[(Address, Expr)]| {
            let [(_, first), .., (_, last)] = **run else { return false };
            end(last) >= end(first) + run.len().div_ceil(MAX_EXPANSION)
        };
        self.decoded = runs.filter(advances).map(<[_]>::to_vec).collect();
    }
}
