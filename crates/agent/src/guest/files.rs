//! Descriptors, and the files and pipes that live in memory.
//!
//! The program's descriptors are only numbers in a table. Real ones are never closed, moved or
//! written on its behalf, so there is nothing about them to undo.

use core::ops::Range;

use super::Agent;
use super::calls::Stop;
use super::list::{Full, List};
use super::memory::{page_down, page_up};
use super::sys::{self, EBADF, EMFILE, ENOSPC, Errno, O_CLOEXEC, Stat, nr};
use crate::layout::{MAX_DESCRIPTORS, MAX_WATCHES, STORAGE, Watch};

const MAX_NODES: usize = 512;
/// The size of the largest file in memory.
const NODE_ROOM: u64 = 256 << 20;
/// The contents of nodes. It is lazy memory like the program's own, and restored with it.
pub const CONTENTS: Range<u64> = {
    let start = STORAGE + (1 << 40);
    start..start + MAX_NODES as u64 * NODE_ROOM
};
/// The node of the input file.
pub const INPUT: u16 = 0;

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
    /// An end of a pipe, or with both nodes of a socket pair.
    Pipe {
        from: Option<u16>,
        to: Option<u16>,
    },
    Counter {
        value: u64,
        is_semaphore: bool,
    },
    Epoll,
    Listener,
    Stream,
    Datagrams,
    /// Never has anything to read, and discards what is written.
    Silent,
    /// A pipe or socket to wineserver.
    Server,
    /// A socket that the run made; there is nobody for it to reach.
    Unconnected {
        is_stream: bool,
    },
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

    pub fn can_seek(self) -> bool {
        use Object::{Node, Null, Output, Random, Real, Zeroes};
        matches!(self, Real | Node(_) | Output(_) | Null | Zeroes | Random)
    }
}

#[derive(Clone, Copy)]
pub struct OpenFile {
    pub object: Object,
    /// A real descriptor that can answer questions about it.
    pub real: Option<u32>,
    pub flags: u32,
    pub offset: u64,
    /// How often it has become ready anew.
    pub changes: u32,
    references: u32,
}

impl OpenFile {
    pub fn new(object: Object, real: Option<u32>, flags: u32) -> Self {
        Self { object, real, flags, offset: 0, changes: 0, references: 0 }
    }
}

/// Where a node's bytes are. They move to `Own` at the first write.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Backing {
    Own,
    Input,
    Real(u32),
}

/// A file, folder or pipe in memory.
#[derive(Clone, Copy)]
pub struct Node {
    pub stat: Stat,
    pub backing: Backing,
    /// For a pipe, how much has been read.
    pub consumed: u64,
}

#[derive(Clone, Copy)]
pub struct Descriptor {
    /// Its place in `Files::open`.
    pub file: u16,
    pub close_on_exec: bool,
}

/// A path that the run, or inscio, has given a meaning of its own.
#[derive(Clone, Copy)]
struct Name {
    text: (u32, u32),
    /// `None` once it is deleted.
    node: Option<u16>,
}

pub struct Files {
    descriptors: List<Option<Descriptor>, MAX_DESCRIPTORS>,
    pub open: List<OpenFile, MAX_DESCRIPTORS>,
    pub nodes: List<Node, MAX_NODES>,
    pub watches: List<Watch, MAX_WATCHES>,
    names: List<Name, MAX_NODES>,
    text: List<u8, { 64 << 10 }>,
    pub working_folder: List<u8, 4096>,
}

impl Files {
    pub fn copy_from(&mut self, other: &Self) {
        self.descriptors.copy_from(&other.descriptors);
        self.open.copy_from(&other.open);
        self.nodes.copy_from(&other.nodes);
        self.watches.copy_from(&other.watches);
        self.names.copy_from(&other.names);
        self.text.copy_from(&other.text);
        self.working_folder.copy_from(&other.working_folder);
    }

    pub fn descriptor(&mut self, number: u64) -> Result<&mut Descriptor, Errno> {
        // The kernel looks only at the lower half.
        self.descriptors.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(EBADF)
    }

    pub fn get(&mut self, number: u64) -> Result<&mut OpenFile, Errno> {
        let index = self.descriptor(number)?.file;
        Ok(&mut self.open[usize::from(index)])
    }

    pub fn lowest_free(&self, from: usize) -> usize {
        (from..).find(|&n| self.descriptors.get(n).is_none_or(Option::is_none)).unwrap_or(from)
    }

    /// Makes `number` refer to an open file, closing what it referred to.
    pub fn assign(&mut self, number: usize, descriptor: Descriptor) -> Result<u64, Errno> {
        while self.descriptors.len() <= number {
            self.descriptors.push(None).map_err(|Full| EMFILE)?;
        }
        self.open[usize::from(descriptor.file)].references += 1;
        let _ = self.close(number as u64);
        self.descriptors[number] = Some(descriptor);
        Ok(number as u64)
    }

    pub fn add_as(&mut self, number: usize, file: OpenFile) -> Result<u64, Errno> {
        let close_on_exec = file.flags & O_CLOEXEC != 0;
        let file = OpenFile { flags: file.flags & !O_CLOEXEC, ..file };
        let index =
            self.open.iter().position(|file| file.references == 0).unwrap_or(self.open.len());
        match self.open.get_mut(index) {
            Some(unused) => *unused = file,
            None => self.open.push(file).map_err(|Full| EMFILE)?,
        }
        self.assign(number, Descriptor { file: index as u16, close_on_exec })
    }

    pub fn add(&mut self, file: OpenFile) -> Result<u64, Errno> {
        self.add_as(self.lowest_free(0), file)
    }

    pub fn close(&mut self, number: u64) -> Result<(), Errno> {
        let index = self.descriptor(number)?.file;
        self.descriptors[number as u32 as usize] = None;
        let file = &mut self.open[usize::from(index)];
        file.references -= 1;
        let gone = (file.references == 0).then_some(u32::from(index));
        self.watches.retain(|watch| watch.descriptor != number as u32 && Some(watch.epoll) != gone);
        Ok(())
    }

    /// The open files that some descriptor refers to.
    pub fn in_use(&mut self) -> impl Iterator<Item = &mut OpenFile> {
        self.open.iter_mut().filter(|file| file.references > 0)
    }

    pub fn node(&mut self, index: u16) -> &mut Node {
        &mut self.nodes[usize::from(index)]
    }

    pub fn add_node(&mut self, stat: Stat, backing: Backing) -> Result<u16, Full> {
        self.nodes.push(Node { stat, backing, consumed: 0 }).map(|()| self.nodes.len() as u16 - 1)
    }

    fn text_of(&self, name: &Name) -> &[u8] {
        &self.text[name.text.0 as usize..name.text.1 as usize]
    }

    /// What `path` names in memory: a node, `Some(None)` if it was deleted, `None` if it is not known.
    pub fn named(&self, path: &[u8]) -> Option<Option<u16>> {
        self.names.iter().find(|name| self.text_of(name) == path).map(|name| name.node)
    }

    pub fn set_name(&mut self, path: &[u8], node: Option<u16>) -> Result<(), Full> {
        if let Some(index) = self.names.iter().position(|name| self.text_of(name) == path) {
            self.names[index].node = node;
            return Ok(());
        }
        let start = self.text.len() as u32;
        self.text.extend(path)?;
        self.names.push(Name { text: (start, self.text.len() as u32), node })
    }

    /// Whether the run has made or deleted anything within `folder`.
    pub fn has_changed_within(&self, folder: &[u8]) -> bool {
        let is_within = |name: &Name| {
            self.text_of(name).strip_prefix(folder).is_some_and(|rest| rest.starts_with(b"/"))
        };
        self.names.iter().any(|name| name.node != Some(INPUT) && is_within(name))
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

    /// Makes an empty file, folder or pipe of the program's own.
    pub fn new_node(&mut self, mode: u32) -> Result<u16, Stop> {
        const FIRST_INODE: u64 = 1 << 40;
        let files = &mut self.world.files;
        let inode = FIRST_INODE + files.nodes.len() as u64;
        let stat = Stat { inode, mode, size: 0, ..files.node(INPUT).stat };
        Ok(files.add_node(stat, Backing::Own)?)
    }

    /// Copies what a node has from `offset` on, up to `length` bytes, to the program's memory.
    pub fn read_node(&mut self, node: u16, offset: u64, to: u64, length: u64) -> Result<u64, Stop> {
        let length = length.min(self.node_size(node).saturating_sub(offset));
        match self.world.files.node(node).backing {
            Backing::Input => self.copy_input(offset, to, length)?,
            Backing::Real(descriptor) => return self.read_real(descriptor, offset, to, length),
            Backing::Own if length > 0 => {
                self.copy_out(contents(node) + offset, to, length)?;
            }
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

    pub fn write_node(
        &mut self,
        node: u16,
        offset: u64,
        from: u64,
        length: u64,
    ) -> Result<u64, Stop> {
        let end = offset.checked_add(length).filter(|&end| end <= NODE_ROOM).ok_or(ENOSPC)?;
        self.bytes(from, length)?;
        let size = self.node_size(node);
        self.resize_node(node, if length == 0 { size } else { size.max(end) })?;
        self.copy_out(from, contents(node) + offset, length).map(|()| length)
    }

    pub fn resize_node(&mut self, node: u16, size: u64) -> Result<(), Stop> {
        let old_size = self.node_size(node);
        if size > NODE_ROOM {
            return Err(ENOSPC.into());
        } else if self.world.files.node(node).backing != Backing::Own {
            self.read_node(node, 0, contents(node), size)?;
        } else if size < old_size {
            let (cut, end) = (contents(node) + size, contents(node) + old_size);
            self.bytes_mut(cut, end.min(page_up(cut)) - cut)?.fill(0);
            self.pages.zero(page_up(cut)..page_up(end).max(page_down(cut)));
        }
        let node = self.world.files.node(node);
        (node.backing, node.stat.size) = (Backing::Own, size);
        Ok(())
    }

    /// Keeps what the program writes to standard output or error, if the host asked for that.
    pub fn keep_output(&mut self, stream: u8, from: u64, length: u64) -> Result<(), Stop> {
        if self.job.keep_output != 0 {
            let bytes = self.for_reading(from, length)?;
            let output = &mut self.host.output[usize::from(stream)];
            let room = output.bytes.get_mut(output.length as usize..).unwrap_or_default();
            let kept = room.len().min(length as usize);
            room[..kept].copy_from_slice(&self.memory.get(bytes)[..kept]);
            output.length += kept as u64;
        }
        Ok(())
    }
}
