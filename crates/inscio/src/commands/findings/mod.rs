//! `inscio findings`.

mod details;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use inscio_address::Location;
use inscio_findings::{ConfirmedBy, Finding, Kind, Origin, Repeats, Status};
use inscio_report::units::counted;
use inscio_triage::{Assessment, Build, Explainers, Explanation, Frame, Reproducer, Symbolizer};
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

    /// Mark the finding ID as known, so that --fail-on-finding passes over it
    #[arg(long, requires = "id", conflicts_with_all = ["json", "fail_on_finding"])]
    mark_known: bool,

    #[command(flatten)]
    verdict: crate::verdict::Options,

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
    severity: Option<&'a Assessment>,
    known: bool,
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
    build: &'a Build,
    #[serde(skip_serializing_if = "Option::is_none")]
    confirmed_on: Option<Vec<&'a str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    explanation: Option<&'a Explanation>,
}

/// A finding, with what more is known of it.
struct Entry<'a> {
    finding: &'a Finding,
    severity: Option<Assessment>,
    is_known: bool,
    /// Empty where it is not shown.
    build: Build,
    explanation: Option<Explanation>,
}

/// Lists a campaign's findings, or explains some.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let Options { output: folder, id, all, json, mark_known, verdict, program } = options;
    let needs_program = id.as_ref().filter(|_| !mark_known).map(|_| "explaining");
    let needs_program = needs_program.or(verdict.fail_on_finding.then_some("--fail-on-finding"));
    let fetched = Fetched::open(&folder, &program, needs_program, Corpus::Samples)?;
    let fetched = fetched.as_ref();
    let folder = fetched.map_or(folder, |fetched| fetched.folder.clone());
    if let Some(Fetched { notice, has_run, .. }) = fetched {
        let notice = if *has_run { notice.lines().next().unwrap_or_default() } else { notice };
        output::note(&format!("{notice}\nTheir output folder is {}", output::quote(&folder)));
    }
    if let Some(id) = id.as_ref().filter(|_| mark_known) {
        anyhow::ensure!(
            fetched.is_none() || verdict.names_folder(),
            "a store has no folder for known findings\nName one with --known."
        );
        let finding = one(&folder, id)?;
        let path =
            verdict.known(&folder)?.mark(&inscio_triage::home(&folder, &finding), &finding)?;
        output::print(&format!(
            "Marked as known; removing {} undoes that.\n",
            output::quote(path)
        ))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut findings = match &id {
        Some(id) => matching(&folder, id)?,
        // A verdict must not pass over a record.
        None if verdict.fail_on_finding => inscio_findings::read(&folder)?,
        None => intact(&folder)?,
    };
    let is_hidden =
        |it: &mut Finding| it.status == Status::Refuted && !all && !json && id.is_none();
    let hidden = findings.extract_if(.., is_hidden).count();
    crate::debuginfod::fetch_for(&folder, &findings);
    let mut explainers = Explainers::new(&folder, &findings);
    let known = verdict.known_ids(&folder, &findings)?;
    let bar = id.is_some().then(|| Bar::new("running it again"));
    let mut builds = HashMap::new();
    let mut entries = Vec::from_iter(findings.iter().map(|finding| {
        let build = builds.entry(explainers.home(finding).to_owned()).or_insert_with(|| {
            let setup = explainers.of(finding).setup().ok().filter(|_| json || id.is_some());
            setup.map(|setup| Build::of(setup, &findings)).unwrap_or_default()
        });
        Entry {
            finding,
            severity: Assessment::of(&folder, finding),
            is_known: known.contains(&finding.id),
            build: build.part_for(finding),
            explanation: id.is_some().then(|| explainers.explain(finding)),
        }
    }));
    drop(bar);
    entries.sort_by_key(|it| Assessment::order(it.finding, it.severity.as_ref()));
    if json {
        let entries = |wanted: fn(Kind) -> bool| {
            let chosen = entries.iter().filter(|it| wanted(it.finding.kind));
            chosen.map(|it| to_json(it, &explainers, fetched)).collect()
        };
        output::json(&FindingsJson {
            findings: entries(Kind::is_crash),
            hangs: entries(|kind| kind == Kind::Hang),
            out_of_memory: entries(|kind| kind == Kind::OutOfMemory),
        })?;
    } else if findings.is_empty() {
        output::print("no findings\n")?;
    } else if id.is_some() {
        let texts = entries.iter().filter_map(|Entry { finding, build, explanation, .. }| {
            let reproducer = Reproducer::find(explainers.home(finding), finding);
            Some(details::text(finding, explanation.as_ref()?, reproducer.as_ref(), build))
        });
        output::print(&texts.collect::<Vec<_>>().join("\n"))?;
    } else {
        table(&entries, &explainers, fetched).print()?;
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
    Ok(ExitCode::from(u8::from(verdict.fails(&findings, &known))))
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

fn to_json<'a>(
    entry: &'a Entry,
    explainers: &Explainers,
    fetched: Option<&'a Fetched>,
) -> FindingJson<'a> {
    let (finding, explanation) = (entry.finding, entry.explanation.as_ref());
    let (folder, symbolizer) = (explainers.home(finding), explainers.of(finding).symbolizer());
    FindingJson {
        id: &finding.id,
        status: finding.status,
        confirmed_by: finding.confirmed_by,
        suspected_by: finding.suspected_by.as_deref(),
        kind: finding.kind,
        severity: entry.severity.as_ref(),
        known: entry.is_known,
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
        build: &entry.build,
        confirmed_on: fetched.map(|fetched| fetched.nodes(finding)),
        explanation,
    }
}

fn table(entries: &[Entry], explainers: &Explainers, fetched: Option<&Fetched>) -> Table {
    let mut headings = vec!["id", "status", "kind", "severity", ">count", ">repeats", "place"];
    headings.extend(fetched.map(|_| "confirmed on"));
    headings.push("input, or why not confirmed");
    let mut table = Table::new(&headings);
    for Entry { finding, severity, is_known, .. } in entries {
        let input = finding.input.as_deref().filter(|_| finding.status == Status::Confirmed);
        let mut row = vec![
            finding.id.clone(),
            format!("{}{}", finding.status, if *is_known { ", known" } else { "" }),
            finding.kind.to_string(),
            severity.as_ref().map_or("-".into(), |it| it.level.to_string()),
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
