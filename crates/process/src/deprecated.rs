//! The names that earlier releases had.

use crate::{Launcher, MAX_TASKS, Stopped, Thread};

/// The threads and processes that a run may have.
#[deprecated(note = "use `MAX_TASKS`")]
pub const MOST_TASKS: usize = MAX_TASKS;

impl Stopped {
    /// The thread that is about to use the input.
    #[deprecated(note = "use `reader`")]
    pub fn toucher(&self) -> Thread {
        self.reader()
    }

    /// The address of a `syscall` instruction in it.
    #[deprecated(note = "use `syscall_address`")]
    pub fn gate(&self) -> u64 {
        self.syscall_address()
    }
}

impl Launcher {
    /// Always `None`.
    #[deprecated(
        note = "wineserver now runs from the snapshot, so its requests need not be told apart"
    )]
    pub fn closing_request(&self) -> Option<u32> {
        None
    }
}
