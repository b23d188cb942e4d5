//! Inverting a decoder: finding the input for which decoded data has the values wanted.
//!
//! Each decoded byte is an expression over input bytes, so [`invert`] asks the solver for the
//! wanted values. Lighter goals keep the rest of the decoded buffer as it was, and the decoder on
//! its path. That is enough for a decoder without branches on the data, such as xor or a
//! substitution table.
//!
//! Hex and base64 decoders branch on each character's class: digit, capital and so on. A trace then
//! shows one class for each place. [`rewrite`] puts characters of other classes there and traces
//! again, until the solver can meet every goal.

use inscio_address::Address;
use inscio_engine::Inspector;
use inscio_solver::{
    Assignment, Budget, ConstraintKind, Expr, Failure, Goal, Path, Support, Until, solve,
};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::tracing::trace_path;

/// The weight of a goal for a byte that should only stay as it is.
pub(crate) const KEEP_WEIGHT: u8 = 4;
/// The weight for the rest of the buffer that a wanted byte was decoded into.
const CONTEXT_WEIGHT: u8 = 3;
/// The weight of a branch of the traced path, where the data goes first.
pub(crate) const PATH_WEIGHT: u8 = 1;
/// How many traces [`rewrite`] may take.
const MAX_REWRITE_TRACES: usize = 24;
/// Characters of the classes that hex and base64 have, for a sample that lacks one.
const CLASS_EXAMPLES: &[u8] = b"0aA/+";

/// What to keep when the data that should stay and the traced path cannot both be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Priority {
    Data,
    Path,
    /// The path is not even tried.
    DataOnly,
}

/// An input that gives the wanted values if the decoder still takes the traced branches.
#[derive(Clone, Debug)]
pub(crate) struct Inversion {
    pub input: Vec<u8>,
    /// Whether it takes some other branch.
    pub leaves_path: bool,
}

/// Changes `start` to meet `wanted`, and to keep the rest of the decoded data and the path.
pub(crate) fn invert(
    path: &Path,
    start: &[u8],
    wanted: &[Goal],
    priority: Priority,
    budget: &mut Budget,
) -> Result<Inversion, Failure> {
    let mut goals = wanted.to_vec();
    // In a chained decoding, one changed byte would garble those after it.
    for &(_, expr) in buffer(path, wanted) {
        if !wanted.iter().any(|goal| goal.weight == Goal::HARD && goal.expr == expr) {
            goals.push(path.exprs.goal_to_keep(expr, CONTEXT_WEIGHT));
        }
    }
    let data = goals.len();
    let roots: Vec<Expr> = goals.iter().map(|goal| goal.expr).collect();
    let weight = if priority == Priority::Path { KEEP_WEIGHT + 1 } else { PATH_WEIGHT };
    if priority != Priority::DataOnly {
        goals.extend(path.goals_near(&roots, path.constraints.len(), weight));
    }
    let solution = solve(&path.exprs, start, &goals, budget)?;
    Ok(Inversion { leaves_path: solution.unmet.last() >= Some(&data), input: solution.input })
}

/// The buffer last decoded from the bytes that the hard goals depend on.
pub(crate) fn buffer<'a>(path: &'a Path, wanted: &[Goal]) -> &'a [(Address, Expr)] {
    let hard = wanted.iter().filter(|goal| goal.weight == Goal::HARD);
    let bytes: Support = hard.map(|goal| path.exprs.support(goal.expr)).collect();
    let touched =
        |run: &&Vec<(Address, Expr)>| run.iter().any(|&(_, e)| path.exprs.support(e).meets(bytes));
    // Expressions are numbered as they are made, so a higher one was computed later.
    let latest =
        path.decoded().iter().filter(touched).max_by_key(|run| (run[run.len() / 2].1, run.len()));
    latest.map_or(&[], Vec::as_slice)
}

/// Meets `wanted` behind a decoder that branches on each character, as those of hex and base64 do.
///
/// A trace shows how one class of characters is decoded at each place. Where the value wanted is
/// out of that class's reach, this puts a character of another class there and traces again.
/// `inversion` is what [`invert`] gave; `None` comes back if that cannot be bettered.
pub(crate) fn rewrite(
    inspector: &mut dyn Inspector,
    path: &Path,
    wanted: &[Goal],
    inversion: Option<&Inversion>,
) -> Result<Option<Vec<u8>>> {
    let buffer = buffer(path, wanted);
    let can_improve = inversion.is_none_or(|found| found.leaves_path);
    let Some(&(last, _)) = buffer.last().filter(|_| can_improve) else { return Ok(None) };
    let mut input = inversion.map_or(path.exprs.traced_input(), |found| &found.input).to_vec();
    let direct: FxHashMap<Expr, u64> = wanted.iter().map(|goal| (goal.expr, goal.value)).collect();
    let mut assignment = Assignment::new(&path.exprs, &input);
    let targets: Vec<DecodedByte> = (buffer.iter())
        .map(|&(address, expr)| DecodedByte {
            address,
            value: direct.get(&expr).copied().unwrap_or_else(|| assignment.value(expr)),
            bytes: path.exprs.support(expr),
        })
        .collect();

    let bytes: Support = targets.iter().map(|target| target.bytes).collect();
    let encoded = &path.exprs.traced_input()[bytes.span()];
    let is_text = encoded.iter().all(|c| c.is_ascii_graphic() || c.is_ascii_whitespace());
    let mut classes = Classes::new(encoded);
    if !is_text || !classes.switch(path, &targets, &mut input) {
        return Ok(None);
    }
    for _ in (0..MAX_REWRITE_TRACES).take_while(|_| !inscio_effort::is_overdue()) {
        let path = trace_path(inspector, &input, Until::Decoded(last))?;
        if !path.has_arrived {
            break;
        }
        let decoded = targets.iter().filter_map(|target| target.goal(&path));
        let mut goals: Vec<Goal> = decoded.collect();
        goals.extend(class_goals(&path));
        let Ok(solution) = solve(&path.exprs, &input, &goals, &mut Budget::default()) else {
            break;
        };
        input = solution.input;
        if solution.unmet.is_empty() {
            return Ok(Some(input));
        }
        if !classes.switch(&path, &targets, &mut input) {
            break;
        }
    }
    Ok(None)
}

/// A decoded byte in memory.
struct DecodedByte {
    address: Address,
    /// The value wanted.
    value: u64,
    /// The input bytes that it came from in the sample.
    bytes: Support,
}

impl DecodedByte {
    fn goal(&self, path: &Path) -> Option<Goal> {
        let expr = path.memory_byte(self.address)?.expr;
        Some(Goal { expr, value: self.value, weight: KEEP_WEIGHT })
    }
}

/// The branches on single characters.
fn class_goals(path: &Path) -> impl Iterator<Item = Goal> {
    let exprs = &path.exprs;
    let branches = path.constraints.iter().filter(|c| c.kind != ConstraintKind::Pin);
    let single = branches.filter(|c| exprs.support(c.expr).span().len() == 1);
    single.map(|c| exprs.goal_to_keep(c.expr, PATH_WEIGHT))
}

/// The classes of characters that have been tried at each place. A class is the set of byte values
/// for which the decoder takes the same branches.
struct Classes {
    alphabet: Vec<u8>,
    tried: FxHashMap<usize, [bool; 256]>,
    /// The places where the last switch had run out of classes.
    exhausted: Vec<usize>,
}

impl Classes {
    fn new(encoded: &[u8]) -> Self {
        let mut alphabet = encoded.to_vec();
        alphabet.retain(|c| c.is_ascii_graphic() && !b"+/".contains(c));
        alphabet.sort_unstable();
        alphabet.dedup();
        // The larger a class, the likelier it is the one needed.
        alphabet.sort_by_key(|c| (!c.is_ascii_alphanumeric(), c.is_ascii_digit()));
        alphabet.extend(CLASS_EXAMPLES);
        Self { alphabet, tried: FxHashMap::default(), exhausted: Vec::new() }
    }

    /// Puts a character of a new class wherever `input` has one that leaves `path`.
    fn switch(&mut self, path: &Path, targets: &[DecodedByte], input: &mut [u8]) -> bool {
        let mut classes: FxHashMap<usize, [bool; 256]> = FxHashMap::default();
        for goal in class_goals(path) {
            let offset = path.exprs.support(goal.expr).span().start;
            let Some(kept) = path.exprs.values_that_keep(goal.expr, offset) else { continue };
            let class = classes.entry(offset).or_insert([true; 256]);
            class.iter_mut().zip(kept).for_each(|(member, kept)| *member &= kept);
        }
        let mut assignment = Assignment::new(&path.exprs, input);
        let is_wrong = |target: &&DecodedByte| {
            target.goal(path).is_some_and(|goal| assignment.value(goal.expr) != goal.value)
        };
        let wrong: Vec<Support> =
            targets.iter().filter(is_wrong).map(|target| target.bytes).collect();
        let mut switched = false;
        let exhausted = std::mem::take(&mut self.exhausted);
        for (offset, class) in classes {
            // A class of one decodes to a constant, so no solution ever steps out of it.
            let is_alone = class.iter().filter(|&&member| member).count() == 1;
            let is_near = |bytes: &Support| {
                (bytes.span().start.saturating_sub(1)..=bytes.span().end).contains(&offset)
            };
            let is_stuck =
                is_alone && (wrong.iter().any(is_near) || exhausted.contains(&(offset + 1)));
            if class[usize::from(input[offset])] && !is_stuck {
                continue;
            }
            let tried = self.tried.entry(offset).or_insert([false; 256]);
            tried.iter_mut().zip(class).for_each(|(tried, member)| *tried |= member);
            let untried = |tried: &[bool; 256]| {
                self.alphabet.iter().copied().find(|&c| !tried[usize::from(c)])
            };
            if untried(tried).is_none() {
                // A neighbour was to blame when the right class was here.
                *tried = class;
                self.exhausted.push(offset);
            }
            input[offset] = untried(tried).unwrap_or(path.exprs.traced_input()[offset]);
            switched = true;
        }
        switched
    }
}
