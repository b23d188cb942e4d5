//! Calls that catch, block and wait for signals.

use crate::guest::kernel::clock::Clock;
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Process, SignalAction, UNBLOCKABLE, Wait, bit};

/// The size of a set of signals, which each call is told.
const SET_SIZE: u64 = 8;

impl Process {
    pub fn signal_call(&mut self, clock: &Clock, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::RT_SIGACTION | nr::RT_SIGPROCMASK | nr::RT_SIGTIMEDWAIT if fourth != SET_SIZE => {
                Err(EINVAL.into())
            }
            nr::RT_SIGACTION => self.set_action(first as u32, second, third),
            nr::RT_SIGPROCMASK => self.set_blocked(first as u32, second, third),
            nr::RT_SIGRETURN => {
                self.leave_handler(first != 0).map_err(Stop::unless_error).and(Err(Stop::Jumped))
            }
            nr::SIGALTSTACK => self.set_signal_stack(first, second),
            nr::RT_SIGPENDING if second == SET_SIZE => {
                let pending = self.pending() & self.thread().blocked;
                self.memory.write(first, pending).map(|()| 0)
            }
            nr::PAUSE => self.wait(Wait::Signal(0), clock.now(), None).map(|()| 0),
            nr::RT_SIGSUSPEND if first != 0 => self.block_for_call(first, second).and_then(|()| {
                let reply = self.wait(Wait::Signal(0), clock.now(), None).map(|()| 0);
                self.unblock_after_call(reply)
            }),
            nr::RT_SIGTIMEDWAIT => self.wait_for_signal(clock, first, second, third),
            _ => return None,
        })
    }

    fn set_action(&mut self, signal: u32, new: u64, old: u64) -> Reply {
        /// The kernel drops the others, so that programs can tell which it has.
        const KNOWN_FLAGS: u64 = 0xdc00_0807;
        let new = self.memory.read_optional::<SignalAction>(new)?;
        fail_if(!(1..=MAX_SIGNAL).contains(&signal), EINVAL)?;
        fail_if(new.is_some() && bit(signal) & UNBLOCKABLE != 0, EINVAL)?;
        let previous = self.signals.action(signal);
        if let Some(new) = new {
            *self.signals.action_mut(signal) = SignalAction {
                flags: new.flags & KNOWN_FLAGS,
                mask: new.mask & !UNBLOCKABLE,
                ..new
            };
            if self.signals.is_ignored(signal) {
                self.signals.queue.retain(|queued| queued.about.signal != signal);
                self.signals.pending &= !bit(signal);
                self.threads.all.iter_mut().for_each(|thread| thread.pending &= !bit(signal));
            }
        }
        self.memory.write_optional(old, previous).map(|()| 0)
    }

    fn set_blocked(&mut self, how: u32, new: u64, old: u64) -> Reply {
        let previous = self.thread().blocked;
        if let Some(set) = self.memory.read_optional::<u64>(new)? {
            let choices = [previous | set, previous & !set, set];
            self.thread().blocked = choices.get(how as usize).ok_or(EINVAL)? & !UNBLOCKABLE;
        }
        self.memory.write_optional(old, previous).map(|()| 0)
    }

    /// Blocks the set at `pointer`, if there is one, for as long as the running call takes.
    pub fn block_for_call(&mut self, pointer: u64, size: u64) -> Result {
        fail_if(pointer != 0 && size != SET_SIZE, EINVAL)?;
        if pointer != 0 && self.thread().attempt == Attempt::First {
            let set = self.memory.read::<u64>(pointer)? & !UNBLOCKABLE;
            let thread = self.thread();
            thread.blocked_before_call = Some(core::mem::replace(&mut thread.blocked, set));
        }
        Ok(())
    }

    /// Ends that. A signal that the set has let in is handled only if it has interrupted the call.
    pub fn unblock_after_call(&mut self, reply: Reply) -> Reply {
        if !matches!(reply, Err(Stop::Error(EINTR) | Stop::Waiting)) {
            let thread = self.thread();
            thread.blocked = thread.blocked_before_call.take().unwrap_or(thread.blocked);
        }
        reply
    }

    fn set_signal_stack(&mut self, new: u64, old: u64) -> Reply {
        const DISABLED: u32 = 2;
        const MIN_SIZE: u64 = 2048;
        let ([base, _, size], is_on_it) = (self.thread().signal_stack, self.is_on_signal_stack());
        let new = self.memory.read_optional::<[u64; 3]>(new)?;
        match new.map(|[base, flags, size]| (base, flags as u32, size)) {
            Some(_) if is_on_it => return Err(EPERM.into()),
            Some((_, DISABLED, _)) => self.thread().signal_stack = [0; 3],
            Some((_, 0 | 1, ..MIN_SIZE)) => return Err(ENOMEM.into()),
            Some((base, 0 | 1, size)) => self.thread().signal_stack = [base, 0, size],
            Some(_) => return Err(Stop::Unsupported),
            None => {}
        }
        let flags = if size == 0 { DISABLED } else { is_on_it.into() };
        self.memory.write_optional(old, [base, flags.into(), size]).map(|()| 0)
    }

    fn wait_for_signal(&mut self, clock: &Clock, set: u64, info: u64, timeout: u64) -> Reply {
        let set = self.memory.read::<u64>(set)? & !UNBLOCKABLE;
        let timeout = self.memory.read_duration(timeout, 1)?;
        if let Some((signal, about)) = self.take_pending(set) {
            if info != 0 {
                self.memory.write(info, about.ok_or(Stop::Unsupported)?.info())?;
            }
            return Ok(signal.into());
        }
        self.wait(Wait::Signal(set), clock.now(), timeout).and(Err(EAGAIN.into()))
    }
}
