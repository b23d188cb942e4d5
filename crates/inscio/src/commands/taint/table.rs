//! The result of `inscio taint`, as text.

use super::report::{Markings, Ranges, TaintReport};
use crate::output::{self, Table};

/// A cell holds so many ranges, and counts the rest.
const MAX_RANGES: usize = 4;

pub fn print(report: &TaintReport, addresses: bool) -> anyhow::Result<()> {
    let summary = &report.summary;
    if report.instructions.is_empty() {
        output::log(&format!(
            "None of the {} instructions that ran read a byte of the input.",
            summary.instructions_run
        ));
        return Ok(());
    }
    let table = |headings: &[&str]| {
        Table::new(&[headings, &["input"], &["addresses"][..usize::from(addresses)]].concat())
    };

    let mut instructions = table(&["module", ">address", "instruction", ">count", "marked"]);
    for row in &report.instructions {
        let registers = row.registers.iter().map(|register| register.name.as_str());
        let marked: Vec<_> = registers.chain(row.memory.first().map(|_| "memory")).collect();
        let text = if row.exact { row.text.clone() } else { format!("{} (no model)", row.text) };
        let (address, count) = (row.address.to_string(), row.count.to_string());
        let cells = [row.module.clone(), address, text, count, marked.join(" ")];
        instructions.row(cells.into_iter().chain(markings(&row.markings)));
    }
    let mut functions = table(&["module", ">address", "function", ">count"]);
    for row in &report.functions {
        let name = row.name.clone().unwrap_or_else(|| format!("sub_{:x}", row.address.0));
        let cells = [row.module.clone(), row.address.to_string(), name, row.count.to_string()];
        functions.row(cells.into_iter().chain(markings(&row.markings)));
    }
    output::print(&format!("{}\n{}", instructions.render(), functions.render()))?;
    output::log(&format!(
        "{} of the {} instructions that ran read marked data; {:.2}% of those are modelled exactly.",
        summary.marked_instructions_run,
        summary.instructions_run,
        // Rounded down, so that 100% means all.
        (summary.exact_share * 10_000.0).floor() / 100.0
    ));
    Ok(())
}

fn markings(markings: &Markings) -> impl Iterator<Item = String> {
    [Some(&markings.input), markings.address_input.as_ref()].into_iter().flatten().map(ranges)
}

fn ranges(ranges: &Ranges) -> String {
    let range = |&[start, end]: &[u64; 2]| {
        if end == start + 1 { start.to_string() } else { format!("{start}..{end}") }
    };
    let shown = ranges.iter().take(MAX_RANGES).map(range).collect::<Vec<_>>().join(" ");
    match ranges.len() {
        0 => "-".into(),
        1..=MAX_RANGES => shown,
        all => format!("{shown} and {} more", all - MAX_RANGES),
    }
}
