//! Waits for traced threads, with a time limit and without taking another run's events.
//!
//! One thread of ours may trace several runs, such as a fork server and its copy, and `waitpid`
//! reports on all of them. So a status that is not wanted yet is kept for later. `waitpid` has no
//! timeout either: a timer interrupts it with a signal.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;
use std::sync::Once;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, gettid};

use super::End;

/// How often a wait is interrupted.
pub(super) const TICK: Duration = Duration::from_millis(2);

/// Which of the real-time signals does that.
const TICK_SIGNAL_OFFSET: i32 = 7;

/// The signal that a stop at a system call shows, with `PTRACE_O_TRACESYSGOOD`.
const CALL_STOP: i32 = libc::SIGTRAP | 0x80;

/// With `__WCLONE` only traced threads are reported, and none of our ordinary children.
const OUR_TRACEES: i32 = libc::__WCLONE | libc::__WNOTHREAD;

/// Why a thread stopped, or how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WaitStatus {
    Ended(End),
    /// At a system call's entry or exit.
    Call,
    /// At a `PTRACE_EVENT_*`.
    Event(i32),
    Signal(i32),
}

/// Statuses that arrived while another thread was waited for.
#[derive(Default)]
struct PendingStatuses {
    followed: HashSet<i32>,
    unread: Vec<(i32, WaitStatus)>,
}

thread_local! {
    static PENDING: RefCell<PendingStatuses> = RefCell::default();
}

/// Keeps the thread's statuses from now on. False if it has already come and gone.
pub(super) fn follow(id: i32) -> bool {
    let peek =
        WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT | WaitPidFlag::__WALL;
    let exists = waitid(Id::Pid(Pid::from_raw(id)), peek) != Err(Errno::ECHILD);
    if exists {
        PENDING.with_borrow_mut(|pending| pending.followed.insert(id));
    }
    exists
}

pub(super) fn forget(id: i32) {
    PENDING.with_borrow_mut(|pending| {
        pending.followed.remove(&id);
        pending.unread.retain(|(other, _)| *other != id);
    });
}

/// A status that has already arrived for a thread that is `wanted`.
pub(super) fn unread(wanted: impl Fn(i32) -> bool) -> Option<(i32, WaitStatus)> {
    PENDING.with_borrow_mut(|pending| {
        let position = pending.unread.iter().position(|(id, _)| wanted(*id))?;
        Some(pending.unread.remove(position))
    })
}

/// The next status of a thread that is `wanted`; `None` if a signal, such as a tick, came first.
pub(super) fn next(wanted: impl Fn(i32) -> bool) -> io::Result<Option<(i32, WaitStatus)>> {
    if let Some(kept) = unread(&wanted) {
        return Ok(Some(kept));
    }
    loop {
        match receive(0)? {
            Some((id, status)) if !wanted(id) => keep(id, status),
            other => return Ok(other),
        }
    }
}

/// Stops the running thread `id`, and gives its status; `None` if `gives_up` says so first.
pub(super) fn interrupt(id: i32, gives_up: impl Fn() -> bool) -> io::Result<Option<WaitStatus>> {
    let _ = ptrace::interrupt(Pid::from_raw(id));
    loop {
        match next(|other| other == id)? {
            None if !gives_up() => {}
            found => return Ok(found.map(|(_, status)| status)),
        }
    }
}

/// Takes the statuses that are ready, so that threads that have ended can be reaped.
pub(crate) fn collect_statuses() {
    while let Ok(Some((id, status))) = receive(libc::WNOHANG) {
        keep(id, status);
    }
}

fn keep(id: i32, status: WaitStatus) {
    PENDING.with_borrow_mut(|pending| {
        // A new thread may stop before its parent has told of it.
        pending.unread.retain(|(other, _)| *other != id);
        if pending.followed.contains(&id) || !matches!(status, WaitStatus::Ended(_)) {
            pending.unread.push((id, status));
        }
    });
}

fn receive(flags: i32) -> io::Result<Option<(i32, WaitStatus)>> {
    let mut raw = 0;
    // SAFETY: writes one integer. nix's wrapper loses the statuses of real-time signals.
    let id = match Errno::result(unsafe { libc::waitpid(-1, &mut raw, OUR_TRACEES | flags) }) {
        Ok(0) | Err(Errno::EINTR) => return Ok(None),
        result => result?,
    };
    let status = if libc::WIFEXITED(raw) {
        WaitStatus::Ended(End::Exited(libc::WEXITSTATUS(raw) as u8))
    } else if libc::WIFSIGNALED(raw) {
        WaitStatus::Ended(End::Killed(libc::WTERMSIG(raw)))
    } else if raw >> 16 != 0 {
        WaitStatus::Event(raw >> 16)
    } else if libc::WSTOPSIG(raw) == CALL_STOP {
        WaitStatus::Call
    } else {
        WaitStatus::Signal(libc::WSTOPSIG(raw))
    };
    Ok(Some((id, status)))
}

/// Interrupts this thread's waits at every [`TICK`] for as long as it lives.
#[derive(Debug)]
pub(super) struct Ticker(i32);

impl Ticker {
    pub(super) fn start() -> io::Result<Self> {
        extern "C" fn do_nothing(_: i32) {}
        static HANDLER: Once = Once::new();
        let signal = libc::SIGRTMIN() + TICK_SIGNAL_OFFSET;
        // SAFETY: all zeros are a valid action, without `SA_RESTART`, and the handler does nothing.
        HANDLER.call_once(|| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        });
        let period = libc::timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
        let schedule = libc::itimerspec { it_interval: period, it_value: period };
        // SAFETY: all zeros are a valid set and event, and each call gets the types that it expects.
        unsafe {
            // Whoever started us may have blocked the signal.
            let mut signals: libc::sigset_t = std::mem::zeroed();
            libc::sigaddset(&mut signals, signal);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signals, std::ptr::null_mut());
            let mut event: libc::sigevent = std::mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = gettid().as_raw();
            let mut id = 0;
            let clock = libc::CLOCK_MONOTONIC;
            Errno::result(libc::syscall(libc::SYS_timer_create, clock, &event, &mut id))?;
            let ticker = Self(id);
            Errno::result(libc::syscall(libc::SYS_timer_settime, id, 0, &schedule, 0usize))?;
            Ok(ticker)
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        // SAFETY: the timer is ours.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0) };
    }
}
