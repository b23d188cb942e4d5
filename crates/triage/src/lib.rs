//! Explains, replays and minimizes findings.
//!
//! ```no_run
//! use inscio_triage::{Explainer, Reproducer};
//!
//! let output = std::path::Path::new("inscio-out");
//! let mut explainer = Explainer::new(output);
//! for finding in inscio_findings::read(output)? {
//!     let explanation = explainer.explain(&finding);
//!     println!("{} {:?}", explanation.severity, Reproducer::find(output, &finding));
//! }
//! # Ok::<(), inscio_triage::Error>(())
//! ```
//!
//! Names, symbols and output in what it gives are the tested program's own, and not escaped.

mod build;
mod error;
mod explain;
mod gdb;
mod halt;
mod instances;
mod known;
mod minimize;
mod replay;
pub mod reproduce;
mod reproducer;
mod rerun;
mod setup;
mod socket;
mod symbols;
pub mod text;

pub use build::{Build, ModuleBuild};
pub use error::{Error, Result};
pub use explain::{
    Access, AccessKind, Assessment, Block, Cause, Crash, Explainer, Explanation, Influence, Level,
    Line, Quantity, Register, Severity,
};
pub use gdb::{Debuggee, Standing};
pub use instances::{Explainers, home};
pub use known::{Known, Match};
pub use minimize::{Idle, Pruned, Shrunk, shrink};
#[doc(hidden)]
pub use minimize::{needed_inputs, shrink_keeping_blocks};
pub use replay::{Replayed, Replayer, Way};
pub use reproducer::Reproducer;
pub use setup::{ModuleFile, Setup};
pub use socket::Socket;
pub use symbols::{Frame, SourceLine, Symbolizer};
