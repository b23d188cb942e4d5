//! Getting the input into programs of many kinds, through the real command line.

#![allow(clippy::unwrap_used)]

mod libraries;
mod recipes;
mod servers;
mod surroundings;
mod watching;
mod ways;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use inscio_testkit::{Program, Ran, first_seed, program};
use serde_json::Value;

const SEGV: i32 = 128 + 11;

/// A folder with `./program`, and a good sample in `samples`.
struct Case {
    program: Program,
}

impl Case {
    /// `ways.c`, taking its input by the function `way`.
    fn new(way: &str) -> Self {
        Self::with_flags(way, &[])
    }

    fn with_flags(way: &str, flags: &[&str]) -> Self {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/ways.c");
        let way = format!("-DWAY={way}");
        Self::of(Program::compile(source, &[&["-w", &way], flags].concat()), "program")
    }

    /// `handles.c`, as `libparse.so`.
    fn library() -> Self {
        Self::of(program!("handles.c", "-O2", "-shared", "-fPIC"), "libparse.so")
    }

    fn of(program: Program, name: &str) -> Self {
        fs::rename(program.path(), program.folder().join(name)).unwrap();
        Self { program }.with("samples/good.rec", "good text")
    }

    fn with(self, name: &str, bytes: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.program.folder().join(name)
    }

    /// A shell that runs `script`. Its `inscio fuzz` has one worker and a seed, and ends at a crash.
    fn shell(&self, script: &str) -> Command {
        let until_found = format!("-j 1 -s {} --stop-on-finding", first_seed());
        let inscio = format!(
            r#"inscio() {{
                case "$1 $*" in
                    fuzz*' -E '*) "$INSCIO" fuzz {until_found} "${{@:2}}" ;;
                    fuzz*) "$INSCIO" fuzz {until_found} -E 1000000 "${{@:2}}" ;;
                    *) "$INSCIO" "$@" ;;
                esac
            }}"#
        );
        let mut command = self.program.beside("bash");
        command.args(["-ec", &format!("{inscio}\n{script}")]);
        command.env("INSCIO", env!("CARGO_BIN_EXE_inscio")).env_remove("DISPLAY");
        command
    }

    fn run(&self, script: &str) -> Ran {
        Ran::of(&mut self.shell(script))
    }

    fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.run(script).exits(0).stdout).unwrap()
    }

    fn confirmed(&self) -> Vec<Value> {
        let all =
            self.json("inscio findings inscio-out --json")["findings"].as_array().unwrap().clone();
        all.into_iter().filter(|finding| finding["status"] == "confirmed").collect()
    }

    fn stat(&self, key: &str) -> u64 {
        let stats = fs::read_to_string(self.path("inscio-out/default/fuzzer_stats")).unwrap();
        let mut fields = stats.lines().filter_map(|line| line.split_once(':'));
        fields.find(|field| field.0.trim() == key).unwrap().1.trim().parse().unwrap()
    }

    /// Asserts that a campaign's `script` finds the crash from the snapshot, and that all else works on it.
    #[track_caller]
    fn finds_the_crash(&self, script: &str) -> Ran {
        let ran = self.run(script).exits(0);
        assert_eq!(
            [self.stat("debugger_execs"), self.stat("self_check_failures")],
            [0, 0],
            "{ran:#?}"
        );
        self.hands_over(SEGV, &ran);
        ran
    }

    /// Asserts that the first finding replays, gets smaller, and that its reproducer ends with `status`.
    #[track_caller]
    fn hands_over(&self, status: i32, campaign: &Ran) {
        let confirmed = self.confirmed();
        let finding = confirmed.first().unwrap_or_else(|| panic!("{campaign:#?}"));
        let [id, reproducer] = ["id", "reproducer"].map(|key| finding[key].as_str().unwrap());
        let out = self.path("inscio-out").display().to_string();
        for verb in ["findings", "minimize", "replay"] {
            let ran = self.run(&format!("cd / && inscio {verb} {out} {id}")).exits(0);
            assert!(verb != "replay" || ran.stdout.contains("reproduces"), "{ran:#?}");
        }
        let mut script = Command::new(self.path(reproducer).join("reproduce.sh"));
        script.env_clear().envs(std::env::vars().filter(|(name, _)| name == "PATH"));
        let ran = Ran::of(script.current_dir("/")).exits(status);
        // Some tests refuse namespaces, and the script then says that it cannot shield the folder.
        let is_unexpected = |line: &str| line.contains("warning") && !line.contains("shield.sh");
        assert!(!ran.stderr.lines().any(is_unexpected), "{ran:#?}");
    }
}
