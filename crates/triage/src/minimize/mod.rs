//! Makes a finding's input, or the queue, smaller. What is replaced moves to `originals`.

mod coverage;
mod cuts;
mod finding;
mod queue;

use std::path::Path;

pub use coverage::shrink_keeping_blocks;
pub use finding::{Shrunk, shrink};
use inscio_folder::{Instance, Lock};
pub use queue::{Pruned, needed_inputs};

use crate::{Error, Result, Setup};

/// An instance's folder, on which no campaign runs while this lives.
#[derive(Debug)]
pub struct Idle {
    instance: Instance,
    /// The lock that a campaign takes.
    _lock: Lock,
}

impl Idle {
    /// Locks the campaign in `output`, or fails if it is running.
    pub fn lock(output: &Path) -> Result<Self> {
        let instance = Setup::instance(output)?;
        let lock = instance.lock().map_err(Error::reading(instance.root()))?;
        Ok(Self { instance, _lock: lock.ok_or_else(|| Error::Busy(output.into()))? })
    }
}
