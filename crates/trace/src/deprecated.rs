//! Released names that have been replaced.

/// A thread's clock for budgets and shares.
#[deprecated(note = "use the crate inscio-effort")]
pub mod effort {
    /// Makes this thread's clock follow only what is booked with [`spend`].
    pub fn count() {
        inscio_effort::count();
    }

    /// Whether this thread's clock does.
    pub fn is_counted() -> bool {
        inscio_effort::is_counted()
    }

    /// Books work that usually takes this long.
    pub fn spend(nanoseconds: u64) {
        inscio_effort::spend(nanoseconds);
    }

    /// The time on this thread's clock.
    pub fn now() -> u64 {
        inscio_effort::now()
    }
}
