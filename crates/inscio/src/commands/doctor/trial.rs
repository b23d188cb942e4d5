//! How a program fares, found by running it on one sample.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use inscio_engine::check::{SelfCheck, Verdict};
use inscio_engine::debugger::{Debugger, PlainRunner};
use inscio_engine::{Batch, Choice, Executor, Limits, ModuleBlocks, Status, Unwinder};
use inscio_process::{Launcher, Source, Stopped, Target};

use super::Checks;
use crate::profile;
use crate::program::{self, describe};

const DEFAULT_SAMPLE: &[u8] = b"a line of text\n";

/// How many runs are compared, and how long speed is measured for.
const STABILITY_RUNS: usize = 8;
const MEASURING_TIME: Duration = Duration::from_secs(1);

/// Runs a second below which a campaign gets little done.
const MIN_SPEED: f64 = 100.0;

/// The share of blocks below which coverage says more about chance than about the input.
const MIN_STABILITY: f64 = 0.9;

pub(super) fn check(
    report: &mut Checks,
    options: &program::Options,
    input: Option<&Path>,
) -> anyhow::Result<()> {
    let samples = input.map(|path| options.samples(path)).transpose()?;
    let intake = options.prepare(samples.unwrap_or_default())?;
    let path = intake.samples.first();
    let read = |path| std::fs::read(path).context("cannot read the sample");
    let sample = path.map_or(Ok(DEFAULT_SAMPLE.into()), read)?;
    let (target, limits) = (intake.target.clone(), options.limits());
    report.add("program", target.program.to_string_lossy(), None);
    start(report, &target, &sample)?;

    let plain = PlainRunner::new(&target)?.run(&sample, limits)?;
    let advice = match plain.status {
        _ if plain.denial.is_some() => Some("Containment refused it something; see --allow-write."),
        Status::Exited(0) | Status::Finished => None,
        _ if path.is_none() => Some("Give a good sample with -i: the figures below depend on it."),
        Status::Exited(_) => {
            Some("The program may have rejected it. Fuzzing goes deeper from a valid one.")
        }
        _ => Some("Fuzzing needs a sample that the program gets through."),
    };
    report.add("sample", describe(&plain.status), advice);

    let mut debugger = Debugger::new(&target, limits)?;
    debugger.run(&sample)?;
    let blocks = debugger.block_map();
    drop(debugger);
    let (mut executor, fallback) = inscio_engine::open(&target, limits, options.choice())?;
    let observed = executor.observe(&sample, &[])?;
    let slower = Some("Runs are slower there, and taint and in-memory fuzzing are off.");
    match fallback.or(executor.detours().map(|detours| detours.reason.clone())) {
        Some(reason) => report.add("executor", format!("debugger: {reason}"), slower),
        None if options.choice() == Choice::Debugger => report.add("executor", "debugger", None),
        None => report.add("executor", "snapshot", None),
    }
    let is_from_snapshot = executor.inspector().is_some() && executor.detours().is_none();
    if is_from_snapshot {
        agreement(report, &target, limits, &sample, &blocks)?;
    } else if describe(&observed.status) == describe(&plain.status) {
        report.add("agreement", "the same status as a plain run", None);
    } else {
        let advice = "It may depend on its addresses, or on waits that the executor cuts short.";
        let result = format!("on the executor, {}", describe(&observed.status));
        report.add("agreement", result, Some(advice));
    }
    if observed.status.is_clean() {
        speed(report, &mut *executor, &sample)?;
        time(report, &mut *executor, &sample)?;
        stability(report, &mut *executor, &sample, &blocks)?;
    }
    Ok(())
}

/// Names the functions that take most of a run. `inscio run` lists more.
fn time(report: &mut Checks, executor: &mut dyn Executor, sample: &[u8]) -> anyhow::Result<()> {
    const MAX_FUNCTIONS: usize = 3;
    /// A function with a share this near to the last one's is taken to be called by it.
    const SAME_SHARE: f64 = 0.03;
    let mut shares = profile::of(executor, sample)?;
    shares.dedup_by(|inner, outer| outer.share - inner.share < SAME_SHARE);
    let named = shares
        .iter()
        .take(MAX_FUNCTIONS)
        .map(|it| format!("{:.0}% in {}", 100.0 * it.share, it.place()));
    if !shares.is_empty() {
        report.add("time", named.collect::<Vec<_>>().join(", "), None);
    }
    Ok(())
}

/// Makes the self-check that a campaign makes of each sample.
fn agreement(
    report: &mut Checks,
    target: &Target,
    limits: Limits,
    sample: &[u8],
    blocks: &[ModuleBlocks],
) -> anyhow::Result<()> {
    let blocks = blocks.to_vec();
    let block_source = Box::new(move |path: &Path| {
        Some(blocks.iter().find(|module| module.path == path)?.starts.clone())
    });
    let mut check = SelfCheck::new(target, limits, true, block_source, Arc::new(|| false))?;
    let (result, advice) = match check.check(sample)?.verdict {
        Verdict::Same => ("the same status and output as a plain run".into(), None),
        Verdict::OnlyNoise => ("as a plain run, but for what differs from run to run".into(), None),
        Verdict::NotCompared => {
            ("not compared: a limit cuts the plain run off".into(), Some("Raise -t or -m."))
        }
        Verdict::Differs(disagreement) => (
            format!("{disagreement}. {}", disagreement.cause()),
            Some("A campaign will notice this, and move to the slower debugger executor."),
        ),
    };
    report.add("agreement", result, advice);
    Ok(())
}

/// Reports where the input comes from, and where the program first uses it.
fn start(report: &mut Checks, target: &Target, sample: &[u8]) -> anyhow::Result<()> {
    let mut launcher = Launcher::new(target)?;
    let started = Instant::now();
    let stopped = launcher.stop_at_input(sample)?;
    let time = started.elapsed().as_millis();
    let source = match (stopped.socket(), target.source) {
        (Some(socket), _) => format!("the network, as {socket}"),
        (_, Source::File) => format!("the file {}", stopped.input_path().display()),
        (_, Source::Argv) => "an argument or a variable".into(),
        (_, Source::Pipe) => "a pipe as standard input".into(),
        (_, Source::Terminal) => "a terminal as standard input".into(),
        _ => "standard input".into(),
    };
    report.add("input", source, None);
    let mut point = format!("{}, after {time} ms", place(&stopped)?);
    if let threads @ 2.. = stopped.threads().len() {
        point += &format!(", with {threads} threads");
    }
    if stopped.other_processes() > 0 {
        point += ", beside other processes";
    }
    report.add("snapshot point", point, None);
    Ok(())
}

/// The innermost call outside the C library.
fn place(stopped: &Stopped) -> anyhow::Result<String> {
    let (frames, modules) = (Unwinder::default().stack_of(stopped.reader()), stopped.modules()?);
    let is_own =
        |name: &str| modules.iter().any(|module| module.name == name && !module.is_runtime());
    let frame = frames.iter().find(|frame| is_own(&frame.module)).or(frames.first());
    Ok(frame.map_or_else(|| "in generated code".into(), |frame| format!("at {frame}")))
}

fn speed(report: &mut Checks, executor: &mut dyn Executor, sample: &[u8]) -> anyhow::Result<()> {
    const MAX_BATCH_BYTES: usize = 1 << 20;
    const MAX_BATCH_RUNS: usize = 4096;
    let max_count = (MAX_BATCH_BYTES / sample.len().max(1)).clamp(1, MAX_BATCH_RUNS);
    // The first run pays for breakpoints and translations.
    executor.run(sample)?;
    let (started, mut runs) = (Instant::now(), 0);
    while started.elapsed() < MEASURING_TIME {
        // A batch adds an eighth to the runs so far, so the last one ends soon after the time.
        let count = (runs / 8).clamp(1, max_count);
        executor
            .run_batch(&std::iter::repeat_n(sample, count).collect::<Batch>(), &mut Vec::new())?;
        runs += count;
    }
    let speed = runs as f64 / started.elapsed().as_secs_f64();
    let advice = "Try a smaller sample, or options that have the program do less.";
    let result = format!("{speed:.0} runs a second on one core");
    report.add("speed", result, (speed < MIN_SPEED).then_some(advice));
    Ok(())
}

fn stability(
    report: &mut Checks,
    executor: &mut dyn Executor,
    sample: &[u8],
    blocks: &[ModuleBlocks],
) -> anyhow::Result<()> {
    let mut counts = BTreeMap::new();
    for _ in 0..STABILITY_RUNS {
        for (module, hit) in executor.observe(sample, blocks)?.blocks.into_iter().enumerate() {
            hit.into_iter().for_each(|block| *counts.entry((module, block)).or_insert(0) += 1);
        }
    }
    let steady = counts.values().filter(|&&count| count == STABILITY_RUNS).count();
    let share = steady as f64 / counts.len().max(1) as f64;
    let advice =
        "Turn off the program's threads, timers or randomness, if it has options for that.";
    let blocks = format!("{steady} of {} blocks", counts.len());
    let result =
        format!("{:.1}%: {blocks} are hit in each of {STABILITY_RUNS} runs", 100.0 * share);
    report.add("stability", result, (share < MIN_STABILITY).then_some(advice));
    Ok(())
}
