//! What each stage is worth: the edges and the bugs that a campaign loses without it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::{Result, ensure};

use crate::campaign::{Campaign, cores};
use crate::programs::{INSCIO, Subject, entries};
use crate::{Spread, median, table};

const ROUNDS: usize = 5;

/// For each stage, a program of the kind that it is meant for.
const STAGES: [(&str, &str); 11] = [
    ("sweep", "readelf"),
    ("compare", "readelf"),
    ("taint", "readelf"),
    ("solve", "readelf"),
    ("trim", "mutool"),
    ("buffers", "mutool"),
    ("repair", "pngtopnm"),
    ("strings", "python3"),
    ("structure", "python3"),
    ("heap", "yasm"),
    ("in-memory", "yasm"),
];

/// All that mutates in memory or runs from a later snapshot.
const METHOD: &str = "in-memory,buffers,shortcuts,window";

/// `names` are stages, each with or without `=PROGRAM`.
pub fn each(names: &[String]) -> Result<()> {
    let named = names.iter().flat_map(|name| match name.split_once('=') {
        Some(pair) => vec![pair],
        None => STAGES.into_iter().filter(|(stage, _)| stage == name).collect(),
    });
    compare(&if names.is_empty() { STAGES.into() } else { Vec::from_iter(named) }, 120)
}

pub fn method(names: &[String]) -> Result<()> {
    let programs = entries(names, Some(&["python3", "tshark", "mutool"]))?;
    compare(&Vec::from_iter(programs.iter().map(|it| (METHOD, &*it.name))), 300)
}

fn compare(trials: &[(&str, &str)], seconds: u64) -> Result<()> {
    table(&["without", "program", "edges", "with all stages", "loss", "bugs", "with all stages"]);
    let mut with_all = BTreeMap::new();
    for &(stages, program) in trials {
        let subject = Subject::of(&entries(&[program.into()], None)?[0])?;
        let [all_edges, all_bugs] = match with_all.entry(program) {
            Entry::Vacant(entry) => entry.insert(rounds(&subject, "", seconds)?),
            Entry::Occupied(entry) => entry.into_mut(),
        };
        let [edges, bugs] = rounds(&subject, stages, seconds)?;
        let loss = 100.0 * (1.0 - median(edges.0.clone()) / median(all_edges.0.clone()));
        println!(
            "| {stages} | {program} | {edges} | {all_edges} | {loss:.0}% | {bugs} | {all_bugs} |"
        );
    }
    Ok(())
}

/// The edges and the bugs of campaigns `without` some stages, as many at a time as there are cores.
fn rounds(subject: &Subject, without: &str, seconds: u64) -> Result<[Spread; 2]> {
    let (fuzzer, mut rounds) = ([INSCIO, "fuzz", "--without", without], Vec::new());
    while rounds.len() < ROUNDS {
        let cores = cores()?.into_iter().take(ROUNDS - rounds.len());
        let started = cores.map(|core| Campaign::start_on(&[core], &fuzzer, subject, seconds));
        for mut campaign in started.collect::<Result<Vec<_>>>()? {
            campaign.finish()?;
            let has_run = |stage: &str| campaign.number(&(stage.replace('-', "_") + "_ms")).is_ok();
            ensure!(!without.split(',').any(has_run), "{without} had a turn");
            rounds.push([campaign.number("edges_found")?, campaign.number("saved_crashes")?]);
        }
    }
    Ok(Spread::of_each(&rounds))
}
