//! The HTML page.
//!
//! `maud` escapes markup in all that it is given. Text from the program also goes through
//! [`escape`], which spells out the characters that would reorder or hide what is around them.

mod findings;
mod hex;
mod outlook;
mod plots;
mod ranking;

use std::time::Duration;

use inscio_triage::text::{escape, quote};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::Report;
use crate::survey::HitCount;
use crate::units::{clock, short};

/// The page loads and runs nothing, whatever is in it.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'";

pub(crate) fn page(report: &Report) -> Markup {
    let program = escape(report.program());
    let survey = report.survey.as_ref();
    let sections = [
        ("findings", "Findings", Some(findings::section(report))),
        ("progress", "Progress", Some(plots::section(&report.totals))),
        ("outlook", "Outlook", Some(outlook::section(report))),
        ("ranking", "Ranking against coverage", survey.map(ranking::section)),
        ("sample", "Who reads each byte", survey.map(hex::section)),
    ];
    let sections =
        sections.iter().filter_map(|(id, title, body)| Some((id, title, body.as_ref()?)));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (program) ": inscio report" }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                header {
                    h1 { (program) " " small { "inscio report" } }
                    nav { @for (id, title, _) in sections.clone() { a href={ "#" (id) } { (title) } } }
                }
                @if let Some(setup) = &report.setup {
                    p.command { code { @for word in &setup.command { (quote(word)) " " } } }
                }
                @if let Some(build) = report.build() {
                    p.hint {
                        @if let Some(main) = build.modules.first() { (escape(&main.module)) ": " (escape(main.describe())) }
                        @if let Some(name) = &build.distribution { "; on " (escape(name)) }
                    }
                }
                @for notice in &report.notices { p.notice { (lines(notice)) } }
                (figures(report))
                @for (id, title, body) in sections { section id=(id) { h2 { (title) } (body) } }
                footer {
                    "Written by inscio " (env!("CARGO_PKG_VERSION")) "."
                    @for module in report.setup.iter().flat_map(|setup| &setup.modules) {
                        br; code { (escape(&module.sha256)) "  " (escape(module.name())) }
                    }
                    @for module in report.build().iter().flat_map(|build| build.modules.iter().skip(1)) {
                        br; (escape(&module.module)) ": " (escape(module.describe()))
                    }
                }
            }
        }
    }
}

fn figures(report: &Report) -> Markup {
    let totals = &report.totals;
    let confirmed = report.confirmed();
    let figures = [
        ("other findings", (report.cases.len() - confirmed).to_string()),
        ("fuzzed for", clock(Duration::from_secs(totals.highest("run_time")))),
        ("runs", short(totals.sum("execs_done"))),
        ("runs in memory", short(totals.sum("in_memory_execs"))),
        (totals.probe_kind(), short(totals.highest("edges_found"))),
        ("inputs in the queue", totals.queue.len().to_string()),
    ];
    let executor = totals.executor().map(|executor| ("executor, by time", executor));
    let debugger_runs = Some(totals.sum("debugger_execs")).filter(|&runs| runs > 0);
    let debugger_runs = debugger_runs.map(|runs| ("runs on the debugger", short(runs)));
    let figures = figures.into_iter().chain(executor).chain(debugger_runs);
    let (checks, failures) = (totals.sum("self_checks"), totals.sum("self_check_failures"));
    html! {
        dl.figures {
            div.bad[confirmed > 0] { dt { "confirmed crashes" } dd { (confirmed) } }
            @for (name, figure) in figures { div { dt { (name) } dd { (figure) } } }
            @if checks > 0 {
                div.bad[failures > 0] { dt { "self-checks failed" } dd { (failures) " of " (checks) } }
            }
        }
    }
}

/// Text of several lines, each escaped.
fn lines(text: &str) -> String {
    text.lines().map(escape).collect::<Vec<_>>().join("\n")
}

fn bar(HitCount { hit, total }: HitCount) -> Markup {
    let percent = 100.0 * hit as f64 / total.max(1) as f64;
    html! { span.bar { span style={ "width:" (format!("{percent:.1}")) "%" } {} } }
}
