//! The files and folders that live in memory: the input, and whatever a run makes or changes.
//!
//! Each is a node. A real file becomes one when the run first changes it, and a table of names says
//! which paths the run has made or deleted. All else is looked up in the real file system.

use super::open_file::OpenFile;
use crate::guest::prelude::*;

const MAX_NODES: usize = 512;
/// The size of the largest file in memory.
pub const MAX_NODE_SIZE: u64 = 256 << 20;
/// The contents of nodes. It is lazy memory like the program's own, and restored with it.
pub const CONTENTS: Range<u64> = {
    let start = STORAGE + (1 << 40);
    start..start + (MAX_NODES as u64 + 1) * MAX_NODE_SIZE
};
/// The end of that, for bytes on their way from one file to another.
pub const TRANSIT: Range<u64> = CONTENTS.end - MAX_NODE_SIZE..CONTENTS.end;
/// The node of the input file.
pub const INPUT: u16 = 0;

/// Where a node's bytes are. They move to `Own` at the first write.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Backing {
    Own,
    Input,
    /// In the file behind `Node::real`.
    Real,
}

/// The state of a node whose bytes are on their way through a pipe or a socket.
#[derive(Clone, Copy, Default)]
pub struct Queue {
    /// How many of the node's bytes have been read.
    pub consumed: u64,
    /// The most that the kernel may have charged for the writes since it was last empty.
    pub load: u64,
    /// The load up to which the kernel still calls it writable.
    pub capacity: u64,
}

/// A file, folder or pipe in memory.
#[derive(Clone, Copy)]
pub struct Node {
    pub stat: Stat,
    pub backing: Backing,
    /// A real descriptor of it, or of a file like it, that may be read.
    pub real: u32,
    /// Whether a mapping may show it.
    pub may_be_mapped: bool,
    /// Whether it may have holes.
    pub is_sparse: bool,
    pub queue: Queue,
}

/// What is at a path.
#[derive(Clone, Copy)]
pub enum Found {
    Node(u16),
    Real(Stat),
    /// Standard output or standard error, with a real descriptor of it.
    Output(u8, u32),
}

/// A path that the run, or inscio, has given a meaning of its own.
#[derive(Clone, Copy)]
struct Name {
    text: Span,
    /// `None` once it is deleted.
    node: Option<u16>,
    /// `None` if the run has not changed it.
    change: Option<NameChange>,
}

/// The identity of a folder, and when the run changed a name in it.
type NameChange = ((u64, u64), [u64; 2]);

copied_by_field! {
    pub struct Files {
        pub open: List<OpenFile, MAX_DESCRIPTORS>,
        pub nodes: List<Node, MAX_NODES>,
        names: List<Name, MAX_NODES>,
        text: List<u8, { 64 << 10 }>,
        /// What epoll instances watch, and the last `Watch::ready_order`.
        pub watches: List<Watch, MAX_WATCHES>,
        pub last_ready_order: u32,
        /// The sizes of standard output and standard error.
        pub output_sizes: [u64; 2],
        /// Whether the run has changed any file or folder.
        pub has_changes: bool,
    }
}

impl Files {
    /// The open files that some descriptor refers to.
    pub fn in_use(&mut self) -> impl Iterator<Item = &mut OpenFile> {
        self.open.iter_mut().filter(|file| file.references > 0)
    }

    pub fn node(&mut self, index: u16) -> &mut Node {
        &mut self.nodes[usize::from(index)]
    }

    pub fn kind_of(&mut self, found: Found) -> u32 {
        match found {
            Found::Node(node) => self.node(node).stat.kind(),
            Found::Real(stat) => stat.kind(),
            Found::Output(..) => S_IFREG,
        }
    }

    /// The node that stands for the real file with this identity.
    pub fn node_for(&self, identity: (u64, u64)) -> Option<u16> {
        self.nodes.iter().position(|node| node.stat.identity() == identity).map(|at| at as u16)
    }

    pub fn add_node(&mut self, stat: Stat, backing: Backing, real: u32) -> Result<u16, Full> {
        let may_be_mapped = backing == Backing::Real;
        let is_sparse = stat.blocks * STAT_BLOCK < stat.size;
        let queue = Default::default();
        self.nodes.push(Node { stat, backing, real, may_be_mapped, is_sparse, queue })?;
        Ok(self.nodes.len() as u16 - 1)
    }

    /// Adds an empty node that is like `stat` in all but its inode number.
    pub fn add_new_node(&mut self, stat: Stat, real: u32) -> Result<u16, Full> {
        const FIRST_INODE: u64 = 1 << 40;
        let inode = FIRST_INODE + self.nodes.len() as u64;
        self.add_node(Stat { inode, size: 0, blocks: 0, ..stat }, Backing::Own, real)
    }

    /// What `path` names in memory: a node, `Some(None)` if it was deleted, `None` if it is not
    /// known.
    pub fn named(&self, path: &[u8]) -> Option<Option<u16>> {
        self.names.iter().find(|name| self.text.at(name.text) == path).map(|name| name.node)
    }

    /// The path that a node was made at or moved to.
    pub fn name_of(&self, node: u16) -> Option<&[u8]> {
        self.names.iter().find(|name| name.node == Some(node)).map(|name| self.text.at(name.text))
    }

    /// Gives `path` a new meaning. See `Name::change`.
    pub fn set_name(
        &mut self,
        path: &[u8],
        node: Option<u16>,
        change: Option<NameChange>,
    ) -> Result<(), Full> {
        self.has_changes |= change.is_some();
        if let Some(index) = self.names.iter().position(|name| self.text.at(name.text) == path) {
            self.names[index] = Name { node, change, ..self.names[index] };
            return Ok(());
        }
        let text = self.text.append(path)?;
        self.names.push(Name { text, node, change })
    }

    /// What the run has put in a folder or, with `None`, taken from it; and when.
    pub fn changes_in(&self, folder: &Stat) -> impl Iterator<Item = (Option<u16>, [u64; 2])> {
        let identity = folder.identity();
        self.names.iter().filter_map(move |name| {
            name.change.filter(|change| change.0 == identity).map(|change| (name.node, change.1))
        })
    }

    /// What `stat` says of a folder, given what it said before the run changed its entries.
    pub fn with_changes(&self, mut folder: Stat) -> Stat {
        for (node, time) in self.changes_in(&{ folder }) {
            let is_folder = |node: u16| self.nodes[usize::from(node)].stat.kind() == S_IFDIR;
            // Some file systems do not count a folder's links, and always say 1.
            folder.links += u64::from(folder.links > 1 && node.is_some_and(is_folder));
            if time > folder.times[2] {
                folder.times[1..].fill(time);
            }
        }
        folder
    }
}
