//! What the rest of the agent is built from. It has no C library and no allocator, so every table
//! has a fixed size.

mod list;
pub mod pod;
mod saved;
mod slots;
mod stop;
mod table;

pub use list::{Full, List, Span, quick_hash};
pub(crate) use saved::copied_by_field;
pub use saved::{CopyFrom, Copying, Saved, UndoLog, Versioned};
pub use slots::{MAX_PROCESSES, PerProcess, SlotCopying, Slots};
pub use stop::{End, Errno, Reply, Result, Served, Stop, fail_if, unsupported_if};
pub use table::Table;
