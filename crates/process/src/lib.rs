//! Starts a program contained, and controls it with ptrace.
//!
//! A [`Launcher`] owns the containment and the input file. It starts a [`Run`], whose events a
//! debugger follows, or brings the program to its first use of the input as a [`Stopped`] process.
//! The kernel ties a traced process to one thread of its tracer, so both stay on the thread that
//! started them.

#![allow(unsafe_code)]

mod contain;
mod error;
mod executable;
mod files;
mod launcher;
mod library;
#[doc(hidden)]
pub mod machine;
mod maps;
mod memory;
mod network;
mod platform;
mod scope;
mod target;
mod touch;
mod trace;
#[doc(hidden)]
pub mod ulimits;
mod watch;
mod wine;

pub use contain::Containment;
pub use error::{Error, NeverRead, Result, interrupt_flag};
pub use files::OUTPUT_LIMIT;
pub use launcher::{Launcher, Style};
pub use library::{Library, LibraryFunction};
pub use maps::{Mapping, maps, modules};
pub use memory::Memory;
pub use network::{Endpoint, InputSocket, MESSAGE_SEPARATOR, Role, messages};
pub use platform::Platform;
pub use scope::Scope;
pub use target::{Limits, Source, Target};
pub use trace::{
    Call, End, Event, MOST_TASKS, Run, Signal, Stopped, Thread, Usage, touched_memory,
};
#[doc(hidden)]
pub use watch::FileWatch;
pub use wine::{Wine, image_at};
