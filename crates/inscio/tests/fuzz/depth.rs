//! The stages that look into the program: comparisons, repair, the solver and mutation in memory.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use inscio_testkit::{Program, program};

use crate::Bench;

fn two_ways(bug: &'static str) -> Bench {
    Bench::new(program!("two_ways.c", bug), &[("sample", b"twelve bytes")])
}

#[test]
fn only_mutation_in_place_shows_a_bug_after_the_function() {
    two_ways("-DLATER").for_each_seed(|bench| {
        bench.fuzz("-i in -E 15000 --function sum --mode restore --fail-on-finding").exits(0);
        bench.finds_a_crash("--function sum --mode in-place", &["@@"]);
        let crash = &bench.contents("crashes")[0];
        assert_eq!((crash.len(), crash[5]), (12, 0xa7));
    });
}

#[test]
fn only_a_restored_buffer_shows_a_bug_that_needs_another_length() {
    two_ways("-DLONGER").for_each_seed(|bench| {
        bench.fuzz("-i in -E 15000 --function sum --mode in-place --fail-on-finding").exits(0);
        bench.finds_a_crash("--function sum --mode restore", &["@@"]);
        assert!(bench.contents("crashes")[0].len() > 40);
    });
}

#[test]
fn a_crash_that_no_input_can_cause_is_refuted_and_never_saved() {
    two_ways("-DGUARDED").for_each_seed(|bench| {
        bench.fuzz("-i in -E 10000 --mode in-place --function sum --fail-on-finding").exits(0);
        assert_eq!((bench.count("refuted"), bench.saved("crashes").len()), (1, 0));
        assert!(bench.count("in_memory_execs") > 10 * bench.count("execs_done"));
    });
}

#[test]
fn no_crash_is_refuted_by_a_trace_that_begins_after_a_fork() {
    let program = program!("two_ways.c", "-DGUARDED", "-DFORKS");
    Bench::new(program, &[("sample", b"twelve bytes")]).for_each_seed(|bench| {
        bench.fuzz("-i in -E 10000 --mode in-place --function sum --fail-on-finding").exits(0);
        assert_eq!((bench.count("refuted"), bench.count("unconfirmed")), (0, 1));
    });
}

#[test]
fn a_gate_that_cannot_be_passed_is_named_and_the_crash_behind_it_stays_unconfirmed() {
    two_ways("-DSEALED").for_each_seed(|bench| {
        let ran = bench.fuzz("-i in -E 6000 --mode in-place --function sum --fail-on-finding");
        ran.exits(0).says("cannot be carried back past two_ways+0x").says("on input bytes 0..12");
        assert_eq!((bench.count("unconfirmed"), bench.saved("crashes").len()), (1, 0));
    });
}

#[test]
fn the_users_command_is_asked_to_encode_what_a_gate_turns_away() {
    let bench = two_ways("-DSEALED");
    bench.write("encode", b"#!/bin/sh\ncat > asked-for-$INSCIO_DATA\n");
    std::fs::set_permissions(bench.path("encode"), PermissionsExt::from_mode(0o755)).unwrap();
    bench.for_each_seed(|bench| {
        bench.write("asked-for-input", b"");
        bench.fuzz("-i in -E 400 --mode in-place --function sum --post-process ./encode").exits(0);
        let asked = std::fs::read(bench.path("asked-for-input")).unwrap();
        assert!(asked.len() == 12 && asked != b"twelve bytes", "{asked:?}");
    });
}

#[test]
fn delta_sets_the_halting_point_as_a_share_of_the_blocks() {
    let bench = two_ways("-DLATER");
    for delta in [10_u64, 50] {
        let ran =
            bench.fuzz(&format!("-i in -o {delta} -E 50 --mode in-place --delta {delta}")).exits(0);
        let note = ran.stderr.lines().find(|line| line.contains("C counts")).unwrap();
        let numbers: Vec<u64> = note.split(' ').filter_map(|word| word.parse().ok()).collect();
        assert_eq!(numbers[1], (numbers[0] * delta).div_ceil(100), "{note}");
    }
}

#[test]
fn a_function_that_is_missing_or_never_reached_is_an_error() {
    let bench = two_ways("-DLATER");
    bench.fuzz("-i in -E 1000 --function no_such_name").exits(2).says("no_such_name");
    let unreached = bench.fuzz("-i in -E 1000 --mode in-place --function unreached");
    unreached.exits(2).says("brings marked data to unreached");
}

#[test]
fn every_kind_of_gate_falls() {
    let bench =
        Bench::new(program!("gates.c", "-s"), &[("sample", b"one two=1234 #beef etc.\0\0\0\0")]);
    let gates =
        "big-endian scattered offset memory keyword decimal hexadecimal length equation checksum";
    bench.for_each_seed(|bench| {
        for gate in gates.split(' ') {
            println!("the gate {gate}");
            bench.finds_a_crash("", &[gate, "@@"]);
        }
    });
}

#[test]
fn comparisons_are_turned_in_a_static_program() {
    let bench =
        Bench::new(program!("gates.c", "-static", "-s"), &[("sample", b"one two three four")]);
    bench.for_each_seed(|bench| {
        bench.finds_a_crash("", &["memory", "@@"]);
        bench.finds_a_crash("", &["keyword", "@@"]);
    });
}

#[test]
fn the_examples_bug_is_behind_a_checksum_that_only_analysis_passes() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let sample = std::fs::read(examples.join("samples/tree.sketch")).unwrap();
    let bench = Bench::new(
        Program::compile(examples.join("sketch.c"), &["-s"]),
        &[("tree.sketch", &sample)],
    );
    bench.for_each_seed(|bench| {
        bench.fuzz("-i in -E 30000 --mode input --fail-on-finding").exits(0);
        for mode in ["auto", "in-place", "restore"] {
            bench.finds_a_crash(&format!("--mode {mode}"), &["@@"]);
        }
    });
}

#[test]
fn a_seeded_campaign_repeats_exactly() {
    Bench::new(program!("gates.c"), &[("sample", b"one two=1234")]).for_each_seed(|bench| {
        let outcome = |mode: &str| {
            bench.remove_campaign();
            bench.fuzz_with(&format!("-i in -E 50000 --mode {mode}"), &["decimal", "@@"]).exits(0);
            (bench.contents("queue"), bench.contents("crashes"), bench.count("in_memory_execs"))
        };
        for mode in ["input", "auto"] {
            let first = outcome(mode);
            assert!(first.0.len() > 5 && (first.2 > 0) == (mode == "auto"), "{first:?}");
            assert_eq!(first, outcome(mode));
        }
    });
}
