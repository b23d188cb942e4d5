//! Whether a long campaign stays as small and as fast as it starts.

use std::collections::HashMap;
use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::campaign::Campaign;
use crate::footprint::{family, kilobytes};
use crate::programs::{INSCIO, Subject, entries};
use crate::{median, table};

const SECONDS_IN_A_ROW: u64 = 300;
const ROWS: u64 = 12;
const TICKS_IN_A_SECOND: f64 = 100.0;

/// An hour with one worker. A new campaign on its queue then shows what that corpus alone costs.
pub fn run(names: &[String]) -> Result<()> {
    for entry in entries(names, Some(&["readelf"]))? {
        let first = format!("{}, minute", entry.name);
        let speed = "runs a processor second";
        table(&[&first, "queue", "median MB", "highest MB", "most descriptors", speed]);
        let subject = Subject::of(&entry)?;
        let long = watch(&subject, ROWS, "")?;
        for (number, input) in long.inputs("queue").iter().enumerate() {
            fs::copy(input, subject.path().join(format!("samples/{number}")))?;
        }
        watch(&subject, 1, "a new campaign on that queue: ")?;
    }
    Ok(())
}

fn watch(subject: &Subject, rows: u64, label: &str) -> Result<Campaign> {
    let mut campaign = Campaign::start(&[INSCIO, "fuzz"], subject, rows * SECONDS_IN_A_ROW)?;
    let (mut ticks, mut before) = (HashMap::new(), [0.0; 2]);
    for end in (1..=rows).map(|row| row * SECONDS_IN_A_ROW) {
        let (mut sizes, mut descriptors) = (Vec::new(), 0);
        while campaign.started.elapsed().as_secs() < end {
            let family = family(campaign.process.id());
            let open = |id| fs::read_dir(format!("/proc/{id}/fd")).map_or(0, Iterator::count);
            descriptors = descriptors.max(family.iter().map(open).sum());
            sizes.push(kilobytes(campaign.process.id())[0] as f64 / 1000.0);
            ticks.extend(family.into_iter().filter_map(ticks_of));
            sleep(Duration::from_millis(500));
        }
        let runs = campaign.number("execs_done")? + campaign.number("in_memory_execs")?;
        let seconds = ticks.values().sum::<f64>() / TICKS_IN_A_SECOND;
        let speed = (runs - before[0]) / (seconds - before[1]);
        before = [runs, seconds];
        let (minute, queue) = (end / 60, campaign.inputs("queue").len());
        let (highest, usual) = (sizes.iter().copied().fold(0.0, f64::max), median(sizes));
        println!(
            "| {label}{minute} | {queue} | {usual:.0} | {highest:.0} | {descriptors} | {speed:.0} |"
        );
    }
    campaign.finish().map(|_| campaign)
}

/// A process by its id and its start, and the processor time that it has had.
fn ticks_of(process: u32) -> Option<((u32, u64), f64)> {
    let status = fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let fields: Vec<_> = status.rsplit(')').next()?.split_whitespace().collect();
    let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
    Some(((process, number(19)?), (number(11)? + number(12)?) as f64))
}
