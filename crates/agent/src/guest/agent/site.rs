//! The site of in-memory runs: one execution of an instruction, at which a payload is put in.
//!
//! The host hooks the instruction, so that translated code enters the agent before it runs. The
//! agent counts those entries, and at the right one either stops for a snapshot or puts a payload
//! in and goes on. A second hook, where the site's function returns, takes the payload out again.

use super::payload::{Payload, buffer_pointer};
use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::Memory;
use crate::guest::run::input::BatchItem;

/// What happens when a run comes to the site.
#[derive(Clone, Copy)]
pub enum Arrival {
    Stop,
    Put(BatchItem),
}

#[derive(Clone, Copy)]
#[repr(u8)]
enum Phase {
    /// Hooks mean nothing.
    Disarmed,
    /// On the way, with this many executions of the site's instruction still to let pass.
    Before(u64, Arrival),
    /// The function has yet to return, in this thread, from this stack pointer.
    Inside { thread: u64, stack: u64 },
}

pub struct Site {
    phase: Phase,
    /// The depth of the snapshot that the way to the site starts from.
    depth: usize,
    /// For the site above each snapshot.
    payloads: [Payload; MAX_SNAPSHOTS],
}

impl Site {
    pub fn arm(&mut self, depth: usize, arrival: Arrival) {
        (self.depth, self.phase) = (depth, Phase::Before(Host.site.occurrence, arrival));
    }

    pub fn disarm(&mut self) {
        self.phase = Phase::Disarmed;
    }

    /// Tells the host where the function returns to, which payload changes nothing, and which pages are hot.
    pub fn describe(&mut self, memory: &mut Memory) -> Result {
        let slots = self.payloads[self.depth].read_original(memory)?;
        let buffer = match buffer_pointer(memory) {
            Some(pointer) => memory.bytes(pointer, Host.site.length.into())?,
            None => &[],
        };
        let output = &mut Host.output[0];
        let room = output.bytes.get_mut(..slots.len() + buffer.len()).ok_or(Full)?;
        room[..slots.len()].copy_from_slice(slots);
        room[slots.len()..].copy_from_slice(buffer);
        output.length = room.len() as u64;
        let (output, pages) =
            (&mut Host.output[1], (0..).map_while(|index| memory.pages.at(index)));
        output.length = 0;
        for (room, (address, _)) in output.bytes.as_chunks_mut().0.iter_mut().zip(pages) {
            *room = address.to_le_bytes();
            output.length += room.len() as u64;
        }
        Host.site.return_address = memory.return_address();
        Ok(())
    }

    /// Puts a payload in at the site above the snapshot at `depth`, where the running thread is.
    pub fn put_payload(&mut self, kernel: &mut Kernel, depth: usize, payload: BatchItem) -> Result {
        self.depth = depth;
        self.payloads[depth].put(&mut kernel.process.memory, payload, kernel.input.length())?;
        kernel.input.ends_run = Host.site.stop_at_input != 0;
        self.phase = match Host.site.undo_at_return {
            0 => Phase::Disarmed,
            _ => Phase::Inside { thread: kernel.process.thread().id, stack: cpu::stack_pointer() },
        };
        Ok(())
    }

    /// The hooked instruction at `address` is about to run.
    pub fn on_hook(&mut self, kernel: &mut Kernel, address: u64) -> Result<(), End> {
        Host.site.executions = Host.site.executions.wrapping_add(1);
        let payload = &mut self.payloads[self.depth];
        let done = match self.phase {
            Phase::Before(..) if address != Host.site.address => Ok(()),
            Phase::Before(0, Arrival::Stop) => return Err(End(Ending::AtSite, 0)),
            Phase::Before(0, Arrival::Put(item)) => {
                let read = payload.read_original(&mut kernel.process.memory).map(drop);
                read.and_then(|()| self.put_payload(kernel, self.depth, item))
            }
            Phase::Before(left, arrival) => {
                self.phase = Phase::Before(left - 1, arrival);
                Ok(())
            }
            Phase::Inside { thread, stack }
                if address == Host.site.return_address
                    && thread == kernel.process.thread().id
                    && stack < cpu::stack_pointer() =>
            {
                self.phase = Phase::Disarmed;
                payload.undo(&mut kernel.process.memory)
            }
            _ => Ok(()),
        };
        done.map_err(|_| End::OUT_OF_MEMORY)
    }
}
