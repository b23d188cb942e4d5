//! An open file: what a descriptor refers to, with its offset and its flags.

use crate::guest::prelude::*;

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
    /// is watched by `Kernel::check_event_sources`.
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
        /// The kernel's numbers for `null`, `zero`, `random` and `urandom`.
        const NULL: u64 = 0x103;
        const ZERO: u64 = 0x105;
        const RANDOM: u64 = 0x108;
        const URANDOM: u64 = 0x109;
        match stat.special_device {
            NULL => Some(Self::Null),
            ZERO => Some(Self::Zeroes),
            RANDOM | URANDOM => Some(Self::Random),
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
