//! The files that AFL++'s tools read: `fuzzer_stats`, `plot_data`, `fuzzer_setup` and `cmdline`.

use std::ffi::OsString;
use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use inscio_engine::Target;
use inscio_folder::Part;

use super::Folder;
use crate::progress::unix_time;
use crate::{Error, Progress, Result};

/// inscio has no fixed map, so coverage is given as the share that it would fill of AFL++'s.
const AFL_MAP_SIZE: f64 = 65536.0;

/// Keeps those files up to date.
pub(crate) struct AflFiles {
    plot: File,
    start_time: u64,
    banner: String,
    command_line: String,
    /// The time and the runs of the plot's last row.
    plotted: (Duration, u64),
}

impl AflFiles {
    /// Writes the files that never change. `start` is the progress that the campaign starts with.
    pub fn create(folder: &Folder, target: &Target, start: &Progress) -> Result<Self> {
        let words: Vec<_> = std::env::args_os().map(|word| inert(&word)).collect();
        let command_line = words.join(" ");
        folder.instance.put(Part::FuzzerSetup, format!("# command line:\n{command_line}\n"))?;

        let arguments = target.command.iter().skip(1).map(OsString::as_os_str);
        let lines = [target.program.as_os_str()].into_iter().chain(arguments);
        let cmdline: Vec<_> = lines.flat_map(|line| [line.as_bytes(), b"\n"]).collect();
        folder.instance.put(Part::Cmdline, cmdline.concat())?;

        Ok(Self {
            plot: folder.instance.open_plot()?,
            start_time: unix_time(),
            banner: inert(&target.program.file_name().unwrap_or_default().to_owned()),
            command_line,
            plotted: (start.elapsed, start.runs),
        })
    }

    pub fn write_stats(&self, folder: &Folder, progress: &Progress) -> Result<()> {
        let speed = per_second(progress.runs, progress.elapsed);
        let fields: &[(&str, &dyn Display)] = &[
            ("start_time", &self.start_time),
            ("last_update", &unix_time()),
            ("run_time", &progress.elapsed.as_secs()),
            ("fuzzer_pid", &std::process::id()),
            ("cycles_done", &progress.cycles),
            ("cycles_wo_finds", &progress.cycles_without_finds),
            ("execs_done", &progress.runs),
            ("execs_per_sec", &format!("{speed:.2}")),
            ("corpus_count", &progress.queue),
            ("corpus_favored", &progress.favoured),
            ("corpus_found", &progress.queue.saturating_sub(progress.samples + progress.imported)),
            ("corpus_imported", &progress.imported),
            ("max_depth", &progress.depth),
            ("cur_item", &progress.current),
            ("pending_favs", &progress.pending_favoured),
            ("pending_total", &progress.pending),
            ("bitmap_cvg", &map_share(progress)),
            ("saved_crashes", &progress.findings.confirmed),
            ("saved_hangs", &progress.findings.hangs),
            ("last_find", &progress.last_find),
            ("last_crash", &progress.last_crash),
            ("last_hang", &progress.last_hang),
            ("exec_timeout", &progress.time_limit.as_millis()),
            ("edges_found", &progress.probes),
            ("in_memory_execs", &progress.memory_runs),
            ("in_memory_confirmed", &progress.carried.confirmed),
            ("in_memory_unconfirmed", &progress.carried.unconfirmed),
            ("in_memory_refuted", &progress.carried.refuted),
            ("unconfirmed", &progress.findings.unconfirmed),
            ("refuted", &progress.findings.refuted),
            ("unread_execs", &progress.unread_runs),
            ("debugger_execs", &progress.debugger_runs),
            ("debugger_ms", &progress.debugger_time.as_millis()),
            ("snapshot_ms", &progress.snapshot_time.as_millis()),
            ("self_checks", &progress.self_checks),
            ("self_check_failures", &progress.self_check_failures),
            ("translations", &progress.translations),
            ("repeated_inputs", &progress.repeated_inputs),
            ("lock_waits", &progress.lock_waits),
            ("afl_banner", &self.banner),
            ("afl_version", &concat!("inscio-", env!("CARGO_PKG_VERSION"))),
            ("target_mode", &progress.executor),
        ];
        let mut text = String::new();
        let mut line = |key: &str, value: &dyn Display| {
            let _ = writeln!(text, "{key:<17} : {value}");
        };
        fields.iter().for_each(|(key, value)| line(key, value));
        for stage in &progress.stages {
            let name = stage.name.replace('-', "_");
            line(&format!("{name}_finds"), &stage.finds);
            line(&format!("{name}_ms"), &stage.time.as_millis());
        }
        if let Some(cluster) = &progress.cluster {
            line("sync_nodes", &cluster.share.nodes);
            line("sync_place", &cluster.share.place);
            line("sync_rounds", &cluster.rounds);
            line("sync_failures", &cluster.failures);
            line("sync_requests", &cluster.requests);
            line("sync_packs", &cluster.holdings.packs);
            line("sync_corpus", &format!("{:032x}", cluster.holdings.digest));
        }
        line("command_line", &self.command_line);
        Ok(folder.instance.put(Part::FuzzerStats, text)?)
    }

    /// Adds a row to `plot_data`, in one write so that a reader sees all of it or none.
    pub fn plot(&mut self, folder: &Folder, progress: &Progress) -> Result<()> {
        let (then, runs_then) =
            std::mem::replace(&mut self.plotted, (progress.elapsed, progress.runs));
        let speed = per_second(progress.runs - runs_then, progress.elapsed.saturating_sub(then));
        let row = format!(
            "{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {:.2}, {}, {}\n",
            progress.elapsed.as_secs(),
            progress.cycles,
            progress.current,
            progress.queue,
            progress.pending,
            progress.pending_favoured,
            map_share(progress),
            progress.findings.confirmed,
            progress.findings.hangs,
            progress.depth,
            speed,
            progress.runs,
            progress.probes,
        );
        let written = self.plot.write_all(row.as_bytes());
        written.map_err(|cause| Error::Output { path: folder.instance.path(Part::PlotData), cause })
    }
}

fn per_second(runs: u64, time: Duration) -> f64 {
    runs as f64 / time.max(Duration::from_millis(1)).as_secs_f64()
}

fn map_share(progress: &Progress) -> String {
    format!("{:.2}%", (progress.probes as f64 / AFL_MAP_SIZE).min(1.0) * 100.0)
}

/// `word` with nothing left that a shell or HTML would act on: AFL++'s scripts run these files.
fn inert(word: &OsString) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"@+,./=_-".contains(&byte);
    word.as_bytes().iter().map(|&byte| if is_plain(byte) { byte as char } else { '_' }).collect()
}
