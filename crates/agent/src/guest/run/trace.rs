//! The events that the agent adds to a trace.
//!
//! Translated code records what the program's instructions do. Whatever the agent does to memory
//! and registers in their place, such as serving input or switching threads, has to be recorded
//! here, or the host could not re-execute the trace. All of it does nothing unless a trace is being
//! made.

use crate::guest::cpu;
use crate::guest::prelude::*;

/// Adds an event to the trace, if one is being made.
#[inline]
pub fn record(kind: EventKind, values: [u64; 3]) {
    if job().tracing == 0 {
        return;
    }
    if Host.events.count as usize >= Host.events.records.len() {
        Host.ask(Request::Drain, []);
    }
    let position = (Host.cpu.cursor - WINDOW.start) as u32;
    let events = &mut Host.events;
    events.records[events.count as usize] = EventRecord { kind: kind as u32, position, values };
    events.count += 1;
}

/// Adds the values of all registers to the trace.
pub fn record_registers() {
    if job().tracing != 0 {
        Host.vectors = cpu::vectors();
        Host.ask(Request::Registers, []);
    }
}

/// Gives a register of the running thread a value that does not come from the input.
#[inline]
pub fn set_register(index: usize, value: u64) {
    let value = cpu::to_word(value);
    Host.cpu.context.general[index] = value;
    record(EventKind::Register, [index as u64, value, 0]);
}

/// Lets the host empty the window. It answers with 0 once it has had enough.
pub fn drain_window() -> Result<(), End> {
    if Host.ask(Request::Drain, []) == 0 { Err(End::HUNG) } else { Ok(()) }
}
