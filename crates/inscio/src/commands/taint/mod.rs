//! `inscio taint`: where one input's bytes go.

mod report;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use inscio_engine::Status;
use inscio_taint::Taint;
use inscio_trace::{Trace, size};

use crate::bar::Bar;
use crate::{output, program};
use report::TaintReport;

/// The bytes that the trace may take, unless the user says otherwise.
const TRACE_BUDGET: usize = 600 << 20;

/// The options of `inscio taint`.
#[derive(clap::Args)]
pub struct Options {
    /// The input to follow
    #[arg(short = 'i', long, value_name = "FILE")]
    input: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Show too which input bytes addresses depended on, as in a table look-up
    #[arg(long)]
    addresses: bool,
    #[command(flatten)]
    program: program::Options,
}

/// Runs `inscio taint`.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let path = options.input.as_path();
    if path.is_dir() {
        bail!("{} is a folder\n`taint` follows one input: give -i a file in it.", path.display());
    }
    let (target, input) = options.program.load(path)?;
    let bar = Bar::new("recording the run");
    let (trace, status) = options.program.trace(&target, &input, TRACE_BUDGET)?;
    bar.show("following the input's bytes", 0, 0);
    let kept =
        inscio_taint::Options { addresses: options.addresses, ..inscio_taint::Options::TOTALS };
    let taint = Taint::of(&trace, &input, kept);
    notices(&trace, &status, &taint).iter().for_each(|notice| output::warn(notice));

    let report = TaintReport::new(&taint, &trace, options.addresses);
    drop(bar);
    if options.json {
        output::json(&report)?;
    } else {
        table::print(&report, options.addresses)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What makes the result less than the whole truth.
fn notices(trace: &Trace, status: &Status, taint: &Taint) -> Vec<String> {
    let (summary, mut notices) = (taint.summary, Vec::new());
    let count = summary.instructions;
    notices.extend(match status {
        _ if trace.cut => Some(format!(
            "the trace was cut at {} MB, after {count} instructions; what ran later is missing\n\
             Raise --trace-limit, or use a smaller input.",
            size::limit_or(TRACE_BUDGET) >> 20
        )),
        Status::Hung => Some(format!("the run was stopped after {count} instructions\nRaise -t.")),
        Status::OutOfMemory => Some("the run was stopped at its memory limit\nRaise -m.".into()),
        Status::Unsupported(what) => {
            Some(format!("the trace ends early, at what a snapshot cannot undo: {what}"))
        }
        Status::Crashed(fault) => Some(format!("the program crashed with signal {}", fault.signal)),
        Status::Killed(signal) => Some(format!("the program was killed by signal {signal}")),
        _ => None,
    });
    if summary.out_of_room {
        notices.push(format!(
            "too much memory is marked; what ran after {count} instructions is missing\n\
             Use a smaller input."
        ));
    }
    if let Some(address) = summary.first_mismatch {
        let place = trace.modules.locate(address).map_or(address.to_string(), |at| at.to_string());
        notices.push(format!(
            "the replay disagrees with the trace {} times, first at {place}\n\
             The program may have written over its trace. Markings from there on may be wrong.",
            summary.mismatches
        ));
    }
    if taint.is_coarsened() {
        notices.push(
            "some values come from very many scattered bytes, and their ranges include the bytes between".into(),
        );
    }
    notices
}
