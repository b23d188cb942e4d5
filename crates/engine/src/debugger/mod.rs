//! The debugger executor: ptrace, one-shot breakpoints and a process for each input.

mod appetite;
mod breakpoints;
mod call_log;
pub(crate) mod faults;
mod growth;
mod input_use;
mod origin;
mod plain;
mod reference;
mod session;
mod waits;

use std::time::{Duration, Instant};

use inscio_address::ModuleMap;
use inscio_process::{Event, Launcher, Style};

use crate::{
    Batch, BlockMap, BlocksHit, Executor, Inspector, Limits, ModuleBlocks, Novelty, Observation,
    Outcome, Result, RunCounts, Target, Unwinder,
};
use breakpoints::{BlockTable, Breakpoints, Which};
use input_use::InputUse;
use origin::Origin;
pub use plain::{PlainRun, PlainRunner};
pub(crate) use reference::{Reference, ReferenceRun, ReferenceRunner, Surroundings};
use session::{Ending, Rules, Session};

/// How long the first run may wait before it counts as finished.
const FIRST_PATIENCE: Duration = Duration::from_secs(1);

/// The least that later runs may. They get twice the longest wait of a run that then exited.
const LEAST_PATIENCE: Duration = Duration::from_millis(5);

/// Runs each input in a process of its own, with a breakpoint at every block not yet reached.
///
/// It must stay on the thread that first used it.
#[derive(Debug)]
pub struct Debugger {
    origin: Option<Origin>,
    launcher: Launcher,
    limits: Limits,
    /// The blocks of every module that the program has loaded, but for the C library's.
    probes: BlockTable,
    patience: Option<Duration>,
    unwinder: Unwinder,
    counts: RunCounts,
}

impl Debugger {
    /// Prepares to run `target`. The first input starts it.
    pub fn new(target: &Target, limits: Limits) -> Result<Self> {
        Ok(Self {
            origin: None,
            launcher: Launcher::new(target)?,
            limits,
            probes: BlockTable::of_all_modules(&target.scope),
            patience: None,
            unwinder: Unwinder::default(),
            counts: RunCounts::default(),
        })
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
        while run.usage().asleep + run.usage().awake < FIRST_PATIENCE {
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
        self.origin = None;
        loop {
            let run = self.launcher.start(input, Style::Instrumented)?;
            match Session::reach_input(run, table.as_deref_mut()) {
                Err(error) if self.launcher.adapt_to(&error) => {}
                result => return Ok(result?),
            }
        }
    }

    /// A process that is about to use `input`, with breakpoints at the probes that are wanted.
    fn prepare(&mut self, input: &[u8], which: Which) -> Result<Session> {
        if let Some(origin) = self.origin.as_mut().filter(|_| !self.launcher.files_changed()) {
            self.launcher.set_input(input)?;
            // If the program has killed the origin, there will be a new one.
            if let Ok(session) = origin.fork(&mut self.probes, which) {
                return Ok(session);
            }
        }
        let mut session = self.start(input, None)?;
        match origin::file_offsets(&session).filter(|_| !self.launcher.files_changed()) {
            Some(offsets) => {
                let origin = Origin::new(session, offsets, &mut self.probes)?;
                self.origin.insert(origin).fork(&mut self.probes, which)
            }
            None => {
                session.breakpoints = Breakpoints::new(which);
                for thread in session.run.threads() {
                    session.breakpoints.cover(thread, &mut self.probes);
                }
                Ok(session)
            }
        }
    }

    fn run_one(&mut self, input: &[u8], which: Which) -> Result<Outcome> {
        let started = Instant::now();
        let (mut session, rules) = (self.prepare(input, which)?, self.rules());
        let input_use = InputUse::watch(&self.launcher, session.reader, input);
        let ending = session.finish(&mut self.probes, rules, &mut self.unwinder)?;
        let is_unread = input_use.is_some_and(|input_use| input_use.is_unread());
        *if is_unread { &mut self.counts.unread } else { &mut self.counts.on_debugger } += 1;
        self.learn_from(&ending);
        let hits = session.breakpoints.into_hits();
        let new: Vec<_> =
            hits.iter().copied().filter(|&block| !self.probes.is_seen(block)).collect();
        let mut outcome = Outcome::new(ending.status, ending.time.as_nanos() as u64);
        crate::effort::spend(outcome.cost);
        outcome.probes = hits.iter().map(|&block| self.probes.id(block)).collect();
        outcome.probes.sort_unstable();
        if !new.is_empty() {
            outcome.novelty = Novelty::Code;
        }
        if outcome.status.is_clean() {
            for block in new {
                self.probes.mark_seen(block);
                if let Some(origin) = &self.origin {
                    origin.remove_breakpoint(block, &self.probes);
                }
            }
        }
        drop(session.run);
        // The next run may be long in coming, and the origin's end clears what this one has left.
        if ending.leaves_remains || !outcome.status.is_clean() && self.launcher.files_changed() {
            self.origin = None;
        }
        self.counts.debugger_time += started.elapsed();
        Ok(outcome)
    }

    fn rules(&self) -> Rules {
        Rules {
            limits: self.limits,
            patience: self.patience.unwrap_or(FIRST_PATIENCE),
            style: Style::Instrumented,
            ends_at_exit: true,
        }
    }

    fn learn_from(&mut self, ending: &Ending) {
        if ending.status.is_clean() {
            let enough = (ending.slept * 2).clamp(LEAST_PATIENCE, FIRST_PATIENCE * 2);
            self.patience = self.patience.max(Some(enough));
        }
    }
}

impl Executor for Debugger {
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        for input in batch.iter() {
            outcomes.push(self.run_one(input, Which::Unseen)?);
        }
        Ok(())
    }

    fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        self.run_one(input, Which::All)
    }

    fn observe(&mut self, input: &[u8], blocks: &BlockMap) -> Result<Observation> {
        let mut table = BlockTable::of(blocks);
        let (mut session, rules) = (self.start(input, Some(&mut table))?, self.rules());
        let ending = session.finish(&mut table, rules, &mut self.unwinder)?;
        self.learn_from(&ending);
        table.loaded.iter().for_each(|module| self.probes.loaded.insert(module.clone()));
        let (stdout, stderr) = (session.run.stdout(), session.run.stderr());
        let blocks = table.by_module(&session.breakpoints.into_hits());
        Ok(Observation { status: ending.status, stdout, stderr, blocks })
    }

    fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    fn probes_seen(&self) -> usize {
        self.probes.seen_count()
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
