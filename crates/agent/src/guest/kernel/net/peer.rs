//! How far the peer has got with its input.

use super::unread::Unread;
use crate::guest::prelude::*;

/// What the peer sends over.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Medium {
    /// There is no peer: the input is a file or an argument, or the server has yet to make its socket.
    None,
    /// Connections that the program accepts.
    Listener,
    /// One that it has made.
    Stream,
    Datagrams,
    Pipe,
    Terminal,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum PeerState {
    Gone,
    /// Its first message is there as soon as the program looks.
    Starting,
    Sending,
}

#[derive(Clone, Copy)]
pub struct Network {
    pub medium: Medium,
    pub peer: PeerState,
    /// Where its next message starts in the input; `None` after the last.
    pub next: Option<u32>,
    /// Whether that one goes over a new connection.
    pub opens_next: bool,
    /// How many connections it has opened, and how many of those the program has taken.
    pub opened: u8,
    pub accepted: u8,
    pub unread: [Unread; MAX_CONNECTIONS],
    /// How often in a row the program has looked for more without waiting.
    pub misses: u32,
    /// Where the message starts that the program has not replied to, and the kind of its last reply.
    pub unanswered: Option<u32>,
    pub last_reply: u32,
    pub modes: TerminalModes,
    /// At a terminal, whether the unread line was ended with the key for the end of a file, and whether
    /// its last byte has become a line feed.
    pub has_end_of_file: bool,
    pub has_turned_return: bool,
}

impl Network {
    pub fn begin(&mut self, medium: Medium) {
        (self.medium, self.next, self.opened) = (medium, Some(0), 1);
        self.accepted = (medium != Medium::Listener).into();
        // Nobody types before the program waits for it.
        self.peer =
            if medium == Medium::Terminal { PeerState::Sending } else { PeerState::Starting };
    }

    /// Whether the input comes over a socket.
    pub fn is_socket(&self) -> bool {
        matches!(self.medium, Medium::Listener | Medium::Stream | Medium::Datagrams)
    }

    pub fn has_hung_up(&self) -> bool {
        self.is_socket() && self.peer == PeerState::Gone
    }

    /// Whether a connection waits to be accepted.
    pub fn is_connecting(&self) -> bool {
        self.accepted < self.opened
    }
}
