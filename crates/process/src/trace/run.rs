//! One run of the program, event by event.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use inscio_address::{Address, Location};
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::dumpable::{self, USER_CHANGES, Undumpable};
use super::thread::CallStop;
use super::usage::Meter;
use super::wait::{self, Status, Ticker};
use super::{Call, End, Event, Stopped, Thread, Usage, exec};
use crate::contain::{Guard, Keeper, Monitor, Recipe};
use crate::network::{Delivery, Sockets};
use crate::touch::InputWatch;
use crate::{Error, InputSocket, NeverRead, Result, Source, Target, interrupt_flag};

/// What a program may spend before it touches its input.
const START_UP: Usage = Usage {
    busy: Duration::from_secs(10),
    awake: Duration::from_secs(60),
    asleep: Duration::from_secs(4),
};

/// A program that prints this much first is not on its way to its input.
const START_UP_OUTPUT: u64 = 64 << 20;

/// What is known of one thread.
#[derive(Debug)]
pub(super) struct Task {
    pub(super) thread: Thread,
    /// The call that it is in, if we saw it enter.
    pub(super) call: Option<Call>,
    /// The number of its last call but `restart_syscall`.
    pub(super) last_call: i64,
}

/// A running program with its threads and children, all of which end when this is dropped.
#[derive(Debug)]
pub struct Run {
    pub(super) keeper: Arc<Keeper>,
    pub(super) recipe: Recipe,
    /// The keeper's number for it; `None` for a fork, which leaves its origin alive.
    tree: Option<u64>,
    pub(super) tasks: BTreeMap<i32, Task>,
    first: i32,
    first_end: Option<End>,
    /// The thread that the last event named, and the signal that it is to get.
    pub(super) held: Option<(Thread, i32)>,
    queued: VecDeque<Event>,
    /// `None` once the input has been used.
    watch: Option<InputWatch>,
    /// For a run that is to stop at an instruction: the next breakpoint, and the byte that it hides.
    entry: Option<(Address, u8)>,
    /// The user's place for the snapshot. Its breakpoint is set once its module is loaded.
    snapshot_at: Option<Location>,
    sockets: Option<Sockets>,
    delivery: Option<Delivery>,
    pub(super) guard: Option<Guard>,
    monitor: Option<Monitor>,
    pub(super) undumpable: Undumpable,
    started: Instant,
    meter: Meter,
    pub(super) ticker: Option<Ticker>,
}

impl Run {
    pub(crate) fn start(
        keeper: Arc<Keeper>,
        recipe: Recipe,
        input: &[u8],
        watch: InputWatch,
    ) -> Result<Self> {
        let (pid, tree) = keeper.spawn(recipe, input)?;
        let options = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        if let Err(errno) = ptrace::seize(Pid::from_raw(pid), options) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            return Err(Error::NoPtrace(errno.into()));
        }
        let mut run = Self::adopt(keeper, recipe, pid);
        run.tree = Some(tree);
        run.keeper.proceed()?;
        run.ticker = Some(Ticker::start()?);
        loop {
            match run.next_event()? {
                event @ Event::Exec(thread) => {
                    run.queued.push_back(event);
                    if watch.source == Source::Network || watch.detecting {
                        run.sockets = Some(Sockets::new(run.keeper.clone()));
                        run.delivery = recipe.watched.then(|| Delivery::new(input));
                    }
                    if watch.source == Source::Argv && recipe.watched {
                        run.queued.push_back(Event::Input(thread));
                        return Ok(run);
                    } else if watch.source == Source::Argv || watch.at_entry {
                        run.entry = Some(exec::break_at_entry(thread)?);
                    } else if !recipe.watched {
                        run.snapshot_at = run.target().scope.snapshot_at.clone();
                    }
                    run.watch = Some(watch);
                    return Ok(run);
                }
                Event::Gone(_, end) => return Err(run.not_started(end)),
                _ => {}
            }
        }
    }

    /// A run of the process `pid`, which we trace already.
    pub(super) fn adopt(keeper: Arc<Keeper>, recipe: Recipe, pid: i32) -> Self {
        let guard = keeper.guard();
        let is_monitored =
            guard.is_none() && !recipe.instrumented && Monitor::suits(&keeper.target);
        let mut run = Self {
            guard,
            monitor: is_monitored.then(|| Monitor::new(keeper.clone())),
            undumpable: Undumpable::default(),
            keeper,
            recipe,
            tree: None,
            tasks: BTreeMap::new(),
            first: pid,
            first_end: None,
            held: None,
            queued: VecDeque::new(),
            watch: None,
            entry: None,
            snapshot_at: None,
            sockets: None,
            delivery: None,
            started: Instant::now(),
            meter: Meter::new(std::iter::empty()),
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
                return if self.watch.is_some() {
                    Err(self.never_read(Some(end)))
                } else {
                    Ok(Event::Ended(end))
                };
            }
            if self.meter.is_due() {
                return self.tick();
            }
            let Some((id, status)) = wait::next(|id| self.tasks.contains_key(&id))? else {
                continue;
            };
            let Some(thread) = self.tasks.get(&id).map(|task| task.thread) else { continue };
            match self.interpret(thread, status) {
                Ok(Some(event @ (Event::Signal(..) | Event::Gone(..))))
                    if !self.recipe.instrumented =>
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

    /// Whether messages of the input are still to be sent.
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
        self.guard.as_ref().map_or_else(|| self.monitor.as_ref()?.denial(), |guard| guard.denial)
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
        let is_filtered = self.recipe.watched && crate::wine::first_uses(self.target()).is_some();
        // Landlock's refusals show only in what calls return.
        (self.watch.is_some() && !is_filtered)
            || (self.guard.is_some() && !self.recipe.instrumented)
    }

    fn tick(&mut self) -> Result<Event> {
        if interrupt_flag().load(Ordering::Relaxed) {
            return Err(Error::Interrupted);
        }
        let waiting = self.meter.sample(self.tasks.values().map(|task| task.thread));
        if self.delivery.as_mut().is_some_and(|delivery| delivery.advance(waiting)) {
            self.meter.count_sleep_as_awake();
        }
        self.stop_runaway();
        self.keeper.stdout.trim();
        self.keeper.stderr.trim();
        let Usage { busy, awake, asleep } = self.usage();
        let floods = || self.keeper.stdout.len() + self.keeper.stderr.len() > START_UP_OUTPUT;
        if self.watch.is_some()
            && (floods()
                || busy > START_UP.busy
                || awake > START_UP.awake
                || asleep > START_UP.asleep)
        {
            return Err(self.never_read(None));
        }
        Ok(Event::Tick)
    }

    fn interpret(&mut self, thread: Thread, status: Status) -> io::Result<Option<Event>> {
        self.held = Some((thread, 0));
        match status {
            Status::Ended(end) => {
                self.held = None;
                self.remove(thread.id);
                if thread.id == self.first {
                    self.first_end.get_or_insert(end);
                }
                Ok((thread.id == thread.process).then_some(Event::Gone(thread.process, end)))
            }
            Status::Call | Status::Event(libc::PTRACE_EVENT_SECCOMP) => {
                self.interpret_call(thread, status)
            }
            Status::Event(libc::PTRACE_EVENT_EXEC) => {
                // A thread that calls `exec` takes its leader's id, and its own is never reported.
                let former = ptrace::getevent(thread.pid())? as i32;
                if former != thread.id {
                    self.remove(former);
                }
                self.tasks.insert(thread.id, Task { thread, call: None, last_call: 0 });
                self.undumpable.forget(thread.process);
                if !self.keeper.is_privileged() {
                    dumpable::check_reach(thread, "has run a file that it may not read")?;
                }
                if self.recipe.instrumented {
                    exec::make_repeatable(thread)?;
                }
                Ok(Some(Event::Exec(thread)))
            }
            Status::Event(
                libc::PTRACE_EVENT_CLONE | libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_VFORK,
            ) => {
                let child = self.add_child(thread)?;
                self.undumpable.inherit(thread.process, child.process);
                Ok((child.process != thread.process)
                    .then_some(Event::Forked(thread, child.process)))
            }
            // A new thread's first stop, or job control, which nobody here would undo.
            Status::Event(_) => Ok(None),
            Status::Signal(number) => {
                if let Some(entry) = self.entry.filter(|_| number == libc::SIGTRAP)
                    && exec::leave_break(thread, entry)?
                {
                    self.entry = None;
                    return Ok(Some(self.input_used(thread)));
                }
                self.held = Some((thread, number));
                Ok(Some(Event::Signal(thread, thread.signal()?)))
            }
        }
    }

    fn interpret_call(&mut self, thread: Thread, status: Status) -> io::Result<Option<Event>> {
        let Some(task) = self.tasks.get_mut(&thread.id) else { return Ok(None) };
        match thread.call_stop()? {
            // The filter stops a call whose entry we have just seen.
            CallStop::Entry(_) if status != Status::Call && task.call.is_some() => Ok(None),
            CallStop::Entry(call) => {
                task.call = Some(call);
                if call.number != libc::SYS_restart_syscall {
                    task.last_call = call.number;
                }
                let steered = self
                    .sockets
                    .as_mut()
                    .map_or(Ok(false), |sockets| sockets.on_call(thread, &call))?;
                if let Some(monitor) = self.monitor.as_mut().filter(|_| !steered) {
                    monitor.on_call(thread, &call);
                }
                if call.number == libc::SYS_prctl && !self.keeper.is_privileged() {
                    self.undumpable.on_call(thread, &call)?;
                }
                let guard = self.guard.as_mut().filter(|_| !steered);
                if let Some(errno) = guard.and_then(|guard| guard.vet(thread, &call)) {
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
                }
                if let Some(monitor) = &mut self.monitor {
                    monitor.on_return(thread, &call, result, self.watch.is_none());
                }
                if USER_CHANGES.contains(&call.number) {
                    dumpable::check_reach(thread, "has changed its user or group")?;
                }
                if let Some(sockets) = &mut self.sockets {
                    sockets.on_return(thread, &call, result)?;
                }
                Ok(Some(Event::Return(thread, call, result)))
            }
        }
    }

    fn touches_input(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        let Some(watch) = self.watch.as_ref().filter(|_| self.snapshot_at.is_none()) else {
            return Ok(false);
        };
        if let Some(sockets) = &mut self.sockets
            && sockets.is_touched_by(thread, call)
        {
            if let Some(delivery) = &mut self.delivery {
                delivery.begin(sockets, thread)?;
            }
            return Ok(true);
        }
        Ok(watch.is_touched_by(thread, call))
    }

    /// Sets the breakpoint for the user's snapshot, and sees that the input stays unread until then.
    fn approach_snapshot(&mut self, event: Event) -> Result<()> {
        let (Some(place), Some(watch), Event::Call(thread, call)) =
            (&self.snapshot_at, &self.watch, event)
        else {
            return Ok(());
        };
        if watch.is_read_by(thread, &call) {
            return Err(Error::LateSnapshot(place.clone()));
        } else if self.entry.is_none()
            && let Some(address) = crate::modules(thread.id)?.find(place)
        {
            self.entry = Some(exec::break_at(thread, address)?);
        }
        Ok(())
    }

    fn input_used(&mut self, thread: Thread) -> Event {
        self.watch = None;
        self.monitor.iter_mut().for_each(|monitor| monitor.overhead = Duration::ZERO);
        self.meter = Meter::new(self.threads());
        Event::Input(thread)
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

    fn never_read(&self, end: Option<End>) -> Error {
        let printed =
            Some(self.stderr()).filter(|text| !text.is_empty()).unwrap_or_else(|| self.stdout());
        let (target, time) = (self.keeper.target.clone(), self.started.elapsed());
        let waiting = self.usage().asleep > START_UP.asleep;
        Error::NeverRead(Box::new(NeverRead { target, end, waiting, time, printed }))
    }

    fn not_started(&self, end: End) -> Error {
        let problem = match end {
            End::Exited(errno) => {
                format!("cannot be started: {}", io::Error::from_raw_os_error(errno.into()))
            }
            End::Killed(_) => format!("{end} while it was being loaded"),
        };
        let advice = "Check that it runs when you start it yourself";
        Error::BadProgram { path: self.keeper.target.program.clone(), problem, advice }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // A thread whose status waits to be read may be gone, and its id another's.
        while let Some((id, status)) = wait::unread(|id| self.tasks.contains_key(&id)) {
            if let Status::Ended(_) = status {
                self.remove(id);
            }
        }
        for thread in self.threads() {
            thread.send(libc::SIGKILL);
        }
        while !self.tasks.is_empty() {
            match wait::next(|id| self.tasks.contains_key(&id)) {
                Ok(Some((id, Status::Ended(_)))) => self.remove(id),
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
