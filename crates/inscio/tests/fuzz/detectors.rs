//! The detectors of the stack, of unset values and of arrays, the whole heap, and grouping by cause.

use std::process::Command;

use inscio_testkit::{Program, Ran, program, skip, tool};
use serde_json::Value;

use super::Bench;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/misuses.c");
const GOOD: [(&str, &[u8]); 1] = [("good", b"!\x08a")];

fn built(bug: &str, flags: &[&str]) -> Program {
    let bug = format!("-DBUG={bug}");
    Program::compile(SOURCE, &[&["-w", "-O2", "-U_FORTIFY_SOURCE", &bug], flags].concat())
}

/// The findings of a campaign that have a real input, each with its explanation.
fn findings(bench: &Bench, options: &str) -> Vec<Value> {
    bench.fuzz(&format!("-i in -E 30000 {options}")).exits(0);
    let list = |id: &str| -> Vec<Value> {
        let all: Value = serde_json::from_str(
            &bench.inscio(&format!("findings --json inscio-out {id}")).exits(0).stdout,
        )
        .expect("JSON");
        all["findings"].as_array().expect("a list").clone()
    };
    let real = list("")
        .into_iter()
        .filter(|it| it["status"] == "confirmed" || it["suspected_by"].is_string());
    real.flat_map(|it| list(it["id"].as_str().expect("an id"))).collect()
}

#[track_caller]
fn only(bench: &Bench) -> Value {
    let found = findings(bench, "");
    assert_eq!(found.len(), 1, "{found:#?}");
    found[0].clone()
}

fn own_function(finding: &Value) -> &str {
    let mut frames = finding["frames"].as_array().expect("frames").iter();
    frames
        .find(|it| it["module"] == "misuses")
        .and_then(|it| it["function"].as_str())
        .expect("a name")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
fn an_access_that_reaches_a_frames_guards_is_one_finding() {
    for (bug, guard, note, by) in [
        (
            "reads_past_frame",
            "-fstack-protector-all",
            "a read of 1 byte reaches a frame's canary",
            "stack-check",
        ),
        (
            "reads_past_frame",
            "-fno-stack-protector",
            "a read of 1 byte reaches a frame's",
            "stack-check",
        ),
        ("measures_past_frame", "-fno-stack-protector", "a read of", "stack-check"),
        ("smashes", "-fno-stack-protector", "a write of", "plain-run"),
        ("smashes", "-fstack-protector-all", "a write of", "plain-run"),
    ] {
        let bench = Bench::new(built(bug, &[guard]), &GOOD);
        let found = only(&bench);
        assert_eq!(
            [&found["kind"], &found["confirmed_by"]],
            ["stack-buffer-overflow", by],
            "{found:#}"
        );
        assert!(text(&found["note"]).starts_with(note), "{found:#}");
        bench.inscio("replay inscio-out --all").exits(1);
    }
}

#[test]
fn an_unset_value_is_traced_to_its_memory_and_valgrind_agrees() {
    for (bug, usage) in [
        ("decides_by_block", "decides a branch"),
        ("decides_by_frame", ""),
        ("indexes_by_unset", "is used as an address"),
        ("writes_unset", "is written out"),
        ("skips_terminator", "leads an access past the end of a block"),
    ] {
        let bench = Bench::new(built(bug, &[]), &GOOD);
        let found = only(&bench);
        assert_eq!(
            [&found["kind"], &found["confirmed_by"]],
            ["uninitialized-value", "unset-check"],
            "{found:#}"
        );
        assert!(text(&found["note"]).ends_with(usage), "{found:#}");
        assert_eq!(found["explanation"]["cause"]["place"]["function"], bug, "{found:#}");
        if tool("valgrind").is_some() {
            let script =
                bench.program.folder().join(text(&found["reproducer"])).join("reproduce.sh");
            Ran::of(&mut Command::new(script)).exits(99).says("uninitialised");
        }
    }
}

#[test]
fn what_is_only_inferred_is_a_suspect() {
    for (bug, detector) in [("leaves_global", "globals"), ("decides_to_no_effect", "unset")] {
        for flags in [&[][..], &["-no-pie", "-fno-pie"]] {
            let bench = Bench::new(built(bug, flags), &GOOD);
            let found = only(&bench);
            assert_eq!([&found["status"], &found["suspected_by"]], ["unconfirmed", detector]);
            assert_eq!(own_function(&found), bug);
            assert_eq!([bench.saved("suspects").len(), bench.saved("crashes").len()], [1, 0]);
            // It is not found a second time.
            assert_eq!(only(&bench)["id"], found["id"]);
            assert_eq!(bench.saved("suspects").len(), 1);
        }
    }
}

#[test]
fn an_access_one_element_beyond_a_local_array_is_a_suspect() {
    for (bug, function, note) in [
        ("appends_too_much", "appends_too_much", "a write of a string runs out"),
        ("indexes_one_too_far", "put", "a write of 1 byte goes to the element just behind"),
        (
            "walks_one_too_far",
            "walks_one_too_far",
            "a read of 1 byte goes to the element just before",
        ),
    ] {
        for flags in
            [&["-fno-stack-protector"][..], &["-fstack-protector-all", "-fno-omit-frame-pointer"]]
        {
            let bench = Bench::new(built(bug, flags), &GOOD);
            let found = only(&bench);
            assert_eq!(
                [&found["kind"], &found["suspected_by"]],
                ["stack-buffer-overflow", "locals"]
            );
            assert!(
                text(&found["note"]).starts_with(note) && own_function(&found) == function,
                "{found:#}"
            );
            assert!(
                !found["explanation"]["registers"].as_array().expect("a list").is_empty(),
                "{found:#}"
            );
            assert_eq!([bench.saved("suspects").len(), bench.saved("crashes").len()], [1, 0]);
            let replayed =
                bench.inscio(&format!("replay inscio-out {}", text(&found["id"]))).exits(0);
            assert!(replayed.stdout.ends_with("detectors  reproduces\n"), "{replayed:#?}");
        }
    }
}

#[test]
fn a_walk_through_the_members_of_one_variable_is_no_suspect() {
    let found = findings(&Bench::new(built("fills_all_members", &[]), &GOOD), "");
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn an_overrun_within_a_frame_is_pushed_until_it_is_proven() {
    let bench = Bench::new(
        built("reads_for_each_word", &[]),
        &[("good", &[&b"!"[..], &b"a,".repeat(30)].concat())],
    );
    bench.fuzz("-i in -E 25000 --fail-on-finding --no-detector locals").exits(0);
    bench.finds_a_crash("", &["@@"]).says("stack-buffer-overflow");
}

#[test]
fn the_solver_takes_an_index_as_far_as_its_path_allows() {
    let bench = Bench::new(built("scrambles_index", &[]), &[("good", b"!\x08aaaaa")]);
    bench.finds_a_crash("", &["@@"]);
}

#[test]
fn a_findings_input_loses_what_its_bug_does_not_need() {
    let both = [&b"!"[..], &[b'-'; 100], b"first", &[b'-'; 100], b"second", &[b'-'; 100]].concat();
    let bench = Bench::new(built("has_two_bugs", &[]), &[GOOD[0], ("both", &both)]);
    bench.fuzz("-i in -E 600 --mode input").exits(0);
    let crashes = bench.contents("crashes");
    let input =
        crashes.iter().find(|it| it.windows(6).any(|it| it == b"second")).expect("the crash");
    assert!(input.len() < 30 && !input.contains(&b'f'), "{crashes:?}");
}

#[test]
fn a_block_of_a_servers_start_up_is_checked() {
    for flags in [&[][..], &["-DDATAGRAMS"]] {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/keeps_block.c");
        let bench = Bench::new(Program::compile(source, flags), &[("good", b"\x08")]);
        bench.fuzz_with("-i in -E 30000", &[]).exits(0);
        let found = bench.inscio("findings --json inscio-out").exits(0).stdout;
        let found: Value = serde_json::from_str(&found).expect("JSON");
        let found = &found["findings"][0];
        assert_eq!(
            [&found["kind"], &found["confirmed_by"]],
            ["heap-overflow", "heap-check"],
            "{found:#}"
        );
        bench.inscio("replay inscio-out --all").exits(1);
    }
}

#[test]
fn each_detector_can_be_turned_off() {
    for (bug, detector) in [
        ("leaves_block", "heap"),
        ("reads_past_frame", "stack"),
        ("decides_by_block", "unset"),
        ("leaves_global", "globals"),
        ("indexes_one_too_far", "locals"),
    ] {
        let found =
            findings(&Bench::new(built(bug, &[]), &GOOD), &format!("--no-detector {detector}"));
        assert!(
            found.iter().all(|it| it["kind"] == "uninitialized-value" && bug == "reads_past_frame"),
            "{found:#?}"
        );
    }
}

#[test]
fn a_campaign_says_if_inputs_have_not_been_under_the_detectors() {
    let bench = Bench::new(built("leaves_block", &[]), &GOOD);
    let short = bench.fuzz("-i in -E 10").exits(0).stdout;
    assert!(short.contains("The detectors have seen 0 of the queue's inputs"), "{short}");
    let long: Value =
        serde_json::from_str(&bench.fuzz("-i in -E 30000 --json").exits(0).stdout).expect("JSON");
    assert_eq!(long["checked"], long["queue"]);
}

#[test]
fn a_sound_program_raises_no_alarm() {
    let samples: [(&str, &[u8]); 2] = [
        ("near", b"\x00\x01\x02\x03\x04\x05\x06\x07"),
        ("deep", b"\x98\xa9\x52\x63\x74\x85\x96\xa7"),
    ];
    for flags in [&["-O0"][..], &["-O2", "-fstack-protector-strong"], &["-Os", "-static", "-s"]] {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/innocent.cpp");
        let bench = Bench::new(
            Program::compile(source, &[flags, &["-pthread", "-U_FORTIFY_SOURCE"]].concat()),
            &samples,
        );
        let ran = bench.fuzz("-i in -E 8000 --mode input").exits(0);
        assert!(!ran.stderr.contains("not checked") && bench.stats()["heap_ms"] != "0", "{ran:#?}");
        assert_eq!(bench.inscio("findings").exits(0).stdout.trim(), "no findings", "{flags:?}");
    }
}

#[test]
fn a_large_block_holds_zeroes() {
    assert_eq!(findings(&Bench::new(built("reads_large_block", &[]), &GOOD), ""), [Value::Null; 0]);
}

#[test]
fn a_program_that_a_run_starts_has_a_heap_of_its_own() {
    let bench = Bench::new(built("starts_itself", &[]), &GOOD);
    let ran = bench.fuzz("-i in -E 6000 --fail-on-finding").exits(0);
    assert!(!ran.stdout.contains("The detectors have seen 0"), "{ran:#?}");
}

#[test]
fn a_block_of_a_long_start_up_is_checked_and_explained_at_its_first_bad_byte() {
    let found = only(&Bench::new(built("leaves_early_block", &["-O1"]), &GOOD));
    let Value::Object(explanation) = &found["explanation"] else { panic!("{found:#}") };
    assert_eq!(
        (&found["kind"], &explanation["block"]["offset"]),
        (&"heap-overflow".into(), &20.into())
    );
    let allocated = explanation["block"]["allocated"].as_array().expect("a stack");
    assert!(allocated.iter().any(|it| it["function"] == "main"), "{found:#}");
    let registers = explanation["registers"].as_array().expect("registers");
    assert!(registers.iter().any(|it| it["value"] == "0x14"), "{found:#}");
    assert_eq!(explanation["gaps"], Value::Array(Vec::new()));
}

#[test]
fn other_allocators_are_checked() {
    let stripped = Some(built("leaves_block", &["-static", "-s"]));
    let shared = ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"].map(|name| {
        let path = format!("/usr/lib/x86_64-linux-gnu/{name}");
        let is_there = std::path::Path::new(&path).exists();
        if !is_there {
            skip(&format!("{name} is not installed"));
        }
        is_there.then(|| built("leaves_block", &["-Wl,--no-as-needed", &path]))
    });
    let musl = tool("musl-gcc").map(|compiler| {
        let program = built("leaves_block", &[]);
        Ran::of(
            Command::new(compiler)
                .args(["-w", "-O2", "-DBUG=leaves_block", SOURCE, "-o"])
                .arg(program.path()),
        )
        .exits(0);
        program
    });
    for program in shared.into_iter().chain([stripped, musl]).flatten() {
        let found = only(&Bench::new(program, &GOOD));
        assert_eq!(
            [&found["kind"], &found["confirmed_by"]],
            ["heap-overflow", "heap-check"],
            "{found:#}"
        );
    }
}

#[test]
fn a_known_misuse_does_not_hide_the_next() {
    let found = findings(&Bench::new(built("hides_behind_another", &[]), &GOOD), "");
    let mut sizes =
        Vec::from_iter(found.iter().map(|it| it["explanation"]["block"]["size"].as_u64()));
    sizes.sort();
    assert_eq!(sizes, [Some(20), Some(30)]);
}

/// Samples that crash in each way that the third byte chooses.
const WAYS: [(&str, &[u8]); 4] = [
    GOOD[0],
    ("a", b"!\xffa-------AAAAAAAA"),
    ("b", b"!\xfeb-------BBBBBBBB"),
    ("c", b"!\xfdc-------CCCCCCCC"),
];

#[test]
fn crashes_with_one_origin_are_one_finding_that_lists_the_other_stacks() {
    let wild = only(&Bench::new(built("calls_wildly", &[]), &WAYS));
    assert!(wild["origin"]["branch"].is_object(), "{wild:#}");
    for (bug, step, others) in
        [("overwrites_pointer", "overwritten", 2), ("passes_bad_index", "made", 2)]
    {
        let found = only(&Bench::new(built(bug, &["-fno-builtin"]), &WAYS));
        assert_eq!(found["origin"]["step"], step, "{found:#}");
        assert_eq!(found["explanation"]["cause"]["place"]["function"], bug, "{found:#}");
        assert!(found["other_stacks"].as_array().expect("a list").len() >= others, "{found:#}");
    }
}

#[test]
fn bugs_that_fail_in_one_place_stay_apart() {
    let in_library = Bench::new(built("fails_in_library", &["-static", "-s"]), &WAYS);
    assert_eq!(findings(&in_library, "").len(), 2);

    assert_eq!(findings(&Bench::new(built("misuses_mapping", &[]), &WAYS), "").len(), 2);

    let rethrown =
        findings(&Bench::new(program!("rethrows.cpp"), &[("good", b"-")]), "--mode input");
    let mut throwers =
        Vec::from_iter(rethrown.iter().map(|it| text(&it["explanation"]["cause"]["description"])));
    throwers.sort();
    assert!(
        throwers.len() == 2
            && throwers[0].contains("bad_length")
            && throwers[1].contains("bad_state"),
        "{rethrown:#?}"
    );
}
