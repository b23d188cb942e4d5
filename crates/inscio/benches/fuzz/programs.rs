//! The programs that are measured, each in a folder with its sample.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use inscio_engine::Target;
use serde::Deserialize;
use tempfile::TempDir;

pub const INSCIO: &str = env!("CARGO_BIN_EXE_inscio");

/// The programs that the parts other than the survey use.
pub const USUAL: [&str; 4] = ["readelf", "xmllint", "djpeg", "yasm"];

/// An entry of programs.toml.
#[derive(Deserialize)]
pub struct Entry {
    pub name: String,
    pub language: String,
    package: String,
    command: String,
    sample: String,
    /// The TCP port that it listens on, if it is a server that ends a connection by itself.
    pub port: Option<u16>,
}

/// The entries called `names`; with none, those of `usual`, or all.
pub fn entries(names: &[String], usual: Option<&[&str]>) -> Result<Vec<Entry>> {
    #[derive(Deserialize)]
    struct File {
        program: Vec<Entry>,
    }
    let mut all = toml::from_str::<File>(include_str!("programs.toml"))?.program;
    all.retain(|entry| match names {
        [] => usual.is_none_or(|usual| usual.contains(&&*entry.name)),
        _ => names.contains(&entry.name),
    });
    ensure!(!all.is_empty(), "programs.toml has no such program");
    Ok(all)
}

/// A command, and a folder to run it in that has `samples/` with one file.
pub struct Subject {
    folder: TempDir,
    pub command: Vec<String>,
}

impl Subject {
    /// Runs `script` in the folder `samples` to make the sample.
    pub fn new(command: &str, script: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::create_dir(folder.path().join("samples"))?;
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(folder.path().join("samples"));
        let output = shell
            .env("SOURCES", Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/fuzz"))
            .output()?;
        ensure!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        let command = command.replace("./", &format!("{}/", folder.path().display()));
        Ok(Self { folder, command: command.split(' ').map(String::from).collect() })
    }

    pub fn of(entry: &Entry) -> Result<Self> {
        let advice = || format!("{} needs Debian's {}", entry.name, entry.package);
        let subject = Self::new(&entry.command, &entry.sample).with_context(advice)?;
        subject.target().with_context(advice)?;
        Ok(subject)
    }

    /// gated.c, stripped, behind `gate`.
    pub fn gated(gate: &str, flags: &str) -> Result<Self> {
        let build = format!(
            "cc -O2 -s -DGATE={gate} {flags} \"$SOURCES/gated.c\" -o ../gated -lz; ../gated > sample"
        );
        Self::new("./gated @@", &build)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn sample_path(&self) -> Result<PathBuf> {
        Ok(self.path().join("samples").read_dir()?.next().context("there is no sample")??.path())
    }

    pub fn sample(&self) -> Result<Vec<u8>> {
        Ok(std::fs::read(self.sample_path()?)?)
    }

    /// The blocks outside the C library that `inputs` reach together.
    pub fn blocks(&self, inputs: &[PathBuf]) -> Result<u64> {
        let (folder, extension) = (tempfile::tempdir()?, self.target()?.extension);
        for (number, input) in inputs.iter().enumerate() {
            let link = folder.path().join(number.to_string());
            std::os::unix::fs::symlink(
                input,
                link.with_extension(extension.as_deref().unwrap_or_default()),
            )?;
        }
        let mut cover = Command::new(INSCIO);
        cover.args(["cover", "--json", "-i"]).arg(folder.path()).arg("--").args(&self.command);
        let printed = cover.current_dir(self.path()).output()?.stdout;
        let report: serde_json::Value = serde_json::from_slice(&printed)?;
        let modules = report["modules"].as_array().context("cover lists no modules")?;
        Ok(modules.iter().filter_map(|module| module["blocks_hit"].as_u64()).sum())
    }

    /// Whether valgrind sees the program misuse memory on the file `input`, or with `is_unset` use an unset value.
    pub fn alarms_valgrind(&self, input: &Path, is_unset: bool) -> Result<bool> {
        let extension = self.sample_path()?.extension().unwrap_or_default().to_owned();
        let copy = self.path().join("input").with_extension(extension);
        std::fs::copy(input, &copy)?;
        let mut valgrind = Command::new("valgrind");
        valgrind.args(["-q", "--log-file=valgrind.log"]);
        valgrind.args(self.command.iter().map(|word| word.replace("@@", &copy.to_string_lossy())));
        valgrind.current_dir(self.path()).stdin(std::fs::File::open(&copy)?);
        valgrind.output().context("this part needs Debian's valgrind")?;
        let log = std::fs::read(self.path().join("valgrind.log"))?;
        let log = String::from_utf8_lossy(&log);
        let signs =
            if is_unset { &["uninitialised"][..] } else { &["== Invalid ", "unaddressable"] };
        Ok(signs.iter().any(|it| log.contains(it)))
    }

    pub fn target(&self) -> Result<Target> {
        let mut target = Target::new(self.command.iter().map(Into::into).collect(), None)?;
        target.extension = self.sample_path()?.extension().map(Into::into);
        target.folder = Some(self.path().into());
        target.detect_source()?;
        Ok(target)
    }
}
