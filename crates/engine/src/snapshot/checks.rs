//! Runs of a snapshot that has detectors.
//!
//! They all report through the same request, so this side only collects the reports of each run.
//! What they mean is for the detector's own module to say, as `heap` does.

use inscio_address::{Address, Location};
use inscio_agent::layout::Command;

use super::remote::field;
use super::session::{Reported, Session, Task};
use super::translate::Level;
use super::{Snapshot, TOO_LARGE, unsupported};
use crate::{Batch, Limits, Outcome, Result, Status};

pub(crate) struct RunWithReports {
    pub outcome: Outcome,
    pub reports: Vec<Reported>,
    pub bad_return: Option<Location>,
}

impl Snapshot {
    /// Runs `batch`, and hears of the object with the number `watched` as well as of misuses.
    pub(crate) fn check(
        &mut self,
        batch: &Batch,
        limits: Limits,
        watched: u64,
    ) -> Result<Vec<RunWithReports>> {
        self.limits = limits;
        let mut runs = Vec::new();
        let plain = |outcome| RunWithReports { outcome, reports: Vec::new(), bad_return: None };
        while runs.len() < batch.len() {
            self.start_at_first_snapshot()?;
            let (start, (session, _)) = (runs.len(), self.session()?);
            field!(session.shared(), checks.watched).set(watched);
            let loaded = session.load((start..batch.len()).map(|index| batch.get(index)));
            if loaded == 0 {
                runs.push(plain(unsupported(TOO_LARGE)));
            }
            while runs.len() - start < loaded && self.session.is_some() {
                let (mut outcomes, mut reports, mut last_return) = (Vec::new(), Vec::new(), None);
                let task = Task::new(Command::Run, Level::Checks, limits);
                self.work(task, runs.len() - start..loaded, &mut outcomes, |session| {
                    reports = std::mem::take(&mut session.reports);
                    last_return = last_return_of(session);
                })?;
                runs.extend(outcomes.into_iter().map(plain));
                for (index, report) in reports {
                    if let Some(run) = runs.get_mut(start + index) {
                        run.reports.push(report);
                    }
                }
                // A crash is the last run that the agent made.
                if let (Some(last), Some((place, target))) = (runs.last_mut(), last_return)
                    && matches!(&last.outcome.status, Status::Crashed(f) if f.address == target)
                {
                    last.bad_return = Some(place);
                }
            }
        }
        Ok(runs)
    }

    pub(crate) fn has_taken_input(&mut self) -> bool {
        let has_taken = |session: &Session| field!(session.shared(), checks.has_taken_input).get();
        self.session.as_ref().is_some_and(|session| has_taken(session) != 0)
    }

    pub(crate) fn missing_allocator(&mut self) -> Result<Option<String>> {
        Ok(self.session()?.0.cache.routines().missing.clone())
    }
}

/// The last `ret`, and where it went.
fn last_return_of(session: &Session) -> Option<(Location, u64)> {
    let [place, target] = field!(session.shared(), checks.last_return).get();
    Some((session.cache.code.modules().locate(Address(place))?, target))
}
