//! One process with the agent in it: giving it a job, and serving it until that is done.
//!
//! The agent runs inputs by itself, and stops only for what it cannot do from inside the process,
//! such as translating code or unwinding a stack. Each such request is answered here. The process
//! is not trusted: if it dies, sticks or makes no sense, the session is [`Lost`] and another
//! starts.

use std::sync::atomic::Ordering;
use std::time::Duration;

use inscio_address::{Address, Format, Location};
use inscio_agent::layout::{
    CheckEvent, Command, Context, Detector, Ending, ExitKind, INPUTS, Job, Judge, MAX_BATCH,
    Report, Request, RunResult, ServerSocket, Shared, Unmodelled, WindowsRoutine, reg,
};
use inscio_process::{Launcher, Memory, Stopped};

use super::first_use::FirstUse;
use super::handover::{describe_call, describe_event, describe_failure, describe_instruction};
use super::inject::inject;
use super::intercept::Interceptor;
use super::prefix::Prefix;
use super::probes::Probes;
use super::recording::Recording;
use super::remote::{Remote, field};
use super::translate::{Cache, Code, Level, Region};
use super::watchdog::Watchdog;
use crate::heap::globals;
use crate::unwind::{self, StackFrame};
use crate::{
    Error, Fault, Limits, Result, SampledFrame, Status, Unwinder, effort, interrupt_flag, windows,
};

/// How long the host sleeps before it looks at the process.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The usual nanoseconds for the host's parts in a run.
const REQUEST_EFFORT: u64 = 8_000;
const TRANSLATION_EFFORT: u64 = 15_000;
const UNWINDING_EFFORT: u64 = 30_000;
const START_EFFORT: u64 = 20_000_000;

/// Why a run is handed over if the agent makes no sense.
pub const OVERWRITTEN: &str = "a write to the agent's memory";

/// Why a job was not done. The process is of no more use.
#[derive(Debug)]
pub enum Lost {
    Interrupted,
    /// One run took far longer than its fuel can explain.
    Stuck,
    /// One run touched far more memory than it asked for.
    OutOfMemory,
    /// It died, or said something that makes no sense.
    Broken(String),
}

/// Where a session takes its snapshot, and what for.
#[derive(Clone, Copy, Default)]
pub struct Start {
    /// At the program's entry point, and not at its first use of the input.
    pub is_at_entry: bool,
    /// The bits of the detectors that are on.
    pub detectors: u32,
    /// For a server that starts at its entry point, the socket that is to get the input.
    pub server_socket: Option<ServerSocket>,
}

/// What a detector in the agent has reported, with the stack there.
pub struct Reported {
    pub report: Report,
    pub frames: Vec<Location>,
    /// For a frame's guard, the place that its function has come to. For a distance, what has gone it.
    pub owner: Option<Location>,
}

/// What a job is to do.
pub struct Task<'a> {
    pub command: Command,
    pub level: Level,
    pub limits: Limits,
    pub keep_output: bool,
    pub keep_probes: bool,
    /// Whether what its runs reach is seen from now on, by `judge`.
    pub remembers: bool,
    pub judge: Judge,
    /// What is added to the cost of a run that ends early.
    pub postponed_fuel: u64,
    // These are as in `Job`.
    pub ends_early: bool,
    pub sample_fuel: u64,
    pub last_call: u64,
    pub recording: Option<Recording<'a>>,
}

impl Task<'_> {
    pub fn new(command: Command, level: Level, limits: Limits) -> Self {
        Self {
            command,
            level,
            limits,
            keep_output: false,
            keep_probes: false,
            remembers: true,
            judge: Judge::RealRuns,
            ends_early: false,
            postponed_fuel: 0,
            sample_fuel: 0,
            last_call: 0,
            recording: None,
        }
    }
}

pub struct Session {
    process: Stopped,
    pub cache: Cache,
    /// What the program wrote to standard output and standard error before the snapshot.
    pub printed: [Vec<u8>; 2],
    unwinder: Unwinder,
    /// The last fault that may have ended a run.
    fault: Option<Box<Fault>>,
    /// The run of this job that last had a fault, and its stack pointer then.
    last_fault: Option<(usize, u64)>,
    /// What detectors have reported, each with its run's place in the batch.
    pub reports: Vec<(usize, Reported)>,
    pub(super) interceptor: Interceptor,
    pub(super) first_use: FirstUse,
    /// Whether the agent holds a snapshot there.
    pub(super) has_advanced: bool,
    pub(super) prefix: Option<Prefix>,
    /// The start and the size of each global variable that is watched.
    pub(super) globals: Vec<[u64; 2]>,
}

impl Session {
    /// Takes the snapshot of `process`, which `launcher` has stopped.
    pub fn start(
        mut process: Stopped,
        launcher: &Launcher,
        start: Start,
        probes: &mut Probes,
    ) -> Result<Self> {
        effort::spend(START_EFFORT);
        let printed = [process.stdout(), process.stderr()];
        let (leader, modules) = (process.threads()[0].id(), process.modules()?);
        let (zone, server) =
            inject(&mut process, launcher.target()).map_err(|error| match error {
                // Such as a seccomp filter of the program's own that forbids the calls made for us.
                Error::Process(inscio_process::Error::Io(cause)) | Error::Io(cause) => {
                    Error::NoSnapshot(format!("the agent cannot be put into it: {cause}"))
                }
                other => other,
            })?;
        let shared = zone.shared();
        let code = Code::new(
            leader,
            Memory::open(leader)?,
            modules,
            server,
            field!(shared, setup.arenas).get(),
        );
        probes.share(field!(shared, coverage));
        field!(shared, setup.date).set(launcher.date().unwrap_or(0));
        field!(shared, checks.enabled).set(start.detectors);
        start.server_socket.into_iter().for_each(|it| field!(shared, checks.server_socket).set(it));
        let watches_globals = start.detectors & Detector::Globals.bit() != 0;
        let globals = if watches_globals { globals::find(code.modules()) } else { Vec::new() };
        process.detach()?;
        let scope = launcher.target().scope.clone();
        let cache = Cache::new(zone, code, scope, start.detectors);
        let (unwinder, fault, last_fault, reports, interceptor, first_use, has_advanced) =
            Default::default();
        let mut session = Self {
            globals,
            process,
            cache,
            printed,
            unwinder,
            fault,
            last_fault,
            reports,
            interceptor,
            first_use,
            has_advanced,
            prefix: None,
        };
        session.share_globals();
        match session.serve(Watchdog::new(Duration::ZERO, u64::MAX), probes, None) {
            Ok(()) => Ok(session),
            Err(Lost::Interrupted) => Err(inscio_process::Error::Interrupted.into()),
            Err(Lost::Stuck | Lost::OutOfMemory) => {
                Err(Error::NoSnapshot("the agent did not start".into()))
            }
            Err(Lost::Broken(why)) => Err(Error::NoSnapshot(why)),
        }
    }

    /// Whether its process was the program's only one.
    pub fn is_alone(&self) -> bool {
        field!(self.shared(), setup.is_alone).get() != 0
    }

    pub fn shared(&self) -> Remote<'_, Shared> {
        self.cache.zone().shared()
    }

    /// The place in the batch of the run that the agent says it is at. It may be any number.
    pub fn completed(&self) -> usize {
        field!(self.shared(), completed).get() as usize
    }

    /// What the agent has kept of standard output, or with `stream` 1 of standard error.
    pub fn output(&self, stream: usize) -> Vec<u8> {
        let output = field!(self.shared(), output).at(stream);
        field!(output, bytes).first(field!(output, length).get() as usize)
    }

    fn context(&self) -> Context {
        field!(self.shared(), cpu.context).get()
    }

    /// Hands over as many of `inputs` as there is room for, and returns their number.
    pub fn load<'a>(&mut self, inputs: impl Iterator<Item = &'a [u8]>) -> usize {
        let (mut end, mut count) = (0, 0);
        for input in inputs.take(MAX_BATCH) {
            if (end + input.len()) as u64 > INPUTS.end - INPUTS.start {
                break;
            }
            self.cache.zone_mut().write(INPUTS.start + end as u64, input);
            end += input.len();
            field!(self.shared(), ends).at(count).set(end as u32);
            count += 1;
        }
        count
    }

    /// Has the agent carry out `task` on the loaded inputs from `first` up to `end`.
    pub fn work(
        &mut self,
        task: Task<'_>,
        first: usize,
        end: usize,
        probes: &mut Probes,
    ) -> Result<(), Lost> {
        let job = Job {
            command: task.command as u32,
            first: first as u32,
            end: end as u32,
            tracing: (task.level == Level::Trace).into(),
            keep_output: task.keep_output.into(),
            keep_probes: task.keep_probes.into(),
            judge: task.judge as u32,
            ends_early: task.ends_early.into(),
            logs_all_arguments: matches!(task.recording, Some(Recording::Arguments(_))).into(),
            fuel: task.limits.fuel,
            sample_fuel: task.sample_fuel,
            last_call: task.last_call,
            memory: task.limits.memory,
            dispatchers: self.cache.select(task.level),
        };
        self.last_fault = None;
        self.interceptor.share(field!(self.shared(), interception));
        let shared = self.shared();
        field!(shared, job).set(job);
        field!(shared, completed).set(job.first);
        for stream in 0..2 {
            field!(field!(shared, output).at(stream), length).set(0);
        }
        self.cache.zone().give_turn();
        self.serve(Watchdog::new(task.limits.time, task.limits.memory), probes, task.recording)
    }

    fn serve(
        &mut self,
        mut watchdog: Watchdog,
        probes: &mut Probes,
        mut recording: Option<Recording>,
    ) -> Result<(), Lost> {
        loop {
            self.wait(&mut watchdog)?;
            effort::spend(REQUEST_EFFORT);
            let request = field!(self.shared(), request).get();
            let [first, second, third, fourth] = field!(self.shared(), arguments).get();
            let nonsense = || Lost::Broken("the program overwrote the agent's memory".into());
            self.cache.enter_layer(field!(self.shared(), layer).get()).ok_or_else(nonsense)?;
            let answer = match Request::from_code(request).ok_or_else(nonsense)? {
                Request::Idle => {
                    // Between jobs, an address is taken to be of the program that reads the input.
                    let layer = field!(self.shared(), readers_layer).get();
                    self.cache
                        .enter_layer(layer)
                        .filter(|()| !self.cache.code.is_in_server())
                        .or_else(|| self.cache.enter_layer(0));
                    recording.as_mut().map(|recording| recording.drain(&mut self.cache));
                    self.cache.log_all_comparisons();
                    return Ok(());
                }
                Request::Translate => {
                    effort::spend(TRANSLATION_EFFORT);
                    let kind = ExitKind::from_code(second as u32).ok_or_else(nonsense)?;
                    let region = Region { end: third, can_change: fourth != 0 };
                    self.cache.translate(first, kind, region, probes)
                }
                Request::CodeChanged => {
                    self.cache.note_changed(first..second);
                    0
                }
                Request::Locate => self.locate(first, recording.as_mut()).ok_or_else(nonsense)?,
                Request::TakeStack => {
                    self.take_stack(first as i32, second);
                    0
                }
                Request::TakeException => self
                    .take_exception(WindowsRoutine::from_code(first as u32).ok_or_else(nonsense)?),
                Request::Image => {
                    self.cache.code.note_image(Address(first), second);
                    0
                }
                Request::Module => {
                    self.cache.place_module(first, second..third, fourth != 0).unwrap_or(0)
                }
                Request::Report => {
                    let report = field!(self.shared(), checks.report).get();
                    CheckEvent::from_code(report.event).ok_or_else(nonsense)?;
                    let reported = self.reported(report);
                    self.reports.extend(reported.map(|it| (self.completed(), it)));
                    0
                }
                Request::CallEntered => {
                    self.interceptor.on_entry(&self.context(), second != 0, &self.cache.code.memory)
                }
                Request::CallReturned => {
                    let result = self.interceptor.on_return(first as i64, &self.cache.code.memory);
                    // A full log ends the interception.
                    self.interceptor.share(field!(self.shared(), interception));
                    result as u64
                }
                Request::Drain => {
                    recording.as_mut().ok_or_else(nonsense)?.drain(&mut self.cache).into()
                }
                Request::Registers => {
                    recording.as_mut().ok_or_else(nonsense)?.add_registers(&mut self.cache);
                    0
                }
                Request::Sample => {
                    let frames = self.sampled_frames();
                    recording.as_mut().ok_or_else(nonsense)?.add_stack(first, frames);
                    0
                }
                Request::Exhausted => {
                    return Err(Lost::Broken(
                        "more kinds of mapping than one process can keep".into(),
                    ));
                }
                Request::Broken => return Err(Lost::Broken(describe_failure(first, second))),
            };
            field!(self.shared(), arguments).at(0).set(answer);
            self.cache.zone().give_turn();
        }
    }

    /// Waits for the agent's next request.
    ///
    /// The tested program can overwrite whatever tells which run the agent is at, so the limits
    /// hold for the whole job. The agent ends a job after `MAX_JOB_EFFORT`, which is far below
    /// them.
    fn wait(&mut self, watchdog: &mut Watchdog) -> Result<(), Lost> {
        loop {
            let has_turn = self.cache.zone().wait_for_turn(POLL_INTERVAL);
            if !has_turn && interrupt_flag().load(Ordering::Relaxed) {
                return Err(Lost::Interrupted);
            } else if !has_turn && !self.process.is_alive() {
                return Err(Lost::Broken("the process died".into()));
            } else if !has_turn && watchdog.has_overgrown(self.process.pid()) {
                return Err(Lost::OutOfMemory);
            } else if watchdog.is_overdue() {
                return Err(Lost::Stuck);
            } else if has_turn {
                return Ok(());
            }
        }
    }

    /// Turns the state at a fault in the cache into the program's own.
    fn locate(&mut self, at: u64, recording: Option<&mut Recording>) -> Option<u64> {
        let point = self.cache.locate(at)?;
        let mut context = Context { rip: point.address, ..self.context() };
        let stack = &mut context.general[reg::RSP];
        *stack =
            stack.wrapping_add(self.cache.code.width.word_size() * u64::from(point.has_pushed));
        for (register, value) in
            point.spilled.into_iter().zip(field!(self.shared(), cpu.spill).get())
        {
            if let Some(register) = register {
                context.general[register.number()] = value;
            }
        }
        field!(self.shared(), cpu.context).set(context);
        if let Some((recording, progress)) = recording.zip(point.progress) {
            recording.add_fault(&mut self.cache, progress);
        }
        Some(point.address)
    }

    fn take_stack(&mut self, signal: i32, address: u64) {
        let fault = Fault { signal, address, frames: self.frames(), exception: None };
        let Context { rip, general, .. } = self.context();
        let now = (self.completed(), general[reg::RSP]);
        let earlier = self.last_fault.replace(now).filter(|earlier| earlier.0 == now.0);
        if earlier.is_some_and(|earlier| windows::is_in_dispatch(&fault.frames, now.1, earlier.1)) {
            return;
        }
        let code = &self.cache.code;
        self.fault = Some(Box::new(match code.modules().has(Format::Pe) {
            true => windows::of_signal(fault, code.memory.read_u64(Address(rip)).ok()),
            false => fault,
        }));
    }

    /// Takes note of the exception that `routine` is entered with, and gives its code, or 0.
    fn take_exception(&mut self, routine: WindowsRoutine) -> u64 {
        effort::spend(UNWINDING_EFFORT);
        let (context, code) = (self.context(), &self.cache.code);
        let mut read = |address| code.memory.read_u64(Address(address)).ok();
        let place = (context.rip, context.general);
        let fault =
            windows::exception_at(routine, place, &mut read, code.modules(), &mut self.unwinder);
        let code = fault.as_ref().and_then(|fault| fault.exception);
        self.fault = fault.map(Box::new).or(self.fault.take());
        code.unwrap_or(0).into()
    }

    /// The running thread's stack.
    fn frames(&mut self) -> Vec<Location> {
        unwind::locate(&self.walk(Unwinder::DEPTH), self.cache.code.modules())
    }

    /// The running thread's stack for a profile, the outermost frame first.
    fn sampled_frames(&mut self) -> Vec<SampledFrame> {
        /// Deeper stacks lose their outermost frames.
        const MAX_DEPTH: usize = 256;
        let (frames, modules) = (self.walk(MAX_DEPTH), self.cache.code.modules());
        let functions = frames.iter().enumerate().rev().filter_map(|(depth, frame)| {
            // A call that never returns can be its function's last instruction.
            let address = Address(frame.address.0.wrapping_sub((depth > 0).into()));
            let extent = self.unwinder.extent(modules.at(address)?, address);
            let function = modules.locate(extent.map_or(address, |it| Address(it.code.start)))?;
            Some(SampledFrame { function, place: modules.locate(frame.address)? })
        });
        functions.collect()
    }

    pub(super) fn walk(&mut self, depth: usize) -> Vec<StackFrame> {
        effort::spend(UNWINDING_EFFORT);
        let context = self.context();
        let code = &self.cache.code;
        let mut read = |address| code.memory.read_u64(Address(address)).ok();
        self.unwinder.walk(context.rip, &context.general, &mut read, code.modules(), depth)
    }

    /// How a run ended. A crash must be the last run that the agent made.
    pub fn status(&mut self, result: RunResult) -> Status {
        let RunResult { ending, detail, .. } = result;
        let modules = self.cache.code.modules();
        let handover = || field!(self.shared(), handover).get();
        match Ending::from_code(ending) {
            Some(Ending::Exited) => Status::Exited(detail as u8),
            Some(Ending::Finished | Ending::AtSite) => Status::Finished,
            Some(Ending::Killed) => Status::Killed(detail as i32),
            Some(Ending::Hung) => Status::Hung,
            Some(Ending::OutOfMemory) => Status::OutOfMemory,
            Some(Ending::UnsupportedCall) => {
                Status::Unsupported(describe_call(detail, &handover()))
            }
            Some(Ending::UnsupportedInstruction) => {
                Status::Unsupported(describe_instruction(&handover(), modules))
            }
            Some(Ending::Unmodelled) => Status::Unsupported(
                Unmodelled::from_code(detail).map_or(OVERWRITTEN, describe_event).into(),
            ),
            Some(Ending::Crashed) | None => match self.fault.take() {
                Some(fault) => Status::Crashed(fault),
                None => Status::Unsupported(OVERWRITTEN.into()),
            },
        }
    }
}
