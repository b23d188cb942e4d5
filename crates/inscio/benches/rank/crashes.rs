//! Where the functions that hold confirmed crashes lie in each ranking.

use std::collections::BTreeSet;

use anyhow::Result;
use inscio_address::FileAddress;
use inscio_binary::{Binary, Metric, Metrics, Observed, Options, Weights};
use serde::Deserialize;
use serde_json::Value;

use crate::campaigns::{Subject, subjects};
use crate::fit::{Row, fit, is_static};

/// What `rank --json` says of a function.
#[derive(Deserialize)]
struct Function {
    address: FileAddress,
    size: u64,
    tier: u8,
    marked_bytes: u64,
    #[serde(flatten)]
    metrics: Metrics,
    #[serde(flatten)]
    observed: Observed,
}

/// A program's functions, without stubs.
struct Evidence {
    subject: Subject,
    functions: Vec<Function>,
    rows: Vec<Row>,
}

pub fn run(seconds: &str) -> Result<()> {
    let mut all = subjects().map(|subject| gather(subject, seconds)).collect::<Result<Vec<_>>>()?;
    all.retain(|it| it.crashes() > 0);
    println!("| program | functions | with crashes | with a sample | with none | tiers | size |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: | ---: |");
    let mut totals = [0.0; 5];
    for evidence in &all {
        let others = all.iter().filter(|it| it.subject.package != evidence.subject.package);
        let weights = fit(&Vec::from_iter(others.map(|it| &it.rows[..])));
        let counts = [
            evidence.crashes() as f64,
            evidence.in_top_tenth(|_, row| row.score(&weights, |_| true)),
            evidence.in_top_tenth(|_, row| row.score(&weights, is_static)),
            evidence
                .in_top_tenth(|it, _| f64::from(it.metrics.complexity) - 1e6 * f64::from(it.tier)),
            evidence.in_top_tenth(|it, _| it.size as f64),
        ];
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
        let cells = counts.map(|count| format!("{}", (10.0 * count).round() / 10.0)).join(" | ");
        println!("| {} | {} | {cells} |", evidence.subject.name, evidence.rows.len());
    }
    let shares =
        Vec::from_iter(totals[1..].iter().map(|n| format!("{:.0}%", 100.0 * n / totals[0])));
    println!("| all | | {} | {} |", totals[0], shares.join(" | "));

    let weights = fit(&Vec::from_iter(all.iter().map(|it| &it.rows[..])));
    println!("\nFitted on all, beside the defaults:");
    for metric in Metric::all() {
        println!(
            "{} = {:.2}  # {}",
            metric.key(),
            weights.get(metric),
            Weights::default().get(metric)
        );
    }
    Ok(())
}

/// Whole inputs only, so that the ranking has no say in where crashes are found.
fn gather(subject: Subject, seconds: &str) -> Result<Evidence> {
    let findings =
        subject.findings(&format!("input-{seconds}"), &["--mode", "input", "-V", seconds])?;
    let binary = Binary::open_with(subject.path(), &Options::isolated())?;
    let function = |finding: &Value| {
        let mut frames = finding["frames"].as_array()?.iter().enumerate();
        let (depth, frame) = frames.find(|(_, frame)| frame["module"] == subject.name)?;
        let address: FileAddress = serde_json::from_value(frame["address"].clone()).ok()?;
        // A return address may lie just past the end of its function.
        Some(binary.function_at(FileAddress(address.0 - u64::from(depth > 0)))?.address)
    };
    let confirmed = findings.iter().filter(|finding| finding["status"] == "confirmed");
    let crashing = BTreeSet::from_iter(confirmed.filter_map(function));

    let mut ranking = subject.inscio(&["rank", &subject.path().to_string_lossy()])?;
    let mut functions: Vec<Function> = serde_json::from_value(ranking["functions"].take())?;
    functions.retain(|it| !binary.function_at(it.address).is_some_and(|it| it.is_stub));
    let row = |it: &Function| {
        let values = Metric::all()
            .map(|metric| metric.observed_value(&it.metrics, it.marked_bytes, &it.observed));
        let terms = values.map(|value| (1.0 + value as f64).log2()).collect();
        Row { terms, has_crashed: crashing.contains(&it.address) }
    };
    Ok(Evidence { subject, rows: functions.iter().map(row).collect(), functions })
}

impl Evidence {
    fn crashes(&self) -> usize {
        self.rows.iter().filter(|row| row.has_crashed).count()
    }

    /// How many crashing functions are expected in the top tenth, with ties in random order.
    fn in_top_tenth(&self, score: impl Fn(&Function, &Row) -> f64) -> f64 {
        let scores =
            Vec::from_iter(self.functions.iter().zip(&self.rows).map(|(it, row)| score(it, row)));
        let chance = |own: f64| {
            let above = scores.iter().filter(|&&other| other > own).count() as f64;
            let equal = scores.iter().filter(|&&other| other == own).count() as f64;
            ((scores.len() as f64 / 10.0 - above) / equal).clamp(0.0, 1.0)
        };
        let crashing = scores.iter().zip(&self.rows).filter(|(_, row)| row.has_crashed);
        crashing.fold(0.0, |sum, (&own, _)| sum + chance(own))
    }
}
