//! Files, folders, pipes and pairs of sockets.
//!
//! The real file system is only ever read. What a run makes or changes is a node in memory, which
//! hides the real file that it stands for. `files`, `names` and `open_file` hold that state, and
//! the other modules work on it for the system calls.

mod changes;
mod contents;
mod descriptors;
mod extended_attributes;
mod files;
mod holes;
mod listing;
mod locks;
mod mappings;
mod names;
mod open_file;
mod output;
mod pairs;
mod permissions;
mod pipes;
mod proc;
mod proc_status;
mod proc_text;
mod queues;
mod stat;
mod timers;
mod walk;
mod watches;

pub use contents::contents;
pub use files::{Backing, CONTENTS, FileId, Files, INPUT, Origin, Segment, TRANSIT};
pub use listing::RecordFormat;
pub use locks::{Lock, LockOwner};
pub use names::Location;
pub use open_file::{BoundSocket, Object, OpenFile, RECEIVING, Ring, SENDING, SocketKind};
pub use pairs::{Received, events_when_shut};
pub use permissions::UserNamespace;
pub use proc_text::ProcText;
pub use queues::{MAX_PASSED_FILES, QueuedBuffer};
pub use timers::FileTimer;
pub use walk::{LastPart, Lookup, Parent, ResolvedPath};
pub use watches::{ALWAYS, watched_bit, with_synonyms};
