//! Why a store could not be used.

use std::io;
use std::path::{Path, PathBuf};

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a store could not be used. No message holds a credential.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages say what the variants and their fields are")]
pub enum Error {
    // The URL itself is left out, since what is wrong with it may be a password.
    #[error(
        "the store's URL {0}\n\
         Write it as s3://BUCKET/PATH, gs://BUCKET/PATH, az://CONTAINER/PATH or a folder, and \
         give credentials and the endpoint in the environment."
    )]
    Address(&'static str),

    #[error("cannot use {store}: {cause}\n{advice}")]
    Refused { store: String, cause: String, advice: &'static str },

    #[error("cannot reach {store}: {cause}\n{advice}")]
    Unreachable { store: String, cause: String, advice: &'static str },

    #[error(
        "{store} has format version {version}, which only a later inscio reads\n\
         Update inscio, or name another path in the store."
    )]
    NewerFormat { store: String, version: u64 },

    #[error("{store} holds no campaign of inscio's\nGive the URL that `inscio fuzz --sync` had.")]
    NoCampaign { store: String },

    #[error(
        "cannot use {}: {cause}\nCheck its permissions and the free space.",
        path.display()
    )]
    Local { path: PathBuf, cause: io::Error },

    #[error(
        "cannot use {store}: this inscio was built without the cloud stores\n\
         Build it again without --no-default-features, or share through a folder."
    )]
    NoCloud { store: String },

    #[error(
        "{} has format version {version}, which only a later inscio reads\n\
         Update inscio, or use another output folder.",
        path.display()
    )]
    NewerState { path: PathBuf, version: u64 },
}

impl Error {
    /// Whether it may pass by itself, with nothing changed by the user.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }

    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Local { path: path.into(), cause }
    }
}

impl From<inscio_folder::Error> for Error {
    fn from(error: inscio_folder::Error) -> Self {
        use inscio_folder::Error::{Damaged, LaterVersion, Read, Write};
        match error {
            Read { path, cause } | Write { path, cause } => Self::Local { path, cause },
            Damaged { path, cause } => Self::Local { path, cause: io::Error::other(cause) },
            LaterVersion { path, version } => Self::NewerState { path, version },
        }
    }
}
