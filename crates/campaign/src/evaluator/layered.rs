//! An executor whose inputs can be the bytes of a [`Layer`], so that every stage can work on those.
//!
//! A run encodes the bytes, so its outcome is that of a real input. But those of the same length as their parent can first
//! be screened: they are put straight into the program's memory, at the layer's place. That skips the decoder and its
//! checksums, and only what looks new there is worth encoding. Traces and comparisons start at the place too.

use std::hash::BuildHasher;
use std::sync::Arc;

use inscio_address::{Address, ModuleMap};
use inscio_engine::{
    Batch, BlockMap, Comparison, Detours, Diversion, Entry, Executor, Inspector, Layout, Limits,
    Novelty, Observation, Outcome, Result, RunCounts, Shortener, Site, Status,
};
use inscio_trace::{SnapshotMemory, Trace};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::layer::{Encoded, Layer};

/// Fewer runs in memory do not pay for the way to the place.
const MIN_VARIANTS: usize = 4;

pub(crate) struct Layered {
    /// It takes real inputs.
    pub real: Box<dyn Executor>,
    /// A longer real input is not run, since it could not be saved.
    max_input: usize,
    /// The layer that inputs are for, and their parent in it.
    selected: Option<(Arc<Layer>, Encoded)>,
    /// By the bytes that they were made from, the last real inputs that were new or failed.
    encoded: FxHashMap<Vec<u8>, Encoded>,
    /// How often runs in memory have failed in each way, by a hash of that.
    failures: FxHashMap<u64, u64>,
}

/// Encoding fails only where the executor does.
fn engine_error(error: inscio_carry::Error) -> inscio_engine::Error {
    match error {
        inscio_carry::Error::Engine(error) => error,
        other => std::io::Error::other(other).into(),
    }
}

fn not_run() -> Outcome {
    Outcome::new(Status::Unsupported("an input that is longer than --max-input".into()), 0)
}

impl Layered {
    pub fn new(real: Box<dyn Executor>, max_input: usize) -> Self {
        Self {
            real,
            max_input,
            selected: None,
            encoded: FxHashMap::default(),
            failures: FxHashMap::default(),
        }
    }

    /// Has later inputs be bytes of a layer that are made from this parent, or with `None` real ones.
    pub fn select(&mut self, selected: Option<(Arc<Layer>, Encoded)>) {
        self.selected = selected;
        self.encoded.clear();
    }

    pub fn selected(&self) -> Option<&(Arc<Layer>, Encoded)> {
        self.selected.as_ref()
    }

    /// The real input for `bytes`; `None` if they are one.
    pub fn encode(&mut self, bytes: &[u8]) -> Result<Option<Encoded>> {
        let Some((layer, parent)) = &self.selected else { return Ok(None) };
        let known =
            (*parent.bytes == *bytes).then_some(parent).or(self.encoded.get(bytes)).cloned();
        known
            .map_or_else(|| layer.encode(bytes, &mut *self.real).map_err(engine_error), Ok)
            .map(Some)
    }

    /// Enters the layer's place, so that variants of `bytes` can run there. `None` if they cannot.
    fn enter_place(&mut self, bytes: &[u8]) -> Result<Option<&mut dyn Shortener>> {
        let Some((layer, parent)) = self.selected.clone() else { return Ok(None) };
        let Some(place) = &layer.place else { return Ok(None) };
        let base =
            if parent.bytes.len() == bytes.len() { Some(parent) } else { self.encode(bytes)? };
        let Some((base, shortener)) =
            base.zip(self.real.inspector().and_then(Inspector::shortener))
        else {
            return Ok(None);
        };
        let live = shortener.enter_copies(&base.input, &place.instruction, &base.bytes)?;
        Ok((live.is_some() && base.bytes.len() == bytes.len()).then_some(shortener))
    }

    /// Whether a run in memory is worth that of a real input. A failure that comes up again is so ever more seldom.
    fn is_worth_encoding(&mut self, outcome: &Outcome, needed: Novelty) -> bool {
        let failure = match &outcome.status {
            Status::Crashed(fault) => FxBuildHasher.hash_one(fault.place()),
            _ if outcome.novelty >= needed => return true,
            status if status.is_clean() => return false,
            status => FxBuildHasher.hash_one(std::mem::discriminant(status)),
        };
        let count = self.failures.entry(failure).or_default();
        *count += 1;
        count.is_power_of_two()
    }

    /// Runs `variants` of the parent in memory, and gives those that have `needed` novelty or fail; `None` if they cannot run there.
    pub fn screen<'a>(
        &mut self,
        variants: &[&'a [u8]],
        needed: Novelty,
    ) -> Result<Option<Vec<&'a [u8]>>> {
        let first = variants.first().filter(|_| variants.len() >= MIN_VARIANTS);
        let Some(shortener) = first.map(|it| self.enter_place(it)).transpose()?.flatten() else {
            return Ok(None);
        };
        let runs = variants.iter().zip(shortener.run_variants(variants, false)?);
        Ok(Some(
            runs.filter(|(_, outcome)| self.is_worth_encoding(outcome, needed))
                .map(|(bytes, _)| *bytes)
                .collect(),
        ))
    }

    fn remember(&mut self, bytes: &[u8], encoded: Encoded, outcome: &Outcome) {
        if outcome.novelty != Novelty::None || !outcome.status.is_clean() {
            self.encoded.insert(bytes.into(), encoded);
        }
    }
}

impl Executor for Layered {
    fn run_batch(&mut self, batch: &Batch, outcomes: &mut Vec<Outcome>) -> Result<()> {
        if self.selected.is_none() {
            return self.real.run_batch(batch, outcomes);
        }
        let encoded = batch.iter().filter_map(|bytes| self.encode(bytes).transpose());
        let encoded = encoded.collect::<Result<Vec<_>>>()?;
        let (max_input, mut runs) = (self.max_input, Vec::new());
        let fitting = encoded.iter().map(|it| &it.input).filter(|input| input.len() <= max_input);
        let result = self.real.run_batch(&fitting.collect(), &mut runs);
        let mut runs = runs.into_iter();
        for (bytes, encoded) in batch.iter().zip(encoded) {
            let outcome =
                if encoded.input.len() <= max_input { runs.next() } else { Some(not_run()) };
            let Some(outcome) = outcome else { break };
            self.remember(bytes, encoded, &outcome);
            outcomes.push(outcome);
        }
        result
    }

    fn run(&mut self, bytes: &[u8]) -> Result<Outcome> {
        let Some(encoded) = self.encode(bytes)? else { return self.real.run(bytes) };
        let outcome = if encoded.input.len() <= self.max_input {
            self.real.run(&encoded.input)?
        } else {
            not_run()
        };
        self.remember(bytes, encoded, &outcome);
        Ok(outcome)
    }

    fn observe(&mut self, bytes: &[u8], blocks: &BlockMap) -> Result<Observation> {
        let encoded = self.encode(bytes)?;
        self.real.observe(encoded.as_ref().map_or(bytes, |it| &it.input), blocks)
    }

    fn set_limits(&mut self, limits: Limits) {
        self.real.set_limits(limits);
    }

    fn probes_seen(&self) -> usize {
        self.real.probes_seen()
    }

    fn modules(&self) -> &ModuleMap {
        self.real.modules()
    }

    fn inspector(&mut self) -> Option<&mut dyn Inspector> {
        if self.selected.is_some() && self.real.inspector().is_some() {
            Some(self)
        } else {
            self.real.inspector()
        }
    }

    fn detours(&self) -> Option<&Detours> {
        self.real.detours()
    }

    fn run_counts(&self) -> RunCounts {
        self.real.run_counts()
    }

    fn divert(&mut self, diversion: &Diversion) {
        self.real.divert(diversion);
    }
}

impl SnapshotMemory for Layered {
    fn read(&self, address: Address, into: &mut [u8]) -> bool {
        self.real.snapshot_memory().is_some_and(|memory| memory.read(address, into))
    }
}

/// This is in use only while a layer is selected. With no place for that, there are no traces.
impl Inspector for Layered {
    fn trace(&mut self, bytes: &[u8], budget: usize) -> Result<(Trace, Status)> {
        self.enter_place(bytes)?
            .map_or(Ok((Trace::default(), Status::Finished)), |it| it.trace_variant(bytes, budget))
    }

    fn comparisons(&mut self, bytes: &[u8]) -> Result<Vec<Comparison>> {
        if let Some(shortener) = self.enter_place(bytes)? {
            return shortener.compare_variant(bytes);
        }
        let both = self.encode(bytes)?.zip(self.real.inspector());
        both.map_or(Ok(Vec::new()), |(encoded, inspector)| inspector.comparisons(&encoded.input))
    }

    fn memory(&self) -> &dyn SnapshotMemory {
        self
    }

    fn count_blocks(&mut self, blocks: &BlockMap) -> Result<()> {
        self.real.inspector().map_or(Ok(()), |it| it.count_blocks(blocks))
    }

    // A layer's bytes are mutated in memory already, so it has no sites.
    fn enter(&mut self, _: &[u8], _: Site, _: &Layout) -> Result<Option<Entry>> {
        Ok(None)
    }

    fn run_in_memory(&mut self, _: &Batch, _: &mut Vec<Outcome>) -> Result<()> {
        Ok(())
    }

    fn trace_in_memory(&mut self, _: &[u8], _: usize) -> Result<(Trace, Status)> {
        Ok((Trace::default(), Status::Finished))
    }
}
