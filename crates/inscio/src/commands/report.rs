//! `inscio report`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use inscio_report::Report;
use inscio_sync::Address;
use itertools::Itertools;

use crate::bar::Bar;
use crate::fetched::{Corpus, Fetched};
use crate::{output, overwrite};

/// The options of `inscio report`.
#[derive(clap::Args)]
#[command(mut_arg("command", crate::program::behind_dashes))]
pub struct Options {
    /// A campaign's output folder, or the URL that it had for --sync
    #[arg(value_name = "OUT", default_value = "inscio-out")]
    output: PathBuf,

    /// Only the finding whose id starts with this
    #[arg(value_name = "ID")]
    id: Option<String>,

    /// Write one page that works offline; "-" prints it [default with no other format: OUT/report.html,
    /// or for a store report.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Write the confirmed findings as text for a bug tracker; "-" prints them
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,

    /// Write the confirmed findings as SARIF 2.1.0; "-" prints them
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,

    /// Put refuted findings in the page too, and unconfirmed ones in the SARIF
    #[arg(long)]
    all: bool,

    /// Time for each step that runs the program again; what is left over is named in a notice
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    budget: u64,

    #[command(flatten)]
    verdict: crate::verdict::Options,

    #[command(flatten)]
    program: crate::program::Options,
}

/// Writes the reports, and prints their paths.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { output: folder, id, html, markdown, sarif, verdict, .. } = &options;
    let beside = if Address::is_store(folder) { Path::new("") } else { folder };
    let html = html
        .clone()
        .or_else(|| (sarif.is_none() && markdown.is_none()).then(|| beside.join("report.html")));
    let paths: Vec<_> = html.iter().chain(markdown).chain(sarif).collect();
    ensure!(paths.iter().all_unique(), "two formats name the same file\nGive each one of its own.");
    let check_paths = || paths.iter().try_for_each(|path| check(path));
    if Address::is_store(folder) {
        check_paths()?;
    }
    let budget = Duration::from_secs(options.budget);
    let corpus = if html.is_some() { Corpus::Within(budget) } else { Corpus::Samples };
    let needs_program = verdict.fail_on_finding.then_some("--fail-on-finding");
    let fetched = Fetched::open(folder, &options.program, needs_program, corpus)?;
    let bar = Bar::new("reading the findings");
    let folder = fetched.as_ref().map_or(folder, |fetched| &fetched.folder);
    let findings = match id {
        Some(id) => vec![super::findings::one(folder, id)?],
        // A verdict must not pass over a damaged record.
        None if verdict.fail_on_finding => inscio_findings::read(folder)?,
        None => inscio_findings::read_intact(folder)?.0,
    };
    crate::debuginfod::fetch_for(folder, &findings);
    let (mut report, known) = (Report::open(folder)?, verdict.known_ids(folder, &findings)?);
    report.set_known(|id| known.contains(id));
    match (id, &findings[..]) {
        (Some(_), [only]) => report.keep_only(&only.id),
        _ if options.all => {}
        _ => report.leave_out_refuted(),
    }
    fetched.iter().for_each(|fetched| report.set_source(&fetched.notice));
    check_paths()?;

    let watcher = |step: &str, done, total| bar.show(step, done, total);
    if fetched.as_ref().is_none_or(|fetched| fetched.has_run) {
        report.explain(budget, &watcher);
    }
    if html.is_some() {
        report.survey(budget, &watcher);
    }
    drop(bar);
    report.notices().iter().for_each(|notice| output::warn(notice));

    html.iter().try_for_each(|path| write(path, &report.html()))?;
    markdown.iter().try_for_each(|path| write(path, &report.markdown()))?;
    let log = if options.all { Report::sarif_with_unconfirmed } else { Report::sarif };
    sarif.iter().try_for_each(|path| write(path, &log(&report)))?;
    if !paths.iter().any(|path| is_stdout(path)) {
        let line = |path: &&PathBuf| output::escape(path.as_os_str().as_encoded_bytes()) + "\n";
        output::print(&paths.iter().map(line).collect::<String>())?;
    }
    Ok(ExitCode::from(u8::from(verdict.fails(&findings, &known))))
}

fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Catches a slip in `path` before minutes are spent.
fn check(path: &Path) -> anyhow::Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    ensure!(
        is_stdout(path) || !path.is_dir() && folder.is_none_or(Path::is_dir),
        "cannot write {}\nName a file in a folder that exists.",
        path.display()
    );
    Ok(())
}

fn write(path: &Path, text: &str) -> anyhow::Result<()> {
    if is_stdout(path) {
        return output::print(text);
    }
    let advice = "Name a path that may be written, on a disk with room.";
    overwrite::with_advice(path, text.as_bytes(), advice)
}
