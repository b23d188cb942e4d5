//! `inscio minimize`.

mod loose;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Context;
use inscio_findings::{Finding, Status};
use inscio_triage::{Error, Idle, Pruned, Setup, Shrunk};
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::findings;
use crate::bar::Bar;
use crate::output::{self, quote};

const USAGE: &str = "inscio minimize [OPTIONS] OUT [ID | --all]
       inscio minimize [OPTIONS] -i FILE_OR_DIR -o PATH -- PROGRAM ARGS";
const PROGRAM_HELP: &str = "With -i, the program and its arguments; @@ stands for the input";

/// The options of `inscio minimize`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("findings").args(["id", "all", "input"]))]
#[command(override_usage = USAGE, mut_arg("command", |it| crate::program::behind_dashes(it).requires("input").help(PROGRAM_HELP)))]
#[command(mut_args = only_with_loose_files)]
pub struct Options {
    /// A campaign's output folder
    #[arg(value_name = "OUT", required_unless_present = "input", conflicts_with = "input")]
    campaign: Option<PathBuf>,

    /// The finding; the start of its id will do [default: the queue]
    #[arg(value_name = "ID")]
    id: Option<String>,

    /// Every confirmed finding
    #[arg(long, conflicts_with = "output")]
    all: bool,

    /// In place of a campaign's, a file to make smaller or a folder to choose from
    #[arg(short, long, value_name = "FILE_OR_DIR", requires = "output")]
    input: Option<PathBuf>,

    /// Write the input, or the queue, to this new path, and leave the campaign as it is
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,

    /// For each finding, stop after this long with the smallest input so far
    #[arg(short = 'V', long, value_name = "SECONDS", default_value_t = 120, requires = "findings")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    duration: u64,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    program: crate::program::Options,
}

/// A campaign knows how to run its program, so the options for that would do nothing there.
fn only_with_loose_files(argument: clap::Arg) -> clap::Arg {
    let program = <crate::program::Options as clap::Args>::augment_args(clap::Command::new(""));
    let is_for_program = program.get_arguments().any(|it| it.get_id() == argument.get_id());
    if is_for_program { argument.conflicts_with("campaign") } else { argument }
}

/// Where the result goes.
enum Destination<'a> {
    Campaign(Idle),
    Elsewhere(&'a Path),
}

/// Makes a finding's input or the queue smaller.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    if let Some((input, output)) = options.input.as_ref().zip(options.output.as_ref()) {
        if is_in_use(output, input.is_dir()) {
            return Err(Error::Occupied(output.clone()).into());
        }
        let parent = output.parent().filter(|it| !input.is_dir() && *it != Path::new(""));
        if let Some(parent) = parent.filter(|it| !it.is_dir()) {
            anyhow::bail!("there is no folder {}\nMake it, or change -o.", parent.display());
        }
        return loose::run(input, output, &options).map(|()| ExitCode::SUCCESS);
    }
    let output = options.campaign.as_deref().context("no output folder is named")?;
    if options.all {
        return shrink_all(output, &options);
    }
    let home = instance(output, &options)?;
    let destination = match &options.output {
        Some(path) if is_in_use(path, options.id.is_none()) => {
            return Err(Error::Occupied(path.clone()).into());
        }
        Some(path) => Destination::Elsewhere(path),
        None => Destination::Campaign(Idle::lock(&home)?),
    };
    match &options.id {
        Some(id) => {
            let finding = findings::one(&home, id)?;
            stop_on_signals()?;
            print(shrink_finding(&home, &finding, destination, &options)?, &options)?;
        }
        None => prune_queue(&home, destination, &options)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// In an output folder with several instances, the one that has the finding. A queue must be named.
fn instance(output: &Path, options: &Options) -> anyhow::Result<PathBuf> {
    let instances = Setup::instances(output);
    match &options.id {
        _ if instances.len() <= 1 => Ok(output.into()),
        Some(id) => Ok(inscio_triage::home(output, &findings::one(output, id)?)),
        None => anyhow::bail!(
            "{} has {} instances, each with a queue of its own\nName one, as in: inscio minimize {}",
            output.display(),
            instances.len(),
            quote(&instances[0])
        ),
    }
}

fn is_in_use(path: &Path, wants_folder: bool) -> bool {
    let is_empty_folder = path.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    path.symlink_metadata().is_ok() && !(wants_folder && is_empty_folder)
}

fn stop_on_signals() -> anyhow::Result<()> {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, inscio_engine::interrupt_flag().clone())?;
    }
    Ok(())
}

/// A finding that cannot be made smaller does not keep the rest from it, but makes the command fail.
fn shrink_all(campaign: &Path, options: &Options) -> anyhow::Result<ExitCode> {
    let mut findings = inscio_findings::read(campaign)?;
    findings.retain(|finding| finding.status == Status::Confirmed);
    stop_on_signals()?;
    let mut results = Vec::new();
    for finding in &findings {
        if inscio_engine::interrupt_flag().load(Ordering::Relaxed) {
            break;
        }
        let home = inscio_triage::home(campaign, finding);
        match shrink_finding(&home, finding, Destination::Campaign(Idle::lock(&home)?), options) {
            Ok((text, json)) => {
                if !options.json {
                    output::print(&format!("{}: {text}", output::escape(&finding.id)))?;
                }
                results.push(json);
            }
            Err(error) => output::warn(&format!("{}: {error:#}", finding.id)),
        }
    }
    if options.json {
        output::json(&json!({"findings": results}))?;
    } else if findings.is_empty() {
        output::print("no confirmed findings\n")?;
    }
    anyhow::ensure!(
        results.len() == findings.len(),
        "only {} of {} findings were minimized\nThe others keep their inputs.",
        results.len(),
        findings.len()
    );
    Ok(ExitCode::SUCCESS)
}

/// Gives the result as text, and as JSON. `home` is the finding's instance.
fn shrink_finding(
    home: &Path,
    finding: &Finding,
    destination: Destination,
    options: &Options,
) -> anyhow::Result<(String, Value)> {
    let bar = Bar::new("minimizing");
    let time = Duration::from_secs(options.duration);
    let mut progress = |length| bar.show(&format!("minimizing: {length} bytes so far"), 0, 0);
    let shrunk = inscio_triage::shrink(home, finding, time, &mut progress)?;
    drop(bar);
    let saved = finding.input.as_deref().unwrap_or(home);
    let (path, original) = match destination {
        Destination::Campaign(idle) => (saved, shrunk.replace(&idle, finding)?),
        Destination::Elsewhere(path) => write_new(path, &shrunk.input).map(|()| (path, None))?,
    };
    let (text, mut json) = show_shrinking(&shrunk, path, original.as_deref());
    json["id"] = json!(finding.id);
    Ok((text, json))
}

fn write_new(path: &Path, input: &[u8]) -> anyhow::Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(input));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn print((text, json): (String, Value), options: &Options) -> anyhow::Result<()> {
    if options.json { output::json(&json) } else { output::print(&text) }
}

/// The result, which is now at `path`, as text and as JSON.
fn show_shrinking(shrunk: &Shrunk, path: &Path, original: Option<&Path>) -> (String, Value) {
    if !shrunk.is_complete {
        output::warn("stopped with cuts still to try\nRun it again, or give it longer with -V.");
    }
    let (before, after, tries) = (shrunk.original_length, shrunk.input.len(), shrunk.tries);
    let json = json!({
        "bytes_before": before,
        "bytes_after": after,
        "tries": tries,
        "repaired": shrunk.is_repaired,
        "complete": shrunk.is_complete,
        "repeats": shrunk.repeats,
        "input": path.to_string_lossy(),
        "original": original.map(Path::to_string_lossy),
    });
    let repaired = if shrunk.is_repaired { ", with a checksum repaired" } else { "" };
    let text = format!(
        "From {before} bytes to {after} in {tries} tries{repaired}: {}\n{}",
        quote(path),
        whereabouts("input", original)
    );
    (text, json)
}

fn prune_queue(home: &Path, destination: Destination, options: &Options) -> anyhow::Result<()> {
    let bar = Bar::new("starting");
    let mut progress = |done, total| bar.show("running the queue", done, total);
    let pruned = Pruned::choose(home, &mut progress)?;
    drop(bar);
    let original = match destination {
        Destination::Campaign(idle) => pruned.replace(&idle)?,
        Destination::Elsewhere(folder) => pruned.write(folder).map(|()| None)?,
    };
    print(show_pruning(pruned.before(), pruned.after(), original.as_deref()), options)
}

/// The same for a choice of inputs. Each pair counts inputs, and their bytes.
fn show_pruning(
    before: (usize, u64),
    after: (usize, u64),
    original: Option<&Path>,
) -> (String, Value) {
    let ((inputs_before, bytes_before), (inputs, bytes)) = (before, after);
    let json = json!({
        "inputs_before": inputs_before,
        "inputs_after": inputs,
        "bytes_before": bytes_before,
        "bytes_after": bytes,
        "original": original.map(Path::to_string_lossy),
    });
    let text = format!(
        "Kept {inputs} of {inputs_before} inputs, and {bytes} of {bytes_before} bytes, with the same coverage.\n{}",
        whereabouts("queue", original)
    );
    (text, json)
}

fn whereabouts(thing: &str, original: Option<&Path>) -> String {
    original.map(|path| format!("The old {thing} is now {}\n", quote(path))).unwrap_or_default()
}
