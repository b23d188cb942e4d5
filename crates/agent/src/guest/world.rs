//! The kernel's side of a process, kept in memory so that restoring it is a copy.

use super::files::Files;
use super::list::List;
use super::network::Network;
use super::regions::Regions;
use super::signals::{Action, Pending};
use super::threads::Thread;
use super::windows::{MAX_ANSWERS, Windows};
use crate::layout::{MAX_THREADS, VectorState};

pub struct World {
    pub state: State,
    pub actions: [Action; 64],
    /// Whether `actions` or `vectors` may differ from those of a snapshot.
    /// They are most of the bytes here, and most runs change neither.
    pub has_rare_changes: bool,
    pub regions: Regions,
    pub threads: List<Thread, MAX_THREADS>,
    /// The vector registers of each thread; stale for the one that is running.
    pub vectors: List<VectorState, MAX_THREADS>,
    pub files: Files,
    /// The answers of wineserver that the run has been given, and has not closed the handles of.
    pub answers_in_use: List<u16, MAX_ANSWERS>,
}

/// The parts that have a fixed size.
#[derive(Clone, Copy)]
pub struct State {
    /// The index of the running thread.
    pub current: usize,
    pub last_thread_id: u64,
    /// Fuel used before the time slice that is running.
    pub fuel_used: u64,
    /// Fuel that this time slice started with.
    pub slice: i64,
    /// Nanoseconds that the clock is ahead of the fuel used.
    pub time_skipped: u64,
    /// How much of that every thread spent waiting.
    pub time_waited: u64,
    /// How often every thread has waited for time to pass, since input was last taken.
    pub idle_spells: u32,
    pub has_taken_input: bool,
    pub random: u64,
    pub program_break: u64,
    /// Writable bytes mapped since the snapshot.
    pub mapped: i64,
    pub locked: Locked,
    pub umask: u32,
    /// The soft and the hard limit on the size of a core file.
    pub core_limit: [u64; 2],
    /// Whether the run has changed a setting with `prctl` that is not kept.
    pub has_new_settings: bool,
    /// Whether it has restricted itself with Landlock.
    pub is_shut_in: bool,
    /// The last `Watch::ready_order`, and the last `order` of a wait on a futex.
    pub last_ready_order: u32,
    pub last_futex_order: u32,
    /// When `SIGALRM` is next due, or 0, and then at what interval.
    pub alarm: (u64, u64),
    /// Signals sent to the process as a whole.
    pub pending: Pending,
    pub network: Network,
    pub windows: Windows,
}

/// The memory that may be locked: at most `bytes` bytes, all between `start` and `end`.
#[derive(Clone, Copy)]
pub struct Locked {
    pub bytes: u64,
    pub start: u64,
    pub end: u64,
}

impl World {
    pub fn copy_from(&mut self, other: &Self) {
        self.has_rare_changes = true;
        self.restore(other);
    }

    /// Goes back to `other`, which this was last copied from or to.
    pub fn restore(&mut self, other: &Self) {
        if core::mem::take(&mut self.has_rare_changes) {
            self.actions = other.actions;
            self.vectors.copy_from(&other.vectors);
        }
        self.threads.copy_from(&other.threads);
        self.state = other.state;
        self.regions.0.copy_from(&other.regions.0);
        self.files.copy_from(&other.files);
        self.answers_in_use.copy_from(&other.answers_in_use);
    }

    /// The next of the numbers that stand in for randomness: SplitMix64.
    pub fn random(&mut self) -> u64 {
        self.state.random = self.state.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.state.random;
        bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    pub fn fill_randomly(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(8) {
            chunk.copy_from_slice(&self.random().to_le_bytes()[..chunk.len()]);
        }
    }
}
