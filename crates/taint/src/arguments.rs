//! Which of a call's arguments point to its data.
//!
//! To hand a function a buffer of another length, in-memory fuzzing must know which register points
//! to the buffer and which holds its length. There are no types to tell. So an argument counts as a
//! buffer if the call read marked memory from there on, and another counts as its length, or its
//! end, if that fits how far the call read.

use std::ops::Range;

use crate::data::Storage;
use crate::report::Call;

/// Unread bytes before or within a buffer's data, up to which it still counts as one buffer.
const MAX_UNREAD_GAP: u64 = 64;
/// A larger number is not taken for a length.
const MAX_BUFFER: u64 = 1 << 20;
/// A vector load may take up to this many bytes beyond a buffer.
const MAX_OVERREAD: u64 = 32;

/// A guess that an argument points to a buffer. Registers are given by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferArgument {
    /// The register that points to it.
    pub pointer: u8,
    /// Its length: as another argument gives it, or else as far as the call read marked data.
    pub length: u32,
    /// The register that holds its length.
    pub length_in: Option<u8>,
    /// The register that points to its end.
    pub end_in: Option<u8>,
}

impl Call {
    /// The arguments that point to marked data which the call read, those with a length first.
    pub fn buffers(&self) -> Vec<BufferArgument> {
        let positions = 0..self.convention.general.len();
        let mut buffers: Vec<_> = positions.filter_map(|position| self.buffer(position)).collect();
        // A pointer to one buffer's end is not the start of another.
        let ends: Vec<_> = buffers.iter().filter_map(|buffer| buffer.end_in).collect();
        buffers.retain(|buffer| !ends.contains(&buffer.pointer));
        buffers.sort_by_key(|buffer| buffer.length_in.or(buffer.end_in).is_none());
        buffers
    }

    fn argument(&self, position: usize) -> u64 {
        self.registers[usize::from(self.convention.general[position])]
    }

    fn memory(&self) -> impl Iterator<Item = Range<u64>> {
        self.data.iter().filter_map(|data| {
            let Storage::Memory(start) = data.storage else { return None };
            Some(start.0..start.0.saturating_add(data.bytes.len() as u64))
        })
    }

    fn buffer(&self, position: usize) -> Option<BufferArgument> {
        let start = self.argument(position);
        let end = self.memory().fold(start, |end, read| {
            if read.start <= end.saturating_add(MAX_UNREAD_GAP) { end.max(read.end) } else { end }
        });
        let read = (end > start).then(|| end - start)?;

        // A register that is no argument often still points to what surrounds the buffer.
        let first_read = self.memory().find(|read| read.end > start)?.start;
        let is_closer = |other: usize| {
            let pointer = self.argument(other);
            (pointer > start && pointer <= first_read) || (pointer == start && other < position)
        };
        if (0..self.convention.general.len()).any(is_closer) {
            return None;
        }

        // A length that was read to its end is believed in any register. Otherwise it must follow
        // the pointer, or a second one as in `memcmp`, and cover what was read, but for what a
        // vector load takes beyond it.
        let registers = self.convention.general;
        let (pointer, length) = (registers[position], read.min(MAX_BUFFER) as u32);
        let bare = BufferArgument { pointer, length, length_in: None, end_in: None };
        let mut guesses = Vec::new();
        for other in (position + 1..registers.len()).chain(0..position) {
            let (value, register) = (self.argument(other), Some(registers[other]));
            let follows = other.checked_sub(position).filter(|&distance| distance <= 2);
            let as_end = (value.wrapping_sub(start), BufferArgument { end_in: register, ..bare });
            for (length, guess) in [(value, BufferArgument { length_in: register, ..bare }), as_end]
            {
                let covers = |_: &usize| length + MAX_OVERREAD > read;
                if (1..=MAX_BUFFER).contains(&length)
                    && let Some(rank) =
                        if length == read { Some(0) } else { follows.filter(covers) }
                {
                    guesses.push((rank, BufferArgument { length: length as u32, ..guess }));
                }
            }
        }
        Some(guesses.into_iter().min_by_key(|&(rank, _)| rank).map_or(bare, |(_, guess)| guess))
    }
}
