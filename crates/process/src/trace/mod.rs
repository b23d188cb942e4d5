//! Follows a process tree with ptrace.

mod dumpable;
mod event;
mod exec;
mod footprint;
pub(crate) mod i386;
mod release;
mod run;
mod stopped;
mod thread;
mod usage;
mod wait;

pub(crate) use dumpable::USER_CHANGES;
pub(crate) use event::WATCHED_CALLS;
pub use event::{Call, End, Event, Signal};
pub(crate) use exec::repeat_answer;
pub use footprint::{MOST_TASKS, touched_memory};
pub use run::Run;
pub use stopped::Stopped;
pub use thread::Thread;
pub use usage::Usage;
pub(crate) use wait::collect_statuses;
