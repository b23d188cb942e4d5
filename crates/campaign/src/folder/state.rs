//! What a resumed campaign needs beyond the inputs.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use inscio_triage::Setup;
use serde::{Deserialize, Serialize};

use super::Folder;
use crate::queue::Queue;
use crate::{Error, Progress, Result, samples};

const FILE: &str = "campaign.json";
const VERSION: u64 = 1;
/// No campaign counts this far, and below it there is room to count on.
const MOST: u64 = 1 << 53;

/// The counts that go on from one start of a campaign to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    /// The BLAKE3 hash of the executable.
    pub program_hash: String,
    /// The input file's extension.
    pub extension: Option<String>,
    pub milliseconds: u64,
    pub runs: u64,
    pub memory_runs: u64,
    #[serde(default)]
    pub debugger_runs: u64,
    #[serde(default)]
    pub self_checks: u64,
    #[serde(default)]
    pub self_check_failures: u64,
    /// These three are Unix times, and 0 for never.
    pub last_find: u64,
    pub last_crash: u64,
    pub last_hang: u64,
}

#[derive(Serialize)]
struct Versioned<'a> {
    version: u64,
    #[serde(flatten)]
    state: &'a State,
}

impl State {
    /// The state in `folder`; one that is damaged or lost is rebuilt, with a warning.
    pub fn load(folder: &Folder, warn: &mut dyn FnMut(String)) -> Result<Self> {
        let path = folder.path().join(FILE);
        let parsed = fs::read(&path)
            .and_then(|text| Ok(serde_json::from_slice::<serde_json::Value>(&text)?));
        if let Ok(value) = &parsed
            && let Some(version) = value["version"].as_u64().filter(|&found| found > VERSION)
        {
            return Err(Error::NewerFormat { path, version });
        }
        let problem = match parsed.and_then(|value| Ok(serde_json::from_value::<Self>(value)?)) {
            Ok(state) if state.largest_count() < MOST => return Ok(state),
            Ok(_) => "damaged (its counts are too large)".into(),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => format!("damaged ({cause})"),
            Err(_) if Queue::exists(&folder.path().join("queue")) => "missing".into(),
            Err(_) => return Ok(Self::default()),
        };
        warn(format!(
            "{} is {problem}\nThe inputs are kept, and the counts are those of fuzzer_stats.",
            path.display()
        ));
        Ok(Self::rebuild(folder.path()))
    }

    fn largest_count(&self) -> u64 {
        let checks = self.self_checks.max(self.self_check_failures);
        self.milliseconds.max(self.runs).max(self.memory_runs).max(self.debugger_runs).max(checks)
    }

    /// The state as far as the other files in `instance` tell it.
    fn rebuild(instance: &Path) -> Self {
        let stats = fs::read(instance.join("fuzzer_stats")).unwrap_or_default();
        let stats = String::from_utf8_lossy(&stats);
        let count = |key: &str| {
            let mut fields = stats.lines().filter_map(|line| line.split_once(':'));
            let value = fields.find(|(name, _)| name.trim() == key)?.1;
            value.trim().parse().ok().filter(|&count: &u64| count < MOST)
        };
        let count = |key| count(key).unwrap_or(0);
        let extension = Setup::load(instance).map(|setup| setup.extension).unwrap_or_else(|_| {
            let queue = fs::read_dir(instance.join("queue")).into_iter().flatten().flatten();
            let originals =
                queue.filter(|item| item.file_name().to_string_lossy().contains(",orig:"));
            samples::usual_extension(&originals.map(|item| item.path()).collect::<Vec<_>>())
        });
        Self {
            program_hash: String::new(),
            extension: extension.map(|extension| extension.to_string_lossy().into_owned()),
            milliseconds: count("run_time") * 1000,
            runs: count("execs_done"),
            memory_runs: count("in_memory_execs"),
            debugger_runs: count("debugger_execs"),
            self_checks: count("self_checks"),
            self_check_failures: count("self_check_failures"),
            last_find: count("last_find"),
            last_crash: count("last_crash"),
            last_hang: count("last_hang"),
        }
    }

    pub fn save(&self, folder: &Folder) -> Result<()> {
        let text =
            serde_json::to_string_pretty(&Versioned { version: VERSION, state: self }).map_err(
                |cause| Error::Output { path: folder.path().join(FILE), cause: cause.into() },
            )?;
        folder.write(FILE, text + "\n")
    }

    /// The progress that a campaign with this state starts from.
    pub fn progress(&self) -> Progress {
        let Self { runs, memory_runs, last_find, last_crash, last_hang, .. } = *self;
        let elapsed = Duration::from_millis(self.milliseconds);
        Progress {
            elapsed,
            runs,
            memory_runs,
            debugger_runs: self.debugger_runs,
            self_checks: self.self_checks,
            self_check_failures: self.self_check_failures,
            last_find,
            last_crash,
            last_hang,
            ..Progress::default()
        }
    }

    pub fn take_counts(&mut self, progress: &Progress) {
        Progress {
            runs: self.runs,
            memory_runs: self.memory_runs,
            debugger_runs: self.debugger_runs,
            self_checks: self.self_checks,
            self_check_failures: self.self_check_failures,
            last_find: self.last_find,
            last_crash: self.last_crash,
            last_hang: self.last_hang,
            ..
        } = *progress;
        self.milliseconds = progress.elapsed.as_millis() as u64;
    }

    pub fn extension(&self) -> Option<OsString> {
        self.extension.as_ref().map(OsString::from)
    }
}
