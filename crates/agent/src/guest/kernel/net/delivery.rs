//! Moving the peer's messages to the program's socket, when the program is ready for them.

use super::peer::{Network, PeerState};
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, RECEIVING};
use crate::guest::prelude::*;

impl Kernel {
    fn deliver_message(&mut self, start: u64) {
        let is_datagram = self.files.in_use().any(|file| file.object == Object::Datagrams);
        self.network.deliver(self.input.item.bytes(), start, is_datagram);
    }

    /// Lets the peer take its next step, if it has one and the program is ready for it.
    pub fn advance_network(&mut self) -> bool {
        let Network { peer, unread, message_end, .. } = *self.network;
        let is_open = self.files.in_use().any(|file| file.object.is_input_socket());
        match peer {
            PeerState::Absent | PeerState::Connecting | PeerState::Gone => return false,
            PeerState::Connected => self.deliver_message(0),
            PeerState::Sending if is_open && unread.is_some() => return false,
            PeerState::Sending if is_open && message_end < self.input.length() => {
                self.deliver_message(message_end + NEXT_MESSAGE.len() as u64);
            }
            PeerState::Sending => self.network.peer = PeerState::Gone,
        }
        let events = if self.network.has_hung_up() { POLLIN | POLLRDHUP } else { POLLIN };
        self.notify(|file| file.object.is_input_socket(), events);
        true
    }

    /// The poll bits of the input's socket, as far as reading goes, and the directions that the
    /// peer has shut.
    pub fn network_events(&mut self, object: Object) -> (u32, u8) {
        if self.network.peer == PeerState::Connected {
            self.advance_network();
        }
        match *self.network {
            Network { peer: PeerState::Sending, unread: Some(_), .. } => (POLLIN, 0),
            Network { peer: PeerState::Gone, .. } if object == Object::Stream => (0, RECEIVING),
            _ => (0, 0),
        }
    }

    /// Notes a look for input that found none. A program that spins never goes idle.
    pub fn note_network_miss(&mut self) {
        const MAX_MISSES: u32 = 8;
        self.network.misses += 1;
        if self.network.misses > MAX_MISSES {
            self.advance_network();
        }
    }

    /// Copies unread bytes, the first `skip` left out, without taking them.
    pub fn peek_network(&mut self, skip: u64, to: u64, length: u64) -> Result<u64> {
        let Some((start, end)) = self.network.unread else { return Ok(0) };
        let length = length.min(end - start - skip);
        self.copy_input(start + skip, to, length).map(|()| length)
    }
}
