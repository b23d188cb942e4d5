//! Campaigns beside other fuzzers, and on several machines.

mod neighbours;
mod reading;
#[cfg(feature = "cloud")]
mod s3;
mod store;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use crate::{Bench, Ran, name_of, wait_until};

/// What opens each function of `passwords.c`.
const NORTH: &[u8] = b"north north ";
const SOUTH: &[u8] = b"south south ";
const EAST: &[u8] = b"east and so ";
const CRASH: &[u8] = b"crash crash ";
const OVERRUN: &[u8] = b"overrun heap";

/// `passwords.c`, with a folder of samples named after each password, and a plain one in `in`.
fn passwords() -> Bench {
    let bench = Bench::new(inscio_testkit::program!("passwords.c"), &[("plain", b"nothing much")]);
    let named = [("north", NORTH), ("south", SOUTH), ("crash", CRASH), ("overrun", OVERRUN)];
    for (name, password) in named {
        bench.write(&format!("{name}/{name}"), password);
    }
    bench
}

/// A fuzzer that runs until it is stopped or dropped.
struct Running {
    child: Child,
    log: PathBuf,
}

impl Running {
    fn start(command: &mut Command, log: PathBuf) -> Self {
        let file = File::create(&log).expect("a log");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a log")).stderr(file);
        Self { child: command.spawn().expect("the fuzzer starts"), log }
    }

    fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).expect("the log")).into()
    }

    /// Gives all that it has printed.
    #[track_caller]
    fn stop(mut self) -> String {
        kill(Pid::from_raw(self.child.id() as i32), Signal::SIGTERM).expect("a signal");
        wait_until("it stops", || self.child.try_wait().is_ok_and(|status| status.is_some()));
        assert!(self.child.wait().expect("a status").success(), "{}", self.said());
        self.said()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("{}:\n{}", self.log.display(), self.said());
        }
    }
}

impl Bench {
    /// `inscio fuzz` with one worker that only mutates blindly, and so finds no password.
    fn blind(&self, options: &str) -> Command {
        self.command(&format!("-j 1 --mode input {options}"), &["@@"])
    }

    fn start(&self, log: &str, options: &str) -> Running {
        Running::start(&mut self.blind(options), self.path(&format!("{log}.log")))
    }

    fn catch_up(&self, options: &str) -> Ran {
        Ran::of(&mut self.blind(&format!("--catch-up {options}")))
    }

    /// Any command of inscio's.
    fn any(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_inscio"));
        command.current_dir(self.program.folder()).env("XDG_CACHE_HOME", self.path("cache"));
        command.args(words.split_whitespace());
        command
    }

    /// The names and contents of the files in `folder`, in order.
    fn files(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let paths = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let files = paths.filter_map(|it| Some((name_of(&it.path()), fs::read(it.path()).ok()?)));
        let mut files: Vec<_> = files.filter(|(name, _)| !name.starts_with('.')).collect();
        files.sort();
        files
    }

    /// Whether a file in `folder` starts with `password`, and has `mark` in its name.
    fn holds(&self, folder: &str, password: &[u8], mark: &str) -> bool {
        let is_it =
            |(name, bytes): &(String, Vec<u8>)| name.contains(mark) && bytes.starts_with(password);
        self.files(folder).iter().any(is_it)
    }

    /// A value in an instance's `fuzzer_stats`; empty until there is one.
    fn stat(&self, instance: &str, key: &str) -> String {
        let text = fs::read_to_string(self.path(instance).join("fuzzer_stats")).unwrap_or_default();
        let mut fields = text.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value.trim()).into()
    }
}

/// What `findings --json` lists, as rows of these fields.
#[track_caller]
fn rows(ran: Ran, fields: &[&str]) -> Vec<String> {
    let listed: Value = serde_json::from_str(&ran.exits(0).stdout).expect("JSON");
    let row = |finding: &Value| {
        let cells = fields.iter().map(|&field| finding[field].to_string().replace('"', ""));
        cells.collect::<Vec<_>>().join(" ")
    };
    let mut rows: Vec<_> = listed["findings"].as_array().expect("a list").iter().map(row).collect();
    rows.sort();
    rows
}
