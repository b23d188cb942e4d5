//! The buffers of a call that reads or writes.

use super::Memory;
use crate::guest::cpu;
use crate::guest::prelude::*;

/// The most that one call moves.
pub const MAX_TRANSFER: u64 = 0x7fff_f000;

/// The memory that a call reads into or writes from.
#[derive(Clone, Copy)]
pub enum Buffers {
    /// An address and a length.
    One(u64, u64),
    /// The address of an array of `iovec`, and their number.
    Many(u64, u64),
}

impl Buffers {
    /// The address and length of the buffer `index`.
    pub fn get(self, memory: &mut Memory, index: u64) -> Result<Option<[u64; 2]>> {
        match self {
            Self::One(address, length) => Ok((index == 0).then_some([address, length])),
            Self::Many(_, count) if index >= count => Ok(None),
            Self::Many(array, _) => {
                memory.read_words(array.wrapping_add(index * 2 * cpu::word_size())).map(Some)
            }
        }
    }

    /// Checks the buffers as the kernel does before it moves anything, and gives their total
    /// length.
    pub fn length(self, memory: &mut Memory) -> Reply {
        const MAX_BUFFERS: u64 = 1024;
        let (mut total, mut index) = (0, 0);
        while let Some([address, length]) = self.get(memory, index)? {
            // Kernels differ in how they check these.
            unsupported_if(index == MAX_BUFFERS || address.saturating_add(length) > USER_END)?;
            (total, index) = (total + length, index + 1);
        }
        Ok(total.min(MAX_TRANSFER))
    }
}
