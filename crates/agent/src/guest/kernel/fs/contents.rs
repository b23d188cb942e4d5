//! Reading and writing the bytes of files.
//!
//! The bytes of each node have a fixed place in lazy memory, which the program does not know of. So
//! they are restored like its own memory, and keep their markings in a trace.

use super::files::{Backing, CONTENTS, MAX_NODE_SIZE, Node};
use super::open_file::Object;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;

fn contents(node: u16) -> u64 {
    CONTENTS.start + u64::from(node) * MAX_NODE_SIZE
}

impl Kernel {
    pub fn node_size(&mut self, index: u16) -> u64 {
        let node = self.files.node(index);
        if node.backing == Backing::Input { self.input.length() } else { node.stat.size }
    }

    /// Makes the real file that may be read through `real` a node, so that the run can change it.
    pub fn import(&mut self, stat: Stat, real: u32) -> Result<u16> {
        let node = self.files.add_node(stat, Backing::Real, real)?;
        for file in self.files.in_use().filter(|file| file.object == Object::Real) {
            if sys::fstat(file.real.into())?.identity() == stat.identity() {
                file.object = Object::Node(node);
            }
        }
        Ok(node)
    }

    /// Copies what a node has from `offset` on, up to `length` bytes, to the program's memory.
    pub fn read_node(&mut self, node: u16, offset: u64, to: u64, length: u64) -> Result<u64> {
        let length = length.min(self.node_size(node).saturating_sub(offset));
        let Node { backing, real, .. } = *self.files.node(node);
        match backing {
            Backing::Input => self.copy_input(offset, to, length)?,
            Backing::Real => return self.process.memory.read_real(real, offset, to, length),
            Backing::Own if length > 0 => {
                self.process.memory.copy_out(contents(node) + offset, to, length)?
            }
            Backing::Own => {}
        }
        Ok(length)
    }

    /// Copies from the program's memory into a node, which grows as needed.
    pub fn write_node(&mut self, node: u16, offset: u64, from: u64, length: u64) -> Result<u64> {
        if length == 0 {
            return Ok(0);
        }
        self.process.memory.for_reading(from, length)?;
        let (size, end) = (self.node_size(node), offset.saturating_add(length));
        self.resize_node(node, size.max(end))?;
        let added = page_up(end).saturating_sub(page_down(offset).max(page_up(size)));
        let changed = self.files.node(node);
        changed.stat.blocks += added / STAT_BLOCK;
        changed.is_sparse |= page_down(offset) > page_up(size);
        self.process.memory.copy_out(from, contents(node) + offset, length).map(|()| length)
    }

    pub fn resize_node(&mut self, node: u16, size: u64) -> Result {
        let Stat { size: old_size, blocks, .. } = self.stat_of_node(node);
        unsupported_if(size > MAX_NODE_SIZE)?;
        if self.files.node(node).backing != Backing::Own {
            self.read_node(node, 0, contents(node), size)?;
        } else if size < old_size {
            let (cut, end) = (contents(node) + size, contents(node) + old_size);
            self.process.memory.bytes_mut(cut, end.min(page_up(cut)) - cut)?.fill(0);
            self.process.memory.pages.zero(page_up(cut)..page_up(end).max(page_down(cut)));
        }
        let node = self.files.node(node);
        (node.backing, node.stat.size) = (Backing::Own, size);
        node.stat.blocks = blocks.min(page_up(size) / STAT_BLOCK);
        Ok(())
    }

    /// Notes that a file's contents are about to change, up to the offset `end`.
    pub fn note_modified(&mut self, node: u16, end: u64) -> Result {
        let Node { stat, may_be_mapped, .. } = *self.files.node(node);
        // The kernel may take these bits away.
        unsupported_if(stat.mode & (S_ISUID | S_ISGID) != 0)?;
        unsupported_if(end > self.process.soft_limit(RLIMIT_FSIZE))?;
        if may_be_mapped {
            self.process.memory.invalidate_mappings(stat.inode)?;
        }
        let stat = self.change_attributes(node);
        stat.times[1] = stat.times[2];
        Ok(())
    }

    /// Cuts a file to `size`, or extends it with a hole.
    pub fn truncate_node(&mut self, node: u16, size: u64) -> Result {
        self.note_modified(node, size)?;
        let is_extended = size > self.node_size(node);
        self.files.node(node).is_sparse |= is_extended;
        self.resize_node(node, size)
    }
}
