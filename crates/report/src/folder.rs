//! What AFL++'s files in an output folder say. A part that is missing or damaged reads as empty.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

/// One instance's counts, their history and its queue.
pub(crate) struct Folder {
    stats: HashMap<String, String>,
    /// In order of time.
    pub rows: Vec<Row>,
    /// In order of number.
    pub queue: Vec<Entry>,
}

/// A row of `plot_data`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub seconds: u32,
    pub crashes: u32,
    /// Runs a second, since the row before.
    pub speed: f64,
    pub probes: u32,
}

/// A saved input.
#[derive(Clone)]
pub(crate) struct Entry {
    pub path: PathBuf,
}

impl Folder {
    pub fn read(instance: &Path) -> Self {
        let text = |name| {
            let path = Some(instance.join(name)).filter(|path| path.is_file());
            let bytes = path.and_then(|path| fs::read(path).ok());
            String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
        };
        let stats = text("fuzzer_stats");
        let stats = stats.lines().filter_map(|line| line.split_once(':'));
        let files = fs::read_dir(instance.join("queue")).into_iter().flatten().flatten();
        let mut queue: Vec<_> = files.map(|file| Entry { path: file.path() }).collect();
        queue.retain(|entry| entry.field("id:").is_some() && entry.path.is_file());
        queue.sort_by(|a, b| a.path.cmp(&b.path));
        Self {
            stats: stats.map(|(key, value)| (key.trim().into(), value.trim().into())).collect(),
            rows: rows(&text("plot_data")),
            queue,
        }
    }

    /// Adds the runs of another instance, and the inputs that only it has. The history stays.
    pub fn add(&mut self, other: Self) {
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
        let hash = |entry: &Entry| {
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

impl Entry {
    /// What follows `key` in its name, up to the next comma.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.path.file_name()?.to_str()?.split(',').find_map(|part| part.strip_prefix(key))
    }

    /// A sample's own name, or else its number. It is not escaped.
    pub fn label(&self) -> String {
        let number = || format!("id:{}", self.field("id:").unwrap_or_default());
        self.field("orig:").map_or_else(number, str::to_owned)
    }
}

/// A later row replaces those that it does not follow, as when the counts have started again.
fn rows(text: &str) -> Vec<Row> {
    let parse = |line: &str| {
        let cells: Vec<_> = line.split(',').map(str::trim).collect();
        let number = |column: usize| cells.get(column)?.parse().ok();
        let speed = cells.get(10)?.parse().ok().filter(|speed| (0.0..1e12).contains(speed))?;
        Some(Row { seconds: number(0)?, crashes: number(7)?, speed, probes: number(12)? })
    };
    let mut rows = Vec::<Row>::new();
    for row in text.lines().filter_map(parse) {
        rows.truncate(rows.partition_point(|earlier| earlier.seconds < row.seconds));
        rows.push(row);
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_that_are_cut_short_or_overtaken_are_left_out() {
        let row = |seconds| format!("{seconds}, 0, 0, 1, 0, 0, 0.1%, 2, 0, 1, 9.5, 300, 40\n");
        let text = ["# relative_time\n", &row(0), &row(5), &row(10), "15, 0\n", &row(5), &row(-1)];
        let expected = [0, 5].map(|seconds| Row { seconds, crashes: 2, speed: 9.5, probes: 40 });
        assert_eq!(rows(&text.concat()), expected);
    }
}
