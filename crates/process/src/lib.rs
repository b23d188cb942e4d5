//! Starts a program contained, and controls it with ptrace.
//!
//! A [`Target`] describes the program, and all its processes come from a [`Launcher`], which owns
//! the containment and the input file. A launcher starts a [`Run`], whose events a debugger
//! follows, or brings the program to its first use of the input as a [`Stopped`] process. The
//! kernel ties a traced process to one thread of its tracer, so both stay on the thread that
//! started them.

#![allow(unsafe_code)]

mod contain;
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
#[doc(hidden)]
pub mod procfs;
mod scope;
mod target;
mod trace;
#[doc(hidden)]
pub mod ulimits;
mod wine;

pub use contain::Containment;
#[allow(deprecated)]
pub use deprecated::MOST_TASKS;
pub use error::{Error, NeverRead, Result, interrupt_flag};
#[doc(hidden)]
pub use file_watch::FileWatch;
pub use files::OUTPUT_LIMIT;
pub use launcher::{Launcher, Style};
pub use library::{Library, LibraryFunction};
pub use maps::{Mapping, maps, modules};
pub use memory::Memory;
pub use network::{Endpoint, InputSocket, MESSAGE_SEPARATOR, Role, messages};
pub use platform::Platform;
pub use scope::Scope;
pub use target::{Limits, Source, Target};
#[doc(hidden)]
pub use trace::{Breakpoint, INT3, KEPT_FREE, SYSCALL_LENGTH};
pub use trace::{Call, End, Event, MAX_TASKS, Run, Signal, Stopped, Thread, Usage, touched_memory};
pub use wine::{Wine, image_at};
