//! Moving the input to the program piece by piece, when the program is ready for it.

use super::peer::{Medium, PeerState};
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, RECEIVING};
use crate::guest::prelude::*;

impl Kernel {
    /// Lets the peer take its next step, if it has one and the program is ready for it.
    pub fn advance_network(&mut self) -> bool {
        if self.network.peer == PeerState::Gone || self.network.is_connecting() {
            return false;
        }
        let newest = usize::from(self.network.opened - 1);
        let is_open = self.files.in_use().any(|file| file.object.connection() == Some(newest));
        let is_ready =
            self.network.unread[newest].is_empty() || !is_open && self.network.is_socket();
        if is_ready {
            self.step_peer();
        }
        is_ready
    }

    /// The same for a program that will never be ready. A real peer on a socket cannot tell, and
    /// goes on: its messages pile up, and its connections wait to be accepted.
    pub fn insist(&mut self) -> bool {
        let goes_on = self.network.is_socket() && self.network.peer == PeerState::Sending;
        if goes_on {
            self.step_peer();
        }
        goes_on
    }

    /// Whether the program listens, and has room for one more connection that it has yet to accept.
    fn takes_connection(&mut self) -> bool {
        u32::from(self.network.opened - self.network.accepted) <= self.machine.input_socket.backlog
            && self.files.in_use().any(|file| file.object == Object::Listener)
    }

    fn step_peer(&mut self) {
        (self.network.peer, self.network.misses) = (PeerState::Sending, 0);
        let is_refused = self.network.opens_next && !self.takes_connection();
        match (self.network.next.filter(|_| !is_refused), self.network.medium) {
            (None, _) => self.network.peer = PeerState::Gone,
            (Some(start), Medium::Pipe) => self.fill_pipe(start as usize),
            (Some(start), Medium::Terminal) => self.type_keys(start as usize),
            (Some(start), _) => self.send_message_at(start as usize),
        }
        let newest = Some(usize::from(self.network.opened - 1));
        match (self.network.peer, self.network.medium) {
            (PeerState::Gone, Medium::Terminal) => {}
            (PeerState::Gone, _) => {
                self.notify(|file| file.object.connection().is_some(), POLLIN | POLLRDHUP);
            }
            _ => self.notify(|file| file.object.connection() == newest, POLLIN),
        }
    }

    fn send_message_at(&mut self, start: usize) {
        if self.network.opens_next {
            self.network.opened += 1;
            self.notify(|file| file.object == Object::Listener, POLLIN);
        }
        let (length, separator) = first_message(&self.input.item.bytes()[start..]);
        let (network, end) = (&mut *self.network, start + length);
        if length > 0 || network.medium == Medium::Datagrams {
            network.unread[usize::from(network.opened - 1)].add(start..end);
        }
        network.next = separator.map(|separator| (end + separator.len()) as u32);
        network.opens_next = separator == Some(NEXT_CONNECTION)
            && network.medium == Medium::Listener
            && usize::from(network.opened) < MAX_CONNECTIONS;
        network.unanswered = Some(start as u32);
    }

    /// The writer leaves with its last piece, as `cat` does.
    fn fill_pipe(&mut self, start: usize) {
        let length = self.input.length() as usize;
        let end = length.min(start + PIPE_PIECE);
        if start < end {
            self.network.unread[0].add(start..end);
        }
        self.network.next = (end < length).then_some(end as u32);
        if end == length {
            self.network.peer = PeerState::Gone;
        }
    }

    /// The poll bits of what delivers the input, as far as reading goes, and the directions that the
    /// peer has shut.
    pub fn network_events(&mut self, object: Object) -> (u32, u8) {
        if self.network.peer == PeerState::Starting {
            self.advance_network();
        }
        let has_unread = object.connection().is_some_and(|it| !self.network.unread[it].is_empty());
        let events = bit_if(has_unread, POLLIN);
        match (object, self.network.peer) {
            (Object::Stream(_), PeerState::Gone) => (events, RECEIVING),
            (Object::InputPipe, PeerState::Gone) => (events | POLLHUP, 0),
            _ => (events, 0),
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

    /// The unread bytes on a connection. With `only_first`, those of its first message.
    pub fn unread_bytes(&self, connection: usize, only_first: bool) -> u64 {
        let unread = self.network.unread[connection];
        match unread.first() {
            Some(first) if only_first => first.end - first.start,
            Some(_) => unread.length(self.input.item.bytes()),
            None => 0,
        }
    }

    /// Copies up to `length` unread bytes, the first `skip` left out, without taking them.
    pub fn peek_network(&mut self, connection: usize, skip: u64, to: u64, length: u64) -> Reply {
        let (mut unread, mut taken, mut total) = (self.network.unread[connection], skip, 0);
        while total < length {
            if taken > 0 {
                unread.consume(self.input.item.bytes(), taken, false);
            }
            let Some(first) = unread.first().filter(|first| !first.is_empty()) else { break };
            taken = (length - total).min(first.end - first.start);
            self.copy_input(first.start, to + total, taken)?;
            total += taken;
            if self.network.has_turned_return && first.start + taken == first.end {
                self.process.memory.write(to + total - 1, b'\n')?;
            }
        }
        Ok(total)
    }

    pub fn consume_network(&mut self, connection: usize, length: u64) {
        let may_be_empty = self.network.medium == Medium::Datagrams;
        self.network.unread[connection].consume(self.input.item.bytes(), length, may_be_empty);
    }
}
