//! The other programs that a keeper starts in the containment: Wine's server, a display, and the
//! client of a recording. They are not traced.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::unistd::{Pid, chdir, chroot, getpid, setsid};

use crate::{Root, procfs};

/// A command that runs `program` in the `folder` of `root`, with nothing to read and nowhere to print.
pub(crate) fn command(
    program: &OsStr,
    environment: &[(OsString, OsString)],
    root: &Root,
    folder: &Path,
) -> io::Result<Command> {
    let null = || File::options().read(true).write(true).open(root.outside("/dev/null".as_ref()));
    let mut command = Command::new(program);
    command.env_clear().envs(environment.iter().cloned());
    command.stdin(null()?).stdout(null()?).stderr(null()?);
    let (root, folder) = (root.clone(), folder.to_owned());
    let prepare = move || {
        setsid()?;
        root.folder().map_or(Ok(()), chroot)?;
        chdir(&folder).or_else(|_| chdir("/"))?;
        prctl::set_no_new_privs()?;
        // SAFETY: installs no handler.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: a keeper has one thread, so nothing is locked in its copy.
    unsafe { command.pre_exec(prepare) };
    Ok(command)
}

/// Whether `process`, a child of the calling keeper, runs a program whose name starts so.
pub(super) fn is_named(process: Pid, name: &str) -> bool {
    // A container that allows no new /proc leaves us one with other numbers.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*getpid().to_string());
    is_ours && procfs::read(process, "comm").starts_with(name)
}
