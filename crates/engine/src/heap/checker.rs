//! Runs inputs with the heap checked.

use inscio_address::Location;
use inscio_agent::layout::{CheckEvent, THROWS};

use super::{Detection, Detectors, HeapError, Misuse};
use crate::snapshot::{Reported, Snapshot, Start, Watch};
use crate::{Batch, Error, Limits, Platform, Result, Source, Status, Target};

/// Start-up is run under the detectors, so that its blocks are checked too. Where no snapshot can be taken
/// behind it, it is repeated in every run if it takes less than this.
const START_UP_FUEL: u64 = 5_000_000;

/// How often the use of an unset value must show with the pattern, and not show without it.
const CONTROLS: usize = 4;

/// How often a sample is run for what it shows of the global variables.
const MAX_LESSONS: usize = 16;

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
    /// What all its detectors have seen, in order. That includes `errors`.
    #[doc(hidden)]
    pub detections: Vec<Detection>,
}

impl HeapChecker {
    /// Starts `target`. `input` is any that it reads.
    pub fn new(target: &Target, input: &[u8], limits: Limits) -> Result<Self> {
        Self::with_detectors(target, input, limits, Detectors::HEAP)
    }

    /// The same with these `detectors`.
    #[doc(hidden)]
    pub fn with_detectors(
        target: &Target,
        input: &[u8],
        limits: Limits,
        detectors: Detectors,
    ) -> Result<Self> {
        let start = Start { is_at_entry: false, detectors: detectors.bits() };
        if target.platform != Platform::Linux {
            return Err(Error::NoHeapChecker);
        } else if target.source != Source::Network
            && target.scope.snapshot_at.is_none()
            && target.unpacked.is_none()
        {
            let trial = Batch::from_iter([if input.is_empty() { b"\n" } else { input }]);
            let from_entry =
                Snapshot::starting(target, limits, Start { is_at_entry: true, ..start });
            let tried = from_entry.and_then(|mut snapshot| {
                snapshot.check(
                    &trial,
                    Limits { fuel: START_UP_FUEL, ..limits },
                    Watch::default(),
                )?;
                Ok(snapshot.has_taken_input().then_some(snapshot))
            });
            match tried {
                Ok(Some(snapshot)) => return Ok(Self { snapshot, start_up: START_UP_FUEL }),
                Err(error) if error.is_interrupted() => return Err(error),
                _ => {}
            }
        }
        Ok(Self { snapshot: Snapshot::starting(target, limits, start)?, start_up: 0 })
    }

    /// Why no block is checked, if none is.
    pub fn obstacle(&mut self) -> Result<Option<String>> {
        self.snapshot.missing_allocator()
    }

    /// Runs every input of `batch`. The errors lack their blocks' stacks.
    pub fn run_batch(&mut self, batch: &Batch, limits: Limits) -> Result<Vec<CheckedRun>> {
        let runs = self.snapshot.check(batch, self.with_start_up(limits), Watch::default())?;
        let runs = runs.into_iter().map(|run| {
            let detections = Detection::all(run.reports);
            let errors = detections.iter().filter_map(Detection::heap_error).cloned().collect();
            let (status, cost) = (run.outcome.status, run.outcome.cost);
            CheckedRun { status, cost, errors, bad_return: run.bad_return, detections }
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
        let mut of_heap = run.detections.iter().filter(|it| it.heap_error().is_some());
        let Some(detection) = of_heap.nth(index) else { return Ok(None) };
        Ok(self.repeat(input, limits, detection)?.as_ref().and_then(Detection::heap_error).cloned())
    }

    /// The same for any `detection` of a run of `input`.
    #[doc(hidden)]
    pub fn repeat(
        &mut self,
        input: &[u8],
        limits: Limits,
        detection: &Detection,
    ) -> Result<Option<Detection>> {
        if let Detection::Unset { has_effect, .. } = *detection {
            return self.trace_unset(input, limits, has_effect);
        }
        let object = if let Detection::Heap(_, number) = detection { *number } else { 0 };
        let mut reports = self.reports(input, limits, Watch { object, ..Watch::default() })?;
        if object != 0 && stack_at(&reports, CheckEvent::Allocated).is_none() {
            reports =
                self.reports(input, limits, Watch { object, filled: None, is_whole: true })?;
        }
        let [allocated, freed] =
            [CheckEvent::Allocated, CheckEvent::Freed].map(|it| stack_at(&reports, it));
        let mut found = Detection::all(reports).into_iter().find(|it| it == detection);
        if let Some(Detection::Heap(HeapError { block: Some(block), misuse, .. }, _)) = &mut found {
            block.allocated = allocated.unwrap_or_default();
            // It may be freed properly later on.
            let was_freed = !matches!(misuse, Misuse::Overflow | Misuse::Underflow);
            block.freed = freed.filter(|_| was_freed).unwrap_or_default();
        }
        Ok(found)
    }

    /// Finds the first block or frame whose filling matters, to the run's results if `has_effect`, and gives the
    /// use of that one alone. There is none if runs also differ with no such filling, as they do if the program reads
    /// a file that changes.
    fn trace_unset(
        &mut self,
        input: &[u8],
        limits: Limits,
        has_effect: bool,
    ) -> Result<Option<Detection>> {
        // It gives the use, and whether the run has as many blocks and frames.
        let mut try_filling = |range| -> Result<(Option<Detection>, bool)> {
            let reports =
                self.reports(input, limits, Watch { filled: Some(range), ..Watch::default() })?;
            let last = stack_at(&reports, CheckEvent::LastFilled);
            let found = Detection::all(reports).into_iter().find_map(|detection| match detection {
                Detection::Unset { usage, has_effect: its_own, frames, .. }
                    if its_own || !has_effect =>
                {
                    Some(Detection::Unset {
                        usage,
                        has_effect,
                        source: last.clone().unwrap_or_default(),
                        frames,
                    })
                }
                _ => None,
            });
            Ok((found, last.is_some()))
        };
        let (mut too_few, mut enough) = (0, None);
        while enough != Some(too_few + 1) {
            let count = enough.map_or(2 * too_few + 1, |enough| u64::midpoint(too_few, enough));
            match try_filling([1, count])? {
                (Some(_), _) => enough = Some(count),
                (None, true) => too_few = count,
                (None, false) => return Ok(None),
            }
        }
        let mut found = None;
        for _ in 0..CONTROLS {
            let (control, _) = try_filling([1, 0])?;
            (found, _) = try_filling([too_few + 1; 2])?;
            if control.is_some() || found.is_none() {
                return Ok(None);
            }
        }
        Ok(found)
    }

    fn reports(&mut self, input: &[u8], limits: Limits, watch: Watch) -> Result<Vec<Reported>> {
        let runs =
            self.snapshot.check(&Batch::from_iter([input]), self.with_start_up(limits), watch)?;
        Ok(runs.into_iter().flat_map(|run| run.reports).collect())
    }

    /// Runs a good sample. Where that goes from one global variable into the next, they are taken to be one.
    #[doc(hidden)]
    pub fn learn_from(&mut self, sample: &[u8], limits: Limits) -> Result<()> {
        for _ in 0..MAX_LESSONS {
            let mut has_learnt = false;
            for detection in self.run(sample, limits)?.detections {
                if let Detection::Global { start, offset, length, .. } = detection {
                    self.snapshot.widen_global(start, start + offset as u64 + length)?;
                    has_learnt = true;
                }
            }
            if !has_learnt {
                break;
            }
        }
        Ok(())
    }

    /// The stack of the last C++ exception that a run of `input` throws.
    #[doc(hidden)]
    pub fn last_throw(&mut self, input: &[u8], limits: Limits) -> Result<Option<Vec<Location>>> {
        let reports = self.reports(input, limits, Watch { object: THROWS, ..Watch::default() })?;
        Ok(stack_at(&reports, CheckEvent::Thrown))
    }

    fn with_start_up(&self, limits: Limits) -> Limits {
        Limits { fuel: limits.fuel.saturating_add(self.start_up), ..limits }
    }
}

/// That of the last such `event`.
fn stack_at(reports: &[Reported], event: CheckEvent) -> Option<Vec<Location>> {
    reports.iter().rfind(|it| it.report.event == event as u32).map(|it| it.frames.clone())
}
