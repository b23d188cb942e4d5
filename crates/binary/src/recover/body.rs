//! What following one function's code found.

use std::ops::Range;

use crate::flow::FlowGraph;

/// Where a call or a tail call goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    Local(u64),
    /// Through the import slot at this address.
    Import(u64),
}

/// How control passes to a callee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallKind {
    /// A call after which the code goes on.
    Call,
    /// A call that does not come back.
    FinalCall,
    /// A jump with the caller's frame gone.
    TailCall,
    /// A jump that is conditional or leaves a frame behind, as one into a cold part does.
    Branch,
}

#[derive(Clone, Copy)]
pub(crate) struct Call {
    pub site: u64,
    pub block: u32,
    pub callee: Callee,
    pub transfer: CallKind,
}

impl Call {
    pub fn is_jump(&self) -> bool {
        matches!(self.transfer, CallKind::TailCall | CallKind::Branch)
    }
}

/// One function's code.
#[derive(Default)]
pub(crate) struct Body {
    pub entry: u64,
    pub graph: FlowGraph,
    /// The length of every instruction, block by block.
    pub lengths: Vec<u8>,
    /// By block, then by address.
    pub calls: Vec<Call>,
    /// The edges that lead to landing pads, sorted.
    pub unwinds: Vec<(u32, u32)>,
    /// Blocks that return, or leave for a place unknown, sorted.
    pub returning: Vec<u32>,
    /// Ways out of the function that are one arm of a branch and have no block of their own.
    pub side_exits: u32,
    /// Code addresses that it takes.
    pub pointers: Vec<u64>,
    /// Places among the code that it reads as data, such as jump tables.
    pub data: Vec<Range<u64>>,
    /// Targets of jumps that were followed but could be tail calls.
    pub possible_tail_calls: Vec<u64>,
    /// It holds an instruction that no compiler emits, or runs out of the code.
    pub is_odd: bool,
    /// It pops what it never pushed, or runs into another function's middle.
    pub is_fragment: bool,
    /// It loads the stack pointer, and so can resume its caller without a `ret`.
    pub switches_stack: bool,
}

impl Body {
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.graph.blocks.iter().map(|block| block.range())
    }

    pub fn local_callees(&self) -> impl Iterator<Item = (u64, &Call)> {
        self.calls.iter().filter_map(|call| match call.callee {
            Callee::Local(address) => Some((address, call)),
            Callee::Import(_) => None,
        })
    }
}
