//! One worker: it starts the program, takes in the samples, then takes turns among the stages.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_engine::{Choice, Status, effort};
use inscio_triage::Socket;

use crate::allowance::Allowance;
use crate::queue::{Origin, Task};
use crate::runner::{MILLISECOND, Runner, Tally, Work};
use crate::self_check::SelfChecks;
use crate::shared::{Message, Place, Shared, lock};
use crate::shares::Shares;
use crate::sharing::Importer;
use crate::stages::{self, Turn};
use crate::{Error, Event, Result, StageYield, recovery, samples};

/// A cycle is over when every favoured entry has had this many more turns.
const TURNS_IN_A_CYCLE: u64 = 16;

/// Fewer inputs than this on the debugger executor cost no time worth a warning, unless they are
/// most of all runs.
const MANY_DETOURS: u64 = 100;

/// Fewer runs than this that leave the input unread may be the odd mutant's doing.
const MIN_UNREAD_RUNS: u64 = 100;

/// However slow the program, every stage gets its first turn within some seconds.
const LONGEST_DELAY: Work = 3000 * MILLISECOND;

/// The first worker: it measures the limits from `samples`, and then fuzzes like the others.
pub(crate) fn lead(shared: Arc<Shared>, samples: &[PathBuf]) -> Result<()> {
    let allowance = Allowance::first(&shared.options);
    let mut runner = start(shared.clone(), allowance, Place::default())?;
    if let Some(socket) = Socket::of(&shared.options.target) {
        shared.send(Message::Socket(socket));
    }
    recovery::crashes(&mut runner)?;
    let mut measured = measure(&mut runner, samples);
    if shared.should_stop() || !matches!(measured, Ok(()) | Err(Error::NoGoodSample { .. })) {
        return measured;
    }
    let checks = start_self_checks(&mut runner, samples)?;
    // Otherwise fuzzing starts at once, and moves to the debugger executor later if it must.
    if measured.is_err() || shared.options.repeats || shared.options.runs.is_some() {
        checks.wait_for_samples(&shared);
    }
    if !runner.follow_self_checks()? {
        runner = restart(runner, Place::default())?;
        measured = measure(&mut runner, samples);
    }
    measured?;
    if shared.should_stop() {
        return Ok(());
    }
    recovery::overruns(&mut runner)?;
    shared.send(Message::Measured(runner.allowance));
    while fuzz(&mut runner, true)? == Stop::LeavesSnapshot {
        runner = restart(runner, Place::default())?;
        measure(&mut runner, samples)?;
    }
    Ok(())
}

/// Takes in the queue and `samples`, and fits the limits to them.
fn measure(runner: &mut Runner, samples: &[PathBuf]) -> Result<()> {
    let shared = runner.shared.clone();
    runner.catch_up()?;
    for path in samples.iter().take_while(|_| !shared.should_stop()) {
        let input = fs::read(path).map_err(|cause| Error::Samples { path: path.clone(), cause })?;
        if shared.queue.contains(&input) {
            continue;
        }
        if let Some(ending) = try_sample(runner, &input, path)? {
            let warning =
                format!("not mutating the sample {}: the program {ending}", path.display());
            shared.tell(Event::Warning(warning));
        }
    }
    if shared.should_stop() {
        return Ok(());
    }
    if runner.schedule.len() == 0 {
        shared.tell(Event::Note("no good sample, so starting from a line of text".into()));
        let blank = &samples::BLANK[..samples::BLANK.len().min(shared.max_input())];
        if let Some(ending) = try_sample(runner, blank, Path::new("nothing"))? {
            return Err(Error::NoGoodSample { ending });
        }
    }

    let seen = (0..runner.schedule.len()).map(|position| runner.schedule.at(position));
    let mut costs: Vec<_> =
        seen.filter(|seen| seen.entry.is_sample()).map(|seen| seen.cost).collect();
    if costs.is_empty() {
        costs.push(runner.schedule.at(0).cost);
    }
    runner.allowance.fit(&mut costs, &shared.options);
    lock(&shared.progress).time_limit = runner.allowance.generous.time;
    shared.note_modules(runner.executor.modules());
    Ok(())
}

/// Any other worker, and any that replaces one.
pub(crate) fn follow(shared: Arc<Shared>, allowance: Allowance, place: Place) -> Result<()> {
    let (mut runner, is_lead) = (start(shared, allowance, place)?, place.number == 0);
    if is_lead {
        start_self_checks(&mut runner, &[])?;
    }
    while fuzz(&mut runner, is_lead)? == Stop::LeavesSnapshot {
        runner = restart(runner, place)?;
    }
    Ok(())
}

fn start_self_checks<'a>(runner: &'a mut Runner, samples: &[PathBuf]) -> Result<&'a SelfChecks> {
    let (limits, uses_snapshot) =
        (runner.allowance.generous, runner.executor.inspector().is_some());
    let checks = SelfChecks::start(runner.shared.clone(), samples, limits, uses_snapshot)?;
    Ok(runner.self_checks.insert(checks))
}

/// Starts the worker afresh on the debugger executor, where coverage is counted in blocks.
fn restart(mut runner: Runner, place: Place) -> Result<Runner> {
    let (shared, allowance) = (runner.shared.clone(), runner.allowance);
    let self_checks = runner.self_checks.take();
    drop(runner);
    let mut progress = lock(&shared.progress);
    (progress.probes, progress.focus, progress.halting) = (0, None, None);
    drop(progress);
    let mut runner = start(shared, allowance, place)?;
    runner.self_checks = self_checks;
    Ok(runner)
}

fn start(shared: Arc<Shared>, allowance: Allowance, place: Place) -> Result<Runner> {
    let options = &shared.options;
    if options.repeats {
        effort::count();
    }
    let has_left_snapshot = lock(&shared.progress).has_left_snapshot;
    let choice = if has_left_snapshot { Choice::Debugger } else { options.executor };
    let (executor, fallback) = inscio_engine::open(&options.target, allowance.generous, choice)?;
    if let Some(reason) = fallback {
        let warning =
            format!("using the debugger executor, which is slower and checks no heap: {reason}");
        shared.tell_once("fallback", || Event::Warning(warning));
    }
    // A replacement must not walk into the same end.
    let seed = options.seed ^ (place.number as u64) << 48 ^ u64::from(place.failures) << 32;
    Ok(Runner::new(shared, executor, allowance, seed))
}

/// Puts a sample in the queue, or says how the program ends on it.
fn try_sample(runner: &mut Runner, input: &[u8], path: &Path) -> Result<Option<String>> {
    let mut outcome = runner.run_patiently(input)?;
    while outcome.status == Status::OutOfMemory
        && runner.allowance.raise_memory(&runner.shared.options)
    {
        outcome = runner.run_patiently(input)?;
    }
    let limits = runner.allowance.generous;
    Ok(Some(match &outcome.status {
        status if status.is_clean() && runner.report(input, &outcome)? => "panics".into(),
        status if status.is_clean() => {
            return runner.keep(input, &outcome, Origin::Sample(path)).map(|()| None);
        }
        Status::Hung => format!("hangs: it does not end within {} ms", limits.time.as_millis()),
        Status::OutOfMemory => format!("needs more than {} MB", limits.memory >> 20),
        Status::Crashed(_) => {
            runner.report(input, &outcome)?;
            "crashes".into()
        }
        Status::Killed(signal) => format!("is killed by signal {signal}"),
        other => format!("ends as {other:?}"),
    }))
}

/// Why a worker stops taking turns.
#[derive(PartialEq, Eq)]
enum Stop {
    Done,
    /// Self-checks have moved all inputs to the debugger executor.
    LeavesSnapshot,
}

fn fuzz(runner: &mut Runner, is_lead: bool) -> Result<Stop> {
    let shared = runner.shared.clone();
    runner.catch_up()?;
    if runner.schedule.len() == 0 {
        return Ok(Stop::Done);
    }
    let mut importer = is_lead.then(Importer::new);
    if shared.options.sharing.only_catches_up {
        importer.map_or(Ok(()), |mut importer| importer.catch_up(runner))?;
        return Ok(Stop::Done);
    }
    let mut stages = stages::for_mode(runner)?;
    let mut shares = Shares::new(stages.len());
    for (index, stage) in stages.iter().enumerate() {
        shares.delay(index, (stage.entry_fee() * runner.schedule.at(0).cost).min(LONGEST_DELAY));
    }
    let mut census = Census::default();
    let mut rests_until = vec![0; stages.len()];
    while !shared.should_stop() {
        let index = shares.next();
        let now = effort::now();
        if now < rests_until[index] {
            shares.pass(index);
            continue;
        }
        let (before, started) = (runner.tally, Instant::now());
        let turn = stages[index].turn(runner)?;
        let (tally, time) = (runner.tally - before, started.elapsed());
        let work = effort::now() - now;
        rests_until[index] = now + work * (1 + stages[index].rest());
        match turn {
            Turn::Worked => shares.record(index, stages[index].claim(), work, tally.gain),
            Turn::Prepared => shares.lend(index, stages[index].claim(), work, tally.gain),
            Turn::Idle => shares.pass(index),
        }
        publish(runner, stages[index].name(), tally, time);
        if is_lead {
            census.update(runner);
        }
        if !runner.follow_self_checks()? {
            return Ok(Stop::LeavesSnapshot);
        }
        runner.catch_up()?;
        if let Some(importer) = &mut importer {
            importer.turn(runner)?;
        }
    }
    Ok(Stop::Done)
}

fn publish(runner: &Runner, name: &'static str, tally: Tally, time: Duration) {
    let many = MANY_DETOURS.min(1 + runner.shared.runs.load(Ordering::Relaxed) / 2);
    if let Some(detours) = runner.executor.detours().filter(|detours| detours.count >= many) {
        let warning = || {
            format!(
                "some inputs run on the debugger executor, which is slower: {}\n  \
                 If an option of the program's avoids that, give it. If the work on the input is \
                 done by then, end the runs earlier with --exit-at.",
                detours.reason
            )
        };
        runner.shared.tell_once("detours", || Event::Warning(warning()));
    }
    runner.shared.note_modules(runner.executor.modules());
    let mut progress = lock(&runner.shared.progress);
    let (unread, all) = (progress.unread_runs, runner.shared.runs.load(Ordering::Relaxed));
    if unread >= MIN_UNREAD_RUNS && unread > all.saturating_sub(unread) {
        runner.shared.tell_once("unread", || {
            let stderr = progress.sample_stderr.iter().map(|text| format!("{text}\n"));
            Event::Warning(format!(
                "the program took none of its input in {unread} of {all} runs, which are not \
                 counted\n{}Check its options, and whether it wants a certain name (-e) or size.",
                stderr.collect::<String>()
            ))
        });
    }
    progress.probes = progress.probes.max(runner.executor.probes_seen());
    let index = progress.stages.iter().position(|stage| stage.name == name).unwrap_or_else(|| {
        progress.stages.push(StageYield { name, ..StageYield::default() });
        progress.stages.len() - 1
    });
    progress.stages[index].time += time;
    progress.stages[index].finds += tally.finds;
}

/// Counts of the whole queue, which take a walk over it and so are made seldom.
#[derive(Default)]
struct Census {
    next_at: Work,
    queue_length: usize,
    cycles_at_last_find: u64,
}

impl Census {
    fn update(&mut self, runner: &Runner) {
        let schedule = &runner.schedule;
        if runner.tally.work < self.next_at {
            return;
        }
        self.next_at = runner.tally.work + 100 * MILLISECOND + 10_000 * schedule.len() as Work;
        let pending = (0..schedule.len()).map(|position| schedule.at(position));
        let pending: Vec<_> = pending.filter(|seen| !seen.entry.is_claimed(Task::Mutate)).collect();

        let mut progress = lock(&runner.shared.progress);
        progress.favoured = schedule.favoured().len();
        progress.pending = pending.len();
        progress.pending_favoured = pending.iter().filter(|seen| seen.is_favoured).count();
        progress.cycles = progress.cycles.max(schedule.least_turns() / TURNS_IN_A_CYCLE);
        if std::mem::replace(&mut self.queue_length, schedule.len()) != schedule.len() {
            self.cycles_at_last_find = progress.cycles;
        }
        progress.cycles_without_finds = progress.cycles - self.cycles_at_last_find;
    }
}
