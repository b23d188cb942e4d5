//! Shortening a read that asks for far more than its file has.
//!
//! Before it reads, Wine writes to each page of the buffer to see that it may. For a buffer of
//! megabytes, restoring those pages would take most of a run. The result is the same with a length just
//! above the file's, so that is what `NtReadFile` gets once its handle's file is known.

use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::Object;
use crate::guest::prelude::*;

/// A read is left alone unless this much is saved.
const MIN_SAVING: u64 = 16 * PAGE;

/// The positions of `NtReadFile`'s arguments.
const BUFFER: usize = 5;
const LENGTH: usize = 6;

/// Which file a handle stands for is learnt from the system call that Wine makes of a read.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    /// The handle and the buffer of the last `NtReadFile`, until that call.
    pending: Option<[u64; 2]>,
    /// A handle, and the descriptor that Wine keeps for it until it is closed.
    known: Option<[u64; 2]>,
}

impl Kernel {
    /// The running thread is about to enter `NtReadFile`.
    pub(super) fn shorten_read(&mut self) -> Result {
        let arguments: [u64; LENGTH + 1] = self.process.memory.arguments();
        let (handle, buffer, length) =
            (arguments[0], arguments[BUFFER], u64::from(arguments[LENGTH] as u32));
        self.reads.pending = Some([handle, buffer]);
        let Some([_, descriptor]) =
            self.reads.known.filter(|it| it[0] == handle && length > MIN_SAVING)
        else {
            return Ok(());
        };
        let Object::Node(node) = self.file(descriptor)?.object else { return Ok(()) };
        let (enough, memory) = (self.node_size(node) + 1, &mut self.process.memory);
        let is_writable = memory
            .regions
            .at(buffer)
            .is_some_and(|it| it.protection & PROT_WRITE != 0 && length <= it.end - buffer);
        if is_writable && enough + MIN_SAVING <= length {
            memory.write(
                cpu::stack_pointer() + (1 + LENGTH as u64) * cpu::word_size(),
                enough as u32,
            )?;
        }
        Ok(())
    }

    /// A Windows program is about to make a system call.
    pub fn follow_reads(&mut self, number: u64, [descriptor, buffer, ..]: Arguments) {
        let Reads { pending, known } = &mut *self.reads;
        match number {
            _ if self.process.attributes.is_wine_server => {}
            nr::READ | nr::PREAD64
                if let Some([handle, _]) = pending.take_if(|it| it[1] == buffer) =>
            {
                *known = Some([handle, descriptor]);
            }
            nr::CLOSE => *known = known.filter(|it| it[1] != descriptor),
            _ => {}
        }
    }
}
