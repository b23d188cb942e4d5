//! Listing a folder: the real one's names in their real order, and then those that the run has
//! added, the newest first.
//!
//! A descriptor's offset is the position of the next name. Real names keep the positions that the
//! real file system gave them, and an added one has that of its entry, so deleting a name moves no
//! other. A listing that has reached the added names does not see later ones, and so it ends even
//! if the program adds a name for each that it reads.

use super::files::{FileId, Files};
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::Memory;

/// The position of the entry 0 in `Names`.
const FIRST_ENTRY: u64 = 0x7fff_ffff_0000_0000;
/// The position behind the last name.
const END: u64 = i64::MAX as u64;
/// Where the name starts in a record of `getdents64`.
const NAME_OFFSET: usize = 19;

/// Where a record has the file's type: before the name, or in its last byte.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RecordFormat {
    Getdents64,
    Getdents,
}

/// One name in a listing.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub position: u64,
    pub inode: u64,
    /// The `S_IFMT` bits of the file's mode.
    pub kind: u32,
    pub name: &'a [u8],
}

/// Writes records into the program's buffer.
pub struct RecordWriter {
    format: RecordFormat,
    buffer: Range<u64>,
    /// Where the last record starts, and where the next would.
    last: u64,
    next: u64,
    /// The position of the first record that had no room.
    left_at: Option<u64>,
}

impl RecordWriter {
    /// Returns whether there was room for it.
    pub fn write(&mut self, memory: &mut Memory, record: Record<'_>) -> Result<bool> {
        let length = (NAME_OFFSET + record.name.len() + 1).next_multiple_of(8);
        self.link_last_to(memory, record.position)?;
        if self.next + length as u64 > self.buffer.end {
            self.left_at = Some(record.position);
            return Ok(false);
        }
        let (kind_at, name_at) = match self.format {
            RecordFormat::Getdents64 => (NAME_OFFSET - 1, NAME_OFFSET),
            RecordFormat::Getdents => (length - 1, NAME_OFFSET - 1),
        };
        let bytes = memory.bytes_mut(self.next, length as u64).map_err(Stop::unless_error)?;
        bytes[..8].copy_from_slice(&record.inode.to_ne_bytes());
        bytes[16..18].copy_from_slice(&(length as u16).to_ne_bytes());
        bytes[name_at..][..record.name.len()].copy_from_slice(record.name);
        bytes[name_at + record.name.len()] = 0;
        bytes[kind_at] = (record.kind >> 12) as u8;
        (self.last, self.next) = (self.next, self.next + length as u64);
        Ok(true)
    }

    /// Each record has the position of the one behind it.
    fn link_last_to(&self, memory: &mut Memory, position: u64) -> Result {
        if self.next == self.buffer.start { Ok(()) } else { memory.write(self.last + 8, position) }
    }
}

/// The records of a real listing, each with the position of the next.
fn real_records(mut listing: &[u8]) -> impl Iterator<Item = (Record<'_>, u64)> {
    let mut position = 0;
    core::iter::from_fn(move || {
        let length: u16 = pod::from_bytes(listing.get(16..18)?);
        let bytes = listing.split_off(..usize::from(length))?;
        let [inode, next]: [u64; 2] = pod::from_bytes(&bytes[..16]);
        let name = bytes[NAME_OFFSET..].split(|&byte| byte == 0).next()?;
        let kind = u32::from(bytes[NAME_OFFSET - 1]) << 12;
        Some((
            Record { position: core::mem::replace(&mut position, next), inode, kind, name },
            next,
        ))
    })
}

impl Files {
    /// A record of the real folder behind `folder`, as the run has left it.
    fn as_changed<'a>(&self, folder: FileId, record: Record<'a>) -> Option<Record<'a>> {
        let names = self.names.get();
        let FileId::Node(folder) = folder else { return Some(record) };
        let Some(index) = names.find(folder, record.name) else { return Some(record) };
        let stat = &self.nodes[usize::from(names.entry(index).node?)].stat;
        Some(Record { inode: stat.inode, kind: stat.kind(), ..record })
    }

    /// The names that the run has added to a folder, from the entry `first` on.
    fn added_records(&self, first: Option<u16>) -> impl Iterator<Item = Record<'_>> {
        let names = self.names.get();
        core::iter::successors(first, |&index| names.entry(index).older).filter_map(|index| {
            let entry = Some(names.entry(index)).filter(|entry| !entry.hides_real)?;
            let (stat, name) =
                (&self.nodes[usize::from(entry.node?)].stat, names.text.at(entry.name));
            let position = FIRST_ENTRY + u64::from(index);
            Some(Record { position, inode: stat.inode, kind: stat.kind(), name })
        })
    }

    fn newest_entry(&self, folder: FileId) -> Option<u16> {
        let FileId::Node(folder) = folder else { return None };
        self.nodes[usize::from(folder)].newest_entry
    }
}

impl Kernel {
    pub fn is_empty_folder(&mut self, folder: FileId) -> Result<bool> {
        if self.files.added_records(self.files.newest_entry(folder)).next().is_some() {
            return Ok(false);
        }
        let Some(real) = self.real_file(folder) else { return Ok(true) };
        let mut records = real_records(self.real.listing(real)?).map(|it| it.0);
        Ok(records.all(|it| {
            matches!(it.name, b"." | b"..") || self.files.as_changed(folder, it).is_none()
        }))
    }

    /// Fills `buffer` with the names from `position` on. Returns their size, and the next position.
    pub fn list_folder(
        &mut self,
        folder: FileId,
        position: u64,
        buffer: Range<u64>,
        format: RecordFormat,
    ) -> Result<(u64, u64)> {
        let start = buffer.start;
        let mut writer = RecordWriter { format, buffer, last: start, next: start, left_at: None };
        let end = match folder {
            FileId::Proc(folder) => self.list_in_proc(folder, position, &mut writer)?,
            _ => self.write_records(folder, position, &mut writer)?,
        };
        fail_if(writer.left_at.is_some() && writer.next == start, EINVAL)?;
        let next = writer.left_at.unwrap_or(end);
        writer.link_last_to(&mut self.process.memory, next)?;
        Ok((writer.next - start, next))
    }

    /// Returns the position behind the last name.
    fn write_records(&mut self, folder: FileId, from: u64, writer: &mut RecordWriter) -> Reply {
        let stat = self.stat_of(folder)?;
        fail_if(stat.links == 0, ENOENT)?;
        let mut first_added = self.files.newest_entry(folder);
        let mut end = END;
        let entry = from.checked_sub(FIRST_ENTRY).and_then(|index| u16::try_from(index).ok());
        if from == END {
            return Ok(END);
        } else if let Some(index) = entry {
            let owner =
                self.files.names.get().entries.get(usize::from(index)).and_then(|it| it.folder);
            unsupported_if(owner.map(FileId::Node) != Some(folder))?;
            first_added = entry;
        } else if let Some(real) = self.real_file(folder) {
            let listing = self.real.listing(real)?;
            let mut has_begun = from == 0;
            for (record, next) in real_records(listing) {
                has_begun |= record.position == from;
                if let Some(record) = self.files.as_changed(folder, record).filter(|_| has_begun)
                    && !writer.write(&mut self.process.memory, record)?
                {
                    return Ok(END);
                }
                end = next;
            }
            if !has_begun {
                // What a position means that no name has depends on the file system.
                return unsupported_if(from != end).map(|()| end);
            }
        } else {
            unsupported_if(from > 1)?;
            let above = self.folder_above(folder).and_then(|above| self.stat_of(above))?;
            let dots = [(0, stat.inode, &b"."[..]), (1, above.inode, b"..")];
            for &(position, inode, name) in &dots[from as usize..] {
                let record = Record { position, inode, kind: S_IFDIR, name };
                if !writer.write(&mut self.process.memory, record)? {
                    return Ok(END);
                }
            }
        }
        for record in self.files.added_records(first_added) {
            if !writer.write(&mut self.process.memory, record)? {
                break;
            }
        }
        Ok(end)
    }
}
