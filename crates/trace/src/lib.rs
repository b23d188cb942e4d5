//! The record of one run, and its re-execution.
//!
//! Taint and the solver need every value that a program computed, but recording them all would be
//! slow. So a [`Trace`] holds only what cannot be worked out: the blocks that ran, the addresses
//! that they used, the bytes that they loaded, and the results of instructions without a model.
//!
//! [`replay`] runs the intermediate form of each recorded block, which gives back all the other
//! values. It also keeps a shadow for each byte that came from the input. What a shadow is, it
//! leaves to a [`Domain`]: markings for `inscio_taint`, expressions for `inscio_solver`.

mod deprecated;
mod format;
mod plan;
mod replay;
pub mod size;

#[allow(deprecated)]
pub use deprecated::effort;
pub use format::{Block, BlockId, Event, Registers, SnapshotMemory, Trace};
pub use inscio_semantics::{Access, Output};
pub use plan::Plan;
pub use replay::{Datum, Domain, Moment, Origin, State, Summary, replay};
