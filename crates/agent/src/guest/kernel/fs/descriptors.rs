//! Joining a process's descriptors to the kernel's open files.
//!
//! Real descriptors are never closed or written on the program's behalf, so there is nothing about
//! them to undo.

use super::files::FileId;
use super::locks::LockOwner;
use super::names::{Location, Place};
use super::open_file::{Object, OpenFile};
use super::watches::watched_bit;
use crate::guest::kernel::{Kernel, Subject};
use crate::guest::prelude::*;
use crate::guest::process::Descriptor;

impl Kernel {
    /// The open file behind the descriptor `number`.
    pub fn open_file(&mut self, number: u64) -> Result<&mut OpenFile, Errno> {
        let index = self.process.descriptors.get(number)?.file;
        Ok(&mut self.files.open[usize::from(index)])
    }

    /// The file behind the descriptor `number`, and the name that it was opened by.
    pub fn locate_descriptor(&mut self, number: u64) -> Result<Location> {
        let index = self.process.descriptors.get(number)?.file;
        let file = &self.files.open[usize::from(index)];
        Ok(match (file.location, file.object) {
            (Some(location), _) => location,
            (None, Object::Node(node)) => Location::nameless(FileId::Node(node)),
            (None, _) => Location::nameless(FileId::Open(index)),
        })
    }

    /// An open file for a real descriptor that is never closed, with what is known of its name.
    pub fn open_file_for(&mut self, object: Object, real: u32, flags: u32) -> Result<OpenFile> {
        let mut file = OpenFile::new(object, real, flags);
        if matches!(object, Object::Real | Object::Node(_)) || object.is_device() {
            let named = self.real.identify(real)?;
            let id = if let Object::Node(node) = object {
                FileId::Node(node)
            } else {
                self.current(named)?
            };
            if let (Object::Real, FileId::Node(node)) = (object, id) {
                file.object = Object::Node(node);
            }
            file.location = Some(Location { file: id, place: Place::Real(named) });
        }
        Ok(file)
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
        let index = self.process.descriptors.get(number)?.file;
        self.subject = Subject::File(index);
        self.process.thread().watched |= watched_bit(index);
        fail_if(file.flags & O_PATH != 0, EBADF)?;
        unsupported_if(matches!(file.object, Object::Opaque | Object::Ruleset))?;
        Ok(file)
    }

    pub fn close(&mut self, number: u64) -> Result {
        let index = self.process.descriptors.get(number)?.file;
        if self.process.threads.all.len() > 1 {
            self.hold_for_waiters(number, index)?;
        }
        self.process.descriptors.set(number as u32 as usize, None)?;
        self.release_locks(LockOwner::Process(self.process.id()), index)?;
        self.release_file(index)
    }

    /// Takes one reference from the open file at `index`.
    pub fn release_file(&mut self, index: u16) -> Result {
        let file = &mut self.files.open[usize::from(index)];
        file.references -= 1;
        let file @ OpenFile { references: 0, .. } = *file else { return Ok(()) };
        self.files.watches.retain(|it| ![it.file, it.epoll].contains(&index.into()));
        self.files.has_closed_socket |=
            file.may_be_inherited && file.socket.is_some_and(|kind| kind.0 != UNIX);
        self.files.timers.retain(|timer| timer.file != index);
        self.files.bound.retain(|socket| socket.file != index);
        self.files.rings.retain(|ring| ring.file != index);
        self.release_locks(LockOwner::OpenFile(index), index)?;
        self.release_locks(LockOwner::Flock(index), index)?;
        match file.object {
            Object::Pipe(node) => self.note_pipe_closed(node),
            Object::Pair { from, to } => self.note_pair_closed(file, from, to),
            Object::Netlink { node, .. } => self.clear_queue(node),
            _ => Ok(()),
        }
    }
}
