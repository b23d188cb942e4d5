//! Holds a long run to its memory limit, by what it has touched.
//!
//! The agent counts what a run asks for. It misses what was only reserved, and then written.

use inscio_process::touched_memory;

/// For the copies of pages that the agent keeps, and the heap checker's blocks.
const OVERHEAD: u64 = 128 << 20;

pub struct Appetite {
    limit: u64,
    /// The bytes that the process may have during the job.
    ceiling: Option<u64>,
}

impl Default for Appetite {
    /// Has no limit.
    fn default() -> Self {
        Self::new(u64::MAX)
    }
}

impl Appetite {
    /// For a job whose runs may each add `limit` bytes.
    pub fn new(limit: u64) -> Self {
        Self { limit, ceiling: None }
    }

    /// Whether `process` has grown too much since this was first asked.
    pub fn is_excessive(&mut self, process: i32) -> bool {
        let bytes = touched_memory(process);
        bytes
            > *self.ceiling.get_or_insert(bytes.saturating_add(self.limit).saturating_add(OVERHEAD))
    }
}
