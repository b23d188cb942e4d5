//! Fitting the score's weights to the functions in which programs have crashed.
//!
//! The model is that a crash lies in a function with a chance that grows as `e` to the power of its score.

use inscio_binary::{Metric, Weights};

const STEPS: usize = 250;
const STEP_SIZE: f64 = 0.04;
/// Draws the weights towards zero, so that metrics which go together share theirs.
const SHRINKING: f64 = 0.5;
/// The weights are this many times the model's, for scores of a handy size.
const SCALE: f64 = 10.0;

/// One function of a program.
pub struct Row {
    /// `log₂(1 + value)` for each of [`Metric::all`].
    pub terms: Vec<f64>,
    pub has_crashed: bool,
}

impl Row {
    /// Its score by the metrics that `count`.
    pub fn score(&self, weights: &Weights, counts: fn(Metric) -> bool) -> f64 {
        let terms = Metric::all().zip(&self.terms).filter(|&(metric, _)| counts(metric));
        terms.map(|(metric, term)| weights.get(metric) * term).sum()
    }
}

/// Whether a metric is known with no sample.
pub fn is_static(metric: Metric) -> bool {
    metric != Metric::MarkedBytes && Metric::ALL.contains(&metric)
}

/// The static metrics must rank well alone, so they are fitted first, and the others to go with them.
pub fn fit(programs: &[&[Row]]) -> Weights {
    let mut weights = Weights::default();
    Metric::all().for_each(|metric| weights.set(metric, 0.0));
    for is_free in [is_static, |metric| !is_static(metric)] {
        for _ in 0..STEPS {
            for (metric, slope) in Metric::all().zip(slopes(programs, &weights)) {
                let weight = weights.get(metric);
                if is_free(metric) {
                    // No metric is a reason to think a function safer.
                    let step = STEP_SIZE * (SCALE * slope - SHRINKING * weight);
                    weights.set(metric, (weight + step).max(0.0));
                }
            }
        }
    }
    weights
}

/// For each metric, how much more of it the crashing functions have than the model expects.
fn slopes(programs: &[&[Row]], weights: &Weights) -> Vec<f64> {
    let (mut slopes, mut total) = (Vec::from_iter(Metric::all().map(|_| 0.0)), 0.0);
    for rows in programs {
        let crashes = rows.iter().filter(|row| row.has_crashed).count().max(1) as f64;
        let odds =
            Vec::from_iter(rows.iter().map(|row| (row.score(weights, |_| true) / SCALE).exp()));
        // A program with many crashes counts for more, but not for as many times more.
        let (sum, say) = (odds.iter().sum::<f64>(), crashes.sqrt());
        for (row, odds) in rows.iter().zip(odds) {
            let surprise = f64::from(row.has_crashed) / crashes - odds / sum;
            slopes
                .iter_mut()
                .zip(&row.terms)
                .for_each(|(slope, term)| *slope += say * surprise * term);
        }
        total += say;
    }
    slopes.into_iter().map(|slope| slope / total).collect()
}
