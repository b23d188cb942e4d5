//! Coverage by one-shot breakpoints at basic blocks.
//!
//! Each block that no input has reached starts with an `int3`. A hit is recorded and the byte is
//! put back, so known code runs at full speed and only new code costs anything. The [`BlockTable`]
//! lasts from run to run, and knows blocks by their addresses in their files. [`Breakpoints`]
//! belongs to one run, and follows its processes as they fork, load libraries and call `exec`.

use std::ops::Range;

use inscio_address::{Address, FileAddress, Module, ModuleMap};
use inscio_process::{Call, Event, INT3, Memory, Run, Signal, Thread};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::analyses::{self, Analyses};
use crate::edges::EdgeKind;
use crate::{BlockMap, BlocksHit, EdgeTable, ModuleBlocks, ProbeId, Scope};

/// Code is patched in pieces of at most this many bytes.
const MAX_PATCH_SIZE: u64 = 64 << 10;

/// A block in a [`BlockTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BlockIndex {
    module: usize,
    index: usize,
}

/// The blocks that get breakpoints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum BlockFilter {
    All,
    Unseen,
}

#[derive(Debug)]
struct TableModule {
    blocks: ModuleBlocks,
    /// The byte that each breakpoint replaces; `INT3` where none was ever set.
    original: Vec<u8>,
    seen: Vec<bool>,
}

/// The blocks that can have breakpoints, and what is known of them from run to run.
#[derive(Debug, Default)]
pub(crate) struct BlockTable {
    modules: Vec<TableModule>,
    /// Which modules are analysed and added as they are loaded, if any are.
    grows: Option<Scope>,
    /// What analyses them, if runs are not to wait for that.
    pub(super) analyses: Option<Analyses>,
    /// Every module that was loaded, with blocks here or not.
    pub(crate) loaded: ModuleMap,
}

impl BlockTable {
    pub(crate) fn of(blocks: &BlockMap) -> Self {
        let mut table = Self::default();
        blocks.iter().for_each(|module| table.add(module.clone()));
        table
    }

    pub(super) fn of_all_modules(scope: &Scope) -> Self {
        Self { grows: Some(scope.clone()), ..Self::default() }
    }

    pub(super) fn block_map(&self) -> Vec<ModuleBlocks> {
        self.modules.iter().map(|entry| entry.blocks.clone()).collect()
    }

    pub(super) fn is_seen(&self, block: BlockIndex) -> bool {
        self.modules[block.module].seen[block.index]
    }

    pub(super) fn mark_seen(&mut self, block: BlockIndex) {
        self.modules[block.module].seen[block.index] = true;
    }

    pub(super) fn id(&self, block: BlockIndex, edges: &EdgeTable) -> ProbeId {
        let module = &self.modules[block.module].blocks;
        edges.id(&module.path, EdgeKind::Block, module.starts[block.index])
    }

    pub(super) fn by_module(&self, hits: &[BlockIndex]) -> BlocksHit {
        let mut lists = vec![Vec::new(); self.modules.len()];
        for (module, start) in hits.iter().map(|&hit| self.place(hit)) {
            lists[module].push(start);
        }
        lists
    }

    /// The module of `block`, by its position in the table, and where the block starts.
    pub(crate) fn place(&self, block: BlockIndex) -> (usize, FileAddress) {
        (block.module, self.modules[block.module].blocks.starts[block.index])
    }

    fn add(&mut self, blocks: ModuleBlocks) {
        let count = blocks.starts.len();
        let (original, seen) = (vec![INT3; count], vec![false; count]);
        self.modules.push(TableModule { blocks, original, seen });
    }

    fn position(&mut self, module: &Module) -> Option<usize> {
        self.loaded.insert(module.clone());
        let known = self.modules.iter().position(|entry| entry.blocks.path == module.path);
        let is_wanted = |scope: &Scope| {
            scope.covers(&module.name) && (!module.is_runtime() || scope.includes(&module.name))
        };
        if known.is_some() || !self.grows.as_ref().is_some_and(is_wanted) {
            return known;
        }
        let starts = match &mut self.analyses {
            Some(analyses) => analyses.get(&module.path)?,
            None => analyses::block_starts(&module.path),
        };
        self.add(ModuleBlocks { path: module.path.clone(), starts });
        Some(self.modules.len() - 1)
    }
}

/// Where one process has the modules of a table, by their positions in it.
#[derive(Clone, Debug, Default)]
pub(super) struct Placement(Vec<(Module, usize)>);

impl Placement {
    /// Takes the breakpoint at `block` out of `memory`.
    pub(super) fn remove(&self, block: BlockIndex, table: &BlockTable, memory: &Memory) {
        let (index, start) = table.place(block);
        let original = table.modules[index].original[block.index];
        for (module, _) in self.0.iter().filter(|(_, position)| *position == index) {
            // This fails only in a process that has ended.
            let _ = memory.write(module.to_process(start), &[original]);
        }
    }

    fn block_at(&self, address: Address, table: &BlockTable) -> Option<BlockIndex> {
        let (module, position) =
            self.0.iter().rfind(|(module, _)| module.range.contains(&address))?;
        let entry = &table.modules[*position];
        let index = entry.blocks.starts.binary_search(&module.to_file(address)).ok()?;
        (entry.original[index] != INT3).then_some(BlockIndex { module: *position, index })
    }
}

#[derive(Debug)]
struct CoveredProcess {
    memory: Memory,
    placement: Placement,
}

/// The breakpoints of one run.
#[derive(Debug)]
pub(crate) struct Breakpoints {
    filter: BlockFilter,
    processes: FxHashMap<i32, CoveredProcess>,
    /// The blocks that have been hit, in the order of the hits.
    pub(crate) hits: Vec<BlockIndex>,
}

impl Breakpoints {
    pub(super) fn new(filter: BlockFilter) -> Self {
        Self { filter, processes: FxHashMap::default(), hits: Vec::new() }
    }

    /// Sets breakpoints in all modules of the thread's process, unless that has been done.
    pub(crate) fn cover(&mut self, thread: Thread, table: &mut BlockTable) {
        if !self.processes.contains_key(&thread.process()) {
            self.inherit(thread.process(), Placement::default());
            self.cover_range(thread, Address(0)..Address(u64::MAX), table);
        }
    }

    /// Sets breakpoints in code that was just mapped.
    fn cover_range(&mut self, thread: Thread, range: Range<Address>, table: &mut BlockTable) {
        let Some(process) = self.processes.get_mut(&thread.process()) else { return };
        let overlaps =
            |module: &Module| module.range.start < range.end && range.start < module.range.end;
        process.placement.0.retain(|(module, _)| !overlaps(module));
        for module in thread.modules().iter().filter(|module| overlaps(module)) {
            if let Some(position) = table.position(module) {
                patch(&process.memory, module, &range, &mut table.modules[position], self.filter);
                process.placement.0.push((module.clone(), position));
            }
        }
    }

    /// Takes on a process that has its breakpoints from the one that it is a copy of.
    pub(super) fn inherit(&mut self, process: i32, placement: Placement) {
        if let Ok(memory) = Memory::open(process) {
            self.processes.insert(process, CoveredProcess { memory, placement });
        }
    }

    pub(super) fn placement(&self, process: i32) -> Placement {
        self.processes.get(&process).map(|process| process.placement.clone()).unwrap_or_default()
    }

    /// Keeps in step with what the program loads. True if `event` was the hit of a breakpoint.
    pub(super) fn on_event(&mut self, run: &mut Run, event: Event, table: &mut BlockTable) -> bool {
        match event {
            Event::Signal(thread, signal) if self.take_hit(thread, signal, table).is_some() => {
                run.discard_signal();
                return true;
            }
            Event::Exec(thread) => {
                self.processes.remove(&thread.process());
                self.cover(thread, table);
            }
            Event::Forked(parent, child) => self.inherit(child, self.placement(parent.process())),
            Event::Gone(process, _) => _ = self.processes.remove(&process),
            Event::Return(thread, call, result) => {
                if let Some(range) = loaded_code(run, &call, result) {
                    self.cover_range(thread, range, table);
                }
            }
            _ => {}
        }
        false
    }

    /// If a breakpoint caused `signal`, removes it and lets the thread go on as if it never was.
    fn take_hit(&mut self, thread: Thread, signal: Signal, table: &BlockTable) -> Option<()> {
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

    /// The blocks that were hit, in the table's order.
    pub(super) fn into_hits(self) -> Vec<BlockIndex> {
        self.hits.into_iter().sorted_unstable().dedup().collect()
    }
}

/// The code that `call` has loaded from a file, if it has.
fn loaded_code(run: &Run, call: &Call, result: i64) -> Option<Range<Address>> {
    let [address, length, protection, flags, ..] = call.arguments;
    let (protection, flags) = (protection as i32, flags as i32);
    let maps_code = protection & libc::PROT_EXEC != 0 && flags & libc::MAP_ANONYMOUS == 0;
    // Wine reads a section in, and then lets it run.
    let enables_code =
        protection == libc::PROT_READ | libc::PROT_EXEC && run.target().platform.wine().is_some();
    let start = match (call.number, result) {
        (libc::SYS_mmap, 0..) if maps_code => Address(result as u64),
        (libc::SYS_mprotect, 0) if enables_code => Address(address),
        _ => return None,
    };
    Some(start..start + length)
}

fn patch(
    memory: &Memory,
    module: &Module,
    range: &Range<Address>,
    entry: &mut TableModule,
    filter: BlockFilter,
) {
    let address = |index: usize| module.to_process(entry.blocks.starts[index]);
    let is_wanted = |&index: &usize| {
        (filter == BlockFilter::All || !entry.seen[index]) && range.contains(&address(index))
    };
    let wanted: Vec<_> = (0..entry.blocks.starts.len()).filter(is_wanted).collect();
    let mut code = Vec::new();
    for piece in
        wanted.chunk_by(|&a, &b| address(a).0 / MAX_PATCH_SIZE == address(b).0 / MAX_PATCH_SIZE)
    {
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
