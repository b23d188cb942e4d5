//! Short campaigns on Debian programs that have bugs.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::output;

/// A program of /usr/bin, its arguments, and its sample.
#[derive(Clone, Copy)]
pub struct Subject {
    pub name: &'static str,
    /// Programs of one package may share code.
    pub package: &'static str,
    arguments: &'static str,
    sample: &'static str,
}

const SUBJECTS: [[&str; 4]; 28] = [
    ["yasm", "yasm", "-f elf64 -o out @@", "copy.asm"],
    ["nasm", "nasm", "-f elf64 -o out @@", "copy.asm"],
    ["cflow", "cflow", "@@", "calls.c"],
    ["indent", "indent", "-st @@", "calls.c"],
    ["tcc", "tcc", "-c -o out @@", "calls.c"],
    ["cproto", "cproto", "-E0 @@", "calls.c"],
    ["ctags-exuberant", "exuberant-ctags", "-f - @@", "calls.c"],
    ["unrtf", "unrtf", "@@", "note.rtf"],
    ["catdoc", "catdoc", "@@", "note.rtf"],
    ["abcm2ps", "abcm2ps", "-O out @@", "tune.abc"],
    ["abc2midi", "abcmidi", "@@ -o out", "tune.abc"],
    ["yaps", "abcmidi", "@@ -o out", "tune.abc"],
    ["fig2dev", "fig2dev", "-L svg @@ out", "box.fig"],
    ["xa", "xa65", "-o out @@", "count.s"],
    ["crasm", "crasm", "@@", "count.s"],
    ["dasm", "dasm", "@@ -oout", "count.dasm"],
    ["z80asm", "z80asm", "-o out @@", "count.z80"],
    ["pasmo", "pasmo", "@@ out", "count.z80"],
    ["as31", "as31", "-s @@", "count.a51"],
    ["gpasm", "gputils", "-o out @@", "count.pic"],
    ["byacc", "byacc", "-o out @@", "sum.y"],
    ["btyacc", "btyacc", "@@", "sum.y"],
    ["flex", "flex", "-t @@", "words.l"],
    ["f2c", "f2c", "@@", "mean.f"],
    ["ratfor", "ratfor", "@@", "mean.r"],
    ["latex2rtf", "latex2rtf", "-o out @@", "letter.tex"],
    ["csvmidi", "midicsv", "@@", "notes.csv"],
    ["ragel", "ragel", "-o out @@", "machine.rl"],
];

pub fn subjects() -> impl Iterator<Item = Subject> {
    SUBJECTS.into_iter().map(|[name, package, arguments, sample]| Subject {
        name,
        package,
        arguments,
        sample,
    })
}

impl Subject {
    pub fn path(self) -> PathBuf {
        Path::new("/usr/bin").join(self.name)
    }

    /// Runs `inscio WORDS -i SAMPLE -- PROGRAM`, and gives the JSON that it prints.
    pub fn inscio(self, words: &[&str]) -> Result<Value> {
        let samples = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/rank/samples");
        let mut command = inscio(words);
        command.arg("-i").arg(samples.join(self.sample)).arg("--").arg(self.path());
        Ok(serde_json::from_str(&output(command.args(self.arguments.split(' ')))?)?)
    }

    /// The findings of a campaign on one core. It is kept under `label`, and not run a second time.
    pub fn findings(self, label: &str, options: &[&str]) -> Result<Vec<Value>> {
        let folder = format!("rank-{}-{label}", self.name);
        if !Path::new(env!("CARGO_TARGET_TMPDIR")).join(&folder).exists() {
            self.inscio(&[&["fuzz", "-j", "1", "-s", "1", "-o", &folder], options].concat())?;
        }
        let report: Value = serde_json::from_str(&output(&mut inscio(&["findings", &folder]))?)?;
        report["findings"].as_array().cloned().context("a list of findings")
    }

    /// A number from the `fuzzer_stats` of the campaign kept under `label`.
    pub fn statistic(self, label: &str, key: &str) -> Result<u64> {
        let file = format!(
            "{}/rank-{}-{label}/default/fuzzer_stats",
            env!("CARGO_TARGET_TMPDIR"),
            self.name
        );
        let text = std::fs::read_to_string(file)?;
        let line =
            text.lines().filter_map(|line| line.split_once(':')).find(|(k, _)| k.trim() == key);
        Ok(line.with_context(|| format!("no {key} in fuzzer_stats"))?.1.trim().parse()?)
    }
}

fn inscio(words: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_inscio"));
    command.args(words).arg("--json").current_dir(env!("CARGO_TARGET_TMPDIR"));
    command
}
