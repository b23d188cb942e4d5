//! The files and folders that live in memory: the input, and whatever a run makes or changes.
//!
//! Each is a node. A real file becomes one when the run first changes it, and a real folder when
//! the run changes a name in it. From then on, whatever leads to the real file finds the node, by
//! its device and inode number.

use super::extended_attributes::ExtendedAttributes;
use super::holes::Holes;
use super::locks::Locks;
use super::names::{Names, Place};
use super::open_file::{BoundSocket, OpenFile, Ring};
use super::proc::ProcFile;
use super::queues::{MAX_PASSED_FILES, MAX_QUEUED_BUFFERS, Queue, QueuedBuffer};
use super::timers::FileTimer;
use crate::guest::cpu;
use crate::guest::linux::RealFile;
use crate::guest::prelude::*;

const MAX_NODES: usize = 4000;
const MAX_SEGMENTS: usize = 64;
const MAX_BOUND_SOCKETS: usize = 64;
/// The size of the largest file in memory.
pub const MAX_NODE_SIZE: u64 = 256 << 20;
/// The contents of nodes. It is lazy memory like the program's own, and restored with it.
pub const CONTENTS: Range<u64> = {
    let start = STORAGE + (1 << 40);
    start..start + (MAX_NODES as u64 + 1) * MAX_NODE_SIZE
};
const _: () = assert!(CONTENTS.end <= STORAGE + (2 << 40));
/// The end of that, for bytes on their way from one file to another.
pub const TRANSIT: Range<u64> = CONTENTS.end - MAX_NODE_SIZE..CONTENTS.end;
/// The node of the input file.
pub const INPUT: u16 = 0;

/// A file of any kind, whatever its names are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FileId {
    /// One that has no node.
    Real(RealFile),
    Node(u16),
    /// What is behind this place in `Files::open` and in no folder, such as a socket or an output.
    Open(u16),
    Proc(ProcFile),
}

/// Where a node's bytes are. They move to `Own` at the first write.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Backing {
    Own,
    Input,
    /// In the real file that it stands for, or else behind `Node::real`.
    Real,
}

/// What a node has to do with the real file system.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// It lies in no folder, as with a pipe or a memfd.
    None,
    /// It stands for this real file.
    Itself(RealFile),
    /// The run has made it in the same mount as this real folder.
    Below(RealFile),
}

/// A file, folder, link or pipe in memory.
#[derive(Clone, Copy)]
pub struct Node {
    pub stat: Stat,
    pub backing: Backing,
    pub origin: Origin,
    /// A real descriptor of it, or of a file like it, that is never closed.
    pub real: u32,
    /// Whether a mapping may show it.
    pub may_be_mapped: bool,
    /// Whether a pipe or a socket may hold its pages, and so would show a change to them.
    pub may_be_spliced: bool,
    /// Whether it has the mode and the owners of the real file that it stands for.
    pub has_real_permissions: bool,
    /// Whether it may be given a name although it has none, as after `O_TMPFILE`.
    pub is_linkable: bool,
    /// When the run has made it, if it has.
    pub born: Option<[u64; 2]>,
    /// Its `F_SEAL_` bits, if it is a memfd or was open in a tmpfs at the snapshot.
    pub seals: Option<u8>,
    /// How many bytes its holes have, and whether file systems would agree on where those are.
    pub hole_size: u32,
    pub has_exact_holes: bool,
    /// For a folder: its one name, and the newest of its entries in `Names`.
    pub place: Place,
    pub newest_entry: Option<u16>,
    /// For a link that the run has made: where its target lies in `Names::text`.
    pub target: Span,
    pub queue: Queue,
}

/// A segment of System V shared memory.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: u32,
    pub node: u16,
    pub size: u64,
    pub owner: u32,
    pub is_removed: bool,
}

copied_by_field! {
    pub struct Files {
        pub open: List<OpenFile, MAX_DESCRIPTORS>,
        pub nodes: Table<Node, MAX_NODES>,
        pub names: Versioned<Names>,
        pub holes: Versioned<Holes>,
        pub locks: Versioned<Locks>,
        pub extended_attributes: Versioned<ExtendedAttributes>,
        /// Each list of supplementary groups that a process has had, one after the other.
        pub groups: Versioned<List<u32, { 4 * MAX_GROUPS }>>,
        /// The buffers of all queues, oldest first.
        pub buffers: List<QueuedBuffer, MAX_QUEUED_BUFFERS>,
        /// The open files that are on their way through a socket, oldest first, each behind its queue.
        pub passed: List<(u16, u16), { 2 * MAX_PASSED_FILES }>,
        pub timers: List<FileTimer, MAX_TIMERS>,
        pub bound: List<BoundSocket, MAX_BOUND_SOCKETS>,
        pub segments: List<Segment, MAX_SEGMENTS>,
        pub rings: List<Ring, MAX_RINGS>,
        /// What epoll instances watch, and the last `Watch::ready_order`.
        pub watches: List<Watch, MAX_WATCHES>,
        pub last_ready_order: u32,
        /// The sizes of standard output and standard error.
        pub output_sizes: [u64; 2],
        /// Whether the run has changed any file or folder.
        pub has_changes: bool,
        /// Whether it has closed a socket from before the snapshot.
        pub has_closed_socket: bool,
    }
}

impl Files {
    /// The open files that a descriptor refers to, or that are being passed.
    pub fn in_use(&mut self) -> impl Iterator<Item = &mut OpenFile> {
        self.open.iter_mut().filter(|file| file.references > 0)
    }

    pub fn node(&mut self, index: u16) -> &mut Node {
        &mut self.nodes[usize::from(index)]
    }

    /// The node that stands for the real file with this identity.
    pub fn node_for(&self, identity: (u64, u64)) -> Option<u16> {
        self.nodes.find(identity.1, |node| node.stat.identity() == identity).map(|at| at as u16)
    }

    pub fn add_node(&mut self, stat: Stat, backing: Backing, real: u32) -> Result<u16, Full> {
        let node = Node {
            stat,
            backing,
            origin: Origin::None,
            real,
            may_be_mapped: backing == Backing::Real,
            may_be_spliced: false,
            has_real_permissions: false,
            is_linkable: false,
            born: None,
            seals: None,
            hole_size: 0,
            has_exact_holes: stat.blocks * STAT_BLOCK >= stat.size,
            place: Place::Unknown,
            newest_entry: None,
            target: (0, 0),
            queue: Queue::default(),
        };
        self.nodes.push(stat.inode, node).map(|index| index as u16)
    }

    /// Adds an empty node that is like `stat` in all but its inode number.
    pub fn add_new_node(&mut self, stat: Stat, real: u32) -> Result<u16, Full> {
        /// Mappings go by the lower half alone, so few real files have even that.
        const FIRST_INODE: u64 = 0x100_f000_0000;
        // An old 32-bit program cannot take a number that is longer than its words.
        let inode = cpu::to_word(FIRST_INODE) + self.nodes.len() as u64;
        self.add_node(Stat { inode, size: 0, blocks: 0, ..stat }, Backing::Own, real)
    }
}
