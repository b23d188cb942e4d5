//! Runs AFL++'s custom mutators, unchanged, in processes of their own.
//!
//! A mutator is foreign code that may crash, hang or print. So a campaign never loads one itself. A
//! [`CustomMutator`] starts inscio again as a host, which loads the library and [`serve`]s each call
//! over a socket.
//!
//! It serves inscio's other crates only, and its items change from release to release.

#![doc(hidden)]

mod client;
#[allow(unsafe_code, reason = "it calls the mutator's functions")]
mod host;
mod protocol;

pub use client::{CustomMutator, Error, Result};
pub use host::serve;
pub use protocol::Abilities;

/// The command of inscio's that calls [`serve`]. Its arguments are the seed and the library.
pub const HOST_COMMAND: &str = "mutator-host";
