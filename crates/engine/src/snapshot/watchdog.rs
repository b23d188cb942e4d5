//! Holds a job to its limits on time and memory from outside the process.
//!
//! The agent ends a hang by its fuel, and counts the memory that a run asks for. That misses a run
//! that is stuck without using fuel, and memory that was only reserved, and then written.

use std::time::{Duration, Instant};

use inscio_process::touched_memory;

/// Fuel ends a hang. The clock only backs it up, with this much time to translate and trace in.
const EXTRA_TIME: Duration = Duration::from_secs(10);
/// For the copies of pages that the agent keeps, and the heap checker's blocks.
const EXTRA_MEMORY: u64 = 128 << 20;

pub struct Watchdog {
    started: Instant,
    time: Duration,
    memory: u64,
    /// The bytes that the process may have during the job.
    ceiling: Option<u64>,
}

impl Watchdog {
    /// For a job that starts now, whose runs may each take `time` and add `memory` bytes.
    pub fn new(time: Duration, memory: u64) -> Self {
        Self { started: Instant::now(), time, memory, ceiling: None }
    }

    pub fn is_overdue(&self) -> bool {
        self.started.elapsed() > self.time.saturating_add(EXTRA_TIME)
    }

    /// Whether `process` has grown too much since this was first asked.
    pub fn has_overgrown(&mut self, process: i32) -> bool {
        let bytes = touched_memory(process);
        let allowed = bytes.saturating_add(self.memory).saturating_add(EXTRA_MEMORY);
        bytes > *self.ceiling.get_or_insert(allowed)
    }
}
