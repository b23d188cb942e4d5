//! Follows each input byte through a trace: byte-level taint analysis, offline.
//!
//! Every byte of the registers and of memory carries two markings. A marking is our word for a
//! taint label, and is a set of input offsets. One says where the byte's value came from, and the
//! other what the addresses that it was loaded from depended on. Only data flow is followed, not
//! control flow.
//!
//! [`Taint::of`] replays a trace and reports what the marked data reached: the instructions, calls
//! and comparisons at which a campaign then aims its mutations. [`TaintState::at`] stops at one
//! moment instead, which is how triage finds the input bytes behind a bad address.

mod arguments;
mod calls;
mod convention;
mod data;
mod deprecated;
mod instructions;
mod marking;
mod provenance;
mod ranges;
mod report;
mod state;
mod tracker;
mod transfer;
mod word;

pub use arguments::BufferArgument;
pub use convention::first_arguments;
pub use data::{Data, MarkedByte, Storage};
#[allow(deprecated)]
pub use deprecated::Standstill;
pub use inscio_semantics::Relation;
pub use marking::{Marking, Marks};
pub use provenance::Provenance;
pub use ranges::Input;
pub use report::{
    Call, Comparison, MarkedInstruction, MarkedJump, Operand, Options, Reach, Reading, Taint,
};
pub use state::TaintState;
