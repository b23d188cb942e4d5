//! Fuel, which stands in for time so that every run of an input does the same.
//!
//! Translated code subtracts from a few counters as it branches, and leaves the cache when one is
//! negative. That ends a time slice, and the agent fills the counters again. A run that has used up
//! its job's fuel is a hang.

use crate::guest::prelude::*;

/// A time slice lasts until one counter has lost this much.
const MAX_PER_COUNTER: u64 = 50_000;

#[derive(Clone, Copy)]
pub struct Fuel {
    /// How much was used before the time slice that is running.
    pub before_slice: u64,
    /// What that slice started with.
    slice: i64,
    /// How much of it every run uses before anything depends on its input, and does not pay for.
    pub credit: u64,
}

fn left_in_slice() -> i64 {
    Host.cpu.fuel.iter().sum()
}

impl Fuel {
    pub fn used(&self) -> u64 {
        self.before_slice + (self.slice - left_in_slice()) as u64
    }

    /// What counts against the run's limit.
    pub fn charged(&self) -> u64 {
        self.used().saturating_sub(self.credit)
    }

    /// Forgets the time slice that an earlier run has left in the counters.
    pub fn begin_run(&mut self) {
        Host.cpu.fuel.fill(0);
        self.slice = 0;
    }

    /// Takes fuel for work that is no branch. If that ends the slice, the next branch notices.
    pub fn consume(&mut self, fuel: i64) {
        Host.cpu.fuel[0] -= fuel;
        if Host.cpu.fuel[0] < 0 {
            self.slice -= left_in_slice();
            Host.cpu.fuel.fill(0);
        }
    }

    /// Starts a time slice, unless the run's fuel is spent.
    pub fn start_slice(&mut self) -> Result<(), End> {
        let used = self.used();
        let left = job().fuel.saturating_add(self.credit).checked_sub(used).ok_or(End::HUNG)?;
        self.before_slice = used;
        let most = if job().sample_fuel == 0 { MAX_PER_COUNTER } else { job().sample_fuel };
        Host.cpu.fuel.fill((left / FUEL_COUNTERS as u64).min(most) as i64);
        self.slice = left_in_slice();
        Ok(())
    }
}
