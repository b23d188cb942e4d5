//! Network input: its messages, and the sockets of the program's that they can go to.

mod conversation;
mod endpoint;
mod recorder;
mod sockets;
mod winsock;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

pub use conversation::{Conversation, Side, Turn};
pub use endpoint::Endpoint;
use inscio_agent::layout::{NEXT_CONNECTION, NEXT_MESSAGE, first_message};
pub(crate) use recorder::Recorder;
pub use recorder::Recording;
pub(crate) use sockets::{Sockets, address_argument};

use crate::Thread;

/// The words of a `struct mmsghdr`: a `msghdr`, and the message's length in the last.
pub(crate) const MESSAGE_WORDS: u64 = 8;

/// What stands between two messages of a network input.
pub const MESSAGE_SEPARATOR: &[u8] = NEXT_MESSAGE;

/// What stands before a message that goes over a new connection.
pub const CONNECTION_SEPARATOR: &[u8] = NEXT_CONNECTION;

/// One message of a network input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    /// What is sent. It may be empty.
    pub bytes: &'a [u8],
    /// Whether a [`CONNECTION_SEPARATOR`] stands before it.
    pub opens_connection: bool,
}

/// The messages of a network input: always at least one, and any may be empty.
pub fn messages(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    split_messages(input).map(|message| message.bytes)
}

/// The same, with what separates them.
pub fn split_messages(input: &[u8]) -> impl Iterator<Item = Message<'_>> {
    let mut next = Some((input, false));
    std::iter::from_fn(move || {
        let (rest, opens_connection) = next?;
        let (length, separator) = first_message(rest);
        next = separator.map(|it| (&rest[length + it.len()..], it == CONNECTION_SEPARATOR));
        Some(Message { bytes: &rest[..length], opens_connection })
    })
}

/// Makes `input` the one that has these `messages`.
pub fn join_messages<'a>(messages: impl IntoIterator<Item = Message<'a>>, input: &mut Vec<u8>) {
    input.clear();
    for (index, Message { bytes, opens_connection }) in messages.into_iter().enumerate() {
        if index > 0 {
            input.extend(if opens_connection { CONNECTION_SEPARATOR } else { MESSAGE_SEPARATOR });
        }
        input.extend(bytes);
    }
}

/// The inode of the socket behind a `descriptor`, if it is one.
fn socket_inode(thread: Thread, descriptor: i32) -> Option<u64> {
    let name = thread.descriptor_path(descriptor).read_link().ok()?;
    name.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

/// The socket on which a program takes its input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InputSocket {
    /// Its descriptor in the process that uses it or, for a Windows program, in wineserver.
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

    /// Its full name, such as `tcp:0.0.0.0:80`, a path, or `@` and an abstract name.
    pub fn name(&self) -> OsString {
        match self.endpoint() {
            Some(Endpoint::Inet(address)) => format!("{}:{address}", self.protocol()).into(),
            Some(Endpoint::Path(path)) => path.into(),
            Some(Endpoint::Abstract(name)) => OsString::from_vec([b"@", &name[..]].concat()),
            None => OsString::new(),
        }
    }

    /// Whether `name` is that. It may lack the protocol and the host, or have loopback for any host.
    pub fn is_named(&self, name: &OsStr) -> bool {
        let (Some(Endpoint::Inet(address)), Ok(name)) =
            (self.endpoint(), str::from_utf8(name.as_bytes()))
        else {
            return self.name() == name;
        };
        let name = name.strip_prefix(&format!("{}:", self.protocol())).unwrap_or(name);
        let (port, loopback) = (address.port(), endpoint::loopback(address, address.port()));
        let is_local = address.ip().is_unspecified() || address.ip().is_loopback();
        [port.to_string(), format!(":{port}"), address.to_string()].iter().any(|it| it == name)
            || is_local && name == format!("localhost:{port}")
            || address.ip().is_unspecified() && name == loopback.to_string()
    }

    fn protocol(&self) -> &'static str {
        if self.is_datagram { "udp" } else { "tcp" }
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

    #[test]
    fn any_input_is_its_messages_joined() {
        let parts: [&[u8]; 5] =
            [b"a", b"\n", MESSAGE_SEPARATOR, CONNECTION_SEPARATOR, b"--next-message--\n"];
        let (mut random, mut joined) = (fastrand::Rng::with_seed(1), Vec::new());
        for _ in 0..2000 {
            let input: Vec<u8> =
                (0..random.usize(..8)).flat_map(|_| parts[random.usize(..5)]).copied().collect();
            join_messages(split_messages(&input), &mut joined);
            assert_eq!(joined, input);
        }
    }

    #[test]
    fn a_socket_has_short_names_too() {
        let address = Endpoint::Inet("0.0.0.0:53".parse().unwrap()).to_bytes();
        let socket = InputSocket { descriptor: 3, role: Role::Bound, is_datagram: true, address };
        for name in ["53", ":53", "udp:53", "udp:0.0.0.0:53", "127.0.0.1:53", "localhost:53"] {
            assert!(socket.is_named(name.as_ref()), "{name}");
        }
        for name in ["5", "tcp:53", "10.0.0.1:53", "[::]:53", ""] {
            assert!(!socket.is_named(name.as_ref()), "{name}");
        }
    }
}
