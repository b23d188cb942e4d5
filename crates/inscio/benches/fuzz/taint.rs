//! What taint costs, and how much of it is exact.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Inspector, Limits};
use inscio_taint::{Options, Taint};

use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::table;

pub fn run(names: &[String]) -> Result<()> {
    table(&[
        "program",
        "input bytes",
        "instructions",
        "marked",
        "exact",
        "mismatches",
        "seconds",
        "MB",
    ]);
    for entry in entries(names, Some(&USUAL))? {
        measure(&entry.name, &Subject::of(&entry)?)?;
    }
    // Real data with both literals and matches: the start of the C library's archive.
    for kilobytes in [400, 4300] {
        let script =
            format!("head -c {kilobytes}000 \"$(cc -print-file-name=libc.a)\" | gzip > sample");
        measure("gzip -d", &Subject::new("gzip -d", &script)?)?;
    }
    Ok(())
}

fn measure(name: &str, subject: &Subject) -> Result<()> {
    let mut command = Command::new("time");
    command.args(["-f", "%e %M", INSCIO, "taint", "--json", "-i"]).arg(subject.sample_path()?);
    let output =
        command.arg("--").args(&subject.command).output().context("this needs Debian's time")?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{log}");
    let (seconds, kilobytes) =
        log.lines().last().and_then(|line| line.split_once(' ')).context("no timing")?;

    let input = subject.sample()?;
    let (trace, _) =
        Snapshot::new(&subject.target()?, Limits::default())?.trace(&input, usize::MAX)?;
    let taint = Taint::of(&trace, &input, Options::TOTALS);
    let count = |exact| {
        taint
            .instructions
            .iter()
            .filter(|i| i.exact == exact)
            .map(|i| i.count_of_either)
            .sum::<u64>()
    };
    let marked = count(true) + count(false);
    println!(
        "| {name} | {} | {} | {marked} | {:.3}% | {} | {seconds} | {} |",
        input.len(),
        taint.summary.instructions,
        100.0 * count(true) as f64 / marked as f64,
        taint.summary.mismatches,
        kilobytes.parse::<u64>()? / 1000,
    );
    Ok(())
}
