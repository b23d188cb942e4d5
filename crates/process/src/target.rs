//! What to run, and how it gets its input.
//!
//! A [`Target`] is the one description of the program under test. The command line makes it, an
//! output folder's setup gives it back, and every executor and every plain run is made from it. It
//! holds no process and no file, so it can be cloned for each worker and sent to a keeper.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{AsRefStr, EnumString};

use crate::{Error, FileWatch, Platform, Result, Scope, executable};

/// What stands for the input on a command line.
const PLACEHOLDER: &[u8] = b"@@";

/// The program under test.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Target {
    /// The executable, as an absolute path.
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub program: PathBuf,
    /// The command line as the user gave it, the program's name first and `@@` still in place.
    pub command: Vec<OsString>,
    /// How the input reaches it.
    pub source: Source,
    /// The input file's extension, without the dot.
    pub extension: Option<OsString>,
    /// Variables to set beside those of inscio's own environment.
    pub environment: Vec<(OsString, OsString)>,
    /// Files and folders that the program may really change.
    #[serde(serialize_with = "write_paths", deserialize_with = "read_paths")]
    pub writable: Vec<PathBuf>,
    /// The folder that it starts in, if that is not inscio's own.
    pub folder: Option<OsString>,
    /// The part of it that is fuzzed.
    pub scope: Scope,
    /// What it is built for.
    pub platform: Platform,
    /// The files whose change makes runs fail with [`Error::Changed`]. There are none at first.
    #[doc(hidden)]
    #[serde(skip)]
    pub watch: FileWatch,
}

impl Target {
    /// Finds the program that `command` names, and checks that this machine can run it.
    ///
    /// With no `source`, the input is a file if `command` holds `@@`, and standard input if not.
    pub fn new(command: Vec<OsString>, source: Option<Source>) -> Result<Self> {
        let (name, arguments) = command.split_first().ok_or(Error::NoCommand)?;
        let (program, platform) = executable::find(name)?;
        let has_placeholder =
            arguments.iter().any(|word| word.as_bytes().contains_str(PLACEHOLDER));
        let source = source.unwrap_or(if has_placeholder { Source::File } else { Source::Stdin });
        match (matches!(source, Source::File | Source::Argv), has_placeholder) {
            (true, false) => return Err(Error::NoPlaceholder),
            (false, true) => return Err(Error::StrayPlaceholder),
            _ => {}
        }
        if let (Source::Network, Some(noun)) = (source, platform.noun()) {
            return Err(Error::NoNetwork(noun));
        }
        let (extension, environment, writable, folder, scope, watch) = Default::default();
        Ok(Self {
            program,
            command,
            source,
            extension,
            environment,
            writable,
            folder,
            scope,
            platform,
            watch,
        })
    }

    /// The command line with `input` in place of each `@@`.
    pub fn command_with(&self, input: &[u8]) -> Vec<OsString> {
        let fill =
            |word: &OsString| OsString::from_vec(word.as_bytes().replace(PLACEHOLDER, input));
        self.command.iter().take(1).cloned().chain(self.command.iter().skip(1).map(fill)).collect()
    }

    /// The input file's name.
    pub(crate) fn input_name(&self) -> OsString {
        let mut name = OsString::from("input");
        if let Some(extension) = self.extension.as_ref().filter(|extension| !extension.is_empty()) {
            name.push(".");
            name.push(extension);
        }
        name
    }
}

/// How an input reaches the program.
// `setup.json` holds the names of the variants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, AsRefStr, EnumString)]
#[non_exhaustive]
pub enum Source {
    /// A file, whose path replaces `@@`.
    File,
    /// Standard input, redirected from a file.
    Stdin,
    /// The command line: the input, up to its first zero byte, replaces `@@`.
    Argv,
    /// A socket that it listens on, or on which it reads a server's reply.
    Network,
}

/// What one run may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Time from the first use of the input; start-up is not counted.
    pub time: Duration,
    /// On the snapshot executor, what stands for `time`: one unit is roughly one instruction.
    pub fuel: u64,
    /// Bytes of memory that it may map after the first use of the input.
    pub memory: u64,
}

impl Limits {
    /// What a plain run gets where the fuzzer's had these: four times the time, but at least a
    /// second, and at most a second more.
    pub fn patient(self) -> Self {
        const SECOND: Duration = Duration::from_secs(1);
        Self { time: self.time.saturating_mul(4).min(self.time + SECOND).max(SECOND), ..self }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(5), fuel: 5_000_000_000, memory: 2 << 30 }
    }
}

// serde refuses a path that is not UTF-8, but takes any `OsString`.

fn write_path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.as_os_str().serialize(to)
}

fn read_path<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    OsString::deserialize(from).map(PathBuf::from)
}

fn write_paths<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.as_os_str()))
}

fn read_paths<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
    Ok(Vec::<OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
}
