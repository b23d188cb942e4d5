//! What a report takes from the output folder beside the findings: counts, history and the queue.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;

use inscio_folder::{Instance, Part, PlotRow, SavedInput};

/// The counts and queues of all instances together, and the history of the first.
pub(crate) struct Totals {
    stats: HashMap<String, String>,
    /// In order of time.
    pub rows: Vec<PlotRow>,
    /// In order of number.
    pub queue: Vec<SavedInput>,
}

impl Totals {
    /// Whatever is missing or damaged reads as empty.
    pub fn read(output: &Path) -> Self {
        let mut instances = Instance::having(output, Part::Setup).into_iter();
        let first = instances.next().unwrap_or_else(|| {
            let default = Instance::named(output, None);
            if default.root().is_dir() { default } else { Instance::at(output) }
        });
        let mut totals = Self::of(&first);
        instances.for_each(|instance| totals.add(Self::of(&instance)));
        totals
    }

    fn of(instance: &Instance) -> Self {
        let queue = SavedInput::list(&instance.path(Part::Queue)).unwrap_or_default();
        Self { stats: instance.stats(), rows: instance.plot_rows(), queue }
    }

    /// Adds the runs of another instance, and the inputs that only it has. The history stays.
    fn add(&mut self, other: Self) {
        let sums = [
            "execs_done",
            "in_memory_execs",
            "debugger_execs",
            "debugger_ms",
            "snapshot_ms",
            "self_checks",
            "self_check_failures",
        ]
        .map(|key| (key, self.count(key).saturating_add(other.count(key))));
        let highest =
            ["run_time", "edges_found"].map(|key| (key, self.count(key).max(other.count(key))));
        let counts = sums.into_iter().chain(highest);
        self.stats.extend(counts.map(|(key, count)| (key.into(), count.to_string())));
        let hash = |entry: &SavedInput| {
            BuildHasherDefault::<DefaultHasher>::new().hash_one(fs::read(&entry.path).ok())
        };
        let mut known: HashSet<_> = self.queue.iter().map(hash).collect();
        self.queue.extend(other.queue.into_iter().filter(|entry| known.insert(hash(entry))));
    }

    /// A value in `fuzzer_stats`.
    pub fn stat(&self, key: &str) -> Option<&str> {
        self.stats.get(key).map(String::as_str)
    }

    pub fn count(&self, key: &str) -> u64 {
        self.stat(key).and_then(|value| value.parse().ok()).unwrap_or(0)
    }

    /// The executor that takes most of the time, with its share if both ran.
    pub fn executor(&self) -> Option<String> {
        let [debugger, snapshot] = ["debugger_ms", "snapshot_ms"].map(|key| self.count(key) as f64);
        let share = (100.0 * debugger / (debugger + snapshot).max(1.0)).round();
        Some(match self.stat("target_mode")? {
            "snapshot" | "debugger" if share > 50.0 && share < 100.0 => {
                format!("debugger {share}%")
            }
            "snapshot" | "debugger" if share > 0.0 && share <= 50.0 => {
                format!("snapshot {}%", 100.0 - share)
            }
            name @ ("snapshot" | "debugger") => name.into(),
            _ => return None,
        })
    }

    /// What its coverage counts.
    pub fn probe_kind(&self) -> &'static str {
        if self.stat("target_mode") == Some("debugger") { "blocks" } else { "edges" }
    }
}
