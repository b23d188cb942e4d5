//! The version of each file's format.
//!
//! A file that inscio cannot read is either damaged, and then rebuilt, or from a later release, and
//! then left alone. So its version is found and checked before anything else in it is parsed. A
//! JSON file has it in the field `version`. A binary file ends with it, since the first release
//! wrote none and passes over whatever follows the part that it knows.

use std::fmt::Display;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{Error, Result, read};

/// Comes between a binary file's contents and its version, which has four little-endian bytes.
const VERSION_MARK: &[u8] = b"\ninscio format ";

/// A kind of file that has a version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    State,
    Setup,
    Record,
    Experiment,
    SyncState,
}

#[derive(Serialize)]
struct Versioned<'a, T> {
    version: u32,
    #[serde(flatten)]
    contents: &'a T,
}

impl Format {
    /// The version that this release writes, and the latest that it reads.
    fn version(self) -> u32 {
        match self {
            Self::State | Self::Setup | Self::Record | Self::Experiment | Self::SyncState => 1,
        }
    }

    /// The text of a JSON file with these `contents`, which is to be written at `path`.
    pub fn to_json(self, path: &Path, contents: &impl Serialize) -> Result<Vec<u8>> {
        let text = serde_json::to_string_pretty(&Versioned { version: self.version(), contents });
        Ok((text.map_err(|cause| Error::writing(path)(cause.into()))? + "\n").into())
    }

    /// The contents of the JSON file at `path`.
    pub fn read_json<T: DeserializeOwned>(self, path: &Path) -> Result<T> {
        let value: Value = serde_json::from_slice(&read(path)?).map_err(damaged(path))?;
        self.check(path, value["version"].as_u64().unwrap_or(0))?;
        serde_json::from_value(value).map_err(damaged(path))
    }

    /// The bytes of a binary file with these `contents`.
    pub fn to_binary(self, contents: &[u8]) -> Vec<u8> {
        [contents, VERSION_MARK, &self.version().to_le_bytes()].concat()
    }

    /// The contents of the binary file at `path`, as `parse` gives them.
    pub fn read_binary<T, E: Display>(
        self,
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, E>,
    ) -> Result<T> {
        let bytes = read(path)?;
        let marked = bytes.split_last_chunk().and_then(|(rest, &version)| {
            Some((rest.strip_suffix(VERSION_MARK)?, u32::from_le_bytes(version)))
        });
        let (contents, version) = marked.unwrap_or((&bytes, 1));
        self.check(path, version.into())?;
        parse(contents).map_err(damaged(path))
    }

    fn check(self, path: &Path, version: u64) -> Result<()> {
        if version == 0 {
            Err(damaged(path)("it has no version"))
        } else if version > self.version().into() {
            Err(Error::LaterVersion { path: path.into(), version })
        } else {
            Ok(())
        }
    }
}

fn damaged<E: Display>(path: &Path) -> impl FnOnce(E) -> Error {
    |cause| Error::Damaged { path: path.into(), cause: cause.to_string() }
}
