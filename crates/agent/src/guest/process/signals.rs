//! What a process does with each signal, and the signals that wait for it.

use crate::guest::prelude::*;

/// The two handlers that are no address.
pub const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;
/// `SIGCHLD`, `SIGCONT`, `SIGURG` and `SIGWINCH`, and those that would only stop the process.
const IGNORED_BY_DEFAULT: u64 = 0x7f << 16 | 1 << 27;
pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
pub const CRASH_SIGNALS: u64 = bit(SIGILL)
    | bit(SIGTRAP)
    | bit(SIGABRT)
    | bit(SIGBUS)
    | bit(SIGFPE)
    | bit(SIGSEGV)
    | bit(SIGSYS);

pub const fn bit(signal: u32) -> u64 {
    1 << (signal - 1)
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct SignalAction {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

// SAFETY: it is a C structure of integers, with no padding.
unsafe impl Pod for SignalAction {}

/// Who sent a signal that is pending.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Sender {
    /// It was pending at the snapshot.
    Unknown,
    /// The process itself, to the process.
    Kill,
    /// The process itself, to one thread.
    ThreadKill,
    Kernel,
}

/// The signals that wait for a thread, or for the process.
#[derive(Clone, Copy)]
pub struct PendingSignals {
    pub set: u64,
    pub senders: [Sender; MAX_SIGNAL as usize],
}

impl PendingSignals {
    /// For signals whose senders are not known.
    pub fn new(set: u64) -> Self {
        Self { set, senders: [Sender::Unknown; MAX_SIGNAL as usize] }
    }

    pub fn add(&mut self, signal: u32, sender: Sender) {
        if self.set & bit(signal) == 0 {
            self.set |= bit(signal);
            self.senders[signal as usize - 1] = sender;
        }
    }
}

copied_by_field! {
    pub struct Signals {
        actions: Versioned<[SignalAction; MAX_SIGNAL as usize]>,
        /// Those that were sent to the process as a whole.
        pub pending: PendingSignals,
        /// When `SIGALRM` is next due, or 0, and then at what interval.
        pub alarm: (u64, u64),
    }
}

impl Signals {
    pub fn action(&self, signal: u32) -> SignalAction {
        self.actions.get()[signal as usize - 1]
    }

    pub fn action_mut(&mut self, signal: u32) -> &mut SignalAction {
        &mut self.actions.get_mut()[signal as usize - 1]
    }

    pub fn is_ignored(&self, signal: u32) -> bool {
        let handler = self.action(signal).handler;
        handler == IGNORE || handler == DEFAULT && IGNORED_BY_DEFAULT & bit(signal) != 0
    }
}
