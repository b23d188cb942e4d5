//! Campaigns and reports under the limits of the user's shell, and with no namespaces.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use inscio_testkit::{program, refuse_namespaces, tool};

use crate::{Bench, Ran};

const CAMPAIGN: &str = "-i in -j 1 -E 20 --mode input";

fn bench() -> Bench {
    Bench::new(program!("versions.c", "-DBUGGY"), &[("a", b"B"), ("b", b"-")])
}

/// Runs `command` after `ulimit` with these `options`.
fn under(options: &str, command: &Command) -> Ran {
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"ulimit {options} && exec "$0" "$@""#));
    shell.arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::of(shell.current_dir(command.get_current_dir().expect("a folder")))
}

#[test]
fn a_limit_that_rules_out_snapshots_is_named_and_the_bug_is_still_found() {
    for (options, cause) in [
        ("-v 4194304", "`ulimit -v` limits address space to 4096 MB, and a snapshot"),
        ("-d 4194304", "`ulimit -d` limits private memory to 4096 MB, and a snapshot"),
        ("-f 20000", "`ulimit -f` limits the size of a file to"),
    ] {
        let bench = bench();
        under(options, &bench.command(CAMPAIGN, &["@@"])).exits(0).says(cause);
        assert_eq!(bench.stats()["target_mode"], "debugger");
        assert_eq!(bench.contents("crashes"), [b"B"]);
    }
}

#[test]
fn a_soft_limit_holds_for_the_program_and_not_for_inscio() {
    for options in ["-S -f 8", "-S -n 12", "-s 256"] {
        let bench = bench();
        under(options, &bench.command(CAMPAIGN, &["@@"])).exits(0).says("on the snapshot executor");
        assert_eq!(bench.contents("crashes"), [b"B"]);
    }
    let bench = bench();
    let words = ["fuzz", "--", "sh", "-c", "ulimit -n", "@@"];
    under("-S -n 77", bench.bare_command().args(words)).exits(2).says("printing: \"77\"");
}

#[test]
fn an_error_names_the_limit_behind_it() {
    for (options, cause) in [
        ("-n 10", "`ulimit -n` limits open files to 10"),
        ("-f 0", "`ulimit -f`"),
        ("-s 64", "`ulimit -s` limits the stack to 64 KB"),
    ] {
        let bench = bench();
        let ran = under(options, &bench.command(CAMPAIGN, &["@@"])).exits(2);
        assert!(ran.stderr.split_once("error:").unwrap().1.contains(cause), "{ran:#?}");
    }
}

#[test]
fn a_file_that_cannot_be_written_whole_stays_as_it_was() {
    let bench = bench();
    bench.fuzz("-i in -E 2 --mode input").exits(0);
    let limited = |line: &str| under("-f 1", bench.bare_command().args(line.split(' '))).exits(2);
    for name in ["alone", "linked", "pointed-to", "inscio.1"] {
        bench.write(&format!("kept/{name}"), b"good");
    }
    fs::hard_link(bench.path("kept/linked"), bench.path("twin")).unwrap();
    symlink("kept/pointed-to", bench.path("pointer")).unwrap();
    fs::set_permissions(bench.path("pointer"), PermissionsExt::from_mode(0o640)).unwrap();
    for path in ["kept/alone", "twin", "pointer", "kept/new"] {
        limited(&format!("report --budget 0 --html {path}")).says("cannot write");
    }
    limited("man --into kept").says("cannot write");
    let kept =
        || bench.path("kept").read_dir().unwrap().map(|it| fs::read(it.unwrap().path()).unwrap());
    assert_eq!(Vec::from_iter(kept()), [b"good"; 4]);

    for path in ["twin", "pointer"] {
        bench.inscio(&format!("report --budget 0 --html {path}")).exits(0);
    }
    assert_eq!(kept().filter(|text| text.trim_ascii_end().ends_with(b"</html>")).count(), 2);
    assert_eq!(bench.path("pointer").metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn root_without_the_right_to_trace_others_is_told_why_a_change_of_user_is_in_the_way() {
    let Some(setpriv) = tool("setpriv").filter(|_| nix::unistd::geteuid().is_root()) else {
        return;
    };
    let bench = bench();
    refuse_namespaces();
    let mut command = Command::new(&setpriv);
    command.args([
        "--bounding-set",
        "-sys_ptrace",
        env!("CARGO_BIN_EXE_inscio"),
        "fuzz",
        "-E",
        "1",
    ]);
    command.arg("--").arg(&setpriv).args(["--reuid", "54321", "cat", "@@"]);
    let ran = Ran::of(command.current_dir(bench.path(""))).exits(2);
    ran.says("has changed its user or group, which turns dumping off").says("CAP_SYS_PTRACE");
}

#[test]
fn a_campaign_says_why_it_has_no_namespaces() {
    let bench = bench();
    refuse_namespaces();
    let ran = bench.fuzz("-i in -E 2 --mode input");
    // With no Landlock either, the same reason is part of the error.
    ran.says("Namespaces: cannot create them: Operation not permitted (os error 1); ");
}
