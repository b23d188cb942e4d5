//! Calls that send, catch, block and wait for signals.

use super::super::Agent;
use super::super::signals::{Action, Sender, UNBLOCKABLE, bit};
use super::super::sys::{EAGAIN, EINTR, EINVAL, ENOMEM, EPERM, ESRCH, nr};
use super::super::threads::Attempt;
use super::{Arguments, Reply, Stop, Wait};

/// The size of a set of signals, which each call is told.
const SET_SIZE: u64 = 8;

impl Agent {
    pub(super) fn signal_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, ..] = arguments;
        let is_own_process = u64::from(first as u32) == self.machine.process_id;
        Some(match number {
            nr::RT_SIGACTION | nr::RT_SIGPROCMASK | nr::RT_SIGTIMEDWAIT if fourth != SET_SIZE => {
                Err(EINVAL.into())
            }
            nr::RT_SIGACTION => self.set_action(first as u32, second, third),
            nr::RT_SIGPROCMASK => self.set_blocked(first as u32, second, third),
            nr::RT_SIGRETURN => {
                self.leave_handler().map_err(Stop::unless_error).and(Err(Stop::Jumped))
            }
            nr::SIGALTSTACK => self.set_signal_stack(first, second),
            nr::KILL if is_own_process || first as u32 == 0 && self.machine.is_alone => {
                self.signal(None, second as u32)
            }
            nr::TKILL if first as i32 > 0 && self.as_kernel_knows(first) == 0 => {
                self.signal(Some(first), second as u32)
            }
            nr::TGKILL if is_own_process && second as i32 > 0 => {
                self.signal(Some(second), third as u32)
            }
            nr::RT_SIGPENDING if second == SET_SIZE => {
                let pending = (self.world.state.pending.set | self.thread().pending.set)
                    & self.thread().blocked;
                self.write(first, pending).map(|()| 0)
            }
            nr::PAUSE => self.wait(Wait::Signal(0), None).map(|()| 0),
            nr::RT_SIGSUSPEND if first != 0 => {
                self.with_mask(first, second, |agent| agent.wait(Wait::Signal(0), None).map(|()| 0))
            }
            nr::RT_SIGTIMEDWAIT => self.wait_for_signal(first, second, third),
            _ => return None,
        })
    }

    fn set_action(&mut self, signal: u32, new: u64, old: u64) -> Reply {
        /// The kernel drops the others, so that programs can tell which it has.
        const KNOWN_FLAGS: u64 = 0xdc00_0807;
        let new = self.read_optional::<Action>(new)?;
        if !(1..=64).contains(&signal) || new.is_some() && bit(signal) & UNBLOCKABLE != 0 {
            return Err(EINVAL.into());
        }
        let previous = self.action(signal);
        if let Some(new) = new {
            *self.action_mut(signal) =
                Action { flags: new.flags & KNOWN_FLAGS, mask: new.mask & !UNBLOCKABLE, ..new };
            if self.is_ignored(signal) {
                self.world.state.pending.set &= !bit(signal);
                self.world.threads.iter_mut().for_each(|thread| thread.pending.set &= !bit(signal));
            }
        }
        self.write_optional(old, previous).map(|()| 0)
    }

    fn set_blocked(&mut self, how: u32, new: u64, old: u64) -> Reply {
        let previous = self.thread().blocked;
        if let Some(set) = self.read_optional::<u64>(new)? {
            let choices = [previous | set, previous & !set, set];
            self.thread().blocked = choices.get(how as usize).ok_or(EINVAL)? & !UNBLOCKABLE;
        }
        self.write_optional(old, previous).map(|()| 0)
    }

    /// Makes a `call` with the set at `pointer` blocked, if there is one. A signal that this lets in
    /// is handled only if it interrupts the call.
    pub(super) fn with_mask(
        &mut self,
        pointer: u64,
        size: u64,
        call: impl FnOnce(&mut Self) -> Reply,
    ) -> Reply {
        if pointer != 0 && size != SET_SIZE {
            return Err(EINVAL.into());
        } else if pointer != 0 && self.thread().attempt == Attempt::First {
            let set = self.read::<u64>(pointer)? & !UNBLOCKABLE;
            let thread = self.thread();
            thread.blocked_before_call = Some(core::mem::replace(&mut thread.blocked, set));
        }
        let reply = call(self);
        if !matches!(reply, Err(Stop::Error(EINTR) | Stop::Wait(_))) {
            let thread = self.thread();
            thread.blocked = thread.blocked_before_call.take().unwrap_or(thread.blocked);
        }
        reply
    }

    fn set_signal_stack(&mut self, new: u64, old: u64) -> Reply {
        const DISABLED: u32 = 2;
        const MIN_SIZE: u64 = 2048;
        let ([base, _, size], is_on_it) = (self.thread().signal_stack, self.is_on_signal_stack());
        match self
            .read_optional::<[u64; 3]>(new)?
            .map(|[base, flags, size]| (base, flags as u32, size))
        {
            Some(_) if is_on_it => return Err(EPERM.into()),
            Some((_, DISABLED, _)) => self.thread().signal_stack = [0; 3],
            Some((_, 0 | 1, ..MIN_SIZE)) => return Err(ENOMEM.into()),
            Some((base, 0 | 1, size)) => self.thread().signal_stack = [base, 0, size],
            Some(_) => return Err(Stop::Unsupported),
            None => {}
        }
        let flags = if size == 0 { DISABLED } else { is_on_it.into() };
        self.write_optional(old, [base, flags.into(), size]).map(|()| 0)
    }

    fn signal(&mut self, thread: Option<u64>, signal: u32) -> Reply {
        const FIRST_QUEUED: u32 = 32;
        let find =
            |id: u64| self.world.threads.iter().position(|t| t.id as u32 == id as u32).ok_or(ESRCH);
        let index = thread.map(find).transpose()?;
        let pending = match index {
            Some(index) => self.world.threads[index].pending,
            None => self.world.state.pending,
        };
        match signal {
            0 => {}
            // A real-time signal that is sent twice arrives twice.
            FIRST_QUEUED..=64 if pending.set & bit(signal) != 0 => return Err(Stop::Unsupported),
            1..=64 => {
                self.send_signal(signal, index, index.map_or(Sender::Kill, |_| Sender::ThreadKill))
            }
            _ => return Err(EINVAL.into()),
        }
        Ok(0)
    }

    fn wait_for_signal(&mut self, set: u64, info: u64, timeout: u64) -> Reply {
        let set = self.read::<u64>(set)? & !UNBLOCKABLE;
        let timeout = self.read_duration(timeout, 1)?;
        if let Some((signal, sender)) = self.take_pending(set) {
            if info != 0 {
                let about = self.origin_of(signal, sender).ok_or(Stop::Unsupported)?.info();
                self.write(info, about)?;
            }
            return Ok(signal.into());
        }
        self.wait(Wait::Signal(set), timeout).and(Err(EAGAIN.into()))
    }
}
