//! Why a finding could not be run again, or its files not be written.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a finding could not be run again, or its files not be written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// A file or folder could not be written.
    #[error("cannot write {}: {cause}\n  Check its permissions and the free space", .path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// A file or folder could not be read.
    #[error("cannot read {}: {cause}\n  Check that it is there, and its permissions", .path.display())]
    Read { path: PathBuf, cause: io::Error },
    /// The folder does not say how its program is run.
    #[error("{} does not say how to run its program\n  Name a campaign's output folder, or resume that campaign for a second with `inscio fuzz -V 1`", .0.display())]
    NoSetup(PathBuf),
    /// The setup is not as we write it.
    #[error("{} cannot be used: {cause}\n  Resume the campaign for a second with `inscio fuzz -V 1`, which writes it again", .path.display())]
    BadSetup { path: PathBuf, cause: String },
    /// The campaign's program cannot be started any more.
    #[error(
        "the campaign's program cannot be run: {0}\n  `inscio replay --program` takes another copy of it"
    )]
    Program(inscio_process::Error),
    /// A finding has neither an input nor an experiment.
    #[error(
        "nothing is left to repeat the finding {0} with\n  Its input has been removed; resume the campaign to find it again"
    )]
    NoTrigger(String),
    /// What is asked takes a real input.
    #[error(
        "the finding {0} was seen only in memory, and has no input\n  `inscio replay OUT {0}` repeats it there, and `inscio findings OUT {0}` explains it"
    )]
    OnlyInMemory(String),
    /// An experiment's sample does not reach its site.
    #[error(
        "the sample of the finding {0} no longer leads to the place that was mutated\n  Put back the program that the campaign ran"
    )]
    SiteLost(String),
    /// A finding's input does not show it now.
    #[error(
        "the input of the finding {0} does not fail the program as it did\n  `inscio replay OUT {0}` says how it ends, and whether the program has changed"
    )]
    NotRepeated(String),
    /// gdb could not be started.
    #[error("cannot start gdb: {0}\n  Install it, as with `apt install gdb`")]
    NoGdb(io::Error),
    /// A campaign has the folder's lock.
    #[error("a campaign is using {}\n  Stop it first, or have the result written elsewhere with -o", .0.display())]
    Busy(PathBuf),
    /// Writing there would replace the user's files.
    #[error("{} is in use already\n  Give -o a path that is new", .0.display())]
    Occupied(PathBuf),
    /// The program could not be started or followed.
    #[error(transparent)]
    Process(#[from] inscio_process::Error),
    /// An input could not be run.
    #[error(transparent)]
    Engine(#[from] inscio_engine::Error),
    /// A finding could not be read or tried again.
    #[error(transparent)]
    Findings(#[from] inscio_findings::Error),
    /// Another build could not be tried.
    #[doc(hidden)]
    #[error(transparent)]
    Intake(#[from] inscio_intake::Error),
    /// A checksum could not be repaired.
    #[error(transparent)]
    Carry(#[from] inscio_carry::Error),
}

impl Error {
    /// Whether the cause is the [`interrupt_flag`](inscio_engine::interrupt_flag).
    pub(crate) fn is_interrupted(&self) -> bool {
        match self {
            Self::Engine(error) | Self::Carry(inscio_carry::Error::Engine(error)) => {
                error.is_interrupted()
            }
            Self::Findings(error) => error.is_interrupted(),
            _ => false,
        }
    }

    pub(crate) fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Write { path: path.into(), cause }
    }

    pub(crate) fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Read { path: path.into(), cause }
    }
}

impl From<inscio_folder::Error> for Error {
    fn from(error: inscio_folder::Error) -> Self {
        match error {
            inscio_folder::Error::Read { path, cause } => Self::Read { path, cause },
            inscio_folder::Error::Write { path, cause } => Self::Write { path, cause },
            // The setup is the one file that this crate has parsed.
            inscio_folder::Error::Damaged { path, cause } => Self::BadSetup { path, cause },
            later @ inscio_folder::Error::LaterVersion { .. } => Self::Findings(later.into()),
        }
    }
}
