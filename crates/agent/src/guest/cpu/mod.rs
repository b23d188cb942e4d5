//! The real processor, which the agent and the program's threads take turns on.

mod fault;
mod fuel;
mod registers;
mod switch;

pub use fault::{Fault, SignalContext, catch_faults, last_fault};
pub use fuel::Fuel;
pub use registers::*;
pub use switch::{Next, STACK_SIZE, Stack, exit_routine, run_translated};
