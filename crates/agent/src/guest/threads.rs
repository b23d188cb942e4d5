//! Threads that take turns, and a clock that follows fuel, so that every run repeats.

use super::handover::unforeseen;
use super::run::Next;
use super::signals::{Handling, Pending, Sender};
use super::switch;
use super::sys::SIGALRM;
use super::{Agent, End};
use crate::layout::{Context, Ending, EventKind, TANKS, Unforeseen};

/// A turn lasts until one tank has lost this much fuel.
const TANK_SIZE: u64 = 50_000;
/// How often a program may sit out a timeout after its input before it counts as finished.
const IDLE_SPELLS: u32 = 4;
/// The same for plain sleeps, which more often come before more work.
const SLEEPS: u32 = 32;
/// The same before it has taken any input.
const IDLE_SPELLS_BEFORE_INPUT: u32 = 1000;

/// The kernel keeps the private and the shared waiters at one address apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FutexKey {
    pub address: u64,
    pub is_private: bool,
}

/// What a thread waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Wait {
    Nothing,
    /// Any change to a pipe, socket or counter.
    Files,
    Futex {
        key: FutexKey,
        bits: u32,
        /// Rises with the time at which the wait began.
        order: u32,
    },
    Time,
    /// One of these signals, or one that it handles.
    Signal(u64),
}

/// Why a thread's system call is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    /// It is not: the thread is running, or making the call for the first time.
    First,
    Woken,
    /// By a signal.
    Interrupted,
    TimedOut,
}

#[derive(Clone, Copy)]
pub struct Thread {
    /// Stale while the thread runs.
    pub context: Context,
    pub id: u64,
    pub name: [u8; 16],
    pub clear_on_exit: u64,
    /// Where the list of the robust mutexes that it holds starts, or 0.
    pub robust_list: u64,
    /// Its area for restartable sequences, or 0.
    pub sequences: u64,
    pub blocked: u64,
    /// What `blocked` goes back to after a call that changes it while it waits.
    pub blocked_before_call: Option<u64>,
    pub pending: Pending,
    pub signal_stack: [u64; 3],
    pub handling: Handling,
    pub wait: Wait,
    /// When its wait ends; `u64::MAX` for never.
    pub deadline: u64,
    pub attempt: Attempt,
}

impl Thread {
    pub fn wake(&mut self, attempt: Attempt) {
        if self.wait != Wait::Nothing {
            (self.wait, self.attempt) = (Wait::Nothing, attempt);
        }
    }
}

impl Agent {
    pub fn thread(&mut self) -> &mut Thread {
        &mut self.world.threads[self.world.state.current]
    }

    pub fn fuel_used(&self) -> u64 {
        self.world.state.fuel_used + (self.world.state.slice - self.fuel_left()) as u64
    }

    fn fuel_left(&self) -> i64 {
        self.host.cpu.fuel.iter().sum()
    }

    /// Takes fuel for work that is no branch. If that ends the slice, the next branch notices.
    pub fn burn(&mut self, fuel: i64) {
        self.host.cpu.fuel[0] -= fuel;
        if self.host.cpu.fuel[0] < 0 {
            self.world.state.slice -= self.fuel_left();
            self.host.cpu.fuel.fill(0);
        }
    }

    /// Nanoseconds since the snapshot.
    pub fn now(&self) -> u64 {
        self.fuel_used().saturating_add(self.world.state.time_skipped)
    }

    /// The time for a program that asks. Asking takes longer each time, so that a loop that watches
    /// the clock does not burn a second of fuel to see a second pass.
    pub fn read_clock(&mut self) -> u64 {
        let state = &mut self.world.state;
        state.time_skipped = state.time_skipped.saturating_add(1000 + (state.fuel_used >> 6));
        self.now()
    }

    /// Starts a time slice, unless the run's fuel is spent.
    pub fn refuel(&mut self) -> Result<(), End> {
        let used = self.fuel_used();
        let left = self.job.fuel.checked_sub(used).ok_or(End(Ending::Hung, 0))?;
        self.world.state.fuel_used = used;
        self.host.cpu.fuel.fill((left / TANKS as u64).min(TANK_SIZE) as i64);
        self.world.state.slice = self.fuel_left();
        Ok(())
    }

    pub fn save_thread(&mut self) {
        self.thread().context = self.context();
        self.world.vectors[self.world.state.current] = self.vectors();
        self.world.has_rare_changes = true;
    }

    pub fn load_thread(&mut self, index: usize) {
        self.world.state.current = index;
        let &mut Thread { context, id, .. } = self.thread();
        self.set_context(context);
        switch::set_vectors(&self.world.vectors[index]);
        self.record(EventKind::Thread, [id, 0, 0]);
        self.record_registers();
    }

    pub fn end_time_slice(&mut self, after: u64) -> Result<Next, End> {
        self.refuel()?;
        self.expire_timers()?;
        if self.world.threads.len() == 1 && self.deliverable() == 0 {
            return Ok(Next::Cached(after));
        }
        // The kernel would restart a sequence that the thread may be in.
        let area = self.thread().sequences;
        if area != 0 && self.read::<u64>(area + 8).is_ok_and(|sequence| sequence != 0) {
            return Err(unforeseen(Unforeseen::RestartableSequence));
        }
        self.save_thread();
        self.schedule()
    }

    /// Gives the turn to the next thread that can run. The one that ran is saved, or gone.
    pub fn schedule(&mut self) -> Result<Next, End> {
        loop {
            let (count, last) = (self.world.threads.len(), self.world.state.current);
            let mut order = (1..=count).map(|step| (last + step) % count);
            let Some(index) = order.find(|&i| self.world.threads[i].wait == Wait::Nothing) else {
                self.idle()?;
                continue;
            };
            self.refuel()?;
            self.load_thread(index);
            if self.thread().attempt == Attempt::First || self.attempt_call()? {
                self.deliver_pending()?;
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
        let (threads, state) = (&self.world.threads, &mut self.world.state);
        let alarm = Some(state.alarm.0).filter(|&due| due != 0).unwrap_or(u64::MAX);
        let due = threads.iter().map(|thread| thread.deadline).fold(alarm, u64::min);
        let due = due.min(self.machine.disturbances.timer);
        if due == u64::MAX {
            let is_deadlock = threads.iter().all(|t| matches!(t.wait, Wait::Futex { .. }));
            return Err(End(if is_deadlock { Ending::Hung } else { Ending::Finished }, 0));
        }
        let is_serving = threads.iter().any(|thread| thread.wait == Wait::Files);
        let allowed = match (state.has_taken_input, is_serving) {
            (false, _) if !state.network.is_spent() => IDLE_SPELLS_BEFORE_INPUT,
            (_, true) if state.network.is_spent() => 0,
            (_, true) => IDLE_SPELLS,
            _ => SLEEPS,
        };
        if state.idle_spells >= allowed {
            return Err(End(Ending::Finished, 0));
        }
        state.idle_spells += 1;
        let waited = due.saturating_sub(self.now());
        self.world.state.time_skipped += waited;
        self.world.state.time_waited += waited;
        self.expire_timers()
    }

    fn expire_timers(&mut self) -> Result<(), End> {
        let now = self.now();
        if now >= self.machine.disturbances.timer {
            return Err(unforeseen(Unforeseen::Timer));
        }
        for thread in self.world.threads.iter_mut().filter(|thread| thread.deadline <= now) {
            thread.wake(Attempt::TimedOut);
        }
        let (due, interval) = self.world.state.alarm;
        if due != 0 && due <= now {
            self.world.state.alarm.0 = if interval == 0 { 0 } else { now.saturating_add(interval) };
            self.send_signal(SIGALRM, None, Sender::Kernel);
        }
        Ok(())
    }

    /// Lets threads that wait for a descriptor look again.
    pub fn wake_file_waiters(&mut self) {
        for thread in self.world.threads.iter_mut().filter(|thread| thread.wait == Wait::Files) {
            thread.wake(Attempt::Woken);
        }
    }
}
