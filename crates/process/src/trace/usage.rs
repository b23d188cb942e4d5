//! How a run spends its time.
//!
//! Real time alone cannot tell a hang from a busy machine, or from a server that has finished its
//! work. So at each tick the meter reads the processor time of the run's processes, and looks
//! whether all their threads wait.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use nix::time::{clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

use super::Thread;
use super::wait::TICK;

/// A longer gap between ticks was our own doing, or a suspended machine's.
const MAX_TICK_GAP: Duration = Duration::from_millis(50);

/// A run that is asleep uses less than one part in this many of a processor.
const MAX_ASLEEP_SHARE: u32 = 4;

/// A run's time since it first used its input or, before that, since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Processor time, of all its processes. Other load on the machine hardly changes it.
    pub busy: Duration,
    /// Real time in which some thread could run.
    pub awake: Duration,
    /// Real time in which every thread was waiting, since the last message of a network input.
    pub asleep: Duration,
}

/// Samples a run's threads.
#[derive(Debug)]
pub(super) struct UsageMeter {
    pub(super) usage: Usage,
    sampled: Instant,
    /// Each process's processor time at the last sample.
    clocks: HashMap<i32, Duration>,
}

impl UsageMeter {
    /// Starts from zero, whatever `threads` have used so far.
    pub(super) fn new(threads: impl Iterator<Item = Thread>) -> Self {
        Self { usage: Usage::default(), sampled: Instant::now(), clocks: clocks(threads) }
    }

    pub(super) fn is_due(&self) -> bool {
        self.sampled.elapsed() >= TICK / 2
    }

    /// The program was waiting for more input, which it has now.
    pub(super) fn count_sleep_as_awake(&mut self) {
        self.usage.awake += std::mem::take(&mut self.usage.asleep);
    }

    /// Returns whether every thread is waiting, and not for a helper that `is_helped` says is at work.
    pub(super) fn sample(
        &mut self,
        threads: impl Iterator<Item = Thread> + Clone,
        is_helped: impl Fn() -> bool,
    ) -> bool {
        let clocks = clocks(threads.clone());
        let before = |process| self.clocks.get(process).copied().unwrap_or_default();
        let busy = clocks.iter().map(|(process, now)| now.saturating_sub(before(process))).sum();
        self.usage.busy += busy;
        self.clocks = clocks;
        let elapsed = self.sampled.elapsed().min(MAX_TICK_GAP);
        // Threads that wake each other in turn can each be caught asleep.
        let asleep = busy < elapsed / MAX_ASLEEP_SHARE
            && threads.clone().all(Thread::is_waiting)
            && !is_helped()
            // A run whose threads have all ended does not wait: we have yet to hear how it ended.
            && threads.into_iter().any(|thread| thread.state() == Some(b'S'));
        *if asleep { &mut self.usage.asleep } else { &mut self.usage.awake } += elapsed;
        self.sampled = Instant::now();
        asleep
    }
}

fn clocks(threads: impl Iterator<Item = Thread>) -> HashMap<i32, Duration> {
    let read = |process| clock_getcpuclockid(Pid::from_raw(process)).and_then(clock_gettime).ok();
    let leaders = threads.filter(|thread| thread.id == thread.process);
    leaders.filter_map(|leader| Some((leader.process, read(leader.process)?.into()))).collect()
}
