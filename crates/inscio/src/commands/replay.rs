//! `inscio replay`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use inscio_address::Location;
use inscio_findings::{Finding, Kind, Retry, Status};
use inscio_triage::{Debuggee, Explainers, Replayed, Replayer, Standing, Way};
use serde::Serialize;

use super::findings;
use crate::bar::Bar;
use crate::output::{self, Table};

/// The options of `inscio replay`.
#[derive(clap::Args)]
pub struct Options {
    /// A campaign's output folder
    #[arg(value_name = "OUT")]
    output: PathBuf,

    /// The finding; the start of its id will do
    #[arg(value_name = "ID", required_unless_present = "all")]
    id: Option<String>,

    /// Run every confirmed finding; the exit status is 1 if any still fails
    #[arg(long, conflicts_with = "id")]
    all: bool,

    /// Run this build of the program or library; the exit status is 1 if it still fails
    #[arg(long, value_name = "NEW")]
    program: Option<PathBuf>,

    /// Start gdb on the program, stopped at the fault
    #[arg(long, conflicts_with_all = ["all", "program", "json"])]
    gdb: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// More arguments for gdb
    #[arg(value_name = "GDB_ARGS", last = true, requires = "gdb")]
    gdb_arguments: Vec<OsString>,
}

#[derive(Serialize)]
struct ReplaysJson<'a> {
    replays: Vec<ReplayJson<'a>>,
    failing: usize,
}

#[derive(Serialize)]
struct ReplayJson<'a> {
    id: &'a str,
    kind: Kind,
    way: Way,
    result: &'static str,
    other: Option<OtherFailure<'a>>,
}

#[derive(Serialize)]
struct OtherFailure<'a> {
    kind: Kind,
    frames: &'a [Location],
}

/// Runs findings again.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let findings = match &options.id {
        Some(id) => vec![findings::one(&options.output, id)?],
        None => {
            let all = inscio_findings::read(&options.output)?.into_iter();
            all.filter(|finding| finding.status == Status::Confirmed).collect()
        }
    };
    let home = |finding| inscio_triage::home(&options.output, finding);
    let mut homes = BTreeSet::from_iter(findings.iter().map(home));
    homes.extend(findings.is_empty().then(|| options.output.clone()));
    let open =
        |home: PathBuf| Ok((home.clone(), Replayer::new(&home, options.program.as_deref())?));
    let mut replayers: BTreeMap<_, _> =
        homes.into_iter().map(open).collect::<anyhow::Result<_>>()?;
    if options.program.is_none() {
        let modules = replayers.values().flat_map(|replayer| replayer.setup().tested_modules());
        let changed = modules.filter(|module| !module.is_unchanged()).map(|module| &module.path);
        for path in BTreeSet::from_iter(changed) {
            output::warn(&format!("{} has changed since the campaign", path.display()));
        }
    }
    if let ([finding], true) = (&findings[..], options.gdb) {
        return debug(finding, &options);
    }
    let (bar, mut replays) = (Bar::new("starting"), Vec::new());
    for finding in bar.over("replaying", &findings) {
        if let Some(replayer) = replayers.get_mut(&home(finding)) {
            replays.push((finding, replayer.replay(finding)?));
        }
    }
    drop(bar);
    let failing = replays.iter().filter(|(_, it)| it.ending != Retry::Passes).count();
    if options.json {
        let replays = replays.iter().map(|(finding, replayed)| entry(finding, replayed)).collect();
        output::json(&ReplaysJson { replays, failing })?;
    } else if replays.is_empty() {
        output::print("no confirmed findings\n")?;
    } else {
        table(&replays, &Explainers::new(&options.output, &findings)).print()?;
        if options.all {
            output::print(&format!("{failing} of {} still fail\n", replays.len()))?;
        }
    }
    let is_check = options.all || options.program.is_some();
    Ok(ExitCode::from(u8::from(is_check && failing > 0)))
}

fn debug(finding: &Finding, options: &Options) -> anyhow::Result<ExitCode> {
    let bar = Bar::new("running up to the finding");
    let debuggee = Debuggee::stop_at(&inscio_triage::home(&options.output, finding), finding)?;
    drop(bar);
    let note = match debuggee.standing {
        Standing::AtFailure => "the program is stopped where it fails",
        Standing::AtRequest => "the program is stopped at its first request for memory from there",
        Standing::AfterMisuse => {
            "the program is stopped where it fails\n\
             The cause is a misuse of the heap, which `inscio findings` shows with this id."
        }
        Standing::AtExit => "the program is stopped as it exits after its panic",
        Standing::InHang => "the program is stopped at the time limit",
        Standing::AtMisuse => {
            "the program is stopped just before it misuses the heap\n\
             It does not fail there by itself: only a heap checker sees this bug."
        }
        Standing::NearMisuse => {
            "the program is stopped at the instruction that misuses the heap, but maybe not at the bad execution of it\n\
             It does not fail there by itself: only a heap checker sees this bug."
        }
    };
    output::note(note);
    // Ctrl-C is meant for gdb, and the program would end with us.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Default::default())?;
    let status = debuggee.debug(&options.gdb_arguments)?;
    anyhow::ensure!(
        status.success(),
        "gdb has failed ({status})\nIf it could not attach, give `gdb --args` to the finding's reproduce.sh."
    );
    Ok(ExitCode::SUCCESS)
}

fn entry<'a>(finding: &'a Finding, replayed: &'a Replayed) -> ReplayJson<'a> {
    let (result, other) = match &replayed.ending {
        Retry::Same => ("same", None),
        Retry::Other { kind, frames } => ("other", Some(OtherFailure { kind: *kind, frames })),
        Retry::Passes => ("passes", None),
    };
    ReplayJson { id: &finding.id, kind: finding.kind, way: replayed.way, result, other }
}

fn table(replays: &[(&Finding, Replayed)], explainers: &Explainers) -> Table {
    let mut table = Table::new(&["id", "kind", "place", "run", "result"]);
    for (finding, Replayed { way, ending }) in replays {
        let is_plain = *way == Way::PlainRun;
        let way = match way {
            Way::PlainRun => "unmodified",
            Way::HeapCheck => "under the detectors",
            Way::Snapshot => "instrumented only",
            Way::InMemory => "in memory",
        };
        let result = match ending {
            Retry::Same => "reproduces".into(),
            Retry::Other { kind, frames } => {
                let place = frames.first().map(|frame| format!(" at {frame}"));
                format!("still fails: {kind}{}", place.unwrap_or_default())
            }
            Retry::Passes if is_plain => format!("passes {} runs in a row", finding.tries()),
            Retry::Passes => "passes".into(),
        };
        let place = findings::place(finding, explainers.of(finding).symbolizer());
        table.row([&finding.id, finding.kind.name(), &place, way, &result]);
    }
    table
}
