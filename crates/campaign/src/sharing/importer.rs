//! Runs other fuzzers' inputs, and keeps those that add something or fail here too.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_engine::Novelty;

use super::neighbours::Import;
use crate::Result;
use crate::evaluator::Evaluator;
use crate::heap_check::{HeapCheck, check_now};
use crate::lock::lock;
use crate::queue::Origin;

/// The longest turn, but for its last run. The stages then get as much time as it took.
const MAX_TURN: Duration = Duration::from_millis(100);
/// The time between turns when nothing waits.
const IDLE_PAUSE: Duration = Duration::from_millis(50);

/// The part that one worker has in importing.
pub(crate) struct Importer {
    next_at: Instant,
}

impl Importer {
    pub fn new() -> Self {
        Self { next_at: Instant::now() }
    }

    /// Imports for a while, if that is due.
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<()> {
        let started = Instant::now();
        if started >= self.next_at {
            while started.elapsed() < MAX_TURN && self.import_next(evaluator)? {}
            self.next_at = Instant::now() + started.elapsed().max(IDLE_PAUSE);
        }
        Ok(())
    }

    /// Imports all that there is, and then stops the campaign.
    pub fn catch_up(&mut self, evaluator: &mut Evaluator) -> Result<()> {
        let shared = evaluator.shared.clone();
        while !shared.should_stop() {
            let has_all = lock(&shared.progress).cluster.is_none_or(|cluster| cluster.rounds > 0);
            while self.import_next(evaluator)? {}
            if has_all {
                shared.stop.store(true, Ordering::Relaxed);
            } else {
                std::thread::sleep(IDLE_PAUSE);
            }
        }
        shared.note_modules(evaluator.executor.unmetered().modules());
        Ok(())
    }

    /// False if none waits.
    fn import_next(&mut self, evaluator: &mut Evaluator) -> Result<bool> {
        let shared = evaluator.shared.clone();
        let next = (!shared.should_stop()).then(|| lock(&shared.sources).next(&shared)).flatten();
        let Some(Import { input, from, is_finding, is_from_store }) = next else {
            return Ok(false);
        };
        if !is_finding && shared.queue.contains(&input) {
            return Ok(true);
        }
        let outcome = evaluator.executor.run_generously(&input)?;
        if evaluator.report(&input, &outcome)? || !outcome.status.is_clean() {
            return Ok(true);
        }
        if is_finding {
            HeapCheck::start(evaluator, Duration::MAX)?;
        }
        if is_finding && evaluator.heap_check.works == Some(true) {
            check_now(evaluator, &input)?;
        }
        // A run that crashed or was cut off may have used up the novelty of its code.
        let adds_code = || evaluator.corpus.lacks_any(outcome.probes.iter().copied());
        if outcome.novelty != Novelty::None || adds_code() {
            evaluator.keep(&input, &outcome, Origin::Import { from: &from, is_from_store })?;
        }
        Ok(true)
    }
}
