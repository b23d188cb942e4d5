//! `inscio fuzz` through the real command line. Campaigns are bounded by runs, not seconds.

mod bad_input;
mod buffers;
mod campaign;
mod damage;
mod depth;
mod detectors;
mod folder;
mod heap;
mod kills;
mod mutators;
mod outside;
mod patches;
mod platforms;
mod processes;
mod self_checks;
mod sharing;
mod shortcuts;
mod sizes;
mod status;
mod steering;
mod stored;
mod structure;
mod ulimits;
mod unruly;
mod windows;

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use inscio_testkit::{Program, Ran, first_seed, seeds, wait_until};

/// A program, and the folder beside it in which campaigns run.
struct Bench {
    program: Program,
    /// What [`Bench::fuzz`] passes to `-s`.
    seed: u64,
}

impl Bench {
    /// `samples` go in the folder `in`, which may have subfolders.
    fn new(program: Program, samples: &[(&str, &[u8])]) -> Self {
        let bench = Self { program, seed: first_seed() };
        fs::create_dir(bench.path("in")).expect("a folder for samples");
        samples.iter().for_each(|(name, bytes)| bench.write(&format!("in/{name}"), bytes));
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.program.folder().join(name)
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a folder")).expect("a writable folder");
        fs::write(path, bytes).expect("a writable file");
    }

    /// `inscio` with no arguments yet.
    fn bare_command(&self) -> Command {
        self.program.beside(env!("CARGO_BIN_EXE_inscio"))
    }

    /// `inscio fuzz` with the words of `options`, then the program with `arguments`.
    fn command(&self, options: &str, arguments: &[&str]) -> Command {
        let mut command = self.bare_command();
        command.arg("fuzz").args(options.split_whitespace());
        command.arg("--").arg(self.program.path()).args(arguments);
        command
    }

    /// Runs a campaign of one worker with a fixed seed on `PROGRAM @@`.
    fn fuzz(&self, options: &str) -> Ran {
        self.fuzz_with(options, &["@@"])
    }

    /// The same with other `arguments` for the program.
    fn fuzz_with(&self, options: &str, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(&format!("-j 1 -s {} {options}", self.seed), arguments))
    }

    /// Runs a test of the search once for each seed, each time with no campaign yet.
    fn for_each_seed(mut self, test: impl Fn(&Self)) {
        for seed in seeds() {
            self.seed = seed;
            self.remove_campaign();
            test(&self);
        }
    }

    /// Asserts that a new campaign confirms a crash. It stops at the first, so its limit on runs
    /// costs time only when the test fails.
    #[track_caller]
    fn finds_a_crash(&self, options: &str, arguments: &[&str]) -> Ran {
        self.remove_campaign();
        let until_found = "-i in -E 5000000 --stop-on-finding --fail-on-finding";
        self.fuzz_with(&format!("{until_found} {options}"), arguments).exits(1)
    }

    fn remove_campaign(&self) {
        let _ = fs::remove_dir_all(self.path("inscio-out"));
    }

    /// Runs another command than `fuzz`, with the words of `line`.
    fn inscio(&self, line: &str) -> Ran {
        Ran::of(self.bare_command().args(line.split_whitespace()))
    }

    /// The id, status, kind and input of each finding in `output`, hangs included.
    fn findings(&self, output: &str) -> BTreeSet<[String; 4]> {
        let ran = self.inscio(&format!("findings {output} --json")).exits(0);
        let lists: HashMap<String, Vec<serde_json::Value>> =
            serde_json::from_str(&ran.stdout).expect("JSON");
        let fields = |finding: &serde_json::Value| {
            ["id", "status", "kind", "input"].map(|key| finding[key].as_str().unwrap_or("").into())
        };
        lists.values().flatten().map(fields).collect()
    }

    /// The ids of the processes that were started from its folder, or for a campaign there.
    fn processes(&self) -> Vec<i32> {
        let mark = format!("XDG_CACHE_HOME={}", self.path("cache").display()).into_bytes();
        let is_ours = |process: &PathBuf| {
            let variables = fs::read(process.join("environ")).unwrap_or_default();
            variables.split(|&byte| byte == 0).any(|variable| variable == mark)
                || process.join("exe").read_link().is_ok_and(|it| it == self.program.path())
        };
        let all = fs::read_dir("/proc").expect("/proc").flatten().map(|entry| entry.path());
        all.filter(is_ours).filter_map(|process| name_of(&process).parse().ok()).collect()
    }

    /// The inputs in `queue`, `crashes` or `hangs`, in order.
    fn saved(&self, folder: &str) -> Vec<PathBuf> {
        let files = fs::read_dir(self.path("inscio-out/default").join(folder)).expect("the folder");
        let mut files: Vec<_> = files.map(|file| file.expect("a file").path()).collect();
        files.retain(|path| name_of(path).starts_with("id:"));
        files.sort();
        files
    }

    fn contents(&self, folder: &str) -> Vec<Vec<u8>> {
        self.saved(folder).iter().map(|path| fs::read(path).expect("a saved input")).collect()
    }

    fn stats(&self) -> HashMap<String, String> {
        let text = fs::read_to_string(self.path("inscio-out/default/fuzzer_stats")).expect("stats");
        let fields = text.lines().map(|line| line.split_once(':').expect("a key and a value"));
        fields.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect()
    }

    fn count(&self, key: &str) -> u64 {
        self.stats()[key].parse().expect("a number")
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
