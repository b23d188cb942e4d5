//! Our end of the program's input socket: its client, or the server that it has called.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use inscio_agent::layout::MAX_CONNECTIONS;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    MsgFlags, Shutdown, SockFlag, SockaddrStorage, accept4, connect, getsockopt, recv, recvfrom,
    send, setsockopt, shutdown, sockopt,
};

use super::{DRAIN_SIZE, MAX_DRAIN_READS, Sender};
use crate::contain::Keeper;
use crate::network::split_messages;
use crate::{Conversation, Endpoint, Side};

/// The most that one UDP datagram holds.
const MAX_DATAGRAM_LENGTH: usize = 65_507;

/// Over loopback, the kernel makes a connection at once if it ever does.
const MAX_HANDSHAKE: Duration = Duration::from_millis(50);

/// How much of a conversation is kept.
const MAX_KEPT_BYTES: usize = crate::OUTPUT_LIMIT;

/// Connects to a server's socket.
#[derive(Debug)]
pub(crate) struct Dialer {
    pub(crate) keeper: Arc<Keeper>,
    pub(crate) endpoint: Endpoint,
    /// `SOCK_STREAM` or the like.
    pub(crate) kind: i32,
    /// The file of a Unix socket, which `endpoint` names by this descriptor.
    pub(crate) _file: Option<File>,
}

impl Dialer {
    /// A new connection, from the address `own` if it needs one.
    pub(crate) fn dial(&self, own: Option<&Endpoint>) -> io::Result<OwnedFd> {
        let socket = self.keeper.socket(self.endpoint.family(), self.kind)?;
        send_at_once(&socket);
        own.map_or(Ok(()), |own| own.bind(&socket))?;
        match self.endpoint.connect(&socket) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        // A listener that has no room does not answer.
        let deadline = Instant::now() + MAX_HANDSHAKE;
        while poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)], 1_u8) != Ok(1) {
            if Instant::now() > deadline {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
        match getsockopt(&socket, sockopt::SocketError)? {
            0 => Ok(socket),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

/// An accepted socket inherits this. It fails on all but TCP, which has no such delay.
fn send_at_once(socket: &OwnedFd) {
    let _ = setsockopt(socket, sockopt::TcpNoDelay, &true);
}

/// What is done when the program next waits.
#[derive(Debug)]
enum Step {
    Send { message: Vec<u8>, opens_connection: bool },
    HangUp,
}

/// Sends an input's messages, and reads the replies.
#[derive(Debug)]
pub(crate) struct Peer {
    /// The connections, the newest last.
    sockets: Vec<OwnedFd>,
    kind: i32,
    /// `None` for a server.
    dialer: Option<Dialer>,
    /// False while the program, a client, has not been heard from.
    connected: bool,
    steps: VecDeque<Step>,
    pub(super) conversation: Conversation,
    kept_bytes: usize,
}

impl Peer {
    /// A client that `dialer` has connected to the program.
    pub(crate) fn call(socket: OwnedFd, dialer: Dialer, input: &[u8]) -> Self {
        Self::new(socket, dialer.kind, Some(dialer), input)
    }

    /// A server that the program has called.
    pub(crate) fn answer(socket: OwnedFd, kind: i32, input: &[u8]) -> Self {
        send_at_once(&socket);
        Self::new(socket, kind, None, input)
    }

    fn new(socket: OwnedFd, kind: i32, dialer: Option<Dialer>, input: &[u8]) -> Self {
        let limit = if kind == libc::SOCK_STREAM { usize::MAX } else { MAX_DATAGRAM_LENGTH };
        let is_datagram = kind == libc::SOCK_DGRAM;
        let mut room = if dialer.is_some() && !is_datagram { MAX_CONNECTIONS - 1 } else { 0 };
        let steps = split_messages(input).map(|message| {
            let opens_connection = message.opens_connection && room > 0;
            room -= usize::from(opens_connection);
            let message = message.bytes[..message.bytes.len().min(limit)].into();
            Step::Send { message, opens_connection }
        });
        Self {
            steps: steps.chain((!is_datagram).then_some(Step::HangUp)).collect(),
            sockets: vec![socket],
            kind,
            connected: dialer.is_some(),
            dialer,
            conversation: Conversation::default(),
            kept_bytes: 0,
        }
    }

    fn side(&self) -> Side {
        if self.dialer.is_some() { Side::Client } else { Side::Server }
    }

    fn note(&mut self, from: Side, connection: usize, bytes: &[u8]) {
        if self.kept_bytes < MAX_KEPT_BYTES {
            self.kept_bytes += bytes.len();
            let is_message = from == self.side() || self.kind != libc::SOCK_STREAM;
            self.conversation.add(from, connection, bytes, is_message);
        }
    }

    /// Sends `message` over the newest connection, and says how many of its bytes are done with.
    fn send(&mut self, message: &[u8]) -> usize {
        if message.is_empty() && self.kind != libc::SOCK_DGRAM {
            return 0;
        }
        let newest = self.sockets.len() - 1;
        match send(self.sockets[newest].as_raw_fd(), message, MsgFlags::MSG_NOSIGNAL) {
            Ok(sent) => {
                self.note(self.side(), newest, &message[..sent]);
                sent
            }
            Err(Errno::EAGAIN | Errno::EINTR) => 0,
            // The program has hung up.
            Err(_) => message.len(),
        }
    }

    fn pick_up(&mut self) -> Option<()> {
        let socket = self.sockets[0].as_raw_fd();
        if self.kind == libc::SOCK_DGRAM {
            let mut request = [0; DRAIN_SIZE];
            let (length, caller) = recvfrom::<SockaddrStorage>(socket, &mut request).ok()?;
            self.note(Side::Client, 0, &request[..length]);
            return connect(socket, &caller?).ok();
        }
        let accepted = accept4(socket, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC).ok()?;
        // SAFETY: the kernel has just made this descriptor for us.
        self.sockets[0] = unsafe { OwnedFd::from_raw_fd(accepted) };
        self.connected = true;
        self.drain();
        Some(())
    }
}

impl Sender for Peer {
    fn send_next(&mut self) -> bool {
        self.connected = self.connected || self.pick_up().is_some();
        match self.steps.pop_front_if(|_| self.connected) {
            None => false,
            Some(Step::HangUp) => {
                self.sockets.iter().for_each(|it| _ = shutdown(it.as_raw_fd(), Shutdown::Write));
                true
            }
            Some(Step::Send { mut message, opens_connection }) => {
                match self.dialer.as_ref().filter(|_| opens_connection).map(|it| it.dial(None)) {
                    Some(Ok(socket)) => self.sockets.push(socket),
                    // The program takes no more connections, so the rest of the input has nowhere to go.
                    Some(Err(_)) => {
                        self.steps = [Step::HangUp].into();
                        return true;
                    }
                    None => {}
                }
                let sent = self.send(&message);
                if sent == message.len() {
                    return true;
                }
                message.drain(..sent);
                self.steps.push_front(Step::Send { message, opens_connection: false });
                sent > 0 || opens_connection
            }
        }
    }

    fn drain(&mut self) -> bool {
        let (mut buffer, mut has_any) = ([0; DRAIN_SIZE], false);
        for connection in 0..if self.connected { self.sockets.len() } else { 0 } {
            for _ in 0..MAX_DRAIN_READS {
                let socket = self.sockets[connection].as_raw_fd();
                let Ok(length @ 1..) = recv(socket, &mut buffer, MsgFlags::empty()) else { break };
                self.note(self.side().other(), connection, &buffer[..length]);
                has_any = true;
            }
        }
        has_any
    }

    fn is_done(&self) -> bool {
        self.steps.is_empty()
    }
}
