//! The levels of probes that code is translated with.

/// What translated code reports. Each level has translations of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// Edges that still have something to tell.
    Edges,
    /// Those, and every basic block that counts for the coverage score.
    Blocks,
    /// The operands of comparisons.
    Comparisons,
    /// The whole trace.
    Trace,
    /// What the detectors need to see.
    Checks,
}

impl Level {
    /// About how many nanoseconds ten units of fuel last, with what the host makes of the records.
    pub fn slowness(self) -> u64 {
        match self {
            Self::Edges | Self::Blocks => 4,
            Self::Checks => 24,
            Self::Comparisons | Self::Trace => 50,
        }
    }
}

pub const LEVELS: [Level; 5] =
    [Level::Edges, Level::Blocks, Level::Comparisons, Level::Trace, Level::Checks];
