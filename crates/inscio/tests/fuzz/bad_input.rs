//! Each mistake gets status 2, its cause and the next step.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use inscio_testkit::program;

use crate::{Bench, Ran};

fn bench() -> Bench {
    Bench::new(program!("pitfalls.c", "-DSAFE"), &[("sample", b"a")])
}

#[track_caller]
fn assert_refused(ran: Ran, cause: &str) {
    let ran = ran.exits(2).says(cause);
    let message = &ran.stderr[ran.stderr.find("error: ").expect("an error")..];
    assert!(message.lines().count() >= 2 && ran.stdout.is_empty(), "no next step in {ran:#?}");
}

#[test]
fn bad_options_are_refused() {
    let bench = bench();
    bench.write("words", b"# words\nbad\n");
    for (options, cause) in [
        ("-i missing", "cannot read the samples at missing"),
        ("-i /dev/null", "not a regular file"),
        ("-i -", "no campaign to resume in inscio-out"),
        ("-x missing", "cannot read the dictionary missing"),
        ("-x words", "line 2 of the dictionary words"),
        ("-o words/out", "cannot write to words/out"),
        ("-V 0", "seconds above 0"),
        ("-V nan", "seconds above 0"),
        ("--delta 101", "from 0 to 100"),
        ("--mode input --function main", "--function is for mutation in memory"),
    ] {
        assert_refused(bench.fuzz(&format!("-E 10 {options}")), cause);
    }
    assert!(!bench.path("inscio-out").exists(), "a refused campaign leaves no folder");
    assert_refused(
        bench.fuzz("-E 10 --mode restore --executor debugger"),
        "needs the snapshot executor",
    );
}

#[test]
fn a_program_that_cannot_run_is_refused() {
    let bench = bench();
    let path = bench.program.path();
    let whole = fs::read(path).unwrap();
    let mut foreign = whole.clone();
    // The ELF header's machine: AArch64.
    foreign[18] = 183;
    for contents in [&whole[..200], &foreign] {
        fs::write(path, contents).unwrap();
        assert_refused(bench.fuzz("-E 10"), "pitfalls");
    }
    fs::write(path, whole).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o644)).unwrap();
    assert_refused(bench.fuzz("-E 10"), "pitfalls");
    fs::remove_file(path).unwrap();
    assert_refused(bench.fuzz("-E 10"), "pitfalls");
}

#[test]
fn a_program_that_never_reads_its_input_is_refused() {
    let ran = Ran::of(&mut bench().command("-i in -E 10", &["no-such-file"]));
    assert_refused(ran, "never read its input");
}

#[test]
fn a_program_that_fails_on_every_input_is_refused() {
    let bench = Bench::new(program!("two_ways.c", "-DLONGER"), &[("long", &[b'a'; 50])]);
    assert_refused(bench.fuzz("-i in -E 10"), "does not come to an ordinary end on any input");
    assert_eq!(bench.saved("crashes").len(), 1);
}
