//! A server that gets no input from us: to see which sockets it has, or to record its real clients.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{Event, Run};
use crate::network::Recorder;
use crate::{Error, InputSocket, Recording, Result};

/// A server has opened all its sockets, or has dealt with a client, once it has only waited for this
/// long. One that is never at rest gets the second time.
const REST: Duration = Duration::from_millis(30);
const MAX_UNREST: Duration = Duration::from_secs(1);

/// How many times it is left at rest, for a listener that it has not waited on yet.
const MAX_RESTS: usize = 30;

impl Run {
    /// Lets a program that was started by [`listen`](crate::Launcher::listen) run until it waits for
    /// its sockets, and gives those, the oldest first.
    pub fn await_sockets(&mut self) -> Result<Vec<InputSocket>> {
        while self.awaited().is_empty() {
            self.next_event()?;
        }
        // It may look at some only between its waits for the others.
        for _ in 0..MAX_RESTS {
            self.come_to_rest()?;
            if self.usage().awake > MAX_UNREST
                || !self.sockets.iter().any(|it| it.has_unawaited_listener())
            {
                break;
            }
        }
        Ok(self.awaited().into_iter().map(|(_, socket)| socket).collect())
    }

    /// Runs the shell command `client` beside such a server, and gives what that has read from it.
    /// `on_output` gets what the client prints. An interruption only ends the recording.
    pub fn record(
        &mut self,
        client: &OsStr,
        mut on_output: impl FnMut(&[u8]),
    ) -> Result<Vec<Recording>> {
        self.await_sockets()?;
        (self.recorder, self.watch) = (Some(Recorder::new(self.awaited().into_iter())), None);
        let mut printed = self.keeper.start_client(client.as_bytes())?;
        fcntl(&printed, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut follow = || loop {
            match self.next_event()? {
                // The client may have more to say about that.
                Event::Ended(_) => std::thread::sleep(REST),
                Event::Tick => {}
                _ => continue,
            }
            let mut bytes = Vec::new();
            let read = printed.read_to_end(&mut bytes);
            on_output(&bytes);
            if !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                return self.come_to_rest();
            }
        };
        match follow() {
            Ok(()) | Err(Error::Interrupted) => {
                Ok(self.recorder.take().unwrap_or_default().recordings)
            }
            Err(error) => Err(error),
        }
    }

    fn awaited(&self) -> Vec<(u64, InputSocket)> {
        self.sockets.iter().flat_map(|sockets| sockets.awaited()).collect()
    }

    fn come_to_rest(&mut self) -> Result<()> {
        let before = self.usage();
        while self.usage().asleep < before.asleep + REST
            && self.usage().awake < before.awake + MAX_UNREST
        {
            match self.next_event() {
                Ok(Event::Ended(_)) | Err(Error::NeverRead(_)) => break,
                other => other?,
            };
        }
        Ok(())
    }
}
