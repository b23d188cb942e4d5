//! The peer that sends a network input.
//!
//! Like a real one it pauses between messages: the next arrives once the program has read the last
//! and has nothing left to do. After the last message it hangs up.

use super::Agent;
use super::calls::Stop;
use super::descriptors::{Object, RECEIVING};
use super::sys::{POLLIN, POLLRDHUP};
use crate::layout::NEXT_MESSAGE;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Peer {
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
    pub peer: Peer,
    /// The part of the input that has arrived and is unread; `None` once it is read.
    unread: Option<(u64, u64)>,
    /// Where the message that arrived last ends.
    message_end: u64,
    /// How often in a row the program has looked for more without waiting.
    misses: u32,
}

impl Network {
    pub fn is_present(&self) -> bool {
        self.peer != Peer::Absent
    }

    pub fn is_spent(&self) -> bool {
        self.peer == Peer::Gone
    }
}

impl Agent {
    fn deliver_message(&mut self, start: u64) {
        let rest = self.input_from(start);
        let is_separator = |at: &usize| rest[*at] == b'\n' && rest[*at..].starts_with(NEXT_MESSAGE);
        let end = start + (0..rest.len()).find(is_separator).unwrap_or(rest.len()) as u64;
        let has_datagrams = self.world.files.in_use().any(|file| file.object == Object::Datagrams);
        let unread = (start < end || has_datagrams).then_some((start, end));
        self.world.state.network =
            Network { peer: Peer::Sending, unread, message_end: end, misses: 0 };
    }

    /// Lets the peer take its next step, if it has one and the program is ready for it.
    pub fn advance_network(&mut self) -> bool {
        let Network { peer, unread, message_end, .. } = self.world.state.network;
        let is_open = self.world.files.in_use().any(|file| file.object.is_input_socket());
        match peer {
            Peer::Absent | Peer::Connecting | Peer::Gone => return false,
            Peer::Connected => self.deliver_message(0),
            Peer::Sending if is_open && unread.is_some() => return false,
            Peer::Sending if is_open && message_end < self.input.1 => {
                self.deliver_message(message_end + NEXT_MESSAGE.len() as u64);
            }
            Peer::Sending => self.world.state.network.peer = Peer::Gone,
        }
        let events = if self.world.state.network.is_spent() { POLLIN | POLLRDHUP } else { POLLIN };
        self.notify(|file| file.object.is_input_socket(), events);
        true
    }

    /// The poll bits of the input's socket, as far as reading goes, and the directions that the peer has shut.
    pub fn network_events(&mut self, object: Object) -> (u32, u8) {
        if self.world.state.network.peer == Peer::Connected {
            self.advance_network();
        }
        match self.world.state.network {
            Network { peer: Peer::Sending, unread: Some(_), .. } => (POLLIN, 0),
            Network { peer: Peer::Gone, .. } if object == Object::Stream => (0, RECEIVING),
            _ => (0, 0),
        }
    }

    /// Notes a look for input that found none. A program that spins never goes idle.
    pub fn note_network_miss(&mut self) {
        const PATIENCE: u32 = 8;
        self.world.state.network.misses += 1;
        if self.world.state.network.misses > PATIENCE {
            self.advance_network();
        }
    }

    pub fn unread_on_network(&self) -> u64 {
        self.world.state.network.unread.map_or(0, |(start, end)| end - start)
    }

    /// Copies unread bytes, the first `skip` left out, without taking them.
    pub fn peek_network(&mut self, skip: u64, to: u64, length: u64) -> Result<u64, Stop> {
        let Some((start, end)) = self.world.state.network.unread else { return Ok(0) };
        let length = length.min(end - start - skip);
        self.copy_input(start + skip, to, length).map(|()| length)
    }

    /// Takes `length` unread bytes.
    pub fn consume_network(&mut self, length: u64) {
        let unread = &mut self.world.state.network.unread;
        *unread =
            unread.map(|(start, end)| (start + length, end)).filter(|(start, end)| start < end);
    }
}
