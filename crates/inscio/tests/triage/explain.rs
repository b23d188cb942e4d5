//! `inscio findings`, with names and with an id.

use std::fs;
use std::process::Command;

use inscio_testkit::{program, tool};
use serde_json::json;

use crate::{Case, POKE, Ran, ZERO, influence, line_with};

#[test]
fn each_fault_has_its_access_its_class_and_its_input_bytes() {
    let faults: [(&[u8], _, _, _); 8] = [
        (POKE, "DestAv", json!("write"), ("address", json!([[8, 16]]))),
        (b"NULL", "SourceAvNearNull", json!("read"), ("address", json!([]))),
        (b"CALLAAAAAAAA", "CallAv", json!("execute"), ("target", json!([[4, 12]]))),
        (b"BACKAAAAAAAA", "ReturnAv", json!("execute"), ("target", json!([[4, 12]]))),
        (b"BACK\0\0\0\x70\0\0\0\0", "SegFaultOnPc", json!("execute"), ("target", json!([[4, 12]]))),
        (b"SIDE....AAAAAAAA", "DestAv", json!("write"), ("address", json!([[8, 16]]))),
        (ZERO, "FPE", json!(null), ("divisor", json!([[6, 7]]))),
        (b"COPY\0\0\0\x70", "", json!(""), ("size", json!([[4, 8]]))),
    ];
    for (input, class, access, (on, bytes)) in faults {
        let explanation = Case::faults(&[input]).explain(input);
        assert_eq!(influence(&explanation, on), &bytes, "{explanation:#}");
        assert_eq!(explanation["gaps"], json!([]), "{explanation:#}");
        // Whether a long copy first fails to read or to write depends on the C library.
        if !class.is_empty() {
            assert_eq!(explanation["severity"]["class"], class, "{explanation:#}");
            assert_eq!(explanation["access"]["kind"], access, "{explanation:#}");
        }
    }
}

#[test]
fn endings_with_no_bad_operand_have_their_classes_and_demangled_names() {
    let smashing = [b'S'; 80];
    let endings: [(&[u8], _, _); 5] = [
        (b"T", "AbortSignal", "image::Reader::next(char const*)"),
        (b"R", "StackOverflow", "recurse(int)"),
        (&smashing, "stack-buffer-overflow(write)", "copy(char const*)"),
        (b"F", "DestAvNearNull", "in_child()"),
        (b"I", "BadInstruction", "give_up()"),
    ];
    let program = program!("endings.cpp", "-fstack-protector-all", "-U_FORTIFY_SOURCE");
    let case = Case::new(program, &endings.map(|ending| ending.0));
    case.fuzz(&[], &["./endings".as_ref(), "@@".as_ref()]);
    for (input, class, function) in endings {
        let explanation = case.explain(input);
        assert_eq!(explanation["severity"]["class"], class, "{explanation:#}");
        assert!(explanation["summary"].as_str().unwrap().contains(function), "{explanation:#}");
        let gaps = explanation["gaps"].to_string();
        assert!(
            explanation["registers"][4]["name"] == "rsp"
                || input == smashing && gaps.contains("registers")
        );
    }
    assert_eq!(case.explain(b"F")["gaps"], json!([]));
}

#[test]
fn an_explanation_says_if_its_trace_ends_before_the_fault() {
    let case = Case::new(program!("endings.cpp"), &[b"P"]);
    case.fuzz(&[], &["./endings".as_ref(), "@@".as_ref()]);
    assert!(case.explain(b"P")["gaps"][0].as_str().unwrap().contains("snapshot cannot undo"));
}

#[test]
fn a_finding_is_shown_with_its_instruction_registers_and_source_line() {
    let case = Case::faults(&[POKE]);
    let line = format!("faults.c:{}", line_with("the bad write"));
    case.run("findings", &[]).exits(0).prints(&format!("poke at {line}"));
    let ran = case.run("findings", &[&case.finding(POKE).id[..6]]).exits(0);
    let marked = ran.stdout.lines().find(|line| line.contains("=>")).unwrap();
    assert!(marked.contains("mov dword ptr [r"), "{marked}");
    ran.prints("a write of 4 bytes at 0x76543210 fails")
        .prints("EXPLOITABLE (DestAv)")
        .prints("the address comes from input bytes 8..16")
        .prints(" 0x0000000076543210")
        .prints("in wild_write, inlined poke at /")
        .prints(&line);
}

#[test]
fn a_stripped_function_is_shown_by_its_start_until_its_debug_file_is_there() {
    let Some(objcopy) = tool("objcopy") else { return };
    let case = Case::new(program!("faults.c", "-g"), &[POKE]);
    let objcopy = |words: &[&str]| {
        Ran::of(Command::new(&objcopy).current_dir(case.program.folder()).args(words)).exits(0)
    };
    objcopy(&["--only-keep-debug", "--compress-debug-sections", "faults", "faults.debug"]);
    objcopy(&["--strip-all", "--add-gnu-debuglink=faults.debug", "faults"]);
    case.fuzz(&[], &["./faults".as_ref(), "@@".as_ref()]);

    let named = case.findings()[0]["frames"][0].take();
    assert_eq!(named["function"], "wild_write");
    assert_eq!(named["source"]["line"], line_with("the bad write"));

    fs::remove_file(case.path("faults.debug")).unwrap();
    let stripped = case.findings()[0]["frames"][0].take();
    let start = named["function_address"].as_str().unwrap().replace("0x", "sub_");
    assert_eq!((&stripped["function"], &stripped["source"]), (&json!(start), &json!(null)));
}

#[test]
fn a_program_that_has_changed_or_gone_names_nothing() {
    let case = Case::faults(&[POKE]);
    let id = case.finding(POKE).id;
    fs::copy(program!("faults.c", "-g", "-DFIXED").path(), case.program.path()).unwrap();
    case.run("findings", &[]).exits(0).says("is not the file that the campaign ran");
    assert_eq!(case.findings()[0]["frames"][0]["function"], json!(null));
    case.run("findings", &[&id]).exits(0).prints("did not fail there");

    fs::remove_file(case.program.path()).unwrap();
    case.run("findings", &[&id]).exits(0).prints("program cannot be run");
    case.run("replay", &[&id]).exits(2).says("--program");
}

#[test]
fn a_damaged_or_missing_setup_is_named() {
    let case = Case::faults(&[POKE]);
    let (id, setup) = (case.finding(POKE).id, case.path("out/default/setup.json"));
    for (text, complaint) in [("{\"vers", "cannot be used"), ("{\"version\": 9}", "version 9")] {
        fs::write(&setup, text).unwrap();
        case.run("findings", &[&id]).exits(0).prints(complaint).prints("#0  faults+0x");
        case.run("replay", &[&id]).exits(2).says(complaint);
    }
    fs::remove_file(&setup).unwrap();
    case.run("minimize", &[]).exits(2).says("does not say how to run its program");
}
