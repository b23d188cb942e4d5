//! Findings that the heap checker makes or explains.

use std::fs;

use inscio_testkit::{program, tool};
use serde_json::{Value, json};

use crate::{Case, Ran, influence, line_with, text_of};

/// Three blocks and an index into each. Only the second index is at its block's end.
const OVER: &[u8] = b"OVER\x30\x11\x20.\x11\x11\x11. and a tail";

/// After a campaign that has had time to check its samples.
fn checked(sample: &[u8]) -> Case {
    let case = Case::new(program!("faults.c", "-g"), &[sample]);
    let options = ["--mode", "input", "-V", "30", "--stop-on-finding"];
    case.fuzz(&options, &["./faults".as_ref(), "@@".as_ref()]);
    case
}

fn has_line(stack: &Value, text: &str) -> bool {
    stack.as_array().expect("a stack").iter().any(|it| it["source"]["line"] == line_with(text))
}

#[test]
fn the_one_bad_execution_is_explained_with_its_index_and_its_blocks_size() {
    let case = checked(OVER);
    let explanation = case.explain(OVER);
    assert_eq!(explanation["severity"]["class"], "heap-buffer-overflow(write)");
    assert_eq!(explanation["gaps"], json!([]), "{explanation:#}");
    assert_eq!(influence(&explanation, "block-size"), &json!([[5, 6]]));
    let address = influence(&explanation, "address").as_array().unwrap();
    assert!(address.contains(&json!([9, 10])), "{explanation:#}");
    assert!(has_line(&explanation["block"]["allocated"], "the allocation"), "{explanation:#}");
    case.run("findings", &[&case.finding(OVER).id])
        .prints("a write of 1 byte runs past the end of a block of 17 bytes, at offset 17")
        .prints("the block was allocated");
}

#[test]
fn a_use_after_free_shows_the_free() {
    let explanation = checked(b"GONE").explain(b"GONE");
    assert_eq!(explanation["severity"]["class"], "heap-use-after-free(read)");
    assert!(has_line(&explanation["block"]["freed"], "the free"), "{explanation:#}");
    assert_eq!(explanation["gaps"], json!([]), "{explanation:#}");
}

#[test]
fn a_copy_that_is_too_long_shows_the_call_and_the_size() {
    let explanation = checked(b"MOVE\x19").explain(b"MOVE");
    assert_eq!(influence(&explanation, "size"), &json!([[4, 5]]));
    let code = explanation["code"].as_array().unwrap();
    let marked = code.iter().find(|line| line["is_marked"] == true).unwrap();
    assert!(marked["text"].as_str().unwrap().contains("memcpy"), "{marked}");
}

#[test]
fn a_crash_is_shown_after_the_misuse_that_causes_it() {
    let case = Case::faults(&[b"RUIN\x28"]);
    let explanation = case.explain(b"RUIN");
    assert_eq!(explanation["stack"][0]["function"], "spill", "{explanation:#}");
    assert_eq!(explanation["crash"]["stack"][0]["function"], "null_read", "{explanation:#}");
    assert_eq!(explanation["gaps"], json!([]), "{explanation:#}");
}

#[test]
fn a_silent_finding_is_replayed_minimized_and_checked_for_a_fix() {
    let case = checked(OVER);
    let found = case.finding(OVER);
    case.run("replay", &[&found.id]).exits(0).prints("under the detectors").prints("reproduces");
    let (rebuilt, fixed) = (program!("faults.c", "-O1"), program!("faults.c", "-DFIXED"));
    case.run("replay", &["--all", "--program", text_of(rebuilt.path())]).exits(1);
    case.run("replay", &["--all", "--program", text_of(fixed.path())]).exits(0);

    case.run("minimize", &[&found.id]).exits(0);
    // Blocks of no bytes are too short for any index.
    assert_eq!(fs::read(&found.input).unwrap(), b"OVER");
}

#[test]
fn valgrind_reproduces_a_silent_finding() {
    if tool("valgrind").is_some() {
        let case = checked(OVER);
        Ran::of(&mut case.finding(OVER).script()).exits(99).says("Invalid write of size 1");
    }
}

#[test]
fn gdb_stops_before_the_bad_execution() {
    if tool("gdb").is_some() {
        let case = checked(OVER);
        let id = case.finding(OVER).id;
        case.run("replay", &[&id, "--gdb", "--", "-nx", "-batch", "-ex", "print round"])
            .exits(0)
            .says("does not fail there by itself")
            .prints("$1 = 1");
    }
}
