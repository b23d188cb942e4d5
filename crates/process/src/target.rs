//! What to run, and how it gets its input.
//!
//! A [`Target`] is the one description of the program under test. The command line makes it, an
//! output folder's setup gives it back, and every executor and every plain run is made from it. It
//! holds no process and no file, so it can be cloned for each worker and sent to a keeper.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bstr::ByteSlice;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{AsRefStr, EnumString};

use crate::{
    DllCall, Error, FileWatch, Platform, Result, Root, Scope, Wine, executable, path_search,
};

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
    /// The absolute path at which it reads its input, if it takes no other.
    pub input_path: Option<OsString>,
    /// The files that lie beside the input.
    #[serde(skip)]
    pub companions: Vec<Companion>,
    /// Of several sockets, the one that gets the input, by a [name](crate::InputSocket::is_named).
    pub socket: Option<OsString>,
    /// Variables to set beside those of inscio's own environment, with `@@` still in place.
    pub environment: Vec<(OsString, OsString)>,
    /// Files and folders that the program may really change.
    #[serde(serialize_with = "write_paths", deserialize_with = "read_paths")]
    pub writable: Vec<PathBuf>,
    /// The folder that it starts in, if that is not inscio's own.
    pub folder: Option<OsString>,
    /// Its file system. Its `folder` and `input_path` lie inside that, and all other paths outside.
    pub root: Root,
    /// The X server that is started for it, if it needs a display.
    pub display_server: Option<OsString>,
    /// If it is packed, the file with the code that it [unpacks](Self::unpack).
    pub unpacked: Option<OsString>,
    /// The part of it that is fuzzed.
    pub scope: Scope,
    /// What it is built for.
    pub platform: Platform,
    /// The files whose change makes runs fail with [`Error::Changed`]. There are none at first.
    #[doc(hidden)]
    #[serde(skip)]
    pub watch: FileWatch,
}

/// A file that the program looks for beside its input.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Companion {
    /// Its path from the input's folder.
    pub name: PathBuf,
    /// What it holds.
    pub bytes: Arc<[u8]>,
}

impl Companion {
    /// One with what the file `original` holds now. `name` must lead into the input's folder.
    pub fn read(name: PathBuf, original: &Path) -> io::Result<Self> {
        let is_below = name.components().all(|part| matches!(part, Component::Normal(_)));
        if !is_below || name.file_name().is_none() {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        Ok(Self { name, bytes: std::fs::read(original)?.into() })
    }
}

/// What decides which file a program is, and where its input goes.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Invocation {
    /// See [`Target::command`].
    pub command: Vec<OsString>,
    /// With none, the input is a file if it has a place, and standard input if not.
    pub source: Option<Source>,
    /// See [`Target::environment`].
    pub environment: Vec<(OsString, OsString)>,
    /// See [`Target::input_path`]. It may be relative to the program's folder.
    pub input_path: Option<PathBuf>,
    /// See [`Target::root`].
    pub root: Root,
}

fn has_placeholder(word: &OsString) -> bool {
    word.as_bytes().contains_str(PLACEHOLDER)
}

fn fill(word: &OsString, input: &[u8]) -> OsString {
    OsString::from_vec(word.as_bytes().replace(PLACEHOLDER, input))
}

/// `path` with no link on the way to it. Through one, the input could be written outside the view.
fn fixed_path(path: &Path, root: &Root) -> Result<OsString> {
    let whole = root.working_folder().join(path);
    let folder =
        whole.parent().and_then(|folder| root.resolve(folder).ok()).filter(|it| it.is_dir());
    let found = folder.zip(whole.file_name()).map(|(folder, name)| folder.join(name));
    let found = found.filter(|file| !file.is_dir()).and_then(|file| root.inside(&file));
    let is_kernels = |file: &PathBuf| {
        ["/proc", "/sys"].iter().any(|it| file.starts_with(it))
            || file.parent() == Some("/dev".as_ref())
    };
    found
        .filter(|it| !is_kernels(it))
        .map(Into::into)
        .ok_or_else(|| Error::BadInputPath(path.into()))
}

impl Target {
    /// Finds the program that `command` names, and checks that this machine can run it.
    ///
    /// With no `source`, the input is a file if `command` holds `@@`, and standard input if not.
    pub fn new(command: Vec<OsString>, source: Option<Source>) -> Result<Self> {
        Self::of(Invocation { command, source, ..Invocation::default() })
    }

    /// The same for an `invocation` that may say more.
    pub fn of(invocation: Invocation) -> Result<Self> {
        let Invocation { command, source, environment, input_path, root } = invocation;
        let (name, arguments) = command.split_first().ok_or(Error::NoCommand)?;
        let (program, mut platform) = executable::find(name, &root)?;
        if let Some(call) = DllCall::of(&program, &command) {
            let bad = |(problem, advice)| Error::BadProgram {
                path: call.library.into(),
                problem,
                advice,
            };
            platform = Platform::Windows(Wine::find(call.width).map_err(bad)?);
        }
        let is_in_command = arguments.iter().any(has_placeholder);
        let has_place = is_in_command
            || input_path.is_some()
            || environment.iter().any(|(_, value)| has_placeholder(value));
        let source = source.unwrap_or(if has_place { Source::File } else { Source::Stdin });
        let is_windows = platform.wine().is_some();
        let unsuited = |what| Err(Error::Unsuited { program: "a Windows program", what });
        match source {
            _ if input_path.is_some() && source != Source::File => {
                return Err(Error::StrayInputPath);
            }
            Source::File | Source::Argv if !has_place => return Err(Error::NoPlaceholder),
            Source::File | Source::Argv => {}
            _ if is_in_command => return Err(Error::StrayPlaceholder),
            Source::Pipe | Source::Terminal if is_windows => {
                return unsuited("a pipe or a terminal");
            }
            _ => {}
        }
        if is_windows && (root.folder().is_some() || input_path.is_some()) {
            return unsuited("--root or -f");
        }
        Ok(Self {
            program,
            command,
            source,
            extension: None,
            input_path: input_path.map(|path| fixed_path(&path, &root)).transpose()?,
            companions: Vec::new(),
            socket: None,
            environment,
            writable: Vec::new(),
            folder: root.folder().map(|_| root.working_folder().into()),
            root,
            display_server: None,
            unpacked: None,
            scope: Scope::default(),
            platform,
            watch: FileWatch::default(),
        })
    }

    /// Has Xvfb started for it. Fails if that is not installed.
    pub fn provide_display(&mut self) -> Result<()> {
        let server = path_search::search("Xvfb".as_ref(), &self.root).map_err(|_| Error::NoXvfb)?;
        self.display_server = Some(std::path::absolute(server)?.into());
        Ok(())
    }

    /// The file of the module that holds the program's own code.
    pub fn main_module(&self) -> PathBuf {
        let own = self.dll_call().map_or(&*self.program, |call| call.library);
        let program = || own.canonicalize().unwrap_or_else(|_| own.into());
        self.unpacked.as_ref().map_or_else(program, PathBuf::from)
    }

    /// The command line with `input` in place of each `@@`.
    pub fn command_with(&self, input: &[u8]) -> Vec<OsString> {
        let fill = |word| fill(word, input);
        self.command.iter().take(1).cloned().chain(self.command.iter().skip(1).map(fill)).collect()
    }

    /// Its `environment` with the same.
    pub fn environment_with(&self, input: &[u8]) -> Vec<(OsString, OsString)> {
        let has_place = matches!(self.source, Source::File | Source::Argv);
        let fill = |value| fill(value, if has_place { input } else { PLACEHOLDER });
        self.environment.iter().map(|(name, value)| (name.clone(), fill(value))).collect()
    }

    /// The input file's name.
    pub fn input_name(&self) -> OsString {
        if let Some(name) = self.input_path.as_ref().and_then(|path| Path::new(path).file_name()) {
            return name.into();
        }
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
    /// Standard input, which is a pipe.
    Pipe,
    /// Standard input, which is a terminal.
    Terminal,
}

impl Source {
    /// Whether the program gets a regular file.
    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Stdin)
    }

    /// Whether it gets a pipe or a terminal.
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Pipe | Self::Terminal)
    }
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
