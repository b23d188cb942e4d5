//! Paths, and what the real file system has at them.
//!
//! Runs never change it, so each answer is asked for once and then remembered.

use super::Agent;
use super::calls::Stop;
use super::files::{INPUT, Object};
use super::list::{Full, List};
use super::sys::{self, AT_FDCWD, EMFILE, ENAMETOOLONG, ENOENT, ENOTDIR, Errno, Stat, nr};
use crate::layout::MAX_PATH;

/// A path is moved several times in a call, so it has less room than the kernel allows.
const ROOM: usize = 768;
const LONGEST_NAME: usize = 255;

/// An absolute path with no `.` or doubled slash in it, and a terminator.
pub struct Path(List<u8, ROOM>);

impl Path {
    pub fn new(folder: &[u8], relative: &[u8]) -> Result<Self, Stop> {
        let mut text = List::new();
        let parts = folder.split(|&byte| byte == b'/').chain(relative.split(|&byte| byte == b'/'));
        let mut parts = parts.filter(|part| !matches!(*part, b"" | b"."));
        let fits = parts.try_for_each(|part| text.push(b'/').and_then(|()| text.extend(part)));
        let end: &[u8] = if text.is_empty() { b"/\0" } else { b"\0" };
        match fits.and_then(|()| text.extend(end)) {
            Ok(()) => Ok(Self(text)),
            Err(Full)
                if relative.split(|&byte| byte == b'/').any(|name| name.len() > LONGEST_NAME) =>
            {
                Err(ENAMETOOLONG.into())
            }
            Err(Full) => Err(Stop::Unsupported),
        }
    }

    /// Where the kernel shows a real descriptor.
    pub fn of_descriptor(real: u32) -> Result<Self, Stop> {
        let digits = [10_000, 1000, 100, 10, 1].map(|unit| b'0' + (real / unit % 10) as u8);
        let first = digits[..4].iter().take_while(|&&digit| digit == b'0').count();
        Self::new(b"/proc/self/fd", &digits[first..])
    }

    /// The path that a real descriptor was opened by.
    pub fn behind(real: u32) -> Result<Self, Stop> {
        let mut target = [0; MAX_PATH];
        let length = Self::of_descriptor(real)?.read_link(&mut target)?;
        Self::new(&target[..length], b"")
    }

    pub fn text(&self) -> &[u8] {
        &self.0[..self.0.len() - 1]
    }

    pub fn pointer(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn parent(&self) -> Result<Self, Stop> {
        let end = self.text().iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        Self::new(&self.text()[..end], b"")
    }

    pub fn read_link(&self, into: &mut [u8]) -> Result<usize, Errno> {
        sys::fill(nr::READLINK, [self.pointer()], into).map(|length| length as usize)
    }
}

#[derive(Clone, Copy)]
struct Answers {
    hash: u64,
    text: (u32, u32),
    /// Of `lstat`, and of `stat`.
    stats: [Option<Result<Stat, Errno>>; 2],
    /// Of asking whether it may be written.
    writable: Option<Result<u64, Errno>>,
    /// Of opening it to read.
    descriptor: Option<Result<u32, Errno>>,
}

pub struct Lookups {
    /// Few enough that their descriptors stay well within the usual limit of 1,024.
    known: List<Answers, 384>,
    text: List<u8, { 64 << 10 }>,
    /// Descriptors opened when `known` was full, to close after the run.
    borrowed: List<u32, 256>,
    /// How many of those were opened before the site.
    kept: usize,
}

impl Lookups {
    fn answers(&mut self, path: &Path) -> Option<&mut Answers> {
        let text = path.text();
        let hash = text.iter().fold(0, |hash: u64, &byte| hash.rotate_left(7) ^ u64::from(byte));
        let is_it = |known: &Answers| {
            known.hash == hash && self.text[known.text.0 as usize..known.text.1 as usize] == *text
        };
        let index = self.known.iter().position(is_it).unwrap_or(self.known.len());
        if index == self.known.len() {
            let start = self.text.len() as u32;
            self.text.extend(text).ok()?;
            let text = (start, self.text.len() as u32);
            self.known
                .push(Answers { hash, text, stats: [None; 2], writable: None, descriptor: None })
                .ok()?;
        }
        self.known.get_mut(index)
    }

    pub fn stat(&mut self, path: &Path, follow: bool) -> Result<Stat, Errno> {
        let ask = || sys::fetch(if follow { nr::STAT } else { nr::LSTAT }, [path.pointer()]);
        match self.answers(path) {
            Some(answers) => *answers.stats[usize::from(follow)].get_or_insert_with(ask),
            None => ask(),
        }
    }

    pub fn check_writable(&mut self, path: &Path) -> Result<u64, Errno> {
        const MAY_WRITE: u64 = 2;
        let ask = || sys::plain(nr::ACCESS, [path.pointer(), MAY_WRITE]);
        self.answers(path).map_or_else(ask, |answers| *answers.writable.get_or_insert_with(ask))
    }

    /// A real descriptor to read `path` from.
    pub fn open(&mut self, path: &Path) -> Result<u32, Errno> {
        let flags = u64::from(sys::O_RDONLY | sys::O_NONBLOCK);
        let ask = || sys::plain(nr::OPEN, [path.pointer(), flags]).map(|real| real as u32);
        if let Some(answers) = self.answers(path) {
            return *answers.descriptor.get_or_insert_with(ask);
        }
        let real = ask()?;
        self.borrowed.push(real).map_err(|Full| {
            let _ = sys::plain(nr::CLOSE, [real.into()]);
            EMFILE
        })?;
        Ok(real)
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
}

/// What is at a path.
#[derive(Clone, Copy)]
pub enum Found {
    Node(u16),
    Real(Stat),
}

impl Agent {
    /// The path at `pointer` in the program's memory, taken from the descriptor `folder`.
    pub fn path(&mut self, folder: u64, pointer: u64) -> Result<Path, Stop> {
        let given = self.c_string(pointer)?;
        let text = self.memory.get(given);
        if text.is_empty() {
            Err(ENOENT.into())
        } else if text.starts_with(b"/") {
            Path::new(b"", text)
        } else if folder as u32 == AT_FDCWD as u32 {
            Path::new(&self.world.files.working_folder, text)
        } else {
            Path::new(self.path_of(folder)?.text(), self.memory.get(given))
        }
    }

    /// The path of the folder that a descriptor of the program's refers to.
    pub fn path_of(&mut self, descriptor: u64) -> Result<Path, Stop> {
        let file = self.world.files.get(descriptor)?;
        match (file.object, file.real) {
            (Object::Real, Some(real)) => Path::behind(real),
            (Object::Node(_), _) => Err(Stop::Unsupported),
            _ => Err(ENOTDIR.into()),
        }
    }

    pub fn find(&mut self, path: &Path, follow: bool) -> Result<Found, Stop> {
        if let Some(named) = self.world.files.named(path.text()) {
            return Ok(Found::Node(named.ok_or(ENOENT)?));
        }
        // The kernel would answer for our descriptors, not the program's.
        let prefixes = [&b"/dev/fd/"[..], b"/proc/self/fd/"];
        if let Some(digits) = prefixes.iter().find_map(|prefix| path.text().strip_prefix(*prefix)) {
            let number = core::str::from_utf8(digits).ok().and_then(|text| text.parse().ok());
            let file = self.world.files.get(number.ok_or(ENOENT)?).map_err(|_| ENOENT)?;
            match file.object {
                Object::Node(node) if follow => return Ok(Found::Node(node)),
                _ if file.real.map(u64::from) == number => {}
                _ => return Err(Stop::Unsupported),
            }
        }
        // By identity, since links and `..` give a file many paths.
        let stat = self.lookups.stat(path, follow)?;
        let same = self.world.files.nodes.iter().position(|n| n.stat.identity() == stat.identity());
        Ok(same.map_or(Found::Real(stat), |node| Found::Node(node as u16)))
    }

    pub fn stat_of(&mut self, found: Found) -> Stat {
        match found {
            Found::Real(stat) => stat,
            Found::Node(node) => {
                let size = self.node_size(node);
                let stat = Stat {
                    size,
                    blocks: size.div_ceil(4096) * 8,
                    ..self.world.files.node(node).stat
                };
                if node == INPUT { self.repeatable(stat, 1) } else { stat }
            }
        }
    }

    /// What to say of a file that is made anew for each process, so that a seeded campaign repeats.
    pub fn repeatable(&self, stat: Stat, inode: u64) -> Stat {
        match self.host.setup.date {
            0 => stat,
            date => Stat { device: 1, inode, times: [[date, 0]; 3], ..stat },
        }
    }

    /// What the kernel would say of something that has no real descriptor.
    pub fn made_up_stat(&mut self, kind: u32) -> Stat {
        Stat {
            mode: kind | 0o600,
            inode: 1,
            size: 0,
            blocks: 0,
            ..self.world.files.node(INPUT).stat
        }
    }
}
