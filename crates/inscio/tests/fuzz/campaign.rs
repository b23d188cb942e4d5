//! Samples, findings, workers and stopping.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use inscio_testkit::program;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, Ran, name_of, wait_until};

#[test]
fn coverage_leads_to_a_crash_and_the_printed_command_reproduces_it() {
    let cases =
        [("auto", &["@@"][..], b"---"), ("auto", &[], b"---"), ("debugger", &["@@"], b"buf")];
    for (executor, arguments, sample) in cases {
        Bench::new(program!("pitfalls.c"), &[("sample", sample)]).for_each_seed(|bench| {
            let options = format!("-o it's-{} --mode input --executor {executor}", bench.seed);
            let ran = bench.finds_a_crash(&options, arguments).says("found: ");
            let line = ran.stdout.lines().find(|line| line.contains("crashes/id:000000")).unwrap();
            let mut shell = bench.program.beside("sh");
            let status = shell.arg("-c").arg(format!("ulimit -c 0; exec {line}")).status();
            assert_eq!(status.unwrap().signal(), Some(Signal::SIGSEGV as i32), "{line}");
        });
    }
}

#[test]
fn empty_nested_and_oddly_named_samples_all_enter_the_queue() {
    let long_name = "n".repeat(255);
    let samples: [(&str, &[u8]); 5] = [
        ("empty", b""),
        ("a/b/deep", b"1"),
        ("-x $(y),id:7\n\x1b", b"22"),
        (&long_name, b"333"),
        ("twin", b"1"),
    ];
    let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &samples);
    bench.fuzz("-i in -E 100").exits(0);
    assert_eq!(bench.contents("queue")[..4], [&b""[..], b"1", b"22", b"333"]);
    assert_eq!(
        bench.saved("queue").iter().filter(|path| name_of(path).contains(",orig:")).count(),
        4
    );
}

#[test]
fn a_campaign_starts_from_nothing_or_from_an_empty_folder() {
    for (options, message) in [("", "starting from a line"), ("-i in", "no samples in")] {
        let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &[]);
        bench
            .fuzz(&format!("{options} -E 300 --mode input --fail-on-finding"))
            .exits(0)
            .says(message);
        assert_eq!(bench.count("execs_done"), 300);
    }
}

#[test]
fn a_sample_that_crashes_is_a_finding_and_one_that_hangs_is_skipped() {
    let samples: [(&str, &[u8]); 3] = [("crash", b"bug"), ("slow", b"H"), ("good", b"good")];
    let bench = Bench::new(program!("pitfalls.c", "-DHANGS"), &samples);
    bench.fuzz("-i in -t 300 -E 10").exits(0).says("in/slow: the program hangs");
    assert_eq!(bench.contents("crashes"), [b"bug"]);
    assert_eq!(bench.contents("queue")[0], b"good");
}

#[test]
fn a_hang_is_kept_apart_from_crashes() {
    let bench = Bench::new(program!("pitfalls.c", "-DHANGS", "-DSAFE"), &[("sample", b"G")]);
    bench.for_each_seed(|bench| {
        bench.fuzz("-i in -t 100 -E 2000 --mode input --fail-on-finding").exits(0);
        assert!(matches!(&bench.contents("hangs")[..], [only] if only[0] == b'H'));
        assert_eq!((bench.count("saved_hangs"), bench.count("saved_crashes")), (1, 0));
    });
}

#[test]
fn a_hang_is_found_though_its_run_is_longer_than_a_turn() {
    let bench = Bench::new(program!("pitfalls.c", "-DHANGS", "-DSAFE"), &[("sample", b"G")]);
    bench.fuzz("-i in -t 3000 -E 100 --mode input").exits(0);
    assert_eq!(bench.count("saved_hangs"), 1);
}

#[test]
fn workers_share_one_queue_without_gaps_and_report_a_crash_once() {
    let bench = Bench::new(program!("pitfalls.c"), &[("sample", b"---")]);
    let options = "-i in -j 3 -E 5000000 --stop-on-finding --json";
    let ran = Ran::of(&mut bench.command(options, &["@@"])).exits(0).says("3 workers");
    let summary: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(summary["findings"][0]["status"], "confirmed");
    assert_eq!(bench.saved("crashes").len(), 1);
    for (number, path) in bench.saved("queue").iter().enumerate() {
        assert!(name_of(path).starts_with(&format!("id:{number:06},")));
    }
}

#[test]
fn a_signal_stops_the_campaign_with_a_summary_and_until_then_its_folder_is_locked() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &[("sample", b"a")]);
        let mut command = bench.command("-i in -j 1 -V 120", &["@@"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // It is closed after this line, which must not disturb the campaign either.
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("fuzzing on the")));
        drop(lines);

        bench.fuzz("-E 1").exits(2).says("another campaign is using inscio-out");
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        let ran = Ran::from(child.wait_with_output().unwrap()).exits(0);
        assert!(ran.stdout.contains("No confirmed findings."), "{ran:?}");
        assert!(bench.count("execs_done") > 0 && bench.count("run_time") < 120);
    }
}

/// With no seed, so that turns go by the clock.
#[test]
fn crashes_that_are_slow_to_confirm_get_turns_of_their_own_and_none_is_lost() {
    let bench = Bench::new(program!("slow_crashes.c"), &[("sample", b"a")]);
    let mut command = bench.command("-i in -j 1 --mode input -V 120 --stop-on-finding", &["@@"]);
    Ran::of(&mut command).exits(0);
    assert!(bench.count("confirm_ms") > 0 && bench.count("saved_crashes") > 0);
    // The others were waiting at the stop.
    let findings = bench.findings("inscio-out");
    assert_eq!(findings.iter().filter(|[.., input]| !input.is_empty()).count(), 3, "{findings:?}");
}

#[test]
fn a_dictionary_supplies_what_mutation_cannot_guess() {
    let bench = Bench::new(program!("gates.c"), &[("sample", b"one two")]);
    bench.write("words", b"verb=\"transmogrify\"\r\n");
    bench.for_each_seed(|bench| {
        bench.finds_a_crash("--mode input -x words", &["keyword", "@@"]);
    });
}

#[test]
fn a_keyword_that_only_a_hash_finds_comes_from_the_programs_strings() {
    let bench = Bench::new(program!("moody.c", "-s"), &[("sample", b"one two")]);
    bench.write("mood", b"0");
    bench.for_each_seed(|bench| {
        bench.finds_a_crash("", &["mood", "@@"]);
        assert!(bench.contents("crashes")[0].starts_with(b"xylophone"));
    });
}

#[test]
fn a_worker_that_fails_is_replaced() {
    let bench = Bench::new(program!("moody.c"), &[("sample", b"one two")]);
    bench.write("mood", b"0");
    let mut command =
        bench.command("-i in -j 1 -V 120 --mode input --no-heap-check", &["mood", "@@"]);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("fuzzing on the")));

    // Its process dies, and no new one gets as far as the input.
    bench.write("mood", b"1");
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        if std::fs::read_link(process.path().join("exe"))
            .is_ok_and(|exe| exe == bench.program.path())
        {
            kill(Pid::from_raw(name_of(&process.path()).parse().unwrap()), Signal::SIGKILL)
                .unwrap();
        }
    }
    assert!(lines.any(|line| line.contains("a worker has failed, and is replaced")));
    bench.write("mood", b"0");
    let runs = || {
        bench.path("inscio-out/default/fuzzer_stats").exists().then(|| bench.count("execs_done"))
    };
    // The first rise may only be the count of the failed worker's last runs.
    for _ in 0..2 {
        let before = runs();
        wait_until("more runs are counted", || {
            assert!(child.try_wait().unwrap().is_none(), "the campaign has ended");
            runs() > before
        });
    }
    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();
    assert!(child.wait().unwrap().success());
}
