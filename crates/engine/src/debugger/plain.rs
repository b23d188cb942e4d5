//! Runs of the unmodified program, which have the last word on a finding.
//!
//! A plain run has no breakpoints and no agent, the user's environment and random addresses. It is
//! still contained and traced, which is how its stack is taken when it fails.

use std::path::PathBuf;
use std::time::Duration;

use inscio_address::Location;
use inscio_process::{Conversation, Event, Launcher, Run, Style, Thread, procfs};

use super::breakpoints::BlockTable;
use super::monitors::RunEnd;
use super::session::{Hook, RunOptions, Session};
use super::waits::Sleeps;
use crate::{Limits, Result, Status, Target, Unwinder};

/// How long a plain run may only wait before it counts as finished.
pub(crate) const PLAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(500);

/// The usual nanoseconds for starting a program and seeing it end.
const RUN_EFFORT: u64 = 5_000_000;

/// How many stacks of a hung run are compared, and the most ticks that this may take.
const HANG_SAMPLES: usize = 12;
const MAX_SAMPLING_TICKS: usize = 200;

/// Runs the program contained but otherwise as its user would: no breakpoints, their environment,
/// addresses at random. It must stay on the thread that first used it.
#[derive(Debug)]
pub struct PlainRunner {
    pub(crate) launcher: Launcher,
    pub(crate) unwinder: Unwinder,
}

/// What a plain run did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlainRun {
    /// How it ended.
    pub status: Status,
    /// Whether it crashed because its stack ran out.
    pub stack_exhausted: bool,
    /// Where it crashed, asked for too much memory or, for a hang, the calls that did not return.
    pub frames: Vec<Location>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
    /// What containment refused it, such as "writing a file". That may be why it failed.
    pub denial: Option<&'static str>,
    /// The executable of the process that read the input.
    pub reader: PathBuf,
    /// What has gone over the input's socket, if it has one.
    pub conversation: Conversation,
}

impl PlainRunner {
    /// Prepares to run `target`.
    pub fn new(target: &Target) -> Result<Self> {
        Ok(Self { launcher: Launcher::new(target)?, unwinder: Unwinder::default() })
    }

    /// Runs `input` in a new process.
    pub fn run(&mut self, input: &[u8], limits: Limits) -> Result<PlainRun> {
        self.watch(input, limits, &mut ())
    }

    /// The same with a `hook` from the program's start on.
    #[doc(hidden)]
    pub fn watch(
        &mut self,
        input: &[u8],
        limits: Limits,
        hook: &mut impl Hook,
    ) -> Result<PlainRun> {
        let run = self.launcher.start(input, Style::Plain)?;
        let mut session = Session::reach_input(run, None, hook)?;
        let reader = procfs::path(session.reader.id(), "exe").read_link().unwrap_or_default();
        let table = &mut BlockTable::default();
        let RunEnd { status, stack_exhausted, allocating, .. } =
            session.finish(table, plain(limits), &mut self.unwinder, hook)?;
        let is_hung = status == Status::Hung;
        crate::effort::spend(if is_hung { limits.time.as_nanos() as u64 } else { RUN_EFFORT });
        let run = &mut session.run;
        let frames = match (&status, allocating) {
            (Status::Crashed(fault), _) => fault.frames.clone(),
            (Status::Hung, _) => self.lasting_frames(run)?,
            (_, Some(thread)) => self.unwinder.stack_of(thread),
            _ => Vec::new(),
        };
        let (stdout, stderr, denial) = (run.stdout(), run.stderr(), run.denial());
        let conversation = run.conversation().cloned().unwrap_or_default();
        Ok(PlainRun {
            status,
            stack_exhausted,
            frames,
            stdout,
            stderr,
            denial,
            reader,
            conversation,
        })
    }

    /// What starts its runs.
    #[doc(hidden)]
    pub fn launcher(&self) -> &Launcher {
        &self.launcher
    }

    /// Runs `input` in `style`, with a `hook` from the first use of the input on. The processes stay
    /// as they are at the end, until the run is dropped or the next one starts.
    #[doc(hidden)]
    pub fn run_with_hook(
        &mut self,
        input: &[u8],
        style: Style,
        limits: Limits,
        hook: &mut impl Hook,
    ) -> Result<(Run, Status)> {
        let mut session = self.launcher.with_retry(style, |launcher| {
            Session::reach_input(launcher.start(input, style)?, None, &mut ())
        })?;
        hook.on_event(&mut session.run, Event::Input(session.reader))?;
        let end =
            session.finish(&mut BlockTable::default(), plain(limits), &mut self.unwinder, hook)?;
        Ok((session.run, end.status))
    }

    /// The return addresses that stay on the stack of a busy thread.
    fn lasting_frames(&mut self, run: &mut Run) -> Result<Vec<Location>> {
        let mut stacks = Vec::new();
        sample_hang(run, HANG_SAMPLES, |thread| stacks.push(self.unwinder.stack_of(thread)))?;
        let lasts = |frame: &&Location| stacks.iter().all(|stack| stack.contains(frame));
        Ok(stacks.first().into_iter().flatten().skip(1).filter(lasts).cloned().collect())
    }
}

fn plain(limits: Limits) -> RunOptions {
    let idle_timeout = PLAIN_IDLE_TIMEOUT;
    RunOptions { limits, idle_timeout, sleeps: Sleeps::Real, ends_at_exit: false }
}

/// Stops one busy thread of a hung run up to `count` times, a tick apart, and shows it to `on_stop`.
/// If it gets that far, the thread is still stopped on return.
pub fn sample_hang(run: &mut Run, mut count: usize, mut on_stop: impl FnMut(Thread)) -> Result<()> {
    let (mut busy, mut is_signalled, mut ticks) = (None, false, 0);
    while count > 0 && ticks < MAX_SAMPLING_TICKS {
        match run.next_event()? {
            Event::Tick => {
                ticks += 1;
                busy = busy.or_else(|| run.threads().find(|thread| !thread.is_waiting()));
                // The one signal that it cannot block.
                is_signalled = is_signalled || busy.is_some_and(|it| it.send(libc::SIGSTOP));
            }
            Event::Signal(thread, signal) if signal.number == libc::SIGSTOP => {
                run.discard_signal();
                on_stop(thread);
                count -= 1;
                is_signalled = false;
            }
            Event::Ended(_) => break,
            _ => {}
        }
    }
    Ok(())
}
