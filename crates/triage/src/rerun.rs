//! Runs a finding again on the snapshot executor: from its input, or in memory.

use std::path::Path;

use inscio_engine::{Batch, Choice, Executor, Inspector, Site, Status};
use inscio_findings::{Experiment, Finding};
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

/// A snapshot of a campaign's program.
pub(crate) struct Rerun(Box<dyn Executor>);

impl Rerun {
    pub fn new(setup: &Setup) -> Result<Self> {
        let (target, limits) = (setup.target()?, setup.patient_limits());
        Ok(Self(inscio_engine::open(&target, limits, Choice::Snapshot)?.0))
    }

    /// How the run ends; `None` if the sample no longer leads to the site.
    pub fn run(&mut self, trigger: &Trigger) -> Result<Option<Status>> {
        match trigger {
            Trigger::Input(input) => Ok(Some(self.0.run(input)?.status)),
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
            Trigger::Input(input) => self.0.inspector().map(|it| it.trace(input, budget)),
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

    fn enter(&mut self, experiment: &Experiment) -> Result<Option<&mut dyn Inspector>> {
        // The site may lie in a library that only a run opens.
        self.0.run(&experiment.sample)?;
        let address = self.0.modules().find(&experiment.site);
        let Some((address, inspector)) = address.zip(self.0.inspector()) else { return Ok(None) };
        let site = Site { address, occurrence: experiment.occurrence };
        let entry = inspector.enter(&experiment.sample, site, &experiment.layout)?;
        Ok(entry.map(|_| inspector))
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
