//! What a kill, a damaged file or another fuzzer has left among the findings.

use std::fs;
use std::path::{Path, PathBuf};

use inscio_folder::SavedInput;

/// The files in an instance's folder that no sound record accounts for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Leftovers {
    /// The files that were damaged or missing, each with what was wrong.
    pub damaged: Vec<(PathBuf, String)>,
    /// The inputs in `crashes` that have no record.
    pub crashes: Vec<PathBuf>,
    /// The same in `hangs` and `out_of_memory`.
    pub overruns: Vec<PathBuf>,
    /// The inputs of findings that were not confirmed, and whose records are lost.
    pub doubtful: Vec<PathBuf>,
}

impl Leftovers {
    /// Takes the input in `folder` that has these `bytes`, if it can the one named for `id`.
    pub(crate) fn take(&mut self, folder: &Path, id: &str, bytes: &[u8]) -> Option<PathBuf> {
        let has_bytes = |path: &Path| {
            path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64)
                && fs::read(path).is_ok_and(|theirs| theirs == bytes)
        };
        [&mut self.crashes, &mut self.overruns].into_iter().find_map(|paths| {
            let fitting = (0..paths.len())
                .filter(|&at| paths[at].parent() == Some(folder) && has_bytes(&paths[at]));
            let best = fitting.min_by_key(|&at| id_in(&paths[at]).as_deref() != Some(id))?;
            Some(paths.remove(best))
        })
    }
}

/// The id of the finding that an input is named for.
pub(crate) fn id_in(path: &Path) -> Option<String> {
    SavedInput::parse(path)?.finding_id().map(String::from)
}
