//! Choosing the branches to flip: the concolic stage's policy.
//!
//! The solver can look for an input that takes any one branch of a path the other way, but paths
//! have thousands of branches and queries are slow. [`Flipper`] remembers which sides of which
//! branches any traced sample has taken or tried. It asks only for the others, the least tried
//! first, until the sample's budget is spent. It also has each index taken to its extremes, once.

use inscio_address::Address;
use inscio_engine::Inspector;
use inscio_solver::{Budget, Constraint, ConstraintKind, Path};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::checksums::{self, Checksums, FullRun};

/// In how many samples one side of a branch is tried.
const TRIES_PER_SIDE: u8 = 3;
/// How many of one instruction's executions are tried in one sample.
const TRIES_PER_SAMPLE: u8 = 4;
/// How many are tried in all, however many constants it compares with.
const TRIES_PER_BRANCH: u16 = 200;
/// How many queries may come to nothing for each input that is asked for.
const QUERIES_PER_INPUT: usize = 4;
/// What the queries for one sample may use together: a few tenths of a second.
const BUDGET_PER_SAMPLE: Budget = Budget { conflicts: 5000, gates: 40_000, steps: 5_000_000 };
/// A path of at most this many constraints has few other ways forward, and gets more.
const SHORT_PATH: usize = 200;
const SHORT_PATH_FACTOR: usize = 10;
/// One query gets a sample's budget divided by this.
const NARROW_DIVISOR: usize = 2;
/// What depends on very many bytes is likely a hash, so its query gets less.
const WIDE_DIVISOR: usize = 16;

/// How many indexes of one sample are pushed, and what each may use.
const INDEXES_PER_SAMPLE: usize = 4;
const BUDGET_PER_INDEX: Budget = Budget { conflicts: 1000, gates: 40_000, steps: 2_000_000 };

/// One way out of a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct BranchSide {
    /// The branch, and for one in a routine such as `strcmp`, who called it.
    branch: (Address, Address),
    /// A loop over a keyword or a table passes one branch with many constants.
    constant: Option<u64>,
    /// Whether it is taken, or a jump's target.
    value: u64,
}

impl BranchSide {
    fn taken(path: &Path, constraint: &Constraint) -> Self {
        Self {
            branch: (constraint.address, constraint.caller),
            constant: path.exprs.compared_constant(constraint.expr),
            value: path.exprs.value(constraint.expr),
        }
    }
}

fn scaled(budget: Budget, times: usize, divisor: usize) -> Budget {
    let [conflicts, gates, steps] =
        [budget.conflicts, budget.gates, budget.steps].map(|all| all * times / divisor);
    Budget { conflicts, gates, steps }
}

/// The constraints of a path that are yet to be flipped, and the budget for them.
#[derive(Debug)]
pub(crate) struct FlipsLeft {
    candidates: std::vec::IntoIter<usize>,
    budget: Budget,
}

/// The sides of branches that have been seen or tried.
#[derive(Debug, Default)]
pub(crate) struct Flipper {
    seen: FxHashSet<BranchSide>,
    tries: FxHashMap<BranchSide, u8>,
    tries_by_branch: FxHashMap<(Address, Address), u16>,
    /// The places of the indexes that have been pushed.
    pushed: FxHashSet<(Address, Address)>,
}

impl Flipper {
    /// Up to `limit` inputs that each leave `path` by a side that is new. They need repair. If that
    /// is overdue, the next call goes on with the rest.
    pub fn flip(
        &mut self,
        inspector: &mut dyn Inspector,
        FullRun { path, checksums, flips_left }: &mut FullRun,
        limit: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let mut inputs = Vec::new();
        let factor = if path.constraints.len() <= SHORT_PATH { SHORT_PATH_FACTOR } else { 1 };
        let whole = scaled(BUDGET_PER_SAMPLE, factor, 1);
        let FlipsLeft { mut candidates, budget: mut left } =
            flips_left.take().unwrap_or_else(|| {
                let mut candidates = self.candidates(path, checksums);
                candidates.truncate(limit.saturating_mul(QUERIES_PER_INPUT));
                FlipsLeft { candidates: candidates.into_iter(), budget: whole }
            });
        while let Some(index) = candidates.next() {
            if inputs.len() >= limit || left.conflicts == 0 || left.gates == 0 || left.steps == 0 {
                break;
            }
            let side = BranchSide::taken(path, &path.constraints[index]);
            *self.tries.entry(side).or_default() += 1;
            *self.tries_by_branch.entry(side.branch).or_default() += 1;
            let given =
                scaled(whole, 1, if path.is_narrow(index) { NARROW_DIVISOR } else { WIDE_DIVISOR });
            let mut budget = given;
            if let Some(test) = path.test_at(index).cloned() {
                inputs.extend(checksums::pass_checks(inspector, path, &test.checks, &mut budget)?);
            } else {
                let found = path.flip(index, &mut budget).into_iter();
                let is_new = |value| !self.seen.contains(&BranchSide { value, ..side });
                inputs.extend(found.filter(|&(_, value)| is_new(value)).map(|(input, _)| input));
            }
            left.conflicts = left.conflicts.saturating_sub(given.conflicts - budget.conflicts);
            left.gates = left.gates.saturating_sub(given.gates - budget.gates);
            left.steps = left.steps.saturating_sub(given.steps - budget.steps);
            if inscio_effort::is_overdue() {
                *flips_left = Some(FlipsLeft { candidates, budget: left });
                break;
            }
        }
        inputs.truncate(limit);
        Ok(inputs)
    }

    /// Inputs that take some indexes of `path` that are new as far as they go. They need repair.
    pub fn push(&mut self, path: &mut Path) -> Vec<Vec<u8>> {
        let new = path.indexes.iter().rev().filter(|index| !self.pushed.contains(&index.place));
        let new = Vec::from_iter(new.copied());
        let in_time = new.into_iter().take_while(|_| !inscio_effort::is_overdue());
        let taken =
            in_time.filter(|index| self.pushed.insert(index.place)).take(INDEXES_PER_SAMPLE);
        taken.flat_map(|index| path.extremes(index, &mut { BUDGET_PER_INDEX })).collect()
    }

    /// The constraints worth flipping, those never tried first.
    fn candidates(&mut self, path: &Path, checksums: &Checksums) -> Vec<usize> {
        let branches =
            || path.constraints.iter().enumerate().filter(|(_, c)| c.kind != ConstraintKind::Pin);
        self.seen.extend(branches().map(|(_, constraint)| BranchSide::taken(path, constraint)));
        let mut chosen: FxHashMap<(Address, Address), u8> = FxHashMap::default();
        let mut candidates = Vec::new();
        // From the end: a loop's last round is the one that turned the input away.
        for (index, constraint) in branches().rev() {
            let side = BranchSide::taken(path, constraint);
            let is_jump = constraint.kind == ConstraintKind::Jump;
            let tries = self.tries.get(&side).copied().unwrap_or(0);
            // One query looks for all the other targets of a jump.
            let (per_side, per_sample) =
                if is_jump { (1, 1) } else { (TRIES_PER_SIDE, TRIES_PER_SAMPLE) };
            let other_side = BranchSide { value: side.value ^ 1, ..side };
            let is_spent = tries >= per_side
                || self.tries_by_branch.get(&side.branch) >= Some(&TRIES_PER_BRANCH)
                || (!is_jump && self.seen.contains(&other_side));
            let bytes = path.exprs.support(constraint.expr).span();
            let ends = [bytes.start, bytes.end.saturating_sub(1)];
            let is_passed_test = match path.test_at(index) {
                Some(test) => test.passed(&path.exprs),
                None => ends.into_iter().all(|offset| checksums.is_field(offset)),
            };
            let count = chosen.entry(side.branch).or_default();
            if !is_spent && !is_passed_test && *count < per_sample {
                candidates.push((tries, *count, index));
                *count += 1;
            }
        }
        candidates.sort_unstable();
        candidates.into_iter().map(|(.., index)| index).collect()
    }
}
