//! An open file: what a descriptor refers to, with its offset and its flags.

use super::names::Location;
use crate::guest::linux::SocketAddress;
use crate::guest::prelude::*;

/// What an open file refers to.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Object {
    /// A file or folder of the machine's, only ever read.
    Real,
    Node(u16),
    /// A folder that the agent makes up in `/proc`.
    ProcFolder,
    /// A file there, whose text this node holds.
    ProcText(u16),
    /// Standard output or standard error.
    Output(u8),
    Null,
    Zeroes,
    /// `/dev/full`.
    Full,
    Random,
    /// An end of the pipe whose bytes this node holds.
    Pipe(u16),
    /// An end of a pair of sockets, with the nodes that it reads and writes.
    Pair {
        from: u16,
        to: u16,
    },
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    /// A timerfd, whose state is in `Files::timers`.
    Timer,
    /// A signalfd for this set.
    Signals(u64),
    /// A pidfd for the process with this id.
    Process(u64),
    /// A netlink socket, with the node that it reads, and its port or 0.
    Netlink {
        node: u16,
        port: u32,
    },
    Epoll,
    /// These deliver the input. A stream has the number of its connection.
    Listener,
    Stream(u8),
    Datagrams,
    InputPipe,
    Terminal,
    /// It had nothing to read at the snapshot, and keeps these poll bits. What might change that
    /// is watched by `Kernel::check_event_sources`.
    Silent(u32),
    /// Its state was not taken over, so a run that uses it is handed over.
    Opaque,
    /// A Landlock ruleset with no rule.
    Ruleset,
    /// A socket that the run made.
    Unconnected,
    /// One for datagrams that is connected to this port. It may have queued an error.
    Connected {
        port: u16,
        has_error: bool,
    },
    /// An io_uring ring, whose state is in `Files::rings`.
    Ring,
}

impl Object {
    /// What stands for a character device, if it is one of the usual ones.
    pub fn device(stat: &Stat) -> Option<Self> {
        /// The kernel's numbers for `null`, `zero`, `full`, `random` and `urandom`.
        const NULL: u64 = 0x103;
        const ZERO: u64 = 0x105;
        const FULL: u64 = 0x107;
        const RANDOM: u64 = 0x108;
        const URANDOM: u64 = 0x109;
        match stat.special_device {
            NULL => Some(Self::Null),
            ZERO => Some(Self::Zeroes),
            FULL => Some(Self::Full),
            RANDOM | URANDOM => Some(Self::Random),
            _ => None,
        }
    }

    /// Whether it is a regular file or a folder.
    pub fn is_file(self) -> bool {
        matches!(
            self,
            Self::Real | Self::Node(_) | Self::Output(_) | Self::ProcFolder | Self::ProcText(_)
        )
    }

    pub fn is_device(self) -> bool {
        matches!(self, Self::Null | Self::Zeroes | Self::Full | Self::Random)
    }

    /// Whether it is the socket that delivers the input.
    pub fn is_input_socket(self) -> bool {
        matches!(self, Self::Stream(_) | Self::Datagrams)
    }

    /// If the input's peer sends to it, the number of the connection.
    pub fn connection(self) -> Option<usize> {
        match self {
            Self::Stream(number) => Some(number.into()),
            Self::Datagrams | Self::InputPipe | Self::Terminal => Some(0),
            _ => None,
        }
    }

    pub fn is_pipe(self) -> bool {
        matches!(self, Self::Pipe(_) | Self::InputPipe)
    }
}

/// The address family and the type of a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SocketKind(pub u16, pub u16);

/// The address that a run has given the socket at the place `file` in `Files::open`.
#[derive(Clone, Copy)]
pub struct BoundSocket {
    pub file: u16,
    pub address: SocketAddress,
}

/// The state of the ring at such a place.
#[derive(Clone, Copy)]
pub struct Ring {
    pub file: u16,
    pub setup: RingSetup,
}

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
    /// Whether it is a socket that may give up waiting.
    pub has_timeout: bool,
    /// For an end of a named pipe that waits for the other: how often that had been opened before.
    pub partners_before: Option<u32>,
    /// The directions that have been shut down.
    pub shut: u8,
    /// Whether its peer has left with bytes unread, or refused a datagram, and it has not been told yet.
    pub is_reset: bool,
    /// Whether it is from before the snapshot, and no timer or the like that only the kernel feeds.
    pub may_be_inherited: bool,
    /// The file and the name that it was opened by, unless it lies in no folder.
    pub location: Option<Location>,
    pub references: u16,
}

impl OpenFile {
    pub fn new(object: Object, real: u32, flags: u32) -> Self {
        let (offset, socket, options, shut, is_reset, may_be_inherited, location, references) =
            Default::default();
        let (has_timeout, partners_before) = Default::default();
        Self {
            object,
            real,
            flags,
            offset,
            socket,
            options,
            has_timeout,
            partners_before,
            shut,
            is_reset,
            may_be_inherited,
            location,
            references,
        }
    }

    /// Whether locks through it are modelled. That takes an inode number of its own.
    pub fn can_be_locked(&self) -> bool {
        let is_made_up = matches!(self.object, Object::ProcFolder | Object::ProcText(_));
        let has_inode = self.object.is_file()
            || self.object.is_device()
            || matches!(self.object, Object::Pipe(_));
        has_inode && !is_made_up && self.flags & O_PATH == 0
    }

    /// `STREAM` or the like; 0 if it is no socket.
    pub fn socket_type(&self) -> u16 {
        self.socket.map_or(0, |kind| kind.1)
    }

    pub fn may_read(&self) -> bool {
        self.flags & O_ACCMODE != O_WRONLY
    }

    pub fn may_write(&self) -> bool {
        self.flags & O_ACCMODE != O_RDONLY
    }
}
