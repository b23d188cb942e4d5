//! Decides, event by event, whether a run has ended and how.
//!
//! Each way to end has its own monitor: a fault, a Windows exception, too much memory, too much
//! time, and a program that only waits. A new thing to watch for in real runs is one more field
//! here.

use std::time::{Duration, Instant};

use inscio_process::{Call, End, Event, Run, Thread};

use super::faults::{FatalFault, FaultMonitor};
use super::memory::{DataLimit, FootprintLimit};
use super::waits::Waits;
use crate::windows::{self, STACK_OVERFLOW, Seen};
use crate::{Fault, Limits, Status, Unwinder};

/// The processor time that a breakpoint may cost the program, and that is not held against it.
const BREAKPOINT_COST: Duration = Duration::from_micros(100);

/// On a loaded machine a run may take this many times its limit in real time, and no more.
const MAX_SLOWDOWN: u32 = 10;

/// How a run ended.
#[derive(Debug)]
pub(crate) struct RunEnd {
    pub(crate) status: Status,
    /// Whether it crashed because its stack ran out.
    pub(super) stack_exhausted: bool,
    /// The thread that has just asked for too much memory, if one has.
    pub(super) allocating: Option<Thread>,
    /// From the first use of the input, without the time that it only waited.
    pub(super) time: Duration,
    /// How long it waited in all, if it then came to an end by itself.
    pub(super) slept: Duration,
    /// Whether it may leave something that only the end of its whole process tree clears.
    pub(super) leaves_remains: bool,
}

/// The monitors of one run, from its first use of the input.
pub(super) struct Monitors {
    faults: FaultMonitor,
    exceptions: Option<windows::Monitor>,
    data: DataLimit,
    footprint: FootprintLimit,
    waits: Waits,
    started: Instant,
    time_limit: Duration,
    stack_exhausted: bool,
    allocating: Option<Thread>,
}

impl Monitors {
    pub(super) fn new(run: &Run, reader: Thread, limits: Limits, waits: Waits) -> Self {
        Self {
            started: Instant::now(),
            faults: FaultMonitor::default(),
            data: DataLimit::new(run.threads(), limits.memory),
            footprint: FootprintLimit::new(limits.memory),
            exceptions: windows::Monitor::new(run, reader),
            waits,
            time_limit: limits.time,
            stack_exhausted: false,
            allocating: None,
        }
    }

    /// Gives the run back the time that the hit of a breakpoint has cost it.
    pub(super) fn excuse_breakpoint(&mut self) {
        self.time_limit += BREAKPOINT_COST;
    }

    /// The last exception of a Windows program that no handler took.
    pub(super) fn unhandled(&self) -> Option<&Fault> {
        self.exceptions.as_ref()?.unhandled()
    }

    /// The run's status, if `event` ends it.
    pub(super) fn on_event(
        &mut self,
        run: &mut Run,
        event: Event,
        unwinder: &mut Unwinder,
    ) -> Option<Status> {
        match self.exceptions.as_mut().map(|monitor| monitor.on_event(run, event, unwinder)) {
            Some(Seen::Crash(fault)) => {
                let stack_exhausted = fault.exception == Some(STACK_OVERFLOW);
                return Some(self.crashed(FatalFault { fault, stack_exhausted }));
            }
            Some(Seen::Exception) => return None,
            Some(Seen::Nothing) | None => {}
        }
        match event {
            _ if self.footprint.is_exceeded(run, event) => return Some(Status::OutOfMemory),
            Event::Signal(thread, signal) => {
                return self.faults.on_signal(thread, signal, unwinder).map(|it| self.crashed(it));
            }
            Event::Call(thread, Call { number: libc::SYS_exit_group, .. }) => {
                return self.faults.on_exit(thread, unwinder).map(|it| self.crashed(it));
            }
            Event::Call(thread, call) => self.waits.on_call(run, thread, &call),
            Event::Return(thread, call, result) => {
                self.waits.on_return(run, thread);
                if self.data.is_exceeded_by(thread, &call, result) {
                    self.allocating = Some(thread);
                    return Some(Status::OutOfMemory);
                }
            }
            Event::Forked(parent, child) => self.data.inherit(parent.process(), child),
            Event::Exec(thread) => self.data.restart(thread),
            Event::Tick if self.is_out_of_time(run) => return Some(Status::Hung),
            Event::Tick if self.waits.is_finished(run) => return Some(Status::Finished),
            Event::Ended(end) => return Some(end.into()),
            _ => {}
        }
        None
    }

    pub(super) fn end(self, run: &Run, status: Status) -> RunEnd {
        // The process may go to gdb, which knows nothing of our breakpoints.
        self.exceptions.into_iter().for_each(windows::Monitor::remove_breakpoints);
        let asleep = run.usage().asleep;
        let has_ended_itself = matches!(status, Status::Exited(_) | Status::Killed(_));
        RunEnd {
            status,
            stack_exhausted: self.stack_exhausted,
            allocating: self.allocating,
            time: self.started.elapsed().saturating_sub(asleep),
            slept: if has_ended_itself { asleep } else { Duration::ZERO },
            leaves_remains: self.footprint.leaves_remains(run),
        }
    }

    fn is_out_of_time(&self, run: &Run) -> bool {
        let usage = run.usage();
        usage.busy > self.time_limit || usage.awake > self.time_limit.saturating_mul(MAX_SLOWDOWN)
    }

    fn crashed(&mut self, crash: FatalFault) -> Status {
        self.stack_exhausted = crash.stack_exhausted;
        Status::Crashed(Box::new(crash.fault))
    }
}

impl From<End> for Status {
    fn from(end: End) -> Self {
        match end {
            End::Exited(code) => Self::Exited(code),
            End::Killed(signal) => Self::Killed(signal),
        }
    }
}
