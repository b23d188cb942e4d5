//! Finds the branch that keeps each piece of code from running.
//!
//! A *gate* is a branch that ran and has a side that never did. One breadth-first search, from all
//! such sides through the blocks and calls that never ran, gives each block its nearest gate.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use iced_x86::{ConditionCode, FlowControl, Instruction};
use inscio_address::{FileAddress, Location};
use inscio_binary::{Function, Listing};

use super::ModuleCode;

/// How many instructions of a gate's block are shown.
const SHOWN_INSTRUCTIONS: usize = 8;
/// A comparison may test the result of a call that is at most this many instructions before it.
const MAX_CALL_DISTANCE: usize = 3;

/// A branch with a side that never ran. Its text is not escaped.
pub(crate) struct Gate {
    /// The comparison; or the branch, if its block has none.
    pub location: Location,
    pub function: String,
    /// The comparison and the branch, after the call whose result they may test.
    pub test: String,
    /// Whether it jumps through a table.
    pub is_switch: bool,
    /// Whether it asks only if two values are equal.
    pub tests_equality: bool,
    /// The function whose result it may test.
    pub callee: Option<String>,
    /// Where that call returns to.
    pub return_address: Option<FileAddress>,
    /// Where its sides that never ran start.
    pub missed: Vec<FileAddress>,
    /// The end of its block.
    pub code: Vec<(FileAddress, String)>,
    /// How many blocks that never ran have it as their nearest gate.
    pub behind: usize,
    /// The first input that came to it.
    pub input: usize,
}

/// The shortest way from code that ran to a function that did not.
pub(crate) struct Route {
    pub gate: Gate,
    /// The functions between the two, which never ran either.
    pub through: Vec<String>,
}

/// What refers to a function that no gate leads to.
pub(crate) enum Referrer {
    /// Code that ran, in this function; but no call came of that.
    Named(String),
    /// Only code that no gate leads to either, as in this function.
    Remote(String),
    /// No instruction of its module.
    Nothing,
}

/// A function's entry, and an index into its blocks.
type Node = (FileAddress, usize);

/// Where the code that ran ends, in one module.
pub(super) struct Frontier<'a> {
    code: &'a ModuleCode,
    listing: &'a Listing<'a>,
    /// For each block behind a gate, that gate and the block before it on the way.
    ways: HashMap<Node, (Node, Node)>,
    /// For each gate, how many blocks lie behind it.
    behind: HashMap<Node, usize>,
    /// For each function, one that refers to it, and whether that code ran.
    users: HashMap<FileAddress, (&'a Function, bool)>,
}

impl<'a> Frontier<'a> {
    pub fn new(code: &'a ModuleCode, listing: &'a Listing<'a>) -> Self {
        let mut users = HashMap::new();
        let mut edges = HashMap::<Node, Vec<Node>>::new();
        let mut work = VecDeque::new();
        for function in code.binary.functions().iter().filter(|function| !function.is_stub) {
            for (index, block) in function.blocks().enumerate() {
                let (node, has_run) =
                    ((function.address, index), code.hit.contains_key(&block.start));
                let mut next: Vec<_> = function.successors(index).map(|to| (node.0, to)).collect();
                let instructions: Vec<_> = listing.instructions(block).collect();
                let used = instructions.iter().filter_map(|at| listing.referent(at));
                for used in used.filter(|used| !used.is_stub && used.address != node.0) {
                    next.push((used.address, 0));
                    if has_run || !users.contains_key(&used.address) {
                        users.insert(used.address, (function, has_run));
                    }
                }
                if !has_run {
                    edges.insert(node, next);
                } else if instructions.last().is_some_and(is_choice) {
                    let target = instructions.last().map(Instruction::near_branch_target);
                    next.retain(|to| to.0 == node.0 || Some(to.0.0) == target);
                    work.extend(next.into_iter().map(|side| (side, node, node)));
                }
            }
        }
        let (mut ways, mut behind) = (HashMap::new(), HashMap::new());
        while let Some((node, gate, before)) = work.pop_front() {
            let Some(next) = edges.remove(&node) else { continue };
            ways.insert(node, (gate, before));
            *behind.entry(gate).or_default() += 1;
            work.extend(next.into_iter().map(|to| (to, gate, node)));
        }
        Self { code, listing, ways, behind, users }
    }

    /// The `count` gates with the most blocks behind them.
    pub fn widest(&self, count: usize) -> impl Iterator<Item = Gate> {
        let mut gates: Vec<_> = self.behind.iter().map(|(&at, &n)| (Reverse(n), at)).collect();
        gates.sort_unstable();
        gates.into_iter().take(count).filter_map(|(_, node)| self.gate(node))
    }

    /// The way to the function at `entry`, if it lies behind a gate.
    pub fn way_to(&self, entry: FileAddress) -> Option<Route> {
        let &(start, _) = self.ways.get(&(entry, 0))?;
        let before = |node: &Node| self.ways.get(node).map(|&(_, before)| before);
        let mut entries: Vec<_> =
            std::iter::successors(Some((entry, 0)), before).map(|node| node.0).collect();
        entries.dedup();
        let between = entries.iter().rev().filter(|&&at| at != entry && at != start.0);
        let between = between.filter_map(|&at| self.code.binary.function_at(at));
        let through = between.map(|function| function.label().into()).collect();
        Some(Route { gate: self.gate(start)?, through })
    }

    pub fn use_of(&self, entry: FileAddress) -> Referrer {
        match self.users.get(&entry) {
            Some((user, true)) => Referrer::Named(user.label().into()),
            Some((user, false)) => Referrer::Remote(user.label().into()),
            None => Referrer::Nothing,
        }
    }

    fn gate(&self, node: Node) -> Option<Gate> {
        let function = self.code.binary.function_at(node.0)?;
        let block = function.blocks().nth(node.1)?;
        let all: Vec<_> = self.listing.instructions(block.clone()).collect();
        let (branch, rest) = all.split_last()?;
        let sets_flags = |at: &Instruction| at.rflags_modified() & branch.rflags_read() != 0;
        let comparison = rest.iter().rposition(sets_flags);
        let call = comparison
            .and_then(|index| rest[..index].iter().rev().take(MAX_CALL_DISTANCE).find(is_call));
        let comparison = comparison.map(|index| &rest[index]);
        let test = call.into_iter().chain(comparison).chain([branch]);
        let line = |at: &Instruction| (FileAddress(at.ip()), self.listing.text(at));
        let starts = Vec::from_iter(function.blocks().map(|block| block.start));
        let sides = function.successors(node.1).map(|index| starts[index]);
        let target = self.listing.referent(branch).map(|function| function.address);
        Some(Gate {
            location: self.code.locate(FileAddress(comparison.unwrap_or(branch).ip())),
            function: function.label().into(),
            test: test.map(|at| self.listing.text(at)).collect::<Vec<_>>().join("; "),
            is_switch: branch.flow_control() == FlowControl::IndirectBranch,
            tests_equality: matches!(branch.condition_code(), ConditionCode::e | ConditionCode::ne),
            callee: call.and_then(|it| self.listing.referent(it)).map(|it| it.label().into()),
            return_address: call.map(|it| FileAddress(it.next_ip())),
            missed: sides.chain(target).filter(|side| !self.code.hit.contains_key(side)).collect(),
            code: all[all.len().saturating_sub(SHOWN_INSTRUCTIONS)..].iter().map(line).collect(),
            behind: *self.behind.get(&node)?,
            input: *self.code.hit.get(&block.start)?,
        })
    }
}

fn is_choice(instruction: &Instruction) -> bool {
    let flow = instruction.flow_control();
    matches!(flow, FlowControl::ConditionalBranch | FlowControl::IndirectBranch)
}

fn is_call(instruction: &&Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}
