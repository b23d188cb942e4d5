//! System calls, served from memory. Each family has a file, and a `match` on the call's number. A
//! family that needs none of the kernel's files is a method of the calling `Process`. Every call's
//! number is in `nr`, so a new call is one more arm in its family.
//!
//! Each call is either answered as Linux would answer it, or handed over: the run ends as
//! unsupported, and its input goes to the debugger executor. That goes for a call that none of the
//! families knows, and for any flag, file or state that one does not model. Guessing an answer
//! would test a program that does not exist.

mod address;
mod advice;
mod attributes;
mod clone;
mod control;
mod copy;
mod credentials;
mod descriptor;
mod epoll;
mod events;
mod exec;
mod extended_attributes;
mod frequent;
mod futex;
mod held;
mod i386;
mod landlock;
mod limit;
mod lock;
mod mapping;
mod message;
mod netlink;
mod open;
mod path;
mod poll;
mod process;
mod relatives;
mod ring;
mod seccomp;
mod segment;
mod signal;
mod socket;
mod socket_options;
mod storage;
mod thread;
mod time;
mod timer;
mod transfer;
mod wait;

pub use i386::CONVERTED;
pub use seccomp::Filters;

use super::{Kernel, Subject};
use crate::guest::cpu::{self, Next};
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Wait};
use crate::guest::run::trace;
use crate::layout::i386::SystemCall;

/// What a system call costs in fuel, so that a loop of them is a hang like any other.
const CALL_FUEL: i64 = 200;

type Family = fn(&mut Kernel, u64, Arguments) -> Served;

const FAMILIES: &[Family] = &[
    Kernel::transfer_call,
    Kernel::descriptor_call,
    Kernel::open_call,
    Kernel::storage_call,
    Kernel::path_call,
    Kernel::attribute_call,
    Kernel::extended_attribute_call,
    Kernel::copy_call,
    Kernel::credential_call,
    Kernel::mapping_call,
    Kernel::control_call,
    |it, number, arguments| it.process.futex_call(&it.clock, number, arguments),
    Kernel::thread_call,
    |it, number, arguments| it.process.signal_call(&it.clock, number, arguments),
    |it, number, arguments| it.process.time_call(&mut it.clock, number, arguments),
    Kernel::poll_call,
    Kernel::epoll_call,
    Kernel::socket_call,
    Kernel::message_call,
    Kernel::event_call,
    |it, number, arguments| it.process.advice_call(number, arguments),
    Kernel::process_call,
    |it, number, arguments| it.process.timer_call(&mut it.clock, number, arguments),
    |it, number, arguments| it.process.limit_call(number, arguments),
    Kernel::process_control_call,
    Kernel::relatives_call,
    Kernel::clone_call,
    Kernel::exec_call,
    Kernel::wait_call,
    Kernel::seccomp_call,
    Kernel::landlock_call,
    Kernel::ring_call,
    Kernel::segment_call,
];

/// What became of the thread that made a call.
#[derive(PartialEq, Eq)]
enum Caller {
    Returned,
    Jumped,
    Yielded,
    /// The call is over, but the thread waits for its child.
    Suspended,
    Waits,
    Gone,
}

impl Kernel {
    /// Serves the call that translated code has just made; `after` is the code behind it.
    pub fn system_call(&mut self, after: u64) -> Result<Next, End> {
        self.clock.fuel.consume(CALL_FUEL);
        self.check_timers()?;
        self.detectors.on_system_call(&mut self.process)?;
        let caller = self.perform()?;
        if caller != Caller::Gone {
            self.process.check_not_killed()?;
        }
        match caller {
            Caller::Returned
                if self.process.deliverable() == 0
                    && self.process.thread().blocked_before_call.is_none() =>
            {
                Ok(Next::Cached(after))
            }
            Caller::Returned | Caller::Jumped => {
                self.process.deliver_pending().map(|()| Next::Dispatch)
            }
            Caller::Yielded => self.give_way(),
            Caller::Suspended | Caller::Waits => {
                self.process.threads.save_current();
                self.schedule()
            }
            Caller::Gone => self.schedule(),
        }
    }

    /// Makes the call again that the running thread waited in. Returns whether it is over.
    pub fn attempt_call(&mut self) -> Result<bool, End> {
        self.clock.fuel.consume(CALL_FUEL);
        let caller = match self.process.thread().held_file {
            None => self.perform()?,
            Some(file) => self.perform_on_held(file).map_err(|stop| match stop {
                Stop::End(end) => end,
                _ => self.hand_over(nr::CLOSE, [0; 6]),
            })?,
        };
        Ok(caller != Caller::Waits)
    }

    fn perform(&mut self) -> Result<Caller, End> {
        let Context { rip, flags, .. } = Host.cpu.context;
        let call = self.process.memory.system_call(&Host.cpu.context);
        let (result, caller) = match self.dispatch_intercepted(call) {
            Ok(value) if self.process.thread().wait != Wait::Nothing => {
                (Some(value), Caller::Suspended)
            }
            Ok(value) => (Some(value), Caller::Returned),
            Err(Stop::Error(errno)) => (Some(errno.as_result()), Caller::Returned),
            Err(Stop::Yield) => (Some(0), Caller::Yielded),
            Err(Stop::Jumped) => (None, Caller::Jumped),
            Err(Stop::Waiting) => return Ok(Caller::Waits),
            Err(Stop::ThreadGone) => return Ok(Caller::Gone),
            Err(Stop::End(end)) => return Err(end),
            Err(Stop::Unsupported) => return Err(self.hand_over(call.number, call.arguments)),
        };
        let thread = self.process.thread();
        (thread.attempt, thread.deadline) = (Attempt::First, u64::MAX);
        (thread.watched, thread.progress) = (0, 0);
        if let Some(result) = result {
            trace::set_register(reg::RAX, result);
            if !cpu::is_32_bit() {
                trace::set_register(reg::RCX, rip);
                trace::set_register(reg::R11, flags);
            }
        }
        Ok(caller)
    }

    /// Serves a call, with the host looking on if it wants to. It may then change the outcome.
    #[inline]
    fn dispatch_intercepted(&mut self, call: SystemCall) -> Reply {
        if Host.interception.calls.get(call.number as usize).is_none_or(|&wanted| wanted == 0) {
            return self.dispatch_by_width(call);
        }
        let is_first = self.family.is_first(self.process.id());
        let number = Host.ask(Request::CallEntered, [call.number, is_first.into()]);
        let result = match self.dispatch_by_width(SystemCall { number, ..call }) {
            Ok(value) => value,
            Err(Stop::Error(errno)) => errno.as_result(),
            unfinished => return unfinished,
        };
        Ok(Host.ask(Request::CallReturned, [result]))
    }

    #[inline]
    fn dispatch_by_width(&mut self, call: SystemCall) -> Reply {
        self.subject = Subject::Nothing;
        if cpu::is_32_bit() {
            self.dispatch_32_bit(call)
        } else {
            self.dispatch(call.number, call.arguments)
        }
    }

    fn dispatch(&mut self, number: u64, arguments: Arguments) -> Reply {
        if self.process.memory.is_windows {
            self.follow_reads(number, arguments);
        }
        if let Some(filter) = self.process.attributes.filter
            && let Some(reply) = self.filter_call(filter, number, arguments)
        {
            return reply;
        } else if let Some(reply) = self.frequent_call(number, arguments) {
            return reply;
        }
        self.serve(number, arguments)
    }

    /// Has the call's family serve it.
    fn serve(&mut self, number: u64, arguments: Arguments) -> Reply {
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
}
