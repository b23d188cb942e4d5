//! The debugger loop, which follows one run to its end and says what that end was.
//!
//! Every run on the real kernel goes through this loop: those of the debugger executor, the plain
//! runs that confirm findings, the reference runs of self-checks, and those that triage holds at a
//! failure. So they all agree on what a crash, a hang or a finished run is. What one of them needs
//! besides is a [`Hook`], which sees each event first. The event then goes to the breakpoints, and
//! if it is none of theirs, to the [`Monitors`].

use std::time::Duration;

use inscio_process::{Breakpoint, Event, Result, Run, Signal, Thread};

use super::breakpoints::{BlockFilter, BlockTable, Breakpoints};
use super::monitors::{Monitors, RunEnd};
use super::waits::{Sleeps, Waits};
use crate::{Fault, Limits, Status, Unwinder};

/// How a run is followed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunOptions {
    pub(crate) limits: Limits,
    /// How long it may only wait before it counts as finished.
    pub(crate) idle_timeout: Duration,
    pub(crate) sleeps: Sleeps,
    /// Whether it ends at the place that the user gave with `--exit-at`.
    pub(crate) ends_at_exit: bool,
}

/// Takes part in the debugger loop. `()` is the hook that does nothing.
pub trait Hook {
    /// Sees each event before the loop does. What it answers counts once the input has been used.
    fn on_event(&mut self, run: &mut Run, event: Event) -> Result<Action>;

    /// Whether to end the run now that `thread`, of a Windows program, has an exception that no
    /// handler took. The loop itself waits until the program has given up.
    fn ends_at_exception(&mut self, _thread: Thread, _exception: &Fault) -> bool {
        false
    }
}

/// What a hook makes of an event.
#[derive(Debug)]
pub enum Action {
    /// The loop deals with it as usual.
    Continue,
    /// It was the trap of the hook's own breakpoint, and nothing of the program's.
    Discard,
    /// The run ends here, with the event's thread still stopped.
    End(Status),
}

impl Hook for () {
    fn on_event(&mut self, _: &mut Run, _: Event) -> Result<Action> {
        Ok(Action::Continue)
    }
}

/// A run that has come to its input.
#[derive(Debug)]
pub(crate) struct Session {
    pub(crate) run: Run,
    /// The thread that first used the input.
    pub(crate) reader: Thread,
    pub(crate) breakpoints: Breakpoints,
}

impl Session {
    /// Follows the start-up, with breakpoints if there is a `table`.
    pub(crate) fn reach_input(
        mut run: Run,
        mut table: Option<&mut BlockTable>,
        hook: &mut impl Hook,
    ) -> Result<Self> {
        let mut breakpoints = Breakpoints::new(BlockFilter::All);
        // A breakpoint would spoil code that has yet to be unpacked.
        let is_packed = run.target().unpacked.is_some();
        let reader = run.run_to_input(|run, event| {
            hook.on_event(run, event)?;
            if let Some(table) = table.as_mut().filter(|_| !is_packed) {
                breakpoints.on_event(run, event, table);
            }
            Ok(())
        })?;
        if let Some(table) = table.filter(|_| is_packed) {
            run.threads().for_each(|thread| breakpoints.cover(thread, table));
        }
        Ok(Self { run, reader, breakpoints })
    }

    /// Follows the rest. The processes stay as they are at the end, until the session is dropped.
    pub(crate) fn finish(
        &mut self,
        table: &mut BlockTable,
        options: RunOptions,
        unwinder: &mut Unwinder,
        hook: &mut impl Hook,
    ) -> Result<RunEnd> {
        let exit = if options.ends_at_exit { self.break_at_exit() } else { None };
        let waits = Waits::new(options.sleeps, options.idle_timeout);
        let mut monitors = Monitors::new(&self.run, self.reader, options.limits, waits);
        let status = loop {
            let event = self.run.next_event()?;
            match hook.on_event(&mut self.run, event)? {
                Action::End(status) => break status,
                Action::Discard => {
                    self.run.discard_signal();
                    monitors.excuse_breakpoint();
                }
                _ if exit.is_some_and(|exit| is_hit(exit, event)) => break Status::Finished,
                _ if self.breakpoints.on_event(&mut self.run, event, table) => {
                    monitors.excuse_breakpoint();
                }
                Action::Continue => {
                    if let Some(status) = monitors.on_event(&mut self.run, event, unwinder) {
                        break status;
                    }
                    if let (Event::Signal(thread, _), Some(fault)) = (event, monitors.unhandled())
                        && hook.ends_at_exception(thread, fault)
                    {
                        break Status::Finished;
                    }
                }
            }
        };
        Ok(monitors.end(&self.run, status))
    }

    /// Sets a breakpoint where the user wants runs to end.
    fn break_at_exit(&self) -> Option<Breakpoint> {
        let place = self.run.target().scope.exit_at.as_ref()?;
        Breakpoint::set(self.reader, self.reader.modules().find(place)?).ok()
    }
}

fn is_hit(breakpoint: Breakpoint, event: Event) -> bool {
    let Event::Signal(thread, Signal { number: libc::SIGTRAP, .. }) = event else { return false };
    breakpoint.take_hit(thread).unwrap_or(false)
}
