//! Keeps a campaign in its own folder, whatever becomes of that folder's name.
//!
//! After `mv out old`, the name `out` may soon belong to another campaign. So all files are reached
//! through an open descriptor, by a path below `/proc/self/fd`. That path means nothing to the user,
//! and is replaced in whatever leaves the campaign.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use inscio_findings::Finding;

use crate::{Error, Event};

/// An open folder.
pub(crate) struct Anchor {
    folder: File,
    path: PathBuf,
    /// What the user called it.
    given: PathBuf,
}

impl Anchor {
    pub fn open(given: PathBuf) -> io::Result<Self> {
        let folder = File::open(&given)?;
        // The dot keeps this from being the start of another descriptor's path.
        let path = format!("/proc/self/fd/{}/.", folder.as_raw_fd()).into();
        Ok(Self { folder, path, given })
    }

    /// A path that leads to the folder, in this process and for as long as this value lives.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The folder's present name: the user's, unless it has been moved.
    pub fn name(&self) -> PathBuf {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        let is_moved = identity(&self.given) != identity(&self.path);
        let moved_to = is_moved.then(|| self.path.canonicalize().ok()).flatten();
        moved_to.filter(|_| !self.is_removed()).unwrap_or_else(|| self.given.clone())
    }

    fn is_removed(&self) -> bool {
        self.folder.metadata().is_ok_and(|folder| folder.nlink() == 0)
    }

    fn rename(&self, path: &mut PathBuf) {
        if let Ok(rest) = path.strip_prefix(&self.path) {
            *path = self.name().iter().chain(rest).collect();
        }
    }

    /// `finding` as the user is to see it.
    pub fn finding(&self, mut finding: Finding) -> Finding {
        finding.input.iter_mut().for_each(|path| self.rename(path));
        finding
    }

    /// `event` as the user is to see it.
    pub fn event(&self, event: Event) -> Event {
        let text = |text: String| {
            text.replace(&*self.path.to_string_lossy(), &self.name().to_string_lossy())
        };
        match event {
            Event::Note(note) => Event::Note(text(note)),
            Event::Warning(warning) => Event::Warning(text(warning)),
            Event::Confirmed(finding) => Event::Confirmed(self.finding(*finding).into()),
            other => other,
        }
    }

    /// `error` as the user is to see it.
    pub fn error(&self, mut error: Error) -> Error {
        let Some(path) = error.path_mut() else { return error };
        if path.starts_with(&self.path) && self.is_removed() {
            return Error::Removed { path: self.name() };
        }
        self.rename(path);
        error
    }
}
