//! Bugs that crash nothing, and one finding for each bug.

use inscio_testkit::program;

use super::Bench;

const SAMPLE: [(&str, &[u8]); 1] = [("sample", b"-\x01\x01 and some more")];

/// The kind of each confirmed finding with what confirmed it, in order.
fn confirmed(bench: &Bench) -> Vec<String> {
    let listed = bench.inscio("findings --json");
    let listed: serde_json::Value = serde_json::from_str(&listed.exits(0).stdout).expect("JSON");
    let findings = listed["findings"].as_array().expect("a list").iter();
    let describe = |finding: &serde_json::Value| {
        Some(format!("{} {}", finding["kind"].as_str()?, finding["confirmed_by"].as_str()?))
    };
    let mut kinds = Vec::from_iter(findings.filter_map(describe));
    kinds.sort();
    kinds
}

#[test]
fn ten_bugs_are_ten_findings() {
    for (guard, smashed) in [
        ("-fno-stack-protector", "segmentation-fault"),
        ("-fstack-protector-all", "stack-buffer-overflow"),
    ] {
        let crashes = ["abort", "arithmetic-error", "double-free", "heap-overflow", "invalid-free"];
        let crashes = crashes.iter().chain(&["segmentation-fault", "stack-exhaustion"]);
        let mut expected =
            Vec::from_iter(crashes.chain([&smashed]).map(|k| format!("{k} plain-run")));
        expected.extend(["heap-underflow", "use-after-free"].map(|k| format!("{k} heap-check")));
        expected.sort();
        Bench::new(program!("ten_bugs.c", "-s", guard), &SAMPLE).for_each_seed(|bench| {
            // The campaign is resumed only if it has not found them all yet.
            for _ in 0..10 {
                bench.fuzz("-i in -E 130000").exits(0);
                if confirmed(bench).len() >= expected.len() {
                    break;
                }
            }
            assert_eq!(confirmed(bench), expected);
            assert_eq!(bench.saved("crashes").len(), 10);
        });
    }
}

#[test]
fn the_heap_goes_unchecked_on_request_or_with_a_word() {
    let samples = [("freed", &b"c12"[..])];
    Bench::new(program!("ten_bugs.c"), &samples).for_each_seed(|bench| {
        bench.fuzz("-i in -E 10000 --no-heap-check").exits(0);
        assert!(confirmed(bench).iter().all(|finding| finding.ends_with("plain-run")));
        bench.fuzz("-E 60000 --mode input").exits(0);
        assert!(confirmed(bench).contains(&"use-after-free heap-check".into()));
    });

    let bench = Bench::new(program!("own_malloc.c"), &samples);
    bench
        .fuzz("-i in -E 400000")
        .exits(0)
        .says("the heap is not checked")
        .says("an allocator of its own");
}
