//! Findings as text to paste into a bug tracker.
//!
//! Whatever comes from the program stands in a code span or block whose fence is longer than any run of backticks
//! in it. So it makes no link, no picture and no mention of a user.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use inscio_findings::{ConfirmedBy, Repeats};
use inscio_triage::text::{escape, quote};
use inscio_triage::{Assessment, Build, Explanation, ModuleBuild};

use crate::report::{Case, Report};
use crate::units::counted;

const MAX_FRAMES: usize = 24;
/// A longer input is left to be attached.
const MAX_INLINE_INPUT: u64 = 4096;
const BASE64_LINE: usize = 76;

/// A section for each case.
pub(crate) fn text(report: &Report, cases: &[&Case]) -> String {
    if cases.is_empty() {
        return format!("No confirmed findings in {}.\n", span(&report.program()));
    }
    let sections = cases.iter().map(|case| section(report, case).join("\n\n") + "\n");
    sections.collect::<Vec<_>>().join("\n")
}

/// Its paragraphs.
fn section(report: &Report, case: &Case) -> Vec<String> {
    let finding = &case.finding;
    let place = case.place.as_ref().map(|place| format!(" in {}", span(&place.brief())));
    let title =
        format!("# {}: {}{}", span(&report.program()), finding.kind, place.unwrap_or_default());
    let mut parts = vec![title, span(&case.summary()), facts(case, report.build()).join("\n")];
    parts.push("## To reproduce".into());
    parts.extend(reproduction(case));
    for (title, frames) in case.stacks() {
        let lines =
            frames.iter().take(MAX_FRAMES).enumerate().map(|(at, it)| format!("#{at:<2} {it}"));
        parts.extend([format!("## {title}"), block("text", lines)]);
    }
    if let Some(Explanation { code, stderr, .. }) = &case.explanation {
        let mark = |is_marked| if is_marked { "=>" } else { "  " };
        let code = code
            .iter()
            .map(|it| format!("{} {}  {}", mark(it.is_marked), it.location.address, it.text));
        let printed = Vec::from_iter(stderr.lines().map(String::from));
        for (title, lines) in [("Code", code.collect()), ("Standard error", printed)] {
            if !lines.is_empty() {
                parts.extend([format!("## {title}"), block("text", lines)]);
            }
        }
    }
    parts.push(format!("Found by inscio {} as {}.", env!("CARGO_PKG_VERSION"), span(&finding.id)));
    parts
}

fn facts(case: &Case, build: Option<&Build>) -> Vec<String> {
    let (finding, mut facts) = (&case.finding, Vec::new());
    let repeats = finding.repeats.map(|Repeats { failed, runs }| {
        let program = finding.confirmed_by.unwrap_or(ConfirmedBy::PlainRun).phrase();
        format!(", in {failed} of {runs} runs {program}")
    });
    facts.push(("Status", format!("{}{}", finding.status, repeats.unwrap_or_default())));
    facts.extend(finding.note.as_ref().map(|note| ("Note", span(note))));
    if let Some(known) = &case.explanation {
        let guess = format!(
            "{}, a first guess: {}",
            span(&known.severity.to_string()),
            known.severity.meaning
        );
        facts.extend(finding.kind.is_crash().then_some(("Severity", guess)));
        facts.extend(known.cause.as_ref().map(|cause| ("Cause", span(&cause.description))));
        facts.extend(known.influences.iter().map(|it| ("Input", span(&it.to_string()))));
        facts.extend(known.gaps.iter().map(|gap| ("Not known", span(gap))));
    } else {
        let guess = |it: &Assessment| span(&format!("{} ({})", it.level, it.class));
        facts.extend(case.severity.iter().map(|it| ("Severity", guess(it) + ", a first guess")));
        facts.push(("Not known", "its cause, since it was not run again for this report".into()));
    }
    if let Some(Build { distribution, modules, .. }) = build.map(|it| it.part_for(finding)) {
        facts.extend(distribution.map(|name| ("System", span(&name))));
        let describe = |it: &ModuleBuild| span(&format!("{}: {}", it.module, it.describe()));
        facts.extend(modules.iter().map(|module| ("File", describe(module))));
    }
    facts.into_iter().map(|(name, text)| format!("- **{name}:** {text}")).collect()
}

fn reproduction(case: &Case) -> Vec<String> {
    let Some(path) = &case.finding.input else {
        return vec!["It was seen only in memory: no input is known to cause it.".into()];
    };
    let (name, command) = match &case.portable_command {
        Some((name, command)) => (name.as_path(), Some(command.clone())),
        None => (Path::new("input"), None),
    };
    let (mut parts, mut lines) = (Vec::new(), Vec::new());
    // A link is not followed: what it names may be no one else's to see.
    let is_file = path.symlink_metadata().is_ok_and(|it| it.is_file());
    match inscio_folder::read_regular(path, MAX_INLINE_INPUT).ok().filter(|_| is_file) {
        Some(input) => {
            parts.push(format!("The input has {}.", counted(input.len(), "byte")));
            lines.push(format!("base64 -d > {} <<'END-OF-INPUT'", quote(name)));
            let encoded = input.chunks(BASE64_LINE / 4 * 3).map(|row| BASE64_STANDARD.encode(row));
            lines.extend(encoded.chain(["END-OF-INPUT".into()]));
        }
        None => parts
            .push(format!("The input is attached; save it as {}.", span(&name.to_string_lossy()))),
    }
    lines.extend(command);
    parts.extend((!lines.is_empty()).then(|| block("sh", lines)));
    parts
}

/// The shortest fence for `text`, of at least `least` backticks.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn span(text: &str) -> String {
    let text = escape(text);
    let (fence, padding) =
        (fence(&text, 1), if text.contains('`') || text.is_empty() { " " } else { "" });
    format!("{fence}{padding}{text}{padding}{fence}")
}

fn block(language: &str, lines: impl IntoIterator<Item = String>) -> String {
    let text: String = lines.into_iter().map(|line| escape(line) + "\n").collect();
    let fence = fence(&text, 3);
    format!("{fence}{language}\n{text}{fence}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_its_span_or_its_block() {
        assert_eq!(span("a `b``\n@c"), r"``` a `b``\n@c ```");
        assert_eq!(
            block("text", ["````".into(), "x\n```".into()]),
            "`````text\n````\nx\\n```\n`````"
        );
    }
}
