//! What a process does with each signal, and the signals that wait for it.

use super::timers::Timer;
use crate::guest::cpu::Fault;
use crate::guest::prelude::*;

/// The two handlers that are no address.
pub const DEFAULT: u64 = 0;
pub const IGNORE: u64 = 1;
/// `SIGSTOP`, `SIGTSTP`, `SIGTTIN` and `SIGTTOU`.
pub const STOPPING: u64 = 0xf << 18;
/// `SIGCHLD`, `SIGCONT`, `SIGURG` and `SIGWINCH`, and those that would only stop the process.
const IGNORED_BY_DEFAULT: u64 = 3 << 16 | STOPPING | 1 << 22 | 1 << 27;
pub const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
pub const CRASH_SIGNALS: u64 = bit(SIGILL)
    | bit(SIGTRAP)
    | bit(SIGABRT)
    | bit(SIGBUS)
    | bit(SIGFPE)
    | bit(SIGSEGV)
    | bit(SIGSYS);
/// Those and `SIGQUIT`, `SIGXCPU` and `SIGXFSZ`, which kill only once a thread takes them.
pub const DUMPING: u64 = CRASH_SIGNALS | bit(3) | bit(24) | bit(25);
/// From this one on, a signal that is sent twice arrives twice.
pub const FIRST_QUEUED: u32 = 32;
const MAX_QUEUED: usize = 256;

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

/// How a pending signal describes itself.
#[derive(Clone, Copy)]
pub struct Queued {
    /// The id of the thread that it waits for, or 0 if it waits for any.
    pub thread: u64,
    pub about: Fault,
}

copied_by_field! {
    pub struct Signals {
        actions: Versioned<[SignalAction; MAX_SIGNAL as usize]>,
        /// Those that wait for the process as a whole.
        pub pending: u64,
        /// All that wait, oldest first, but for some from before the snapshot.
        pub queue: List<Queued, MAX_QUEUED>,
        pub timers: List<Timer, MAX_TIMERS>,
        /// The id that the next POSIX timer gets.
        pub next_timer: u32,
        /// The first signal that has been sent to kill the process, whichever thread would take it.
        pub fatal: Option<u32>,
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

    /// Takes away every handler, as for a new program. What is ignored stays so.
    pub fn forget_handlers(&mut self) {
        for action in self.actions.get_mut() {
            let handler = if action.handler == IGNORE { IGNORE } else { DEFAULT };
            *action = SignalAction { handler, ..SignalAction::default() };
        }
    }
}
