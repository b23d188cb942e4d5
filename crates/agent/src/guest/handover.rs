//! Ending a run that the agent cannot model exactly, and telling the host what stood in the way.

use super::access::Readable;
use super::descriptors::Object;
use super::lookup::Path;
use super::threads::Wait;
use super::{Agent, End};
use crate::layout::{Ending, Unforeseen};

/// What the running system call is about.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Subject {
    Nothing,
    /// The path at this address in the program's memory.
    Path(u64),
    /// An open file, and its real descriptor.
    File(Object, u32),
}

/// What was left at the snapshot that can make something happen, in a way that is not modelled.
pub struct Disturbances {
    /// When the first timer other than the alarm expires; `u64::MAX` for never.
    pub timer: u64,
    /// Whether there is a signalfd.
    pub signals: bool,
    /// Whether an inotify instance watches anything.
    pub file_changes: bool,
    /// Whether another process may write to one of the program's pipes or sockets.
    pub other_processes: bool,
}

pub fn unforeseen(what: Unforeseen) -> End {
    End(Ending::Unforeseen, what as u32)
}

impl Agent {
    /// Ends the run at the system call `number`.
    pub fn hand_over(&mut self, number: u64, arguments: [u64; 6]) -> End {
        let path = match self.subject {
            Subject::Nothing => None,
            Subject::Path(pointer) => {
                self.c_string(pointer).ok().map(|text| Path::shortened(self.memory.get(text)))
            }
            Subject::File(Object::Node(node), _) => {
                self.world.files.name_of(node).map(Path::shortened)
            }
            Subject::File(_, real) => Path::behind(real).ok(),
        };
        self.host.handover.set(path.as_ref().map_or(&[], Path::text), arguments);
        End(Ending::UnsupportedCall, number as u32)
    }

    /// Ends the run at the instruction that the running thread has come to.
    pub fn hand_over_instruction(&mut self) -> End {
        const MAX_INSTRUCTION: u64 = 15;
        let address = self.host.cpu.context.rip;
        let bytes = self.for_reading(address, self.readable(address, MAX_INSTRUCTION));
        let bytes = self.memory.get(bytes.unwrap_or(Readable::EMPTY));
        self.host.handover.set(bytes, [address, 0, 0, 0, 0, 0]);
        End(Ending::UnsupportedInstruction, 0)
    }

    /// Fails if a descriptor that was silent at the snapshot may have something to say by now.
    pub fn check_silence(&self) -> Result<(), End> {
        let Disturbances { timer, signals, file_changes, .. } = self.machine.disturbances;
        let has_pending = || {
            self.world.state.pending.set != 0
                || self.world.threads.iter().any(|it| it.pending.set != 0)
        };
        if self.now() >= timer {
            Err(unforeseen(Unforeseen::Timer))
        } else if signals && has_pending() {
            Err(unforeseen(Unforeseen::Signal))
        } else if file_changes && self.world.files.has_changes {
            Err(unforeseen(Unforeseen::FileChange))
        } else {
            Ok(())
        }
    }

    /// Fails if every thread waits, and what one waits for may come from another process. A server
    /// is taken to wait for its next client.
    pub fn check_idleness(&self) -> Result<(), End> {
        let waits_for_files = self.world.threads.iter().any(|thread| thread.wait == Wait::Files);
        let is_server = self.world.state.network.is_present();
        if self.machine.disturbances.other_processes && waits_for_files && !is_server {
            return Err(unforeseen(Unforeseen::OtherProcess));
        }
        self.check_silence()
    }
}
