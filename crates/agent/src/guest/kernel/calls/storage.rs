//! Calls on an open file or folder that move no bytes: seeking, listing, changing its size or its
//! blocks, and writing it to disk. Also the making and sealing of a memfd.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Backing, FileId, Location, Object, OpenFile, RecordFormat};
use crate::guest::linux::{Path, Template};
use crate::guest::prelude::*;

const SEEK_CUR: u32 = 1;
const SEEK_END: u32 = 2;
const SEEK_DATA: u32 = 3;
const SEEK_HOLE: u32 = 4;
/// Every file system lets a file's offset go this far.
const SAFE_OFFSET: u64 = i32::MAX as u64;

impl Kernel {
    pub fn storage_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        Some(match number {
            nr::LSEEK => self.seek(first, second as i64, third as u32),
            nr::GETDENTS64 => self.list(first, second, third as u32, RecordFormat::Getdents64),
            nr::GETDENTS => self.list(first, second, third as u32, RecordFormat::Getdents),
            nr::FTRUNCATE => self.truncate(first, second),
            nr::FALLOCATE => self.allocate_space(first, second as u32, third as i64, fourth as i64),
            nr::MEMFD_CREATE => self.make_memory_file(first, second as u32),
            nr::SYNC => Ok(0),
            nr::SYNCFS => self.file(first).map(|_| 0),
            nr::FSYNC | nr::FDATASYNC => self.synchronize(first, number),
            nr::SYNC_FILE_RANGE => {
                self.synchronize_range(first, second as i64, third as i64, fourth as u32)
            }
            nr::FADVISE64 => self.advise_on_file(first, third as i64, fourth as u32),
            nr::READAHEAD => self.file(first).and_then(|file| {
                let is_usual = file.may_read() && self.stat_of_file(file)?.kind() == S_IFREG;
                if is_usual && third as i64 >= 0 { Ok(0) } else { Err(Stop::Unsupported) }
            }),
            _ => return None,
        })
    }

    fn seek(&mut self, number: u64, distance: i64, whence: u32) -> Reply {
        let file = self.file(number)?;
        let (distance, whence) = match whence {
            SEEK_CUR => (distance.wrapping_add_unsigned(file.offset), SEEK_SET),
            SEEK_SET..=SEEK_HOLE => (distance, whence),
            _ => return Err(EINVAL.into()),
        };
        let is_stored = |kernel: &Self| file.location.is_some_and(|it| !kernel.is_kernels(it.file));
        let offset = match file.object {
            Object::Pipe(_) => return Err(ESPIPE.into()),
            Object::Real if whence == SEEK_SET && distance as u64 <= SAFE_OFFSET => distance as u64,
            // Going anywhere else would make the text anew.
            Object::ProcText(_)
                if whence != SEEK_SET || ![0, file.offset].contains(&(distance as u64)) =>
            {
                return Err(Stop::Unsupported);
            }
            Object::Real if is_stored(self) && self.stat_of_file(file)?.is_folder() => {
                self.seek_in_memory(file, distance, whence)?
            }
            Object::Node(_) | Object::Output(_) | Object::ProcFolder | Object::ProcText(_) => {
                self.seek_in_memory(file, distance, whence)?
            }
            // Nothing else depends on where the real descriptor stands.
            _ => sys::simple(nr::LSEEK, [file.real.into(), distance as u64, whence.into()])?,
        };
        self.open_file(number)?.offset = offset;
        Ok(offset)
    }

    fn seek_in_memory(&mut self, file: OpenFile, distance: i64, whence: u32) -> Reply {
        if whence == SEEK_SET {
            return Ok(u64::try_from(distance).map_err(|_| EINVAL)?);
        }
        let stat = self.stat_of_file(file)?;
        unsupported_if(stat.is_folder())?;
        match file.object {
            _ if whence == SEEK_END => {
                Ok(u64::try_from(distance.wrapping_add_unsigned(stat.size)).map_err(|_| EINVAL)?)
            }
            _ if distance as u64 >= stat.size => Err(ENXIO.into()),
            Object::Node(node) => self.seek_by_holes(node, distance as u64, whence),
            _ => Err(Stop::Unsupported),
        }
    }

    /// `SEEK_DATA` and `SEEK_HOLE`, from an offset within the file.
    fn seek_by_holes(&mut self, index: u16, offset: u64, whence: u32) -> Reply {
        let (node, size) = (*self.files.node(index), self.node_size(index));
        if node.backing == Backing::Real && !node.has_exact_holes {
            let real = self.real_descriptor(FileId::Node(index))?.ok_or(Stop::Unsupported)?;
            return Ok(sys::simple(nr::LSEEK, [real.into(), offset, whence.into()])?);
        }
        if node.hole_size > 0 {
            // Using a hole through a mapping may fill it, and larger blocks have fewer holes.
            let has_pages = node.stat.block_size == PAGE
                && self.file_system_of(FileId::Node(index))?.is_common();
            let is_mapped =
                self.process.memory.regions.mappings_of(node.stat.inode).next().is_some();
            unsupported_if(!has_pages || is_mapped)?;
        }
        unsupported_if(!node.has_exact_holes)?;
        match whence {
            SEEK_DATA => Ok(Some(self.files.next_data(index, offset))
                .filter(|&it| it < size)
                .ok_or(ENXIO)?),
            _ => Ok(self.files.next_hole(index, offset).unwrap_or(size).min(size)),
        }
    }

    fn list(&mut self, number: u64, to: u64, room: u32, format: RecordFormat) -> Reply {
        let position = self.file(number)?.offset;
        let folder = self.locate_descriptor(number)?.file;
        fail_if(self.kind_of(folder)? != S_IFDIR, ENOTDIR)?;
        let end =
            to.checked_add(room.into()).filter(|_| room as i32 >= 0).ok_or(Stop::Unsupported)?;
        let (size, position) = self.list_folder(folder, position, to..end, format)?;
        self.open_file(number)?.offset = position;
        Ok(size)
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

    fn allocate_space(&mut self, number: u64, mode: u32, offset: i64, length: i64) -> Reply {
        const KEEP_SIZE: u32 = 1;
        const PUNCH_HOLE: u32 = 2;
        const PUNCH_AND_KEEP: u32 = PUNCH_HOLE | KEEP_SIZE;
        let file = self.file(number)?;
        fail_if(offset < 0 || length <= 0, EINVAL)?;
        fail_if(mode == PUNCH_HOLE, EOPNOTSUPP)?;
        unsupported_if(mode > PUNCH_AND_KEEP)?;
        fail_if(!file.may_write(), EBADF)?;
        let node = match file.object {
            Object::Node(node) => node,
            Object::Pipe(_) => return Err(ESPIPE.into()),
            object if object.is_device() || file.socket.is_some() => return Err(ENODEV.into()),
            _ => return Err(Stop::Unsupported),
        };
        let bytes = offset as u64..offset.checked_add(length).ok_or(EFBIG)? as u64;
        unsupported_if(mode != 0 && !self.file_system_of(FileId::Node(node))?.is_common())?;
        match mode {
            PUNCH_AND_KEEP if bytes.end > SAFE_OFFSET => return Err(Stop::Unsupported),
            PUNCH_AND_KEEP => self.punch_hole(node, bytes)?,
            _ => self.allocate_in_node(node, bytes, mode != KEEP_SIZE)?,
        }
        Ok(0)
    }

    fn synchronize(&mut self, number: u64, call: u64) -> Reply {
        let (file, id) = (self.file(number)?, self.locate_descriptor(number)?.file);
        match file.object {
            Object::ProcFolder | Object::ProcText(_) => Err(EINVAL.into()),
            object if object.is_file() && !self.is_kernels(id) => Ok(0),
            _ => Ok(sys::simple(call, [file.real.into()])?),
        }
    }

    fn synchronize_range(&mut self, number: u64, offset: i64, length: i64, flags: u32) -> Reply {
        const ALL_FLAGS: u32 = 7;
        let file = self.file(number)?;
        let is_range = offset >= 0 && length >= 0 && offset.checked_add(length).is_some();
        fail_if(flags > ALL_FLAGS || !is_range, EINVAL)?;
        let has_pages = file.object.is_file();
        unsupported_if(
            !has_pages && file.location.is_none() && self.stat_of_file(file)?.kind() == S_IFREG,
        )?;
        fail_if(!has_pages, ESPIPE).map(|()| 0)
    }

    fn advise_on_file(&mut self, number: u64, length: i64, advice: u32) -> Reply {
        const LAST_ADVICE: u32 = 5;
        let object = self.file(number)?.object;
        fail_if(object.is_pipe(), ESPIPE)?;
        unsupported_if(length < 0 || advice > LAST_ADVICE || matches!(object, Object::Silent(_)))?;
        Ok(0)
    }

    fn make_memory_file(&mut self, name: u64, flags: u32) -> Reply {
        const MFD_CLOEXEC: u32 = 1;
        /// `MFD_ALLOW_SEALING`, `MFD_NOEXEC_SEAL` and `MFD_EXEC`, which decide its mode and seals.
        const FOR_TEMPLATE: u32 = 2 | 8 | 0x10;
        unsupported_if(flags & !(MFD_CLOEXEC | FOR_TEMPLATE) != 0)?;
        let [real, _] = self.real.template(Template::MemoryFile(flags & FOR_TEMPLATE))?;
        let mut shown = Path::new(b"memfd:")?;
        shown.append(self.process.memory.c_string(name).map_err(Stop::unless_error)?)?;
        fail_if(shown.text().len() > MAX_NAME, EINVAL)?;
        let (like, stat) = (self.real.by_descriptor(real)?, self.stat_for_new(real)?);
        let node = self.files.add_new_node(stat, real)?;
        self.files.node(node).seals = Some(self.real.seals(like)?);
        let place = self.files.names.get_mut().add_for_show(None, shown.text())?;
        let flags = O_RDWR | O_LARGEFILE | if flags & MFD_CLOEXEC != 0 { O_CLOEXEC } else { 0 };
        let location = Some(Location { file: FileId::Node(node), place });
        self.add_file(OpenFile { location, ..OpenFile::new(Object::Node(node), real, flags) })
    }

    /// The `F_SEAL_` bits of the file behind a descriptor. Fails if it cannot have any.
    pub fn seals_of(&mut self, number: u64) -> Result<u8> {
        let file = self.named_by_descriptor(number)?;
        if let FileId::Node(node) = file
            && let Some(seals) = self.files.node(node).seals
        {
            return Ok(seals);
        }
        let is_in_tmpfs = self.file_system_of(file)?.kind == TMPFS_MAGIC;
        fail_if(!is_in_tmpfs || self.kind_of(file)? != S_IFREG, EINVAL)?;
        let real = self.real_neighbour(file)?;
        if self.real.only_descriptor(real).is_some() {
            self.real.seals(real)
        } else {
            Ok(F_SEAL_SEAL)
        }
    }

    pub fn add_seals(&mut self, number: u64, added: u32) -> Reply {
        const MODELLED: u8 =
            F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE | F_SEAL_FUTURE_WRITE;
        let file = self.file(number)?;
        fail_if(!file.may_write(), EPERM)?;
        unsupported_if(added & !u32::from(MODELLED) != 0)?;
        let seals = self.seals_of(number)?;
        fail_if(seals & F_SEAL_SEAL != 0, EPERM)?;
        let Object::Node(node) = file.object else { return Err(Stop::Unsupported) };
        let node = self.files.node(node);
        // The kernel refuses if a shared mapping could be made writable.
        let mut mappings = self.process.memory.regions.mappings_of(node.stat.inode);
        unsupported_if(added as u8 & F_SEAL_WRITE != 0 && mappings.any(|it| it.is_shared))?;
        node.seals = Some(seals | added as u8);
        Ok(0)
    }
}
