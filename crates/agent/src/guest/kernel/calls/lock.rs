//! `flock`, and the commands of `fcntl` that lock a range of bytes.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Lock, LockOwner, OpenFile};
use crate::guest::prelude::*;

/// Each of these is followed by the command that sets such a lock, and the one that waits for it.
pub const F_GETLK: u32 = 5;
pub const F_OFD_GETLK: u32 = 36;

const F_RDLCK: u16 = 0;
const F_WRLCK: u16 = 1;
const F_UNLCK: u16 = 2;

/// `struct flock`.
#[derive(Clone, Copy)]
#[repr(C)]
struct LockRequest {
    kind: u16,
    whence: u16,
    padding: u32,
    start: i64,
    length: i64,
    process: u32,
    last_padding: u32,
}

// SAFETY: it is a C structure of integers, whose padding is spelt out.
unsafe impl Pod for LockRequest {}

impl Kernel {
    /// The open file behind `number`, its place in `Files::open`, and its file's attributes.
    fn file_to_lock(&mut self, number: u64) -> Result<(OpenFile, u16, Stat)> {
        let file = self.file(number)?;
        unsupported_if(!file.can_be_locked())?;
        Ok((file, self.process.descriptors.get(number)?.file, self.stat_of_file(file)?))
    }

    pub fn lock_whole_file(&mut self, number: u64, operation: u32) -> Reply {
        const LOCK_SH: u32 = 1;
        const LOCK_EX: u32 = 2;
        const LOCK_NB: u32 = 4;
        const LOCK_UN: u32 = 8;
        let kind = operation & !LOCK_NB;
        // Kernels differ in what they make of others.
        unsupported_if(![LOCK_SH, LOCK_EX, LOCK_UN].contains(&kind))?;
        let (_, index, stat) = self.file_to_lock(number)?;
        let (file, owner) = (stat.identity(), LockOwner::Flock(index));
        let lock =
            Lock { file, owner, is_exclusive: kind == LOCK_EX, start: 0, end: Lock::ENDLESS };
        // One of the other type is given up first, even if the new one cannot be had.
        if kind == LOCK_UN || !self.files.locks.get().has_any(&lock, true) {
            self.unlock(lock)?;
        }
        if kind != LOCK_UN {
            self.set_lock(lock, operation & LOCK_NB == 0)?;
        }
        Ok(0)
    }

    pub fn lock_range(&mut self, number: u64, command: u32, pointer: u64) -> Reply {
        const TESTS: u32 = 0;
        const WAITS: u32 = 2;
        let (file, index, stat) = self.file_to_lock(number)?;
        let request = self.process.memory.read::<LockRequest>(pointer)?;
        let (owner, action) = match command.checked_sub(F_OFD_GETLK) {
            Some(action) => (LockOwner::OpenFile(index), action),
            None => (LockOwner::Process(self.process.id()), command - F_GETLK),
        };
        if action == TESTS && request.kind > F_WRLCK {
            // Newer kernels then tell of the open file's own locks.
            return Err(if command == F_GETLK { EINVAL.into() } else { Stop::Unsupported });
        }
        let Range { start, end } = request.range(file.offset, stat.size)?;
        fail_if(request.kind > F_UNLCK, EINVAL)?;
        let is_exclusive = request.kind == F_WRLCK;
        let is_allowed = if is_exclusive { file.may_write() } else { file.may_read() };
        fail_if(action != TESTS && request.kind != F_UNLCK && !is_allowed, EBADF)?;
        fail_if(command >= F_OFD_GETLK && request.process != 0, EINVAL)?;
        let lock = Lock { file: stat.identity(), owner, is_exclusive, start, end };
        match action {
            TESTS => {
                let conflict = self.files.locks.get().first_conflict(&lock);
                self.process.memory.write(pointer, request.answered_with(conflict))?;
            }
            _ if request.kind == F_UNLCK => self.unlock(lock)?,
            _ => self.set_lock(lock, action == WAITS)?,
        }
        Ok(0)
    }
}

impl LockRequest {
    /// The bytes that it is about, in a file of this `size` whose descriptor stands at `offset`.
    fn range(&self, offset: u64, size: u64) -> Result<Range<u64>> {
        let origin = *[0, offset, size].get(usize::from(self.whence)).ok_or(EINVAL)? as i64;
        let start = origin.checked_add(self.start).ok_or(EOVERFLOW)?;
        let start = u64::try_from(start).map_err(|_| EINVAL)?;
        match self.length {
            0 => Ok(start..Lock::ENDLESS),
            1.. => {
                let end = start + self.length as u64;
                fail_if(end > Lock::ENDLESS, EOVERFLOW).map(|()| start..end)
            }
            _ => Ok(start.checked_add_signed(self.length).ok_or(EINVAL)?..start),
        }
    }

    /// What `F_GETLK` makes of it.
    fn answered_with(self, conflict: Option<Lock>) -> Self {
        let Some(Lock { owner, is_exclusive, start, end, .. }) = conflict else {
            return Self { kind: F_UNLCK, ..self };
        };
        Self {
            kind: if is_exclusive { F_WRLCK } else { F_RDLCK },
            whence: SEEK_SET as u16,
            start: start as i64,
            length: if end == Lock::ENDLESS { 0 } else { (end - start) as i64 },
            process: if let LockOwner::Process(id) = owner { id as u32 } else { u32::MAX },
            ..self
        }
    }
}
