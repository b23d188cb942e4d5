//! What a report takes from the output folder beside the findings: counts, history and the queue.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use inscio_folder::{Instance, Part, PlotRow, SavedInput};

use crate::Outlook;

/// The counts and queues of all instances together, and the history of the first.
pub(crate) struct Totals {
    /// Each instance's `fuzzer_stats`.
    stats: Vec<HashMap<String, String>>,
    /// In order of time.
    pub rows: Vec<PlotRow>,
    /// In order of number.
    pub queue: Vec<SavedInput>,
    /// Whether a campaign is at work in any of them.
    pub is_running: bool,
    /// That of an instance which is running, or else of any: the one with the longest history.
    pub outlook: Outlook,
}

impl Totals {
    /// Whatever is missing or damaged reads as empty.
    pub fn read(output: &Path) -> Self {
        let instances = instances(output);
        let inputs = |it: &Instance| SavedInput::list(&it.path(Part::Queue)).unwrap_or_default();
        let (first, others) = (&instances[0], &instances[1..]);
        let mut queue = inputs(first);
        if !others.is_empty() {
            let hasher = RandomState::new();
            let hash = |input: &SavedInput| hasher.hash_one(fs::read(&input.path).ok());
            let mut known: HashSet<_> = queue.iter().map(hash).collect();
            queue.extend(others.iter().flat_map(inputs).filter(|input| known.insert(hash(input))));
        }
        Self { queue, ..Self::of_instances(&instances) }
    }

    pub fn without_queue(output: &Path) -> Self {
        Self::of_instances(&instances(output))
    }

    fn of_instances(instances: &[Instance]) -> Self {
        let stats: Vec<_> = instances.iter().map(Instance::stats).collect();
        let mut histories =
            Vec::from_iter(instances.iter().map(|it| (it.is_locked(), it.plot_rows())));
        let is_running = histories.iter().any(|&(is_running, _)| is_running);
        let longest = histories.iter().zip(&stats).rev();
        let longest = longest
            .max_by_key(|((is_running, rows), _)| (is_running, rows.last().map(|it| it.seconds)));
        let outlook = longest.map(|((_, rows), stats)| Outlook::from_rows(rows, probe_kind(stats)));
        let (rows, outlook) = (histories.swap_remove(0).1, outlook.unwrap_or_default());
        Self { stats, rows, queue: Vec::new(), is_running, outlook }
    }

    /// A value in the first instance's `fuzzer_stats`.
    pub fn stat(&self, key: &str) -> Option<&str> {
        self.stats.first()?.get(key).map(String::as_str)
    }

    pub fn sum(&self, key: &str) -> u64 {
        self.counts(key).fold(0, u64::saturating_add)
    }

    pub fn highest(&self, key: &str) -> u64 {
        self.counts(key).max().unwrap_or(0)
    }

    fn counts(&self, key: &str) -> impl Iterator<Item = u64> {
        self.stats.iter().filter_map(move |stats| stats.get(key)?.parse().ok())
    }

    /// The executor that takes most of the time, with its share if both ran.
    pub fn executor(&self) -> Option<String> {
        let [debugger, snapshot] = ["debugger_ms", "snapshot_ms"].map(|key| self.sum(key) as f64);
        let share = (100.0 * debugger / (debugger + snapshot).max(1.0)).round();
        let name = self.stat("target_mode").filter(|it| ["snapshot", "debugger"].contains(it))?;
        Some(match share as u32 {
            share @ 1..=50 => format!("snapshot {}%", 100 - share),
            share @ 51..100 => format!("debugger {share}%"),
            _ => name.into(),
        })
    }

    /// What its coverage counts.
    pub fn probe_kind(&self) -> &'static str {
        probe_kind(&self.stats[0])
    }
}

fn probe_kind(stats: &HashMap<String, String>) -> &'static str {
    if stats.get("target_mode").is_some_and(|it| it == "debugger") { "blocks" } else { "edges" }
}

/// At least one.
fn instances(output: &Path) -> Vec<Instance> {
    let mut instances = Instance::having(output, Part::Setup);
    if instances.is_empty() {
        let default = Instance::named(output, None);
        instances.push(if default.root().is_dir() { default } else { Instance::at(output) });
    }
    instances
}
