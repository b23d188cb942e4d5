//! Runs inputs: the snapshot executor and the debugger executor.

#![allow(unsafe_code)]

mod auto;
mod blocks;
mod call_record;
#[doc(hidden)]
pub mod check;
mod crash;
pub mod debugger;
mod edges;
mod error;
mod executor;
pub mod heap;
mod inspector;
mod shortcuts;
pub mod snapshot;
mod unwind;
pub mod windows;

#[doc(hidden)]
pub use auto::open_sharing;
pub use auto::{Choice, open};
pub use blocks::{BlockMap, BlocksHit, ModuleBlocks};
#[doc(hidden)]
pub use crash::CrashPlace;
#[doc(hidden)]
pub use edges::EdgeTable;
pub use edges::ProbeId;
pub use error::{Error, Result};
pub use executor::{Batch, Detours, Executor, Fault, Novelty, Observation, Outcome, Status};
#[doc(hidden)]
pub use executor::{Diversion, RunCounts};
pub use inscio_effort as effort;
pub use inscio_process::{Limits, Platform, Scope, Source, Target, interrupt_flag};
pub use inspector::{Buffer, Comparison, Entry, Inspector, Layout, Operands, Site, Slot};
#[doc(hidden)]
pub use shortcuts::{LateStart, Profile, Read, SampledFrame, Shortcuts, Shortener, StackSample};
pub use unwind::{ReadWord, Unwinder};
