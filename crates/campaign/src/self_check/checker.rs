//! The checking thread: which input it checks next, and what follows from a disagreement.
//!
//! A check runs one input both from a snapshot and as a plain process. If the two disagree, the inputs
//! concerned move to the debugger executor: that one, those that make a certain system call, or all.

use std::cell::Cell;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{fs, thread};

use inscio_engine::check::{Disagreement, Interest, SelfCheck, Verdict};
use inscio_engine::{Choice, Limits, Result};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::budget::{Budget, Purpose, SAMPLE_ADVANCE};
use super::review::review;
use super::{Channels, POLL_INTERVAL};
use crate::Event;
use crate::lock::lock;
use crate::shared::Shared;

/// With this many disagreements that no system call explains, they count as common.
const MAX_UNEXPLAINED: u32 = 3;
/// Checks end after this many errors in a row.
const MAX_ERRORS: u32 = 3;
/// Of this many routine checks, one takes a mutant even though entries wait.
const CHECKS_PER_MUTANT: u64 = 3;

/// An input to check, and what it is.
enum Job {
    Sample(PathBuf),
    /// An entry of the queue, which is checked at once only if it makes new kinds of calls.
    Screen(usize),
    Entry(usize),
    Mutant(Vec<u8>),
}

/// The inputs that wait to be checked.
#[derive(Default)]
struct Backlog {
    samples: VecDeque<PathBuf>,
    /// Entries of the queue by index, each list with the newest last. A newer input tends to reach
    /// what its ancestors do, so those go first.
    unscreened: Vec<usize>,
    with_new_blocks: Vec<usize>,
    others: Vec<usize>,
    queue_length: usize,
    /// The hashes of the samples that were checked, which are in the queue too.
    checked_samples: FxHashSet<u64>,
    routine_checks: u64,
}

struct Checker {
    shared: Arc<Shared>,
    limits: Limits,
    uses_snapshot: bool,
    /// Made for the first job, and again after an error.
    check: Option<SelfCheck>,
    budget: Budget,
    /// Time spent waiting for the analysis of modules, which the campaign needs anyway.
    waited: Rc<Cell<Duration>>,
    backlog: Backlog,
    refused_calls: Vec<i64>,
    unexplained: u32,
    is_done: bool,
    /// The last field, so that its channels close after the processes have ended.
    channels: Channels,
}

/// Checks until the campaign stops, or no input is left on the snapshot executor.
pub(super) fn run(
    shared: Arc<Shared>,
    channels: Channels,
    samples: Vec<PathBuf>,
    limits: Limits,
    uses_snapshot: bool,
) {
    let mut checker = Checker {
        budget: Budget::new(shared.options.workers.get()),
        shared,
        channels,
        limits,
        uses_snapshot,
        check: None,
        waited: Rc::default(),
        backlog: Backlog { samples: samples.clone().into(), ..Backlog::default() },
        refused_calls: Vec::new(),
        unexplained: 0,
        is_done: !uses_snapshot,
    };
    let (started, mut errors) = (Instant::now(), 0);
    let mut unreviewed = (!samples.is_empty()).then_some(samples);
    while !checker.should_stop() && (!checker.is_done || unreviewed.is_some()) {
        let job = if checker.is_done { None } else { checker.next_job() };
        let is_idle = job.is_none();
        let mut result = job.map_or(Ok(()), |job| checker.work(job));
        if let Some(samples) = unreviewed.take() {
            result = result.and(checker.review(&samples));
        }
        let is_waiting =
            !checker.backlog.samples.is_empty() || !checker.backlog.unscreened.is_empty();
        if is_idle || !is_waiting || started.elapsed() > SAMPLE_ADVANCE {
            checker.channels.at_start = None;
        }
        match result {
            Ok(()) if is_idle => thread::sleep(POLL_INTERVAL),
            Ok(()) => errors = 0,
            Err(error) if error.is_interrupted() || checker.should_stop() => return,
            Err(_) if errors + 1 < MAX_ERRORS => (errors, checker.check) = (errors + 1, None),
            Err(error) => {
                return checker.shared.tell(Event::Warning(format!(
                    "self-checks have stopped: {error}\n\
                     The snapshot executor is no longer compared with plain runs. `inscio doctor` \
                     tries that once."
                )));
            }
        }
    }
}

impl Checker {
    fn should_stop(&self) -> bool {
        self.channels.signals.stop.load(Ordering::Relaxed) || self.shared.should_stop()
    }

    fn self_check(&mut self) -> Result<&mut SelfCheck> {
        if let Some(check) = self.check.take() {
            return Ok(self.check.insert(check));
        }
        let (shared, waited) = (self.shared.clone(), self.waited.clone());
        let block_source = Box::new(move |path: &std::path::Path| {
            let started = Instant::now();
            let binary = shared.binaries.get(path, true, || shared.should_stop());
            waited.set(waited.get() + started.elapsed());
            // A module whose analysis failed has no blocks.
            Some(binary?.map(|binary| binary.block_starts()).unwrap_or_default())
        });
        let (shared, signals) = (self.shared.clone(), self.channels.signals.clone());
        let should_stop =
            Arc::new(move || signals.stop.load(Ordering::Relaxed) || shared.should_stop());
        let target = &self.shared.options.target;
        let mut check =
            SelfCheck::new(target, self.limits, self.uses_snapshot, block_source, should_stop)?;
        self.refused_calls.iter().for_each(|&number| check.refuse_call(number));
        Ok(self.check.insert(check))
    }

    fn next_job(&mut self) -> Option<Job> {
        let backlog = &mut self.backlog;
        let (known, elapsed) = (backlog.queue_length, self.shared.started.elapsed());
        backlog.queue_length = self.shared.queue.len();
        backlog.unscreened.extend(known..backlog.queue_length);
        let allows = |purpose| self.budget.allows(purpose, elapsed);
        // Samples go first, but thousands of them must not keep new inputs from being looked at.
        let is_starting = self.channels.at_start.is_some();
        if is_starting && allows(Purpose::Samples) && !backlog.samples.is_empty() {
            return backlog.samples.pop_front().map(Job::Sample);
        } else if allows(Purpose::Screening) && !backlog.unscreened.is_empty() {
            return backlog.unscreened.pop().map(Job::Screen);
        } else if allows(Purpose::Samples) && !backlog.samples.is_empty() {
            return backlog.samples.pop_front().map(Job::Sample);
        } else if !allows(Purpose::Routine) {
            return None;
        }
        backlog.routine_checks += 1;
        let mut mutant = || {
            self.channels.signals.wants_mutant.store(true, Ordering::Relaxed);
            self.channels.offered.try_recv().ok().map(Job::Mutant)
        };
        let is_mutants_turn = backlog.routine_checks.is_multiple_of(CHECKS_PER_MUTANT);
        let entry =
            || backlog.with_new_blocks.pop().or_else(|| backlog.others.pop()).map(Job::Entry);
        is_mutants_turn.then(&mut mutant).flatten().or_else(entry).or_else(mutant)
    }

    /// Does `work`, and books its time. That of a failed check is not held against later ones.
    fn timed(
        &mut self,
        purpose: Purpose,
        work: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let failures = |checker: &Self| (checker.refused_calls.len(), checker.unexplained);
        let (started, before) = (Instant::now(), failures(self));
        let result = work(self);
        let time = started.elapsed().saturating_sub(self.waited.take());
        if failures(self) == before {
            self.budget.spend(purpose, time);
        }
        result
    }

    fn review(&mut self, samples: &[PathBuf]) -> Result<()> {
        self.timed(Purpose::Samples, |checker| {
            if let Some(review) = review(checker.self_check()?, samples)? {
                lock(&checker.shared.progress).sample_stderr = Some(review.stderr);
                review.warning.into_iter().for_each(|it| checker.shared.tell(Event::Warning(it)));
            }
            Ok(())
        })
    }

    /// An input that can no longer be read is the workers' to report.
    fn work(&mut self, job: Job) -> Result<()> {
        match job {
            Job::Sample(path) => self.timed(Purpose::Samples, |checker| {
                let Ok(input) = fs::read(&path) else { return Ok(()) };
                checker.backlog.checked_samples.insert(FxBuildHasher.hash_one(&input[..]));
                checker.check(&input, &format!("the sample {}", path.display()), true)?;
                checker.self_check()?.screen(&input).map(drop)
            }),
            Job::Screen(index) => self.timed(Purpose::Screening, |checker| checker.screen(index)),
            Job::Entry(index) => self.timed(Purpose::Routine, |checker| checker.check_entry(index)),
            Job::Mutant(input) => {
                self.timed(Purpose::Routine, |checker| checker.check(&input, "a mutant", false))
            }
        }
    }

    fn screen(&mut self, index: usize) -> Result<()> {
        let entry = self.shared.queue.get(index);
        let Ok(input) = entry.bytes() else { return Ok(()) };
        let hash = FxBuildHasher.hash_one(&input[..]);
        if self.backlog.checked_samples.contains(&hash)
            || entry.is_sample() && !self.backlog.samples.is_empty()
        {
            return Ok(());
        }
        match self.self_check()?.screen(&input)? {
            Interest::NewCalls => return self.check_entry(index),
            Interest::NewBlocks => self.backlog.with_new_blocks.push(index),
            Interest::None => self.backlog.others.push(index),
        }
        Ok(())
    }

    fn check_entry(&mut self, index: usize) -> Result<()> {
        let entry = self.shared.queue.get(index);
        let Ok(input) = entry.bytes() else { return Ok(()) };
        let name = format!("{}/{}", inscio_folder::Part::Queue.name(), entry.name());
        self.check(&input, &name, entry.is_sample())
    }

    fn check(&mut self, input: &[u8], name: &str, is_sample: bool) -> Result<()> {
        let check = self.self_check()?.check(input)?;
        if let Some(fault) = check.hidden_crash {
            let _ = self.channels.found.send((input.to_vec(), fault));
        }
        let is_compared = !matches!(check.verdict, Verdict::NotCompared);
        lock(&self.shared.progress).self_checks += u64::from(is_compared);
        if let Verdict::Differs(disagreement) = check.verdict {
            let advice = self.divert(input, &disagreement, is_sample)?;
            let cause = disagreement.cause();
            self.shared.tell(Event::Warning(format!(
                "a self-check has failed on {name}: {disagreement}\n{cause}\n{advice}"
            )));
        }
        Ok(())
    }

    /// Moves the inputs that `disagreement` concerns off the snapshot executor, and says which.
    fn divert(
        &mut self,
        input: &[u8],
        disagreement: &Disagreement,
        is_sample: bool,
    ) -> Result<String> {
        match &disagreement.call {
            Some(call) => {
                self.self_check()?.refuse_call(call.number);
                self.refused_calls.push(call.number);
            }
            None => self.unexplained += 1,
        }
        let concerns_all = is_sample || self.unexplained >= MAX_UNEXPLAINED;
        let options = &self.shared.options;
        lock(&self.shared.progress).self_check_failures += 1;
        if options.executor == Choice::Snapshot || options.needs_snapshot() {
            self.is_done = self.unexplained >= MAX_UNEXPLAINED;
            let cause = match options.executor {
                Choice::Snapshot => "--executor snapshot",
                _ => "--mode and --function",
            };
            return Ok(format!(
                "The campaign may be testing code that the program never runs, and miss its bugs. \
                 Leave out {cause} to have such inputs run on the debugger executor."
            ));
        } else if concerns_all {
            self.shared.debugger_corpus.get_or_init(Arc::default);
            self.is_done = true;
            let text =
                "All inputs now run on the debugger executor, which is slower and checks no heap.";
            return Ok(text.into());
        }
        let mut diversion = lock(&self.shared.diversion);
        let diversion = Arc::make_mut(&mut diversion);
        Ok(match &disagreement.call {
            Some(call) => {
                diversion.calls.insert(call.number);
                let name = call.name();
                format!(
                    "Inputs that lead to {name} now run on the debugger executor, which is slower."
                )
            }
            None => {
                diversion.inputs.insert(input.to_vec());
                "This input now runs on the debugger executor. If that is common, all will.".into()
            }
        })
    }
}
