//! The heap checker holds an instruction only to the bytes that it really touches.

#![allow(clippy::unwrap_used)]

use std::process::Command;

use inscio_engine::heap::HeapChecker;
use inscio_engine::{Limits, Status, Target};
use inscio_testkit::{program, skip, tool};

/// An input of `wide.c`, and the first byte outside the block of 20 that it touches.
type Case = (&'static str, Option<i64>);

const AVX2: &[Case] = &[
    ("l 0 0x1f", None),
    ("l 0 0x3f", Some(20)),
    ("l 0 0x81", Some(28)),
    ("l -8 0x7c", None),
    ("l -8 0x7e", Some(-4)),
    ("l 4096 0", None),
    ("s 12 3", None),
    ("s 12 4", Some(20)),
    ("q 0 3", None),
    ("q 0 7", Some(20)),
    ("b 0 159", None),
    ("b 0 160", Some(20)),
    ("b 40 -161", None),
    ("B -16 128", None),
    ("B 0 -1", Some(-1)),
    ("v -16 0", None),
    ("v 16 0", None),
    ("v 0 0", Some(20)),
    ("v 48 0", Some(48)),
    ("w 16 0", Some(20)),
    ("r 16 0", None),
    ("r 17 0", Some(20)),
    ("h 24 0", None),
];

/// valgrind takes `maskmovdqu` for a load and a store of all 16 bytes.
const BYTE_MASKS: &[Case] = &[("m 10 0x3ff", None), ("m 10 0x801", Some(21))];

const AVX512: &[Case] = &[
    ("L 0 0xfffff", None),
    ("L 0 0x10000000001", Some(40)),
    ("S 0 0xff001f", None),
    ("S 0 0x20", Some(20)),
    ("C 0 0xf100", None),
    ("C 0 0xf300", Some(20)),
];

#[test]
fn only_the_bytes_that_are_touched_count() {
    if !is_x86_feature_detected!("avx2") {
        return skip("the processor lacks AVX2");
    }
    let program = program!("wide.c");
    let target = Target::new(vec![program.path().into(), "@@".into()], None).unwrap();
    let mut checker = HeapChecker::new(&target, b"h 0 0", Limits::default()).unwrap();
    let widest = if is_x86_feature_detected!("avx512bw") { AVX512 } else { &[] };
    for (input, bad) in [AVX2, BYTE_MASKS, widest].concat() {
        let run = checker.run(input.as_bytes(), Limits::default()).unwrap();
        let offsets = run.errors.iter().map(|error| error.block.as_ref().unwrap().offset);
        let seen = (run.status.clone(), Vec::from_iter(offsets));
        assert_eq!(seen, (Status::Exited(0), Vec::from_iter(bad)), "{input}");
    }
}

#[test]
fn valgrind_agrees() {
    if !is_x86_feature_detected!("avx2") {
        return skip("the processor lacks AVX2");
    }
    let Some(valgrind) = tool("valgrind") else { return };
    let program = program!("wide.c");
    let file = program.folder().join("input");
    for (input, bad) in AVX2 {
        std::fs::write(&file, input).unwrap();
        let mut command = Command::new(&valgrind);
        // It would drop a load whose result is not used.
        command.args(["-q", "--undef-value-errors=no", "--px-default=allregs-at-each-insn"]);
        let output = command.arg("--redzone-size=64").arg(program.path()).arg(&file).output();
        let said = String::from_utf8(output.unwrap().stderr).unwrap();
        assert_eq!(said.contains("Invalid "), bad.is_some(), "{input}: {said}");
    }
}
