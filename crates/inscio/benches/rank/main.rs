//! Measures the static analysis; docs/rank-quality.md has the method and the figures.
//!
//! `cargo bench -p inscio --bench rank [-- PART]`, where a part is `starts`, `executed` or `cost`;
//! or `crashes` or `steering`, which run campaigns, and only when named.

mod campaigns;
mod cost;
mod crashes;
mod executed;
mod fit;
mod starts;
mod steering;

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    match arguments[..] {
        [] => starts::run().and_then(|()| executed::run()).and_then(|()| cost::run()),
        ["starts"] => starts::run(),
        ["starts", file] => starts::explain(file.as_ref()),
        ["executed"] => executed::run(),
        ["cost"] => cost::run(),
        ["cost", file] => cost::measure(file.as_ref()),
        ["crashes", seconds] => crashes::run(seconds),
        ["steering", seconds] => steering::run(seconds),
        _ => bail!(
            "the parts are: starts [FILE], executed, cost [FILE], crashes SECONDS, steering SECONDS"
        ),
    }
}

/// Runs a tool and gives what it printed.
fn output(command: &mut Command) -> Result<String> {
    let tool = command.get_program().to_owned();
    let output = command.output().with_context(|| format!("the benchmark needs {tool:?}"))?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole as f64
}
