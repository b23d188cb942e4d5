//! What a campaign has to show when it stops.

use std::path::Path;

use inscio_campaign::{AimedFunction, Cluster, Progress, Summary};
use inscio_findings::{Finding, Status};
use inscio_report::units::{clock, counted, short};
use inscio_triage::reproduce;
use itertools::Itertools;
use serde_json::{Value, json};

use super::status::probe_kind;
use crate::output::{Table, escape, quote};

/// How many of the functions that a campaign was aimed at are listed for a person.
const MAX_AIMED: usize = 40;

/// A finding's kind and place, not escaped.
pub fn describe(finding: &Finding) -> String {
    match finding.place() {
        Some(place) => format!("{} at {place}", finding.kind),
        None => finding.kind.to_string(),
    }
}

/// For a person. `output` is the output folder as they named it.
pub fn text(summary: &Summary, output: &Path) -> String {
    let progress = &summary.progress;
    let Progress { runs, memory_runs, queue, probes, findings, .. } = progress;
    let mut runs = format!("{} runs", short(*runs));
    if *memory_runs > 0 {
        runs += &format!(" and {} in memory", short(*memory_runs));
    }
    let (time, kind) = (clock(progress.elapsed), probe_kind(progress));
    let queue = counted(*queue, "input");
    let mut text = format!("Fuzzed for {time}: {runs}, {probes} {kind}, {queue} in the queue.\n");
    text += &executors(progress);
    if progress.runs == 0 && progress.findings == Default::default() {
        text += "It ended before its first run, so nothing was tested.\n";
    }
    if progress.imported > 0 {
        text += &format!("{} of them came from other fuzzers.\n", progress.imported);
    }
    if let Some(Cluster { holdings, .. }) = progress.cluster {
        let (packs, digest) = (counted(holdings.packs, "pack"), holdings.digest);
        text += &format!("The shared corpus has {packs}, with the digest {digest:032x}.\n");
    }
    text += &aimed(summary);
    text += &confirmed(summary);
    if findings.unconfirmed + findings.refuted > 0 {
        let others = format!("{} unconfirmed, {} refuted", findings.unconfirmed, findings.refuted);
        let command = format!("inscio findings {}", quote(output));
        text += &format!("\nOther crashes: {others}. See them with: {command}\n");
    }
    text
}

/// How far inputs have come into the functions that the campaign was aimed at, the missed ones first.
fn aimed(Summary { aimed, progress, .. }: &Summary) -> String {
    if aimed.is_empty() {
        return String::new();
    }
    let mut table = Table::new(&["", "reached", ">blocks", "address", "function"]);
    for function in aimed.iter().sorted_by_key(|it| it.is_reached).take(MAX_AIMED) {
        let AimedFunction { label, location, is_reached, blocks, blocks_reached, .. } = function;
        let (answer, share) =
            (if *is_reached { "yes" } else { "no" }, format!("{blocks_reached} of {blocks}"));
        table.row(["", answer, &share, &location.to_string(), label]);
    }
    let reached = aimed.iter().filter(|it| it.is_reached).count();
    let all = counted(aimed.len(), "function");
    let mut text =
        format!("Inputs reached {reached} of the {all} that it was aimed at:\n{}", table.render());
    if aimed.len() > MAX_AIMED {
        text += &format!("  and {} more, which --json lists\n", aimed.len() - MAX_AIMED);
    }
    if progress.aim_checked < progress.queue {
        text += &format!("That is known of only {} of the queue's inputs.\n", progress.aim_checked);
    }
    text
}

/// The confirmed findings, each with its command.
fn confirmed(summary: &Summary) -> String {
    let confirmed = summary.findings.iter().filter(|finding| finding.status == Status::Confirmed);
    let entry = |finding: &Finding| {
        let command = reproduce::finding(&summary.target, finding)?;
        Some(format!("\n  {}  {}\n    {command}\n", finding.id, escape(describe(finding))))
    };
    let entries: Vec<_> = confirmed.filter_map(entry).collect();
    if entries.is_empty() {
        return "No confirmed findings.\n".into();
    }
    let count = counted(entries.len(), "confirmed finding");
    format!("{count}, with the command that reproduces each:\n{}", entries.concat())
}

/// Lines on where the runs were made, and on how far they can be trusted.
fn executors(progress: &Progress) -> String {
    let mut text = String::new();
    if progress.debugger_runs > 0 {
        let (runs, percent) = (short(progress.debugger_runs), 100.0 * progress.debugger_share());
        text += &format!("The debugger executor made {runs} of the runs, ");
        text += &format!("and took {percent:.0}% of their time.\n");
    }
    if progress.unread_runs > 0 {
        let unread = short(progress.unread_runs);
        text += &format!("In {unread} other runs, the program took none of its input.\n");
    }
    if progress.self_checks > 0 {
        let inputs = counted(progress.self_checks as usize, "input");
        text += &format!("The snapshot executor was compared with plain runs on {inputs}, ");
        text += &format!("and disagreed on {}.\n", progress.self_check_failures);
    }
    if progress.postponed > 0 {
        text += &format!("The queue has {} ", counted(progress.postponed, "input"));
        text += "that did not run to the program's end since this start. ";
        text += "A resumed campaign does that first, for the whole queue.\n";
    }
    if progress.checked < progress.queue {
        text += &format!("The detectors have seen {} of the queue's inputs; ", progress.checked);
        text += "on the others, a bug that crashes nothing may have gone unseen.\n";
    }
    text
}

/// For a script.
pub fn json(summary: &Summary) -> Value {
    let progress = &summary.progress;
    let stages = progress.stages.iter().map(|stage| {
        json!({"name": stage.name, "seconds": stage.time.as_secs_f64(), "finds": stage.finds})
    });
    let findings = summary.findings.iter().map(|finding| {
        let input = finding.input.as_deref();
        json!({
            "id": finding.id,
            "status": finding.status,
            "kind": finding.kind.to_string(),
            "input": input.map(Path::to_string_lossy),
            "command": input.and_then(|_| reproduce::finding(&summary.target, finding)),
        })
    });
    let aimed = summary.aimed.iter().map(|function| {
        json!({
            "name": function.label,
            "module": function.location.module,
            "address": function.location.address,
            "reached": function.is_reached,
            "blocks": function.blocks,
            "blocks_reached": function.blocks_reached,
        })
    });
    json!({
        "executor": progress.executor,
        "seconds": progress.elapsed.as_secs_f64(),
        "runs": progress.runs,
        "in_memory_runs": progress.memory_runs,
        "unread_runs": progress.unread_runs,
        "debugger_runs": progress.debugger_runs,
        "debugger_seconds": progress.debugger_time.as_secs_f64(),
        "snapshot_seconds": progress.snapshot_time.as_secs_f64(),
        "self_checks": progress.self_checks,
        "self_check_failures": progress.self_check_failures,
        "probes": progress.probes,
        "queue": progress.queue,
        "checked": progress.checked,
        "postponed": progress.postponed,
        "imported": progress.imported,
        "shared_corpus": progress.cluster.map(|Cluster { holdings, .. }| {
            json!({"packs": holdings.packs, "digest": format!("{:032x}", holdings.digest)})
        }),
        "stages": stages.collect::<Vec<_>>(),
        "aimed": aimed.collect::<Vec<_>>(),
        "aim_checked": progress.aim_checked,
        "findings": findings.collect::<Vec<_>>(),
    })
}
