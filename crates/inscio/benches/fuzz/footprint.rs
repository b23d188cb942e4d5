//! How soon a campaign starts, and how much memory it takes.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::campaign::Campaign;
use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::{median, table};

/// The time from the command to the first input that fuzzing has found.
pub fn start(names: &[String]) -> Result<()> {
    table(&["program", "seconds to the first find"]);
    for entry in entries(names, Some(&USUAL))? {
        let subject = Subject::of(&entry)?;
        let once = |_| {
            let mut campaign = Campaign::start(&[INSCIO, "fuzz"], &subject, 30)?;
            while campaign.inputs("queue").len() < 2 {
                ensure!(campaign.process.try_wait()?.is_none(), "nothing was found");
                sleep(Duration::from_millis(5));
            }
            Ok(campaign.started.elapsed().as_secs_f64())
        };
        println!("| {} | {:.2} |", entry.name, median((0..3).map(once).collect::<Result<_>>()?));
    }
    Ok(())
}

/// Ten minutes in the default mode with two workers, looked at five times a second.
pub fn memory(names: &[String]) -> Result<()> {
    const MINUTES: u64 = 10;
    for entry in entries(names, Some(&["readelf"]))? {
        table(&[
            &format!("{}, minute", entry.name),
            "highest MB",
            "with shared pages counted for each process",
            "queue",
        ]);
        let subject = Subject::of(&entry)?;
        let mut campaign = Campaign::start(&[INSCIO, "fuzz", "-j", "2"], &subject, 60 * MINUTES)?;
        for minute in 1..=MINUTES {
            let mut highest = [0; 2];
            while campaign.started.elapsed().as_secs() < 60 * minute {
                let now = kilobytes(campaign.process.id());
                highest = [0, 1].map(|way| highest[way].max(now[way] / 1000));
                sleep(Duration::from_millis(200));
            }
            println!(
                "| {minute} | {} | {} | {} |",
                highest[0],
                highest[1],
                campaign.inputs("queue").len()
            );
        }
        campaign.finish()?;
    }
    Ok(())
}

/// What a process and its descendants have resident: with a shared page counted once, and for each.
pub fn kilobytes(process: u32) -> [u64; 2] {
    let sizes = |process| {
        let text = fs::read_to_string(format!("/proc/{process}/smaps_rollup")).unwrap_or_default();
        let size =
            |name| text.split_whitespace().skip_while(|&word| word != name).nth(1)?.parse().ok();
        ["Pss:", "Rss:"].map(|name| size(name).unwrap_or(0))
    };
    family(process).into_iter().map(sizes).fold([0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
}

/// A process and its descendants.
pub fn family(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = children.split_whitespace().filter_map(|child| child.parse().ok());
    [process].into_iter().chain(children.flat_map(family)).collect()
}
