//! Reading and writing the program's memory as the kernel would: a bad address is an error.
//!
//! An address becomes a slice in two steps. The agent checks a range against the program's mappings,
//! which never include the agent's own memory, and gets a [`Readable`] or a [`Writable`] for it.
//! [`ProgramMemory`] turns that into a slice, whose borrow keeps any other from overlapping it.

use super::Agent;
use super::calls::Stop;
use super::memory::{page_down, page_up};
use super::pages::Origin;
use super::plain::{self, Plain};
use super::regions::{Absence, Region};
use super::sys::{EFAULT, ENAMETOOLONG, PROT_WRITE};
use crate::layout::{EventKind, INPUTS, MAX_PATH, PAGE, WRITES};

/// Bytes of the program's, or of the batch, that were found readable.
#[derive(Clone, Copy)]
pub struct Readable {
    address: u64,
    length: u64,
}

/// Bytes of the program's that were found writable.
pub struct Writable(Readable);

impl Readable {
    pub const EMPTY: Self = Self { address: 0, length: 0 };

    /// Part of the inputs that the host has handed over.
    pub fn in_batch(address: u64, length: u64) -> Self {
        assert!(address >= INPUTS.start && length <= INPUTS.end.saturating_sub(address));
        Self { address, length }
    }

    fn as_pointer(self) -> *mut [u8] {
        let start = if self.length == 0 { core::ptr::dangling_mut() } else { self.address as _ };
        core::ptr::slice_from_raw_parts_mut(start, self.length as usize)
    }
}

/// Stands for all of the program's memory. There is one, and the program runs only while nothing
/// borrows it. A range that has been unmapped since it was checked faults, which ends the process.
pub struct ProgramMemory(());

impl ProgramMemory {
    pub fn get(&self, range: Readable) -> &[u8] {
        // SAFETY: the range holds no Rust value, and nothing writes it while `self` is borrowed.
        unsafe { &*range.as_pointer() }
    }

    pub fn get_mut(&mut self, range: Writable) -> &mut [u8] {
        // SAFETY: as in `get`, and nothing else reads it either.
        unsafe { &mut *range.0.as_pointer() }
    }

    /// Fills `to` from `from`, which is as long. They may overlap.
    pub fn copy(&mut self, from: Readable, Writable(to): Writable) {
        assert!(from.length == to.length);
        let (from, into) = (from.as_pointer().cast::<u8>(), to.as_pointer().cast());
        // SAFETY: neither range holds a Rust value, or is borrowed.
        unsafe { core::ptr::copy(from, into, to.length as usize) }
    }
}

impl Agent {
    /// How many bytes from `address` on, up to `most`, the program may read.
    pub fn readable(&self, address: u64, most: u64) -> u64 {
        let limit = address.saturating_add(most);
        most.min(self.world.regions.extent(address, limit, Region::is_readable) - address)
    }

    /// Checks a range, and lifts the protection that only tracks it.
    fn prepare(&mut self, address: u64, length: u64, write: bool) -> Result<Readable, Stop> {
        let end = address.checked_add(length).ok_or(EFAULT)?;
        let mut next = address;
        while next < end {
            let region = match self.world.regions.at(next) {
                Some(it) if it.is_readable() && (!write || it.protection & PROT_WRITE != 0) => it,
                Some(Region { absence: Some(Absence::Stale), .. }) => {
                    return Err(Stop::Unsupported);
                }
                // The kernel would use some of the bytes before the bad one.
                _ if next > address => return Err(Stop::Unsupported),
                _ => return Err(EFAULT.into()),
            };
            let last = page_up(end).min(region.end);
            if let Some(origin) = region.origin.filter(|&origin| write || origin == Origin::Zero) {
                let mut pages = (page_down(next)..last).step_by(PAGE as usize);
                if let Some(start) = pages.find(|&page| !self.pages.is_writable(page)) {
                    self.make_accessible(Region { start, end: last, ..region }, origin)?;
                }
            }
            next = last;
        }
        Ok(Readable { address, length })
    }

    pub fn for_reading(&mut self, address: u64, length: u64) -> Result<Readable, Stop> {
        self.prepare(address, length, false)
    }

    /// Memory to fill. In a trace it loses its markings, unless a later event gives it some.
    pub fn for_writing(&mut self, address: u64, length: u64) -> Result<Writable, Stop> {
        let range = self.prepare(address, length, true)?;
        self.record(EventKind::Overwritten, [address, length, 0]);
        Ok(Writable(range))
    }

    pub fn bytes(&mut self, address: u64, length: u64) -> Result<&[u8], Stop> {
        self.for_reading(address, length).map(|range| self.memory.get(range))
    }

    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8], Stop> {
        self.for_writing(address, length).map(|range| self.memory.get_mut(range))
    }

    pub fn read<T: Plain>(&mut self, address: u64) -> Result<T, Stop> {
        self.bytes(address, size_of::<T>() as u64).map(plain::from_bytes)
    }

    /// As `read`, for a pointer that may be null.
    pub fn read_optional<T: Plain>(&mut self, address: u64) -> Result<Option<T>, Stop> {
        if address == 0 { Ok(None) } else { self.read(address).map(Some) }
    }

    pub fn write<T: Plain>(&mut self, address: u64, value: T) -> Result<(), Stop> {
        self.write_bytes(address, plain::bytes_of(&value))
    }

    /// As `write`, for a pointer that may be null.
    pub fn write_optional<T: Plain>(&mut self, address: u64, value: T) -> Result<(), Stop> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    pub fn write_bytes(&mut self, address: u64, bytes: &[u8]) -> Result<(), Stop> {
        self.bytes_mut(address, bytes.len() as u64).map(|into| into.copy_from_slice(bytes))
    }

    /// Copies checked bytes into the program's memory, without markings.
    pub fn write_from(&mut self, from: Readable, to: u64) -> Result<(), Stop> {
        self.for_writing(to, from.length).map(|to| self.memory.copy(from, to))
    }

    /// Copies within the program's memory, with the markings.
    pub fn copy_out(&mut self, from: u64, to: u64, length: u64) -> Result<(), Stop> {
        let source = self.for_reading(from, length)?;
        self.write_from(source, to)?;
        self.record(EventKind::Copied, [from, to, length]);
        Ok(())
    }

    /// The input from `offset` on.
    pub fn input_from(&self, offset: u64) -> &[u8] {
        self.memory.get(Readable::in_batch(self.input.0 + offset, self.input.1 - offset))
    }

    /// Hands the program `length` bytes of the input from `offset` on.
    pub fn copy_input(&mut self, offset: u64, to: u64, length: u64) -> Result<(), Stop> {
        if length > 0 {
            self.note_input_taken()?;
            self.check(to, length, WRITES).map_err(Stop::End)?;
            self.write_from(Readable::in_batch(self.input.0 + offset, length), to)?;
            self.record(EventKind::Input, [to, offset, length]);
        }
        Ok(())
    }

    /// A string that is shorter than the longest path, without its terminator.
    pub fn c_string(&mut self, address: u64) -> Result<Readable, Stop> {
        let mut length = 0;
        while length < MAX_PATH as u64 {
            let at = address.wrapping_add(length);
            let rest_of_page = self.bytes(at, (PAGE - at % PAGE).min(MAX_PATH as u64 - length))?;
            if let Some(end) = rest_of_page.iter().position(|&byte| byte == 0) {
                return Ok(Readable { address, length: length + end as u64 });
            }
            length += rest_of_page.len() as u64;
        }
        Err(ENAMETOOLONG.into())
    }
}
