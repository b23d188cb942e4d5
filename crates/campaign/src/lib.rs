//! A fuzzing campaign: its samples, queue, stages and output folder.
//!
//! [`run`] starts one worker for each core. A worker has an executor of its own and takes turns
//! among the stages; the workers share the queue, the dictionary and the findings.

mod allowance;
mod binaries;
mod campaign;
mod dictionary;
mod edits;
mod error;
mod folder;
mod mutator;
mod options;
mod progress;
mod queue;
mod recovery;
mod restart;
mod runner;
mod samples;
mod schedule;
mod self_check;
mod shared;
mod shares;
mod sharing;
mod stages;
mod worker;

pub use campaign::{Summary, run};
pub use error::{Error, Result};
pub use options::{Mode, Options, Samples};
pub use progress::{Carried, Event, Focus, Halting, Progress, StageYield};
pub use samples::{find_samples, find_samples_within};
pub use sharing::{Claim, Cluster, Sharing};
