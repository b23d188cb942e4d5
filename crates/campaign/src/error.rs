//! Why a campaign could not start or go on.

use std::io;
use std::path::PathBuf;

use crate::Mode;

/// A result whose error is the campaign's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a campaign could not start or go on. Each message ends with what to do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum Error {
    #[error(
        "cannot read the samples at {}: {cause}\n\
         Give -i a file or a folder of valid inputs, or leave it out to start from nothing.",
        path.display()
    )]
    Samples { path: PathBuf, cause: io::Error },

    #[error(
        "{} has more than {limit} bytes\nRaise --max-input, or use a smaller input.",
        path.display()
    )]
    LargeSample { path: PathBuf, limit: u64 },

    #[error(
        "cannot write to {}: {cause}\n\
         Give -o a folder that you may write to, on a disk with room. What was saved is kept.",
        path.display()
    )]
    Output { path: PathBuf, cause: io::Error },

    #[error(
        "the disk is full, so the campaign has stopped: cannot write {}: {cause}\n\
         All that was saved is kept. Make room or move the output folder, then resume it.",
        path.display()
    )]
    DiskFull { path: PathBuf, cause: io::Error },

    #[error(
        "cannot read {}: {cause}\nRun the same command again to resume with the inputs that remain.",
        path.display()
    )]
    Queue { path: PathBuf, cause: io::Error },

    #[error(
        "another campaign is using {}\nStop that one, give -o another folder, or give this one another name with -S.",
        path.display()
    )]
    Busy { path: PathBuf },

    #[error(
        "{} was removed while the campaign ran\nRun the same command again to start a new one.",
        path.display()
    )]
    Removed { path: PathBuf },

    #[error(
        "there is no campaign to resume in {}\n\
         Give -o the folder of an earlier campaign, or give -i samples to start a new one.",
        path.display()
    )]
    NothingToResume { path: PathBuf },

    #[error(
        "{} has format version {version}, which only a later inscio reads\n\
         Update inscio, or give -o another folder and -i this one's queue.",
        path.display()
    )]
    NewerFormat { path: PathBuf, version: u64 },

    #[error(
        "cannot read the dictionary {}: {cause}\n\
         Give -x a file in AFL++'s syntax, or a folder with one token in each file.",
        path.display()
    )]
    Dictionary { path: PathBuf, cause: io::Error },

    #[error(
        "the dictionary {} has more than {limit} bytes\n\
         Raise --max-dictionary. If it holds whole inputs, give it to -i.",
        path.display()
    )]
    LargeDictionary { path: PathBuf, limit: u64 },

    #[error(
        "line {line} of the dictionary {} {problem}\nWrite each token as name=\"text\\x00\".",
        path.display()
    )]
    DictionaryLine { path: PathBuf, line: usize, problem: &'static str },

    #[error(
        "the grammar {} {problem}\n\
         Give --grammar a JSON file such as {{\"<start>\": [[\"a\", \"<start>\"], [\"b\"]]}}.",
        path.display()
    )]
    Grammar { path: PathBuf, problem: String },

    #[error(
        "the program does not come to an ordinary end on any input\n\
         With the last one tried it {ending}.\n\
         Give -i a sample that it accepts, or raise -t or -m if it needs more time or memory."
    )]
    NoGoodSample { ending: String },

    #[error(
        "mutating in memory needs the snapshot executor, and the program runs on the debugger's\n\
         Leave out --mode and --function, or --executor if you gave it."
    )]
    NeedsSnapshot,

    #[error(
        "no input in the queue brings {} to {}\n\
         `inscio taint` shows where a sample's bytes go. Give a sample that gets there, or {}.",
        if *mode == Mode::Restore { "a buffer with a length" } else { "marked data" },
        function.as_deref().unwrap_or("any function"),
        if function.is_some() { "another --function" } else { "leave out --mode" },
    )]
    NothingToMutate { mode: Mode, function: Option<String> },

    #[error(
        "the foreign corpus {} is not a folder\nGive -F a folder, or give the file to -i.",
        path.display()
    )]
    Foreign { path: PathBuf },

    #[error(
        "the program loads no library that is named like {}\n\
         Give the earlier build the name of the later one, which is among these: {loaded}",
        old.display()
    )]
    NoLaterBuild { old: PathBuf, loaded: String },

    #[doc(hidden)]
    #[error(transparent)]
    Mutator(#[from] inscio_mutator::Error),

    #[error(transparent)]
    Sync(#[from] inscio_sync::Error),

    #[error("cannot start a worker: {0}\nAsk for fewer with -j.")]
    Thread(io::Error),

    #[error(
        "a worker stopped on a bug in inscio\nWhat was saved is kept; the same command resumes."
    )]
    WorkerPanicked,

    #[error(transparent)]
    Engine(#[from] inscio_engine::Error),

    #[error(transparent)]
    Findings(#[from] inscio_findings::Error),

    #[error(transparent)]
    Binary(#[from] inscio_binary::Error),

    #[error(transparent)]
    Carry(#[from] inscio_carry::Error),

    #[error(transparent)]
    Triage(#[from] inscio_triage::Error),
}

impl From<inscio_folder::Error> for Error {
    fn from(error: inscio_folder::Error) -> Self {
        use inscio_folder::Error::{Damaged, LaterVersion, Read, Write};
        match error {
            Read { path, cause } => Self::Queue { path, cause },
            Write { path, cause } => Self::Output { path, cause },
            Damaged { path, cause } => Self::Queue { path, cause: io::Error::other(cause) },
            LaterVersion { path, version } => Self::NewerFormat { path, version },
        }
    }
}

impl Error {
    /// Gives a full disk or a spent quota one message, whichever file it was met at.
    pub(crate) fn or_full_disk(self) -> Self {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::Output { path, cause }
            | Self::Findings(inscio_findings::Error::Write { path, cause })
            | Self::Triage(inscio_triage::Error::Write { path, cause })
                if matches!(cause.kind(), StorageFull | QuotaExceeded) =>
            {
                Self::DiskFull { path, cause }
            }
            other => other,
        }
    }

    /// The file of the output folder that it may be about.
    pub(crate) fn path_mut(&mut self) -> Option<&mut PathBuf> {
        use inscio_findings::Error as Findings;
        use inscio_triage::Error as Triage;
        match self {
            Self::Output { path, .. }
            | Self::Queue { path, .. }
            | Self::NewerFormat { path, .. }
            | Self::Sync(
                inscio_sync::Error::Local { path, .. }
                | inscio_sync::Error::NewerState { path, .. },
            )
            | Self::Findings(
                Findings::Write { path, .. }
                | Findings::Read { path, .. }
                | Findings::Damaged { path, .. }
                | Findings::Version { path, .. },
            )
            | Self::Triage(Triage::Write { path, .. } | Triage::Read { path, .. }) => Some(path),
            _ => None,
        }
    }

    /// Whether it befell one worker or its processes, and is no fault of the options or the folder.
    pub(crate) fn is_the_workers(&self) -> bool {
        matches!(
            self,
            Self::WorkerPanicked
                | Self::Engine(_)
                | Self::Findings(inscio_findings::Error::Engine(_))
                | Self::Carry(inscio_carry::Error::Engine(_))
        )
    }
}
