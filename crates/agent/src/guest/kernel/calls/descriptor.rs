//! Calls about a descriptor itself, and those that make one without a path.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile};
use crate::guest::linux::Template;
use crate::guest::prelude::*;
use crate::guest::process::Descriptor;

const SEEK_SET: u32 = 0;
const SEEK_CUR: u32 = 1;
const SEEK_END: u32 = 2;
const SEEK_DATA: u32 = 3;
const SEEK_HOLE: u32 = 4;
/// Every file system lets a file's offset go this far.
const SAFE_OFFSET: u64 = i32::MAX as u64;

impl Kernel {
    pub fn descriptor_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::CLOSE => self.close(first).map(|()| 0),
            nr::CLOSE_RANGE => self.close_range(first as u32, second as u32, third as u32),
            nr::LSEEK => self.seek(first, second as i64, third as u32),
            nr::DUP => self.duplicate_from(first, 0, false),
            nr::DUP2 if first as u32 == second as u32 => {
                self.open_file(first).map(|_| u64::from(first as u32)).map_err(Stop::from)
            }
            nr::DUP3 if first as u32 == second as u32 || third as u32 & !O_CLOEXEC != 0 => {
                Err(EINVAL.into())
            }
            nr::DUP2 => self.duplicate_as(first, second as u32, false),
            nr::DUP3 => self.duplicate_as(first, second as u32, third as u32 != 0),
            nr::FTRUNCATE => self.truncate(first, second),
            nr::FALLOCATE if second as u32 == 0 => self.allocate_space(first, third, fourth),
            nr::GETDENTS64 => self.list_folder(first, second, third as u32),
            nr::PIPE => self.make_pipe(first, 0),
            nr::PIPE2 => self.make_pipe(first, second as u32),
            nr::EVENTFD => self.make_counter(first as u32, 0),
            nr::EVENTFD2 => self.make_counter(first as u32, second as u32),
            nr::MEMFD_CREATE => self.make_memory_file(first, second as u32),
            nr::FSYNC | nr::FDATASYNC => self.file(first).and_then(|file| match file.object {
                Object::Node(_) | Object::Output(_) => Ok(0),
                _ => Ok(sys::simple(number, [file.real.into()])?),
            }),
            nr::FADVISE64 => self.advise_on_file(first, third as i64, fourth as u32),
            nr::READAHEAD => self.file(first).and_then(|file| {
                let is_usual = file.may_read() && self.stat_of_file(file)?.kind() == S_IFREG;
                if is_usual && third as i64 >= 0 { Ok(0) } else { Err(Stop::Unsupported) }
            }),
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

    fn seek(&mut self, number: u64, distance: i64, whence: u32) -> Reply {
        let file = self.file(number)?;
        let (distance, whence) = match whence {
            SEEK_CUR => (distance.wrapping_add_unsigned(file.offset), SEEK_SET),
            SEEK_SET..=SEEK_HOLE => (distance, whence),
            _ => return Err(EINVAL.into()),
        };
        let offset = match file.object {
            Object::Pipe(_) => return Err(ESPIPE.into()),
            Object::Real if whence == SEEK_SET && distance as u64 <= SAFE_OFFSET => distance as u64,
            Object::Node(_) | Object::Output(_) => self.seek_in_memory(file, distance, whence)?,
            // Nothing else depends on where the real descriptor stands.
            _ => sys::simple(nr::LSEEK, [file.real.into(), distance as u64, whence.into()])?,
        };
        self.open_file(number)?.offset = offset;
        Ok(offset)
    }

    fn seek_in_memory(&mut self, file: OpenFile, distance: i64, whence: u32) -> Reply {
        let stat = self.stat_of_file(file)?;
        let is_dense = matches!(file.object, Object::Node(it) if !self.files.node(it).is_sparse);
        let offset = match whence {
            SEEK_SET => distance,
            _ if stat.kind() == S_IFDIR => return Err(Stop::Unsupported),
            SEEK_END => distance.wrapping_add_unsigned(stat.size),
            _ if distance as u64 >= stat.size => return Err(ENXIO.into()),
            SEEK_DATA if is_dense => distance,
            SEEK_HOLE if is_dense => stat.size as i64,
            _ => return Err(Stop::Unsupported),
        };
        Ok(u64::try_from(offset).map_err(|_| EINVAL)?)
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

    fn truncate(&mut self, number: u64, size: u64) -> Reply {
        i64::try_from(size).map_err(|_| EINVAL)?;
        let file = self.file(number)?;
        match file.object {
            Object::Node(node) if file.may_write() => self.truncate_node(node, size).map(|()| 0),
            Object::Output(stream) if file.may_write() => {
                self.resize_output(stream, size).map(|()| 0)
            }
            _ => Err(EINVAL.into()),
        }
    }

    fn allocate_space(&mut self, number: u64, offset: u64, length: u64) -> Reply {
        let file = self.file(number)?;
        fail_if((offset as i64) < 0 || length as i64 <= 0, EINVAL)?;
        fail_if(!file.may_write(), EBADF)?;
        let Object::Node(node) = file.object else { return Err(Stop::Unsupported) };
        let old = self.stat_of_node(node);
        // Which blocks of a file with holes are new is not known.
        unsupported_if(self.files.node(node).is_sparse || offset > old.size)?;
        let size = old.size.max(offset + length);
        self.truncate_node(node, size)?;
        self.files.node(node).stat.set_dense_size(size);
        Ok(0)
    }

    fn advise_on_file(&mut self, number: u64, length: i64, advice: u32) -> Reply {
        const LAST_ADVICE: u32 = 5;
        let object = self.file(number)?.object;
        fail_if(matches!(object, Object::Pipe(_)), ESPIPE)?;
        unsupported_if(length < 0 || advice > LAST_ADVICE || matches!(object, Object::Silent(_)))?;
        Ok(0)
    }

    fn list_folder(&mut self, number: u64, to: u64, length: u32) -> Reply {
        let file = self.file(number)?;
        let folder = self.stat_of_file(file)?;
        fail_if(folder.kind() != S_IFDIR, ENOTDIR)?;
        unsupported_if(file.object != Object::Real || self.files.changes_in(&folder).count() > 0)?;
        let real = file.real.into();
        sys::simple(nr::LSEEK, [real, file.offset, SEEK_SET.into()])?;
        let room =
            self.process.memory.bytes_mut(to, length.into()).map_err(|_| Stop::Unsupported)?;
        let written = sys::fill(nr::GETDENTS64, [real], room)?;
        self.open_file(number)?.offset = sys::simple(nr::LSEEK, [real, 0, SEEK_CUR.into()])?;
        Ok(written)
    }

    fn make_pipe(&mut self, to: u64, flags: u32) -> Reply {
        unsupported_if(flags & !(O_CLOEXEC | O_NONBLOCK) != 0)?;
        let [reader, writer] = self.real.template(Template::Pipe)?;
        let pipe = Object::Pipe(self.files.add_queue(reader)?);
        let ends = [(reader, O_RDONLY), (writer, O_WRONLY)];
        self.add_pair(to, ends.map(|(real, mode)| OpenFile::new(pipe, real, flags | mode)))
    }

    pub fn add_pair(&mut self, to: u64, ends: [OpenFile; 2]) -> Reply {
        let numbers = ends.map(|end| self.add_file(end));
        // The kernel would take back what it has done by now.
        let [Ok(first), Ok(second)] = numbers else { return Err(Stop::Unsupported) };
        let numbers = [first as u32, second as u32];
        self.process.memory.write(to, numbers).map_err(|_| Stop::Unsupported).map(|()| 0)
    }

    fn make_counter(&mut self, value: u32, flags: u32) -> Reply {
        const SEMAPHORE: u32 = 1;
        fail_if(flags & !(O_CLOEXEC | O_NONBLOCK | SEMAPHORE) != 0, EINVAL)?;
        let counter = Object::Counter { value: value.into(), is_semaphore: flags & SEMAPHORE != 0 };
        let [real, _] = self.real.template(Template::Counter)?;
        self.add_file(OpenFile::new(counter, real, flags & !SEMAPHORE | O_RDWR))
    }

    fn make_memory_file(&mut self, name: u64, flags: u32) -> Reply {
        const CLOSE_ON_EXEC: u32 = 1;
        const ALLOW_SEALING: u32 = 2;
        const MAX_NAME: usize = 249;
        let is_short = self.process.memory.c_string(name).is_ok_and(|name| name.len() <= MAX_NAME);
        unsupported_if(flags & !(CLOSE_ON_EXEC | ALLOW_SEALING) != 0 || !is_short)?;
        let [real, _] = self.real.template(Template::MemoryFile)?;
        let stat = Stat { times: [self.clock.file_time(); 3], ..sys::fstat(real.into())? };
        let node = Object::Node(self.files.add_new_node(stat, real)?);
        let flags = O_RDWR | O_LARGEFILE | if flags & CLOSE_ON_EXEC != 0 { O_CLOEXEC } else { 0 };
        self.add_file(OpenFile::new(node, real, flags))
    }
}
