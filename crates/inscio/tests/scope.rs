//! `--module`, `--snapshot-at` and `--exit-at`.

#![allow(clippy::unwrap_used)]

use std::fs;

use inscio_testkit::{Program, Ran, first_seed, program};
use serde_json::Value;

fn phases() -> Program {
    let program = program!("phases.c");
    fs::write(program.folder().join("sample"), "a").unwrap();
    fs::create_dir(program.folder().join("in")).unwrap();
    for sample in ["a", "c", "p"] {
        fs::write(program.folder().join("in").join(sample), sample).unwrap();
    }
    program
}

fn inscio(program: &Program, line: &str) -> Ran {
    Ran::of(program.beside(env!("CARGO_BIN_EXE_inscio")).args(line.split_whitespace()))
}

fn json(program: &Program, line: &str) -> Value {
    serde_json::from_str(&inscio(program, line).exits(0).stdout).unwrap()
}

/// The first bytes of the inputs that a short campaign confirms, in order. They are among its
/// samples, so that this does not depend on the search.
fn crashing_bytes(program: &Program, out: &str, options: &str) -> Vec<u8> {
    let campaign = format!("fuzz --json --mode input -j 1 -s {} -E 300 -i in", first_seed());
    json(program, &format!("{campaign} -o {out} {options} -- ./phases @@"));
    let listed = json(program, &format!("findings --json {out}"));
    let findings = listed["findings"].as_array().unwrap();
    let inputs = findings.iter().filter_map(|finding| finding["input"].as_str());
    let mut bytes: Vec<_> =
        inputs.map(|path| fs::read(program.folder().join(path)).unwrap()[0]).collect();
    bytes.sort_unstable();
    bytes
}

#[test]
fn runs_end_where_the_user_says_on_either_executor() {
    let program = phases();
    assert_eq!(crashing_bytes(&program, "whole", ""), b"cp");
    assert_eq!(crashing_bytes(&program, "fast", "--exit-at clean_up"), b"p");
    assert_eq!(
        crashing_bytes(&program, "slow", "--exit-at phases+clean_up --executor debugger"),
        b"p"
    );
}

#[test]
fn a_later_snapshot_leaves_less_to_run() {
    let program = phases();
    let run = |options: &str| {
        let taint = json(&program, &format!("taint --json -i sample {options} -- ./phases @@"));
        taint["summary"]["instructions_run"].as_u64().unwrap()
    };
    assert!(run("--snapshot-at parse") < run("") && run("") < run("--snapshot-at main"));
    assert_eq!(crashing_bytes(&program, "late", "--snapshot-at parse"), b"cp");
}

#[test]
fn a_place_that_cannot_serve_is_refused_with_the_reason() {
    let program = phases();
    for (option, reason) in [
        ("--snapshot-at clean_up", "reads its input before"),
        ("--snapshot-at unused", "reads its input before"),
        ("--exit-at 0x1", "no code there"),
        ("--exit-at libnone+f", "no such module"),
    ] {
        let line = format!("fuzz -i sample -E 10 {option} -- ./phases @@");
        inscio(&program, &line).exits(2).says(reason);
    }
}

#[test]
fn modules_are_included_and_left_out() {
    let program = phases();
    let covered = json(&program, "cover --json -i sample --module libc -- ./phases @@");
    let names: Vec<_> =
        covered["modules"].as_array().unwrap().iter().map(|module| &module["module"]).collect();
    assert_eq!(names, ["phases", "libc.so.6"]);

    let edges = |out: &str, options: &str| {
        crashing_bytes(&program, out, options);
        let stats =
            fs::read_to_string(program.folder().join(out).join("default/fuzzer_stats")).unwrap();
        let line = stats.lines().find(|line| line.starts_with("edges_found")).unwrap();
        line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(10 * edges("own", "--module -libc --module -ld-linux") < edges("all", ""));
}
