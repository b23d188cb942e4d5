//! A campaign compares itself with plain runs. The agent is made wrong on purpose, through a switch
//! that only builds with debug assertions have.

use inscio_testkit::program;

use super::{Bench, Ran};

/// The limit only keeps a failing test from running for ever.
const UNTIL_FOUND: &str = "--stop-on-finding --fail-on-finding -V 200";

fn asks(sample: &[u8]) -> Bench {
    Bench::new(program!("asks.c", "-pthread", "-w"), &[("sample", sample)])
}

/// The options of a short campaign that waits for its samples to be checked.
fn seeded(bench: &Bench) -> String {
    format!("-s {} -E 60", bench.seed)
}

/// Fuzzes `asks WAY`, with the agent wrong as `fault` says.
fn fuzz(bench: &Bench, way: &str, fault: &str, options: &str) -> Ran {
    bench.remove_campaign();
    let mut command = bench.command(&format!("-i in -j 1 {options}"), &[way, "@@"]);
    Ran::of(command.env("INSCIO_WRONG_CALL", fault))
}

#[cfg(debug_assertions)]
mod with_a_wrong_agent {
    use super::*;

    const WRONG_SEEK: &str = "lseek(), which returns 3 on the snapshot executor and returns 2 on";

    #[test]
    fn a_sample_that_disagrees_moves_all_inputs_and_the_cause_is_named() {
        let bench = asks(b"ok??");
        let cases = [
            ("status", "lseek:result", "exits with status 3 on the snapshot executor", WRONG_SEEK),
            ("output", "lseek:result", "wrong\" on the snapshot executor", WRONG_SEEK),
            ("blocks", "lseek:result", "of the program's blocks", WRONG_SEEK),
            ("thread", "lseek:result", "of the program's blocks", WRONG_SEEK),
            ("dies", "lseek:result", "crashes with SIGABRT on the snapshot executor", WRONG_SEEK),
            (
                "data",
                "pread64:data",
                "of the program's blocks",
                "pread64(), which gives other data",
            ),
            ("effect", "madvise:skip", "of the program's blocks", "at the instruction asks+0x"),
        ];
        for (way, fault, symptom, cause) in cases {
            let ran = fuzz(&bench, way, fault, &seeded(&bench)).exits(0);
            ran.says(symptom).says(cause).says("All inputs now run on the debugger executor");
            assert_eq!(bench.stats()["target_mode"], "debugger", "{way}");
            assert_eq!(bench.count("self_check_failures"), 1, "{way}");
            assert!(bench.count("debugger_execs") > 0, "{way}");
        }
    }

    #[test]
    fn workers_that_have_started_move_too_and_find_the_bug_behind_the_wrong_answer() {
        let bench = asks(b"ok??");
        let mut command = bench.command(&format!("-i in -j 2 {UNTIL_FOUND}"), &["blocks", "@@"]);
        Ran::of(command.env("INSCIO_WRONG_CALL", "lseek:result")).exits(1).says(WRONG_SEEK);
    }

    #[test]
    fn a_call_that_only_mutants_reach_moves_only_those() {
        let bench = asks(b"ok??");
        // "large" first passes so many blocks that later checks leave most of them out.
        for way in ["mutants", "large"] {
            // The debugger executor has to guess a byte, which takes too long in a long input.
            let options = format!("{UNTIL_FOUND} -G 4");
            let ran = fuzz(&bench, way, "lseek:result", &options).exits(1).says(WRONG_SEEK);
            ran.says("Inputs that lead to lseek now run on the debugger executor");
            assert!(bench.contents("crashes")[0].starts_with(b"ok!Z"), "{way}");
            assert!((1..bench.count("execs_done")).contains(&bench.count("debugger_execs")));
        }
    }

    #[test]
    fn a_crash_that_the_snapshot_hides_is_a_finding_even_where_checks_only_warn() {
        let bench = asks(b"ok??");
        let options = format!("{UNTIL_FOUND} --executor snapshot");
        let ran = fuzz(&bench, "protects", "mprotect:skip", &options).exits(1);
        ran.says("crashes with SIGSEGV in a plain run").says("Leave out --executor snapshot");
        assert_eq!(bench.contents("crashes")[0][3], b'Z');
        assert_eq!(
            (&*bench.stats()["target_mode"], bench.count("debugger_execs")),
            ("snapshot", 0)
        );
    }

    #[test]
    fn doctor_makes_the_same_check() {
        let bench = asks(b"ok??");
        let mut command = bench.bare_command();
        command.args(["doctor", "-i", "in", "--", "./asks", "blocks", "@@"]);
        let ran = Ran::of(command.env("INSCIO_WRONG_CALL", "lseek:result")).exits(0);
        assert!(ran.stdout.contains(WRONG_SEEK), "{ran:#?}");
    }
}

#[test]
fn clocks_random_bytes_addresses_ids_and_threads_raise_no_alarm() {
    let bench = asks(b"");
    let mut runs: Vec<_> = (b'0'..b'6').map(|coin| ("noise", coin)).collect();
    runs.push(("threads", b'0'));
    for (way, coin) in runs {
        bench.write("in/sample", &[coin]);
        // With a seed, the snapshot's date is far from a plain run's too.
        let ran = fuzz(&bench, way, "", &seeded(&bench)).exits(0);
        assert!(!ran.stderr.contains("self-check"), "{way} {coin}: {ran:#?}");
        assert!(bench.count("self_checks") > 0 && bench.count("self_check_failures") == 0);
        assert_eq!(bench.stats()["target_mode"], "snapshot");
    }
}

#[test]
fn a_windows_program_is_checked_and_keeps_its_snapshot() {
    let Some(program) = program!(for_windows: "portable.c") else { return };
    let bench = Bench::new(program, &[("sample", b"POKE\0\0\0\0")]);
    bench.fuzz("-i in -E 20").exits(0);
    assert!(bench.count("self_checks") > 0 && bench.count("self_check_failures") == 0);
}

#[test]
fn output_with_a_hole_in_it_raises_no_alarm() {
    let bench = asks(b"ok??");
    fuzz(&bench, "sparse", "", &seeded(&bench)).exits(0);
    assert_eq!(bench.count("self_check_failures"), 0);
}

#[test]
fn the_debugger_executor_lets_a_timer_ring_before_a_wait_times_out() {
    let bench = asks(b"ok!");
    fuzz(&bench, "timer", "", "-E 3 --executor debugger --fail-on-finding").exits(1);
}

#[test]
fn samples_that_the_program_does_not_take_are_warned_of_with_its_words() {
    let bench = asks(b"ok??");
    for executor in ["snapshot", "debugger"] {
        let options = format!("-E 300 --no-heap-check --executor {executor}");
        fuzz(&bench, "ignores", "", &options)
            .says("the samples differ in nothing from an empty input")
            .says("| asks: no \\x1b[1mlicence");
        fuzz(&bench, "rejects", "", &options)
            .says("the samples fail early: the program exits with status 2")
            .says("| asks: not an xy file");
        let healthy = fuzz(&bench, "blocks", "", &options);
        assert!(!healthy.stderr.contains("warning"), "{healthy:#?}");
    }
}

#[test]
fn a_run_counts_only_if_the_program_reads_or_maps_its_input() {
    let bench = asks(b"ok??");
    for executor in ["snapshot", "debugger"] {
        let options = format!("-E 300 --mode input --no-heap-check --json --executor {executor}");
        let counts = |ran: &Ran| {
            let summary: serde_json::Value = serde_json::from_str(&ran.stdout).expect("JSON");
            ["runs", "unread_runs"].map(|key| summary[key].as_u64().expect("a count"))
        };
        for way in ["status", "maps"] {
            let [runs, unread] = counts(&fuzz(&bench, way, "", &options));
            assert!(runs >= 300 && unread == 0, "{executor} {way}: {runs} {unread}");
        }
        let ran = fuzz(&bench, "ignores", "", &options).says("took none of its input in");
        // An empty input has nothing to take.
        let [runs, unread] = counts(&ran);
        assert!(runs < 30 && runs + unread >= 300, "{executor}: {runs} {unread}");
    }
}

#[test]
fn the_executor_that_takes_the_time_is_the_one_that_is_named() {
    let bench = asks(b"ok??");
    let ran = fuzz(&bench, "terminal", "", "-E 300 --mode input --no-heap-check").exits(0);
    assert!(ran.stdout.contains("The debugger executor made"), "{ran:#?}");
    // An empty input ends before it asks for one, and so stays on the snapshot executor.
    assert!((1..=bench.count("execs_done")).contains(&bench.count("debugger_execs")));
    let is_debugger = bench.count("debugger_ms") > bench.count("snapshot_ms");
    let name = if is_debugger { "debugger" } else { "snapshot" };
    assert_eq!(bench.stats()["target_mode"], name);
}

#[test]
fn the_inputs_time_stamp_has_a_fraction_of_a_second_as_it_has_after_a_real_read() {
    let bench = Bench::new(program!("stamped.c"), &[("sample", b"ok")]);
    bench.fuzz_with("-i in -E 60", &["@@"]).exits(0);
    assert!(bench.count("self_checks") > 0);
    assert_eq!(bench.count("self_check_failures"), 0);
}
