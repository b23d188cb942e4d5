//! A misuse of the heap in words, and its moment in a trace.
//!
//! The heap checker has an allocator of its own, so its addresses mean nothing in a traced run. The
//! bad execution is found again by what it does: it touches a block of the same size, from the same
//! call, at the same offset.

use std::collections::BTreeMap;

use inscio_address::Format;
use inscio_address::{Address, Location};
use inscio_engine::heap::{HeapAccess, HeapBlock, HeapError, Misuse};
use inscio_findings::Finding;
use inscio_semantics::Cell;
use inscio_taint::first_arguments;
use inscio_trace::{Moment, Trace};
use serde::Serialize;

use super::code;
use super::state::{Access, AccessKind, CpuState, RAX, RSP, ValueSource};
use super::visit::visit;
use crate::{Frame, Symbolizer};

/// The arguments whose product may be the size that an allocator's routine is asked for.
const SIZE_ARGUMENTS: [&[usize]; 4] = [&[0], &[0, 1], &[1], &[2]];

/// A routine of 32-bit Windows takes its arguments off the stack.
const MAX_OWN_ARGUMENTS: u64 = 16;

/// What the heap checker says, with its stacks named.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Block {
    /// What was wrong.
    pub misuse: Misuse,
    /// That in words, with the sizes.
    pub description: String,
    /// The block's size, unless what was freed is no block.
    pub size: Option<u64>,
    /// The first bad byte's distance from its start.
    pub offset: Option<i64>,
    /// The stack that allocated it; empty if that was before the checker started.
    pub allocated: Vec<Frame>,
    /// The stack that freed it; empty while it is in use.
    pub freed: Vec<Frame>,
}

impl Block {
    pub(super) fn new(error: &HeapError, symbolizer: &Symbolizer) -> Self {
        let stack = |frames| symbolizer.name_all(frames);
        let block = error.block.as_ref();
        Self {
            misuse: error.misuse,
            description: describe(error),
            size: block.map(|block| block.size),
            offset: block.map(|block| block.offset),
            allocated: block.map(|block| stack(&block.allocated)).unwrap_or_default(),
            freed: block.map(|block| stack(&block.freed)).unwrap_or_default(),
        }
    }
}

pub(super) fn access(error: &HeapError) -> Access {
    let kind = match error.access {
        HeapAccess::Read => AccessKind::Read,
        HeapAccess::Write => AccessKind::Write,
        HeapAccess::Free => AccessKind::Free,
    };
    Access { kind, address: None, length: Some(error.length).filter(|&length| length > 0) }
}

fn describe(error: &HeapError) -> String {
    let access = access(error);
    let Some(HeapBlock { size, offset, .. }) = error.block else {
        return format!("{access} is given what is no heap block");
    };
    let block = format!("block of {size} byte{}", if size == 1 { "" } else { "s" });
    match error.misuse {
        Misuse::Overflow => format!("{access} runs past the end of a {block}, at offset {offset}"),
        Misuse::Underflow => format!("{access} starts before a {block}, at offset {offset}"),
        Misuse::UseAfterFree => format!("{access} uses a freed {block}, at offset {offset}"),
        Misuse::DoubleFree => format!("a {block} is freed twice"),
        Misuse::InvalidFree => format!("{access} is given offset {offset} of a {block}"),
    }
}

/// The execution in a trace that misuses the heap.
#[derive(Clone, Debug)]
pub(crate) struct BadExecution {
    /// The instruction, and how often it has run before.
    pub execution: (Address, u64),
    /// False if it is only the last execution from the right caller.
    pub is_certain: bool,
    pub(super) state: CpuState,
    /// Where the bad address comes from.
    pub(super) source: ValueSource,
    /// Whether it is the entry of a routine whose third argument is the access's length.
    pub(super) is_sized_call: bool,
    pub(super) allocation: Option<Allocation>,
}

/// A call of the allocator for a block like the one that is misused.
#[derive(Clone, Debug)]
pub(super) struct Allocation {
    pub execution: (Address, u64),
    pub size_in: Vec<usize>,
    is_freed: bool,
}

impl BadExecution {
    /// That of `finding`. With no block to know it by, it is the last one.
    pub fn find(trace: &Trace, finding: &Finding, symbolizer: &Symbolizer) -> Option<Self> {
        let place = finding.frames.first().filter(|_| finding.is_misuse())?;
        let error = finding.heap.as_ref();
        let find = |frames: &[Location], depth: usize| trace.modules.find(frames.get(depth)?);
        let block = error.and_then(|error| error.block.as_ref());
        let mut search = MisuseSearch {
            access: error.map(access),
            block,
            state: CpuState::at(trace, symbolizer, place)?,
            is_entry: code::is_entry(symbolizer, place),
            caller: find(&finding.frames, 1),
            allocator: block.and_then(|block| find(&block.allocated, 0)),
            freer: block.and_then(|block| find(&block.freed, 0)),
            arguments: first_arguments(&trace.modules),
            freed_argument: first_arguments(&trace.modules)
                [if trace.modules.iter().any(|it| it.format == Format::Pe) { 2 } else { 0 }],
            word_size: trace.modules.width().word_size(),
            returns_to: Address(0),
            pending: None,
            blocks: BTreeMap::new(),
            executions: 0,
            found: None,
        };
        visit(trace, |moment| search.look_at(moment));
        let is_only = search.executions == 1;
        search.found.map(|found| Self { is_certain: found.is_certain || is_only, ..found })
    }
}

struct MisuseSearch<'a> {
    access: Option<Access>,
    block: Option<&'a HeapBlock>,
    state: CpuState,
    /// Whether the misuse is at the start of a routine that the checker stands in for.
    is_entry: bool,
    caller: Option<Address>,
    allocator: Option<Address>,
    freer: Option<Address>,
    /// The registers of a routine's first arguments.
    arguments: [usize; 3],
    /// The one with the block that is freed. On Windows, a heap and flags come first.
    freed_argument: usize,
    word_size: u64,
    /// Where the latest call returns to.
    returns_to: Address,
    /// The stack pointer that the allocator's running call returns with, and what it was asked.
    pending: Option<(u64, Option<Allocation>)>,
    /// The blocks of the right size, by address.
    blocks: BTreeMap<u64, Allocation>,
    executions: u64,
    found: Option<BadExecution>,
}

impl MisuseSearch<'_> {
    /// True once the search is over.
    fn look_at(&mut self, moment: &Moment<'_>) -> bool {
        let register = |index: usize| moment.cell(Cell::general(index as u8));
        let address = moment.address();
        let has_returned =
            |(stack, _): &mut (u64, _)| register(RSP).wrapping_sub(*stack) <= MAX_OWN_ARGUMENTS;
        if let Some((_, allocation)) = self.pending.take_if(has_returned) {
            match allocation {
                Some(allocation) => drop(self.blocks.insert(register(RAX), allocation)),
                // The real allocator uses freed memory again, where the checker's does not.
                None if self.freer.is_none() => drop(self.blocks.remove(&register(RAX))),
                None => {}
            }
        }
        if address == self.state.rip && (!self.is_entry || self.caller == Some(self.returns_to)) {
            self.state.general = std::array::from_fn(register);
            self.state.fs_base = moment.cell(Cell::FS_BASE);
            self.executions += 1;
            self.found = self.judge((address, moment.occurrence));
        }
        if Some(address) == self.freer {
            self.blocks
                .entry(register(self.freed_argument))
                .and_modify(|block| block.is_freed = true);
        }
        if Some(address) == self.allocator && self.pending.is_none() {
            let size = self.block.map(|block| block.size);
            let product =
                |of: &[usize]| of.iter().try_fold(1, |all: u64, &it| all.checked_mul(register(it)));
            let size_in = SIZE_ARGUMENTS
                .into_iter()
                .map(|of| of.iter().map(|&it| self.arguments[it]).collect::<Vec<_>>())
                .find(|arguments| product(arguments) == size);
            let execution = (address, moment.occurrence);
            let allocation =
                size_in.map(|size_in| Allocation { execution, size_in, is_freed: false });
            self.pending = Some((register(RSP).wrapping_add(self.word_size), allocation));
        }
        if moment.instruction.is_call_near() || moment.instruction.is_call_near_indirect() {
            self.returns_to = Address(moment.instruction.next_ip());
        }
        self.found.as_ref().is_some_and(|found| found.is_certain)
    }

    fn judge(&self, execution: (Address, u64)) -> Option<BadExecution> {
        let (wanted, general) = (self.access.as_ref(), &self.state.general);
        let (kind, length) = (wanted.map(|it| it.kind), wanted.and_then(|it| it.length));
        let mut pointers: Vec<(u64, ValueSource)> = (self.state.accesses().into_iter())
            .filter(|used| !used.covers(Address(general[RSP].wrapping_sub(self.word_size))))
            .filter_map(|used| Some((used.access.address?.0, used.source)))
            .collect();
        if self.is_entry {
            let [first, second, _] = self.arguments;
            let arguments = match kind {
                Some(AccessKind::Free) => vec![self.freed_argument],
                Some(AccessKind::Read) => vec![second, first],
                _ => vec![first, second],
            }
            .into_iter();
            pointers.extend(
                arguments.map(|index| (general[index], ValueSource::Registers(vec![index]))),
            );
        }
        let offset = self.block.map_or(0, |block| block.offset);
        let hit = pointers.iter().find_map(|(pointer, source)| {
            let lowest = pointer.wrapping_sub(offset as u64);
            let mut near = self.blocks.range(lowest..lowest.saturating_add(length.unwrap_or(1)));
            Some((source, near.find(|(_, block)| block.is_freed == self.freer.is_some())?.1))
        });
        Some(BadExecution {
            execution,
            is_certain: hit.is_some(),
            state: self.state.clone(),
            source: hit
                .map(|hit| hit.0)
                .or(pointers.first().map(|pointer| &pointer.1))
                .cloned()
                .unwrap_or(ValueSource::Registers(Vec::new())),
            is_sized_call: self.is_entry && Some(general[self.arguments[2]]) == length,
            allocation: hit.map(|hit| hit.1.clone()),
        })
    }
}
