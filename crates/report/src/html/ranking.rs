//! The ranking against coverage.

use inscio_triage::text::escape;
use maud::{Markup, html};

use super::bar;
use crate::survey::{Gate, GateBytes, HitCount, RankedFunction, Referrer, Route, Survey};

/// The rows of a table that show before it is unfolded.
const FIRST_ROWS: usize = 10;

pub(super) fn section(survey: &Survey) -> Markup {
    let modules = survey.modules.iter().map(|module| {
        html! {
            td { code { (escape(&module.module)) } }
            td { (hit_count(module.functions)) }
            td { (hit_count(module.blocks)) }
        }
    });
    let blocked = survey.blocked.iter().map(|(function, Route { gate, through })| {
        html! {
            (name(function))
            td {
                (test(gate, survey.flows.get(&gate.location).map(flow)))
                @if !through.is_empty() {
                    div.hint { "The way on leads through " code { (escape(through.join(" → "))) } "." }
                }
            }
        }
    });
    let remote =
        survey.remote.iter().map(|(function, user)| html! { (name(function)) td { (used(user)) } });
    let ranking = survey.ranking.iter().map(|function| {
        html! { (name(function)) td { (hit_count(function.blocks)) } }
    });
    html! {
        (table("modules", &["Module", "Functions reached", "Blocks reached"], modules))
        h3 { "The " (survey.ranking.len()) " most promising functions" }
        p.hint { "One square for each, the best first: the fuller, the more of its blocks ran." }
        div.strip {
            @for RankedFunction { rank, label, blocks, .. } in &survey.ranking {
                span.never[blocks.hit == 0]
                    style={ "--hit:" (100 * blocks.hit / blocks.total.max(1)) "%" }
                    title={ (rank) ". " (escape(label)) ": " (blocks.hit) " of " (blocks.total) " blocks" } {}
            }
        }
        (table("functions", &["Rank", "Function", "Blocks reached"], ranking))
        @if !survey.blocked.is_empty() {
            h3 { "Never reached, and the comparison that blocks each" }
            (table("blocked", &["Rank", "Function", "Comparison"], blocked))
        }
        @if !survey.remote.is_empty() {
            h3 { "Never reached, with no branch that leads there" }
            p.hint { "These are unused, exported, or called through pointers." }
            (table("remote", &["Rank", "Function", "Named by"], remote))
        }
    }
}

/// Later rows are folded away behind a check box.
pub(super) fn table(
    id: &str,
    headings: &[&str],
    rows: impl ExactSizeIterator<Item = Markup>,
) -> Markup {
    let count = rows.len();
    html! {
        div.table id=(id) {
            table {
                thead { tr { @for heading in headings { th { (heading) } } } }
                tbody { @for (index, row) in rows.enumerate() { tr.later[index >= FIRST_ROWS] { (row) } } }
            }
            @if count > FIRST_ROWS { label { input type="checkbox"; " Show all " (count) } }
        }
    }
}

fn hit_count(count: HitCount) -> Markup {
    html! { span.share { (bar(count)) span { (count.hit) span.hint { " of " (count.total) } } } }
}

/// The cells for its rank and its name.
fn name(function: &RankedFunction) -> Markup {
    html! {
        td.number { (function.rank) }
        td {
            code { (escape(&function.label)) } " " code.hint { (escape(function.location.to_string())) }
            div.hint { (function.reasons) }
        }
    }
}

fn used(user: &Referrer) -> Markup {
    html! {
        @match user {
            Referrer::Named(user) => { code { (escape(user)) } span.hint { ", in code that ran" } }
            Referrer::Remote(user) => { code { (escape(user)) } span.hint { ", in code that never ran" } }
            Referrer::Nothing => span.hint { "no instruction of its module" },
        }
    }
}

/// A gate's code and its place, and then `remark`.
pub(super) fn test(gate: &Gate, remark: Option<Markup>) -> Markup {
    html! {
        details {
            summary {
                code { (escape(&gate.test)) }
                @if gate.is_switch { span.hint { " a switch, with a case that never ran" } }
            }
            pre {
                @for (address, text) in &gate.code {
                    span.line.marked[*address == gate.location.address] { span.hint { (address) } "  " (escape(text)) }
                }
            }
        }
        div.hint {
            "In " code { (escape(&gate.function)) } " at " code { (escape(gate.location.to_string())) } ". "
            @if let Some(remark) = remark { (remark) }
        }
    }
}

fn flow(flow: &GateBytes) -> Markup {
    html! {
        @if flow.bytes.is_empty() { "No byte of " code { (escape(&flow.input)) } " flows into it." }
        @else {
            span.flows[flow.is_direct] {
                @if flow.is_direct { "It tests " } @else { "It depends, through look-ups, on " }
                (escape(flow.describe())) "."
            }
        }
    }
}
