//! Runs the unmodified program, contained, and holds it where a finding happens.

mod breakpoint;

use std::time::Duration;

use inscio_address::{Location, ModuleMap};
use inscio_engine::windows::Monitor;
use inscio_engine::{Limits, Target, Unwinder};
use inscio_findings::{Finding, Kind};
use inscio_process::{Call, Event, Launcher, Run, Signal, Style, Thread};

use self::breakpoint::{Breakpoint, Trap};
use crate::Result;

/// How long a program that has had all its input may only wait.
const PATIENCE: Duration = Duration::from_secs(6);

/// A run that gets less of a processor than this share still ends in time.
const SLOWEST_SHARE: u32 = 10;

/// The time that letting one execution past a breakpoint may take.
const BREAKPOINT_COST: Duration = Duration::from_micros(500);

const FAULTS: [i32; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGABRT, libc::SIGFPE, libc::SIGILL];

/// A program whose one thread stands at a finding. It ends when this is dropped.
pub(crate) struct Halt {
    pub run: Run,
    pub thread: Thread,
    /// The signal that the thread is about to get.
    pub signal: Option<Signal>,
    _launcher: Launcher,
}

impl Halt {
    /// Runs `input` until it fails as `finding` does; `None` if it does not.
    pub fn at_failure(
        target: &Target,
        limits: Limits,
        finding: &Finding,
        input: &[u8],
    ) -> Result<Option<Self>> {
        let mut launcher = Launcher::new(target)?;
        for _ in 0..finding.tries() {
            let mut run = launcher.start(input, Style::Plain)?;
            if let Some((thread, signal)) = follow(&mut run, limits, finding)? {
                return Ok(Some(Self { run, thread, signal, _launcher: launcher }));
            }
        }
        Ok(None)
    }

    /// Runs `input` up to the instruction at `place`, once that has run `earlier` times since the
    /// first use of the input. The surroundings are a traced run's, so that the count is the same.
    pub fn at_execution(
        target: &Target,
        limits: Limits,
        input: &[u8],
        place: &Location,
        earlier: u64,
    ) -> Result<Option<Self>> {
        let mut launcher = Launcher::new(target)?;
        // This settles how the program's symbols must be bound.
        launcher.stop_at_input(input)?;
        let mut run = launcher.start(input, Style::Instrumented)?;
        let time = limits.time + BREAKPOINT_COST.saturating_mul(earlier as u32);
        let (mut breakpoint, mut deadline) = (None::<Breakpoint>, None);
        loop {
            let event = run.next_event()?;
            if let Event::Input(_) = event {
                deadline = Some(Deadline::new(&run, Limits { time, ..limits }));
            }
            match (event, &mut breakpoint) {
                // Its module may be loaded only later.
                (Event::Input(thread) | Event::Return(thread, ..), None) if deadline.is_some() => {
                    breakpoint = Breakpoint::set(thread, place, earlier);
                }
                (Event::Signal(thread, Signal { number: libc::SIGTRAP, .. }), Some(breakpoint)) => {
                    match breakpoint.on_trap(thread).map_err(inscio_process::Error::from)? {
                        Trap::Foreign => {}
                        Trap::Passed => run.discard_signal(),
                        Trap::Arrived => {
                            return Ok(Some(Self {
                                run,
                                thread,
                                signal: None,
                                _launcher: launcher,
                            }));
                        }
                    }
                }
                (Event::Tick, _) if deadline.is_some_and(|it| it.has_passed(&run)) => {
                    return Ok(None);
                }
                (Event::Ended(_), _) => return Ok(None),
                _ => {}
            }
        }
    }

    /// The stack of the thread that stands still.
    pub fn frames(&self) -> Vec<Location> {
        stack(self.thread, &mut Unwinder::default())
    }

    /// Leaves the process, stopped, for another debugger to attach to.
    pub fn release(&mut self) -> Result<()> {
        Ok(self.run.release(self.thread)?)
    }
}

fn follow(
    run: &mut Run,
    limits: Limits,
    finding: &Finding,
) -> Result<Option<(Thread, Option<Signal>)>> {
    let mut unwinder = Unwinder::default();
    let mut is_there =
        |thread| finding.own_frame().is_none_or(|own| stack(thread, &mut unwinder).contains(own));
    let is_panic = finding.source_line.is_some();
    let (mut deadline, mut exceptions) = (None, None::<Monitor>);
    loop {
        let event = run.next_event()?;
        if let Some(exceptions) = &mut exceptions {
            exceptions.on_event(run, event, &mut Unwinder::default());
            let is_it = exceptions.unhandled().is_some_and(|it| it.exception == finding.exception);
            match event {
                Event::Signal(thread, _) if is_it => return Ok(Some((thread, None))),
                // No handler gets a failing fast.
                Event::Signal(thread, Signal { number: libc::SIGSEGV, .. }) if is_there(thread) => {
                    return Ok(Some((thread, None)));
                }
                _ => {}
            }
        }
        match event {
            Event::Input(reader) => {
                deadline = Some(Deadline::new(run, limits));
                // Windows raises what would be a `SIGABRT` with no signal.
                exceptions =
                    (finding.kind == Kind::Abort).then(|| Monitor::new(run, reader)).flatten();
            }
            // Damaged memory fails far from the misuse that the finding is named for, and in many ways.
            Event::Signal(thread, signal)
                if finding.heap.is_some() && FAULTS.contains(&signal.number) =>
            {
                return Ok(Some((thread, Some(signal))));
            }
            Event::Signal(thread, signal)
                if Some(signal.number) == finding.signal
                    // A stack runs out anywhere in its recursion.
                    && (finding.kind == Kind::StackExhaustion
                        || is_astray(thread, signal)
                        || is_there(thread)) =>
            {
                return Ok(Some((thread, Some(signal))));
            }
            Event::Signal(thread, Signal { number: libc::SIGSTOP, .. })
                if finding.kind == Kind::Hang =>
            {
                return Ok(Some((thread, None)));
            }
            Event::Call(thread, Call { number: libc::SYS_exit_group, arguments })
                if is_panic && arguments[0] != 0 =>
            {
                thread.skip_call(0).map_err(inscio_process::Error::from)?;
                return Ok(Some((thread, None)));
            }
            Event::Return(thread, ..) if finding.kind == Kind::OutOfMemory && is_there(thread) => {
                return Ok(Some((thread, None)));
            }
            Event::Tick if deadline.is_some_and(|deadline| deadline.has_passed(run)) => {
                let busy = run.threads().find(|thread| !thread.is_waiting());
                // The one signal that it cannot block.
                if finding.kind != Kind::Hang || !busy.is_some_and(|t| t.send(libc::SIGSTOP)) {
                    return Ok(None);
                }
            }
            Event::Ended(_) => return Ok(None),
            _ => {}
        }
    }
}

/// When a run has had its time.
#[derive(Clone, Copy)]
struct Deadline {
    busy: Duration,
    awake: Duration,
    asleep: Duration,
}

impl Deadline {
    fn new(run: &Run, limits: Limits) -> Self {
        let usage = run.usage();
        Self {
            busy: usage.busy + limits.time,
            awake: usage.awake + limits.time.saturating_mul(SLOWEST_SHARE),
            asleep: usage.asleep + PATIENCE,
        }
    }

    fn has_passed(self, run: &Run) -> bool {
        let usage = run.usage();
        usage.busy > self.busy || usage.awake > self.awake || usage.asleep > self.asleep
    }
}

/// Whether a thread has jumped to where there is no code, which may leave no stack to go by.
fn is_astray(thread: Thread, signal: Signal) -> bool {
    signal.number == libc::SIGSEGV
        && thread.registers().is_ok_and(|registers| registers.rip == signal.address)
}

fn modules(thread: Thread) -> ModuleMap {
    inscio_process::modules(thread.id()).unwrap_or_default()
}

fn stack(thread: Thread, unwinder: &mut Unwinder) -> Vec<Location> {
    let Ok((rip, general)) = thread.general_registers() else { return Vec::new() };
    let mut read = |address| thread.read_bytes(address, 8).try_into().ok().map(u64::from_le_bytes);
    unwinder.frames(rip, &general, &mut read, &modules(thread))
}
