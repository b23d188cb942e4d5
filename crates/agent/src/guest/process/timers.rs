//! Timers: the three of `setitimer`, POSIX timers, and the countdown that they share with timerfd.

/// Times are in nanoseconds, on a clock that the owner knows.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Countdown {
    /// When it next expires; 0 for never.
    due: u64,
    interval: u64,
}

impl Countdown {
    /// With a `delay` of 0 it is stopped.
    pub fn new(now: u64, delay: u64, interval: u64) -> Self {
        Self { due: if delay == 0 { 0 } else { now.saturating_add(delay) }, interval }
    }

    pub fn due(self) -> u64 {
        if self.due == 0 { u64::MAX } else { self.due }
    }

    /// Its interval, and the time that is left, which is 0 only if it is stopped.
    pub fn setting(self, now: u64) -> [u64; 2] {
        [self.interval, if self.due == 0 { 0 } else { self.due.saturating_sub(now).max(1) }]
    }

    /// How often it has expired since this was last asked.
    pub fn take_expiries(&mut self, now: u64) -> u64 {
        let Some(late) = now.checked_sub(self.due()) else { return 0 };
        let count = 1 + late.checked_div(self.interval).unwrap_or(0);
        self.due = if self.interval == 0 { 0 } else { self.due + count * self.interval };
        count
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum TimerId {
    /// With the `which` of `setitimer`.
    Interval(u32),
    Posix(u32),
}

#[derive(Clone, Copy)]
pub struct Timer {
    pub id: TimerId,
    pub countdown: Countdown,
    /// The id of the clock that absolute times are on.
    pub clock: usize,
    /// Whether it counts the process's processor time.
    pub is_for_work: bool,
    /// What it sends, or 0; to which thread, or 0 for the process; and with which value.
    pub signal: u32,
    pub thread: u64,
    pub value: u64,
    /// How many expiries the signal that was delivered last stood for, beyond the first.
    pub overruns: u32,
}
