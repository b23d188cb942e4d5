//! The payload of an in-memory run: the mutated bytes that are put into the program at the site.
//!
//! Its first bytes fill the *slots*, which are places in memory or in registers. The rest, if the
//! site has a buffer, goes into a new one of just that size, to which the program's registers are
//! pointed. In a trace the payload counts as input that follows the real one.

use crate::guest::cpu;
use crate::guest::prelude::*;
use crate::guest::process::Memory;
use crate::guest::run::input::BatchItem;
use crate::guest::run::trace;

pub struct Payload {
    item: BatchItem,
    /// What the slots held before it.
    original: [u8; MAX_OUTPUT],
    /// The old buffer's address, and the new one's.
    buffers: (u64, u64),
}

/// Where on the stack the argument lies that a `SiteLayout` names by the register `index`, if it does.
fn stack_slot(index: u32) -> Option<u64> {
    let position =
        u64::from(index % 16).checked_sub(reg::R8 as u64).filter(|_| cpu::is_32_bit())?;
    Some(cpu::stack_pointer() + (1 + position) * cpu::word_size())
}

/// Where the program's own buffer is, if the site has one.
pub fn buffer_pointer(memory: &mut Memory) -> Option<u64> {
    let in_register = *Host.cpu.context.general.get(Host.site.pointer_in as usize)?;
    stack_slot(Host.site.pointer_in).map_or(Some(in_register), |slot| memory.read_word(slot).ok())
}

/// Calls `visit` with each slot that `length` bytes cover, and the slot's place among those bytes.
/// Returns where the rest starts.
fn each_slot(
    length: usize,
    mut visit: impl FnMut(PayloadSlot, Range<usize>) -> Result,
) -> Result<usize> {
    let mut start = 0;
    for index in 0..MAX_SLOTS.min(Host.site.slot_count as usize) {
        let slot = Host.site.slots[index];
        let end = start + slot.length as usize;
        if end > length {
            return Ok(length);
        }
        visit(slot, start..end)?;
        start = end;
    }
    Ok(start)
}

impl Payload {
    /// Keeps what the slots hold now, and returns it.
    pub fn read_original(&mut self, memory: &mut Memory) -> Result<&[u8]> {
        let mut vectors = cpu::vectors();
        vectors.materialise();
        let length = each_slot(usize::MAX, |slot, range| {
            let room = self.original.get_mut(range).ok_or(Full)?;
            let (register, first) = register_and_byte(slot.address);
            let general = cpu::register(register).to_le_bytes();
            let bytes = (first..).zip(room.iter_mut());
            match SlotPlace::from_code(slot.place) {
                Some(SlotPlace::General) => bytes.for_each(|(at, byte)| *byte = general[at % 8]),
                Some(SlotPlace::Vector) => bytes
                    .for_each(|(at, byte)| *byte = vectors.0[VectorState::offset(register, at)]),
                _ => room.copy_from_slice(memory.bytes(slot.address, slot.length.into())?),
            }
            Ok(())
        })?;
        Ok(&self.original[..length])
    }

    /// Puts `item` in. A trace numbers its bytes from `first_offset` on.
    pub fn put(&mut self, memory: &mut Memory, item: BatchItem, first_offset: u64) -> Result {
        self.item = item;
        let bytes = item.bytes();
        let rest = each_slot(bytes.len(), |slot, range| {
            let offset = first_offset + range.start as u64;
            let event = fill_slot(memory, slot, &bytes[range])?;
            trace::record(event, [slot.address, offset, slot.length.into()]);
            Ok(())
        })?;
        if let Some(old) = buffer_pointer(memory) {
            let new = make_buffer(memory, &bytes[rest..], first_offset + rest as u64)?;
            self.buffers = (old, new);
        }
        trace::record_registers();
        Ok(())
    }

    /// Takes back the mutation, and only that: what the function did with it stays.
    pub fn undo(&self, memory: &mut Memory) -> Result {
        let mutated = self.item.bytes();
        let rest = each_slot(mutated.len(), |slot, range| {
            if SlotPlace::from_code(slot.place) != Some(SlotPlace::Memory) {
                return Ok(());
            }
            // The function may have freed the memory.
            let Ok(now) = memory.for_reading(slot.address, slot.length.into()) else {
                return Ok(());
            };
            for (at, index) in range.enumerate() {
                let original = self.original[index];
                if memory.get(now)[at] == mutated[index] && original != mutated[index] {
                    overwrite(memory, slot.address + at as u64, &[original])?;
                }
            }
            Ok(())
        })?;
        if Host.site.pointer_in == NO_REGISTER {
            return Ok(());
        }
        let ((old, new), mutated) = (self.buffers, &mutated[rest..]);
        let (old_length, new_length) = (u64::from(Host.site.length), mutated.len() as u64);
        let now = memory.for_reading(new, new_length.min(old_length))?;
        for at in 0..new_length.min(old_length) {
            if memory.get(now)[at as usize] != mutated[at as usize] {
                let _ = memory.copy_out(new + at, old + at, 1);
            }
        }
        // A parser often returns how far it got.
        let position = cpu::register(reg::RAX).wrapping_sub(new);
        if position <= new_length {
            trace::set_register(reg::RAX, old + position.min(old_length));
        }
        Ok(())
    }
}

/// Returns the event that tells a trace of it.
fn fill_slot(memory: &mut Memory, slot: PayloadSlot, bytes: &[u8]) -> Result<EventKind> {
    let (register, first) = register_and_byte(slot.address);
    match SlotPlace::from_code(slot.place) {
        Some(SlotPlace::General) => {
            let mut all = cpu::register(register).to_le_bytes();
            (first..).zip(bytes).for_each(|(at, &byte)| all[at % 8] = byte);
            Host.cpu.context.general[register] = cpu::to_word(u64::from_le_bytes(all));
            Ok(EventKind::InputInGeneral)
        }
        Some(SlotPlace::Vector) => {
            let mut vectors = cpu::vectors();
            vectors.materialise();
            for (at, &byte) in (first..).zip(bytes) {
                vectors.0[VectorState::offset(register, at)] = byte;
            }
            cpu::sanitise(&mut vectors);
            cpu::set_vectors(&vectors);
            Ok(EventKind::InputInVector)
        }
        _ => overwrite(memory, slot.address, bytes).map(|()| EventKind::Input),
    }
}

/// Writes even where the program may only read, as in an input file that it has mapped.
fn overwrite(memory: &mut Memory, address: u64, bytes: &[u8]) -> Result {
    let range = address..address.saturating_add(bytes.len() as u64);
    memory.with_write_access(range, |memory| memory.write_bytes(address, bytes))
}

/// Puts `bytes` in a new buffer that ends where its mapping does, and returns its address.
fn make_buffer(memory: &mut Memory, bytes: &[u8], offset: u64) -> Result<u64> {
    let &SiteLayout { pointer_in, length_in, end_in, terminated, .. } = &Host.site;
    let length = bytes.len() as u64;
    let size = length + u64::from(terminated != 0);
    // Every buffer ends at the same page, whose neighbour no run has ever been given.
    let arena = arena(Arena::Buffers);
    let end = arena.start.midpoint(arena.end);
    unsupported_if(size > end - arena.start)?;
    memory.add_zeroes(end - page_up(size.max(1))..end, READ_WRITE)?;
    let new = end - size;
    memory.write_bytes(new, bytes)?;
    trace::record(EventKind::Input, [new, offset, length]);
    for (index, value) in [(pointer_in, new), (length_in, length), (end_in, new + length)] {
        match stack_slot(index) {
            _ if index == NO_REGISTER => {}
            Some(slot) => memory.write_word(slot, value)?,
            None => trace::set_register(index as usize % 16, value),
        }
    }
    Ok(new)
}
