//! In-memory runs: a second snapshot inside a run, and the payload that is put in there.

use super::access::Readable;
use super::calls::Stop;
use super::memory::{page_down, page_up};
use super::regions::Region;
use super::switch;
use super::sys::READ_WRITE;
use super::{Agent, End};
use crate::layout::{
    Ending, EventKind, MAX_OUTPUT, MAX_SLOTS, NO_REGISTER, PayloadSlot, Place, VectorState, reg,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Hooks mean nothing.
    Passive,
    /// On the way to the site, to stop there.
    Seeking,
    /// On the way to the site, to put the payload in and go on.
    Passing,
    /// Behind the site; the function has yet to return.
    Inside,
    /// Behind the site, with nothing left to undo.
    Behind,
}

pub struct Site {
    /// Whether runs go back to the site rather than to the first snapshot.
    pub entered: bool,
    phase: Phase,
    /// Executions of the site's instruction still to let pass.
    countdown: u64,
    /// The payload's address and length.
    payload: (u64, u64),
    /// What the slots held before it.
    original: [u8; MAX_OUTPUT],
    /// The thread that passed the site, and its stack pointer there.
    caller: (u64, u64),
    /// The old buffer's address, and the new one's with its length.
    buffers: (u64, u64, u64),
}

impl Agent {
    /// Runs to the site and keeps the state there. The result says whether it was reached.
    pub fn enter_site(&mut self) {
        self.aim_at_site(Phase::Seeking);
        self.guard_heap(true);
        let mut end = self.run_input(self.item(0));
        self.site.phase = Phase::Passive;
        if end.0 == Ending::AtSite && self.keep_site().is_err() {
            end = End(Ending::OutOfMemory, 0);
        }
        self.job.keep_probes = 1;
        self.report(end);
        self.clear_coverage();
        if end.0 != Ending::AtSite {
            self.leave_site();
        }
    }

    fn keep_site(&mut self) -> Result<(), Stop> {
        let mut length = self.read_slots()?;
        self.host.output[0].bytes[..length].copy_from_slice(&self.site.original[..length]);
        if let Some(pointer) = self.register(self.host.site.pointer_in) {
            let buffer = self.for_reading(pointer, self.host.site.length.into())?;
            let buffer = self.memory.get(buffer);
            let room = self.host.output[0].bytes.get_mut(length..length + buffer.len());
            room.ok_or(Stop::Unsupported)?.copy_from_slice(buffer);
            length += buffer.len();
        }
        self.host.output[0].length = length as u64;
        self.host.site.return_address = self.read(self.stack_pointer()).unwrap_or(0);
        self.refuel().map_err(Stop::End)?;
        self.save_thread();
        self.keep_memory_as_site()?;
        self.keep_coverage_as_baseline();
        self.lookups.keep_borrowed(true);
        self.at_site.copy_from(&self.world);
        self.site.entered = true;
        Ok(())
    }

    pub fn leave_site(&mut self) {
        self.site.entered = false;
        self.world.has_rare_changes = true;
        self.forget_memory_at_site();
        self.lookups.keep_borrowed(false);
        self.restore();
    }

    /// Runs on from the site with a payload.
    pub fn run_payload(&mut self, payload: (u64, u64)) -> End {
        self.start_from_baseline();
        self.begin_run();
        self.site.payload = payload;
        let end = if self.put_payload().is_ok() { self.run() } else { End(Ending::OutOfMemory, 0) };
        self.site.phase = Phase::Passive;
        end
    }

    /// Runs an input from the first snapshot, with a payload put in at the site.
    pub fn run_through_site(&mut self) {
        self.aim_at_site(Phase::Passing);
        self.guard_heap(true);
        self.site.payload = self.item(1);
        let end = self.run_input(self.item(0));
        self.site.phase = Phase::Passive;
        self.report(end);
        self.restore();
    }

    fn aim_at_site(&mut self, phase: Phase) {
        (self.site.phase, self.site.countdown) = (phase, self.host.site.occurrence);
    }

    pub fn on_hook(&mut self, address: u64) -> Result<(), End> {
        let phase = self.site.phase;
        let done = match phase {
            Phase::Seeking | Phase::Passing if address == self.host.site.address => {
                if self.site.countdown > 0 {
                    self.site.countdown -= 1;
                    return Ok(());
                }
                if self.site.phase == Phase::Seeking {
                    return Err(End(Ending::AtSite, 0));
                }
                self.read_slots().and_then(|_| self.put_payload())
            }
            Phase::Inside
                if address == self.host.site.return_address
                    && self.site.caller.0 == self.thread().id
                    && self.site.caller.1 < self.stack_pointer() =>
            {
                self.site.phase = Phase::Behind;
                self.undo_payload()
            }
            _ => Ok(()),
        };
        done.map_err(|_| End(Ending::OutOfMemory, 0))
    }

    /// Notes that the program gets input bytes, which may be where an in-memory run ends.
    pub fn note_input_taken(&mut self) -> Result<(), Stop> {
        let is_behind = matches!(self.site.phase, Phase::Inside | Phase::Behind);
        if is_behind && self.host.site.stop_at_input != 0 {
            return Err(Stop::End(End(Ending::Finished, 0)));
        }
        self.world.state.has_taken_input = true;
        self.host.heap.has_taken_input = 1;
        self.world.state.idle_spells = 0;
        Ok(())
    }

    pub fn stack_pointer(&self) -> u64 {
        self.host.cpu.context.general[reg::RSP]
    }

    fn register(&self, index: u32) -> Option<u64> {
        self.host.cpu.context.general.get(index as usize).copied()
    }

    fn slot(&self, index: usize) -> Option<PayloadSlot> {
        self.host.site.slots[..MAX_SLOTS.min(self.host.site.slot_count as usize)]
            .get(index)
            .copied()
    }

    /// Copies the slots' bytes to `site.original`, and returns how many they are.
    fn read_slots(&mut self) -> Result<usize, Stop> {
        let mut vectors = self.vectors();
        vectors.materialise();
        let (mut index, mut offset) = (0, 0);
        while let Some(PayloadSlot { place, length, address }) = self.slot(index) {
            let (register, first) = (address as usize / 32 % 16, address as usize % 32);
            let memory = match Place::from_code(place) {
                Some(Place::Memory) => self.for_reading(address, length.into())?,
                _ => Readable::EMPTY,
            };
            let memory = self.memory.get(memory);
            let general = self.host.cpu.context.general[register].to_le_bytes();
            let room = self.site.original.get_mut(offset..offset + length as usize);
            for (at, byte) in room.ok_or(Stop::Unsupported)?.iter_mut().enumerate() {
                *byte = match Place::from_code(place) {
                    Some(Place::General) => general[(first + at) % 8],
                    Some(Place::Vector) => vectors.0[VectorState::offset(register, first + at)],
                    _ => memory[at],
                };
            }
            (index, offset) = (index + 1, offset + length as usize);
        }
        Ok(offset)
    }

    /// Calls `visit` with each slot that the payload covers, the slot's offset in it and its bytes.
    /// Returns the offset of the rest.
    fn each_filled_slot(
        &mut self,
        mut visit: impl FnMut(&mut Self, PayloadSlot, usize, Readable) -> Result<(), Stop>,
    ) -> Result<usize, Stop> {
        let (payload, size) = self.site.payload;
        let (mut index, mut offset) = (0, 0);
        while let Some(slot) = self.slot(index) {
            let end = offset + slot.length as usize;
            if end as u64 > size {
                return Ok(size as usize);
            }
            let bytes = Readable::in_batch(payload + offset as u64, slot.length.into());
            visit(self, slot, offset, bytes)?;
            (index, offset) = (index + 1, end);
        }
        Ok(offset)
    }

    fn put_payload(&mut self) -> Result<(), Stop> {
        let rest = self.each_filled_slot(Self::fill_slot)? as u64;
        if let Some(old) = self.register(self.host.site.pointer_in) {
            self.replace_buffer(old, rest)?;
        }
        self.record_registers();
        self.site.caller = (self.thread().id, self.stack_pointer());
        let undoes = self.host.site.undo_at_return != 0;
        self.site.phase = if undoes { Phase::Inside } else { Phase::Behind };
        Ok(())
    }

    fn fill_slot(&mut self, slot: PayloadSlot, offset: usize, new: Readable) -> Result<(), Stop> {
        let bytes = self.memory.get(new);
        let (register, first) = (slot.address as usize / 32 % 16, slot.address as usize % 32);
        let event = match Place::from_code(slot.place) {
            Some(Place::General) => {
                let value = &mut self.host.cpu.context.general[register];
                let mut all = value.to_le_bytes();
                bytes.iter().enumerate().for_each(|(at, &byte)| all[(first + at) % 8] = byte);
                *value = u64::from_le_bytes(all);
                EventKind::InputInGeneral
            }
            Some(Place::Vector) => {
                let mut vectors = self.vectors();
                vectors.materialise();
                vectors.0[VectorState::HEADER] |= 6 & self.machine.vector_components;
                for (at, &byte) in bytes.iter().enumerate() {
                    vectors.0[VectorState::offset(register, first + at)] = byte;
                }
                switch::set_vectors(&vectors);
                EventKind::InputInVector
            }
            _ => {
                self.overwrite(slot.address, slot.length.into(), |agent| {
                    agent.write_from(new, slot.address)
                })?;
                EventKind::Input
            }
        };
        self.record(event, [slot.address, self.input.1 + offset as u64, slot.length.into()]);
        Ok(())
    }

    /// Has `write` write `length` bytes at `address` even if the program may only read there, as in
    /// an input file that it has mapped.
    fn overwrite(
        &mut self,
        address: u64,
        length: u64,
        write: impl Fn(&mut Self) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        if write(self).is_ok() {
            return Ok(());
        }
        let pages = page_down(address)..page_up(address.saturating_add(length));
        let part = self.world.regions.first_in(pages).ok_or(Stop::Unsupported)?;
        self.protect(part, READ_WRITE)?;
        write(self)?;
        Ok(self.protect(Region { protection: READ_WRITE, ..part }, part.protection)?)
    }

    /// Puts the payload from `offset` on in a new buffer that ends where its mapping does.
    fn replace_buffer(&mut self, old: u64, offset: u64) -> Result<(), Stop> {
        let length = self.site.payload.1 - offset;
        let size = length + u64::from(self.host.site.terminated != 0);
        let mapping = page_up(size.max(1));
        // Every size ends at the same page, whose neighbour no run has ever been given.
        let end = self.machine.guarded_end;
        self.add_lazy(end - mapping..end)?;
        let new = end - size;
        self.write_from(Readable::in_batch(self.site.payload.0 + offset, length), new)?;
        self.record(EventKind::Input, [new, self.input.1 + offset, length]);
        self.site.buffers = (old, new, length);
        let site = &self.host.site;
        for (index, value) in
            [(site.pointer_in, new), (site.length_in, length), (site.end_in, new + length)]
        {
            if index != NO_REGISTER {
                self.set_register(index as usize % 16, value);
            }
        }
        Ok(())
    }

    /// Takes back the mutation, and only that: what the function did with it stays.
    fn undo_payload(&mut self) -> Result<(), Stop> {
        let rest = self.each_filled_slot(|agent, slot, offset, mutated| {
            // The function may have freed the memory.
            let now = match Place::from_code(slot.place) {
                Some(Place::Memory) => agent.for_reading(slot.address, slot.length.into()).ok(),
                _ => None,
            };
            let Some(now) = now else { return Ok(()) };
            for at in 0..slot.length as usize {
                let (original, mutated) =
                    (agent.site.original[offset + at], agent.memory.get(mutated)[at]);
                if agent.memory.get(now)[at] == mutated && original != mutated {
                    let address = slot.address + at as u64;
                    agent.overwrite(address, 1, |agent| agent.write(address, original))?;
                }
            }
            Ok(())
        })?;
        if self.host.site.pointer_in == NO_REGISTER {
            return Ok(());
        }
        let (old, new, length) = self.site.buffers;
        let old_length = u64::from(self.host.site.length);
        let common = length.min(old_length);
        let mutated = Readable::in_batch(self.site.payload.0 + rest as u64, common);
        let now = self.for_reading(new, common)?;
        for at in 0..common as usize {
            if self.memory.get(now)[at] != self.memory.get(mutated)[at] {
                let _ = self.copy_out(new + at as u64, old + at as u64, 1);
            }
        }
        // A parser often returns how far it got.
        let position = self.host.cpu.context.general[reg::RAX].wrapping_sub(new);
        if position <= length {
            self.set_register(reg::RAX, old + position.min(old_length));
        }
        Ok(())
    }
}
