//! Turns a trace into constraints, and constraints into input bytes.
//!
//! [`Path::follow`] gives each value of a run an expression over the input's bytes. [`solve`] finds
//! bytes that give expressions other values, with a SAT solver where nothing cheaper does.

mod assignment;
mod blast;
mod checks;
mod circuit;
mod expr;
mod flip;
mod follow;
mod function;
mod path;
mod proof;
mod search;
mod smt;
mod varying;

pub use assignment::Assignment;
pub use checks::Check;
pub use expr::{Binary, Expr, Exprs, Support};
pub use function::Formula;
pub use path::{Constraint, Held, Kind, Path, Test, Until};
pub use search::{Budget, Failure, Goal, Solution, solve};
pub use smt::to_smt_lib;
#[doc(hidden)]
pub use varying::Varying;
