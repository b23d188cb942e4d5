//! What a traced program is seen to do.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::Thread;
use crate::input_watch::path_argument;

/// The calls that a run still reports after the first use of its input: those that map memory,
/// make a System V object, wait for a time, trace or end a process.
pub(crate) const WATCHED_CALLS: [i64; 17] = [
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_brk,
    libc::SYS_shmget,
    libc::SYS_semget,
    libc::SYS_msgget,
    libc::SYS_nanosleep,
    libc::SYS_clock_nanosleep,
    libc::SYS_poll,
    libc::SYS_ppoll,
    libc::SYS_select,
    libc::SYS_pselect6,
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_ptrace,
    libc::SYS_exit_group,
];

/// Something that happened in a run. A thread that it names is stopped until the next is asked for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event {
    /// A process has loaded a program, and run none of it yet.
    Exec(Thread),
    /// A thread has started the process with this id.
    Forked(Thread, i32),
    /// A thread is about to use the input for the first time.
    Input(Thread),
    /// A thread is about to make a system call: any before the input is used, and afterwards at
    /// least those that map memory, wait for a time or end a process.
    Call(Thread, Call),
    /// Such a call has returned this.
    Return(Thread, Call, i64),
    /// A thread is about to get a signal.
    Signal(Thread, Signal),
    /// The process with this id is gone.
    Gone(i32, End),
    /// A few milliseconds have passed, and [`Run::usage`](super::Run::usage) is up to date.
    Tick,
    /// No process is left, and the first one ended like this.
    Ended(End),
}

/// A system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its number.
    pub number: i64,
    /// Its arguments.
    pub arguments: [u64; 6],
}

impl Call {
    /// The path of the existing file that `thread` looks up with it. No link in that is followed.
    pub fn path(&self, thread: Thread) -> Option<PathBuf> {
        let (folder, address) = path_argument(self)?;
        let path = PathBuf::from(OsString::from_vec(thread.read_string(address)));
        if path.is_absolute() {
            return Some(path);
        }
        let folder = thread.resolve(folder, "".as_ref());
        Some(folder.components().as_path().read_link().ok()?.join(path))
    }
}

/// A signal on its way to a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    /// Its number.
    pub number: i32,
    /// Its `si_code`, which is positive if the kernel raised it.
    pub code: i32,
    /// For a fault, the address that it names.
    pub address: u64,
}

impl Signal {
    /// Whether it is one of the signals that tell of a bug.
    #[doc(hidden)]
    pub fn is_fault(self) -> bool {
        use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
        matches!(self.number, SIGSEGV | SIGBUS | SIGABRT | SIGFPE | SIGILL | SIGTRAP | SIGSYS)
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It exited with this code.
    Exited(u8),
    /// This signal killed it.
    Killed(i32),
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Killed(number) => match nix::sys::signal::Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}
