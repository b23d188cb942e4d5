//! A store in a folder, which several machines may have mounted. Each object is a file.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use inscio_folder::{Flush, read_regular, write_whole};

use super::backend::{Backend, Download, Listed, Listing, MAX_LISTING};
use crate::{Error, Result};

pub(super) struct FolderStore {
    root: PathBuf,
    /// What the user calls it.
    name: String,
}

impl FolderStore {
    /// Only the last part of `path` may be missing.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let root = resolve(path).map_err(|cause| refused(name.clone(), &cause))?;
        Ok(Self { root, name })
    }

    fn failed(&self, cause: io::Error) -> Error {
        match cause.kind() {
            ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                refused(self.name.clone(), &cause)
            }
            _ => self.unreachable(&cause.to_string()),
        }
    }

    /// `None` if the file or folder is not there.
    fn found<T>(&self, result: io::Result<T>) -> Result<Option<T>> {
        match result {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some).map_err(|cause| self.failed(cause)),
        }
    }
}

impl Backend for FolderStore {
    fn list(&self, folder: &str, listing: Listing) -> Result<Vec<Listed>> {
        let entries = self.found(fs::read_dir(self.root.join(folder)))?;
        let mut listed = Vec::new();
        for entry in entries.into_iter().flatten().take(MAX_LISTING) {
            let entry = entry.map_err(|cause| self.failed(cause))?;
            let Some(file) = self.found(entry.metadata())? else { continue };
            let is_wanted =
                if listing == Listing::Folders { file.is_dir() } else { file.is_file() };
            if is_wanted && let Ok(name) = entry.file_name().into_string() {
                listed.push(Listed { name, version: format!("{:?}", file.modified().ok()) });
            }
        }
        Ok(listed)
    }

    fn get(&self, path: &str, limit: usize) -> Result<Download> {
        match read_regular(&self.root.join(path), limit as u64) {
            Err(cause) if cause.kind() == ErrorKind::FileTooLarge => Ok(Download::TooLarge),
            read => Ok(self.found(read)?.map_or(Download::Missing, Download::Bytes)),
        }
    }

    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()> {
        // If the folder around it is gone, as when it is no longer mounted, the store is down.
        if !self.root.parent().is_none_or(Path::is_dir) {
            return Err(self.failed(ErrorKind::NotFound.into()));
        }
        let path = self.root.join(path);
        let folder = path.parent().unwrap_or(&self.root);
        let written = fs::create_dir_all(folder)
            .and_then(|()| write_whole(&path, &bytes, folder, Flush::Later));
        written.map_err(|cause| self.failed(cause))
    }

    fn delete(&self, path: &str) -> Result<()> {
        fs::remove_file(self.root.join(path)).map_err(|cause| self.failed(cause))
    }

    fn unreachable(&self, cause: &str) -> Error {
        let advice = "Check that its file system is mounted, and has room.";
        Error::Unreachable { store: self.name.clone(), cause: cause.into(), advice }
    }
}

fn refused(store: String, cause: &io::Error) -> Error {
    let advice = "Name a folder that every node may write to, within one that exists.";
    Error::Refused { store, cause: cause.to_string(), advice }
}

/// The canonical path that the folder has, or will have.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (fs::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Ok(path), _) if !path.is_dir() => Err(ErrorKind::NotADirectory.into()),
        (Err(cause), Some((parent, name))) if cause.kind() == ErrorKind::NotFound => {
            Ok(fs::canonicalize(parent)?.join(name))
        }
        (found, _) => found,
    }
}
