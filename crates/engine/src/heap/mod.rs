//! Finds misuse of memory that does not crash the program.
//!
//! The program runs from a snapshot of its own. The agent stands in for the allocator, and every
//! access that could reach a block, or a frame's guard, is checked.

mod checker;
mod detection;
mod error;
mod file;
pub(crate) mod globals;
mod routines;
mod stripped;
mod touch;

pub use checker::{CheckedRun, HeapChecker, Overrun};
pub use detection::{Detection, Detectors, UnsetUse};
pub use error::{HeapAccess, HeapBlock, HeapError, Misuse};
#[doc(hidden)]
pub use inscio_agent::layout::Guard;
pub(crate) use routines::Routines;
pub(crate) use touch::{Extent, Touch, touches};
