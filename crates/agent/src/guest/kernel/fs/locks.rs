//! The advisory locks that are held on files, and who waits for whom.
//!
//! The kernel keeps a file's locks together by owner, and each owner's in the order of their
//! ranges. So does this list, since `F_GETLK` tells of the first one that is in the way.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::Wait;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockOwner {
    /// A POSIX lock, of the process with this id.
    Process(u64),
    /// An open file description lock, of this place in `Files::open`.
    OpenFile(u16),
    /// A lock of `flock`, of such a place. It meets only others of its kind.
    Flock(u16),
}

#[derive(Clone, Copy)]
pub struct Lock {
    /// The file's device and inode number.
    pub file: (u64, u64),
    pub owner: LockOwner,
    pub is_exclusive: bool,
    /// Its first byte, and one past its last.
    pub start: u64,
    pub end: u64,
}

impl Lock {
    /// The `end` of a lock that goes on however long the file grows.
    pub const ENDLESS: u64 = 1 << 63;

    fn has_same_holder(&self, other: &Self) -> bool {
        (self.file, self.owner) == (other.file, other.owner)
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let is_flock = |lock: &Self| matches!(lock.owner, LockOwner::Flock(_));
        self.file == other.file
            && self.owner != other.owner
            && is_flock(self) == is_flock(other)
            && (self.is_exclusive || other.is_exclusive)
            && self.overlaps(other)
    }
}

/// A thread that waits for a POSIX lock.
#[derive(Clone, Copy)]
struct LockWait {
    thread: u64,
    waiter: LockOwner,
    holder: LockOwner,
}

copied_by_field! {
    pub struct Locks {
        held: List<Lock, MAX_LOCKS>,
        waits: List<LockWait, MAX_THREADS>,
    }
}

impl Locks {
    pub fn first_conflict(&self, wanted: &Lock) -> Option<Lock> {
        self.held.iter().find(|held| held.conflicts_with(wanted)).copied()
    }

    /// Whether the owner of `wanted` holds any lock on its file; with `is_alike`, one of its type.
    pub fn has_any(&self, wanted: &Lock, is_alike: bool) -> bool {
        let fits = |it: &Lock| !is_alike || it.is_exclusive == wanted.is_exclusive;
        self.held.iter().any(|it| it.has_same_holder(wanted) && fits(it))
    }

    pub fn is_locked(&self, file: (u64, u64)) -> bool {
        self.held.iter().any(|lock| lock.file == file)
    }

    /// Takes the range of `new` out of its owner's locks. If it `is_set`, it goes in their place,
    /// and becomes one with those of its type that it touches.
    pub fn change(&mut self, mut new: Lock, is_set: bool) -> Result<(), Full> {
        let held = &mut self.held;
        let first = held.iter().position(|it| it.has_same_holder(&new)).unwrap_or(held.len());
        let mut index = first;
        while let Some(&old) = held.get(index).filter(|it| it.has_same_holder(&new)) {
            let touches = old.start <= new.end && new.start <= old.end;
            if is_set && touches && old.is_exclusive == new.is_exclusive {
                (new.start, new.end) = (new.start.min(old.start), new.end.max(old.end));
                held.remove(index..index + 1);
            } else if old.overlaps(&new) {
                held.remove(index..index + 1);
                let rests = [Lock { end: new.start, ..old }, Lock { start: new.end, ..old }];
                for rest in rests.into_iter().filter(|rest| rest.start < rest.end) {
                    held.insert(index, rest)?;
                    index += 1;
                }
            } else {
                index += 1;
            }
        }
        let before = held[first..index].iter().filter(|it| it.start < new.start).count();
        if is_set { held.insert(first + before, new) } else { Ok(()) }
    }

    /// Whether `holder` waits, perhaps by way of others, for a lock of `waiter`.
    fn would_deadlock(&self, waiter: LockOwner, holder: LockOwner) -> bool {
        /// The kernel looks no further.
        const MAX_STEPS: usize = 11;
        let next = |&owner: &LockOwner| {
            self.waits.iter().find(|it| it.waiter == owner).map(|it| it.holder)
        };
        core::iter::successors(next(&holder), next).take(MAX_STEPS).any(|owner| owner == waiter)
    }
}

impl Kernel {
    /// Sets a lock. If another is in the way it fails, or it `may_wait` for that one to go.
    pub fn set_lock(&mut self, wanted: Lock, may_wait: bool) -> Result {
        let thread = self.process.thread().id;
        let locks = self.files.locks.get_mut();
        locks.waits.retain(|wait| wait.thread != thread);
        let Some(Lock { owner: holder, .. }) = locks.first_conflict(&wanted) else {
            locks.change(wanted, true)?;
            // It may have taken the place of an exclusive one.
            self.wake_lock_waiters();
            return Ok(());
        };
        fail_if(!may_wait, EAGAIN)?;
        let is_posix = matches!(wanted.owner, LockOwner::Process(_));
        fail_if(is_posix && locks.would_deadlock(wanted.owner, holder), EDEADLK)?;
        let stop = self.process.wait_or_restart(Wait::Files);
        if is_posix && matches!(stop, Stop::Waiting) {
            locks.waits.push(LockWait { thread, waiter: wanted.owner, holder })?;
        }
        Err(stop)
    }

    /// Gives up what the owner of `range` holds within it.
    pub fn unlock(&mut self, range: Lock) -> Result {
        if self.files.locks.get().has_any(&range, false) {
            self.files.locks.get_mut().change(range, false)?;
            self.wake_lock_waiters();
        }
        Ok(())
    }

    /// Gives up the locks of `owner` on the file behind the open file at `index`.
    pub fn release_locks(&mut self, owner: LockOwner, index: u16) -> Result {
        let open = &self.files.open[usize::from(index)];
        if self.files.locks.get().held.is_empty() || !open.can_be_locked() {
            return Ok(());
        }
        let file = self.stat_of_file(*open)?.identity();
        self.unlock(Lock { file, owner, is_exclusive: false, start: 0, end: Lock::ENDLESS })
    }

    /// Each of them tries again, and notes anew whom it waits for.
    fn wake_lock_waiters(&mut self) {
        self.files.locks.get_mut().waits.clear();
        self.process.wake_file_waiters(u64::MAX);
    }
}
