//! A worker's custom mutators, and what their post-processing means for the queue.
//!
//! The queue holds what the program gets, so that every input there and in `crashes/` reproduces with no
//! mutator. Post-processing of two kinds is in use. One mends an input, such as its checksum, and changes
//! nothing the second time: the mutants of every stage go through that. The other encodes: what went in is
//! then kept in `unprocessed/`, and is what the `custom` stage mutates.

use std::path::PathBuf;
use std::sync::Arc;

use inscio_effort::{self as effort, Effort};
use inscio_engine::Batch;
use inscio_folder::{Flush, Part};
use inscio_mutator::{Abilities, CustomMutator};

use super::Evaluator;
use crate::Result;
use crate::corpus::Testcase;
use crate::lock::lock;

/// What it takes to have another process work on one input.
pub(crate) const CALL_EFFORT: Effort = 5000;

impl Evaluator {
    /// Starts the campaign's mutators for this worker.
    pub fn start_mutators(&mut self, seed: u64) -> Result<()> {
        let start = |path: &PathBuf| CustomMutator::start(path, (seed ^ seed >> u32::BITS) as u32);
        self.mutators = self.shared.options.mutators.iter().map(start).collect::<Result<_, _>>()?;
        Ok(())
    }

    pub fn has_mutator_that(&self, can: fn(&Abilities) -> bool) -> bool {
        self.mutators.iter().any(|mutator| can(&mutator.abilities))
    }

    /// What the program is to get for each of `inputs`; `None` for one that is not to be run.
    pub fn post_process(&mut self, inputs: Vec<Vec<u8>>) -> Result<Vec<Option<Vec<u8>>>> {
        let mut results = Vec::from_iter(inputs.into_iter().map(Some));
        for mutator in self.mutators.iter_mut().filter(|it| it.abilities.post_processes) {
            effort::spend(CALL_EFFORT * results.len() as Effort);
            let left = Vec::from_iter(results.iter_mut().filter(|it| it.is_some()));
            let outputs =
                mutator.post_process(left.iter().filter_map(|it| (**it).clone()).collect())?;
            left.into_iter().zip(outputs).for_each(|(result, output)| *result = output);
        }
        Ok(results)
    }

    /// `batch` after post-processing, if that is of the kind which leaves `parent` as it is.
    pub fn mended(&mut self, batch: &Batch, parent: &Testcase) -> Result<Option<Batch>> {
        if !self.has_mutator_that(|it| it.post_processes) || parent.layer().is_some() {
            return Ok(None);
        }
        if !self.is_mended(parent)? {
            return Ok(None);
        }
        let outputs = self.post_process(batch.iter().map(Vec::from).collect())?;
        Ok(Some(outputs.into_iter().flatten().collect()))
    }

    fn is_mended(&mut self, testcase: &Testcase) -> Result<bool> {
        let known = lock(&testcase.learnt).is_mended;
        let is_mended = known.map_or_else(|| self.leaves_unchanged(&testcase.bytes()?), Ok)?;
        lock(&testcase.learnt).is_mended = Some(is_mended);
        Ok(is_mended)
    }

    fn leaves_unchanged(&mut self, input: &[u8]) -> Result<bool> {
        Ok(self.post_process(vec![input.into()])?.pop().flatten().as_deref() == Some(input))
    }

    /// Keeps the bytes from which post-processing has made `input`, unless `input` can stand for them.
    pub fn save_unprocessed(&mut self, unprocessed: &[u8], input: &[u8]) -> Result<()> {
        if unprocessed != input && !self.leaves_unchanged(input)? {
            let instance = self.shared.queue.instance();
            instance.create_folder(Part::Unprocessed)?;
            instance.write(&self.unprocessed_path(input), unprocessed, Flush::Later)?;
        }
        Ok(())
    }

    /// What the mutators take `testcase` for, and the name by which they can open a file with those bytes.
    ///
    /// `None` if it is imported or another stage has made it, and its bytes are encoded ones.
    pub fn unprocessed(&mut self, testcase: &Testcase) -> Result<Option<(Arc<[u8]>, PathBuf)>> {
        let (shared, input) = (self.shared.clone(), testcase.bytes()?);
        let instance = shared.queue.instance();
        if self.has_mutator_that(|it| it.post_processes) {
            let path = self.unprocessed_path(&input);
            if path.is_file() {
                return Ok(Some((
                    inscio_folder::read(&path)?.into(),
                    instance.present_path(&path),
                )));
            } else if !testcase.entry.is_sample() && !self.is_mended(testcase)? {
                return Ok(None);
            }
        }
        Ok(Some((input, instance.present_path(testcase.entry.path()))))
    }

    /// It is named by content, since `inscio minimize` numbers the queue anew.
    fn unprocessed_path(&self, input: &[u8]) -> PathBuf {
        self.shared.queue.instance().path(Part::Unprocessed).join(blake3::hash(input).to_string())
    }
}
