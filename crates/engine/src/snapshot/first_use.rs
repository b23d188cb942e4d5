//! Starting runs where anything first depends on the input, if that is later than the snapshot.
//!
//! A server that forks for each client, or a driver that starts a compiler, does the same in every
//! run until the child reads. The agent can find that place, and add a snapshot there. Runs whose
//! whole output or heap matters still start from the first one.

use inscio_agent::layout::{Command, Ending};

use super::Snapshot;
use super::remote::field;
use super::session::Task;
use super::translate::Level;
use crate::{Limits, Result, Source};

/// The way to that place takes a few seconds under the detectors if it takes this much fuel.
const MAX_CHECKED_FUEL: u64 = 200_000_000;

/// What a session knows of that place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum FirstUse {
    #[default]
    Unknown,
    /// No process or program is started before it, so it is not worth a snapshot.
    Early,
    Late,
}

impl Snapshot {
    /// Has the next runs start from the snapshot at the first use, if there is to be one. No site may
    /// be held.
    pub(super) fn start_at_first_use(&mut self) -> Result<()> {
        if self.find_first_use()? == FirstUse::Late && !self.session()?.0.has_advanced {
            let has_advanced = self.try_command(Command::Advance)?;
            let (session, _) = self.session()?;
            session.has_advanced = has_advanced;
            session.first_use = if has_advanced { FirstUse::Late } else { FirstUse::Early };
        }
        Ok(())
    }

    /// Has them start from the first snapshot. They still do not pay for the way to the first use.
    pub(super) fn start_at_first_snapshot(&mut self) -> Result<()> {
        self.drop_advanced()?;
        self.find_first_use().map(drop)
    }

    fn drop_advanced(&mut self) -> Result<()> {
        self.drop_prefix()?;
        if std::mem::take(&mut self.session()?.0.has_advanced) {
            self.drop_snapshot()?;
        }
        Ok(())
    }

    pub(super) fn find_first_use(&mut self) -> Result<FirstUse> {
        if self.session()?.0.first_use == FirstUse::Unknown {
            self.drop_advanced()?;
            let target = self.launcher.target();
            let may_be_late = target.source != Source::Argv;
            let is_late = may_be_late && self.try_command(Command::FindFirstUse)?;
            self.session()?.0.first_use = if is_late { FirstUse::Late } else { FirstUse::Early };
        }
        Ok(self.session()?.0.first_use)
    }

    /// Says whether the run of `command`, on an empty input, has come to the first use.
    fn try_command(&mut self, command: Command) -> Result<bool> {
        let (level, limits) = match self.start.detectors {
            0 => (Level::Edges, Limits::default()),
            _ => (Level::Checks, Limits { fuel: MAX_CHECKED_FUEL, ..Limits::default() }),
        };
        self.arrives(Task::new(command, level, limits), &[])
    }

    /// Whether the way to the first use is too long for the detectors. No run may have been made yet.
    pub(crate) fn is_first_use_too_far(&mut self) -> Result<bool> {
        Ok(self.find_first_use()? == FirstUse::Early && self.counts.fuel >= MAX_CHECKED_FUEL)
    }

    /// Does a `task` that runs `input` up to some place, and says whether the run has come there.
    pub(super) fn arrives(&mut self, task: Task<'_>, input: &[u8]) -> Result<bool> {
        let mut has_arrived = false;
        self.work_once(task, &[input], |session| {
            let ending = field!(session.shared(), results).at(0).get().ending;
            has_arrived = session.completed() == 1 && ending == Ending::AtSite as u32;
            session.reports.clear();
        })?;
        Ok(has_arrived && self.session.is_some())
    }
}
