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
const THREAD_TIME: usize = 3;
const BOOT_TIME: usize = 7;
const ATOMIC_TIME: usize = 11;

pub struct Clock {
    pub fuel: Saved<Fuel>,
    pub skipped: Saved<SkippedTime>,
    /// No timer expires before this time.
    pub next_check: Saved<u64>,
    pub start: StartTime,
}

#[derive(Clone, Copy)]
pub struct SkippedTime {
    /// Nanoseconds that the clock is ahead of the fuel used.
    pub total: u64,
    /// How much of that every thread spent waiting.
    pub waited: u64,
    /// How often every thread has waited for time to pass, since input was last taken.
    pub idle_waits: u32,
    /// How long that has been in all.
    pub idle_time: u64,
    /// For how long only wineserver has been woken.
    pub quiet_time: u64,
}

/// What the real kernel said of the time at the first snapshot.
pub struct StartTime {
    /// The time stamp counter, and each clock that the kernel has, by its id.
    pub timestamp: u64,
    pub clocks: [Option<u64>; 12],
    /// The answers of `time`, `times` and `getrusage`, and the time zone of `gettimeofday`.
    pub date: u64,
    pub ticks: u64,
    pub usage: [[u64; 2]; 9],
    pub time_zone: u64,
}

/// A `timespec`, or with `unit` a microsecond a `timeval`.
pub fn split(nanoseconds: u64, unit: u64) -> [u64; 2] {
    [nanoseconds / SECOND, nanoseconds % SECOND / unit]
}

/// The reverse, in nanoseconds.
pub fn join(seconds: u64, nanoseconds: u64) -> u64 {
    // Long enough for never, short enough for sums not to overflow.
    const CENTURY: u64 = 100 * 365 * 86_400 * SECOND;
    seconds.saturating_mul(SECOND).saturating_add(nanoseconds).min(CENTURY)
}

impl Clock {
    /// Whether the clock with this id counts processor time.
    pub fn is_for_work(id: usize) -> bool {
        matches!(id, PROCESS_TIME | THREAD_TIME)
    }

    /// Whether it is another that a sleep or a timer can go by.
    pub fn can_time(id: usize) -> bool {
        matches!(id, REAL_TIME | MONOTONIC | BOOT_TIME | ATOMIC_TIME)
    }

    /// The same for a timerfd.
    pub fn can_time_file(id: usize) -> bool {
        matches!(id, REAL_TIME | MONOTONIC | BOOT_TIME)
    }

    pub fn adopt(&mut self) -> Result {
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
        start.ticks = sys::fill(nr::TIMES, [], &mut [0; 32])?;
        start.usage = sys::fetch(nr::GETRUSAGE, [0])?;
        start.time_zone = sys::fetch(nr::GETTIMEOFDAY, [0])?;
        Ok(())
    }

    /// Nanoseconds since the first snapshot.
    pub fn now(&self) -> u64 {
        self.fuel.used().saturating_add(self.skipped.total)
    }

    /// The time for a program that asks. Asking takes longer each time, so that a loop that watches
    /// the clock does not use up a second of fuel to see a second pass.
    pub fn read(&mut self) -> u64 {
        // wineserver asks at every request.
        let is_server = Host.layer == SERVER_LAYER && Host.setup.is_windows != 0;
        let cost = if is_server { 0 } else { MICROSECOND + self.fuel.before_slice / 64 };
        self.skipped.total = self.skipped.total.saturating_add(cost);
        self.now()
    }

    /// Lets time pass until `due` while every thread waits, and returns how much.
    pub fn skip_to(&mut self, due: u64) -> u64 {
        let waited = due.saturating_sub(self.now());
        self.skipped.total += waited;
        self.skipped.waited += waited;
        waited
    }

    /// The processor time of all processes since the first snapshot.
    pub fn work(&self) -> u64 {
        self.now() - self.skipped.waited
    }

    pub fn time_until(&self, clock: usize, due: u64) -> u64 {
        due.saturating_sub(self.start.clocks[clock].unwrap_or(0).saturating_add(self.now()))
    }

    /// The time stamp for a file that changes now.
    pub fn file_time(&self) -> [u64; 2] {
        split(self.start.date.saturating_add(self.now()), 1)
    }
}
