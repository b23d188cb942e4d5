//! Samples that are given to a campaign which exists already.
//!
//! Any file in the queue's folder that is none of its entries counts as one, whether `inscio add` or
//! the user has put it there. The first worker runs it, saves it as an entry, and removes the file.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use inscio_folder::read_regular;
use rustc_hash::FxHashSet;

use super::samples::{Phase, take_sample};
use crate::evaluator::Evaluator;
use crate::{Event, Result};

/// Looks are this many times as far apart as one takes, within these bounds. A look grows with the queue.
const PAUSE_FACTOR: u32 = 500;
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(20);
/// The longest turn, but for its last run.
const MAX_TURN: Duration = Duration::from_millis(200);

/// A file as it was at some time. One that has changed since may still be growing.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct AddedFile {
    path: PathBuf,
    length: u64,
    written: SystemTime,
}

impl AddedFile {
    fn at(path: PathBuf) -> Option<Self> {
        let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some(Self { path, length: metadata.len(), written: metadata.modified().ok()? })
    }

    fn all(evaluator: &Evaluator) -> impl Iterator<Item = Self> + use<> {
        evaluator.shared.queue.other_files().into_iter().filter_map(Self::at)
    }

    /// Puts it in the queue if that can be done, and then removes it. Says whether it is gone.
    fn take(&self, evaluator: &mut Evaluator, phase: Phase) -> Result<bool> {
        let shared = evaluator.shared.clone();
        let name = Path::new(self.path.file_name().unwrap_or_default());
        let input = match read_regular(&self.path, shared.options.max_input) {
            Ok(input) => input,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(true),
            Err(cause) => {
                let warning = format!("skipping the sample {}: {cause}", name.display());
                shared.tell_once(warning.clone(), || Event::Warning(warning));
                return Ok(false);
            }
        };
        // It stays, since it may be an entry's own file under another name.
        if shared.queue.contains(&input) {
            let note = format!("the queue has the bytes of {} already", name.display());
            shared.tell_once("added twice", || Event::Note(note));
            return Ok(false);
        }
        let known = shared.queue.len();
        take_sample(evaluator, &input, name, phase)?;
        if !shared.queue.contains(&input) {
            return Ok(false);
        }
        shared.queue.flush_from(known)?;
        shared.tell(Event::Note(format!("the sample {} is now in the queue", name.display())));
        let is_unchanged = Self::at(self.path.clone()).as_ref() == Some(self);
        Ok(is_unchanged && fs::remove_file(&self.path).is_ok())
    }
}

/// Takes all files that are there when a campaign starts.
pub(super) fn take_all(evaluator: &mut Evaluator) -> Result<()> {
    let shared = evaluator.shared.clone();
    let files = BTreeSet::from_iter(AddedFile::all(evaluator));
    let mut files = files.into_iter().take_while(|_| !shared.should_stop());
    files.try_for_each(|file| file.take(evaluator, Phase::Start).map(drop))
}

/// What looks for files while the campaign runs.
pub(super) struct Added {
    look_at: Instant,
    /// The files of the last look.
    seen: FxHashSet<AddedFile>,
    /// Those that two looks have found the same.
    ready: Vec<AddedFile>,
    /// Those that were tried and stay.
    refused: FxHashSet<AddedFile>,
}

impl Added {
    pub fn new() -> Self {
        let (seen, ready, refused) = Default::default();
        Self { look_at: Instant::now() + MIN_PAUSE, seen, ready, refused }
    }

    /// Takes new files for a while, if there are any.
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<()> {
        let started = Instant::now();
        if self.ready.is_empty() && started >= self.look_at {
            let files = FxHashSet::from_iter(
                AddedFile::all(evaluator).filter(|it| !self.refused.contains(it)),
            );
            self.ready = files.intersection(&self.seen).cloned().collect();
            let pause = if files.is_empty() { started.elapsed() * PAUSE_FACTOR } else { MIN_PAUSE };
            (self.seen, self.look_at) = (files, Instant::now() + pause.clamp(MIN_PAUSE, MAX_PAUSE));
        }
        while !evaluator.shared.should_stop()
            && started.elapsed() < MAX_TURN
            && let Some(file) = self.ready.pop()
        {
            if !file.take(evaluator, Phase::Fuzzing)? {
                self.refused.insert(file);
            }
        }
        Ok(())
    }
}
