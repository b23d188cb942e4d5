//! A plain run of the program, watched for what it asks of its surroundings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use inscio_engine::debugger::{Action, Hook, PlainRunner};
use inscio_engine::{Limits, Status};
use inscio_process::{Event, Run, Target, asks_for_display, extension_of};

use crate::Result;

/// What a program is tried on if there is no sample.
const NO_SAMPLE: &[u8] = b"a line of text\n";

/// A program asks for what it needs early on.
pub(crate) const LIMITS: Limits =
    Limits { time: Duration::from_secs(1), fuel: 1_000_000_000, memory: 1 << 30 };

/// What one run has shown.
#[derive(Debug, Default)]
pub(crate) struct Trial {
    /// Whether it has read its input and come to a good end.
    pub has_passed: bool,
    /// Whether it has tried to reach a display, and whether it got to one.
    pub wants_display: bool,
    pub has_display: bool,
    /// The files that it has missed in the input's folder, by their paths from there.
    pub missing: Vec<PathBuf>,
    /// Whether it has read the last of the files that lie there.
    pub has_read_companion: bool,
    input_folder: PathBuf,
}

impl Trial {
    pub fn of(target: &Target, sample: Option<&PathBuf>) -> Result<Self> {
        let mut runner = PlainRunner::new(&target_for(target, sample))?;
        let input_folder = runner
            .launcher()
            .input_path()
            .parent()
            .and_then(Path::file_name)
            .unwrap_or_default()
            .into();
        let mut trial = Self { input_folder, ..Self::default() };
        let run = unless_unread(runner.watch(&input(sample), LIMITS, &mut trial))?;
        trial.has_passed =
            run.is_some_and(|run| matches!(run.status, Status::Exited(0) | Status::Finished));
        trial.has_read_companion = runner.launcher().is_last_companion_read();
        Ok(trial)
    }
}

impl Hook for Trial {
    fn on_event(&mut self, _: &mut Run, event: Event) -> inscio_process::Result<Action> {
        let Event::Return(thread, call, result) = event else { return Ok(Action::Continue) };
        if asks_for_display(thread, &call) {
            self.wants_display = true;
            self.has_display |= result == 0;
        } else if result == -i64::from(libc::ENOENT)
            && let Some(path) = call.path(thread)
        {
            // Wine and `--root` each have more before the folder.
            let name: PathBuf =
                path.iter().skip_while(|&part| part != self.input_folder).skip(1).collect();
            self.missing.extend(name.file_name().is_some().then_some(name));
        }
        Ok(Action::Continue)
    }
}

/// The bytes of `sample`. Whoever uses it later reports one that cannot be read.
pub(crate) fn input(sample: Option<&PathBuf>) -> Vec<u8> {
    sample.and_then(|path| std::fs::read(path).ok()).unwrap_or(NO_SAMPLE.into())
}

/// `target` with the extension of `sample`, unless it has one.
pub(crate) fn target_for(target: &Target, sample: Option<&PathBuf>) -> Target {
    let mut target = target.clone();
    target.extension =
        target.extension.or(sample.and_then(|path| extension_of(path)).map(Into::into));
    target
}

/// `None` if the program has not come to its input.
pub(crate) fn unless_unread<T>(
    result: Result<T, impl Into<inscio_engine::Error>>,
) -> Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.is_never_read() => Ok(None),
        other => Ok(Some(other?)),
    }
}
