//! The findings in SARIF 2.1.0, which code-scanning services read.

mod rules;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use inscio_findings::Status;
use inscio_triage::Frame;
use inscio_triage::text::escape;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use crate::report::{Case, Report};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// A colon is among them, so that no relative path reads as a scheme.
const NOT_IN_A_PATH: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The confirmed findings and, `with_unconfirmed`, those too. Refuted ones are no bugs.
pub(crate) fn log(report: &Report, with_unconfirmed: bool) -> Value {
    let cases = report.cases.iter().filter(|case| match case.finding.status {
        Status::Confirmed => true,
        status => with_unconfirmed && status != Status::Refuted,
    });
    let rule = |kind| {
        let own = cases.clone().filter(|case| case.finding.kind == kind);
        let levels = own.filter_map(|case| Some(case.severity.as_ref()?.level));
        rules::rule(kind, levels.min())
    };
    let kinds: BTreeSet<_> = cases.clone().map(|case| case.finding.kind).collect();
    let notice =
        |text: &String| json!({"level": "warning", "message": message(&text.replace('\n', ". "))});
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "inscio",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": kinds.into_iter().map(rule).collect::<Value>(),
            }},
            "invocations": [{
                "executionSuccessful": true,
                "toolExecutionNotifications": report.notices.iter().map(notice).collect::<Value>(),
            }],
            "results": cases.clone().map(|case| result(case, &report.program())).collect::<Value>(),
        }],
    })
}

fn result(case: &Case, program: &str) -> Value {
    let finding = &case.finding;
    let level = match finding.status {
        Status::Confirmed if finding.kind.is_crash() => "error",
        Status::Confirmed => "warning",
        _ => "note",
    };
    let influences = case.explanation.iter().flat_map(|known| &known.influences);
    let sentences = [format!("{}: {}", finding.status, case.summary())].into_iter();
    let sentences: Vec<_> = sentences.chain(influences.map(ToString::to_string)).collect();
    let whole_program = || json!({"physicalLocation": line_in(program, 1)});
    let stacks = case.stacks().into_iter().map(|(title, frames)| {
        let frame = |frame: &Frame| {
            json!({"location": location(frame), "module": escape(&frame.location.module)})
        };
        json!({"message": message(title), "frames": frames.iter().map(frame).collect::<Value>()})
    });
    let script = case.reproducer.as_ref().map(|reproducer| reproducer.script());
    let files = [("input", &finding.input), ("reproducer", &script)];
    let attachments = files.iter().filter_map(|(title, path)| {
        Some(json!({"description": message(title), "artifactLocation": file(path.as_ref()?)}))
    });
    json!({
        "ruleId": finding.kind.name(),
        "level": level,
        "message": message(&(sentences.join("; ") + ".")),
        "locations": [case.place.as_ref().map_or_else(whole_program, location)],
        "stacks": stacks.collect::<Value>(),
        "attachments": attachments.collect::<Value>(),
        "partialFingerprints": {
            "inscioFinding/v1": finding.id,
            "primaryLocationLineHash": format!("{}:1", finding.id),
        },
        "occurrenceCount": finding.count.clamp(1, i32::MAX as u64),
        "properties": {
            "status": finding.status,
            "confirmedBy": finding.confirmed_by,
            "severity": match &case.explanation {
                Some(known) => json!(known.severity),
                None => json!(case.severity),
            },
            "command": case.command,
            "note": finding.note.as_ref().map(escape),
        },
    })
}

/// A line of source where one is known, and the module and the address in any case.
fn location(frame: &Frame) -> Value {
    let (module, address) = (&frame.location.module, frame.location.address);
    let mut physical = match &frame.source {
        Some(source) => line_in(&source.file, source.line.max(1).into()),
        None => line_in(module, 1),
    };
    physical["address"] =
        json!({"absoluteAddress": address.0, "name": escape(frame.location.to_string())});
    let function =
        frame.function.iter().map(|name| json!({"name": escape(name), "kind": "function"}));
    json!({"physicalLocation": physical, "logicalLocations": function.collect::<Value>()})
}

/// GitHub shows no result without a line, so a binary has its first.
fn line_in(path: impl AsRef<Path>, line: u64) -> Value {
    json!({"artifactLocation": file(path), "region": {"startLine": line}})
}

fn file(path: impl AsRef<Path>) -> Value {
    let path = path.as_ref();
    let scheme = if path.is_absolute() { "file://" } else { "" };
    json!({"uri": format!("{scheme}{}", percent_encode(path.as_os_str().as_bytes(), NOT_IN_A_PATH))})
}

/// In a message, braces would stand for arguments and brackets for links.
fn message(text: &str) -> Value {
    let escapes = [("\\", r"\\"), ("[", r"\["), ("]", r"\]"), ("{", "{{"), ("}", "}}")];
    json!({"text": escapes.iter().fold(escape(text), |text, (from, to)| text.replace(from, to))})
}
