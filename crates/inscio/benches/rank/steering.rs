//! In-memory campaigns in the best-ranked functions against campaigns in random ones.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::campaigns::{Subject, subjects};

/// Campaigns for each program and each way of choosing.
const FUNCTIONS: usize = 3;

pub fn run(seconds: &str) -> Result<()> {
    println!("| program | functions reached | choice | new inputs | confirmed | in memory only |");
    println!("| --- | ---: | --- | ---: | ---: | ---: |");
    let mut random = fastrand::Rng::with_seed(1);
    for subject in subjects() {
        let ranking = subject.inscio(&["rank", &subject.path().to_string_lossy()])?;
        let functions = ranking["functions"].as_array().context("a list of functions")?.iter();
        let reached = functions.filter(|function| function["marked_bytes"] != 0);
        let reached: Vec<_> = reached.filter_map(|function| function["address"].as_str()).collect();
        let best = reached.iter().copied().take(FUNCTIONS).collect();
        let drawn = random.choose_multiple(reached.iter().copied(), FUNCTIONS);
        for (choice, functions) in [("rank", best), ("random", drawn)] {
            println!(
                "| {} | {} | {choice} | {} |",
                subject.name,
                reached.len(),
                tally(subject, &functions, seconds)?
            );
        }
    }
    Ok(())
}

fn tally(subject: Subject, functions: &[&str], seconds: &str) -> Result<String> {
    let (mut inputs, mut confirmed, mut others) = (0, BTreeSet::new(), BTreeSet::new());
    for function in functions {
        let label = format!("{function}-{seconds}");
        let options = ["--mode", "in-place", "--function", function, "-V", seconds];
        for finding in subject.findings(&label, &options)? {
            let group = if finding["status"] == "confirmed" { &mut confirmed } else { &mut others };
            group.insert(finding["id"].to_string());
        }
        inputs += subject.statistic(&label, "corpus_count")? - 1;
    }
    Ok(format!("{inputs} | {} | {}", confirmed.len(), others.difference(&confirmed).count()))
}
