//! Why findings could not be confirmed, saved or read.

use std::io;
use std::path::PathBuf;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why findings could not be confirmed, saved or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the fields are")]
pub enum Error {
    /// A file or folder could not be written.
    #[error("cannot write {}: {cause}\n  Check its permissions and the free space, or choose another output folder", .path.display())]
    Write { path: PathBuf, cause: io::Error },
    /// A file or folder could not be read.
    #[error("cannot read {}: {cause}\n  Name the output folder of a campaign, the one given to `inscio fuzz -o`", .path.display())]
    Read { path: PathBuf, cause: io::Error },
    /// The folder holds no campaign.
    #[error("{} holds no campaign of inscio's\n  Name the folder that was given to `inscio fuzz -o`", .0.display())]
    NoCampaign(PathBuf),
    /// A finding's record is not as we wrote it.
    #[error("{} is damaged: {cause}\n  Resume the campaign, which rebuilds it from the finding's input", .path.display())]
    Damaged { path: PathBuf, cause: String },
    /// A finding's record or experiment has a format that this version does not know.
    #[error("{} has format version {version}, which this inscio does not know\n  Use the inscio that wrote it, or another output folder", .path.display())]
    Version { path: PathBuf, version: u64 },
    /// A finding that only the heap checker shows cannot be tried on this program.
    #[error("the heap cannot be checked: {0}\n  Run the finding's input under valgrind instead")]
    NoHeapCheck(String),
    /// The program could not be run.
    #[error(transparent)]
    Engine(#[from] inscio_engine::Error),
}

impl Error {
    /// Whether the cause is the [`interrupt_flag`](inscio_engine::interrupt_flag).
    pub fn is_interrupted(&self) -> bool {
        matches!(self, Self::Engine(error) if error.is_interrupted())
    }
}

impl From<inscio_folder::Error> for Error {
    fn from(error: inscio_folder::Error) -> Self {
        match error {
            inscio_folder::Error::Read { path, cause } => Self::Read { path, cause },
            inscio_folder::Error::Write { path, cause } => Self::Write { path, cause },
            inscio_folder::Error::Damaged { path, cause } => Self::Damaged { path, cause },
            inscio_folder::Error::LaterVersion { path, version } => Self::Version { path, version },
        }
    }
}
