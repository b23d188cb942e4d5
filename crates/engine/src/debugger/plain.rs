//! Runs of the unmodified program, which have the last word on a finding.

use std::path::PathBuf;
use std::time::Duration;

use inscio_address::Location;
use inscio_process::{Event, Launcher, Run, Style};

use super::breakpoints::BlockTable;
use super::faults;
use super::session::{Rules, Session};
use crate::{Limits, Result, Status, Target, Unwinder};

/// How long a plain run may only wait before it counts as finished.
const PATIENCE: Duration = Duration::from_millis(500);

/// The usual nanoseconds for starting a program and seeing it end.
const RUN_EFFORT: u64 = 5_000_000;

/// How many stacks of a hung run are compared, and the most ticks that this may take.
const SAMPLES: usize = 12;
const SAMPLING_TICKS: usize = 200;

/// Runs the program contained but otherwise as its user would: no breakpoints, their environment,
/// addresses at random. It must stay on the thread that first used it.
#[derive(Debug)]
pub struct PlainRunner {
    launcher: Launcher,
    unwinder: Unwinder,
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
}

impl PlainRunner {
    /// Prepares to run `target`.
    pub fn new(target: &Target) -> Result<Self> {
        Ok(Self { launcher: Launcher::new(target)?, unwinder: Unwinder::default() })
    }

    /// Runs `input` in a new process.
    pub fn run(&mut self, input: &[u8], limits: Limits) -> Result<PlainRun> {
        let mut session = Session::reach_input(self.launcher.start(input, Style::Plain)?, None)?;
        let reader =
            std::fs::read_link(format!("/proc/{}/exe", session.reader.id())).unwrap_or_default();
        let rules = Rules { limits, patience: PATIENCE, style: Style::Plain, ends_at_exit: false };
        let ending = session.finish(&mut BlockTable::default(), rules, &mut self.unwinder)?;
        let is_hung = ending.status == Status::Hung;
        crate::effort::spend(if is_hung { limits.time.as_nanos() as u64 } else { RUN_EFFORT });
        let run = &mut session.run;
        let frames = match &ending.status {
            Status::Crashed(fault) => fault.frames.clone(),
            Status::Hung => self.lasting_frames(run)?,
            _ => ending.frames,
        };
        let (status, stack_exhausted) = (ending.status, ending.stack_exhausted);
        Ok(PlainRun {
            status,
            stack_exhausted,
            frames,
            stdout: run.stdout(),
            stderr: run.stderr(),
            denial: run.denial(),
            reader,
        })
    }

    /// The return addresses that stay on the stack of a busy thread.
    fn lasting_frames(&mut self, run: &mut Run) -> Result<Vec<Location>> {
        let (mut stacks, mut ticks) = (Vec::new(), 0);
        let (mut busy, mut asked) = (None, false);
        while stacks.len() < SAMPLES && ticks < SAMPLING_TICKS {
            match run.next_event()? {
                Event::Tick => {
                    ticks += 1;
                    busy = busy.or_else(|| run.threads().find(|thread| !thread.is_waiting()));
                    // The one signal that it cannot block.
                    asked = asked || busy.is_some_and(|thread| thread.send(libc::SIGSTOP));
                }
                Event::Signal(thread, signal) if signal.number == libc::SIGSTOP => {
                    run.discard_signal();
                    stacks.push(faults::stack(thread, &mut self.unwinder));
                    asked = false;
                }
                Event::Ended(_) => break,
                _ => {}
            }
        }
        let lasts = |frame: &&Location| stacks.iter().all(|stack| stack.contains(frame));
        Ok(stacks.first().into_iter().flatten().skip(1).filter(lasts).cloned().collect())
    }
}
