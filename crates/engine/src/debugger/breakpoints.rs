//! One-shot breakpoints at basic blocks.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use inscio_address::{Address, FileAddress, Module, ModuleMap};
use inscio_binary::Binary;
use inscio_process::{Memory, Signal, Thread};
use rustc_hash::FxHashMap;

use crate::{BlockMap, BlocksHit, ModuleBlocks, ProbeId, Scope};

pub(super) const INT3: u8 = 0xcc;

/// Code is patched in pieces of at most this many bytes.
const PIECE: u64 = 64 << 10;

/// A block in a [`BlockTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Block {
    module: usize,
    index: usize,
}

/// The blocks that get breakpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Which {
    All,
    Unseen,
}

#[derive(Debug)]
struct ModuleEntry {
    path: PathBuf,
    starts: Arc<[FileAddress]>,
    /// The byte that each breakpoint replaces; `INT3` where none was ever set.
    original: Vec<u8>,
    seen: Vec<bool>,
}

/// The blocks that can have breakpoints, and what is known of them from run to run.
#[derive(Debug, Default)]
pub(super) struct BlockTable {
    modules: Vec<ModuleEntry>,
    /// Which modules are analysed and added as they are loaded, if any are.
    grows: Option<Scope>,
    ids: FxHashMap<Block, ProbeId>,
    seen_count: usize,
    /// Every module that was loaded, with blocks here or not.
    pub(super) loaded: ModuleMap,
}

impl BlockTable {
    pub(super) fn of(blocks: &BlockMap) -> Self {
        let mut table = Self::default();
        blocks.iter().for_each(|module| table.add(module.path.clone(), module.starts.clone()));
        table
    }

    pub(super) fn of_all_modules(scope: &Scope) -> Self {
        Self { grows: Some(scope.clone()), ..Self::default() }
    }

    pub(super) fn block_map(&self) -> Vec<ModuleBlocks> {
        let blocks = |entry: &ModuleEntry| ModuleBlocks {
            path: entry.path.clone(),
            starts: entry.starts.clone(),
        };
        self.modules.iter().map(blocks).collect()
    }

    pub(super) fn is_seen(&self, block: Block) -> bool {
        self.modules[block.module].seen[block.index]
    }

    pub(super) fn mark_seen(&mut self, block: Block) {
        self.modules[block.module].seen[block.index] = true;
        self.seen_count += 1;
    }

    pub(super) fn seen_count(&self) -> usize {
        self.seen_count
    }

    /// Blocks are numbered in the order in which they are first hit.
    pub(super) fn id(&mut self, block: Block) -> ProbeId {
        let next = self.ids.len() as ProbeId;
        *self.ids.entry(block).or_insert(next)
    }

    pub(super) fn by_module(&self, hits: &[Block]) -> BlocksHit {
        let mut lists = vec![Vec::new(); self.modules.len()];
        hits.iter()
            .for_each(|hit| lists[hit.module].push(self.modules[hit.module].starts[hit.index]));
        lists
    }

    /// The module of `block`, by its position in the table, and where the block starts.
    pub(super) fn place(&self, block: Block) -> (usize, FileAddress) {
        (block.module, self.modules[block.module].starts[block.index])
    }

    fn add(&mut self, path: PathBuf, starts: Arc<[FileAddress]>) {
        let count = starts.len();
        self.modules.push(ModuleEntry {
            path,
            starts,
            original: vec![INT3; count],
            seen: vec![false; count],
        });
    }

    fn position(&mut self, module: &Module) -> Option<usize> {
        self.loaded.insert(module.clone());
        let known = self.modules.iter().position(|entry| entry.path == module.path);
        let is_wanted = |scope: &Scope| {
            scope.covers(&module.name) && (!module.is_runtime() || scope.includes(&module.name))
        };
        if known.is_some() || !self.grows.as_ref().is_some_and(is_wanted) {
            return known;
        }
        // A file that cannot be analysed, such as one that the program made itself, runs uncovered.
        let starts = Binary::open(&module.path).map(|binary| binary.block_starts());
        self.add(module.path.clone(), starts.unwrap_or_default());
        Some(self.modules.len() - 1)
    }
}

/// Where one process has the modules of a table, by their positions in it.
#[derive(Clone, Debug, Default)]
pub(super) struct Placement(Vec<(Module, usize)>);

impl Placement {
    /// Takes the breakpoint at `block` out of `memory`.
    pub(super) fn remove(&self, block: Block, table: &BlockTable, memory: &Memory) {
        let entry = &table.modules[block.module];
        for (module, _) in self.0.iter().filter(|(_, position)| *position == block.module) {
            // This fails only in a process that has ended.
            let _ = memory.write(
                module.to_process(entry.starts[block.index]),
                &[entry.original[block.index]],
            );
        }
    }

    fn block_at(&self, address: Address, table: &BlockTable) -> Option<Block> {
        let (module, position) =
            self.0.iter().rfind(|(module, _)| module.range.contains(&address))?;
        let entry = &table.modules[*position];
        let index = entry.starts.binary_search(&module.to_file(address)).ok()?;
        (entry.original[index] != INT3).then_some(Block { module: *position, index })
    }
}

#[derive(Debug)]
struct Process {
    memory: Memory,
    placement: Placement,
}

/// The breakpoints of one run.
#[derive(Debug)]
pub(super) struct Breakpoints {
    which: Which,
    processes: FxHashMap<i32, Process>,
    hits: Vec<Block>,
}

impl Breakpoints {
    pub(super) fn new(which: Which) -> Self {
        Self { which, processes: FxHashMap::default(), hits: Vec::new() }
    }

    /// Sets breakpoints in all modules of the thread's process, unless that has been done.
    pub(super) fn cover(&mut self, thread: Thread, table: &mut BlockTable) {
        if !self.processes.contains_key(&thread.process()) {
            self.inherit(thread.process(), Placement::default());
            self.cover_range(thread, Address(0)..Address(u64::MAX), table);
        }
    }

    /// Sets breakpoints in code that was just mapped.
    pub(super) fn cover_range(
        &mut self,
        thread: Thread,
        range: Range<Address>,
        table: &mut BlockTable,
    ) {
        let Some(process) = self.processes.get_mut(&thread.process()) else { return };
        let overlaps =
            |module: &Module| module.range.start < range.end && range.start < module.range.end;
        process.placement.0.retain(|(module, _)| !overlaps(module));
        for module in inscio_process::modules(thread.id())
            .unwrap_or_default()
            .iter()
            .filter(|module| overlaps(module))
        {
            if let Some(position) = table.position(module) {
                patch(&process.memory, module, &range, &mut table.modules[position], self.which);
                process.placement.0.push((module.clone(), position));
            }
        }
    }

    /// Takes on a process that has its breakpoints from the one that it is a copy of.
    pub(super) fn inherit(&mut self, process: i32, placement: Placement) {
        if let Ok(memory) = Memory::open(process) {
            self.processes.insert(process, Process { memory, placement });
        }
    }

    pub(super) fn placement(&self, process: i32) -> Placement {
        self.processes.get(&process).map(|process| process.placement.clone()).unwrap_or_default()
    }

    /// The process has ended, or loaded another program.
    pub(super) fn forget(&mut self, process: i32) {
        self.processes.remove(&process);
    }

    /// If a breakpoint caused `signal`, removes it and lets the thread go on as if it never was.
    pub(super) fn take_hit(
        &mut self,
        thread: Thread,
        signal: Signal,
        table: &BlockTable,
    ) -> Option<()> {
        let is_trap = signal.number == libc::SIGTRAP && signal.code == libc::SI_KERNEL;
        let process = self.processes.get(&thread.process()).filter(|_| is_trap)?;
        let mut registers = thread.registers().ok()?;
        registers.rip = registers.rip.wrapping_sub(1);
        let block = process.placement.block_at(Address(registers.rip), table)?;
        process.placement.remove(block, table, &process.memory);
        thread.set_registers(&registers).ok()?;
        self.hits.push(block);
        Some(())
    }

    /// The blocks that have been hit, in the order of the hits.
    pub(super) fn hits(&self) -> &[Block] {
        &self.hits
    }

    /// The blocks that were hit, in the table's order.
    pub(super) fn into_hits(mut self) -> Vec<Block> {
        self.hits.sort_unstable();
        self.hits.dedup();
        self.hits
    }
}

fn patch(
    memory: &Memory,
    module: &Module,
    range: &Range<Address>,
    entry: &mut ModuleEntry,
    which: Which,
) {
    let address = |index: usize| module.to_process(entry.starts[index]);
    let is_wanted = |&index: &usize| {
        (which == Which::All || !entry.seen[index]) && range.contains(&address(index))
    };
    let wanted: Vec<_> = (0..entry.starts.len()).filter(is_wanted).collect();
    let mut code = Vec::new();
    for piece in wanted.chunk_by(|&a, &b| address(a).0 / PIECE == address(b).0 / PIECE) {
        let start = address(piece[0]);
        code.resize((address(piece[piece.len() - 1]) - start) as usize + 1, 0);
        if memory.read(start, &mut code).is_err() {
            continue;
        }
        for &index in piece {
            match std::mem::replace(&mut code[(address(index) - start) as usize], INT3) {
                INT3 => {}
                original => entry.original[index] = original,
            }
        }
        let _ = memory.write(start, &code);
    }
}
