//! Holds a run to its memory limit.
//!
//! A resource limit would make `malloc` fail, and so fake crashes. Here the run ends instead, by
//! either of two measures. [`DataLimit`] sees at once what one process asks for in private, and so
//! knows the call that asked. It misses shared memory, stacks, files, and the sum of many
//! processes. [`FootprintLimit`] samples all of that every few milliseconds.

use std::time::{Duration, Instant};

use inscio_process::{Call, Event, MAX_TASKS, Run, Thread, procfs};
use rustc_hash::FxHashMap;

const PAGE: u64 = 4096;

/// The least time between two samples. Most runs are over before the first.
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(8);
/// A sample that we were held up in must not leave the run unwatched for long.
const MAX_SAMPLE_INTERVAL: Duration = Duration::from_millis(100);
/// The run's events wait during a sample, so it then gets this many times as long for itself.
const INTERVAL_PER_SAMPLE_TIME: u32 = 3;

/// Each may have forked again by the time that we hear of the last.
const MAX_CHILDREN: usize = MAX_TASKS / 2;

/// How much private writable memory each process of a run may have.
#[derive(Debug)]
pub(super) struct DataLimit {
    limit: u64,
    ceilings: FxHashMap<i32, u64>,
}

impl DataLimit {
    /// Lets each process add `limit` bytes to what it has now.
    pub(super) fn new(threads: impl Iterator<Item = Thread>, limit: u64) -> Self {
        let mut data = Self { limit, ceilings: FxHashMap::default() };
        for leader in threads.filter(|thread| thread.id() == thread.process()) {
            data.restart(leader);
        }
        data
    }

    pub(super) fn restart(&mut self, thread: Thread) {
        self.ceilings
            .insert(thread.process(), data_size(thread).unwrap_or(0).saturating_add(self.limit));
    }

    pub(super) fn inherit(&mut self, parent: i32, child: i32) {
        self.ceilings.insert(child, self.ceilings.get(&parent).copied().unwrap_or(self.limit));
    }

    pub(super) fn is_exceeded_by(&self, thread: Thread, call: &Call, result: i64) -> bool {
        let may_grow = match call.number {
            libc::SYS_mmap | libc::SYS_mprotect => call.arguments[2] as i32 & libc::PROT_WRITE != 0,
            number => number == libc::SYS_brk || number == libc::SYS_mremap,
        };
        let ceiling = self.ceilings.get(&thread.process());
        may_grow && result >= 0 && ceiling.is_some_and(|&ceiling| data_size(thread) > Some(ceiling))
    }
}

/// The size of a process's private writable memory.
fn data_size(thread: Thread) -> Option<u64> {
    const DATA_FIELD: usize = 5;
    let pages: u64 = procfs::read(thread.id(), "statm").split(' ').nth(DATA_FIELD)?.parse().ok()?;
    Some(pages * PAGE)
}

/// How much a whole run may touch, and how many processes it may start.
#[derive(Debug)]
pub(super) struct FootprintLimit {
    limit: u64,
    /// What the run took at the first sample, and the limit.
    ceiling: Option<u64>,
    next_sample: Instant,
    /// The processes that it has started. One that has ended keeps its id until it is waited for.
    children: Vec<i32>,
    /// The bytes of the System V segments that it has made, which need not be mapped to take room.
    segments: u64,
    has_made_ipc: bool,
}

impl FootprintLimit {
    pub(super) fn new(limit: u64) -> Self {
        let (ceiling, children, segments, has_made_ipc) = Default::default();
        let next_sample = Instant::now() + MIN_SAMPLE_INTERVAL;
        Self { limit, ceiling, next_sample, children, segments, has_made_ipc }
    }

    /// Whether the run has too much memory or too many processes, now that `event` has come.
    pub(super) fn is_exceeded(&mut self, run: &Run, event: Event) -> bool {
        match event {
            Event::Forked(_, child) => {
                self.children.push(child);
                if self.children.len() > MAX_CHILDREN {
                    self.children.retain(|id| procfs::path(id, "").exists());
                }
                self.children.len() > MAX_CHILDREN
            }
            Event::Return(_, Call { number, arguments: [_, size, flags, ..] }, 0..)
                if [libc::SYS_shmget, libc::SYS_semget, libc::SYS_msgget].contains(&number) =>
            {
                self.has_made_ipc = true;
                if number == libc::SYS_shmget && flags as i32 & libc::IPC_CREAT != 0 {
                    self.segments = self.segments.saturating_add(size);
                }
                self.segments > self.limit
            }
            Event::Tick => run.threads().count() > MAX_TASKS || self.has_grown(run),
            _ => false,
        }
    }

    /// Whether something of the run may outlive the processes that are known: a System V object,
    /// or a child that was being born when the run was cut off.
    pub(super) fn leaves_remains(&self, run: &Run) -> bool {
        self.has_made_ipc || !self.children.is_empty() && run.threads().next().is_some()
    }

    fn has_grown(&mut self, run: &Run) -> bool {
        let started = Instant::now();
        if started < self.next_sample {
            return false;
        }
        // The first sample must be exact, or a run that has just forked would get twice the room.
        let Some(bytes) = run.footprint(self.ceiling.unwrap_or(0)) else { return true };
        let interval = started.elapsed() * INTERVAL_PER_SAMPLE_TIME;
        self.next_sample =
            Instant::now() + interval.clamp(MIN_SAMPLE_INTERVAL, MAX_SAMPLE_INTERVAL);
        bytes > *self.ceiling.get_or_insert(bytes.saturating_add(self.limit))
    }
}
