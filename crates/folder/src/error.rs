//! Why a file of the output folder could not be used.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file could not be used. It has no message, since the advice depends on the command: each
/// crate turns it into an error of its own.
#[derive(Debug)]
pub enum Error {
    /// The file or folder could not be read.
    Read { path: PathBuf, cause: io::Error },
    /// The file or folder could not be written.
    Write { path: PathBuf, cause: io::Error },
    /// The file is not as any release writes it, and may be replaced.
    Damaged { path: PathBuf, cause: String },
    /// A later release wrote the file, which must be left as it is.
    LaterVersion { path: PathBuf, version: u64 },
}

impl Error {
    /// Whether the file is not there.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Read { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Read { path: path.into(), cause }
    }

    /// For `map_err`, where `path` is written.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Write { path: path.into(), cause }
    }
}
