//! What each stage is worth: the edges and the bugs that a campaign loses without it.

use std::sync::{Mutex, mpsc};
use std::thread;

use anyhow::{Result, ensure};
use itertools::Itertools;

use crate::campaign::{Campaign, cores};
use crate::programs::{INSCIO, Subject, entries};
use crate::{Spread, median, table};

const ROUNDS: usize = 5;

/// For each stage, a program of the kind that it is meant for.
const STAGES: [(&str, &str); 11] = [
    ("trim", "sqlite3"),
    ("solve", "sox"),
    ("sweep", "bsdtar"),
    ("compare", "readelf"),
    ("taint", "readelf"),
    ("repair", "pngtopnm"),
    ("strings", "sqlite3"),
    ("structure", "python3"),
    ("buffers", "mutool"),
    ("heap", "abc2midi"),
    ("in-memory", "yasm"),
];

/// All that mutates in memory or runs from a later snapshot.
const METHOD: &str = "in-memory,buffers,shortcuts";

/// `names` are stages, each with or without `=PROGRAM`.
pub fn each(names: &[String]) -> Result<()> {
    let named = names.iter().flat_map(|name| match name.split_once('=') {
        Some(pair) => vec![pair],
        None => STAGES.into_iter().filter(|(stage, _)| stage == name).collect(),
    });
    compare(&if names.is_empty() { STAGES.into() } else { Vec::from_iter(named) }, 120)
}

pub fn method(names: &[String]) -> Result<()> {
    let programs = entries(names, Some(&["python3", "tshark", "php", "7z"]))?;
    compare(&Vec::from_iter(programs.iter().map(|it| (METHOD, &*it.name))), 300)
}

/// Each trial is the stages to leave out, and a program.
fn compare(trials: &[(&str, &str)], seconds: u64) -> Result<()> {
    table(&["without", "program", "edges", "with all stages", "loss", "bugs", "with all stages"]);
    let arms = trials.iter().flat_map(|&(stages, program)| [("", program), (stages, program)]);
    let jobs = arms.unique().flat_map(|arm| [arm; ROUNDS]);
    let (jobs, (sender, results)) =
        (&Mutex::new(Vec::from_iter(jobs).into_iter()), mpsc::channel());
    thread::scope(|scope| {
        for (core, sender) in cores()?.into_iter().zip(std::iter::repeat(sender)) {
            let next = std::iter::from_fn(|| jobs.lock().ok()?.next());
            let mut done = next.map(move |arm| measure(arm, core, seconds).map(|it| (arm, it)));
            scope.spawn(move || done.try_for_each(|result| sender.send(result)).is_ok());
        }
        let (results, mut done) = (results, Vec::new());
        for &(stages, program) in trials {
            let mut spreads = |arm| loop {
                let own = done.iter().filter(|(it, _)| *it == arm).map(|&(_, figures)| figures);
                match Vec::from_iter(own) {
                    own if own.len() == ROUNDS => break anyhow::Ok(Spread::of_each(&own)),
                    _ => done.push(results.recv()??),
                }
            };
            let ([all_edges, all_bugs], [edges, bugs]) =
                (spreads(("", program))?, spreads((stages, program))?);
            let loss = 100.0 * (1.0 - median(edges.0.clone()) / median(all_edges.0.clone()));
            println!(
                "| {stages} | {program} | {edges} | {all_edges} | {loss:.1}% | {bugs} | {all_bugs} |"
            );
        }
        Ok(())
    })
}

/// The edges and the bugs of one campaign `without` some stages.
fn measure((without, program): (&str, &str), core: usize, seconds: u64) -> Result<[f64; 2]> {
    let subject = Subject::of(&entries(&[program.into()], None)?[0])?;
    let fuzzer = [INSCIO, "fuzz", "--without", without];
    let mut campaign = Campaign::start_on(&[core], &fuzzer, &subject, seconds)?;
    campaign.finish()?;
    let has_run = |stage: &str| campaign.number(&(stage.replace('-', "_") + "_ms")).is_ok();
    ensure!(!without.split(',').any(has_run), "{without} had a turn");
    Ok([campaign.number("edges_found")?, campaign.number("saved_crashes")?])
}
