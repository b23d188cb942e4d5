//! Asking the kernel which pages hold data of the process's own.

use core::ops::Range;

use super::abi::*;
use super::sys;
use crate::layout::PAGE;

/// How many pages one read asks about.
const PAGES_PER_READ: usize = 512;

const IN_MEMORY_OR_SWAP: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;

/// A real descriptor of `/proc/self/pagemap`, if the process may read that.
pub struct PageMap(Option<u64>);

impl PageMap {
    pub fn open() -> Self {
        Self(sys::simple(nr::OPEN, [c"/proc/self/pagemap".as_ptr() as u64]).ok())
    }

    /// The first stretch of `range` that may hold anything but zeroes, or but what its file has.
    pub fn first_used(&self, range: Range<u64>) -> Option<Range<u64>> {
        for start in range.clone().step_by(PAGES_PER_READ * PAGE as usize) {
            let mut bytes = [0; PAGES_PER_READ * 8];
            let bytes = &mut bytes[..PAGES_PER_READ.min(((range.end - start) / PAGE) as usize) * 8];
            let read =
                self.0.map(|real| sys::fill(nr::PREAD64, [real, 0, 0, start / PAGE * 8], bytes));
            if read != Some(Ok(bytes.len() as u64)) {
                return Some(start..range.end);
            }
            let entries = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
            let mut used = entries.map(|it| it & IN_MEMORY_OR_SWAP != 0 && it & OF_A_FILE == 0);
            if let Some(first) = used.position(|is_used| is_used) {
                let start = start + first as u64 * PAGE;
                return Some(start..start + (1 + used.take_while(|&it| it).count() as u64) * PAGE);
            }
        }
        None
    }
}
