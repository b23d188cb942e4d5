//! Tells whether a run has read its input file, at no cost to the run.
//!
//! The file's access time is set back before each run, and the kernel moves it on when the program
//! reads or maps the file.

use std::fs::File;
use std::time::SystemTime;

use inscio_process::{Launcher, Thread};
use nix::sys::statvfs::{FsFlags, fstatvfs};

/// The input file of one run, and its access time at the start.
pub(super) struct InputUse {
    file: File,
    accessed: SystemTime,
}

impl InputUse {
    /// Starts to watch the file that `reader` is about to use; `None` where that can tell nothing.
    pub(super) fn watch(launcher: &Launcher, reader: Thread, input: &[u8]) -> Option<Self> {
        if input.is_empty() || !launcher.target().source.is_file() {
            return None;
        }
        let file = File::open(reader.resolve(libc::AT_FDCWD, launcher.input_path())).ok()?;
        let metadata = file.metadata().ok()?;
        let accessed = metadata.accessed().ok()?;
        // Linux by default moves an access time only if it is no later than the last change.
        let will_move = accessed <= metadata.modified().ok()?
            && !fstatvfs(&file).ok()?.flags().contains(FsFlags::ST_NOATIME);
        will_move.then_some(Self { file, accessed })
    }

    pub(super) fn is_unread(&self) -> bool {
        self.file.metadata().and_then(|now| now.accessed()).is_ok_and(|now| now == self.accessed)
    }
}
