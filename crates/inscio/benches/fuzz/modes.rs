//! What each mode finds behind each kind of gate, and what becomes of its in-memory crashes.

use anyhow::{Result, ensure};

use crate::campaign::Campaign;
use crate::programs::{INSCIO, Subject, entries};
use crate::table;

const SECONDS: u64 = 10;
const GATES: [&str; 6] = ["NONE", "EQUATION", "CHECKSUM", "ENCODING", "DEFLATE", "VALIDATION"];

pub fn run(names: &[String]) -> Result<()> {
    table(&[
        "gate or program",
        "mode",
        "seconds to a confirmed crash",
        "blocks",
        "in-memory crashes",
        "confirmed",
        "unconfirmed",
        "refuted",
    ]);
    for gate in GATES.iter().filter(|_| names.is_empty()) {
        compare(&gate.to_lowercase(), &Subject::gated(gate, "")?)?;
    }
    entries(names, Some(&["yasm", "pngtopnm"]))?
        .iter()
        .try_for_each(|entry| compare(&entry.name, &Subject::of(entry)?))
}

fn compare(name: &str, subject: &Subject) -> Result<()> {
    for mode in ["input", "in-place", "restore", "auto"] {
        let mut campaign =
            Campaign::start(&[INSCIO, "fuzz", "-s", "1", "--mode", mode], subject, SECONDS)?;
        let mut found = None;
        while campaign.process.try_wait()?.is_none() {
            if found.is_none() && !campaign.inputs("crashes").is_empty() {
                found = Some(campaign.started.elapsed().as_secs_f64());
            }
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        if let Err(error) = campaign.finish() {
            // An in-memory mode refuses a program in which it finds no place to mutate.
            ensure!(error.to_string().contains("leave out --mode"), error);
            println!("| {name} | {mode} | no place to mutate | | | | | |");
            continue;
        }
        let [confirmed, unconfirmed, refuted] = ["confirmed", "unconfirmed", "refuted"]
            .map(|fate| campaign.number(&format!("in_memory_{fate}")));
        let (confirmed, unconfirmed, refuted) = (confirmed?, unconfirmed?, refuted?);
        println!(
            "| {name} | {mode} | {} | {} | {} | {confirmed} | {unconfirmed} | {refuted} |",
            found.map_or("none".into(), |seconds| format!("{seconds:.1}")),
            subject.blocks(&campaign.inputs("queue"))?,
            confirmed + unconfirmed + refuted,
        );
    }
    Ok(())
}
