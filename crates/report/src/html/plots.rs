//! Coverage and speed over time, and what each stage found.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use inscio_triage::text::escape;
use maud::{Markup, html};

use super::bar;
use crate::survey::HitCount;
use crate::totals::Totals;
use crate::units::{clock, short};

const MAX_POINTS: usize = 240;
/// The picture's size, and the edges of the plot in it.
const SIZE: &str = "0 0 420 190";
const LEFT: f64 = 46.0;
const RIGHT: f64 = 400.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 168.0;

/// A time in seconds, and a value.
type Point = (f64, f64);

pub(super) fn section(totals: &Totals) -> Markup {
    let (mut coverage, mut speed, mut crashes) = (Vec::new(), Vec::new(), Vec::new());
    if let Some((mut before, rest)) = totals.rows.split_first() {
        // A resumed campaign counts from zero while it runs its queue again.
        let mut peak = before.probes;
        coverage.push((before.seconds.into(), peak.into()));
        for rows in rest.chunks(rest.len().div_ceil(MAX_POINTS).max(1)) {
            let last = &rows[rows.len() - 1];
            let mean = rows.iter().map(|row| row.speed).sum::<f64>() / rows.len() as f64;
            peak = peak.max(last.probes);
            let point = (last.seconds.into(), peak.into());
            coverage.push(point);
            speed.extend([(before.seconds.into(), mean), (last.seconds.into(), mean)]);
            crashes.extend((last.crashes > before.crashes).then_some(point));
            before = last;
        }
    }
    html! {
        div.plots {
            @if speed.is_empty() {
                p { "The campaign's " code { "plot_data" } " has too few rows for a plot." }
            } @else {
                figure {
                    figcaption {
                        "Coverage " span.hint { (totals.probe_kind()) @if !crashes.is_empty() { "; a dot is a new crash" } }
                    }
                    (plot("coverage", &coverage, &crashes))
                }
                figure {
                    figcaption { "Speed " span.hint { "runs of a whole input a second" } }
                    (plot("speed", &speed, &[]))
                }
            }
            (stages(totals))
        }
    }
}

fn stages(totals: &Totals) -> Markup {
    let mut finds = BTreeMap::<_, usize>::new();
    for entry in &totals.queue {
        let imported = entry.is_imported().then_some("other fuzzers");
        *finds.entry(entry.stage().or(imported).unwrap_or("samples")).or_default() += 1;
    }
    let mut finds = Vec::from_iter(finds);
    finds.sort_by_key(|&(_, count)| Reverse(count));
    html! {
        figure {
            figcaption { "Stages " span.hint { "inputs added" } }
            table.plain {
                @for &(stage, hit) in &finds {
                    tr { td { (escape(stage)) } td { (bar(HitCount { hit, total: finds[0].1 })) } td.number { (hit) } }
                }
            }
        }
    }
}

/// `points` must span some time.
fn plot(name: &str, points: &[Point], marks: &[Point]) -> Markup {
    let end = points.last().map_or(1.0, |point| point.0);
    let peak = points.iter().fold(1.0, |peak, point| point.1.max(peak));
    let tens = (0..20).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
    let hours = tens.clone().map(|count| count * 3600.0);
    let times =
        [1.0, 2.0, 5.0, 15.0, 30.0, 60.0, 120.0, 300.0, 900.0, 1800.0].into_iter().chain(hours);
    let (across, up) = (ticks(end, times), ticks(peak, tens));
    let top = up[1] * (peak / up[1]).ceil();
    let tenths = |position: f64| (position * 10.0).round() / 10.0;
    let x = |seconds: f64| tenths(LEFT + (RIGHT - LEFT) * seconds / end);
    let y = |value: f64| tenths(BOTTOM - (BOTTOM - TOP) * value / top);
    let line: String =
        points.iter().map(|&(time, value)| format!("{},{} ", x(time), y(value))).collect();
    let start = points.first().map_or(LEFT, |point| x(point.0));
    html! {
        svg class=(name) viewBox=(SIZE) role="img" aria-label={ (name) " over time" } {
            @for &value in up.iter().filter(|&&value| value <= top) {
                line x1=(LEFT) x2=(RIGHT) y1=(y(value)) y2=(y(value)) {}
                text x=(LEFT - 6.0) y=(y(value) + 4.0) text-anchor="end" { (short(value as u64).replace(".0", "")) }
            }
            @for &time in across.iter().filter(|&&time| time <= end) {
                text x=(x(time)) y=(BOTTOM + 16.0) text-anchor="middle" { (clock(Duration::from_secs(time as u64))) }
            }
            polygon points={ (start) "," (BOTTOM) " " (line) (RIGHT) "," (BOTTOM) } {}
            polyline points=(line) {}
            @for &(time, value) in marks { circle cx=(x(time)) cy=(y(value)) r="3.5" {} }
        }
    }
}

/// Multiples of the first of `steps` that gets to `end` with five of them.
fn ticks(end: f64, mut steps: impl Iterator<Item = f64>) -> [f64; 6] {
    let step = steps.find(|step| 5.0 * step >= end).unwrap_or(end);
    std::array::from_fn(|index| index as f64 * step)
}
