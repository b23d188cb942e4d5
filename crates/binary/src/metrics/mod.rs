//! What is measured of each function.
//!
//! The counts come from three places: the flow graph and its loops, here; one pass over the
//! instructions, in `operations`; and the call graph, in `call_graph`. They only order functions,
//! so they are cheap estimates and need not be exact.

mod call_graph;
mod metric;
mod operations;
mod provenance;
mod stack_frame;

pub(crate) use call_graph::measure_calls;
pub use metric::{Metric, Metrics};

use crate::flow::{Loops, Walk};
use crate::load::Image;
use crate::recover::Body;

/// Measures all but what takes the call graph.
pub(crate) fn measure(image: &Image, body: &Body) -> Metrics {
    let graph = &body.graph;
    let walk = Walk::new(graph);
    let loops = Loops::new(graph, &walk);
    let (blocks, edges) = (graph.blocks.len() as u32, graph.edges.len() as u32);
    let blocks_with_successors = graph.edges.chunk_by(|a, b| a.0 == b.0).count() as u32;
    let decisions = edges - blocks_with_successors + body.side_exits;
    let mut metrics = Metrics {
        blocks,
        edges,
        complexity: (edges + 2).saturating_sub(blocks),
        multi_exit_complexity: decisions + 1,
        loops: (0..blocks).filter(|&block| loops.is_header(block)).count() as u32,
        nesting_depth: (0..blocks).map(|block| loops.depth(block)).max().unwrap_or(0),
        irreducible_cycles: loops.irreducible_cycles() as u32,
        ..Metrics::default()
    };
    operations::measure(image, body, &walk, &loops, &mut metrics);
    metrics
}
