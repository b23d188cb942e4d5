//! What a worker adds to the campaign's `Progress`, and the warnings that its counts lead to.

use std::sync::atomic::Ordering;
use std::time::Duration;

use inscio_effort::{Effort, MILLISECOND};

use crate::evaluator::Evaluator;
use crate::lock::{WAITS, lock};
use crate::scheduler::Scheduler;
use crate::{Event, StageYield};

/// A cycle is over when every favoured testcase has had this many more turns.
const TURNS_IN_A_CYCLE: u64 = 16;

/// Fewer inputs than this on the debugger executor cost no time worth a warning, unless they are
/// most of all runs.
const MIN_HANDED_OVER: u64 = 100;

/// Fewer runs than this that leave the input unread may be the odd mutant's doing.
const MIN_UNREAD_RUNS: u64 = 100;

/// The effort between two counts of the corpus, and what each testcase adds to that.
const COUNTING_INTERVAL: Effort = 100 * MILLISECOND;
const INTERVAL_PER_TESTCASE: Effort = 10_000;

/// Books the turn that the evaluator's stage has just had.
pub(super) fn publish_turn(evaluator: &mut Evaluator, finds: u64, time: Duration) {
    let (shared, executor) = (&evaluator.shared, evaluator.executor.unmetered());
    let runs = shared.runs.load(Ordering::Relaxed);
    let many = MIN_HANDED_OVER.min(1 + runs / 2);
    if let Some(handed_over) = executor.detours().filter(|it| it.count >= many) {
        shared.tell_once("handed over", || {
            Event::Warning(format!(
                "some inputs run on the debugger executor, which is slower: {}\n  \
                 If an option of the program's avoids that, give it. If the work on the input is \
                 done by then, end the runs earlier with --exit-at.",
                handed_over.reason
            ))
        });
    }
    if std::mem::replace(&mut evaluator.known_modules, executor.modules().iter().count())
        != evaluator.known_modules
    {
        shared.note_modules(executor.modules());
    }
    let translations = executor.run_counts().translations;
    let mut progress = lock(&shared.progress);
    progress.translations +=
        translations - std::mem::replace(&mut evaluator.known_translations, translations);
    progress.lock_waits += WAITS.take();
    let unread = progress.unread_runs;
    if unread >= MIN_UNREAD_RUNS && unread > runs.saturating_sub(unread) {
        shared.tell_once("unread", || {
            let stderr = progress.sample_stderr.iter().map(|text| format!("{text}\n"));
            Event::Warning(format!(
                "the program took none of its input in {unread} of {runs} runs, which are not \
                 counted\n{}Check its options, and whether it wants a certain name (-e) or size.",
                stderr.collect::<String>()
            ))
        });
    }
    let name = evaluator.stage;
    let index = progress.stages.iter().position(|stage| stage.name == name).unwrap_or_else(|| {
        progress.stages.push(StageYield { name, ..StageYield::default() });
        progress.stages.len() - 1
    });
    progress.stages[index].time += time + std::mem::take(&mut evaluator.time_beside);
    progress.stages[index].finds += finds;
}

/// The first worker's counts of the whole corpus, which take a walk over it and so are made seldom.
#[derive(Default)]
pub(super) struct CorpusCounts {
    next_at: Effort,
    corpus_length: usize,
    cycles_at_last_find: u64,
}

impl CorpusCounts {
    pub fn publish(&mut self, evaluator: &Evaluator, scheduler: &Scheduler) {
        let now = evaluator.executor.effort;
        if now < self.next_at {
            return;
        }
        let testcases = evaluator.corpus.testcases_from(0);
        self.next_at = now + COUNTING_INTERVAL + INTERVAL_PER_TESTCASE * testcases.len() as Effort;
        let pending = || testcases.iter().filter(|it| !it.was_fuzzed.load(Ordering::Relaxed));

        let mut progress = lock(&evaluator.shared.progress);
        progress.favoured = testcases.iter().filter(|it| it.is_favoured()).count();
        progress.pending = pending().count();
        progress.pending_favoured = pending().filter(|it| it.is_favoured()).count();
        progress.cycles = progress.cycles.max(scheduler.min_turns() / TURNS_IN_A_CYCLE);
        if std::mem::replace(&mut self.corpus_length, testcases.len()) != testcases.len() {
            self.cycles_at_last_find = progress.cycles;
        }
        progress.cycles_without_finds = progress.cycles - self.cycles_at_last_find;
    }
}
