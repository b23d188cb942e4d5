//! Learns from a program's start-up how this Wine asks its server to close a handle. The requests'
//! numbers change between versions; their shape does not.

use std::collections::BTreeMap;

use crate::{Call, Thread};

/// A request starts with its number and two sizes, and is padded to this.
const REQUEST_SIZE: usize = 64;

/// The values that are taken for handles.
const HANDLES: std::ops::Range<u32> = 4..0x10_0000;

/// How often each request was made with a handle and nothing else.
#[derive(Debug, Default)]
pub(crate) struct WineRequests(BTreeMap<u32, u32>);

impl WineRequests {
    pub(crate) fn note(&mut self, thread: Thread, call: &Call) {
        if call.number != libc::SYS_write || call.arguments[2] != REQUEST_SIZE as u64 {
            return;
        }
        let bytes = thread.read_bytes(call.arguments[1], REQUEST_SIZE);
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        if let [number, 0, 0, handle, rest @ ..] = &words[..]
            && HANDLES.contains(handle)
            && rest.iter().all(|&word| word == 0)
        {
            *self.0.entry(*number).or_default() += 1;
        }
    }

    /// Many handles are asked for their descriptor, in the same shape, but nearly all are closed.
    pub(crate) fn closing(&self) -> Option<u32> {
        self.0.iter().max_by_key(|(_, count)| **count).map(|(number, _)| *number)
    }
}
