//! Probes for the basic blocks that count for the coverage score.

use std::ffi::OsString;

use inscio_address::{Address, FileAddress, Module};
use inscio_agent::layout::MAX_PROBES;
use rustc_hash::FxHashMap;

use crate::{BlockMap, BlocksHit, ModuleBlocks};

/// Numbers the blocks that runs reach. Those hit before the snapshot need no probe.
#[derive(Debug, Default)]
pub struct BlockProbes {
    map: Vec<ModuleBlocks>,
    /// Each module's place in `map`, by its path.
    indexes: FxHashMap<OsString, usize>,
    before_snapshot: BlocksHit,
    ids: FxHashMap<(usize, FileAddress), u32>,
    /// For each probe, its module's place in `map` and its block.
    blocks: Vec<(usize, FileAddress)>,
}

impl BlockProbes {
    pub fn new(map: &BlockMap, before_snapshot: BlocksHit) -> Self {
        let indexes =
            map.iter().enumerate().rev().map(|(at, it)| (it.path.clone().into(), at)).collect();
        Self { map: map.to_vec(), indexes, before_snapshot, ..Self::default() }
    }

    pub fn count(&self) -> usize {
        self.blocks.len()
    }

    /// The probe of the block that starts at `address`, if one does and it needs one.
    pub(super) fn at(&mut self, address: u64, module: &Module) -> Option<u32> {
        let index = *self.indexes.get(module.path.as_os_str())?;
        let start = module.to_file(Address(address));
        self.map[index].starts.binary_search(&start).ok()?;
        self.before_snapshot[index].binary_search(&start).err()?;
        (self.count() < MAX_PROBES).then(|| {
            *self.ids.entry((index, start)).or_insert_with(|| {
                self.blocks.push((index, start));
                self.blocks.len() as u32 - 1
            })
        })
    }

    /// The blocks of a run that left these probes, from the program's start.
    pub fn hit(&self, probes: &[u8]) -> BlocksHit {
        let mut hit = self.before_snapshot.clone();
        for (&(module, start), &probe) in self.blocks.iter().zip(probes) {
            hit[module].extend((probe != 0).then_some(start));
        }
        hit.iter_mut().for_each(|starts| starts.sort_unstable());
        hit
    }
}
