//! Goals as an SMT-LIB script, for another solver to check.

use std::collections::BTreeSet;

use crate::Goal;
use crate::expr::{Binary, Expr, Exprs, Op};

/// A `QF_BV` script that is satisfiable if all `goals` can be met. Input byte N is `inN`.
pub fn to_smt_lib(exprs: &Exprs, goals: &[Goal]) -> String {
    let mut nodes = BTreeSet::new();
    let mut pending: Vec<Expr> = goals.iter().map(|goal| goal.expr).collect();
    while let Some(expr) = pending.pop() {
        if nodes.insert(expr) {
            pending.extend(exprs.op(expr).operands());
        }
    }
    let mut script = String::from("(set-logic QF_BV)\n");
    script.extend(nodes.into_iter().filter_map(|expr| definition(exprs, expr)));
    for goal in goals {
        let value = number(goal.value, exprs.width(goal.expr));
        script += &format!("(assert (= {} {value}))\n", name(exprs, goal.expr));
    }
    script + "(check-sat)\n"
}

fn name(exprs: &Exprs, expr: Expr) -> String {
    match exprs.op(expr) {
        Op::Constant | Op::Opaque(..) => number(exprs.value(expr), exprs.width(expr)),
        Op::Input(offset) => format!("in{offset}"),
        _ => format!("e{}", expr.index()),
    }
}

/// The line that gives the name of `expr` its meaning; `None` if that is a number.
fn definition(exprs: &Exprs, expr: Expr) -> Option<String> {
    let (width, name) = (exprs.width(expr), |expr| name(exprs, expr));
    let term = match exprs.op(expr) {
        Op::Constant | Op::Opaque(..) => return None,
        Op::Input(_) => return Some(format!("(declare-const {} (_ BitVec 8))\n", name(expr))),
        Op::Not(a) => format!("(bvnot {})", name(a)),
        Op::Binary(op, a, b) => binary(op, &name(a), &name(b), width),
        Op::Select(c, a, b) => format!("(ite (= {} #b1) {} {})", name(c), name(a), name(b)),
        Op::Extract(a, low) => format!("((_ extract {} {low}) {})", low + width - 1, name(a)),
        Op::Concat(a, b) => format!("(concat {} {})", name(a), name(b)),
        Op::SignExtend(a) => format!("((_ sign_extend {}) {})", width - exprs.width(a), name(a)),
        Op::Lookup(table, index) => {
            let (entries, mut cases) = (exprs.entries(table), String::new());
            for (at, &entry) in (0..).zip(entries) {
                let at = number(at, exprs.width(index));
                cases += &format!("(ite (= {} {at}) {} ", name(index), number(entry, width));
            }
            cases + &number(0, width) + &")".repeat(entries.len())
        }
    };
    Some(format!("(define-fun {} () (_ BitVec {width}) {term})\n", name(expr)))
}

fn number(value: u64, width: u8) -> String {
    format!("(_ bv{value} {width})")
}

fn binary(op: Binary, a: &str, b: &str, width: u8) -> String {
    let function = match op {
        Binary::MulHigh => {
            let [a, b] = [a, b].map(|operand| format!("((_ zero_extend {width}) {operand})"));
            return format!("((_ extract {} {width}) (bvmul {a} {b}))", 2 * width - 1);
        }
        Binary::Add => "bvadd",
        Binary::Sub => "bvsub",
        Binary::Mul => "bvmul",
        Binary::Div => "bvudiv",
        Binary::Rem => "bvurem",
        Binary::And => "bvand",
        Binary::Or => "bvor",
        Binary::Xor => "bvxor",
        Binary::ShiftLeft => "bvshl",
        Binary::ShiftRight => "bvlshr",
        Binary::ShiftRightSigned => "bvashr",
        Binary::Equal => "=",
        Binary::Below => "bvult",
        Binary::Less => "bvslt",
    };
    let term = format!("({function} {a} {b})");
    if op.compares() { format!("(ite {term} #b1 #b0)") } else { term }
}
