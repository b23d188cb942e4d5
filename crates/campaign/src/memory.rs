//! Fitting a campaign into the memory that its cgroup allows.
//!
//! Under Kubernetes, one process that goes over the limit ends the whole container. So all workers
//! must be able to hit the memory limit of a run at once.

use std::num::NonZeroUsize;

/// What a worker takes beside its runs: translations, traces, and the program's snapshots.
const WORKER_MEMORY: u64 = 256 << 20;
/// A worker's own run, and one that checks or confirms an input beside it.
const RUNS_PER_WORKER: u64 = 2;
/// Workers are left out until each run can have this much.
const USUAL_RUN_MEMORY: u64 = 256 << 20;
const MIN_RUN_MEMORY: u64 = 32 << 20;

/// The bytes that all processes of a campaign may use together.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBudget(pub u64);

impl MemoryBudget {
    /// That of our cgroup, if it has a limit.
    pub fn of_cgroup() -> Option<Self> {
        inscio_process::cgroup::memory_limit().map(Self)
    }

    /// How many workers fit, where the user may have set the memory for a run.
    pub fn workers(self, run_memory: Option<u64>) -> NonZeroUsize {
        let each = of_worker(run_memory.unwrap_or(USUAL_RUN_MEMORY));
        NonZeroUsize::new((self.0 / each) as usize).unwrap_or(NonZeroUsize::MIN)
    }

    /// Whether there is room for so many `workers`, whose runs may have this much.
    pub fn fits(self, workers: NonZeroUsize, run_memory: u64) -> bool {
        of_worker(run_memory).saturating_mul(workers.get() as u64) <= self.0
    }

    /// The most that a run may have, with so many `workers`, in whole megabytes.
    pub fn run_memory(self, workers: NonZeroUsize) -> u64 {
        let left = (self.0 / workers.get() as u64).saturating_sub(WORKER_MEMORY);
        (left / RUNS_PER_WORKER).max(MIN_RUN_MEMORY) >> 20 << 20
    }
}

fn of_worker(run_memory: u64) -> u64 {
    WORKER_MEMORY + RUNS_PER_WORKER * run_memory
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn all_workers_fit_with_their_runs_at_the_limit(megabytes in 320_u64..100_000) {
            let budget = MemoryBudget(megabytes << 20);
            let workers = budget.workers(None);
            let run = budget.run_memory(workers);
            prop_assert!(budget.fits(workers, run) && !budget.fits(workers, run + (1 << 20)));
            prop_assert!(workers.get() == 1 || run >= USUAL_RUN_MEMORY);
        }
    }
}
