//! Starts a program contained, and controls it with ptrace.
//!
//! A [`Target`] describes the program, and all its processes come from a [`Launcher`], which owns
//! the containment and the input file. A launcher starts a [`Run`], whose events a debugger
//! follows, or brings the program to its first use of the input as a [`Stopped`] process. The
//! kernel ties a traced process to one thread of its tracer, so both stay on the thread that
//! started them.

#![allow(unsafe_code)]

#[doc(hidden)]
pub mod calls;
#[doc(hidden)]
pub mod cgroup;
mod contain;
mod delivery;
mod deprecated;
mod error;
mod executable;
mod file_watch;
mod files;
mod input_watch;
mod launcher;
mod library;
#[doc(hidden)]
pub mod machine;
mod maps;
mod memory;
mod network;
mod path_search;
mod platform;
mod priority;
#[doc(hidden)]
pub mod procfs;
mod root;
mod scope;
mod target;
mod trace;
#[doc(hidden)]
pub mod ulimits;
mod unpacked;
mod wine;

pub use contain::Containment;
#[doc(hidden)]
pub use contain::asks_for_display;
#[allow(deprecated)]
pub use deprecated::MOST_TASKS;
pub use error::{Error, NeverRead, Result, interrupt_flag};
#[doc(hidden)]
pub use file_watch::FileWatch;
pub use files::{OUTPUT_LIMIT, extension_of};
pub use launcher::{Launcher, Style};
pub use library::{Library, LibraryFunction};
pub use maps::{Mapping, maps, modules};
pub use memory::Memory;
pub use network::{
    CONNECTION_SEPARATOR, Conversation, Endpoint, InputSocket, MESSAGE_SEPARATOR, Message,
    Recording, Role, Side, Turn, join_messages, messages, split_messages,
};
pub use platform::Platform;
#[doc(hidden)]
pub use priority::lower_priority;
pub use root::Root;
pub use scope::Scope;
pub use target::{Companion, Invocation, Limits, Source, Target};
#[doc(hidden)]
pub use trace::{Breakpoint, INT3, SYSCALL_LENGTH, auxiliary_vector};
pub use trace::{Call, End, Event, MAX_TASKS, Run, Signal, Stopped, Thread, Usage, touched_memory};
#[doc(hidden)]
pub use wine::{CALLER, DllCall};
pub use wine::{Wine, image_at};
