//! A pipe or a terminal as the program's standard input.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

use inscio_agent::layout::{Keys, PIPE_PIECE, TerminalModes};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};

use super::{DRAIN_SIZE, MAX_DRAIN_READS, Sender};
use crate::{Root, Source};

const WINDOW: libc::winsize = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

/// A terminal holds more output than this, so less has not kept the program waiting.
const MIN_BLOCKING_OUTPUT: usize = 1024;

/// Makes the pipe or the terminal for `source`: the program's end, and ours. A keeper calls this, so that
/// a terminal has a name in the program's own `/dev`.
pub(crate) fn open_stream(source: Source, root: &Root) -> io::Result<(OwnedFd, OwnedFd)> {
    let (theirs, ours): (OwnedFd, OwnedFd) = if source == Source::Terminal {
        let mut options = File::options();
        options.read(true).write(true).custom_flags(libc::O_NOCTTY);
        let ours = options.open(root.outside("/dev/ptmx".as_ref()))?;
        // SAFETY: the first takes no pointer, and the second reads one `winsize`.
        unsafe {
            Errno::result(libc::unlockpt(ours.as_raw_fd()))?;
            Errno::result(libc::ioctl(ours.as_raw_fd(), libc::TIOCSWINSZ, &WINDOW))?;
        }
        (programs_end(&ours)?, ours.into())
    } else {
        io::pipe().map(|(theirs, ours)| (theirs.into(), ours.into()))?
    };
    fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((theirs, ours))
}

/// Opens the other end of the terminal of which `ours` is the keyboard.
fn programs_end(ours: &File) -> io::Result<OwnedFd> {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: it takes no pointer, and the descriptor that it makes is ours alone.
    unsafe {
        let opened = Errno::result(libc::ioctl(ours.as_raw_fd(), libc::TIOCGPTPEER, flags))?;
        Ok(OwnedFd::from_raw_fd(opened))
    }
}

/// Writes an input to a pipe or a terminal. A piece follows only once the last has been read.
#[derive(Debug)]
pub(super) struct StreamWriter {
    /// `None` once a pipe is closed.
    ours: Option<File>,
    /// The program's end of a terminal.
    terminal: Option<OwnedFd>,
    input: Vec<u8>,
    /// Where the next piece starts; `None` after the last.
    next: Option<usize>,
}

impl StreamWriter {
    pub(super) fn new(ours: OwnedFd, source: Source, input: &[u8]) -> io::Result<Self> {
        let ours = File::from(ours);
        let terminal = (source == Source::Terminal).then(|| programs_end(&ours)).transpose()?;
        Ok(Self { ours: Some(ours), terminal, input: input.into(), next: Some(0) })
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    fn has_unread(&self, ours: &File) -> bool {
        if let Some(terminal) = &self.terminal {
            // Unlike a count of bytes, this sees the end of a file.
            return poll(&mut [PollFd::new(terminal.as_fd(), PollFlags::POLLIN)], 0_u8) == Ok(1);
        }
        let mut count = 0_i32;
        // SAFETY: this request writes one integer.
        unsafe { libc::ioctl(ours.as_raw_fd(), libc::FIONREAD, &raw mut count) };
        count > 0
    }

    /// Sends the piece that begins at `start`, and says where the next does.
    fn send(&self, mut ours: &File, start: usize) -> io::Result<Option<usize>> {
        let rest = &self.input[start..];
        if !self.is_terminal() {
            let end = start + ours.write(&rest[..rest.len().min(PIPE_PIECE)])?;
            return Ok((end < self.input.len()).then_some(end));
        }
        let mut modes = TerminalModes::default();
        // SAFETY: this request writes one `termios2`.
        Errno::result(unsafe { libc::ioctl(ours.as_raw_fd(), libc::TCGETS2, &raw mut modes) })?;
        let Keys { typed, end_of_file, used } = modes.next_keys(rest);
        ours.write_all(&[&rest[typed], end_of_file.as_slice()].concat())?;
        Ok((!rest.is_empty()).then_some(start + used))
    }
}

impl Sender for StreamWriter {
    fn send_next(&mut self) -> bool {
        let Some((ours, start)) = self.ours.as_ref().zip(self.next) else { return false };
        if self.has_unread(ours) {
            return false;
        }
        // It fails if the program has closed its end.
        self.next = self.send(ours, start).unwrap_or(None);
        if self.next.is_none() && !self.is_terminal() {
            self.ours = None;
        }
        true
    }

    fn drain(&mut self) -> bool {
        let Some(mut ours) = self.ours.as_ref().filter(|_| self.is_terminal()) else {
            return false;
        };
        let mut buffer = [0; DRAIN_SIZE];
        let reads = (0..MAX_DRAIN_READS).map_while(|_| ours.read(&mut buffer).ok());
        reads.take_while(|&length| length > 0).sum::<usize>() >= MIN_BLOCKING_OUTPUT
    }

    fn is_done(&self) -> bool {
        self.next.is_none()
    }
}
