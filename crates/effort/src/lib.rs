//! The clock that a campaign's budgets and shares follow. Each thread has its own.
//!
//! By default it is the real clock. That cannot serve a campaign that is to repeat exactly, so such a
//! campaign has it count instead: each piece of work books its usual cost with [`spend`], from the fuel
//! of a run, the instructions of a replay or the conflicts of the solver.

use std::cell::Cell;
use std::time::Instant;

/// An amount of work, in the nanoseconds that it usually takes.
pub type Effort = u64;

/// The effort that usually takes a millisecond.
pub const MILLISECOND: Effort = 1_000_000;

thread_local! {
    static STARTED: Instant = Instant::now();
    /// What has been booked, once the thread counts.
    static BOOKED: Cell<Option<Effort>> = const { Cell::new(None) };
    static DEADLINE: Cell<Effort> = const { Cell::new(Effort::MAX) };
}

/// Makes this thread's clock follow only what is booked with [`spend`].
pub fn count() {
    BOOKED.set(Some(0));
}

/// Whether this thread's clock does.
pub fn is_counted() -> bool {
    BOOKED.get().is_some()
}

/// Books work that usually takes this long.
pub fn spend(nanoseconds: Effort) {
    BOOKED.set(BOOKED.get().map(|booked| booked.saturating_add(nanoseconds)));
}

/// The time on this thread's clock.
pub fn now() -> Effort {
    BOOKED.get().unwrap_or_else(|| STARTED.with(|started| started.elapsed().as_nanos() as u64))
}

/// Does `work`, for which [`is_overdue`] is true once it has taken `limit`.
pub fn within<T>(limit: Effort, work: impl FnOnce() -> T) -> T {
    let outer = DEADLINE.replace(now().saturating_add(limit));
    let result = work();
    DEADLINE.set(outer);
    result
}

/// Does `work` with a new `limit` if it is within any, and else with none.
pub fn renewed<T>(limit: Effort, work: impl FnOnce() -> T) -> T {
    if DEADLINE.get() == Effort::MAX { work() } else { within(limit, work) }
}

/// Whether a search that could go on for long should stop, or leave the rest for later.
pub fn is_overdue() -> bool {
    overdue_by() > 0
}

/// For how long that has been so.
pub fn overdue_by() -> Effort {
    now().saturating_sub(DEADLINE.get())
}
