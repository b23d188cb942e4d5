//! Sending signals to a process, and delivering them as the kernel does.
//!
//! A signal that is sent becomes pending, and is delivered when a thread that does not block it
//! next returns from a system call or gets the turn. A fault is delivered at once. If the signal is
//! that of a crash, the host takes the stack first, since the handler may hide it.

use super::Process;
use super::signals::{CRASH_SIGNALS, DEFAULT, Sender, bit};
use super::threads::{Attempt, CrashHandler, Thread, Wait};
use crate::guest::cpu::{Fault, Fuel, Next};
use crate::guest::prelude::*;

/// What a fault costs, so that a handler that mends nothing is soon a hang.
const FAULT_FUEL: i64 = 20_000;

impl Process {
    /// Makes a signal pending for the thread at `index`, or for the process.
    pub fn send_signal(&mut self, signal: u32, index: Option<usize>, sender: Sender) {
        let takes = |thread: &Thread| {
            thread.blocked & bit(signal) == 0
                || matches!(thread.wait, Wait::Signal(set) if set & bit(signal) != 0)
        };
        let is_blocked = self.threads.all[index.unwrap_or(0)].blocked & bit(signal) != 0;
        if self.signals.is_ignored(signal) && !is_blocked {
            return;
        }
        // The kernel offers a signal for the process to its main thread first.
        let (current, threads) = (self.threads.current, &mut self.threads.all);
        let taker = index.or_else(|| threads.iter().position(takes));
        // It waits with that thread, so that the one that is running does not take it first.
        match taker.filter(|&taker| index.is_some() || taker != current) {
            Some(taker) => threads[taker].pending.add(signal, sender),
            None => self.signals.pending.add(signal, sender),
        }
        if let Some(thread) = taker.map(|index| &mut threads[index]).filter(|thread| takes(thread))
        {
            thread.wake(Attempt::Interrupted);
        }
    }

    /// The pending signals that the running thread does not block.
    pub fn deliverable(&mut self) -> u64 {
        (self.signals.pending.set | self.thread().pending.set) & !self.thread().blocked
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
    /// fault first among them, and otherwise the lowest.
    pub fn take_pending(&mut self, set: u64) -> Option<(u32, Sender)> {
        let (current, threads) = (self.threads.current, &mut self.threads.all);
        let own = &mut threads[current].pending;
        let pending = if own.set & set != 0 { own } else { &mut self.signals.pending };
        let sets = [set & CRASH_SIGNALS & !bit(SIGABRT), set];
        let first_set = sets.into_iter().map(|set| pending.set & set).find(|&it| it != 0)?;
        let signal = first_set.trailing_zeros() + 1;
        pending.set &= !bit(signal);
        Some((signal, pending.senders[signal as usize - 1]))
    }

    /// How a signal that was sent describes itself, if that is known.
    pub fn origin_of(&self, signal: u32, sender: Sender) -> Option<Fault> {
        let own_ids = self.id | u64::from(self.user.real_id) << 32;
        let (code, address) = match sender {
            Sender::Unknown => return None,
            Sender::Kill => (SI_USER, own_ids),
            Sender::ThreadKill => (SI_TKILL, own_ids),
            Sender::Kernel => (SI_KERNEL, 0),
        };
        Some(Fault { signal, code, address, ..Fault::default() })
    }

    /// Acts on the running thread's pending signals. Each handler's frame goes on top of the last.
    pub fn deliver_pending(&mut self) -> Result<(), End> {
        loop {
            let open = !self.thread().blocked;
            match self.take_pending(open) {
                Some((signal, _)) if self.signals.is_ignored(signal) => {}
                Some((signal, sender)) => {
                    let wants_origin = self.signals.action(signal).flags & SA_SIGINFO != 0;
                    let bare = (!wants_origin).then(|| Fault { signal, ..Fault::default() });
                    let sent = self.origin_of(signal, sender).or(bare);
                    self.deliver(sent.ok_or(End::unmodelled(Unmodelled::Signal))?, false)?;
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
        let frame = self.enter_handler(fault);
        let Ok(frame) = frame else {
            if let Err(Stop::Unsupported) = frame {
                return Err(End::unmodelled(Unmodelled::SmallSignalStack));
            }
            if !is_crash && is_first {
                Host.ask(Request::TakeStack, [SIGSEGV.into()]);
            }
            return Err(End(Ending::Crashed, SIGSEGV));
        };
        if is_crash && is_first {
            self.thread().crash_handler = CrashHandler { frame, signal };
        }
        Ok(())
    }
}
