//! Whether to go on, and what keeps the campaign from more code.

use inscio_triage::text::escape;
use maud::{Markup, html};

use super::ranking::{table, test};
use crate::Report;

pub(super) fn section(report: &Report) -> Markup {
    let outlook = &report.totals.outlook;
    let survey = report.survey.as_ref().filter(|survey| !survey.gates.is_empty());
    html! {
        p { span.tag { (outlook.verdict) } " " (outlook.pace()) "; " (outlook.forecast()) ". " (outlook.advice()) }
        @if let Some(survey) = survey {
            h3 { "The obstacles with the most code behind them" }
            p.hint { "Each is a branch that ran, and has a side that never did." }
            @let rows = survey.gates.iter().zip(&survey.obstacles).map(|(gate, obstacle)| html! {
                td.number { (obstacle.blocks_behind) }
                td { p.sentence { (escape(&obstacle.why)) } }
                td { (test(gate, None)) }
            });
            (table("gates", &["Blocks", "Why", "Comparison"], rows))
        }
    }
}
