//! Follows one run to its end, and says what that end was.

use std::time::{Duration, Instant};

use inscio_address::{Address, Location};
use inscio_process::{Call, End, Event, Memory, Run, Signal, Style, Thread};

use super::appetite::Appetite;
use super::breakpoints::{BlockTable, Breakpoints, INT3, Which};
use super::faults::{self, Crash, FaultMonitor};
use super::growth::Growth;
use super::waits::Waits;
use crate::windows::{Monitor, STACK_OVERFLOW, Seen};
use crate::{Limits, Result, Status, Unwinder};

/// The processor time that a breakpoint may cost the program, and that is not held against it.
const BREAKPOINT_COST: Duration = Duration::from_micros(100);

/// A run that gets less of a processor than this share, on a loaded machine, still ends in time.
const SLOWEST_SHARE: u32 = 10;

/// What a run may do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rules {
    pub(super) limits: Limits,
    /// How long it may only wait before it counts as finished.
    pub(super) patience: Duration,
    pub(super) style: Style,
    /// Whether it ends at the place that the user gave with `--exit-at`.
    pub(super) ends_at_exit: bool,
}

/// Sees each event of a run first. Once the input is used, it can end the run with a status.
pub(super) type Observer<'a> =
    &'a mut dyn FnMut(&Run, Event) -> inscio_process::Result<Option<Status>>;

/// How a run ended.
#[derive(Debug)]
pub(super) struct Ending {
    pub(super) status: Status,
    /// Whether it crashed because its stack ran out.
    pub(super) stack_exhausted: bool,
    /// For a plain run that ran out of memory, where it asked for more.
    pub(super) frames: Vec<Location>,
    /// From the first use of the input, without the time that it only waited.
    pub(super) time: Duration,
    /// How long it waited in all, if it then came to an end by itself.
    pub(super) slept: Duration,
    /// Whether it may leave something that only the end of its whole process tree clears.
    pub(super) leaves_remains: bool,
}

/// A run that has come to its input.
#[derive(Debug)]
pub(super) struct Session {
    pub(super) run: Run,
    /// The thread that first used the input.
    pub(super) reader: Thread,
    pub(super) breakpoints: Breakpoints,
}

impl Session {
    /// Follows the start-up, with breakpoints if there is a `table`.
    pub(super) fn reach_input(
        run: Run,
        table: Option<&mut BlockTable>,
    ) -> inscio_process::Result<Self> {
        Self::reach_input_observed(run, table, &mut |_, _| Ok(None))
    }

    /// The same, with an observer.
    pub(super) fn reach_input_observed(
        mut run: Run,
        mut table: Option<&mut BlockTable>,
        observer: Observer,
    ) -> inscio_process::Result<Self> {
        let mut breakpoints = Breakpoints::new(Which::All);
        loop {
            let event = run.next_event()?;
            observer(&run, event)?;
            match (event, &mut table) {
                (Event::Input(reader), _) => return Ok(Self { run, reader, breakpoints }),
                (event, Some(table)) => {
                    _ = keep_breakpoints(&mut breakpoints, &mut run, event, table)
                }
                _ => {}
            }
        }
    }

    /// Sets a breakpoint where the user wants runs to end.
    fn break_at_exit(&self) -> Option<Address> {
        let place = self.run.target().scope.exit_at.as_ref()?;
        let address = inscio_process::modules(self.reader.id()).ok()?.find(place)?;
        Memory::open(self.reader.id()).ok()?.write(address, &[INT3]).ok().map(|()| address)
    }

    /// Follows the rest. The processes stay as they are at the end, until the session is dropped.
    pub(super) fn finish(
        &mut self,
        table: &mut BlockTable,
        rules: Rules,
        unwinder: &mut Unwinder,
    ) -> Result<Ending> {
        self.finish_observed(table, rules, unwinder, &mut |_, _| Ok(None))
    }

    /// The same, with an observer.
    pub(super) fn finish_observed(
        &mut self,
        table: &mut BlockTable,
        rules: Rules,
        unwinder: &mut Unwinder,
        observer: Observer,
    ) -> Result<Ending> {
        let started = Instant::now();
        let mut faults = FaultMonitor::default();
        let mut growth = Growth::new(self.run.threads(), rules.limits.memory);
        let mut appetite = Appetite::new(rules.limits.memory);
        let mut waits = Waits::new(rules);
        let (mut allowed, mut slept) = (rules.limits.time, Duration::ZERO);
        let (mut stack_exhausted, mut frames) = (false, Vec::new());
        let mut crashed = |crash: Crash| {
            stack_exhausted = crash.stack_exhausted;
            Status::Crashed(Box::new(crash.fault))
        };
        let exit = if rules.ends_at_exit { self.break_at_exit() } else { None };
        let mut exceptions = Monitor::new(&self.run, self.reader);
        let status = loop {
            let event = self.run.next_event()?;
            if let Some(status) = observer(&self.run, event)? {
                break status;
            }
            if let (Event::Signal(thread, Signal { number: libc::SIGTRAP, .. }), Some(exit)) =
                (event, exit)
                && thread.registers().is_ok_and(|registers| Address(registers.rip) == exit + 1)
            {
                break Status::Finished;
            }
            let usage = self.run.usage();
            if keep_breakpoints(&mut self.breakpoints, &mut self.run, event, table) {
                allowed += BREAKPOINT_COST;
                continue;
            }
            match exceptions.as_mut().map(|it| it.on_event(&mut self.run, event, unwinder)) {
                Some(Seen::Crash(fault)) => {
                    break crashed(Crash {
                        stack_exhausted: fault.exception == Some(STACK_OVERFLOW),
                        fault,
                    });
                }
                Some(Seen::Exception) => continue,
                Some(Seen::Nothing) | None => {}
            }
            match event {
                _ if appetite.is_excessive(&self.run, event) => break Status::OutOfMemory,
                Event::Signal(thread, signal) => {
                    if let Some(crash) = faults.on_signal(thread, signal, unwinder) {
                        break crashed(crash);
                    }
                }
                Event::Call(thread, Call { number: libc::SYS_exit_group, .. }) => {
                    if let Some(crash) = faults.on_exit(thread, unwinder) {
                        break crashed(crash);
                    }
                }
                Event::Call(thread, call) => waits.on_call(&self.run, thread, &call),
                Event::Return(thread, call, result) => {
                    waits.on_return(&self.run, thread);
                    if growth.is_exceeded_by(thread, &call, result) {
                        if rules.style == Style::Plain {
                            frames = faults::stack(thread, unwinder);
                        }
                        break Status::OutOfMemory;
                    }
                }
                Event::Forked(parent, child) => growth.inherit(parent.process(), child),
                Event::Exec(thread) => growth.restart(thread),
                Event::Tick
                    if usage.busy > allowed
                        || usage.awake > allowed.saturating_mul(SLOWEST_SHARE) =>
                {
                    break Status::Hung;
                }
                Event::Tick if waits.is_finished(&self.run) => break Status::Finished,
                Event::Ended(end) => {
                    slept = usage.asleep;
                    break match end {
                        End::Exited(code) => Status::Exited(code),
                        End::Killed(signal) => Status::Killed(signal),
                    };
                }
                _ => {}
            }
        };
        let time = started.elapsed().saturating_sub(self.run.usage().asleep);
        let leaves_remains = appetite.leaves_remains(&self.run);
        Ok(Ending { status, stack_exhausted, frames, time, slept, leaves_remains })
    }
}

/// Keeps breakpoints in step with what the program loads. True if `event` was a breakpoint's.
fn keep_breakpoints(
    breakpoints: &mut Breakpoints,
    run: &mut Run,
    event: Event,
    table: &mut BlockTable,
) -> bool {
    match event {
        Event::Signal(thread, signal) if breakpoints.take_hit(thread, signal, table).is_some() => {
            run.discard_signal();
            return true;
        }
        Event::Exec(thread) => {
            breakpoints.forget(thread.process());
            breakpoints.cover(thread, table);
        }
        Event::Forked(parent, child) => {
            breakpoints.inherit(child, breakpoints.placement(parent.process()))
        }
        Event::Gone(process, _) => breakpoints.forget(process),
        Event::Return(thread, Call { number: libc::SYS_mmap, arguments }, start @ 0..) => {
            let [_, length, protection, flags, ..] = arguments;
            if protection as i32 & libc::PROT_EXEC != 0 && flags as i32 & libc::MAP_ANONYMOUS == 0 {
                let start = Address(start as u64);
                breakpoints.cover_range(thread, start..start + length, table);
            }
        }
        // Wine reads a section in, and then lets it run.
        Event::Return(thread, Call { number: libc::SYS_mprotect, arguments }, 0) => {
            let [start, length, protection, ..] = arguments;
            if protection as i32 == libc::PROT_READ | libc::PROT_EXEC
                && run.target().platform.wine().is_some()
            {
                breakpoints.cover_range(thread, Address(start)..Address(start) + length, table);
            }
        }
        _ => {}
    }
    false
}
