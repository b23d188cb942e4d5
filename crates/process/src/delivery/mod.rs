//! Giving a real run an input that arrives over time: on a socket, through a pipe or at a terminal.
//!
//! The next piece is sent only once the program waits again, so each of its reads gets one piece, as on
//! the snapshot executor. All of this happens on the ticks of the thread that traces the run, and
//! none of it waits for the program.

mod peer;
mod stream;

use std::io;
use std::os::fd::OwnedFd;

pub(crate) use self::peer::{Dialer, Peer};
use self::stream::StreamWriter;
pub(crate) use self::stream::open_stream;
use crate::network::Sockets;
use crate::{Conversation, Source, Thread};

/// A program that never waits, since it polls without a pause, gets a piece after this many ticks.
const BUSY_TICKS: u32 = 25;

/// The most of the program's replies that is read in one go, so that endless ones hold nobody up.
const MAX_DRAIN_READS: usize = 64;
const DRAIN_SIZE: usize = 64 << 10;

/// Our end of what delivers the input.
trait Sender {
    /// Sends the next piece, or as much of it as fits. False if nothing could be sent.
    fn send_next(&mut self) -> bool;

    /// Reads what the program has sent. True if that may have woken it.
    fn drain(&mut self) -> bool;

    fn is_done(&self) -> bool;
}

/// Decides when each piece is sent.
#[derive(Debug)]
pub(crate) struct Delivery {
    input: Vec<u8>,
    peer: Option<Peer>,
    stream: Option<StreamWriter>,
    has_begun: bool,
    ticks: u32,
}

impl Delivery {
    /// `stream` is our end of the program's standard input, if that is a pipe or a terminal.
    pub(crate) fn new(input: &[u8], source: Source, stream: Option<OwnedFd>) -> io::Result<Self> {
        let stream = stream.map(|ours| StreamWriter::new(ours, source, input)).transpose()?;
        Ok(Self { input: input.into(), peer: None, stream, has_begun: false, ticks: 0 })
    }

    /// Starts to send, now that `thread` has come for the input.
    pub(crate) fn begin(
        &mut self,
        sockets: Option<&mut Sockets>,
        thread: Thread,
    ) -> io::Result<()> {
        let unreachable =
            |error| io::Error::other(format!("cannot reach the program's socket: {error}"));
        if let Some(sockets) = sockets {
            self.peer = sockets.peer(thread, &self.input).map_err(unreachable)?;
        }
        self.has_begun = true;
        // Nobody types before the program waits: it may be about to change the terminal's modes.
        if !self.stream.as_ref().is_some_and(StreamWriter::is_terminal) {
            self.sender().map(Sender::send_next);
        }
        Ok(())
    }

    /// Takes a tick. The next piece goes once the program is `waiting` again, so that it never
    /// reads two at once. True if the program was given something.
    pub(crate) fn advance(&mut self, waiting: bool) -> bool {
        let is_overdue = self.ticks >= BUSY_TICKS;
        let Some(sender) = self.sender() else { return false };
        let has_replied = sender.drain();
        let sent = ((waiting && !has_replied) || is_overdue) && sender.send_next();
        self.ticks = if sent { 0 } else { self.ticks + 1 };
        sent
    }

    pub(crate) fn is_done(&self) -> bool {
        self.peer.as_ref().is_some_and(Sender::is_done)
            || self.stream.as_ref().is_some_and(Sender::is_done)
    }

    /// What has gone over the input's socket so far.
    pub(crate) fn conversation(&mut self) -> Option<&Conversation> {
        let peer = self.peer.as_mut()?;
        peer.drain();
        Some(&peer.conversation)
    }

    fn sender(&mut self) -> Option<&mut dyn Sender> {
        match (&mut self.peer, &mut self.stream) {
            _ if !self.has_begun => None,
            (Some(peer), _) => Some(peer),
            (_, stream) => Some(stream.as_mut()?),
        }
    }
}
