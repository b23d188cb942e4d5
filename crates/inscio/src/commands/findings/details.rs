//! One finding's explanation, for a person.

use inscio_findings::{ConfirmedBy, Finding, Repeats};
use inscio_triage::{Build, Crash, Explanation, Frame, Line, Register, Reproducer};

use crate::output::{escape, quote};

/// How many frames are shown of each stack, and how many lines of the program's standard error.
const MAX_FRAMES: usize = 24;
const MAX_PRINTED_LINES: usize = 8;
const REGISTERS_IN_A_ROW: usize = 3;

/// Escaped, and with a newline at its end.
pub fn text(
    finding: &Finding,
    explanation: &Explanation,
    reproducer: Option<&Reproducer>,
    build: &Build,
) -> String {
    let Explanation { summary, severity, block, .. } = explanation;
    let mut text = String::new();
    let mut section = |heading: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            text += &format!("{}{}\n", if text.is_empty() { "" } else { "\n" }, escape(heading));
            text.extend(lines.iter().map(|line| format!("  {}\n", escape(line))));
        }
    };
    let mut facts = vec![summary.clone(), format!("severity: {severity}: {}", severity.meaning)];
    facts.extend(self::facts(finding, reproducer));
    section(&format!("{}: {} {}", finding.id, finding.status, finding.kind), facts);
    section("input bytes", influences(explanation));
    let module = explanation.code.first().map(|line| line.location.module.as_str());
    section(&format!("code in {}", module.unwrap_or_default()), code(&explanation.code));
    if let Some(cause) = &explanation.cause {
        section(&cause.description, code(&cause.code));
    }
    section("registers", registers(&explanation.registers));
    section("stack", stack(&explanation.stack));
    if let Some(block) = block {
        section("the block was freed", stack(&block.freed));
        section("the block was allocated", stack(&block.allocated));
    }
    if let Some(Crash { kind, access, stack: frames, .. }) = &explanation.crash {
        let access = access.map(|access| format!(", on {access}")).unwrap_or_default();
        section(&format!("the unmodified program then fails: {kind}{access}"), stack(frames));
    }
    explanation
        .other_stacks
        .iter()
        .for_each(|frames| section("it has also shown at", stack(frames)));
    let printed: Vec<_> = explanation.stderr.lines().map(String::from).collect();
    section("standard error", printed[printed.len().saturating_sub(MAX_PRINTED_LINES)..].into());
    let modules = build.modules.iter().map(|it| format!("{}: {}", it.module, it.describe()));
    section("build", build.distribution.iter().cloned().chain(modules).collect());
    section("not known", explanation.gaps.clone());
    text
}

fn facts(finding: &Finding, reproducer: Option<&Reproducer>) -> impl Iterator<Item = String> {
    let program = finding.confirmed_by.unwrap_or(ConfirmedBy::PlainRun).phrase();
    let repeats =
        |Repeats { failed, runs }| format!("repeats: in {failed} of {runs} runs {program}");
    let facts = [
        Some(format!("count: {}", finding.count)),
        finding.repeats.map(repeats),
        finding
            .suspected_by
            .as_ref()
            .map(|name| format!("only suspected, by the detector `{name}`")),
        finding.input.as_ref().map(|path| format!("input: {}", quote(path))),
        reproducer.map(|reproducer| format!("reproducer: {}", quote(reproducer.script()))),
        finding.note.as_ref().map(|note| format!("note: {note}")),
    ];
    facts.into_iter().flatten()
}

fn influences(explanation: &Explanation) -> Vec<String> {
    let mut lines: Vec<_> = explanation.influences.iter().map(ToString::to_string).collect();
    let offset = explanation.payload_offset.filter(|_| !lines.is_empty());
    lines.extend(offset.map(|at| format!("bytes from {at} on are those that were put in memory")));
    lines
}

fn code(lines: &[Line]) -> Vec<String> {
    let line = |line: &Line| {
        let mark = if line.is_marked { "=>" } else { "  " };
        format!("{mark} {}  {}", line.location.address, line.text)
    };
    lines.iter().map(line).collect()
}

fn registers(registers: &[Register]) -> Vec<String> {
    let cell = |Register { name, value }: &Register| format!("{name:<6} {:#018x}", value.0);
    let row = |row: &[Register]| row.iter().map(cell).collect::<Vec<_>>().join("  ");
    registers.chunks(REGISTERS_IN_A_ROW).map(row).collect()
}

fn stack(frames: &[Frame]) -> Vec<String> {
    let shown =
        frames.iter().take(MAX_FRAMES).enumerate().map(|(depth, it)| format!("#{depth:<2} {it}"));
    let more =
        (frames.len() > MAX_FRAMES).then(|| format!("and {} more", frames.len() - MAX_FRAMES));
    shown.chain(more).collect()
}
