//! A campaign's side of a mutator: it starts the host, and says what has become of one that fails.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;

use crate::protocol::{Abilities, Greeting, Outputs, Request, receive, send};

/// How long one request may take, and how long `afl_custom_deinit`.
const TIMEOUT: Duration = Duration::from_secs(30);
const DEINIT_TIMEOUT: Duration = Duration::from_millis(200);
/// How much of the end of what a mutator has printed is quoted, and how much is kept at all.
const QUOTED_BYTES: u64 = 400;
const MAX_PRINTED_BYTES: u64 = 1 << 20;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a mutator cannot be used, or can be no longer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum Error {
    #[error(
        "cannot load the mutator {}: {cause}\n\
         Give --mutator a shared library with AFL++'s custom mutator functions.",
        path.display()
    )]
    Load { path: PathBuf, cause: String },

    #[error(
        "the mutator {} {ending} in {function}{printed}\n\
         All that was saved is kept. Mend the mutator or leave it out, and resume. \
         If it reads AFL++'s own state, it finds only zeroes there.",
        path.display()
    )]
    Failed { path: PathBuf, function: &'static str, ending: String, printed: String },
}

/// One library, in a process that ends when this is dropped or its thread ends.
#[derive(Debug)]
pub struct CustomMutator {
    /// Which functions it has.
    pub abilities: Abilities,
    path: PathBuf,
    host: Child,
    socket: UnixStream,
    /// Its standard output and error.
    printed: File,
}

impl CustomMutator {
    /// Loads the library at `path`, and initialises it with `seed`.
    pub fn start(path: &Path, seed: u32) -> Result<Self> {
        let refusal = |cause| Error::Load { path: path.into(), cause };
        let mut mutator = Self::spawn(path, seed).map_err(|it| refusal(it.to_string()))?;
        let greeting = receive::<Greeting>(&mutator.socket);
        let greeting = greeting.map_err(|cause| mutator.failure("afl_custom_init", &cause))?;
        mutator.abilities = greeting.map_err(refusal)?;
        Ok(mutator)
    }

    fn spawn(path: &Path, seed: u32) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let printed = tempfile::Builder::new().append(true).tempfile()?.into_file();
        socket.set_read_timeout(Some(TIMEOUT))?;
        let mut command = Command::new("/proc/self/exe");
        command.arg(crate::HOST_COMMAND).arg(seed.to_string()).arg(std::path::absolute(path)?);
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(printed.try_clone()?)
            .stderr(printed.try_clone()?);
        // Ctrl-C is for the campaign, which then ends its mutators.
        let host = command.process_group(0).spawn()?;
        Ok(Self { abilities: Abilities::default(), path: path.into(), host, socket, printed })
    }

    /// How many mutants it wants to make of `input`, if it says.
    pub fn fuzz_count(&mut self, input: &[u8]) -> Result<Option<u32>> {
        self.ask(Request::FuzzCount(input.into()))
    }

    /// Has it make `count` mutants of `input`, and gives those that it has made.
    pub fn fuzz(
        &mut self,
        input: &[u8],
        donor: &[u8],
        max_length: usize,
        count: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let request = Request::Fuzz { input: input.into(), donor: donor.into(), max_length, count };
        Ok(self.ask::<Outputs>(request)?.into_iter().flatten().collect())
    }

    /// Has it make one more edit to each of `inputs`.
    pub fn havoc(&mut self, inputs: Vec<Vec<u8>>, max_length: usize) -> Result<Vec<Vec<u8>>> {
        let outputs: Outputs = self.ask(Request::HavocMutation { inputs, max_length })?;
        Ok(outputs.into_iter().flatten().collect())
    }

    /// What the program is to get for each of `inputs`; `None` for one that is not to be run.
    pub fn post_process(&mut self, inputs: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>> {
        self.ask(Request::PostProcess(inputs))
    }

    /// Begins to trim `input`, and gives the number of steps.
    pub fn init_trim(&mut self, input: &[u8]) -> Result<i32> {
        self.ask(Request::InitTrim(input.into()))
    }

    /// The next input to try.
    pub fn trim(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.ask::<Outputs>(Request::Trim)?.pop().flatten())
    }

    /// Says whether that input `is_kept`, and gives the number of the next step.
    pub fn post_trim(&mut self, is_kept: bool) -> Result<i32> {
        self.ask(Request::PostTrim { is_kept })
    }

    /// Whether it wants to mutate the input in the file at `path`.
    pub fn queue_get(&mut self, path: &Path) -> Result<bool> {
        self.ask(Request::QueueGet(path.into()))
    }

    /// Tells it of a new input, which has a `parent` if it is its own last mutant.
    pub fn queue_new_entry(&mut self, path: &Path, parent: Option<&Path>) -> Result<()> {
        let request = Request::QueueNewEntry { path: path.into(), parent: parent.map(Into::into) };
        self.ask::<bool>(request).map(drop)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: Request) -> Result<T> {
        if self.printed_length() > MAX_PRINTED_BYTES {
            // If that fails, the file only stays long.
            let _ = self.printed.set_len(0);
        }
        let answer = send(&self.socket, &request).and_then(|()| receive(&self.socket));
        answer.map_err(|cause| self.failure(request.function(), &cause))
    }

    fn printed_length(&self) -> u64 {
        self.printed.metadata().map_or(0, |file| file.len())
    }

    fn failure(&mut self, function: &'static str, cause: &io::Error) -> Error {
        let status = self.host.kill().and_then(|()| self.host.wait()).ok();
        let signal = status.and_then(|it| Signal::try_from(it.signal()?).ok());
        let ending = match (signal, status.and_then(|it| it.code())) {
            _ if cause.kind() == ErrorKind::WouldBlock => {
                format!("has not returned after {} s", TIMEOUT.as_secs())
            }
            (Some(signal), _) => format!("has crashed with {signal}"),
            (_, Some(code)) => format!("has exited with status {code}"),
            _ => "has ended".into(),
        };
        let (length, mut tail) = (self.printed_length(), vec![0; QUOTED_BYTES as usize]);
        let read = self.printed.read_at(&mut tail, length.saturating_sub(QUOTED_BYTES));
        let tail = String::from_utf8_lossy(&tail[..read.unwrap_or(0)]);
        let printed = match tail.trim() {
            "" => String::new(),
            text => format!("\nIt last printed: {text:?}"),
        };
        Error::Failed { path: self.path.clone(), function, ending, printed }
    }
}

impl Drop for CustomMutator {
    /// The host answers the closed socket with `afl_custom_deinit`, and then closes its own end.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Write);
        let _ = self.socket.set_read_timeout(Some(DEINIT_TIMEOUT));
        let _ = receive::<()>(&self.socket);
        let _ = self.host.kill().and_then(|()| self.host.wait());
    }
}
