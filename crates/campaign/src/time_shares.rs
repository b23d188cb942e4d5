//! Dividing effort among choices, such as the stages, by what each has lately found.
//!
//! Each choice has a rate: its recent gain over its recent effort. Its weight is its maximum times its
//! rate over the best one, but at least its minimum, and it gets effort in proportion to that weight.

use inscio_effort::{Effort, MILLISECOND};

/// After this much of a choice's own effort, what it found before counts half.
const HALF_LIFE: f64 = 400.0 * MILLISECOND as f64;
/// Every choice is believed to have found this much with this effort, so that none is written off for good.
const PRIOR_GAIN: f64 = 0.25;
const PRIOR_EFFORT: f64 = HALF_LIFE / 8.0;
/// What a turn with nothing to do counts as.
const IDLE_EFFORT: f64 = 2.0 * MILLISECOND as f64;

/// What a choice gets when it yields as well as the best one, and what it gets in any case.
#[derive(Clone, Copy)]
pub(crate) struct Weight {
    pub max: f64,
    pub min: f64,
}

/// That of a choice which has had no turn yet.
const FIRST_WEIGHT: Weight = Weight { max: 2.0, min: 0.1 };

impl Weight {
    /// For a choice that yields this `share` of what the best one does.
    fn at(self, share: f64) -> f64 {
        (self.max * share.min(1.0)).max(self.min)
    }
}

/// Stride scheduling: the choice that is furthest behind its share goes next.
#[derive(Default)]
pub(crate) struct TimeShares {
    choices: Vec<Choice>,
}

#[derive(Clone, Default)]
struct Choice {
    recent_gain: f64,
    recent_effort: f64,
    /// Its effort so far, each piece divided by its weight at the time.
    served: f64,
    /// Effort that it has spent and that is not booked yet.
    deferred: Effort,
    /// What its first turn is expected to take, until it has had that.
    expected: Effort,
    /// One with nothing to do sets no standard for the others.
    is_busy: bool,
}

impl Choice {
    fn rate(&self) -> f64 {
        (self.recent_gain + PRIOR_GAIN) / (self.recent_effort + PRIOR_EFFORT)
    }
}

impl TimeShares {
    pub fn new(count: usize) -> Self {
        Self { choices: vec![Choice::default(); count] }
    }

    /// The choice whose turn it is; the first of several that are equally far behind.
    pub fn next(&self) -> usize {
        let weight = FIRST_WEIGHT.at(Choice::default().rate() / self.best_rate());
        let served = |&index: &usize| {
            self.choices[index].served + self.choices[index].expected as f64 / weight
        };
        (0..self.choices.len()).min_by(|a, b| served(a).total_cmp(&served(b))).unwrap_or(0)
    }

    /// Has a choice pay for its first turn, of about this `effort`, before it takes it. While the others find much, that
    /// takes long.
    pub fn expect(&mut self, index: usize, effort: Effort) {
        self.choices[index].expected = effort;
    }

    /// The best rate of the choices that have work.
    fn best_rate(&self) -> f64 {
        self.choices.iter().filter(|choice| choice.is_busy).map(Choice::rate).fold(0.0, f64::max)
    }

    /// Books a turn that only prepared later ones. Its effort is spread over those, or else a choice
    /// would be written off just before it finds anything. Only one turn is deferred at a time.
    pub fn record_preparation(&mut self, index: usize, weight: Weight, effort: Effort, gain: f64) {
        let overdue = std::mem::replace(&mut self.choices[index].deferred, effort);
        self.book(index, weight, overdue, gain);
    }

    /// Books a turn.
    pub fn record(&mut self, index: usize, weight: Weight, effort: Effort, gain: f64) {
        let share = self.choices[index].deferred.min(effort);
        self.choices[index].deferred -= share;
        self.book(index, weight, effort + share, gain);
    }

    fn book(&mut self, index: usize, weight: Weight, effort: Effort, gain: f64) {
        let effort = effort.max(1) as f64;
        let choice = &mut self.choices[index];
        let kept = 0.5_f64.powf(effort / HALF_LIFE);
        choice.recent_gain = choice.recent_gain * kept + gain;
        choice.recent_effort = choice.recent_effort * kept + effort;
        choice.is_busy = true;

        if std::mem::take(&mut choice.expected) > 0 {
            // It has waited for the others, and must not catch up with them now.
            let others =
                self.choices.iter().enumerate().filter(|&(at, it)| at != index && it.expected == 0);
            let least = others.map(|(_, it)| it.served).fold(f64::INFINITY, f64::min);
            self.choices[index].served = if least.is_finite() { least } else { 0.0 };
        }
        let best_rate = self.best_rate();
        let choice = &mut self.choices[index];
        choice.served += effort / weight.at(choice.rate() / best_rate);
    }

    /// Books a turn in which the choice had nothing to do. It cannot save the time up for later.
    pub fn record_idle(&mut self, index: usize) {
        let choice = &mut self.choices[index];
        choice.served += IDLE_EFFORT;
        choice.is_busy = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The effort that each of two choices gets, when a turn costs and gains what `turn` says.
    fn divide(shares: &mut TimeShares, turn: impl Fn(usize) -> (Effort, f64)) -> [Effort; 2] {
        let mut done = [0; 2];
        while done[0] + done[1] < 60_000 * MILLISECOND {
            let index = shares.next();
            let (effort, gain) = turn(index);
            shares.record(index, Weight { max: 1.0, min: 0.1 }, effort, gain);
            done[index] += effort;
        }
        done
    }

    #[test]
    fn work_follows_the_yield_when_that_moves() {
        let mut shares = TimeShares::new(2);
        for productive in [0, 1] {
            let done = divide(&mut shares, |index| (MILLISECOND, f64::from(index == productive)));
            let ratio = done[productive] as f64 / done[1 - productive] as f64;
            assert!((7.0..11.0).contains(&ratio), "{ratio}");
        }
    }

    #[test]
    fn a_choice_that_has_prepared_goes_on_at_once_but_pays_before_it_prepares_a_third_time() {
        let (mut shares, weight) = (TimeShares::new(2), Weight { max: 1.0, min: 0.1 });
        shares.record(0, weight, MILLISECOND, 1.0);
        shares.record_preparation(1, weight, 500 * MILLISECOND, 0.0);
        assert_eq!(shares.next(), 1);
        shares.record_preparation(1, weight, 500 * MILLISECOND, 0.0);
        assert_eq!(shares.next(), 0);
    }

    #[test]
    fn long_turns_win_no_more_work_than_short_ones() {
        let mut shares = TimeShares::new(2);
        let done = divide(&mut shares, |index| ([1, 900][index] * MILLISECOND, 0.0));
        assert!(done[0] >= done[1], "{done:?}");
    }
}
