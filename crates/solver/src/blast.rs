//! Bit-blasting: expressions as circuits for the SAT solver.
//!
//! Only a few input bytes are free in a query. Every part of an expression that does not depend on
//! them becomes a constant, so the circuit stays small however long the path is.

use rustc_hash::FxHashMap;

use crate::circuit::{Circuit, FALSE, Literal, Word};
use crate::expr::{Binary, Expr, Exprs, Op, Support};
use crate::{Assignment, Budget};

/// What starting a SAT solver costs, in gates.
const SETUP_GATES: usize = 100;

/// Some expressions as functions of a few free input bytes.
pub(crate) struct Blasted {
    pub circuit: Circuit,
    /// The bits of each free byte, in the order given.
    pub bytes: Vec<Word>,
    /// The bits of each root, in the order given.
    pub roots: Vec<Word>,
}

/// Builds the circuit of `roots`, in which every byte but the `free` ones has its value in
/// `current`. `None` if it does not fit in the budget.
pub(crate) fn blast(
    exprs: &Exprs,
    roots: &[Expr],
    free: &[usize],
    current: &mut Assignment<'_>,
    budget: &mut Budget,
) -> Option<Blasted> {
    budget.gates = budget.gates.checked_sub(SETUP_GATES)?;
    let summary = free.iter().copied().map(Support::of_byte).collect();
    let cone = exprs.cone(roots, summary, budget.gates);
    budget.gates -= cone.as_ref().map_or(budget.gates, Vec::len);
    let mut circuit = Circuit::new();
    let bytes: Vec<Word> =
        free.iter().map(|_| (0..8).map(|_| circuit.variable()).collect()).collect();
    let free: FxHashMap<usize, &Word> = free.iter().copied().zip(&bytes).collect();
    let mut words: FxHashMap<Expr, Word> = FxHashMap::default();
    let mut word_of = |words: &FxHashMap<Expr, Word>, expr| {
        let fixed = || Circuit::constant(current.value(expr), exprs.width(expr).into());
        words.get(&expr).cloned().unwrap_or_else(fixed)
    };
    for expr in cone? {
        let word = match exprs.as_input(expr) {
            Some(offset) => free.get(&offset).map(|&word| word.clone()),
            None => {
                let operands: Vec<Word> =
                    exprs.op(expr).operands().map(|operand| word_of(&words, operand)).collect();
                blast_node(&mut circuit, exprs, expr, &operands)
            }
        };
        words.extend(word.map(|word| (expr, word)));
        if circuit.size() > budget.gates {
            budget.gates = 0;
            return None;
        }
    }
    budget.gates -= circuit.size();
    let roots = roots.iter().map(|&root| word_of(&words, root)).collect();
    Some(Blasted { circuit, bytes, roots })
}

fn blast_node(circuit: &mut Circuit, exprs: &Exprs, expr: Expr, operands: &[Word]) -> Option<Word> {
    let width = usize::from(exprs.width(expr));
    Some(match (exprs.op(expr), operands) {
        (Op::Not(_), [a]) => a.iter().map(|&bit| -bit).collect(),
        (Op::Binary(op, ..), [a, b]) => binary(circuit, op, a, b),
        (Op::Select(..), [condition, a, b]) => circuit.select_word(condition[0], a, b),
        (Op::Extract(_, low), [a]) => a[usize::from(low)..][..width].to_vec(),
        (Op::Concat(..), [upper, lower]) => [&lower[..], upper].concat(),
        (Op::SignExtend(_), [a]) => (0..width).map(|bit| a[bit.min(a.len() - 1)]).collect(),
        (Op::Lookup(table, _), [index]) => {
            (0..width).map(|bit| circuit.lookup(exprs.entries(table), index, bit)).collect()
        }
        _ => return None,
    })
}

fn binary(circuit: &mut Circuit, op: Binary, a: &[Literal], b: &[Literal]) -> Word {
    let top = a.len() - 1;
    let pairs = a.iter().copied().zip(b.iter().copied());
    let reversed = |word: &[Literal]| word.iter().rev().copied().collect::<Word>();
    match op {
        Binary::Add => circuit.add(a, b, FALSE),
        Binary::Sub => circuit.subtract(a, b),
        Binary::Mul => circuit.multiply(a, b),
        Binary::MulHigh => {
            circuit.multiply(&[a, &vec![FALSE; a.len()]].concat(), b).split_off(a.len())
        }
        Binary::Div => circuit.divide(a, b).0,
        Binary::Rem => circuit.divide(a, b).1,
        Binary::And => pairs.map(|(a, b)| circuit.and(a, b)).collect(),
        Binary::Or => pairs.map(|(a, b)| circuit.or(a, b)).collect(),
        Binary::Xor => pairs.map(|(a, b)| circuit.xor(a, b)).collect(),
        Binary::ShiftLeft => reversed(&circuit.shift_down(&reversed(a), b, FALSE)),
        Binary::ShiftRight => circuit.shift_down(a, b, FALSE),
        Binary::ShiftRightSigned => circuit.shift_down(a, b, a[top]),
        Binary::Equal => vec![circuit.equal(a, b)],
        Binary::Below => vec![circuit.below(a, b)],
        Binary::Less => {
            // With the sign bits inverted, signed order is unsigned order.
            let biased = |word: &[Literal]| [&word[..top], &[-word[top]]].concat();
            vec![circuit.below(&biased(a), &biased(b))]
        }
    }
}
