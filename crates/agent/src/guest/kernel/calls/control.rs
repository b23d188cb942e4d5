//! `fcntl`, `ioctl` and `flock`.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Object, OpenFile};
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
        /// Each of these is followed by the two commands that set such a lock.
        const GET_LOCK: u32 = 5;
        const GET_OPEN_FILE_LOCK: u32 = 36;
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
            GET_LOCK..=7 => self.lock_range(number, PROCESS_LOCK, command != GET_LOCK, argument),
            GET_OPEN_FILE_LOCK..=38 => {
                self.lock_range(number, OPEN_FILE_LOCK, command != GET_OPEN_FILE_LOCK, argument)
            }
            F_GETPIPE_SZ => Ok(sys::query(self.file(number)?.real, command)?),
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

    fn lock_whole_file(&mut self, number: u64, operation: u32) -> Reply {
        const SHARED: u32 = 1;
        const EXCLUSIVE: u32 = 2;
        const DO_NOT_WAIT: u32 = 4;
        const UNLOCK: u32 = 8;
        let file = self.file(number)?;
        match operation & !DO_NOT_WAIT {
            UNLOCK => self.open_file(number)?.locks = file.locks & !WHOLE_FILE_LOCK,
            SHARED | EXCLUSIVE => {
                self.check_no_conflict(number, WHOLE_FILE_LOCK)?;
                self.open_file(number)?.locks |= WHOLE_FILE_LOCK;
            }
            _ => return Err(Stop::Unsupported),
        }
        Ok(0)
    }

    /// Tests for a lock of this `kind`, or `sets` one. Ranges are not kept: where two locks might
    /// meet, the run is handed over.
    fn lock_range(&mut self, number: u64, kind: u8, sets: bool, pointer: u64) -> Reply {
        const READING: u16 = 0;
        const WRITING: u16 = 1;
        const UNLOCKED: u16 = 2;
        const LAST_ORIGIN: u16 = 2;
        let file = self.file(number)?;
        let [head, start, length, process] = self.process.memory.read::<[i64; 4]>(pointer)?;
        let (way, origin) = (head as u16, (head >> 16) as u16);
        let is_usual = origin <= LAST_ORIGIN
            && (0..1 << 62).contains(&start)
            && (0..1 << 61).contains(&length)
            && (kind == PROCESS_LOCK || process as u32 == 0)
            && way <= if sets { UNLOCKED } else { WRITING };
        unsupported_if(!is_usual)?;
        let is_denied = way == READING && !file.may_read() || way == WRITING && !file.may_write();
        fail_if(sets && is_denied, EBADF)?;
        if way == UNLOCKED {
            return Ok(0);
        }
        self.check_no_conflict(number, kind)?;
        if sets {
            self.open_file(number)?.locks |= kind;
            return Ok(0);
        }
        self.process.memory.write(pointer, UNLOCKED).map(|()| 0)
    }

    /// Fails if the process may hold a lock that one of this `kind` through `number` would meet.
    fn check_no_conflict(&mut self, number: u64, kind: u8) -> Result {
        let own = usize::from(self.process.descriptors.get(number)?.file);
        let file = self.files.open[own];
        let identity = self.stat_of_file(file)?.identity();
        for index in 0..self.files.open.len() {
            let other = self.files.open[index];
            let conflicting = match (kind, index == own) {
                (WHOLE_FILE_LOCK, true) => 0,
                (WHOLE_FILE_LOCK, false) => WHOLE_FILE_LOCK,
                (PROCESS_LOCK, _) => OPEN_FILE_LOCK,
                (_, true) => PROCESS_LOCK,
                (_, false) => PROCESS_LOCK | OPEN_FILE_LOCK,
            };
            let may_conflict = other.references > 0 && other.locks & conflicting != 0;
            unsupported_if(may_conflict && self.stat_of_file(other)?.identity() == identity)?;
        }
        unsupported_if(!file.object.is_file())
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
        /// An interface's name, flags, address, netmask, MTU and index: each fills one `ifreq`.
        const ABOUT_INTERFACE: [u32; 6] = [0x8910, 0x8913, 0x8915, 0x891b, 0x8921, 0x8933];
        const INTERFACE_REQUEST_SIZE: u64 = 40;
        let file = self.file(number)?;
        let is_plain =
            matches!(file.object, Object::Pipe(_) | Object::Null) || file.object.is_file();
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
            _ if FOR_TERMINALS.contains(&request) && is_plain => return Err(ENOTTY.into()),
            // No terminal gets this far, so the kernel only picks the error.
            _ if FOR_TERMINALS.contains(&request) => return self.control_real(file, request, 0),
            GET_ATTRIBUTES | LIST_FAT_FOLDER if file.object == Object::Real => {
                u64::from(request >> 16 & 0x3fff)
            }
            _ if ABOUT_INTERFACE.contains(&request) => INTERFACE_REQUEST_SIZE,
            _ => return Err(Stop::Unsupported),
        };
        self.process.memory.bytes_mut(argument, written).map_err(|_| Stop::Unsupported)?;
        self.control_real(file, request, argument)
    }

    /// Passes on a request that changes nothing. Its `argument` is null, or was checked for
    /// writing.
    fn control_real(&mut self, file: OpenFile, request: u32, argument: u64) -> Reply {
        // SAFETY: it writes at most that buffer of the program's.
        Ok(unsafe { sys::call(nr::IOCTL, [file.real.into(), request.into(), argument]) }?)
    }

    fn bytes_waiting(&mut self, file: OpenFile) -> Reply {
        Ok(match file.object {
            Object::Stream | Object::Datagrams => {
                self.readiness(file);
                self.network.unread_bytes()
            }
            Object::Pipe(node) | Object::Pair { from: node, .. } => self.files.queued_bytes(node),
            _ => match self.stat_of_file(file)? {
                stat if stat.kind() == S_IFREG => stat.size.wrapping_sub(file.offset),
                _ => sys::bytes_waiting(file.real)?.into(),
            },
        })
    }
}
