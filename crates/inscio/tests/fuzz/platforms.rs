//! Windows programs under Wine, and 32-bit ones, from the campaign to the report.

use std::fs;
use std::process::Stdio;

use inscio_testkit::{program, refuse_namespaces};
use serde_json::Value;

use crate::{Bench, Ran, wait_until};

impl Bench {
    pub(crate) fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.inscio(words).exits(0).stdout).expect("JSON")
    }

    /// The confirmed finding of `kind`, explained.
    pub(crate) fn explained(&self, kind: &str) -> Value {
        let all = self.json("findings inscio-out --json")["findings"].take();
        let is_it = |it: &&Value| it["kind"] == kind && it["status"] == "confirmed";
        let found = all.as_array().expect("a list").iter().find(is_it);
        let id =
            found.and_then(|it| it["id"].as_str()).unwrap_or_else(|| panic!("no {kind}: {all}"));
        self.json(&format!("findings inscio-out {id} --json"))["findings"][0].take()
    }
}

fn functions(finding: &Value) -> Vec<&str> {
    let frames = finding["frames"].as_array().expect("a list");
    frames.iter().filter_map(|frame| frame["function"].as_str()).collect()
}

#[test]
fn a_windows_crash_is_confirmed_explained_and_replayed() {
    let Some(program) = program!(for_windows: "portable.c") else { return };
    // The failing inputs are samples, so that nothing here depends on the search.
    let samples: [(&str, &[u8]); 3] =
        [("good", b"FINE\0\0\0\0"), ("abort", b"STOP"), ("poke", b"POKE\x10\0\0\0")];
    let bench = Bench::new(program, &samples);
    let ran = bench.fuzz("-i in -E 2000").exits(0);
    ran.says("on the snapshot executor");
    let poke = bench.explained("segmentation-fault");
    assert_eq!(
        (&poke["exception"], &poke["confirmed_by"]),
        (&"0xC0000005".into(), &"plain-run".into())
    );
    assert_eq!(functions(&poke)[..3], ["poke", "parse", "main"]);
    assert!(poke["frames"][0]["address"].as_str().unwrap().starts_with("0x1400"));
    let influences = poke["explanation"]["influences"].to_string();
    assert!(influences.contains(r#""input":[[4,"#), "{influences}");
    let abort = bench.explained("abort");
    assert_eq!(abort["explanation"]["gaps"], serde_json::json!([]));

    assert!(bench.inscio("replay inscio-out --all").exits(1).stdout.contains("2 of 2 still fail"));
    bench.inscio("report inscio-out").exits(0);
    let page = fs::read_to_string(bench.path("inscio-out/report.html")).unwrap();
    assert!(page.contains("0xC0000005") && page.contains("portable.exe"));

    assert!(!bench.inscio("status inscio-out").exits(0).stdout.contains("ntdll"));

    let taint = bench.json("taint --json -i in/good -- ./portable.exe @@");
    assert!(taint["functions"].as_array().unwrap().iter().any(|it| it["name"] == "parse"));
    let cover = bench.json("cover --json -i in/good -- ./portable.exe @@")["modules"].take();
    assert!(matches!(&cover.as_array().unwrap()[..], [only] if only["module"] == "portable.exe"));
}

#[test]
fn both_ways_of_mutating_in_memory_follow_the_windows_convention() {
    for (bug, mode) in [("-DLATER", "in-place"), ("-DLONGER", "restore")] {
        let Some(program) = program!(for_windows: "two_ways.c", bug) else { return };
        Bench::new(program, &[("sample", b"twelve bytes")]).for_each_seed(|bench| {
            bench.finds_a_crash(&format!("--function sum --mode {mode}"), &["@@"]);
        });
    }
}

#[test]
fn a_dll_beside_the_program_is_covered_and_a_missing_one_is_named() {
    let Some(library) = program!(for_windows: "portable.c", "-s", "-shared", "-DLIBRARY") else {
        return;
    };
    let dll = library.path();
    let Some(program) = program!(for_windows: "portable.c", "-DUSER", dll.to_str().unwrap()) else {
        return;
    };
    let bench = Bench::new(program, &[("good", b"FINE\0\0\0\0")]);
    bench.fuzz("-i in -E 10").exits(2).says("A DLL that it needs is missing");
    fs::copy(dll, bench.path("portable.dll")).unwrap();
    bench.for_each_seed(|bench| {
        bench.finds_a_crash("", &["@@"]);
        let listed = bench.json("findings inscio-out --json").to_string();
        assert!(listed.contains(r#""module":"portable.dll""#), "{listed}");
    });
}

#[test]
fn a_dll_that_is_loaded_after_the_snapshot_is_covered() {
    let Some(library) = program!(for_windows: "portable.c", "-s", "-shared", "-DLIBRARY") else {
        return;
    };
    let Some(program) = program!(for_windows: "portable.c", "-DUSER", "-DLATE") else { return };
    let bench = Bench::new(program, &[("good", b"FINE\0\0\0\0")]);
    for name in ["copy.dll", "portable.dll"] {
        fs::copy(library.path(), bench.path(name)).unwrap();
    }
    let cover = bench.json("cover --json --executor snapshot -i in/good -- ./portable.exe @@");
    let modules = cover["modules"].as_array().unwrap();
    assert!(
        modules.iter().any(|it| it["module"] == "portable.dll" && it["blocks_hit"] != 0),
        "{cover}"
    );
    bench.for_each_seed(|bench| {
        bench.finds_a_crash("--executor snapshot", &["@@"]);
    });
}

#[test]
fn no_wine_process_outlives_a_campaign() {
    let Some(program) = program!(for_windows: "portable.c") else { return };
    let bench = Bench::new(program, &[("good", b"FINE")]);
    let mark = format!("CAMPAIGN={}", bench.path("in").display());
    let marked = || {
        let is_marked = |process: &fs::DirEntry| {
            let environment = fs::read(process.path().join("environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|variable| variable == mark.as_bytes())
        };
        let processes = fs::read_dir("/proc").unwrap().flatten().filter(is_marked);
        processes
            .filter_map(|it| fs::read_to_string(it.path().join("comm")).ok())
            .collect::<String>()
    };
    let mut command = bench.command(&format!("-i in -j 1 --env {mark}"), &["@@"]);
    let mut campaign = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until("it runs", || bench.path("inscio-out/default/fuzzer_stats").exists());
    let running = marked();
    campaign.kill().unwrap();
    campaign.wait().unwrap();
    assert!(running.contains("portable.exe"), "{running}");
    wait_until("all processes are gone", || marked().is_empty());
}

#[test]
fn what_a_windows_program_lacks_is_said_in_a_line() {
    let Some(program) = program!(for_windows: "portable.c") else { return };
    let bench = Bench::new(program, &[]);
    let mut without_wine = bench.command("", &["@@"]);
    Ran::of(without_wine.env("PATH", "/nowhere").env_remove("WINELOADER"))
        .exits(2)
        .says("apt install wine");
    Ran::of(&mut bench.command("--source pipe", &[])).exits(2).says("a pipe or a terminal");

    let Some(driver) = program!(for_windows: "portable.c", "-Wl,--subsystem,native", "-emain")
    else {
        return;
    };
    Bench::new(driver, &[]).fuzz("").exits(2).says("is a Windows driver");
}

#[test]
fn a_32_bit_crash_is_confirmed_explained_and_replayed() {
    for linking in ["-pie", "-static"] {
        let Some(program) = program!(for_32_bit: "portable.c", linking) else { return };
        let samples: [(&str, &[u8]); 4] = [
            ("near", b"POKD\xf0\xff\xff\x3f"),
            ("poke", b"POKE\xf0\xff\xff\x3f"),
            ("abort", b"STOP"),
            ("reported", b"TELL\xf0\xff\xff\x3f"),
        ];
        let bench = Bench::new(program, &samples);
        bench.fuzz("-i in -E 200").exits(0).says("on the snapshot executor");
        assert!(bench.count("edges_found") > 5);
        let poke = bench.explained("segmentation-fault");
        assert_eq!(functions(&poke)[0], "poke");
        assert_eq!(poke["explanation"]["registers"][0]["name"], "eax");
        assert!(functions(&bench.explained("abort")).contains(&"main"));
        let replayed = bench.inscio("replay inscio-out --all").exits(1).stdout;
        assert!(replayed.contains("3 of 3 still fail"), "{replayed}");
        let cover = bench.json("cover --json -i in/near -- ./portable @@");
        assert!(cover["modules"][0]["blocks_hit"].as_u64().unwrap() > 5);
        let influences = poke["explanation"]["influences"].to_string();
        assert!(influences.contains(r#""input":[[4,"#), "{influences}");
        let taint = bench.json("taint --json -i in/near -- ./portable @@");
        assert!(taint["functions"].as_array().unwrap().iter().any(|it| it["name"] == "parse"));
    }
}

#[test]
fn both_ways_of_mutating_in_memory_find_arguments_on_the_stack() {
    for (bug, mode) in [("-DLATER", "in-place"), ("-DLONGER", "restore")] {
        let Some(program) = program!(for_32_bit: "two_ways.c", bug) else { return };
        Bench::new(program, &[("sample", b"twelve bytes")]).for_each_seed(|bench| {
            bench.finds_a_crash(&format!("--function sum --mode {mode}"), &["@@"]);
        });
    }
}

#[test]
fn a_32_bit_program_needs_no_namespaces() {
    refuse_namespaces();
    let Some(program) = program!(for_32_bit: "portable.c") else { return };
    Bench::new(program, &[("near", b"POKD\xf0\xff\xff\x3f")]).for_each_seed(|bench| {
        bench.finds_a_crash("", &["@@"]);
    });
}

#[test]
fn a_32_bit_program_reads_standard_input_and_is_held_to_its_limits() {
    let Some(program) = program!(for_32_bit: "portable.c") else { return };
    let bench = Bench::new(program, &[("good", b"FINE"), ("large", b"GROW"), ("slow", b"WAIT")]);
    let ran = Ran::of(&mut bench.command("-i in -j 1 -E 20 -m 64 -t 500", &[])).exits(0);
    ran.says("needs more than 64 MB");
    assert!(bench.contents("queue").contains(&b"WAIT".to_vec()));
}
