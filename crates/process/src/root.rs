//! The file system that a program runs in: this machine's, or one in a folder, as with `chroot`.
//!
//! A file of such a folder has two paths. The program knows it by the one *inside*, and we by the one
//! *outside*, which starts with the folder. Linux tells us a process's files by their paths outside.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use serde::{Deserialize, Serialize};

use crate::contain::INPUT_FOLDER;
use crate::procfs;

/// The folders that a program gets from us, whatever its root has there.
pub(crate) const PROVIDED: [&str; 4] = ["/proc", "/sys", "/dev", INPUT_FOLDER];

/// The folder that a program has for `/`. By default it is this machine's own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root(Option<OsString>);

impl Root {
    /// The file system in `folder`.
    pub fn new(folder: &Path) -> io::Result<Self> {
        let folder = folder.join(".").canonicalize()?;
        Ok(Self((folder != Path::new("/")).then(|| folder.into())))
    }

    /// Its folder, unless it is this machine's own.
    pub fn folder(&self) -> Option<&Path> {
        self.0.as_deref().map(Path::new)
    }

    /// What we call the absolute `path` of the program's. No link is followed.
    pub fn outside(&self, path: &Path) -> PathBuf {
        self.folder()
            .map_or_else(|| path.into(), |folder| below(folder, path).components().collect())
    }

    /// What the program calls the absolute `path` of ours, if it can see that.
    pub fn inside(&self, path: &Path) -> Option<PathBuf> {
        Some(Path::new("/").join(path.strip_prefix(self.folder().unwrap_or("/".as_ref())).ok()?))
    }

    /// The file of this machine's that the one at `path`, a path outside, stands for.
    pub(crate) fn real(&self, path: PathBuf) -> PathBuf {
        let is_provided = |inside: &PathBuf| PROVIDED.iter().any(|it| inside.starts_with(it));
        self.inside(&path).filter(is_provided).unwrap_or(path)
    }

    /// What we call the file that the program finds at `path`, with every link followed as it would.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let Some(folder) = self.folder() else { return path.canonicalize() };
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_CLOEXEC);
        let file = openat2(File::open(folder)?, path, how.resolve(ResolveFlag::RESOLVE_IN_ROOT))?;
        procfs::path("self", format_args!("fd/{}", file.as_raw_fd())).read_link()
    }

    /// The folder in it that a program starts in: ours if that lies in it, and otherwise its top.
    pub(crate) fn working_folder(&self) -> PathBuf {
        std::env::current_dir().ok().and_then(|own| self.inside(&own)).unwrap_or("/".into())
    }
}

/// The absolute `path` within the tree whose root we reach at `root`.
pub(crate) fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}
