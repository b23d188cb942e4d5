//! Runs of a snapshot that has detectors.
//!
//! They all report through the same request, so this side only collects the reports of each run.
//! What they mean is for the detector's own module to say, as `heap` does.

use std::collections::BTreeMap;

use inscio_address::{Address, Location, Width};
use inscio_agent::layout::{CheckEvent, Command, Guard, Report, ServerSocket};

use super::remote::field;
use super::session::{Reported, Session, Task};
use super::translate::Level;
use super::{Snapshot, TOO_LARGE, unsupported};
use crate::unwind::{self, StackFrame};
use crate::{Batch, Limits, Outcome, Result, Status, Unwinder};

pub(crate) struct RunWithReports {
    pub outcome: Outcome,
    pub reports: Vec<Reported>,
    pub bad_return: Option<Location>,
}

/// What a run is to show beside its misuses.
#[derive(Clone, Copy, Default)]
pub(crate) struct Watch {
    /// See `Checks::watched`.
    pub object: u64,
    /// See `Checks::filled`; `None` for all.
    pub filled: Option<[u64; 2]>,
    /// Whether the run includes the program's start-up.
    pub is_whole: bool,
}

impl Snapshot {
    /// Runs `batch`, and hears of misuses and of what `watch` asks for.
    pub(crate) fn check(
        &mut self,
        batch: &Batch,
        limits: Limits,
        Watch { object, filled, is_whole }: Watch,
    ) -> Result<Vec<RunWithReports>> {
        self.limits = limits;
        let mut runs = Vec::new();
        let plain = |outcome| RunWithReports { outcome, reports: Vec::new(), bad_return: None };
        while runs.len() < batch.len() {
            // The stack that allocates a block of the start-up's shows only in a run of that.
            if is_whole { self.start_at_first_snapshot() } else { self.start_at_first_use() }?;
            let (start, (session, _)) = (runs.len(), self.session()?);
            field!(session.shared(), checks.watched).set(object);
            field!(session.shared(), checks.filled).set(filled.unwrap_or([1, u64::MAX]));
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

    /// Takes the global variable at `start` to go on through the next, since a good run has gone there.
    pub(crate) fn widen_global(&mut self, start: u64, end: u64) -> Result<()> {
        let (session, _) = self.session()?;
        let globals = &mut session.globals;
        if let Ok(index) = globals.binary_search_by_key(&start, |it| it[0]) {
            let covered = globals[index..].iter().take_while(|it| it[0] < end).count().max(1);
            let [last, size] = globals[index + covered - 1];
            for [start, own_size] in &mut globals[index..index + covered] {
                *own_size = end.max(last + size) - *start;
            }
        }
        session.share_globals();
        Ok(())
    }

    pub(crate) fn has_taken_input(&mut self) -> bool {
        let has_taken = |session: &Session| field!(session.shared(), checks.has_taken_input).get();
        self.session.as_ref().is_some_and(|session| has_taken(session) != 0)
    }

    /// The socket that gets the input, if the program is a server.
    pub(crate) fn server_socket(&mut self) -> Result<Option<ServerSocket>> {
        let socket = field!(self.session()?.0.shared(), checks.server_socket).get();
        Ok((socket.length > 0).then_some(socket))
    }

    pub(crate) fn missing_allocator(&mut self) -> Result<Option<String>> {
        Ok(self.session()?.0.cache.routines().missing.clone())
    }
}

/// How many frames are searched for a guard's.
const MAX_GUARDED_DEPTH: usize = 1024;

/// How far below its frame's top a guard may lie: behind the return address come up to six registers, and
/// then the canary with some padding.
fn reach_of(guard: Option<Guard>, width: Width) -> u64 {
    match guard {
        Some(Guard::ReturnAddress) => width.word_size(),
        Some(Guard::SavedRegister) => 7 * width.word_size(),
        _ => 120,
    }
}

impl Session {
    /// `None` for a guard of no live frame, as a coroutine leaves in an array that was its stack.
    pub(super) fn reported(&mut self, report: Report) -> Option<Reported> {
        let is_guard = report.event == CheckEvent::FrameOverrun as u32;
        let stack = self.walk(if is_guard { MAX_GUARDED_DEPTH } else { Unwinder::DEPTH });
        let (modules, mut owner) = (self.cache.code.modules(), None);
        if is_guard {
            let holds = |pair: &&[StackFrame]| {
                (1..=reach_of(Guard::from_code(report.object as u32), modules.width()))
                    .contains(&pair[1].stack.wrapping_sub(report.offset as u64))
            };
            owner = modules.locate(stack.windows(2).find(holds)?[0].address);
        } else if report.event == CheckEvent::WentFurther as u32 {
            owner = modules.locate(Address(report.object));
        }
        Some(Reported { report, frames: unwind::locate(&stack, modules), owner })
    }

    pub(super) fn share_globals(&self) {
        let (checks, mut sizes) = (field!(self.shared(), checks), BTreeMap::new());
        for (index, &[start, size]) in self.globals.iter().enumerate() {
            field!(checks, globals).at(index).set([start, size]);
            let least = sizes.entry(start as u16).or_insert(u32::MAX);
            *least = u32::try_from(size).map_or(*least, |size| size.min(*least));
        }
        sizes
            .into_iter()
            .for_each(|(low, size)| field!(checks, global_sizes).at(low.into()).set(size));
        field!(checks, global_count).set(self.globals.len() as u64);
    }
}

/// The last `ret`, and where it went.
fn last_return_of(session: &Session) -> Option<(Location, u64)> {
    let [place, target] = field!(session.shared(), checks.last_return).get();
    Some((session.cache.code.modules().locate(Address(place))?, target))
}
