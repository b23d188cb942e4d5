//! One run of the program, event by event.
//!
//! At most one thread is held at a time: the one that the last event named. The others run on, and
//! their stops wait in the kernel until the next event is asked for. Until the program uses its
//! input it stops at every system call. After that, a seccomp filter stops it only at the few that
//! matter.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use inscio_address::Location;
use nix::sys::ptrace;

use super::disguise::{self, Disguise};
use super::dumpable::{self, USER_CHANGES, Undumpable};
use super::start_up::History;
use super::thread::CallStop;
use super::usage::UsageMeter;
use super::wait::{self, Ticker, WaitStatus};
use super::{Breakpoint, Call, End, Event, Stopped, Thread, Usage, exec};
use crate::contain::{Guard, Keeper, SpawnOptions, ViewMonitor};
use crate::delivery::Delivery;
use crate::files::FileId;
use crate::input_watch::InputWatch;
use crate::network::{Recorder, Sockets};
use crate::{Conversation, Error, InputSocket, Result, Target, interrupt_flag};

/// What is known of one thread.
#[derive(Debug)]
pub(super) struct Task {
    pub(super) thread: Thread,
    /// The call that it is in, if we saw it enter.
    pub(super) call: Option<Call>,
    /// The number that it has given for its last call but `restart_syscall`.
    pub(super) last_call: u64,
}

/// A running program with its threads and children, all of which end when this is dropped.
#[derive(Debug)]
pub struct Run {
    pub(super) keeper: Arc<Keeper>,
    pub(super) options: SpawnOptions,
    /// The keeper's number for it; `None` for a fork, which leaves its fork server alive.
    pub(super) tree: Option<u64>,
    pub(super) tasks: BTreeMap<i32, Task>,
    pub(super) first: i32,
    first_end: Option<End>,
    /// The thread that the last event named, and the signal that it is to get.
    pub(super) held: Option<(Thread, i32)>,
    pub(super) queued: VecDeque<Event>,
    /// `None` once the input has been used.
    pub(super) watch: Option<InputWatch>,
    /// For a run that is to stop at an instruction, the breakpoint there.
    pub(super) entry: Option<Breakpoint>,
    /// The user's place for the snapshot. Its breakpoint is set once its module is loaded.
    pub(super) snapshot_at: Option<Location>,
    /// Whether the same is still to be done at a Windows program's entry point.
    pub(super) awaits_windows_entry: bool,
    /// Found when the program first waits.
    wine_server: OnceLock<Option<Thread>>,
    pub(super) history: History,
    pub(super) sockets: Option<Sockets>,
    pub(super) delivery: Option<Delivery>,
    /// The program's end of the pipe or the terminal that delivers its input.
    pub(super) stream: Option<FileId>,
    pub(super) recorder: Option<Recorder>,
    pub(super) disguise: Disguise,
    pub(super) guard: Option<Guard>,
    pub(super) monitor: Option<ViewMonitor>,
    pub(super) undumpable: Undumpable,
    pub(super) started: Instant,
    pub(super) meter: UsageMeter,
    pub(super) ticker: Option<Ticker>,
    /// Only this thread can wait for its tasks.
    tracer: std::thread::ThreadId,
}

impl Run {
    /// A run of the process `pid`, which we trace already.
    pub(super) fn adopt(keeper: Arc<Keeper>, options: SpawnOptions, pid: i32) -> Self {
        let guard = keeper.guard();
        let is_monitored =
            guard.is_none() && !options.instrumented && ViewMonitor::suits(&keeper.target);
        let mut run = Self {
            tracer: std::thread::current().id(),
            guard,
            monitor: is_monitored.then(|| ViewMonitor::new(keeper.clone())),
            undumpable: Undumpable::default(),
            keeper,
            options,
            tree: None,
            tasks: BTreeMap::new(),
            first: pid,
            first_end: None,
            held: None,
            queued: VecDeque::new(),
            watch: None,
            entry: None,
            snapshot_at: None,
            awaits_windows_entry: false,
            wine_server: OnceLock::new(),
            history: History::default(),
            sockets: None,
            delivery: None,
            stream: None,
            recorder: None,
            disguise: Disguise::default(),
            started: Instant::now(),
            meter: UsageMeter::new(std::iter::empty()),
            ticker: None,
        };
        run.add(Thread { id: pid, process: pid });
        run
    }

    /// Lets the program run until something happens.
    ///
    /// Fails with [`Error::NeverRead`] if it ends, or takes very long, without using its input.
    pub fn next_event(&mut self) -> Result<Event> {
        if let Some(event) = self.queued.pop_front() {
            return Ok(event);
        }
        loop {
            if let Some((thread, signal)) = self.held.take() {
                let in_call = self.tasks.get(&thread.id).is_some_and(|task| task.call.is_some());
                thread.resume(in_call || self.sees_every_call(), signal);
            }
            if self.tasks.is_empty() {
                let end = self.first_end.unwrap_or(End::Killed(libc::SIGKILL));
                if self.watch.is_some() {
                    return Err(self.never_read(Some(end)));
                }
                return Ok(Event::Ended(end));
            }
            if self.meter.is_due() {
                return self.tick();
            }
            let Some((id, status)) = wait::next(|id| self.tasks.contains_key(&id))? else {
                continue;
            };
            let Some(thread) = self.tasks.get(&id).map(|task| task.thread) else { continue };
            match self.interpret(thread, status) {
                // A breakpoint is no failure, and a program may have hundreds of files.
                Ok(Some(event @ (Event::Signal(..) | Event::Gone(..))))
                    if !self.options.instrumented
                        && !matches!(event, Event::Signal(_, it) if it.number == libc::SIGTRAP) =>
                {
                    return self.target().watch.check().map(|()| event);
                }
                Ok(Some(event)) => return self.approach_snapshot(event).map(|()| event),
                Ok(None) => {}
                // Another thread has ended the process under it; its status follows.
                Err(_) if thread.registers().is_err() => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Keeps the signal of the last event from its thread.
    pub fn discard_signal(&mut self) {
        if let Some((_, signal)) = &mut self.held {
            *signal = 0;
        }
    }

    /// Stops the process of `thread`, which the last event must have named as using the input.
    pub fn stop(self, thread: Thread) -> Result<Stopped> {
        Stopped::new(self, thread)
    }

    /// The program.
    pub fn target(&self) -> &Target {
        &self.keeper.target
    }

    /// The socket that it takes its input from, once it has used that.
    pub fn socket(&self) -> Option<&InputSocket> {
        self.sockets.as_ref()?.chosen()
    }

    /// What it has been sent over that socket so far, and what it has replied.
    pub fn conversation(&mut self) -> Option<&Conversation> {
        self.delivery.as_mut()?.conversation()
    }

    /// Whether pieces of the input are still to be sent.
    pub fn has_input_left(&self) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| !delivery.is_done())
    }

    /// Every thread of every process.
    pub fn threads(&self) -> impl Iterator<Item = Thread> + Clone {
        self.tasks.values().map(|task| task.thread)
    }

    /// The time that it has taken, as of the last tick.
    pub fn usage(&self) -> Usage {
        let overhead = self.monitor.as_ref().map_or(Duration::ZERO, |monitor| monitor.overhead);
        Usage { busy: self.meter.usage.busy.saturating_sub(overhead), ..self.meter.usage }
    }

    /// How the process that we started has ended, if it has.
    pub fn first_end(&self) -> Option<End> {
        self.first_end
    }

    /// What containment has refused it, such as "writing a file". Complete only for plain runs.
    pub fn denial(&self) -> Option<&'static str> {
        let of_view = || self.monitor.as_ref()?.denial();
        self.guard.as_ref().map_or_else(of_view, |guard| guard.denial).or(self.disguise.denial)
    }

    /// What it has written to standard output, up to [`OUTPUT_LIMIT`](crate::OUTPUT_LIMIT).
    pub fn stdout(&self) -> Vec<u8> {
        self.keeper.stdout.contents()
    }

    /// What it has written to standard error, up to as much.
    pub fn stderr(&self) -> Vec<u8> {
        self.keeper.stderr.contents()
    }

    fn sees_every_call(&self) -> bool {
        let is_filtered = self.options.watched && crate::wine::first_uses(self.target()).is_some();
        // Landlock's refusals show only in what calls return.
        (self.watch.is_some() && !is_filtered)
            || self.recorder.is_some()
            || (self.guard.is_some() && !self.options.instrumented)
    }

    fn tick(&mut self) -> Result<Event> {
        if interrupt_flag().load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let threads = self.tasks.values().map(|task| task.thread);
        let any = threads.clone().next().filter(|_| self.keeper.target.platform.wine().is_some());
        let server = || *self.wine_server.get_or_init(|| any?.wine_server().ok());
        let is_helped = || {
            self.keeper.is_display_busy()
                || server().is_some_and(|it| matches!(it.state(), Some(b'R' | b'D')))
        };
        let waiting = self.meter.sample(threads, is_helped);
        if self.delivery.as_mut().is_some_and(|delivery| delivery.advance(waiting)) {
            self.meter.count_sleep_as_awake();
        }
        self.stop_runaway();
        self.keeper.stdout.trim();
        self.keeper.stderr.trim();
        if self.watch.is_some() && self.is_start_up_over_limit() {
            return Err(self.never_read(None));
        }
        Ok(Event::Tick)
    }

    fn interpret(&mut self, thread: Thread, status: WaitStatus) -> io::Result<Option<Event>> {
        self.held = Some((thread, 0));
        match status {
            WaitStatus::Ended(end) => {
                self.held = None;
                self.remove(thread.id);
                if thread.id == self.first {
                    self.first_end.get_or_insert(end);
                }
                Ok((thread.id == thread.process).then_some(Event::Gone(thread.process, end)))
            }
            WaitStatus::Call | WaitStatus::Event(libc::PTRACE_EVENT_SECCOMP) => {
                self.interpret_call(thread, status)
            }
            WaitStatus::Event(libc::PTRACE_EVENT_EXEC) => {
                // A thread that calls `exec` takes its leader's id, and its own is never reported.
                let former = ptrace::getevent(thread.pid())? as i32;
                if former != thread.id {
                    self.remove(former);
                }
                self.tasks.insert(thread.id, Task { thread, call: None, last_call: 0 });
                self.undumpable.forget(thread.process);
                self.disguise.on_stop(thread);
                if !self.keeper.is_privileged() {
                    dumpable::check_reach(thread, "has run a file that it may not read")?;
                }
                if self.options.instrumented {
                    exec::make_repeatable(thread)?;
                }
                Ok(Some(Event::Exec(thread)))
            }
            WaitStatus::Event(
                libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK,
            ) => {
                let child = self.add_child(thread)?;
                self.undumpable.inherit(thread.process, child.process);
                Ok((child.process != thread.process)
                    .then_some(Event::Forked(thread, child.process)))
            }
            // A new thread's first stop, or job control, which nobody here would undo.
            WaitStatus::Event(_) => Ok(None),
            WaitStatus::Signal(number) => {
                if let Some(entry) = self.entry.filter(|_| number == libc::SIGTRAP)
                    && entry.take_hit(thread)?
                {
                    self.entry = None;
                    return Ok(Some(self.input_used(thread)));
                }
                self.held = Some((thread, number));
                let signal = thread.signal()?;
                if !signal.is_fault() {
                    self.disguise.on_stop(thread);
                }
                Ok(Some(Event::Signal(thread, signal)))
            }
        }
    }

    fn interpret_call(&mut self, thread: Thread, status: WaitStatus) -> io::Result<Option<Event>> {
        let Some(task) = self.tasks.get_mut(&thread.id) else { return Ok(None) };
        match thread.call_stop()? {
            // The filter stops a call whose entry we have just seen.
            CallStop::Entry(..) if status != WaitStatus::Call && task.call.is_some() => Ok(None),
            CallStop::Entry(call, own_number) => {
                task.call = Some(call);
                if call.number != libc::SYS_restart_syscall {
                    task.last_call = own_number;
                }
                if self.options.instrumented
                    && self.watch.is_some()
                    && let Some(arguments) = exec::clear_of_kept_range(&call)
                {
                    thread.set_arguments(arguments)?;
                }
                let sockets = self.sockets.as_mut();
                let steered = sockets.map_or(Ok(false), |it| it.on_call(thread, &call))?
                    || self.disguise.on_call(thread, &call)?;
                if let Some(monitor) = self.monitor.as_mut().filter(|_| !steered) {
                    monitor.on_call(thread, &call);
                }
                if call.number == libc::SYS_prctl && !self.keeper.is_privileged() {
                    self.undumpable.on_call(thread, &call)?;
                }
                let guard = self.guard.as_mut().filter(|_| !steered);
                // A 32-bit call from 64-bit code would be judged by the wrong sizes.
                let is_mixed = || own_number != call.number as u64 && !thread.is_32_bit();
                let refusal = guard.and_then(|it| {
                    if is_mixed() { Some(libc::ENOSYS) } else { it.vet(thread, &call) }
                });
                if let Some(errno) = refusal {
                    thread.skip_call(-i64::from(errno))?;
                } else if self.touches_input(thread, &call)? {
                    return Ok(Some(self.input_used(thread)));
                }
                Ok(Some(Event::Call(thread, call)))
            }
            CallStop::Exit(result) => {
                let Some(call) = task.call.take() else { return Ok(None) };
                if let Some(guard) = &mut self.guard {
                    guard.notice(thread, &call, result, self.watch.is_none());
                    disguise::hide_tracer(thread, &call, result);
                }
                if let Some(monitor) = &mut self.monitor {
                    monitor.on_return(thread, &call, result, self.watch.is_none());
                }
                if self.options.instrumented && exec::clear_of_kept_range(&call).is_some() {
                    thread.set_arguments(call.arguments)?;
                }
                self.note_ring(thread, &call, result);
                if USER_CHANGES.contains(&call.number) {
                    dumpable::check_reach(thread, "has changed its user or group")?;
                }
                if let Some(sockets) = &mut self.sockets {
                    sockets.on_return(thread, &call, result)?;
                }
                self.recorder.as_mut().and_then(|it| it.on_return(thread, &call, result));
                Ok(Some(Event::Return(thread, call, result)))
            }
        }
    }

    /// Follows the thread or process that `parent` is stopped at having made.
    pub(super) fn add_child(&mut self, parent: Thread) -> io::Result<Thread> {
        let id = ptrace::getevent(parent.pid())? as i32;
        let sibling = Thread { id, process: parent.process };
        let child = if sibling.send(0) { sibling } else { Thread { id, process: id } };
        self.add(child);
        Ok(child)
    }

    fn add(&mut self, thread: Thread) {
        if wait::follow(thread.id) {
            self.tasks.insert(thread.id, Task { thread, call: None, last_call: 0 });
        }
    }

    pub(super) fn remove(&mut self, id: i32) {
        self.tasks.remove(&id);
        wait::forget(id);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // A thread whose status waits to be read may be gone, and its id another's.
        while let Some((id, status)) = wait::unread(|id| self.tasks.contains_key(&id)) {
            if let WaitStatus::Ended(_) = status {
                self.remove(id);
            }
        }
        for thread in self.threads() {
            thread.send(libc::SIGKILL);
        }
        while !self.tasks.is_empty() && self.tracer == std::thread::current().id() {
            match wait::next(|id| self.tasks.contains_key(&id)) {
                Ok(Some((id, WaitStatus::Ended(_)))) => self.remove(id),
                Ok(_) => {}
                Err(_) => break,
            }
        }
        self.ticker = None;
        if let Some(tree) = self.tree {
            self.keeper.end_tree(tree);
        }
    }
}
