//! The ranking as a table, as JSON, and for one function in full.

use inscio_address::FileAddress;
use inscio_binary::{Metrics, Observed, Ranked, Scorer};
use serde::Serialize;

use crate::output::{self, Table};

/// One function in the ranking.
#[derive(Serialize)]
pub struct Row<'a> {
    pub address: FileAddress,
    name: Option<&'a str>,
    size: u64,
    #[serde(flatten)]
    metrics: &'a Metrics,
    #[serde(skip_serializing_if = "Option::is_none")]
    marked_bytes: Option<u64>,
    #[serde(flatten)]
    observed: Option<Observed>,
    pub tier: u8,
    pub score: f64,
    /// Counted from 1.
    pub rank: usize,
    pub reasons: String,
    #[serde(skip)]
    ranked: &'a Ranked<'a>,
}

impl<'a> Row<'a> {
    pub fn new(rank: usize, ranked: &'a Ranked<'a>, scorer: &Scorer, has_sample: bool) -> Self {
        let function = ranked.function;
        Self {
            address: function.address,
            name: function.name.as_deref(),
            size: function.size,
            metrics: &function.metrics,
            marked_bytes: has_sample.then_some(ranked.marked_bytes),
            observed: has_sample.then_some(ranked.observed),
            tier: ranked.tier,
            score: ranked.score,
            rank,
            reasons: scorer.reasons(ranked),
            ranked,
        }
    }
}

pub fn print_json(functions: &[Row], warnings: &[String]) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct RankingJson<'a> {
        functions: &'a [Row<'a>],
        warnings: &'a [String],
    }
    output::json(&RankingJson { functions, warnings })
}

pub fn print_table(rows: &[Row]) -> anyhow::Result<()> {
    /// One long C++ name would push every row's reasons off the screen.
    const MAX_NAME_WIDTH: usize = 40;
    let headings = [">rank", ">score", ">tier", ">address", ">complexity", ">loops", "name", "why"];
    let mut table = Table::new(&headings);
    for row in rows {
        let mut name = row.ranked.function.label().into_owned();
        if name.chars().count() > MAX_NAME_WIDTH {
            name = name.chars().take(MAX_NAME_WIDTH - 1).chain(['…']).collect();
        }
        table.row([
            row.rank.to_string(),
            format!("{:.2}", row.score),
            row.tier.to_string(),
            row.address.to_string(),
            row.metrics.complexity.to_string(),
            (row.metrics.loops + row.metrics.implicit_loops).to_string(),
            name,
            row.reasons.clone(),
        ]);
    }
    table.print()
}

pub fn print_details(row: &Row, functions: usize, scorer: &Scorer) -> anyhow::Result<()> {
    let Row { address, size, metrics, tier, score, rank, reasons, .. } = row;
    let name = output::escape(&*row.ranked.function.label());
    output::print(&format!(
        "{name} at {address}, {size} bytes\n\
         rank {rank} of {functions}, tier {tier}, score {score:.2}: {reasons}\n\n"
    ))?;
    let mut table = Table::new(&["metric", ">value", ">points"]);
    let mut values = vec![
        ("blocks", metrics.blocks.into()),
        ("edges", metrics.edges.into()),
        ("complexity", metrics.complexity.into()),
        ("multi_exit_complexity", metrics.multi_exit_complexity.into()),
        ("loops", metrics.loops.into()),
        ("implicit_loops", metrics.implicit_loops.into()),
        ("nesting_depth", metrics.nesting_depth.into()),
        ("irreducible_cycles", metrics.irreducible_cycles.into()),
        ("stores_in_loops", metrics.stores_in_loops.into()),
        ("memory_bounded_loops", metrics.memory_bounded_loops.into()),
        ("stack_buffers", metrics.stack_buffers.into()),
        ("computed_sizes", metrics.computed_sizes.into()),
        ("copy_calls", metrics.copy_calls.into()),
        ("format_calls", metrics.format_calls.into()),
        ("reach", metrics.reach.into()),
        ("callers", u64::from(metrics.callers)),
    ];
    values.extend(row.marked_bytes.map(|bytes| ("marked_bytes", bytes)));
    if let Some(observed) = row.observed {
        values.extend(
            [
                ("executed_blocks", observed.executed_blocks),
                ("unreached_blocks", observed.unreached_blocks),
                ("executed_callers", observed.executed_callers),
                ("marked_indexes", observed.marked_indexes),
                ("marked_lengths", observed.marked_lengths),
            ]
            .map(|(key, value)| (key, value.into())),
        );
    }
    for (key, value) in values {
        let term = scorer.terms(row.ranked).find(|(metric, ..)| metric.key() == key);
        let points = term.map(|(.., points)| format!("{points:.2}")).unwrap_or_default();
        table.row([key.into(), value.to_string(), points]);
    }
    table.print()
}
