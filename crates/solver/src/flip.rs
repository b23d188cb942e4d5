//! Inputs that leave the traced path at a chosen branch.
//!
//! A query holds the negated branch as a hard goal, and as soft ones the earlier constraints that
//! share input bytes with it, directly or through one other. Soft, because a path is full of
//! conditions that do not matter for reaching the branch: this is QSYM's optimistic solving.

use crate::expr::{Binary, Expr, Exprs, Op};
use crate::{Assignment, Budget, Constraint, ConstraintKind, Goal, Path, Support, solve};

/// How many earlier constraints a query keeps, from the branch backwards.
const MAX_KEPT: usize = 2000;
/// A query about many expressions keeps this many for each, if that is more.
const KEPT_PER_ROOT: usize = 8;
/// How many other targets of a jump table are looked for.
const MAX_JUMP_TARGETS: usize = 64;

impl Path {
    /// Inputs that follow the path up to constraint `index`, as far as they can, and go elsewhere
    /// there: one for a branch, one for each other target of a jump. Each comes with the value that
    /// it gives the constraint's expression. Checksums are left for the caller to repair.
    pub fn flip(&mut self, index: usize, budget: &mut Budget) -> Vec<(Vec<u8>, u64)> {
        let Constraint { expr, kind, .. } = self.constraints[index];
        // A branch is worth trying even against the path; a jump out of its table's bounds is not.
        let (weight, queries) =
            if kind == ConstraintKind::Jump { (Goal::HARD, MAX_JUMP_TARGETS) } else { (1, 1) };
        let mut goals = self.goals_near(&[expr], index, weight);
        self.exprs.scratch(|exprs| {
            let mut found = Vec::new();
            let mut last = exprs.value(expr);
            for _ in 0..queries {
                let same = exprs.binary_with(Binary::Equal, expr, last);
                goals.push(Goal::hard(same, 0));
                let Ok(solution) = solve(exprs, &[], &goals, budget) else { break };
                last = Assignment::new(exprs, &solution.input).value(expr);
                found.push((solution.input, last));
            }
            found
        })
    }

    /// Goals that keep the first `count` constraints, of those that changing `roots` may break.
    /// Checksum tests and what else depends on very many bytes are left out.
    pub fn goals_near(&self, roots: &[Expr], count: usize, weight: u8) -> Vec<Goal> {
        self.goals_by_kind(roots, count, |_| Some(weight))
    }

    /// The same with a `weight` for each kind of constraint, or with none of that kind.
    pub(crate) fn goals_by_kind(
        &self,
        roots: &[Expr],
        count: usize,
        weight: impl Fn(ConstraintKind) -> Option<u8>,
    ) -> Vec<Goal> {
        let support = |expr| self.exprs.support(expr);
        let narrow =
            || (0..count).rev().filter(|&at| self.is_narrow(at)).map(|at| &self.constraints[at]);
        let direct: Support = roots.iter().map(|&root| support(root)).collect();
        let near = narrow().map(|c| support(c.expr)).filter(|bytes| bytes.meets(direct));
        let bytes = near.fold(direct, Support::union);
        let limit = MAX_KEPT.max(KEPT_PER_ROOT * roots.len());
        let kept = narrow().filter(|c| support(c.expr).meets(bytes)).take(limit);
        kept.filter_map(|c| Some(self.exprs.goal_to_keep(c.expr, weight(c.kind)?))).collect()
    }
}

impl Exprs {
    /// The constant that `condition` tests a value for equality with, if it is such a test.
    pub fn compared_constant(&self, condition: Expr) -> Option<u64> {
        match self.op(condition) {
            Op::Not(inner) => self.compared_constant(inner),
            Op::Binary(Binary::Equal, _, constant) => self.as_constant(constant),
            _ => None,
        }
    }
}
