//! One fuzzer's folder in an output folder, such as `OUT/default`, and the paths within it.
//!
//! After `mv out old`, the name `out` may soon belong to another campaign. So a campaign holds its
//! folder open, and reaches all files by a path below `/proc/self/fd`. That path means nothing to
//! the user: whatever leaves the campaign must name [`Instance::present_name`] in its place.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::files::{self, flush_path};
use crate::{Error, Flush, Result};

/// What AFL++ calls an instance that was given no name.
const DEFAULT_NAME: &str = "default";
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(50);

/// A file or folder that an instance may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Queue,
    Crashes,
    Hangs,
    OutOfMemory,
    /// Each finding's [`FindingFile`]s.
    Findings,
    /// A folder for each confirmed finding, named by its id.
    Reproducers,
    /// What `inscio minimize` has replaced.
    Originals,
    /// Real inputs on which a detector infers a misuse that it cannot prove.
    Suspects,
    /// The files that lie beside each input.
    Companions,
    /// What a custom mutator has made inputs of the queue from, each named by its input's hash.
    Unprocessed,
    /// A node's copy of its store.
    Sync,
    FuzzerStats,
    PlotData,
    FuzzerSetup,
    Cmdline,
    /// The counts that a campaign resumes with.
    State,
    Setup,
    /// Tells AFL++'s secondary instances whose queue to read.
    MainMark,
    /// Which files of other fuzzers have been run.
    Seen,
}

impl Part {
    /// Its path within an instance's folder.
    pub fn name(self) -> &'static str {
        match self {
            Self::Queue => "queue",
            Self::Crashes => "crashes",
            Self::Hangs => "hangs",
            Self::OutOfMemory => "out_of_memory",
            Self::Findings => "findings",
            Self::Reproducers => "reproducers",
            Self::Originals => "originals",
            Self::Suspects => "suspects",
            Self::Companions => "companions",
            Self::Unprocessed => "unprocessed",
            Self::Sync => "sync",
            Self::FuzzerStats => "fuzzer_stats",
            Self::PlotData => "plot_data",
            Self::FuzzerSetup => "fuzzer_setup",
            Self::Cmdline => "cmdline",
            Self::State => "campaign.json",
            Self::Setup => "setup.json",
            Self::MainMark => "is_main_node",
            Self::Seen => ".synced/inscio.seen",
        }
    }
}

/// One of a finding's files in [`Part::Findings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingFile {
    Record,
    /// The input of a finding that is not confirmed.
    Input,
    /// What repeats a crash that was seen only in memory.
    Experiment,
    /// The severity of a crash, where it takes a run to tell.
    Severity,
}

impl FindingFile {
    fn extension(self) -> &'static str {
        match self {
            Self::Record => "json",
            Self::Input => "input",
            Self::Experiment => "experiment",
            Self::Severity => "severity",
        }
    }
}

/// An instance's folder, which need not exist. One that is held open stays so while a clone lives.
#[derive(Clone, Debug)]
pub struct Instance {
    root: PathBuf,
    /// What the user called it.
    given: PathBuf,
    held: Option<Arc<File>>,
}

/// Keeps other campaigns out of an instance. AFL++ takes the same lock, and the kernel lets go of
/// it however the process ends.
#[derive(Debug)]
pub struct Lock {
    _folder: File,
}

impl Instance {
    /// The instance whose folder is `path`.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        let root = path.into();
        Self { given: root.clone(), root, held: None }
    }

    /// The instance `name` in `output`, or the default one.
    pub fn named(output: &Path, name: Option<&str>) -> Self {
        Self::at(output.join(name.unwrap_or(DEFAULT_NAME)))
    }

    /// Whatever in `output` may be an instance, of any fuzzer, by name.
    pub fn within(output: &Path) -> Result<Vec<Self>> {
        Ok(files::list(output)?.into_iter().map(Self::at).collect())
    }

    /// The instances that have `part`, where the user may have named an output folder or one
    /// instance in it. The default one comes first.
    pub fn having(output: &Path, part: Part) -> Vec<Self> {
        let mut all = vec![Self::named(output, None), Self::at(output)];
        let others = Self::within(output).unwrap_or_default().into_iter();
        all.extend(others.filter(|other| !other.root.ends_with(DEFAULT_NAME)));
        all.retain(|instance| instance.path(part).exists());
        all
    }

    /// Creates the folders that AFL++'s tools expect, and holds the instance's own open.
    pub fn create(self) -> io::Result<Self> {
        for part in [Part::Queue, Part::Crashes, Part::Hangs] {
            fs::create_dir_all(self.path(part))?;
        }
        let folder = File::open(&self.root)?;
        // The dot keeps this from being the start of another descriptor's path.
        let root = format!("/proc/self/fd/{}/.", folder.as_raw_fd()).into();
        Ok(Self { root, given: self.given, held: Some(folder.into()) })
    }

    /// Locks it, and removes the drafts that a kill has left. `None` if another has the lock.
    pub fn lock(&self) -> io::Result<Option<Lock>> {
        let folder = File::open(&self.root)?;
        let mut result = folder.try_lock();
        if result.is_err() {
            // Someone may only be asking whether it is locked.
            std::thread::sleep(LOCK_RETRY_DELAY);
            result = folder.try_lock();
        }
        match result {
            Err(TryLockError::WouldBlock) => return Ok(None),
            result => result?,
        }
        for folder in [self.root(), &self.path(Part::Queue), &self.path(Part::Findings)] {
            files::remove_drafts(folder);
        }
        Ok(Some(Lock { _folder: folder }))
    }

    /// Whether a campaign, or another command, has its lock.
    pub fn is_locked(&self) -> bool {
        let folder = File::open(&self.root);
        folder.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The way to its files. If it is held open, that is valid in this process only.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The user's name for its folder, or the new one if that has been moved.
    pub fn present_name(&self) -> PathBuf {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        if identity(&self.given) == identity(&self.root) || self.is_removed() {
            return self.given.clone();
        }
        self.root.canonicalize().unwrap_or_else(|_| self.given.clone())
    }

    /// What the user and other processes call `path`, if that lies in it.
    pub fn present_path(&self, path: &Path) -> PathBuf {
        match path.strip_prefix(&self.root) {
            Ok(rest) => self.present_name().iter().chain(rest).collect(),
            Err(_) => path.into(),
        }
    }

    /// Whether it was removed while it was held open.
    pub fn is_removed(&self) -> bool {
        self.held.iter().flat_map(|folder| folder.metadata()).any(|folder| folder.nlink() == 0)
    }

    /// Where `part` lies.
    pub fn path(&self, part: Part) -> PathBuf {
        self.root.join(part.name())
    }

    /// Where a file of the finding `id` lies.
    pub fn finding_file(&self, id: &str, file: FindingFile) -> PathBuf {
        self.path(Part::Findings).join(format!("{id}.{}", file.extension()))
    }

    /// That file of every finding that has one.
    pub fn finding_files(&self, file: FindingFile) -> Result<Vec<PathBuf>> {
        let mut paths = files::list(&self.path(Part::Findings))?;
        paths.retain(|path| path.extension() == Some(file.extension().as_ref()));
        Ok(paths)
    }

    /// A free path in [`Part::Originals`] for what is at `replaced` now: `NUMBER-NAME`.
    pub fn place_for_original(&self, replaced: &Path) -> Result<PathBuf> {
        let folder = self.create_folder(Part::Originals)?;
        let name = replaced.file_name().unwrap_or_default();
        let numbered =
            |number: u64| folder.join([number.to_string().as_ref(), name].join(OsStr::new("-")));
        let free = (1..).map(numbered).find(|path| path.symlink_metadata().is_err());
        Ok(free.unwrap_or_else(|| numbered(0)))
    }

    /// Creates the folder `part` if it is missing, and gives its path.
    pub fn create_folder(&self, part: Part) -> Result<PathBuf> {
        let path = self.path(part);
        fs::create_dir_all(&path).map_err(Error::writing(&path))?;
        Ok(path)
    }

    /// The contents of the file `part`; nothing if it is missing, unreadable or no regular file.
    pub fn contents(&self, part: Part) -> Vec<u8> {
        let path = self.path(part);
        if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() }
    }

    /// Writes the file `part` whole or not at all.
    pub fn put(&self, part: Part, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write(&self.path(part), contents.as_ref(), Flush::Later)
    }

    /// Writes one of its files whole or not at all. Threads may do so at once, with no lock.
    pub fn write(&self, path: &Path, bytes: &[u8], flush: Flush) -> Result<()> {
        files::write_whole(path, bytes, &self.root, flush).map_err(Error::writing(path))?;
        match flush {
            Flush::Now => self.flush_folders(path).map_err(Error::writing(path)),
            Flush::Later => Ok(()),
        }
    }

    /// Makes a file that is there already survive a power cut.
    pub fn flush(&self, path: &Path) -> Result<()> {
        flush_path(path).and_then(|()| self.flush_folders(path)).map_err(Error::writing(path))
    }

    /// Flushes the folders that lead to `path`, from the one that holds the output folder.
    fn flush_folders(&self, path: &Path) -> io::Result<()> {
        path.parent().into_iter().try_for_each(flush_path)?;
        for folder in [".", "..", "../.."] {
            match flush_path(&self.root.join(folder)) {
                // We have not made a folder that we may not read.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {}
                result => result?,
            }
        }
        Ok(())
    }
}
