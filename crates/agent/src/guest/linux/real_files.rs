//! What the real kernel says of paths, and the real descriptors that the agent holds.
//!
//! Runs never change the real file system, so each answer is asked for once and then remembered. A
//! pipe or a socket that a run makes exists only in memory. Questions about it, such as `fstat`, go
//! to a real one of the same kind, its [`Template`].

use super::abi::*;
use super::path::Path;
use super::sys;
use crate::guest::base::{Errno, List, Result, Span, Stop, UndoLog, quick_hash, unsupported_if};

#[derive(Clone, Copy)]
struct CachedPath {
    hash: u64,
    text: Span,
    /// Of `lstat`.
    stat: Option<Result<Stat, Errno>>,
    /// Of `readlink`.
    target: Option<Span>,
    /// Of asking whether it may be written.
    writable: Option<Result<u64, Errno>>,
    /// Of opening it to read.
    descriptor: Option<Result<u32, Errno>>,
}

/// A real descriptor, or a pair, that answers for those of its kind that runs make.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Template {
    Pipe,
    Pair,
    Counter,
    Epoll,
    MemoryFile,
    /// With the arguments of `socket`.
    Socket([u32; 3]),
    /// The same, to try options and addresses on. Its state means nothing.
    TrialSocket([u32; 3]),
}

pub struct RealFiles {
    /// Few enough that their descriptors stay well within the usual limit of 1,024.
    known: List<CachedPath, 384>,
    text: List<u8, { 64 << 10 }>,
    /// Descriptors opened when `known` was full, to close after the run.
    pub borrowed: UndoLog<u32, 256>,
    templates: List<(Template, [u32; 2]), 32>,
}

/// The program's error for a real call that makes a descriptor, unless it is the agent's own.
fn programs_error(errno: Errno) -> Stop {
    if [EMFILE, ENFILE, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
}

impl RealFiles {
    fn answers(&mut self, path: &Path) -> Option<&mut CachedPath> {
        let text = path.text();
        let hash = quick_hash(text);
        let is_it = |known: &CachedPath| known.hash == hash && self.text.at(known.text) == text;
        let index = self.known.iter().position(is_it).unwrap_or(self.known.len());
        if index == self.known.len() && !self.known.is_full() {
            let text = self.text.append(text).ok()?;
            let (stat, target, writable, descriptor) = Default::default();
            self.known.push(CachedPath { hash, text, stat, target, writable, descriptor }).ok()?;
        }
        self.known.get_mut(index)
    }

    /// What `lstat` says.
    pub fn stat(&mut self, path: &Path) -> Result<Stat, Errno> {
        let ask = || sys::fetch(nr::LSTAT, [path.pointer()]);
        self.answers(path).map_or_else(ask, |answers| *answers.stat.get_or_insert_with(ask))
    }

    pub fn link_target(&mut self, path: &Path) -> Result<Path> {
        if let Some(span) = self.answers(path).and_then(|answers| answers.target) {
            return Ok(Path::new(self.text.at(span))?);
        }
        // The kernel refuses to follow some links in folders that anyone may write.
        unsupported_if(sys::fetch::<Stat, _>(nr::STAT, [path.pointer()]).err() == Some(EACCES))?;
        let target = path.read_link()?;
        if self.answers(path).is_some() {
            let span = self.text.append(target.text()).ok();
            self.answers(path).into_iter().for_each(|answers| answers.target = span);
        }
        Ok(target)
    }

    pub fn check_writable(&mut self, path: &Path) -> Result<u64, Errno> {
        let ask = || path.check_access(MAY_WRITE);
        self.answers(path).map_or_else(ask, |answers| *answers.writable.get_or_insert_with(ask))
    }

    /// A real descriptor to read `path` from.
    pub fn open(&mut self, path: &Path) -> Result<u32> {
        let flags = u64::from(O_RDONLY | O_NONBLOCK);
        let ask = || sys::simple(nr::OPEN, [path.pointer(), flags]).map(|real| real as u32);
        if let Some(answers) = self.answers(path) {
            return answers.descriptor.get_or_insert_with(ask).map_err(programs_error);
        }
        unsupported_if(self.borrowed.items.is_full())?;
        let real = ask().map_err(programs_error)?;
        Ok(self.borrowed.items.push(real).map(|()| real)?)
    }

    /// Whether `real` will be closed after the run, so that its number may come to mean another
    /// file.
    pub fn is_borrowed(&self, real: u32) -> bool {
        self.borrowed.items.contains(&real)
    }

    pub fn close_borrowed(&mut self) {
        while let Some(real) = self.borrowed.pop() {
            let _ = sys::simple(nr::CLOSE, [real.into()]);
        }
    }

    /// Both ends of a pipe or a pair; otherwise the one descriptor twice.
    pub fn template(&mut self, kind: Template) -> Result<[u32; 2]> {
        if let Some(known) = self.templates.iter().find(|known| known.0 == kind) {
            return Ok(known.1);
        }
        unsupported_if(self.templates.is_full())?;
        let twice = |real| [real as u32; 2];
        let made = match kind {
            Template::Pipe => sys::fetch(nr::PIPE, []),
            Template::Pair => sys::fetch(nr::SOCKETPAIR, [UNIX.into(), STREAM.into()]),
            Template::Counter => sys::simple(nr::EVENTFD, [0]).map(twice),
            Template::Epoll => sys::simple(nr::EPOLL_CREATE1, [0]).map(twice),
            Template::MemoryFile => sys::simple(nr::MEMFD_CREATE, [c"".as_ptr() as u64]).map(twice),
            Template::Socket(arguments) | Template::TrialSocket(arguments) => {
                sys::simple(nr::SOCKET, arguments.map(u64::from)).map(twice)
            }
        };
        let made = made.map_err(programs_error)?;
        Ok(self.templates.push((kind, made)).map(|()| made)?)
    }
}
