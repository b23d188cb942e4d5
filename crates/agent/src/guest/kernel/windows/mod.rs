//! Windows programs under Wine.
//!
//! Wine runs as translated code, down to its system calls. The agent only stands in for or listens
//! to a few of its `routines`, and answers its requests to wineserver in `server`.

mod routines;
pub mod server;
pub mod state;
