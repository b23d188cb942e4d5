//! Runs on the real kernel, which self-checks hold the snapshot executor to.
//!
//! A reference run is a plain run with breakpoints at the blocks that are compared. To find the
//! cause of a difference, it can also be given the snapshot's addresses and random bytes, and have
//! its system calls logged.

use std::sync::Arc;
use std::time::Duration;

use inscio_address::{Address, ModuleMap};
use inscio_process::{End, Event, Run, SYSCALL_LENGTH, Source, Style, Thread};

use super::blocks::BlockId;
use super::call_log::CallLog;
use crate::call_record::CallRecord;
use crate::debugger::{Action, BlockTable, Hook, PlainRunner, RunOptions, Session, Sleeps};
use crate::{BlockMap, Limits, Result, Status};

/// Says whether to give up the run that is being made.
pub type StopCheck = Arc<dyn Fn() -> bool + Send + Sync>;

/// What a reference run takes from its surroundings.
#[derive(Clone, Copy)]
pub(super) enum Surroundings<'a> {
    /// Those of a plain run.
    Plain,
    /// The addresses and early random bytes of the snapshot executor's run, which made these calls.
    /// The run's own calls are logged.
    Matching(&'a [CallRecord]),
}

/// How to make a reference run.
#[derive(Clone, Copy)]
pub(super) struct ReferenceOptions<'a> {
    pub surroundings: Surroundings<'a>,
    pub blocks: &'a BlockMap,
    pub limits: Limits,
    /// How long it may only wait before it counts as finished.
    pub idle_timeout: Duration,
    /// Whether only the reader of the input and the processes that it then starts matter.
    pub only_family: bool,
    pub should_stop: &'a StopCheck,
}

/// What a reference run did.
pub(super) struct ReferenceRun {
    pub status: Status,
    /// Standard output and standard error.
    pub output: [Vec<u8>; 2],
    /// The blocks that it hit from its first use of the input, in that order.
    pub blocks: Vec<BlockId>,
    pub calls: Vec<CallRecord>,
    /// Whether it had several threads or processes that matter.
    pub is_concurrent: bool,
    pub modules: ModuleMap,
}

impl PlainRunner {
    pub(super) fn reference_run(
        &mut self,
        input: &[u8],
        options: ReferenceOptions,
    ) -> Result<ReferenceRun> {
        let ReferenceOptions { blocks, limits, idle_timeout, only_family, should_stop, .. } =
            options;
        let (style, agent_calls) = match options.surroundings {
            Surroundings::Plain => (Style::Plain, None),
            Surroundings::Matching(calls) => (Style::Instrumented, Some(calls)),
        };
        let (mut session, mut table, mut hook) = self.launcher.with_retry(style, |launcher| {
            let log = agent_calls.map(CallLog::new);
            let (family, end, is_concurrent) = Default::default();
            let mut hook =
                ReferenceHook { should_stop, log, only_family, family, end, is_concurrent };
            let (run, mut table) = (launcher.start(input, style)?, BlockTable::of(blocks));
            // Breakpoints in the start-up cost time, and matter only if the snapshot lies in it.
            let early_table = run.target().scope.snapshot_at.is_some().then_some(&mut table);
            Ok((Session::reach_input(run, early_table, &mut hook)?, table, hook))
        })?;
        let covered = session.run.threads().filter(|&it| !only_family || it == session.reader);
        for thread in covered {
            session.breakpoints.cover(thread, &mut table);
        }
        let first_block = block_of_first_call(&session, &table.loaded, blocks);
        // Waits take their real time in either style: one that is cut short may give another answer.
        let options = RunOptions { limits, idle_timeout, sleeps: Sleeps::Real, ends_at_exit: true };
        let end = session.finish(&mut table, options, &mut self.unwinder, &mut hook)?;
        let hits = session.breakpoints.hits.iter().map(|&block| table.place(block));
        Ok(ReferenceRun {
            status: end.status,
            output: [session.run.stdout(), session.run.stderr()],
            blocks: first_block.into_iter().chain(hits).collect(),
            calls: hook.log.map(|log| log.calls).unwrap_or_default(),
            is_concurrent: hook.is_concurrent,
            modules: table.loaded,
        })
    }
}

/// Logs a reference run's calls, and watches the processes that matter.
struct ReferenceHook<'a> {
    should_stop: &'a StopCheck,
    log: Option<CallLog>,
    only_family: bool,
    /// The processes that matter and are alive, the reader first.
    family: Vec<i32>,
    /// How the reader has ended.
    end: Option<End>,
    is_concurrent: bool,
}

impl Hook for ReferenceHook<'_> {
    fn on_event(&mut self, run: &mut Run, event: Event) -> inscio_process::Result<Action> {
        if (self.should_stop)() {
            return Err(inscio_process::Error::Interrupted);
        }
        let _ = self.log.as_mut().map(|log| log.on_event(event));
        match event {
            Event::Input(thread) => self.family = vec![thread.process()],
            Event::Forked(parent, child) if self.family.contains(&parent.process()) => {
                self.family.push(child)
            }
            Event::Gone(process, end) if self.only_family && self.family.contains(&process) => {
                self.end = self.end.or((self.family[0] == process).then_some(end));
                self.family.retain(|&other| other != process);
                if let Some(end) = self.end.filter(|_| self.family.is_empty()) {
                    return Ok(Action::End(end.into()));
                }
            }
            _ => {}
        }
        let matters =
            |thread: &Thread| !self.only_family || self.family.contains(&thread.process());
        self.is_concurrent |= run.threads().filter(matters).count() > 1;
        Ok(Action::Continue)
    }
}

/// The block that starts with the instruction that the reader is stopped in, if one does. It is too
/// late for its breakpoint, while a run from the snapshot makes that call again.
fn block_of_first_call(
    session: &Session,
    loaded: &ModuleMap,
    blocks: &BlockMap,
) -> Option<BlockId> {
    if session.run.target().source == Source::Argv {
        return None;
    }
    let address = Address(session.reader.registers().ok()?.rip.wrapping_sub(SYSCALL_LENGTH));
    let module = loaded.at(address)?;
    let index = blocks.iter().position(|blocks| blocks.path == module.path)?;
    let start = module.to_file(address);
    blocks[index].starts.binary_search(&start).ok().map(|_| (index, start))
}
