//! Calls about a descriptor itself, and those that make one without a path.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::OpenFile;
use crate::guest::prelude::*;
use crate::guest::process::Descriptor;

impl Kernel {
    pub fn descriptor_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, ..] = arguments;
        Some(match number {
            nr::CLOSE => self.close(first).map(|()| 0),
            nr::CLOSE_RANGE => self.close_range(first as u32, second as u32, third as u32),
            nr::DUP => self.duplicate_from(first, 0, false),
            nr::DUP2 if first as u32 == second as u32 => {
                self.open_file(first).map(|_| u64::from(first as u32)).map_err(Stop::from)
            }
            nr::DUP3 if first as u32 == second as u32 || third as u32 & !O_CLOEXEC != 0 => {
                Err(EINVAL.into())
            }
            nr::DUP2 => self.duplicate_as(first, second as u32, false),
            nr::DUP3 => self.duplicate_as(first, second as u32, third as u32 != 0),
            nr::PIPE => self.make_pipe(first, 0),
            nr::PIPE2 => self.make_pipe(first, second as u32),
            _ => return None,
        })
    }

    fn close_range(&mut self, first: u32, last: u32, flags: u32) -> Reply {
        const ON_EXEC: u32 = 4;
        fail_if(first > last, EINVAL)?;
        unsupported_if(flags & !ON_EXEC != 0)?;
        for number in first.into()..=u64::from(last).min(MAX_DESCRIPTORS as u64) {
            match self.process.descriptors.get(number) {
                Ok(descriptor) if flags & ON_EXEC != 0 => descriptor.close_on_exec = true,
                Ok(_) => self.close(number)?,
                Err(_) => {}
            }
        }
        Ok(0)
    }

    /// Gives the open file behind `number` another descriptor: the first free one from `lowest` on.
    pub fn duplicate_from(&mut self, number: u64, lowest: u32, close_on_exec: bool) -> Reply {
        let file = self.process.descriptors.get(number)?.file;
        let copy = self.process.descriptors.lowest_free(lowest as usize)?;
        self.assign_descriptor(copy, Descriptor { file, close_on_exec })
    }

    fn duplicate_as(&mut self, number: u64, copy: u32, close_on_exec: bool) -> Reply {
        let file = self.process.descriptors.get(number)?.file;
        fail_if(u64::from(copy) >= self.process.descriptors.limit[0], EBADF)?;
        if self.open_file(copy.into()).is_ok() {
            self.close(copy.into())?;
        }
        self.assign_descriptor(copy as usize, Descriptor { file, close_on_exec })
    }

    fn make_pipe(&mut self, to: u64, flags: u32) -> Reply {
        unsupported_if(flags & !(O_CLOEXEC | O_NONBLOCK) != 0)?;
        let ends = self.new_pipe(flags)?;
        self.add_pair(to, ends)
    }

    pub fn add_pair(&mut self, to: u64, ends: [OpenFile; 2]) -> Reply {
        let numbers = ends.map(|end| self.add_file(end));
        // The kernel would take back what it has done by now.
        let [Ok(first), Ok(second)] = numbers else { return Err(Stop::Unsupported) };
        let numbers = [first as u32, second as u32];
        self.process.memory.write(to, numbers).map_err(|_| Stop::Unsupported).map(|()| 0)
    }
}
