//! Notices that the program's file, or a library's, has changed while it is being fuzzed.
//!
//! Linux refuses to overwrite a running executable, but not one that runs from the copy-on-write
//! view, and never a library. The code then changes under the processes that have it mapped, and
//! nothing that they do says anything about either build.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Error, Result};

/// A file's device, inode, length and time of the last change; `None` if it is missing.
type Stamp = Option<(u64, u64, u64, i64, i64)>;

/// The files that a program is made of, each as it was first seen. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct FileWatch(Arc<Mutex<Files>>);

#[derive(Debug, Default)]
struct Files {
    stamps: BTreeMap<PathBuf, Stamp>,
    /// The folders in which runs make files of their own.
    ignored: Vec<PathBuf>,
}

impl FileWatch {
    /// Watches `path` from now on, if there is such a file.
    pub fn add(&self, path: &Path) {
        let mut files = self.lock();
        if !files.stamps.contains_key(path) && !files.ignored.iter().any(|it| path.starts_with(it))
        {
            files.stamps.insert(path.into(), stamp(path));
        }
    }

    /// Keeps files in and below `folder` from being added.
    pub(crate) fn ignore(&self, folder: &Path) {
        let ignored = &mut self.lock().ignored;
        if !ignored.iter().any(|known| known == folder) {
            ignored.push(folder.into());
        }
    }

    /// A file that is no longer as it was first seen.
    pub fn changed(&self) -> Option<PathBuf> {
        let differs =
            |(path, first): &(&PathBuf, &Stamp)| first.is_some() && **first != stamp(path);
        self.lock().stamps.iter().find(differs).map(|(path, _)| path.clone())
    }

    /// Fails if there is such a file.
    pub(crate) fn check(&self) -> Result<()> {
        self.changed().map_or(Ok(()), |path| Err(Error::Changed(path)))
    }

    /// Takes the files as they are now for the first sight. False if any has changed since the last.
    pub fn refresh(&self) -> bool {
        let mut is_same = true;
        for (path, last) in &mut self.lock().stamps {
            is_same &= std::mem::replace(last, stamp(path)) == *last;
        }
        is_same
    }

    /// How many of the files were missing at their first sight.
    pub fn missing(&self) -> usize {
        self.lock().stamps.values().filter(|stamp| stamp.is_none()).count()
    }

    fn lock(&self) -> MutexGuard<'_, Files> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A watch is no part of what a target is.
impl PartialEq for FileWatch {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for FileWatch {}

fn stamp(path: &Path) -> Stamp {
    let file = path.metadata().ok()?;
    Some((file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}
