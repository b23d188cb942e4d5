//! Starting runs behind the messages that all the inputs of a batch begin with.
//!
//! A server does the same with each of them until a message arrives that differs, and a login or a
//! handshake may be most of a run. The agent adds a snapshot just before that message. Runs from it have
//! the coverage and the fuel of whole ones.

use inscio_agent::layout::{Command, first_message};

use super::Snapshot;
use crate::{Batch, Result, Source};

/// Taking the snapshot costs about as much as a few runs.
const MIN_RUNS: usize = 8;

impl Snapshot {
    /// Has the runs of `batch` start as late as is worth it. No site is held afterwards.
    pub(super) fn start_behind_prefix(&mut self, batch: &Batch) -> Result<()> {
        let is_network = self.launcher.target().source == Source::Network;
        let prefix =
            if is_network && batch.len() >= MIN_RUNS { shared_messages(batch) } else { &[] };
        if !prefix.is_empty() && self.session()?.0.prefix == prefix {
            return Ok(());
        }
        self.leave()?;
        if !prefix.is_empty() {
            self.start_at_first_use()?;
            let task = self.task(Command::SkipPrefix)?;
            if self.arrives(task, prefix)? {
                self.session()?.0.prefix = prefix.into();
            }
        }
        Ok(())
    }

    pub(super) fn drop_prefix(&mut self) -> Result<()> {
        match self.session.as_mut().map(|session| std::mem::take(&mut session.prefix)) {
            Some(prefix) if !prefix.is_empty() => self.drop_snapshot(),
            _ => Ok(()),
        }
    }
}

/// The whole messages that every input starts with, each with the separator behind it.
fn shared_messages(batch: &Batch) -> &[u8] {
    let shared = batch.iter().fold(batch.get(0), |shared, input| {
        &shared[..shared.iter().zip(input).take_while(|(ours, theirs)| ours == theirs).count()]
    });
    let mut end = 0;
    while let (length, Some(separator)) = first_message(&shared[end..]) {
        end += length + separator.len();
    }
    &shared[..end]
}
