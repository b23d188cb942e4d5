//! Functions, flow graphs, loops and rank of an executable file.
//!
//! This is inscio's static analysis, and it needs no symbols. `load` reads an ELF or PE file into
//! one form, `recover` finds its functions and their blocks, `flow` their loops, and `metrics`
//! counts what makes a function likely to hide a bug. A [`Scorer`] ranks the functions by those
//! counts. A campaign uses the rank to choose where to mutate in memory, and the debugger executor
//! puts its breakpoints on the block starts.
//!
//! ```no_run
//! let binary = inscio_binary::Binary::open("/usr/bin/readelf")?;
//! for ranked in binary.ranking().iter().take(10) {
//!     println!("{:6.1} {}", ranked.score, ranked.function.label());
//! }
//! # Ok::<(), inscio_binary::Error>(())
//! ```

mod analysis;
mod binary;
mod cache;
mod diff;
mod dot;
mod error;
mod flow;
mod function;
mod listing;
mod load;
mod metrics;
mod names;
mod observed;
mod option_names;
mod recover;
mod routines;
mod score;
pub mod size;
mod symbols;
mod weights;
mod words;

pub use binary::{Binary, Options};
pub use diff::{Change, Difference};
pub use dot::Drawing;
pub use error::Error;
pub use function::Function;
pub use listing::Listing;
#[doc(hidden)]
pub use listing::intel_formatter;
#[doc(hidden)]
pub use load::BuildId;
pub use metrics::{Metric, Metrics};
pub use names::demangle;
pub use observed::Observed;
#[doc(hidden)]
pub use option_names::OptionName;
pub use score::{Marked, Ranked, Scorer, Scoring};
#[doc(hidden)]
pub use symbols::symbols_at;
pub use weights::Weights;
pub use words::{words, words_in_file_order};
