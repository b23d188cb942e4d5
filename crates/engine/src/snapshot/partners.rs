//! An earlier snapshot for a program that has several processes by the time that it touches its input.
//!
//! A snapshot is taken of one real process. That is too little if the reader works with others: a
//! helper that it feeds, the rest of a pipeline, or a script's next command. Then the snapshot is taken
//! at the fork that ended the program's last time as one process, and the agent starts the others. Runs
//! do not pay for that, as `first_use` adds a snapshot that holds them all.

use std::os::unix::fs::FileTypeExt;

use inscio_process::Stopped;

use super::Snapshot;
use super::first_use::FirstUse;
use crate::debugger::Debugger;
use crate::{Executor, Result, Status};

impl Snapshot {
    /// The fork to take the snapshot at, if one of `process` alone would leave part of the work out.
    pub(super) fn fork_before_partners(&self, process: &Stopped) -> Result<Option<usize>> {
        let target = self.launcher.target();
        let is_usual = (target.source.is_file() || target.source.is_stream())
            && target.platform.wine().is_none()
            && target.scope.snapshot_at.is_none();
        let Some(fork) =
            process.last_lone_fork().filter(|_| is_usual && process.other_processes() > 0)
        else {
            return Ok(None);
        };
        let thread = process.reader();
        let is_channel = |number| {
            let file = thread.descriptor_path(number).metadata();
            let file = file.ok().filter(|it| !process.is_input_stream(it));
            file.is_some_and(|it| it.file_type().is_fifo() || it.file_type().is_socket())
        };
        let has_partners = process.has_children()
            || thread.descriptors()?.into_iter().any(is_channel)
            || process.maps()?.iter().any(|mapping| mapping.shared && mapping.writable)
            || Debugger::new(target, self.limits)?.reader_is_a_helper()?;
        Ok(has_partners.then_some(fork))
    }

    /// Whether runs from a snapshot at such a fork get to the input, and on to their end.
    pub(super) fn gets_through(&mut self) -> Result<bool> {
        if !self.session()?.0.is_alone() || self.find_first_use()? != FirstUse::Late {
            return Ok(false);
        }
        let status = self.observe(&[], &[])?.status;
        Ok(!matches!(status, Status::Unsupported(_) | Status::Hung | Status::OutOfMemory))
    }

    /// Whether its runs have all of the program's processes, and not only the reader and its children.
    pub(crate) fn starts_before_partners(&self) -> bool {
        self.fork.is_some()
    }
}
