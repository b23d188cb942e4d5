//! What a node remembers from one start to the next.

use std::collections::BTreeSet;

use inscio_folder::Format;
use serde::{Deserialize, Serialize};

use super::fetcher::PackPlace;
use crate::log::Cursor;
use crate::pack::PackName;
use crate::{Log, Mirror, Result};

const FILE: &str = "state.json";

/// None of it is precious: without it, a node lists the whole store and sends what that lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NodeState {
    /// Tells it from other nodes of the same name.
    pub random: u32,
    /// The identity of the store that the cursors are for.
    pub store: Option<String>,
    /// By [`Log`].
    pub cursors: [Cursor; 2],
    /// Packs that are not known to be where every reader will find them.
    pub outbox: BTreeSet<(Log, PackName)>,
    /// Packs that were listed, but could not be fetched.
    pub put_off: BTreeSet<PackPlace>,
    /// Whether the mirror may have still more that the store lacks.
    pub is_refilling: bool,
    /// How far the campaign has published its queue, in its own terms.
    pub bookmark: String,
    /// The log that it has begun to write to, until it has seen that intact after the write.
    #[serde(default)]
    pub unchecked_write: Option<Log>,
    /// The packs that have left the outbox since the store's identity was last read.
    #[serde(default)]
    pub just_sent: BTreeSet<(Log, PackName)>,
    /// How many packs the cursors take the mirror to have.
    #[serde(default)]
    pub packs: usize,
    /// The page of the corpus before which all are known to be merged into bundles.
    #[serde(default)]
    pub merged: u64,
}

impl NodeState {
    /// The state beside `mirror`, or else a fresh one.
    pub fn load(mirror: &Mirror, warnings: &mut Vec<String>) -> Result<Self> {
        let path = mirror.folder.join(FILE);
        match Format::SyncState.read_json(&path) {
            Ok(state) => return Ok(state),
            Err(error @ inscio_folder::Error::LaterVersion { .. }) => return Err(error.into()),
            Err(error) if error.is_missing() => {}
            Err(_) => warnings.push(format!(
                "{} is damaged\nThe packs are kept, and compared with the store's again.",
                path.display()
            )),
        }
        Ok(Self { random: fastrand::u32(..), ..Self::default() })
    }

    pub fn save(&self, mirror: &Mirror) -> Result<()> {
        let path = mirror.folder.join(FILE);
        mirror.write(&path, &Format::SyncState.to_json(&path, self)?)
    }
}
