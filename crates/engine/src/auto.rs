//! Choosing an executor, for the program and then for each input.
//!
//! The snapshot executor is by far the faster, but it cannot run everything. A program of which no
//! snapshot can be taken gets the debugger executor from the start. Otherwise each input runs from the
//! snapshot first, and is handed over to the debugger executor if that run ends as unsupported.

use std::collections::HashSet;

use inscio_address::ModuleMap;
use inscio_trace::SnapshotMemory;

use crate::debugger::Debugger;
use crate::snapshot::Snapshot;
use crate::{
    Batch, BlockMap, Detours, Diversion, EdgeTable, Error, Executor, Inspector, Limits,
    Observation, Outcome, Result, RunCounts, Status, Target,
};

/// Which executor to use.
// `setup.json` holds the names of the variants.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::AsRefStr, strum::EnumString)]
pub enum Choice {
    /// The snapshot executor, and the debugger executor for what that cannot run.
    #[default]
    Auto,
    /// The snapshot executor alone.
    Snapshot,
    /// The debugger executor alone.
    Debugger,
}

/// Opens an executor for `target`. If it had to be the debugger executor, the reason comes with it.
pub fn open(
    target: &Target,
    limits: Limits,
    choice: Choice,
) -> Result<(Box<dyn Executor>, Option<String>)> {
    open_sharing(target, limits, choice, &EdgeTable::default())
}

/// Like [`open`], for an executor that shares what it has seen with the others that have `edges`.
pub fn open_sharing(
    target: &Target,
    limits: Limits,
    choice: Choice,
    edges: &EdgeTable,
) -> Result<(Box<dyn Executor>, Option<String>)> {
    let debugger = || Debugger::new(target, limits).map(|it| Box::new(it.sharing(edges)));
    if choice == Choice::Debugger {
        return Ok((debugger()?, None));
    }
    let snapshot = match Snapshot::new(target, limits) {
        Err(Error::NoSnapshot(reason)) if choice == Choice::Auto => {
            return Ok((debugger()?, Some(reason)));
        }
        snapshot => snapshot?.sharing(edges),
    };
    if choice == Choice::Snapshot {
        return Ok((Box::new(snapshot), None));
    }
    // Behind a wrapper, the process that reads may not be the one that matters.
    let program = target.main_module();
    if !snapshot.starts_before_partners()
        && snapshot.modules().iter().all(|module| module.path != program)
    {
        let mut debugger = debugger()?;
        if debugger.reader_is_a_helper()? {
            let reason = "its wrapper starts another program after the input's first use";
            return Ok((debugger, Some(reason.into())));
        }
    }
    let auto = Auto {
        snapshot,
        debugger: None,
        target: target.clone(),
        limits,
        edges: edges.clone(),
        detours: None,
        diverted: HashSet::new(),
    };
    Ok((Box::new(auto), None))
}

struct Auto {
    snapshot: Snapshot,
    /// Made for the first input that needs it.
    debugger: Option<Debugger>,
    target: Target,
    limits: Limits,
    edges: EdgeTable,
    detours: Option<Detours>,
    /// Inputs on which the snapshot executor is known to disagree with a plain run.
    diverted: HashSet<Vec<u8>>,
}

impl Auto {
    /// The debugger executor, if the run of `input` that ended with `status` has to be made again.
    fn hand_over(&mut self, input: &[u8], status: &Status) -> Result<Option<&mut Debugger>> {
        let reason = match status {
            Status::Unsupported(reason) => reason,
            _ if self.diverted.contains(input) => "a failed self-check",
            _ => return Ok(None),
        };
        self.detours.get_or_insert_with(|| Detours { count: 0, reason: reason.into() }).count += 1;
        if self.debugger.is_none() {
            self.debugger = Some(
                Debugger::new(&self.target, self.limits)?.sharing(&self.edges).without_waiting(),
            );
        }
        Ok(self.debugger.as_mut())
    }

    /// Puts the debugger executor's outcome in place of an unsupported one.
    fn settle(&mut self, input: &[u8], outcome: &mut Outcome, list_probes: bool) -> Result<()> {
        let Some(debugger) = self.hand_over(input, &outcome.status)? else { return Ok(()) };
        let mut outcomes = Vec::new();
        if list_probes {
            outcomes.push(debugger.run(input)?);
        } else {
            debugger.run_batch(&Batch::from_iter([input]), &mut outcomes)?;
        }
        *outcome = outcomes.swap_remove(0);
        Ok(())
    }
}

impl Executor for Auto {
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        let start = outcomes.len();
        self.snapshot.run_batch(batch, outcomes)?;
        batch
            .iter()
            .zip(&mut outcomes[start..])
            .try_for_each(|(input, outcome)| self.settle(input, outcome, false))
    }

    fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        let mut outcome = self.snapshot.run(input)?;
        self.settle(input, &mut outcome, true)?;
        Ok(outcome)
    }

    fn observe(&mut self, input: &[u8], blocks: &BlockMap) -> Result<Observation> {
        let observation = self.snapshot.observe(input, blocks)?;
        self.hand_over(input, &observation.status)?
            .map_or(Ok(observation), |debugger| debugger.observe(input, blocks))
    }

    fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.snapshot.set_limits(limits);
        self.debugger.iter_mut().for_each(|debugger| debugger.set_limits(limits));
    }

    fn probes_seen(&self) -> usize {
        self.edges.seen_count()
    }

    fn modules(&self) -> &ModuleMap {
        self.snapshot.modules()
    }

    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        Some(&mut self.snapshot)
    }

    fn detours(&self) -> Option<&Detours> {
        self.detours.as_ref()
    }

    fn run_counts(&self) -> RunCounts {
        let counts = self.debugger.as_ref().map(Debugger::run_counts).unwrap_or_default();
        let RunCounts { unread, fuel, translations, .. } = self.snapshot.run_counts();
        RunCounts { unread: counts.unread + unread, fuel, translations, ..counts }
    }

    fn snapshot_memory(&self) -> Option<&dyn SnapshotMemory> {
        Some(&self.snapshot)
    }

    fn divert(&mut self, diversion: &Diversion) {
        diversion.calls.iter().for_each(|&number| self.snapshot.refuse_call(number));
        self.diverted.clone_from(&diversion.inputs);
    }
}
