//! What a client and a server have said to each other, and the input that says the same again.

use super::{Message, join_messages};

/// One of the two who talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    /// The one that has called.
    Client,
    /// The one that was called.
    Server,
}

impl Side {
    /// The one that this one talks to.
    pub fn other(self) -> Self {
        if self == Self::Client { Self::Server } else { Self::Client }
    }
}

/// What one side has said before the other spoke again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Turn {
    /// Who said it.
    pub from: Side,
    /// The connection, counted from 0.
    pub connection: usize,
    /// What was said.
    pub bytes: Vec<u8>,
}

/// The turns on one or more connections to a socket, in the order of time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversation {
    /// The turns.
    pub turns: Vec<Turn>,
}

impl Conversation {
    /// Adds `bytes`. Unless they are a message of their own, they go on with a turn of the same side's.
    pub fn add(&mut self, from: Side, connection: usize, bytes: &[u8], is_message: bool) {
        match self.turns.last_mut() {
            Some(last) if !is_message && (last.from, last.connection) == (from, connection) => {
                last.bytes.extend_from_slice(bytes);
            }
            _ => self.turns.push(Turn { from, connection, bytes: bytes.into() }),
        }
    }

    /// The input that plays `side`, with a message for each of its turns; `None` if it has had none.
    pub fn input(&self, side: Side) -> Option<Vec<u8>> {
        let (mut messages, mut connection) = (Vec::new(), None);
        for turn in &self.turns {
            let opens_connection = connection.replace(turn.connection) != Some(turn.connection);
            if turn.from == side {
                messages.push(Message { bytes: &turn.bytes, opens_connection });
            } else if opens_connection && side == Side::Client {
                // A server that greets may refuse a client that speaks first. This message waits for it.
                messages.push(Message { bytes: &[], opens_connection });
            }
        }
        let mut input = Vec::new();
        join_messages(messages, &mut input);
        self.turns.iter().any(|turn| turn.from == side).then_some(input)
    }
}
