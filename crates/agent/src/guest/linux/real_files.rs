//! What the real kernel says of the real file system.
//!
//! Runs never change that, so each question is asked once and its answer remembered for later runs.
//! The question "what has this name in that folder?" gives a [`RealFile`], which further questions
//! can be about. So the answers form a tree, and a path is looked up by one hash for each name.
//!
//! Mutated inputs make up names without end. When the room for answers runs low, those that no
//! snapshot depends on are forgotten between two runs.

use super::abi::*;
use super::path::{Path, ReversePath};
use super::real_descriptors::RealDescriptors;
use super::sys;
use crate::guest::base::pod::{self, Pod};
use crate::guest::base::{Errno, List, Result, Span, Stop, Table, quick_hash, unsupported_if};
use crate::layout::{MAX_PATH, MAX_SNAPSHOTS};

const MAX_ANSWERS: usize = 1 << 16;
const MAX_TEXT: usize = 32 << 20;
/// The longest answer is a folder's listing.
const MAX_ANSWER_SIZE: usize = 4 << 20;

/// A name in the real file system, or a file that is known only by a real descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RealFile(u32);

impl RealFile {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Question {
    /// The `stat` of a name in a folder.
    Entry,
    /// The `stat` of a real descriptor.
    Descriptor,
    /// The path of a real descriptor.
    Path,
    LinkTarget,
    Access,
    ExtendedStat,
    FileSystem,
    AttributeNames,
    Attribute,
    Listing,
    Bytes,
    Text,
    /// What `maps` says of the file with an inode number.
    MappedFile,
    Seals,
    Feature,
    Capacity,
    Charge,
    Netlink,
    /// The address that a socket has after `bind` or `connect`.
    Address,
    Ring,
}

/// What sort of file system a real file lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Storage,
    /// The top folder of a `proc` file system.
    ProcRoot,
    /// Elsewhere among the kernel's controls, where writing a file does not store bytes.
    Kernel,
}

#[derive(Clone, Copy)]
pub(super) struct Answer {
    about: RealFile,
    question: Question,
    /// The rest of the question, such as the name.
    key: Span,
    value: Result<Span, Errno>,
    /// These are for an answer that is a `RealFile`. The descriptor may be read.
    area: Area,
    pub(super) descriptor: Option<u32>,
}

/// How to name a real file to the kernel: by a path from a folder, or by a descriptor alone.
pub(super) struct Address {
    pub(super) base: u64,
    pub(super) path: Path,
}

impl Address {
    pub(super) const FLAGS: u64 = AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH;

    /// For a call that takes no folder: the one of `calls` for a path or for a descriptor, and its
    /// first argument.
    pub(super) fn pick(&self, [by_path, by_descriptor]: [u64; 2]) -> Result<(u64, u64)> {
        match (self.base, self.path.text()) {
            (AT_FDCWD, _) => Ok((by_path, self.path.pointer())),
            (real, b"") => Ok((by_descriptor, real)),
            _ => Err(Stop::Unsupported),
        }
    }

    /// Opens it to be read.
    pub(super) fn open(&self) -> Result<u32> {
        let flags = u64::from(O_RDONLY | O_NONBLOCK);
        let opened = if self.path.text().is_empty() {
            let link = Path::of_descriptor(self.base as u32)?;
            sys::simple(nr::OPENAT, [AT_FDCWD, link.pointer(), flags])
        } else {
            sys::simple(nr::OPENAT, [self.base, self.path.pointer(), flags])
        };
        Ok(opened.map_err(|_| Stop::Unsupported)? as u32)
    }

    /// Reads it to its end, and returns the length.
    pub(super) fn read_all(&self, room: &mut [u8]) -> Result<u64> {
        self.while_open(|real| fill_all(nr::READ, real, room))
    }

    /// Opens it for as long as `read` takes.
    pub(super) fn while_open(&self, read: impl FnOnce(u64) -> Result<u64>) -> Result<u64> {
        let real = self.open()?.into();
        let outcome = read(real);
        let _ = sys::simple(nr::CLOSE, [real]);
        outcome
    }
}

pub struct RealFiles {
    pub(super) answers: Table<Answer, MAX_ANSWERS>,
    text: List<u8, MAX_TEXT>,
    /// For each snapshot, the lengths of those two when it was taken.
    lengths: List<(usize, usize), MAX_SNAPSHOTS>,
    /// Where the kernel writes an answer.
    room: [u8; MAX_ANSWER_SIZE],
    pub(super) descriptors: RealDescriptors,
}

impl RealFiles {
    /// Asks the first question, whose answer is `RealFile::ROOT`.
    pub fn adopt_root(&mut self) -> Result {
        let root: Stat = sys::fetch(nr::NEWFSTATAT, [AT_FDCWD, c"/".as_ptr() as u64])?;
        let value = Ok(self.text.append(pod::bytes_of(&root))?);
        self.add(RealFile::ROOT, Question::Entry, b"", value).map(drop)
    }

    pub fn push_snapshot(&mut self) {
        assert!(self.lengths.push((self.answers.len(), self.text.len())).is_ok());
        self.descriptors.opened.push_snapshot();
    }

    pub fn pop_snapshot(&mut self) {
        self.lengths.pop();
        self.descriptors.opened.pop_snapshot();
    }

    /// Between two runs, forgets what runs have asked if that takes half of the room that they had.
    #[inline]
    pub fn make_room(&mut self) {
        let (answers, text) = self.lengths.last().copied().unwrap_or_default();
        if 2 * self.answers.len() > MAX_ANSWERS + answers || 2 * self.text.len() > MAX_TEXT + text {
            self.close_unused(|_| false);
            self.answers.truncate(answers);
            self.text.truncate(text);
        }
    }

    fn hash(about: RealFile, question: Question, key: &[u8]) -> u64 {
        quick_hash(key).wrapping_add((u64::from(about.0) << 8 | question as u64) << 20)
    }

    fn add(
        &mut self,
        about: RealFile,
        question: Question,
        key: &[u8],
        value: Result<Span, Errno>,
    ) -> Result<usize> {
        let (hash, key) = (Self::hash(about, question, key), self.text.append(key)?);
        let answer = Answer { about, question, key, value, area: Area::Storage, descriptor: None };
        Ok(self.answers.push(hash, answer)?)
    }

    /// The place of an answer. If it is new, `ask` writes it and returns its length.
    fn remember(
        &mut self,
        about: RealFile,
        question: Question,
        key: &[u8],
        ask: impl FnOnce(&mut Address, &mut [u8]) -> Result<u64>,
    ) -> Result<usize> {
        let is_it = |it: &Answer| {
            it.about == about && it.question == question && self.text.at(it.key) == key
        };
        if let Some(index) = self.answers.find(Self::hash(about, question, key), is_it) {
            return Ok(index);
        }
        let value = match ask(&mut self.address(about)?, &mut self.room) {
            Ok(length) => Ok(self.text.append(&self.room[..length as usize])?),
            Err(Stop::Error(errno)) if errno != ENOMEM => Err(errno),
            Err(_) => return Err(Stop::Unsupported),
        };
        self.add(about, question, key, value)
    }

    /// As `remember`, but gives the answer itself.
    pub(super) fn answer(
        &mut self,
        about: RealFile,
        question: Question,
        key: &[u8],
        ask: impl FnOnce(&mut Address, &mut [u8]) -> Result<u64>,
    ) -> Result<&[u8]> {
        let index = self.remember(about, question, key, ask)?;
        Ok(self.text.at(self.answers[index].value?))
    }

    pub(super) fn entry(&mut self, file: RealFile) -> &mut Answer {
        &mut self.answers[file.0 as usize]
    }

    pub(super) fn address(&self, mut file: RealFile) -> Result<Address> {
        let mut path = ReversePath::new();
        while let Some(folder) = self.folder_of(file) {
            path.prepend(self.name(file))?;
            file = folder;
        }
        let base = self.only_descriptor(file).map_or(AT_FDCWD, u64::from);
        Ok(Address { base, path: path.finish(file == RealFile::ROOT)? })
    }

    /// The real descriptor of a file that is known by nothing else.
    pub fn only_descriptor(&self, file: RealFile) -> Option<u32> {
        let answer = &self.answers[file.0 as usize];
        (answer.question == Question::Descriptor).then(|| pod::from_bytes(self.text.at(answer.key)))
    }

    /// The folder in which it was found.
    pub fn folder_of(&self, file: RealFile) -> Option<RealFile> {
        let answer = &self.answers[file.0 as usize];
        (answer.question == Question::Entry && file != RealFile::ROOT).then_some(answer.about)
    }

    /// Its name in that folder.
    pub fn name(&self, file: RealFile) -> &[u8] {
        self.text.at(self.answers[file.0 as usize].key)
    }

    pub fn area(&self, file: RealFile) -> Area {
        self.answers[file.0 as usize].area
    }

    pub fn stat(&self, file: RealFile) -> Stat {
        let Ok(span) = self.answers[file.0 as usize].value else { unreachable!() };
        pod::from_bytes(self.text.at(span))
    }

    /// What has `name` in a folder.
    pub fn look_up(&mut self, folder: RealFile, name: &[u8]) -> Result<Option<RealFile>> {
        let known = self.answers.len();
        let index = self.remember(folder, Question::Entry, name, |address, room| {
            if !matches!(address.path.text(), b"" | b"/") {
                address.path.append(b"/")?;
            }
            address.path.append(name)?;
            let arguments = [address.base, address.path.pointer(), 0, AT_SYMLINK_NOFOLLOW];
            fill_one::<Stat, _>(nr::NEWFSTATAT, arguments, room)
        })?;
        match self.answers[index].value {
            Ok(_) => {}
            Err(ENOENT) => return Ok(None),
            Err(errno @ (ENAMETOOLONG | EACCES)) => return Err(errno.into()),
            Err(_) => return Err(Stop::Unsupported),
        }
        let file = RealFile(index as u32);
        if index >= known {
            let stat = self.stat(file);
            self.entry(file).area = match self.area(folder) {
                Area::Storage if stat.kind() != S_IFDIR => Area::Storage,
                Area::Storage if stat.device == self.stat(folder).device => Area::Storage,
                Area::Storage => self.area_of_mount(file),
                _ => Area::Kernel,
            };
        }
        Ok(Some(file))
    }

    fn area_of_mount(&mut self, file: RealFile) -> Area {
        match self.file_system(file).map(|it| it.kind) {
            Ok(PROC_SUPER_MAGIC) if self.folder_of(file).is_some() => Area::ProcRoot,
            Ok(PROC_SUPER_MAGIC | SYSFS_MAGIC | DEVPTS_SUPER_MAGIC) | Err(_) => Area::Kernel,
            Ok(_) => Area::Storage,
        }
    }

    /// What is at an absolute path that has no link, `.` or `..` in it.
    pub fn at_path(&mut self, path: &[u8]) -> Option<RealFile> {
        let names = path.strip_prefix(b"/")?.split(|&byte| byte == b'/');
        names.filter(|name| !name.is_empty()).try_fold(RealFile::ROOT, |folder, name| {
            (self.stat(folder).kind() == S_IFDIR).then(|| self.look_up(folder, name).ok()?)?
        })
    }

    /// The file behind a real descriptor that is never closed, without its name.
    pub fn by_descriptor(&mut self, real: u32) -> Result<RealFile> {
        let known = self.answers.len();
        let ask =
            |_: &mut Address, room: &mut [u8]| fill_one::<Stat, _>(nr::FSTAT, [real.into()], room);
        let index =
            self.remember(RealFile::ROOT, Question::Descriptor, &real.to_ne_bytes(), ask)?;
        self.answers[index].value.map_err(|_| Stop::Unsupported)?;
        let file = RealFile(index as u32);
        if index >= known {
            self.entry(file).area = self.area_of_mount(file);
        }
        Ok(file)
    }

    /// What the kernel shows as the path of such a descriptor.
    pub fn path_behind(&mut self, real: u32) -> Result<Path> {
        let path = self.answer(RealFile::ROOT, Question::Path, &real.to_ne_bytes(), |_, room| {
            let link = Path::of_descriptor(real)?;
            Ok(sys::fill(nr::READLINKAT, [AT_FDCWD, link.pointer()], &mut room[..MAX_PATH])?)
        });
        Ok(Path::new(path.map_err(Stop::unless_error)?)?)
    }

    /// The file behind such a descriptor, by its name if that still leads to it.
    pub fn identify(&mut self, real: u32) -> Result<RealFile> {
        let nameless = self.by_descriptor(real)?;
        let stat = self.stat(nameless);
        let named = self.path_behind(real).ok().and_then(|path| self.at_path(path.text()));
        // Wine's server may have changed a file since its name was first looked up.
        let is_it = |other: Stat| {
            other.identity() == stat.identity() && (stat.is_folder() || other.size == stat.size)
        };
        Ok(named.filter(|&file| is_it(self.stat(file))).unwrap_or(nameless))
    }
}

/// Makes a call that writes one `T` at the start of `room`, and returns that one's size.
pub(super) fn fill_one<T: Pod, const N: usize>(
    call: u64,
    given: [u64; N],
    room: &mut [u8],
) -> Result<u64> {
    sys::fill(call, given, &mut room[..size_of::<T>()])?;
    Ok(size_of::<T>() as u64)
}

/// Repeats a call that reads from `real` until it gives no more, and returns the length of all.
pub(super) fn fill_all(call: u64, real: u64, room: &mut [u8]) -> Result<u64> {
    let mut length = 0;
    loop {
        unsupported_if(length == room.len())?;
        match sys::fill(call, [real], &mut room[length..])? {
            0 => return Ok(length as u64),
            more => length += more as usize,
        }
    }
}
