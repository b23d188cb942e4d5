//! How far the peer has got with its messages.

use crate::guest::prelude::*;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum PeerState {
    /// The input is not a network input.
    Absent,
    /// Waiting to be accepted.
    Connecting,
    /// About to send its first message.
    Connected,
    Sending,
    Gone,
}

#[derive(Clone, Copy)]
pub struct Network {
    pub peer: PeerState,
    /// The part of the input that has arrived and is unread; `None` once it is read.
    pub unread: Option<(u64, u64)>,
    /// Where the message that arrived last ends.
    pub message_end: u64,
    /// How often in a row the program has looked for more without waiting.
    pub misses: u32,
}

impl Network {
    pub fn is_present(&self) -> bool {
        self.peer != PeerState::Absent
    }

    pub fn has_hung_up(&self) -> bool {
        self.peer == PeerState::Gone
    }

    /// Lets the message arrive that starts at `start` of the `input`. Only a datagram can be empty.
    pub fn deliver(&mut self, input: &[u8], start: u64, is_datagram: bool) {
        let rest = &input[start as usize..];
        let is_separator = |at: &usize| rest[*at] == b'\n' && rest[*at..].starts_with(NEXT_MESSAGE);
        let end = start + (0..rest.len()).find(is_separator).unwrap_or(rest.len()) as u64;
        let unread = (start < end || is_datagram).then_some((start, end));
        *self = Self { peer: PeerState::Sending, unread, message_end: end, misses: 0 };
    }

    pub fn unread_bytes(&self) -> u64 {
        self.unread.map_or(0, |(start, end)| end - start)
    }

    /// Takes `length` unread bytes.
    pub fn consume(&mut self, length: u64) {
        let rest = self.unread.map(|(start, end)| (start + length, end));
        self.unread = rest.filter(|(start, end)| start < end);
    }
}
