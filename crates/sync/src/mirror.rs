//! A node's copy of every pack, in a folder. Nodes that are in step have the same files there.
//!
//! `corpus/HASH` and `findings/HASH` are the packs. An empty `waiting/LOG-HASH` marks one whose
//! inputs the campaign has yet to run.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use inscio_folder::Flush;

use crate::pack::PackName;
use crate::{Error, Log, Pack, Result};

const WAITING: &str = "waiting";

/// The packs that a node holds. One thread adds them, and any may take those that wait.
#[derive(Debug)]
pub struct Mirror {
    pub(crate) folder: PathBuf,
    contents: Mutex<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    held: HashSet<(Log, PackName)>,
    waiting: BTreeSet<(Log, PackName)>,
    /// How many were found to be gone or damaged.
    lost: usize,
}

/// What a mirror holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holdings {
    /// Packs of the corpus.
    pub packs: usize,
    /// The same for nodes that hold the same corpus: the exclusive or of its packs' hashes.
    pub digest: u128,
    /// Packs of either kind that are yet to be taken.
    pub waiting: usize,
}

/// Another node's pack. It is delivered again after a restart, unless it has been [`Mirror::done`].
#[derive(Debug)]
pub struct Delivery {
    /// The pack.
    pub pack: Pack,
    name: PackName,
}

impl Mirror {
    pub(crate) fn open(folder: &Path) -> Result<Self> {
        inscio_folder::remove_drafts(folder);
        let names_in = |name: &str| -> Result<HashSet<String>> {
            let path = folder.join(name);
            let files = fs::create_dir_all(&path).and_then(|()| fs::read_dir(&path));
            let files = files.map_err(Error::at(&path))?.flatten();
            Ok(files.filter_map(|file| file.file_name().into_string().ok()).collect())
        };
        let (mut contents, marks) = (Contents::default(), names_in(WAITING)?);
        for log in Log::ALL {
            for name in names_in(log.folder())?.iter().filter_map(|name| PackName::parse(name)) {
                contents.held.insert((log, name));
                contents.waiting.extend(marks.contains(&mark(log, name)).then_some((log, name)));
            }
        }
        Ok(Self { folder: folder.into(), contents: contents.into() })
    }

    /// What it holds.
    pub fn holdings(&self) -> Holdings {
        let Contents { held, waiting, .. } = &*self.lock();
        let corpus = held.iter().filter(|(log, _)| *log == Log::Corpus);
        let digest = corpus.clone().fold(0, |digest, (_, name)| digest ^ name.first_half());
        Holdings { packs: corpus.count(), digest, waiting: waiting.len() }
    }

    /// The next pack that waits, findings first.
    pub fn take(&self) -> Option<Delivery> {
        loop {
            let (log, name) = self.lock().waiting.pop_first()?;
            // One that cannot be read now keeps its mark, for the next start.
            if let Ok(Some((pack, _))) = self.read(log, name) {
                return Some(Delivery { pack, name });
            }
        }
    }

    /// Records that the inputs of `delivery` have been run.
    pub fn done(&self, delivery: &Delivery) {
        // If the mark stays, they are only run once more.
        let _ = fs::remove_file(self.mark_path(delivery.pack.log(), delivery.name));
    }

    pub(crate) fn has(&self, log: Log, name: PackName) -> bool {
        self.lock().held.contains(&(log, name))
    }

    pub(crate) fn names(&self) -> Vec<(Log, PackName)> {
        self.lock().held.iter().copied().collect()
    }

    /// Keeps a pack, and has it wait for the campaign unless it `is_own`.
    pub(crate) fn add(&self, log: Log, name: PackName, bytes: &[u8], is_own: bool) -> Result<()> {
        if !is_own {
            let mark = self.mark_path(log, name);
            fs::write(&mark, "").map_err(Error::at(&mark))?;
        }
        self.write(&self.path(log, name), bytes)?;
        let mut contents = self.lock();
        contents.held.insert((log, name));
        contents.waiting.extend((!is_own).then_some((log, name)));
        Ok(())
    }

    /// A pack and its bytes. One that is gone or damaged is held no longer.
    pub(crate) fn read(&self, log: Log, name: PackName) -> Result<Option<(Pack, Vec<u8>)>> {
        let path = self.path(log, name);
        let bytes = match inscio_folder::read(&path) {
            Err(error) if error.is_missing() => Vec::new(),
            result => result?,
        };
        let pack = Pack::decode(&bytes, log, name).ok();
        if pack.is_none() {
            let _ = fs::remove_file(path);
            let Contents { held, lost, .. } = &mut *self.lock();
            *lost += usize::from(held.remove(&(log, name)));
        }
        Ok(pack.map(|pack| (pack, bytes)))
    }

    /// How many packs it holds, and how many it has lost since [`Self::forget_losses`].
    pub(crate) fn held_and_lost(&self) -> (usize, usize) {
        let contents = self.lock();
        (contents.held.len(), contents.lost)
    }

    pub(crate) fn forget_losses(&self) {
        self.lock().lost = 0;
    }

    /// Writes a file in or below its folder, whole or not at all.
    pub(crate) fn write(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        inscio_folder::write_whole(path, bytes, &self.folder, Flush::Later).map_err(Error::at(path))
    }

    fn path(&self, log: Log, name: PackName) -> PathBuf {
        self.folder.join(log.folder()).join(name.to_string())
    }

    fn mark_path(&self, log: Log, name: PackName) -> PathBuf {
        self.folder.join(WAITING).join(mark(log, name))
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn mark(log: Log, name: PackName) -> String {
    format!("{}-{name}", log.folder())
}
