//! A fuzzing campaign: its samples, queue, stages and output folder.
//!
//! [`run`] starts one worker for each core. A worker takes turns among the `stages`, which make new
//! inputs with its `mutator` and give them to its `evaluator`. That runs them on an executor of the
//! worker's own, and keeps those that reach something new. The workers share the `queue` on disk, the
//! `corpus` that says what is known of each input, the dictionary and the findings.

mod aim;
mod binaries;
mod campaign;
mod corpus;
mod dictionary;
mod edits;
mod error;
mod evaluator;
mod folder;
mod heap_check;
mod limits;
mod lock;
mod memory;
mod mutator;
mod options;
mod progress;
mod queue;
mod random;
mod restart;
mod samples;
mod scheduler;
mod self_check;
mod shared;
mod sharing;
mod stages;
mod structure;
mod supervisor;
mod time_shares;
mod worker;

pub use aim::AimedFunction;
pub use campaign::{run, samples_of};
pub use error::{Error, Result};
#[doc(hidden)]
pub use memory::MemoryBudget;
pub use options::{Mode, Options, Samples};
pub use progress::{Carried, Event, Focus, Halting, Progress, StageYield};
pub use samples::{find_samples, find_samples_within};
pub use sharing::{Claim, Cluster, Sharing};
pub use supervisor::Summary;
