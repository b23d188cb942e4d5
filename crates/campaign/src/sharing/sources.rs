//! The inputs of other fuzzers that wait to be run, wherever they come from.

use std::sync::Arc;

use inscio_folder::Instance;
use inscio_sync::{Delivery, Mirror, Pack};

use super::neighbours::{Import, Neighbours};
use crate::shared::Shared;
use crate::{Event, Options, Result};

/// They outlive a worker, so that one which fails on an input is not replaced only to meet it again.
pub(crate) struct Sources {
    neighbours: Neighbours,
    mirror: Option<Arc<Mirror>>,
    /// The pack that is being run, with the inputs that are left, the next one last.
    delivery: Option<Delivery>,
}

impl Sources {
    /// For `instance`, whose program has this hash.
    pub fn new(
        options: &Options,
        instance: &Instance,
        program_hash: &str,
        mirror: Option<Arc<Mirror>>,
    ) -> Result<Self> {
        let neighbours = Neighbours::new(options, instance, program_hash)?;
        Ok(Self { neighbours, mirror, delivery: None })
    }

    /// The next input. By asking, the caller says that it has run the one before.
    pub(super) fn next(&mut self, shared: &Shared) -> Option<Import> {
        self.next_from_store(shared).or_else(|| self.neighbours.next(shared))
    }

    fn next_from_store(&mut self, shared: &Shared) -> Option<Import> {
        let (mirror, limit) = (self.mirror.as_ref()?, shared.options.max_input);
        loop {
            if self.delivery.is_none() {
                self.delivery.insert(mirror.take()?).pack.inputs.reverse();
            }
            let Pack { author, finding, inputs, .. } = &mut self.delivery.as_mut()?.pack;
            match inputs.pop() {
                Some(input) if input.len() as u64 <= limit => {
                    let (from, is_finding) = (author.as_str().into(), finding.is_some());
                    return Some(Import { input, from, is_finding, is_from_store: true });
                }
                Some(_) => shared.tell_once("large import", || {
                    let inputs = format!("inputs of more than {limit} bytes");
                    Event::Warning(format!("not importing {inputs}, as {author} has"))
                }),
                None => mirror.done(&self.delivery.take()?),
            }
        }
    }
}
