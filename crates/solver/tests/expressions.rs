//! Simplification and solving, against plain arithmetic and against z3.

use std::fmt::Write as _;
use std::process::Command;

use inscio_solver::{
    Assignment, Binary, Budget, Expr, Exprs, Failure, Formula, Goal, solve, to_smt_lib,
};

const OPERATIONS: [Binary; 15] = {
    use Binary::*;
    [
        Add,
        Sub,
        Mul,
        MulHigh,
        Div,
        Rem,
        And,
        Or,
        Xor,
        ShiftLeft,
        ShiftRight,
        ShiftRightSigned,
        Equal,
        Below,
        Less,
    ]
};

/// Enough for the divisions of 64 bits that some expressions have.
const AMPLE: Budget = Budget { conflicts: 1 << 24, gates: 1 << 20, steps: 1 << 30 };

/// An expression with its values for two inputs, worked out here with no simplification.
#[derive(Clone, Copy)]
struct Known {
    expr: Expr,
    width: u8,
    values: [u128; 2],
}

/// Builds random expressions, each from earlier ones.
struct Builder {
    rng: fastrand::Rng,
    inputs: [Vec<u8>; 2],
    exprs: Exprs,
    pool: Vec<Known>,
}

fn signed(value: u128, width: u8) -> i128 {
    (value << (128 - width)) as i128 >> (128 - width)
}

fn apply(op: Binary, a: u128, b: u128, width: u8) -> u128 {
    match op {
        Binary::Add => a + b,
        Binary::Sub => a.wrapping_sub(b),
        Binary::Mul => a * b,
        Binary::MulHigh => (a * b) >> width,
        Binary::Div => a.checked_div(b).unwrap_or(u128::MAX),
        Binary::Rem => a.checked_rem(b).unwrap_or(a),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << b.min(64),
        Binary::ShiftRight => a >> b.min(64),
        Binary::ShiftRightSigned => (signed(a, width) >> b.min(64)) as u128,
        Binary::Equal => (a == b).into(),
        Binary::Below => (a < b).into(),
        _ => (signed(a, width) < signed(b, width)).into(),
    }
}

fn known(expr: Expr, width: u8, value: impl Fn(usize) -> u128) -> Known {
    Known { expr, width, values: [0, 1].map(|input| value(input) % (1 << width)) }
}

impl Builder {
    fn new(seed: u64, bytes: usize, steps: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut byte = || [0, 1, 0x80, 0xff, rng.u8(..), rng.u8(..)][rng.usize(..6)];
        let inputs: [Vec<u8>; 2] = [0, 1].map(|_| (0..bytes).map(|_| byte()).collect());
        let mut exprs = Exprs::new(&inputs[0]);
        let pool =
            (0..bytes).map(|at| known(exprs.input(at), 8, |i| inputs[i][at].into())).collect();
        let mut builder = Self { rng, inputs, exprs, pool };
        for _ in 0..steps {
            let next = builder.step();
            builder.pool.push(next);
        }
        builder
    }

    fn pick(&mut self) -> Known {
        let reach = if self.rng.bool() { self.pool.len().min(3) } else { self.pool.len() };
        self.pool[self.pool.len() - 1 - self.rng.usize(..reach)]
    }

    fn resize(&mut self, a: Known, width: u8) -> Known {
        if width < a.width {
            let low = if self.rng.bool() { 0 } else { self.rng.u8(..=a.width - width) };
            known(self.exprs.extract(a.expr, low, width), width, |i| a.values[i] >> low)
        } else if self.rng.u8(..4) == 0 {
            known(self.exprs.sign_extend(a.expr, width), width, |i| {
                signed(a.values[i], a.width) as u128
            })
        } else {
            known(self.exprs.zero_extend(a.expr, width), width, |i| a.values[i])
        }
    }

    /// A second operand for `a`: often a constant of the kind that a rule looks for.
    fn operand(&mut self, a: Known) -> Known {
        let (bit, any) = (1 << self.rng.u8(..a.width), self.rng.u64(..));
        let constants = [0, 1, !0, bit, bit - 1, !(bit - 1), any, any % 70, a.values[1] as u64];
        match constants.get(self.rng.usize(..18)) {
            Some(&value) => known(self.exprs.constant(value, a.width), a.width, |_| value.into()),
            None => {
                let other = self.pick();
                self.resize(other, a.width)
            }
        }
    }

    fn step(&mut self) -> Known {
        let a = self.pick();
        match self.rng.u8(..16) {
            0 => known(self.exprs.not(a.expr), a.width, |i| !a.values[i]),
            1..=3 => {
                let width = [8, 16, 32, 64, self.rng.u8(1..=64)][self.rng.usize(..5)];
                self.resize(a, width)
            }
            4 if a.width <= 32 => {
                let b = self.operand(a);
                let expr = self.exprs.concat(a.expr, b.expr);
                known(expr, 2 * a.width, |i| a.values[i] << a.width | b.values[i])
            }
            5 => {
                let (condition, then, otherwise) = (self.pick(), self.operand(a), self.operand(a));
                let condition = self.resize(condition, 1);
                let expr = self.exprs.select(condition.expr, then.expr, otherwise.expr);
                known(expr, a.width, |i| [otherwise, then][condition.values[i] as usize].values[i])
            }
            6 => {
                let index = self.resize(a, 4);
                let table: Vec<u64> = (0..16).map(|_| self.rng.u64(..256)).collect();
                let expr = self.exprs.lookup(&table, index.expr, 8);
                known(expr, 8, |i| table[index.values[i] as usize].into())
            }
            _ => {
                let op = OPERATIONS[self.rng.usize(..OPERATIONS.len())];
                let b = self.operand(a);
                let (a, b) = if self.rng.u8(..4) == 0 { (b, a) } else { (a, b) };
                let width = if OPERATIONS[12..].contains(&op) { 1 } else { a.width };
                let expr = self.exprs.binary(op, a.expr, b.expr);
                known(expr, width, |i| apply(op, a.values[i], b.values[i], a.width))
            }
        }
    }
}

fn firm(expr: Expr, value: u64) -> Goal {
    Goal { expr, value, weight: Goal::HARD }
}

fn meets(exprs: &Exprs, input: &[u8], goals: &[Goal]) -> bool {
    let mut assignment = Assignment::new(exprs, input);
    goals.iter().all(|goal| assignment.value(goal.expr) == goal.value)
}

#[test]
fn simplified_expressions_keep_their_values() {
    for seed in 0..20_000 {
        let Builder { exprs, pool, inputs, .. } = Builder::new(seed, 4, 30);
        let last = pool[pool.len() - 1];
        let formula = Formula::new(&exprs, last.expr, usize::MAX).unwrap();
        assert_eq!(u128::from(formula.value(&exprs, &inputs[1])), last.values[1], "{seed}");
        let mut other = Assignment::new(&exprs, &inputs[1]);
        for (step, known) in pool.iter().enumerate() {
            let values = [exprs.value(known.expr), other.value(known.expr)].map(u128::from);
            assert_eq!(
                (exprs.width(known.expr), values),
                (known.width, known.values),
                "{seed} {step}"
            );
        }
    }
}

#[test]
fn values_that_some_input_gives_are_found() {
    for seed in 0..1500 {
        let Builder { exprs, pool, inputs, .. } = Builder::new(seed, 3, 14);
        let goals: Vec<Goal> =
            pool[10..].iter().map(|k| firm(k.expr, k.values[1] as u64)).collect();
        let mut budget = AMPLE;
        let solution = solve(&exprs, &inputs[0], &goals, &mut budget);
        assert!(solution.is_ok_and(|found| meets(&exprs, &found.input, &goals)), "seed {seed}");
    }
}

#[test]
fn z3_agrees_on_what_is_impossible() {
    let Some(z3) = inscio_testkit::tool("z3") else { return };
    let (mut script, mut expected) = (String::new(), Vec::new());
    for seed in 0..200 {
        let Builder { exprs, pool, inputs, .. } = Builder::new(seed, 2, 12);
        // Each value can be had, but perhaps not all at once.
        let goals: Vec<Goal> =
            (9..14).map(|at| firm(pool[at].expr, pool[at].values[at % 2] as u64)).collect();
        let mut budget = AMPLE;
        expected.push(match solve(&exprs, &inputs[0], &goals, &mut budget) {
            Ok(_) => "sat",
            Err(Failure::Impossible) => "unsat",
            Err(Failure::OutOfBudget) => "unknown",
        });
        writeln!(script, "{}(reset)", to_smt_lib(&exprs, &goals)).unwrap();
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, script).unwrap();
    let output = Command::new(z3).arg("-smt2").arg(file.path()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).lines().collect::<Vec<_>>(), expected);
    assert!(expected.contains(&"sat") && expected.contains(&"unsat"));
}

#[test]
fn a_byte_that_was_only_moved_comes_out_as_itself() {
    let mut exprs = Exprs::new(b"abcd");
    let mut word = exprs.constant(0, 32);
    for offset in 0..4 {
        let byte = exprs.input(offset);
        let byte = exprs.zero_extend(byte, 32);
        word = exprs.binary_with(Binary::Mul, word, 256);
        word = exprs.binary(Binary::Add, word, byte);
    }
    let masked = exprs.binary_with(Binary::And, word, 0xff00);
    let shifted = exprs.binary_with(Binary::ShiftRight, masked, 8);
    let byte = exprs.extract(shifted, 0, 8);
    assert_eq!(exprs.as_input(byte), Some(2));
}

#[test]
fn a_long_chained_decoding_is_inverted_within_the_default_budget() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut table: Vec<u64> = (0..256).collect();
    rng.shuffle(&mut table);
    let mut exprs = Exprs::new(&[0; 8000]);
    let mut previous = exprs.constant(7, 8);
    let mut goals = Vec::new();
    for offset in 0..8000 {
        let byte = exprs.input(offset);
        let sum = exprs.binary(Binary::Add, byte, previous);
        previous = exprs.lookup(&table, sum, 8);
        goals.push(firm(previous, rng.u64(..256)));
    }
    let solution = solve(&exprs, &[], &goals, &mut Budget::default()).unwrap();
    assert!(meets(&exprs, &solution.input, &goals));
}

#[test]
fn a_lighter_goal_gives_way_and_other_bytes_stay() {
    let mut exprs = Exprs::new(&[1, 2, 3]);
    let [a, b, c] = [0, 1, 2].map(|offset| exprs.input(offset));
    let sum = exprs.binary(Binary::Add, a, b);
    let goal = |expr, value, weight| Goal { expr, value, weight };
    let goals = [goal(a, 1, 1), goal(b, 2, 2), firm(sum, 12), goal(c, 3, 1)];
    let solution = solve(&exprs, &[], &goals, &mut Budget::default()).unwrap();
    assert_eq!((solution.input, solution.unmet), (vec![10, 2, 3], vec![0]));
}

#[test]
fn a_hard_problem_runs_out_of_budget_and_is_not_called_impossible() {
    let mut exprs = Exprs::new(&[0; 8]);
    let [a, b] = [0, 4].map(|start| {
        let first = exprs.input(start);
        let word = (1..4).fold(first, |word, at| {
            let byte = exprs.input(start + at);
            exprs.concat(word, byte)
        });
        exprs.zero_extend(word, 64)
    });
    let product = exprs.binary(Binary::Mul, a, b);
    let goals = [firm(product, 3_141_592_661 * 2_718_281_831)];
    for mut budget in [
        Budget { conflicts: 200, ..Budget::default() },
        Budget { gates: 200, ..Budget::default() },
        Budget { steps: 200, ..Budget::default() },
    ] {
        assert_eq!(solve(&exprs, &[], &goals, &mut budget), Err(Failure::OutOfBudget));
    }
}
