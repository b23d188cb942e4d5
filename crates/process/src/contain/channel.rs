//! The socket between us and a keeper.
//!
//! The launcher sends a request, and the keeper or the process that it has started replies. It is a
//! Unix socket because a reply may carry a descriptor, and because the kernel then tells us the
//! sender's process id as our namespace knows it.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, SockFlag,
    SockType, sockopt,
};
use serde::{Deserialize, Serialize};

use super::SpawnOptions;

/// The first byte of an error's reply.
const REFUSED: u8 = 1;
const FAILED: u8 = 2;

/// What a keeper is asked to do.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request<'a> {
    /// Start the program. The new process replies, with our end of its pipe or terminal, and waits for `Proceed`.
    Spawn(SpawnOptions, &'a [u8]),
    /// Go on with the step that waited for us.
    Proceed,
    /// End every process.
    Sweep,
    /// Undo the program's changes to files.
    Reset,
    /// Make a socket of this family and type in the program's network.
    Socket(i32, i32),
    /// Start this shell command beside the program. The reply has a pipe with all that it prints.
    Client(&'a [u8]),
}

/// A request's result, with who sent it and the descriptor that came along.
pub(super) struct Reply {
    /// The sender's process id in our namespace.
    pub(super) sender: i32,
    pub(super) descriptor: Option<OwnedFd>,
}

#[derive(Debug)]
pub(super) struct Channel(OwnedFd);

impl Channel {
    /// Our end and the keeper's.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let (family, kind) = (AddressFamily::Unix, SockType::SeqPacket);
        let (ours, theirs) = socket::socketpair(family, kind, None, SockFlag::SOCK_CLOEXEC)?;
        socket::setsockopt(&ours, sockopt::PassCred, &true)?;
        Ok((Self(ours), theirs))
    }

    /// A keeper's end.
    pub(super) fn from_standard_input() -> Self {
        // SAFETY: a keeper calls this once, and has no other use for its standard input.
        Self(unsafe { OwnedFd::from_raw_fd(libc::STDIN_FILENO) })
    }

    fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub(super) fn request(&self, request: &Request) -> io::Result<()> {
        self.send(&postcard::to_stdvec(request).map_err(io::Error::other)?, &[])
    }

    /// The next request; `None` once the other end is closed.
    pub(super) fn next_request<'a>(&self, buffer: &'a mut [u8]) -> Option<Request<'a>> {
        let length = retry(|| socket::recv(self.descriptor(), buffer, MsgFlags::empty())).ok()?;
        postcard::from_bytes(&buffer[..length]).ok()
    }

    /// Sends a zero byte for success; for an error, whether it is a refusal, and its text.
    pub(super) fn reply(&self, result: io::Result<Option<RawFd>>) {
        // If nobody listens any more, the next read tells.
        let _ = match result {
            Ok(descriptor) => self.send(&[0], descriptor.as_slice()),
            Err(error) => {
                let sort =
                    if error.kind() == io::ErrorKind::PermissionDenied { REFUSED } else { FAILED };
                self.send(&[&[sort], error.to_string().as_bytes()].concat(), &[])
            }
        };
    }

    /// Whether a reply arrives within a millisecond.
    pub(super) fn has_reply(&self) -> bool {
        poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], 1u8) == Ok(1)
    }

    pub(super) fn next_reply(&self) -> io::Result<Reply> {
        let (mut text, mut control) = ([0; 1024], nix::cmsg_space!(libc::ucred, RawFd));
        let mut reply = Reply { sender: 0, descriptor: None };
        let length = retry(|| {
            let mut parts = [IoSliceMut::new(&mut text)];
            let flags = MsgFlags::MSG_CMSG_CLOEXEC;
            let message =
                socket::recvmsg::<()>(self.descriptor(), &mut parts, Some(&mut control), flags)?;
            for item in message.cmsgs()? {
                match item {
                    ControlMessageOwned::ScmCredentials(sender) => reply.sender = sender.pid(),
                    ControlMessageOwned::ScmRights(descriptors) => {
                        // SAFETY: the kernel has just made this descriptor for us.
                        reply.descriptor =
                            descriptors.first().map(|&raw| unsafe { OwnedFd::from_raw_fd(raw) });
                    }
                    _ => {}
                }
            }
            Ok(message.bytes)
        })?;
        match &text[..length] {
            [0] => Ok(reply),
            [] => Err(io::Error::other("the process that contains the program was killed")),
            [REFUSED, text @ ..] => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, String::from_utf8_lossy(text)))
            }
            [_, text @ ..] => Err(io::Error::other(String::from_utf8_lossy(text))),
        }
    }

    /// Closes it even if a process that another thread has just forked still holds a copy.
    pub(super) fn close(&self) {
        let _ = socket::shutdown(self.descriptor(), Shutdown::Both);
    }

    fn send(&self, bytes: &[u8], descriptors: &[RawFd]) -> io::Result<()> {
        let rights = [ControlMessage::ScmRights(descriptors)];
        let control = if descriptors.is_empty() { &[][..] } else { &rights };
        let parts = [IoSlice::new(bytes)];
        retry(|| {
            socket::sendmsg::<()>(self.descriptor(), &parts, control, MsgFlags::MSG_NOSIGNAL, None)
        })?;
        Ok(())
    }
}

/// Repeats a call that a signal interrupts.
pub(super) fn retry<T>(mut call: impl FnMut() -> nix::Result<T>) -> nix::Result<T> {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            result => return result,
        }
    }
}
