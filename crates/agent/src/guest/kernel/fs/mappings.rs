//! Mappings of the files that are in memory.
//!
//! A mapping is a copy of its node's bytes. A shared one has to agree with the node, but nobody can
//! tell whether it does until a system call uses the node, or another process gets the turn. So that
//! is when what the running process has stored is *collected* into the node, and when what the node
//! has is *spread* to the mappings. Two that could see each other's stores within one process are
//! not modelled.

use super::contents::contents;
use super::files::Backing;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Absence, NewMapping, Region};

impl Kernel {
    /// Maps a copy of a node from `offset` on.
    pub fn map_node(
        &mut self,
        node: u16,
        offset: u64,
        wanted: NewMapping,
        is_shared: bool,
    ) -> Reply {
        let NewMapping { length, protection, .. } = wanted;
        unsupported_if(protection & PROT_EXEC != 0)?;
        self.collect_node(node)?;
        let start =
            self.process.memory.map_zeroes(NewMapping { protection: READ_WRITE, ..wanted })?;
        let filled = start + page_up(self.read_node(node, offset, start, length)?);
        let mapped = self.files.node(node);
        mapped.may_be_mapped = true;
        let whole = Region::anonymous(start..start + length, protection);
        let whole =
            Region { is_shared, node: Some(node), ..whole.of_file(mapped.stat.inode, offset) };
        let past_end = Region { start: filled, absence: Some(Absence::PastEnd), ..whole };
        for part in [Region { end: filled, ..whole }, past_end] {
            if part.length() > 0 {
                self.process.memory.replace(part)?;
            }
        }
        self.check_mapping(whole).map(|()| start)
    }

    /// Readies the node of a mapping that has just been made, or made writable, to be kept in step.
    pub fn check_mapping(&mut self, new: Region) -> Result {
        let Some(node) = new.node else { return Ok(()) };
        let stores = |region: &Region| region.is_shared && region.was_writable;
        let meets = |old: Region| {
            old.file_start != new.file_start
                && old.offset() < new.offset() + new.length()
                && new.offset() < old.offset() + old.length()
                && (stores(&old) || stores(&new))
        };
        let inode = self.files.node(node).stat.inode;
        unsupported_if(self.process.memory.regions.mappings_of(inode).any(meets))?;
        if stores(&new) {
            let size = self.node_size(node);
            self.process.memory.invalidate_mappings(inode)?;
            self.resize_node(node, size)?;
            self.files.has_changes = true;
        }
        Ok(())
    }

    /// Calls `visit` with each part of `range` that is a shared mapping of a node, and that node.
    fn each_shared(
        &mut self,
        mut range: Range<u64>,
        mut visit: impl FnMut(&mut Self, Region, u16) -> Result,
    ) -> Result {
        let is_wanted = |region: &Region| region.is_shared && region.node.is_some();
        if !self.process.memory.regions.any_in(range.clone(), is_wanted) {
            return Ok(());
        }
        while let Some(part) = self.process.memory.regions.next_in(&mut range) {
            if let Some(node) = part.node.filter(|_| part.is_shared)
                && self.files.node(node).backing == Backing::Own
            {
                visit(self, part, node)?;
            }
        }
        Ok(())
    }

    /// Collects from the mappings in `range`, which are about to go or to be parked.
    pub fn collect_shared(&mut self, range: Range<u64>) -> Result {
        self.each_shared(range, Self::collect_part)
    }

    /// Collects from the mappings of a node that is about to be read or changed.
    pub fn collect_node(&mut self, wanted: u16) -> Result {
        if !self.files.node(wanted).may_be_mapped {
            return Ok(());
        }
        self.each_shared(0..USER_END, |kernel, part, node| {
            if node == wanted { kernel.collect_part(part, node) } else { Ok(()) }
        })
    }

    fn collect_part(&mut self, part: Region, node: u16) -> Result {
        let length = part.length().min(self.node_size(node).saturating_sub(part.offset()));
        if !part.was_writable || part.absence.is_some() || length == 0 {
            return Ok(());
        }
        let (memory, to) = (&mut self.process.memory, contents(node) + part.offset());
        match part.is_readable() {
            true => memory.copy_out(part.start, to, length),
            false => {
                memory.with_write_access(part.range(), |it| it.copy_out(part.start, to, length))
            }
        }
    }

    /// Spreads to all mappings of a process that has just got the turn.
    pub fn spread_all_shared(&mut self) -> Result {
        self.each_shared(0..USER_END, |kernel, part, node| {
            kernel.spread_part(part, node, 0..u64::MAX)
        })
    }

    /// Spreads the size of a node, and the bytes at the offsets that have just `changed`.
    pub fn spread_node(&mut self, wanted: u16, changed: Range<u64>) -> Result {
        if !self.files.node(wanted).may_be_mapped {
            return Ok(());
        }
        self.each_shared(0..USER_END, |kernel, part, node| {
            if node == wanted { kernel.spread_part(part, node, changed.clone()) } else { Ok(()) }
        })
    }

    fn spread_part(&mut self, part: Region, node: u16, mut changed: Range<u64>) -> Result {
        let (size, offset) = (self.node_size(node), part.offset());
        let memory = &mut self.process.memory;
        let end = part.start + part.length().min(page_up(size).saturating_sub(offset));
        if end < part.end && part.absence.is_none() {
            memory.replace(Region { start: end, absence: Some(Absence::PastEnd), ..part })?;
        }
        if part.start < end && part.absence.is_some() {
            memory.replace(Region { end, absence: None, ..part })?;
            changed = 0..u64::MAX;
        }
        // A node's last page has zeroes behind its end.
        let first = changed.start.max(offset);
        let length = changed.end.min(offset + end - part.start).saturating_sub(first);
        let (from, to) = (contents(node) + first, part.file_start.wrapping_add(first));
        if length == 0 {
            return Ok(());
        } else if part.protection == PROT_READ && job().tracing == 0 {
            let (new, old) = (memory.for_reading(from, length)?, memory.for_reading(to, length)?);
            if memory.get(new) == memory.get(old) {
                return Ok(());
            }
        }
        memory.with_write_access(to..to + length, |memory| memory.copy_out(from, to, length))
    }
}
