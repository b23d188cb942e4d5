//! AFL++'s custom mutators.

use std::fs;

use inscio_testkit::{Program, program};

use crate::{Bench, Ran};

/// `secret.c`, and beside it `mutator.so`, built with `flags`.
fn bench(flags: &[&str]) -> Bench {
    let bench = Bench::new(program!("secret.c"), &[("sample", b"abc")]);
    let source = format!("{}/tests/programs/mutator.c", env!("CARGO_MANIFEST_DIR"));
    let mutator = Program::compile(source, &[&["-shared", "-fPIC", "-w"], flags].concat());
    fs::copy(mutator.path(), bench.path("mutator.so")).expect("a copy");
    bench
}

#[test]
fn its_mutants_are_run_whether_an_option_or_the_variable_names_it() {
    let bench = bench(&[r#"-DFUZZ="open sesame!""#]);
    bench.fuzz("-i in -E 20000 --mode input --fail-on-finding").exits(0);
    bench.finds_a_crash("--mode input --mutator mutator.so", &["@@"]);
    assert!(bench.path("ended").exists() && bench.processes().is_empty());

    bench.remove_campaign();
    let mut command = bench.command("-i in -j 2 -E 2000 --fail-on-finding --json", &["@@"]);
    command.env("AFL_CUSTOM_MUTATOR_LIBRARY", "./mutator.so;mutator.so");
    let ran = Ran::of(command.env("AFL_CUSTOM_MUTATOR_ONLY", "1")).exits(1);
    assert!(ran.stdout.contains("\"custom\"") && !ran.stdout.contains("\"havoc\""), "{ran:?}");
}

#[test]
fn what_is_saved_is_post_processed_and_reproduces_without_the_mutator() {
    let bench = bench(&["-DENCODE"]);
    bench.finds_a_crash("--mode input --mutator mutator.so", &["@@"]);
    assert!(bench.contents("crashes")[0].starts_with(b"open sesame!"));
    let unprocessed = inscio_folder::list(&bench.path("inscio-out/default/unprocessed")).unwrap();
    assert!(unprocessed.iter().any(|path| fs::read(path).unwrap() == b"abc"));
    bench.inscio("replay inscio-out --all").exits(1);
}

#[test]
fn one_that_encodes_never_gets_what_is_encoded() {
    let bench = bench(&["-DENCODE", r#"-DFUZZ="abc""#]);
    bench.fuzz("-i in -E 300000 --mode input --mutator mutator.so").exits(0);
    assert!(bench.contents("queue").iter().any(|input| input.starts_with(b"open sesame?")));
}

#[test]
fn a_slow_one_is_not_taken_to_hang() {
    let bench = bench(&[r#"-DFUZZ="open sesame!""#, "-DSLOW", "-DCOUNT=128"]);
    bench.finds_a_crash("--mode input --mutator mutator.so", &["@@"]);
}

#[test]
fn it_trims_the_queue() {
    let bench = bench(&[r#"-DFUZZ="open sesame? and then much that is of no use""#, "-DTRIM"]);
    bench.fuzz("-i in -E 20000 --mode input --mutator mutator.so").exits(0);
    assert!(bench.contents("queue").contains(&b"open sesame? TRIMMED".into()));
}

#[test]
fn one_that_crashes_is_named_and_the_campaign_can_go_on_without_it() {
    let bench = bench(&[r#"-DFUZZ="open sesame?""#, "-DCRASH"]);
    let ran = bench.fuzz("-i in -E 5000000 --mode input --mutator mutator.so").exits(2);
    ran.says("mutator.so has crashed with SIGSEGV in afl_custom_fuzz").says("last words");
    assert!(bench.contents("queue").iter().any(|input| input.starts_with(b"open sesame?")));
    bench.fuzz("-E 1000000 --mode input --stop-on-finding --fail-on-finding").exits(1);
}

#[test]
fn what_is_no_mutator_is_refused() {
    let bench = bench(&["-Dafl_custom_init=other"]);
    bench.fuzz("-i in -E 10 --mutator mutator.so").exits(2).says("it has no afl_custom_init");
    bench
        .fuzz("-i in -E 10 --mutator in/sample")
        .exits(2)
        .says("cannot load the mutator in/sample");
}
