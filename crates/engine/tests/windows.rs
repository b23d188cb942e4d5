//! Windows programs under Wine. Both executors must do what the unmodified program does.

#![allow(clippy::unwrap_used)]

use std::ffi::OsString;

use inscio_binary::{Binary, Options};
use inscio_engine::debugger::{Debugger, PlainRunner};
use inscio_engine::heap::{HeapChecker, Misuse};
use inscio_engine::snapshot::Snapshot;
use inscio_engine::{Batch, Executor, Limits, ModuleBlocks, Source, Status, Target};
use inscio_taint::Taint;
use inscio_testkit::{Program, program};

const ACCESS_VIOLATION: u32 = 0xc000_0005;
const ABORTED: u32 = 0x4000_0015;

/// An exit code, or an exception's.
type End = Result<u8, u32>;

fn end(status: &Status) -> End {
    match status {
        Status::Exited(code) => Ok(*code),
        Status::Crashed(fault) => Err(fault.exception.unwrap()),
        other => panic!("{other:?}"),
    }
}

fn target(program: &Program, arguments: &[&str], source: Option<Source>) -> Target {
    let words = [program.path().into()].into_iter().chain(arguments.iter().map(OsString::from));
    Target::new(words.collect(), source).unwrap()
}

fn analyse(program: &Program) -> Binary {
    Binary::open_with(program.path(), &Options::isolated()).unwrap()
}

/// Each input must end as given: unmodified, and from a snapshot with the same output.
fn check(program: &Program, arguments: &[&str], cases: &[(&str, End)]) {
    let (target, limits) = (target(program, arguments, None), Limits::default());
    let mut snapshot = Snapshot::new(&target, limits).unwrap();
    let mut plain = PlainRunner::new(&target).unwrap();
    // Each input runs after the others, so that anything they leak shows.
    let batch: Batch = cases.iter().cycle().take(3 * cases.len()).map(|case| case.0).collect();
    let mut outcomes = Vec::new();
    snapshot.run_batch(&batch, &mut outcomes).unwrap();
    for (index, (input, expected)) in cases.iter().enumerate() {
        let native = plain.run(input.as_bytes(), limits).unwrap();
        assert_eq!(end(&native.status), *expected, "{input}: {native:?}");
        let seen = snapshot.observe(input.as_bytes(), &[]).unwrap();
        assert!(
            seen.status != Status::Finished && end(&seen.status) == *expected,
            "{input}: {seen:?}"
        );
        if expected.is_ok() {
            assert_eq!(
                seen.stdout.escape_ascii().to_string(),
                native.stdout.escape_ascii().to_string()
            );
        } else if !["recurse", "smash"].contains(input) {
            // The one ends anywhere in its cycle, and the other only behind its `ret`.
            assert_eq!(seen.status, native.status, "{input}");
        }
        let mut repeats = outcomes.iter().skip(index).step_by(cases.len());
        assert!(repeats.all(|run| run.status == seen.status), "{input}");

        let (trace, status) =
            snapshot.inspector().unwrap().trace(input.as_bytes(), 1 << 28).unwrap();
        assert_eq!(status, seen.status, "{input}");
        let replay = Taint::of(&trace, input.as_bytes(), Default::default()).summary;
        assert!(replay.instructions > 0 && replay.mismatches == 0, "{input}: {replay:?}");
    }
}

#[test]
fn the_input_arrives_by_every_way() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let cases =
            [("a", Ok(0)), ("", Ok(0)), ("a longer one", Ok(0)), ("poke", Err(ACCESS_VIOLATION))];
        for arguments in
            [&["stdio", "@@"][..], &["read", "@@"], &["large", "@@"], &["map", "@@"], &[]]
        {
            check(&program, arguments, &cases);
        }
    }
}

#[test]
fn an_unhandled_exception_is_a_crash_with_its_code() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let cases = [
            ("divide", Err(0xc000_0094)),
            ("illegal", Err(0xc000_001d)),
            ("break", Err(0x8000_0003)),
            ("abort", Err(ABORTED)),
            ("assert", Err(ABORTED)),
            ("fastfail", Err(0xc000_0409)),
            ("raise", Err(0xe000_1234)),
            ("report", Err(0xe000_1234)),
            ("smash", Err(ACCESS_VIOLATION)),
            ("recurse", Err(0xc000_00fd)),
        ];
        check(&program, &["read", "@@"], &cases);
    }
}

#[test]
fn a_handled_exception_is_no_crash_and_nor_is_an_exit_code() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let cases = [
            ("vectored", Ok(1)),
            ("filter", Ok(1)),
            ("seh", Ok(0)),
            ("status", Ok(5)),
            ("three", Ok(3)),
        ];
        check(&program, &["read", "@@"], &cases);
    }
}

#[test]
fn only_an_uncaught_exception_of_cpp_is_a_crash() {
    for program in program!(for_each_windows: "windows/throws.cpp", "-static") {
        check(
            &program,
            &["@@"],
            &[("caught", Ok(0)), ("exits", Ok(3)), ("uncaught", Err(ABORTED))],
        );
    }
}

#[test]
fn requests_to_the_server_are_answered_in_every_run() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let cases = ["write", "grow", "sleep", "event", "load"].map(|word| (word, Ok(0)));
        check(&program, &["stdio", "@@"], &cases);
        assert!(!std::path::Path::new("written.txt").exists());
    }
}

#[test]
fn a_stack_leads_from_wines_system_calls_back_to_the_program() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let mut plain = PlainRunner::new(&target(&program, &["read", "@@"], None)).unwrap();
        let run = plain.run(b"grow", Limits { memory: 4 << 20, ..Limits::default() }).unwrap();
        assert_eq!(run.status, Status::OutOfMemory);
        assert!(
            run.frames.iter().any(|frame| frame.module == "behaviours.exe"),
            "{:?}",
            run.frames
        );
    }
}

#[test]
fn an_argument_takes_the_debugger() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let target = target(&program, &["argument", "@@"], Some(Source::Argv));
        let (mut executor, reason) =
            inscio_engine::open(&target, Limits::default(), Default::default()).unwrap();
        assert!(reason.is_some());
        assert_eq!(end(&executor.run(b"a").unwrap().status), Ok(0));
        assert_eq!(end(&executor.run(b"abort").unwrap().status), Err(ABORTED));
        assert!(executor.probes_seen() > 0);
    }
}

#[test]
fn threads_wait_for_each_other_and_leave_nothing_to_the_next_run() {
    let words = [
        "thread",
        "worker",
        "mutex",
        "timer",
        "registry",
        "condition",
        "call",
        "pool",
        "suspend",
        "terminate",
    ];
    let crashes = ["thread!", "worker!"].map(|word| (word, Err(ACCESS_VIOLATION)));
    let cases: Vec<_> = words.map(|word| (word, Ok(0))).into_iter().chain(crashes).collect();
    for program in program!(for_each_windows: "windows/objects.c") {
        check(&program, &["@@"], &cases);
        let target = target(&program, &["@@"], None);
        let mut snapshot = Snapshot::new(&target, Limits::default()).unwrap();
        assert_eq!(snapshot.run(b"deadlock").unwrap().status, Status::Finished);
    }
}

#[test]
fn a_plain_run_finds_the_registry_as_the_first_did() {
    for program in program!(for_each_windows: "windows/objects.c") {
        let mut plain = PlainRunner::new(&target(&program, &["@@"], None)).unwrap();
        for _ in 0..2 {
            assert_eq!(plain.run(b"registry", Limits::default()).unwrap().stdout, b"1 0 1 258\r\n");
        }
    }
}

#[test]
fn a_stack_comes_from_the_unwind_data_and_both_executors_hit_the_same_blocks() {
    for program in program!(for_each_windows: "windows/behaviours.c") {
        let (target, binary) = (target(&program, &["read", "@@"], None), analyse(&program));
        let map = [ModuleBlocks { path: program.path().into(), starts: binary.block_starts() }];
        let mut snapshot = Snapshot::new(&target, Limits::default()).unwrap();
        let mut debugger = Debugger::new(&target, Limits::default()).unwrap();
        let [fast, slow] =
            [snapshot.observe(b"a", &map).unwrap(), debugger.observe(b"a", &map).unwrap()];
        assert!(!fast.blocks[0].is_empty() && fast == slow);

        let Status::Crashed(fault) = snapshot.run(b"poke").unwrap().status else {
            panic!("no crash")
        };
        for (frame, name) in fault.frames.iter().zip(["poke", "poke_below", "main"]) {
            let function =
                binary.functions().iter().rfind(|it| it.address <= frame.address).unwrap();
            assert_eq!(
                (&*frame.module, function.label().split('.').next()),
                ("behaviours.exe", Some(name))
            );
        }
        assert_eq!(fault.frames.last().unwrap().module, "ntdll.dll");
        let own: Vec<_> =
            snapshot.modules().iter().filter(|it| !it.is_runtime()).map(|it| &it.name).collect();
        assert_eq!(own, ["behaviours.exe"]);
    }
}

#[test]
fn the_heaps_of_windows_and_of_the_c_runtime_are_checked() {
    use Misuse::{DoubleFree, Overflow, Underflow, UseAfterFree};
    let cases = [
        ('a', Overflow),
        ('b', Underflow),
        ('c', UseAfterFree),
        ('d', DoubleFree),
        ('e', Overflow),
        ('f', Overflow),
    ];
    for program in program!(for_each_windows: "windows/heap.c", "-s", "-fno-builtin") {
        let (target, limits) = (target(&program, &["@@"], None), Limits::default());
        let mut checker = HeapChecker::new(&target, b"zh", limits).unwrap();
        assert_eq!(checker.obstacle().unwrap(), None);
        for (letter, misuse) in cases {
            for input in ['c', 'h'].map(|allocator| format!("{letter}{allocator}")) {
                let run = checker.run(input.as_bytes(), limits).unwrap();
                let [error] = &run.errors[..] else { panic!("{input}: {run:#?}") };
                assert_eq!((error.misuse, error.block.as_ref().unwrap().size), (misuse, 21));
                assert!(error.frames.iter().any(|it| it.module == "heap.exe"), "{error:?}");
            }
        }
        let good = checker.run(b"zh", limits).unwrap();
        assert_eq!((good.status, good.errors), (Status::Exited(0), vec![]));
    }
}
