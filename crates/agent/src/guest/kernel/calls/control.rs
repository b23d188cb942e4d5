//! `fcntl`, `ioctl` and `flock`.

use super::lock::{F_GETLK, F_OFD_GETLK};
use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{FileId, Object, OpenFile};
use crate::guest::prelude::*;

impl Kernel {
    pub fn control_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [file, command, argument, ..] = arguments;
        Some(match number {
            nr::FCNTL => self.control(file, command as u32, argument),
            nr::IOCTL => self.device_control(file, command as u32, argument),
            nr::FLOCK => self.lock_whole_file(file, command as u32),
            _ => return None,
        })
    }

    fn control(&mut self, number: u64, command: u32, argument: u64) -> Reply {
        const DUPLICATE: u32 = 0;
        const DUPLICATE_CLOSING: u32 = 1030;
        const GET_FD: u32 = 1;
        const SET_FD: u32 = 2;
        const SET_FLAGS: u32 = 4;
        const F_SETLKW: u32 = F_GETLK + 2;
        const F_OFD_SETLKW: u32 = F_OFD_GETLK + 2;
        const F_SETPIPE_SZ: u32 = 1031;
        const F_ADD_SEALS: u32 = 1033;
        let limit = self.process.descriptors.limit[0];
        let descriptor = self.process.descriptors.get(number)?;
        match command {
            DUPLICATE | DUPLICATE_CLOSING if u64::from(argument as u32) >= limit => {
                Err(EINVAL.into())
            }
            DUPLICATE | DUPLICATE_CLOSING => {
                self.duplicate_from(number, argument as u32, command == DUPLICATE_CLOSING)
            }
            GET_FD => Ok(descriptor.close_on_exec.into()),
            SET_FD => {
                descriptor.close_on_exec = argument & 1 != 0;
                Ok(0)
            }
            F_GETFL => Ok(self.open_file(number)?.flags.into()),
            SET_FLAGS => self.set_flags(number, argument as u32),
            F_GETLK..=F_SETLKW | F_OFD_GETLK..=F_OFD_SETLKW => {
                self.lock_range(number, command, argument)
            }
            F_ADD_SEALS => self.add_seals(number, argument as u32),
            F_GET_SEALS => self.seals_of(number).map(u64::from),
            F_GETPIPE_SZ | F_SETPIPE_SZ => match self.file(number)?.object {
                Object::Pipe(node) if command == F_SETPIPE_SZ => {
                    self.resize_pipe(node, argument as u32)
                }
                Object::Pipe(node) => Ok(u64::from(self.files.node(node).queue.capacity) * PAGE),
                Object::InputPipe if command == F_SETPIPE_SZ => Err(Stop::Unsupported),
                Object::InputPipe => Ok(PIPE_PIECE as u64),
                _ => Err(EBADF.into()),
            },
            _ => self.file(number).and(Err(Stop::Unsupported)),
        }
    }

    fn set_flags(&mut self, number: u64, flags: u32) -> Reply {
        const MODELLED: u32 = O_APPEND | O_NONBLOCK;
        let old = self.file(number)?.flags;
        unsupported_if((old ^ flags) & (O_ASYNC | O_DIRECT | O_NOATIME) != 0)?;
        self.open_file(number)?.flags = old & !MODELLED | flags & MODELLED;
        Ok(0)
    }

    fn device_control(&mut self, number: u64, request: u32, argument: u64) -> Reply {
        const NON_BLOCKING: u32 = 0x5421;
        const KEEP_ON_EXEC: u32 = 0x5450;
        const CLOSE_ON_EXEC: u32 = 0x5451;
        /// Getting and setting a terminal's modes, foreground process group and window size.
        const FOR_TERMINALS: [u32; 10] =
            [0x5401, 0x5402, 0x5403, 0x5404, 0x540b, 0x540f, 0x5410, 0x5413, 0x5414, 0x802c_542a];
        /// A file's attribute flags, and a listing that only FAT has. Wine asks folders for both.
        const GET_ATTRIBUTES: u32 = 0x8008_6601;
        const LIST_FAT_FOLDER: u32 = 0x8230_7201;
        const GET_ATTRIBUTES_32: u32 = 0x8004_6601;
        const LIST_FAT_FOLDER_32: u32 = 0x8218_7201;
        /// The type of the requests that only block devices know.
        const FOR_BLOCK_DEVICES: u32 = 0x12;
        const FICLONE: u32 = 0x4004_9409;
        /// An interface's name, flags, address, netmask, MTU and index: each fills one `ifreq`.
        const ABOUT_INTERFACE: [u32; 6] = [0x8910, 0x8913, 0x8915, 0x891b, 0x8921, 0x8933];
        const INTERFACE_REQUEST_SIZE: u64 = 40;
        let mut file = self.file(number)?;
        let is_plain =
            file.object.is_pipe() || file.object == Object::Null || file.object.is_file();
        let written = match request {
            BYTES_WAITING => {
                let waiting = self.bytes_waiting(file)?;
                return self.process.memory.write(argument, waiting as u32).map(|()| 0);
            }
            NON_BLOCKING => {
                let flag =
                    if self.process.memory.read::<u32>(argument)? != 0 { O_NONBLOCK } else { 0 };
                return self.set_flags(number, file.flags & !O_NONBLOCK | flag);
            }
            KEEP_ON_EXEC | CLOSE_ON_EXEC => {
                self.process.descriptors.get(number)?.close_on_exec = request == CLOSE_ON_EXEC;
                return Ok(0);
            }
            _ if file.object == Object::Terminal => {
                return self.control_terminal(file, request, argument);
            }
            _ if FOR_TERMINALS.contains(&request) && is_plain => return Err(ENOTTY.into()),
            // No terminal gets this far, so the kernel only picks the error.
            _ if FOR_TERMINALS.contains(&request) => return self.control_real(file, request, 0),
            _ if request >> 8 & 0xff == FOR_BLOCK_DEVICES && is_plain => return Err(ENOTTY.into()),
            FICLONE => return self.clone_file(number, argument),
            GET_ATTRIBUTES | LIST_FAT_FOLDER if file.object.is_file() => {
                if file.object != Object::Real {
                    file.real = self.real_descriptor_like(number, request == GET_ATTRIBUTES)?;
                }
                u64::from(request >> 16 & 0x3fff)
            }
            // The kernel writes no more than an `int` for either width.
            GET_ATTRIBUTES_32 if cpu::is_32_bit() => {
                return self.device_control(number, GET_ATTRIBUTES, argument);
            }
            // Any other file system refuses before it looks at the argument.
            LIST_FAT_FOLDER_32 if cpu::is_32_bit() && file.object.is_file() => {
                if file.object != Object::Real {
                    file.real = self.real_descriptor_like(number, false)?;
                }
                let is_refused =
                    matches!(self.control_real(file, LIST_FAT_FOLDER, 0), Err(Stop::Error(ENOTTY)));
                return Err(if is_refused { ENOTTY.into() } else { Stop::Unsupported });
            }
            _ if ABOUT_INTERFACE.contains(&request) => INTERFACE_REQUEST_SIZE,
            _ => return Err(Stop::Unsupported),
        };
        self.process.memory.bytes_mut(argument, written).map_err(|_| Stop::Unsupported)?;
        self.control_real(file, request, argument)
    }

    /// A real descriptor of the file behind `number`. Unless it must be of that one `itself`, one
    /// of a folder in its mount will do.
    fn real_descriptor_like(&mut self, number: u64, itself: bool) -> Result<u32> {
        let file = self.locate_descriptor(number)?.file;
        unsupported_if(
            !matches!(file, FileId::Node(_)) || itself && self.real_file(file).is_none(),
        )?;
        let real = self.real_neighbour(file)?;
        self.open_real(real)
    }

    /// Passes on a request that changes nothing. Its `argument` is null, or was checked for
    /// writing.
    fn control_real(&mut self, file: OpenFile, request: u32, argument: u64) -> Reply {
        // SAFETY: it writes at most that buffer of the program's.
        Ok(unsafe { sys::call(nr::IOCTL, [file.real.into(), request.into(), argument]) }?)
    }

    fn bytes_waiting(&mut self, file: OpenFile) -> Reply {
        Ok(match file.object {
            object if let Some(connection) = object.connection() => {
                // Only a read would wait, so a program that asks again and again gets its input too.
                if self.network_events(object).0 == 0 {
                    self.note_network_miss();
                }
                self.unread_bytes(connection, object == Object::Datagrams)
            }
            Object::Pair { from, .. } if file.socket_type() == DATAGRAM => {
                self.files.buffers_of(from).next().map_or(0, |buffer| buffer.unread.into())
            }
            Object::Pipe(node) | Object::Pair { from: node, .. } => self.files.queued_bytes(node),
            _ => match self.stat_of_file(file)? {
                stat if stat.is_folder() => return Err(ENOTTY.into()),
                stat if stat.kind() == S_IFREG => stat.size.wrapping_sub(file.offset),
                _ => sys::count(file.real, BYTES_WAITING)?.into(),
            },
        })
    }
}
