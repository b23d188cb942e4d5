//! Windows programs under Wine.
//!
//! Wine runs as translated code, down to its system calls, and so does its `server`. The agent only
//! stands in for or listens to a few of its `routines`.

mod reads;
mod routines;
mod server;

pub use reads::Reads;
