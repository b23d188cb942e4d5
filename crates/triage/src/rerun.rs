//! Runs a finding's program again, as its campaign did.
//!
//! Explaining, replaying, minimizing and debugging all start from a [`Rerun`]. It has the two ways
//! to run a finding, and starts each when it is first needed. The confirmer makes plain runs, which
//! have the last word. The snapshot executor records traces, and repeats findings that exist only
//! in memory.

use std::path::Path;

use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Inspector, Limits, Site, Status, Target};
use inscio_findings::{Confirmer, Experiment, Finding};
use inscio_trace::{Event, Trace};

use crate::{Error, Result, Setup};

/// The bytes that a finding's trace may take.
const TRACE_BUDGET: usize = 256 << 20;

/// What there is to repeat a finding with.
pub(crate) enum Trigger {
    Input(Vec<u8>),
    Memory(Experiment),
}

impl Trigger {
    pub fn of(output: &Path, finding: &Finding) -> Result<Self> {
        if let Some(path) = &finding.input {
            return Ok(Self::Input(inscio_folder::read(path)?));
        }
        let experiment = inscio_findings::try_read_experiment(output, finding)?;
        experiment.map(Self::Memory).ok_or_else(|| Error::NoTrigger(finding.id.clone()))
    }

    /// The bytes that a trace's input offsets count: in memory, the sample and then the payload.
    pub fn bytes(&self) -> Vec<u8> {
        match self {
            Self::Input(input) => input.clone(),
            Self::Memory(experiment) => [&experiment.sample[..], &experiment.payload].concat(),
        }
    }
}

/// A campaign's program. It must stay on the thread that first used it.
pub(crate) struct Rerun {
    pub target: Target,
    /// The limits under which findings were confirmed.
    pub limits: Limits,
    pub confirmer: Confirmer,
    snapshot: Option<Snapshot>,
}

impl Rerun {
    pub fn new(setup: &Setup) -> Result<Self> {
        let (target, limits) = (setup.target()?, setup.patient_limits());
        Ok(Self { confirmer: Confirmer::new(&target), target, limits, snapshot: None })
    }

    pub fn snapshot(&mut self) -> Result<&mut Snapshot> {
        Ok(match &mut self.snapshot {
            Some(snapshot) => snapshot,
            none => none.insert(Snapshot::new(&self.target, self.limits)?),
        })
    }

    /// How a run from the snapshot ends; `None` if the sample no longer leads to the site.
    pub fn run_on_snapshot(&mut self, trigger: &Trigger) -> Result<Option<Status>> {
        match trigger {
            Trigger::Input(input) => Ok(Some(self.snapshot()?.run(input)?.status)),
            Trigger::Memory(experiment) => {
                let Some(inspector) = self.enter(experiment)? else { return Ok(None) };
                let mut outcomes = Vec::new();
                inspector.run_in_memory(&Batch::from_iter([&experiment.payload]), &mut outcomes)?;
                Ok(outcomes.pop().map(|outcome| outcome.status))
            }
        }
    }

    /// Records the run. The trace of a crash ends at the fault, without a handler's work.
    pub fn trace(&mut self, trigger: &Trigger) -> Result<Option<(Trace, Status)>> {
        let budget = inscio_trace::size::limit_or(TRACE_BUDGET);
        let traced = match trigger {
            Trigger::Input(input) => Some(self.snapshot()?.trace(input, budget)),
            Trigger::Memory(experiment) => {
                self.enter(experiment)?.map(|it| it.trace_in_memory(&experiment.payload, budget))
            }
        };
        let Some((mut trace, status)) = traced.transpose()? else { return Ok(None) };
        if matches!(status, Status::Crashed(_)) {
            cut_before_handler(&mut trace);
        }
        Ok(Some((trace, status)))
    }

    /// Records the run of a real input from the program's start, if a snapshot can be taken there.
    pub fn trace_from_start(&self, trigger: &Trigger) -> Option<Trace> {
        let Trigger::Input(input) = trigger else { return None };
        let mut snapshot = Snapshot::at_entry(&self.target, self.limits).ok()?;
        Some(snapshot.trace(input, inscio_trace::size::limit_or(TRACE_BUDGET)).ok()?.0)
    }

    fn enter(&mut self, experiment: &Experiment) -> Result<Option<&mut Snapshot>> {
        let snapshot = self.snapshot()?;
        // The site may lie in a library that only a run opens.
        snapshot.run(&experiment.sample)?;
        let Some(address) = snapshot.modules().find(&experiment.site) else { return Ok(None) };
        let site = Site { address, occurrence: experiment.occurrence };
        let entry = snapshot.enter(&experiment.sample, site, &experiment.layout)?;
        Ok(entry.map(|_| snapshot))
    }
}

fn cut_before_handler(trace: &mut Trace) {
    let is_fault = |(_, event): &(usize, Event)| matches!(event, Event::Faulted { .. });
    let Some(fault) = trace.events.iter().rposition(is_fault) else { return };
    let start = trace.events[fault].0;
    if let Some(later) = trace.events.iter().position(|&(position, _)| position > start) {
        trace.records.truncate(trace.events[later].0);
        trace.events.truncate(later);
    }
}
