//! How often an input fails, and how many runs it takes to tell.
//!
//! A crash may depend on addresses, the clock or the order of threads. A campaign tries many inputs
//! for each, so a short series of runs would sooner or later come out as all failures by luck. The
//! series are therefore long, and their length does not depend on how well they go.

use std::time::Duration;

use inscio_engine::effort::Effort;

use crate::{Finding, Repeats};

/// A crash is confirmed if a series of runs shows it this often.
pub(crate) const MIN_FAILURES: u32 = 5;

/// The series for an input that has failed in every run so far.
const STEADY_SERIES: Series =
    Series { min_runs: MIN_FAILURES, max_runs: 20, time: Duration::from_secs(1) };

/// The series for one that has both failed and passed.
const FLAKY_SERIES: Series = Series { min_runs: 12, max_runs: 40, time: Duration::from_secs(5) };

/// The accepted chance that a bug which is still there does not show in a finding's tries.
const MAX_MISS_CHANCE: f64 = 1e-4;

/// Another build may fail less often, so even the steadiest crash gets this many tries.
const MIN_TRIES: u32 = 8;
const MAX_TRIES: u32 = 1000;

/// The tries for a crash whose series was short, and may have been the luckiest of many. They do for
/// one that shows in a quarter of all runs.
const SHORT_SERIES_TRIES: u32 = 32;

/// The tries for what has not been seen to fail, or is slow to run.
const FEW_TRIES: u32 = 3;

/// How long a series of runs is. A slow program gets the shorter one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Series {
    pub(crate) min_runs: u32,
    pub(crate) max_runs: u32,
    pub(crate) time: Duration,
}

impl Series {
    /// Exactly this many runs.
    pub(crate) const fn of(runs: u32) -> Self {
        Self { min_runs: runs, max_runs: runs, time: Duration::ZERO }
    }
}

/// Counts the runs of one input.
#[derive(Debug)]
pub(crate) struct RunCounter {
    pub(crate) repeats: Repeats,
    /// The series for as long as no run has failed.
    until_failure: Series,
    /// What its runs have taken.
    time: Duration,
}

impl RunCounter {
    pub(crate) fn new(until_failure: Series) -> Self {
        Self { repeats: Repeats { failed: 0, runs: 0 }, until_failure, time: Duration::ZERO }
    }

    pub(crate) fn add(&mut self, has_failed: bool, time: Effort) {
        self.time += Duration::from_nanos(time);
        self.repeats.runs += 1;
        self.repeats.failed += u32::from(has_failed);
    }

    pub(crate) fn is_complete(&self) -> bool {
        let Repeats { failed, runs } = self.repeats;
        let series = match failed {
            0 => self.until_failure,
            _ if failed == runs => STEADY_SERIES,
            _ => FLAKY_SERIES,
        };
        runs >= series.max_runs || runs >= series.min_runs && self.time > series.time
    }
}

impl Repeats {
    /// Whether some runs failed and some did not.
    #[doc(hidden)]
    pub fn is_flaky(self) -> bool {
        (1..self.runs).contains(&self.failed)
    }

    /// Whether the series was long enough to go by.
    pub(crate) fn is_full_series(self) -> bool {
        self.runs >= STEADY_SERIES.max_runs
    }

    /// How many runs in a row must pass before the failure can be called gone.
    #[doc(hidden)]
    pub fn tries(self) -> u32 {
        if self.failed == 0 {
            return FEW_TRIES;
        }
        // By the rule of succession, which allows for a true rate below the measured one.
        let (runs, passed) =
            (f64::from(self.runs), f64::from(self.runs.saturating_sub(self.failed)));
        let (mut tries, mut chance) = (0, 1.0);
        while chance > MAX_MISS_CHANCE && tries < MAX_TRIES {
            chance *= (passed + f64::from(tries) + 1.0) / (runs + f64::from(tries) + 2.0);
            tries += 1;
        }
        tries.max(if self.is_full_series() { MIN_TRIES } else { SHORT_SERIES_TRIES })
    }
}

impl Finding {
    /// Whether its input fails in only some runs.
    #[doc(hidden)]
    pub fn is_flaky(&self) -> bool {
        self.repeats.is_some_and(Repeats::is_flaky)
    }

    /// How many runs its input gets to show it again.
    #[doc(hidden)]
    pub fn tries(&self) -> u32 {
        match self.repeats {
            // Runs under the heap checker are all the same.
            _ if self.is_silent() => 1,
            Some(repeats) if self.kind.is_crash() || repeats.is_flaky() => repeats.tries(),
            _ => FEW_TRIES,
        }
    }
}
