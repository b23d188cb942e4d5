//! Samples that are given to a campaign which exists already.
//!
//! Any file in the queue's folder that is none of its entries counts as one, whether `inscio add` or
//! the user has put it there. The first worker runs it, saves it as an entry, and removes the file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use inscio_folder::read_regular;
use rustc_hash::{FxHashMap, FxHashSet};

use super::samples::take_sample;
use crate::evaluator::Evaluator;
use crate::{Event, Result};

/// Looks are this far apart, or this many times as long as one takes. That grows with the queue.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_FACTOR: u32 = 500;
/// The longest turn, but for its last run.
const MAX_TURN: Duration = Duration::from_millis(200);

/// A file's length, and the time of its last write.
type Version = (u64, SystemTime);

pub(super) struct Added {
    look_at: Instant,
    /// The files of the last look. One that has changed since may still be growing.
    seen: FxHashMap<PathBuf, Version>,
    /// Those that were tried and stay.
    refused: FxHashSet<(PathBuf, Version)>,
    ready: Vec<(PathBuf, Version)>,
}

impl Added {
    /// Takes all files that are there now.
    pub fn start(evaluator: &mut Evaluator) -> Result<Self> {
        let (seen, refused, ready) = Default::default();
        let mut added = Self { look_at: Instant::now(), seen, refused, ready };
        added.look(evaluator);
        added.ready = Vec::from_iter(added.seen.clone());
        added.ready.sort_by(|a, b| b.cmp(a));
        while added.take_next(evaluator)? {}
        Ok(added)
    }

    /// Takes new files for a while, if there are any.
    pub fn turn(&mut self, evaluator: &mut Evaluator) -> Result<()> {
        let started = Instant::now();
        if self.ready.is_empty() && started >= self.look_at {
            self.look(evaluator);
        }
        while started.elapsed() < MAX_TURN && self.take_next(evaluator)? {}
        Ok(())
    }

    fn look(&mut self, evaluator: &Evaluator) {
        let started = Instant::now();
        let with_version = |path: PathBuf| {
            let metadata = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
            Some((path, (metadata.len(), metadata.modified().ok()?)))
        };
        let files = evaluator.shared.queue.other_files().into_iter().filter_map(with_version);
        let files = Vec::from_iter(files.filter(|file| !self.refused.contains(file)));
        let is_complete =
            |(path, version): &&(PathBuf, Version)| self.seen.get(path) == Some(version);
        self.ready = files.iter().filter(is_complete).cloned().collect();
        self.seen = files.into_iter().collect();
        let pause = if self.seen.is_empty() { started.elapsed() * PAUSE_FACTOR } else { MIN_PAUSE };
        self.look_at = Instant::now() + pause.max(MIN_PAUSE);
    }

    /// False if none waits.
    fn take_next(&mut self, evaluator: &mut Evaluator) -> Result<bool> {
        let next = self.ready.pop().filter(|_| !evaluator.shared.should_stop());
        let Some((path, version)) = next else { return Ok(false) };
        if !take(evaluator, &path)? || fs::remove_file(&path).is_err() {
            self.refused.insert((path, version));
        }
        Ok(true)
    }
}

/// Says whether the queue has got an entry for the file at `path`.
fn take(evaluator: &mut Evaluator, path: &Path) -> Result<bool> {
    let (shared, name) =
        (evaluator.shared.clone(), Path::new(path.file_name().unwrap_or_default()));
    let input = match read_regular(path, shared.options.max_input) {
        Ok(input) => input,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(false),
        Err(cause) => {
            shared.tell(Event::Warning(format!("skipping the sample {}: {cause}", name.display())));
            return Ok(false);
        }
    };
    // It stays, since it may be an entry's own file under another name.
    if shared.queue.contains(&input) {
        let note = format!("the queue has the bytes of {} already", name.display());
        shared.tell_once("added twice", || Event::Note(note));
        return Ok(false);
    }
    take_sample(evaluator, &input, name)?;
    let is_taken = shared.queue.contains(&input);
    if is_taken {
        shared.tell(Event::Note(format!("the sample {} is now in the queue", name.display())));
    }
    Ok(is_taken)
}
