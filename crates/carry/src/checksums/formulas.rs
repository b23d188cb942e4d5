//! Repair from the sample's own expressions, which takes no run at all.
//!
//! The sample's trace gives each checksum as an expression over the input's bytes. For a mutant
//! with the same length and layout, evaluating that expression gives the new value, in a few
//! nanoseconds for each node.

use std::cell::Cell;
use std::ops::Range;

use inscio_solver::{Assignment, Budget, Check, ConstraintKind, Exprs, Formula, Goal, Path, solve};

use super::field::Field;
use crate::payload::changes;

/// How deep checksums may be nested.
const MAX_NESTING: usize = 4;
/// One repair in this many is checked by a run, while the formulas have been right.
const CHECK_INTERVAL: u32 = 64;
/// This many are checked first.
const FIRST_CHECKS: u32 = 4;
/// Formulas are given up once more than one in this many checks has found them wrong.
const CHECKS_PER_MISTAKE: u32 = 4;
/// How many nodes the formulas of one sample may have in all.
const MAX_FORMULA_NODES: usize = 500_000;

/// How a sample's checksums are computed, on its path.
///
/// An algorithm that branches on the data has another formula for other data. The trace does not
/// tell such branches from a parser's, so some repairs are checked by a run.
#[derive(Debug)]
pub(super) struct Formulas {
    sums: Vec<Checksum>,
    /// The addresses and lengths that decide which bytes are summed and where the fields lie,
    /// as indexes of constraints.
    pins: Vec<usize>,
    /// The bytes that each sum covers, and the constraint that tests it.
    tested: Vec<(Range<usize>, usize)>,
    repairs: Cell<u32>,
    checked: Cell<u32>,
    mistakes: Cell<u32>,
}

#[derive(Debug)]
enum Checksum {
    /// It is stored in `field`, and had the value `traced` in the sample.
    Stored { formula: Formula, traced: u64, covered: Range<usize>, field: Field },
    /// It covers its own field.
    Balanced(Check),
}

impl Formulas {
    /// `None` if a field is encoded, or an instruction without a model takes part.
    pub fn new(path: &Path, checks: Vec<(Check, Option<Field>)>) -> Option<Self> {
        let exprs = &path.exprs;
        let mut room = MAX_FORMULA_NODES;
        let sum = |(check, field): (Check, Option<Field>)| match field {
            _ if !exprs.is_exact(check.computed) => None,
            Some(field) => {
                let formula = Formula::new(exprs, check.computed, room)?;
                room -= formula.size();
                let covered = exprs.support(check.computed).span();
                let traced = exprs.value(check.computed);
                Some(Checksum::Stored { formula, traced, covered, field })
            }
            None => exprs.is_constant(check.stored).then_some(Checksum::Balanced(check)),
        };
        let tests = checks.iter().map(|(check, _)| {
            let test = path.tests.iter().find(|test| test.checks.contains(check))?;
            Some((exprs.support(check.computed).span(), test.constraint))
        });
        let tested: Vec<_> = tests.collect::<Option<_>>()?;
        let sums = checks.into_iter().map(sum).collect::<Option<_>>()?;
        let is_pin =
            |&at: &usize| path.constraints[at].kind == ConstraintKind::Pin && path.is_narrow(at);
        let pins = (0..tested.last()?.1).filter(is_pin).collect();
        Some(Self { sums, pins, tested, repairs: 0.into(), checked: 0.into(), mistakes: 0.into() })
    }

    /// Whether `input` has the sample's layout, and the formulas have mostly been right.
    pub fn apply_to(&self, path: &Path, input: &[u8]) -> bool {
        let exprs = &path.exprs;
        let sample = exprs.traced_input();
        let is_unreliable = CHECKS_PER_MISTAKE * self.mistakes.get() > self.checked.get();
        if input.len() != sample.len() || is_unreliable {
            return false;
        }
        // What a header says of the data after its own test, such as an image's size, moves no sum.
        let last_test = |at: usize| {
            let covering = self.tested.iter().filter(|(covered, _)| covered.contains(&at));
            covering.map(|&(_, test)| test).max().unwrap_or(usize::MAX)
        };
        let end = changes(sample, input).map(last_test).max().unwrap_or(0);
        let mut assignment = Assignment::new(exprs, input);
        let mut pins =
            self.pins.iter().take_while(|&&at| at < end).map(|&at| path.constraints[at].expr);
        pins.all(|pin| assignment.value(pin) == exprs.value(pin))
    }

    pub fn repair(&self, exprs: &Exprs, input: &mut Vec<u8>) {
        self.repairs.set(self.repairs.get().wrapping_add(1));
        let mut budget = repair_budget();
        let mut summed = exprs.traced_input().to_vec();
        for round in 0..MAX_NESTING {
            let before = input.clone();
            for sum in &self.sums {
                match sum {
                    // A text field has grown, and moved what follows it.
                    _ if input.len() != summed.len() => return,
                    Checksum::Stored { formula, traced, covered, field } => {
                        if input[covered.clone()] != summed[covered.clone()] {
                            let value = formula.value(exprs, input);
                            field.write(input, value);
                        } else if round == 0 {
                            field.write(input, *traced);
                        }
                    }
                    Checksum::Balanced(check) => {
                        balance(exprs, *check, Vec::new(), input, &mut budget)
                    }
                }
            }
            if *input == before {
                break;
            }
            summed = before;
        }
    }

    pub fn needs_check(&self) -> bool {
        self.checked.get() < FIRST_CHECKS || self.repairs.get().is_multiple_of(CHECK_INTERVAL)
    }

    pub fn note_check(&self, was_wrong: bool) {
        self.checked.set(self.checked.get().saturating_add(1));
        self.mistakes.set(self.mistakes.get().saturating_add(was_wrong.into()));
    }
}

/// The SAT conflicts that one repair may take. Fields are easy to solve for, or else signatures.
const MAX_CONFLICTS: usize = 1000;

pub(super) fn repair_budget() -> Budget {
    Budget { conflicts: MAX_CONFLICTS, ..Budget::default() }
}

/// Makes a sum that covers its own field come out right, by changing its last bytes.
pub(super) fn balance(
    exprs: &Exprs,
    check: Check,
    mut goals: Vec<Goal>,
    input: &mut Vec<u8>,
    budget: &mut Budget,
) {
    goals.push(Goal::hard(check.computed, exprs.value(check.stored)));
    if let Ok(solution) = solve(exprs, input, &goals, budget) {
        *input = solution.input;
    }
}
