//! Follows a process tree with ptrace.
//!
//! A [`Run`] turns the raw stops of all the program's threads into [`Event`]s. On the way it does
//! what every run needs, whoever follows it: it notices the first use of the input, has containment
//! vet or correct system calls, sends the input where that takes time and measures time. What an event means for the
//! result, such as a crash or a hang, is for the engine's debugger loop to say.

mod breakpoint;
mod disguise;
mod dumpable;
mod event;
mod exec;
mod footprint;
pub(crate) mod i386;
mod listening;
mod release;
mod run;
mod start_up;
mod stopped;
mod thread;
mod usage;
mod wait;
mod wine_server;

pub use breakpoint::{Breakpoint, INT3};
pub(crate) use dumpable::USER_CHANGES;
pub(crate) use event::WATCHED_CALLS;
pub use event::{Call, End, Event, Signal};
#[doc(hidden)]
pub use exec::auxiliary_vector;
pub(crate) use exec::repeat_answer;
pub use footprint::{MAX_TASKS, touched_memory};
pub use run::Run;
pub use stopped::Stopped;
pub use thread::{SYSCALL_LENGTH, Thread};
pub use usage::Usage;
pub(crate) use wait::collect_statuses;
