//! The sizes, sums and offsets around a zip entry's stream.

use std::ops::Range;

const LOCAL_HEADER: &[u8] = b"PK\x03\x04";
const DESCRIPTOR: &[u8] = b"PK\x07\x08";
const DIRECTORY_ENTRY: &[u8] = b"PK\x01\x02";
const DIRECTORY_END: &[u8] = b"PK\x05\x06";
/// The compression method of a deflated entry.
const DEFLATED: usize = 8;
/// The flag of an entry whose CRC and sizes follow its data.
const HAS_DESCRIPTOR: usize = 8;

// The offsets of fields in a local header, a directory entry and the directory's end.
// `SUMMARY` is the CRC and both sizes. `TEXTS` are the lengths of what follows the fixed part.
const LOCAL_FLAGS: usize = 6;
const LOCAL_METHOD: usize = 8;
const LOCAL_SUMMARY: usize = 14;
const LOCAL_TEXTS: Range<usize> = 26..30;
const ENTRY_SUMMARY: usize = 16;
const ENTRY_TEXTS: Range<usize> = 28..34;
const ENTRY_HEADER_OFFSET: usize = 42;
const ENTRY_SIZE: usize = 46;
const END_DIRECTORY_SIZE: usize = 12;
const END_DIRECTORY_OFFSET: usize = 16;

/// The length of the local header that `bytes` start with, if its entry is deflated.
pub(super) fn header_length(bytes: &[u8]) -> Option<usize> {
    if !bytes.starts_with(LOCAL_HEADER) || short(bytes, LOCAL_METHOD)? != DEFLATED {
        return None;
    }
    Some(LOCAL_TEXTS.end + sum_of_shorts(bytes, LOCAL_TEXTS)?)
}

/// Brings the archive up to date with the entry at `header`, whose stream lay at `old`.
/// It stops at the first part that is missing.
pub(super) fn update(
    archive: &mut [u8],
    header: usize,
    old: &Range<usize>,
    new_end: usize,
    plain: &[u8],
) -> Option<()> {
    let summary = [crc32fast::hash(plain) as usize, new_end - old.start, plain.len()];
    let has_descriptor = short(archive, header + LOCAL_FLAGS)? & HAS_DESCRIPTOR != 0;
    if has_descriptor {
        let is_signed = archive.get(new_end..)?.starts_with(DESCRIPTOR);
        write(archive, new_end + if is_signed { DESCRIPTOR.len() } else { 0 }, &summary)?;
    }
    for (at, value) in (header + LOCAL_SUMMARY..).step_by(4).zip(summary) {
        // With a descriptor, the writer may leave any of these zero.
        if !has_descriptor || long(archive, at)? != 0 {
            write(archive, at, &[value])?;
        }
    }

    let moved = |offset: usize| (offset + new_end).checked_sub(old.end);
    let end = memchr::memmem::rfind(archive, DIRECTORY_END)?;
    let mut entry = end.checked_sub(long(archive, end + END_DIRECTORY_SIZE)?)?;
    let directory = moved(long(archive, end + END_DIRECTORY_OFFSET)?)?;
    write(archive, end + END_DIRECTORY_OFFSET, &[directory])?;
    // Offsets count from the archive's start, which other data may precede.
    let own_offset = (header + directory).checked_sub(entry)?;
    while archive.get(entry..)?.starts_with(DIRECTORY_ENTRY) {
        let offset = long(archive, entry + ENTRY_HEADER_OFFSET)?;
        if offset == own_offset {
            write(archive, entry + ENTRY_SUMMARY, &summary)?;
        } else if offset > own_offset {
            write(archive, entry + ENTRY_HEADER_OFFSET, &[moved(offset)?])?;
        }
        entry += ENTRY_SIZE + sum_of_shorts(&archive[entry..], ENTRY_TEXTS)?;
    }
    Some(())
}

fn short(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn sum_of_shorts(bytes: &[u8], fields: Range<usize>) -> Option<usize> {
    fields.step_by(2).map(|at| short(bytes, at)).sum()
}

fn long(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn write(bytes: &mut [u8], at: usize, longs: &[usize]) -> Option<()> {
    for (field, &value) in bytes.get_mut(at..at + 4 * longs.len())?.chunks_mut(4).zip(longs) {
        field.copy_from_slice(&(value as u32).to_le_bytes());
    }
    Some(())
}
