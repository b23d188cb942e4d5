//! Runs inputs with the heap checked.

use inscio_address::Location;
use inscio_agent::layout::{CheckEvent, Detector, READS, Report, WRITES};

use super::{HeapAccess, HeapBlock, HeapError, Misuse};
use crate::snapshot::{Reported, Snapshot, Start};
use crate::{Batch, Error, Limits, Platform, Result, Source, Status, Target};

/// Start-up is repeated in every run if it takes less than this, so that its blocks are checked too.
const START_UP_FUEL: u64 = 5_000_000;

const START: Start = Start { is_at_entry: false, detectors: Detector::ALL };

/// Runs a program with its heap checked. It must stay on the thread that made it.
pub struct HeapChecker {
    snapshot: Snapshot,
    /// Fuel that a run takes beyond what it would from the program's first use of its input.
    start_up: u64,
}

impl std::fmt::Debug for HeapChecker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("HeapChecker").finish_non_exhaustive()
    }
}

/// What a run did under the heap checker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedRun {
    /// How it ended. A misuse far from every block ends it as `Finished`.
    pub status: Status,
    /// Its fuel.
    pub cost: u64,
    /// Its first few misuses, in order: one for each instruction, and one for each block.
    pub errors: Vec<HeapError>,
    /// The `ret` that crashed it, by going to an address that holds no code.
    pub bad_return: Option<Location>,
    /// For each error, its block's number in the run.
    blocks: Vec<u64>,
}

impl HeapChecker {
    /// Starts `target`. `input` is any that it reads.
    pub fn new(target: &Target, input: &[u8], limits: Limits) -> Result<Self> {
        if target.platform != Platform::Linux {
            return Err(Error::NoHeapChecker);
        } else if target.source != Source::Network
            && target.scope.snapshot_at.is_none()
            && target.unpacked.is_none()
        {
            let trial = Batch::from_iter([if input.is_empty() { b"\n" } else { input }]);
            let from_entry =
                Snapshot::starting(target, limits, Start { is_at_entry: true, ..START });
            let tried = from_entry.and_then(|mut snapshot| {
                snapshot.check(&trial, Limits { fuel: START_UP_FUEL, ..limits }, 0)?;
                Ok(snapshot.has_taken_input().then_some(snapshot))
            });
            match tried {
                Ok(Some(snapshot)) => return Ok(Self { snapshot, start_up: START_UP_FUEL }),
                Err(error) if error.is_interrupted() => return Err(error),
                _ => {}
            }
        }
        Ok(Self { snapshot: Snapshot::starting(target, limits, START)?, start_up: 0 })
    }

    /// Why no block is checked, if none is.
    pub fn obstacle(&mut self) -> Result<Option<String>> {
        self.snapshot.missing_allocator()
    }

    /// Runs every input of `batch`. The errors lack their blocks' stacks.
    pub fn run_batch(&mut self, batch: &Batch, limits: Limits) -> Result<Vec<CheckedRun>> {
        let runs = self.snapshot.check(batch, self.with_start_up(limits), 0)?;
        let runs = runs.into_iter().map(|run| {
            let (errors, blocks) = run.reports.into_iter().filter_map(error_of).unzip();
            let (status, cost) = (run.outcome.status, run.outcome.cost);
            CheckedRun { status, cost, errors, bad_return: run.bad_return, blocks }
        });
        Ok(runs.collect())
    }

    /// Runs one input.
    pub fn run(&mut self, input: &[u8], limits: Limits) -> Result<CheckedRun> {
        Ok(self.run_batch(&Batch::from_iter([input]), limits)?.swap_remove(0))
    }

    /// The error at `index` of `run`, with the stacks that allocated and freed its block. These take
    /// another run of `input`, and there is no error unless that has it too.
    pub fn detail(
        &mut self,
        input: &[u8],
        limits: Limits,
        run: &CheckedRun,
        index: usize,
    ) -> Result<Option<HeapError>> {
        let (limits, watched) = (self.with_start_up(limits), run.blocks[index]);
        let again = self.snapshot.check(&Batch::from_iter([input]), limits, watched)?;
        let (mut allocated, mut freed) = Default::default();
        for reported in again.into_iter().flat_map(|run| run.reports) {
            match CheckEvent::from_code(reported.report.event) {
                Some(CheckEvent::Allocated) => allocated = reported.frames,
                Some(CheckEvent::Freed) => freed = reported.frames,
                _ if error_of(reported).is_some_and(|(error, _)| error == run.errors[index]) => {
                    let error = run.errors[index].clone();
                    let block = error.block.map(|block| HeapBlock { allocated, freed, ..block });
                    return Ok(Some(HeapError { block, ..error }));
                }
                _ => {}
            }
        }
        Ok(None)
    }

    fn with_start_up(&self, limits: Limits) -> Limits {
        Limits { fuel: limits.fuel.saturating_add(self.start_up), ..limits }
    }
}

/// The misuse that a report tells of, with its block's number.
fn error_of(Reported { report, frames }: Reported) -> Option<(HeapError, u64)> {
    let Report { event, access, length, object: number, size, offset } = report;
    let misuse = match CheckEvent::from_code(event)? {
        CheckEvent::Overflow => Misuse::Overflow,
        CheckEvent::Underflow => Misuse::Underflow,
        CheckEvent::UseAfterFree => Misuse::UseAfterFree,
        CheckEvent::DoubleFree => Misuse::DoubleFree,
        CheckEvent::InvalidFree => Misuse::InvalidFree,
        CheckEvent::Allocated | CheckEvent::Freed => return None,
    };
    let access = match access {
        READS => HeapAccess::Read,
        WRITES => HeapAccess::Write,
        _ => HeapAccess::Free,
    };
    let block =
        (number != 0).then(|| HeapBlock { size, offset, allocated: Vec::new(), freed: Vec::new() });
    Some((HeapError { misuse, access, length, frames, block }, number))
}
