//! Ending a run that the agent cannot model exactly, and telling the host what stood in the way.

use super::fs::{Object, OpenFile, watched_bit};
use super::{Kernel, Subject};
use crate::guest::linux::Path;
use crate::guest::prelude::*;
use crate::guest::process::Wait;

impl Kernel {
    /// Ends the run at the system call `number`.
    pub fn hand_over(&mut self, number: u64, arguments: [u64; 6]) -> End {
        let path = match self.subject {
            Subject::Nothing => None,
            Subject::Path(pointer) => {
                self.process.memory.c_string(pointer).ok().and_then(|it| Path::new(it).ok())
            }
            Subject::File(index) => {
                self.describe_open_file(self.files.open[usize::from(index)]).ok()
            }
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
        let may_tell = self.machine.event_sources.file_changes && self.files.has_changes;
        if may_tell { Err(End::unmodelled(Unmodelled::FileChange)) } else { Ok(()) }
    }

    /// Hands the run over if a read of `file` is about to wait for what a real process may write.
    pub fn check_no_other_writer(&self, file: OpenFile) -> Result {
        unsupported_if(self.is_shared_with_real(file) && file.flags & O_NONBLOCK == 0)
    }

    /// Whether another real process may have `file` too, or its other end.
    fn is_shared_with_real(&self, file: OpenFile) -> bool {
        self.machine.event_sources.other_processes && file.may_be_inherited
    }

    /// Fails if every thread waits, and what one waits for may come from another process. A server
    /// is taken to wait for its next client.
    pub fn check_idleness(&self) -> Result<(), End> {
        let waiting = self.process.all_threads().filter(|thread| thread.wait == Wait::Files);
        let watched = waiting.fold(0, |all, thread| all | thread.watched);
        let mut open = (0..).zip(self.files.open.iter()).filter(|(_, file)| file.references > 0);
        let may_wake = |(index, file): (u16, &OpenFile)| {
            watched & watched_bit(index) != 0
                && (self.is_shared_with_real(*file) || file.object == Object::Epoll)
        };
        if self.machine.event_sources.other_processes
            && !self.network.is_socket()
            && open.any(may_wake)
        {
            return Err(End::unmodelled(Unmodelled::OtherProcess));
        }
        self.check_event_sources()
    }
}
