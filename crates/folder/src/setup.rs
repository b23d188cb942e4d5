//! `setup.json`, which says how a campaign ran its program.
//!
//! These types are the file's format, and serve nothing else. They have the fields that the file
//! has, whatever the types in memory gain or lose.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use inscio_address::Location;
use serde::{Deserialize, Serialize};

use crate::{Format, Instance, Part, Result};

/// The whole file. `inscio_triage::Setup` says what each field means.
#[derive(Serialize, Deserialize)]
pub struct StoredSetup {
    pub program: OsText,
    pub command: Vec<OsText>,
    pub calls_library: bool,
    pub source: String,
    pub socket: Option<StoredSocket>,
    pub extension: Option<OsText>,
    pub environment: Vec<(OsText, OsText)>,
    pub writable: Vec<OsText>,
    pub folder: OsText,
    pub scope: StoredScope,
    pub executor: String,
    pub milliseconds: u32,
    pub fuel: u64,
    pub memory: u64,
    pub post_process: Option<OsText>,
    pub modules: Vec<StoredModule>,
    #[serde(default)]
    pub input_path: Option<OsText>,
    #[serde(default)]
    pub companions: Vec<OsText>,
    #[serde(default)]
    pub chosen_socket: Option<OsText>,
    #[serde(default)]
    pub root: Option<OsText>,
    #[serde(default)]
    pub needs_display: bool,
    #[serde(default)]
    pub unpacked: Option<OsText>,
    #[serde(default)]
    pub options: Vec<OsText>,
}

/// The part of the program that was fuzzed.
#[derive(Serialize, Deserialize)]
pub struct StoredScope {
    pub included: Vec<String>,
    pub excluded: Vec<String>,
    pub snapshot_at: Option<Location>,
    pub exit_at: Option<Location>,
}

/// A file that the program loaded.
#[derive(Serialize, Deserialize)]
pub struct StoredModule {
    pub path: OsText,
    pub sha256: String,
}

/// The socket on which the program takes its input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSocket {
    pub is_client: bool,
    pub is_datagram: bool,
    pub address: StoredEndpoint,
}

/// That socket's address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoredEndpoint {
    Inet(SocketAddr),
    Path(OsText),
    Abstract(OsText),
}

/// A name or an argument. JSON has only Unicode strings, so any other is a list of its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OsText {
    Unicode(String),
    Bytes(Vec<u8>),
}

impl OsText {
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        match text.as_ref().to_str() {
            Some(unicode) => Self::Unicode(unicode.into()),
            None => Self::Bytes(text.as_ref().as_bytes().into()),
        }
    }

    /// As an `OsString` or a `PathBuf`.
    pub fn into_os<T: From<OsString>>(self) -> T {
        match self {
            Self::Unicode(unicode) => OsString::from(unicode).into(),
            Self::Bytes(bytes) => OsString::from_vec(bytes).into(),
        }
    }
}

impl Instance {
    /// What its `setup.json` says.
    pub fn setup(&self) -> Result<StoredSetup> {
        Format::Setup.read_json(&self.path(Part::Setup))
    }

    /// Writes its `setup.json`.
    pub fn save_setup(&self, setup: &StoredSetup) -> Result<()> {
        self.put(Part::Setup, Format::Setup.to_json(&self.path(Part::Setup), setup)?)
    }
}
