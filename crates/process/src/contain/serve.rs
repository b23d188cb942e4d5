//! What runs in a keeper process.
//!
//! A keeper first sets up its sandbox: namespaces with a copy-on-write view of the files or,
//! failing that, a scratch folder. Then it answers its launcher's requests one at a time, until the
//! channel between them closes. Every process of the program descends from it, so it can always
//! find and end them all.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use inscio_agent::layout::MAX_ARGUMENT_LENGTH;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{ForkResult, Pid, close, fork, getpid};

use super::channel::{Channel, Request, retry};
use super::spawn::{KeeperConfig, Spawner};
use super::view::View;
use super::{during, helper, namespaces, scratch};
use crate::procfs;

/// The name under which any executable that links this crate is a keeper.
pub(super) const NAME: &str = "inscio-keeper";

/// How long killed processes get to die before the keeper looks again.
const SWEEP_INTERVAL: Duration = Duration::from_micros(100);

/// The longest request has the input as an argument, and a few bytes around it.
const MAX_REQUEST_LENGTH: usize = MAX_ARGUMENT_LENGTH + 64;

/// Runs before `main`, so that a user of this crate needs no second executable and no hook.
#[used]
#[unsafe(link_section = ".init_array")]
static ENTRY: extern "C" fn() = {
    extern "C" fn divert() {
        if std::env::args_os().next().is_some_and(|name| name == NAME) {
            main();
            // SAFETY: ends the process, of which no more than this crate has been set up.
            unsafe { libc::_exit(0) }
        }
    }
    divert
};

/// What a keeper has set up.
enum Sandbox {
    /// It is process 1 of its namespaces.
    Namespaces { view: View, last_pid: Option<File> },
    /// It adopts its descendants, and owns this folder.
    Scratch(PathBuf),
}

/// A keeper's whole life. Its standard input is the channel, and its output streams are the
/// program's, the first of which holds its configuration at the start.
fn main() {
    let channel = Channel::from_standard_input();
    match set_up(&channel) {
        Ok(Some((mut spawner, sandbox))) => serve(&channel, &mut spawner, sandbox),
        Ok(None) => {}
        Err(error) => channel.reply(Err(error)),
    }
}

/// `None` in the process that stays outside the new process namespace, once the one inside is gone.
fn set_up(channel: &Channel) -> io::Result<Option<(Spawner, Sandbox)>> {
    SigSet::all().thread_block()?;
    let _ = prctl::set_name(c"inscio-keeper");
    // The program inherits this: a machine that is out of memory ends it, and not the user's work.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let inherited = procfs::numbered_entries("/proc/self/fd").unwrap_or_default();
    for descriptor in inherited.into_iter().filter(|&it| it > libc::STDERR_FILENO) {
        let _ = close(descriptor);
    }
    let config = read_config()?;
    let spawner = Spawner::new(&config)?;
    let sandbox = if let Some(folder) = config.scratch {
        prctl::set_child_subreaper(true)?;
        Sandbox::Scratch(folder.into())
    } else {
        namespaces::enter()?;
        channel.reply(Ok(None));
        channel.next_request(&mut [0; 8]).ok_or(io::ErrorKind::UnexpectedEof)?;
        // SAFETY: this process has one thread.
        let forked = unsafe { fork() }.map_err(during("start a process"))?;
        if let ForkResult::Parent { child } = forked {
            let _ = retry(|| waitpid(child, None));
            return Ok(None);
        }
        let last_pid = File::options().write(true).open("/proc/sys/kernel/ns_last_pid").ok();
        namespaces::start_loopback()?;
        let view = View::build(&spawner.likely_written(), &config.target)?;
        Sandbox::Namespaces { view, last_pid }
    };
    namespaces::limit_capabilities();
    // SAFETY: installs no handler. The kernel now reaps our children for us.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    spawner.boot()?;
    channel.reply(Ok(Some(File::open("/")?.as_raw_fd())));
    Ok(Some((spawner, sandbox)))
}

fn read_config() -> io::Result<KeeperConfig> {
    let (mut file, mut bytes) =
        (File::from(io::stdout().as_fd().try_clone_to_owned()?), Vec::new());
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn serve(channel: &Channel, spawner: &mut Spawner, mut sandbox: Sandbox) {
    let mut buffer = vec![0; MAX_REQUEST_LENGTH];
    while let Some(request) = channel.next_request(&mut buffer) {
        match request {
            Request::Spawn(options, argument) => {
                // If it cannot be started again, Wine starts one that ends with the run.
                if spawner.server().is_some() && running(spawner.server()).is_none() {
                    let _ = spawner.boot();
                }
                // wineserver kills the id of a process that has gone, again and again.
                if let Sandbox::Namespaces { last_pid: Some(file), .. } = &sandbox
                    && !spawner.is_for_wine()
                {
                    // Every run then has the same process id.
                    let _ = file.write_at(b"1", 0);
                }
                if let Err(error) = spawner.spawn(channel, options, argument) {
                    channel.reply(Err(error));
                }
            }
            Request::Socket(family, kind) => {
                // SAFETY: takes no pointer.
                let socket =
                    Errno::result(unsafe { libc::socket(family, kind | libc::SOCK_NONBLOCK, 0) });
                channel.reply(socket.map(Some).map_err(during("make a socket")));
                let _ = socket.and_then(close);
            }
            Request::Client(command) => match spawner.start_client(command) {
                Ok(printed) => channel.reply(Ok(Some(printed.as_raw_fd()))),
                Err(error) => channel.reply(Err(error)),
            },
            Request::Proceed => {}
            Request::Sweep => {
                sandbox.sweep(running(spawner.server()));
                channel.reply(Ok(None));
            }
            Request::Reset => {
                // Wine's server has the program's files open.
                let spared = running(spawner.server()).filter(|_| !spawner.is_for_wine());
                sandbox.sweep(spared);
                let boot = |()| if spared.is_some() { Ok(()) } else { spawner.boot() };
                channel.reply(sandbox.reset().and_then(boot).map(|()| None));
            }
        }
    }
    if let Sandbox::Scratch(folder) = &sandbox {
        sandbox.sweep(None);
        let _ = scratch::remove(folder);
    }
}

/// The process of the `server` with this name. It is slow to start, so it stays from run to run.
fn running(server: Option<&str>) -> Option<Pid> {
    server.and_then(|name| children().into_iter().find(|&child| helper::is_named(child, name)))
}

impl Sandbox {
    /// Ends processes until only the `spared` one is left. Orphans become our children, so that reaches them all.
    fn sweep(&self, spared: Option<Pid>) {
        while let Some(victims) = self.victims(spared) {
            for victim in victims {
                let _ = kill(victim, Signal::SIGKILL);
            }
            std::thread::sleep(SWEEP_INTERVAL);
        }
        if let Self::Namespaces { .. } = self {
            scratch::remove_ipc_objects();
        }
    }

    /// The processes to kill next; `None` once the sweep is done.
    fn victims(&self, spared: Option<Pid>) -> Option<Vec<Pid>> {
        if spared.is_some() {
            let others: Vec<_> = children().into_iter().filter(|&it| Some(it) != spared).collect();
            return (!others.is_empty()).then_some(others);
        }
        let any_child = waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL));
        (any_child != Err(Errno::ECHILD)).then(|| match self {
            // To process 1 of a namespace, -1 means all others in that namespace.
            Self::Namespaces { .. } if getpid().as_raw() == 1 => vec![Pid::from_raw(-1)],
            _ => children(),
        })
    }

    fn reset(&mut self) -> io::Result<()> {
        match self {
            Self::Namespaces { view, .. } => view.reset(),
            Self::Scratch(folder) => {
                folder.read_dir()?.try_for_each(|entry| scratch::remove(&entry?.path()))
            }
        }
    }
}

fn children() -> Vec<Pid> {
    let us = getpid().to_string();
    let is_child = |pid: &i32| procfs::stat_fields(&procfs::read(pid, "stat")).nth(1) == Some(&us);
    let processes = procfs::numbered_entries("/proc").unwrap_or_default();
    processes.into_iter().filter(is_child).map(Pid::from_raw).collect()
}
