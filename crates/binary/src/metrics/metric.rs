//! The metrics: what each counts, what it is called, and how much it weighs.

use serde::{Deserialize, Serialize};

use crate::Observed;

/// Exact reach takes quadratic time, and says little once it is this large.
pub(super) const MAX_REACH: usize = 100;

/// The measurements of one function.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Metrics {
    /// Basic blocks, `N`. A call that returns does not end one.
    pub blocks: u32,
    /// Edges between them, `E`.
    pub edges: u32,
    /// `E − N + 2`.
    pub complexity: u32,
    /// Decisions + 1, where an n-way jump is n − 1 decisions.
    pub multi_exit_complexity: u32,
    /// Loop headers: blocks that dominate the source of an edge to them.
    pub loops: u32,
    /// Instructions that repeat, such as `rep movsb`.
    pub implicit_loops: u32,
    /// The most loops around one block.
    pub nesting_depth: u32,
    /// Cycles with more than one way in, which have no header.
    pub irreducible_cycles: u32,
    /// Instructions in loops that write through a pointer or an index.
    pub stores_in_loops: u32,
    /// Loops that are left on a comparison with a value from memory.
    pub memory_bounded_loops: u32,
    /// Stack areas of 16 bytes or more whose address is taken or that are indexed.
    pub stack_buffers: u32,
    /// Allocations and copies whose size comes out of arithmetic.
    pub computed_sizes: u32,
    /// Calls to routines that copy or fill memory.
    pub copy_calls: u32,
    /// Calls to routines that format into memory or scan into it.
    pub format_calls: u32,
    /// Other functions that its direct calls lead to, counted up to 100.
    pub reach: u32,
    /// Other functions that call it directly.
    pub callers: u32,
}

/// One term of the weighted score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Metric {
    /// [`Metrics::multi_exit_complexity`], less the 1 that every function has.
    Complexity,
    /// [`Metrics::loops`].
    Loops,
    /// [`Metrics::implicit_loops`].
    ImplicitLoops,
    /// [`Metrics::nesting_depth`], less the 1 that every loop has.
    NestingDepth,
    /// [`Metrics::irreducible_cycles`].
    IrreducibleCycles,
    /// [`Metrics::stores_in_loops`].
    StoresInLoops,
    /// [`Metrics::memory_bounded_loops`].
    MemoryBoundedLoops,
    /// [`Metrics::stack_buffers`].
    StackBuffers,
    /// [`Metrics::computed_sizes`].
    ComputedSizes,
    /// [`Metrics::copy_calls`].
    CopyCalls,
    /// [`Metrics::format_calls`].
    FormatCalls,
    /// [`Metrics::reach`].
    Reach,
    /// [`Metrics::callers`].
    Callers,
    /// How many bytes of a sample the function reads.
    MarkedBytes,
    /// [`Observed::executed_blocks`].
    ExecutedBlocks,
    /// [`Observed::unreached_blocks`].
    UnreachedBlocks,
    /// [`Observed::executed_callers`].
    ExecutedCallers,
    /// [`Observed::marked_indexes`].
    MarkedIndexes,
    /// [`Observed::marked_lengths`].
    MarkedLengths,
}

impl Metric {
    /// The metrics that [`Metric::value`] can tell. [`Metric::all`] has more.
    pub const ALL: [Self; 14] = [
        Self::Complexity,
        Self::Loops,
        Self::ImplicitLoops,
        Self::NestingDepth,
        Self::IrreducibleCycles,
        Self::StoresInLoops,
        Self::MemoryBoundedLoops,
        Self::StackBuffers,
        Self::ComputedSizes,
        Self::CopyCalls,
        Self::FormatCalls,
        Self::Reach,
        Self::Callers,
        Self::MarkedBytes,
    ];

    /// Those of an [`Observed`].
    pub(crate) const OBSERVED: [Self; 5] = [
        Self::ExecutedBlocks,
        Self::UnreachedBlocks,
        Self::ExecutedCallers,
        Self::MarkedIndexes,
        Self::MarkedLengths,
    ];

    /// Every metric.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.into_iter().chain(Self::OBSERVED)
    }

    /// Its key, its default weight, and its wording, in which `#` is the value. docs/rank-quality.md tells how
    /// the weights were fitted.
    fn row(self) -> (&'static str, f64, &'static str) {
        use Metric::*;
        match self {
            Complexity => ("complexity", 3.25, "# decision(s)"),
            Loops => ("loops", 1.75, "# loop(s)"),
            ImplicitLoops => ("implicit_loops", 0.25, "# rep loop(s)"),
            NestingDepth => ("nesting_depth", 0.25, "loops nested # deep"),
            IrreducibleCycles => ("irreducible_cycles", 0.25, "# irreducible cycle(s)"),
            StoresInLoops => ("stores_in_loops", 0.5, "# store(s) in loops"),
            MemoryBoundedLoops => ("memory_bounded_loops", 0.5, "# loop bound(s) from memory"),
            StackBuffers => ("stack_buffers", 1.0, "# stack buffer(s)"),
            ComputedSizes => ("computed_sizes", 1.25, "# computed size(s)"),
            CopyCalls => ("copy_calls", 0.25, "# copying call(s)"),
            FormatCalls => ("format_calls", 0.5, "# formatting call(s)"),
            Reach => ("reach", 0.25, "reaches # function(s)"),
            Callers => ("callers", 3.5, "# caller(s)"),
            MarkedBytes => ("marked_bytes", 1.5, "reads # input byte(s)"),
            ExecutedBlocks => ("executed_blocks", 0.25, "# block(s) run"),
            UnreachedBlocks => ("unreached_blocks", 0.0, "# block(s) yet to reach"),
            ExecutedCallers => ("executed_callers", 1.0, "# caller(s) that ran"),
            MarkedIndexes => ("marked_indexes", 0.25, "# address(es) from input"),
            MarkedLengths => ("marked_lengths", 0.0, "# length(s) from input"),
        }
    }

    /// Its key in a weights file.
    pub fn key(self) -> &'static str {
        self.row().0
    }

    pub(crate) fn default_weight(self) -> f64 {
        self.row().1
    }

    /// The count that is weighted: zero for a function with nothing to show.
    pub fn value(self, metrics: &Metrics, marked_bytes: u64) -> u64 {
        self.observed_value(metrics, marked_bytes, &Observed::default())
    }

    /// The same of a function in a run.
    pub fn observed_value(self, metrics: &Metrics, marked_bytes: u64, observed: &Observed) -> u64 {
        u64::from(match self {
            Self::Complexity => metrics.multi_exit_complexity.saturating_sub(1),
            Self::Loops => metrics.loops,
            Self::ImplicitLoops => metrics.implicit_loops,
            Self::NestingDepth => metrics.nesting_depth.saturating_sub(1),
            Self::IrreducibleCycles => metrics.irreducible_cycles,
            Self::StoresInLoops => metrics.stores_in_loops,
            Self::MemoryBoundedLoops => metrics.memory_bounded_loops,
            Self::StackBuffers => metrics.stack_buffers,
            Self::ComputedSizes => metrics.computed_sizes,
            Self::CopyCalls => metrics.copy_calls,
            Self::FormatCalls => metrics.format_calls,
            Self::Reach => metrics.reach,
            Self::Callers => metrics.callers,
            Self::MarkedBytes => return marked_bytes,
            Self::ExecutedBlocks => observed.executed_blocks,
            Self::UnreachedBlocks => observed.unreached_blocks,
            Self::ExecutedCallers => observed.executed_callers,
            Self::MarkedIndexes => observed.marked_indexes,
            Self::MarkedLengths => observed.marked_lengths,
        })
    }

    /// A [`value`](Self::value) in words.
    pub fn describe(self, value: u64) -> String {
        let number = match self {
            Self::NestingDepth => (value + 1).to_string(),
            Self::Reach if value == MAX_REACH as u64 => format!("{value}+"),
            _ => value.to_string(),
        };
        let (.., wording) = self.row();
        let (s, es) = if value == 1 { ("", "") } else { ("s", "es") };
        wording.replace('#', &number).replace("(s)", s).replace("(es)", es)
    }
}
