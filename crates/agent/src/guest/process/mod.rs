//! A process of the tested program: its memory, descriptors, signal actions and threads.
//!
//! This is all that Linux keeps apart for each process. What processes share, such as open files
//! and the clock, is the kernel's. Nothing here uses the kernel.

mod delivery;
mod descriptors;
mod handlers;
mod memory;
mod signals;
mod start;
mod threads;

use crate::guest::prelude::*;
pub use descriptors::Descriptor;
use descriptors::Descriptors;
pub use memory::{Absence, Buffers, MAX_TRANSFER, Memory, NewMapping, Region};
use signals::Signals;
pub use signals::{Sender, SignalAction, UNBLOCKABLE, bit};
use threads::Threads;
pub use threads::{ANY_BITS, Attempt, FutexKey, Thread, Wait};

pub struct Process {
    pub memory: Memory,
    pub descriptors: Saved<Descriptors>,
    pub signals: Saved<Signals>,
    pub threads: Saved<Threads>,
    pub settings: Saved<ProcessSettings>,
    pub id: u64,
    pub user: User,
    /// The soft and the hard limit on each resource, at the first snapshot.
    pub limits: [[u64; 2]; 16],
    /// The processor that it ran on, and that one's memory node.
    pub processor: [u32; 2],
    pub has_children: bool,
    /// Whether it is the program's only process.
    pub is_alone: bool,
}

copied_by_field! {
    /// The rest of what a run can change about its process.
    pub struct ProcessSettings {
        pub working_folder: List<u8, MAX_PATH>,
        pub umask: u32,
        /// The soft and the hard limit on the size of a core file.
        pub core_limit: [u64; 2],
        /// Whether the run has changed a setting with `prctl` that is not kept.
        pub has_new_settings: bool,
        /// Whether it has restricted itself with Landlock.
        pub is_landlocked: bool,
    }
}

/// Who the process runs as.
#[derive(Clone, Copy)]
pub struct User {
    /// The effective ids.
    pub id: u32,
    pub group: u32,
    pub real_id: u32,
    /// Whether those are the real ids too.
    pub is_real: bool,
    pub has_capabilities: bool,
    /// Whether it may do with any file what its owner may, and give it to anyone.
    pub owns_all_files: bool,
}

impl Process {
    #[inline]
    pub fn copy_state(&mut self, copying: Copying) {
        self.memory.regions.copy(copying);
        self.memory.usage.copy(copying);
        self.descriptors.copy(copying);
        self.signals.copy(copying);
        self.threads.copy(copying);
        self.settings.copy(copying);
    }

    /// The running thread.
    pub fn thread(&mut self) -> &mut Thread {
        let current = self.threads.current;
        &mut self.threads.all[current]
    }

    pub fn soft_limit(&self, resource: u32) -> u64 {
        self.limits[resource as usize][0]
    }

    /// 0 for the id of any of the program's threads, and otherwise `id`.
    pub fn as_kernel_knows(&self, id: u64) -> u64 {
        let id = u64::from(id as u32);
        let is_ours = id == self.id || self.threads.all.iter().any(|it| it.id == id);
        if is_ours { 0 } else { id }
    }

    /// Makes the running thread wait for `wait`. Returns only once `timeout` nanoseconds have
    /// passed.
    pub fn wait(&mut self, wait: Wait, now: u64, timeout: Option<u64>) -> Result {
        let thread = self.thread();
        if thread.attempt == Attempt::First {
            thread.deadline = timeout.map_or(u64::MAX, |timeout| now.saturating_add(timeout));
        }
        if thread.deadline <= now {
            return Ok(());
        }
        fail_if(self.is_interrupted(), EINTR)?;
        self.thread().wait = wait;
        Err(Stop::Waiting)
    }

    /// Waits in a call that `SA_RESTART` starts again after a signal.
    pub fn wait_or_restart(&mut self, wait: Wait) -> Stop {
        const SYSCALL_LENGTH: u64 = 2;
        if !self.is_interrupted() {
            self.thread().wait = wait;
            return Stop::Waiting;
        }
        let signal = self.deliverable().trailing_zeros() + 1;
        if self.signals.action(signal).flags & SA_RESTART == 0 {
            return EINTR.into();
        }
        Host.cpu.context.rip -= SYSCALL_LENGTH;
        Stop::Jumped
    }
}
