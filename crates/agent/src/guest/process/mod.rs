//! The running process of the tested program: its memory, descriptors, signal actions and threads.
//!
//! This is all that Linux keeps apart for each process. The same of the processes that wait for their
//! turn is parked beside it. What processes share, such as open files and the clock, is the kernel's.
//! Nothing here uses the kernel.

mod attributes;
mod credentials;
mod delivery;
mod descriptors;
mod handlers;
mod memory;
mod others;
mod segments;
mod signals;
mod start;
mod threads;
mod timers;

use crate::guest::linux::RealFile;
use crate::guest::prelude::*;
pub use attributes::Attributes;
pub use credentials::{Capability, Credentials, Ids, KEEP_CAPABILITIES, NO_AMBIENT_RAISE};
pub use descriptors::Descriptor;
use descriptors::Descriptors;
pub use handlers::initial_vectors;
pub use memory::{Absence, Buffers, Image, MAX_TRANSFER, MappedFile, Memory, NewMapping, Region};
use others::Common;
pub use others::Place;
use signals::Signals;
pub use signals::{DEFAULT, IGNORE, STOPPING, SignalAction, UNBLOCKABLE, bit};
use threads::Threads;
pub use threads::{ANY_BITS, Attempt, FutexKey, Thread, Wait};
pub use timers::{Countdown, Timer, TimerId};

pub struct Process {
    pub memory: Memory,
    pub attributes: PerProcess<Attributes>,
    pub descriptors: PerProcess<Descriptors>,
    pub signals: PerProcess<Signals>,
    pub threads: PerProcess<Threads>,
    pub settings: PerProcess<ProcessSettings>,
    pub common: Saved<Common>,
    /// The processor that it ran on, and that one's memory node.
    pub processor: [u32; 2],
    /// Whether the first process had children at the first snapshot.
    pub has_children: bool,
    /// Whether it was the program's only process.
    pub is_alone: bool,
}

copied_by_field! {
    /// The rest of what a run can change about its process.
    pub struct ProcessSettings {
        pub credentials: Credentials,
        pub working_folder: Folder,
        pub root: Folder,
        pub umask: u32,
        /// Whether it has restricted itself with Landlock.
        pub is_landlocked: bool,
    }
}

/// A process's working folder or its root. The kernel knows what lies behind it.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Folder {
    /// The agent cannot reach it.
    Unknown,
    Real(RealFile),
    Node(u16),
}

impl Process {
    #[inline]
    pub fn copy_state(&mut self, copying: Copying) {
        self.memory.copy_state(copying);
        self.common.copy(copying);
        self.copy_own(SlotCopying::Running(copying));
        for slot in self.common.parked.iter() {
            self.copy_own(SlotCopying::Parked(slot, copying));
        }
    }

    #[inline]
    fn copy_own(&mut self, copying: SlotCopying) {
        self.attributes.copy(copying);
        self.descriptors.copy(copying);
        self.signals.copy(copying);
        self.threads.copy(copying);
        self.settings.copy(copying);
    }

    pub fn id(&self) -> u64 {
        self.attributes.id
    }

    /// The running thread.
    pub fn thread(&mut self) -> &mut Thread {
        let current = self.threads.current;
        &mut self.threads.all[current]
    }

    pub fn soft_limit(&self, resource: u32) -> u64 {
        self.attributes.soft_limit(resource)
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
