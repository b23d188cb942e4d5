//! What a node remembers from one start to the next.

use std::collections::BTreeSet;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::fetcher::PackPlace;
use crate::log::Cursor;
use crate::pack::PackName;
use crate::{Error, Log, Mirror, Result};

const FILE: &str = "state.json";
const VERSION: u64 = 1;

/// None of it is precious: without it, a node lists the whole store and sends what that lacks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NodeState {
    version: u64,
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
}

impl NodeState {
    /// The state beside `mirror`, or else a fresh one.
    pub fn load(mirror: &Mirror, warnings: &mut Vec<String>) -> Self {
        let path = mirror.folder().join(FILE);
        match fs::read(&path).and_then(|text| Ok(serde_json::from_slice::<Self>(&text)?)) {
            Ok(state) if state.version == VERSION => return state,
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
            _ => warnings.push(format!(
                "{} is damaged\nThe packs are kept, and compared with the store's again.",
                path.display()
            )),
        }
        let (store, cursors, outbox, put_off, is_refilling, bookmark) = Default::default();
        let random = fastrand::u32(..);
        Self { version: VERSION, random, store, cursors, outbox, put_off, is_refilling, bookmark }
    }

    pub fn save(&self, mirror: &Mirror) -> Result<()> {
        let path = mirror.folder().join(FILE);
        let text = serde_json::to_vec(self).map_err(|cause| Error::at(&path)(cause.into()))?;
        mirror.write_whole(&path, &text)
    }
}
