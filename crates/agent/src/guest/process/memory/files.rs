//! Mapping real files.
//!
//! Each mapping that runs make gets a place for good, where the real kernel maps it once. For
//! programs and libraries, see `images`.

use super::backings::Content;
use super::ranges::Ranged;
use super::{Absence, Memory, NewMapping, Region};
use crate::guest::prelude::*;

/// The room that is left unmapped behind each place.
const GAP: u64 = 64 * PAGE;

/// A file of the machine's, which no run has changed.
#[derive(Clone, Copy)]
pub struct MappedFile {
    /// A descriptor to read it from.
    pub real: u32,
    pub stat: Stat,
}

/// What makes one mapping of a real file like another: the file, the offset, the length, and whether
/// it is for code.
type MappingKey = ((u64, u64), u64, u64, bool);

#[derive(Clone, Copy)]
pub struct FileSlot {
    key: MappingKey,
    start: u64,
}

impl Memory {
    /// Maps a real file from `offset` on. With `is_library`, the loader has said that it is one.
    pub fn map_real_file(
        &mut self,
        file: MappedFile,
        offset: u64,
        wanted: NewMapping,
        is_library: bool,
    ) -> Reply {
        let NewMapping { place, length, protection } = wanted;
        let region = |start: u64| {
            Region::anonymous(start..start + length, protection).of_file(file.stat.inode, offset)
        };
        // A loader that does not say so still maps a length that no other reader would.
        let may_be_library = is_library || length != page_up(file.stat.size);
        let start = match place {
            Some(start) => start,
            None if offset == 0
                && may_be_library
                && let Some(start) = self.map_library(file, wanted)? =>
            {
                return Ok(start);
            }
            None => {
                let is_code = protection & PROT_EXEC != 0;
                self.find_file_slot((file.stat.identity(), offset, length, is_code))?
            }
        };
        let is_constant = protection & PROT_WRITE == 0 && self.is_segment(file, region(start));
        self.put_file(file, Region { is_constant, ..region(start) })?;
        Ok(start)
    }

    fn find_file_slot(&mut self, key: MappingKey) -> Reply {
        let is_free = |it: &&FileSlot| self.regions.first_in(it.start..it.start + key.2).is_none();
        if let Some(slot) = self.file_slots.iter().filter(|it| it.key == key).find(is_free) {
            return Ok(slot.start);
        }
        let (last, arena) = (self.file_slots.last(), arena(Arena::Files));
        let start = last.map_or(arena.start, |last| last.start + last.key.2 + GAP);
        unsupported_if(key.2 > arena.end - arena.start)?;
        if start + key.2 > arena.end || self.file_slots.push(FileSlot { key, start }).is_err() {
            Host.ask_for_new_process();
        }
        self.find_file_slot(key)
    }

    /// Makes the `new` region show its file, in the place of whatever is there.
    pub(super) fn put_file(&mut self, file: MappedFile, new: Region) -> Result {
        let in_file = page_up(file.stat.size).saturating_sub(new.offset());
        let end =
            new.start + if file.stat.size == 0 { new.length() } else { in_file.min(new.length()) };
        self.back_with_file(Region { end, ..new }, file.real)?;
        // A page behind the file's end could not be saved, if a run were to map something over it.
        self.back_with_zeroes(end..new.end, false)?;
        let is_unused = self.make_way(new)?;
        let mut rest = new.start..end;
        while let Some(backing) = self.backings.next_in(&mut rest) {
            let part = new.with_range(backing.range());
            if backing.content == (Content::File { inode: new.inode, file_start: new.file_start }) {
                self.pages.reset(part.range(), is_unused)?;
                self.pages.note_overwritten(part.range());
                continue;
            }
            self.regions.insert(Region::anonymous(part.range(), READ_WRITE))?;
            let read = self.read_real(file.real, part.offset(), part.start, part.length())?;
            self.bytes_mut(part.start + read, part.length() - read)?.fill(0);
        }
        self.regions.insert(new)?;
        self.regions.change(end..new.end, |it| it.absence = Some(Absence::PastEnd))?;
        Ok(self.conform(new.range())?)
    }

    /// Whether part of a private mapping of a file may have been written.
    pub fn may_differ_from_file(&self, part: Region) -> bool {
        let is_changed = |it: &super::backings::Backing| it.content == Content::ChangedFile;
        part.was_writable || part.node.is_none() && self.backings.any_in(part.range(), is_changed)
    }
}
