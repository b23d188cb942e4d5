//! Cuts sleeps short, and tells when a program only waits.
//!
//! Many programs never exit: a server waits for the next request once it has dealt with the input.
//! A run has therefore finished when all its threads have been idle for a while. While fuzzing,
//! sleeps and timeouts return at once, as they would only cost time. In a run that decides anything
//! they take their real time.

use std::io;
use std::time::Duration;

use inscio_process::{Call, Run, Thread, procfs};

/// How many waits of a run are cut short. A program that goes on waiting is idle, or wants the
/// clock to move, so later ones take real time.
const MAX_SKIPPED_WAITS: u32 = 24;

/// How long a plain run may sleep beyond its idle timeout: its crash may come after the sleep.
const MAX_SLEEP: Duration = Duration::from_secs(5);

/// How much longer a run may wait while messages of its input cannot be sent.
const STALLED_INPUT_GRACE: Duration = Duration::from_millis(100);

/// How much longer a Windows program may wait, unless it is a server. Its sleeps look like any other wait.
const WINDOWS_GRACE: Duration = Duration::from_secs(2);

const TIMESPEC_SIZE: usize = size_of::<libc::timespec>();

/// What becomes of a run's sleeps and timeouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sleeps {
    Real,
    Skipped,
}

/// Watches the waits of one run.
#[derive(Debug)]
pub(super) struct Waits {
    sleeps: Sleeps,
    idle_timeout: Duration,
    skipped: u32,
    /// The call whose timeout was taken away, to be put back in its register.
    shortened: Option<Call>,
    /// How long the run had waited when its only thread began to sleep.
    sleeping_since: Option<Duration>,
    /// The length of the sleeps that it has woken from.
    slept: Duration,
}

impl Waits {
    pub(super) fn new(sleeps: Sleeps, idle_timeout: Duration) -> Self {
        let (skipped, shortened, sleeping_since, slept) = Default::default();
        Self { sleeps, idle_timeout, skipped, shortened, sleeping_since, slept }
    }

    pub(super) fn on_call(&mut self, run: &Run, thread: Thread, call: &Call) {
        // Another thread, or our next message, might be what it waits for.
        if run.threads().nth(1).is_some() || run.has_input_left() {
            return;
        }
        if self.sleeps == Sleeps::Real {
            self.sleeping_since = is_sleep(call).then(|| run.usage().asleep);
        } else if self.skipped < MAX_SKIPPED_WAITS && self.cut_short(thread, call).unwrap_or(false)
        {
            self.skipped += 1;
        }
    }

    pub(super) fn on_return(&mut self, run: &Run, thread: Thread) {
        if let Some(since) = self.sleeping_since.take() {
            self.slept += run.usage().asleep.saturating_sub(since);
        }
        if let Some(call) = self.shortened.take() {
            let _ = thread.set_arguments(call.arguments);
        }
    }

    pub(super) fn is_finished(&self, run: &Run) -> bool {
        let asleep = run.usage().asleep;
        let sleeping = asleep.saturating_sub(self.sleeping_since.unwrap_or(asleep));
        let mut allowed = self.idle_timeout + (self.slept + sleeping).min(MAX_SLEEP);
        // A program that has stopped reading holds the rest of its input back for ever.
        if run.has_input_left() {
            allowed += STALLED_INPUT_GRACE;
        }
        if run.target().platform.wine().is_some() && run.socket().is_none() {
            allowed += WINDOWS_GRACE;
        }
        asleep > allowed
    }

    /// Makes a call that waits for a limited time return at once. False for any other call.
    fn cut_short(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        let (index, is_pointer) = match call.number {
            _ if is_sleep(call) && !has_timers(thread) => {
                return thread.skip_call(0).map(|()| true);
            }
            libc::SYS_poll => (2, false),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (3, false),
            libc::SYS_ppoll => (2, true),
            libc::SYS_select | libc::SYS_pselect6 => (4, true),
            _ => return Ok(false),
        };
        let (mut arguments, timeout) = (call.arguments, call.arguments[index]);
        let is_limited = match is_pointer {
            true => thread.read_bytes(timeout, TIMESPEC_SIZE).iter().any(|&byte| byte != 0),
            false => timeout as i32 > 0,
        };
        if !is_limited || has_timers(thread) {
            return Ok(false);
        } else if is_pointer {
            // The kernel leaves the same zeros there when the time has run out.
            thread.write_bytes(timeout, &[0; TIMESPEC_SIZE])?;
        } else {
            arguments[index] = 0;
            thread.set_arguments(arguments)?;
            self.shortened = Some(*call);
        }
        Ok(true)
    }
}

/// Whether the process has a POSIX timer or a timerfd, which may ring before a wait is over.
fn has_timers(thread: Thread) -> bool {
    let is_timer = |descriptor| {
        let name = thread.descriptor_path(descriptor).read_link();
        name.is_ok_and(|name| name.as_os_str() == "anon_inode:[timerfd]")
    };
    !procfs::read(thread.process(), "timers").is_empty()
        || thread.descriptors().is_ok_and(|all| all.into_iter().any(is_timer))
}

fn is_sleep(call: &Call) -> bool {
    matches!(call.number, libc::SYS_nanosleep | libc::SYS_clock_nanosleep)
}
