//! Runs that leave out what a mutation does not touch, and analyses of one window of a long input.

use inscio_testkit::program;

use crate::Bench;

fn long_run(bug: &'static str) -> Bench {
    let sample = [&b"head"[..], &b" and a body".repeat(10)].concat();
    Bench::new(program!("long_run.c", bug), &[("sample", &sample)])
}

#[test]
fn runs_start_late_and_end_early_and_a_bug_between_is_confirmed() {
    long_run("-DIN_PARSING").for_each_seed(|bench| {
        let ran = bench.fuzz("-i in -E 20000 --fail-on-finding").exits(1);
        ran.says("runs start from a later snapshot, which saves 3")
            .says("most runs end early, at long_run+0x");
        assert!(bench.contents("crashes")[0].windows(8).any(|it| it == b"too late"));
    });
}

#[test]
fn no_shortcut_hides_a_bug() {
    for bug in ["-DIN_HEADER", "-DIN_TEARING_DOWN"] {
        long_run(bug).for_each_seed(|bench| {
            // With a comparison of the bytes, or a trace, the campaign would not depend on whole runs.
            let others = "--without compare,taint,solve,in-memory,sweep,heap";
            bench.finds_a_crash(others, &["@@"]).says("runs start from a later snapshot");
        });
    }
}

#[test]
fn a_new_input_whose_whole_run_is_postponed_still_shows_its_crash() {
    long_run("-DAFTER_PARSING").for_each_seed(|bench| {
        bench.finds_a_crash("--without heap", &["@@"]).says("new inputs join the queue first");
        let is_marked = |input: &Vec<u8>| input.windows(8).any(|it| it == b"too late");
        assert!(bench.contents("queue").iter().any(is_marked));
    });
}

#[test]
fn inputs_that_a_resumed_campaign_did_not_get_to_count_as_postponed() {
    let bench = long_run("-DAFTER_PARSING");
    bench.fuzz("-i in -E 2000").exits(0);
    let left = bench.contents("queue").len() - 3;
    let ran = bench.fuzz("-i - -E 3").exits(0);
    let line = format!("The queue has {left} inputs that did not run to the program's end");
    assert!(ran.stdout.contains(&line), "{}", ran.stdout);
}

#[test]
fn the_papers_modes_and_plain_mutation_take_no_shortcut() {
    let bench = long_run("-DIN_PARSING");
    for mode in ["input", "in-place", "restore"] {
        bench.remove_campaign();
        let ran = bench.fuzz(&format!("-i in -E 1500 --mode {mode}")).exits(0);
        assert!(
            !ran.stderr.contains("later snapshot") && !ran.stderr.contains("end early"),
            "{mode}"
        );
    }
}

#[test]
fn run_and_doctor_show_where_the_time_goes() {
    let bench = long_run("-DIN_PARSING");
    let program = bench.program.path().display();
    let ran = bench.inscio(&format!("run --json -i in/sample -- {program} @@")).exits(0);
    let json: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let profile = json["profile"].as_array().unwrap();
    let share = |name: &str| {
        profile.iter().find(|it| it["name"] == name).and_then(|it| it["share"].as_f64())
    };
    assert!(share("tear_down").is_some_and(|it| (0.6..0.72).contains(&it)), "{profile:?}");
    assert!(share("set_up").is_some_and(|it| (0.28..0.4).contains(&it)), "{profile:?}");
    assert_eq!(profile[0]["module"], "long_run");
    let doctor = bench.inscio(&format!("doctor -i in -- {program} @@"));
    assert!(doctor.stdout.contains("long_run+tear_down"), "{}", doctor.stdout);
}

#[test]
fn the_solver_gets_to_the_end_of_an_input_that_no_trace_could_hold() {
    let sample = vec![b'.'; 256 * 4096];
    let bench = Bench::new(program!("pages.c", "-s", "-DPAGES=256"), &[("sample", &sample)]);
    bench.finds_a_crash("--without havoc,sweep,strings,structure,compare,whole,heap", &["@@"]);
    assert_eq!(bench.contents("crashes")[0].len() / 4096, 256);
}
