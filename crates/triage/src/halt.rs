//! Holds the unmodified program where a finding happens, to read its registers or hand it to gdb.
//!
//! The engine's debugger loop runs the program, with the same limits as when the finding was
//! confirmed. This module only adds the hooks that end such a run early: one at the finding's
//! failure, and one at a given execution of an instruction.

use std::io;
use std::time::Duration;

use inscio_address::{Address, Location};
use inscio_engine::debugger::{Action, Hook, PlainRunner, sample_hang};
use inscio_engine::{Fault, Limits, Status, Unwinder};
use inscio_findings::{Finding, Kind};
use inscio_process::{Breakpoint, Call, Event, Run, Signal, Style, Thread};

use crate::Result;

/// The flag that makes the processor trap after one instruction.
const TRAP_FLAG: u64 = 1 << 8;

/// The time that stepping through one execution may take.
const STEP_COST: Duration = Duration::from_micros(500);

/// A program whose one thread stands at a finding. It ends when this is dropped.
pub(crate) struct Halt {
    pub run: Run,
    pub thread: Thread,
    /// The signal that the thread is about to get.
    pub signal: Option<Signal>,
}

impl Halt {
    /// Runs `input` until it fails as `finding` does; `None` if it does not.
    pub fn at_failure(
        runner: &mut PlainRunner,
        limits: Limits,
        finding: &Finding,
        input: &[u8],
    ) -> Result<Option<Self>> {
        let mut hook = FailureHook { finding, unwinder: Unwinder::default(), stop: None };
        for _ in 0..finding.tries() {
            let (mut run, status) = runner.run_with_hook(input, Style::Plain, limits, &mut hook)?;
            if finding.kind == Kind::Hang && status == Status::Hung {
                sample_hang(&mut run, 1, |thread| hook.stop = Some((thread, None)))?;
            }
            if let Some((thread, signal)) = hook.stop {
                return Ok(Some(Self { run, thread, signal }));
            }
        }
        Ok(None)
    }

    /// Runs `input` up to the instruction at `place`, once that has run `earlier` times since the
    /// first use of the input. The surroundings are a traced run's, so that the count is the same.
    pub fn at_execution(
        runner: &mut PlainRunner,
        limits: Limits,
        input: &[u8],
        place: &Location,
        earlier: u64,
    ) -> Result<Option<Self>> {
        let time = limits.time + STEP_COST.saturating_mul(earlier as u32);
        let limits = Limits { time, ..limits };
        let (breakpoint, stepping, arrived) = Default::default();
        let mut hook = ExecutionHook { place, left: earlier, breakpoint, stepping, arrived };
        let (run, _) = runner.run_with_hook(input, Style::Instrumented, limits, &mut hook)?;
        Ok(hook.arrived.map(|thread| Self { run, thread, signal: None }))
    }
}

/// Ends a run where it fails as a finding does, before any handler of the program's has run.
struct FailureHook<'a> {
    finding: &'a Finding,
    unwinder: Unwinder,
    stop: Option<(Thread, Option<Signal>)>,
}

impl FailureHook<'_> {
    fn is_at_place(&mut self, thread: Thread) -> bool {
        self.finding.crash_place().is_on(&self.unwinder.stack_of(thread))
    }

    fn is_failure(&mut self, thread: Thread, signal: Signal) -> bool {
        // Damaged memory fails far from the misuse that the finding is named for, and in many ways.
        if self.finding.is_placed_at_cause() {
            return signal.is_fault();
        }
        // A stack runs out anywhere in its recursion, and a wild jump may leave no stack to go by.
        Some(signal.number) == self.finding.signal
            && (self.finding.kind == Kind::StackExhaustion
                || is_wild_jump(thread, signal)
                || self.is_at_place(thread))
    }
}

impl Hook for FailureHook<'_> {
    fn on_event(&mut self, _: &mut Run, event: Event) -> inscio_process::Result<Action> {
        let Finding { kind, exception, source_line, .. } = self.finding;
        self.stop = match event {
            Event::Signal(thread, signal) if self.is_failure(thread, signal) => {
                Some((thread, Some(signal)))
            }
            // A Windows program that fails fast aborts by a fault, which no handler gets.
            Event::Signal(thread, Signal { number: libc::SIGSEGV, .. })
                if *kind == Kind::Abort && exception.is_some() && self.is_at_place(thread) =>
            {
                Some((thread, None))
            }
            // A program that has panicked is about to exit.
            Event::Call(thread, Call { number: libc::SYS_exit_group, arguments, .. })
                if source_line.is_some() && arguments[0] != 0 =>
            {
                thread.skip_call(0)?;
                Some((thread, None))
            }
            Event::Return(thread, ..) if *kind == Kind::OutOfMemory && self.is_at_place(thread) => {
                Some((thread, None))
            }
            _ => return Ok(Action::Continue),
        };
        Ok(Action::End(Status::Finished))
    }

    /// Windows raises what would be a `SIGABRT` with no signal.
    fn ends_at_exception(&mut self, thread: Thread, fault: &Fault) -> bool {
        let is_same = self.finding.kind == Kind::Abort && fault.exception == self.finding.exception;
        self.stop = is_same.then_some((thread, None));
        is_same
    }
}

/// Whether a thread has jumped to where there is no code.
fn is_wild_jump(thread: Thread, signal: Signal) -> bool {
    signal.number == libc::SIGSEGV
        && thread.registers().is_ok_and(|registers| registers.rip == signal.address)
}

/// Lets an instruction run a number of times, and ends the run before the next.
struct ExecutionHook<'a> {
    place: &'a Location,
    /// How many more executions are let through.
    left: u64,
    breakpoint: Option<Breakpoint>,
    /// The thread that is being stepped through one of those, while the breakpoint is out.
    stepping: Option<Thread>,
    arrived: Option<Thread>,
}

impl ExecutionHook<'_> {
    fn on_trap(&mut self, thread: Thread, breakpoint: Breakpoint) -> io::Result<Action> {
        if self.stepping == Some(thread) {
            // A repeated instruction traps after each round.
            if Address(thread.registers()?.rip) != breakpoint.address {
                set_single_step(thread, false)?;
                self.stepping = None;
                Breakpoint::set(thread, breakpoint.address)?;
            }
        } else if !breakpoint.take_hit(thread)? {
            return Ok(Action::Continue);
        } else if self.left == 0 {
            self.arrived = Some(thread);
            return Ok(Action::End(Status::Finished));
        } else {
            self.left -= 1;
            self.stepping = Some(thread);
            set_single_step(thread, true)?;
        }
        Ok(Action::Discard)
    }
}

impl Hook for ExecutionHook<'_> {
    fn on_event(&mut self, _: &mut Run, event: Event) -> inscio_process::Result<Action> {
        match (event, self.breakpoint) {
            // Its module may be loaded only later.
            (Event::Input(thread) | Event::Return(thread, ..), None) => {
                let address = thread.modules().find(self.place);
                self.breakpoint = address.and_then(|address| Breakpoint::set(thread, address).ok());
            }
            (Event::Signal(thread, Signal { number: libc::SIGTRAP, .. }), Some(breakpoint)) => {
                return Ok(self.on_trap(thread, breakpoint)?);
            }
            _ => {}
        }
        Ok(Action::Continue)
    }
}

fn set_single_step(thread: Thread, is_on: bool) -> io::Result<()> {
    let mut registers = thread.registers()?;
    registers.eflags &= !TRAP_FLAG;
    registers.eflags |= if is_on { TRAP_FLAG } else { 0 };
    thread.set_registers(&registers)
}
