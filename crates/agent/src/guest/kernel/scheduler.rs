//! Giving the threads and the processes their turns.
//!
//! A thread runs until its time slice ends or it has to wait, and then the next that is ready
//! follows. A switch between processes costs far more than one between threads, so a process keeps
//! the turn until a slice ends or none of its threads is ready. When no thread at all is, the
//! input's peer takes its next step, or else time passes. A program that only goes on waiting has
//! finished, as a server has that waits for its next client.

use super::Kernel;
use crate::guest::cpu::Next;
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Wait};

/// How often a program may sit out a timeout after its input before it counts as finished.
const MAX_TIMEOUTS: u32 = 4;
/// The same for plain sleeps, which more often come before more work.
const MAX_SLEEPS: u32 = 32;
/// The same before it has taken any input.
const MAX_WAITS_BEFORE_INPUT: u32 = 1000;
/// Unless it serves a socket, it may go on with short waits until they add up to as long as a plain run
/// may wait, or it has had this many.
const MIN_IDLE_TIME: u64 = SECOND / 2;
const MAX_SHORT_WAITS: u32 = 256;
/// The most fuel that threads which keep waking each other may use before the rest get a turn.
const MAX_TURN: u64 = 2_000_000;
/// What a switch between processes costs in fuel.
const SWITCH_FUEL: i64 = 10_000;
/// The same to or from wineserver, for which no pages are exchanged.
const SERVER_SWITCH_FUEL: i64 = 1000;

impl Kernel {
    pub fn end_time_slice(&mut self, after: u64) -> Result<Next, End> {
        self.clock.fuel.start_slice()?;
        self.expire_timers()?;
        let process = &mut self.process;
        if process.work(&self.clock) / SECOND >= process.soft_limit(RLIMIT_CPU).max(1) {
            return Err(End::unmodelled(Unmodelled::ProcessorLimit));
        }
        let is_alone = process.threads.all.len() == 1 && self.next_ready_process().is_none();
        if is_alone && self.process.deliverable() == 0 {
            return Ok(Next::Cached(after));
        }
        // The kernel would restart a sequence that the thread may be in.
        let area = self.process.thread().sequences;
        if area != 0 && matches!(self.process.memory.read::<u64>(area + 8), Ok(1..)) {
            return Err(End::unmodelled(Unmodelled::RestartableSequence));
        }
        self.give_way()
    }

    /// Lets others go before the running thread, which could go on.
    pub(super) fn give_way(&mut self) -> Result<Next, End> {
        self.process.threads.save_current();
        if let Some(slot) = self.next_ready_process() {
            self.switch_to(slot)?;
        }
        self.schedule()
    }

    /// Has the running thread make the call that it has come to only when all others wait.
    pub fn hold_back(&mut self) -> Result<Next, End> {
        Host.cpu.context.rip -= SYSCALL_LENGTH;
        self.process.thread().wait = Wait::Others;
        self.process.threads.save_current();
        self.schedule()
    }

    /// Gives the turn to the next thread that can run. The one that ran is saved, or gone.
    pub(super) fn schedule(&mut self) -> Result<Next, End> {
        if self.clock.fuel.used() >= self.family.last_turn + MAX_TURN {
            self.family.last_turn = self.clock.fuel.used();
            self.expire_timers()?;
            self.next_ready_process().map_or(Ok(()), |slot| self.switch_to(slot))?;
        }
        loop {
            let Some(index) = self.process.threads.next_ready() else {
                match self.next_ready_process() {
                    Some(slot) => self.switch_to(slot)?,
                    None => self.idle()?,
                }
                continue;
            };
            self.clock.fuel.start_slice()?;
            self.process.threads.load(index);
            self.process.check_not_killed()?;
            if self.process.thread().attempt == Attempt::First || self.attempt_call()? {
                self.process.deliver_pending()?;
                return Ok(Next::Dispatch);
            }
        }
    }

    /// The slot of the next other process that can run, in turn.
    pub fn next_ready_process(&self) -> Option<usize> {
        let Self { process, .. } = self;
        let is_ready = |&slot: &usize| process.threads.of(Some(slot)).next_ready().is_some();
        let mut ready = process.common.parked.iter().filter(is_ready);
        ready.clone().find(|&slot| slot > process.attributes.slot).or_else(|| ready.next())
    }

    fn switch_to(&mut self, slot: usize) -> Result<(), End> {
        self.clock.fuel.consume(if self.process.memory.is_windows {
            SERVER_SWITCH_FUEL
        } else {
            SWITCH_FUEL
        });
        self.swap_processes(slot).map_err(|_| End::unmodelled(Unmodelled::ProcessSwitch))?;
        if self.process.signals.timers.is_empty() { Ok(()) } else { self.expire_timers() }
    }

    fn swap_processes(&mut self, slot: usize) -> Result {
        let (old, new) = (*self.process.attributes, self.process.attributes.of(Some(slot)).space);
        let is_alive = !self.process.threads.all.is_empty();
        if old.space != new && (is_alive || self.process.shares_space()) {
            self.collect_shared(0..USER_END)?;
            self.process.memory.park_space(old.space)?;
        }
        if is_alive {
            self.process.attributes.work_before = self.process.work(&self.clock);
            self.process.park_in(old.slot);
        }
        self.process.resume_from(slot);
        self.process.attributes.turn_start = self.clock.work();
        if old.space != new {
            self.process.memory.resume_space(new)?;
            self.detectors.on_switch(new);
            self.spread_all_shared()?;
        } else if self.process.memory.is_windows {
            self.note_wine_switch();
        }
        Ok(())
    }

    /// With every thread waiting, lets the next message arrive or time pass, or ends the run.
    fn idle(&mut self) -> Result<(), End> {
        let mut was_held = false;
        self.process.each_thread(|thread| {
            if thread.wait == Wait::Others {
                (thread.wait, was_held) = (Wait::Nothing, true);
            }
        });
        if was_held || self.advance_network() {
            return Ok(());
        }
        self.check_idleness()?;
        let threads = || self.process.programs_threads();
        let due = threads().map(|thread| thread.deadline).fold(self.next_timer(), u64::min);
        let any_waits = |wait| threads().any(|thread| thread.wait == wait);
        // A process that waits for a pipe from one that sleeps serves nobody.
        let is_serving = any_waits(Wait::Files)
            && (self.network.is_socket() || !self.process.has_others() || !any_waits(Wait::Time));
        let allowed = match (self.input.is_taken, is_serving) {
            (false, _) if !self.network.has_hung_up() => MAX_WAITS_BEFORE_INPUT,
            (_, true) if self.network.has_hung_up() => 0,
            (_, true) => MAX_TIMEOUTS,
            _ => MAX_SLEEPS,
        };
        let is_early = !self.network.is_socket() && self.clock.skipped.idle_time < MIN_IDLE_TIME;
        let is_over = self.clock.skipped.idle_waits
            >= if is_early { allowed.max(MAX_SHORT_WAITS) } else { allowed };
        if let Some(turn) = self.next_server_turn(due).filter(|_| !is_over) {
            self.clock.skipped.quiet_time += self.clock.skip_to(turn).max(1);
            return self.expire_timers();
        }
        if due == u64::MAX {
            let is_locked = |wait| matches!(wait, Wait::Futex { .. });
            let is_deadlock = self.family.members[0].remains.is_none()
                && threads().any(|thread| is_locked(thread.wait))
                && threads().all(|it| is_locked(it.wait) || it.wait == Wait::Child);
            let end = End(if is_deadlock { Ending::Hung } else { Ending::Finished }, 0);
            return if self.insist() { Ok(()) } else { Err(end) };
        }
        if is_over {
            return if self.insist() { Ok(()) } else { Err(End::FINISHED) };
        }
        self.clock.skipped.idle_waits += 1;
        self.clock.skipped.idle_time +=
            self.clock.skip_to(due) + core::mem::take(&mut self.clock.skipped.quiet_time);
        self.expire_timers()
    }
}
