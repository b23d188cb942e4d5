//! Inputs that keep to the traced path, and take an address or a length as far as that allows.
//!
//! If the program's tests leave an index unbounded, such an input crashes. If a bound is off by one, it
//! reaches the one bad element, which a detector may then see.

use inscio_address::Address;

use crate::expr::{Binary, Expr, mask};
use crate::{Assignment, Budget, ConstraintKind, Goal, Path, solve};

/// So many bytes from where it was, an access is outside all but the largest objects.
const FAR: u64 = 1 << 28;

/// An address or a length that depends on the input.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    /// The instruction that uses it, and the call that has led to its function.
    pub place: (Address, Address),
    pub(crate) expr: Expr,
    /// How many constraints had been made by then.
    pub(crate) since: usize,
}

impl Path {
    /// The inputs that give `index` its greatest value and its least, as far as those differ from the traced one.
    #[doc(hidden)]
    pub fn extremes(
        &mut self,
        Index { expr, since, .. }: Index,
        budget: &mut Budget,
    ) -> Vec<Vec<u8>> {
        // A pin is our own assumption, and the index itself has one.
        let goals = self.goals_by_kind(&[expr], since, |kind| {
            (kind != ConstraintKind::Pin).then_some(Goal::HARD)
        });
        self.exprs.scratch(|exprs| {
            let width = exprs.width(expr);
            let traced = exprs.constant(exprs.value(expr), width);
            let mut furthest = |(from, to)| {
                let moved = exprs.binary(Binary::Sub, to, from);
                let (mut reached, mut too_far, mut best) = (0, FAR.min(mask(width) >> 1) + 1, None);
                let mut wanted = 1;
                while wanted < too_far {
                    let is_short = exprs.binary_with(Binary::Less, moved, wanted);
                    match solve(
                        exprs,
                        &[],
                        &[&goals[..], &[Goal::hard(is_short, 0)]].concat(),
                        budget,
                    ) {
                        Ok(found) => {
                            reached = Assignment::new(exprs, &found.input).value(moved);
                            best = Some(found.input);
                        }
                        Err(_) => too_far = wanted,
                    }
                    // Most bounds are small, so the search first finds how many digits one has.
                    let mean = reached.saturating_mul(too_far).isqrt();
                    wanted = mean.max(reached + 1);
                }
                best
            };
            [(traced, expr), (expr, traced)].into_iter().filter_map(&mut furthest).collect()
        })
    }
}
