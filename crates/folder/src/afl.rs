//! Reading the files that AFL++'s tools read too. What is missing or damaged reads as empty.

use std::collections::HashMap;
use std::fs::File;

use crate::{Error, Instance, Part, Result};

/// The first line of `plot_data`.
pub const PLOT_HEADER: &str = "# relative_time, cycles_done, cur_item, corpus_count, pending_total, \
    pending_favs, map_size, saved_crashes, saved_hangs, max_depth, execs_per_sec, total_execs, \
    edges_found\n";
const PLOT_COLUMNS: usize = 13;
/// A row with more runs a second than this is damaged.
const MAX_SPEED: f64 = 1e12;

/// The columns of a row in `plot_data` that inscio plots itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PlotRow {
    pub seconds: u32,
    pub crashes: u32,
    /// Runs a second, since the row before.
    pub speed: f64,
    pub probes: u32,
}

impl PlotRow {
    fn parse(line: &str) -> Option<Self> {
        let cells: Vec<_> = line.split(',').map(str::trim).collect();
        let [seconds, _, _, _, _, _, _, crashes, _, _, speed, _, probes, ..] = cells[..] else {
            return None;
        };
        Some(Self {
            seconds: seconds.parse().ok()?,
            crashes: crashes.parse().ok()?,
            speed: speed.parse().ok().filter(|speed| (0.0..MAX_SPEED).contains(speed))?,
            probes: probes.parse().ok()?,
        })
    }
}

impl Instance {
    /// The values in `fuzzer_stats`, by key.
    pub fn stats(&self) -> HashMap<String, String> {
        let bytes = self.contents(Part::FuzzerStats);
        let text = String::from_utf8_lossy(&bytes);
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
    }

    /// The rows of `plot_data`, in order of time. A later row replaces those that it does not
    /// follow, as when the counts have started again.
    pub fn plot_rows(&self) -> Vec<PlotRow> {
        let bytes = self.contents(Part::PlotData);
        let mut rows = Vec::<PlotRow>::new();
        for row in String::from_utf8_lossy(&bytes).lines().filter_map(PlotRow::parse) {
            rows.truncate(rows.partition_point(|earlier| earlier.seconds < row.seconds));
            rows.push(row);
        }
        rows
    }

    /// Opens `plot_data` for more rows, once it has a header and only whole rows.
    pub fn open_plot(&self) -> Result<File> {
        let (path, before) = (self.path(Part::PlotData), self.contents(Part::PlotData));
        let repaired = repair_plot(&before);
        if repaired != before {
            self.put(Part::PlotData, repaired)?;
        }
        File::options().append(true).open(&path).map_err(Error::writing(&path))
    }

    /// Those of these files that are missing or damaged.
    pub fn unsound_afl_files(&self) -> Vec<Part> {
        let is_sound = |part| {
            let bytes = self.contents(part);
            let text = String::from_utf8_lossy(&bytes);
            let is_text = text.ends_with('\n') && !text.contains('\0');
            match part {
                Part::FuzzerStats => is_text && text.contains("command_line"),
                Part::FuzzerSetup => is_text && text.contains("# command line"),
                Part::PlotData => repair_plot(&bytes) == bytes,
                _ => is_text,
            }
        };
        let all = [Part::FuzzerStats, Part::FuzzerSetup, Part::Cmdline, Part::PlotData];
        all.into_iter().filter(|&part| !is_sound(part)).collect()
    }
}

/// The header and the whole rows in `text`.
fn repair_plot(text: &[u8]) -> Vec<u8> {
    let is_whole = |line: &&[u8]| {
        let is_plain = line.trim_ascii_end().iter().all(|byte| (b' '..=b'~').contains(byte));
        let columns = line.split(|&byte| byte == b',').count();
        is_plain && line.ends_with(b"\n") && columns >= PLOT_COLUMNS
    };
    let mut lines = text.split_inclusive(|&byte| byte == b'\n').filter(is_whole).peekable();
    let header = lines.next_if(|line| line.starts_with(b"#"));
    let mut repaired = header.unwrap_or(PLOT_HEADER.as_bytes()).to_vec();
    repaired.extend(lines.filter(|line| line[0].is_ascii_digit()).flatten());
    repaired
}
