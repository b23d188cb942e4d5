//! Changes to the findings' files that are decided, and not yet made.
//!
//! Every worker counts its crashes under one lock, and a flush can take a second. So the changes
//! are only noted under that lock, and are made in the same order once it has been let go.

use std::collections::VecDeque;
use std::fs;
use std::path::PathBuf;

use inscio_folder::{Flush, Instance};

use crate::Result;

#[derive(Debug)]
pub(crate) enum Change {
    Write(PathBuf, Vec<u8>, Flush),
    Flush(PathBuf),
    /// The file need not exist, and does no harm if it stays.
    Remove(PathBuf),
}

/// Makes the `changes` in order. One that fails stays, with the rest, for the next attempt.
pub(crate) fn apply(changes: &mut VecDeque<Change>, instance: &Instance) -> Result<()> {
    while let Some(change) = changes.front() {
        match change {
            Change::Write(path, bytes, flush) => instance.write(path, bytes, *flush)?,
            Change::Flush(path) => instance.flush(path)?,
            Change::Remove(path) => drop(fs::remove_file(path)),
        }
        changes.pop_front();
    }
    Ok(())
}
