//! What the workers of a campaign have in common.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use inscio_address::ModuleMap;
use inscio_binary::Binary;
use inscio_engine::{Choice, Diversion, ModuleBlocks};
use inscio_findings::{Finding, Findings, Kind};
use inscio_triage::Socket;
use rustc_hash::FxHashSet;

use crate::aim::Aim;
use crate::binaries::Binaries;
use crate::corpus::{Corpus, Testcase};
use crate::dictionary::Dictionary;
use crate::evaluator::{Crash, Plan};
use crate::limits::RunLimits;
use crate::lock::lock;
use crate::progress::unix_time;
use crate::queue::Queue;
use crate::sharing::Sources;
use crate::stages::Planning;
use crate::structure::grammar::Grammar;
use crate::{Event, Mode, Options, Progress, Result};

#[derive(Clone, Copy, Default)]
pub(crate) struct WorkerId {
    /// From 0.
    pub number: usize,
    /// How many workers with this number have failed before it.
    pub failures: u32,
}

impl WorkerId {
    pub fn is_first(self) -> bool {
        self.number == 0
    }

    /// The worker's own seed. A replacement gets another, so as not to walk into the same end.
    pub fn seed(self, campaign_seed: u64) -> u64 {
        campaign_seed ^ (self.number as u64) << 48 ^ u64::from(self.failures) << 32
    }
}

/// From a worker to the thread that runs the campaign.
pub(crate) enum Message {
    /// The first worker has run the samples, and the others can start.
    Measured(RunLimits),
    /// The program takes its input from this socket.
    Socket(Socket),
    Event(Event),
    /// This worker has ended.
    Ended(WorkerId, Result<()>),
}

pub(crate) struct Shared {
    pub options: Options,
    pub queue: Queue,
    pub corpus: Arc<Corpus>,
    /// The inputs that self-checks have moved to the debugger executor.
    pub diversion: Mutex<Arc<Diversion>>,
    /// Set once they have moved all. Costs and coverage differ there, so the corpus starts anew.
    pub debugger_corpus: OnceLock<Arc<Corpus>>,
    /// What runs leave out, once a worker has found any such thing.
    pub plan: Mutex<Arc<Plan>>,
    pub planning: Planning,
    /// The testcases that have yet to be run to their end, those with new code first.
    pub postponed: Mutex<VecDeque<Arc<Testcase>>>,
    /// The formats of the streams in samples that the program decodes.
    pub stream_formats: Mutex<FxHashSet<&'static str>>,
    /// Other fuzzers' inputs that wait to be run.
    pub sources: Mutex<Sources>,
    pub findings: Findings,
    pub binaries: Binaries,
    /// The files of the modules that the program has been seen to load.
    pub modules: Mutex<BTreeSet<PathBuf>>,
    /// The modules whose blocks count for the score C.
    pub scored_modules: OnceLock<Vec<ModuleBlocks>>,
    /// Set before the stages start, if the options aim at any function.
    pub aim: OnceLock<Aim>,
    pub dictionary: Mutex<Dictionary>,
    pub grammar: Option<Arc<Grammar>>,
    /// The counts that workers report. The rest of a `Progress` is filled in when it is shown.
    pub progress: Mutex<Progress>,
    pub messages: Sender<Message>,
    pub started: Instant,
    /// The time that the campaign had run before this start.
    pub earlier: Duration,
    /// Runs of both kinds since this start, for `Options::runs`.
    pub runs: AtomicU64,
    pub stop: AtomicBool,
    /// A worker holds a clone of this while it confirms a crash, so that a stop waits for that.
    pub confirming: Arc<()>,
    /// The crashes that workers have yet to confirm. Those of a worker that fails, or is not waited for, are saved at the end.
    pub waiting_crashes: Mutex<Vec<Arc<Crash>>>,
    /// The subjects that `tell_once` has dealt with.
    pub told: Mutex<FxHashSet<String>>,
}

impl Shared {
    pub fn elapsed(&self) -> Duration {
        self.earlier + self.started.elapsed()
    }

    pub fn runs_left(&self) -> u64 {
        self.options.runs.unwrap_or(u64::MAX).saturating_sub(self.runs.load(Ordering::Relaxed))
    }

    pub fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed) || self.runs_left() == 0
    }

    /// The bytes that an input may have.
    pub fn max_input(&self) -> usize {
        self.options.max_input as usize
    }

    pub fn has_left_snapshot(&self) -> bool {
        self.debugger_corpus.get().is_some()
    }

    /// What a worker that starts now is to use.
    pub fn executor_and_corpus(&self) -> (Choice, Arc<Corpus>) {
        match self.debugger_corpus.get() {
            Some(corpus) => (Choice::Debugger, corpus.clone()),
            None => (self.options.executor, self.corpus.clone()),
        }
    }

    /// The analysis of the module at `path`; `None` if it failed, or is slow and not yet done.
    pub fn binary(&self, path: &Path) -> Option<Arc<Binary>> {
        // The vDSO has no file.
        if !path.is_absolute() {
            return None;
        }
        let has_other_work = self.options.mode == Mode::Auto && !self.options.repeats;
        let warn = |cause: &String| {
            let subject = format!("the functions of {} cannot be ranked", path.display());
            self.tell_once(&subject, || Event::Warning(format!("{subject}\n{cause}")));
        };
        self.binaries.get(path, has_other_work, || self.should_stop())?.inspect_err(warn).ok()
    }

    pub fn note_modules(&self, loaded: &ModuleMap) {
        let mut known = lock(&self.modules);
        for module in loaded.iter() {
            if !known.contains(&module.path) {
                known.insert(module.path.clone());
            }
        }
    }

    pub fn send(&self, message: Message) {
        // Nobody listens once the campaign has stopped waiting for this worker.
        let _ = self.messages.send(message);
    }

    pub fn tell(&self, event: Event) {
        self.send(Message::Event(event));
    }

    /// Tells the user of a finding that has just been confirmed.
    pub fn announce(&self, finding: Finding) {
        if finding.kind.is_crash() {
            lock(&self.progress).last_crash = unix_time();
        } else if finding.kind == Kind::Hang {
            lock(&self.progress).last_hang = unix_time();
        }
        self.tell(Event::Confirmed(Box::new(finding)));
    }

    /// Tells the user about `subject` the first time that any worker meets it.
    pub fn tell_once(&self, subject: impl Into<String>, event: impl FnOnce() -> Event) {
        if lock(&self.told).insert(subject.into()) {
            self.tell(event());
        }
    }
}
