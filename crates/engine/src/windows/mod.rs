//! Windows programs under Wine: which exceptions are crashes.
//!
//! A fault is a signal first, and Wine turns it into an exception that the program may handle. So
//! both executors watch the routines that an exception reaches once no handler has taken it.

mod entries;
mod exception;
mod monitor;

pub(crate) use entries::Entries;
pub use exception::{STACK_OVERFLOW, describe};
pub(crate) use exception::{arguments, exception_at, is_in_dispatch, of_signal};
pub use monitor::{Monitor, Seen};
