//! Warnings that come from how a campaign goes, each with what to change.

use std::time::Duration;

use inscio_campaign::Progress;
use inscio_report::units::{clock, short};

/// Start-up and the first analyses say nothing of the pace that follows.
const WARM_UP_TIME: Duration = Duration::from_secs(30);
/// Mutants of samples that the program takes reach something new within this time and these runs.
const FIRST_FIND_TIME: Duration = Duration::from_secs(5);
const FIRST_FIND_RUNS: u64 = 2000;
/// In runs a second, for each worker.
const MIN_SPEED: f64 = 50.0;
/// A campaign has stalled after this long with no new code, if that is half of its time too.
const MIN_STALL: Duration = Duration::from_secs(600);

/// Gives each of its warnings at most once.
#[derive(Default)]
pub struct Adviser {
    /// The campaign's age and its runs at this start.
    start: Option<(Duration, u64)>,
    /// The most probes so far, and the campaign's age when they were reached.
    peak: (usize, Duration),
    given: Vec<Trouble>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Slow,
    NothingFound,
    Stalled,
}

impl Adviser {
    /// A warning that `progress` calls for and that has not been given.
    pub fn review(&mut self, progress: &Progress, workers: usize) -> Option<String> {
        let runs = progress.runs + progress.memory_runs;
        let (began, runs_before) = *self.start.get_or_insert((progress.elapsed, runs));
        if progress.probes > self.peak.0 {
            self.peak = (progress.probes, progress.elapsed);
        }
        let age = progress.elapsed.checked_sub(began).filter(|&age| age >= FIRST_FIND_TIME)?;
        let is_settled = age >= WARM_UP_TIME;
        let speed = (runs - runs_before) as f64 / age.as_secs_f64();
        let stall = progress.elapsed.saturating_sub(self.peak.1.max(began));
        let has_finds = progress.queue > progress.samples;
        let troubles = [
            (Trouble::Slow, is_settled && speed < MIN_SPEED * workers as f64),
            (Trouble::NothingFound, !has_finds && (is_settled || runs >= FIRST_FIND_RUNS)),
            (Trouble::Stalled, has_finds && stall >= MIN_STALL.max(age / 2)),
        ];
        let (trouble, _) = troubles
            .into_iter()
            .find(|(trouble, holds)| *holds && !self.given.contains(trouble))?;
        self.given.push(trouble);
        Some(match trouble {
            Trouble::Slow => format!(
                "only {speed:.0} runs a second\n\
                 Use smaller samples, or end each run early with --exit-at."
            ),
            Trouble::NothingFound => format!(
                "{} runs have reached nothing that the samples do not\n\
                 {}Check that the program accepts them: `inscio taint` shows how far one gets.",
                short(runs),
                progress.sample_stderr.iter().map(|text| format!("{text}\n")).collect::<String>()
            ),
            Trouble::Stalled => format!(
                "no new code for {}\n\
                 `inscio status` shows what blocks the way, and `inscio add` takes samples for it.",
                clock(stall)
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which warnings come in an hour, with each one's first line.
    fn warnings(speed: u64, probes: fn(u64) -> u64) -> Vec<(u64, String)> {
        let (mut adviser, mut progress) = (Adviser::default(), Progress::default());
        let warnings = (0..3600).filter_map(|second| {
            progress.elapsed = Duration::from_secs(second);
            progress.runs = speed * second;
            progress.probes = probes(second) as usize;
            progress.queue = progress.probes;
            Some((second, adviser.review(&progress, 1)?.lines().next()?.to_owned()))
        });
        warnings.collect()
    }

    #[test]
    fn each_trouble_is_named_once_and_a_healthy_campaign_has_none() {
        assert_eq!(warnings(1000, |second| second), []);
        assert_eq!(warnings(7, |second| second), [(30, "only 7 runs a second".into())]);
        assert_eq!(
            warnings(1000, |second| second.min(900)),
            [(1800, "no new code for 15:00".into())]
        );
        let nothing = "5000 runs have reached nothing that the samples do not";
        assert_eq!(warnings(1000, |_| 0), [(5, nothing.into())]);
    }
}
