//! The code cache: the program's code, copied with probes and linked to itself.
//!
//! The copy keeps the program's registers, flags, stack and red zone as they would be. Return
//! addresses on the stack are the program's own, and indirect targets are looked up in a table. The
//! cache holds 64-bit code whatever the program's width; `i386` has what that takes for 32-bit code.

mod arrays;
mod asm;
mod blocks;
mod branch;
mod checks;
mod code;
mod frames;
mod functions;
mod i386;
mod layers;
mod level;
mod links;
mod locals;
mod probe;
mod record;
mod unit;
mod work;

use std::ops::Range;
use std::sync::Arc;

use iced_x86::{InstructionInfoFactory, Register};
use inscio_address::{Address, Location, Module};
use inscio_agent::layout::{Arena, CACHE, ExitKind, MAX_LAYERS};
use inscio_trace::Block;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::probes::Probes;
use super::remote::field;
use super::zone::Zone;
use crate::heap::Routines;
use crate::windows::Entries;
use crate::{BlocksHit, ProbeId, Scope};
use asm::{Area, Assembler};
pub use blocks::BlockProbes;
pub use code::{Code, Region};
use functions::Functions;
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

/// A logged comparison.
#[derive(Clone, Debug)]
pub struct ComparisonSite {
    pub address: u64,
    /// That of its operands; 0 for a call.
    pub size: u8,
    /// How often this run has logged it.
    pub executions: u32,
    /// Where the code that logs it is, unless that is jumped over or the cache has started afresh since.
    logging: Option<Range<u64>>,
}

pub struct Cache {
    asm: Assembler,
    pub code: Code,
    factory: InstructionInfoFactory,
    /// The level of the job that is running.
    jobs_level: Level,
    /// The level that is translated for. wineserver has the plainest in every job.
    level: Level,
    /// For each level of each layer.
    links: Vec<Links>,
    fault_points: Vec<FaultPoint>,
    probe_code: FxHashMap<ProbeId, SmallVec<[ProbeCode; 1]>>,
    /// Instructions that enter the agent before they run.
    hooks: Vec<u64>,
    scope: Scope,
    exit_at: Option<u64>,
    /// The instruction at which shortened runs end.
    early_end: Option<(u64, Location)>,
    block_probes: BlockProbes,
    /// The bits of the detectors that are on.
    detectors: u32,
    functions: Functions,
    /// For each layer; none if nothing is checked.
    routines: Vec<Routines>,
    /// The modules that runs have loaded, and that have not been searched for routines yet.
    unsearched: Vec<(usize, Module)>,
    windows: Entries,
    /// How often it has been asked to translate, since that was last taken.
    pub translations: u64,
    pub trace_blocks: Vec<Arc<Block>>,
    pub comparison_sites: Vec<ComparisonSite>,
    /// The sites that log nothing for now: each one's id, its logging code, and the bytes that a jump has replaced there.
    unlogged: Vec<(usize, Range<u64>, Vec<u8>)>,
}

impl Cache {
    pub fn new(zone: Zone, code: Code, scope: Scope, detectors: u32) -> Self {
        let routines = (detectors != 0).then(|| Routines::find(code.modules(), &code.memory));
        let exit_at = scope.exit_at.as_ref().and_then(|place| code.modules().find(place));
        Self {
            exit_at: exit_at.map(|address| address.0),
            scope,
            windows: Entries::find(code.modules()),
            asm: Assembler::new(zone, CACHE, code.width),
            code,
            factory: InstructionInfoFactory::new(),
            jobs_level: Level::Edges,
            level: Level::Edges,
            links: (0..MAX_LAYERS * LEVELS.len()).map(Links::new).collect(),
            fault_points: Vec::new(),
            probe_code: FxHashMap::default(),
            hooks: Vec::new(),
            block_probes: BlockProbes::default(),
            detectors,
            functions: Functions::default(),
            routines: Vec::from_iter(routines),
            unsearched: Vec::new(),
            translations: 0,
            trace_blocks: Vec::new(),
            comparison_sites: Vec::new(),
            unlogged: Vec::new(),
            early_end: None,
        }
    }

    pub fn zone(&self) -> &Zone {
        &self.asm.zone
    }

    pub fn zone_mut(&mut self) -> &mut Zone {
        &mut self.asm.zone
    }

    /// Makes `level` the one that is translated for, and returns its dispatcher in each layer.
    pub fn select(&mut self, level: Level) -> [u64; MAX_LAYERS] {
        self.jobs_level = level;
        let (mut dispatchers, current) = ([0; MAX_LAYERS], self.code.layer);
        for layer in self.code.used_layers() {
            self.switch_to(layer);
            let (links, asm) = self.links();
            dispatchers[layer] = links.prepare(asm);
        }
        self.switch_to(current);
        dispatchers
    }

    /// Makes `layer` the one that addresses are in, if there is such a layer.
    pub fn enter_layer(&mut self, layer: u32) -> Option<()> {
        let layer = self.code.used_layers().find(|&it| it == layer as usize)?;
        if layer != self.code.layer {
            self.switch_to(layer);
        }
        Some(())
    }

    fn switch_to(&mut self, layer: usize) {
        self.code.layer = layer;
        self.level = if self.code.is_in_server() { Level::Edges } else { self.jobs_level };
        self.code.width = self.code.modules().width();
        self.asm.width = self.code.width;
    }

    /// Serves `Request::Module`.
    pub fn place_module(
        &mut self,
        descriptor: u64,
        own: Range<u64>,
        is_fixed: bool,
    ) -> Option<u64> {
        let path = self.code.path_of(descriptor)?;
        let is_known =
            self.code.layers.all().iter().flat_map(|it| it.iter()).any(|it| it.path == path);
        let (module, layer) =
            self.code.layers.place(path, own, is_fixed, self.code.arenas.get(Arena::Libraries))?;
        let answer = module.range.start.0 + layer as u64;
        if !is_known && !self.routines.is_empty() {
            if layer == self.routines.len() {
                self.routines
                    .push(self.routines[0].within(&self.code.layers.all()[layer], &module));
            }
            self.unsearched.push((layer, module));
        }
        let dispatchers = self.select(self.jobs_level);
        field!(self.zone().shared(), job.dispatchers).set(dispatchers);
        Some(answer)
    }

    /// Once a program that a run has started comes to its own code, its loader has chosen the C
    /// library's routines.
    fn search_new_modules(&mut self, address: u64) {
        let is_entered = |it: &Module| it.range.contains(&Address(address)) && !it.is_runtime();
        if !self.unsearched.iter().any(|(_, module)| is_entered(module)) {
            return;
        }
        let mut has_more = false;
        for (own_layer, module) in std::mem::take(&mut self.unsearched) {
            let layers = self.routines.iter_mut().enumerate();
            for (_, routines) in layers.filter(|&(layer, _)| own_layer == 0 || own_layer == layer) {
                has_more |= routines.add_module(&module, &self.code.memory);
            }
        }
        if has_more {
            self.flush();
        }
    }

    /// Those of the layer that is translated for. Only a cache that checks has any.
    pub fn routines(&self) -> &Routines {
        &self.routines[self.code.layer]
    }

    /// Whether the user wants runs to end at `address`.
    fn is_exit(&self, address: u64) -> bool {
        let place = || self.code.modules().locate(Address(address));
        self.exit_at == Some(address) && place() == self.scope.exit_at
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
        self.translations += 1;
        self.search_new_modules(address);
        let region = self.code.enter(address, region);
        let arrival = (kind == ExitKind::UntranslatedCall).then(|| self.add_call_entry(address));
        let entry = match self.links().0.entry(address) {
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
        self.unlogged.clear();
        self.comparison_sites.iter_mut().for_each(|site| site.logging = None);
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
        if self.hooks == hooks {
            return;
        }
        let counts = self.links.iter().map(Links::unit_counts);
        let [live, dead] = counts.fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        if dead > live.max(MAX_DEAD_UNITS) {
            self.flush();
            (self.trace_blocks, self.comparison_sites) = Default::default();
        }
        let old = std::mem::replace(&mut self.hooks, hooks.to_vec());
        let changed =
            old.iter().chain(hooks).filter(|hook| old.contains(hook) != hooks.contains(hook));
        changed.for_each(|&hook| self.drop_translations_of(hook));
    }

    /// Between jobs only.
    pub fn set_early_end(&mut self, address: u64, place: &Location) {
        if self
            .early_end
            .as_ref()
            .is_none_or(|(old, old_place)| (*old, old_place) != (address, place))
        {
            let old = self.early_end.replace((address, place.clone())).map(|(old, _)| old);
            old.into_iter().chain([address]).for_each(|it| self.drop_translations_of(it));
        }
    }

    /// Whether shortened runs end at `address`. Another layer has another program there.
    fn is_early_end(&self, address: u64) -> bool {
        let place = || self.code.modules().locate(Address(address));
        self.early_end
            .as_ref()
            .is_some_and(|(at, end)| *at == address && place().as_ref() == Some(end))
    }

    fn drop_translations_of(&mut self, address: u64) {
        let byte = address..address.saturating_add(1);
        self.links.iter_mut().for_each(|links| links.invalidate(byte.clone(), &mut self.asm));
    }

    pub fn set_block_probes(&mut self, probes: BlockProbes) {
        self.block_probes = probes;
        let of_level = self.links.iter_mut().skip(Level::Blocks as usize).step_by(LEVELS.len());
        of_level.for_each(|links| links.clear(&mut self.asm));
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

    fn links_index(&self) -> usize {
        self.code.layer * LEVELS.len() + self.level as usize
    }

    fn links(&mut self) -> (&mut Links, &mut Assembler) {
        let index = self.links_index();
        (&mut self.links[index], &mut self.asm)
    }
}
