//! The debugger executor and plain runs, on a program with one behaviour for each input.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use inscio_address::Location;
use inscio_binary::Binary;
use inscio_engine::debugger::{Debugger, PlainRunner};
use inscio_engine::{
    Batch, Choice, Executor, Limits, ModuleBlocks, Novelty, Outcome, Source, Status, Target,
};
use inscio_testkit::{Program, program};

const LIMITS: Limits = Limits { time: Duration::from_millis(300), fuel: 0, memory: 64 << 20 };

fn target(program: &Program, arguments: &[&str]) -> Target {
    let command = [program.path().into()].into_iter().chain(arguments.iter().map(OsString::from));
    Target::new(command.collect(), None).expect("a program")
}

fn blocks_of(path: &Path) -> ModuleBlocks {
    ModuleBlocks { path: path.into(), starts: Binary::open(path).expect("a binary").block_starts() }
}

fn run_batch(debugger: &mut Debugger, inputs: &[&str]) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    debugger.run_batch(&inputs.iter().collect::<Batch>(), &mut outcomes).expect("a batch");
    outcomes
}

/// The names of the program's own functions among `frames`.
fn names(binary: &Binary, frames: &[Location]) -> Vec<String> {
    let own = frames.iter().filter(|frame| frame.module == "behaviours");
    // One byte back, since a call that never returns can end its function.
    let functions = own.filter_map(|frame| {
        let before = inscio_address::FileAddress(frame.address.0 - 1);
        binary.function_at(frame.address).or(binary.function_at(before))
    });
    functions.map(|function| function.label().into_owned()).collect()
}

/// A status in words, with the innermost function of the test program for a crash.
fn describe(binary: &Binary, status: &Status) -> String {
    let Status::Crashed(fault) = status else { return format!("{status:?}") };
    let names = names(binary, &fault.frames);
    let is_ours = |name: &&str| ["fault", "descend", "main"].contains(name);
    let inner = names.iter().filter_map(|name| name.split('.').next()).find(is_ours);
    format!("signal {} in {}", fault.signal, inner.unwrap_or("?"))
}

const EXPECTED: [(&str, &str); 18] = [
    ("", "Exited(0)"),
    ("e\x05", "Exited(5)"),
    ("f", "signal 11 in fault"),
    ("a", "signal 6 in main"),
    ("w", "signal 11 in main"),
    ("r", "signal 11 in descend"),
    ("g", "Exited(0)"),
    ("j", "Exited(7)"),
    ("x", "signal 11 in fault"),
    ("y", "signal 11 in fault"),
    ("c", "Exited(0)"),
    ("c!", "signal 11 in fault"),
    ("t", "Exited(0)"),
    ("t!", "signal 11 in fault"),
    ("h", "Hung"),
    ("m", "OutOfMemory"),
    ("i", "Finished"),
    ("k", "Killed(15)"),
];

fn check_statuses(program: &Program, target: &Target) {
    let binary = Binary::open(program.path()).expect("a binary");
    let mut debugger = Debugger::new(target, LIMITS).expect("a debugger");
    let outcomes = run_batch(&mut debugger, &EXPECTED.map(|(input, _)| input));
    for ((input, expected), outcome) in EXPECTED.iter().zip(outcomes) {
        assert_eq!(describe(&binary, &outcome.status), *expected, "on {input:?}");
    }
}

#[test]
fn each_behaviour_has_its_status_in_a_forked_process() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    check_statuses(&program, &target(&program, &["@@"]));
}

#[test]
fn each_behaviour_has_its_status_in_a_static_program_on_standard_input() {
    let program = program!("behaviours.c", "-pthread", "-static");
    check_statuses(&program, &target(&program, &[]));
}

#[test]
fn each_behaviour_has_its_status_when_a_thread_rules_out_forking() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    let mut target = target(&program, &["@@"]);
    target.environment.push(("EARLY_THREAD".into(), "1".into()));
    check_statuses(&program, &target);
}

#[test]
fn each_behaviour_has_its_status_in_a_plain_run() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    let binary = Binary::open(program.path()).unwrap();
    let mut runner = PlainRunner::new(&target(&program, &["@@"])).unwrap();
    for (input, expected) in EXPECTED {
        let run = runner.run(input.as_bytes(), LIMITS).unwrap();
        assert_eq!(describe(&binary, &run.status), expected, "on {input:?}");
        assert_eq!(run.stack_exhausted, input == "r");
        if input == "f" {
            assert_eq!(names(&binary, &run.frames), ["fault", "main", "_start"]);
        }
    }
}

#[test]
fn stacks_unwind_with_a_realigned_frame_no_section_headers_or_no_tables() {
    let realigned = program!("behaviours.c", "-pthread", "-ldl", "-mstackrealign");
    let untabled =
        program!("behaviours.c", "-pthread", "-ldl", "-O0", "-fno-asynchronous-unwind-tables");
    for program in [realigned, untabled] {
        let binary = Binary::open(program.path()).unwrap();
        let mut bytes = std::fs::read(program.path()).unwrap();
        // The offset and the count of the section headers, and the index of their names.
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        let copy = program.folder().join("copy");
        std::fs::write(&copy, bytes).unwrap();
        // Written by another process, since a child that we fork meanwhile would hold it open.
        assert!(Command::new("cp").arg(&copy).arg(program.path()).status().unwrap().success());
        let run = PlainRunner::new(&target(&program, &["@@"])).unwrap().run(b"f", LIMITS).unwrap();
        assert_eq!(names(&binary, &run.frames)[..2], ["fault", "main"]);
    }
}

#[test]
fn a_wrapper_is_followed_to_the_program_that_parses() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    for (script, falls_back) in [
        (r#""$0" "$1"; true"#, false),
        (r#"cp "$1" "$1.copy"; "$0" "$1.copy""#, false),
        (r#"cat "$1" | "$0""#, false),
        (r#"{ true < /dev/ptmx; cat "$1"; } | "$0""#, true),
    ] {
        let command =
            vec!["sh".into(), "-c".into(), script.into(), program.path().into(), "@@".into()];
        let (mut executor, reason) = inscio_engine::open(
            &Target::new(command, None).unwrap(),
            Limits::default(),
            Choice::Auto,
        )
        .unwrap();
        assert_eq!(reason.is_some(), falls_back, "{script}");
        assert!(matches!(executor.run(b"f").unwrap().status, Status::Crashed(_)), "{script}");
    }
}

#[test]
fn only_clean_runs_use_up_novelty() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    let library = program!("classifier.c", "-shared", "-fPIC");
    let mut target = target(&program, &["@@"]);
    target.environment.push(("PLUGIN".into(), library.path().into()));
    let mut debugger = Debugger::new(&target, LIMITS).unwrap();
    let first = debugger.run(b"e0").unwrap();
    assert_eq!((first.novelty, first.probes.len()), (Novelty::Code, debugger.probes_seen()));

    let inputs = ["e1", "f", "f", "la", "lb", "lp", "lp", "t", "t"];
    let novel: Vec<_> =
        run_batch(&mut debugger, &inputs).iter().map(|run| run.novelty == Novelty::Code).collect();
    assert_eq!(novel, [false, true, true, true, false, true, false, true, false]);
    assert!(debugger.modules().iter().any(|module| module.name == "classifier"));

    let again = debugger.run(b"e2").unwrap();
    assert_eq!((again.novelty, again.probes), (Novelty::None, first.probes));
}

#[test]
fn files_and_sleeps_do_not_hold_up_the_next_run() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    let mut debugger = Debugger::new(&target(&program, &["@@"]), LIMITS).unwrap();
    let statuses: Vec<_> =
        run_batch(&mut debugger, &["o", "o", "s"]).into_iter().map(|run| run.status).collect();
    assert_eq!(statuses, [Status::Exited(0), Status::Exited(0), Status::Exited(9)]);
    assert!(!Path::new("/tmp/behaviours-output").exists());
}

#[test]
fn an_observation_has_output_and_blocks_from_the_start() {
    let program = program!("behaviours.c", "-pthread", "-ldl");
    let binary = Binary::open(program.path()).unwrap();
    let address = |name| binary.function_named(name).unwrap().address;
    let blocks = [blocks_of(program.path())];
    let mut debugger = Debugger::new(&target(&program, &["@@"]), LIMITS).unwrap();

    let before = debugger.blocks_before_input(b"c", &blocks).unwrap().remove(0);
    assert!(before.contains(&address("main")) && !before.contains(&address("work")));
    let seen = debugger.observe(b"t", &blocks).unwrap();
    assert_eq!((seen.status, &*seen.stdout), (Status::Exited(0), &b"started\nworked\n"[..]));
    assert!(before.iter().chain([&address("work")]).all(|block| seen.blocks[0].contains(block)));
    assert!(!seen.blocks[0].contains(&address("fault")));
    assert!(debugger.observe(b"c!", &blocks).unwrap().blocks[0].contains(&address("fault")));
}

#[test]
fn a_program_that_needs_lazy_binding_gets_it() {
    let program = program!(
        "unbound.c",
        "-fPIC",
        "-Wl,-z,lazy,--unresolved-symbols=ignore-all,--export-dynamic"
    );
    let mut debugger = Debugger::new(&target(&program, &[]), LIMITS).unwrap();
    assert_eq!(debugger.run(b"\x03").unwrap().status, Status::Exited(3));
}

#[test]
fn an_argument_is_the_input_up_to_its_first_zero_byte() {
    let target = Target::new(vec!["echo".into(), "<@@>".into()], Some(Source::Argv)).unwrap();
    let mut debugger = Debugger::new(&target, LIMITS).unwrap();
    assert_eq!(debugger.observe(b"a \xff\0b", &[]).unwrap().stdout, b"<a \xff>\n");
    assert_eq!(debugger.run(&[b'x'; 200_000]).unwrap().status, Status::Exited(0));
}
