//! Calls that wait on a descriptor which another thread closes.
//!
//! Linux holds on to the open file until such a call is over. Here a call is made again when its
//! thread is woken, so the descriptor is put back for just that long.

use super::Caller;
use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Attempt, Descriptor, Wait};

impl Kernel {
    /// Gives each other thread that is in a call on the descriptor `number` a reference to its file.
    pub fn hold_for_waiters(&mut self, number: u64, file: u16) -> Result {
        let threads = &mut *self.process.threads;
        for (index, thread) in threads.all.iter_mut().enumerate() {
            let is_in_call = thread.wait == Wait::Files || thread.attempt != Attempt::First;
            if index == threads.current || !is_in_call || thread.held_file.is_some() {
                continue;
            }
            let call = self.process.memory.system_call(&thread.context);
            let [first, second, third, ..] = call.arguments.map(|it| it as u32 == number as u32);
            match call.number {
                nr::READ
                | nr::READV
                | nr::PREADV2
                | nr::PWRITEV2
                | nr::RECVFROM
                | nr::WRITE
                | nr::WRITEV
                | nr::SENDTO
                | nr::SENDMSG
                | nr::EPOLL_WAIT
                | nr::EPOLL_PWAIT
                | nr::FLOCK
                    if first =>
                {
                    thread.held_file = Some(file);
                    self.files.open[usize::from(file)].references += 1;
                }
                // These give out descriptors, or name two.
                nr::ACCEPT
                | nr::ACCEPT4
                | nr::RECVMSG
                | nr::RECVMMSG
                | nr::SENDMMSG
                | nr::EPOLL_PWAIT2
                | nr::FCNTL => unsupported_if(first)?,
                nr::SENDFILE | nr::TEE => unsupported_if(first || second)?,
                nr::SPLICE => unsupported_if(first || third)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes the running thread's call again, on the `file` that it holds.
    pub(super) fn perform_on_held(&mut self, file: u16) -> Result<Caller> {
        let number = self.process.memory.system_call(&Host.cpu.context).arguments[0] as u32;
        let present = self.process.descriptors.get(number.into()).ok().copied();
        self.process
            .descriptors
            .set(number as usize, Some(Descriptor { file, close_on_exec: false }))?;
        let caller = self.perform();
        self.process.descriptors.set(number as usize, present)?;
        if caller.as_ref().is_ok_and(|caller| *caller != Caller::Waits) {
            self.process.thread().held_file = None;
            self.release_file(file)?;
        }
        Ok(caller?)
    }

    /// Lets go of the files that the running process's threads hold, as those are about to end.
    pub fn release_held_files(&mut self) -> Result {
        while let Some(file) =
            self.process.threads.all.iter_mut().find_map(|it| it.held_file.take())
        {
            self.release_file(file)?;
        }
        Ok(())
    }
}
