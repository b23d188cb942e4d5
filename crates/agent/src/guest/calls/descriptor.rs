//! Calls about a descriptor itself, and those that make one without a path.

use super::super::Agent;
use super::super::files::{Descriptor, Object, OpenFile};
use super::super::lookup::Found;
use super::super::sys::{
    self, EBADF, EINVAL, ENOTDIR, ENOTTY, ENXIO, ESPIPE, O_ACCMODE, O_APPEND, O_CLOEXEC,
    O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY, S_IFIFO, S_IFREG, S_IFSOCK, Stat, nr,
};
use super::{Arguments, Reply, Stop};
use crate::layout::MAX_DESCRIPTORS;

impl Agent {
    pub(super) fn descriptor_call(&mut self, number: u64, arguments: Arguments) -> Option<Reply> {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::CLOSE => self.close(first),
            nr::CLOSE_RANGE => self.close_range(first as u32, second as u32, third),
            nr::LSEEK => self.seek(first, second as i64, third as u32),
            nr::FSTAT => self.fstat(first).and_then(|stat| self.write(second, stat)).map(|()| 0),
            nr::DUP => self.duplicate(first, self.world.files.lowest_free(0), false),
            nr::DUP2 if first == second => self.fstat(first).map(|_| first),
            nr::DUP3 if first == second => Err(EINVAL.into()),
            nr::DUP2 => self.duplicate(first, second as u32 as usize, false),
            nr::DUP3 => {
                self.duplicate(first, second as u32 as usize, third as u32 & O_CLOEXEC != 0)
            }
            nr::FCNTL => self.control(first, second as u32, third),
            nr::IOCTL => self.device_control(first, second as u32, third),
            nr::FTRUNCATE => self.truncate(first, |_| second),
            nr::FALLOCATE if second == 0 => {
                self.truncate(first, |size| size.max(third.saturating_add(fourth)))
            }
            nr::GETDENTS64 => self.list_folder(first, second, third as u32),
            nr::FSTATFS => self.file_system_of(first, second),
            nr::PIPE => self.make_pipe(first, 0),
            nr::PIPE2 => self.make_pipe(first, second as u32),
            nr::EVENTFD => self.make_counter(first, 0),
            nr::EVENTFD2 => self.make_counter(first, second as u32),
            nr::MEMFD_CREATE => self.new_node(S_IFREG | 0o777).and_then(|node| {
                let flags = O_RDWR | if second & 1 != 0 { O_CLOEXEC } else { 0 };
                Ok(self.world.files.add(OpenFile::new(Object::Node(node), None, flags))?)
            }),
            nr::FLOCK
            | nr::FSYNC
            | nr::FDATASYNC
            | nr::FADVISE
            | nr::READAHEAD
            | nr::FCHMOD
            | nr::FCHOWN => self.world.files.get(first).map(|_| 0).map_err(Stop::from),
            _ => return None,
        })
    }

    fn close(&mut self, number: u64) -> Reply {
        let object = self.world.files.get(number)?.object;
        self.world.files.close(number)?;
        if matches!(object, Object::Pipe { .. }) {
            self.note_pipe_ends_changed();
        }
        Ok(0)
    }

    pub(super) fn note_pipe_ends_changed(&mut self) {
        let pipes =
            self.world.files.in_use().filter(|file| matches!(file.object, Object::Pipe { .. }));
        pipes.for_each(|pipe| pipe.changes += 1);
        self.wake_file_waiters();
    }

    fn close_range(&mut self, first: u32, last: u32, flags: u64) -> Reply {
        const ON_EXEC: u64 = 4;
        for number in first.into()..=u64::from(last).min(MAX_DESCRIPTORS as u64) {
            match self.world.files.descriptor(number) {
                Ok(descriptor) if flags & ON_EXEC != 0 => descriptor.close_on_exec = true,
                Ok(_) => drop(self.close(number)?),
                Err(_) => {}
            }
        }
        Ok(0)
    }

    pub(super) fn fstat(&mut self, number: u64) -> Result<Stat, Stop> {
        let file = *self.world.files.get(number)?;
        Ok(match (file.object, file.real) {
            (Object::Node(node), _) => self.stat_of(Found::Node(node)),
            (Object::Output(stream), _) => {
                let stat = self.machine.outputs[usize::from(stream)].map(|output| output.0);
                let stat = stat.ok_or(EBADF)?;
                if stat.kind() == S_IFREG { Stat { size: file.offset, ..stat } } else { stat }
            }
            (_, Some(real)) => sys::fstat(real.into())?,
            (Object::Pipe { from, to }, _) if from.is_none() || to.is_none() => {
                self.made_up_stat(S_IFIFO)
            }
            (Object::Counter { .. } | Object::Epoll, _) => self.made_up_stat(0),
            _ => self.made_up_stat(S_IFSOCK),
        })
    }

    fn seek(&mut self, number: u64, distance: i64, whence: u32) -> Reply {
        const START: u32 = 0;
        const CURRENT: u32 = 1;
        const END: u32 = 2;
        const DATA: u32 = 3;
        const HOLE: u32 = 4;
        let file = *self.world.files.get(number)?;
        let is_pipe =
            matches!(file.object, Object::Output(_)) && self.fstat(number)?.kind() == S_IFIFO;
        if is_pipe || !file.object.can_seek() {
            return Err(ESPIPE.into());
        } else if matches!(file.object, Object::Null | Object::Zeroes | Object::Random) {
            return Ok(0);
        }
        let size = if whence >= END { self.fstat(number)?.size } else { 0 };
        let offset = match whence {
            START => 0_u64.checked_add_signed(distance),
            CURRENT => file.offset.checked_add_signed(distance),
            END => size.checked_add_signed(distance),
            DATA | HOLE if distance as u64 >= size => return Err(ENXIO.into()),
            DATA => Some(distance as u64),
            HOLE => Some(size),
            _ => None,
        };
        let offset = offset.filter(|&offset| offset <= i64::MAX as u64).ok_or(EINVAL)?;
        self.world.files.get(number)?.offset = offset;
        Ok(offset)
    }

    fn duplicate(&mut self, number: u64, copy: usize, close_on_exec: bool) -> Reply {
        let file = self.world.files.descriptor(number)?.file;
        if copy >= MAX_DESCRIPTORS {
            return Err(Stop::Unsupported);
        }
        Ok(self.world.files.assign(copy, Descriptor { file, close_on_exec })?)
    }

    fn control(&mut self, number: u64, command: u32, argument: u64) -> Reply {
        const DUPLICATE: u32 = 0;
        const DUPLICATE_CLOSING: u32 = 1030;
        const GET_FD: u32 = 1;
        const SET_FD: u32 = 2;
        const GET_FLAGS: u32 = 3;
        const SET_FLAGS: u32 = 4;
        const GET_LOCK: [u32; 2] = [5, 36];
        const SET_LOCK: [u32; 4] = [6, 7, 37, 38];
        const PIPE_SIZE: [u32; 2] = [1031, 1032];
        const UNLOCKED: u16 = 2;
        let descriptor = self.world.files.descriptor(number)?;
        match command {
            DUPLICATE | DUPLICATE_CLOSING => {
                let copy = self.world.files.lowest_free(argument as u32 as usize);
                return self.duplicate(number, copy, command == DUPLICATE_CLOSING);
            }
            GET_FD => return Ok(descriptor.close_on_exec.into()),
            SET_FD => descriptor.close_on_exec = argument & 1 != 0,
            GET_FLAGS => return Ok(self.world.files.get(number)?.flags.into()),
            SET_FLAGS => {
                let (file, settable) = (self.world.files.get(number)?, O_APPEND | O_NONBLOCK);
                file.flags = file.flags & !settable | argument as u32 & settable;
            }
            _ if GET_LOCK.contains(&command) => self.write(argument, UNLOCKED)?,
            _ if SET_LOCK.contains(&command) => {}
            _ if PIPE_SIZE.contains(&command) => {
                return if self.fstat(number)?.kind() == S_IFIFO {
                    Ok(64 << 10)
                } else {
                    Err(EBADF.into())
                };
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }

    fn device_control(&mut self, number: u64, request: u32, argument: u64) -> Reply {
        const BYTES_WAITING: u32 = 0x541b;
        const NON_BLOCKING: u32 = 0x5421;
        const KEEP_ON_EXEC: u32 = 0x5450;
        const CLOSE_ON_EXEC: u32 = 0x5451;
        /// An interface's name, flags, address, netmask, MTU and index: each fills one `ifreq`.
        const ABOUT_INTERFACE: [u32; 6] = [0x8910, 0x8913, 0x8915, 0x891b, 0x8921, 0x8933];
        let file = *self.world.files.get(number)?;
        match (request, file.real) {
            (BYTES_WAITING, _) => {
                let waiting = match file.object {
                    Object::Stream | Object::Datagrams => {
                        self.readiness(file);
                        self.unread_on_network()
                    }
                    Object::Pipe { from: Some(node), .. } => {
                        self.node_size(node) - self.world.files.node(node).consumed
                    }
                    _ => self.fstat(number)?.size.saturating_sub(file.offset),
                };
                self.write(argument, waiting as u32)?;
            }
            (NON_BLOCKING, _) => {
                let flag = if self.read::<u32>(argument)? != 0 { O_NONBLOCK } else { 0 };
                self.world.files.get(number)?.flags = file.flags & !O_NONBLOCK | flag;
            }
            (KEEP_ON_EXEC | CLOSE_ON_EXEC, _) => {
                self.world.files.descriptor(number)?.close_on_exec = request == CLOSE_ON_EXEC;
            }
            (_, Some(real)) if ABOUT_INTERFACE.contains(&request) => {
                self.bytes_mut(argument, 40)?;
                // SAFETY: it writes only the structure that was just checked.
                unsafe { sys::call(nr::IOCTL, [real.into(), request.into(), argument]) }?;
            }
            _ if request >> 8 == 0x89 => return Err(Stop::Unsupported),
            _ => return Err(ENOTTY.into()),
        }
        Ok(0)
    }

    fn truncate(&mut self, number: u64, size: impl FnOnce(u64) -> u64) -> Reply {
        let file = *self.world.files.get(number)?;
        match file.object {
            Object::Node(node) if file.flags & O_ACCMODE != O_RDONLY => {
                let size = size(self.node_size(node));
                self.resize_node(node, size).map(|()| 0)
            }
            Object::Output(_) => Ok(0),
            _ => Err(EINVAL.into()),
        }
    }

    fn list_folder(&mut self, number: u64, to: u64, length: u32) -> Reply {
        let folder = self.path_of(number)?;
        if self.world.files.has_changed_within(folder.text()) {
            return Err(Stop::Unsupported);
        }
        let file = *self.world.files.get(number)?;
        let real = file.real.ok_or(ENOTDIR)?.into();
        sys::plain(nr::LSEEK, [real, file.offset, 0])?;
        let written = sys::fill(nr::GETDENTS64, [real], self.bytes_mut(to, length.into())?)?;
        self.world.files.get(number)?.offset = sys::plain(nr::LSEEK, [real, 0, 1])?;
        Ok(written)
    }

    fn file_system_of(&mut self, number: u64, to: u64) -> Reply {
        let answer: [u64; 15] = match self.world.files.get(number)?.real {
            Some(real) => sys::fetch(nr::FSTATFS, [real.into()])?,
            None => sys::fetch(nr::STATFS, [self.host.setup.input_path.as_ptr() as u64])?,
        };
        self.write(to, answer).map(|()| 0)
    }

    fn make_pipe(&mut self, to: u64, flags: u32) -> Reply {
        let node = Some(self.new_node(S_IFIFO | 0o600)?);
        let flags = flags & (O_CLOEXEC | O_NONBLOCK);
        let reader = OpenFile::new(Object::Pipe { from: node, to: None }, None, flags | O_RDONLY);
        let writer = OpenFile::new(Object::Pipe { from: None, to: node }, None, flags | O_WRONLY);
        self.add_pair(to, [reader, writer])
    }

    pub(super) fn add_pair(&mut self, to: u64, [first, second]: [OpenFile; 2]) -> Reply {
        let numbers = [self.world.files.add(first)? as u32, self.world.files.add(second)? as u32];
        self.write(to, numbers).map(|()| 0)
    }

    fn make_counter(&mut self, value: u64, flags: u32) -> Reply {
        let counter =
            Object::Counter { value: (value as u32).into(), is_semaphore: flags & 1 != 0 };
        let flags = flags & (O_CLOEXEC | O_NONBLOCK) | O_RDWR;
        Ok(self.world.files.add(OpenFile::new(counter, None, flags))?)
    }
}
