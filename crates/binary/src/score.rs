//! Orders functions by how likely they are to hide a bug.
//!
//! The usual score is a weighted sum over the logarithms of a function's metrics, so that no single
//! large count decides. The other scoring has three tiers, by loops and cyclomatic complexity.

use std::collections::BTreeMap;

use inscio_address::FileAddress;

use crate::{Binary, Function, Metric, Observed, Weights};

/// How many bytes of a sample each function reads, by the function's address.
pub type Marked = BTreeMap<FileAddress, u64>;

/// What the score is made of.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Scoring {
    /// The sum of `weight × log₂(1 + value)` over all metrics.
    Weighted(Weights),
    /// The tier, and within it the complexity.
    Tiers,
}

/// The settings of a ranking.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scorer {
    /// What the score is made of.
    pub scoring: Scoring,
    /// The least complexity that counts as high for the tiers.
    pub high_complexity: u32,
    /// Where a sample's bytes go, if that is known.
    pub marked: Marked,
    /// What else that sample's run shows, by the function's address.
    pub observed: BTreeMap<FileAddress, Observed>,
}

impl Default for Scorer {
    fn default() -> Self {
        let scoring = Scoring::Weighted(Weights::default());
        Self { scoring, high_complexity: 10, marked: Marked::new(), observed: BTreeMap::new() }
    }
}

/// A function with its score.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Ranked<'a> {
    /// The function.
    pub function: &'a Function,
    /// 1: high complexity and a loop. 2: a loop. 3: the rest. `rep` instructions are loops too.
    pub tier: u8,
    /// Higher is better.
    pub score: f64,
    /// How many bytes of the sample it reads.
    pub marked_bytes: u64,
    /// What else the sample's run shows of it.
    pub observed: Observed,
}

impl Scorer {
    /// Every function of `binary`, best first. Equals go by address, with stubs last.
    pub fn rank<'a>(&self, binary: &'a Binary) -> Vec<Ranked<'a>> {
        let mut ranking: Vec<_> = binary.functions().iter().map(|f| self.assess(f)).collect();
        ranking.sort_by(|a, b| {
            b.score.total_cmp(&a.score).then(a.function.is_stub.cmp(&b.function.is_stub))
        });
        ranking
    }

    /// One function's tier and score.
    pub fn assess<'a>(&self, function: &'a Function) -> Ranked<'a> {
        let metrics = &function.metrics;
        let tier = match metrics.loops + metrics.implicit_loops {
            0 => 3,
            _ if metrics.complexity < self.high_complexity => 2,
            _ => 1,
        };
        let marked_bytes = self.marked.get(&function.address).copied().unwrap_or(0);
        let observed = self.observed.get(&function.address).copied().unwrap_or_default();
        let mut ranked = Ranked { function, tier, score: 0.0, marked_bytes, observed };
        ranked.score = match self.scoring {
            Scoring::Weighted(_) => self.terms(&ranked).fold(0.0, |sum, (.., points)| sum + points),
            Scoring::Tiers => {
                // A whole point for each tier, and less than one for the complexity.
                let complexity = f64::from(metrics.complexity);
                f64::from(3 - tier) + complexity / (complexity + 100.0)
            }
        };
        ranked
    }

    /// Each metric of a weighted score with its value and the points that it adds.
    pub fn terms(&self, ranked: &Ranked) -> impl Iterator<Item = (Metric, u64, f64)> {
        let Ranked { function, marked_bytes, observed, .. } = *ranked;
        Metric::all().filter_map(move |metric| {
            let Scoring::Weighted(weights) = &self.scoring else { return None };
            let value = if function.is_stub {
                0
            } else {
                metric.observed_value(&function.metrics, marked_bytes, &observed)
            };
            Some((metric, value, weights.get(metric) * (1.0 + value as f64).log2()))
        })
    }

    /// Why a function ranks where it does, in words.
    pub fn reasons(&self, ranked: &Ranked) -> String {
        const MAX_REASONS: usize = 3;
        let complexity = ranked.function.metrics.complexity;
        if ranked.function.is_stub {
            return "only jumps to an imported function".into();
        } else if self.scoring == Scoring::Tiers {
            return match ranked.tier {
                1 => format!("a loop and high complexity ({complexity})"),
                2 => format!("a loop, but low complexity ({complexity})"),
                _ => format!("no loop (complexity {complexity})"),
            };
        }
        let mut terms: Vec<_> = self.terms(ranked).filter(|&(.., points)| points != 0.0).collect();
        terms.sort_by(|(.., a), (.., b)| b.abs().total_cmp(&a.abs()));
        let words = terms.iter().take(MAX_REASONS).map(|&(metric, value, points)| {
            let prefix = if points < 0.0 { "held back by: " } else { "" };
            format!("{prefix}{}", metric.describe(value))
        });
        let words: Vec<_> = words.collect();
        if words.is_empty() { "nothing that the weights count".into() } else { words.join(", ") }
    }
}
