//! Runs inputs with the heap checked.

use inscio_address::Location;
use inscio_agent::layout::{CheckEvent, FURTHEST, LOCAL_OVERRUNS, THROWS};

use super::detection::is_misuse_of_heap;
use super::{Detection, Detectors, HeapError, Misuse, UnsetUse};
use crate::snapshot::{Reported, RunWithReports, Snapshot, Start, Watch};
use crate::{Batch, Limits, Result, Source, Status, Target};

/// Start-up is run under the detectors, so that its blocks are checked too. Where no snapshot can be taken
/// behind it, it is repeated in every run if it takes less than this.
const START_UP_FUEL: u64 = 5_000_000;

/// How often the use of an unset value must show with the pattern, and not show without it.
const CONTROLS: usize = 4;

/// How often a sample is run for what it shows of the global variables.
const MAX_LESSONS: usize = 16;

/// Runs a program with its heap checked. Every thread that has used it must live as long as it does.
pub struct HeapChecker {
    snapshot: Snapshot,
    /// Fuel that a run takes beyond what it would from the program's first use of its input.
    start_up: u64,
    /// For a server whose start-up `snapshot` has run, one of it that has started by itself. That can answer some
    /// questions about its sockets which the other hands over.
    fallback: Option<Snapshot>,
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
    /// Where it has gone further beyond what seems an array than this checker's earlier batches.
    #[doc(hidden)]
    pub furthest: Vec<Overrun>,
}

/// How far an instruction has gone beyond what seems an array.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Overrun {
    /// The instruction, or where its string routine returns to.
    pub place: Location,
    /// It grows with the bytes.
    pub distance: u64,
    /// Whether it is among the run's [`HeapChecker::local_overruns`].
    pub is_suspect: bool,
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
        // The others know the frames and the variables of Linux's compilers.
        let known = if target.platform.wine().is_some() { Detectors::HEAP } else { Detectors::ALL };
        let mut start = Start { detectors: detectors.bits() & known.bits(), ..Start::default() };
        let trial = if input.is_empty() { b"\n" } else { input };
        let at_input = |start| {
            Ok(Self {
                snapshot: Snapshot::starting(target, limits, start)?,
                start_up: 0,
                fallback: None,
            })
        };
        if target.scope.snapshot_at.is_some() || target.unpacked.is_some() {
            return at_input(start);
        } else if target.source != Source::Network {
            let tried = Self::at_entry(target, trial, limits, start)?;
            return tried.map_or_else(|| at_input(start), |(checker, _)| Ok(checker));
        }
        // Only a server that has started shows which of its sockets gets the input.
        let mut started = at_input(start)?;
        start.server_socket = started.snapshot.server_socket()?;
        if start.server_socket.is_some()
            && let Some((checker, run)) = Self::at_entry(target, trial, limits, start)?
            // A misuse of an early block may well end otherwise where that is not checked.
            && (!run.errors.is_empty() || run.status == started.run(trial, limits)?.status)
        {
            return Ok(Self { fallback: Some(started.snapshot), ..checker });
        }
        Ok(started)
    }

    /// One that starts at the program's entry point, with its run of `trial`, if it gets as far as reading it.
    fn at_entry(
        target: &Target,
        trial: &[u8],
        limits: Limits,
        start: Start,
    ) -> Result<Option<(Self, CheckedRun)>> {
        let started = Snapshot::starting(target, limits, Start { is_at_entry: true, ..start });
        let tried = started.and_then(|mut snapshot| {
            if snapshot.is_first_use_too_far()? {
                return Ok(None);
            }
            let mut checker = Self { snapshot, start_up: START_UP_FUEL, fallback: None };
            let run = checker.run(trial, limits)?;
            Ok(checker.snapshot.has_taken_input().then_some((checker, run)))
        });
        tried.or_else(|error| if error.is_interrupted() { Err(error) } else { Ok(None) })
    }

    /// Why no block is checked, if none is.
    pub fn obstacle(&mut self) -> Result<Option<String>> {
        self.snapshot.missing_allocator()
    }

    /// Runs every input of `batch`. The errors lack their blocks' stacks.
    pub fn run_batch(&mut self, batch: &Batch, limits: Limits) -> Result<Vec<CheckedRun>> {
        self.run_watching(batch, limits, Watch { object: FURTHEST, ..Watch::default() })
    }

    /// The same with one run for each input and not two, as it does not look for unset values.
    #[doc(hidden)]
    pub fn run_batch_quickly(&mut self, batch: &Batch, limits: Limits) -> Result<Vec<CheckedRun>> {
        self.run_watching(
            batch,
            limits,
            Watch { object: FURTHEST, filled: Some([0; 2]), ..Watch::default() },
        )
    }

    fn run_watching(
        &mut self,
        batch: &Batch,
        limits: Limits,
        watch: Watch,
    ) -> Result<Vec<CheckedRun>> {
        let runs = self.check(batch, limits, watch)?;
        let runs = runs.into_iter().map(|run| {
            let further =
                run.reports.iter().filter(|it| it.report.event == CheckEvent::WentFurther as u32);
            let furthest = further
                .filter_map(|it| {
                    Some(Overrun {
                        place: it.owner.clone()?,
                        distance: it.report.size,
                        is_suspect: it.report.offset != 0,
                    })
                })
                .collect();
            let detections = Detection::all(run.reports);
            let errors = detections.iter().filter_map(Detection::heap_error).cloned().collect();
            let (status, cost) = (run.outcome.status, run.outcome.cost);
            CheckedRun { status, cost, errors, bad_return: run.bad_return, detections, furthest }
        });
        Ok(runs.collect())
    }

    /// Runs one input.
    pub fn run(&mut self, input: &[u8], limits: Limits) -> Result<CheckedRun> {
        Ok(self.run_watching(&Batch::from_iter([input]), limits, Watch::default())?.swap_remove(0))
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
        if let Detection::Unset { usage, has_effect, .. } = *detection {
            return self.trace_unset(input, limits, has_effect, usage == UnsetUse::Overflow);
        } else if let Detection::Local { .. } = detection {
            return Ok(self.local_overruns(input, limits)?.into_iter().find(|it| it == detection));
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

    /// The accesses of a run of `input` that go one element, or with a string, beyond what seems an array of a frame.
    /// Other runs do not tell of them, since most such accesses go on further, and so show the array to be larger.
    #[doc(hidden)]
    pub fn local_overruns(&mut self, input: &[u8], limits: Limits) -> Result<Vec<Detection>> {
        let reports =
            self.reports(input, limits, Watch { object: LOCAL_OVERRUNS, ..Watch::default() })?;
        let all = Detection::all(reports).into_iter();
        Ok(all.filter(|it| matches!(it, Detection::Local { .. })).collect())
    }

    /// Finds the first block or frame whose filling matters, and gives the use of that one alone. The filling must
    /// change the run's results if `has_effect`, and lead out of a block if it `overflows`. There is none if runs also
    /// differ with no such filling, as they do if the program reads a file that changes.
    fn trace_unset(
        &mut self,
        input: &[u8],
        limits: Limits,
        has_effect: bool,
        overflows: bool,
    ) -> Result<Option<Detection>> {
        // It gives the use, and whether the run has as many blocks and frames.
        let mut try_filling = |range| -> Result<(Option<Detection>, bool)> {
            let reports =
                self.reports(input, limits, Watch { filled: Some(range), ..Watch::default() })?;
            let last = stack_at(&reports, CheckEvent::LastFilled);
            let found = Detection::all(reports).into_iter().find_map(|detection| match detection {
                Detection::Unset { usage, has_effect: its_own, frames, .. }
                    if (its_own || !has_effect) && (usage == UnsetUse::Overflow || !overflows) =>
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
        let runs = self.check(&Batch::from_iter([input]), limits, watch)?;
        Ok(runs.into_iter().flat_map(|run| run.reports).collect())
    }

    /// Runs a good sample. Where that goes from one global variable into the next, they are taken to be one.
    #[doc(hidden)]
    pub fn learn_from(&mut self, sample: &[u8], limits: Limits) -> Result<()> {
        for _ in 0..MAX_LESSONS {
            let mut has_learnt = false;
            for detection in self.run(sample, limits)?.detections {
                if let Detection::Global { start, offset, length, .. } = detection {
                    for snapshot in self.fallback.iter_mut().chain([&mut self.snapshot]) {
                        snapshot.widen_global(start, start + offset as u64 + length)?;
                    }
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

    fn check(
        &mut self,
        batch: &Batch,
        limits: Limits,
        watch: Watch,
    ) -> Result<Vec<RunWithReports>> {
        let with_start_up = Limits { fuel: limits.fuel.saturating_add(self.start_up), ..limits };
        let mut runs = self.snapshot.check(batch, with_start_up, watch)?;
        for (input, run) in batch.iter().zip(&mut runs) {
            // The fallback would not see a misuse of an early block.
            if let (Some(fallback), Status::Unsupported(_)) =
                (&mut self.fallback, &run.outcome.status)
                && !run.reports.iter().any(is_misuse_of_heap)
            {
                let again =
                    fallback.check(&Batch::from_iter([input]), limits, watch)?.swap_remove(0);
                if !matches!(again.outcome.status, Status::Unsupported(_)) {
                    *run = again;
                }
            }
        }
        Ok(runs)
    }
}

/// That of the last such `event`.
fn stack_at(reports: &[Reported], event: CheckEvent) -> Option<Vec<Location>> {
    reports.iter().rfind(|it| it.report.event == event as u32).map(|it| it.frames.clone())
}
