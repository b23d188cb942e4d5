//! What only a Windows program has: its heap, Winsock, its way to start a process, windows, and DLLs.

use std::process::Command;

use inscio_process::MESSAGE_SEPARATOR;
use inscio_testkit::{Program, program};
use serde_json::Value;

use crate::{Bench, Ran};

const ON_SNAPSHOT: &str = "on the snapshot executor";

/// The lowest byte of an access violation's code, with which Wine exits.
const VIOLATION: i32 = 5;

fn programs() -> Vec<Program> {
    program!(for_each_windows: "windows.c", "-lws2_32")
}

impl Bench {
    /// Runs the reproducer of `finding` under Wine as a user has it.
    fn reproduce_under_wine(&self, finding: &Value) -> Ran {
        let script = self.path(finding["reproducer"].as_str().expect("a reproducer"));
        let mut command = Command::new(script.join("reproduce.sh"));
        Ran::of(command.env("WINEPREFIX", concat!(env!("CARGO_TARGET_TMPDIR"), "/wine")))
    }

    fn stays_on_the_snapshot(&self) {
        let progress = self.stats();
        assert_eq!((&*progress["debugger_execs"], &*progress["self_check_failures"]), ("0", "0"));
    }
}

#[test]
fn a_byte_beyond_a_block_is_found_and_wine_sees_it_too() {
    for program in program!(for_each_windows: "windows.c", "-lws2_32", "-DHEAP") {
        let bench = Bench::new(program, &[("good", b"FINE")]);
        bench.finds_a_crash("", &["file", "@@"]).says("but not the stack");
        let found = bench.explained("heap-overflow");
        assert_eq!(found["confirmed_by"], "heap-check");
        assert_eq!(found["explanation"]["gaps"], serde_json::json!([]), "{found:#}");
        bench.reproduce_under_wine(&found).exits(1).says("invalid block tail");
    }
}

#[test]
fn a_winsock_server_is_fuzzed_from_the_snapshot() {
    let conversation = [b"HELO", MESSAGE_SEPARATOR, b"FINE"].concat();
    for (program, ways) in programs().into_iter().zip([&["tcp", "udp"][..], &["threads"]]) {
        let bench = Bench::new(program, &[("good", &conversation)]);
        for way in ways {
            bench.finds_a_crash("", &[way]).says(ON_SNAPSHOT);
            bench.stays_on_the_snapshot();
        }
    }
}

#[test]
fn a_crash_in_a_child_process_is_confirmed() {
    for (program, way) in programs().into_iter().zip(["later-child", "child"]) {
        let bench = Bench::new(program, &[("good", b"FINE"), ("bad", b"POKE")]);
        bench.finds_a_crash("", &[way, "@@"]);
        assert_eq!(bench.explained("segmentation-fault")["frames"][0]["function"], "parse");
        let killed = bench.inscio("run -i in/good -- ./windows.exe killer @@");
        assert!(format!("{killed:?}").contains("exits with status 0"), "{killed:?}");
    }
}

#[test]
fn a_window_ends_its_run_by_waiting_and_its_message_boxes_are_answered() {
    for (program, way) in programs().into_iter().zip(["later-window", "window"]) {
        let bench = Bench::new(program, &[("good", b"FINE"), ("bad", b"POKE")]);
        bench.fuzz_with("-i in -E 50 --fail-on-finding", &[way, "@@"]).exits(1).says(ON_SNAPSHOT);
        bench.stays_on_the_snapshot();
        assert!(bench.saved("hangs").is_empty());
    }
}

#[test]
fn a_dll_is_fuzzed_with_no_program() {
    for library in program!(for_each_windows: "windows.c", "-shared", "-DLIBRARY") {
        let bench = Bench::new(library, &[("good", b"FINE")]);
        let fuzz = |calls: &str| {
            bench.remove_campaign();
            bench.inscio(&format!("fuzz -j 1 -i in -E 2000000 --stop-on-finding --fail-on-finding --library windows.dll {calls}"))
        };
        for calls in
            ["--function parse", "--call r=open_reader(5,\"name\") --call feed(r,data,&size)"]
        {
            fuzz(calls).exits(1).says(ON_SNAPSHOT);
            let found = bench.explained("segmentation-fault");
            assert_eq!(found["frames"][0]["module"], "windows.dll");
            bench.reproduce_under_wine(&found).exits(VIOLATION);
        }
        fuzz("--function absent").exits(2).says("has no function absent");
        fuzz("--function fill").exits(2).says("it fills its first argument");
    }
}
