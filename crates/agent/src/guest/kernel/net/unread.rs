//! The messages that have arrived on one connection, and that the program has not read.

use crate::guest::prelude::*;

/// Places in the input. The messages follow each other there, with their separators between them.
#[derive(Clone, Copy, Default)]
pub struct Unread {
    /// What is left of the first one; `None` if there is no message.
    first: Option<(u32, u32)>,
    /// Where the last one ends.
    end: u32,
}

impl Unread {
    pub fn first(&self) -> Option<Range<u64>> {
        self.first.map(|(start, end)| start.into()..end.into())
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn add(&mut self, message: Range<usize>) {
        self.end = message.end as u32;
        self.first.get_or_insert((message.start as u32, self.end));
    }

    /// Takes `length` bytes, which it must have. That uses up a first message with no more.
    pub fn consume(&mut self, input: &[u8], mut length: u64, may_be_empty: bool) {
        while let Some((start, end)) = self.first {
            let taken = length.min((end - start).into()) as u32;
            length -= u64::from(taken);
            if start + taken < end {
                self.first = Some((start + taken, end));
                return;
            }
            self.first = (end < self.end).then(|| {
                let start =
                    end + first_message(&input[end as usize..]).1.map_or(0, <[u8]>::len) as u32;
                (start, start + first_message(&input[start as usize..]).0 as u32)
            });
            if may_be_empty {
                return;
            }
        }
    }

    /// The bytes of all the messages.
    pub fn length(mut self, input: &[u8]) -> u64 {
        let mut total = 0;
        while let Some(Range { start, end }) = self.first() {
            total += end - start;
            self.consume(input, end - start, true);
        }
        total
    }
}
