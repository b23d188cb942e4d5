//! What a resumed campaign needs beyond the inputs.

use std::ffi::OsString;
use std::time::Duration;

use inscio_folder::setup::OsText;
use inscio_folder::{Error as FileError, Format, Instance, Part, SavedInput};
use serde::{Deserialize, Serialize};

use super::Folder;
use crate::{Progress, Result, samples};

/// No campaign counts this far, and below it there is room to count on.
const MAX_COUNT: u64 = 1 << 53;

/// The counts that go on from one start of a campaign to the next. This is the format of
/// `campaign.json`, so a new field needs a default.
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

impl State {
    /// The state in `folder`; one that is damaged or lost is rebuilt, with a warning.
    pub fn load(folder: &Folder, warn: &mut dyn FnMut(String)) -> Result<Self> {
        let instance = &folder.instance;
        // Every start writes the setup anew, so this is the last moment to see its version.
        if let Err(error @ FileError::LaterVersion { .. }) = instance.setup() {
            return Err(error.into());
        }
        let path = instance.path(Part::State);
        let problem = match Format::State.read_json::<Self>(&path) {
            Ok(state) if state.largest_count() < MAX_COUNT => return Ok(state),
            Ok(_) => "damaged (its counts are too large)".into(),
            Err(error) if error.is_missing() && !instance.has_queue() => return Ok(Self::default()),
            Err(error) if error.is_missing() => "missing".into(),
            Err(FileError::Damaged { cause, .. }) => format!("damaged ({cause})"),
            Err(FileError::Read { cause, .. }) => format!("damaged ({cause})"),
            Err(error) => return Err(error.into()),
        };
        warn(format!(
            "{} is {problem}\nThe inputs are kept, and the counts are those of fuzzer_stats.",
            path.display()
        ));
        Ok(Self::rebuild(instance))
    }

    fn largest_count(&self) -> u64 {
        let checks = self.self_checks.max(self.self_check_failures);
        self.milliseconds.max(self.runs).max(self.memory_runs).max(self.debugger_runs).max(checks)
    }

    /// The state as far as the other files in `instance` tell it.
    fn rebuild(instance: &Instance) -> Self {
        let stats = instance.stats();
        let count = |key: &str| {
            let count = stats.get(key).and_then(|value| value.parse().ok());
            count.filter(|&count: &u64| count < MAX_COUNT).unwrap_or(0)
        };
        let extension = match instance.setup() {
            Ok(setup) => setup.extension.map(OsText::into_os),
            Err(_) => {
                let queue = SavedInput::list(&instance.path(Part::Queue)).unwrap_or_default();
                let samples = queue.into_iter().filter(SavedInput::is_sample).map(|it| it.path);
                samples::usual_extension(&Vec::from_iter(samples))
            }
        };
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
        let text = Format::State.to_json(&folder.instance.path(Part::State), self)?;
        Ok(folder.instance.put(Part::State, text)?)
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
