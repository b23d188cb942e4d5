//! `--library` confirms nothing from a function that takes other arguments than it is given.

#![allow(clippy::unwrap_used)]

use std::fs;

use inscio_testkit::{Program, Ran, first_seed, program, seeds};
use serde_json::Value;

const BAD: &str = "bag!AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

fn library() -> Program {
    let library = program!("signatures.c", "-shared", "-fPIC", "-w");
    let samples = library.folder().join("in");
    fs::create_dir(&samples).unwrap();
    fs::write(samples.join("1"), "good: sample").unwrap();
    fs::write(samples.join("2"), BAD).unwrap();
    library
}

fn inscio(library: &Program, line: &str) -> Ran {
    Ran::of(library.beside(env!("CARGO_BIN_EXE_inscio")).args(line.split_whitespace()))
}

fn fuzz(library: &Program, function: &str, options: &str) -> (Option<i32>, String) {
    let seed = first_seed();
    let line = format!(
        "fuzz -i in -o {function} -j 1 -s {seed} -E 20 --mode input --fail-on-finding {options} \
         --library signatures --function {function}"
    );
    let ran = inscio(library, &line);
    (ran.status, ran.stderr)
}

/// The notes of a campaign's findings, none of which may be confirmed.
fn notes(library: &Program, function: &str) -> String {
    let listed = inscio(library, &format!("findings {function} --json")).stdout;
    let listed: Value = serde_json::from_str(&listed).unwrap();
    let findings = listed["findings"].as_array().unwrap();
    assert!(findings.iter().all(|it| it["status"] == "unconfirmed"), "{function}: {listed:#}");
    findings.iter().map(|it| it["note"].to_string()).collect()
}

#[test]
fn a_function_that_takes_something_else_is_refused_with_the_reason() {
    let library = library();
    for (function, reason) in [
        ("with_handle", "reads pointers from its first argument"),
        ("getter", "starts at offset 616"),
        ("initialise", "fills its first argument"),
        ("data_second", "its argument 2 for a pointer"),
        ("with_result", "its argument 3 for a pointer"),
        ("path_and_result", "its argument 2 for a pointer"),
        ("after_set_up", "before it reads its input"),
    ] {
        let (status, said) = fuzz(&library, function, "");
        assert_eq!(status, Some(2), "{function}: {said}");
        assert!(said.contains(reason) && said.contains("./harness @@"), "{function}: {said}");
    }
}

#[test]
fn a_crash_that_comes_of_a_wrong_call_stays_unconfirmed() {
    let library = library();
    for (function, options, reason) in [
        ("with_handle", "--takes buffer", "reads pointers from its first argument"),
        ("guarded_handle", "", "reads pointers from its first argument"),
        ("rare_result", "", "its argument 4 for a pointer"),
        ("asserting", "", "crashed on every input"),
    ] {
        let (status, said) = fuzz(&library, function, options);
        assert_ne!(status, Some(1), "{function}: {said}");
        let notes = notes(&library, function);
        assert!(notes.contains(reason), "{function}: {notes}");
    }
}

#[test]
fn a_bug_in_a_function_that_takes_just_the_input_is_confirmed() {
    let library = library();
    for function in ["optional_result", "stored_pointer", "string_only", "needs_colon"] {
        let (status, said) = fuzz(&library, function, "");
        assert_eq!(status, Some(1), "{function}: {said}");
    }
}

#[test]
fn a_read_past_the_input_is_confirmed_unless_it_may_be_a_field_of_a_handle() {
    let library = library();
    for seed in seeds() {
        for (function, runs, status) in
            [("unchecked_header", 5_000_000, 1), ("near_getter", 70_000, 0)]
        {
            let line = format!(
                "fuzz -i in -o {function}-{seed} -j 1 -s {seed} -E {runs} --stop-on-finding \
                 --fail-on-finding --library signatures --function {function}"
            );
            inscio(&library, &line).exits(status);
        }
        assert!(notes(&library, &format!("near_getter-{seed}")).contains("starts at offset 24"));
    }
}

#[test]
fn a_function_may_free_its_buffer() {
    let library = library();
    let (status, said) = fuzz(&library, "owner", "");
    assert_eq!(status, Some(0), "{said}");
}
