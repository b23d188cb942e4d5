//! A copy of a process's memory, which can be put into another at the same addresses.
//!
//! Files are mapped again by their paths, so only the pages that the process has written are copied.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use inscio_address::Address;
use inscio_agent::layout::PAGE;
use inscio_process::{Mapping, Memory, Stopped, Thread, procfs};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED};

use super::inject::{Scratch, call, protection_of};
use crate::{Error, Result};

/// Bits of an entry in `pagemap`.
const IN_MEMORY_OR_SWAP: u64 = 3 << 62;
const OF_A_FILE: u64 = 1 << 61;

pub struct MemoryImage {
    mappings: Vec<Mapping>,
    /// The pages that neither a file nor zeroes stand for.
    pages: Vec<(Address, Vec<u8>)>,
}

/// Whether it shows a file that can be opened again.
fn has_path(mapping: &Mapping) -> bool {
    mapping.name.is_absolute() && !mapping.name.as_os_str().as_bytes().ends_with(b" (deleted)")
}

/// Whether the kernel fills it in as time passes, or answers for it without any memory.
pub fn is_kernels(mapping: &Mapping) -> bool {
    let name = mapping.name.as_os_str().as_bytes();
    name == b"[vsyscall]" || name.starts_with(b"[vvar")
}

/// The pages of `range` that the process has for itself.
fn own_pages(page_map: &File, range: Range<u64>) -> io::Result<Vec<u64>> {
    let mut entries = vec![0; ((range.end - range.start) / PAGE * 8) as usize];
    page_map.read_exact_at(&mut entries, range.start / PAGE * 8)?;
    let entries = entries.as_chunks().0.iter().copied().map(u64::from_le_bytes);
    let pages = range.step_by(PAGE as usize).zip(entries);
    Ok(pages
        .filter(|(_, it)| it & IN_MEMORY_OR_SWAP != 0 && it & OF_A_FILE == 0)
        .map(|it| it.0)
        .collect())
}

/// The name, the inode and the descriptor of each of the files that the process of `thread` may read and write.
fn writable_files(thread: Thread) -> io::Result<Vec<(PathBuf, u64, u64)>> {
    let writable = |number: i32| {
        let flags = procfs::number(
            &procfs::read(thread.id(), format_args!("fdinfo/{number}")),
            "flags:",
            8,
        )?;
        let name = thread.descriptor_path(number).read_link().ok()?;
        let inode = thread.descriptor_path(number).metadata().ok()?.ino();
        (flags as i32 & libc::O_ACCMODE == libc::O_RDWR).then_some((name, inode, number as u64))
    };
    Ok(thread.descriptors()?.into_iter().filter_map(writable).collect())
}

impl MemoryImage {
    /// Copies these `mappings` of the stopped process `id`.
    pub fn take(id: i32, mappings: &[Mapping]) -> io::Result<Self> {
        let (memory, page_map) = (Memory::open(id)?, File::open(procfs::path(id, "pagemap"))?);
        let mappings: Vec<_> = mappings.iter().filter(|it| !is_kernels(it)).cloned().collect();
        let mut pages = Vec::new();
        for mapping in &mappings {
            let range = mapping.range.start.0..mapping.range.end.0;
            let is_lost =
                mapping.inode != 0 && !has_path(mapping) || mapping.name.as_os_str() == "[vdso]";
            let wanted = if is_lost {
                range.step_by(PAGE as usize).collect()
            } else {
                own_pages(&page_map, range)?
            };
            for address in wanted.into_iter().map(Address) {
                let mut bytes = vec![0; PAGE as usize];
                // Only a page behind its file's end cannot be read.
                if memory.read(address, &mut bytes).is_ok()
                    && (has_path(mapping) || bytes.iter().any(|&it| it != 0))
                {
                    pages.push((address, bytes));
                }
            }
        }
        Ok(Self { mappings, pages })
    }

    /// Whether what is written to `mapping` shows in another.
    fn has_second_view(&self, mapping: &Mapping) -> bool {
        let end = |it: &Mapping| it.offset + (it.range.end - it.range.start);
        let shows_it = |other: &Mapping| {
            (other.shared, &other.name, other.inode) == (true, &mapping.name, mapping.inode)
                && other.range != mapping.range
                && other.offset < end(mapping)
                && mapping.offset < end(other)
        };
        mapping.shared && mapping.writable && self.mappings.iter().any(shows_it)
    }

    /// Maps it in `process`, which must have nothing at those addresses. A mapping is still shared
    /// only if the process has its file open for writing.
    pub fn put(&self, process: &mut Stopped, scratch: &Scratch) -> Result<()> {
        let (thread, mut shared) = (process.reader(), Vec::new());
        let open = writable_files(thread)?;
        for group in self
            .mappings
            .chunk_by(|a, b| (&a.name, a.inode, a.shared) == (&b.name, b.inode, b.shared))
        {
            let first = &group[0];
            // Files in memory may share a name. On an overlay, a mapping may show another inode than its file's.
            let is_in_memory = first.name.as_os_str().as_bytes().starts_with(b"/memfd:");
            let is_its_file = |it: &&(PathBuf, u64, u64)| {
                it.0 == first.name && (it.1 == first.inode || !is_in_memory)
            };
            let sharing = open.iter().filter(|_| first.shared).find(is_its_file).map(|it| it.2);
            if sharing.is_none() && group.iter().any(|it| self.has_second_view(it)) {
                return Err(Error::NoSnapshot(
                    "it has the same memory at two addresses, and has closed its file".into(),
                ));
            }
            let opened = (sharing.is_none() && has_path(&group[0]))
                .then(|| scratch.open(process, &group[0].name))
                .transpose()?;
            shared.extend(group.iter().filter(|_| sharing.is_some()).map(|it| it.range.clone()));
            for mapping @ Mapping { range, offset, .. } in group {
                let (kind, file, offset) = match (sharing, opened) {
                    (Some(file), _) => (MAP_SHARED, file, *offset),
                    (_, Some(file)) => (MAP_PRIVATE, file, *offset),
                    _ => (MAP_PRIVATE | MAP_ANONYMOUS, u64::MAX, 0),
                };
                let flags = (kind | MAP_FIXED_NOREPLACE | MAP_NORESERVE) as u64;
                let arguments = [
                    range.start.0,
                    range.end - range.start,
                    protection_of(mapping).into(),
                    flags,
                    file,
                    offset,
                ];
                call(process, thread, libc::SYS_mmap, &arguments)?;
            }
            if let Some(file) = opened {
                call(process, thread, libc::SYS_close, &[file])?;
            }
        }
        let is_own = |address: &Address| !shared.iter().any(|range| range.contains(address));
        Ok(self
            .pages
            .iter()
            .filter(|it| is_own(&it.0))
            .try_for_each(|(address, bytes)| process.memory().write(*address, bytes))?)
    }
}
