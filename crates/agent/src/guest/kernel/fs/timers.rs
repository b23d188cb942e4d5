//! The state of a timerfd.

use crate::guest::process::Countdown;

#[derive(Clone, Copy)]
pub struct FileTimer {
    /// Its place in `Files::open`.
    pub file: u16,
    /// The id of the clock that absolute times are on.
    pub clock: usize,
    countdown: Countdown,
    /// The expiries that have been counted, and not read.
    pub expiries: u64,
    /// Whether its waiters have been told. As in the kernel, they are not told again until it has
    /// been read or asked.
    has_rung: bool,
}

impl FileTimer {
    pub fn new(file: u16, clock: usize, countdown: Countdown) -> Self {
        Self { file, clock, countdown, expiries: 0, has_rung: false }
    }

    /// When its waiters are next to be told.
    pub fn due(&self) -> u64 {
        if self.has_rung { u64::MAX } else { self.countdown.due() }
    }

    /// Whether they are to be told now.
    pub fn rings(&mut self, now: u64) -> bool {
        let is_due = self.due() <= now;
        self.has_rung |= is_due;
        is_due
    }

    pub fn has_expired(&self, now: u64) -> bool {
        self.expiries > 0 || self.countdown.due() <= now
    }

    /// Its interval, and the time that is left.
    pub fn setting(&mut self, now: u64) -> [u64; 2] {
        self.expiries += self.countdown.take_expiries(now);
        self.has_rung = false;
        self.countdown.setting(now)
    }

    pub fn take_expiries(&mut self, now: u64) -> u64 {
        self.setting(now);
        core::mem::take(&mut self.expiries)
    }
}
