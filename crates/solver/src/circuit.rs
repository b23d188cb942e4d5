//! Logic gates and arithmetic as clauses of a SAT solver.
//!
//! Each gate gets a variable for its output and a few clauses that tie it to its inputs, which is
//! Tseitin's encoding. Adders, multipliers and shifters are built of those gates as in hardware.
//! The solver is CaDiCaL. These gates have nothing to do with the gates of carrying back.

use rustc_hash::FxHashMap;

use crate::Budget;

/// A variable's number, negative for its complement.
pub(crate) type Literal = i32;
/// The bits of a value, lowest first.
pub(crate) type Word = Vec<Literal>;

/// A conflict takes longer in a larger circuit, so it counts once more for each so many gates.
const GATES_PER_CONFLICT: usize = 2000;

pub(crate) const TRUE: Literal = 1;
pub(crate) const FALSE: Literal = -1;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum LogicGate {
    And(Literal, Literal),
    Xor(Literal, Literal),
    Select(Literal, Literal, Literal),
}

/// Counts learnt clauses, of which there is one for each conflict.
struct Conflicts(usize);

impl cadical::Callbacks for Conflicts {
    fn max_length(&self) -> i32 {
        i32::MAX
    }

    fn learn(&mut self, _: &[i32]) {
        self.0 += 1;
    }
}

/// Gates with constants folded away, each made once.
pub(crate) struct Circuit {
    solver: cadical::Solver<Conflicts>,
    variables: Literal,
    gates: FxHashMap<LogicGate, Literal>,
}

impl Circuit {
    pub fn new() -> Self {
        let mut solver = cadical::Solver::new();
        solver.set_callbacks(Some(Conflicts(0)));
        solver.add_clause([TRUE]);
        Self { solver, variables: TRUE, gates: FxHashMap::default() }
    }

    pub fn size(&self) -> usize {
        self.gates.len()
    }

    /// Whether all `assumed` can hold; `None` when the budget's conflicts run out first.
    pub fn solve(&mut self, assumed: &[Literal], budget: &mut Budget) -> Option<bool> {
        // Asking for a variable that no clause has named is an error.
        self.solver.reserve(self.variables);
        let price = 1 + self.size() / GATES_PER_CONFLICT;
        let limit = i32::try_from(budget.conflicts / price).unwrap_or(i32::MAX);
        self.solver.set_limit("conflicts", limit).ok()?;
        let answer = self.solver.solve_with(assumed.iter().copied());
        let used = self.solver.get_callbacks().map_or(0, |count| std::mem::take(&mut count.0));
        let effort = (used * price) as u64 * Budget::CONFLICT_EFFORT;
        inscio_effort::spend(effort + self.size() as u64 * Budget::GATE_EFFORT);
        budget.conflicts = answer.map_or(0, |_| budget.conflicts.saturating_sub(used * price));
        answer
    }

    /// After a solution: a word's value in it.
    pub fn value(&self, word: &[Literal]) -> u64 {
        let is_set = |&bit: &Literal| self.solver.value(bit.abs()).unwrap_or(false) == (bit > 0);
        word.iter().rev().fold(0, |value, bit| value << 1 | u64::from(is_set(bit)))
    }

    /// After none was found: whether this assumption was among the reasons.
    pub fn failed(&self, assumed: Literal) -> bool {
        self.solver.failed(assumed)
    }

    pub fn variable(&mut self) -> Literal {
        self.variables += 1;
        self.variables
    }

    pub fn constant(value: u64, width: usize) -> Word {
        (0..width).map(|bit| if value >> bit & 1 == 1 { TRUE } else { FALSE }).collect()
    }

    fn gate(&mut self, gate: LogicGate) -> Literal {
        if let Some(&out) = self.gates.get(&gate) {
            return out;
        }
        let out = self.variable();
        self.gates.insert(gate, out);
        let clauses: &[&[Literal]] = match gate {
            LogicGate::And(a, b) => &[&[-out, a], &[-out, b], &[out, -a, -b]],
            LogicGate::Xor(a, b) => &[&[-out, a, b], &[-out, -a, -b], &[out, -a, b], &[out, a, -b]],
            LogicGate::Select(c, a, b) => {
                &[&[-out, -c, a], &[-out, c, b], &[out, -c, -a], &[out, c, -b]]
            }
        };
        clauses.iter().for_each(|clause| self.solver.add_clause(clause.iter().copied()));
        out
    }

    pub fn and(&mut self, a: Literal, b: Literal) -> Literal {
        match (a, b) {
            (FALSE, _) | (_, FALSE) => FALSE,
            (TRUE, other) | (other, TRUE) => other,
            _ if a == b => a,
            _ if a == -b => FALSE,
            _ => self.gate(LogicGate::And(a.min(b), a.max(b))),
        }
    }

    pub fn or(&mut self, a: Literal, b: Literal) -> Literal {
        -self.and(-a, -b)
    }

    pub fn xor(&mut self, a: Literal, b: Literal) -> Literal {
        let sign = a.signum() * b.signum();
        sign * match (a.abs().min(b.abs()), a.abs().max(b.abs())) {
            (low, high) if low == high => FALSE,
            (TRUE, high) => -high,
            (low, high) => self.gate(LogicGate::Xor(low, high)),
        }
    }

    pub fn select(&mut self, condition: Literal, a: Literal, b: Literal) -> Literal {
        match (condition, a, b) {
            (TRUE, ..) => a,
            (FALSE, ..) => b,
            _ if a == b => a,
            _ if a == -b => self.xor(condition, b),
            (_, TRUE, _) => self.or(condition, b),
            (_, FALSE, _) => self.and(-condition, b),
            (_, _, TRUE) => self.or(-condition, a),
            (_, _, FALSE) => self.and(condition, a),
            _ => self.gate(LogicGate::Select(condition, a, b)),
        }
    }

    pub fn select_word(&mut self, condition: Literal, a: &[Literal], b: &[Literal]) -> Word {
        a.iter().zip(b).map(|(&a, &b)| self.select(condition, a, b)).collect()
    }

    pub fn equal(&mut self, a: &[Literal], b: &[Literal]) -> Literal {
        a.iter().zip(b).fold(TRUE, |all, (&a, &b)| {
            let differs = self.xor(a, b);
            self.and(all, -differs)
        })
    }

    pub fn below(&mut self, a: &[Literal], b: &[Literal]) -> Literal {
        a.iter().zip(b).fold(FALSE, |so_far, (&a, &b)| {
            let differs = self.xor(a, b);
            self.select(differs, b, so_far)
        })
    }

    pub fn add(&mut self, a: &[Literal], b: &[Literal], mut carry: Literal) -> Word {
        let add_bit = |(&a, &b): (&Literal, &Literal)| {
            let differs = self.xor(a, b);
            let sum = self.xor(differs, carry);
            carry = self.select(differs, carry, a);
            sum
        };
        a.iter().zip(b).map(add_bit).collect()
    }

    pub fn subtract(&mut self, a: &[Literal], b: &[Literal]) -> Word {
        let inverted: Word = b.iter().map(|&bit| -bit).collect();
        self.add(a, &inverted, TRUE)
    }

    /// The product, as wide as `a`.
    pub fn multiply(&mut self, a: &[Literal], b: &[Literal]) -> Word {
        let mut product = vec![FALSE; a.len()];
        for (shift, &bit) in b.iter().enumerate().filter(|&(_, &bit)| bit != FALSE) {
            let row: Word = a[..a.len() - shift].iter().map(|&a| self.and(a, bit)).collect();
            let sum = self.add(&product[shift..], &row, FALSE);
            product[shift..].copy_from_slice(&sum);
        }
        product
    }

    /// The quotient and the remainder, by long division.
    pub fn divide(&mut self, a: &[Literal], b: &[Literal]) -> (Word, Word) {
        let divisor = [b, &[FALSE]].concat();
        let mut quotient = vec![FALSE; a.len()];
        let mut remainder = vec![FALSE; a.len()];
        for (index, &bit) in a.iter().enumerate().rev() {
            remainder.insert(0, bit);
            quotient[index] = -self.below(&remainder, &divisor);
            let less = self.subtract(&remainder, &divisor);
            remainder = self.select_word(quotient[index], &less, &remainder[..a.len()]);
        }
        (quotient, remainder)
    }

    /// `word` moved towards bit 0 by `count`, with `fill` coming in.
    pub fn shift_down(&mut self, word: &[Literal], count: &[Literal], fill: Literal) -> Word {
        let mut word = word.to_vec();
        for (power, &bit) in count.iter().enumerate() {
            // Any step of more than 64 empties the word.
            let step = 1 << power.min(7);
            let moved: Word =
                (0..word.len()).map(|at| word.get(at + step).copied().unwrap_or(fill)).collect();
            word = self.select_word(bit, &moved, &word);
        }
        word
    }

    /// One bit of the entry at `index`; entries past the table's end are zero.
    pub fn lookup(&mut self, table: &[u64], index: &[Literal], bit: usize) -> Literal {
        match (table, index.split_last()) {
            ([], _) => FALSE,
            ([entry, ..], None) => [FALSE, TRUE][(entry >> bit & 1) as usize],
            (_, Some((&top, rest))) => {
                let half = 1usize.checked_shl(rest.len() as u32).unwrap_or(usize::MAX);
                let (lower, upper) = table.split_at(half.min(table.len()));
                let upper = self.lookup(if top == FALSE { &[] } else { upper }, rest, bit);
                let lower = self.lookup(if top == TRUE { &[] } else { lower }, rest, bit);
                self.select(top, upper, lower)
            }
        }
    }
}
