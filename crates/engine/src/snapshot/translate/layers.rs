//! The programs and libraries that runs load, and where each goes.
//!
//! All the processes of a run use the same real addresses. A movable file gets one place in all of
//! them, so an address nearly always means one piece of code. Only programs that must lie at fixed
//! addresses can overlap, as `gcc` and `cc1` do. Each that does has a *layer*: its own view of the
//! modules, and its own translations.

use std::hash::BuildHasher;
use std::ops::Range;
use std::path::PathBuf;

use inscio_address::{Address, Format, Module, ModuleMap, Width};
use inscio_agent::layout::MAX_LAYERS;
use rustc_hash::FxBuildHasher;

/// At how many places in their arena movable files can start.
const PLACES: u64 = 4096;

/// The modules of each layer. There is always the first.
#[derive(Clone, Debug)]
pub struct Layers(Vec<ModuleMap>);

fn overlaps(map: &ModuleMap, range: &Range<Address>) -> bool {
    map.iter().any(|other| other.range.start < range.end && range.start < other.range.end)
}

impl Layers {
    pub fn new(modules: ModuleMap) -> Self {
        Self(vec![modules])
    }

    pub fn all(&self) -> &[ModuleMap] {
        &self.0
    }

    /// Adds a module that is in every layer.
    pub fn insert(&mut self, module: &Module) {
        self.0.iter_mut().for_each(|layer| layer.insert(module.clone()));
    }

    /// The module for the file at `path`, which has these `own` addresses, and its layer. `None` if
    /// there is no room for it.
    pub fn place(
        &mut self,
        path: PathBuf,
        own: Range<u64>,
        is_fixed: bool,
        arena: Range<u64>,
    ) -> Option<(Module, usize)> {
        let length = own.end.checked_sub(own.start)?;
        let is_it = |it: &&Module| it.path == path && it.range.end - it.range.start == length;
        let mut layers = self.0.iter().enumerate();
        if let Some(known) =
            layers.find_map(|(layer, all)| Some((all.iter().find(is_it)?.clone(), layer)))
        {
            return Some(known);
        }
        let at = |start: u64| Address(start)..Address(start + length);
        let start = match is_fixed {
            true => own.start,
            false => {
                // By its name, so that all workers mostly agree, whatever their runs load first.
                let (first, stride) =
                    (FxBuildHasher.hash_one(&path) % PLACES, (arena.end - arena.start) / PLACES);
                let mut starts =
                    (first..PLACES).chain(0..first).map(|it| arena.start + it * stride);
                starts.find(|&it| length <= arena.end - it && !overlaps(&self.0[0], &at(it)))?
            }
        };
        let is_wines = self.0[0].iter().any(|module| module.is_wines);
        let format = if self.0[0].width() == Width::Bits32 { Format::Elf32 } else { Format::Elf };
        let module = Module {
            is_wines,
            format,
            ..Module::new(path, start.wrapping_sub(own.start), at(start))
        };
        if self.0.iter().all(|layer| !overlaps(layer, &module.range)) {
            self.insert(&module);
            return Some((module, 0));
        } else if self.0.len() == MAX_LAYERS {
            return None;
        }
        let mut layer = self.0[0].clone();
        layer.insert(module.clone());
        self.0.push(layer);
        Some((module, self.0.len() - 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARENA: Range<u64> = 1 << 40..2 << 40;

    #[test]
    fn a_fixed_program_that_overlaps_another_gets_a_layer_and_a_library_is_in_all() {
        let mut layers = Layers::new(ModuleMap::default());
        let mut place = |path: &str, own, is_fixed| {
            layers
                .place(path.into(), own, is_fixed, ARENA)
                .map(|(module, layer)| (module.range.start.0, layer))
        };
        assert_eq!(place("/bin/a", 0x40_0000..0x50_0000, true), Some((0x40_0000, 0)));
        assert_eq!(place("/bin/b", 0x40_0000..0x90_0000, true), Some((0x40_0000, 1)));
        let library = place("/lib/c.so", 0..0x1000, false).unwrap();
        assert!(ARENA.contains(&library.0) && library.1 == 0);
        assert_eq!(place("/lib/c.so", 0..0x1000, false), Some(library));
        assert_eq!(place("/bin/b", 0x40_0000..0x90_0000, true), Some((0x40_0000, 1)));
        let names = |map: &ModuleMap| map.iter().map(|it| it.name.clone()).collect::<Vec<_>>();
        assert_eq!(
            layers.all().iter().map(names).collect::<Vec<_>>(),
            [["a", "c.so"], ["b", "c.so"]]
        );
    }
}
