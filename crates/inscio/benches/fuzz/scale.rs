//! How speed follows the number of workers, and the length of the queue.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::campaign::{Campaign, cores};
use crate::programs::{INSCIO, Subject, entries};
use crate::{Spread, table};

const SECONDS: u64 = 8;

/// Two campaigns side by side show how much the machine's second core is worth.
pub fn workers(names: &[String]) -> Result<()> {
    let cores = cores()?;
    anyhow::ensure!(cores.len() >= 2, "this part needs two cores");
    let mut subjects = vec![("small parser".to_owned(), Subject::gated("NONE", "-DFIXED")?)];
    for entry in entries(names, Some(&["readelf"]))? {
        subjects.push((entry.name.clone(), Subject::of(&entry)?));
    }
    table(&["program", "one worker, runs a second", "two workers, ratio", "two campaigns, ratio"]);
    for (name, subject) in subjects {
        let fuzzer = [INSCIO, "fuzz", "--mode", "input"];
        let start = |cores: &[usize]| Campaign::start_on(cores, &fuzzer, &subject, SECONDS);
        let round = |_| {
            let (one, two) = (start(&cores[..1])?.speed()?, start(&cores[..2])?.speed()?);
            let mut apart = [start(&cores[..1])?, start(&cores[1..2])?];
            Ok([one, two / one, (apart[0].speed()? + apart[1].speed()?) / one])
        };
        let [one, two, apart] = Spread::of_each(&(0..3).map(round).collect::<Result<Vec<_>>>()?);
        println!("| {name} | {one:.0} | {two:.2} | {apart:.2} |");
    }
    Ok(())
}

/// The work that many workers repeat or wait for, over the same number of runs. With `-s` they share it out by counts, so
/// they need not have a core each.
pub fn crowd(names: &[String]) -> Result<()> {
    const MAX_SECONDS: u64 = 900;
    table(&[
        "program",
        "workers",
        "edges",
        "queue",
        "found twice",
        "translations",
        "waits for a lock",
    ]);
    for entry in entries(names, Some(&["readelf"]))? {
        let subject = Subject::of(&entry)?;
        for workers in ["1", "16", "64"] {
            let fuzzer = [INSCIO, "fuzz", "-s", "1", "-E", "2000000", "-j", workers];
            let mut campaign = Campaign::start_on(&cores()?, &fuzzer, &subject, MAX_SECONDS)?;
            campaign.finish()?;
            let keys =
                ["edges_found", "corpus_count", "repeated_inputs", "translations", "lock_waits"];
            let counts =
                keys.iter().map(|key| campaign.statistic(key)).collect::<Result<Vec<_>>>()?;
            println!("| {} | {workers} | {} |", entry.name, counts.join(" | "));
        }
    }
    Ok(())
}

/// The small parser, with a queue of copies of its sample that differ in their last bytes.
pub fn queue(_: &[String]) -> Result<()> {
    let with_entries = |count: u32| {
        let subject = Subject::gated("NONE", "-DFIXED")?;
        let sample = subject.sample()?;
        for number in 1..count {
            let bytes = [&sample[..], &number.to_le_bytes()].concat();
            std::fs::write(subject.path().join(format!("samples/{number}")), bytes)?;
        }
        anyhow::Ok((subject, count))
    };
    let (short, long) = (with_entries(10_000)?, with_entries(100_000)?);
    let round = |_| {
        let speeds = [steady_speed(&short)?, steady_speed(&long)?];
        Ok([speeds[0], speeds[1], speeds[1] / speeds[0]])
    };
    let [short, long, ratio] = Spread::of_each(&(0..3).map(round).collect::<Result<Vec<_>>>()?);
    table(&["runs a second with 10,000 entries", "with 100,000", "ratio"]);
    println!("| {short:.0} | {long:.0} | {ratio:.2} |");
    Ok(())
}

/// Runs a second once the samples are in the queue.
fn steady_speed((subject, count): &(Subject, u32)) -> Result<f64> {
    let mut campaign = Campaign::start(&[INSCIO, "fuzz", "--mode", "input"], subject, 600)?;
    let mut runs_when = |is_ready: &dyn Fn(&Campaign) -> bool| {
        while !is_ready(&campaign) {
            anyhow::ensure!(campaign.process.try_wait()?.is_none(), "the campaign has ended");
            sleep(Duration::from_millis(10));
        }
        Ok((campaign.number("execs_done")?, campaign.started.elapsed().as_secs_f64()))
    };
    let has = |key: &'static str, least: f64| {
        move |campaign: &Campaign| campaign.number(key).is_ok_and(|number| number > least)
    };
    // Each reading is taken just as the statistics are written.
    let loaded = runs_when(&has("corpus_count", f64::from(*count) - 1.0))?;
    let first = runs_when(&has("execs_done", loaded.0))?;
    sleep(Duration::from_secs(SECONDS));
    let stale = runs_when(&|_| true)?;
    let last = runs_when(&has("execs_done", stale.0))?;
    Ok((last.0 - first.0) / (last.1 - first.1))
}
