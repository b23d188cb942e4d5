//! A campaign's progress in one line, for a log or a small terminal.

use inscio_campaign::Progress;
use inscio_report::units::{clock, short};

use crate::output;

/// What matters most comes first, since a narrow terminal cuts the end off.
pub fn line(progress: &Progress, speed: f64) -> String {
    let Progress { queue, probes, findings, .. } = progress;
    let mut line = format!(
        "{} {}  {} runs {}/s  queue {queue}  {} {probes}  crashes {}",
        clock(progress.elapsed),
        executors(progress),
        short(progress.runs + progress.memory_runs),
        short(speed as u64),
        probe_kind(progress),
        findings.confirmed,
    );
    let failures = ("failed self-checks", progress.self_check_failures as usize);
    let problems = [("hangs", findings.hangs), ("unconfirmed", findings.unconfirmed), failures];
    for (name, count) in problems.iter().filter(|(_, count)| *count > 0) {
        line += &format!("  {name} {count}");
    }
    match progress.cluster {
        Some(cluster) if cluster.failures > 0 => line += "  store down",
        Some(cluster) => line += &format!("  nodes {}", cluster.share.nodes),
        None => {}
    }
    if !progress.stage.is_empty() {
        line += &format!("  stage {}", progress.stage);
    }
    if let Some(focus) = &progress.focus {
        line += &format!("  in {}", output::escape(&focus.function));
    }
    line
}

/// The executor that takes most of the time. If the other takes any, both with their shares.
pub fn executors(progress: &Progress) -> String {
    match (100.0 * progress.debugger_share()).round() as u32 {
        0 | 100 => progress.executor.into(),
        share if progress.executor == "debugger" => {
            format!("debugger {share}%, snapshot {}%", 100 - share)
        }
        share => format!("snapshot {}%, debugger {share}%", 100 - share),
    }
}

/// What `progress.probes` counts.
pub fn probe_kind(progress: &Progress) -> &'static str {
    if progress.executor == "debugger" { "blocks" } else { "edges" }
}
