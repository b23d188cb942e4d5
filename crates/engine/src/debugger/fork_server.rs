//! The fork server: a process held at its first use of the input, of which each run gets a copy.
//!
//! That saves each run the program's start-up, and the setting of breakpoints. Unlike AFL's, it
//! needs no code in the program, since the process is made to fork through ptrace. A copy has one
//! thread and shares its open files with the server, so a program for which that matters is started
//! afresh for each input.

use std::os::unix::fs::FileTypeExt;

use inscio_process::{Stopped, procfs};

use super::breakpoints::{BlockFilter, BlockIndex, BlockTable, Breakpoints, Placement};
use super::session::Session;
use crate::Result;

/// A stopped process with breakpoints at the blocks that no run has reached.
#[derive(Debug)]
pub(super) struct ForkServer {
    stopped: Stopped,
    placement: Placement,
    /// The calls that put back the offsets of the files that it shares with its copies.
    seeks: Vec<(i64, [u64; 3])>,
}

impl ForkServer {
    pub(super) fn new(
        session: Session,
        offsets: Vec<(u64, u64)>,
        table: &mut BlockTable,
    ) -> Result<Self> {
        let thread = session.reader;
        let stopped = session.run.stop(thread)?;
        let mut breakpoints = Breakpoints::new(BlockFilter::Unseen);
        breakpoints.cover(thread, table);
        let seek =
            |(descriptor, offset)| (libc::SYS_lseek, [descriptor, offset, libc::SEEK_SET as u64]);
        let seeks = offsets.into_iter().map(seek).collect();
        Ok(Self { stopped, placement: breakpoints.placement(thread.process()), seeks })
    }

    pub(super) fn fork(&mut self, table: &mut BlockTable, filter: BlockFilter) -> Result<Session> {
        let (run, thread) = self.stopped.fork(&self.seeks)?;
        let mut breakpoints = Breakpoints::new(filter);
        match filter {
            BlockFilter::All => breakpoints.cover(thread, table),
            BlockFilter::Unseen => breakpoints.inherit(thread.process(), self.placement.clone()),
        }
        Ok(Session { run, reader: thread, breakpoints })
    }

    pub(super) fn remove_breakpoint(&self, block: BlockIndex, table: &BlockTable) {
        self.placement.remove(block, table, self.stopped.memory());
    }
}

/// The offset of each open file; `None` if a copy of the process would not behave as the process
/// does, or could change more than those offsets for the next copy.
pub(super) fn file_offsets(session: &Session) -> Option<Vec<(u64, u64)>> {
    let (reader, id) = (session.reader, session.reader.id());
    let is_alone = session.run.threads().count() == 1 && session.run.first_end().is_none();
    if !is_alone
        || !session.run.target().source.is_file()
        || inscio_process::maps(id).ok()?.iter().any(|mapping| mapping.shared && mapping.writable)
    {
        return None;
    }
    let mut offsets = Vec::new();
    for descriptor in reader.descriptors().ok()? {
        let path = reader.descriptor_path(descriptor);
        let (kind, name) = (path.metadata().ok()?.file_type(), path.read_link().ok()?);
        let name = name.to_string_lossy();
        let is_output = ["/memfd:stdout", "/memfd:stderr"].iter().any(|it| name.starts_with(it));
        if kind.is_char_device() || is_output {
            continue;
        }
        // Pipes, sockets and nameless files would keep what one run puts into them.
        let has_name = name.starts_with('/') && !name.ends_with("(deleted)");
        if !has_name || !(kind.is_file() || kind.is_dir()) {
            return None;
        }
        let details = procfs::read(id, format_args!("fdinfo/{descriptor}"));
        offsets.push((descriptor as u64, procfs::number(&details, "pos:", 10)?));
    }
    Some(offsets)
}
