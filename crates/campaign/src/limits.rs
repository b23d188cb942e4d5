//! What a run may use, measured from the samples.
//!
//! One limit cannot serve: a tight one loses slow inputs that reach new code, and a generous one
//! lets endless loops eat the campaign. So mutants run under a tight limit, and a few of those
//! that it cuts off run again under the generous one.

use std::time::Duration;

use inscio_engine::Limits;

use crate::Options;

/// Room for inputs that do far more than the samples, and still little to lose on a loop.
const TIGHT_FACTOR: u64 = 10;
/// A mutant may always cost this many times as much as its parent.
const PARENT_FACTOR: u64 = 3;
/// However slow the samples, it may not cost more than so many times as much, or this much fuel if that is more. A batch
/// of a fast parent's mutants is large, and many of them may loop.
const MAX_PARENT_FACTOR: u64 = 100;
const AMPLE_FUEL: u64 = 20_000_000;
const MIN_FUEL: u64 = 1_000_000;
/// Below this, a busy machine alone would cut runs off.
const MIN_TIME: Duration = Duration::from_millis(50);
/// No run is called a hang before this.
const MIN_HANG_TIME: Duration = Duration::from_secs(1);
const FIRST_MEMORY: u64 = 1 << 30;
/// The limit rises by this factor for as long as a sample needs more.
const MEMORY_FACTOR: u64 = 4;

/// The limits of a campaign's runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RunLimits {
    pub tight: Limits,
    pub generous: Limits,
    /// Whether they follow the samples, and not a time that the user gave.
    is_fitted: bool,
}

/// Limits with as much fuel as lasts for about `time`.
fn lasting(time: Duration, memory: u64) -> Limits {
    Limits { time, fuel: u64::try_from(time.as_nanos()).unwrap_or(u64::MAX), memory }
}

impl RunLimits {
    /// For the samples' own runs, when nothing is measured yet.
    pub fn first(options: &Options) -> Self {
        let time = options.time_limit.unwrap_or(Limits::default().time);
        let limits =
            lasting(time, options.memory_limit.unwrap_or(FIRST_MEMORY.min(options.max_memory)));
        Self { tight: limits, generous: limits, is_fitted: false }
    }

    /// Makes room for a sample that ran out of memory; false if there is no more to give.
    pub fn raise_memory(&mut self, options: &Options) -> bool {
        let can = options.memory_limit.is_none() && self.generous.memory < options.max_memory;
        if can {
            self.generous.memory = (self.generous.memory * MEMORY_FACTOR).min(options.max_memory);
            self.tight.memory = self.generous.memory;
        }
        can
    }

    /// Fits the limits to the `costs` of the samples' runs, unless the user gave a time.
    pub fn fit(&mut self, costs: &mut [u64], options: &Options) {
        costs.sort_unstable();
        let (Some(&slowest), None) = (costs.last(), options.time_limit) else { return };
        let ample = |cost: u64| Duration::from_nanos(cost.saturating_mul(TIGHT_FACTOR));
        let memory = self.generous.memory;
        let usual = lasting(ample(costs[(costs.len() - 1) / 2]), memory);
        self.tight =
            Limits { time: usual.time.max(MIN_TIME), fuel: usual.fuel.max(MIN_FUEL), memory };
        self.generous = lasting(ample(slowest).max(MIN_HANG_TIME), memory);
        self.is_fitted = true;
    }

    /// The limits for a second look at a run that `limits` cut off.
    pub fn extended(&self, limits: Limits) -> Limits {
        let fuel = limits.fuel.saturating_mul(TIGHT_FACTOR).min(self.generous.fuel);
        let time = Duration::from_nanos(fuel).clamp(limits.time, self.generous.time);
        Limits { time, fuel, ..limits }
    }

    /// The limits for mutants of an input whose own run has `cost`.
    pub fn for_mutants(&self, cost: u64) -> Limits {
        let Self { tight, generous, is_fitted } = *self;
        let ample = cost.saturating_mul(PARENT_FACTOR);
        let time = Duration::from_nanos(ample).clamp(tight.time, generous.time);
        let usual = match is_fitted {
            true => tight.fuel.min(cost.saturating_mul(MAX_PARENT_FACTOR).max(AMPLE_FUEL)),
            false => tight.fuel,
        };
        Limits { time, fuel: ample.clamp(usual, generous.fuel), ..tight }
    }

    /// The same where shortcuts leave `rest` of that cost. If that is little of a usual input's, the limit follows it, unless
    /// it is the user's.
    pub fn for_shortened_mutants(&self, cost: u64, rest: u64) -> Limits {
        /// What is skipped differs from run to run by one part in this many.
        const VARIATION: u64 = 16;
        let limits = self.for_mutants(cost);
        if rest > cost / TIGHT_FACTOR
            || cost < self.tight.fuel / TIGHT_FACTOR / 2
            || !self.is_fitted
        {
            return limits;
        }
        Limits {
            fuel: limits.fuel.min(cost + cost / VARIATION + (TIGHT_FACTOR * rest).max(MIN_FUEL)),
            ..limits
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_sample_gives_a_fast_parents_mutants_little_room_unless_the_limit_is_the_users() {
        let fuel = |time_limit| {
            let target = inscio_engine::Target::new(vec!["/bin/cat".into()], None).unwrap();
            let options = Options { time_limit, ..Options::new(target, "out".into()) };
            let mut limits = RunLimits::first(&options);
            limits.fit(&mut [50_000_000, 50_000_000, 200_000_000], &options);
            [10_000, 1_000_000, 50_000_000, 300_000_000].map(|cost| limits.for_mutants(cost).fuel)
        };
        assert_eq!(fuel(None), [20_000_000, 100_000_000, 500_000_000, 900_000_000]);
        assert_eq!(fuel(Some(Duration::from_secs(1))), [1_000_000_000; 4]);
    }
}
