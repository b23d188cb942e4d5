//! Draws a function for Graphviz.

use crate::flow::{Dominators, Loops, Walk};
use crate::{Function, Listing};

/// Which graph of a function to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drawing {
    /// Its blocks with their instructions, and the edges between them.
    FlowGraph,
    /// Each block below its immediate dominator.
    DominatorTree,
}

pub(crate) fn draw(listing: &Listing, function: &Function, drawing: Drawing) -> String {
    let graph = &function.graph;
    let walk = Walk::new(graph);
    let loops = Loops::new(graph, &walk);
    let node = |block: u32| format!("\"{}\"", graph.blocks[block as usize].start);
    let edge = |(from, to), style: &str| format!("  {} -> {}{style};\n", node(from), node(to));
    let title = quoted(&function.label());
    let mut text = format!("digraph \"{title}\" {{\n  label=\"{title}\";\n  labelloc=t;\n");
    text += "  node [shape=box, fontname=monospace];\n";

    for (block, index) in graph.blocks.iter().zip(0..) {
        let mut label = block.start.to_string();
        let mut style = "";
        if loops.is_header(index) {
            label += &format!(": loop header, depth {}", loops.depth(index));
            style = ", style=\"filled,bold\", fillcolor=gold";
        } else if loops.depth(index) > 0 {
            style = ", style=filled, fillcolor=lightyellow";
        }
        if drawing == Drawing::FlowGraph {
            for instruction in listing.image.instructions(block.range()) {
                label += &format!("\\l  {}", quoted(&listing.text(&instruction)));
            }
        }
        text += &format!("  {} [label=\"{label}\\l\"{style}];\n", node(index));
    }

    if drawing == Drawing::DominatorTree {
        let dominators = Dominators::new(graph, &walk, &graph.reversed_edges());
        for block in 0..graph.blocks.len() as u32 {
            text.extend(dominators.immediate(block).map(|above| edge((above, block), "")));
        }
        for &closing in &loops.closing {
            text += &edge(closing, " [label=loop, color=red, style=dashed, constraint=false]");
        }
    } else {
        for flow in &graph.edges {
            let is_among = |edges: &[(u32, u32)]| edges.binary_search(flow).is_ok();
            let style = match (is_among(&loops.closing), is_among(&loops.irreducible)) {
                (true, _) => " [label=loop, color=red, style=bold]",
                (_, true) => " [label=irreducible, color=purple, style=bold]",
                _ => "",
            };
            text += &edge(*flow, style);
        }
    }
    text + "}\n"
}

/// `text` as it may stand between DOT's quotes, and on a terminal.
fn quoted(text: &str) -> String {
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        '&' => "&amp;".into(),
        ' '..='~' => character.into(),
        control if control.is_control() => "?".into(),
        other => format!("&#{};", u32::from(other)),
    };
    text.chars().map(escape).collect()
}
