//! Runs other fuzzers' inputs, and keeps those that add something or fail here too.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_engine::Novelty;

use super::neighbours::Import;
use crate::Result;
use crate::queue::Origin;
use crate::runner::Runner;
use crate::shared::lock;
use crate::stages::Heap;

/// The longest turn, but for its last run. The stages then get as much time as it took.
const MAX_TURN: Duration = Duration::from_millis(100);
/// The time between turns when nothing waits.
const IDLE_PAUSE: Duration = Duration::from_millis(50);

/// The part that one worker has in importing.
pub(crate) struct Importer {
    heap: Heap,
    next_at: Instant,
}

impl Importer {
    pub fn new() -> Self {
        Self { heap: Heap::new(), next_at: Instant::now() }
    }

    /// Imports for a while, if that is due.
    pub fn turn(&mut self, runner: &mut Runner) -> Result<()> {
        let started = Instant::now();
        if started >= self.next_at {
            while started.elapsed() < MAX_TURN && self.import_next(runner)? {}
            self.next_at = Instant::now() + started.elapsed().max(IDLE_PAUSE);
        }
        Ok(())
    }

    /// Imports all that there is, and then stops the campaign.
    pub fn catch_up(&mut self, runner: &mut Runner) -> Result<()> {
        let shared = runner.shared.clone();
        while !shared.should_stop() {
            let has_all = lock(&shared.progress).cluster.is_none_or(|cluster| cluster.rounds > 0);
            while self.import_next(runner)? {}
            if has_all {
                shared.stop.store(true, Ordering::Relaxed);
            } else {
                std::thread::sleep(IDLE_PAUSE);
            }
        }
        lock(&shared.progress).probes = runner.executor.probes_seen();
        shared.note_modules(runner.executor.modules());
        Ok(())
    }

    /// False if none waits.
    fn import_next(&mut self, runner: &mut Runner) -> Result<bool> {
        let shared = runner.shared.clone();
        let next = (!shared.should_stop()).then(|| lock(&shared.sources).next(&shared)).flatten();
        let Some(Import { input, from, is_finding, is_from_store }) = next else {
            return Ok(false);
        };
        if !is_finding && shared.queue.contains(&input) {
            return Ok(true);
        }
        let outcome = runner.run_patiently(&input)?;
        if runner.report(&input, &outcome)? || !outcome.status.is_clean() {
            return Ok(true);
        }
        if is_finding {
            self.heap.check_one(runner, &input)?;
        }
        // A run that crashed or was cut off may have used up the novelty of its code.
        let adds_code = || outcome.probes.iter().any(|&probe| !runner.schedule.covers(probe));
        if outcome.novelty != Novelty::None || adds_code() {
            runner.keep(&input, &outcome, Origin::Import { from: &from, is_from_store })?;
        }
        Ok(true)
    }
}
