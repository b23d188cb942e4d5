//! Makes Wine's prefix, the folder with its registry and its drive C.
//!
//! That takes seconds, so it is done once for each version of Wine and kept in the user's cache.
//! Runs see the prefix through their copy-on-write view, and so never change it.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use inscio_address::{Width, cache_folder};

use super::Wine;
use crate::contain::Keeper;
use crate::{Error, Platform, Result, Target};

const DRAFT: &str = "draft-";

/// A file in a prefix that has all that inscio needs. Any other prefix is made again.
const STAMP: &str = ".fit-for-windows";

/// How many bytes of Wine's version go into the prefix's name.
const MAX_VERSION_LENGTH: usize = 100;

/// Where the prefix belongs for the Wine that gives `version`, such as `wine-8.0 (Debian 8.0-4)`.
pub(super) fn path_for(version: &[u8], width: Width) -> Option<PathBuf> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '.';
    let version = String::from_utf8_lossy(&version[..version.len().min(MAX_VERSION_LENGTH)]);
    let words: Vec<_> = version.split(|c| !is_plain(c)).filter(|word| !word.is_empty()).collect();
    let kind = if width == Width::Bits32 { "prefix32" } else { "prefix" };
    Some(cache_folder()?.join("wine").join(format!("{kind}-{}", words.join("-"))))
}

impl Wine {
    /// Whether the prefix is there. Making it takes some seconds.
    pub fn has_prefix(&self) -> bool {
        self.is_draft || self.prefix().join(STAMP).is_file()
    }

    /// Makes the prefix if it is missing. It appears whole or not at all.
    pub(crate) fn provide_prefix(&self, target: &Target) -> Result<()> {
        let failed = |cause: io::Error| Error::NoPrefix { path: self.prefix().into(), cause };
        let Some(parent) = self.prefix().parent().filter(|_| !self.has_prefix()) else {
            return Ok(());
        };
        let lock = fs::create_dir_all(parent).and_then(|()| File::open(parent)).map_err(failed)?;
        lock.lock().map_err(failed)?;
        if self.has_prefix() {
            return Ok(());
        }
        for entry in parent.read_dir().map_err(failed)?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(DRAFT)
                || entry.path() == self.prefix()
            {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        let draft = tempfile::Builder::new().prefix(DRAFT).tempdir_in(parent).map_err(failed)?;
        let wine = Self { prefix: draft.path().into(), is_draft: true, ..self.clone() };
        let mut maker = target.clone();
        (maker.platform, maker.writable) = (Platform::Windows(wine), vec![draft.path().into()]);
        maker.environment.clear();
        // A keeper boots Wine as it starts, and with a draft shuts it down again.
        drop(Keeper::start(&maker)?);
        if !draft.path().join("system.reg").is_file() {
            return Err(failed(io::Error::other("Wine wrote no registry")));
        }
        // Otherwise a rebuilt Wine of the same version would update it anew in every view.
        fs::write(draft.path().join(".update-timestamp"), "disable\n").map_err(failed)?;
        super::desktop::fit(draft.path())
            .and_then(|()| fs::write(draft.path().join(STAMP), ""))
            .map_err(failed)?;
        fs::rename(draft.path(), self.prefix()).map_err(failed)
    }
}
