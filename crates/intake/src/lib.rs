//! Finds out by trial how a program takes its input, and makes samples from network traffic.
//!
//! A command line names a program, but not which of its sockets matters, which files it wants beside its
//! input, or that it needs a display. [`prepare`] runs it a few times to see, completes the [`Target`] with
//! what it has learnt, and says what it chose. Whatever the user has set stays as it is.
//!
//! It serves inscio's command line only, and its items change from release to release.

#![doc(hidden)]

mod capture;
mod companions;
mod cut;
mod display;
mod error;
mod sanitizer;
mod sockets;
mod trial;

use std::path::PathBuf;

pub use error::{Error, Result};
use inscio_engine::Choice;
use inscio_process::{Launcher, Source, Target};
use tempfile::TempDir;

/// What the user should hear of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    Note(String),
    Warning(String),
}

/// A program that is ready to be run, with its samples.
#[derive(Debug)]
pub struct Intake {
    pub target: Target,
    /// The files that are inputs: no companion, and a file for each conversation of a capture.
    pub samples: Vec<PathBuf>,
    pub notices: Vec<Notice>,
    /// The folder with those conversations.
    conversations: Option<TempDir>,
    /// That with the samples which were cut short.
    starts: Option<TempDir>,
}

/// Tries `target` on some of its `samples`. Its source is found too if that `is_open`.
///
/// A program that does not get to its input is no error here: whoever runs it next says why.
pub fn prepare(
    target: Target,
    samples: Vec<PathBuf>,
    is_open: bool,
    executor: Choice,
) -> Result<Intake> {
    let mut intake = Intake::new(target, samples);
    intake.detect_source(is_open)?;
    let is_linux = intake.target.platform.wine().is_none();
    if is_linux && intake.target.source != Source::Network && intake.look_for_display()? {
        intake.detect_source(is_open)?;
    }
    match intake.target.source {
        Source::Network => intake.choose_socket(executor)?,
        Source::File if intake.target.input_path.is_none() => intake.find_companions()?,
        _ => {}
    }
    intake.look_at_code()?;
    Ok(intake)
}

/// The same for another build of a program whose input is settled: it may have a sanitizer, or be packed.
pub fn prepare_build(target: Target) -> Result<Target> {
    let mut intake = Intake::new(target, Vec::new());
    intake.look_at_code()?;
    Ok(intake.target)
}

impl Intake {
    fn new(target: Target, samples: Vec<PathBuf>) -> Self {
        let mut intake =
            Self { target, samples, notices: Vec::new(), conversations: None, starts: None };
        intake.look_for_sanitizer(&[]);
        intake
    }

    fn note(&mut self, text: String) {
        self.notices.push(Notice::Note(text));
    }

    fn detect_source(&mut self, is_open: bool) -> Result<()> {
        if is_open {
            self.target.detect_source_with(&trial::input(self.samples.first()))?;
        }
        if is_open && self.target.source.is_stream() {
            let name = self.target.source.as_ref().to_lowercase();
            self.note(format!(
                "standard input is a {name}, as the program does not read a file there"
            ));
        }
        Ok(())
    }

    /// Sees what the program has loaded, or unpacked, by the time that it uses its input.
    fn look_at_code(&mut self) -> Result<()> {
        if self.target.platform.wine().is_some() {
            self.note("of a Windows program, the heap is checked, but not the stack, global variables or unset values".into());
            return Ok(());
        }
        let target = trial::target_for(&self.target, self.samples.first());
        let Some(process) = trial::unless_unread(Launcher::new(&target)?.stop_at_input(&[]))?
        else {
            return Ok(());
        };
        self.look_for_sanitizer(&Vec::from_iter(
            process.modules()?.iter().map(|it| it.name.clone()),
        ));
        self.target.unpack(&process)?;
        if let Some(copy) = &self.target.unpacked {
            let copy = copy.display();
            self.note(format!(
                "the program is packed; its addresses are those of the unpacked copy {copy}"
            ));
        }
        Ok(())
    }
}
