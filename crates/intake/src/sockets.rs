//! Chooses the socket that gets a network input, and takes the samples for it out of captures.
//!
//! A server may have a socket for its real work, and others that only tell how it is. The samples reach
//! more code behind the right one.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use inscio_engine::Choice;
use inscio_process::{Endpoint, InputSocket, Launcher, Role, Side};
use itertools::Itertools;

use crate::capture::{self, Captured, Problem};
use crate::{Error, Intake, Notice, Result, trial};

/// How many samples each socket is tried with, and how many sockets.
const MAX_SAMPLES: usize = 8;
const MAX_SOCKETS: usize = 16;

/// A capture's file, with what it holds.
type Capture = (PathBuf, Vec<Captured>);

/// How much code lies behind a socket. The first field counts the most.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Reach {
    /// What only the samples reach, since they are understood there.
    by_samples: usize,
    by_nonsense: usize,
}

impl Intake {
    pub(crate) fn choose_socket(&mut self, executor: Choice) -> Result<()> {
        let mut launcher = Launcher::new(&self.target)?;
        let Some(sockets) =
            trial::unless_unread(launcher.listen().and_then(|mut run| run.await_sockets()))?
        else {
            return Ok(());
        };
        // A port is one service, whatever addresses it has.
        let service = |it: &&InputSocket| {
            port_of(it)
                .filter(|&port| port != 0)
                .map(|port| (it.is_datagram, port))
                .ok_or(it.name())
        };
        let services = sockets.iter().unique_by(service).take(MAX_SOCKETS).collect_vec();
        let captures = self.take_captures()?;
        let chosen = match (&self.target.socket, &services[..]) {
            (Some(name), _) => sockets.iter().find(|it| it.is_named(name)).ok_or_else(|| {
                Error::NoSuchSocket { wanted: name.display().to_string(), known: names(&services) }
            })?,
            (None, [_, _, ..]) if sockets.iter().all(|it| it.role != Role::Client) => {
                self.try_each(&services, &captures, executor)?
            }
            (None, _) => &sockets[0],
        };
        captures.iter().try_for_each(|(path, all)| self.add_conversations(path, all, chosen))
    }

    /// Chooses the socket where the samples reach the most code. Of equals, that is the oldest.
    fn try_each<'a>(
        &mut self,
        sockets: &[&'a InputSocket],
        captures: &[Capture],
        executor: Choice,
    ) -> Result<&'a InputSocket> {
        let mut best = (Reach::default(), sockets[0]);
        for &socket in sockets {
            let captured = captures.iter().flat_map(|(_, all)| inputs_for(all, socket));
            let inputs = captured
                .chain(self.samples.iter().map(|it| trial::input(Some(it))))
                .take(MAX_SAMPLES)
                .collect_vec();
            self.target.socket = Some(socket.name());
            let reach = trial::unless_unread(self.reach(&inputs, executor))?.unwrap_or_default();
            best = if reach > best.0 { (reach, socket) } else { best };
        }
        let (reach, chosen) = best;
        let why = match reach.by_samples > 0 {
            true => "where the samples reach the most code",
            false => "though no sample shows that to be the right socket",
        };
        self.target.socket = Some(chosen.name());
        let others = sockets.iter().copied().filter(|&it| it != chosen).collect_vec();
        self.note(format!(
            "the input goes to {}, {why}\n\
             The program also waits on {}; --socket chooses.",
            chosen.name().display(),
            names(&others)
        ));
        Ok(chosen)
    }

    fn reach(&self, inputs: &[Vec<u8>], executor: Choice) -> inscio_engine::Result<Reach> {
        let (mut executor, _) = inscio_engine::open(&self.target, trial::LIMITS, executor)?;
        let mut in_failures = HashSet::new();
        let mut count_after = |inputs: &[Vec<u8>]| -> inscio_engine::Result<usize> {
            for input in inputs {
                let outcome = executor.run(input)?;
                // Such a run adds nothing to what has been seen.
                in_failures
                    .extend(outcome.probes.iter().copied().filter(|_| !outcome.status.is_clean()));
            }
            Ok(executor.probes_seen() + in_failures.len())
        };
        let by_nonsense = count_after(&[Vec::new(), trial::input(None)])?;
        Ok(Reach { by_samples: count_after(inputs)? - by_nonsense, by_nonsense })
    }

    /// Takes the captures out of the samples.
    fn take_captures(&mut self) -> Result<Vec<Capture>> {
        let read = |path: PathBuf| match capture::conversations(&fs::read(&path)?) {
            Ok(conversations) => Ok((path, conversations)),
            Err(problem) => Err(Error::Capture { path, problem }),
        };
        self.samples.extract_if(.., |path| capture::is_capture(path)).map(read).collect()
    }

    /// Adds a sample for each of the conversations in the capture at `path` that suit `socket`.
    fn add_conversations(
        &mut self,
        path: &Path,
        all: &[Captured],
        socket: &InputSocket,
    ) -> Result<()> {
        let inputs = inputs_for(all, socket);
        if inputs.is_empty() {
            let protocol = if socket.is_datagram { "UDP" } else { "TCP" };
            return Err(Error::Capture {
                path: path.into(),
                problem: Problem::NoConversation(protocol),
            });
        } else if suiting(all, socket).any(|it| it.has_gap) {
            self.notices.push(Notice::Warning(format!(
                "the capture {} lacks packets, so a conversation ends early\nCapture it again, with a larger buffer.",
                path.display()
            )));
        }
        let count = inputs.len();
        self.note(format!(
            "taking {count} conversation{} from {}",
            if count == 1 { "" } else { "s" },
            path.display()
        ));
        let folder = match &self.conversations {
            Some(folder) => folder,
            None => self.conversations.insert(tempfile::tempdir()?),
        };
        for input in inputs {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "-");
            let sample = folder.path().join(format!("{stem:.50}-{}", self.samples.len() + 1));
            fs::write(&sample, input)?;
            self.samples.push(sample);
        }
        Ok(())
    }
}

fn port_of(socket: &InputSocket) -> Option<u16> {
    if let Endpoint::Inet(address) = socket.endpoint()? { Some(address.port()) } else { None }
}

fn names(sockets: &[&InputSocket]) -> String {
    sockets.iter().map(|socket| socket.name().display().to_string()).join(", ")
}

/// The conversations with the protocol of `socket`. If any have its port, only those.
fn suiting<'a>(all: &'a [Captured], socket: &InputSocket) -> impl Iterator<Item = &'a Captured> {
    let alike = all.iter().filter(|it| it.is_datagram == socket.is_datagram);
    let port = port_of(socket).filter(|&port| alike.clone().any(|it| it.port == port));
    alike.filter(move |it| port.is_none_or(|port| it.port == port))
}

/// What the peer of `socket` has said in each of those.
fn inputs_for(all: &[Captured], socket: &InputSocket) -> Vec<Vec<u8>> {
    let side = if socket.role == Role::Client { Side::Server } else { Side::Client };
    suiting(all, socket).filter_map(|it| it.conversation.input(side)).unique().collect()
}
