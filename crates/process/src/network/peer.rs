//! Our end of the program's input socket. It never blocks.
//!
//! An input is a list of messages. The next one is sent only once the program waits again, so each
//! of its reads gets one message, as on the snapshot executor. All of this happens on the ticks of
//! the thread that traces the run.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{
    MsgFlags, Shutdown, SockFlag, SockaddrStorage, accept4, connect, recv, recvfrom, send,
    setsockopt, shutdown, sockopt,
};

use super::{Sockets, messages};
use crate::Thread;

/// The most that one UDP datagram holds.
const MAX_DATAGRAM_LENGTH: usize = 65_507;

/// The most of the program's replies that is read in one go, so that endless ones hold nobody up.
const MAX_DRAIN_READS: usize = 64;

/// A program that never waits, since it polls without a pause, gets a message after this many ticks.
const BUSY_TICKS: u32 = 25;

/// Decides when each message is sent.
#[derive(Debug)]
pub(crate) struct Delivery {
    input: Vec<u8>,
    peer: Option<Peer>,
    ticks: u32,
}

impl Delivery {
    pub(crate) fn new(input: &[u8]) -> Self {
        Self { input: input.into(), peer: None, ticks: 0 }
    }

    /// Sends the first message to the socket that `thread` has just touched.
    pub(crate) fn begin(&mut self, sockets: &mut Sockets, thread: Thread) -> io::Result<()> {
        let unreachable =
            |error| io::Error::other(format!("cannot reach the program's socket: {error}"));
        self.peer = sockets.peer(thread, &self.input).map_err(unreachable)?;
        self.peer.as_mut().map(Peer::send_next);
        Ok(())
    }

    /// Takes a tick. The next message goes once the program is `waiting` again, so that it never
    /// reads two at once. True if the program was given something.
    pub(crate) fn advance(&mut self, waiting: bool) -> bool {
        let Some(peer) = &mut self.peer else { return false };
        self.ticks += 1;
        let has_replied = peer.drain();
        let sent = ((waiting && !has_replied) || self.ticks >= BUSY_TICKS) && peer.send_next();
        if sent {
            self.ticks = 0;
        }
        sent
    }

    pub(crate) fn is_done(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| peer.unsent.is_empty())
    }
}

/// Sends an input's messages, and throws the replies away.
#[derive(Debug)]
pub(super) struct Peer {
    socket: OwnedFd,
    kind: i32,
    /// False while the program, a client, has not been heard from.
    connected: bool,
    /// What is left to send, with `None` for the end of the stream.
    unsent: VecDeque<Option<Vec<u8>>>,
}

impl Peer {
    /// A client that is connected to the program.
    pub(super) fn call(socket: OwnedFd, kind: i32, input: &[u8]) -> Self {
        Self { connected: true, ..Self::answer(socket, kind, input) }
    }

    /// A server that the program has called.
    pub(super) fn answer(socket: OwnedFd, kind: i32, input: &[u8]) -> Self {
        // An accepted socket inherits it. It fails on all but TCP, which has no such delay.
        let _ = setsockopt(&socket, sockopt::TcpNoDelay, &true);
        let limit = if kind == libc::SOCK_STREAM { usize::MAX } else { MAX_DATAGRAM_LENGTH };
        let sendable =
            messages(input).filter(|message| kind == libc::SOCK_DGRAM || !message.is_empty());
        let unsent = sendable.map(|message| Some(message[..message.len().min(limit)].into()));
        let unsent = unsent.chain((kind != libc::SOCK_DGRAM).then_some(None)).collect();
        Self { socket, kind, connected: false, unsent }
    }

    /// Sends the next message, or as much of it as fits. False if nothing could be sent.
    fn send_next(&mut self) -> bool {
        self.connected = self.connected || self.pick_up().is_some();
        let Some(next) = self.unsent.front_mut().filter(|_| self.connected) else { return false };
        let socket = self.socket.as_raw_fd();
        match next {
            Some(message) => match send(socket, message, MsgFlags::MSG_NOSIGNAL) {
                Ok(sent) if sent < message.len() => drop(message.drain(..sent)),
                Ok(_) => drop(self.unsent.pop_front()),
                Err(Errno::EAGAIN | Errno::EINTR) => return false,
                // The program has hung up.
                Err(_) => self.unsent.clear(),
            },
            None => {
                let _ = shutdown(socket, Shutdown::Write);
                self.unsent.clear();
            }
        }
        true
    }

    /// Reads what the program has sent. True if there was anything, which may have woken it.
    fn drain(&self) -> bool {
        let mut buffer = [0; 16 << 10];
        let mut receive = || recv(self.socket.as_raw_fd(), &mut buffer, MsgFlags::empty());
        self.connected
            && (0..MAX_DRAIN_READS).take_while(|_| matches!(receive(), Ok(1..))).count() > 0
    }

    fn pick_up(&mut self) -> Option<()> {
        let socket = self.socket.as_raw_fd();
        if self.kind == libc::SOCK_DGRAM {
            let (_, caller) = recvfrom::<SockaddrStorage>(socket, &mut [0]).ok()?;
            return connect(socket, &caller?).ok();
        }
        let accepted = accept4(socket, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC).ok()?;
        // SAFETY: the kernel has just made this descriptor for us.
        self.socket = unsafe { OwnedFd::from_raw_fd(accepted) };
        Some(())
    }
}
