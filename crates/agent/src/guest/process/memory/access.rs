//! Reading and writing the program's memory as the kernel would: a bad address is an error.
//!
//! Each range is checked against the program's mappings, which never include the agent's own
//! values. Pages that are about to be written join the hot set, and a trace is told of the write.
//! The slice that comes out borrows the [`Memory`], so no other can overlap it.

use super::Memory;
use super::regions::{Absence, Region};
use crate::guest::cpu::{self, Next};
use crate::guest::prelude::*;
use crate::guest::run::trace;
use crate::layout::i386::SystemCall;

/// Bytes of the program's that were found readable, for a caller that needs two slices at once.
#[derive(Clone, Copy)]
pub struct Readable {
    address: u64,
    length: u64,
}

impl Readable {
    fn as_pointer(self) -> *mut [u8] {
        let start = if self.length == 0 { core::ptr::dangling_mut() } else { self.address as _ };
        core::ptr::slice_from_raw_parts_mut(start, self.length as usize)
    }
}

impl Memory {
    /// A range that has been unmapped since it was checked faults, which ends the process.
    pub fn get(&self, range: Readable) -> &[u8] {
        // SAFETY: the range holds no Rust value, and nothing writes it while `self` is borrowed.
        unsafe { &*range.as_pointer() }
    }

    /// How many bytes from `address` on, up to `limit`, the program may read.
    pub fn readable(&self, address: u64, limit: u64) -> u64 {
        let end = address.saturating_add(limit);
        limit.min(self.regions.extent(address, end, Region::is_readable) - address)
    }

    /// Checks a range, and lifts the protection that only tracks it.
    #[inline]
    fn prepare(&mut self, address: u64, length: u64, write: bool) -> Result<Readable> {
        // The detectors come here at every call of a function, for memory that is never unmapped.
        let stays = (HEAP_SHADOW.start..ARRAY_SHADOW.end).contains(&address)
            || arena(Arena::CheckedHeap).contains(&address)
            || self.bounds.stack().contains(&address);
        if stays
            && length <= PAGE - address % PAGE
            && self.pages.allows(page_down(address), READ_WRITE)
        {
            return Ok(Readable { address, length });
        }
        self.prepare_by_regions(address, length, write)
    }

    fn prepare_by_regions(&mut self, address: u64, length: u64, write: bool) -> Result<Readable> {
        let end = address.checked_add(length).ok_or(EFAULT)?;
        let mut next = address;
        while next < end {
            let region = match self.regions.at(next) {
                Some(it) if write && it.is_constant && it.is_writable() => {
                    self.let_code_change(it)?;
                    continue;
                }
                Some(it) if it.is_readable() && (!write || it.is_writable()) => it,
                Some(Region { absence: Some(Absence::Stale), .. }) => {
                    return Err(Stop::Unsupported);
                }
                // The kernel would use some of the bytes before the bad one.
                _ if next > address => return Err(Stop::Unsupported),
                _ => return Err(EFAULT.into()),
            };
            let last = page_up(end).min(region.end);
            let wanted = if write { READ_WRITE } else { PROT_READ };
            self.make_accessible(Region { start: page_down(next), end: last, ..region }, wanted)?;
            next = last;
        }
        Ok(Readable { address, length })
    }

    pub fn for_reading(&mut self, address: u64, length: u64) -> Result<Readable> {
        self.prepare(address, length, false)
    }

    pub fn bytes(&mut self, address: u64, length: u64) -> Result<&[u8]> {
        self.for_reading(address, length).map(|range| self.get(range))
    }

    /// Memory to fill. In a trace it loses its markings, unless a later event gives it some.
    pub fn bytes_mut(&mut self, address: u64, length: u64) -> Result<&mut [u8]> {
        let range = self.prepare(address, length, true)?;
        trace::record(EventKind::Overwritten, [address, length, 0]);
        // SAFETY: the range holds no Rust value, and nothing else uses it while `self` is borrowed.
        Ok(unsafe { &mut *range.as_pointer() })
    }

    pub fn read<T: Pod>(&mut self, address: u64) -> Result<T> {
        self.bytes(address, size_of::<T>() as u64).map(pod::from_bytes)
    }

    /// As `read`, for a pointer that may be null.
    pub fn read_optional<T: Pod>(&mut self, address: u64) -> Result<Option<T>> {
        if address == 0 { Ok(None) } else { self.read(address).map(Some) }
    }

    /// So many of the running program's words, which are as wide as its pointers.
    pub fn read_words<const N: usize>(&mut self, address: u64) -> Result<[u64; N]> {
        match cpu::is_32_bit() {
            true => self.read::<[u32; N]>(address).map(|words| words.map(u64::from)),
            false => self.read(address),
        }
    }

    pub fn read_word(&mut self, address: u64) -> Reply {
        self.read_words(address).map(|[word]| word)
    }

    pub fn write_word(&mut self, address: u64, word: u64) -> Result {
        self.write_bytes(address, &word.to_le_bytes()[..cpu::word_size() as usize])
    }

    pub fn write<T: Pod>(&mut self, address: u64, value: T) -> Result {
        self.write_bytes(address, pod::bytes_of(&value))
    }

    /// As `write`, for a pointer that may be null.
    pub fn write_optional<T: Pod>(&mut self, address: u64, value: T) -> Result {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    pub fn write_bytes(&mut self, address: u64, bytes: &[u8]) -> Result {
        self.bytes_mut(address, bytes.len() as u64).map(|into| into.copy_from_slice(bytes))
    }

    /// Copies within the program's memory, with the markings. The ranges may overlap.
    pub fn copy_out(&mut self, from: u64, to: u64, length: u64) -> Result {
        let source = self.for_reading(from, length)?.as_pointer().cast();
        let into = self.bytes_mut(to, length)?.as_mut_ptr();
        // SAFETY: both ranges were just checked, and neither is borrowed any more.
        unsafe { core::ptr::copy(source, into, length as usize) };
        trace::record(EventKind::Copied, [from, to, length]);
        Ok(())
    }

    /// Fills up to `length` bytes at `to` from a real descriptor, and returns how many.
    pub fn read_real(&mut self, real: u32, offset: u64, to: u64, length: u64) -> Reply {
        Ok(sys::fill(nr::PREAD64, [real.into(), 0, 0, offset], self.bytes_mut(to, length)?)?)
    }

    /// The system call that a thread with this `context` is making.
    #[inline]
    pub fn system_call(&mut self, context: &Context) -> SystemCall {
        SystemCall::of(context, |address| self.read(address).ok())
    }

    /// The first arguments of a function. Those that are not in registers lie from `stack` on.
    pub fn arguments_from<const N: usize>(&mut self, stack: u64) -> [u64; N] {
        use reg::{R8, R9, RCX, RDI, RDX, RSI};
        // Windows leaves room on the stack for those in registers too.
        let (registers, without_room): (&[usize], _) = match () {
            () if cpu::is_32_bit() => (&[], 0),
            () if self.is_windows => (&[RCX, RDX, R8, R9], 0),
            () => (&[RDI, RSI, RDX, RCX, R8, R9], 6),
        };
        core::array::from_fn(|index| match registers.get(index) {
            Some(&register) => cpu::register(register),
            None => {
                let offset = (index - without_room) as u64 * cpu::word_size();
                self.read_word(stack.wrapping_add(offset)).unwrap_or(0)
            }
        })
    }

    /// The same at a function's entry.
    pub fn arguments<const N: usize>(&mut self) -> [u64; N] {
        self.arguments_from(cpu::stack_pointer().wrapping_add(cpu::word_size()))
    }

    /// At a function's entry, where it returns to.
    pub fn return_address(&mut self) -> u64 {
        self.read_word(cpu::stack_pointer()).unwrap_or(0)
    }

    /// Makes the running thread return from the function that it is about to enter. In a 32-bit
    /// program, that takes so many `own_arguments` off the stack.
    pub fn return_with(&mut self, result: u64, own_arguments: u64) -> Next {
        let words = 1 + if cpu::is_32_bit() { own_arguments } else { 0 };
        Host.cpu.context.rip = self.return_address();
        trace::set_register(reg::RAX, result);
        trace::set_register(reg::RSP, cpu::stack_pointer() + words * cpu::word_size());
        Next::Dispatch
    }

    /// A string without its terminator, if it is shorter than `limit`.
    pub fn string(&mut self, address: u64, limit: u64) -> Result<Option<&[u8]>> {
        let mut length = 0;
        while length < limit {
            let at = address.wrapping_add(length);
            let rest_of_page = self.bytes(at, (PAGE - at % PAGE).min(limit - length))?;
            if let Some(end) = rest_of_page.iter().position(|&byte| byte == 0) {
                return Ok(Some(self.get(Readable { address, length: length + end as u64 })));
            }
            length += rest_of_page.len() as u64;
        }
        Ok(None)
    }

    /// A string that is shorter than the longest path.
    pub fn c_string(&mut self, address: u64) -> Result<&[u8]> {
        Ok(self.string(address, MAX_PATH as u64)?.ok_or(ENAMETOOLONG)?)
    }
}
