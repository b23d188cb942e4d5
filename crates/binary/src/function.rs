//! One function of a binary.

use std::borrow::Cow;
use std::ops::Range;

use inscio_address::FileAddress;
use serde::{Deserialize, Serialize};

use crate::Metrics;
use crate::flow::FlowGraph;

/// A function, with the cold parts that the compiler split off it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Its entry.
    pub address: FileAddress,
    /// Its name, demangled, if the file gives one. It may hold any character.
    pub name: Option<String>,
    /// The bytes from its first instruction to its last, summed over its parts.
    pub size: u64,
    /// Whether it only jumps to an imported function.
    pub is_stub: bool,
    /// What was measured.
    pub metrics: Metrics,
    /// Its other names, as the file spells them.
    pub(crate) symbols: Vec<String>,
    /// The entries of the other functions that it calls directly.
    #[serde(default)]
    pub(crate) callees: Vec<FileAddress>,
    pub(crate) graph: FlowGraph,
}

impl Function {
    /// Its name, or else `sub_` and its address.
    pub fn label(&self) -> Cow<'_, str> {
        self.name.as_deref().map_or_else(|| format!("sub_{:x}", self.address.0).into(), Cow::from)
    }

    /// Its basic blocks, the entry first.
    pub fn blocks(&self) -> impl Iterator<Item = Range<FileAddress>> {
        self.graph.blocks.iter().map(|block| block.start..block.start + u64::from(block.size))
    }

    /// The blocks that can follow one, all as indexes into [`Function::blocks`].
    pub fn successors(&self, block: usize) -> impl Iterator<Item = usize> {
        self.graph.edges_from(block as u32).iter().map(|&(_, to)| to as usize)
    }
}
