//! The ways in which a system call can fail to return a value, and in which a run can end.
//!
//! Code deep inside a call finds out that the call fails, that its thread has to wait, or that the
//! whole run is over. It returns a [`Stop`], which `?` carries up to where the call was made.

use super::list::Full;
use crate::layout::{Ending, Unmodelled};

/// What nearly every step of a system call returns.
pub type Result<T = (), E = Stop> = core::result::Result<T, E>;

/// An error number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub u16);

impl Errno {
    /// What a call that fails with it leaves in `rax`.
    pub fn as_result(self) -> u64 {
        u64::from(self.0).wrapping_neg()
    }
}

/// How a run ended, with the detail that goes with it.
#[derive(Clone, Copy)]
pub struct End(pub Ending, pub u32);

impl End {
    pub const FINISHED: Self = Self(Ending::Finished, 0);
    pub const HUNG: Self = Self(Ending::Hung, 0);
    pub const OUT_OF_MEMORY: Self = Self(Ending::OutOfMemory, 0);

    /// Whether it is the end of one process, which others may outlive.
    pub fn is_of_process(self) -> bool {
        matches!(self.0, Ending::Exited | Ending::Killed)
    }

    pub fn unmodelled(what: Unmodelled) -> Self {
        Self(Ending::Unmodelled, what as u32)
    }
}

/// Why a call returns no value.
pub enum Stop {
    Error(Errno),
    /// The thread waits, and the call is made again when it wakes.
    Waiting,
    /// The call has succeeded, and another thread should have a turn.
    Yield,
    /// The call has set the thread's registers itself.
    Jumped,
    /// The thread has exited, and others live on.
    ThreadGone,
    End(End),
    /// What Linux would do is not known exactly, so the run is handed over.
    Unsupported,
}

/// What a system call gives the program.
pub type Reply = Result<u64>;

/// The reply to a call, or `None` if that is not among those that a family of calls serves.
pub type Served = Option<Reply>;

impl Stop {
    /// For a step that the kernel could fail only with effects that are not modelled.
    pub fn unless_error(self) -> Self {
        if let Self::Error(_) = self { Self::Unsupported } else { self }
    }
}

/// Makes the call fail with `errno` if it `fails`.
pub fn fail_if(fails: bool, errno: Errno) -> Result {
    if fails { Err(errno.into()) } else { Ok(()) }
}

/// Hands the run over if it has come to a case that is not modelled.
pub fn unsupported_if(is_unmodelled: bool) -> Result {
    if is_unmodelled { Err(Stop::Unsupported) } else { Ok(()) }
}

impl From<End> for Stop {
    fn from(end: End) -> Self {
        Self::End(end)
    }
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Error(errno)
    }
}

impl From<Full> for Stop {
    /// One of the agent's tables is too small for this run; the kernel's may not be.
    fn from(_: Full) -> Self {
        Self::Unsupported
    }
}

impl From<Errno> for Full {
    /// The kernel refuses once there are `vm.max_map_count` mappings.
    fn from(_: Errno) -> Self {
        Self
    }
}
