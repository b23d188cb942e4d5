//! Reading and writing the bytes of files.
//!
//! The bytes of each node have a fixed place in lazy memory, which the program does not know of. So
//! they are restored like its own memory, and keep their markings in a trace.

use super::files::{Backing, CONTENTS, FileId, MAX_NODE_SIZE, Node, Origin, TRANSIT};
use crate::guest::kernel::Kernel;
use crate::guest::linux::RealFile;
use crate::guest::prelude::*;
use crate::guest::process::{Capability, MappedFile};

pub fn contents(node: u16) -> u64 {
    CONTENTS.start + u64::from(node) * MAX_NODE_SIZE
}

impl Kernel {
    pub fn node_size(&mut self, index: u16) -> u64 {
        let node = self.files.node(index);
        if node.backing == Backing::Input { self.input.length() } else { node.stat.size }
    }

    /// A real descriptor to read a real file from. Unless an open file has it, it may be closed
    /// when the next one is asked for.
    pub fn open_real(&mut self, file: RealFile) -> Result<u32> {
        let open = &self.files.open;
        self.real.open(file, |real| open.iter().any(|it| it.references > 0 && it.real == real))
    }

    /// Such a descriptor, with the file's attributes.
    pub fn open_to_map(&mut self, file: RealFile) -> Result<MappedFile> {
        Ok(MappedFile { real: self.open_real(file)?, stat: self.real.stat(file) })
    }

    /// Copies what a real file has from `offset` on, up to `length` bytes, to the program's memory.
    pub fn read_real(&mut self, file: RealFile, offset: u64, to: u64, length: u64) -> Reply {
        /// Up to this many bytes are remembered rather than read in every run.
        const MAX_REMEMBERED: u64 = 16 << 10;
        let (real, size) = (self.open_real(file)?, self.real.stat(file).size);
        let length = if size == 0 { length } else { length.min(size.saturating_sub(offset)) };
        if length > MAX_REMEMBERED || self.is_kernels(FileId::Real(file)) {
            return self.process.memory.read_real(real, offset, to, length);
        }
        let bytes = self.real.bytes(file, real, offset, length)?;
        self.process.memory.write_bytes(to, bytes).map(|()| bytes.len() as u64)
    }

    /// Such a descriptor for a file, if its bytes are still those of a real one.
    pub fn real_descriptor(&mut self, file: FileId) -> Result<Option<u32>> {
        match file {
            FileId::Real(real) => self.open_real(real).map(Some),
            FileId::Node(node) => match *self.files.node(node) {
                Node { backing: Backing::Own | Backing::Input, .. } => Ok(None),
                Node { origin: Origin::Itself(real), .. } => self.open_real(real).map(Some),
                Node { real, .. } => Ok(Some(real)),
            },
            FileId::Open(_) | FileId::Proc(_) => Ok(None),
        }
    }

    /// Copies what a node has from `offset` on, up to `length` bytes, to the program's memory.
    pub fn read_node(&mut self, node: u16, offset: u64, to: u64, length: u64) -> Result<u64> {
        let length = length.min(self.node_size(node).saturating_sub(offset));
        if length == 0 {
            return Ok(0);
        } else if let Some(real) = self.real_descriptor(FileId::Node(node))? {
            return self.process.memory.read_real(real, offset, to, length);
        }
        self.collect_node(node)?;
        match self.files.node(node).backing {
            Backing::Input => self.copy_input(offset, to, length)?,
            _ => self.process.memory.copy_out(contents(node) + offset, to, length)?,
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
        self.files.add_hole(node, page_up(size)..page_down(offset))?;
        self.files.fill_holes(node, page_down(offset)..page_up(end))?;
        self.count_blocks(node);
        self.process.memory.copy_out(from, contents(node) + offset, length)?;
        self.spread_node(node, offset..end).map(|()| length)
    }

    /// Gives a node bytes of its own, and this many. The caller says which new ones are holes.
    pub fn resize_node(&mut self, node: u16, size: u64) -> Result {
        let (old_size, blocks) = (self.node_size(node), self.files.node(node).stat.blocks);
        unsupported_if(size > MAX_NODE_SIZE)?;
        self.collect_node(node)?;
        if self.files.node(node).backing != Backing::Own {
            let kept = page_up(self.read_node(node, 0, contents(node), size)?);
            // Where a real file has its holes is not known, but they still take no blocks.
            if !self.files.node(node).has_exact_holes {
                self.files.add_hole(node, page_up(blocks * STAT_BLOCK)..kept)?;
            }
        } else if size < old_size {
            let (cut, end) = (contents(node) + size, contents(node) + old_size);
            self.process.memory.bytes_mut(cut, end.min(page_up(cut)) - cut)?.fill(0);
            self.process.memory.pages.zero(page_up(cut)..page_up(end).max(page_down(cut)));
            self.files.fill_holes(node, page_up(size)..MAX_NODE_SIZE)?;
        }
        let resized = self.files.node(node);
        (resized.backing, resized.stat.size) = (Backing::Own, size);
        resized.has_exact_holes |= size == 0;
        self.spread_node(node, size.min(old_size)..page_up(size))
    }

    fn count_blocks(&mut self, node: u16) {
        let Node { stat, hole_size, .. } = self.files.node(node);
        stat.blocks = (page_up(stat.size) - u64::from(*hole_size)) / STAT_BLOCK;
    }

    /// Notes that a file's contents are about to change, up to the offset `end`.
    pub fn note_modified(&mut self, node: u16, end: u64) -> Result {
        let Node { stat, may_be_mapped, may_be_spliced, .. } = *self.files.node(node);
        unsupported_if(may_be_spliced || end > self.process.soft_limit(RLIMIT_FSIZE))?;
        if stat.mode & (S_ISUID | S_ISGID) != 0 {
            // Root keeps these bits on the machine, but not in a user namespace.
            unsupported_if(
                self.process.settings.credentials.may_have_over_machine(Capability::KeepSetId),
            )?;
            self.clear_set_id(node)?;
        }
        if may_be_mapped {
            self.process.memory.invalidate_mappings(stat.inode)?;
        }
        let stat = self.change_attributes(node);
        stat.times[1] = stat.times[2];
        Ok(())
    }

    /// Takes away the bits that would let a file run with its owners' ids.
    pub fn clear_set_id(&mut self, node: u16) -> Result {
        let stat = self.files.node(node).stat;
        let is_only_marked = stat.mode & S_ISGID != 0 && !stat.runs_as_group();
        // Kernels differ on that.
        unsupported_if(is_only_marked && !self.may_set_group_id(&stat)?)?;
        self.files.node(node).stat.mode &=
            if is_only_marked { !S_ISUID } else { !(S_ISUID | S_ISGID) };
        Ok(())
    }

    pub fn has_seal(&mut self, node: u16, seals: u8) -> bool {
        self.files.node(node).seals.is_some_and(|own| own & seals != 0)
    }

    /// As `note_modified`, for a write to these `bytes`, which a seal may forbid.
    pub fn note_written(&mut self, node: u16, bytes: Range<u64>) -> Result {
        self.note_modified(node, bytes.end)?;
        fail_if(self.has_seal(node, F_SEAL_WRITE | F_SEAL_FUTURE_WRITE), EPERM)?;
        if self.has_seal(node, F_SEAL_GROW) && bytes.end > self.node_size(node) {
            // The kernel may write the pages that lie within the file.
            unsupported_if(page_down(bytes.start) + PAGE <= self.node_size(node))?;
            return Err(EPERM.into());
        }
        Ok(())
    }

    /// Cuts a file to `size`, or extends it with a hole.
    pub fn truncate_node(&mut self, node: u16, size: u64) -> Result {
        let old_size = self.node_size(node);
        let seal = if size < old_size { F_SEAL_SHRINK } else { F_SEAL_GROW };
        fail_if(size != old_size && self.has_seal(node, seal), EPERM)?;
        self.note_modified(node, size)?;
        self.resize_node(node, size)?;
        self.files.add_hole(node, page_up(old_size)..page_up(size))?;
        self.count_blocks(node);
        Ok(())
    }

    /// Gives these `bytes` of a file blocks, and with `may_grow` makes it as long as they need.
    pub fn allocate_in_node(&mut self, node: u16, bytes: Range<u64>, may_grow: bool) -> Result {
        let old_size = self.node_size(node);
        fail_if(bytes.end > old_size && self.has_seal(node, F_SEAL_GROW), EPERM)?;
        unsupported_if(bytes.end > MAX_NODE_SIZE)?;
        self.truncate_node(node, if may_grow { old_size.max(bytes.end) } else { old_size })?;
        let hole_size = self.files.node(node).hole_size;
        self.files.fill_holes(node, page_down(bytes.start)..page_up(bytes.end))?;
        self.count_blocks(node);
        // File systems differ in whether blocks that were never written count as data.
        let node = self.files.node(node);
        node.has_exact_holes &= node.hole_size == hole_size && bytes.end <= page_up(node.stat.size);
        Ok(())
    }

    /// Makes these `bytes` of a file zeroes, and the whole pages among them a hole.
    pub fn punch_hole(&mut self, node: u16, bytes: Range<u64>) -> Result {
        fail_if(self.has_seal(node, F_SEAL_WRITE | F_SEAL_FUTURE_WRITE), EPERM)?;
        let size = self.node_size(node);
        self.truncate_node(node, size)?;
        self.process.memory.bytes_mut(TRANSIT.start, PAGE)?.fill(0);
        let mut at = self.files.next_data(node, bytes.start);
        while at < bytes.end.min(size) {
            let end = (page_down(at) + PAGE).min(bytes.end).min(size);
            self.write_node(node, at, TRANSIT.start, end - at)?;
            at = self.files.next_data(node, end);
        }
        self.files.add_hole(node, page_up(bytes.start)..page_down(bytes.end).min(page_up(size)))?;
        self.count_blocks(node);
        Ok(())
    }
}
