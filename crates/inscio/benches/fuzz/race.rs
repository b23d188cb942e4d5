//! The default mode against AFL++'s QEMU mode with CmpLog, each on a core of its own.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::campaign::{Campaign, cores};
use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::{Spread, table};

const PEER: [&str; 6] = ["env", "AFL_INST_LIBS=1", "afl-fuzz", "-Q", "-c", "0"];

pub fn short(names: &[String]) -> Result<()> {
    race(names, &USUAL, 60, 3)
}

pub fn long(names: &[String]) -> Result<()> {
    race(names, &["yasm"], 600, 1)
}

fn race(names: &[String], usual: &[&str], seconds: u64, rounds: usize) -> Result<()> {
    if Command::new("afl-qemu-trace").arg("--version").output().is_err() {
        println!("Skipped: AFL++'s QEMU mode, `afl-qemu-trace`, is not on PATH.");
        return Ok(());
    }
    let cores = cores()?;
    ensure!(cores.len() >= 2, "this part needs two cores");
    table(&[
        "program",
        "runs a second",
        "times the peer's",
        "blocks",
        "times the peer's",
        "seconds to the peer's blocks",
    ]);
    for entry in entries(names, Some(usual))? {
        let subject = Subject::of(&entry)?;
        let round = |_| {
            let mut ours = Campaign::start_on(&cores[..1], &[INSCIO, "fuzz"], &subject, seconds)?;
            let mut peer = Campaign::start_on(&cores[1..2], &PEER, &subject, seconds)?;
            let (speed, rival) = (ours.speed()?, peer.speed()?);
            let queue = ours.inputs("queue");
            let (blocks, goal) = (subject.blocks(&queue)?, subject.blocks(&peer.inputs("queue"))?);
            let time = time_to(goal, &subject, &queue)?;
            Ok([speed, speed / rival, blocks as f64, blocks as f64 / goal as f64, time])
        };
        let [speed, faster, blocks, further, time] =
            Spread::of_each(&(0..rounds).map(round).collect::<Result<Vec<_>>>()?);
        let name = &entry.name;
        println!("| {name} | {speed:.0} | {faster:.1} | {blocks:.0} | {further:.2} | {time:.1} |");
    }
    Ok(())
}

/// When `queue` first reached `goal` blocks, in seconds; infinite if it never did.
fn time_to(goal: u64, subject: &Subject, queue: &[PathBuf]) -> Result<f64> {
    let (mut low, mut high) = (0, queue.len());
    while low < high {
        let middle = low.midpoint(high);
        let is_enough = subject.blocks(&queue[..=middle])? >= goal;
        (low, high) = if is_enough { (low, middle) } else { (middle + 1, high) };
    }
    let name = queue.get(low).map(|path| path.to_string_lossy()).unwrap_or_default();
    let milliseconds = name.split(',').find_map(|field| field.strip_prefix("time:")?.parse().ok());
    Ok(milliseconds.unwrap_or(f64::INFINITY) / 1e3)
}
