//! `inscio replay`.

use inscio_testkit::{program, tool};
use serde_json::json;

use crate::{Case, POKE, Ran, ZERO, influence, text_of};

#[test]
fn a_fix_is_checked_with_an_exit_status() {
    let case = Case::faults(&[POKE, ZERO]);
    let (poke, zero) = (case.finding(POKE).id, case.finding(ZERO).id);
    case.run("replay", &[&poke]).exits(0).prints("reproduces");
    case.run("replay", &["--all"]).exits(1).prints("2 of 2 still fail");

    // The division is left, at another address.
    let fixed = program!("faults.c", "-DFIXED", "-O0");
    let ran = case.run("replay", &["--all", "--json", "--program", text_of(fixed.path())]).exits(1);
    let replays = ran.json()["replays"].take();
    let of = |id: &str| replays.as_array().unwrap().iter().find(|it| it["id"] == id).unwrap();
    assert_eq!((&of(&poke)["result"], &of(&zero)["result"]), (&json!("passes"), &json!("other")));
    assert_eq!(of(&zero)["other"]["kind"], "arithmetic-error");

    std::fs::remove_file(case.finding(ZERO).input).unwrap();
    case.run("replay", &["--all", "--program", text_of(fixed.path())]).exits(0).prints("0 of 1");
}

#[test]
fn a_build_that_cannot_read_its_input_is_no_fix() {
    let case = Case::faults(&[POKE]);
    case.run("replay", &["--all", "--program", "true"]).exits(2).says("never read its input");
    case.run("replay", &["--all", "--program", "/no/such/build"]).exits(2).says("/no/such/build");
}

#[test]
fn an_id_must_name_one_finding() {
    let case = Case::faults(&[POKE, ZERO]);
    case.run("replay", &["xyz"]).exits(2).says("no finding has the id xyz");
    case.run("replay", &[""]).exits(2).says("2 findings");
    case.run("replay", &[]).exits(2).says("<ID>");
}

#[test]
fn a_finding_with_no_input_is_repeated_and_explained_in_memory() {
    let case = Case::new(program!("unreachable.c"), &[]);
    let options = ["--mode", "in-place", "--function", "pick", "-E", "3000"];
    case.fuzz(&options, &["./unreachable".as_ref(), "@@".as_ref()]);
    let finding = case.findings().swap_remove(0);
    assert_eq!(finding["input"], json!(null));
    let id = finding["id"].as_str().unwrap();

    let replay = case.run("replay", &[id, "--json"]).exits(0).json()["replays"][0].take();
    assert_eq!((&replay["way"], &replay["result"]), (&json!("in-memory"), &json!("same")));
    let explanation = case.explain_id(id);
    assert_eq!(explanation["severity"]["class"], "SourceAv");
    let first_byte = influence(&explanation, "address")[0][0].as_u64().unwrap();
    assert!(first_byte >= explanation["payload_offset"].as_u64().unwrap());
    case.run("replay", &[id, "--gdb"]).exits(2).says("seen only in memory");
    case.run("minimize", &[id]).exits(2).says("seen only in memory");
}

#[test]
fn gdb_starts_at_the_fault_in_the_thread_that_has_it() {
    if tool("gdb").is_none() {
        return;
    }
    let in_thread = b"SIDE....AAAAAAAA";
    for (input, caller) in [(POKE, "in parse"), (in_thread, "in in_thread")] {
        let case = Case::faults(&[input]);
        let id = case.finding(input).id;
        case.run("replay", &[&id, "--gdb", "--", "-nx", "-batch", "-ex", "backtrace"])
            .exits(0)
            .says("stopped where it fails")
            .prints("#0  poke")
            .prints(caller);
    }
}

#[test]
fn gdb_stops_a_panic_at_its_start_or_else_at_its_exit() {
    let (Some(rustc), Some(_)) = (tool("rustc"), tool("gdb")) else { return };
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../findings/tests/programs/panics.rs");
    let builds = [("none", "where it fails", "panics::main"), ("symbols", "as it exits", "exit")];
    for (stripped, note, frame) in builds {
        let case = Case::new(program!("faults.c"), &[b"\0", b"z"]);
        let mut compile = std::process::Command::new(&rustc);
        compile.args([source, "-C", &format!("strip={stripped}"), "-o"]).arg(case.path("panics"));
        Ran::of(&mut compile).exits(0);
        case.fuzz(&[], &["./panics".as_ref()]);
        let id = case.finding(b"").id;
        assert_eq!(case.explain_id(&id)["severity"]["class"], "RustPanic");
        let ran = case.run("replay", &[&id, "--gdb", "--", "-nx", "-batch", "-ex", "backtrace"]);
        ran.exits(0).says(note).prints(frame);
    }
}

#[test]
fn a_hang_repeats_wherever_it_is_stopped() {
    let case = Case::new(program!("wanders.c", "-O0"), &[b"V"]);
    case.fuzz(
        &["-t", "50", "-E", "2000", "--mode", "input"],
        &["./wanders".as_ref(), "@@".as_ref()],
    );
    let replays = case.run("replay", &["--all", "--json"]).exits(1).json()["replays"].take();
    let replays = replays.as_array().unwrap();
    assert!(replays.iter().all(|it| it["kind"] == "hang" && it["result"] == "same"), "{replays:?}");
}

#[test]
fn gdb_stops_a_hang_in_its_loop_and_a_memory_hog_at_its_request() {
    if tool("gdb").is_none() {
        return;
    }
    let case = Case::new(program!("greedy.c", "-g"), &[b"x"]);
    let options = ["--mode", "input", "-E", "50000", "-t", "50", "-m", "64"];
    case.fuzz(&options, &["./greedy".as_ref(), "@@".as_ref()]);
    let found = case.run("findings", &["--json"]).exits(0).json();
    for (kind, frame) in [("hangs", "spin ("), ("out_of_memory", "in hoard (")] {
        let id = found[kind][0]["id"].as_str().unwrap_or_else(|| panic!("no {kind} in {found:#}"));
        let ran = case.run("replay", &[id, "--gdb", "--", "-nx", "-batch", "-ex", "backtrace"]);
        ran.exits(0).prints(frame);
    }
}
