//! Why a program could not be started or followed.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{fmt, io};

use itertools::Itertools;

use crate::{End, Source, Target};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a program could not be started or followed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// The command line is empty.
    #[error("no program was named\n  Put it after two dashes: -- ./program @@")]
    NoCommand,
    /// The source needs `@@`, and the command line has none.
    #[error(
        "the command line has no @@\n  Put @@ where the input goes, or leave out --source to have it detected"
    )]
    NoPlaceholder,
    /// The source has no use for the command line's `@@`.
    #[error(
        "@@ has no meaning with this --source\n  Take @@ off the command line, or leave out --source"
    )]
    StrayPlaceholder,
    /// The program's file cannot run here.
    #[error("{} {problem}\n  {advice}", printable(.path.as_os_str().as_encoded_bytes()))]
    BadProgram { path: PathBuf, problem: String, advice: &'static str },
    /// The program ended, or was given up on, before it touched its input.
    #[error("{0}")]
    NeverRead(Box<NeverRead>),
    /// The program does not come to the place of the user's snapshot in time.
    #[error(
        "the program reads its input before it comes to {0}\n  Give --snapshot-at an earlier place, or leave it out"
    )]
    LateSnapshot(inscio_address::Location),
    /// Neither way of containing the program works on this machine.
    #[error(
        "the program cannot be kept from changing your files\n  Namespaces: {0}\n  Landlock: {landlock}\n  Allow user namespaces, or, where nothing of value can be lost, add --allow-write /",
        landlock = crate::machine::MachineFacts::gather().explain_landlock()
    )]
    NoContainment(String),
    /// Only Linux programs, in the usual surroundings, can be contained without namespaces.
    #[error(
        "{program} can be run only in user namespaces, and those cannot be used: {because}\n  Allow user namespaces on this machine, or in this container"
    )]
    NeedsNamespaces { program: &'static str, because: String },
    /// A kind of program that cannot take its input from a socket. Today every kind can.
    #[error("inscio cannot give {0} its input over a socket\n  Use a file or standard input")]
    NoNetwork(&'static str),
    /// Wine's prefix could not be made.
    #[error(
        "cannot make Wine's prefix in {}: {cause}\n  It needs about 700 MB there; XDG_CACHE_HOME names another place", path.display()
    )]
    NoPrefix { path: PathBuf, cause: io::Error },
    /// The machine forbids ptrace.
    #[error(
        "the program cannot be traced: {0}\n  Check that kernel.yama.ptrace_scope is 0 or 1, and that no debugger follows inscio's children"
    )]
    NoPtrace(io::Error),
    /// The program's file, or a library's, is not the one that earlier runs had.
    #[error(
        "{} has changed while the program was being run\n  Run the command again",
        printable(.0.as_os_str().as_encoded_bytes())
    )]
    Changed(PathBuf),
    /// The [`interrupt_flag`] was set.
    #[error("interrupted")]
    Interrupted,
    /// The machine refused something.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The source has no use for a fixed path.
    #[error("-f has no meaning with this --source\n  Leave out one of the two")]
    StrayInputPath,
    /// No file can be put at the fixed path.
    #[error(
        "the input cannot be put at {}\n  Give -f the path of a file, in a folder that exists and that no --allow-write names",
        printable(.0.as_os_str().as_encoded_bytes())
    )]
    BadInputPath(PathBuf),
    /// That is not to be had for this kind of program.
    #[error("inscio cannot run {program} with {what}\n  Leave that out")]
    Unsuited { program: &'static str, what: &'static str },
    /// The program needs a display, and there is no server for one.
    #[error(
        "the program needs a display, and cannot reach yours from its containment\n  Install Xvfb, as with `apt install xvfb`, and inscio starts that for it. With --root, install it there"
    )]
    NoXvfb,
}

/// What is wrong with a program's file and what to do, for [`Error::BadProgram`].
pub(crate) type ProgramProblem = (String, &'static str);

pub(crate) const COPY_AGAIN: &str = "Copy or build it again";

impl From<nix::Error> for Error {
    fn from(errno: nix::Error) -> Self {
        Self::Io(errno.into())
    }
}

/// While this flag is set, waiting for a program ends with [`Error::Interrupted`].
pub fn interrupt_flag() -> &'static Arc<AtomicBool> {
    static FLAG: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);
    &FLAG
}

/// What a program did in place of reading its input.
#[derive(Debug)]
#[non_exhaustive]
pub struct NeverRead {
    /// The program.
    pub target: Target,
    /// How it ended; `None` if it was given up on.
    pub end: Option<End>,
    /// Whether it was waiting, not working, when it was given up on.
    pub waiting: bool,
    /// How long it ran.
    pub time: Duration,
    /// Its standard error or, if that is empty, its standard output.
    pub printed: Vec<u8>,
}

impl fmt::Display for NeverRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LINES: usize = 6;
        const WIDTH: usize = 200;

        let name = self.target.command.first().map(|name| printable(name.as_encoded_bytes()));
        let name = name.unwrap_or_default();
        writeln!(f, "{name} never read its input")?;
        let time = match self.time.as_millis() {
            short @ ..2000 => format!("{short} ms"),
            _ => format!("{} s", self.time.as_secs()),
        };
        match self.end {
            Some(end) => write!(f, "  It ran for {time} and {end}")?,
            None if self.waiting => {
                write!(f, "  It was still waiting for something else after {time}")?
            }
            None => write!(f, "  It was still busy after {time}")?,
        }
        let lines =
            self.printed.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
        let lines: Vec<_> = lines
            .map(|line| printable(line[..line.len().min(WIDTH)].trim_ascii_end()))
            .take(LINES + 1)
            .collect();
        match lines.as_slice() {
            [] => writeln!(f, ", printing nothing")?,
            [line] => writeln!(f, ", printing: \"{line}\"")?,
            _ => {
                writeln!(f, ", printing:")?;
                for (index, line) in lines.iter().enumerate() {
                    writeln!(f, "    {}", if index < LINES { line } else { "..." })?;
                }
            }
        }
        if lines.iter().any(|line| line.contains("error while loading shared libraries")) {
            return write!(
                f,
                "  Install that library, or name its folder: --env LD_LIBRARY_PATH=FOLDER"
            );
        }
        /// The lowest byte of `STATUS_DLL_NOT_FOUND`.
        const NO_DLL: End = End::Exited(0x35);
        if self.target.platform.wine().is_some() && self.end == Some(NO_DLL) {
            return write!(
                f,
                "  A DLL that it needs is missing: put it beside the program. `wine {name}` names it"
            );
        }
        match self.target.source {
            Source::File if let Some(path) = &self.target.input_path => {
                let path = printable(path.as_encoded_bytes());
                write!(f, "  Check that it opens {path}, as with `strace -e trace=file`")
            }
            Source::Stdin => {
                let words = self.target.command.iter();
                let command = words.map(|word| printable(word.as_encoded_bytes())).join(" ");
                write!(f, "  Put @@ where the file name goes, for example: -- {command} @@")
            }
            Source::File => write!(
                f,
                "  Check that the command works with a sample's name in place of @@; if the name needs an extension, give it with -e"
            ),
            Source::Network if self.target.platform.wine().is_some() => write!(
                f,
                "  It must listen on a socket; a Windows program that calls a server cannot be fuzzed"
            ),
            Source::Network => write!(
                f,
                "  It must listen on a socket, or call a server and read the reply; check its options"
            ),
            _ => write!(f, "  Check that the command works when you run it yourself"),
        }
    }
}

/// Text from the tested program, with nothing in it that a terminal would act on.
pub(crate) fn printable(bytes: &[u8]) -> String {
    let mut text = String::new();
    for character in String::from_utf8_lossy(bytes).chars() {
        match character {
            '\t' => text.push(' '),
            '"' | '\'' | '\\' => text.push(character),
            _ => text.extend(character.escape_debug()),
        }
    }
    text
}
