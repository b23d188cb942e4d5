//! A good sample, and what has been worked out about it so far.
//!
//! Traces are costly and a sample has many discoveries, so each analysis is made on first use and
//! kept here. There are two: the whole run, which shows the checksums, and the run up to a site,
//! which shows where the payload's bytes come from.

use std::ops::Range;
use std::sync::OnceLock;

use inscio_engine::{Inspector, Layout, ProbeId, Site, Slot};
use inscio_solver::{Expr, Path, SymbolicByte, Until};

use crate::checksums::{FullRun, Repairer};
use crate::lengths::{self, Resized};
use crate::tracing::trace_path;
use crate::{Result, Stream, unpack};

/// An input that the program accepts. It keeps its analysis, which takes megabytes, for later calls.
#[derive(Debug)]
pub struct Sample {
    pub(crate) input: Vec<u8>,
    streams: OnceLock<Vec<Stream>>,
    /// The probes that it hits, once they have been asked for.
    pub(crate) probes: Option<Vec<ProbeId>>,
    /// The whole run.
    pub(crate) full_run: Option<FullRun>,
    /// The run up to the site that was last asked about.
    pub(crate) to_site: Option<SitePath>,
    /// The same sample with its streams stored, once it has been asked for.
    pub(crate) unpacked: Option<Option<Box<Sample>>>,
}

/// The path to a site, and where the payload's bytes come from.
#[derive(Debug)]
pub(crate) struct SitePath {
    pub site: Site,
    pub layout: Layout,
    pub path: Path,
    /// For each byte of the original payload, its expression if it depends on the input.
    pub sources: Vec<Option<SymbolicByte>>,
    /// How often the solver has run out of budget here.
    pub budget_failures: u8,
}

impl Sample {
    /// Runs nothing yet.
    pub fn new(input: Vec<u8>) -> Self {
        let streams = OnceLock::new();
        Self { input, streams, probes: None, full_run: None, to_site: None, unpacked: None }
    }

    /// The input.
    pub fn input(&self) -> &[u8] {
        &self.input
    }

    pub(crate) fn streams(&self) -> &[Stream] {
        self.streams.get_or_init(|| Stream::find(&self.input))
    }

    /// Whether flipping its branches was overdue before it was done.
    #[doc(hidden)]
    pub fn has_flips_left(&self) -> bool {
        self.full_run.as_ref().is_some_and(|run| run.flips_left.is_some())
    }

    /// The whole run with its checksums, which is traced on first use.
    pub(crate) fn full_run(
        &mut self,
        inspector: &mut dyn Inspector,
        repairer: &mut Repairer,
    ) -> Result<&mut FullRun> {
        let run = match self.full_run.take() {
            Some(run) => run,
            None => repairer.learn(inspector, &self.input)?,
        };
        Ok(self.full_run.insert(run))
    }

    pub(crate) fn unpacked(&mut self) -> Option<&mut Sample> {
        let make = || unpack(&self.input).map(|input| Box::new(Self::new(input)));
        self.unpacked.get_or_insert_with(make).as_deref_mut()
    }

    /// Brings the sums around the stored streams up to date in `edited`, a copy with bytes changed,
    /// and then puts `bytes` in the place of `range`, with the length fields around it to match.
    pub(crate) fn finish(
        &self,
        mut edited: Vec<u8>,
        mut splice: Option<(Range<usize>, &[u8])>,
    ) -> Vec<u8> {
        let resize = |data: &mut Vec<u8>, old: Range<usize>, bytes: &[u8]| {
            data.splice(old.clone(), bytes.iter().copied());
            let new_end = old.start + bytes.len();
            lengths::adjust(data, &Resized { old, new_end, decoded: None, others: &[] });
        };
        for stream in self.streams().iter().rev() {
            let Some(mut plain) = stream.stored_contents(&edited) else { continue };
            if let Some((range, bytes)) = &splice
                && let Some((start, end)) =
                    stream.plain_offset(range.start).zip(stream.plain_offset(range.end))
            {
                resize(&mut plain, start..end, bytes);
                splice = None;
            }
            if plain != stream.plain() {
                edited = stream.replace(&edited, &plain);
            }
        }
        if let Some((range, bytes)) = splice {
            resize(&mut edited, range, bytes);
        }
        edited
    }
}

impl SitePath {
    pub fn new(
        inspector: &mut dyn Inspector,
        input: &[u8],
        site: Site,
        layout: &Layout,
    ) -> Result<Self> {
        let until = Until::Site { address: site.address, occurrence: site.occurrence };
        let path = trace_path(inspector, input, until)?;
        let mut sources = Vec::new();
        for &slot in &layout.slots {
            sources.extend((0..slot.length()).map(|at| match slot {
                Slot::General { index, offset, .. } => {
                    path.general_byte(index, usize::from(offset) + at)
                }
                Slot::Vector { index, offset, .. } => {
                    path.vector_byte(index, usize::from(offset) + at)
                }
                Slot::Memory { address, .. } => path.memory_byte(address + at as u64),
            }));
        }
        if let Some(buffer) = layout.buffer {
            let start = inscio_address::Address(path.general_value(buffer.pointer));
            sources.extend((0..buffer.length).map(|at| path.memory_byte(start + u64::from(at))));
        }
        if !path.has_arrived {
            sources.fill(None);
        }
        Ok(Self { site, layout: layout.clone(), path, sources, budget_failures: 0 })
    }

    /// Each byte of `payload` that takes the place of one from the input, after that one.
    pub fn paired_with(&self, payload: &[u8]) -> impl Iterator<Item = (SymbolicByte, u8)> {
        self.sources.iter().zip(payload).filter_map(|(&symbolic, &byte)| Some((symbolic?, byte)))
    }

    /// The buffer's length as the program has it, where that comes from the input.
    pub fn length(&mut self) -> Option<Expr> {
        let buffer = self.layout.buffer?;
        match (buffer.length_in, buffer.end_in) {
            (Some(register), _) => self.path.general(register),
            (None, Some(register)) => {
                let end = self.path.general(register)?;
                let start = self.path.general_value(buffer.pointer);
                Some(self.path.exprs.binary_with(inscio_solver::Binary::Sub, end, start))
            }
            (None, None) => None,
        }
    }
}
