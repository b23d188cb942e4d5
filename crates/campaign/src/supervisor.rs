//! The thread that watches over a running campaign.
//!
//! It does no fuzzing. It starts the workers and replaces one that fails, passes their events on to
//! the user, writes the status files, and stops them all when the time is up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::thread;
use std::time::{Duration, Instant};

use inscio_findings::Finding;

use crate::aim::Aim;
use crate::dictionary::Dictionary;
use crate::folder::{AflFiles, Evidence, Folder, State};
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::shared::{Message, Shared, WorkerId};
use crate::{AimedFunction, Error, Event, Progress, Result, worker};

/// How often the stop flag is looked at, and progress is told.
const TICK: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const STATS_EVERY: Duration = Duration::from_millis(250);
const PLOT_EVERY: Duration = Duration::from_secs(5);
/// How long a stop waits for workers. One that is inside a long run has nothing unsaved.
const STOP_TIMEOUT: Duration = Duration::from_millis(500);
/// The same where the time is not what stops the campaign, or a crash is being confirmed.
const PATIENT_STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// A failed worker is replaced after a pause, but not more often than this in a minute.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_FAILURES: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);
const WORKER_STACK_SIZE: usize = 16 << 20;

/// How a campaign ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Its last counts.
    pub progress: Progress,
    /// The folder that holds `queue`, `crashes` and `hangs`.
    pub folder: PathBuf,
    /// The program as it was run, with the extension that its input file had.
    pub target: inscio_engine::Target,
    /// Every finding, those of earlier starts too.
    pub findings: Vec<Finding>,
    /// The functions that it was aimed at.
    pub aimed: Vec<AimedFunction>,
}

/// How one start of a campaign has ended.
pub(crate) struct Ending {
    pub summary: Summary,
    /// The runs of both kinds that it made.
    pub runs: u64,
    /// If a file of the program's has changed, the dictionary to start again with.
    pub tokens: Option<Dictionary>,
}

pub(crate) struct Supervisor<'a> {
    shared: Arc<Shared>,
    folder: &'a Folder,
    /// What the folder was last seen to be called.
    name: PathBuf,
    state: State,
    afl: AflFiles,
    evidence: Evidence,
    workers: Workers,
    /// The first error; later ones tend to follow from it.
    error: Option<Error>,
}

/// How the workers stand.
#[derive(Default)]
struct Workers {
    running: usize,
    /// Their limits, once the first has measured them.
    limits: Option<RunLimits>,
    /// When they have lately failed.
    failures: Vec<Instant>,
    /// Whether a file of the program's has changed, so that none can be trusted.
    are_stale: bool,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        shared: Arc<Shared>,
        folder: &'a Folder,
        state: State,
        afl: AflFiles,
        evidence: Evidence,
    ) -> Self {
        let (name, workers) = (folder.instance.present_name(), Workers::default());
        Self { shared, folder, name, state, afl, evidence, workers, error: None }
    }

    pub fn spawn(
        &mut self,
        id: WorkerId,
        work: impl FnOnce(Arc<Shared>) -> Result<()> + Send + 'static,
    ) {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name("worker".into()).stack_size(WORKER_STACK_SIZE);
        let spawned = thread.spawn(move || {
            let result = catch_unwind(AssertUnwindSafe(|| work(shared.clone())));
            shared.send(Message::Ended(id, result.unwrap_or(Err(Error::WorkerPanicked))));
        });
        self.workers.running += usize::from(spawned.is_ok());
        self.check(spawned.map(drop).map_err(Error::Thread));
    }

    /// Starts a worker in the place of one that has failed, unless another would fail as well.
    fn replace(&mut self, id: WorkerId, error: Error, listener: &mut dyn FnMut(Event)) {
        let Workers { failures, limits, .. } = &mut self.workers;
        failures.retain(|time| time.elapsed() < FAILURE_WINDOW);
        failures.push(Instant::now());
        let is_hopeless = failures.len() > MAX_FAILURES * self.shared.options.workers.get();
        let limits = limits.filter(|_| error.is_the_workers() && !is_hopeless);
        let Some(limits) = limits.filter(|_| !self.shared.should_stop()) else {
            return self.check(Err(error));
        };
        let cause = error.to_string();
        let cause = cause.lines().next().unwrap_or_default();
        listener(Event::Warning(format!("a worker has failed, and is replaced: {cause}")));
        let id = WorkerId { failures: id.failures + 1, ..id };
        self.spawn(id, move |shared| {
            thread::sleep(RESTART_DELAY);
            worker::follow(shared, limits, id)
        });
    }

    /// Stops the campaign if `result` is an error.
    pub fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.error.get_or_insert(error);
            self.shared.stop.store(true, Ordering::Relaxed);
        }
    }

    pub fn supervise(
        &mut self,
        inbox: &Receiver<Message>,
        stop: &AtomicBool,
        listener: &mut dyn FnMut(Event),
    ) {
        let started = self.shared.started;
        let (mut tell_at, mut save_at, mut plot_at) = (started, started, started);
        let (mut look_at, mut stats_at, mut leave_at) = (started, started, None);
        while self.workers.running > 0 && leave_at.is_none_or(|time| Instant::now() < time) {
            match inbox.recv_timeout(TICK) {
                Ok(Message::Measured(limits)) => {
                    self.evidence.set_limits(limits.generous);
                    listener(Event::Note(self.describe(limits)));
                    self.workers.limits = Some(limits);
                    for number in 1..self.shared.options.workers.get() {
                        let id = WorkerId { number, failures: 0 };
                        self.spawn(id, move |shared| worker::follow(shared, limits, id));
                    }
                }
                Ok(Message::Socket(socket)) => self.evidence.set_socket(socket),
                Ok(Message::Event(event)) => listener(event),
                Ok(Message::Ended(id, result)) => {
                    self.workers.running -= 1;
                    self.look_at_files(listener);
                    // The signal that stops us may have killed the program under a worker.
                    let is_excused = self.workers.are_stale || stop.load(Ordering::Relaxed);
                    if let (Err(error), false) = (result, is_excused) {
                        self.replace(id, error, listener);
                    }
                }
                Err(_) => {}
            }
            if is_due(&mut look_at, TICK) {
                self.look_at_files(listener);
            }
            let now = Instant::now();
            let is_over = self.shared.options.duration.is_some_and(|limit| now - started >= limit);
            // The next start must not share the folder with a worker of this one.
            let waits_for_all = self.workers.are_stale && self.shared.runs_left() > 0;
            if is_over
                || stop.load(Ordering::Relaxed)
                || self.shared.should_stop() && !waits_for_all
            {
                self.shared.stop.store(true, Ordering::Relaxed);
                let is_confirming = Arc::strong_count(&self.shared.confirming) > 1;
                let is_urgent = (is_over || stop.load(Ordering::Relaxed)) && !is_confirming;
                leave_at.get_or_insert(
                    now + if is_urgent { STOP_TIMEOUT } else { PATIENT_STOP_TIMEOUT },
                );
            }
            let progress = self.progress();
            // AFL++'s tools divide by the queue's length and by the runs.
            if progress.queue == 0 || progress.runs == 0 {
                continue;
            }
            if is_due(&mut save_at, SAVE_EVERY) {
                let saved = self.save(&progress, is_due(&mut plot_at, PLOT_EVERY));
                self.check(saved);
            } else if is_due(&mut stats_at, STATS_EVERY) {
                let written = self.afl.write_stats(self.folder, &progress);
                self.check(written);
            }
            if is_due(&mut tell_at, TICK) {
                listener(Event::Progress(Box::new(progress)));
            }
        }
    }

    /// Tells of a folder that was moved, and stops the workers if the program has changed.
    pub fn look_at_files(&mut self, listener: &mut dyn FnMut(Event)) {
        let name = self.folder.instance.present_name();
        if name != self.name && name.exists() {
            let (old, new) = (self.name.display(), name.display());
            listener(Event::Note(format!("{old} has been moved; the campaign goes on in {new}")));
            self.name = name;
        }
        let watch = &self.shared.options.target.watch;
        lock(&self.shared.modules).iter().for_each(|path| watch.add(path));
        if let Some(path) = watch.changed().filter(|_| !self.workers.are_stale) {
            self.workers.are_stale = true;
            self.shared.stop.store(true, Ordering::Relaxed);
            listener(Event::Warning(format!(
                "{} has changed while the campaign runs\n\
                 Nothing more is confirmed until the new file is complete; then the campaign resumes.",
                path.display()
            )));
        }
    }

    fn describe(&self, limits: RunLimits) -> String {
        let workers = self.shared.options.workers.get();
        format!(
            "fuzzing on the {} executor with {workers} worker{}; a run may take {} ms and {} MB",
            lock(&self.shared.progress).executor,
            if workers == 1 { "" } else { "s" },
            limits.generous.time.as_millis(),
            limits.generous.memory >> 20,
        )
    }

    fn progress(&self) -> Progress {
        let mut progress = lock(&self.shared.progress).clone();
        self.shared.queue.count(&mut progress);
        progress.elapsed = self.shared.elapsed();
        progress.postponed += lock(&self.shared.postponed).len();
        progress.findings = self.shared.findings.counts();
        progress.probes = self.shared.executor_and_corpus().1.edges.seen_count();
        progress
    }

    fn save(&mut self, progress: &Progress, with_plot: bool) -> Result<()> {
        self.state.take_counts(progress);
        self.state.save(self.folder)?;
        self.afl.write_stats(self.folder, progress)?;
        self.shared.findings.save()?;
        self.evidence.save(self.folder, &self.shared)?;
        if with_plot { self.afl.plot(self.folder, progress) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Ending> {
        // A program that was overwritten while it ran may have crashed on a mixture of two builds.
        let waiting = std::mem::take(&mut *lock(&self.shared.waiting_crashes));
        for crash in if self.workers.are_stale { Vec::new() } else { waiting } {
            let kept = self.shared.findings.keep_untried(&crash.input, &crash.fault);
            self.check(kept.map_err(Into::into));
        }
        let progress = self.progress();
        if progress.queue > 0 && progress.runs > 0 {
            let saved = self.save(&progress, true);
            self.check(saved);
        }
        // A sample that crashes leaves a finding, though the queue may be empty.
        let saved = self.evidence.finish(self.folder, &self.shared);
        self.check(saved);
        if let Some(error) = self.error {
            return Err(error);
        }
        let (folder, mut target) = (self.folder, self.shared.options.target.clone());
        target.watch = Default::default();
        let findings =
            self.shared.findings.list().into_iter().map(|it| folder.shown_finding(it)).collect();
        let aimed = self.shared.aim.get().map(Aim::report).unwrap_or_default();
        let folder = folder.instance.present_name();
        Ok(Ending {
            summary: Summary { progress, folder, target, findings, aimed },
            runs: self.shared.runs.load(Ordering::Relaxed),
            tokens: (self.workers.are_stale && self.workers.running == 0)
                .then(|| std::mem::take(&mut *lock(&self.shared.dictionary))),
        })
    }
}

/// Whether `next` has come; if so, it is moved on by `period`.
fn is_due(next: &mut Instant, period: Duration) -> bool {
    let now = Instant::now();
    let is_due = now >= *next;
    if is_due {
        *next = now + period;
    }
    is_due
}
