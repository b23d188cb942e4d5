//! Turns a change made in memory into a real input. We call that carrying back.
//!
//! In-memory fuzzing stops the program at a site, one execution of one instruction, and overwrites
//! data there with a payload. That gets past checksums and decoders, but no input may be able to
//! cause what follows. So each crash or new edge that it finds, a [`Discovery`], must be made into
//! an input that does the same from the program's start.
//!
//! [`Carrier`] is the way in. It traces the [`Sample`] up to the site to learn where each byte of
//! the payload came from, and tries the cheapest [`Way`] first: copy the bytes back, repair
//! checksums, encode a [`Stream`] again, ask the solver, and last the user's command. Only
//! a run of the result decides. If none works, the [`Verdict`] names the [`Gate`], the instruction
//! that stands in the way.
//!
//! The same parts give a campaign two more services: repairing the checksums of ordinary mutants,
//! and concolic flipping of branches.

mod attempt;
mod carrier;
mod checksums;
mod decoding;
mod error;
mod flips;
mod gate;
mod lengths;
mod payload;
mod post_process;
mod proof;
mod resize;
mod sample;
mod streams;
mod tracing;
mod verdict;

pub use carrier::Carrier;
#[doc(hidden)]
pub use checksums::WatchedChecksums;
pub use error::{Error, Result};
#[doc(hidden)]
pub use inscio_solver::Varying;
#[doc(hidden)]
pub use proof::{Proof, varying_at_start};
pub use sample::Sample;
pub use streams::{Stream, unpack};
pub use verdict::{Carried, Discovery, Find, Gate, Verdict, Way};
