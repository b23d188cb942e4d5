//! Running a fuzzer on chosen cores, and reading its output folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use tempfile::TempDir;

use crate::programs::Subject;

/// The cores that we may use, the highest first.
pub fn cores() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(Pid::this())?;
    Ok((0..CpuSet::count()).rev().filter(|&core| allowed.is_set(core) == Ok(true)).collect())
}

/// The cores to go back to when this is dropped.
pub struct Released(CpuSet);

/// Keeps us and what we start on one core.
pub fn stay_on_one_core() -> Result<Released> {
    let (before, mut one) = (sched_getaffinity(Pid::this())?, CpuSet::new());
    one.set(cores()?[0])?;
    sched_setaffinity(Pid::this(), &one)?;
    Ok(Released(before))
}

impl Drop for Released {
    fn drop(&mut self) {
        let _ = sched_setaffinity(Pid::this(), &self.0);
    }
}

pub struct Campaign {
    folder: TempDir,
    pub process: Child,
    pub started: Instant,
}

impl Campaign {
    /// Starts `fuzzer`, which takes AFL++'s options, for `seconds`.
    pub fn start(fuzzer: &[&str], subject: &Subject, seconds: u64) -> Result<Self> {
        Self::start_on(&cores()?[..1], fuzzer, subject, seconds)
    }

    pub fn start_on(
        cores: &[usize],
        fuzzer: &[&str],
        subject: &Subject,
        seconds: u64,
    ) -> Result<Self> {
        let cores = Vec::from_iter(cores.iter().map(usize::to_string)).join(",");
        let folder = tempfile::tempdir()?;
        let log = File::create(folder.path().join("log"))?;
        let mut command = Command::new("taskset");
        command
            .args(["-c", &cores])
            .args(fuzzer)
            .args(["-i", "samples", "-o"])
            .arg(folder.path().join("out"));
        command
            .args(["-V", &seconds.to_string(), "--"])
            .args(&subject.command)
            .current_dir(subject.path());
        for quiet in [
            "AFL_NO_UI",
            "AFL_SKIP_CPUFREQ",
            "AFL_NO_AFFINITY",
            "AFL_I_DONT_CARE_ABOUT_MISSING_CRASHES",
        ] {
            command.env(quiet, "1");
        }
        // A cold cache, as on a first use.
        command.env("XDG_CACHE_HOME", folder.path().join("cache"));
        let started = Instant::now();
        let process = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(Self { folder, process, started })
    }

    /// Waits for its end, and returns the seconds that it took.
    pub fn finish(&mut self) -> Result<f64> {
        let status = self.process.wait()?;
        ensure!(status.success(), "the fuzzer failed:\n{}", self.log()?);
        Ok(self.started.elapsed().as_secs_f64())
    }

    /// What the fuzzer has printed.
    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.folder.path().join("log"))?).into_owned())
    }

    /// Waits for its end, and returns its whole-input runs a second, start-up included.
    pub fn speed(&mut self) -> Result<f64> {
        let seconds = self.finish()?;
        // `afl-fuzz -n` writes no statistics, only a plot.
        let plotted = |_| {
            let plot = fs::read_to_string(self.out().join("plot_data"))?;
            let runs = plot.lines().last().and_then(|row| row.split(',').nth(11));
            anyhow::Ok(runs.context("the plot is empty")?.trim().parse()?)
        };
        Ok(self.number("execs_done").or_else(plotted)? / seconds)
    }

    pub fn out(&self) -> PathBuf {
        self.folder.path().join("out")
    }

    pub fn statistic(&self, key: &str) -> Result<String> {
        let text = fs::read_to_string(self.out().join("default/fuzzer_stats"))?;
        let value = text
            .lines()
            .filter_map(|line| line.split_once(':'))
            .find(|(name, _)| name.trim() == key);
        Ok(value.with_context(|| format!("fuzzer_stats has no {key}"))?.1.trim().into())
    }

    pub fn number(&self, key: &str) -> Result<f64> {
        Ok(self.statistic(key)?.parse()?)
    }

    /// The inputs in `queue` or `crashes`, oldest first.
    pub fn inputs(&self, folder: &str) -> Vec<PathBuf> {
        let entries =
            self.out().join("default").join(folder).read_dir().into_iter().flatten().flatten();
        let inputs =
            entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"id:"));
        let mut paths: Vec<_> = inputs.map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }
}

impl Drop for Campaign {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
