//! Locking what the workers share.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

thread_local! {
    /// How often this thread has found a lock held, since that was last taken.
    pub(crate) static WAITS: Cell<u64> = const { Cell::new(0) };
}

/// Locks `mutex` even after a worker's panic, so that the campaign can still save its counts.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.try_lock().unwrap_or_else(|poisoned_or_held| {
        drop(poisoned_or_held);
        WAITS.set(WAITS.get() + 1);
        mutex.lock().unwrap_or_else(PoisonError::into_inner)
    })
}
