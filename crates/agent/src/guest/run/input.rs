//! The input of a run, which the kernel serves as a file, as a socket's messages or as an argument.

use core::sync::atomic::{AtomicBool, Ordering};

use crate::guest::prelude::*;

/// Whether anything has asked for the input's bytes or for its length.
static IS_CONSULTED: AtomicBool = AtomicBool::new(false);

/// Whether anything depends on its length, beyond that it has the bytes which were read.
static IS_LENGTH_KNOWN: AtomicBool = AtomicBool::new(false);

/// Reads with less fuel between them are logged as one, since a snapshot there would save nothing.
const MIN_READ_GAP: u64 = 20_000;

/// Starts an empty log of reads.
pub fn clear_log() {
    IS_LENGTH_KNOWN.store(false, Ordering::Relaxed);
    Host.reads.count = 0;
}

/// Has the reads of the system call with this number logged.
pub fn log_call(call: u64, fuel: u64) {
    let knows_length = IS_LENGTH_KNOWN.load(Ordering::Relaxed).into();
    Host.reads.running = ReadRecord { call, fuel, start: 0, end: 0, knows_length };
}

/// The program is given these bytes.
#[inline]
pub fn log_read(offset: u64, length: u64) {
    let Reads { running, count, records } = &mut Host.reads;
    if running.call == 0 {
        return;
    }
    let new = ReadRecord { start: offset as u32, end: (offset + length) as u32, ..*running };
    let known = MAX_READS.min(*count as usize);
    let follows = |last: &ReadRecord| last.end == new.start && new.fuel < last.fuel + MIN_READ_GAP;
    match records[..known].last_mut() {
        Some(last) if known == MAX_READS || follows(last) => {
            (last.start, last.end) = (last.start.min(new.start), last.end.max(new.end));
        }
        _ => (records[known], *count) = (new, known as u32 + 1),
    }
}

/// Whether anything has asked since the last call, so that the run may depend on the input from here on.
pub fn take_is_consulted() -> bool {
    IS_CONSULTED.swap(false, Ordering::Relaxed)
}

/// One of the byte strings in the host's batch: an input, or the payload of an in-memory run.
#[derive(Clone, Copy)]
pub struct BatchItem {
    start: u32,
    length: u32,
}

impl BatchItem {
    pub fn at(index: usize) -> Self {
        let start = index.checked_sub(1).map_or(0, |before| Host.ends[before]);
        Self { start, length: Host.ends[index] - start }
    }

    pub fn bytes(&self) -> &[u8] {
        IS_CONSULTED.store(true, Ordering::Relaxed);
        let start = INPUTS.start + u64::from(self.start);
        assert!(start + u64::from(self.length) <= INPUTS.end);
        // SAFETY: the range is mapped and read-only here. The host writes it only between jobs.
        unsafe { core::slice::from_raw_parts(start as *const u8, self.length as usize) }
    }
}

#[derive(Clone, Copy)]
pub struct Input {
    pub item: BatchItem,
    /// Whether the program has been given any of it.
    pub is_taken: bool,
    /// Whether the run ends when the program comes for more, as an in-memory run may.
    pub ends_run: bool,
}

impl Input {
    pub fn length(&self) -> u64 {
        IS_CONSULTED.store(true, Ordering::Relaxed);
        IS_LENGTH_KNOWN.store(true, Ordering::Relaxed);
        self.item.length.into()
    }

    /// How many of `length` bytes from `offset` on it has.
    pub fn available(&self, offset: u64, length: u64) -> u64 {
        IS_CONSULTED.store(true, Ordering::Relaxed);
        let has_all = offset.saturating_add(length) <= self.item.length.into();
        if has_all { length } else { self.length().saturating_sub(offset) }
    }
}
