//! Giving a campaign samples, resuming it with no program named, and options from a file.

use std::fs;
use std::process::Stdio;

use inscio_testkit::program;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, Ran, name_of, wait_until};

/// Its program crashes on an input of more than 12 bytes.
fn lengths() -> Bench {
    Bench::new(program!("lengths.c"), &[("sample", b"ab")])
}

fn samples_in_queue(bench: &Bench) -> Vec<Vec<u8>> {
    let samples = bench.saved("queue").into_iter().filter(|path| name_of(path).contains("orig:"));
    samples.map(|path| fs::read(path).expect("a saved input")).collect()
}

#[test]
fn a_running_campaign_takes_added_files_and_those_that_are_put_in_its_queue() {
    let bench = Bench::new(program!("pitfalls.c", "-DSAFE"), &[("sample", b"a")]);
    let mut command = bench.command("-i in -j 1 -V 120", &["@@"]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("its setup is saved", || bench.path("inscio-out/default/setup.json").exists());
    bench.write("more/.hidden", b"a first added sample");
    assert_eq!(bench.inscio("add inscio-out more --json").exits(0).stdout, "{\"added\":1}\n");
    bench.write("inscio-out/default/queue/dropped", b"a second added sample");
    bench.write("inscio-out/default/queue/id:000000,from:afl", b"a third added sample");
    let is_left = |name| bench.path("inscio-out/default/queue").join(name).exists();
    wait_until("all are taken", || {
        !["1-.hidden", "dropped", "id:000000,from:afl"].iter().any(is_left)
    });
    kill(Pid::from_raw(child.id() as i32), Signal::SIGTERM).unwrap();
    Ran::from(child.wait_with_output().unwrap())
        .exits(0)
        .says("the sample dropped is now in the queue");
    let added = samples_in_queue(&bench).into_iter().filter(|it| it.ends_with(b"added sample"));
    assert_eq!(added.count(), 3);
}

#[test]
fn the_next_start_takes_added_files_and_removes_none_that_it_has_not_saved() {
    let bench = lengths();
    bench.inscio("add inscio-out in").exits(2).says("inscio-out");
    bench.fuzz("-i in -E 1").exits(0);
    bench.write("inscio-out/default/queue/id:000001,src:000000,op:havoc", b"ba");
    bench.write("more/good", b"twelve bytes");
    bench.write("more/crash", b"more than twelve bytes");
    bench.inscio("add inscio-out more/missing").exits(2).says("more/missing");
    bench.inscio("add inscio-out in more").exits(0);
    assert!(bench.inscio("minimize inscio-out").exits(0).stdout.contains("Kept 1 of 2"));
    let ran = bench.fuzz("-E 10 --mode input").exits(0);
    ran.says("3-crash: the program crashes").says("has the bytes of 1-sample already");
    assert_eq!(samples_in_queue(&bench), [&b"ab"[..], b"twelve bytes"]);
    assert_eq!(bench.count("saved_crashes"), 1);
    let is_left = |name| bench.path("inscio-out/default/queue").join(name).exists();
    assert_eq!(["1-sample", "2-good", "3-crash"].map(is_left), [true, false, true]);
}

#[test]
fn with_no_program_a_campaign_resumes_with_its_own_from_any_folder() {
    let bench = lengths();
    bench.inscio("fuzz -E 10").exits(2).says("no program was named");
    bench.write("words", b"\"a token that is longer than twelve bytes\"");
    bench
        .inscio("fuzz -i in -S one -G 12 -x words --post-process cat -j 1 -E 10 -- ./lengths @@")
        .exits(0);
    let resume = |options: &str| {
        let line = format!("fuzz -o ../inscio-out -j 1 -s 1 --fail-on-finding {options}");
        Ran::of(bench.bare_command().current_dir(bench.path("in")).args(line.split_whitespace()))
    };
    // No input is long enough to crash for as long as the first start's limit holds.
    let ran = resume("-E 5000").exits(0).says("resuming the campaign").says("-- ./lengths @@");
    ran.says(&format!("--dictionary={}", bench.path("words").display()));
    resume("-E 10")
        .exits(0)
        .says(&format!("--post-process 'cd {} && cat' --", bench.program.folder().display()));
    resume("-E 10 --env A=b").exits(2).says("--env changes how the program runs");
    resume("-E 1000000 --stop-on-finding -G 100").exits(1);
    assert!(!bench.path("inscio-out/default").exists());

    resume("-E 10 -i sample -S two").exits(0).says("-- ./lengths @@");
    resume("-E 10").exits(2).says("Name one, as in: -S one");
}

#[test]
fn a_config_has_options_and_the_command_and_yields_to_the_command_line() {
    let bench = lengths();
    let text = "\u{feff}input = '../in'\r\nmax_input = 12\r\nno-heap-check = true\r\njson = false\r\n\
                main = 'first'\r\nno-detector = ['heap', 'stack']\r\ncommand = ['../lengths', '@@']\r\n";
    bench.write("project/inscio.toml", text.as_bytes());
    let fuzz = |options: &str| {
        bench.inscio(&format!(
            "fuzz --config project/inscio.toml -j 1 -s 1 --fail-on-finding {options}"
        ))
    };
    assert!(fuzz("-E 5000").exits(0).stdout.starts_with("Fuzzed"));
    assert!(bench.path("inscio-out/first/queue").exists());
    fuzz("-E 1000000 --stop-on-finding -S second -G 13").exits(1);
    fuzz("-E 10 -- ./missing @@").exits(2).says("./missing");

    for (text, cause) in [
        ("jobz = 1", "jobz is no option"),
        ("config = 'other'", "config is no option"),
        ("plain = 'yes'", "plain is a switch"),
        ("seed = true", "seed needs a string or a number"),
        ("command = './lengths @@'", "no list of strings"),
        ("mode = 'quick'", "invalid value 'quick'"),
        ("mode = ", "line 1"),
    ] {
        bench.write("project/inscio.toml", text.as_bytes());
        fuzz("-E 10").exits(2).says(cause);
    }
    bench.inscio("fuzz --config missing").exits(2).says("cannot use missing");
}

#[test]
fn a_command_line_of_afl_works() {
    let bench = lengths();
    bench.write("words", b"\"good\"\nbad=\"\\q\"\n");
    let name = "n".repeat(50);
    let ran =
        bench.fuzz(&format!("-i in -E 10 -Q -c - -l 2AT -p fast -D -m 2G -x words -M {name}:1/2"));
    let ran = ran.exits(0).says("and 2048 MB").says("warning: line 2 of the dictionary words");
    assert_eq!(ran.stderr.matches("note: AFL++'s -").count(), 5, "{ran:?}");
    assert!(bench.path(&format!("inscio-out/{name}/queue")).exists());
    bench.fuzz("-E 10 -M main:3/2").exits(2).says("as in main:1/2");
    bench.fuzz("-E 10 -m 2X").exits(2).says("a size such as 2G");
}

#[test]
fn samples_that_are_longer_than_an_input_may_be_are_cut_short() {
    let bench = lengths();
    bench.write("in/long", b"more than twelve bytes");
    bench.fuzz("-i in -G 4 -E 10").exits(0).says("only the first 4 bytes (-G) of 1 of the samples");
    assert_eq!(samples_in_queue(&bench), [&b"ab"[..], b"more"]);
}

#[test]
fn the_workers_and_the_memory_of_a_run_fit_the_cgroup() {
    let Some(unshare) = inscio_testkit::tool("unshare") else { return };
    let bench = lengths();
    // A folder of ours stands for the cgroups of either version, in a mount namespace that ends with the command.
    for name in ["memory.max", "memory/memory.limit_in_bytes"] {
        bench.write(&format!("cgroup/{name}"), (600 << 20).to_string().as_bytes());
    }
    let fuzz = |options: &str| {
        let mut command = bench.program.beside(&unshare);
        let script = r#"mount --bind cgroup /sys/fs/cgroup && echo mounted && exec "$0" "$@""#;
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]);
        let line = format!("fuzz -i in -E 10 {options} -- ./lengths @@");
        Ran::of(command.arg(env!("CARGO_BIN_EXE_inscio")).args(line.split_whitespace()))
    };
    let ran = fuzz("");
    if !ran.stdout.starts_with("mounted") {
        return inscio_testkit::skip("nothing can be mounted in a user namespace");
    }
    ran.exits(0).says("this cgroup may use 600 MB").says("with 1 worker").says("and 172 MB\n");
    fuzz("-j 2 -m 500").exits(0).says("Lower -j or -m").says("with 2 workers").says("and 500 MB\n");
}
