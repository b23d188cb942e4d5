//! What one run costs: against the program's own time, and with a large heap.

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Limits};

use crate::campaign::{Campaign, stay_on_one_core};
use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::{Spread, median, table};

const CORPUS: usize = 40;
const REPEATS: usize = 50;

/// Microseconds for a run of `input`, with the restore and the feedback.
fn warm_cost(snapshot: &mut Snapshot, input: &[u8]) -> Result<f64> {
    let batch = Batch::from_iter([input; REPEATS]);
    let mut timed = |_| {
        let started = Instant::now();
        snapshot.run_batch(&batch, &mut Vec::new())?;
        Ok(started.elapsed().as_secs_f64() * 1e6 / REPEATS as f64)
    };
    // The pages of earlier inputs leave the hot set meanwhile.
    Ok(median((0..7).map(&mut timed).collect::<Result<Vec<_>>>()?.split_off(2)))
}

/// Microseconds of the program's own time for `input`; see native.c.
fn limit(subject: &Subject, timer: &Subject, input: &[u8]) -> Result<f64> {
    let path = subject.path().join("input");
    std::fs::write(&path, input)?;
    let words = subject.command.iter().map(|word| word.replace("@@", &path.to_string_lossy()));
    let mut command = Command::new(&subject.command[0]);
    command.args(words.skip(1)).current_dir(subject.path()).stderr(Stdio::null());
    command.env("LD_PRELOAD", &timer.command[0]).env("LD_BIND_NOW", "1").env("NATIVE_INPUT", path);
    let printed = String::from_utf8(command.output()?.stdout)?;
    Ok(printed.trim().parse::<f64>().context("the program's run could not be repeated")? / 1e3)
}

/// Each program on inputs from all over the queue of a seeded campaign.
pub fn against_limit(names: &[String]) -> Result<()> {
    let _core = stay_on_one_core()?;
    let timer = Subject::new("./timer", "cc -O2 -shared -fPIC \"$SOURCES/native.c\" -o ../timer")?;
    table(&["program", "limit, µs", "run, µs", "run / (1.5 × limit + 10 µs)"]);
    for entry in entries(names, Some(&USUAL))? {
        let subject = Subject::of(&entry)?;
        let seeded = [INSCIO, "fuzz", "--mode", "input", "-s", "1", "-E", "20000"];
        let mut campaign = Campaign::start(&seeded, &subject, 600)?;
        campaign.finish()?;
        let queue: Vec<_> =
            campaign.inputs("queue").iter().map(std::fs::read).collect::<Result<_, _>>()?;
        let mut snapshot = Snapshot::new(&subject.target()?, Limits::default())?;
        snapshot.run_batch(&queue.iter().collect(), &mut Vec::new())?;
        let corpus = Vec::from_iter(queue.iter().step_by(queue.len().div_ceil(CORPUS)));
        let mut rounds = Vec::new();
        for _ in 0..3 {
            let (mut native, mut ours) = (0.0, 0.0);
            for input in &corpus {
                native += limit(&subject, &timer, input)? / corpus.len() as f64;
                ours += warm_cost(&mut snapshot, input)? / corpus.len() as f64;
            }
            rounds.push([native, ours, ours / (1.5 * native + 10.0)]);
        }
        let [native, ours, ratio] = Spread::of_each(&rounds);
        println!("| {} | {native:.1} | {ours:.1} | {ratio:.2} |", entry.name);
    }
    Ok(())
}

pub fn with_large_heap(_: &[String]) -> Result<()> {
    let _core = stay_on_one_core()?;
    let open = |megabytes: u32| {
        let build = format!("cc -O2 -s -DMEGABYTES={megabytes} \"$SOURCES/large.c\" -o ../large");
        let subject = Subject::new("./large @@", &format!("{build}; seq 20 > sample"))?;
        anyhow::Ok((Snapshot::new(&subject.target()?, Limits::default())?, subject))
    };
    let ((mut small, subject), (mut large, _kept)) = (open(10)?, open(1024)?);
    let (input, mut rounds) = (subject.sample()?, Vec::new());
    for _ in 0..9 {
        let costs = [warm_cost(&mut small, &input)?, warm_cost(&mut large, &input)?];
        rounds.push([costs[0], costs[1], costs[1] / costs[0]]);
    }
    let [small, large, ratio] = Spread::of_each(&rounds);
    table(&["run with 10 MB, µs", "with 1 GB, µs", "ratio"]);
    println!("| {small:.1} | {large:.1} | {ratio:.2} |");
    Ok(())
}
