//! The real descriptors that the agent holds.
//!
//! A real file is opened once, and stays open for later runs until too many are. A pipe or a socket
//! that a run makes exists only in memory. Questions about it, such as `fstat`, go to a real one of
//! the same kind, its [`Template`].

use super::abi::*;
use super::real_files::{RealFile, RealFiles};
use super::sys;
use crate::guest::base::{Errno, List, Result, Stop, UndoLog, unsupported_if};

const MAX_OPENED: usize = 4096;
const MAX_TEMPLATES: usize = 40;

/// A real descriptor, or a pair, that answers for those of its kind that runs make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Template {
    Pipe,
    /// With the type of its sockets.
    Pair(u16),
    Counter,
    Timer,
    Signals,
    Process,
    Epoll,
    /// With the flags of `memfd_create`.
    MemoryFile(u32),
    /// With the arguments of `socket`.
    Socket([u32; 3]),
    /// The same, to try options on. Its state means nothing.
    TrialSocket([u32; 3]),
}

pub(super) struct RealDescriptors {
    /// The files that the agent has opened. A snapshot may need those from before it.
    pub(super) opened: UndoLog<RealFile, MAX_OPENED>,
    /// How many of them the limit on descriptors has room for.
    max_opened: usize,
    templates: List<(Template, [u32; 2]), MAX_TEMPLATES>,
}

/// The program's error for a real call that makes a descriptor, unless it is the agent's own.
fn programs_error(errno: Errno) -> Stop {
    if [EMFILE, ENFILE, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
}

impl RealFiles {
    /// Raises the real soft limit on descriptors to the hard one. Of those, `reserved` are for others.
    pub fn claim_descriptors(&mut self, [soft, hard]: [u64; 2], reserved: usize) {
        const MIN_OPENED: usize = 16;
        let raised = [hard; 2];
        let is_raised =
            sys::simple(nr::SETRLIMIT, [RLIMIT_NOFILE.into(), raised.as_ptr() as u64]).is_ok();
        let limit = if is_raised { hard } else { soft } as usize;
        let room = limit.saturating_sub(reserved + 2 * MAX_TEMPLATES);
        self.descriptors.max_opened = room.clamp(MIN_OPENED, MAX_OPENED);
    }

    /// A real descriptor to read `file` from. To make room, it may close any not `is_in_use`.
    pub fn open(&mut self, file: RealFile, is_in_use: impl Fn(u32) -> bool) -> Result<u32> {
        if let Some(real) = self.entry(file).descriptor {
            return Ok(real);
        }
        let is_full = |it: &RealDescriptors| it.opened.items.len() >= it.max_opened;
        if is_full(&self.descriptors) {
            self.close_unused(is_in_use);
            unsupported_if(is_full(&self.descriptors))?;
        }
        let real = self.address(file)?.open()?;
        self.descriptors.opened.items.push(file)?;
        Ok(*self.entry(file).descriptor.insert(real))
    }

    /// Notes that `file` can be read through `real`, which is never closed.
    pub fn note_readable(&mut self, file: RealFile, real: u32) {
        self.entry(file).descriptor.get_or_insert(real);
    }

    pub(super) fn close_unused(&mut self, is_in_use: impl Fn(u32) -> bool) {
        let first = self.descriptors.opened.kept().len();
        let mut kept = first;
        for index in first..self.descriptors.opened.items.len() {
            let file = self.descriptors.opened.items[index];
            if let Some(real) = self.entry(file).descriptor.take_if(|real| !is_in_use(*real)) {
                let _ = sys::simple(nr::CLOSE, [real.into()]);
            } else {
                self.descriptors.opened.items[kept] = file;
                kept += 1;
            }
        }
        self.descriptors.opened.items.truncate(kept);
    }

    /// Both ends of a pipe or a pair; otherwise the one descriptor twice.
    pub fn template(&mut self, kind: Template) -> Result<[u32; 2]> {
        let templates = &mut self.descriptors.templates;
        if let Some(known) = templates.iter().find(|known| known.0 == kind) {
            return Ok(known.1);
        }
        unsupported_if(templates.is_full())?;
        let twice = |real| [real as u32; 2];
        let made = match kind {
            Template::Pipe => sys::fetch(nr::PIPE, []),
            Template::Pair(kind) => sys::fetch(nr::SOCKETPAIR, [UNIX.into(), kind.into()]),
            Template::Timer => sys::simple(nr::TIMERFD_CREATE, [0, 0]).map(twice),
            Template::Signals => {
                sys::simple(nr::SIGNALFD, [u64::MAX, [0_u64].as_ptr() as u64, 8]).map(twice)
            }
            Template::Process => {
                sys::simple(nr::PIDFD_OPEN, [sys::simple(nr::GETPID, [])?]).map(twice)
            }
            Template::Counter => sys::simple(nr::EVENTFD, [0]).map(twice),
            Template::Epoll => sys::simple(nr::EPOLL_CREATE1, [0]).map(twice),
            Template::MemoryFile(flags) => {
                sys::simple(nr::MEMFD_CREATE, [c"".as_ptr() as u64, flags.into()]).map(twice)
            }
            Template::Socket(arguments) | Template::TrialSocket(arguments) => {
                sys::simple(nr::SOCKET, arguments.map(u64::from)).map(twice)
            }
        };
        let made = made.map_err(programs_error)?;
        Ok(templates.push((kind, made)).map(|()| made)?)
    }
}
