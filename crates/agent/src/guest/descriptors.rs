//! The program's descriptors, and what each refers to.
//!
//! They are only numbers in a table. Real descriptors are never closed or written on the program's
//! behalf, so there is nothing about them to undo.

use super::Agent;
use super::calls::Stop;
use super::files::Files;
use super::handover::Subject;
use super::sys::{EBADF, EMFILE, Errno, O_ACCMODE, O_CLOEXEC, O_PATH, O_RDONLY, O_WRONLY, Stat};
use crate::layout::MAX_DESCRIPTORS;

/// What an open file refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Object {
    /// A file or folder of the machine's, only ever read.
    Real,
    Node(u16),
    /// Standard output or standard error.
    Output(u8),
    Null,
    Zeroes,
    Random,
    /// An end of the pipe whose bytes this node holds.
    Pipe(u16),
    /// An end of a pair of stream sockets, with the nodes that it reads and writes.
    Pair {
        from: u16,
        to: u16,
    },
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    Epoll,
    Listener,
    Stream,
    Datagrams,
    /// It had nothing to read at the snapshot, and keeps these poll bits. What might change that
    /// is watched by `Agent::check_silence`.
    Silent(u32),
    /// Its state was not taken over, so a run that uses it is handed over.
    Opaque,
    /// A Landlock ruleset with no rule.
    Ruleset,
    /// A pipe or socket to wineserver.
    Server,
    /// A socket that the run made.
    Unconnected,
}

impl Object {
    /// What stands for a character device, if it is one of the usual ones.
    pub fn device(stat: &Stat) -> Option<Self> {
        match stat.special_device {
            0x103 => Some(Self::Null),
            0x105 => Some(Self::Zeroes),
            0x108 | 0x109 => Some(Self::Random),
            _ => None,
        }
    }

    /// Whether it is a regular file or a folder.
    pub fn is_file(self) -> bool {
        matches!(self, Self::Real | Self::Node(_) | Self::Output(_))
    }

    pub fn is_device(self) -> bool {
        matches!(self, Self::Null | Self::Zeroes | Self::Random)
    }

    /// Whether it is the socket that delivers the input.
    pub fn is_input_socket(self) -> bool {
        matches!(self, Self::Stream | Self::Datagrams)
    }
}

/// The address family and the type of a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketKind(pub u16, pub u16);

/// The directions of a socket, as bits of `OpenFile::shut`.
pub const RECEIVING: u8 = 1;
pub const SENDING: u8 = 2;

#[derive(Clone, Copy)]
pub struct OpenFile {
    pub object: Object,
    /// A real descriptor that can answer questions about it: its own, or one of the same kind.
    pub real: u32,
    pub flags: u32,
    pub offset: u64,
    pub socket: Option<SocketKind>,
    /// The socket options that the run has set, a bit for each of those that it may.
    pub options: u32,
    /// The directions that have been shut down.
    pub shut: u8,
    /// The kinds of lock that may be held through it.
    pub locks: u8,
    pub references: u16,
}

impl OpenFile {
    pub fn new(object: Object, real: u32, flags: u32) -> Self {
        let (offset, socket, options, shut, locks, references) = Default::default();
        Self { object, real, flags, offset, socket, options, shut, locks, references }
    }

    pub fn may_read(&self) -> bool {
        self.flags & O_ACCMODE != O_WRONLY
    }

    pub fn may_write(&self) -> bool {
        self.flags & O_ACCMODE != O_RDONLY
    }
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    /// Its place in `Files::open`.
    pub file: u16,
    pub close_on_exec: bool,
}

impl Files {
    pub fn descriptor(&mut self, number: u64) -> Result<&mut Descriptor, Errno> {
        // The kernel looks only at the lower half.
        self.descriptors.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(EBADF)
    }

    pub fn get(&mut self, number: u64) -> Result<&mut OpenFile, Errno> {
        let index = self.descriptor(number)?.file;
        Ok(&mut self.open[usize::from(index)])
    }

    /// The lowest number from `from` on that the program's limit lets it have.
    pub fn lowest_free(&self, from: usize) -> Result<usize, Stop> {
        let is_free = |&number: &usize| self.descriptors.get(number).is_none_or(Option::is_none);
        match (from..).find(is_free).unwrap_or(from) {
            number if number as u64 >= self.limit[0] => Err(EMFILE.into()),
            MAX_DESCRIPTORS.. => Err(Stop::Unsupported),
            number => Ok(number),
        }
    }

    /// Makes `number`, which is free, refer to an open file.
    pub fn assign(&mut self, number: usize, descriptor: Descriptor) -> Result<u64, Stop> {
        while self.descriptors.len() <= number {
            self.descriptors.push(None)?;
        }
        self.open[usize::from(descriptor.file)].references += 1;
        self.descriptors[number] = Some(descriptor);
        Ok(number as u64)
    }

    pub fn add_as(&mut self, number: usize, file: OpenFile) -> Result<u64, Stop> {
        let close_on_exec = file.flags & O_CLOEXEC != 0;
        let file = OpenFile { flags: file.flags & !O_CLOEXEC, ..file };
        let index =
            self.open.iter().position(|file| file.references == 0).unwrap_or(self.open.len());
        match self.open.get_mut(index) {
            Some(unused) => *unused = file,
            None => self.open.push(file)?,
        }
        self.assign(number, Descriptor { file: index as u16, close_on_exec })
    }

    pub fn add(&mut self, file: OpenFile) -> Result<u64, Stop> {
        self.add_as(self.lowest_free(0)?, file)
    }

    /// The open files that some descriptor refers to.
    pub fn in_use(&mut self) -> impl Iterator<Item = &mut OpenFile> {
        self.open.iter_mut().filter(|file| file.references > 0)
    }
}

impl Agent {
    /// The open file behind `number`, for a call that needs more of it than its place and kind.
    pub fn file(&mut self, number: u64) -> Result<OpenFile, Stop> {
        let file = *self.world.files.get(number)?;
        self.subject = Subject::File(file.object, file.real);
        if file.flags & O_PATH != 0 {
            Err(EBADF.into())
        } else if matches!(file.object, Object::Opaque | Object::Ruleset) {
            Err(Stop::Unsupported)
        } else {
            Ok(file)
        }
    }

    pub fn close(&mut self, number: u64) -> Result<(), Stop> {
        let files = &mut self.world.files;
        let index = files.descriptor(number)?.file;
        let file = &mut files.open[usize::from(index)];
        file.references -= 1;
        let (file, is_last) = (*file, file.references == 0);
        // An epoll instance goes on watching a file that has another descriptor.
        if !is_last && files.watches.iter().any(|watch| watch.descriptor == number as u32) {
            return Err(Stop::Unsupported);
        }
        files.descriptors[number as u32 as usize] = None;
        if is_last {
            files.watches.retain(|it| it.descriptor != number as u32 && it.epoll != index.into());
            self.note_closed(file)?;
        }
        Ok(())
    }
}
