//! The program's time, which follows its fuel so that every run of an input repeats.
//!
//! A unit of fuel is a nanosecond. When every thread waits, the clock skips ahead to the first
//! deadline, so sleeping takes no real time.

use core::arch::x86_64::_rdtsc;

use crate::guest::cpu::Fuel;
use crate::guest::prelude::*;

/// Clocks by their ids.
pub const REAL_TIME: usize = 0;
pub const MONOTONIC: usize = 1;
pub const PROCESS_TIME: usize = 2;
pub const THREAD_TIME: usize = 3;

pub struct Clock {
    pub fuel: Saved<Fuel>,
    pub skipped: Saved<SkippedTime>,
    pub start: StartTime,
    /// When the first timer other than the alarm expires, which is not modelled; `u64::MAX` for
    /// never.
    pub other_timer: u64,
}

#[derive(Clone, Copy)]
pub struct SkippedTime {
    /// Nanoseconds that the clock is ahead of the fuel used.
    pub total: u64,
    /// How much of that every thread spent waiting.
    pub waited: u64,
    /// How often every thread has waited for time to pass, since input was last taken.
    pub idle_waits: u32,
}

/// What the real kernel said of the time at the first snapshot.
pub struct StartTime {
    /// The time stamp counter, and each clock that the kernel has, by its id.
    pub timestamp: u64,
    pub clocks: [Option<u64>; 12],
    /// The answers of `time`, `times` and `getrusage`, and the time zone of `gettimeofday`.
    pub date: u64,
    pub ticks: (u64, [u64; 4]),
    pub usage: [[u64; 2]; 9],
    pub time_zone: u64,
}

/// A `timespec`, or with `unit` a microsecond a `timeval`.
pub fn split(nanoseconds: u64, unit: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / unit]
}

impl Clock {
    pub fn adopt(&mut self) -> Result {
        /// Timers are numbered from 0 as they are made.
        const MAX_TIMERS: u64 = 1024;

        self.other_timer = u64::MAX;
        for which in 1..=2 {
            self.note_timer(sys::fetch(nr::GETITIMER, [which]), MICROSECOND);
        }
        (0..MAX_TIMERS).for_each(|id| self.note_timer(sys::fetch(nr::TIMER_GETTIME, [id]), 1));

        let start = &mut self.start;
        // SAFETY: reading the time stamp counter has no effect.
        start.timestamp = unsafe { _rdtsc() };
        for (id, clock) in (0..).zip(&mut start.clocks) {
            let time = sys::fetch::<[u64; 2], _>(nr::CLOCK_GETTIME, [id]).ok();
            *clock = time.map(|[seconds, nanoseconds]| seconds * SECOND + nanoseconds);
        }
        start.date = match Host.setup.date {
            0 => start.clocks[0].unwrap_or(0),
            seconds => seconds.saturating_mul(SECOND),
        };
        start.ticks.0 = sys::fill(nr::TIMES, [], pod::bytes_of_mut(&mut start.ticks.1))?;
        start.usage = sys::fetch(nr::GETRUSAGE, [0])?;
        start.time_zone = sys::fetch(nr::GETTIMEOFDAY, [0])?;
        Ok(())
    }

    /// Takes note of a timer that is not modelled, given what the kernel says of it in `unit`s.
    pub fn note_timer(&mut self, setting: Result<[[u64; 2]; 2], Errno>, unit: u64) {
        if let Ok([_, [seconds, part]]) = setting
            && (seconds, part) != (0, 0)
        {
            let left = seconds.saturating_mul(SECOND).saturating_add(part * unit);
            self.other_timer = self.other_timer.min(left);
        }
    }

    /// Nanoseconds since the first snapshot.
    pub fn now(&self) -> u64 {
        self.fuel.used().saturating_add(self.skipped.total)
    }

    /// The time for a program that asks. Asking takes longer each time, so that a loop that watches
    /// the clock does not use up a second of fuel to see a second pass.
    pub fn read(&mut self) -> u64 {
        let cost = MICROSECOND + self.fuel.before_slice / 64;
        self.skipped.total = self.skipped.total.saturating_add(cost);
        self.now()
    }

    /// What a clock shows. Each thread is taken to have had all the processor time of the run.
    pub fn time_on(&mut self, clock: usize) -> u64 {
        let is_for_work = clock == PROCESS_TIME || clock == THREAD_TIME;
        let idle = if is_for_work { self.skipped.waited } else { 0 };
        self.start.clocks[clock].unwrap_or(0).saturating_add(self.read() - idle)
    }

    pub fn time_until(&self, clock: usize, due: u64) -> u64 {
        due.saturating_sub(self.start.clocks[clock].unwrap_or(0).saturating_add(self.now()))
    }

    /// The time stamp for a file that changes now.
    pub fn file_time(&self) -> [u64; 2] {
        split(self.start.date.saturating_add(self.now()), 1)
    }
}
