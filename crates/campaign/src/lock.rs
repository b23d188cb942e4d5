//! Locking what the workers share.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex` even after a worker's panic, so that the campaign can still save its counts.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
