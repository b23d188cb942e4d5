//! What runs in a keeper process.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{ForkResult, Pid, close, fork, getpid};

use super::channel::{ARGUMENT_LIMIT, Channel, Request, retry};
use super::spawn::{Plan, Spawner};
use super::view::View;
use super::{during, namespaces, scratch};
use crate::wine::server::is_server;

/// The name under which any executable that links this crate is a keeper.
pub(super) const NAME: &str = "inscio-keeper";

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
enum Home {
    /// It is process 1 of its namespaces.
    Namespaces { view: View, last_pid: Option<File> },
    /// It adopts its descendants, and owns this folder.
    Scratch(PathBuf),
}

/// A keeper's whole life. Its standard input is the channel, and its output streams are the
/// program's, the first of which holds the plan at the start.
fn main() {
    let channel = Channel::from_standard_input();
    match set_up(&channel) {
        Ok(Some((mut spawner, home))) => serve(&channel, &mut spawner, home),
        Ok(None) => {}
        Err(error) => channel.reply(Err(error)),
    }
}

/// `None` in the process that stays outside the new process namespace, once the one inside is gone.
fn set_up(channel: &Channel) -> io::Result<Option<(Spawner, Home)>> {
    SigSet::all().thread_block()?;
    let _ = prctl::set_name(c"inscio-keeper");
    // The program inherits this: a machine that is out of memory ends it, and not the user's work.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    for inherited in
        numbered_entries("/proc/self/fd").into_iter().filter(|&descriptor| descriptor > 2)
    {
        let _ = close(inherited);
    }
    let plan = read_plan()?;
    let spawner = Spawner::new(&plan)?;
    let home = if let Some(folder) = plan.scratch {
        prctl::set_child_subreaper(true)?;
        Home::Scratch(folder.into())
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
        let view = View::build(&spawner.likely_written(), &plan.target.writable)?;
        Home::Namespaces { view, last_pid }
    };
    namespaces::limit_capabilities();
    // SAFETY: installs no handler. The kernel now reaps our children for us.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    spawner.boot()?;
    channel.reply(Ok(Some(File::open("/")?.as_raw_fd())));
    Ok(Some((spawner, home)))
}

fn read_plan() -> io::Result<Plan> {
    let (mut file, mut bytes) =
        (File::from(io::stdout().as_fd().try_clone_to_owned()?), Vec::new());
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}

fn serve(channel: &Channel, spawner: &mut Spawner, mut home: Home) {
    let mut buffer = vec![0; ARGUMENT_LIMIT + 64];
    while let Some(request) = channel.next_request(&mut buffer) {
        match request {
            Request::Spawn(recipe, argument) => {
                // If it cannot be started again, Wine starts one that ends with the run.
                if spawner.needs_server() && !children().into_iter().any(is_server) {
                    let _ = spawner.boot();
                }
                // wineserver kills the id of a process that has gone, again and again.
                if let Home::Namespaces { last_pid: Some(file), .. } = &home
                    && !spawner.needs_server()
                {
                    // Every run then has the same process id.
                    let _ = file.write_at(b"1", 0);
                }
                if let Err(error) = spawner.spawn(channel, recipe, argument) {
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
            Request::Proceed => {}
            Request::Sweep => {
                if spawner.needs_server() && children().into_iter().any(is_server) {
                    sweep_but_server();
                } else {
                    home.sweep();
                }
                channel.reply(Ok(None));
            }
            Request::Reset => {
                home.sweep();
                channel.reply(home.reset().and_then(|()| spawner.boot()).map(|()| None));
            }
        }
    }
    if let Home::Scratch(folder) = &home {
        home.sweep();
        let _ = scratch::remove(folder);
    }
}

impl Home {
    fn sweep(&self) {
        let has_children = || {
            waitpid(None, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)) != Err(Errno::ECHILD)
        };
        while has_children() {
            let victims = match self {
                // To process 1 of a namespace, -1 means all others in that namespace.
                Self::Namespaces { .. } if getpid().as_raw() == 1 => vec![Pid::from_raw(-1)],
                _ => children(),
            };
            for victim in victims {
                let _ = kill(victim, Signal::SIGKILL);
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        if let Self::Namespaces { .. } = self {
            scratch::remove_ipc_objects();
        }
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

/// Orphans become our children, so in the end this gets every process but Wine's server.
fn sweep_but_server() {
    let others = || children().into_iter().filter(|&child| !is_server(child)).collect::<Vec<_>>();
    while let victims @ [_, ..] = &others()[..] {
        victims.iter().for_each(|&victim| _ = kill(victim, Signal::SIGKILL));
        std::thread::sleep(Duration::from_micros(100));
    }
}

fn children() -> Vec<Pid> {
    let us = getpid().to_string();
    let is_child = |pid: &i32| {
        let status = fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
        let after_name = status.rsplit(|&byte| byte == b')').next().unwrap_or_default();
        after_name.split(|&byte| byte == b' ').nth(2) == Some(us.as_bytes())
    };
    numbered_entries("/proc").into_iter().filter(is_child).map(Pid::from_raw).collect()
}

fn numbered_entries(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}
