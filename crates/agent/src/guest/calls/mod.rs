//! System calls, served from memory. Each family has a file, and a `match` on the call's number.
//!
//! Each call is either answered as Linux would answer it, or handed over: the run ends as
//! unsupported, and its input goes to the debugger executor. That goes for a call that none of the
//! families knows, and for any flag, file or state that one does not model. Guessing an answer would
//! test a program that does not exist.

mod advice;
mod attributes;
mod control;
mod descriptor;
mod epoll;
mod frequent;
mod futex;
mod intercept;
mod landlock;
mod mapping;
mod path;
mod poll;
mod process;
mod signal;
mod socket;
mod socket_options;
mod thread;
mod time;
mod transfer;

use super::handover::Subject;
use super::list::Full;
use super::run::Next;
use super::sys::{EINTR, Errno, SA_RESTART};
use super::threads::{Attempt, Wait};
use super::{Agent, End};
use crate::layout::reg;

/// What a system call costs in fuel, so that a loop of them is a hang like any other.
const CALL_FUEL: i64 = 200;

/// Why a call returns no value.
pub enum Stop {
    Error(Errno),
    /// The thread waits, and the call is made again when it wakes.
    Wait(Wait),
    /// The call has succeeded, and another thread should have a turn.
    Yield,
    /// The call has set the thread's registers itself.
    Jumped,
    /// The thread has exited, and others live on.
    ThreadGone,
    End(End),
    Unsupported,
}

impl Stop {
    /// For a step that the kernel could fail only with effects that are not modelled.
    pub fn unless_error(self) -> Self {
        if let Self::Error(_) = self { Self::Unsupported } else { self }
    }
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

pub type Reply = Result<u64, Stop>;
pub type Arguments = [u64; 6];
/// Serves a call by its number, or gives `None` if that is not among those that it serves.
type Family = fn(&mut Agent, u64, Arguments) -> Option<Reply>;

/// What became of the thread that made a call.
#[derive(PartialEq, Eq)]
enum Caller {
    Returned,
    Jumped,
    Yielded,
    Waits,
    Gone,
}

impl Agent {
    /// Serves the call that translated code has just made; `after` is the code behind it.
    pub fn system_call(&mut self, after: u64) -> Result<Next, End> {
        self.burn(CALL_FUEL);
        self.check_system_call()?;
        match self.perform()? {
            Caller::Returned
                if self.deliverable() == 0 && self.thread().blocked_before_call.is_none() =>
            {
                Ok(Next::Cached(after))
            }
            Caller::Returned | Caller::Jumped => self.deliver_pending().map(|()| Next::Dispatch),
            Caller::Yielded | Caller::Waits => {
                self.save_thread();
                self.schedule()
            }
            Caller::Gone => self.schedule(),
        }
    }

    /// Makes the call again that the running thread waited in. Returns whether it is over.
    pub fn attempt_call(&mut self) -> Result<bool, End> {
        self.burn(CALL_FUEL);
        Ok(self.perform()? != Caller::Waits)
    }

    fn perform(&mut self) -> Result<Caller, End> {
        let context = &self.host.cpu.context;
        let (number, rip, flags) = (context.general[reg::RAX], context.rip, context.flags);
        let arguments = [reg::RDI, reg::RSI, reg::RDX, reg::R10, reg::R8, reg::R9];
        let arguments = arguments.map(|index| context.general[index]);
        let (result, caller) = match self.dispatch_intercepted(number, arguments) {
            Ok(value) => (Some(value), Caller::Returned),
            Err(Stop::Error(errno)) => (Some(u64::from(errno.0).wrapping_neg()), Caller::Returned),
            Err(Stop::Yield) => (Some(0), Caller::Yielded),
            Err(Stop::Jumped) => (None, Caller::Jumped),
            Err(Stop::Wait(wait)) => {
                self.thread().wait = wait;
                return Ok(Caller::Waits);
            }
            Err(Stop::ThreadGone) => return Ok(Caller::Gone),
            Err(Stop::End(end)) => return Err(end),
            Err(Stop::Unsupported) => return Err(self.hand_over(number, arguments)),
        };
        let thread = self.thread();
        (thread.attempt, thread.deadline) = (Attempt::First, u64::MAX);
        if let Some(result) = result {
            self.set_register(reg::RAX, result);
            self.set_register(reg::RCX, rip);
            self.set_register(reg::R11, flags);
        }
        Ok(caller)
    }

    fn dispatch(&mut self, number: u64, arguments: Arguments) -> Reply {
        self.subject = Subject::Nothing;
        if let Some(reply) = self.frequent_call(number, arguments) {
            return reply;
        } else if self.machine.is_windows
            && let Some(reply) = self.server_call(number, arguments)
        {
            return reply;
        }
        const FAMILIES: [Family; 15] = [
            Agent::transfer_call,
            Agent::descriptor_call,
            Agent::path_call,
            Agent::attribute_call,
            Agent::mapping_call,
            Agent::control_call,
            Agent::thread_call,
            Agent::signal_call,
            Agent::time_call,
            Agent::poll_call,
            Agent::epoll_call,
            Agent::socket_call,
            Agent::advice_call,
            Agent::process_call,
            Agent::landlock_call,
        ];
        // A call belongs to one family, so the search can start where it last ended.
        let first = *self.families.get(number as usize).ok_or(Stop::Unsupported)?;
        for (index, family) in FAMILIES.iter().enumerate().skip(first.into()) {
            if let Some(reply) = family(self, number, arguments) {
                self.families[number as usize] = index as u8;
                return reply;
            }
        }
        Err(Stop::Unsupported)
    }

    /// Makes the thread wait for `wait`. Returns only once `timeout` nanoseconds have passed.
    fn wait(&mut self, wait: Wait, timeout: Option<u64>) -> Result<(), Stop> {
        let now = self.now();
        let thread = self.thread();
        if thread.attempt == Attempt::First {
            thread.deadline = timeout.map_or(u64::MAX, |timeout| now.saturating_add(timeout));
        }
        if thread.deadline <= now {
            Ok(())
        } else if self.is_interrupted() {
            Err(EINTR.into())
        } else {
            Err(Stop::Wait(wait))
        }
    }

    /// Waits in a call that `SA_RESTART` starts again after a signal.
    fn wait_or_restart(&mut self, wait: Wait) -> Stop {
        const SYSCALL_LENGTH: u64 = 2;
        if !self.is_interrupted() {
            return Stop::Wait(wait);
        }
        let signal = self.deliverable().trailing_zeros() + 1;
        if self.action(signal).flags & SA_RESTART == 0 {
            return EINTR.into();
        }
        self.host.cpu.context.rip -= SYSCALL_LENGTH;
        Stop::Jumped
    }
}
