//! Instances in one output folder, and foreign corpora.

use std::io::Write;
use std::os::unix::fs::symlink;

use inscio_testkit::{program, tool};

use super::*;

#[test]
fn inputs_flow_both_ways_with_afl_fuzz_whichever_is_the_main_instance() {
    let (Some(afl_fuzz), Some(afl_cc)) = (tool("afl-fuzz"), tool("afl-clang-fast")) else { return };
    let bench = passwords();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/passwords.c");
    Ran::of(Command::new(afl_cc).arg(source).arg("-o").arg(bench.path("for-afl"))).exits(0);
    for (out, ours, theirs) in [("one", "-M", "-S"), ("two", "-S", "-M")] {
        let inscio = bench.start("inscio", &format!("-i north -o {out} {ours} ours"));
        wait_until("inscio runs", || !bench.stat(&format!("{out}/ours"), "execs_done").is_empty());
        let mut afl = Command::new(&afl_fuzz);
        afl.current_dir(bench.path("")).env_remove("AWS_SECRET_ACCESS_KEY");
        afl.args(["-i", "south", "-o", out, theirs, "afl", "--", "./for-afl", "@@"]);
        let settings = [
            "IMPORT_FIRST",
            "NO_UI",
            "NO_AFFINITY",
            "SKIP_CPUFREQ",
            "I_DONT_CARE_ABOUT_MISSING_CRASHES",
        ];
        afl.envs(settings.map(|name| (format!("AFL_{name}"), "1")));
        let afl = Running::start(&mut afl, bench.path("afl.log"));

        wait_until("AFL++ imports", || {
            bench.holds(&format!("{out}/afl/queue"), NORTH, "sync:ours")
        });
        wait_until("inscio imports", || {
            bench.holds(&format!("{out}/ours/queue"), SOUTH, "sync:afl")
        });
        afl.stop();
        assert!(inscio.stop().contains("came from other fuzzers"));
        assert_ne!(bench.stat(&format!("{out}/ours"), "corpus_imported"), "0");
        assert!(!bench.path(&format!("{out}/ours/is_main_node")).exists());

        assert_eq!(bench.inscio(&format!("findings {out}")).exits(0).stdout, "no findings\n");
        bench.inscio(&format!("report {out}")).exits(0);
        bench.inscio(&format!("minimize {out}")).exits(0);
    }
}

#[test]
fn two_instances_share_inputs_and_crashes_and_every_command_takes_their_folder() {
    let bench = passwords();
    bench.write("north/crash", CRASH);
    bench.write("south/overrun", OVERRUN);
    let running =
        [bench.start("a", "-i north -o out -M a"), bench.start("b", "-i south -o out -S b")];
    wait_until("a has b's input", || bench.holds("out/a/queue", SOUTH, ",sync:"));
    wait_until("b has a's input", || bench.holds("out/b/queue", NORTH, ",sync:"));
    wait_until("b has confirmed a's crash", || bench.holds("out/b/crashes", CRASH, "sig:06"));
    wait_until("a has confirmed b's overrun", || bench.holds("out/a/crashes", OVERRUN, ""));
    Ran::of(&mut bench.blind("-o out -S b")).exits(2).says("another name with -S");
    let [_, summary] = running.map(Running::stop);
    let command =
        summary.lines().find(|line| line.contains("out/b/crashes") && line.contains("sig:06"));
    let mut shell = Command::new("sh");
    shell
        .current_dir(bench.path(""))
        .arg("-c")
        .arg(format!("{}; echo $?", command.expect(&summary)));
    assert_eq!(Ran::of(shell.env_remove("AWS_SECRET_ACCESS_KEY")).stdout, "134\n");

    let listed = rows(bench.inscio("findings out --json"), &["kind", "status"]);
    assert_eq!(listed, ["abort confirmed", "heap-overflow confirmed"]);
    assert!(bench.inscio("replay out --all").exits(1).stdout.contains("2 of 2 still fail"));
    let sarif = bench.inscio("report out --sarif - --html page.html").exits(0).stdout;
    assert_eq!(sarif.matches("\"ruleId\"").count(), 2);
    bench.inscio("minimize out").exits(2).says("Name one, as in: inscio minimize out/a");
    bench.inscio("minimize out/b").exits(0);
}

#[test]
fn a_finding_is_run_again_with_the_build_of_the_instance_that_has_it() {
    let (bench, fixed) = (passwords(), program!("passwords.c", "-DFIXED", "-DMOVED"));
    bench.write("in/long", &[CRASH, b"and a tail"].concat());
    bench.catch_up("-i in -o out -S buggy").exits(0);
    bench.inscio(&format!("fuzz --catch-up -o out -- {} @@", fixed.path().display())).exits(0);
    assert!(bench.files("out/default/crashes").is_empty());

    let id = rows(bench.inscio("findings out --json"), &["id"]).concat();
    assert!(bench.inscio(&format!("replay out {id}")).exits(0).stdout.contains("reproduces"));
    assert!(bench.inscio(&format!("findings out {id}")).exits(0).stdout.contains("crash"));
    bench.inscio(&format!("minimize out {id}")).exits(0);
    assert!(bench.files("out/buggy/crashes")[0].1.len() <= CRASH.len());
    assert_eq!(bench.files("out/buggy/originals").len(), 1);
}

#[test]
fn a_crash_that_one_instance_has_traced_to_its_cause_is_listed_once() {
    let bench = Bench::new(program!("ten_bugs.c"), &[("good", b"zzz"), ("double-free", b"d11")]);
    bench.catch_up("-i in -o out -S checked").exits(0);
    bench.catch_up("-i in -o out -S plain --no-heap-check").exits(0);
    let listed = |folder| rows(bench.inscio(&format!("findings {folder} --json")), &["id", "kind"]);
    assert_eq!(listed("out/plain").len(), 1);
    assert_ne!(listed("out/plain"), listed("out/checked"));
    assert_eq!(listed("out"), listed("out/checked"));
}

#[test]
fn a_neighbours_crash_counts_only_if_it_fails_here_and_is_run_only_once() {
    let bench = passwords();
    bench.write("out/afl/crashes/README.txt", OVERRUN);
    bench.write("out/afl/crashes/id:000000,sig:11", b"only there!!");
    bench.write("out/afl/crashes/id:000001,sig:06", CRASH);
    bench.write("out/afl/queue/id:000000", b"adds nothing");
    bench.write("out/afl/queue/id:000007", EAST);
    for _ in 0..2 {
        bench.catch_up("-i in -o out").exits(0);
        let listed = rows(bench.inscio("findings out --json"), &["kind", "status", "count"]);
        assert_eq!(listed, ["abort confirmed 1"]);
        assert!(bench.holds("out/default/queue", EAST, "sync:afl,+cov"));
        let counts = ["corpus_count", "corpus_imported", "corpus_found"];
        assert_eq!(counts.map(|key| bench.stat("out/default", key)), ["2", "1", "0"]);
    }
}

#[test]
fn a_foreign_corpus_is_read_as_it_grows_whatever_lies_in_it() {
    let bench = passwords();
    bench.write("corpus/half", &NORTH[..5]);
    File::create(bench.path("corpus/huge")).unwrap().set_len(1 << 40).unwrap();
    nix::unistd::mkfifo(&bench.path("corpus/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    for (name, target) in [("circle", "."), ("dangling", "gone"), ("endless", "/dev/zero")] {
        symlink(target, bench.path("corpus").join(name)).unwrap();
    }
    let running = bench.start("fuzz", "-i in -o out -F corpus -F later");
    wait_until("it has looked", || running.said().contains("not importing"));

    let mut half = File::options().append(true).open(bench.path("corpus/half")).unwrap();
    half.write_all(&NORTH[5..]).unwrap();
    bench.write("later/deep/er/input", SOUTH);
    bench.write("later/crash-1", CRASH);
    wait_until("the finished file is in", || {
        bench.write("corpus/fleeting", b"soon gone");
        fs::remove_file(bench.path("corpus/fleeting")).unwrap();
        bench.holds("out/default/queue", NORTH, "sync:corpus")
    });
    wait_until("the new folder is read", || bench.holds("out/default/queue", SOUTH, "sync:later"));
    wait_until("its crash is confirmed", || bench.holds("out/default/crashes", CRASH, ""));
    let said = running.stop();
    assert!(
        said.contains("huge: it has more than") && said.contains("foreign corpus later"),
        "{said}"
    );
    assert_eq!(said.matches("warning").count(), 2, "{said}");
}

#[test]
fn a_bad_name_or_foreign_corpus_is_refused() {
    let bench = passwords();
    for (options, message) in [
        ("-S ../up", "letters, digits"),
        ("-M findings", "uses that name itself"),
        ("-M a -S b", "cannot be used with"),
        ("-F in/plain", "is not a folder"),
        ("-i - -S new", "no campaign to resume in inscio-out/new"),
    ] {
        bench.catch_up(options).exits(2).says(message);
    }
}
