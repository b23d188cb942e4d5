//! The findings, each with its explanation and its reproducer.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use inscio_findings::{ConfirmedBy, Repeats};
use inscio_triage::text::{escape, quote};
use inscio_triage::{Explanation, Frame, Level};
use maud::{Markup, html};

use super::{hex, lines};
use crate::report::{Case, MAX_SHOWN, Report};
use crate::units::{counted, short};

const MAX_FRAMES: usize = 16;
/// A larger file is not put into the page, and none is once the page holds `MAX_TOTAL_SIZE` bytes of them.
const MAX_FILE_SIZE: u64 = 256 << 10;
const MAX_TOTAL_SIZE: u64 = 8 << 20;
/// How many bytes of an input are shown.
const SHOWN_BYTES: u64 = 128;

pub(super) fn section(report: &Report) -> Markup {
    let (count, mut room) = (report.cases.len(), MAX_TOTAL_SIZE);
    html! {
        @if count == 0 { p { "No input made the program fail." } }
        @for (index, case) in report.cases.iter().take(MAX_SHOWN).enumerate() {
            details.finding id={ "finding-" (case.finding.id) } open[index == 0] {
                (summary(case))
                div.body {
                    (facts(case))
                    div.columns {
                        @for (title, frames) in case.stacks() { (stack(title, frames)) }
                        @if let Some(explanation) = &case.explanation { (scene(explanation)) }
                        (input(case))
                    }
                    (reproduction(case, &report.output, &mut room))
                }
            }
        }
        @if count > MAX_SHOWN {
            p.hint { code { "inscio findings" } " lists " (count - MAX_SHOWN) " more." }
        }
    }
}

fn summary(case: &Case) -> Markup {
    let finding = &case.finding;
    html! {
        summary {
            span.tag.bad[finding.is_confirmed_crash()] { (finding.status) }
            @if case.is_known { span.tag { "known" } }
            strong { (finding.kind) }
            code.place { (escape(case.place.as_ref().map(Frame::brief).unwrap_or_default())) }
            @if let Some(level) = case.severity.as_ref().map(|it| it.level) {
                span.tag.warn[level != Level::NotExploitable] { (level) }
            }
            code.hint { (escape(&finding.id)) }
        }
    }
}

fn facts(case: &Case) -> Markup {
    let finding = &case.finding;
    html! {
        p.sentence { (escape(case.summary())) }
        dl.facts {
            @if let Some(known) = &case.explanation {
                @if finding.kind.is_crash() {
                    dt { "Class" } dd { (known.severity.class) ": " (known.severity.meaning) }
                }
                @if let Some(cause) = &known.cause { dt { "Cause" } dd { (escape(&cause.description)) } }
                @for influence in &known.influences { dt { "Input" } dd { (influence) } }
                @if let Some(offset) = known.payload_offset.filter(|_| !known.influences.is_empty()) {
                    dt { "In memory" } dd { "bytes from " (offset) " on are the mutated data, not the sample's" }
                }
                @for gap in &known.gaps { dt { "Missing" } dd { (escape(gap)) } }
            }
            @if let Some(note) = &finding.note { dt { "Note" } dd { (escape(note)) } }
            @if let Some(name) = &finding.suspected_by { dt { "Suspected by" } dd { (escape(name)) } }
            dt { "Seen" }
            dd {
                @if finding.count == 1 { "once" } @else { (short(finding.count)) " times" }
                @if let Some(Repeats { failed, runs }) = finding.repeats {
                    "; fails " (failed) " of " (runs) " runs "
                    (finding.confirmed_by.unwrap_or(ConfirmedBy::PlainRun).phrase())
                }
            }
        }
    }
}

fn stack(title: &str, frames: &[Frame]) -> Markup {
    html! {
        div {
            h4 { (title) }
            ol.stack start="0" {
                @for frame in frames.iter().take(MAX_FRAMES) {
                    li {
                        @if let Some(name) = &frame.inlined { (escape(name)) " inlined in " }
                        @if let Some(name) = &frame.function { (escape(name)) " " }
                        @if let Some(source) = &frame.source {
                            @let name = source.file.rsplit('/').next().unwrap_or_default();
                            span title=(escape(&source.file)) { (escape(name)) ":" (source.line) " " }
                        }
                        span.hint { (escape(frame.location.to_string())) }
                    }
                }
            }
            @if frames.len() > MAX_FRAMES { p.hint { "and " (frames.len() - MAX_FRAMES) " more" } }
        }
    }
}

fn scene(known: &Explanation) -> Markup {
    html! {
        @if !known.code.is_empty() {
            div {
                h4 { "Code" }
                pre {
                    @for line in &known.code {
                        span.line.marked[line.is_marked] {
                            span.hint { (line.location.address) } "  " (escape(&line.text))
                        }
                    }
                }
            }
        }
        @if !known.registers.is_empty() {
            div {
                h4 { "Registers" }
                pre.registers {
                    @for register in &known.registers {
                        span { span.hint { (format!("{:7}", register.name)) } (register.value) }
                    }
                }
            }
        }
        @if !known.stderr.is_empty() { div { h4 { "Standard error" } pre { (lines(&known.stderr)) } } }
    }
}

/// The input around the first byte that is to blame.
fn input(case: &Case) -> Markup {
    let Some((path, size)) = case.finding.input.as_deref().and_then(sized) else { return html! {} };
    let known = case.explanation.iter().filter(|known| known.payload_offset.is_none());
    let blamed = known.flat_map(|known| &known.influences).flat_map(|influence| &influence.input);
    let blamed: Vec<_> = blamed.map(|&[start, end]| start..end).collect();
    let first = blamed.iter().map(|range| range.start).min().unwrap_or(0);
    let row = hex::BYTES_IN_A_ROW as u64;
    let last_start = size.saturating_sub(SHOWN_BYTES).next_multiple_of(row);
    let start = (first.saturating_sub(SHOWN_BYTES / 2) / row * row).min(last_start);
    let mut bytes = Vec::new();
    let _ =
        File::open(path).and_then(|file| file.take(start + SHOWN_BYTES).read_to_end(&mut bytes));
    let class = |offset| {
        blamed.iter().any(|range| range.contains(&(offset as u64))).then(|| "marked".to_owned())
    };
    html! {
        div {
            h4 { "Input, " (counted(size as usize, "byte")) }
            (hex::dump(&bytes, start as usize, |offset| (class(offset), None)))
        }
    }
}

fn reproduction(case: &Case, output: &Path, room: &mut u64) -> Markup {
    let folder = case.reproducer.as_ref().and_then(|known| fs::read_dir(known.folder()).ok());
    let mut files: Vec<PathBuf> = match folder {
        Some(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        None => case.finding.input.iter().cloned().collect(),
    };
    files.sort();
    html! {
        h4 { "Reproduce" }
        pre {
            span.line { "inscio replay " (quote(output)) " " (quote(&case.finding.id)) }
            @match (&case.reproducer, &case.command) {
                (Some(reproducer), _) => span.line { (quote(reproducer.script())) span.hint { "  # needs no inscio" } },
                (None, Some(command)) => span.line { (command) },
                (None, None) => {},
            }
        }
        p.files { @for path in &files { (download(path, room)) } }
    }
}

/// A link that holds the file itself.
fn download(path: &Path, room: &mut u64) -> Markup {
    let name = escape(path.file_name().unwrap_or_default().as_encoded_bytes());
    let fitting = sized(path).filter(|&(_, size)| size <= MAX_FILE_SIZE.min(*room));
    let Some(bytes) = fitting.and_then(|(path, _)| fs::read(path).ok()) else {
        return html! { span.hint { (name) " is not in this page" } };
    };
    *room = room.saturating_sub(bytes.len() as u64);
    let data = BASE64_STANDARD.encode(bytes);
    html! { a download=(name) href={ "data:application/octet-stream;base64," (data) } { (name) } }
}

/// A regular file with its size. A link is not followed: what it names may be no one else's to see.
fn sized(path: &Path) -> Option<(&Path, u64)> {
    let file = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
    Some((path, file.len()))
}
