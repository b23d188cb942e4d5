//! Inputs and findings that come from other fuzzers, and those that go to them.
//!
//! Inputs come from the other instances in the output folder and from foreign corpora
//! (`neighbours`), and from a store. `sources` makes one row of them, which the first worker runs
//! between its stages (`importer`). A thread of its own talks to the store (`uplink`), and sends it
//! the campaign's new inputs and confirmed findings (`publisher`).

mod importer;
mod neighbours;
mod publisher;
mod sources;
mod uplink;

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use inscio_folder::Part;
use inscio_sync::{Address, Holdings, Share};

pub(crate) use self::importer::Importer;
pub use self::publisher::Claim;
pub(crate) use self::sources::Sources;
pub(crate) use self::uplink::Uplink;
use crate::Result;
use crate::folder::Folder;

/// With whom a campaign shares. It always reads the other instances in its output folder.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sharing {
    /// Its name in the output folder and in the store, in place of `default` and the host's name.
    pub name: Option<String>,
    /// Whether AFL++'s secondary instances should read its queue.
    pub is_main: bool,
    /// Folders in which other fuzzers keep their inputs.
    pub foreign: Vec<PathBuf>,
    /// Folders of inputs that are said to show bugs, which are tried as other instances' crashes are.
    #[doc(hidden)]
    pub foreign_crashes: Vec<PathBuf>,
    /// The store through which it shares with other machines.
    pub store: Option<Address>,
    /// The time between rounds with the store, for up to a hundred nodes.
    pub every: Duration,
    /// Whether to stop once all has been exchanged, and mutate nothing.
    pub only_catches_up: bool,
}

impl Default for Sharing {
    fn default() -> Self {
        Self {
            name: None,
            is_main: false,
            foreign: Vec::new(),
            foreign_crashes: Vec::new(),
            store: None,
            every: Duration::from_secs(30),
            only_catches_up: false,
        }
    }
}

/// How a campaign stands with its store.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Cluster {
    /// Its place among the live nodes, when it last reached the store.
    pub share: Share,
    /// The packs that it holds.
    pub holdings: Holdings,
    /// How many rounds have been completed since this start.
    pub rounds: u64,
    /// How many have failed since the last of those.
    pub failures: u32,
    /// Requests to the store since this start.
    pub requests: u64,
}

/// The file by which AFL++'s secondary instances know whose queue to read. It goes when dropped.
pub(crate) struct MainMark(PathBuf);

impl MainMark {
    /// Marks `folder` if it `is_main`, and otherwise removes the mark of a campaign that was killed.
    pub fn new(folder: &Folder, is_main: bool) -> Result<Option<Self>> {
        let mark = Self(folder.instance.path(Part::MainMark));
        if is_main {
            folder.instance.put(Part::MainMark, "")?;
        }
        Ok(is_main.then_some(mark))
    }
}

impl Drop for MainMark {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
