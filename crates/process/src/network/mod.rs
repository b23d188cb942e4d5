//! Network input: finds the socket that the program reads, and plays its peer on loopback.

mod endpoint;
mod peer;
mod sockets;

use bstr::ByteSlice;
pub use endpoint::Endpoint;
pub(crate) use peer::Delivery;
use peer::Peer;
pub(crate) use sockets::{Sockets, address_argument};

/// What stands between two messages of a network input.
pub const MESSAGE_SEPARATOR: &[u8] = b"\n--next-message--\n";

/// The messages of a network input: always at least one, and any may be empty.
pub fn messages(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split_str(MESSAGE_SEPARATOR)
}

/// The socket on which a program takes its input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputSocket {
    /// Its descriptor in the process that uses it.
    pub descriptor: i32,
    /// What the program does with it.
    pub role: Role,
    /// Whether it carries datagrams, and not connections.
    pub is_datagram: bool,
    /// The `sockaddr` that the program bound it to or, for a client, called.
    pub address: Vec<u8>,
}

impl InputSocket {
    /// Its address, if that is of a kind that we can reach.
    pub fn endpoint(&self) -> Option<Endpoint> {
        Endpoint::parse(&self.address)
    }
}

/// What a program does with its input socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It accepts connections.
    Listener,
    /// It waits for datagrams.
    Bound,
    /// It has called a server, and reads the reply.
    Client,
}

impl std::fmt::Display for InputSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let role = if self.role == Role::Client { "a client of" } else { "a server on" };
        match self.endpoint() {
            Some(Endpoint::Inet(address)) => {
                write!(f, "{role} {} {address}", if self.is_datagram { "UDP" } else { "TCP" })
            }
            Some(Endpoint::Path(path)) => {
                let path = crate::error::printable(path.as_os_str().as_encoded_bytes());
                write!(f, "{role} the Unix socket {path}")
            }
            _ => write!(f, "{role} an abstract Unix socket"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_are_what_lies_between_separators() {
        for parts in [&[&b""[..]][..], &[b"a\n"], &[b"", b""], &[b"a", b"", b"--next-message--"]] {
            assert_eq!(messages(&parts.join(MESSAGE_SEPARATOR)).collect::<Vec<_>>(), parts);
        }
    }
}
