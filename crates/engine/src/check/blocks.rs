//! The blocks that self-checks compare.

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use inscio_address::{FileAddress, Module};
use object::{Object, ObjectSection, ReadCache};
use rustc_hash::FxHashSet;

use crate::{ModuleBlocks, Scope};

/// A block, by its module's position in the block map and its start.
pub(crate) type BlockId = (usize, FileAddress);

/// Gives the starts of a module's blocks, or `None` if they are not known yet.
pub type BlockSource = Box<dyn FnMut(&Path) -> Option<Arc<[FileAddress]>>>;

/// A block map that grows as runs reach further modules.
pub(super) struct ComparedBlocks {
    source: BlockSource,
    scope: Scope,
    pub map: Vec<ModuleBlocks>,
    /// The modules that belong in the map, and whose blocks are not known yet.
    unanalysed: Vec<PathBuf>,
}

impl ComparedBlocks {
    pub fn new(source: BlockSource, scope: Scope) -> Self {
        Self { source, scope, map: Vec::new(), unanalysed: Vec::new() }
    }

    /// The map without the blocks in `skipped`.
    pub fn without(&self, skipped: &FxHashSet<BlockId>) -> Vec<ModuleBlocks> {
        let thin = |(index, module): (usize, &ModuleBlocks)| {
            let kept = module.starts.iter().filter(|&&start| !skipped.contains(&(index, start)));
            ModuleBlocks { path: module.path.clone(), starts: kept.copied().collect() }
        };
        self.map.iter().enumerate().map(thin).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.unanalysed.is_empty()
    }

    /// Compares the blocks of `modules` from now on, and says whether that adds any. The C library
    /// is left out: its paths follow the alignment of addresses and the processor's features.
    pub fn add<'a>(&mut self, modules: impl IntoIterator<Item = &'a Module>) -> bool {
        let before = self.map.len();
        for module @ Module { path, .. } in modules {
            let is_known = self.map.iter().any(|known| known.path == *path);
            let is_covered = !module.is_runtime() && self.scope.covers(&module.name);
            if is_known || !is_covered || !path.is_absolute() {
                continue;
            }
            self.unanalysed.retain(|other| other != path);
            let Some(starts) = (self.source)(path) else {
                self.unanalysed.push(path.clone());
                continue;
            };
            let stubs = lazy_binding_stubs(path).unwrap_or_default();
            let starts = starts.iter().copied().filter(|start| !stubs.contains(&start.0)).collect();
            self.map.push(ModuleBlocks { path: path.clone(), starts });
        }
        self.map.len() > before
    }
}

/// The code that binds a symbol at its first call. Only plain runs go through it, as the program
/// binds all symbols at once on the way to a snapshot.
fn lazy_binding_stubs(path: &Path) -> Option<Range<u64>> {
    let data = ReadCache::new(File::open(path).ok()?);
    let file = object::File::parse(&data).ok()?;
    let section = file.section_by_name(".plt")?;
    Some(section.address()..section.address().checked_add(section.size())?)
}
