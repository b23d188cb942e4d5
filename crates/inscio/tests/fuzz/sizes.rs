//! Each limit on size holds, names its option, and yields to it.

use std::fs::File;

use inscio_testkit::program;

use crate::Bench;

/// Makes a file, at no cost, so large that reading it would take minutes and all memory.
fn inflate(bench: &Bench, name: &str) {
    let file = File::options().append(true).create(true).open(bench.path(name));
    file.and_then(|file| file.set_len(1 << 40)).expect("a sparse file");
}

#[test]
fn a_huge_file_is_refused_unread_by_every_command() {
    let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &[("sample", b"a")]);
    inflate(&bench, "in/huge");
    for command in ["fuzz", "taint", "cover", "doctor", "rank pitfalls"] {
        let ran = bench.inscio(&format!("{command} -i in/huge -- ./pitfalls @@")).exits(2);
        assert!((ran.stderr + &ran.stdout).contains("Raise --max-input"), "{command}");
    }
    bench.inscio("taint -i /dev/zero -G 1K -- ./pitfalls @@").exits(2).says("Raise --max-input");
    bench.fuzz("-i in -E 1").exits(0).says("skipping the sample in/huge").says("--max-input");
    for dictionary in ["in/huge", "in", "/dev/zero"] {
        bench.fuzz(&format!("-x {dictionary}")).exits(2).says("Raise --max-dictionary");
    }
    inflate(&bench, "pitfalls");
    for command in ["rank pitfalls", "fuzz -- ./pitfalls @@", "cover -i in/sample -- ./pitfalls @@"]
    {
        bench.inscio(command).exits(2).says("Raise --max-binary");
    }
}

#[test]
fn each_option_moves_its_limit() {
    let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &[("sample", b"12345")]);
    bench.write("words", b"\"abc\"");
    for option in ["-i in/sample -G", "-x words --max-dictionary"] {
        bench.fuzz(&format!("-E 1 {option} 4")).exits(2).says("more than 4 bytes");
        bench.fuzz(&format!("-E 1 {option} 5")).exits(0);
    }
    bench.write("words", b"high@2=\"abc\"");
    bench.fuzz("-E 1 -x words").exits(0).says("-x gives no token");
    let size = bench.program.path().metadata().unwrap().len();
    bench.inscio(&format!("rank pitfalls --max-binary {}", size - 1)).exits(2);
    bench.inscio(&format!("rank pitfalls --max-binary {size}")).exits(0);
    bench.fuzz("-E 1 -G 0").exits(2).says("above 0");
}

#[test]
fn no_stage_saves_an_input_above_the_limit() {
    let bench = Bench::new(program!("lengths.c"), &[("sample", b"ab")]);
    bench.write("words", b"\"a token that is longer than the limit\"");
    bench.for_each_seed(|bench| {
        bench.fuzz("-i in -x words -G 12 -E 15000").exits(0);
        assert_eq!(bench.contents("queue").iter().map(Vec::len).max(), Some(12));
        assert!(bench.saved("crashes").is_empty());

        bench.fuzz("-i - -G 3 -E 1000").exits(0).says("longer than --max-input are not used");
        bench.fuzz("-i - -G 13 -E 1000000 --stop-on-finding").exits(0);
        assert_eq!(bench.contents("crashes").iter().map(Vec::len).max(), Some(13));
    });
}

#[test]
fn a_trace_is_cut_at_the_limit_with_a_note() {
    let bench = Bench::new(program!("lengths.c", "-DROUNDS=100000"), &[("sample", b"abcd")]);
    let campaign = "-i in -E 1000 --mode in-place";
    assert!(!bench.fuzz(campaign).exits(0).stderr.contains("--trace-limit"));
    bench.fuzz(&format!("{campaign} --trace-limit 1")).exits(0).says("cut at 1 MB (--trace-limit)");
    bench.inscio("rank lengths -i in/sample --trace-limit 1 -- ./lengths @@").says("--trace-limit");
}
