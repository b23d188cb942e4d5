//! The debugger executor, and every other run on the real kernel.
//!
//! Here the program runs natively under ptrace, in a process for each input, and coverage comes
//! from one-shot breakpoints. That is far slower than a snapshot, but it runs any program.
//! [`Debugger`] is that executor, and [`PlainRunner`] makes the runs that confirm findings. Both
//! follow their runs with the one loop in `session.rs`.

mod analyses;
mod breakpoints;
mod call_filter;
mod faults;
mod fork_server;
mod input_use;
mod memory;
mod missing;
mod monitors;
mod plain;
mod session;
mod waits;

use std::time::{Duration, Instant};

use inscio_address::ModuleMap;
use inscio_process::{Event, Launcher, Style};

use crate::edges::ALL_BUCKETS;
use crate::{
    Batch, BlockMap, BlocksHit, EdgeTable, Executor, Inspector, Limits, ModuleBlocks, Novelty,
    Observation, Outcome, Result, RunCounts, Target, Unwinder,
};
use analyses::Analyses;
pub(crate) use breakpoints::BlockTable;
use breakpoints::{BlockFilter, Breakpoints};
pub(crate) use call_filter::CallFilter;
use fork_server::ForkServer;
use input_use::InputUse;
#[doc(hidden)]
pub use missing::MissingFile;
use monitors::RunEnd;
pub(crate) use plain::PLAIN_IDLE_TIMEOUT;
#[doc(hidden)]
pub use plain::sample_hang;
pub use plain::{PlainRun, PlainRunner};
#[doc(hidden)]
pub use session::{Action, Hook};
pub(crate) use session::{RunOptions, Session};
pub(crate) use waits::Sleeps;

/// How long the first run may only wait before it counts as finished.
const FIRST_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// Later runs get twice the longest wait of a run that then exited, within these bounds.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(5);
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Runs each input in a process of its own, with a breakpoint at every block not yet reached.
///
/// It must stay on the thread that first used it.
#[derive(Debug)]
pub struct Debugger {
    fork_server: Option<ForkServer>,
    launcher: Launcher,
    limits: Limits,
    /// The blocks of every module that the program has loaded, but for the C library's.
    probes: BlockTable,
    edges: EdgeTable,
    idle_timeout: Option<Duration>,
    unwinder: Unwinder,
    counts: RunCounts,
}

impl Debugger {
    /// Prepares to run `target`. The first input starts it.
    pub fn new(target: &Target, limits: Limits) -> Result<Self> {
        Ok(Self {
            fork_server: None,
            launcher: Launcher::new(target)?,
            limits,
            probes: BlockTable::of_all_modules(&target.scope),
            edges: EdgeTable::default(),
            idle_timeout: None,
            unwinder: Unwinder::default(),
            counts: RunCounts::default(),
        })
    }

    /// Has it share `edges` with other executors. It must not have made a run yet.
    pub(crate) fn sharing(self, edges: &EdgeTable) -> Self {
        Self { edges: edges.clone(), ..self }
    }

    /// Has its runs go on without breakpoints in modules that take long to analyse, until those are done.
    pub(crate) fn without_waiting(mut self) -> Self {
        self.probes.analyses = (!crate::effort::is_counted()).then(Analyses::start).flatten();
        self
    }

    /// Which of `blocks` the program hits before it first touches `input`.
    pub fn blocks_before_input(&mut self, input: &[u8], blocks: &BlockMap) -> Result<BlocksHit> {
        let mut table = BlockTable::of(blocks);
        let session = self.start(input, Some(&mut table))?;
        Ok(table.by_module(&session.breakpoints.into_hits()))
    }

    /// The blocks that have probes: those of each module that a run has had loaded at or after its
    /// first use of the input, in any of its processes, but for the C library's.
    pub fn block_map(&self) -> Vec<ModuleBlocks> {
        self.probes.block_map()
    }

    /// Whether the process that first touches the input is a wrapper's helper, as in
    /// `cp "$1" copy; parse copy`: some other process goes on to load another program.
    pub(crate) fn reader_is_a_helper(&mut self) -> Result<bool> {
        let Session { mut run, reader, .. } = self.start(&[], None)?;
        let mut family = vec![reader.process()];
        while run.usage().asleep + run.usage().awake < FIRST_IDLE_TIMEOUT {
            match run.next_event()? {
                Event::Forked(parent, child) if family.contains(&parent.process()) => {
                    family.push(child)
                }
                Event::Exec(thread) if !family.contains(&thread.process()) => return Ok(true),
                Event::Ended(_) => break,
                _ => {}
            }
        }
        Ok(false)
    }

    /// Runs the program up to its input, with breakpoints at the blocks of `table`.
    fn start(&mut self, input: &[u8], mut table: Option<&mut BlockTable>) -> Result<Session> {
        self.fork_server = None;
        let style = Style::Instrumented;
        Ok(self.launcher.with_retry(style, |launcher| {
            Session::reach_input(launcher.start(input, style)?, table.as_deref_mut(), &mut ())
        })?)
    }

    /// A process that is about to use `input`, with breakpoints at the probes that are wanted.
    fn prepare(&mut self, input: &[u8], filter: BlockFilter) -> Result<Session> {
        if self.probes.analyses.as_mut().is_some_and(Analyses::has_news) {
            self.fork_server = None;
        }
        if let Some(server) = self.fork_server.as_mut().filter(|_| !self.launcher.files_changed()) {
            self.launcher.set_input(input)?;
            // If the program has killed the fork server, there will be a new one.
            if let Ok(session) = server.fork(&mut self.probes, filter) {
                return Ok(session);
            }
        }
        let mut session = self.start(input, None)?;
        match fork_server::file_offsets(&session).filter(|_| !self.launcher.files_changed()) {
            Some(offsets) => {
                let server = ForkServer::new(session, offsets, &mut self.probes)?;
                self.fork_server.insert(server).fork(&mut self.probes, filter)
            }
            None => {
                session.breakpoints = Breakpoints::new(filter);
                for thread in session.run.threads() {
                    session.breakpoints.cover(thread, &mut self.probes);
                }
                Ok(session)
            }
        }
    }

    fn run_one(&mut self, input: &[u8], filter: BlockFilter) -> Result<Outcome> {
        let started = Instant::now();
        let (mut session, options) = (self.prepare(input, filter)?, self.options());
        let input_use = InputUse::watch(&self.launcher, session.reader, input);
        let end = session.finish(&mut self.probes, options, &mut self.unwinder, &mut ())?;
        match input_use.is_some_and(|input_use| input_use.is_unread()) {
            true => self.counts.unread += 1,
            false => self.counts.on_debugger += 1,
        }
        self.adapt_idle_timeout(&end);
        let hits = session.breakpoints.into_hits();
        let new: Vec<_> =
            hits.iter().copied().filter(|&block| !self.probes.is_seen(block)).collect();
        let mut outcome = Outcome::new(end.status, end.time.as_nanos() as u64);
        crate::effort::spend(outcome.cost);
        outcome.probes = hits.iter().map(|&block| self.probes.id(block, &self.edges)).collect();
        outcome.probes.sort_unstable();
        if outcome.probes.iter().any(|&id| !self.edges.is_seen(id)) {
            outcome.novelty = Novelty::Code;
        }
        if outcome.status.is_clean() {
            outcome.probes.iter().for_each(|&id| self.edges.mark_seen(id, ALL_BUCKETS));
            for block in new {
                self.probes.mark_seen(block);
                if let Some(server) = &self.fork_server {
                    server.remove_breakpoint(block, &self.probes);
                }
            }
        }
        drop(session.run);
        // The next run may be long in coming, and the fork server's end clears what this one has left.
        if end.leaves_remains || !outcome.status.is_clean() && self.launcher.files_changed() {
            self.fork_server = None;
        }
        self.counts.debugger_time += started.elapsed();
        Ok(outcome)
    }

    fn options(&self) -> RunOptions {
        RunOptions {
            limits: self.limits,
            idle_timeout: self.idle_timeout.unwrap_or(FIRST_IDLE_TIMEOUT),
            sleeps: Sleeps::Skipped,
            ends_at_exit: true,
        }
    }

    fn adapt_idle_timeout(&mut self, end: &RunEnd) {
        if end.status.is_clean() {
            let enough = (end.slept * 2).clamp(MIN_IDLE_TIMEOUT, MAX_IDLE_TIMEOUT);
            self.idle_timeout = self.idle_timeout.max(Some(enough));
        }
    }
}

impl Executor for Debugger {
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        for input in batch.iter() {
            outcomes.push(self.run_one(input, BlockFilter::Unseen)?);
        }
        Ok(())
    }

    fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        self.run_one(input, BlockFilter::All)
    }

    fn observe(&mut self, input: &[u8], blocks: &BlockMap) -> Result<Observation> {
        let mut table = BlockTable::of(blocks);
        let (mut session, options) = (self.start(input, Some(&mut table))?, self.options());
        let end = session.finish(&mut table, options, &mut self.unwinder, &mut ())?;
        self.adapt_idle_timeout(&end);
        table.loaded.iter().for_each(|module| self.probes.loaded.insert(module.clone()));
        let (stdout, stderr) = (session.run.stdout(), session.run.stderr());
        let blocks = table.by_module(&session.breakpoints.into_hits());
        Ok(Observation { status: end.status, stdout, stderr, blocks })
    }

    fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    fn probes_seen(&self) -> usize {
        self.edges.seen_count()
    }

    fn modules(&self) -> &ModuleMap {
        &self.probes.loaded
    }

    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        None
    }

    fn run_counts(&self) -> RunCounts {
        self.counts
    }
}
