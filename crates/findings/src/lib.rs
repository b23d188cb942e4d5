//! Confirms, groups and stores crashes.
//!
//! A fuzzer's crash is only a candidate. It becomes a confirmed [`Finding`] once the unmodified
//! program has failed on its input again and again.

mod cause;
mod changes;
mod claims;
mod confirm;
mod error;
mod failure;
mod finding;
mod findings;
mod groups;
mod identity;
mod leftovers;
mod lender;
#[doc(hidden)]
pub mod library;
mod likeness;
mod panic;
mod read;
mod recover;
mod repeats;
mod retry;
mod sanitizer;
mod store;
mod stored;
mod trial;

pub use confirm::Confirmer;
pub use error::{Error, Result};
pub use finding::{ConfirmedBy, Experiment, Finding, Kind, Origin, Repeats, Status, Step};
pub use findings::{Counts, Findings};
pub use leftovers::Leftovers;
#[doc(hidden)]
pub use lender::Loan;
pub use read::{read, read_experiment, read_intact, try_read_experiment};
pub use retry::Retry;
pub use store::set_repeats;
pub use stored::StoredFinding;
#[doc(hidden)]
pub use trial::Trial;
