//! Sending signals to a process, and delivering them as the kernel does.
//!
//! A signal that is sent becomes pending, and is delivered when a thread that does not block it
//! next returns from a system call or gets the turn. A fault is delivered at once. If the signal is
//! that of a crash, the host takes the stack first, since the handler may hide it.

use super::Process;
use super::signals::{CRASH_SIGNALS, DEFAULT, DUMPING, FIRST_QUEUED, Queued, Signals, bit};
use super::threads::{Attempt, Thread, Threads, Wait};
use super::timers::TimerId;
use crate::guest::cpu::{Fault, Fuel, Next};
use crate::guest::prelude::*;

/// What a fault costs, so that a handler that mends nothing is soon a hang.
const FAULT_FUEL: i64 = 20_000;

/// The parts of a process, running or not, that a signal is sent to.
pub struct Recipient<'a> {
    pub signals: &'a mut Signals,
    pub threads: &'a mut Threads,
}

impl Recipient<'_> {
    /// Makes a signal pending for the thread at `index`, or for the process.
    pub fn send(&mut self, about: Fault, index: Option<usize>) -> Result<(), Full> {
        let signal = about.signal;
        let takes = |thread: &Thread| match thread.wait {
            Wait::Signal(set) if set & bit(signal) != 0 => true,
            Wait::Vfork(_) => signal == SIGKILL,
            _ => thread.blocked & bit(signal) == 0,
        };
        let (current, threads) = (self.threads.current, &mut self.threads.all);
        let Some(first) = threads.get(index.unwrap_or(0)) else { return Ok(()) };
        if self.signals.is_ignored(signal) && first.blocked & bit(signal) == 0 {
            return Ok(());
        }
        // The kernel offers a signal for the process to its main thread first.
        let taker = index.or_else(|| threads.iter().position(takes));
        // It waits with that thread, so that the one that is running does not take it first.
        let (pending, thread) = match taker.filter(|&taker| index.is_some() || taker != current) {
            Some(taker) => {
                let Thread { pending, id, .. } = &mut threads[taker];
                (pending, *id)
            }
            None => (&mut self.signals.pending, 0),
        };
        if *pending & bit(signal) == 0 || signal >= FIRST_QUEUED || about.code == SI_TIMER {
            self.signals.queue.push(Queued { thread, about })?;
            *pending |= bit(signal);
        }
        if let Some(thread) = taker.map(|index| &mut threads[index]).filter(|thread| takes(thread))
        {
            let kills = self.signals.action(signal).handler == DEFAULT
                && !self.signals.is_ignored(signal)
                && (thread.blocked | DUMPING) & bit(signal) == 0;
            if kills && !matches!(thread.wait, Wait::Signal(set) if set & bit(signal) != 0) {
                self.signals.fatal.get_or_insert(signal);
            }
            thread.wake(Attempt::Interrupted);
        }
        Ok(())
    }

    /// Forgets the pending signals that are `unwanted`.
    pub fn discard(&mut self, unwanted: impl Fn(&Fault) -> bool) {
        while let Some(index) = self.signals.queue.iter().position(|it| unwanted(&it.about)) {
            let Queued { thread, about } = self.signals.queue[index];
            self.signals.queue.remove(index..index + 1);
            self.note_taken(thread, about.signal);
        }
    }

    /// Notes that `signal` is no longer pending for a `Queued::thread`, unless it is queued again.
    fn note_taken(&mut self, thread: u64, signal: u32) {
        if self.signals.queue.iter().all(|it| (it.thread, it.about.signal) != (thread, signal)) {
            match self.threads.all.iter_mut().find(|it| it.id == thread) {
                Some(thread) => thread.pending &= !bit(signal),
                None if thread == 0 => self.signals.pending &= !bit(signal),
                None => {}
            }
        }
    }
}

impl Process {
    /// The pending signals that the running thread does not block.
    pub fn deliverable(&mut self) -> u64 {
        self.pending() & !self.thread().blocked
    }

    /// The signals that wait for the running thread.
    pub fn pending(&mut self) -> u64 {
        self.signals.pending | self.thread().pending
    }

    /// Whether a signal ends the running thread's wait. Those that are ignored go without a trace.
    pub fn is_interrupted(&mut self) -> bool {
        let mut rest = self.deliverable();
        while rest != 0 {
            let signal = rest.trailing_zeros() + 1;
            rest &= !bit(signal);
            while self.signals.is_ignored(signal) && self.take_pending(bit(signal)).is_some() {}
        }
        self.deliverable() != 0
    }

    /// Takes a signal of `set` off the pending ones: the thread's own first, those that tell of a
    /// fault first among them, and otherwise the lowest. It comes with its description, if that is
    /// known.
    pub fn take_pending(&mut self, set: u64) -> Option<(u32, Option<Fault>)> {
        let (thread, pending) = match *self.thread() {
            Thread { id, pending, .. } if pending & set != 0 => (id, pending),
            _ => (0, self.signals.pending),
        };
        let sets = [set & CRASH_SIGNALS & !bit(SIGABRT), set];
        let signal = sets.into_iter().find(|set| pending & set != 0)? & pending;
        let signal = signal.trailing_zeros() + 1;
        let queue = &mut self.signals.queue;
        let index = queue.iter().position(|it| (it.thread, it.about.signal) == (thread, signal));
        let about = index.map(|index| queue[index].about);
        index.into_iter().for_each(|index| queue.remove(index..index + 1));
        self.recipient(None).note_taken(thread, signal);
        if let Some(Fault { code: SI_TIMER, address, .. }) = about {
            let timers = self.signals.timers.iter_mut();
            let own = timers.filter(|it| it.id == TimerId::Posix(address as u32));
            own.for_each(|timer| timer.overruns = (address >> 32) as u32);
        }
        Some((signal, about))
    }

    /// How a signal describes itself that the running process sends with this `code`.
    pub fn signal_from_us(&self, signal: u32, code: i32) -> Fault {
        let address = self.id() | u64::from(self.settings.credentials.user.real) << 32;
        Fault { signal, code, address, ..Fault::default() }
    }

    /// Ends the process if it has been killed, whichever thread the signal waits with.
    #[inline]
    pub fn check_not_killed(&mut self) -> Result<(), End> {
        let fatal = self.signals.fatal.filter(|_| !self.is_handling_crash());
        fatal.map_or(Ok(()), |signal| Err(End(Ending::Killed, signal)))
    }

    /// Acts on the running thread's pending signals. Each handler's frame goes on top of the last.
    pub fn deliver_pending(&mut self) -> Result<(), End> {
        loop {
            let open = !self.thread().blocked;
            match self.take_pending(open) {
                Some((signal, _)) if self.signals.is_ignored(signal) => {}
                Some((signal, about)) => {
                    let wants_origin = self.signals.action(signal).flags & SA_SIGINFO != 0;
                    let bare = (!wants_origin).then(|| Fault { signal, ..Fault::default() });
                    self.deliver(
                        about.or(bare).ok_or(End::unmodelled(Unmodelled::Signal))?,
                        false,
                    )?;
                }
                None => match self.thread().blocked_before_call.take() {
                    Some(blocked) => self.thread().blocked = blocked,
                    None => return Ok(()),
                },
            }
        }
    }

    /// Acts on a fault of the running thread, which it can neither block nor ignore.
    pub fn raise(&mut self, fuel: &mut Fuel, fault: Fault) -> Result<Next, End> {
        if self.thread().blocked & bit(fault.signal) != 0 || self.signals.is_ignored(fault.signal) {
            self.signals.action_mut(fault.signal).handler = DEFAULT;
        }
        fuel.consume(FAULT_FUEL);
        fuel.start_slice().or_else(|end| {
            if self.signals.action(fault.signal).handler == DEFAULT { Ok(()) } else { Err(end) }
        })?;
        self.deliver(fault, true).map(|()| Next::Dispatch)
    }

    fn deliver(&mut self, fault: Fault, is_fault: bool) -> Result<(), End> {
        let Fault { signal, address, .. } = fault;
        let is_crash = CRASH_SIGNALS & bit(signal) != 0;
        // A handler that reports a crash and then dies must not hide where the crash was.
        let is_first = !self.is_handling_crash();
        if is_crash && is_first {
            let address = if is_fault { address } else { 0 };
            Host.ask(Request::TakeStack, [signal.into(), address]);
        }
        if self.signals.action(signal).handler == DEFAULT {
            let ending = if is_crash || !is_first { Ending::Crashed } else { Ending::Killed };
            return Err(End(ending, signal));
        }
        let entered = self.enter_handler(fault);
        let Ok(handler) = entered else {
            if let Err(Stop::Unsupported) = entered {
                return Err(End::unmodelled(Unmodelled::SignalFrame));
            }
            if !is_crash && is_first {
                Host.ask(Request::TakeStack, [SIGSEGV.into()]);
            }
            return Err(End(Ending::Crashed, SIGSEGV));
        };
        if is_crash && is_first {
            self.thread().crash_handler = handler;
        }
        Ok(())
    }
}
