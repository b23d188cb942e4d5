//! Cuts sleeps short, and tells when a program only waits.

use std::time::Duration;
use std::{fs, io};

use inscio_process::{Call, Run, Style, Thread};

use super::session::Rules;

/// How many waits of a run are cut short. A program that goes on waiting is idle, or wants the
/// clock to move, so later ones take real time.
const SKIP_LIMIT: u32 = 24;

/// How long a plain run may sleep beyond its patience: its crash may come after the sleep.
const SLEEP_LIMIT: Duration = Duration::from_secs(5);

/// How much longer a run may wait while messages of its input cannot be sent.
const STALL_LIMIT: Duration = Duration::from_millis(100);

/// How much longer a Windows program may wait: it does so whenever wineserver works for it.
const SERVER_LIMIT: Duration = Duration::from_secs(2);

/// Watches the waits of one run.
#[derive(Debug)]
pub(super) struct Waits {
    rules: Rules,
    skipped: u32,
    /// The call whose timeout was taken away, to be put back in its register.
    shortened: Option<Call>,
    /// How long the run had waited when its only thread began to sleep.
    sleeping_since: Option<Duration>,
    /// The length of the sleeps that it has woken from.
    slept: Duration,
}

impl Waits {
    pub(super) fn new(rules: Rules) -> Self {
        Self { rules, skipped: 0, shortened: None, sleeping_since: None, slept: Duration::ZERO }
    }

    pub(super) fn on_call(&mut self, run: &Run, thread: Thread, call: &Call) {
        // Another thread, or our next message, might be what it waits for.
        if run.threads().nth(1).is_some() || run.has_input_left() {
            return;
        }
        if self.rules.style == Style::Plain {
            self.sleeping_since = is_sleep(call).then(|| run.usage().asleep);
        } else if self.skipped < SKIP_LIMIT && self.cut_short(thread, call).unwrap_or(false) {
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
        let sleeps = self.slept
            + self.sleeping_since.map_or(Duration::ZERO, |since| asleep.saturating_sub(since));
        // A program that has stopped reading holds the rest of its input back for ever.
        let patience =
            self.rules.patience + if run.has_input_left() { STALL_LIMIT } else { Duration::ZERO };
        let server = run.target().platform.wine().map_or(Duration::ZERO, |_| SERVER_LIMIT);
        asleep > patience + server + sleeps.min(SLEEP_LIMIT)
    }

    /// Makes a call that waits for a limited time return at once. False for any other call.
    fn cut_short(&mut self, thread: Thread, call: &Call) -> io::Result<bool> {
        let (index, is_pointer) = match call.number {
            libc::SYS_nanosleep | libc::SYS_clock_nanosleep => {
                return if has_timers(thread) {
                    Ok(false)
                } else {
                    thread.skip_call(0).map(|()| true)
                };
            }
            libc::SYS_poll => (2, false),
            libc::SYS_epoll_wait | libc::SYS_epoll_pwait => (3, false),
            libc::SYS_ppoll => (2, true),
            libc::SYS_select | libc::SYS_pselect6 => (4, true),
            _ => return Ok(false),
        };
        let (mut arguments, timeout) = (call.arguments, call.arguments[index]);
        let is_limited = match is_pointer {
            true => thread.read_bytes(timeout, 16).iter().any(|&byte| byte != 0),
            false => timeout as i32 > 0,
        };
        if !is_limited || has_timers(thread) {
            return Ok(false);
        } else if is_pointer {
            // The kernel leaves the same zeros there when the time has run out.
            thread.write_bytes(timeout, &[0; 16])?;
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
    let process = format!("/proc/{}", thread.process());
    let is_timer = |entry: fs::DirEntry| {
        fs::read_link(entry.path()).is_ok_and(|name| name.as_os_str() == "anon_inode:[timerfd]")
    };
    fs::read(format!("{process}/timers")).is_ok_and(|timers| !timers.is_empty())
        || fs::read_dir(format!("{process}/fd")).is_ok_and(|all| all.flatten().any(is_timer))
}

fn is_sleep(call: &Call) -> bool {
    matches!(call.number, libc::SYS_nanosleep | libc::SYS_clock_nanosleep)
}
