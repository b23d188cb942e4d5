//! Runs on the real kernel, which self-checks hold the snapshot executor to.

use std::time::Duration;

use inscio_address::{Address, ModuleMap};
use inscio_process::{End, Event, Launcher, Run, Source, Style};

use super::breakpoints::BlockTable;
use super::call_log::{CallLog, SYSCALL_LENGTH};
use super::session::{Rules, Session};
use crate::check::{BlockId, CallRecord, StopCheck};
use crate::{BlockMap, Limits, Result, Status, Target, Unwinder};

/// What a reference run takes from its surroundings.
#[derive(Clone, Copy)]
pub(crate) enum Surroundings<'a> {
    /// Those of a plain run.
    Plain,
    /// The addresses and early random bytes of the snapshot executor's run, which made these calls.
    /// The run's own calls are logged.
    Matching(&'a [CallRecord]),
}

/// How to make a reference run.
#[derive(Clone, Copy)]
pub(crate) struct Reference<'a> {
    pub surroundings: Surroundings<'a>,
    pub blocks: &'a BlockMap,
    pub limits: Limits,
    /// How long it may only wait before it counts as finished.
    pub patience: Duration,
    /// Whether only the process that reads the input matters, as a snapshot holds no other.
    pub only_reader: bool,
}

/// What a reference run did.
pub(crate) struct ReferenceRun {
    pub status: Status,
    /// Standard output and standard error.
    pub output: [Vec<u8>; 2],
    /// The blocks that it hit from its first use of the input, in that order.
    pub blocks: Vec<BlockId>,
    pub calls: Vec<CallRecord>,
    pub has_threads: bool,
    pub modules: ModuleMap,
}

/// Makes reference runs. It must stay on the thread that first used it.
pub(crate) struct ReferenceRunner {
    launcher: Launcher,
    unwinder: Unwinder,
    should_stop: StopCheck,
}

impl ReferenceRunner {
    pub fn new(target: &Target, should_stop: StopCheck) -> Result<Self> {
        Ok(Self { launcher: Launcher::new(target)?, unwinder: Unwinder::default(), should_stop })
    }

    pub fn run(&mut self, input: &[u8], reference: Reference) -> Result<ReferenceRun> {
        loop {
            match self.try_run(input, reference) {
                Err(crate::Error::Process(error))
                    if matches!(reference.surroundings, Surroundings::Matching(_))
                        && self.launcher.adapt_to(&error) => {}
                result => return result,
            }
        }
    }

    fn try_run(&mut self, input: &[u8], reference: Reference) -> Result<ReferenceRun> {
        let Reference { surroundings, blocks, limits, patience, only_reader } = reference;
        let (style, mut log) = match surroundings {
            Surroundings::Plain => (Style::Plain, None),
            Surroundings::Matching(calls) => (Style::Instrumented, Some(CallLog::new(calls))),
        };
        let (mut reader, mut has_threads) = (None, false);
        let mut observer = |run: &Run, event| {
            if (self.should_stop)() {
                return Err(inscio_process::Error::Interrupted);
            }
            let _ = log.as_mut().map(|log| log.on_event(event));
            match event {
                Event::Input(thread) => reader = Some(thread.process()),
                Event::Gone(process, end) if only_reader && Some(process) == reader => {
                    return Ok(Some(match end {
                        End::Exited(code) => Status::Exited(code),
                        End::Killed(signal) => Status::Killed(signal),
                    }));
                }
                _ => {}
            }
            has_threads |= run.threads().filter(|it| Some(it.process()) == reader).count() > 1;
            Ok(None)
        };

        let mut table = BlockTable::of(blocks);
        let run = self.launcher.start(input, style)?;
        // Breakpoints in the start-up cost time, and matter only if the snapshot lies in it.
        let early_table = run.target().scope.snapshot_at.is_some().then_some(&mut table);
        let mut session = Session::reach_input_observed(run, early_table, &mut observer)?;
        let covered = session.run.threads().filter(|&it| !only_reader || it == session.reader);
        for thread in covered {
            session.breakpoints.cover(thread, &mut table);
        }
        let first_block = block_of_first_call(&session, &table.loaded, blocks);
        // Waits take their real time in either style: one that is cut short may give another answer.
        let rules = Rules { limits, patience, style: Style::Plain, ends_at_exit: true };
        let ending =
            session.finish_observed(&mut table, rules, &mut self.unwinder, &mut observer)?;
        let hits = session.breakpoints.hits().iter().map(|&block| table.place(block));
        Ok(ReferenceRun {
            status: ending.status,
            output: [session.run.stdout(), session.run.stderr()],
            blocks: first_block.into_iter().chain(hits).collect(),
            calls: log.map(|log| log.calls).unwrap_or_default(),
            has_threads,
            modules: table.loaded,
        })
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
