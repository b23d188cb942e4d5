//! Runs a second, beside AFL++.

use anyhow::Result;

use crate::campaign::Campaign;
use crate::programs::{INSCIO, Subject, USUAL, entries};
use crate::{Spread, table};

const SECONDS: u64 = 8;
const WHOLE_INPUTS: [&str; 4] = [INSCIO, "fuzz", "--mode", "input"];

fn race(name: &str, ours: &Subject, peer: &[&str], theirs: &Subject) -> Result<()> {
    let (mut rounds, mut executor) = (Vec::new(), String::new());
    for _ in 0..3 {
        let mut campaign = Campaign::start(&WHOLE_INPUTS, ours, SECONDS)?;
        let speed = campaign.speed()?;
        executor = campaign.statistic("target_mode")?;
        let rival = Campaign::start(peer, theirs, SECONDS)?.speed()?;
        rounds.push([speed, rival, speed / rival]);
    }
    let [speed, rival, ratio] = Spread::of_each(&rounds);
    println!("| {name} | {executor} | {speed:.0} | {rival:.0} | {ratio:.1} |");
    Ok(())
}

/// A small parser: stripped for inscio, and built from source for AFL++.
pub fn parser(_: &[String]) -> Result<()> {
    table(&["AFL++'s way", "executor", "inscio", "AFL++", "ratio"]);
    let stripped = Subject::gated("NONE", "-DFIXED")?;
    for (way, flags, command) in
        [("fork server", "", "./built @@"), ("persistent harness", "-DHARNESS", "./built")]
    {
        let build = format!(
            "afl-clang-fast -O2 -DGATE=NONE -DFIXED {flags} \"$SOURCES/gated.c\" -o ../built -lz"
        );
        let built = Subject::new(
            command,
            &format!("{build}; cp {}/samples/* .", stripped.path().display()),
        )?;
        race(way, &stripped, &["afl-fuzz"], &built)?;
    }
    Ok(())
}

/// Debian's stripped programs, for which its AFL++ has only the blind mode.
pub fn programs(names: &[String]) -> Result<()> {
    table(&["program", "executor", "inscio", "afl-fuzz -n", "ratio"]);
    entries(names, Some(&USUAL))?.iter().try_for_each(|entry| {
        let subject = Subject::of(entry)?;
        race(&entry.name, &subject, &["afl-fuzz", "-n"], &subject)
    })
}
