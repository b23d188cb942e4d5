//! Crashes that depend on what differs from one run to the next.

use inscio_testkit::program;
use serde_json::{Value, json};

use crate::{Case, Ran, text_of};

const IN_MEMORY: [&str; 6] = ["--mode", "in-place", "--function", "pick", "-E", "3000"];
const BAD: &[u8] = b"some bytes \xff and more";

/// `chancy.c`, whose check depends on `source`, which it asks before or after its input.
fn chancy(source: char, is_early: bool, samples: &[&[u8]], options: &[&str]) -> (Case, Value) {
    let (source, early) =
        (format!("-DSOURCE='{source}'"), format!("-DEARLY={}", u8::from(is_early)));
    let case =
        Case::new(program!("chancy.c", &source, &early, "-pthread", "-fPIE", "-pie"), samples);
    case.fuzz(options, &["./chancy".as_ref(), "@@".as_ref()]);
    let finding = case.findings().swap_remove(0);
    (case, finding)
}

fn is_flaky(finding: &Value) -> bool {
    let [failed, runs] = ["failed", "runs"].map(|name| finding["repeats"][name].as_u64());
    failed > Some(0) && failed < runs
}

#[test]
fn no_proof_stands_on_what_differs_between_runs() {
    for (source, is_early, named) in [
        ('c', false, "the clock"),
        ('c', true, "the clock"),
        ('t', false, "the clock"),
        ('p', true, "a process id"),
        ('r', false, "random bytes"),
        ('r', true, "random bytes"),
        ('o', false, "the order of threads"),
    ] {
        let finding = chancy(source, is_early, &[], &IN_MEMORY).1;
        assert_eq!(finding["status"], "unconfirmed", "{source}: {finding:#}");
        assert!(finding["note"].to_string().contains(named), "{source}: {finding:#}");
    }
    assert_eq!(chancy('-', false, &[], &IN_MEMORY).1["status"], "refuted");
}

#[test]
fn nor_does_one_in_a_32_bit_program() {
    let Some(program) = program!(for_32_bit: "chancy.c", "-DSOURCE='c'", "-DEARLY=0", "-pthread")
    else {
        return;
    };
    let case = Case::new(program, &[]);
    case.fuzz(&IN_MEMORY, &["./chancy".as_ref(), "@@".as_ref()]);
    let finding = case.findings().swap_remove(0);
    assert!(finding["note"].to_string().contains("the clock"), "{finding:#}");
}

#[test]
fn a_real_run_that_crashes_overrides_a_proof() {
    let finding = chancy('a', true, &[], &IN_MEMORY).1;
    assert!(finding["status"] == "confirmed" && is_flaky(&finding), "{finding:#}");
}

#[test]
fn a_crash_in_half_of_all_runs_is_never_called_fixed() {
    let (case, finding) = chancy('h', true, &[BAD], &["--mode", "input", "-E", "2000"]);
    assert!(finding["status"] == "confirmed" && is_flaky(&finding), "{finding:#}");
    let (id, program) = (finding["id"].as_str().expect("an id"), text_of(case.program.path()));
    let found = case.finding(b"");
    for _ in 0..6 {
        case.run("replay", &[id, "--program", program]).exits(1);
        Ran::of(&mut found.script()).exits(139);
    }

    // Version 0.1 recorded the luckiest of many short series.
    let path = case.out().join(format!("default/findings/{id}.json"));
    let mut record: Value =
        serde_json::from_slice(&std::fs::read(&path).expect("a record")).expect("JSON");
    record["finding"]["repeats"] = json!({"failed": 5, "runs": 5});
    std::fs::write(&path, record.to_string()).expect("a writable record");
    for _ in 0..12 {
        case.run("replay", &["--all", "--program", program]).exits(1);
    }
    case.run("minimize", &[id]).exits(0);
    assert!(is_flaky(&case.findings()[0]), "{:#?}", case.findings());
}
