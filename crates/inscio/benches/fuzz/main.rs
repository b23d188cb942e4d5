//! Measures the fuzzer; docs/benchmarks.md has the method and the figures.
//!
//! `cargo bench -p inscio --bench fuzz [-- PART [PROGRAM...]]`

mod alarms;
mod campaign;
mod cost;
mod footprint;
mod hour;
mod modes;
mod programs;
mod race;
mod scale;
mod speed;
mod stages;
mod starts;
mod survey;
mod taint;
mod wine;

use anyhow::{Result, bail};

/// A part takes the names of the programs to measure; none means its usual ones.
type Part = fn(&[String]) -> Result<()>;

const PARTS: [(&str, Part); 19] = [
    ("parser", speed::parser),
    ("speed", speed::programs),
    ("race", race::short),
    ("long-race", race::long),
    ("limit", cost::against_limit),
    ("heap", cost::with_large_heap),
    ("workers", scale::workers),
    ("crowd", scale::crowd),
    ("queue", scale::queue),
    ("start", footprint::start),
    ("memory", footprint::memory),
    ("hour", hour::run),
    ("wine", wine::run),
    ("taint", taint::run),
    ("modes", modes::run),
    ("stages", stages::each),
    ("method", stages::method),
    ("alarms", alarms::run),
    ("survey", survey::run),
];

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let (wanted, names) =
        arguments.split_first().map_or((None, &[][..]), |(part, rest)| (Some(part), rest));
    let mut chosen =
        PARTS.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name)).peekable();
    if chosen.peek().is_none() {
        bail!("the parts are: {}", PARTS.map(|(name, _)| name).join(", "));
    }
    chosen.try_for_each(|(name, part)| {
        println!("\n## {name}\n");
        part(names)
    })
}

/// Starts a Markdown table.
fn table(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len()));
}

/// Several measurements of one figure. It shows as their median, then the lowest and the highest.
struct Spread(Vec<f64>);

impl Spread {
    /// One for each of the figures that every round has.
    fn of_each<const N: usize>(rounds: &[[f64; N]]) -> [Self; N] {
        std::array::from_fn(|index| Self(rounds.iter().map(|round| round[index]).collect()))
    }
}

impl std::fmt::Display for Spread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$}", median(self.0.clone()))?;
        let [low, high] = [f64::min, f64::max].map(|pick| self.0.iter().copied().reduce(pick));
        match low.zip(high).filter(|_| self.0.len() > 1) {
            Some((low, high)) => write!(f, " ({low:.digits$}–{high:.digits$})"),
            None => Ok(()),
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
