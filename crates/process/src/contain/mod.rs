//! Keeps the program from the user's files and from the network.
//!
//! Each launcher has a keeper: our own executable, started afresh, that sets containment up once,
//! then starts the program on request and ends all that it leaves behind. The keeper exits, and takes
//! its descendants with it, when our end of its socket closes, however that comes about.

mod channel;
mod display;
mod guard;
pub(crate) mod helper;
mod identity;
mod keeper;
mod monitor;
mod namespaces;
mod operands;
mod refusals;
mod restrict;
mod scratch;
mod serve;
mod spawn;
mod view;

use std::{fmt, io};

pub use display::asks_for_display;
pub(crate) use guard::Guard;
pub(crate) use keeper::{Keeper, Spawned};
pub(crate) use monitor::ViewMonitor;
pub(crate) use operands::Files;
pub(crate) use spawn::SpawnOptions;
pub(crate) use view::INPUT_FOLDER;

/// How a program is contained.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Containment {
    /// It has a copy-on-write view of all files, and a network and processes of its own.
    Namespaces,
    /// Landlock and seccomp refuse what would change files or reach the network.
    Landlock {
        /// Why namespaces cannot be used.
        because: String,
    },
}

/// Names the step that an error comes from.
fn during<E: Into<io::Error>>(step: impl fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {step}: {error}"))
    }
}
