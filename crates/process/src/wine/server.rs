//! wineserver, as a keeper runs it. It opens files for the program, so it lives in the same view.
//! It is not traced, and stays from run to run until the view is reset.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, getpid};

use super::Wine;
use crate::procfs;

/// Making a prefix takes ten seconds on an idle machine.
const WINE_TIMEOUT: Duration = Duration::from_secs(300);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Whether `process`, a child of the calling keeper, is the server.
pub(crate) fn is_server(process: Pid) -> bool {
    // A container that allows no new /proc leaves us one with other numbers.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*getpid().to_string());
    is_ours && procfs::read(process, "comm").starts_with("wineserver")
}

impl Wine {
    /// Starts the server, and has Wine boot. For a draft, it then writes the registry out and ends.
    pub(crate) fn boot(&self, environment: &[(OsString, OsString)]) -> io::Result<()> {
        run(&self.server, &["-p"], environment)?;
        run(&self.loader, &["cmd", "/c", "exit"], environment)?;
        if self.is_draft {
            run(&self.server, &["-k"], environment)?;
            run(&self.server, &["-w"], environment)?;
        }
        Ok(())
    }
}

/// Runs one of Wine's programs to its end. What goes wrong in it shows when the program starts.
fn run(
    program: &OsStr,
    arguments: &[&str],
    environment: &[(OsString, OsString)],
) -> io::Result<()> {
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(environment.iter().cloned()).current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let restore_signals = || {
        // SAFETY: installs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: a keeper has one thread, and the closure only makes system calls.
    let started = unsafe { command.pre_exec(restore_signals) }.spawn();
    let failed =
        |error: io::Error| io::Error::other(format!("cannot start {}: {error}", program.display()));
    let (mut child, deadline) = (started.map_err(failed)?, Instant::now() + WINE_TIMEOUT);
    // A keeper's children are reaped for it, so one that has ended is not found.
    while let Ok(None) = child.try_wait() {
        if Instant::now() > deadline {
            return Err(failed(io::ErrorKind::TimedOut.into()));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
