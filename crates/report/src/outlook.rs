//! How fast a campaign still finds new code, and what another hour is likely to bring.
//!
//! Coverage grows about as the logarithm of time, or more slowly. So the gain of the campaign's second half, one
//! doubling of its time, is set against that of the doubling before. Later doublings are expected to shrink at
//! the same rate.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use inscio_folder::PlotRow;

use crate::totals::Totals;
use crate::units::{clock, short};

const HOUR: f64 = 3600.0;
/// A younger campaign is too young for a forecast.
const MIN_SECONDS: u32 = 60;
/// Coverage is still growing if another hour is likely to add this share to it.
const MIN_GROWTH: f64 = 0.01;
/// A queue that is run again on the same build may reach this share less than it did.
const MAX_RESUMED_LOSS: f64 = 0.02;

/// Whether to go on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// It has not run for long enough to tell.
    #[default]
    Starting,
    /// Another hour is likely to add a hundredth to the coverage, or more.
    Growing,
    /// Another hour is likely to add less.
    Slowing,
    /// The second half of its time has brought no new code.
    Stalled,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Growing => "growing",
            Self::Slowing => "slowing",
            Self::Stalled => "stalled",
        })
    }
}

/// What a campaign's history says of its future.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outlook {
    /// Whether to go on.
    pub verdict: Verdict,
    /// The second half of the campaign's time.
    pub recent_time: Duration,
    /// The edges, or on the debugger executor the blocks, that were new in it.
    pub recent_gain: u64,
    /// How many more another hour is likely to bring, unless it is too early to say.
    pub next_hour: Option<u64>,
    /// What the two count.
    unit: &'static str,
}

impl Outlook {
    /// That of the campaign in `output`. It runs nothing.
    pub fn of(output: &Path) -> Self {
        Totals::without_queue(output).outlook
    }

    pub(crate) fn from_rows(rows: &[PlotRow], unit: &'static str) -> Self {
        let (start, rows) = since_lasting_drop(rows);
        let seconds = rows.last().map_or(0, |row| row.seconds.saturating_sub(start));
        // A resumed campaign counts from zero while it runs its queue again.
        let reached_by = |time: u32| {
            let earlier = rows.iter().take_while(|row| row.seconds <= start + time);
            earlier.map(|row| row.probes).max().map_or(0.0, f64::from)
        };
        let [all, at_half, at_quarter] = [1, 2, 4].map(|part| reached_by(seconds / part));
        let (gain, earlier_gain) = (all - at_half, at_half - at_quarter);
        let decay = if gain < earlier_gain { gain / earlier_gain } else { 1.0 };
        let doublings = (1.0 + HOUR / f64::from(seconds.max(1))).log2();
        let expected = match decay < 1.0 {
            true => gain * decay * (1.0 - decay.powf(doublings)) / (1.0 - decay),
            false => gain * doublings,
        };
        let verdict = match expected {
            _ if seconds < MIN_SECONDS => Verdict::Starting,
            _ if gain == 0.0 => Verdict::Stalled,
            _ if expected < MIN_GROWTH * all => Verdict::Slowing,
            _ => Verdict::Growing,
        };
        Self {
            verdict,
            recent_time: Duration::from_secs((seconds - seconds / 2).into()),
            recent_gain: gain as u64,
            next_hour: (verdict != Verdict::Starting).then_some(expected.round() as u64),
            unit,
        }
    }

    /// How fast new code has come, in words.
    pub fn pace(&self) -> String {
        let (gain, time) = (short(self.recent_gain), clock(self.recent_time));
        format!("new {}: {gain} in the last {time}", self.unit)
    }

    /// What another hour is likely to bring, in words.
    pub fn forecast(&self) -> String {
        match self.next_hour {
            None => "a forecast takes a minute of fuzzing".into(),
            Some(0) => format!("another hour is unlikely to bring new {}", self.unit),
            Some(count) => {
                format!("another hour may add about {} to the {}", rough(count), self.unit)
            }
        }
    }

    /// What to do, in a sentence.
    pub fn advice(&self) -> &'static str {
        match self.verdict {
            Verdict::Starting | Verdict::Growing => "Let it run.",
            Verdict::Slowing | Verdict::Stalled => {
                "Another sample or option may reach more code than waiting. Code that has run may still hide bugs."
            }
        }
    }
}

/// All `rows`, unless the campaign has been resumed with less coverage than it had, as on a smaller build. Then
/// they are those since then, and come with the second at which they start.
fn since_lasting_drop(rows: &[PlotRow]) -> (u32, &[PlotRow]) {
    let highest = |rows: &[PlotRow]| rows.iter().map(|row| row.probes).max().map_or(0.0, f64::from);
    let (mut second, mut first) = (0, 0);
    for next in (1..rows.len()).filter(|&at| rows[at].probes < rows[at - 1].probes) {
        if highest(&rows[next..]) < (1.0 - MAX_RESUMED_LOSS) * highest(&rows[first..next]) {
            (second, first) = (rows[next - 1].seconds, next);
        }
    }
    (second, &rows[first..])
}

/// `count` to two digits.
fn rough(count: u64) -> u64 {
    let step = 10_u64.pow(count.max(10).ilog10() - 1);
    (count + step / 2) / step * step
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outlook(seconds: u32, probes: impl Fn(f64) -> f64) -> Outlook {
        let row = |seconds: u32| PlotRow {
            seconds,
            crashes: 0,
            speed: 0.0,
            probes: probes(seconds.into()) as u32,
        };
        Outlook::from_rows(&Vec::from_iter((1..=seconds).map(row)), "edges")
    }

    #[test]
    fn curves_of_both_kinds_are_continued() {
        let logarithm: fn(f64) -> f64 = |time| 1000.0 * time.log2();
        for curve in [logarithm, |time| 20_000.0 - 20_000.0 / time.powf(0.4)] {
            for seconds in [60, 400, 3600, 40_000] {
                let expected = curve(f64::from(seconds) + HOUR) - curve(seconds.into());
                let forecast = outlook(seconds, curve).next_hour.unwrap() as f64;
                assert!(
                    (forecast - expected).abs() <= 0.03 * expected + 1.0,
                    "{forecast} for {expected}"
                );
            }
        }
    }

    #[test]
    fn each_verdict_has_its_curve() {
        assert_eq!(outlook(0, |time| time).verdict, Verdict::Starting);
        assert_eq!(outlook(59, |time| time).next_hour, None);
        assert_eq!(outlook(600, |time| time).verdict, Verdict::Growing);
        assert_eq!(outlook(600, |time| 5000.0 + time.log2()).verdict, Verdict::Slowing);
        assert_eq!(outlook(600, |time| time.min(299.0)).verdict, Verdict::Stalled);
        // It is resumed after 280 s, and runs its queue again.
        let resumed =
            |time: f64| if (280.0..320.0).contains(&time) { 0.0 } else { time.min(200.0) };
        assert_eq!(outlook(600, resumed).verdict, Verdict::Stalled);
        let on_smaller_build = |time: f64| if time < 200.0 { 9000.0 } else { time };
        assert_eq!(outlook(600, on_smaller_build).verdict, Verdict::Growing);
        let resumed_again = |time: f64| match time {
            ..200.0 => 9000.0,
            580.0..590.0 => 0.0,
            _ => 5000.0,
        };
        assert_eq!(outlook(600, resumed_again).verdict, Verdict::Stalled);
    }
}
