//! Runs of a snapshot whose heap is checked.

use inscio_address::{Address, Location};
use inscio_agent::layout::{Command, HeapEvent};

use super::remote::field;
use super::session::{Session, Task};
use super::translate::Level;
use super::{Snapshot, too_large};
use crate::{Batch, Limits, Outcome, Result, Status};

/// What the agent has told of the heap. The fields are those of `HeapChecks`.
pub(crate) struct HeapNews {
    pub event: HeapEvent,
    pub access: u32,
    pub length: u64,
    pub block: u64,
    pub size: u64,
    pub offset: i64,
    pub frames: Vec<Location>,
}

pub(crate) struct Checked {
    pub outcome: Outcome,
    pub news: Vec<HeapNews>,
    pub bad_return: Option<Location>,
}

impl Snapshot {
    /// Runs `batch`, and hears of the block with the number `watched` as well as of misuses.
    pub(crate) fn check(
        &mut self,
        batch: &Batch,
        limits: Limits,
        watched: u64,
    ) -> Result<Vec<Checked>> {
        self.limits = limits;
        let mut runs = Vec::new();
        let plain = |outcome| Checked { outcome, news: Vec::new(), bad_return: None };
        while runs.len() < batch.len() {
            let (start, (session, _)) = (runs.len(), self.session()?);
            field!(session.shared(), heap.watched).set(watched);
            let loaded = session.load((start..batch.len()).map(|index| batch.get(index)));
            if loaded == 0 {
                runs.push(plain(too_large()));
            }
            while runs.len() - start < loaded && self.session.is_some() {
                let (mut outcomes, mut news, mut last_return) = (Vec::new(), Vec::new(), None);
                let task = Task::new(Command::Run, Level::Heap, limits);
                self.work(task, runs.len() - start..loaded, &mut outcomes, |session| {
                    news = std::mem::take(&mut session.heap_news);
                    last_return = last_return_of(session);
                })?;
                runs.extend(outcomes.into_iter().map(plain));
                for (index, news) in news {
                    if let Some(run) = runs.get_mut(start + index) {
                        run.news.push(news);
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
        let has_taken = |session: &Session| field!(session.shared(), heap.has_taken_input).get();
        self.session.as_ref().is_some_and(|session| has_taken(session) != 0)
    }

    pub(crate) fn missing_allocator(&mut self) -> Result<Option<String>> {
        Ok(self.session()?.0.cache.routines.missing.clone())
    }
}

/// The last `ret`, and where it went.
fn last_return_of(session: &Session) -> Option<(Location, u64)> {
    let [place, target] = field!(session.shared(), heap.last_return).get();
    Some((session.cache.code().modules.locate(Address(place))?, target))
}
