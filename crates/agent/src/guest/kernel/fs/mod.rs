//! Files, folders and pipes.
//!
//! The real file system is only ever read. What a run makes or changes is a node in memory, which
//! hides the real file of its name. `files` and `open_file` hold that state, and the other modules
//! work on it for the system calls.

mod contents;
mod descriptors;
mod files;
mod open_file;
mod output;
mod pipes;
mod stat;
mod walk;
mod watches;

pub use files::{Backing, CONTENTS, Files, Found, INPUT, TRANSIT};
pub use open_file::{Object, OpenFile, RECEIVING, SENDING, SocketKind};
pub use pipes::{capacity_of, events_when_shut};
pub use walk::{LastPart, ResolvedPath};
pub use watches::{ALWAYS, with_synonyms};
