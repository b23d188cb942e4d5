//! Checksum tests, recognised by their shape: a value made of many bytes against a stored one.
//!
//! No algorithm is known by name. From a branch's condition, the search goes down through the nodes
//! that only combine results, as a `memcmp` has many of, to an equality or a difference. That is a
//! [`Check`] if one side is read from a few input bytes, the field, and the other condenses a run
//! of other bytes in several steps. A sum that covers its own field is instead compared with a
//! constant. Flipping leaves such branches out of its queries, and `inscio_carry` repairs them.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::expr::{Binary, Expr, Exprs, Op, Support};
use crate::function::UnaryFunction;

/// How many nodes may lie between a branch and the values that it compares: enough for `memcmp`.
const MAX_COMBINING_NODES: usize = 600;
/// The fewest bytes that a computed value covers.
const MIN_COVERED: usize = 4;
/// The most bytes that a stored value is read from: 64 bits as octal text.
const MAX_FIELD_BYTES: usize = 24;
/// How many nodes are searched for those bytes. Behind a decompressor, every value is made of all that came before.
const MAX_FIELD_NODES: usize = 2000;
/// The fewest bytes in a sum that includes its own field. Fewer are likely plain arithmetic.
const MIN_SELF_COVERED: usize = 12;
/// The fewest operations in a sum. An offset plus a size has fewer.
const MIN_SUM_STEPS: usize = 3;
/// How many of a sum's bytes are changed to see whether they count.
const SAMPLED_BYTES: usize = 8;
/// A check must decide its branch for each of these differences between its sides.
const TRIED_DIFFERENCES: [u64; 2] = [1, 0x40];
/// How far a field may lie behind the data, where a decoder's feedback makes it depend on both.
const MAX_TRAIL: usize = 8;

/// Two values that a branch wants equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Check {
    /// The field, as read from the input. A constant if the sum covers the field too.
    pub stored: Expr,
    /// The value worked out from the data.
    pub computed: Expr,
}

impl Check {
    /// Whether they were equal in the trace.
    pub fn passed(self, exprs: &Exprs) -> bool {
        exprs.value(self.stored) == exprs.value(self.computed)
    }
}

impl Exprs {
    /// The checks that the one bit of `condition` depends on: one, or one for each byte of a field.
    pub fn checks(&mut self, condition: Expr) -> Vec<Check> {
        self.search_checks(condition, &mut 0)
    }

    /// The same, which adds to `searched` the nodes that it has looked at.
    pub(crate) fn search_checks(&mut self, condition: Expr, searched: &mut usize) -> Vec<Check> {
        if self.support(condition).count() <= MIN_COVERED {
            return Vec::new();
        }
        let mut above = Vec::new();
        let mut found: Vec<(Expr, Check)> = Vec::new();
        let mut seen = FxHashSet::default();
        let mut pending = vec![condition];
        while let Some(expr) = pending.pop() {
            if self.support(expr).count() <= MIN_COVERED || !seen.insert(expr) {
                continue;
            }
            if let Some(check) = self.check_at(expr) {
                found.push((expr, check));
            } else if self.combines_results(expr) && above.len() < MAX_COMBINING_NODES {
                above.push(expr);
                pending.extend(self.op(expr).operands());
            }
        }
        *searched += seen.len();
        above.sort_unstable();
        // A vector comparison also has lanes past the field's end, which it then masks out. And a
        // test of one bit of a difference is a step in a CRC.
        let outcome = |failing| self.outcome(condition, &above, &found, failing);
        let passing = outcome(None);
        let matters = |node| {
            let decides = |difference| outcome(Some((node, difference))) != passing;
            TRIED_DIFFERENCES.into_iter().all(decides)
        };
        let matter = found.iter().filter(|&&(node, _)| matters(node));
        let checks: Vec<Check> = matter.map(|&(_, check)| check).collect();
        if checks.is_empty() {
            self.self_covering_check(condition).into_iter().collect()
        } else {
            checks
        }
    }

    /// Whether `expr` is of the kind that gathers the results of comparisons.
    fn combines_results(&self, expr: Expr) -> bool {
        match self.op(expr) {
            Op::Not(_) | Op::Extract(..) | Op::Concat(..) | Op::SignExtend(_) => true,
            Op::Select(..) | Op::Binary(Binary::And | Binary::Or | Binary::Below, ..) => true,
            Op::Binary(Binary::Equal | Binary::Add | Binary::Xor, _, b) => {
                self.is_constant(b) || self.width(b) == 1
            }
            // A count of mismatches, or a difference of two flags.
            Op::Binary(Binary::Sub, ..) => true,
            _ => false,
        }
    }

    /// The value of `condition` if every check passed but the one at a `failing` node, whose sides
    /// have the difference given.
    fn outcome(
        &self,
        condition: Expr,
        above: &[Expr],
        found: &[(Expr, Check)],
        failing: Option<(Expr, u64)>,
    ) -> u64 {
        let mut values = FxHashMap::default();
        for &(node, _) in found {
            let difference =
                failing.filter(|failing| failing.0 == node).map_or(0, |failing| failing.1);
            let is_equality = matches!(self.op(node), Op::Binary(Binary::Equal, ..));
            values.insert(node, if is_equality { u64::from(difference == 0) } else { difference });
        }
        for &node in above {
            let value = |operand| values.get(&operand).copied().unwrap_or(self.value(operand));
            let operands = self.op(node).map_operands(value);
            values.insert(node, self.recompute(node, operands));
        }
        values.get(&condition).copied().unwrap_or_default()
    }

    /// The check whose equality or difference `expr` is.
    fn check_at(&mut self, expr: Expr) -> Option<Check> {
        let Op::Binary(op @ (Binary::Equal | Binary::Xor | Binary::Sub), a, b) = self.op(expr)
        else {
            return None;
        };
        if self.width(a) < 8 {
            return None;
        }
        let direct = [(a, b), (b, a)].into_iter().find(|&(x, y)| self.is_field_for(x, y));
        if let Some((stored, computed)) = direct {
            return Some(Check { stored, computed });
        }
        // Compilers move a checksum's last step to the other side: `(sum ^ field) == ~0`.
        let (Binary::Equal, Op::Binary(step, x, y)) = (op, self.op(a)) else { return None };
        let (stored, rest) =
            [(x, y), (y, x)].into_iter().find(|&(x, y)| self.is_field_for(x, y))?;
        let computed = match step {
            Binary::Xor => self.binary(Binary::Xor, b, rest),
            Binary::Add => self.binary(Binary::Sub, b, rest),
            Binary::Sub if stored == x => self.binary(Binary::Add, b, rest),
            Binary::Sub => self.binary(Binary::Sub, rest, b),
            _ => return None,
        };
        Some(Check { stored, computed })
    }

    /// Whether `stored` looks like the field that holds the checksum `computed`.
    fn is_field_for(&self, stored: Expr, computed: Expr) -> bool {
        let (field, data) = (self.support(stored), self.support(computed));
        // Behind a decoder with feedback, a field depends on all the data before it.
        let trails = |later: Range<usize>, earlier: Range<usize>| {
            later.start == earlier.start
                && (earlier.end + 1..=earlier.end + MAX_TRAIL).contains(&later.end)
        };
        if trails(data.span(), field.span()) && field.count() >= MIN_COVERED {
            return false;
        }
        let is_small = (1..data.count().min(MAX_FIELD_BYTES + 1)).contains(&field.count());
        // Sizes and offsets that are worked out twice share their bytes. A field has its own.
        let is_own = |&byte: &usize| {
            self.depends_on_byte(stored, byte) != Some(false)
                && self.depends_on_byte(computed, byte) != Some(true)
        };
        let is_fed_back = trails(field.span(), data.span()) && data.count() >= MIN_SELF_COVERED;
        (is_small || is_fed_back)
            && self.is_sum(computed)
            && self.last_bytes_within(&[stored], 2, MAX_FIELD_NODES).iter().any(is_own)
    }

    /// Whether `expr` condenses a run of bytes, in several steps, so that each of them counts.
    fn is_sum(&self, expr: Expr) -> bool {
        let covered = self.support(expr);
        let bits = self.node(expr).maybe_set.count_ones() as usize;
        let span = covered.span();
        // It takes in three quarters of the bytes in its span, as far as a `Support` can count.
        let is_run = 4 * covered.count() >= 3 * span.len().min(Support::MAX_COUNT);
        let sampled =
            (0..SAMPLED_BYTES).map(|index| span.start + index * span.len() / SAMPLED_BYTES);
        let idle = sampled.filter(|&byte| self.depends_on_byte(expr, byte) == Some(false));
        covered.count() >= MIN_COVERED
            && 8 * covered.count() > bits
            && is_run
            && self.has_steps(expr)
            // The high digits of a weak hash hardly depend on its last bytes.
            && idle.take(SAMPLED_BYTES / 2).count() < SAMPLED_BYTES / 2
    }

    /// Whether it takes several operations to bring the bytes of `expr` together.
    fn has_steps(&self, expr: Expr) -> bool {
        let mut seen = FxHashSet::default();
        let mut pending = vec![expr];
        let mut steps = 0;
        while let Some(expr) = pending.pop().filter(|_| steps < MIN_SUM_STEPS) {
            let op = self.op(expr);
            let varies = op.operands().all(|operand| !self.is_constant(operand));
            steps += usize::from(varies && matches!(op, Op::Binary(..) | Op::Opaque(..)));
            pending.extend(op.operands().filter(|&operand| seen.insert(operand)));
        }
        steps == MIN_SUM_STEPS
    }

    /// Whether small changes to one input byte change `expr`, if that is cheap to tell.
    fn depends_on_byte(&self, expr: Expr, offset: usize) -> Option<bool> {
        if !self.support(expr).meets(Support::of_byte(offset)) {
            return Some(false);
        }
        let mut function = UnaryFunction::of_byte(self, expr, offset, |other| self.value(other))?;
        let byte = u64::from(self.traced_input()[offset]);
        let changes = [1, 2, 3].iter().any(|change| function.at(byte ^ change) != self.value(expr));
        (changes || self.is_exact(expr)).then_some(changes)
    }

    /// The check of a sum over data and field together, as in an IP header.
    fn self_covering_check(&self, mut condition: Expr) -> Option<Check> {
        if let Op::Not(inner) = self.op(condition) {
            condition = inner;
        }
        let Op::Binary(Binary::Equal, computed, stored) = self.op(condition) else { return None };
        // Behind a decoder with feedback, every test of a byte looks like this.
        let ones = self.node(computed).maybe_set;
        let is_byte_sum = ones == 0xff && [0, ones].contains(&self.value(stored));
        let is_wide = ones.count_ones() >= u16::BITS || is_byte_sum;
        let covered = self.support(computed);
        let is_blank = self.traced_input()[covered.span()].iter().all(|&byte| byte == 0);
        let is_long = covered.count() >= MIN_SELF_COVERED && !is_blank;
        (self.is_constant(stored) && is_wide && is_long && self.is_sum(computed))
            .then_some(Check { stored, computed })
    }
}
