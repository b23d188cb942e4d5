//! One worker: it starts the program, takes in the samples, and then takes turns among the stages.
//!
//! The first worker also measures the limits, runs the self-checks and imports from other fuzzers.
//! The others start once it has been through the samples.

mod added;
mod recovery;
mod samples;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use inscio_effort as effort;
use inscio_triage::Socket;

use self::added::Added;
use self::status::CorpusCounts;
use crate::aim::Aim;
use crate::evaluator::{Evaluator, MeteredExecutor};
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::self_check::SelfChecks;
use crate::shared::{Message, Shared, WorkerId};
use crate::sharing::Importer;
use crate::stages::{self, Team};
use crate::{Error, Event, Result};

/// What the turns for confirming crashes are called, beside those of the stages.
const CONFIRM: &str = "confirm";

/// The first worker: it measures the limits from `samples`, and then fuzzes like the others.
pub(crate) fn lead(shared: Arc<Shared>, samples: &[PathBuf]) -> Result<()> {
    let options = &shared.options;
    let mut evaluator = start(shared.clone(), RunLimits::first(options), WorkerId::default())?;
    if let Some(socket) = Socket::of(&options.target) {
        shared.send(Message::Socket(socket));
    }
    recovery::crashes(&mut evaluator)?;
    let mut loaded = samples::load(&mut evaluator, samples);
    if shared.should_stop() || !matches!(loaded, Ok(()) | Err(Error::NoGoodSample { .. })) {
        return loaded;
    }
    start_self_checks(&mut evaluator, samples)?;
    // Otherwise fuzzing starts at once, and moves to the debugger executor later if it must.
    if loaded.is_err() || options.repeats || options.runs.is_some() {
        evaluator.self_checks.iter().for_each(|checks| checks.wait_for_samples(&shared));
    }
    if !evaluator.follow_self_checks()? {
        evaluator = restart(evaluator, WorkerId::default())?;
        loaded = samples::load(&mut evaluator, samples);
    }
    loaded?;
    if shared.should_stop() {
        return Ok(());
    }
    recovery::overruns(&mut evaluator)?;
    recovery::severities(&mut evaluator);
    // Only this worker has run the samples, and so knows the libraries that they load.
    if !options.sharing.only_catches_up
        && let Some(aim) = Aim::new(&shared, evaluator.executor.unmetered().modules())?
    {
        shared.aim.get_or_init(|| aim);
        let findings = shared.findings.list().into_iter().take_while(|_| !shared.should_stop());
        findings.for_each(|finding| evaluator.note_reach(&finding));
    }
    shared.send(Message::Measured(evaluator.executor.limits));
    while let Some(restarted) = fuzz(evaluator, WorkerId::default())? {
        evaluator = restarted;
        samples::load(&mut evaluator, samples)?;
    }
    Ok(())
}

/// Any other worker, and any that replaces one.
pub(crate) fn follow(shared: Arc<Shared>, limits: RunLimits, id: WorkerId) -> Result<()> {
    let mut next = Some(start(shared, limits, id)?);
    while let Some(mut evaluator) = next {
        if id.is_first() && evaluator.self_checks.is_none() {
            start_self_checks(&mut evaluator, &[])?;
        }
        // The debugger executor learns from its first run how long the program may sleep.
        if evaluator.corpus.len() > 0 && evaluator.executor.inspector().is_none() {
            evaluator.executor.run_generously(&evaluator.corpus.get(0).entry.bytes()?)?;
        }
        evaluator.load_queue()?;
        next = fuzz(evaluator, id)?;
    }
    Ok(())
}

fn start(shared: Arc<Shared>, limits: RunLimits, id: WorkerId) -> Result<Evaluator> {
    if shared.options.repeats {
        effort::count();
    }
    let (target, (choice, corpus)) = (&shared.options.target, shared.executor_and_corpus());
    let started = effort::now();
    let (executor, fallback) =
        inscio_engine::open_sharing(target, limits.generous, choice, &corpus.edges)?;
    if let Some(reason) = fallback {
        let warning =
            format!("using the debugger executor, which is slower and checks no heap: {reason}");
        shared.tell_once("fallback", || Event::Warning(warning));
    }
    let executor = MeteredExecutor::new(shared.clone(), executor, limits);
    let seed = id.seed(shared.options.seed);
    let mut evaluator = Evaluator::new(shared, corpus, executor, effort::now() - started);
    evaluator.start_mutators(seed)?;
    Ok(evaluator)
}

fn start_self_checks(evaluator: &mut Evaluator, samples: &[PathBuf]) -> Result<()> {
    let Evaluator { shared, executor, self_checks, .. } = evaluator;
    let (limits, uses_snapshot) = (executor.limits.generous, executor.inspector().is_some());
    *self_checks = Some(SelfChecks::start(shared.clone(), samples, limits, uses_snapshot)?);
    Ok(())
}

/// Starts the worker afresh on the debugger executor, where coverage is counted in blocks.
fn restart(mut evaluator: Evaluator, id: WorkerId) -> Result<Evaluator> {
    let (shared, limits) = (evaluator.shared.clone(), evaluator.executor.limits);
    let self_checks = evaluator.self_checks.take();
    drop(evaluator);
    let mut progress = lock(&shared.progress);
    (progress.focus, progress.halting) = (None, None);
    drop(progress);
    let mut evaluator = start(shared, limits, id)?;
    evaluator.self_checks = self_checks;
    Ok(evaluator)
}

/// Takes turns among the stages until the campaign stops. If self-checks move all inputs to the
/// debugger executor before that, it gives an evaluator for that one.
fn fuzz(mut evaluator: Evaluator, id: WorkerId) -> Result<Option<Evaluator>> {
    let (shared, corpus) = (evaluator.shared.clone(), evaluator.corpus.clone());
    let (options, importer) = (&shared.options, id.is_first().then(Importer::new));
    if corpus.len() == 0 {
        return Ok(None);
    } else if options.sharing.only_catches_up {
        importer.map_or(Ok(()), |mut importer| importer.catch_up(&mut evaluator))?;
        return Ok(None);
    } else if options.needs_snapshot() && evaluator.executor.inspector().is_none() {
        return Err(Error::NeedsSnapshot);
    }
    let turns = take_turns(&mut evaluator, id, importer);
    // Plain runs need none of the processes that may have failed.
    let confirmed = evaluator.finish_confirming();
    let has_stopped = turns?;
    confirmed?;
    if has_stopped { Ok(None) } else { restart(evaluator, id).map(Some) }
}

/// True once the campaign stops, and false if the worker must leave the snapshot executor.
fn take_turns(
    evaluator: &mut Evaluator,
    id: WorkerId,
    mut importer: Option<Importer>,
) -> Result<bool> {
    let mut added = id.is_first().then(Added::new);
    let (shared, stages) = (evaluator.shared.clone(), stages::for_mode(evaluator));
    let (mut team, mut counts) =
        (Team::new(stages, evaluator, id.seed(shared.options.seed)), CorpusCounts::default());
    while !shared.should_stop() {
        let confirms = team.owed_stage().is_none() && evaluator.can_confirm();
        let next = (!confirms).then(|| team.next(evaluator));
        evaluator.stage = next.map_or(CONFIRM, |(_, name)| name);
        let (before, started) = (evaluator.tally(), Instant::now());
        if id.is_first() {
            lock(&shared.progress).stage = evaluator.stage;
        }
        let turn = match next {
            Some((index, _)) => team.turn(index, evaluator),
            None => team.confirm(evaluator),
        };
        let finds = (evaluator.tally() - before).finds;
        status::publish_turn(evaluator, finds, started.elapsed());
        turn?;
        if !evaluator.follow_self_checks()? {
            return Ok(false);
        }
        if let Some(importer) = &mut importer {
            counts.publish(evaluator, &team.scheduler);
            importer.turn(evaluator)?;
        }
        added.iter_mut().try_for_each(|added| added.turn(evaluator))?;
    }
    Ok(true)
}
