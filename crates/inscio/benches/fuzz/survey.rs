//! Many kinds of real program: whether each fuzzes, how fast, and whether the runs are true.

use std::fs;

use anyhow::Result;
use inscio_engine::debugger::PlainRunner;
use inscio_engine::{Choice, Limits, Status};
use inscio_findings::Kind;

use crate::campaign::Campaign;
use crate::programs::{Entry, INSCIO, Subject, entries};
use crate::{starts, table};

const SECONDS: u64 = 60;
/// How many inputs of each queue are replayed, evenly spread.
const REPLAYS: usize = 10;

pub fn run(names: &[String]) -> Result<()> {
    table(&[
        "program",
        "language",
        "debugger's time",
        "runs a second",
        "times a bare start",
        "self-checks",
        "failed",
        "stable",
        "as native",
        "detectors' time",
        "confirmed",
        "false",
        "suspects",
    ]);
    for entry in entries(names, None)? {
        let row = measure(&entry)
            .unwrap_or_else(|error| format!("failed: {}", format!("{error:#}").replace('\n', " ")));
        println!("| {} | {} | {row} |", entry.name, entry.language);
    }
    Ok(())
}

fn measure(entry: &Entry) -> Result<String> {
    let subject = Subject::of(entry)?;
    let starts = starts::per_second(&subject, entry.port)?;
    let mut campaign = Campaign::start(&[INSCIO, "fuzz"], &subject, SECONDS)?;
    let speed = campaign.speed()?;
    let (target, limits) = (subject.target()?, Limits::default());
    let (mut executor, _) = inscio_engine::open(&target, limits, Choice::Auto)?;
    let mut plain = PlainRunner::new(&target)?;

    let queue = campaign.inputs("queue");
    let chosen: Vec<_> = queue.iter().step_by(queue.len().div_ceil(REPLAYS).max(1)).collect();
    let (mut stable, mut native) = (0, 0);
    for path in &chosen {
        let input = fs::read(path)?;
        // The first run may remove probes.
        let [_, first, second] = [(); 3].map(|()| executor.run(&input));
        let (first, second) = (first?, second?);
        stable += usize::from((first.status, first.probes) == (second.status, second.probes));
        let (ours, theirs) = (executor.observe(&input, &[])?, plain.run(&input, limits)?);
        let again = plain.run(&input, limits)?;
        let prints_alike = is_alike(&ours.stdout, [&theirs.stdout, &again.stdout]);
        native += usize::from(ours.status == theirs.status && prints_alike);
    }
    let (checks, failed) =
        (campaign.number("self_checks")?, campaign.number("self_check_failures")?);
    let on_debugger = campaign.number("debugger_ms")?;
    let share = 100.0 * on_debugger / (on_debugger + campaign.number("snapshot_ms")?);
    let ratio = starts.map_or(String::new(), |starts| format!("{:.1}", speed / starts));
    campaign.log()?.lines().filter(|line| line.starts_with("warning")).for_each(|line| {
        eprintln!("{}: {line}", entry.name);
    });

    let crashes = campaign.inputs("crashes");
    let (findings, mut wrong) = (inscio_findings::read(&campaign.out())?, 0);
    for path in &crashes {
        let is_crash = matches!(plain.run(&fs::read(path)?, limits)?.status, Status::Crashed(_));
        let is_unset = findings
            .iter()
            .any(|it| it.input.as_ref() == Some(path) && it.kind == Kind::UninitializedValue);
        wrong += usize::from(!is_crash && !subject.alarms_valgrind(path, is_unset)?);
    }
    let count = chosen.len();
    let detecting =
        campaign.number("heap_ms").unwrap_or(0.0) / 10.0 / campaign.number("run_time")?;
    Ok(format!(
        "{share:.0}% | {speed:.0} | {ratio} | {checks} | {failed} | {stable}/{count} | {native}/{count} | {detecting:.0}% | {} | {wrong} | {}",
        crashes.len(),
        campaign.inputs("suspects").len()
    ))
}

/// Whether `ours` has the lines of two plain runs, but for those in which these differ from each other.
fn is_alike(ours: &[u8], [first, second]: [&[u8]; 2]) -> bool {
    let [ours, first, second] =
        [ours, first, second].map(|text| Vec::from_iter(text.split(|&byte| byte == b'\n')));
    let is_noise = |at: usize| second.get(at) != first.get(at);
    ours.len() == first.len() && (0..ours.len()).all(|at| ours[at] == first[at] || is_noise(at))
}
