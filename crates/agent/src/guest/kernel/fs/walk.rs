//! Resolving a path one name at a time, as the kernel does.
//!
//! Each name is looked up first among those that the run has made or deleted, and then in the real
//! file system. Links are followed here, since one may lead to a file that is only in memory.

use super::files::{Found, INPUT};
use super::open_file::Object;
use crate::guest::kernel::{Kernel, Subject};
use crate::guest::linux::Path;
use crate::guest::prelude::*;

const MAX_NAME: usize = 255;
const MAX_LINKS: u32 = 40;

/// What the real process has under these names in its `/proc` folder is true of the program too.
/// The rest would show the agent's memory, threads and descriptors.
const TRUE_IN_PROC: [&[u8]; 10] = [
    b"auxv",
    b"cgroup",
    b"cmdline",
    b"environ",
    b"exe",
    b"gid_map",
    b"mountinfo",
    b"mounts",
    b"net",
    b"uid_map",
];

/// How a path was written to end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastPart {
    Name,
    NameAndSlash,
    /// In `.` or `..`, or with no name at all.
    Dots,
}

/// Where a path leads. Its folder exists.
pub struct ResolvedPath {
    pub path: Path,
    pub found: Option<Found>,
    pub last: LastPart,
}

impl ResolvedPath {
    pub fn existing(&self) -> Result<Found> {
        Ok(self.found.ok_or(ENOENT)?)
    }
}

/// The state of one resolution.
struct Walk {
    path: Path,
    last: LastPart,
    links: u32,
}

fn number(digits: &[u8]) -> Option<u64> {
    let is_plain = digits.iter().all(u8::is_ascii_digit) && !matches!(digits, [b'0', _, ..]);
    core::str::from_utf8(digits).ok().filter(|_| is_plain)?.parse::<u32>().ok().map(u64::from)
}

/// For a path in a process's `/proc` folder, the process's id and the rest of the path.
fn in_proc(path: &Path) -> Option<(u64, &[u8])> {
    let rest = path.text().strip_prefix(b"/proc/")?;
    let (id, rest) =
        rest.split_at(rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len()));
    Some((number(id)?, rest))
}

impl Kernel {
    /// Resolves the path at `pointer` in the program's memory, from the descriptor `folder`.
    /// With `follow`, a link at its end is followed too.
    pub fn resolve(&mut self, folder: u64, pointer: u64, follow: bool) -> Result<ResolvedPath> {
        self.subject = Subject::Path(pointer);
        unsupported_if(self.process.settings.is_landlocked)?;
        let given = self.process.memory.c_string(pointer)?;

        if self.files.named(given) == Some(Some(INPUT)) {
            let found = Some(Found::Node(INPUT));
            return Ok(ResolvedPath { path: Path::new(given)?, found, last: LastPart::Name });
        }
        let mut text = List::<u8, MAX_PATH>::new();
        text.extend(given)?;
        let path = match text.first().ok_or(ENOENT)? {
            b'/' => Path::root(),
            _ => self.path_of(folder)?,
        };
        let mut walk = Walk { path, last: LastPart::Dots, links: 0 };
        match self.walk(&mut walk, &text, follow) {
            // We ask by the absolute path, whose upper folders the program need not pass through.
            Err(Stop::Error(EACCES)) if text[0] != b'/' => Err(Stop::Unsupported),
            // It would list our descriptors.
            Ok(_) if matches!(in_proc(&walk.path), Some((_, b"/fd"))) => Err(Stop::Unsupported),
            found => Ok(ResolvedPath { found: found?, path: walk.path, last: walk.last }),
        }
    }

    /// The path of the folder that a descriptor of the program's, or `AT_FDCWD`, refers to.
    pub fn path_of(&mut self, descriptor: u64) -> Result<Path> {
        if descriptor as u32 == AT_FDCWD as u32 {
            return Ok(Path::new(&self.process.settings.working_folder)?);
        }
        let file = *self.open_file(descriptor)?;
        match file.object {
            Object::Opaque => Err(Stop::Unsupported),
            _ if self.stat_of_file(file)?.kind() != S_IFDIR => Err(ENOTDIR.into()),
            Object::Node(node) => {
                Ok(Path::new(self.files.name_of(node).ok_or(Stop::Unsupported)?)?)
            }
            _ => Path::behind(file.real),
        }
    }

    /// Takes `walk` along `text`. Only the last name may turn out to be missing.
    fn walk(&mut self, walk: &mut Walk, text: &[u8], follow: bool) -> Result<Option<Found>> {
        if text.starts_with(b"/") {
            walk.path = Path::root();
        }
        let mut names = text.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        let has_slash = text.ends_with(b"/");
        while let Some(name) = names.next() {
            let is_last = names.peek().is_none();
            let follow = follow || !is_last;
            let found = match (name, in_proc(&walk.path)) {
                (b"." | b"..", _) => self.stay_or_climb(walk, name == b"..")?,
                (_, Some((_, b"/fd"))) => self.enter_descriptor(walk, name, follow)?,
                (_, Some((process, b""))) if !self.is_true_in_proc(process, name) => {
                    return Err(Stop::Unsupported);
                }
                _ => self.enter(walk, name, follow)?,
            };
            if is_last && has_slash && walk.last == LastPart::Name {
                walk.last = LastPart::NameAndSlash;
            }
            let Some(found) = found else {
                return if is_last { Ok(None) } else { Err(ENOENT.into()) };
            };
            match self.files.kind_of(found) {
                _ if is_last && !has_slash => return Ok(Some(found)),
                S_IFDIR if is_last => return Ok(Some(found)),
                // The kernel checks a real folder as we ask about the next name.
                S_IFDIR if matches!(found, Found::Real(_)) => {}
                S_IFDIR => self.check_permission(&walk.path, found, MAY_EXECUTE)?,
                // The calls that make or delete a name each have a rule of their own for this
                // slash.
                _ if is_last && !follow => return Err(Stop::Unsupported),
                _ => return Err(ENOTDIR.into()),
            }
        }
        walk.last = LastPart::Dots;
        self.find(&walk.path)
    }

    fn is_true_in_proc(&self, process: u64, name: &[u8]) -> bool {
        process == self.process.id
            && (TRUE_IN_PROC.contains(&name) || name == b"fd")
            && (name != b"cmdline" || self.input_argument == 0)
    }

    fn stay_or_climb(&mut self, walk: &mut Walk, climbs: bool) -> Result<Option<Found>> {
        // A folder that was deleted before the snapshot has no path to ask by.
        let here = self.find(&walk.path)?.ok_or(Stop::Unsupported)?;
        self.check_permission(&walk.path, here, MAY_EXECUTE)?;
        walk.last = LastPart::Dots;
        if climbs {
            walk.path.pop();
        }
        self.find(&walk.path)
    }

    fn enter(&mut self, walk: &mut Walk, name: &[u8], follow: bool) -> Result<Option<Found>> {
        if name.len() > MAX_NAME {
            unsupported_if(walk.path.is_kernels())?;
            return Err(ENAMETOOLONG.into());
        }
        walk.path.push(name)?;
        walk.last = LastPart::Name;
        match self.find(&walk.path)? {
            Some(Found::Real(stat)) if follow && stat.kind() == S_IFLNK => {
                walk.links += 1;
                fail_if(walk.links > MAX_LINKS, ELOOP)?;
                let target = self.real.link_target(&walk.path)?;
                walk.path.pop();
                self.walk(walk, target.text(), true)
            }
            found => Ok(found),
        }
    }

    /// Goes to `/proc/self/fd/NUMBER`, where the kernel would show our descriptors.
    fn enter_descriptor(
        &mut self,
        walk: &mut Walk,
        digits: &[u8],
        follow: bool,
    ) -> Result<Option<Found>> {
        let descriptor = number(digits).ok_or(Stop::Unsupported)?;
        let file = *self.open_file(descriptor).map_err(|_| Stop::Unsupported)?;
        unsupported_if(self.real.is_borrowed(file.real))?;
        let is_folder = follow && self.stat_of_file(file)?.kind() == S_IFDIR;
        walk.path =
            if is_folder { self.path_of(descriptor)? } else { Path::of_descriptor(file.real)? };
        walk.last = LastPart::Name;
        let is_in_place = |object| object == Object::Node(INPUT) && !self.files.has_changes;
        Ok(Some(match file.object {
            Object::Node(node) if follow => Found::Node(node),
            Object::Output(stream) if follow => Found::Output(stream, file.real),
            Object::Real | Object::Null | Object::Zeroes | Object::Random if follow => {
                Found::Real(sys::fstat(file.real.into())?)
            }
            object if object == Object::Real || object.is_device() || is_in_place(object) => {
                Found::Real(self.real.stat(&walk.path)?)
            }
            _ => return Err(Stop::Unsupported),
        }))
    }

    /// What is at a path that has been resolved.
    pub fn find(&mut self, path: &Path) -> Result<Option<Found>> {
        if let Some(named) = self.files.named(path.text()) {
            return Ok(named.map(Found::Node));
        }
        match self.real.stat(path) {
            // By identity, since a file may have several names.
            Ok(stat) if stat.kind() == S_IFREG => Ok(Some(
                self.files.node_for(stat.identity()).map_or(Found::Real(stat), Found::Node),
            )),
            Ok(stat) => Ok(Some(Found::Real(stat))),
            // The second is the answer below a folder that the run has made in place of a real
            // file.
            Err(ENOENT | ENOTDIR) => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }
}
