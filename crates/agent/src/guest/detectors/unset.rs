//! The use of values that were never set.
//!
//! An input runs twice: first with a pattern in each new heap block and frame, and then with zeroes. All else
//! is the same, so wherever the second run first departs from the first, such memory has decided.
//! Translated code notes each conditional branch of the first run, and holds those of the second against that.

use core::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use crate::guest::prelude::*;
use crate::guest::process::Memory;

/// It is negative as a number, no text, and no address.
const PATTERN: u8 = 0xa5;

/// So much of a frame, and of a block, is filled.
const MAX_FILLED: u64 = 64 << 10;

/// What follows the first run's last branch in the path. A branch is 0 or 1.
const END_OF_PATH: u8 = 2;

static FILLING: AtomicU8 = AtomicU8::new(0);

/// What new memory holds in this run. Only one with zeroes tells of other misuses.
pub fn filling() -> u8 {
    FILLING.load(Ordering::Relaxed)
}

/// How many blocks and frames this run has given the pattern.
static FILLED: AtomicU64 = AtomicU64::new(0);

/// Fills new memory. To find which has been used, the host has only some get the pattern.
pub fn fill(memory: &mut Memory, address: u64, length: u64) {
    let (number, [first, last]) = (FILLED.load(Ordering::Relaxed) + 1, Host.checks.filled);
    FILLED.store(number, Ordering::Relaxed);
    if number == last && filling() != 0 {
        report(CheckEvent::LastFilled);
    }
    if let Ok(bytes) = memory.bytes_mut(address, length.min(MAX_FILLED)) {
        bytes.fill(if (first..=last).contains(&number) { filling() } else { 0 });
    }
}

pub struct Unset {
    /// A hash of all that this run has written out.
    written: u64,
    /// The first run's, and how that ended.
    first: (u64, Ending, u32),
    /// Whether the second run has departed from it.
    has_departed: bool,
}

impl Unset {
    pub fn begin_filled_run(&mut self) {
        FILLING.store(PATTERN, Ordering::Relaxed);
        FILLED.store(0, Ordering::Relaxed);
        (self.written, Host.checks.path_left) = (0, MAX_BRANCHES as u64);
    }

    pub fn end_filled_run(&mut self, End(ending, detail): End) {
        if ending == Ending::Crashed {
            report(CheckEvent::FilledFault);
        }
        self.note(END_OF_PATH);
        self.first = (core::mem::take(&mut self.written), ending, detail);
        FILLING.store(0, Ordering::Relaxed);
        (Host.checks.path_left, Host.checks.compares_path) = (MAX_BRANCHES as u64, 1);
    }

    pub fn end_run(&mut self, End(ending, detail): End) {
        let is_told =
            |ending| matches!(ending, Ending::Exited | Ending::Finished | Ending::Crashed);
        if core::mem::take(&mut self.has_departed)
            && is_told(ending)
            && is_told(self.first.1)
            && self.first != (self.written, ending, detail)
        {
            report(CheckEvent::ResultsDiffer);
        }
        (Host.checks.path_left, Host.checks.compares_path) = (0, 0);
    }

    /// The branch that has just been noted is not the first run's.
    pub fn on_other_branch(&mut self) {
        self.depart(Host.checks.selector as u8, CheckEvent::UnsetBranch);
    }

    /// These bytes are about to be written out.
    pub fn on_output(&mut self, bytes: &[u8]) {
        const FNV_PRIME: u64 = 0x100_0000_01b3;
        let add = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(FNV_PRIME);
        self.written = bytes.iter().fold(self.written + 1, add) >> 1;
        for byte in self.written.to_le_bytes().map(|byte| byte | 4) {
            match self.note(byte) {
                Some(old) if old != byte && Host.checks.compares_path != 0 => {
                    self.depart(old, CheckEvent::UnsetOutput)
                }
                _ => {}
            }
        }
    }

    /// Adds to the path as translated code does, and gives what was there.
    fn note(&mut self, step: u8) -> Option<u8> {
        Host.checks.path_left = Host.checks.path_left.checked_sub(1)?;
        let at = Host.checks.path_left as usize % MAX_BRANCHES;
        Some(core::mem::replace(&mut Host.checks.path[at], step))
    }

    /// The path has `old` where this run does something else.
    fn depart(&mut self, old: u8, event: CheckEvent) {
        Host.checks.path_left = 0;
        match (old, self.first.1) {
            (END_OF_PATH, Ending::Crashed) => report(CheckEvent::PassedFault),
            // One of our limits has cut it short.
            (END_OF_PATH, _) => return,
            _ => report(event),
        }
        self.has_departed = true;
    }
}

fn report(event: CheckEvent) {
    Host.report(Report { event: event as u32, ..Report::default() });
}
