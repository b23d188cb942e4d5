//! Paths, and what the real kernel says of them.
//!
//! Runs never change the real file system, so each answer is asked for once and then remembered.

use super::calls::Stop;
use super::list::{Full, List};
use super::sys::{self, AT_EACCESS, AT_FDCWD, EMFILE, ENFILE, ENOMEM, Errno, Stat, nr};

/// A path is moved several times in a call, so it has less room than the kernel allows.
const ROOM: usize = 768;

/// A path with a terminator. One that was resolved is absolute, with no link, `.` or `..` in it.
pub struct Path(List<u8, ROOM>);

impl Path {
    pub fn new(text: &[u8]) -> Result<Self, Full> {
        let mut path = List::new();
        path.extend(text).and_then(|()| path.push(0)).map(|()| Self(path))
    }

    pub fn root() -> Self {
        Self::shortened(b"/")
    }

    /// As much of `text` as there is room for.
    pub fn shortened(text: &[u8]) -> Self {
        Self::new(&text[..text.len().min(ROOM - 1)]).unwrap_or_else(|Full| unreachable!())
    }

    /// Where the kernel shows a real descriptor.
    pub fn of_descriptor(real: u32) -> Result<Self, Full> {
        let digits = [10_000, 1000, 100, 10, 1].map(|unit| b'0' + (real / unit % 10) as u8);
        let first = digits[..4].iter().take_while(|&&digit| digit == b'0').count();
        let mut path = Self::new(b"/proc/self/fd")?;
        path.push(&digits[first..]).map(|()| path)
    }

    /// The path that a real descriptor was opened by.
    pub fn behind(real: u32) -> Result<Self, Stop> {
        Self::of_descriptor(real)?.read_link()
    }

    pub fn text(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub fn pointer(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// Goes down to `name`.
    pub fn push(&mut self, name: &[u8]) -> Result<(), Full> {
        self.0.truncate(if self.text() == b"/" { 0 } else { self.text().len() });
        self.0.push(b'/').and_then(|()| self.0.extend(name)).and_then(|()| self.0.push(0))
    }

    /// Goes up to the folder that holds it.
    pub fn pop(&mut self) {
        let end = self.text().iter().rposition(|&byte| byte == b'/').unwrap_or(0).max(1);
        self.0.truncate(end + 1);
        self.0[end] = 0;
    }

    pub fn parent(&self) -> Self {
        let mut parent = Self::shortened(self.text());
        parent.pop();
        parent
    }

    /// Whether it lies where files are the kernel's controls, and writing one does not store bytes.
    pub fn is_kernels(&self) -> bool {
        self.text().starts_with(b"/proc/") || self.text().starts_with(b"/sys/")
    }

    fn read_link(&self) -> Result<Self, Stop> {
        let mut target = [0; ROOM];
        let length = sys::fill(nr::READLINK, [self.pointer()], &mut target);
        Ok(Self::new(&target[..length.map_err(|_| Stop::Unsupported)? as usize])?)
    }

    /// Asks whether the program may use it in these ways, going by its effective ids.
    pub fn check_access(&self, wanted: u32) -> Result<u64, Errno> {
        sys::plain(nr::FACCESSAT2, [AT_FDCWD, self.pointer(), wanted.into(), AT_EACCESS])
    }
}

/// Bytes in `Lookups::text`.
type Span = (u32, u32);

#[derive(Clone, Copy)]
struct Answers {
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
pub enum Specimen {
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

pub struct Lookups {
    /// Few enough that their descriptors stay well within the usual limit of 1,024.
    known: List<Answers, 384>,
    text: List<u8, { 64 << 10 }>,
    /// Descriptors opened when `known` was full, to close after the run.
    borrowed: List<u32, 256>,
    /// How many of those were opened before the site.
    kept: usize,
    specimens: List<(Specimen, [u32; 2]), 32>,
}

/// The program's error for a real call that makes a descriptor, unless it is the agent's own.
fn programs_error(errno: Errno) -> Stop {
    if [EMFILE, ENFILE, ENOMEM].contains(&errno) { Stop::Unsupported } else { errno.into() }
}

impl Lookups {
    fn text(&self, (start, end): Span) -> &[u8] {
        &self.text[start as usize..end as usize]
    }

    fn keep_text(&mut self, text: &[u8]) -> Option<Span> {
        let start = self.text.len() as u32;
        self.text.extend(text).ok().map(|()| (start, self.text.len() as u32))
    }

    fn answers(&mut self, path: &Path) -> Option<&mut Answers> {
        let text = path.text();
        let hash = text.iter().fold(0, |hash: u64, &byte| hash.rotate_left(7) ^ u64::from(byte));
        let is_it = |known: &Answers| known.hash == hash && self.text(known.text) == text;
        let index = self.known.iter().position(is_it).unwrap_or(self.known.len());
        if index == self.known.len() && !self.known.is_full() {
            let text = self.keep_text(text)?;
            let (stat, target, writable, descriptor) = Default::default();
            self.known.push(Answers { hash, text, stat, target, writable, descriptor }).ok()?;
        }
        self.known.get_mut(index)
    }

    /// What `lstat` says.
    pub fn stat(&mut self, path: &Path) -> Result<Stat, Errno> {
        let ask = || sys::fetch(nr::LSTAT, [path.pointer()]);
        self.answers(path).map_or_else(ask, |answers| *answers.stat.get_or_insert_with(ask))
    }

    pub fn link_target(&mut self, path: &Path) -> Result<Path, Stop> {
        if let Some(span) = self.answers(path).and_then(|answers| answers.target) {
            return Ok(Path::new(self.text(span))?);
        }
        // The kernel refuses to follow some links in folders that anyone may write.
        if sys::fetch::<Stat, _>(nr::STAT, [path.pointer()]).err() == Some(sys::EACCES) {
            return Err(Stop::Unsupported);
        }
        let target = path.read_link()?;
        if self.answers(path).is_some() {
            let span = self.keep_text(target.text());
            self.answers(path).into_iter().for_each(|answers| answers.target = span);
        }
        Ok(target)
    }

    pub fn check_writable(&mut self, path: &Path) -> Result<u64, Errno> {
        let ask = || path.check_access(sys::MAY_WRITE);
        self.answers(path).map_or_else(ask, |answers| *answers.writable.get_or_insert_with(ask))
    }

    /// A real descriptor to read `path` from.
    pub fn open(&mut self, path: &Path) -> Result<u32, Stop> {
        let flags = u64::from(sys::O_RDONLY | sys::O_NONBLOCK);
        let ask = || sys::plain(nr::OPEN, [path.pointer(), flags]).map(|real| real as u32);
        if let Some(answers) = self.answers(path) {
            return answers.descriptor.get_or_insert_with(ask).map_err(programs_error);
        } else if self.borrowed.is_full() {
            return Err(Stop::Unsupported);
        }
        let real = ask().map_err(programs_error)?;
        Ok(self.borrowed.push(real).map(|()| real)?)
    }

    /// Whether `real` will be closed after the run, so that its number may come to mean another file.
    pub fn is_borrowed(&self, real: u32) -> bool {
        self.borrowed.contains(&real)
    }

    pub fn keep_borrowed(&mut self, keep: bool) {
        self.kept = if keep { self.borrowed.len() } else { 0 };
    }

    pub fn close_borrowed(&mut self) {
        for &real in &self.borrowed[self.kept..] {
            let _ = sys::plain(nr::CLOSE, [real.into()]);
        }
        self.borrowed.truncate(self.kept);
    }

    /// Both ends of a pipe or a pair; otherwise the one descriptor twice.
    pub fn specimen(&mut self, kind: Specimen) -> Result<[u32; 2], Stop> {
        if let Some(known) = self.specimens.iter().find(|known| known.0 == kind) {
            return Ok(known.1);
        } else if self.specimens.is_full() {
            return Err(Stop::Unsupported);
        }
        let twice = |real| [real as u32; 2];
        let made = match kind {
            Specimen::Pipe => sys::fetch(nr::PIPE, []),
            Specimen::Pair => sys::fetch(nr::SOCKETPAIR, [sys::UNIX.into(), sys::STREAM.into()]),
            Specimen::Counter => sys::plain(nr::EVENTFD, [0]).map(twice),
            Specimen::Epoll => sys::plain(nr::EPOLL_CREATE1, [0]).map(twice),
            Specimen::MemoryFile => sys::plain(nr::MEMFD_CREATE, [c"".as_ptr() as u64]).map(twice),
            Specimen::Socket(arguments) | Specimen::TrialSocket(arguments) => {
                sys::plain(nr::SOCKET, arguments.map(u64::from)).map(twice)
            }
        };
        let made = made.map_err(programs_error)?;
        Ok(self.specimens.push((kind, made)).map(|()| made)?)
    }
}
