//! Proofs that no input on the traced path gives certain values.
//!
//! This is what lets a crash that was found in memory be called refuted. The query holds the path's
//! branches and the wanted bytes, and the proof is that it has no solution. Pins need care: they
//! are our own assumptions and not the program's, so an input that breaks one escapes the proof.

use crate::expr::{Binary, Expr, Exprs};
use crate::{Budget, Constraint, ConstraintKind, Failure, Goal, Path, SymbolicByte, solve};

/// How much of a path a proof looks at. Leaving out the rest only makes it harder to find.
const MAX_CONSTRAINTS: usize = 20_000;

/// An expression with the value that it must have, and how many constraints were made before it.
struct Requirement {
    time: usize,
    is_pin: bool,
    expr: Expr,
    value: u64,
}

impl Path {
    /// Whether no input that takes the traced branches gives each byte its wanted value.
    ///
    /// Nothing is assumed of a pinned value: once one differs, the expressions made after it may be
    /// wrong, so such an input counts as a way out. Running out of budget gives false.
    pub fn rules_out(&mut self, wanted: &[(SymbolicByte, u8)], budget: &mut Budget) -> bool {
        if self.is_doubtful {
            return false;
        }
        let count = self.constraints.len().min(MAX_CONSTRAINTS);
        // A byte is fixed when it is written, so it comes before the constraints made after that.
        let mut steps = Vec::new();
        for &(SymbolicByte { expr, since: time, .. }, value) in wanted {
            if time <= count {
                steps.push(Requirement { time, is_pin: false, expr, value: value.into() });
            }
        }
        for (time, &Constraint { expr, kind, .. }) in self.constraints[..count].iter().enumerate() {
            let is_pin = kind == ConstraintKind::Pin;
            if is_pin || self.is_narrow(time) {
                steps.push(Requirement { time, is_pin, expr, value: self.exprs.value(expr) });
            }
        }
        steps.sort_by_key(|step| step.time);
        let (certain, later) = steps.split_at(steps.iter().take_while(|step| !step.is_pin).count());
        self.exprs.scratch(|exprs: &mut Exprs| {
            // From the end backwards: each step holds and so do the rest, or a pin differs.
            let mut rest = exprs.constant(1, 1);
            for step in later.iter().rev() {
                let holds = exprs.binary_with(Binary::Equal, step.expr, step.value);
                rest = if step.is_pin {
                    let differs = exprs.not(holds);
                    exprs.binary(Binary::Or, differs, rest)
                } else {
                    exprs.binary(Binary::And, holds, rest)
                };
            }
            let mut goals = Vec::from_iter(certain.iter().map(|it| Goal::hard(it.expr, it.value)));
            goals.push(Goal::hard(rest, 1));
            solve(exprs, &[], &goals, budget) == Err(Failure::Impossible)
        })
    }
}
