//! The code cache: the program's code, copied with probes and linked to itself.
//!
//! The copy keeps the program's registers, flags, stack and red zone as they would be. Return
//! addresses on the stack are the program's own, and indirect targets are looked up in a table.

mod asm;
mod blocks;
mod branch;
mod checks;
mod code;
mod level;
mod links;
mod probe;
mod record;
mod unit;
mod work;

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{InstructionInfoFactory, Register};
use inscio_agent::layout::{CACHE, ExitKind};
use inscio_trace::Block;
use rustc_hash::FxHashMap;

use super::probes::Probes;
use super::remote::field;
use super::zone::Zone;
use crate::heap::Routines;
use crate::windows::Entries;
use crate::{BlocksHit, ProbeId, Scope};
use asm::{Area, Assembler};
pub use blocks::BlockProbes;
pub use code::{Code, Region};
use level::LEVELS;
pub use level::Level;
use links::{CALLED, Links, ProbeCode, Table};

/// A place in the cache that can fault, and what the program's state is there.
#[derive(Clone, Copy, Debug)]
pub struct FaultPoint {
    /// From the cache's start.
    at: u32,
    /// The program's instruction.
    pub address: u64,
    /// The registers whose values are in the spill cells.
    pub spilled: [Option<Register>; 2],
    /// Whether a word that the instruction pushes is on the stack already.
    pub has_pushed: bool,
    /// In a trace, the size of the block's record and how many of its instructions are done.
    pub progress: Option<(u16, u16)>,
}

/// A logged comparison: its address and operand size, which is 0 for a call.
#[derive(Clone, Copy, Debug)]
pub struct ComparisonSite(pub u64, pub u8);

pub struct Cache {
    asm: Assembler,
    pub code: Code,
    factory: InstructionInfoFactory,
    /// The level of the job that is running.
    level: Level,
    links: [Links; LEVELS.len()],
    fault_points: Vec<FaultPoint>,
    probe_code: FxHashMap<ProbeId, Vec<ProbeCode>>,
    /// Instructions that enter the agent before they run.
    hooks: Vec<u64>,
    scope: Scope,
    exit_at: Option<u64>,
    block_probes: BlockProbes,
    pub routines: Routines,
    windows: Entries,
    pub trace_blocks: Vec<Arc<Block>>,
    pub comparison_sites: Vec<ComparisonSite>,
}

impl Cache {
    pub fn new(zone: Zone, code: Code, scope: Scope, routines: Routines) -> Self {
        let exit_at = scope.exit_at.as_ref().and_then(|place| code.modules.find(place));
        Self {
            exit_at: exit_at.map(|address| address.0),
            scope,
            windows: Entries::find(&code.modules),
            asm: Assembler::new(zone, CACHE),
            code,
            factory: InstructionInfoFactory::new(),
            level: Level::Edges,
            links: LEVELS.map(Links::new),
            fault_points: Vec::new(),
            probe_code: FxHashMap::default(),
            hooks: Vec::new(),
            block_probes: BlockProbes::default(),
            routines,
            trace_blocks: Vec::new(),
            comparison_sites: Vec::new(),
        }
    }

    pub fn zone(&self) -> &Zone {
        &self.asm.zone
    }

    pub fn zone_mut(&mut self) -> &mut Zone {
        &mut self.asm.zone
    }

    /// Makes `level` the one that is translated for, and returns its dispatcher.
    pub fn select(&mut self, level: Level) -> u64 {
        self.level = level;
        self.links[level as usize].prepare(&mut self.asm)
    }

    /// Translates the code that an exit of `kind` asked for, and returns where to go on.
    pub fn translate(
        &mut self,
        address: u64,
        kind: ExitKind,
        region: Region,
        probes: &mut Probes,
    ) -> u64 {
        if self.asm.is_nearly_full() {
            self.flush();
        }
        let region = self.code.enter(address, region);
        let arrival = (kind == ExitKind::UntranslatedCall).then(|| self.add_call_entry(address));
        let entry = match self.links[self.level as usize].entry(address) {
            Some(entry) => {
                arrival.into_iter().for_each(|_| self.go_to(address));
                entry
            }
            None => self.translate_unit(address, arrival.map(|_| address | CALLED), region, probes),
        };
        let resume = match kind {
            ExitKind::UnknownJump => self.add_arrival(address, region, probes),
            ExitKind::UnknownReturn | ExitKind::UnknownResumption => {
                let is_return = kind == ExitKind::UnknownReturn;
                let table = if is_return { Table::Returns } else { Table::Resumptions };
                self.add_side_landing(table, address);
                entry
            }
            _ => arrival.unwrap_or(entry),
        };
        let coverage = field!(self.zone().shared(), coverage);
        field!(coverage, edge_probes).set(probes.count() as u32);
        field!(coverage, block_probes).set(self.block_probes.count() as u32);
        resume
    }

    /// Starts afresh. The stack holds no address in the cache, so this is safe in mid-run.
    fn flush(&mut self) {
        self.asm.rewind();
        self.fault_points.clear();
        self.probe_code.clear();
        self.links.iter_mut().for_each(|links| links.clear(&mut self.asm));
    }

    /// Drops the translations of code that has changed, and checks it from now on.
    pub fn note_changed(&mut self, range: Range<u64>) {
        self.code.note_changing(range.clone());
        self.links.iter_mut().for_each(|links| links.invalidate(range.clone(), &mut self.asm));
    }

    /// Between jobs only. Each site costs the translations around it, so over hours the cache would
    /// fill with dead ones: it starts afresh once they outnumber the others.
    pub fn set_hooks(&mut self, hooks: &[u64]) {
        const MAX_DEAD_UNITS: usize = 2000;
        let counts = self.links.iter().map(Links::unit_counts);
        let [live, dead] = counts.fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        if dead > live.max(MAX_DEAD_UNITS) {
            self.flush();
            (self.trace_blocks, self.comparison_sites) = Default::default();
        }
        let old = std::mem::replace(&mut self.hooks, hooks.to_vec());
        let changed =
            old.iter().chain(hooks).filter(|hook| old.contains(hook) != hooks.contains(hook));
        for &hook in changed {
            let byte = hook..hook.saturating_add(1);
            self.links.iter_mut().for_each(|links| links.invalidate(byte.clone(), &mut self.asm));
        }
    }

    pub fn set_block_probes(&mut self, probes: BlockProbes) {
        self.block_probes = probes;
        self.links[Level::Blocks as usize].clear(&mut self.asm);
        field!(self.zone().shared(), coverage.block_probes).set(0);
    }

    /// The blocks of the run that has just ended, from the program's start.
    pub fn blocks_hit(&self) -> BlocksHit {
        let probes = field!(self.zone().shared(), coverage.blocks);
        self.block_probes.hit(&probes.first(self.block_probes.count()))
    }

    /// The fault point that holds the cache address `at`.
    pub fn locate(&self, at: u64) -> Option<FaultPoint> {
        let passed = self.fault_points.partition_point(|it| CACHE.start + u64::from(it.at) <= at);
        self.fault_points[..passed].last().copied().filter(|_| at < self.asm.end_of(Area::Hot))
    }

    fn links(&mut self) -> (&mut Links, &mut Assembler) {
        (&mut self.links[self.level as usize], &mut self.asm)
    }
}
