//! Joining a process's descriptors to the kernel's open files.
//!
//! Real descriptors are never closed or written on the program's behalf, so there is nothing about
//! them to undo.

use super::open_file::{Object, OpenFile};
use crate::guest::kernel::{Kernel, Subject};
use crate::guest::prelude::*;
use crate::guest::process::Descriptor;

impl Kernel {
    /// The open file behind the descriptor `number`.
    pub fn open_file(&mut self, number: u64) -> Result<&mut OpenFile, Errno> {
        let index = self.process.descriptors.get(number)?.file;
        Ok(&mut self.files.open[usize::from(index)])
    }

    /// Makes `number`, which is free, refer to an open file.
    pub fn assign_descriptor(&mut self, number: usize, descriptor: Descriptor) -> Reply {
        self.process.descriptors.set(number, Some(descriptor))?;
        self.files.open[usize::from(descriptor.file)].references += 1;
        Ok(number as u64)
    }

    pub fn add_file_as(&mut self, number: usize, file: OpenFile) -> Reply {
        let close_on_exec = file.flags & O_CLOEXEC != 0;
        let file = OpenFile { flags: file.flags & !O_CLOEXEC, ..file };
        let open = &mut self.files.open;
        let index = open.iter().position(|file| file.references == 0).unwrap_or(open.len());
        match open.get_mut(index) {
            Some(unused) => *unused = file,
            None => open.push(file)?,
        }
        self.assign_descriptor(number, Descriptor { file: index as u16, close_on_exec })
    }

    pub fn add_file(&mut self, file: OpenFile) -> Reply {
        self.add_file_as(self.process.descriptors.lowest_free(0)?, file)
    }

    /// The open file behind `number`, for a call that needs more of it than its place and kind.
    pub fn file(&mut self, number: u64) -> Result<OpenFile> {
        let file = *self.open_file(number)?;
        self.subject = Subject::File(file.object, file.real);
        fail_if(file.flags & O_PATH != 0, EBADF)?;
        unsupported_if(matches!(file.object, Object::Opaque | Object::Ruleset))?;
        Ok(file)
    }

    pub fn close(&mut self, number: u64) -> Result {
        let index = self.process.descriptors.get(number)?.file;
        let files = &mut *self.files;
        let file = &mut files.open[usize::from(index)];
        file.references -= 1;
        let (file, is_last) = (*file, file.references == 0);
        // An epoll instance goes on watching a file that has another descriptor.
        unsupported_if(!is_last && files.watches.iter().any(|it| it.descriptor == number as u32))?;
        self.process.descriptors.set(number as u32 as usize, None)?;
        if is_last {
            files.watches.retain(|it| it.descriptor != number as u32 && it.epoll != index.into());
            self.note_closed(file)?;
        }
        Ok(())
    }
}
