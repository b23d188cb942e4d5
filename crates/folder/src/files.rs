//! Reading files, and writing them so that each appears whole or not at all.
//!
//! A file is written as a hidden draft, which is then renamed. A reader therefore never sees half
//! of it, and a kill leaves at most a draft, which [`remove_drafts`] clears away later.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile, TempDir};

use crate::{Error, Result};

const DRAFT_PREFIX: &str = ".draft-";
/// How the name of a draft starts, in any release.
const ALL_DRAFT_PREFIXES: [&[u8]; 2] = [b".draft", b".partial-"];

/// When what is written must reach the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flush {
    /// Before the write returns, so that it survives a power cut.
    Now,
    /// When the system sees fit.
    Later,
}

/// The contents of the file at `path`.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(Error::reading(path))
}

/// The contents of a file that another process owns, and may have replaced since it was listed.
/// What is no regular file counts as not found, and one of more than `limit` bytes as too large.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let (metadata, mut bytes) = (file.metadata()?, Vec::new());
    if !metadata.is_file() {
        return Err(io::ErrorKind::NotFound.into());
    } else if metadata.len() > limit {
        let cause = format!("it has more than the {limit} bytes that an input may have");
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    file.take(limit).read_to_end(&mut bytes).map(|_| bytes)
}

/// Puts `bytes` at `path`, by way of a draft in the folder `drafts`. Threads may do so at once.
pub fn write_whole(path: &Path, bytes: &[u8], drafts: &Path, flush: Flush) -> io::Result<()> {
    Draft::write(bytes, drafts, flush)?.move_to(path)
}

/// A file that is written, and waits for its name.
#[derive(Debug)]
pub struct Draft<'a> {
    file: NamedTempFile,
    bytes: &'a [u8],
    flush: Flush,
}

impl<'a> Draft<'a> {
    /// Writes `bytes` to a new draft in `folder`.
    pub fn write(bytes: &'a [u8], folder: &Path, flush: Flush) -> io::Result<Self> {
        let file = draft_file(folder)?;
        file.as_file().write_all(bytes)?;
        if flush == Flush::Now {
            flush_file(file.as_file())?;
        }
        Ok(Self { file, bytes, flush })
    }

    /// Makes it the file at `path`.
    pub fn move_to(self, path: &Path) -> io::Result<()> {
        match (self.file.persist(path).map_err(io::Error::from), path.parent()) {
            // The user may have linked a folder such as `queue` to another file system.
            (Err(error), Some(own)) if error.kind() == io::ErrorKind::CrossesDevices => {
                Self::write(self.bytes, own, self.flush)?.file.persist(path)?;
                Ok(())
            }
            (result, _) => result.map(drop),
        }
    }
}

/// A new draft in `folder`. It is removed when it is dropped, so that it keeps no room on a full disk.
pub fn draft_file(folder: &Path) -> io::Result<NamedTempFile> {
    Builder::new().prefix(DRAFT_PREFIX).make_in(folder, |path| File::create_new(path))
}

/// Like [`draft_file`], for several files that must appear together.
pub fn draft_folder(folder: &Path) -> io::Result<TempDir> {
    Builder::new()
        .prefix(DRAFT_PREFIX)
        .permissions(Permissions::from_mode(0o777))
        .tempdir_in(folder)
}

/// Removes the drafts in `folder`, where nobody may be writing. One that stays does no harm.
pub fn remove_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if ALL_DRAFT_PREFIXES.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix)) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// The paths in `folder` that are not hidden, in order.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::reading(folder))? {
        let entry = entry.map_err(Error::reading(folder))?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// Flushes the file or folder at `path` to the disk.
pub(crate) fn flush_path(path: &Path) -> io::Result<()> {
    flush_file(&File::open(path)?)
}

fn flush_file(file: &File) -> io::Result<()> {
    let Err(error) = file.sync_all() else { return Ok(()) };
    match error.raw_os_error() {
        // Some file systems have no way to flush, above all a folder.
        Some(libc::EINVAL | libc::EROFS | libc::ENOTSUP) => Ok(()),
        _ => Err(error),
    }
}
