//! The snapshot executor: every input runs from one snapshot, inside one process.
//!
//! The program runs natively until it first touches its input. There the agent is injected, and
//! from then on runs the program from a code cache that this side fills.

mod arenas;
mod checks;
mod copies;
mod descriptors;
mod first_use;
mod handover;
mod image;
mod inject;
mod input_word;
mod inspect;
mod intercept;
mod partners;
mod prefix;
mod probes;
mod recording;
mod release;
mod remote;
mod rings;
mod session;
mod shortened;
mod status;
mod threads;
mod translate;
mod watchdog;
mod widen;
mod wine_server;
#[cfg(debug_assertions)]
mod wrong;
mod zone;

use std::collections::BTreeSet;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use inscio_address::ModuleMap;
use inscio_agent::layout::{Command, Judge};
use inscio_process::{Launcher, Stopped};
use inscio_trace::SnapshotMemory;

use crate::debugger::Debugger;
use crate::{
    Batch, BlockMap, BlocksHit, EdgeTable, Error, Executor, Inspector, Layout, Limits,
    ModuleBlocks, Novelty, Observation, Outcome, Result, RunCounts, Shortcuts, Site, Source,
    Status, Target, effort,
};
pub(crate) use checks::{RunWithReports, Watch};
use copies::Copies;
pub(crate) use intercept::{LoggedRun, Logging, Variation};
use probes::Probes;
use remote::field;
use session::{Lost, OVERWRITTEN, Session, Task};
pub(crate) use session::{Reported, Start};
use translate::{BlockProbes, Level};

/// Runs inputs in one process, which goes back to its snapshot after each.
///
/// A run that does something that cannot be undone ends as [`Status::Unsupported`].
pub struct Snapshot {
    /// `None` after the process was lost, until the next run.
    session: Option<Session>,
    launcher: Launcher,
    start: Start,
    /// The fork that the snapshot is taken at, if the program has `partners`.
    fork: Option<usize>,
    limits: Limits,
    probes: Probes,
    /// The modules of the last process, while there is none.
    modules: ModuleMap,
    /// The blocks that runs count, and which of them are hit before the snapshot.
    counted: (Vec<ModuleBlocks>, BlocksHit),
    /// The blocks that the cache has probes for, in the same form.
    probed: (Vec<ModuleBlocks>, BlocksHit),
    entered: Vec<Entered>,
    /// The system calls that a self-check has shown to be answered wrongly.
    refused_calls: BTreeSet<i64>,
    counts: RunCounts,
    shortcuts: Shortcuts,
}

/// A site on the stack. In-memory runs start from the newest.
struct Entered {
    input: Vec<u8>,
    site: Site,
    layout: Layout,
    /// Where the function returns to, if the mutation is undone there.
    undo_at: Option<u64>,
    /// Whether the agent holds a snapshot there. If not, the next in-memory run takes one again.
    is_held: bool,
    /// What its slots are copies of, if they were found so.
    copies: Option<Copies>,
}

impl Snapshot {
    /// Starts `target`, and takes the snapshot where it first touches its input.
    pub fn new(target: &Target, limits: Limits) -> Result<Self> {
        Self::starting(target, limits, Start::default())
    }

    /// The same at its entry point, so that runs include its start-up.
    #[doc(hidden)]
    pub fn at_entry(target: &Target, limits: Limits) -> Result<Self> {
        Self::starting(target, limits, Start { is_at_entry: true, ..Start::default() })
    }

    pub(crate) fn starting(target: &Target, limits: Limits, start: Start) -> Result<Self> {
        if target.platform.wine().is_some() && target.source == Source::Argv {
            return Err(Error::NoSnapshot("Windows passes arguments as one line of text".into()));
        }
        let mut snapshot = Self::unstarted(target, limits, start, None)?;
        let process = snapshot.stop_program()?;
        if let fork @ Some(_) = snapshot.fork_before_partners(&process)? {
            match Self::unstarted(target, limits, start, fork)?.gets_through() {
                Ok(true) => {
                    // That one has made runs, and so cannot share its edges.
                    let mut earlier = Self::unstarted(target, limits, start, fork)?;
                    earlier.session()?;
                    return Ok(earlier);
                }
                Err(error @ Error::Process(inscio_process::Error::Interrupted)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        snapshot.session = Some(snapshot.start_session(process)?);
        Ok(snapshot)
    }

    fn unstarted(
        target: &Target,
        limits: Limits,
        start: Start,
        fork: Option<usize>,
    ) -> Result<Self> {
        let (session, probes, modules, counted, probed, entered, refused_calls, counts) =
            Default::default();
        let launcher = Launcher::new(target)?;
        Ok(Self {
            session,
            launcher,
            start,
            fork,
            limits,
            probes,
            modules,
            counted,
            probed,
            entered,
            refused_calls,
            counts,
            shortcuts: Shortcuts::default(),
        })
    }

    /// Runs the program up to the place of the snapshot. Nothing on the way can depend on the input.
    fn stop_program(&mut self) -> Result<Stopped> {
        // Where runs are to repeat on another day, the program is told that it was built just now.
        let file = self.launcher.target().program.metadata().ok().filter(|_| effort::is_counted());
        file.into_iter().for_each(|file| self.launcher.set_date(file.mtime().unsigned_abs()));
        Ok(match self.fork {
            Some(fork) => self.launcher.stop_at_fork(&[], fork),
            None if self.start.is_at_entry => self.launcher.stop_at_entry(&[]),
            None => self.launcher.stop_at_input(&[]),
        }?)
    }

    fn start_session(&mut self, process: Stopped) -> Result<Session> {
        let mut session = Session::start(process, &self.launcher, self.start, &mut self.probes)?;
        session.interceptor.refused.clone_from(&self.refused_calls);
        Ok(session)
    }

    /// Has it share `edges` with other executors. It must not have made a run yet.
    pub(crate) fn sharing(mut self, edges: &EdgeTable) -> Self {
        self.probes.table = edges.clone();
        self
    }

    fn session(&mut self) -> Result<(&mut Session, &mut Probes)> {
        let session = match self.session.take() {
            Some(session) => session,
            None => self.stop_program().and_then(|process| self.start_session(process))?,
        };
        Ok((self.session.insert(session), &mut self.probes))
    }

    /// Gives up the process, and says what became of the run that it was making.
    fn lose(&mut self, lost: Lost) -> Result<Status> {
        if let Some(session) = self.session.take() {
            self.modules = session.cache.code.modules().clone();
        }
        self.probed = Default::default();
        self.entered.iter_mut().for_each(|entered| entered.is_held = false);
        match lost {
            Lost::Interrupted => Err(inscio_process::Error::Interrupted.into()),
            Lost::Stuck => Ok(Status::Hung),
            Lost::OutOfMemory => Ok(Status::OutOfMemory),
            Lost::Broken(why) => Ok(Status::Unsupported(why)),
        }
    }

    /// Pairs `blocks` with those of them that are hit before the snapshot.
    fn with_start_up(&self, blocks: &BlockMap) -> Result<(Vec<ModuleBlocks>, BlocksHit)> {
        if let Some(known) =
            [&self.counted, &self.probed].into_iter().find(|known| known.0 == blocks)
        {
            return Ok(known.clone());
        } else if blocks.is_empty() {
            return Ok(Default::default());
        }
        let mut debugger = Debugger::new(self.launcher.target(), self.limits)?;
        Ok((blocks.to_vec(), debugger.blocks_before_input(&[], blocks)?))
    }

    fn probe_blocks(&mut self, blocks: &(Vec<ModuleBlocks>, BlocksHit)) -> Result<()> {
        if self.probed.0 != blocks.0 {
            self.session()?.0.cache.set_block_probes(BlockProbes::new(&blocks.0, blocks.1.clone()));
            self.probed = blocks.clone();
        }
        Ok(())
    }

    /// A task at the level that ordinary runs have.
    fn task(&mut self, command: Command) -> Result<Task<'static>> {
        if self.counted.0.is_empty() {
            return Ok(Task::new(command, Level::Edges, self.limits));
        } else if self.probed.0 != self.counted.0 {
            self.probe_blocks(&self.counted.clone())?;
        }
        Ok(Task::new(command, Level::Blocks, self.limits))
    }

    /// Does `task` on the loaded inputs of `range`, until the agent needs the host, and appends their
    /// outcomes: at least one. `look` sees the session before the last run's probes are cleared.
    fn work(
        &mut self,
        task: Task<'_>,
        range: Range<usize>,
        outcomes: &mut Vec<Outcome>,
        look: impl FnOnce(&mut Session),
    ) -> Result<()> {
        let Task { judge, postponed_fuel, .. } = task;
        let (always_list, before) =
            (task.keep_probes, self.probed.1.iter().map(Vec::len).sum::<usize>());
        let before = if task.level == Level::Blocks { before as u32 } else { 0 };
        let is_counted = matches!(task.command, Command::Run | Command::RunInMemory);
        let remembers = task.remembers && is_counted;
        let slowness = task.level.slowness();
        let counts_replies = self.launcher.target().source == Source::Network
            && matches!(task.level, Level::Edges | Level::Blocks);
        let (session, probes) = self.session()?;
        probes.count_replies(field!(session.shared(), coverage), counts_replies);
        for spent in probes.catch_up(field!(session.shared(), coverage)) {
            session.cache.remove_probe(spent);
        }
        let done = session.work(task, range.start, range.end, probes);
        look(session);
        // A process that is lost was in some run, whatever it says.
        let last = range.end - usize::from(done.is_err());
        let completed = session.completed().clamp(range.start, last);
        if !probes.is_intact(field!(session.shared(), coverage)) {
            // Any of the runs may have done it, and none of their results can be trusted.
            let status = self.lose(Lost::Broken(OVERWRITTEN.into()))?;
            let runs = (completed - range.start).max(1);
            outcomes.extend(std::iter::repeat_n(Outcome::new(status, 0), runs));
            return Ok(());
        }
        let (mut unread_runs, mut used_fuel) = (0, 0_u64);
        for index in range.start..completed {
            let result = field!(session.shared(), results).at(index).get();
            let fuel = result.fuel.saturating_sub(result.skipped_fuel);
            used_fuel = used_fuel.saturating_add(fuel);
            effort::spend((fuel / 10).saturating_mul(slowness).saturating_add(result.upkeep));
            let mut outcome = Outcome::new(session.status(result), result.fuel);
            if outcome.status == Status::Finished {
                outcome.cost = outcome.cost.saturating_add(postponed_fuel);
            }
            outcome.blocks_hit = before.saturating_add(result.blocks);
            if result.probes_kept != 0 {
                let coverage = field!(session.shared(), coverage);
                field!(coverage, blocks).clear_first(field!(coverage, block_probes).get() as usize);
                let reading = probes.read(coverage, judge, remembers && outcome.status.is_clean());
                outcome.novelty = reading.novelty;
                if always_list || reading.novelty != Novelty::None {
                    outcome.probes = reading.hit;
                }
            }
            let is_unsupported = matches!(outcome.status, Status::Unsupported(_));
            unread_runs += u64::from(result.got_input == 0 && !is_unsupported && is_counted);
            outcomes.push(outcome);
        }
        let translations = std::mem::take(&mut session.cache.translations);
        self.counts.translations += translations;
        self.counts.unread += unread_runs;
        self.counts.fuel = self.counts.fuel.wrapping_add(used_fuel);
        let lost = match done {
            Ok(()) if completed > range.start => return Ok(()),
            Ok(()) => Lost::Broken("the agent ran nothing".into()),
            Err(lost) => lost,
        };
        let status = self.lose(lost)?;
        self.counts.fuel = self.counts.fuel.wrapping_add(self.limits.fuel);
        outcomes.push(Outcome::new(status, self.limits.fuel));
        Ok(())
    }

    /// Does `task` once, on `items`: an input, and for some commands a payload.
    fn work_once(
        &mut self,
        task: Task<'_>,
        items: &[&[u8]],
        look: impl FnOnce(&mut Session),
    ) -> Result<Outcome> {
        if self.session()?.0.load(items.iter().copied()) < items.len() {
            return Ok(unsupported(TOO_LARGE));
        }
        let mut outcomes = Vec::new();
        self.work(task, 0..1, &mut outcomes, look)?;
        Ok(outcomes.swap_remove(0))
    }

    /// Runs the whole batch; `prepare` readies each new process, and says whether it could.
    fn work_through(
        &mut self,
        command: Command,
        judge: Judge,
        batch: &[&[u8]],
        outcomes: &mut Vec<Outcome>,
        prepare: fn(&mut Self) -> Result<bool>,
    ) -> Result<()> {
        let before = outcomes.len();
        while outcomes.len() - before < batch.len() {
            if !prepare(self)? {
                outcomes.push(unsupported("a site that is not reached"));
                continue;
            }
            let start = outcomes.len();
            let loaded = self.session()?.0.load(batch[start - before..].iter().copied());
            if loaded == 0 {
                outcomes.push(unsupported(TOO_LARGE));
            }
            while outcomes.len() - start < loaded && self.session.is_some() {
                let task = Task { judge, ..self.task(command)? };
                let task = match judge {
                    Judge::RealRuns => self.ending_as_postponed(task)?,
                    _ => self.ending_early(task)?,
                };
                self.work(task, outcomes.len() - start..loaded, outcomes, |_| {})?;
            }
        }
        Ok(())
    }
}

const TOO_LARGE: &str = "an input of over 256 MiB";

fn unsupported(reason: &str) -> Outcome {
    Outcome::new(Status::Unsupported(reason.into()), 0)
}

impl Executor for Snapshot {
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        self.run_shortened(batch, outcomes)
    }

    fn run(&mut self, input: &[u8]) -> Result<Outcome> {
        self.start_for(input, false)?;
        let task = Task { keep_probes: true, ..self.task(Command::Run)? };
        self.work_once(task, &[input], |_| {})
    }

    fn observe(&mut self, input: &[u8], blocks: &BlockMap) -> Result<Observation> {
        self.leave()?;
        self.start_at_first_snapshot()?;
        let blocks = self.with_start_up(blocks)?;
        self.probe_blocks(&blocks)?;
        let level = if blocks.0.is_empty() { Level::Edges } else { Level::Blocks };
        let task = Task {
            keep_output: true,
            remembers: false,
            keep_probes: true,
            ..Task::new(Command::Run, level, self.limits)
        };
        let (mut streams, mut hit) = (<[Vec<u8>; 2]>::default(), blocks.1);
        let outcome = self.work_once(task, &[input], |session| {
            streams = session.printed.clone();
            for (index, stream) in streams.iter_mut().enumerate() {
                stream.extend(session.output(index));
                stream.truncate(Observation::OUTPUT_LIMIT);
            }
            hit = session.cache.blocks_hit();
        })?;
        let [stdout, stderr] = streams;
        Ok(Observation { status: outcome.status, stdout, stderr, blocks: hit })
    }

    fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    fn probes_seen(&self) -> usize {
        self.probes.table.seen_count()
    }

    fn modules(&self) -> &ModuleMap {
        self.session.as_ref().map_or(&self.modules, |session| session.cache.code.modules())
    }

    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        Some(self)
    }

    fn snapshot_memory(&self) -> Option<&dyn SnapshotMemory> {
        Some(self)
    }

    fn run_counts(&self) -> RunCounts {
        self.counts
    }
}
