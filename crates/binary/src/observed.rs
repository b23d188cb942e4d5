//! What a run shows of each function, beyond the bytes that it reads.

use std::collections::BTreeMap;
use std::ops::Range;

use inscio_address::FileAddress;
use serde::{Deserialize, Serialize};

use crate::Binary;

/// The measurements of one function that take a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Observed {
    /// Its blocks that ran.
    pub executed_blocks: u32,
    /// If it ran, its other blocks and those of the functions that it calls and that did not.
    pub unreached_blocks: u32,
    /// Other functions that ran and that can call it directly.
    pub executed_callers: u32,
    /// Its instructions whose address in memory came from input.
    pub marked_indexes: u32,
    /// Its calls that gave another module a number from input, such as a length.
    pub marked_lengths: u32,
}

impl Binary {
    /// What it says of its functions that the code in `executed` has run. Those of which it says nothing are left out.
    pub fn observe(&self, executed: &[Range<FileAddress>]) -> BTreeMap<FileAddress, Observed> {
        let ran = executed.iter().filter_map(|code| self.function_at(code.start));
        let ran = BTreeMap::from_iter(ran.map(|function| (function.address, function)));
        let mut executed = executed.to_vec();
        executed.sort_by_key(|code| code.start);
        let mut observed = BTreeMap::<FileAddress, Observed>::new();
        for (&address, function) in &ran {
            let has_run = |block: &Range<FileAddress>| {
                let earlier = &executed[..executed.partition_point(|code| code.start < block.end)];
                earlier.last().is_some_and(|code| code.end > block.start)
            };
            let executed_blocks = function.blocks().filter(has_run).count() as u32;
            let mut unreached_blocks = function.metrics.blocks.saturating_sub(executed_blocks);
            for callee in function.callees.iter().filter_map(|&entry| self.function_at(entry)) {
                observed.entry(callee.address).or_default().executed_callers += 1;
                if !ran.contains_key(&callee.address) && !callee.is_stub {
                    unreached_blocks += callee.metrics.blocks;
                }
            }
            let own = observed.entry(address).or_default();
            *own = Observed { executed_blocks, unreached_blocks, ..*own };
        }
        observed
    }
}
