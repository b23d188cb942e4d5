//! The parts of the view. Only the terminal's own colours are used, so any theme suits them.

use std::cmp::Reverse;
use std::time::{Duration, SystemTime};

use inscio_campaign::{Focus, Halting, Progress};
use inscio_report::units::{clock, counted, short};
use ratatui::prelude::*;
use ratatui::symbols::Marker;
use ratatui::widgets::{Axis, Block, Borders, Chart, Dataset, GraphType, Paragraph, Sparkline};

use super::{Message, Scene};
use crate::commands::fuzz::history::History;
use crate::commands::fuzz::status::{executors, probe_kind};
use crate::output::escape;

pub fn head(scene: &Scene, area: Rect, buffer: &mut Buffer) {
    let Scene { program, workers, progress, .. } = scene;
    let executors = match executors(progress) {
        one if one == progress.executor => format!("{one} executor"),
        both => both,
    };
    let (workers, time) = (counted(*workers, "worker"), clock(progress.elapsed));
    let right = format!("  {executors}, {workers}  {time}  Ctrl-C stops ");
    buffer.set_style(area, Style::new().reversed());
    Line::from_iter([" inscio ".bold(), program.into()]).render(area, buffer);
    Line::from(right).right_aligned().render(area, buffer);
}

pub fn counts(progress: &Progress, area: Rect, buffer: &mut Buffer) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let last_find = match progress.last_find {
        0 => "none".into(),
        time => format!("{} ago", clock(now.saturating_sub(Duration::from_secs(time)))),
    };
    let counts = [
        ("runs ", short(progress.runs)),
        ("   in memory ", short(progress.memory_runs)),
        ("   queue ", progress.queue.to_string()),
        ("   last find ", last_find),
        ("   cycles ", progress.cycles.to_string()),
    ];
    let spans = counts.into_iter().flat_map(|(name, count)| [name.dim(), count.into()]);
    Line::from_iter(spans).render(area, buffer);
}

pub fn speed(history: &History, area: Rect, buffer: &mut Buffer) {
    let speeds = history.speeds(area.width.into());
    let peak = format!(" peak {}", short(speeds.iter().copied().max().unwrap_or(0)));
    let now = format!("{}/s ", short(history.speed() as u64));
    let block = panel("speed", now.into()).title(Line::from(peak.dim()).right_aligned());
    Sparkline::default().data(&speeds).blue().render(inside(block, area, buffer), buffer);
}

pub fn coverage(scene: &Scene, area: Rect, buffer: &mut Buffer) {
    let Scene { progress, history, .. } = scene;
    let (points, span) = (history.coverage(), history.span());
    let (first, last) = (points.first().map_or(0.0, |point| point.1), progress.probes as f64);
    let range = [first.min(last - 1.0).max(0.0), last.max(1.0)];
    let line = Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).green();
    let [from, to] = span.map(|seconds| clock(Duration::from_secs_f64(seconds)));
    let block = panel("coverage", format!("{} {} ", progress.probes, probe_kind(progress)).into())
        .title(Line::from(format!(" {from} to {to}").dim()).right_aligned());
    let labels = range.map(|count| short(count as u64).dim());
    Chart::new(vec![line.data(&points)])
        .x_axis(Axis::default().bounds(span))
        .y_axis(Axis::default().bounds(range).labels(labels).style(Style::new().dim()))
        .render(inside(block, area, buffer), buffer);
}

pub fn stages(progress: &Progress, area: Rect, buffer: &mut Buffer) {
    let block = panel("stages", format!("{} ", progress.stage).into())
        .title(Line::from(" time   finds".dim()).right_aligned());
    let area = inside(block, area, buffer);
    let total: f64 = progress.stages.iter().map(|stage| stage.time.as_secs_f64()).sum();
    let mut stages: Vec<_> = progress.stages.iter().collect();
    stages.sort_by_key(|stage| Reverse(stage.finds));
    let name_width = stages.iter().map(|stage| stage.name.len() + 1).max().unwrap_or(0);
    let bar_width = usize::from(area.width).saturating_sub(name_width + 13);
    let lines = stages.iter().map(|stage| {
        let share = stage.time.as_secs_f64() / total.max(1e-9);
        let mut line = Line::from(format!("{:name_width$}", stage.name));
        line.extend(bar(share, bar_width, Color::Blue));
        line + Span::from(format!("{:4.0}%{:>8}", 100.0 * share, short(stage.finds)))
    });
    list(lines.collect(), area, buffer);
}

pub fn memory(progress: &Progress, area: Rect, buffer: &mut Buffer) {
    let Some(Focus { function, rank, places: (place, places) }) = &progress.focus else {
        let area = inside(panel("in memory", "".into()), area, buffer);
        return "nothing has been mutated in memory".dim().render(area, buffer);
    };
    let rank = rank.map_or("given by --function".into(), |(at, of)| format!("rank {at} of {of}"));
    let area = inside(panel("in memory", format!("{rank} ").into()), area, buffer);
    let way = |text: String, share: f64| {
        let mut line = Line::from(format!("{text:26} "));
        line.extend(bar(share, usize::from(area.width).saturating_sub(line.width()), Color::Green));
        line
    };
    let mut lines = vec![
        Line::from(escape(function).cyan()),
        way(format!("place {place} of {places} in sample"), *place as f64 / *places as f64),
    ];
    lines.extend(progress.halting.map(|Halting { total, sample, best, goal }| {
        let score = |blocks| 100.0 * f64::from(blocks) / total.max(1) as f64;
        let gain = |blocks: u32| f64::from(blocks.saturating_sub(sample));
        way(format!("C {:.2}%, halts at {:.2}%", score(best), score(goal)), gain(best) / gain(goal))
    }));
    Paragraph::new(lines).render(area, buffer);
}

pub fn findings(scene: &Scene, area: Rect, buffer: &mut Buffer) {
    let counts = &scene.progress.findings;
    let confirmed = format!("{} confirmed ", counts.confirmed);
    let confirmed = if counts.confirmed > 0 { confirmed.red().bold() } else { confirmed.into() };
    let area = inside(panel("findings", confirmed), area, buffer);
    let others = [
        ("unconfirmed", counts.unconfirmed),
        ("refuted", counts.refuted),
        ("hangs", counts.hangs),
        ("memory", counts.out_of_memory),
    ];
    let others = others.iter().filter(|(_, count)| *count > 0);
    let others: String = others.map(|(name, count)| format!("{name} {count}  ")).collect();
    let others = (!others.is_empty()).then(|| Line::from(others.dim()));
    let crashes = scene.findings.iter().rev().map(Line::raw);
    list(others.into_iter().chain(crashes).collect(), area, buffer);
}

pub fn outlook(Scene { outlook, obstacles, .. }: &Scene, area: Rect, buffer: &mut Buffer) {
    let figure = format!("{}; {} ", outlook.verdict, outlook.forecast());
    let area = inside(panel("outlook", figure.into()), area, buffer);
    let lines = obstacles.iter().map(|it| {
        Line::from_iter([format!("{:>5} blocks: ", it.blocks_behind).dim(), escape(&it.why).into()])
    });
    Paragraph::new(Vec::from_iter(lines)).render(area, buffer);
}

/// Warnings and then notes, the newest of each first, broken into lines of `width`.
pub fn message_lines(scene: &Scene, width: u16) -> Vec<Line<'static>> {
    let newest = scene.messages.iter().rev();
    let warnings = newest.clone().filter(|message| matches!(message, Message::Warning(_)));
    let notes = newest.filter(|message| matches!(message, Message::Note(_)));
    let styled = warnings.map(|warning| (warning, Style::new().yellow()));
    let mut lines = Vec::new();
    for (message, style) in styled.chain(notes.map(|note| (note, Style::new().dim()))) {
        let text = message.labelled();
        let wrapped =
            textwrap::wrap(&text, textwrap::Options::new(width.into()).subsequent_indent("  "));
        lines.extend(wrapped.into_iter().map(|line| Line::styled(line.into_owned(), style)));
    }
    lines
}

pub fn messages(lines: Vec<Line>, area: Rect, buffer: &mut Buffer) {
    list(lines, inside(panel("messages", "".into()), area, buffer), buffer);
}

/// A rule with a title and a figure on it.
fn panel<'a>(title: &str, figure: Span<'a>) -> Block<'a> {
    let title = Line::from_iter([format!("{title} ").bold(), figure]).not_dim();
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title)
}

/// Draws `block`, and gives what is left of `area`.
fn inside(block: Block, area: Rect, buffer: &mut Buffer) -> Rect {
    let inner = block.inner(area);
    block.render(area, buffer);
    inner
}

/// As many of `lines` as fit, and how many do not.
fn list(mut lines: Vec<Line>, area: Rect, buffer: &mut Buffer) {
    let (count, rows) = (lines.len(), usize::from(area.height));
    if count > rows && rows > 1 {
        lines.truncate(rows - 1);
        lines.push(format!("and {} more", count - lines.len()).dim().into());
    }
    Paragraph::new(lines).render(area, buffer);
}

/// Its two parts differ in shape too, so that it needs no colour.
fn bar(share: f64, width: usize, colour: Color) -> [Span<'static>; 2] {
    let full = ((share * width as f64).round() as usize).min(width);
    ["━".repeat(full).fg(colour), "┄".repeat(width - full).dim()]
}
