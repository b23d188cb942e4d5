//! The first runs of a campaign: its queue and its samples.

use std::fs;
use std::path::{Path, PathBuf};

use inscio_engine::Status;

use crate::evaluator::Evaluator;
use crate::lock::lock;
use crate::queue::Origin;
use crate::{Error, Event, Result};

/// What a campaign with no good sample starts from. No two bytes are alike, so that a compared
/// value shows which of them it came from.
const BLANK: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789 ABCDEFGHIJKLMNOPQRSTUVWXYZ\n";

/// When a sample is taken. Once other workers have copied the limits, none can be raised for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Start,
    Fuzzing,
}

/// Takes in the queue and `samples`, and fits the limits to them.
pub(super) fn load(evaluator: &mut Evaluator, samples: &[PathBuf]) -> Result<()> {
    let shared = evaluator.shared.clone();
    evaluator.load_queue()?;
    for path in samples.iter().take_while(|_| !shared.should_stop()) {
        let input = fs::read(path).map_err(|cause| Error::Samples { path: path.clone(), cause })?;
        if !shared.queue.contains(&input) {
            take_sample(evaluator, &input, path, Phase::Start)?;
        }
    }
    super::added::take_all(evaluator)?;
    if shared.should_stop() {
        if evaluator.corpus.len() > 0 {
            shared.note_modules(evaluator.executor.unmetered().modules());
        }
        return Ok(());
    }
    if evaluator.corpus.len() == 0 {
        shared.tell(Event::Note("no good sample, so starting from a line of text".into()));
        let blank = &BLANK[..BLANK.len().min(shared.max_input())];
        if let Some(ending) = try_sample(evaluator, blank, Path::new("nothing"), Phase::Start)? {
            return Err(Error::NoGoodSample { ending });
        }
    }

    let testcases = evaluator.corpus.testcases_from(0);
    let samples = testcases.iter().filter(|testcase| testcase.entry.is_sample());
    let mut costs = Vec::from_iter(samples.map(|sample| sample.cost()));
    if costs.is_empty() {
        costs.extend(testcases.first().map(|first| first.cost()));
    }
    evaluator.executor.limits.fit(&mut costs, &shared.options);
    lock(&shared.progress).time_limit = evaluator.executor.limits.generous.time;
    shared.note_modules(evaluator.executor.unmetered().modules());
    Ok(())
}

/// Puts the sample from the file at `path` in the queue, or tells the user why not.
pub(super) fn take_sample(
    evaluator: &mut Evaluator,
    input: &[u8],
    path: &Path,
    phase: Phase,
) -> Result<()> {
    // To a custom mutator, a sample is what has yet to be post-processed.
    let processed = evaluator.post_process(vec![input.into()])?.pop().flatten();
    if let Some(processed) =
        processed.filter(|it| it != input && it.len() <= evaluator.shared.max_input())
    {
        evaluator.save_unprocessed(input, &processed)?;
        try_sample(evaluator, &processed, path, phase)?;
    }
    if let Some(ending) = try_sample(evaluator, input, path, phase)? {
        let warning = format!("not mutating the sample {}: the program {ending}", path.display());
        evaluator.shared.tell_once(warning.clone(), || Event::Warning(warning));
    }
    Ok(())
}

/// Puts a sample in the queue, or says how the program ends on it.
fn try_sample(
    evaluator: &mut Evaluator,
    input: &[u8],
    path: &Path,
    phase: Phase,
) -> Result<Option<String>> {
    let mut outcome = evaluator.executor.run_generously(input)?;
    while outcome.status == Status::OutOfMemory
        && phase == Phase::Start
        && evaluator.executor.limits.raise_memory(&evaluator.shared.options)
    {
        outcome = evaluator.executor.run_generously(input)?;
    }
    let limits = evaluator.executor.limits.generous;
    Ok(Some(match &outcome.status {
        status if status.is_clean() && evaluator.report(input, &outcome)? => "panics".into(),
        status if status.is_clean() => {
            return evaluator.keep(input, &outcome, Origin::Sample(path)).map(|()| None);
        }
        Status::Hung => format!("hangs: it does not end within {} ms", limits.time.as_millis()),
        Status::OutOfMemory => format!("needs more than {} MB", limits.memory >> 20),
        Status::Crashed(_) => {
            evaluator.report(input, &outcome)?;
            "crashes".into()
        }
        Status::Killed(signal) => format!("is killed by signal {signal}"),
        other => format!("ends as {other:?}"),
    }))
}
