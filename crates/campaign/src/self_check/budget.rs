//! How much time self-checks may take.
//!
//! They get a fixed share of the workers' time. The samples, and the first look at new inputs, may
//! take some of it in advance, since a disagreement does the least harm when it is found early.

use std::time::Duration;

/// Checks get one part in this many of the workers' time. That is under 2%, as a check also slows
/// the workers through the processor's caches.
const TIME_SHARE: u32 = 60;

/// How far checks may be ahead of that share, for the samples and for screening.
pub(super) const SAMPLE_ADVANCE: Duration = Duration::from_secs(1);
/// What screening may take at the start. Later it may take half of the share.
const SCREENING_ADVANCE: Duration = Duration::from_millis(250);

/// What time is spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Samples,
    /// Looking through new inputs, and checking those that make new kinds of calls.
    Screening,
    /// Checking other inputs of the queue, and mutants.
    Routine,
}

/// The real time that checks have taken. Whatever is taken in advance delays later checks.
pub(super) struct Budget {
    workers: u32,
    spent: Duration,
    spent_screening: Duration,
}

impl Budget {
    pub fn new(workers: usize) -> Self {
        Self { workers: workers as u32, spent: Duration::ZERO, spent_screening: Duration::ZERO }
    }

    /// Whether there is time for `purpose` in a campaign that has run for `elapsed`.
    pub fn allows(&self, purpose: Purpose, elapsed: Duration) -> bool {
        let share = elapsed * self.workers / TIME_SHARE;
        match purpose {
            Purpose::Samples => self.spent < share.max(SAMPLE_ADVANCE),
            // A queue that grows fast must leave time for the rest.
            Purpose::Screening => {
                self.spent < share + SAMPLE_ADVANCE
                    && self.spent_screening < (share / 2).max(SCREENING_ADVANCE)
            }
            Purpose::Routine => self.spent < share,
        }
    }

    pub fn spend(&mut self, purpose: Purpose, time: Duration) {
        self.spent += time;
        if purpose == Purpose::Screening {
            self.spent_screening += time;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PURPOSES: [Purpose; 3] = [Purpose::Samples, Purpose::Screening, Purpose::Routine];

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn checks_that_are_always_wanted_take_between_one_and_two_percent(
            jobs in prop::collection::vec((0..3_usize, 1..500_u64), 1..20),
            workers in 1..4_u32,
        ) {
            let (mut budget, mut elapsed) = (Budget::new(workers as usize), Duration::ZERO);
            let jobs = jobs.into_iter().map(|(purpose, time)| (PURPOSES[purpose], time));
            for (purpose, time) in jobs.chain([(Purpose::Routine, 500)]).cycle().take(20_000) {
                elapsed += Duration::from_millis(100);
                if budget.allows(purpose, elapsed) {
                    budget.spend(purpose, Duration::from_millis(time));
                }
            }
            let share = budget.spent.as_secs_f64() / (elapsed * workers).as_secs_f64();
            prop_assert!((0.01..0.02).contains(&share), "{share}");
        }
    }
}
