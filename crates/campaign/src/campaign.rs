//! Starting a campaign, keeping its files up to date, and stopping it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};
use std::{fs, thread};

use inscio_findings::{Finding, Findings};
use inscio_folder::Instance;

use crate::dictionary::Dictionary;
use crate::folder::{AflFiles, Evidence, Folder, State, audit};
use crate::limits::RunLimits;
use crate::queue::Queue;
use crate::shared::{Message, Shared, WorkerId, lock};
use crate::sharing::{MainMark, Sources, Uplink};
use crate::{Error, Event, Options, Progress, Result, Samples, restart, samples, worker};

/// How often the stop flag is looked at, and progress is told.
const TICK: Duration = Duration::from_millis(100);
const SAVE_EVERY: Duration = Duration::from_secs(1);
const PLOT_EVERY: Duration = Duration::from_secs(5);
/// How long a stop waits for workers. One that is inside a long run has nothing unsaved.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);
/// A failed worker is replaced after a pause, but not more often than this in a minute.
const RESTART_DELAY: Duration = Duration::from_secs(1);
const MAX_FAILURES: usize = 5;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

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
}

/// Runs a campaign until its time or runs are used up or `stop` is set, and tells `listener` how
/// it goes. A worker that is inside a long run by then is left to end by itself.
pub fn run(
    mut options: Options,
    stop: &AtomicBool,
    listener: &mut dyn FnMut(Event),
) -> Result<Summary> {
    let mut started = Instant::now();
    let mut warn = |text| listener(Event::Warning(text));
    let samples = find_samples(&options, &mut warn)?;
    let mut dictionary = Dictionary::default();
    options
        .dictionaries
        .iter()
        .try_for_each(|path| dictionary.load(path, options.max_dictionary))?;
    if !options.dictionaries.is_empty() && dictionary.tokens().is_empty() {
        warn("-x gives no token\nThe dictionary is empty, or needs a level: -x FILE@2".into());
    }

    let folder = Folder::open(&options).map_err(Error::or_full_disk)?;
    let listener = &mut |event| listener(folder.shown_event(event));
    options.target.watch = Default::default();
    options.target.watch.add(&options.target.program);
    loop {
        let ended =
            conduct(options.clone(), started, &samples, dictionary, &folder, stop, listener);
        let Ending { summary, runs, tokens } =
            ended.map_err(|error| folder.shown_error(error).or_full_disk())?;
        match tokens {
            Some(tokens) if restart::prepare(&mut options, started, runs, stop)? => {
                (dictionary, started) = (tokens, Instant::now());
            }
            _ => return Ok(summary),
        }
    }
}

/// How one start of a campaign has ended.
struct Ending {
    summary: Summary,
    /// The runs of both kinds that it made.
    runs: u64,
    /// If a file of the program's has changed, the dictionary to start again with.
    tokens: Option<Dictionary>,
}

fn conduct(
    mut options: Options,
    started: Instant,
    samples: &[PathBuf],
    dictionary: Dictionary,
    folder: &Folder,
    stop: &AtomicBool,
    listener: &mut dyn FnMut(Event),
) -> Result<Ending> {
    let mut warn = |text| listener(Event::Warning(text));
    let _mark = MainMark::new(folder, options.sharing.is_main)?;
    let mut state = State::load(folder, &mut warn)?;
    let is_program_checked = !state.program_hash.is_empty();
    adopt_program(&mut state, &mut options, samples, &mut warn);
    let queue = Queue::open(folder.instance.clone())?;
    let findings = Findings::open(folder.instance.root())?;
    audit(folder, &findings, queue.len() > 0, &mut warn);
    if queue.len() > 0 {
        let name = folder.instance.present_name();
        let moved_to = name.parent().filter(|_| name != options.instance());
        let output = moved_to.unwrap_or(&options.output).display();
        listener(Event::Note(format!(
            "resuming the campaign in {output} with {} inputs",
            queue.len()
        )));
    }

    let progress = state.progress();
    let afl = AflFiles::create(folder, &options.target, &progress)?;
    let evidence = Evidence::new(&options, folder, is_program_checked);
    let uplink = Uplink::open(&options.sharing, &folder.instance, listener)?;
    let mirror = uplink.as_ref().map(Uplink::mirror);
    let sources = Sources::new(&options, &folder.instance, &state.program_hash, mirror)?;
    let (messages, inbox) = mpsc::channel();
    let shared = Arc::new(Shared {
        findings,
        binaries: Default::default(),
        modules: Default::default(),
        scored_modules: Default::default(),
        chosen_function: Default::default(),
        corpus: Default::default(),
        diversion: Default::default(),
        debugger_corpus: Default::default(),
        options,
        queue,
        sources: sources.into(),
        dictionary: dictionary.into(),
        earlier: progress.elapsed,
        progress: progress.into(),
        messages,
        started,
        runs: 0.into(),
        stop: false.into(),
        told: Default::default(),
    });
    let uplink = uplink.map(|uplink| uplink.start(shared.clone())).transpose()?;
    let (workers, limits, failures, failure, has_changed) = Default::default();
    let name = folder.instance.present_name();
    let mut campaign = Campaign {
        shared,
        folder,
        name,
        state,
        afl,
        evidence,
        workers,
        limits,
        failures,
        failure,
        has_changed,
    };
    let samples = samples.to_vec();
    campaign.spawn(WorkerId::default(), move |shared| worker::lead(shared, &samples));
    campaign.supervise(&inbox, stop, listener);
    if let Some(uplink) = uplink {
        campaign.check(uplink.finish(&campaign.shared.options.sharing));
    }
    campaign.look_at_files(listener);
    let ending = campaign.finish();
    for message in inbox.try_iter() {
        if let Message::Event(event) = message {
            listener(event);
        }
    }
    ending
}

fn find_samples(options: &Options, warn: &mut dyn FnMut(String)) -> Result<Vec<PathBuf>> {
    match &options.samples {
        Samples::At(path) => {
            let found = samples::find(path, Some(&options.output), options.max_input, warn)?;
            if found.is_empty() {
                warn(format!("there are no samples in {}", path.display()));
            }
            Ok(found)
        }
        Samples::Resume if !Instance::at(options.instance()).has_queue() => {
            Err(Error::NothingToResume { path: options.instance() })
        }
        Samples::Resume | Samples::None => Ok(Vec::new()),
    }
}

/// Settles the input file's extension, and notices a program other than the one before.
fn adopt_program(
    state: &mut State,
    options: &mut Options,
    samples: &[PathBuf],
    warn: &mut dyn FnMut(String),
) {
    let extension = &mut options.target.extension;
    *extension = extension.take().or(state.extension()).or(samples::usual_extension(samples));
    state.extension = extension.as_ref().map(|extension| extension.to_string_lossy().into_owned());

    let program = &options.target.program;
    let hash = fs::File::open(program)
        .and_then(|file| Ok(blake3::Hasher::new().update_reader(file)?.finalize().to_string()));
    let before = std::mem::replace(&mut state.program_hash, hash.unwrap_or_default());
    if !before.is_empty() && before != state.program_hash {
        warn(format!(
            "{} is not the program that this campaign last ran\n\
             The queue is measured again; earlier findings may no longer reproduce.",
            program.display()
        ));
    }
}

struct Campaign<'a> {
    shared: Arc<Shared>,
    folder: &'a Folder,
    /// What the folder was last seen to be called.
    name: PathBuf,
    state: State,
    afl: AflFiles,
    evidence: Evidence,
    /// How many have not ended.
    workers: usize,
    /// The limits, once the first worker has measured them.
    limits: Option<RunLimits>,
    /// When workers have lately failed.
    failures: Vec<Instant>,
    /// The first error; later ones tend to follow from it.
    failure: Option<Error>,
    /// Whether a file of the program's has changed, so that no worker can be trusted.
    has_changed: bool,
}

impl Campaign<'_> {
    fn spawn(
        &mut self,
        id: WorkerId,
        work: impl FnOnce(Arc<Shared>) -> Result<()> + Send + 'static,
    ) {
        let shared = self.shared.clone();
        let spawned =
            thread::Builder::new().name("worker".into()).stack_size(16 << 20).spawn(move || {
                let result = catch_unwind(AssertUnwindSafe(|| work(shared.clone())));
                shared.send(Message::Ended(id, result.unwrap_or(Err(Error::WorkerPanicked))));
            });
        self.workers += usize::from(spawned.is_ok());
        self.check(spawned.map(drop).map_err(Error::Thread));
    }

    /// Starts a worker in the place of one that has failed, unless another would fail as well.
    fn replace(&mut self, id: WorkerId, error: Error, listener: &mut dyn FnMut(Event)) {
        self.failures.retain(|time| time.elapsed() < FAILURE_WINDOW);
        self.failures.push(Instant::now());
        let is_hopeless = self.failures.len() > MAX_FAILURES * self.shared.options.workers.get();
        let limits = self.limits.filter(|_| error.is_the_workers() && !is_hopeless);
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
    fn check(&mut self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.get_or_insert(error);
            self.shared.stop.store(true, Ordering::Relaxed);
        }
    }

    fn supervise(
        &mut self,
        inbox: &Receiver<Message>,
        stop: &AtomicBool,
        listener: &mut dyn FnMut(Event),
    ) {
        let started = self.shared.started;
        let (mut tell_at, mut save_at, mut plot_at) = (started, started, started);
        let (mut look_at, mut leave_at) = (started, None);
        while self.workers > 0 && leave_at.is_none_or(|time| Instant::now() < time) {
            match inbox.recv_timeout(TICK) {
                Ok(Message::Measured(limits)) => {
                    self.evidence.set_limits(limits.generous);
                    listener(Event::Note(self.describe(limits)));
                    self.limits = Some(limits);
                    for number in 1..self.shared.options.workers.get() {
                        let id = WorkerId { number, failures: 0 };
                        self.spawn(id, move |shared| worker::follow(shared, limits, id));
                    }
                }
                Ok(Message::Socket(socket)) => self.evidence.set_socket(socket),
                Ok(Message::Event(event)) => listener(event),
                Ok(Message::Ended(id, result)) => {
                    self.workers -= 1;
                    self.look_at_files(listener);
                    // The signal that stops us may have killed the program under a worker.
                    let is_excused = self.has_changed || stop.load(Ordering::Relaxed);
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
            let waits_for_all = self.has_changed && self.shared.runs_left() > 0;
            if is_over
                || stop.load(Ordering::Relaxed)
                || self.shared.should_stop() && !waits_for_all
            {
                self.shared.stop.store(true, Ordering::Relaxed);
                leave_at.get_or_insert(now + STOP_TIMEOUT);
            }
            let progress = self.progress();
            // AFL++'s tools divide by the queue's length and by the runs.
            if progress.queue == 0 || progress.runs == 0 {
                continue;
            }
            if is_due(&mut save_at, SAVE_EVERY) {
                let saved = self.save(&progress, is_due(&mut plot_at, PLOT_EVERY));
                self.check(saved);
            }
            if is_due(&mut tell_at, TICK) {
                listener(Event::Progress(Box::new(progress)));
            }
        }
    }

    /// Tells of a folder that was moved, and stops the workers if the program has changed.
    fn look_at_files(&mut self, listener: &mut dyn FnMut(Event)) {
        let name = self.folder.instance.present_name();
        if name != self.name && name.exists() {
            let (old, new) = (self.name.display(), name.display());
            listener(Event::Note(format!("{old} has been moved; the campaign goes on in {new}")));
            self.name = name;
        }
        let watch = &self.shared.options.target.watch;
        lock(&self.shared.modules).iter().for_each(|path| watch.add(path));
        if let Some(path) = watch.changed().filter(|_| !self.has_changed) {
            self.has_changed = true;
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
        let reported = lock(&self.shared.progress).clone();
        let (samples, depth) = self.shared.queue.samples_and_depth();
        Progress {
            elapsed: self.shared.elapsed(),
            queue: self.shared.queue.len(),
            findings: self.shared.findings.counts(),
            probes: self.shared.executor_and_corpus().1.edges.seen_count(),
            samples,
            imported: self.shared.queue.imported(),
            depth,
            ..reported
        }
    }

    fn save(&mut self, progress: &Progress, with_plot: bool) -> Result<()> {
        self.state.take_counts(progress);
        self.state.save(self.folder)?;
        self.afl.write_stats(self.folder, progress)?;
        self.shared.findings.save()?;
        self.evidence.save(self.folder, &self.shared)?;
        if with_plot { self.afl.plot(self.folder, progress) } else { Ok(()) }
    }

    fn finish(mut self) -> Result<Ending> {
        let progress = self.progress();
        if progress.queue > 0 && progress.runs > 0 {
            let saved = self.save(&progress, true);
            self.check(saved);
        }
        // A sample that crashes leaves a finding, though the queue may be empty.
        let saved = self.evidence.finish(self.folder, &self.shared);
        self.check(saved);
        if let Some(error) = self.failure {
            return Err(error);
        }
        let (folder, mut target) = (self.folder, self.shared.options.target.clone());
        target.watch = Default::default();
        let findings =
            self.shared.findings.list().into_iter().map(|it| folder.shown_finding(it)).collect();
        Ok(Ending {
            summary: Summary { progress, folder: folder.instance.present_name(), target, findings },
            runs: self.shared.runs.load(Ordering::Relaxed),
            tokens: (self.has_changed && self.workers == 0)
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
