//! A campaign's coverage and runs over time, in bounded memory.

use std::collections::VecDeque;

use inscio_campaign::Progress;

const MAX_MOMENTS: usize = 1024;
/// The present speed is that of about this many seconds.
const SPEED_WINDOW: f64 = 2.0;

#[derive(Clone, Copy, Default)]
struct Moment {
    seconds: f64,
    probes: f64,
    runs: f64,
}

/// What has been seen since this start of the campaign.
#[derive(Default)]
pub struct History {
    moments: Vec<Moment>,
    /// The least seconds between two of `moments`.
    spacing: f64,
    recent: VecDeque<Moment>,
}

impl History {
    pub fn record(&mut self, progress: &Progress) {
        let now = Moment {
            seconds: progress.elapsed.as_secs_f64(),
            probes: progress.probes as f64,
            runs: (progress.runs + progress.memory_runs) as f64,
        };
        self.recent.push_back(now);
        while self.recent.get(1).is_some_and(|next| now.seconds - next.seconds >= SPEED_WINDOW) {
            self.recent.pop_front();
        }
        if self.moments.last().is_none_or(|last| now.seconds - last.seconds >= self.spacing) {
            self.moments.push(now);
        }
        if self.moments.len() > MAX_MOMENTS {
            self.moments = self.moments.iter().copied().step_by(2).collect();
            self.spacing = (now.seconds - self.moments[0].seconds) / self.moments.len() as f64;
        }
    }

    /// The present runs a second, of both kinds.
    pub fn speed(&self) -> f64 {
        self.recent.front().zip(self.recent.back()).map_or(0.0, |(a, b)| speed(*a, *b))
    }

    /// The first and the last second of the campaign that it covers.
    pub fn span(&self) -> [f64; 2] {
        [self.moments.first(), self.recent.back()].map(|moment| moment.map_or(0.0, |m| m.seconds))
    }

    /// Pairs of a time and the probes reached by then, from the first count of them on.
    pub fn coverage(&self) -> Vec<(f64, f64)> {
        let counted = self.moments.iter().chain(self.recent.back()).filter(|m| m.probes > 0.0);
        counted.map(|moment| (moment.seconds, moment.probes)).collect()
    }

    /// The speed in each of `count` equal parts of its span.
    pub fn speeds(&self, count: usize) -> Vec<u64> {
        let [first, last] = self.span();
        let bound = |index: usize| self.at(first + (last - first) * index as f64 / count as f64);
        (0..count).map(|index| speed(bound(index), bound(index + 1)) as u64).collect()
    }

    /// The runs at `seconds`, on the line between the moments around it.
    fn at(&self, seconds: f64) -> Moment {
        let index = self.moments.partition_point(|moment| moment.seconds <= seconds);
        let before = self.moments.get(index.saturating_sub(1)).copied().unwrap_or_default();
        let after = self.moments.get(index).or(self.recent.back()).copied().unwrap_or_default();
        let runs = before.runs + speed(before, after) * (seconds - before.seconds);
        Moment { seconds, runs, ..before }
    }
}

fn speed(from: Moment, to: Moment) -> f64 {
    (to.runs - from.runs) / (to.seconds - from.seconds).max(0.001)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_long_campaign_is_thinned_and_keeps_its_shape() {
        let (mut history, mut progress) = (History::default(), Progress::default());
        for tenth in 0..=100_000 {
            progress.elapsed = Duration::from_millis(100 * tenth);
            progress.runs += if tenth <= 50_000 { 10 } else { 30 };
            history.record(&progress);
        }
        assert!(history.moments.len() <= MAX_MOMENTS && history.recent.len() < 30);
        assert_eq!((history.span(), history.speed().round()), ([0.0, 10_000.0], 300.0));
        let speeds = history.speeds(2);
        assert!(speeds[0].abs_diff(100) <= 1 && speeds[1].abs_diff(300) <= 1, "{speeds:?}");
    }
}
