//! Turns a change made in memory into a real input.
//!
//! [`Carrier`] is the way in. It tries the cheapest way first: copy the bytes back, repair
//! checksums, encode a deflate [`Stream`] again, solve, and last the user's command.

mod attempt;
mod carrier;
mod checksums;
mod decoding;
mod deflate;
mod error;
mod flips;
mod gate;
mod lengths;
mod payload;
mod post_process;
mod proof;
mod resize;
mod sample;
mod verdict;

pub use carrier::Carrier;
pub use deflate::{Stream, unpack};
pub use error::{Error, Result};
#[doc(hidden)]
pub use inscio_solver::Varying;
#[doc(hidden)]
pub use proof::{Proof, varying_at_start};
pub use sample::Sample;
pub use verdict::{Carried, Discovery, Find, Gate, Verdict, Way};
