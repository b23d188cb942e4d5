//! How much work the solver may do.

/// What is left for a search or a proof to use. It counts work, so results do not depend on load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// Conflicts in the SAT solver. In a large circuit, each counts several times.
    pub conflicts: usize,
    /// Logic gates built, which also bounds memory: about half a kilobyte each.
    pub gates: usize,
    /// Expression nodes evaluated.
    pub steps: usize,
}

impl Budget {
    /// The usual nanoseconds for one of each.
    pub(crate) const CONFLICT_EFFORT: u64 = 20_000;
    pub(crate) const GATE_EFFORT: u64 = 1000;
    pub(crate) const STEP_EFFORT: u64 = 4;
}

impl Default for Budget {
    fn default() -> Self {
        Self { conflicts: 10_000, gates: 100_000, steps: 20_000_000 }
    }
}
