//! Re-executes a trace.
//!
//! The loop here takes one block's record at a time, and applies the events that fall before it.
//! `code` lifts each block once, and `machine` runs the result on concrete values and their
//! shadows. The replay checks itself as it goes: each address that it computes, and each branch,
//! must come out as recorded.
//!
//! Most flags that instructions write are never read. The trace already says which blocks come
//! next, so the loop looks ahead, and runs a variant of the block that leaves those flags out.

mod arguments;
mod code;
mod domain;
mod events;
mod machine;
mod memory;
mod registers;

use inscio_address::Address;

pub use domain::{Datum, Domain, Moment, Origin, State};

use crate::{Block, Event, Trace};
use code::{ALL_FLAGS, Code, Flags};
use events::Threads;
use machine::Machine;

/// How many blocks ahead are searched for what reads a flag, before it is taken to be read.
const MAX_LOOK_AHEAD: usize = 8;

const INSTRUCTION_EFFORT: u64 = 60;

/// How a replay went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The instructions that it ran.
    pub instructions: u64,
    /// How often it computed another address, or took a branch another way, than was recorded, or
    /// met a record that makes no sense. The lifter is wrong then, or the trace was damaged.
    pub mismatches: u64,
    /// Where the first mismatch showed.
    pub first_mismatch: Option<Address>,
    /// Whether it ended early because more memory was marked than it has room to follow.
    pub out_of_room: bool,
}

impl Summary {
    fn mismatch(&mut self, address: u64) {
        self.mismatches += 1;
        self.first_mismatch.get_or_insert(Address(address));
    }
}

/// Re-executes `trace` and tells `domain` of it. Time and memory grow no faster than the trace.
///
/// The tested process can write over its trace, so no record is trusted: after one that makes no
/// sense, the replay goes on from the next event.
pub fn replay<D: Domain>(trace: &Trace, domain: &mut D) -> Summary {
    let mut machine = Machine::new(domain, trace.modules.width());
    let summary = run(trace, &mut machine);
    machine.domain.finish(&State { registers: &machine.registers, memory: &machine.memory });
    inscio_effort::spend(summary.instructions * INSTRUCTION_EFFORT);
    summary
}

fn run<D: Domain>(trace: &Trace, machine: &mut Machine<'_, D>) -> Summary {
    let mut summary = Summary::default();
    let mut code = Code::new(trace);
    let mut threads = Threads::new();
    let mut events = trace.events.iter().peekable();
    let (mut position, mut last_address) = (0, 0);
    loop {
        let mut completed = usize::MAX;
        while let Some((_, event)) = events.next_if(|(at, _)| *at <= position) {
            machine.apply(event, &mut threads);
            if let Event::Faulted { completed: count } = event {
                completed = *count as usize;
            }
        }
        summary.out_of_room = machine.memory.is_full;
        if position >= trace.records.len() || summary.out_of_room || machine.domain.is_done() {
            return summary;
        }
        let record = &trace.records[position..];
        let until_event = events.peek().map_or(usize::MAX, |(at, _)| at - position);
        let before_event = &record[..until_event.min(record.len())];
        let Some((id, outline)) = next_block(&mut code, before_event) else {
            if !(trace.cut && before_event.len() == record.len()) {
                summary.mismatch(last_address);
            }
            position += before_event.len();
            continue;
        };
        position += outline.size;
        if machine.wrong_way.take() == Some(trace.blocks[id].address.0) {
            summary.mismatch(last_address);
        }

        let live = if outline.changes == 0 {
            0
        } else {
            outline.changes & live_flags(&mut code, &before_event[outline.size..])
        };
        let (variant, tables) = code.variant(id, live);
        machine.slots.add_constants(&tables.constants);
        for (id, steps) in variant.instructions.iter().take(completed) {
            let known = &mut tables.known[*id];
            let (instruction, occurrence) = (&known.instruction, known.executions);
            let (exact, cells) = (known.exact, &machine.registers.values);
            machine.domain.instruction(&Moment { instruction, id: *id, occurrence, exact, cells });
            if machine.domain.stops_here() {
                return summary;
            }
            last_address = instruction.ip();
            if !machine.run(&variant.steps[steps.clone()], record, instruction.next_ip()) {
                summary.mismatch(last_address);
            }
            known.executions += 1;
            summary.instructions += 1;
        }
    }
}

impl Trace {
    /// Those of its blocks that the run has entered.
    #[doc(hidden)]
    pub fn entered_blocks(&self) -> impl Iterator<Item = &Block> {
        let (mut code, mut is_entered) = (Code::new(self), vec![false; self.blocks.len()]);
        let (mut position, ends) = (0, self.events.iter().map(|(at, _)| *at));
        for end in ends.chain([self.records.len()]) {
            while let Some((id, outline)) =
                self.records.get(position..end).and_then(|it| next_block(&mut code, it))
            {
                (is_entered[id], position) = (true, position + outline.size);
            }
            position = end;
        }
        self.blocks
            .iter()
            .zip(is_entered)
            .filter_map(|(block, is_entered)| is_entered.then_some(&**block))
    }
}

/// The block whose record starts `records`, if there is such a block and its record is whole.
#[inline]
fn next_block(code: &mut Code<'_>, records: &[u8]) -> Option<(usize, code::BlockOutline)> {
    let id = u32::from_le_bytes(*records.first_chunk()?) as usize;
    Some((id, code.outline(id).filter(|outline| outline.size <= records.len())?))
}

/// The flags that may be read, by the blocks in `records` or later, before they are written.
#[inline]
fn live_flags(code: &mut Code<'_>, mut records: &[u8]) -> Flags {
    let (mut live, mut undecided) = (0, ALL_FLAGS);
    for _ in 0..MAX_LOOK_AHEAD {
        let Some((_, outline)) = next_block(code, records) else { break };
        live |= outline.reads & undecided;
        undecided &= !(outline.reads | outline.writes);
        if undecided == 0 {
            break;
        }
        records = &records[outline.size..];
    }
    live | undecided
}
