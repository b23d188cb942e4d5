//! Leaves out of the queue the inputs that reach nothing of their own.
//!
//! This does the job of `afl-cmin`. The whole queue is run on a new executor, and an input stays if
//! it reaches something that those before it have not. The inputs that stay are numbered anew, and
//! each keeps its nearest ancestor among them as its parent.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_engine::{Executor, Novelty};
use inscio_folder::{Flush, Part, SavedInput};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use super::Idle;
use crate::{Error, Result, Setup};

/// The part of a queue that has all its coverage.
#[derive(Clone, Debug)]
pub struct Pruned {
    /// Every input, by its number.
    entries: Vec<Candidate>,
}

#[derive(Clone, Debug)]
struct Candidate {
    input: SavedInput,
    length: u64,
    is_kept: bool,
}

impl Pruned {
    /// Runs the queue of the campaign in `output`, and tells `progress` how many runs are done of
    /// how many. The user's samples stay, and so does an input that no longer ends cleanly.
    pub fn choose(output: &Path, progress: &mut dyn FnMut(usize, usize)) -> Result<Self> {
        let setup = Setup::load(output)?;
        let target = setup.target()?;
        let mut entries = list(&Setup::instance(output)?.path(Part::Queue))?;
        let files =
            Vec::from_iter(entries.iter().map(|it| (&*it.input.path, it.input.is_sample())));
        let open = || Ok(inscio_engine::open(&target, setup.limits, setup.executor)?.0);
        let needed = needed_inputs(&files, &open, progress)?;
        entries.iter_mut().zip(needed).for_each(|(entry, is_needed)| entry.is_kept = is_needed);
        Ok(Self { entries })
    }

    /// How many inputs the queue had, and their bytes.
    pub fn before(&self) -> (usize, u64) {
        (self.entries.len(), self.entries.iter().map(|entry| entry.length).sum())
    }

    /// How many are kept, and their bytes.
    pub fn after(&self) -> (usize, u64) {
        (self.kept().count(), self.kept().map(|entry| entry.length).sum())
    }

    /// Copies those that are kept to a new or empty `folder`, numbered without gaps.
    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        if fs::read_dir(folder).map_err(Error::reading(folder))?.next().is_some() {
            return Err(Error::Occupied(folder.into()));
        }
        // For each old number, the new one of that input or of its nearest ancestor that is kept.
        let (mut numbers, mut next) = (HashMap::new(), 0);
        for entry in &self.entries {
            let parent = entry.input.parent().and_then(|parent| numbers.get(&parent).copied());
            if entry.is_kept {
                let path = entry.input.renumbered(folder, next, parent).path;
                let bytes = inscio_folder::read(&entry.input.path)?;
                inscio_folder::write_whole(&path, &bytes, folder, Flush::Later)
                    .map_err(Error::writing(&path))?;
            }
            let number = if entry.is_kept { Some(next) } else { parent };
            numbers.extend(number.map(|number| (entry.input.number, number)));
            next += usize::from(entry.is_kept);
        }
        Ok(())
    }

    /// Makes them the queue, and gives the path that the old queue has now. If every input is
    /// needed, nothing changes.
    pub fn replace(&self, idle: &Idle) -> Result<Option<PathBuf>> {
        if self.after() == self.before() {
            return Ok(None);
        }
        let queue = idle.instance.path(Part::Queue);
        let other = idle.instance.place_for_original(&queue)?;
        self.write(&other)?;
        // Any other file is a sample that the campaign has yet to take.
        for path in inscio_folder::list(&queue)? {
            if path.is_file() && SavedInput::parse(&path).is_none() {
                let copy = other.join(path.file_name().unwrap_or_default());
                fs::copy(&path, copy).map_err(Error::writing(&other))?;
            }
        }
        // In one step where the file system can, so that there is a whole queue at every moment.
        if renameat2(AT_FDCWD, &queue, AT_FDCWD, &other, RenameFlags::RENAME_EXCHANGE).is_ok() {
            return Ok(Some(other));
        }
        let original = idle.instance.place_for_original(&queue)?;
        let moved = fs::rename(&queue, &original).and_then(|()| fs::rename(&other, &queue));
        moved.map(|()| Some(original)).map_err(Error::writing(&queue))
    }

    fn kept(&self) -> impl Iterator<Item = &Candidate> {
        self.entries.iter().filter(|entry| entry.is_kept)
    }
}

/// For each of `files`, whether it is needed for their coverage, does not end cleanly, or comes with `true`.
/// `open` gives a new executor, and `progress` is told how many runs are done of how many.
#[doc(hidden)]
pub fn needed_inputs(
    files: &[(&Path, bool)],
    open: &dyn Fn() -> Result<Box<dyn Executor>>,
    progress: &mut dyn FnMut(usize, usize),
) -> Result<Vec<bool>> {
    let mut needed = vec![true; files.len()];
    // The shortest get the first claim on all coverage. A second pass, the other way round,
    // then drops those of them that a longer one makes needless.
    for direction in [1, -1] {
        let mut order = Vec::from_iter(files.iter().zip(&mut needed).filter(|(_, it)| **it));
        order.sort_by_cached_key(|((path, must_stay), _)| {
            (!must_stay, direction * i128::from(path.metadata().map_or(0, |file| file.len())))
        });
        let (mut executor, total) = (open()?, order.len());
        for (done, (&(path, must_stay), is_needed)) in order.into_iter().enumerate() {
            progress(done, total);
            let outcome = executor.run(&inscio_folder::read(path)?)?;
            *is_needed =
                must_stay || outcome.novelty != Novelty::None || !outcome.status.is_clean();
        }
    }
    Ok(needed)
}

fn list(queue: &Path) -> Result<Vec<Candidate>> {
    let candidate = |input: SavedInput| {
        let length = input.path.metadata().ok()?.len();
        Some(Candidate { input, length, is_kept: true })
    };
    Ok(SavedInput::list(queue)?.into_iter().filter_map(candidate).collect())
}
