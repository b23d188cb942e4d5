//! `inscio status`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use inscio_report::units::{clock, counted, short};
use inscio_report::{CampaignStatus, Obstacle};
use serde_json::{Value, json};

use crate::bar::Bar;
use crate::output::{self, Table};

/// How many obstacles are listed for a person.
const MAX_LISTED: usize = 10;

/// The options of `inscio status`.
#[derive(clap::Args)]
pub struct Options {
    /// A campaign's output folder
    #[arg(value_name = "OUT", default_value = "inscio-out")]
    output: PathBuf,

    /// Time for each step that runs the program to find the obstacles; with 0, nothing runs
    #[arg(long, value_name = "SECONDS", default_value_t = 20)]
    budget: u64,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// Says how a campaign is doing.
pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let bar = Bar::new("reading the campaign");
    let watcher = |step: &str, done, total| bar.show(step, done, total);
    let status =
        CampaignStatus::of(&options.output, Duration::from_secs(options.budget), &watcher)?;
    drop(bar);
    status.notices.iter().for_each(|notice| output::warn(notice));
    if options.json { output::json(&to_json(&status)) } else { output::print(&text(&status)) }?;
    Ok(ExitCode::SUCCESS)
}

fn text(status: &CampaignStatus) -> String {
    let CampaignStatus { probes, probe_kind, outlook, obstacles, .. } = status;
    let state = if status.is_running { "Running, for" } else { "Not running; it fuzzed for" };
    let (time, runs) = (clock(status.time), short(status.runs));
    let crashes = counted(status.crashes, "confirmed finding");
    let mut text = format!("{state} {time}: {runs} runs, {probes} {probe_kind}, {crashes}.\n");
    text +=
        &format!("Coverage is {}: {}; {}.\n", outlook.verdict, outlook.pace(), outlook.forecast());
    text += &format!("{}\n", outlook.advice());
    if !obstacles.is_empty() {
        let mut table = Table::new(&[">blocks", "address", "function", "why"]);
        for Obstacle { blocks_behind, location, function, why, .. } in
            obstacles.iter().take(MAX_LISTED)
        {
            table.row([&blocks_behind.to_string(), &location.to_string(), function, why]);
        }
        text += &format!("\nThe obstacles with the most code behind them:\n{}", table.render());
    }
    text
}

fn to_json(status: &CampaignStatus) -> Value {
    let obstacles = status.obstacles.iter().map(|obstacle| {
        json!({
            "module": obstacle.location.module,
            "address": obstacle.location.address,
            "function": obstacle.function,
            "blocks_behind": obstacle.blocks_behind,
            "kind": obstacle.kind.to_string(),
            "why": obstacle.why,
        })
    });
    json!({
        "running": status.is_running,
        "seconds": status.time.as_secs(),
        "runs": status.runs,
        "edges": status.probes,
        "findings": status.crashes,
        "verdict": status.outlook.verdict.to_string(),
        "recent_seconds": status.outlook.recent_time.as_secs(),
        "recent_edges": status.outlook.recent_gain,
        "edges_in_next_hour": status.outlook.next_hour,
        "obstacles": obstacles.collect::<Vec<_>>(),
        "complete": status.is_complete,
    })
}
