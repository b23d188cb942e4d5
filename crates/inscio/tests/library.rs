//! `--library`: fuzzing a function of a library that has no program.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use inscio_testkit::{Program, Ran, program, seeds};

fn inscio(library: &Program, line: &str) -> Command {
    let mut command = library.beside(env!("CARGO_BIN_EXE_inscio"));
    command.args(line.split(' '));
    command
}

#[test]
fn a_function_is_fuzzed_whether_it_takes_a_buffer_or_a_path() {
    let library = program!("library.c", "-shared", "-fPIC");
    fs::write(library.folder().join("sample"), "yes").unwrap();
    let cases = [("from_buffer", "buffer"), ("from_path", "path"), ("hidden", "buffer")];
    for (seed, (function, takes)) in seeds().flat_map(|seed| cases.map(|case| (seed, case))) {
        let out = format!("{function}-{seed}");
        let line = format!(
            "fuzz -i sample -o {out} --mode input -j 1 -s {seed} -E 5000000 --stop-on-finding \
             --fail-on-finding --library library --function {function}"
        );
        let fuzzed = Ran::of(&mut inscio(&library, &line)).exits(1);
        assert!(fuzzed.stdout.contains(&format!(" {function} {takes} ")));

        let crashes = library.folder().join(out).join("default/crashes").read_dir().unwrap();
        let crash = crashes
            .map(|entry| entry.unwrap().path())
            .find(|path| path.to_string_lossy().contains("id:"))
            .unwrap();
        assert!(fs::read(&crash).unwrap().starts_with(b"no"));
        let call = format!("call library {function} {takes} {}", crash.display());
        let called = inscio(&library, &call).output().unwrap();
        assert_eq!(called.status.signal(), Some(nix::libc::SIGABRT));
    }
}

#[test]
fn a_missing_library_or_function_is_named() {
    let library = program!("library.c", "-shared", "-fPIC");
    for (options, cause) in [
        ("--library absent.so --function f", "absent.so"),
        ("--library library --function from_bufer", "from_bufer"),
    ] {
        let ran = Ran::of(&mut inscio(&library, &format!("fuzz {options}"))).exits(2).says(cause);
        assert!(!ran.stderr.contains("never read"), "{ran:#?}");
    }
}
