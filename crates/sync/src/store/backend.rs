//! What a folder and a cloud's bucket must each do to serve as a store.

use std::time::Duration;

use crate::{Error, Result};

/// The longest that one request may take, with a whole pack.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// No folder of a sound store has nearly as many entries. The rest of a listing is left unread.
pub(super) const MAX_LISTING: usize = 1_000_000;

/// An object or a folder in a listing.
pub(crate) struct Listed {
    /// Whatever its writer chose.
    pub name: String,
    /// Changes when an object is written again.
    pub version: String,
}

/// What a listing is to show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listing {
    Objects,
    Folders,
}

/// What a request for an object gives.
pub(crate) enum Download {
    Bytes(Vec<u8>),
    TooLarge,
    Missing,
}

/// One request at a call, which may block for ever. A path has `/` between its parts.
pub(super) trait Backend: Send + Sync {
    /// What lies directly in `folder`; nothing if there is no such folder.
    fn list(&self, folder: &str, listing: Listing) -> Result<Vec<Listed>>;

    /// An object, unless it has more than `limit` bytes.
    fn get(&self, path: &str, limit: usize) -> Result<Download>;

    /// Writes an object whole or not at all.
    fn put(&self, path: &str, bytes: Vec<u8>) -> Result<()>;

    fn delete(&self, path: &str) -> Result<()>;

    /// The error for a failure that may pass by itself, with advice that fits this store.
    fn unreachable(&self, cause: &str) -> Error;
}
