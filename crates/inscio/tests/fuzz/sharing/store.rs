//! Nodes that share through a folder.

use inscio_testkit::program;

use super::*;

fn node(name: &str) -> String {
    format!("-o {name} -S {name} --sync store --sync-every 0.1")
}

#[test]
fn a_killed_node_and_an_emptied_store_lose_nothing_and_the_nodes_end_with_one_corpus() {
    let bench = passwords();
    bench.write("south/crash", CRASH);
    let a = bench.start("a", &format!("-i north -F late {}", node("a")));
    let b = bench.start("b", &format!("-i south {}", node("b")));
    wait_until("a has b's input", || bench.holds("a/a/queue", SOUTH, "sync:samples,via:store"));
    wait_until("b has a's input", || bench.holds("b/b/queue", NORTH, "via:store"));
    wait_until("a has confirmed b's crash", || bench.holds("a/a/crashes", CRASH, ""));
    wait_until("a sees b", || bench.stat("a/a", "sync_nodes") == "2");
    drop(b);
    wait_until("a is alone", || bench.stat("a/a", "sync_nodes") == "1");

    // A file in its place keeps the store down.
    wait_until("the store is gone", || {
        let _ = fs::remove_dir_all(bench.path("store"));
        fs::write(bench.path("store"), "").is_ok()
    });
    wait_until("a has noticed", || a.said().contains("cannot reach store"));
    bench.write("late/input", EAST);
    wait_until("a goes on", || bench.holds("a/a/queue", EAST, "sync:late"));
    fs::remove_file(bench.path("store")).unwrap();
    wait_until("the store is back", || a.said().contains("the store is back"));
    a.stop();

    // Only a can have told of b's input and crash.
    bench.catch_up(&format!("-i in {}", node("c"))).exits(0);
    assert!(bench.holds("c/c/queue", SOUTH, "") && bench.holds("c/c/crashes", CRASH, ""));
    for name in ["b", "a", "c"] {
        bench.catch_up(&node(name)).exits(0);
        let queue = format!("{name}/{name}/queue");
        assert!([NORTH, SOUTH, EAST].iter().all(|password| bench.holds(&queue, password, "")));
    }
    assert!(bench.holds("b/b/queue", EAST, "sync:a,via:store"));
    for other in ["b/b", "c/c"] {
        assert_eq!(bench.files("a/a/sync/corpus"), bench.files(&format!("{other}/sync/corpus")));
        assert_eq!(bench.stat("a/a", "sync_corpus"), bench.stat(other, "sync_corpus"));
    }
}

#[test]
fn the_same_samples_are_stored_once_and_an_import_is_never_sent_back() {
    let bench = passwords();
    for options in [["-i north", "a"], ["-i north", "b"], ["-i south", "c"], ["", "a"], ["", "a"]] {
        bench.catch_up(&format!("{} {}", options[0], node(options[1]))).exits(0);
    }
    assert!(bench.holds("a/a/queue", SOUTH, "via:store"));
    assert_eq!(bench.files("store/corpus/00000000").len(), 2);
}

#[test]
fn a_stop_sends_what_has_been_found_since_the_last_round() {
    let bench = passwords();
    let a = bench.start("a", "-i in -o a -F late --sync store --sync-every 3600");
    wait_until("it has had a round", || bench.stat("a/default", "sync_rounds") == "1");
    bench.write("late/input", EAST);
    wait_until("it has the input", || bench.holds("a/default/queue", EAST, ""));
    a.stop();
    assert!(bench.files("store/nodes").is_empty());
    bench.catch_up(&node("b")).exits(0);
    assert!(bench.holds("b/b/queue", EAST, "via:store"));
}

#[test]
fn two_nodes_mutate_different_functions_and_one_alone_mutates_both() {
    let bench = Bench::new(program!("halves.c"), &[("sample", b"twelve bytes and 12 more")]);
    let mutated = |name: &str, other: Option<&str>| {
        // The sign of life of a node with an hour between its rounds.
        other.inspect(|other| bench.write(&format!("{name}-store/nodes/{other}.0.3600000"), b""));
        let options = format!("-i in -o {name} -S m --sync {name}-store --mode restore -E 30000");
        bench.fuzz(&options).exits(0);
        let listed = bench.inscio(&format!("findings {name}")).exits(0).stdout;
        ["first", "second"].map(|function| listed.contains(&format!(" {function}")))
    };
    let mut shares = [mutated("before", Some("z")), mutated("behind", Some("a"))];
    shares.sort();
    assert_eq!(shares, [[false, true], [true, false]]);
    assert_eq!(mutated("alone", None), [true, true]);
}

#[test]
fn a_bad_url_is_refused_before_a_password_in_it_is_written_anywhere() {
    let bench = passwords();
    let ran = bench.catch_up("--sync file://me:hunter2@/store").exits(2).says("the store's URL");
    assert!(!ran.stderr.contains("hunter2") && !bench.path("inscio-out").exists());
    bench.catch_up("--sync no/such/store").exits(2).says("within one that exists");
    bench.catch_up("--sync in/plain").exits(2).says("not a directory");
    bench.write("later/inscio-store.json", br#"{"version": 2}"#);
    bench.catch_up("--sync later").exits(2).says("format version 2");
}

#[cfg(not(feature = "cloud"))]
#[test]
fn a_build_without_the_cloud_stores_says_how_to_get_them() {
    passwords().catch_up("--sync s3://box/a").exits(2).says("without --no-default-features");
}
