//! A run from its birth to its first use of the input.
//!
//! Nothing before that moment can depend on the input, so it is where snapshots are taken and where
//! a run's limits begin. Usually it is a system call on the input's file or socket. If the input is
//! an argument it is the program's start, and the user may name an instruction instead. A program
//! that never gets there is an error, which says what it did.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use inscio_address::{Address, FileAddress};
use itertools::Itertools;
use nix::sys::ptrace::{self, Options};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::usage::UsageMeter;
use super::wait::Ticker;
use super::{Breakpoint, Call, End, Event, Run, Thread, Usage, exec};
use crate::contain::{Keeper, SpawnOptions, Spawned};
use crate::delivery::Delivery;
use crate::files::FileId;
use crate::input_watch::InputWatch;
use crate::network::Sockets;
use crate::{Error, NeverRead, Result, Source};

/// What a program may spend before it touches its input.
const MAX_START_UP: Usage = Usage {
    busy: Duration::from_secs(10),
    awake: Duration::from_secs(60),
    asleep: Duration::from_secs(4),
};

/// A program that prints this much first is not on its way to its input.
const MAX_START_UP_OUTPUT: u64 = 64 << 20;

/// What only the calls of a start-up tell of the program.
#[derive(Debug, Default)]
pub(super) struct History {
    /// How many processes the first has started.
    forks: usize,
    /// The number of the last of those that it started while it was the only one.
    pub(super) last_lone_fork: Option<usize>,
    /// The parameters of each io_uring ring, by its process and its descriptor.
    pub(super) rings: BTreeMap<(i32, i32), [u32; 30]>,
}

fn starts_process(thread: Thread, call: &Call) -> bool {
    let flags = match call.number {
        libc::SYS_fork | libc::SYS_vfork => return true,
        libc::SYS_clone => call.arguments[0] as u32,
        libc::SYS_clone3 => {
            thread.read_bytes(call.arguments[0], 4).try_into().map_or(0, u32::from_le_bytes)
        }
        _ => return false,
    };
    flags & libc::CLONE_THREAD as u32 == 0
}

impl Run {
    pub(crate) fn start(
        keeper: Arc<Keeper>,
        options: SpawnOptions,
        input: &[u8],
        mut watch: InputWatch,
    ) -> Result<Self> {
        let Spawned { id: pid, tree, stream } = keeper.spawn(options, input)?;
        let events = Options::PTRACE_O_EXITKILL
            | Options::PTRACE_O_TRACESYSGOOD
            | Options::PTRACE_O_TRACESECCOMP
            | Options::PTRACE_O_TRACEEXEC
            | Options::PTRACE_O_TRACECLONE
            | Options::PTRACE_O_TRACEFORK
            | Options::PTRACE_O_TRACEVFORK;
        if let Err(errno) = ptrace::seize(Pid::from_raw(pid), events) {
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            return Err(Error::NoPtrace(errno.into()));
        }
        let mut run = Self::adopt(keeper, options, pid);
        run.tree = Some(tree);
        run.keeper.proceed()?;
        run.ticker = Some(Ticker::start()?);
        let thread = loop {
            match run.next_event()? {
                Event::Exec(thread) => break thread,
                Event::Gone(_, end) => return Err(run.not_started(end)),
                _ => {}
            }
        };
        run.queued.push_back(Event::Exec(thread));
        if watch.source == Source::Network || watch.detecting {
            run.sockets = Some(Sockets::new(run.keeper.clone(), watch.only_listens));
        }
        if stream.is_some() {
            watch.id = FileId::new(&thread.descriptor_path(libc::STDIN_FILENO).metadata()?);
            run.stream = Some(watch.id);
            run.guard.iter_mut().for_each(|guard| guard.stream = run.stream);
        }
        // A stream must stay open even if nothing is sent.
        if stream.is_some() || watch.source == Source::Network && options.watched {
            run.delivery = Some(Delivery::new(input, watch.source, stream)?);
        }
        if watch.source == Source::Argv && options.watched {
            run.queued.push_back(Event::Input(thread));
            return Ok(run);
        } else if watch.at_entry && watch.under_wine {
            run.awaits_windows_entry = true;
        } else if watch.source == Source::Argv || watch.at_entry {
            run.entry = Some(Breakpoint::set(thread, exec::entry_point(thread)?)?);
        } else if !options.watched {
            run.snapshot_at = run.target().scope.snapshot_at.clone();
        }
        run.watch = Some(watch);
        Ok(run)
    }

    /// Lets the program run until it is about to use its input, and gives the thread that does.
    /// `on_event` sees every event on the way, and that last one.
    #[doc(hidden)]
    pub fn run_to_input(
        &mut self,
        mut on_event: impl FnMut(&mut Self, Event) -> Result<()>,
    ) -> Result<Thread> {
        loop {
            let event = self.next_event()?;
            on_event(self, event)?;
            if let Event::Input(reader) = event {
                return Ok(reader);
            }
        }
    }

    pub(super) fn is_start_up_over_limit(&self) -> bool {
        let Usage { busy, awake, asleep } = self.usage();
        self.keeper.stdout.len() + self.keeper.stderr.len() > MAX_START_UP_OUTPUT
            || busy > MAX_START_UP.busy
            || awake > MAX_START_UP.awake
            || asleep > MAX_START_UP.asleep
    }

    pub(super) fn touches_input(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        let Some(watch) = self.watch.as_ref().filter(|_| self.snapshot_at.is_none()) else {
            return Ok(false);
        };
        if thread.process == self.first && starts_process(thread, call) {
            self.history.forks += 1;
            if self.threads().all(|other| other.process == self.first) {
                self.history.last_lone_fork = Some(self.history.forks);
            }
            return Ok(watch.at_fork == Some(self.history.forks));
        }
        let is_on_socket = self.sockets.as_mut().is_some_and(|it| it.is_touched_by(thread, call));
        let is_touched = is_on_socket || watch.is_touched_by(thread, call, &self.keeper.files);
        if let Some(delivery) =
            self.delivery.as_mut().filter(|_| is_touched && self.options.watched)
        {
            delivery.begin(self.sockets.as_mut(), thread)?;
        }
        Ok(is_touched)
    }

    /// Notes the parameters of a ring that `call` has made, which nobody can ask for later.
    pub(super) fn note_ring(&mut self, thread: Thread, call: &Call, result: i64) {
        if call.number == libc::SYS_io_uring_setup && result >= 0 && self.watch.is_some() {
            let bytes = thread.read_bytes(call.arguments[1], size_of::<[u32; 30]>());
            let words = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect_array();
            self.history.rings.extend(words.map(|words| ((thread.process, result as i32), words)));
        }
    }

    /// Sets the breakpoint for the user's snapshot, and sees that the input stays unread until then.
    pub(super) fn approach_snapshot(&mut self, event: Event) -> Result<()> {
        if let Event::Call(thread, Call { number: libc::SYS_mprotect, .. }) = event
            && self.awaits_windows_entry
            && let Some(address) = self.windows_entry(thread)
        {
            (self.entry, self.awaits_windows_entry) =
                (Some(Breakpoint::set(thread, address)?), false);
        }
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
            self.entry = Some(Breakpoint::set(thread, address)?);
        }
        Ok(())
    }

    /// Where a Windows program starts. Wine has mapped all of it by the time that it loads `kernel32`.
    fn windows_entry(&self, thread: Thread) -> Option<Address> {
        let (modules, path) = (thread.modules(), self.target().main_module());
        modules.iter().find(|it| it.name == "kernel32.dll")?;
        let program = modules.iter().find(|it| it.path == path)?;
        Some(program.to_process(FileAddress(crate::wine::entry_point(&path)?)))
    }

    pub(super) fn input_used(&mut self, thread: Thread) -> Event {
        self.watch = None;
        self.monitor.iter_mut().for_each(|monitor| monitor.overhead = Duration::ZERO);
        self.meter = UsageMeter::new(self.threads());
        Event::Input(thread)
    }

    pub(super) fn never_read(&self, end: Option<End>) -> Error {
        let printed =
            Some(self.stderr()).filter(|text| !text.is_empty()).unwrap_or_else(|| self.stdout());
        let (target, time) = (self.keeper.target.clone(), self.started.elapsed());
        let waiting = self.usage().asleep > MAX_START_UP.asleep;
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
