//! Finds misuse of the heap that does not crash the program.
//!
//! The program runs from a snapshot of its own. The agent stands in for the allocator, and every
//! access that could reach a block is checked.

mod checker;
mod error;
mod routines;
mod touch;

pub use checker::{CheckedRun, HeapChecker};
pub use error::{HeapAccess, HeapBlock, HeapError, Misuse};
pub(crate) use routines::Routines;
pub(crate) use touch::{Extent, Touch, touches};
