//! Turns a trace into constraints, and constraints into input bytes: concolic execution, offline.
//!
//! [`Path::follow`] replays a trace and gives each value that comes from the input an expression
//! over the input's bytes. Each branch on such a value becomes a [`Constraint`]. Addresses and
//! lengths are not symbolic: they are pinned to their traced values, but for look-ups in small
//! tables.
//!
//! [`solve`] finds bytes that give expressions other values. It starts from an input that is nearly
//! right, tries single bytes first, and turns to a SAT solver only where that fails. [`Path::flip`]
//! and [`Path::rules_out`] are built on it. The crate runs no program: `inscio_carry` gets the
//! traces and tests the answers.

mod assignment;
mod blast;
mod budget;
mod checks;
mod circuit;
mod deprecated;
mod expr;
mod extremes;
mod flip;
mod follow;
mod function;
mod path;
mod proof;
mod search;
mod smt;
mod varying;

pub use assignment::Assignment;
pub use budget::Budget;
pub use checks::Check;
#[allow(deprecated)]
pub use deprecated::{Held, Kind, Test};
pub use expr::{Binary, Expr, Exprs, Support};
#[doc(hidden)]
pub use extremes::Index;
pub use function::Formula;
pub use path::{ChecksumTest, Constraint, ConstraintKind, Path, SymbolicByte, Until};
pub use search::{Failure, Goal, Solution, solve};
pub use smt::to_smt_lib;
#[doc(hidden)]
pub use varying::Varying;
