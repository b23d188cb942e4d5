//! What a campaign has to show when it stops.

use std::fmt::Write;
use std::path::Path;

use inscio_campaign::{Cluster, Progress, Summary};
use inscio_findings::{Finding, Status};
use inscio_report::units::{clock, counted, short};
use serde_json::{Value, json};

use super::status::probe_kind;
use crate::output::{escape, quote};
use crate::reproduce;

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
    let mut text = format!("Fuzzed for {}: {} runs", clock(progress.elapsed), short(*runs));
    if *memory_runs > 0 {
        let _ = write!(text, " and {} in memory", short(*memory_runs));
    }
    let _ = writeln!(
        text,
        ", {probes} {}, {} in the queue.",
        probe_kind(progress),
        counted(*queue, "input")
    );
    text += &executors(progress);
    if progress.imported > 0 {
        let _ = writeln!(text, "{} of them came from other fuzzers.", progress.imported);
    }
    if let Some(Cluster { holdings, .. }) = progress.cluster {
        let packs = counted(holdings.packs, "pack");
        let _ = writeln!(
            text,
            "The shared corpus has {packs}, with the digest {:032x}.",
            holdings.digest
        );
    }

    let confirmed = summary.findings.iter().filter(|finding| finding.status == Status::Confirmed);
    let saved: Vec<_> = confirmed
        .filter_map(|finding| Some((finding, reproduce::finding(&summary.target, finding)?)))
        .collect();
    match saved.len() {
        0 => text.push_str("No confirmed findings.\n"),
        count => {
            _ = writeln!(
                text,
                "{}, with the command that reproduces each:",
                counted(count, "confirmed finding")
            )
        }
    }
    for (finding, command) in saved {
        let _ = writeln!(text, "\n  {}  {}", finding.id, escape(describe(finding)));
        let _ = writeln!(text, "    {command}");
    }
    if findings.unconfirmed + findings.refuted > 0 {
        let _ = writeln!(
            text,
            "\nOther crashes: {} unconfirmed, {} refuted. See them with: inscio findings {}",
            findings.unconfirmed,
            findings.refuted,
            quote(output),
        );
    }
    text
}

/// Lines on where the runs were made, and on how far they can be trusted.
fn executors(progress: &Progress) -> String {
    let mut text = String::new();
    if progress.debugger_runs > 0 {
        let _ = writeln!(
            text,
            "The debugger executor made {} of the runs, and took {:.0}% of their time.",
            short(progress.debugger_runs),
            100.0 * progress.debugger_share()
        );
    }
    if progress.unread_runs > 0 {
        let unread = short(progress.unread_runs);
        let _ = writeln!(text, "In {unread} other runs, the program took none of its input.");
    }
    if progress.self_checks > 0 {
        let _ = writeln!(
            text,
            "The snapshot executor was compared with plain runs on {}, and disagreed on {}.",
            counted(progress.self_checks as usize, "input"),
            progress.self_check_failures
        );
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
        "imported": progress.imported,
        "shared_corpus": progress.cluster.map(|Cluster { holdings, .. }| {
            json!({"packs": holdings.packs, "digest": format!("{:032x}", holdings.digest)})
        }),
        "stages": stages.collect::<Vec<_>>(),
        "findings": findings.collect::<Vec<_>>(),
    })
}
