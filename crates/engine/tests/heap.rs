//! The heap checker sees each misuse to the byte, and nothing in good code.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use inscio_engine::heap::HeapAccess::{Free, Read, Write};
use inscio_engine::heap::Misuse::{DoubleFree, InvalidFree, Overflow, Underflow, UseAfterFree};
use inscio_engine::heap::{HeapAccess, HeapChecker, Misuse};
use inscio_engine::{Limits, Status, Target};
use inscio_testkit::{Program, program, tool};

/// An input, its misuse, and the block's size with the first bad byte's offset.
type Case = (&'static str, Misuse, HeapAccess, Option<(u64, i64)>);

const CASES: [Case; 19] = [
    ("a", Overflow, Write, Some((21, 21))),
    ("b", Overflow, Read, Some((21, 21))),
    ("c", Underflow, Write, Some((21, -1))),
    ("d", UseAfterFree, Write, Some((21, 3))),
    ("e", DoubleFree, Free, Some((21, 0))),
    ("f", InvalidFree, Free, Some((21, 1))),
    ("g", InvalidFree, Free, None),
    ("h", Overflow, Read, Some((21, 21))),
    ("i", Overflow, Read, Some((21, 21))),
    ("j", Overflow, Write, Some((21, 21))),
    ("k", Overflow, Write, Some((20, 20))),
    ("l", Overflow, Write, Some((10, 10))),
    ("m23", Overflow, Write, Some((21, 21))),
    ("n", Overflow, Read, Some((21, 21))),
    ("o", UseAfterFree, Write, Some((21, 0))),
    ("p", Overflow, Write, Some((1 << 20, 1 << 20))),
    ("q", Overflow, Write, Some((21, 1 << 32))),
    ("r", Overflow, Write, Some((21, 21))),
    ("s", UseAfterFree, Write, Some((1 << 20, 500_000))),
];
const GOOD: &str = "z";

fn checker(program: &Program) -> HeapChecker {
    let target = Target::new(vec![program.path().into(), "@@".into()], None).unwrap();
    HeapChecker::new(&target, GOOD.as_bytes(), Limits::default()).unwrap()
}

#[test]
fn each_misuse_is_one_error_and_good_code_has_none() {
    for program in [
        program!(for_each_width: "heap.cpp", "-s"),
        program!(for_each_width: "heap.cpp", "-static", "-pthread"),
    ]
    .into_iter()
    .flatten()
    {
        let mut checker = checker(&program);
        assert_eq!(checker.obstacle().unwrap(), None);
        let batch = CASES.iter().flat_map(|case| [case.0, GOOD]).collect();
        let runs = checker.run_batch(&batch, Limits::default()).unwrap();
        for (&(input, misuse, access, block), [bad, good]) in CASES.iter().zip(runs.as_chunks().0) {
            let [error] = &bad.errors[..] else { panic!("{input}: {bad:#?}") };
            let missed = error.block.as_ref().map(|block| (block.size, block.offset));
            // No 32-bit index goes that far.
            let block =
                if program.is_32_bit() && input == "q" { Some((21, 1 << 19)) } else { block };
            assert_eq!((error.misuse, error.access, missed), (misuse, access, block), "{input}");
            assert_eq!((&good.status, &good.errors[..]), (&Status::Exited(0), &[][..]));
        }
    }
}

#[test]
fn a_second_run_tells_where_the_block_was_allocated_and_freed() {
    let program = program!("heap.cpp", "-s");
    let (mut checker, limits) = (checker(&program), Limits::default());
    let run = checker.run(b"d", limits).unwrap();
    let error = checker.detail(b"d", limits, &run, 0).unwrap().unwrap();
    let block = error.block.unwrap();
    let places = [&block.allocated[1], &block.freed[1], &error.frames[0]];
    assert!(places.iter().all(|place| place.module == "heap"), "{places:?}");
    assert!(places[0] != places[1] && places[1].address <= places[2].address, "{places:?}");
    assert_eq!(checker.detail(GOOD.as_bytes(), limits, &run, 0).unwrap(), None);
}

#[test]
fn a_stripped_static_program_is_checked_too() {
    let mut checker = checker(&program!("heap.cpp", "-static", "-pthread", "-s"));
    assert_eq!(checker.obstacle().unwrap(), None);
    assert_eq!(checker.run(GOOD.as_bytes(), Limits::default()).unwrap().errors, []);
    assert_eq!(checker.run(b"a", Limits::default()).unwrap().errors.len(), 1);
}

#[test]
fn valgrind_agrees() {
    let Some(valgrind) = tool("valgrind") else { return };
    let program = program!("heap.cpp");
    let file = program.folder().join("input");
    for input in CASES.iter().map(|case| case.0).chain([GOOD]) {
        std::fs::write(&file, input).unwrap();
        let mut command = Command::new(&valgrind);
        command.args(["-q", "--undef-value-errors=no"]).arg(program.path()).arg(&file);
        let said = String::from_utf8(command.output().unwrap().stderr).unwrap();
        let complains = said.contains("Invalid ") || said.contains("unaddressable");
        assert_eq!(complains, input != GOOD, "{input}: {said}");
    }
}
