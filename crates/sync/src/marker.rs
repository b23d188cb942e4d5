//! The object that makes a folder a store, and gives its format.

use serde_json::{Value, json};

use crate::address::MARKER;
use crate::store::Download;
use crate::{Error, Result, Store};

const VERSION: u64 = 1;
const MAX_SIZE: usize = 4096;

/// The store's identity, which changes when it has been emptied; `None` if it has no sound marker.
pub(crate) fn read(store: &Store) -> Result<Option<String>> {
    let download = store.get([MARKER.into()], MAX_SIZE)?.pop().transpose()?;
    let Some(Download::Bytes(bytes)) = download else { return Ok(None) };
    let marker: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    match marker["version"].as_u64() {
        Some(VERSION) => Ok(marker["identity"].as_str().map(crate::plain_name)),
        Some(version) if version > VERSION => {
            Err(Error::NewerFormat { store: store.name.clone(), version })
        }
        _ => Ok(None),
    }
}

/// Gives the store a new identity. Of nodes that do so at once, the others soon see the last one's.
pub(crate) fn write(store: &Store) -> Result<String> {
    let identity = format!("{:032x}", fastrand::u128(..));
    let text = format!("{}\n", json!({"version": VERSION, "identity": identity}));
    store.put([(MARKER.into(), text.into())]).map(|()| identity)
}
