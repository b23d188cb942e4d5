//! The coverage score C, and the halting point C + t.
//!
//! C is the blocks that one run hits, over the blocks of the modules that marked data reaches.
//! Those modules are fixed by the first sample that reaches any, so scores compare as counts.

use inscio_engine::ModuleBlocks;

use crate::evaluator::Evaluator;
use crate::stages::reach::Reach;
use crate::{Event, Halting, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct HaltingRule {
    /// `t` as a number of blocks.
    step: u32,
    /// The blocks that count.
    total: usize,
}

/// How a mutant's run compares with its good sample's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    /// Below C: it is dropped.
    Worse,
    /// At least C.
    Good,
    /// At least C + t: on to the next good sample.
    Halting,
}

impl HaltingRule {
    /// `delta` is in percentage points of `blocks`. With 0, any gain at all halts.
    fn new(delta: f64, blocks: usize) -> Self {
        Self { step: ((delta * blocks as f64 / 100.0).ceil() as u32).max(1), total: blocks }
    }

    /// Makes the executor count blocks; `None` while no marked data has reached any module.
    pub fn establish(evaluator: &mut Evaluator, reach: &Reach) -> Result<Option<Self>> {
        let (Evaluator { executor, shared, .. }, code) = (evaluator, &reach.code);
        let reached = reach.taint.reach(|address| Some(code.binary_at(address)?.0.range.start));
        let blocks = |(module, binary): (&inscio_address::Module, &inscio_binary::Binary)| {
            ModuleBlocks { path: module.path.clone(), starts: binary.block_starts() }
        };
        let modules: Vec<_> =
            reached.keys().filter_map(|&start| code.binary_at(start).map(blocks)).collect();
        let (Some(inspector), false) = (executor.inspector(), modules.is_empty()) else {
            return Ok(None);
        };
        let modules = shared.scored_modules.get_or_init(|| modules);
        inspector.count_blocks(modules)?;
        let total = modules.iter().map(|module| module.starts.len()).sum();
        let rule = Self::new(shared.options.delta, total);
        let note = format!("C counts {total} blocks; a sample is done at a gain of {}", rule.step);
        shared.tell_once("halting point", || Event::Note(note));
        Ok(Some(rule))
    }

    /// How far a sample's best mutant has come.
    pub fn progress(self, sample: u32, best: u32) -> Halting {
        Halting { total: self.total, sample, best, goal: sample + self.step }
    }

    pub fn judge(self, sample_blocks: u32, mutant_blocks: u32) -> Standing {
        match mutant_blocks.checked_sub(sample_blocks) {
            None => Standing::Worse,
            Some(gain) if gain < self.step => Standing::Good,
            Some(_) => Standing::Halting,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mutant_needs_its_samples_score_and_halts_at_t_more() {
        let rule = HaltingRule::new(2.5, 1000);
        let standings = [99, 100, 124, 125].map(|blocks| rule.judge(100, blocks));
        assert_eq!(standings, [Standing::Worse, Standing::Good, Standing::Good, Standing::Halting]);
        assert_eq!(HaltingRule::new(0.0, 1000).judge(100, 100), Standing::Good);
        assert_eq!(HaltingRule::new(0.0, 1000).judge(100, 101), Standing::Halting);
    }
}
