//! A campaign and the files around it: containment, moved folders, replaced programs and odd paths.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use inscio_testkit::{program, tool};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::{Bench, Ran, wait_until};

/// A campaign with no end, which is killed if the test fails.
struct Running(Child);

impl Running {
    fn start(bench: &Bench) -> Self {
        let mut command = bench.command("-i in -o out -j 1 --mode input --json", &["@@"]);
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("inscio");
        let running = Self(child);
        wait_until("it runs", || bench.path("out/default/setup.json").exists());
        running
    }

    fn await_line(&mut self, text: &str) {
        // One byte at a time, so that later lines stay in the pipe.
        let stderr = BufReader::with_capacity(1, self.0.stderr.as_mut().expect("a pipe"));
        assert!(
            stderr.lines().map_while(Result::ok).any(|line| line.contains(text)),
            "no {text:?}"
        );
    }

    /// Stops it, and gives its summary.
    fn stop(mut self) -> serde_json::Value {
        kill(Pid::from_raw(self.0.id() as i32), Signal::SIGTERM).expect("a campaign");
        let summary = serde_json::from_reader(self.0.stdout.take().expect("a pipe"));
        assert!(self.0.wait().expect("its status").success());
        summary.expect("JSON")
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn a_crash_that_containment_causes_is_not_confirmed_and_a_bug_beside_it_is() {
    let samples = [("bug", &b"B"[..]), ("device", b"D"), ("good", b"-"), ("rename", b"R")];
    let bench = Bench::new(program!("housekeeping.c"), &samples);
    bench.write("work/old/file", b"");
    let ran = Ran::of(&mut bench.command("-i in -j 1 -E 8 --mode input", &["@@", "work"])).exits(0);
    if ran.stderr.contains("without namespaces") {
        return inscio_testkit::skip("there are no namespaces");
    }
    assert_eq!(bench.contents("crashes"), [b"B"]);
    let listed = bench.inscio("findings --json").exits(0).stdout;
    assert!(listed.contains("containment kept it from renaming a folder"), "{listed}");
}

#[test]
fn a_campaign_goes_with_its_folder_and_leaves_the_name_to_the_next() {
    let bench = Bench::new(program!("versions.c", "-DBUGGY"), &[("a", b"B"), ("b", b"-")]);
    let mut first = Running::start(&bench);
    fs::rename(bench.path("out"), bench.path("old")).unwrap();
    bench.fuzz("-o out -E 1 --mode input").exits(0);
    let read = |name: &str| fs::read_to_string(bench.path(name)).unwrap();
    let seconds = read("out/default/fuzzer_stats");
    first.await_line("has been moved");
    let (pid, summary) = (first.0.id(), first.stop().to_string());
    assert_eq!(read("out/default/fuzzer_stats"), seconds);
    assert!(read("old/default/fuzzer_stats").contains(&format!(": {pid}\n")));
    assert!(
        summary.contains("/old/default/crashes/id:") && !summary.contains("/proc/"),
        "{summary}"
    );
}

#[test]
fn a_campaign_whose_folder_is_removed_says_so() {
    let bench = Bench::new(program!("versions.c"), &[("a", b"-")]);
    let mut campaign = Running::start(&bench);
    let pid = Pid::from_raw(campaign.0.id() as i32);
    kill(pid, Signal::SIGSTOP).unwrap();
    wait_until("it is removed", || fs::remove_dir_all(bench.path("out")).is_ok());
    kill(pid, Signal::SIGCONT).unwrap();
    campaign.await_line("out/default was removed while the campaign ran");
    assert_eq!(campaign.0.wait().unwrap().code(), Some(2));
    assert!(!bench.path("out").exists());
}

#[test]
fn a_program_that_is_overwritten_gives_no_finding_and_the_new_one_is_fuzzed() {
    let bench = Bench::new(program!("versions.c"), &[("a", b"B")]);
    let mut campaign = Running::start(&bench);
    let overwrite = |with: inscio_testkit::Program| {
        // Without namespaces the kernel refuses that, and `-f` replaces the file.
        let status =
            Command::new("cp").arg("-f").args([with.path(), bench.program.path()]).status();
        assert!(status.unwrap().success());
    };
    overwrite(program!("versions.c", "-DPADDING"));
    campaign.await_line("has changed while the campaign runs");
    campaign.await_line("fuzzing on the");
    assert!(bench.findings("out").is_empty());

    overwrite(program!("versions.c", "-DBUGGY"));
    wait_until("the new bug is found", || !bench.findings("out").is_empty());
    campaign.stop();
    let found = Vec::from_iter(bench.findings("out"));
    assert!(matches!(&found[..], [[_, status, ..]] if status == "confirmed"), "{found:?}");
}

#[test]
fn the_printed_command_works_whatever_the_paths() {
    let bench = Bench::new(program!("versions.c", "-DBUGGY"), &[("a", b"B\0C\n"), ("b", b"-")]);
    let names: [&[u8]; 5] =
        [b"a=b/c=d", b"-x/-y", b"it's a \"b\"/$c *", b"\xff\n%s\\/\x1b", b"./time"];
    for (index, name) in names.map(OsStr::from_bytes).into_iter().enumerate() {
        let path = bench.program.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::hard_link(bench.program.path(), path).unwrap();
        let mut command = bench.bare_command();
        command.args("fuzz -i in -j 1 -E 2 --mode input --json --env A=b".split(' '));
        command.arg(format!("--output=-{index} out"));
        let is_argv = index == names.len() - 1;
        command.args(is_argv.then_some("--source=argv")).arg("--").arg(name).arg("@@");
        let ran = Ran::of(command.args(is_argv.then_some("more"))).exits(0);
        let summary: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        let line = summary["findings"][0]["command"].as_str().expect(&ran.stdout);
        for shell in ["sh", "bash"].into_iter().filter_map(tool) {
            let mut shell = Command::new(shell);
            let output = shell.args(["-c", line]).current_dir(bench.path("")).output().unwrap();
            let signal = output.status.signal().or(output.status.code().map(|code| code - 128));
            assert_eq!(signal, Some(Signal::SIGSEGV as i32), "{line}: {output:?}");
        }
    }
}
