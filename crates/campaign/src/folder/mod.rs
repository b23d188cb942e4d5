//! The output folder, laid out as AFL++ lays out its own.

mod afl;
mod anchor;
mod audit;
mod changes;
mod evidence;
mod state;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;

pub(crate) use afl::AflFiles;
pub(crate) use anchor::Anchor;
pub(crate) use audit::audit;
pub(crate) use evidence::Evidence;
pub(crate) use state::State;

use crate::{Error, Options, Result};

/// One campaign's part of an output folder, locked against other campaigns.
pub(crate) struct Folder {
    pub anchor: Arc<Anchor>,
    /// The kernel lets go of it however the campaign ends. AFL++ takes the same lock.
    _lock: File,
}

impl Folder {
    /// Creates what is missing of the campaign's folder, and locks it.
    pub fn open(options: &Options) -> Result<Self> {
        let (output, path) = (&options.output, options.instance());
        let failed = |cause| Error::Output { path: output.to_owned(), cause };
        for name in ["queue", "crashes", "hangs"] {
            fs::create_dir_all(path.join(name)).map_err(failed)?;
        }
        let anchor = Arc::new(Anchor::open(path).map_err(failed)?);
        let lock = File::open(anchor.path()).map_err(failed)?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { anchor, _lock: lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Busy { path: output.to_owned() }),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    /// The way to its files, which is not for the user's eyes: see [`Anchor`].
    pub fn path(&self) -> &Path {
        self.anchor.path()
    }

    /// Writes the file `name` whole or not at all.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        write_whole(&self.path().join(name), contents.as_ref())
    }
}

/// Writes `path` whole or not at all. Only one thread may write in its folder at a time.
pub(crate) fn write_whole(path: &Path, contents: &[u8]) -> Result<()> {
    let draft = path.with_file_name(".draft");
    let written: io::Result<()> =
        fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path));
    // On a full disk, half a file would keep the last of the room.
    let written = written.inspect_err(|_| _ = fs::remove_file(&draft));
    written.map_err(|cause| Error::Output { path: path.to_owned(), cause })
}
