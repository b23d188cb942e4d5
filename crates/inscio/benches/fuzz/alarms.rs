//! The heap checker against valgrind, on the queues of real campaigns.

use std::fs;

use anyhow::Result;
use inscio_engine::Limits;
use inscio_engine::heap::HeapChecker;

use crate::campaign::Campaign;
use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::table;

const SECONDS: u64 = 30;
/// valgrind takes a second for each input, so it sees only this many of those with no alarm.
const QUIET_INPUTS: usize = 15;

pub fn run(names: &[String]) -> Result<()> {
    table(&[
        "program",
        "checker's share of the time",
        "inputs",
        "alarms",
        "not valgrind's",
        "missed, of those tried",
    ]);
    for entry in entries(names, Some(&USUAL))? {
        let subject = Subject::of(&entry)?;
        let mut campaign = Campaign::start(&[INSCIO, "fuzz"], &subject, SECONDS)?;
        let share = 0.1 / campaign.finish()? * campaign.number("heap_ms")?;
        let limits = Limits::default();
        let mut checker = HeapChecker::new(&subject.target()?, &subject.sample()?, limits)?;
        let (mut alarms, mut quiet) = (Vec::new(), Vec::new());
        for path in [campaign.inputs("queue"), campaign.inputs("crashes")].concat() {
            let run = checker.run(&fs::read(&path)?, limits)?;
            if !run.errors.is_empty() {
                alarms.push(path);
            } else if run.status.is_clean() {
                quiet.push(path);
            }
        }
        let tried = Vec::from_iter(quiet.iter().step_by(quiet.len().div_ceil(QUIET_INPUTS).max(1)));
        let (mut unshared, mut missed) = (0, 0);
        for path in &alarms {
            unshared += usize::from(!subject.alarms_valgrind(path, false)?);
        }
        for path in &tried {
            missed += usize::from(subject.alarms_valgrind(path, false)?);
        }
        let (inputs, alarms, tried) = (alarms.len() + quiet.len(), alarms.len(), tried.len());
        let name = &entry.name;
        println!(
            "| {name} | {share:.1}% | {inputs} | {alarms} | {unshared} | {missed} of {tried} |"
        );
    }
    Ok(())
}
