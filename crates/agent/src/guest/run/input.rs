//! The input of a run, which the kernel serves as a file, as a socket's messages or as an argument.

use core::sync::atomic::{AtomicBool, Ordering};

use crate::guest::prelude::*;

/// Whether anything has asked for the input's bytes or for its length.
static IS_CONSULTED: AtomicBool = AtomicBool::new(false);

/// Whether anything has since the last call, so that the run may depend on the input from here on.
pub fn take_is_consulted() -> bool {
    IS_CONSULTED.swap(false, Ordering::Relaxed)
}

/// One of the byte strings in the host's batch: an input, or the payload of an in-memory run.
#[derive(Clone, Copy)]
pub struct BatchItem {
    start: u32,
    length: u32,
}

impl BatchItem {
    pub fn at(index: usize) -> Self {
        let start = index.checked_sub(1).map_or(0, |before| Host.ends[before]);
        Self { start, length: Host.ends[index] - start }
    }

    pub fn bytes(&self) -> &[u8] {
        IS_CONSULTED.store(true, Ordering::Relaxed);
        let start = INPUTS.start + u64::from(self.start);
        assert!(start + u64::from(self.length) <= INPUTS.end);
        // SAFETY: the range is mapped and read-only here. The host writes it only between jobs.
        unsafe { core::slice::from_raw_parts(start as *const u8, self.length as usize) }
    }
}

#[derive(Clone, Copy)]
pub struct Input {
    pub item: BatchItem,
    /// Whether the program has been given any of it.
    pub is_taken: bool,
    /// Whether the run ends when the program comes for more, as an in-memory run may.
    pub ends_run: bool,
}

impl Input {
    pub fn length(&self) -> u64 {
        IS_CONSULTED.store(true, Ordering::Relaxed);
        self.item.length.into()
    }
}
