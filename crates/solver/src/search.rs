//! Finding an input under which expressions have the values wanted.
//!
//! The search starts from an input that is nearly right, and takes the goals in the order of the
//! last input byte that each depends on. It meets each by the smallest means that works without
//! breaking the earlier ones: every value of one byte, then the SAT solver on a few bytes, then on
//! all that are connected. Inverting a decoder so takes time in proportion to the input's length.
//!
//! Goals have weights, as in MaxSAT. A hard one must be met; a soft one may be given up for one of
//! more weight. Unlike MaxSAT, the search does not look for the best such choice.

use crate::blast::{Blasted, blast};
use crate::circuit::{Circuit, Literal, Word};
use crate::expr::{Expr, Exprs, Support};
use crate::function::UnaryFunction;
use crate::{Assignment, Budget};

/// How many of a goal's last bytes are each tried with every value.
const SINGLE_BYTES: usize = 3;
/// How many of a goal's last bytes the SAT solver is given first.
const WINDOW_BYTES: usize = 16;
/// How many conflicts may go into making a solution change less.
const SPARE_CONFLICTS: usize = 200;
/// The weight of keeping an input byte as it is, which is below that of any goal.
const UNCHANGED_WEIGHT: u8 = 0;

// What work costs, in the steps of a budget.
const STEPS_PER_GOAL: usize = 100;
const STEPS_PER_CACHED_NODE: usize = 8;
const STEPS_PER_SAT_GATE: usize = 10;

/// A value that an expression should have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Goal {
    /// The expression.
    pub expr: Expr,
    /// Its value.
    pub value: u64,
    /// A goal may be given up for one of more weight. Above zero.
    pub weight: u8,
}

impl Goal {
    /// The weight of a goal without which there is no solution.
    pub const HARD: u8 = u8::MAX;

    /// The goal that `expr` must have `value`.
    #[doc(hidden)]
    pub fn hard(expr: Expr, value: u64) -> Self {
        Self { expr, value, weight: Self::HARD }
    }
}

impl Exprs {
    /// The goal that `expr` keeps its traced value.
    #[doc(hidden)]
    pub fn goal_to_keep(&self, expr: Expr, weight: u8) -> Goal {
        Goal { expr, value: self.value(expr), weight }
    }
}

/// An input that meets every hard goal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Solution {
    /// The input, with few bytes changed.
    pub input: Vec<u8>,
    /// The indexes of the goals that were given up, ascending.
    pub unmet: Vec<usize>,
}

/// Why there is no solution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The hard goals contradict each other.
    Impossible,
    /// The budget did not suffice to tell.
    OutOfBudget,
}

/// Changes `start` to meet the hard `goals`, and as many of the others as comes easily.
pub fn solve(
    exprs: &Exprs,
    start: &[u8],
    goals: &[Goal],
    budget: &mut Budget,
) -> Result<Solution, Failure> {
    let current = Assignment::new(exprs, start);
    let mut search = Search { exprs, goals, budget, current, met: Vec::new(), unmet: Vec::new() };
    let mut order: Vec<usize> = (0..goals.len()).collect();
    order.sort_by_cached_key(|&index| (search.support(index).span().end, goals[index].weight));
    for index in order {
        let outcome = if search.holds(index) { Ok(()) } else { search.meet(index) };
        match outcome {
            Ok(()) => search.met.push(index),
            Err(failure) if goals[index].weight == Goal::HARD => return Err(failure),
            Err(_) => search.unmet.push(index),
        }
    }
    let mut unmet = std::mem::take(&mut search.unmet);
    unmet.retain(|&index| !search.holds(index));
    unmet.sort_unstable();
    Ok(Solution { input: search.current.bytes().to_vec(), unmet })
}

struct Search<'a> {
    exprs: &'a Exprs,
    goals: &'a [Goal],
    budget: &'a mut Budget,
    current: Assignment<'a>,
    /// The goals that hold and must go on holding, by the end of their support.
    met: Vec<usize>,
    unmet: Vec<usize>,
}

impl Search<'_> {
    fn support(&self, goal: usize) -> Support {
        self.exprs.support(self.goals[goal].expr)
    }

    fn holds(&mut self, goal: usize) -> bool {
        self.current.value(self.goals[goal].expr) == self.goals[goal].value
    }

    fn spend(&mut self, steps: usize) -> Result<(), Failure> {
        let steps = steps + STEPS_PER_CACHED_NODE * self.current.take_cost();
        inscio_effort::spend(steps as u64 * Budget::STEP_EFFORT);
        let left = self.budget.steps.checked_sub(steps);
        self.budget.steps = left.unwrap_or(0);
        left.map(drop).ok_or(Failure::OutOfBudget)
    }

    /// The goals met so far that a change to `bytes` may break.
    fn at_risk(&self, bytes: Support) -> Vec<usize> {
        let first = self.met.partition_point(|&g| self.support(g).span().end <= bytes.span().start);
        self.met[first..].iter().copied().filter(|&goal| self.support(goal).meets(bytes)).collect()
    }

    fn meet(&mut self, goal: usize) -> Result<(), Failure> {
        self.spend(STEPS_PER_GOAL)?;
        let Goal { expr, weight, .. } = self.goals[goal];
        let window = self.exprs.last_bytes(&[expr], WINDOW_BYTES);
        if window.is_empty() {
            return Err(Failure::Impossible);
        }
        for &byte in window.iter().take(SINGLE_BYTES) {
            if self.meet_with_byte(goal, byte)? {
                return Ok(());
            }
        }
        let others = self.at_risk(window.iter().copied().map(Support::of_byte).collect());
        match self.meet_with_sat(goal, &others, &window) {
            Err(Failure::Impossible) if weight == Goal::HARD => {}
            outcome => return outcome,
        }
        let (others, bytes) = self.connected(goal)?;
        if bytes == window {
            return Err(Failure::Impossible);
        }
        self.meet_with_sat(goal, &others, &bytes)
    }

    /// The met goals that share bytes with `goal` or with each other, and all their bytes.
    fn connected(&mut self, goal: usize) -> Result<(Vec<usize>, Vec<usize>), Failure> {
        let mut summary = self.support(goal);
        loop {
            let others = self.at_risk(summary);
            self.spend(others.len())?;
            let wider = others.iter().fold(summary, |all, &other| all.union(self.support(other)));
            if wider == summary {
                let roots: Vec<Expr> =
                    others.iter().chain([&goal]).map(|&g| self.goals[g].expr).collect();
                return Ok((others, self.exprs.last_bytes(&roots, usize::MAX)));
            }
            summary = wider;
        }
    }

    /// Tries every value of one byte, which is far cheaper than starting a SAT solver.
    fn meet_with_byte(&mut self, goal: usize, offset: usize) -> Result<bool, Failure> {
        let Goal { expr, value, .. } = self.goals[goal];
        let current = &mut self.current;
        let Some(mut function) =
            UnaryFunction::of_byte(self.exprs, expr, offset, |e| current.value(e))
        else {
            return Ok(false);
        };
        self.spend(256 * function.size())?;
        let old = self.current.bytes()[offset];
        let others = self.at_risk(Support::of_byte(offset));
        for new in (1..=u8::MAX).map(|flipped| old ^ flipped) {
            if function.at(new.into()) == value {
                self.current.set(offset, new);
                let kept = others.iter().take_while(|&&other| self.holds(other)).count();
                if kept == others.len() {
                    return Ok(true);
                }
                self.current.set(offset, old);
                self.spend(kept)?;
            }
        }
        Ok(false)
    }

    /// Meets `goal` by changing few of the `free` bytes, and gives up lighter `others` if it must.
    fn meet_with_sat(
        &mut self,
        goal: usize,
        others: &[usize],
        free: &[usize],
    ) -> Result<(), Failure> {
        let involved: Vec<usize> = others.iter().copied().chain([goal]).collect();
        let roots: Vec<Expr> = involved.iter().map(|&index| self.goals[index].expr).collect();
        let Blasted { mut circuit, bytes, roots } =
            blast(self.exprs, &roots, free, &mut self.current, self.budget)
                .ok_or(Failure::OutOfBudget)?;
        let mut equals =
            |word: &[Literal], value| circuit.equal(word, &Circuit::constant(value, word.len()));
        let mut assumptions = Vec::new();
        for (&index, word) in involved.iter().zip(&roots) {
            assumptions.push((equals(word, self.goals[index].value), self.goals[index].weight));
        }
        for (&offset, word) in free.iter().zip(&bytes) {
            assumptions.push((equals(word, self.current.bytes()[offset].into()), UNCHANGED_WEIGHT));
        }
        let values =
            self.satisfy_heaviest(&mut circuit, assumptions, self.goals[goal].weight, &bytes)?;
        free.iter().zip(values).for_each(|(&offset, value)| self.current.set(offset, value));
        for &other in others {
            if !self.holds(other) {
                self.met.retain(|&index| index != other);
                self.unmet.push(other);
            }
        }
        Ok(())
    }

    /// The values of `bytes` that satisfy all `assumptions` of at least `weight`, and many of the
    /// others. Each is a literal with its weight. While there is no solution, the lightest in the
    /// unsatisfiable core is dropped.
    fn satisfy_heaviest(
        &mut self,
        circuit: &mut Circuit,
        mut assumptions: Vec<(Literal, u8)>,
        weight: u8,
        bytes: &[Word],
    ) -> Result<Vec<u8>, Failure> {
        let literals = |all: &[(Literal, u8)]| Vec::from_iter(all.iter().map(|it| it.0));
        let mut dropped = Vec::new();
        loop {
            self.spend(STEPS_PER_SAT_GATE * (assumptions.len() + circuit.size()))?;
            if circuit.solve(&literals(&assumptions), self.budget).ok_or(Failure::OutOfBudget)? {
                break;
            }
            let blamed =
                (0..assumptions.len()).filter(|&index| circuit.failed(assumptions[index].0));
            let soft = blamed.filter(|&index| assumptions[index].1 < weight);
            let lightest =
                soft.min_by_key(|&index| assumptions[index].1).ok_or(Failure::Impossible)?;
            dropped.push(assumptions.remove(lightest));
        }
        let model =
            |circuit: &Circuit| bytes.iter().map(|byte| circuit.value(byte) as u8).collect();
        let mut values = model(circuit);
        // What was dropped early may have been blamed along with a later one that was at fault.
        // All but the last get a second try, the heaviest first.
        let mut spare =
            Budget { conflicts: self.budget.conflicts.min(SPARE_CONFLICTS), ..*self.budget };
        self.budget.conflicts -= spare.conflicts;
        dropped.pop();
        dropped.sort_by_key(|&(_, weight)| std::cmp::Reverse(weight));
        for assumption in dropped.into_iter().take(2 * WINDOW_BYTES) {
            if self.spend(STEPS_PER_SAT_GATE * (assumptions.len() + circuit.size())).is_err() {
                break;
            }
            assumptions.push(assumption);
            match circuit.solve(&literals(&assumptions), &mut spare) {
                Some(true) => values = model(circuit),
                Some(false) => drop(assumptions.pop()),
                None => break,
            }
        }
        self.budget.conflicts += spare.conflicts;
        Ok(values)
    }
}
