//! Letting timers and timeouts expire, and sending signals.

use super::Kernel;
use super::clock::{Clock, PROCESS_TIME, REAL_TIME, join};
use super::fs::{FileTimer, Object};
use crate::guest::cpu::Fault;
use crate::guest::prelude::*;
use crate::guest::process::{
    Attempt, Countdown, DEFAULT, Place, Process, STOPPING, Timer, TimerId, bit,
};

/// The signals of the three timers of `setitimer`. All but the first count processor time.
pub const INTERVAL_SIGNALS: [u32; 3] = [SIGALRM, 26, 27];

/// A timer's `setting` as the kernel gives it, in seconds and `unit`s.
pub fn as_countdown(now: u64, setting: [[u64; 2]; 2], unit: u64) -> Countdown {
    let [interval, left] = setting.map(|[seconds, part]| join(seconds, part * unit));
    Countdown::new(now, left, interval)
}

impl Process {
    /// The processor time of the running process.
    pub fn work(&self, clock: &Clock) -> u64 {
        self.attributes.work_before + clock.work().saturating_sub(self.attributes.turn_start)
    }

    /// The time that the countdown of one of its timers goes by.
    pub fn time_for(&self, clock: &Clock, timer: &Timer) -> u64 {
        if timer.is_for_work { self.work(clock) } else { clock.now() }
    }
}

impl Timer {
    /// The timer `which` of `setitimer`, stopped.
    pub fn interval(which: u32) -> Option<Self> {
        let signal = *INTERVAL_SIGNALS.get(which as usize)?;
        let clock = if which == 0 { REAL_TIME } else { PROCESS_TIME };
        Some(Self::stopped(TimerId::Interval(which), clock, signal))
    }

    pub fn stopped(id: TimerId, clock: usize, signal: u32) -> Self {
        let (countdown, thread, value, overruns) = Default::default();
        let is_for_work = Clock::is_for_work(clock);
        Self { id, countdown, clock, is_for_work, signal, thread, value, overruns }
    }
}

impl Kernel {
    /// Takes over the timers that the process has at the first snapshot.
    pub(super) fn adopt_timers(&mut self) -> Result {
        for which in 0..INTERVAL_SIGNALS.len() as u32 {
            let setting = sys::fetch(nr::GETITIMER, [which.into()])?;
            if setting != [[0; 2]; 2] {
                self.adopt_timer(Timer::interval(which).ok_or(Full)?, setting, MICROSECOND)?;
            }
        }
        for index in 0..Host.setup.timer_count as usize {
            let TimerSetup { id, clock, signal, thread, value, setting } = Host.setup.timers[index];
            let clock = self.process.clock_id(&self.clock, clock as u64)?;
            let timer = Timer::stopped(TimerId::Posix(id), clock, signal);
            let timer = Timer { thread: thread.into(), value, ..timer };
            self.adopt_timer(timer, setting, 1)?;
            self.process.signals.next_timer = self.process.signals.next_timer.max(id + 1);
        }
        Ok(())
    }

    fn adopt_timer(&mut self, timer: Timer, setting: [[u64; 2]; 2], unit: u64) -> Result {
        let countdown = as_countdown(self.process.time_for(&self.clock, &timer), setting, unit);
        Ok(self.process.signals.timers.push(Timer { countdown, ..timer })?)
    }

    /// When the next timer expires that runs while every thread waits.
    pub(super) fn next_timer(&self) -> u64 {
        let timers = self.process.places().flat_map(|it| self.process.signals.of(it).timers.iter());
        let running = timers.filter(|timer| !timer.is_for_work && timer.signal != 0);
        running
            .map(|timer| timer.countdown.due())
            .chain(self.files.timers.iter().map(FileTimer::due))
            .fold(u64::MAX, u64::min)
    }

    /// As `expire_timers`, if any timer may be due.
    #[inline]
    pub(super) fn check_timers(&mut self) -> Result<(), End> {
        let due = *self.clock.next_check;
        if due != u64::MAX && due <= self.clock.now() { self.expire_timers() } else { Ok(()) }
    }

    pub(super) fn expire_timers(&mut self) -> Result<(), End> {
        let now = self.clock.now();
        self.process.each_thread(|thread| {
            if thread.deadline <= now {
                thread.wake(Attempt::TimedOut);
            }
        });
        let mut next = u64::MAX;
        for index in 0..self.files.timers.len() {
            let timer = &mut self.files.timers[index];
            let (rings, file) = (timer.rings(now), timer.file);
            next = next.min(timer.due());
            if rings {
                self.notify_open_files(|other, _| other == file, POLLIN);
            }
        }
        for place in self.process.places() {
            for index in 0..self.process.signals.of(place).timers.len() {
                let timer = self.process.signals.of(place).timers[index];
                if timer.is_for_work && place.is_some() {
                    continue;
                }
                let time = self.process.time_for(&self.clock, &timer);
                let countdown = &mut self.process.signals.of_mut(place).timers[index].countdown;
                let expiries = countdown.take_expiries(time);
                next = next.min(now.saturating_add(countdown.due() - time));
                if expiries > 0 && timer.signal != 0 {
                    self.ring(place, timer, expiries)
                        .map_err(|_| End::unmodelled(Unmodelled::Signal))?;
                }
            }
        }
        *self.clock.next_check = next;
        Ok(())
    }

    fn ring(&mut self, place: Place, timer: Timer, expiries: u64) -> Result {
        const MAX_OVERRUNS: u64 = i32::MAX as u64;
        let Timer { signal, value, .. } = timer;
        let TimerId::Posix(id) = timer.id else {
            return self.send_signal(
                place,
                Fault { signal, code: SI_KERNEL, ..Fault::default() },
                None,
            );
        };
        let describe = |overruns: u64| u64::from(id) | overruns.min(MAX_OVERRUNS) << 32;
        let mut queue = self.process.signals.of_mut(place).queue.iter_mut().map(|it| &mut it.about);
        if let Some(last) = queue.find(|it| it.code == SI_TIMER && it.address as u32 == id) {
            last.address = describe((last.address >> 32) + expiries);
            return Ok(());
        }
        let index = self.process.threads.of(place).all.iter().position(|it| it.id == timer.thread);
        if index.is_none() && timer.thread != 0 {
            return Ok(());
        }
        let address = describe(expiries - 1);
        self.send_signal(
            place,
            Fault { signal, code: SI_TIMER, address, value, ..Fault::default() },
            index,
        )
    }

    /// Sends a signal to the process at `place`, or to its thread at `index`.
    pub fn send_signal(&mut self, place: Place, about: Fault, index: Option<usize>) -> Result {
        let stops = STOPPING & bit(about.signal) != 0
            && self.process.signals.of(place).action(about.signal).handler == DEFAULT;
        // A stop is undone at once, as on the debugger executor, but a parent could tell.
        unsupported_if(stops && !self.family.is_first(self.process.attributes.of(place).id))?;
        self.process.recipient(place).send(about, index)?;
        self.notify(|file| matches!(file.object, Object::Signals(_)), u32::MAX);
        Ok(())
    }
}
