//! `inscio findings`, `replay` and `minimize`, and the reproducers, through the real command line.
//!
//! The inputs that fail are given as samples, so that no test depends on a campaign's luck.

mod explain;
mod flaky;
mod heap;
mod loose;
mod minimize;
mod replay;
mod reproducers;
mod sending;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use inscio_testkit::{Program, program};
use serde_json::Value;

const POKE: &[u8] = b"POKE....\x10\x32\x54\x76\0\0\0\0";
const ZERO: &[u8] = b"ZERO..0.";

/// A program, and the folder beside it in which its campaign runs.
struct Case {
    program: Program,
}

impl Case {
    /// `faults.c` with debug information, after a campaign on its file with these samples.
    fn faults(samples: &[&[u8]]) -> Self {
        let case = Self::new(program!("faults.c", "-g"), samples);
        case.fuzz(&[], &[case.program.path().as_ref(), "@@".as_ref()]);
        case
    }

    /// A harmless sample comes with `samples`.
    fn new(program: Program, samples: &[&[u8]]) -> Self {
        let case = Self { program };
        fs::create_dir(case.path("in")).expect("a folder for samples");
        for (number, sample) in [&b"harmless"[..]].iter().chain(samples).enumerate() {
            fs::write(case.path(&format!("in/{number:02}")), sample).expect("a writable file");
        }
        case
    }

    fn path(&self, name: &str) -> PathBuf {
        self.program.folder().join(name)
    }

    fn out(&self) -> PathBuf {
        self.path("out")
    }

    fn inscio(&self) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inscio"));
        command.env("XDG_CACHE_HOME", self.path("cache")).stdin(Stdio::null());
        command
    }

    fn fuzz_command(&self, options: &[&str], program: &[&OsStr]) -> Command {
        let mut command = self.inscio();
        command.current_dir(self.program.folder());
        command.args(["fuzz", "-j", "1", "-s", "1", "-i", "in", "-o", "out"]).args(options);
        if !options.contains(&"--mode") {
            command.args(["--mode", "input", "-E", "40"]);
        }
        command.arg("--").args(program);
        command
    }

    /// A short campaign, unless `options` name a mode.
    fn fuzz(&self, options: &[&str], program: &[&OsStr]) {
        Ran::of(&mut self.fuzz_command(options, program)).exits(0);
    }

    /// `inscio VERB OUT WORDS`, from a folder other than the campaign's.
    fn run(&self, verb: &str, words: &[&str]) -> Ran {
        Ran::of(self.inscio().current_dir("/").arg(verb).arg(self.out()).args(words))
    }

    fn findings(&self) -> Vec<Value> {
        self.run("findings", &["--json"]).exits(0).json()["findings"]
            .as_array()
            .expect("a list")
            .clone()
    }

    /// The confirmed finding whose input starts with `start`.
    fn finding(&self, start: &[u8]) -> Found {
        let confirmed = self.findings().into_iter().filter(|it| it["status"] == "confirmed");
        let text = |value: &Value| value.as_str().expect("a string").to_owned();
        let mut all = confirmed.map(|it| Found {
            id: text(&it["id"]),
            input: text(&it["input"]).into(),
            reproducer: text(&it["reproducer"]).into(),
        });
        let found = all.find(|it| fs::read(&it.input).expect("an input").starts_with(start));
        found.unwrap_or_else(|| panic!("no {} in {:#?}", start.escape_ascii(), self.findings()))
    }

    fn explain(&self, start: &[u8]) -> Value {
        self.explain_id(&self.finding(start).id)
    }

    fn explain_id(&self, id: &str) -> Value {
        self.run("findings", &[id, "--json"]).exits(0).json()["findings"][0]["explanation"].take()
    }
}

struct Found {
    id: String,
    input: PathBuf,
    reproducer: PathBuf,
}

impl Found {
    /// Its script, with nothing of the campaign's environment or folder.
    fn script(&self) -> Command {
        let mut command = Command::new(self.reproducer.join("reproduce.sh"));
        command
            .env_clear()
            .envs(["PATH", "HOME"].iter().filter_map(|it| Some((it, std::env::var_os(it)?))));
        command.current_dir("/").stdin(Stdio::null());
        command
    }
}

/// The number of the line in `faults.c` that has `text`.
fn line_with(text: &str) -> usize {
    let source = include_str!("../programs/faults.c");
    1 + source.lines().position(|line| line.contains(text)).expect("such a line")
}

/// The input bytes behind one quantity of an explanation.
fn influence<'a>(explanation: &'a Value, on: &str) -> &'a Value {
    let all = explanation["influences"].as_array().expect("a list");
    let found = all.iter().find(|influence| influence["on"] == on);
    &found.unwrap_or_else(|| panic!("nothing on the {on} in {explanation:#}"))["input"]
}

fn text_of(path: &Path) -> &str {
    path.to_str().expect("a path in UTF-8")
}

/// How a command ended.
#[derive(Debug)]
struct Ran {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.output().expect("the command starts");
        let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:#?}");
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:#?}");
        self
    }

    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).expect("JSON")
    }
}
