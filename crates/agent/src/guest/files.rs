//! The files and folders that live in memory: the input, and whatever a run makes or changes.
//!
//! Each is a node. A real file becomes one when the run first changes it, and a table of names says
//! which paths the run has made or deleted. All else is looked up in the real file system.

use core::ops::Range;

use super::Agent;
use super::calls::Stop;
use super::descriptors::{Descriptor, Object, OpenFile};
use super::list::{Full, List};
use super::memory::{page_down, page_up};
use super::pipes::Queue;
use super::sys::{self, BLOCK, S_IFDIR, S_ISGID, S_ISUID, SECOND, Stat, nr};
use crate::layout::{MAX_DESCRIPTORS, MAX_PATH, MAX_WATCHES, STORAGE, Watch};

const MAX_NODES: usize = 512;
/// The size of the largest file in memory.
const NODE_ROOM: u64 = 256 << 20;
/// The contents of nodes. It is lazy memory like the program's own, and restored with it.
pub const CONTENTS: Range<u64> = {
    let start = STORAGE + (1 << 40);
    start..start + (MAX_NODES as u64 + 1) * NODE_ROOM
};
/// The end of that, for bytes on their way from one file to another.
pub const TRANSIT: Range<u64> = CONTENTS.end - NODE_ROOM..CONTENTS.end;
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

/// A path that the run, or inscio, has given a meaning of its own.
#[derive(Clone, Copy)]
struct Name {
    text: (u32, u32),
    /// `None` once it is deleted.
    node: Option<u16>,
    /// The identity of its folder, and when the run changed it there; `None` if it has not.
    change: Option<((u64, u64), [u64; 2])>,
}

pub struct Files {
    pub descriptors: List<Option<Descriptor>, MAX_DESCRIPTORS>,
    pub open: List<OpenFile, MAX_DESCRIPTORS>,
    /// The soft and the hard limit on descriptors.
    pub limit: [u64; 2],
    pub nodes: List<Node, MAX_NODES>,
    pub watches: List<Watch, MAX_WATCHES>,
    names: List<Name, MAX_NODES>,
    text: List<u8, { 64 << 10 }>,
    pub working_folder: List<u8, MAX_PATH>,
    /// The sizes of standard output and standard error.
    pub output_sizes: [u64; 2],
    /// Whether the run has changed any file or folder.
    pub has_changes: bool,
}

impl Files {
    pub fn copy_from(&mut self, other: &Self) {
        self.descriptors.copy_from(&other.descriptors);
        self.open.copy_from(&other.open);
        self.limit = other.limit;
        self.nodes.copy_from(&other.nodes);
        self.watches.copy_from(&other.watches);
        self.names.copy_from(&other.names);
        self.text.copy_from(&other.text);
        self.working_folder.copy_from(&other.working_folder);
        self.output_sizes = other.output_sizes;
        self.has_changes = other.has_changes;
    }

    pub fn node(&mut self, index: u16) -> &mut Node {
        &mut self.nodes[usize::from(index)]
    }

    /// The node that stands for the real file with this identity.
    pub fn node_for(&self, identity: (u64, u64)) -> Option<u16> {
        self.nodes.iter().position(|node| node.stat.identity() == identity).map(|at| at as u16)
    }

    pub fn add_node(&mut self, stat: Stat, backing: Backing, real: u32) -> Result<u16, Full> {
        let may_be_mapped = backing == Backing::Real;
        let is_sparse = stat.blocks * BLOCK < stat.size;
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

    fn text_of(&self, name: &Name) -> &[u8] {
        &self.text[name.text.0 as usize..name.text.1 as usize]
    }

    /// What `path` names in memory: a node, `Some(None)` if it was deleted, `None` if it is not known.
    pub fn named(&self, path: &[u8]) -> Option<Option<u16>> {
        self.names.iter().find(|name| self.text_of(name) == path).map(|name| name.node)
    }

    /// The path that a node was made at or moved to.
    pub fn name_of(&self, node: u16) -> Option<&[u8]> {
        self.names.iter().find(|name| name.node == Some(node)).map(|name| self.text_of(name))
    }

    /// Gives `path` a new meaning. See `Name::change`.
    pub fn set_name(
        &mut self,
        path: &[u8],
        node: Option<u16>,
        change: Option<((u64, u64), [u64; 2])>,
    ) -> Result<(), Full> {
        self.has_changes |= change.is_some();
        if let Some(index) = self.names.iter().position(|name| self.text_of(name) == path) {
            self.names[index] = Name { node, change, ..self.names[index] };
            return Ok(());
        }
        let start = self.text.len() as u32;
        self.text.extend(path)?;
        self.names.push(Name { text: (start, self.text.len() as u32), node, change })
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

fn contents(node: u16) -> u64 {
    CONTENTS.start + u64::from(node) * NODE_ROOM
}

impl Agent {
    pub fn node_size(&mut self, index: u16) -> u64 {
        let node = self.world.files.node(index);
        if node.backing == Backing::Input { self.input.1 } else { node.stat.size }
    }

    pub fn stat_of_node(&mut self, index: u16) -> Stat {
        let Node { mut stat, backing, .. } = *self.world.files.node(index);
        if backing == Backing::Input {
            stat.set_dense_size(self.input.1);
        }
        if index == INPUT { self.repeatable(stat, 1) } else { stat }
    }

    /// Hides the identity of a file that is made anew for each process, if the campaign is seeded.
    pub fn repeatable(&self, stat: Stat, inode: u64) -> Stat {
        if self.host.setup.date == 0 { stat } else { Stat { device: 1, inode, ..stat } }
    }

    /// The time stamp for a file that changes now.
    pub fn file_time(&self) -> [u64; 2] {
        let time = self.machine.date.saturating_add(self.now());
        [time / SECOND, time % SECOND]
    }

    /// The attributes of a node, which the caller is about to change.
    pub fn change_attributes(&mut self, node: u16) -> &mut Stat {
        let now = self.file_time();
        self.world.files.has_changes = true;
        let stat = &mut self.world.files.node(node).stat;
        stat.times[2] = now;
        stat
    }

    /// Makes the real file that may be read through `real` a node, so that the run can change it.
    pub fn import(&mut self, stat: Stat, real: u32) -> Result<u16, Stop> {
        let node = self.world.files.add_node(stat, Backing::Real, real)?;
        for file in self.world.files.in_use().filter(|file| file.object == Object::Real) {
            if sys::fstat(file.real.into())?.identity() == stat.identity() {
                file.object = Object::Node(node);
            }
        }
        Ok(node)
    }

    /// Copies what a node has from `offset` on, up to `length` bytes, to the program's memory.
    pub fn read_node(&mut self, node: u16, offset: u64, to: u64, length: u64) -> Result<u64, Stop> {
        let length = length.min(self.node_size(node).saturating_sub(offset));
        let Node { backing, real, .. } = *self.world.files.node(node);
        match backing {
            Backing::Input => self.copy_input(offset, to, length)?,
            Backing::Real => return self.read_real(real, offset, to, length),
            Backing::Own if length > 0 => self.copy_out(contents(node) + offset, to, length)?,
            Backing::Own => {}
        }
        Ok(length)
    }

    pub fn read_real(&mut self, real: u32, offset: u64, to: u64, length: u64) -> Result<u64, Stop> {
        // Preparing a buffer costs for each page, and most are far larger than the file.
        let stat = sys::fstat(real.into())?;
        let length =
            if stat.size == 0 { length } else { length.min(stat.size.saturating_sub(offset)) };
        Ok(sys::fill(nr::PREAD, [real.into(), 0, 0, offset], self.bytes_mut(to, length)?)?)
    }

    /// Copies from the program's memory into a node, which grows as needed.
    pub fn write_node(
        &mut self,
        node: u16,
        offset: u64,
        from: u64,
        length: u64,
    ) -> Result<u64, Stop> {
        if length == 0 {
            return Ok(0);
        }
        self.for_reading(from, length)?;
        let (size, end) = (self.node_size(node), offset.saturating_add(length));
        self.resize_node(node, size.max(end))?;
        let added = page_up(end).saturating_sub(page_down(offset).max(page_up(size)));
        let changed = self.world.files.node(node);
        changed.stat.blocks += added / BLOCK;
        changed.is_sparse |= page_down(offset) > page_up(size);
        self.copy_out(from, contents(node) + offset, length).map(|()| length)
    }

    pub fn resize_node(&mut self, node: u16, size: u64) -> Result<(), Stop> {
        let Stat { size: old_size, blocks, .. } = self.stat_of_node(node);
        if size > NODE_ROOM {
            return Err(Stop::Unsupported);
        } else if self.world.files.node(node).backing != Backing::Own {
            self.read_node(node, 0, contents(node), size)?;
        } else if size < old_size {
            let (cut, end) = (contents(node) + size, contents(node) + old_size);
            self.bytes_mut(cut, end.min(page_up(cut)) - cut)?.fill(0);
            self.pages.zero(page_up(cut)..page_up(end).max(page_down(cut)));
        }
        let node = self.world.files.node(node);
        (node.backing, node.stat.size) = (Backing::Own, size);
        node.stat.blocks = blocks.min(page_up(size) / BLOCK);
        Ok(())
    }

    /// Notes that a file's contents are about to change, up to the offset `end`.
    pub fn note_modified(&mut self, node: u16, end: u64) -> Result<(), Stop> {
        let Node { stat, may_be_mapped, .. } = *self.world.files.node(node);
        // The kernel may take these bits away.
        if stat.mode & (S_ISUID | S_ISGID) != 0 || end > self.machine.largest_file {
            return Err(Stop::Unsupported);
        } else if may_be_mapped {
            self.invalidate_mappings(stat.inode)?;
        }
        let stat = self.change_attributes(node);
        stat.times[1] = stat.times[2];
        Ok(())
    }

    /// Cuts a file to `size`, or extends it with a hole.
    pub fn truncate_node(&mut self, node: u16, size: u64) -> Result<(), Stop> {
        self.note_modified(node, size)?;
        let is_extended = size > self.node_size(node);
        self.world.files.node(node).is_sparse |= is_extended;
        self.resize_node(node, size)
    }
}
