//! How a campaign is doing, in few figures.

use std::path::Path;
use std::time::Duration;

use inscio_triage::Setup;

use crate::survey::Survey;
use crate::totals::Totals;
use crate::{Obstacle, Outlook, Watcher};

/// The state of a campaign, over all the instances in its output folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CampaignStatus {
    /// Whether a campaign is at work in the folder now.
    pub is_running: bool,
    /// How long it has fuzzed.
    pub time: Duration,
    /// Its runs, of whole inputs.
    pub runs: u64,
    /// What it has covered.
    pub probes: u64,
    /// What those are: "edges" or "blocks".
    pub probe_kind: &'static str,
    /// How many findings are confirmed crashes.
    pub crashes: usize,
    /// Whether to go on.
    pub outlook: Outlook,
    /// Those with the most code behind them come first.
    pub obstacles: Vec<Obstacle>,
    /// Whether every input was run for them. Otherwise the campaign may have passed some.
    pub is_complete: bool,
    /// What makes it less than whole. A notice may have a second line, and is not escaped.
    pub notices: Vec<String>,
}

impl CampaignStatus {
    /// Reads `output`. The obstacles take three steps that run the program, each for up to `time`; with
    /// none, they are left out.
    pub fn of(output: &Path, time: Duration, watcher: Watcher) -> inscio_findings::Result<Self> {
        let (mut findings, damaged) = inscio_findings::read_intact(output)?;
        findings.retain(|finding| finding.is_confirmed_crash());
        let mut notices = Vec::from_iter(damaged.iter().map(ToString::to_string));
        let (totals, mut obstacles, mut is_complete) = (Totals::read(output), Vec::new(), false);
        if !time.is_zero() {
            let crashes = findings.iter().filter_map(|finding| finding.input.clone());
            let survey = |it| Survey::of(&it, &totals.queue, crashes, time, watcher, &mut notices);
            match Setup::load(output).map_err(Into::into).and_then(survey) {
                Ok(survey) => (obstacles, is_complete) = (survey.obstacles, survey.is_complete),
                Err(error) => notices.push(format!("the obstacles cannot be found: {error}")),
            }
        }
        Ok(Self {
            is_running: totals.is_running,
            time: Duration::from_secs(totals.highest("run_time")),
            runs: totals.sum("execs_done"),
            probes: totals.highest("edges_found"),
            probe_kind: totals.probe_kind(),
            crashes: findings.len(),
            outlook: totals.outlook.clone(),
            obstacles,
            is_complete,
            notices,
        })
    }
}
