//! What inscio shows: the live view, reports, manual pages, and the folder as AFL++'s tools see it.

mod afl;
mod browser;
mod manual;
mod report;
mod terminal;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use inscio_testkit::{Program, Ran, first_seed, program};

/// Acts on a browser, a terminal, a shell and a SARIF viewer, unless it is kept as text.
const HOSTILE: &str =
    "<img src=x onerror=alert(1)>\x1b]0;owned\x07\"'$(touch ran)`touch ran`{0}[a](1)";

/// `shown.c` in a folder, with a good sample and a crashing one in `in`.
struct Bench {
    program: Program,
    /// How to start the program from that folder.
    command: String,
}

impl Bench {
    fn new() -> Self {
        let bench = Self { program: program!("shown.c", "-g"), command: "./shown".into() };
        fs::create_dir(bench.path("in")).expect("a folder for samples");
        bench.write("in/good", "SH1body");
        bench.write("in/bad", "SH1!x");
        bench
    }

    /// The program, one of its functions and a sample have [`HOSTILE`] as their name.
    fn hostile() -> Self {
        let mut bench = Self::new();
        bench.command = format!("./{HOSTILE}");
        let mut objcopy = bench.tool("objcopy");
        let name = HOSTILE.replace('=', "");
        objcopy.args([
            "-g",
            "--redefine-sym",
            &format!("read_body={name}"),
            "shown",
            &bench.command,
        ]);
        Ran::of(&mut objcopy).exits(0);
        bench.write(&format!("in/{HOSTILE}"), format!("SH2{HOSTILE}"));
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.program.folder().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).expect("a writable file");
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).expect("a text file")
    }

    /// A command that runs in the folder.
    fn tool(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        self.program.beside(program)
    }

    fn inscio(&self, words: &str) -> Ran {
        Ran::of(self.tool(env!("CARGO_BIN_EXE_inscio")).args(words.split_whitespace()))
    }

    /// Runs a short campaign into `inscio-out`.
    fn fuzz(&self, options: &str) -> Ran {
        let mut inscio = self.tool(env!("CARGO_BIN_EXE_inscio"));
        inscio.args(format!("fuzz -i in -j 1 -s {} {options} --", first_seed()).split_whitespace());
        Ran::of(inscio.args([&self.command, "@@"]))
    }
}

#[track_caller]
fn has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
