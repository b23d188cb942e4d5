//! Giving the threads their turns.
//!
//! A thread runs until its time slice ends or it has to wait, and then the next that is ready
//! follows. When none is, the network's peer takes its next step, or else time passes. A program
//! that only goes on waiting has finished, as a server has that waits for its next client.

use super::Kernel;
use crate::guest::cpu::Next;
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Sender, Wait};

/// How often a program may sit out a timeout after its input before it counts as finished.
const MAX_TIMEOUTS: u32 = 4;
/// The same for plain sleeps, which more often come before more work.
const MAX_SLEEPS: u32 = 32;
/// The same before it has taken any input.
const MAX_WAITS_BEFORE_INPUT: u32 = 1000;

impl Kernel {
    pub fn end_time_slice(&mut self, after: u64) -> Result<Next, End> {
        self.clock.fuel.start_slice()?;
        self.expire_timers()?;
        if self.process.threads.all.len() == 1 && self.process.deliverable() == 0 {
            return Ok(Next::Cached(after));
        }
        // The kernel would restart a sequence that the thread may be in.
        let area = self.process.thread().sequences;
        if area != 0 && matches!(self.process.memory.read::<u64>(area + 8), Ok(1..)) {
            return Err(End::unmodelled(Unmodelled::RestartableSequence));
        }
        self.process.threads.save_current();
        self.schedule()
    }

    /// Gives the turn to the next thread that can run. The one that ran is saved, or gone.
    pub(super) fn schedule(&mut self) -> Result<Next, End> {
        loop {
            let (count, last) = (self.process.threads.all.len(), self.process.threads.current);
            let mut order = (1..=count).map(|step| (last + step) % count);
            let is_ready = |&index: &usize| self.process.threads.all[index].wait == Wait::Nothing;
            let Some(index) = order.find(is_ready) else {
                self.idle()?;
                continue;
            };
            self.clock.fuel.start_slice()?;
            self.process.threads.load(index);
            if self.process.thread().attempt == Attempt::First || self.attempt_call()? {
                self.process.deliver_pending()?;
                return Ok(Next::Dispatch);
            }
        }
    }

    /// With every thread waiting, lets the next message arrive or time pass, or ends the run.
    fn idle(&mut self) -> Result<(), End> {
        if self.advance_network() {
            return Ok(());
        }
        self.check_idleness()?;
        let threads = &self.process.threads.all;
        let alarm = Some(self.process.signals.alarm.0).filter(|&due| due != 0).unwrap_or(u64::MAX);
        let due = threads.iter().map(|thread| thread.deadline).fold(alarm, u64::min);
        let due = due.min(self.clock.other_timer);
        if due == u64::MAX {
            let is_deadlock = threads.iter().all(|t| matches!(t.wait, Wait::Futex { .. }));
            return Err(End(if is_deadlock { Ending::Hung } else { Ending::Finished }, 0));
        }
        let is_serving = threads.iter().any(|thread| thread.wait == Wait::Files);
        let allowed = match (self.input.is_taken, is_serving) {
            (false, _) if !self.network.has_hung_up() => MAX_WAITS_BEFORE_INPUT,
            (_, true) if self.network.has_hung_up() => 0,
            (_, true) => MAX_TIMEOUTS,
            _ => MAX_SLEEPS,
        };
        if self.clock.skipped.idle_waits >= allowed {
            return Err(End::FINISHED);
        }
        self.clock.skipped.idle_waits += 1;
        let waited = due.saturating_sub(self.clock.now());
        self.clock.skipped.total += waited;
        self.clock.skipped.waited += waited;
        self.expire_timers()
    }

    fn expire_timers(&mut self) -> Result<(), End> {
        let now = self.clock.now();
        if now >= self.clock.other_timer {
            return Err(End::unmodelled(Unmodelled::Timer));
        }
        for thread in self.process.threads.all.iter_mut().filter(|thread| thread.deadline <= now) {
            thread.wake(Attempt::TimedOut);
        }
        let (due, interval) = self.process.signals.alarm;
        if due != 0 && due <= now {
            self.process.signals.alarm.0 =
                if interval == 0 { 0 } else { now.saturating_add(interval) };
            self.process.send_signal(SIGALRM, None, Sender::Kernel);
        }
        Ok(())
    }
}
