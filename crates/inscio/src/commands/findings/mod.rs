//! `inscio findings`.

mod details;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use inscio_address::Location;
use inscio_findings::{ConfirmedBy, Finding, Kind, Origin, Repeats, Status};
use inscio_report::units::counted;
use inscio_triage::{Explainers, Explanation, Frame, Reproducer, Symbolizer};
use serde::Serialize;

use crate::bar::Bar;
use crate::fetched::{Corpus, Fetched};
use crate::output::{self, Table};

/// The options of `inscio findings`.
#[derive(clap::Args)]
#[command(mut_arg("command", crate::program::behind_dashes))]
pub struct Options {
    /// A campaign's output folder, or the URL that it had for --sync
    #[arg(value_name = "OUT", default_value = "inscio-out")]
    output: PathBuf,

    /// Explain the finding whose id starts with this; that runs the program
    #[arg(value_name = "ID")]
    id: Option<String>,

    /// List refuted findings too, as --json always does
    #[arg(long)]
    all: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Exit with status 1 if a confirmed crash is among them
    #[arg(long)]
    fail_on_finding: bool,

    #[command(flatten)]
    program: crate::program::Options,
}

#[derive(Serialize)]
struct FindingsJson<'a> {
    findings: Vec<FindingJson<'a>>,
    hangs: Vec<FindingJson<'a>>,
    out_of_memory: Vec<FindingJson<'a>>,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    id: &'a str,
    status: Status,
    confirmed_by: Option<ConfirmedBy>,
    suspected_by: Option<&'a str>,
    kind: Kind,
    count: u64,
    input: Option<String>,
    frames: Vec<Frame>,
    origin: Option<&'a Origin>,
    other_stacks: &'a [Vec<Location>],
    signal: Option<i32>,
    exception: Option<String>,
    source_line: Option<&'a str>,
    repeats: Option<Repeats>,
    note: Option<&'a str>,
    reproducer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmed_on: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a Explanation>,
}

/// Lists a campaign's findings, or explains some.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { output: folder, id, all, json, fail_on_finding, program } = options;
    let needs_program =
        id.as_ref().map(|_| "explaining").or(fail_on_finding.then_some("--fail-on-finding"));
    let fetched = Fetched::open(&folder, &program, needs_program, Corpus::Samples)?;
    let fetched = fetched.as_ref();
    let folder = fetched.map_or(folder, |fetched| fetched.folder.clone());
    if let Some(Fetched { notice, has_run, .. }) = fetched {
        let notice = if *has_run { notice.lines().next().unwrap_or_default() } else { notice };
        output::note(&format!("{notice}\nTheir output folder is {}", output::quote(&folder)));
    }
    let mut findings = match &id {
        Some(id) => matching(&folder, id)?,
        // A verdict must not pass over a record.
        None if fail_on_finding => inscio_findings::read(&folder)?,
        None => intact(&folder)?,
    };
    let is_hidden =
        |it: &mut Finding| it.status == Status::Refuted && !all && !json && id.is_none();
    let hidden = findings.extract_if(.., is_hidden).count();
    let mut explainers = Explainers::new(&folder, &findings);
    let bar = id.is_some().then(|| Bar::new("running it again"));
    let explanations: Vec<_> =
        findings.iter().map(|finding| id.is_some().then(|| explainers.explain(finding))).collect();
    drop(bar);
    let all = findings.iter().zip(&explanations);
    if json {
        let entries = |wanted: fn(Kind) -> bool| {
            let chosen = all.clone().filter(|(finding, _)| wanted(finding.kind));
            chosen.map(|(finding, it)| entry(finding, it.as_ref(), &explainers, fetched)).collect()
        };
        output::json(&FindingsJson {
            findings: entries(Kind::is_crash),
            hangs: entries(|kind| kind == Kind::Hang),
            out_of_memory: entries(|kind| kind == Kind::OutOfMemory),
        })?;
    } else if findings.is_empty() {
        output::print("no findings\n")?;
    } else if id.is_some() {
        let texts = all.filter_map(|(finding, explanation)| {
            let reproducer = Reproducer::find(explainers.home(finding), finding);
            Some(details::text(finding, explanation.as_ref()?, reproducer.as_ref()))
        });
        output::print(&texts.collect::<Vec<_>>().join("\n"))?;
    } else {
        table(&findings, &explainers, fetched).print()?;
    }
    if hidden > 0 {
        output::note(&format!("--all also lists {}", counted(hidden, "refuted finding")));
    }
    if id.is_none() {
        let changed = explainers.iter().flat_map(|it| it.symbolizer().changed());
        for path in BTreeSet::from_iter(changed) {
            let problem = "is not the file that the campaign ran, so it names nothing";
            output::warn(&format!("{} {problem}", path.display()));
        }
    }
    let fails = fail_on_finding && findings.iter().any(Finding::is_confirmed_crash);
    Ok(ExitCode::from(u8::from(fails)))
}

/// The findings in `folder`, with a warning for each whose record is damaged.
fn intact(folder: &Path) -> anyhow::Result<Vec<Finding>> {
    let (findings, damaged) = inscio_findings::read_intact(folder)?;
    damaged.iter().for_each(|error| output::warn(&error.to_string()));
    Ok(findings)
}

/// The findings in `folder` whose ids start with `id`: at least one.
fn matching(folder: &Path, id: &str) -> anyhow::Result<Vec<Finding>> {
    let mut findings = intact(folder)?;
    findings.retain(|finding| finding.id.starts_with(id));
    let folder = output::quote(folder);
    anyhow::ensure!(
        !findings.is_empty(),
        "no finding has the id {id}\nList them with: inscio findings {folder}"
    );
    Ok(findings)
}

/// The one finding in `folder` whose id starts with `id`.
pub fn one(folder: &Path, id: &str) -> anyhow::Result<Finding> {
    let mut findings = matching(folder, id)?;
    anyhow::ensure!(
        findings.len() == 1,
        "{} findings have ids that start with {id:?}\nGive more of the id, as in {}.",
        findings.len(),
        findings[0].id
    );
    Ok(findings.swap_remove(0))
}

/// Where a finding happens, with names if there are any. Not escaped.
pub fn place(finding: &Finding, symbolizer: &Symbolizer) -> String {
    let named = || symbolizer.place(finding).map(|frame| frame.brief());
    finding.source_line.clone().or_else(named).unwrap_or("-".into())
}

fn entry<'a>(
    finding: &'a Finding,
    explanation: Option<&'a Explanation>,
    explainers: &Explainers,
    fetched: Option<&'a Fetched>,
) -> FindingJson<'a> {
    let (folder, symbolizer) = (explainers.home(finding), explainers.of(finding).symbolizer());
    FindingJson {
        id: &finding.id,
        status: finding.status,
        confirmed_by: finding.confirmed_by,
        suspected_by: finding.suspected_by.as_deref(),
        kind: finding.kind,
        count: finding.count,
        input: finding.input.as_deref().map(text),
        frames: explanation.map_or_else(|| symbolizer.stack(finding), |it| it.stack.clone()),
        origin: finding.origin.as_ref(),
        other_stacks: &finding.other_stacks,
        signal: finding.signal,
        exception: finding.exception.map(|code| format!("0x{code:08X}")),
        source_line: finding.source_line.as_deref(),
        repeats: finding.repeats,
        note: finding.note.as_deref(),
        reproducer: Reproducer::find(folder, finding).map(|it| text(it.folder())),
        confirmed_on: fetched.map(|fetched| fetched.nodes(finding)),
        explanation,
    }
}

fn table(findings: &[Finding], explainers: &Explainers, fetched: Option<&Fetched>) -> Table {
    let mut headings = vec!["id", "status", "kind", ">count", ">repeats", "place"];
    headings.extend(fetched.map(|_| "confirmed on"));
    headings.push("input, or why not confirmed");
    let mut table = Table::new(&headings);
    for finding in findings {
        let input = finding.input.as_deref().filter(|_| finding.status == Status::Confirmed);
        let mut row = vec![
            finding.id.clone(),
            finding.status.to_string(),
            finding.kind.to_string(),
            finding.count.to_string(),
            finding.repeats.map_or("-".into(), |it| format!("{}/{}", it.failed, it.runs)),
            place(finding, explainers.of(finding).symbolizer()),
        ];
        row.extend(fetched.map(|fetched| {
            let here = input.map(|_| "here").into_iter();
            Vec::from_iter(here.chain(fetched.nodes(finding))).join(", ")
        }));
        row.push(input.map(text).or(finding.note.clone()).unwrap_or_default());
        table.row(row);
    }
    table
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
