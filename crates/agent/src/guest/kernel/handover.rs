//! Ending a run that the agent cannot model exactly, and telling the host what stood in the way.

use super::fs::Object;
use super::{EventSources, Kernel, Subject};
use crate::guest::linux::Path;
use crate::guest::prelude::*;
use crate::guest::process::Wait;

impl Kernel {
    /// Ends the run at the system call `number`.
    pub fn hand_over(&mut self, number: u64, arguments: [u64; 6]) -> End {
        let path = match self.subject {
            Subject::Nothing => None,
            Subject::Path(pointer) => {
                self.process.memory.c_string(pointer).ok().map(Path::shortened)
            }
            Subject::File(Object::Node(node), _) => self.files.name_of(node).map(Path::shortened),
            Subject::File(_, real) => Path::behind(real).ok(),
        };
        Host.handover.set(path.as_ref().map_or(&[], Path::text), arguments);
        End(Ending::UnsupportedCall, number as u32)
    }

    /// Ends the run at the instruction that the running thread has come to.
    pub fn hand_over_instruction(&mut self) -> End {
        const MAX_INSTRUCTION: u64 = 15;
        let address = Host.cpu.context.rip;
        let length = self.process.memory.readable(address, MAX_INSTRUCTION);
        let bytes = self.process.memory.bytes(address, length).unwrap_or_default();
        Host.handover.set(bytes, [address, 0, 0, 0, 0, 0]);
        End(Ending::UnsupportedInstruction, 0)
    }

    /// Fails if a descriptor that was silent at the snapshot may have something to say by now.
    pub fn check_event_sources(&self) -> Result<(), End> {
        let EventSources { signals, file_changes, .. } = self.machine.event_sources;
        let has_pending = || {
            self.process.signals.pending.set != 0
                || self.process.threads.all.iter().any(|it| it.pending.set != 0)
        };
        if self.clock.now() >= self.clock.other_timer {
            Err(End::unmodelled(Unmodelled::Timer))
        } else if signals && has_pending() {
            Err(End::unmodelled(Unmodelled::Signal))
        } else if file_changes && self.files.has_changes {
            Err(End::unmodelled(Unmodelled::FileChange))
        } else {
            Ok(())
        }
    }

    /// Fails if every thread waits, and what one waits for may come from another process. A server
    /// is taken to wait for its next client.
    pub fn check_idleness(&self) -> Result<(), End> {
        let waits_for_files =
            self.process.threads.all.iter().any(|thread| thread.wait == Wait::Files);
        let is_server = self.network.is_present();
        if self.machine.event_sources.other_processes && waits_for_files && !is_server {
            return Err(End::unmodelled(Unmodelled::OtherProcess));
        }
        self.check_event_sources()
    }
}
