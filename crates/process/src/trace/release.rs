//! Leaves a stopped process to another debugger.

use std::time::{Duration, Instant};

use nix::sys::ptrace;

use super::wait::{self, WaitStatus};
use super::{Run, Thread};
use crate::Result;

/// How long a thread may take to stop.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

impl Run {
    /// Stops tracing the process of `thread`, which the last event must have named, and leaves it
    /// stopped where it is. No further event may be asked for. It still ends when this is dropped.
    pub fn release(&mut self, thread: Thread) -> Result<()> {
        let is_sibling = |other: &Thread| other.process == thread.process && *other != thread;
        let siblings: Vec<_> = self.threads().filter(is_sibling).collect();
        for sibling in &siblings {
            let started = Instant::now();
            let status = wait::interrupt(sibling.id, || started.elapsed() > RELEASE_TIMEOUT)?;
            if let Some(WaitStatus::Ended(_)) = status {
                self.remove(sibling.id);
            }
        }
        self.held = None;
        // It takes the place of any signal that the thread was about to get.
        thread.send(libc::SIGSTOP);
        ptrace::detach(thread.pid(), None)?;
        self.remove(thread.id);
        let started = Instant::now();
        while thread.state() != Some(b'T') && started.elapsed() < RELEASE_TIMEOUT {
            std::thread::sleep(Duration::from_millis(1));
        }
        // The others join that stop before they run any more.
        for sibling in siblings {
            if ptrace::detach(sibling.pid(), None).is_ok() {
                self.remove(sibling.id);
            }
        }
        self.ticker = None;
        Ok(())
    }
}
